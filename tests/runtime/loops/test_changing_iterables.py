"""A container may change in a traced arm while a loop is going over it."""

from collections import OrderedDict, deque
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import agrees

import autolax
from autolax.testing import assert_equivalent


@agrees(1.0, -1.0)
def test_a_list_being_looped_over_changes_in_an_arm(x):
    items, total = [1.0, 2.0, 3.0], 0
    for v in items:
        total += v
        if x > 0:
            items[2] = 10.0
    return total


@agrees(1.0, -1.0, or_refused=True)
def test_a_list_being_looped_over_shrinks_in_an_arm(x):
    items, total = [1.0, 2.0, 3.0], 0
    for v in items:
        total += v
        if x > 0 and v == 1:
            items.pop()
    return total


@agrees(1.0, -1.0, or_refused=True)
def test_a_list_being_looped_over_grows_in_an_arm(x):
    items, total = [1.0], 0
    for v in items:
        total += v
        if x > 0 and v == 1:
            items.append(5.0)
    return total


@agrees(1.0, -1.0)
def test_a_dict_being_looped_over_is_updated_in_an_arm(x):
    d = {"a": 1.0, "b": -2.0, "c": 3.0}
    for k, v in d.items():
        if v * x > 0:
            d[k] = v * 10
    return d


@agrees(1.0, -1.0)
def test_a_dict_with_holes_is_updated_in_an_arm_while_looped_over(x):
    d = {"z": 0.0, "a": 1.0, "b": -2.0, "c": 3.0}
    del d["z"]
    for k in d:
        if x > 0:
            d[k] = d[k] * 10
    return d


@agrees(1.0, -1.0)
def test_an_ordered_dict_being_looped_over_is_updated_in_an_arm(x):
    d = OrderedDict(a=1.0, b=-2.0, c=3.0)
    for k in d:
        if x > 0:
            d[k] = d[k] * 10
    return d


@agrees(1.0, -1.0)
def test_a_deque_being_looped_over_is_updated_in_an_arm(x):
    d = deque([1.0, 2.0, 3.0])
    for i, v in enumerate(d):
        if x > 0:
            d[i] = v * 10
    return d


@agrees(1.0, -1.0)
def test_attributes_being_looped_over_are_updated_in_an_arm(x):
    o = SimpleNamespace(a=1.0, b=2.0)
    for k, v in vars(o).items():
        if x > 0:
            setattr(o, k, v * 10)
    return o.a, o.b


def removes_as_it_goes(items):
    for x in items:
        if x % 2:
            items.remove(x)


def removes_from_the_end(items):
    for x in reversed(items):
        if x % 2:
            items.remove(x)


def works_through_what_it_adds(items):
    for n, x in enumerate(items):
        if x > 200:
            items.append(x // 3 + n)


def adds_until_it_breaks(items):
    for x in items:
        if len(items) > 60:
            break
        if x > 100:
            items.append(x - 50)


def deletes_by_index(items):
    for n in reversed(range(len(items))):
        if items[n] % 2:
            del items[n]


@pytest.mark.parametrize("length", [5, 50])
@pytest.mark.parametrize(
    "change",
    [
        removes_as_it_goes,
        removes_from_the_end,
        works_through_what_it_adds,
        adds_until_it_breaks,
        deletes_by_index,
    ],
)
def test_a_loop_sees_the_length_that_its_list_has_now(change, length):
    def program(a):
        change(items := list(a))
        return items

    assert_equivalent(program, np.random.RandomState(0).randint(0, 300, length))


def test_a_dict_loses_entries_in_a_loop_over_a_copy_of_its_keys():
    def program(a):
        found = dict(enumerate(a))
        for key in list(found):
            if found[key] % 2:
                del found[key]
        return found

    assert_equivalent(program, np.arange(50) ** 2 // 7)


def test_a_deque_that_is_rotated_in_a_loop_over_it_is_refused():
    @autolax.convert
    def program(a):
        for x in (items := deque(x for x in a if x > 3)):
            items.rotate(x)

    with pytest.raises(autolax.ConversionError, match="while a loop runs over it"):
        program(np.arange(50))
