"""Dicts and sets whose keys are made of a loop's index, and look-ups among many static keys."""

import collections
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees

import autolax
from autolax.testing import assert_equivalent

RANDOM = np.random.RandomState(0)
EDGES = RANDOM.randint(1, 9, (40, 40)) * (RANDOM.rand(40, 40) < 0.1)
COUNTS = RANDOM.randint(0, 50, 100)
PRICES = {7 * n - 100: n * 0.5 for n in range(60)}
MOVES = {(i, j): i * j - 3 for i in range(-3, 9) for j in range(0, 50, 2)}


def breadth_first(edges):
    seen, depth, queue = {0}, {0: 0}, collections.deque([0])
    while queue:
        u = queue.popleft()
        for v in range(len(edges)):
            if v not in seen and edges[u, v]:
                seen.add(v)
                depth[v] = depth[u] + 1
                queue.append(v)
    return seen, depth


def relaxes_a_full_dict(edges):
    best = dict.fromkeys(range(len(edges)), math.inf)
    best[0] = 0
    for u in range(len(edges)):
        for v in range(len(edges)):
            if edges[u, v] and best[u] + edges[u, v] < best[v]:
                best[v] = best[u] + edges[u, v]
    return best


def sparse(edges):
    found = {}
    for i in range(len(edges)):
        for j in range(len(edges)):
            if edges[i, j]:
                found[i, j] = edges[i, j]
    return found


@pytest.mark.parametrize("program", [breadth_first, relaxes_a_full_dict, sparse])
def test_a_loop_whose_index_is_a_key_is_staged(program):
    assert_equivalent(program, EDGES)
    assert not re.findall(r"unrolled: .*", str(autolax.explain(autolax.convert(program), EDGES)))


def keys_of_two_types(a):
    found = {}
    for i in range(len(a)):
        found[i / 2 if i % 2 else i] = a[i]
    return str(list(found)[:4])


def ints_after_a_float(a):
    found, total = {0: 0.5}, 0
    for i in range(1, len(a)):
        found[i] = 2 * i
        total += a[i]
    return total, str(found[3])


def a_float_after_ints(a):
    found = {}
    for i in range(len(a)):
        found[i] = a[i]
    found[-1] = 0.5
    return str(found[3])


def ints_that_outgrow_64_bits(a):
    found, total = {0: 1, 1: 1}, 0
    for i in range(2, len(a)):
        found[i] = found[i - 1] + found[i - 2]
        total += a[i]
    return found[len(a) - 1], total


def a_missing_key(a):
    found = {0: 0}
    for i in range(1, len(a)):
        found[i] = found[i - 2] + a[i]
    return found


def used_as_no_table_can_be(a):
    found = {}
    for i in range(len(a)):
        found[i] = [a[i]]
    found[3].append(5)
    found["name"] = 1
    return found


def a_sliding_window(a):
    found = {}
    for i in range(len(a)):
        found[i] = a[i]
        if i >= 3:
            del found[i - 3]
    return found


def keeps_python_numbers(a):
    found = {-1: 2**62}
    for i in range(len(a)):
        found[i] = a[i]
    return repr(found[-1] * 4)


def looks_up_tuples_of_two_types(a):
    table, found, total = {n: (n, 2 if n % 2 else 0.5) for n in range(12)}, [], 0
    for i in range(40):
        total += a[i]
        found.append(table[i % 12][1])
    return str(found), total


def has_its_own_missing(a):
    class Doubling(dict):
        def __missing__(self, key):
            return 2 * key

    return Doubling({-1: 1})[a[1]]


def keeps_the_least_so_far(a):
    least = {0: math.inf}
    for x in a.tolist():
        least[x % 7 + 1] = min(least.get(x % 7 + 1, math.inf), 2 * x)
    return str(least)


def looks_up_static_keys(a):
    total = 0
    for i, x in enumerate(a):
        total += PRICES.get(x, -1) + PRICES.get(i, 1.0) + MOVES.get((x % 13 - 4, i), 0) + ((x, 2) in MOVES)
    return total


def misses_a_static_key(a):
    return sum(PRICES[7 * x - 100 + (x == a[-1])] for x in a)


@pytest.mark.parametrize(
    "program",
    [
        keys_of_two_types,
        ints_after_a_float,
        a_float_after_ints,
        ints_that_outgrow_64_bits,
        a_missing_key,
        used_as_no_table_can_be,
        a_sliding_window,
        keeps_python_numbers,
        looks_up_tuples_of_two_types,
        has_its_own_missing,
        keeps_the_least_so_far,
        looks_up_static_keys,
        misses_a_static_key,
    ],
)
def test_the_result_is_the_eager_one(program):
    assert_equivalent(program, COUNTS)


def test_a_search_of_static_keys_does_not_grow_with_their_number():
    def look_up(x):
        return MOVES.get((x, 2 * x), 0), x in PRICES

    assert len(str(jax.make_jaxpr(autolax.convert(look_up))(3)).splitlines()) < len(MOVES)


def test_under_jit_there_is_room_for_every_iteration():
    assert jax.jit(autolax.convert(lambda edges: len(sparse(edges))))(EDGES + 1) == EDGES.size


def by_hour(xs):
    totals = collections.defaultdict(float)
    for i, x in enumerate(xs):
        totals[i % 24] += x * x
    return dict(totals)


def test_such_a_dict_can_be_returned_under_a_transformation():
    xs, converted = jnp.linspace(0, 1, 50), autolax.convert(by_hour)
    np.testing.assert_allclose(jax.jit(converted)(xs)[5], by_hour(xs)[5], rtol=1e-6)
    np.testing.assert_allclose(jax.vmap(converted)(xs[None])[5], [by_hour(xs)[5]], rtol=1e-6)
    np.testing.assert_allclose(jax.grad(lambda xs: converted(xs)[5])(xs)[29], 2 * xs[29], rtol=1e-6)


def test_a_while_loops_counter_as_a_key_takes_the_usual_room():
    def marked(flags):
        table, i = {}, 0
        while i < 10:
            i += 1
            if flags[0]:
                table[int(i) % 5] = i
            table.pop(int(i) % 11, 3)
        return len(table)

    assert set(re.findall(r"room for (\S+)", str(autolax.explain(marked, np.ones(1, bool))))) == {"128"}


@agrees(np.arange(20.0))
def test_every_fifth_index_is_a_key_of_a_dict_that_starts_empty(xs):
    snapshots = {}
    for step in range(20):
        if step % 5 == 0:
            snapshots[step] = xs[step]
    return snapshots
