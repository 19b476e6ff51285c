"""A function under `functools.cache` runs as often as it does eagerly, wherever that can be told."""

import functools

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import TEN, agrees

import autolax


@agrees(1.0, -1.0)
def test_a_local_cache_is_filled_on_one_path_only(x):
    calls = 0

    @functools.cache
    def expensive(k):
        nonlocal calls
        calls += 1
        return k * 2

    if x > 0:
        x = x + expensive(1)
    return x + expensive(1), calls


@agrees(0, 3)
def test_a_local_cache_prints_once_in_a_loop(n):
    @functools.cache
    def scale():
        print("computing")
        return 2

    return sum(scale() * i for i in range(n))


def test_a_cache_that_outlives_the_call_keeps_no_tracer():
    @functools.cache
    def table(shape):
        return jnp.arange(*shape) * 2.0

    assert autolax.convert(lambda x: x * table((3,)) if x > 0 else table((3,)))(np.float32(2))[1] == 4
    assert table((3,)).tolist() == [0, 2, 4]


@agrees(TEN)
def test_a_cached_array_is_stored_into_in_a_loop(xs):
    @functools.cache
    def bucket(k):
        return np.zeros(2)

    for i in range(10):
        bucket(0)[0] += xs[i]
    return bucket(0)


@agrees(1.0, -1.0)
def test_a_cached_list_is_changed_in_an_arm(x):
    @functools.cache
    def bucket(k):
        return [0]

    bucket(1)
    if x > 0:
        bucket(1)[0] += 1
        bucket(2)[0] += 1
    return bucket(1)[0], bucket(2)[0]


@agrees(1.0, -1.0)
def test_a_cache_is_cleared_on_one_path(w):
    @functools.cache
    def cost(n):
        return w * n

    first = cost(2)
    w = w + 3
    if first > 0:
        cost.cache_clear()
    return first, cost(2)


@agrees(TEN)
def test_a_result_outlasts_what_it_was_computed_from(xs):
    k = total = 0.0

    @functools.cache
    def first():
        return k

    for v in xs:
        k += v
        total += first()
    return total


@agrees(1.0)
def test_the_options_and_the_counts_of_a_cache(x):
    @functools.lru_cache(maxsize=1, typed=True)
    def show(n):
        print(n)

    show(1), show(2), show(1), show(1.0)
    return show.cache_info().misses


@agrees(np.array([2, 3, 4], np.int32))
def test_a_pure_recursion_branches_on_traced_values(weights):
    @functools.cache
    def best(i, room):
        if i == len(weights):
            return 0
        skip = best(i + 1, room)
        return max(skip, 1 + best(i + 1, room - weights[i])) if weights[i] <= room else skip

    return best(0, 6)


@functools.cache
def announced(n):
    print("building")
    return n


def test_a_global_cache_that_prints_is_refused_under_a_traced_condition():
    with pytest.raises(autolax.ConversionError, match="`announced` is cached and has effects"):
        autolax.convert(lambda x: x * announced(2) if x > 0 else x)(np.float32(-1))


@agrees((1.0, np.ones(2)), (-1.0, np.ones(2)))
def test_an_array_that_it_reads_is_stored_into(x, a):
    @functools.cache
    def first():
        return a[0]

    y = first() if x > 0 else 0.0
    a[0] = 9.0
    return y + first()


def test_a_function_that_may_raise_does_not_print_twice():
    def twice(x):
        @functools.cache
        def checked(v):
            print("checking")
            assert v > 0
            return v

        return checked(x) + checked(x)

    with pytest.raises(autolax.ConversionError, match="has effects"):
        autolax.convert(twice)(np.float32(1))
