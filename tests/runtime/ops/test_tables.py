"""Dicts and sets whose keys are traced."""

from collections import Counter, defaultdict

import jax
import numpy as np
import pytest
from oracle import DIGITS, TEN, agrees, check, close, plain, vec

import autolax

FEW_KEYS = vec(7, 7, 7, 1, 7, 7, 1, 7, 7, 0)


def places(xs):
    table = {}
    for i, x in enumerate(xs):
        table[x] = i
    return table


USES = {
    "look-up": lambda table: (len(table), 9 in table, "a" in table, table.get(7), table[4]),
    "change": lambda table: (table.copy(), table.setdefault(7, -1), table.update({1: -2}), table.pop(4)),
    "iteration": lambda table: ([k * v for k, v in table.items()], print(table)),
}


@pytest.mark.parametrize("use", USES)
def test_a_use_of_a_dict_and_its_errors(use):
    def program(xs):
        table = places(xs)
        return USES[use](table), table

    check(program, DIGITS, FEW_KEYS, raises=KeyError)


@agrees(DIGITS, FEW_KEYS, raises=KeyError)
def test_a_set_gains_and_loses_members(xs):
    members = {x % 8 for x in xs}
    members.discard(7)
    members.remove(4)
    members.add(20)
    return members, 3 in members


@agrees(np.float32([np.nan, 0.0, -0.0, 2, 2.5, 2, np.inf, np.nan, 1e-30, np.inf]))
def test_floats_are_keys_by_their_equality(xs):
    members = set(xs)
    return len(members), 2 in members, 3 in members


@agrees(DIGITS, FEW_KEYS)
def test_a_counter(xs):
    counts = Counter(xs)
    return counts, counts[77], counts.total()


@agrees(DIGITS)
def test_a_defaultdict_with_tuples_as_keys(xs):
    totals = defaultdict(float)
    for x in xs:
        totals[x % 2, x > 3] += x / 2
    return totals


@agrees(5, 400)
def test_growth_keeps_every_key_and_the_order(n):
    print("keys:", n)
    table = {}
    for i in range(n):
        table[i * 1024 % 9973] = i
        if i % 3 == 2:
            del table[(i - 1) * 1024 % 9973]
    return table


@agrees(({3: 10, 40: 1}, DIGITS))
def test_new_keys_reach_the_callers_dict(counts, xs):
    for x in xs:
        counts[x] = counts.get(x, 0) + 1


def test_a_dict_is_used_under_vmap():
    def spread(weights, keys):
        totals = {}
        for weight, key in zip(weights, keys, strict=True):
            totals[int(key)] = totals.get(int(key), 0.0) + weight
        return totals[int(keys[3])] / len(totals)

    keys = np.stack([DIGITS, FEW_KEYS])
    got = jax.vmap(autolax.convert(spread), (None, 0))(TEN, keys)
    assert close(plain(got), [plain(spread(TEN, row)) for row in keys])


def with_a_string_as_a_key(xs):
    table = places(xs[xs > 0])
    table["total"] = 0


@pytest.mark.parametrize(
    "program, why",
    [
        (lambda xs: set(xs).pop(), "order of a set"),
        (lambda xs: [x + 1 for x in set(xs)], "order of a set"),
        (lambda xs: places(xs[xs > 0]).popitem(), "`.popitem` is used on a dict"),
        (with_a_string_as_a_key, "not alike"),
    ],
)
def test_what_a_table_cannot_do_is_refused(program, why):
    with pytest.raises(autolax.ConversionError, match=why):
        autolax.convert(program)(DIGITS)


@agrees(1, 3)
def test_a_view_of_a_dict_with_keys_on_some_paths_sees_later_changes(n):
    table = {1: 2, 2: n}
    before = table.values()
    if n > 2:
        table[3] = 4
    after = table.keys()
    for key, value in table.items():
        if key + 1 in table:
            table[key + 1] += value
    table[7] = 1
    return sum(before), len(after), after & {3, 7}, table


@agrees(0, 3)
def test_a_view_follows_a_dict_whose_size_becomes_traced(n):
    table = {1: 1}
    keys = table.keys()
    for i in range(n):
        table[i + 10] = 1
    return len(keys), list(keys)


@agrees((3, 0), (3, 2), (3, 5), (3, 1), raises=RuntimeError)
def test_a_dict_that_grows_in_any_iteration_over_it_raises_unless_the_loop_is_left(n, at):
    table = {i: i for i in range(n)}
    for i, key in enumerate(table):
        if i == at:
            table[100] = key
            if at == 1:
                break
    return len(table)
