"""Loops that first drafts have, and that would take minutes to compile if they were unrolled."""

import collections
import heapq
import itertools
import re

import jax
import numpy as np
import pytest
from oracle import agrees

import autolax
from autolax.testing import assert_equivalent

COUNTS = np.random.RandomState(0).randint(0, 50, 120)


def fenwick_tree(a):
    tree = np.zeros(len(a) + 1, int)
    for i in range(len(a)):
        j = i + 1
        while j <= len(a):
            tree[j] += a[i]
            j += j & -j
    return tree


def collatz_of_the_index(a):
    total = 0
    for i in range(1, len(a)):
        while i != 1:
            i = i // 2 if i % 2 == 0 else 3 * i + 1
            total += a[i % 10]
    return total


def reads_what_a_while_builds(a):
    found, i = [a[0]], 1
    while i < len(a):
        found.append(a[i] + max(found) % 3)
        i += 1
    return found


def pushes_in_short_loops(a):
    heap = [(2, 0)]
    for i in range(10):
        for j in range(9):
            heapq.heappush(heap, (int(a[i + j]), j))
    return heap


def collects_labels(a):
    labels = []
    for x in a:
        labels.append("low" if x < 10 else None if x < 30 else "high")
    return labels


@pytest.mark.parametrize(
    "program",
    [fenwick_tree, collatz_of_the_index, reads_what_a_while_builds, pushes_in_short_loops, collects_labels],
)
def test_it_is_staged(program):
    assert_equivalent(program, COUNTS)
    assert not re.findall(
        r"unrolled: .*|Python: it reads.*", str(autolax.explain(autolax.convert(program), COUNTS))
    )


def outgrows_64_bits(a):
    code, total = 0, 0
    for i in range(40):
        digits = 0
        while i > 0:
            digits, i = digits + 1, i // 3
        code = code * 1000 + digits
        total += a[digits]
        print(digits)
    return code % 9973, total


def mixes_static_numbers(a):
    total, last = 0, 0
    for i in range(40, -1, -1):
        last = 0
        while i > 0:
            last, i = last + 0.5, i // 3
        total += a[3]
    return str(last), total


def needs_the_count_as_a_size(a):
    total = 0
    for i in range(40):
        size = 1
        while size < i:
            size *= 2
        total += np.ones((size, size)).sum() * a[i]
    return total


@pytest.mark.parametrize("program", [outgrows_64_bits, mixes_static_numbers, needs_the_count_as_a_size])
def test_what_only_python_can_do_with_the_index_is_still_done(program):
    assert_equivalent(program, COUNTS)


def test_static_ints_take_no_risk_where_the_call_cannot_be_made_again():
    assert jax.jit(autolax.convert(outgrows_64_bits))(COUNTS) == outgrows_64_bits(COUNTS)


def pushes_past_the_first_capacity(a):
    heap = list(a[:20])
    heapq.heappush(heap, a[0])
    heap.extend(range(300))
    heap.append(a[1])
    return heap


def reads_ints_and_floats(a):
    found = [1, 0.5]
    while len(found) < 14:
        found.append(found[-2] + a[0] + max(found))
    return repr(found[0])


def sorts_rows(a):
    return sorted(a.reshape(-1, 2).tolist()), sorted([a[i] % 3, a[i + 1]] for i in range(5))


def searches_a_long_list(a):
    scaled = [1 - x / 100 for x in a]
    return scaled.index(max(scaled)), scaled.count(scaled[3]), 0.5 in scaled, list(range(99)).index(a[0])


def misses_in_a_long_list(a):
    return [x + 1 for x in a].index(0)


def a_tuple_of_an_array_as_a_key(a):
    return {tuple(a[:9]): 1}.get(tuple(a[:9]))


def primes_a_window(a):
    return list(collections.deque(itertools.islice((x for x in a if x > 20), 5), maxlen=4))


def counts_labels(a):
    return (
        np.bincount(a),
        np.bincount(a, a / 2),
        np.bincount(a[a > 9] % 3, minlength=5),
        np.bincount(a[a < 0]),
    )


def makes_its_memo_in_the_first_call(a):
    def ways(n, memo=None):
        if memo is None:
            memo = {}
        if n <= 1:
            return 1
        if n not in memo:
            memo[n] = ways(n - 1, memo) + ways(n - 2, memo)
        return memo[n]

    return ways(a[0])


@pytest.mark.parametrize(
    "program",
    [
        pushes_past_the_first_capacity,
        reads_ints_and_floats,
        sorts_rows,
        searches_a_long_list,
        misses_in_a_long_list,
        a_tuple_of_an_array_as_a_key,
        primes_a_window,
        counts_labels,
        makes_its_memo_in_the_first_call,
    ],
)
def test_the_result_is_the_eager_one(program):
    assert_equivalent(program, COUNTS)


@pytest.mark.parametrize("select", [lambda xs: [x for x in xs], lambda xs: [x for x in xs if x != 3]])  # noqa: C416
def test_nan_is_not_missed_in_a_long_list(select):
    @autolax.convert
    def position(xs):
        items = select(xs)
        return items.index(max(items))

    with pytest.raises(autolax.ConversionError, match="NaN is looked for"):
        position(np.append(np.nan, COUNTS))


@agrees(np.random.default_rng(0).integers(0, 50, 40))
def test_a_stack_that_an_inner_loop_empties(a):
    greater, stack = np.full(len(a), -1), []
    for i in range(len(a)):
        while stack and a[stack[-1]] < a[i]:
            greater[stack.pop()] = i
        stack.append(i)
    return greater
