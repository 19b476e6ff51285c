"""Ints that have met infinity, as in shortest paths and other dynamic programs, are still ints."""

import collections
import heapq
import math

import jax.numpy as jnp
import numpy as np
import pytest

import autolax
from autolax.testing import assert_equivalent

DIGITS = np.array([3, 1, 4, 1, 5, 2, 2, 6])
WEIGHTS = np.random.RandomState(0).randint(0, 9, (10, 10))


def distances(a):
    found = [math.inf] * 8
    found[0] = 0
    for step in range(1, 8):
        found[a[step]] = min(found[a[step]], found[a[step - 1] % 2] + step)
    return found


def as_text(a):
    found = distances(a)
    print(found[1], found[7], min(found), sum(found[:3]))
    return f"{found[1]} {found[1]:3d} {-found[2] // 2} {abs(found[2] - 9) % 4} {found[1] ** 2}"


def as_an_int(a):
    steps = distances(a)[1]
    moved = a.copy()
    moved += steps
    places = a[steps], [4, 5, 6][steps], sum(range(steps + 3))
    return places, moved, str(float(-(steps - 1))), steps << 2, math.gcd(steps, 8)


def by_its_type(a):
    found = distances(a)
    return isinstance(found[1], float), isinstance(found[7], float)


def made_a_float(a):
    found = distances(a)
    x = found[1]
    from_arrays = f"{np.array(found)[1]} {list(np.asarray(found))[1]}"
    return f"{float(x)} {x / 1} {x * 1.0} {np.float64(x)} {x // math.inf}", from_arrays


def a_float_between_infinities(a):
    found = [math.inf, 2.0, -math.inf, 0, 1]
    found[a[0]] = a[1]
    return str(found[a[1]])


def a_float_on_a_later_iteration(a):
    found, n = distances(a), 0
    while n < a[4]:
        if n == 3:
            found[n] = 2.0
        n += 1
    return str(found[3])


def the_least_indexes_an_array(a):
    least = math.inf
    for x in a:
        if x < least:
            least = x
    return a[least]


def a_history_of_traced_length(a):
    history, first, n = [], math.inf, 0
    while a[n] != 6:
        if a[n] > 3:
            first = min(first, n)
        history.append(first)
        n += 1
    return str(history), str(history[-1])


def fewest_steps(a):
    def steps(n):
        if n <= 0:
            return 0 if n == 0 else math.inf
        return 1 + min(steps(n - 4), steps(n - 3))

    return str(steps(a[7] + a[4]))


@pytest.mark.parametrize(
    "program",
    [
        as_text,
        as_an_int,
        by_its_type,
        made_a_float,
        a_float_between_infinities,
        a_float_on_a_later_iteration,
        the_least_indexes_an_array,
        a_history_of_traced_length,
        fewest_steps,
    ],
)
def test_each_use_sees_the_type_of_the_eager_run(program):
    assert_equivalent(program, DIGITS)


@pytest.mark.parametrize("program", [as_an_int, the_least_indexes_an_array, fewest_steps])
def test_the_same_holds_for_jax_arrays(program):
    assert_equivalent(program, jnp.asarray(DIGITS))


def test_they_are_returned_as_ints():
    assert repr(autolax.convert(distances)(DIGITS)) == repr(distances(DIGITS))


def test_a_table_and_a_dict_keep_them_too():
    def shortest(weights):
        n, heap = len(weights), [(0, 0)]
        table, best = [[math.inf] * n for _ in range(n)], collections.defaultdict(lambda: math.inf)
        while heap:
            so_far, u = heapq.heappop(heap)
            for v in range(n):
                if weights[u, v] > 5 and so_far + int(weights[u, v]) < best[v]:
                    best[v] = table[u][v] = so_far + int(weights[u, v])
                    heapq.heappush(heap, (best[v], v))
        return str(table), str(dict(best))

    assert_equivalent(shortest, WEIGHTS)


def test_a_sum_that_the_float_would_round_is_refused():
    def total(costs):
        found = [math.inf] * 40
        found[0] = 0
        for n in range(1, 40):
            found[n] = min(found[n], found[n - 1] + costs[n])
        return found[-1]

    converted = autolax.convert(total)
    assert converted(jnp.full(40, 1001)) == 39_039
    with pytest.raises(autolax.ConversionError, match="too large for the float32"):
        converted(jnp.full(40, 1_000_001))


USES = [lambda x: range(x)[-1], lambda x: x & 1, lambda x: f"{x:d}", math.isqrt]


@pytest.mark.parametrize("use", USES)
def test_an_int_that_met_a_finite_float_is_refused_where_a_float_would_raise(use):
    @autolax.convert
    def program(a):
        return use(3 if a[0] > 1 else 2.5)

    with pytest.raises(autolax.ConversionError, match="an int that has met a float"):
        program(DIGITS)
    with pytest.raises((TypeError, ValueError)):
        program(-DIGITS)
