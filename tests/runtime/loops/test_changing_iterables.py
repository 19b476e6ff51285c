"""A container may change in a traced arm while a loop is going over it."""

from collections import OrderedDict, deque
from types import SimpleNamespace

from oracle import agrees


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
