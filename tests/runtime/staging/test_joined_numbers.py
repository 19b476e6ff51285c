"""Where paths meet, an int keeps its value and its arithmetic."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees

import autolax


@agrees((True, np.uint8(7)), (False, np.uint8(7)))
def test_python_int_meets_a_byte(flag, byte):
    level = 200 if flag else byte
    return level + 100, level - 201


@agrees(np.zeros(3, np.uint8), np.array([200, 100, 0], np.uint8))
def test_python_int_meets_bytes_in_a_loop(pixels):
    total, i = 250, 0
    while pixels[i]:
        total, i = total + pixels[i], i + 1
    return total + 10


@agrees((True, 7), (False, 7))
def test_python_int_meets_an_int32_and_is_multiplied(flag, n):
    return (5 if flag else n) * 1_000_000_007


@agrees((True, 7), (False, 7))
def test_sentinel_meets_an_int32(flag, n):
    return (2**31 - 1 if flag else n) + 1


@agrees(np.array([2**60 + 3, 2**60 + 1, 2**61] * 4))
def test_large_ints_meet_infinity(xs):
    least = math.inf
    for x in xs:
        if x < least:
            least = x
    return least % 10, least


@agrees((jnp.int32(2**24 + 1), jnp.int32(0)), (jnp.int32(2**24 + 1), jnp.int32(1)))
def test_jax_int_becomes_a_float_on_a_later_iteration(x, n):
    for _ in range(n):
        x = x / 2
    return x % 2


@agrees(np.arange(-3.0, 17), -np.ones(20), raises=ZeroDivisionError)
def test_python_zero_is_divided_when_no_numpy_number_was_added(xs):
    total, count = 0.0, 0
    for x in xs:
        if x > 0:
            total += x
            count += 1
    return total / count


@agrees(True, False)
def test_python_float_meets_a_float32(flag):
    return float(0.1 if flag else np.float32(2)) == 0.1


@agrees(1.0, -1.0)
def test_false_meets_a_number(x):
    found = int(x) + 3 if x > 0 else False
    return found is False, found + 1


def test_a_float_takes_the_dtype_of_a_jax_array():
    def level(x):
        return 0.1 if x > 0 else x

    assert autolax.convert(level)(jnp.float16(1)).dtype == jnp.float16


def test_an_int_that_a_result_cannot_hold_is_an_error_under_jit():
    def either(n, x):
        return n if x > 0 else x

    compiled = jax.jit(autolax.convert(either))
    assert compiled(jnp.int32(2**24), jnp.float32(1)) == 2**24
    with pytest.raises(Exception, match="an int here would be changed"):
        jax.block_until_ready(compiled(jnp.int32(2**24 + 1), jnp.float32(1)))


@agrees((np.array([2**60 + 1, 3]), 0), (np.array([2**60 + 1, 3]), 1))
def test_array_of_ints_becomes_floats_on_a_later_iteration(xs, n):
    for _ in range(n):
        xs = xs / 4
    return int(xs[0] % 2)


@agrees(3e9)
def test_the_square_of_the_index_of_a_very_long_search_passes_32_bits(limit):
    for i in range(10**6):
        if i * i > limit:
            return i
    return -1


@agrees(3e9)
def test_the_sum_of_the_indices_of_a_very_long_search_passes_32_bits(limit):
    total = 0
    for i in range(10**6):
        total += i
        if total > limit:
            return i
    return -1


@agrees(3)
def test_a_traced_int_meets_a_huge_one(n):
    return int(n) + 2**40


@agrees(3)
def test_a_traced_index_meets_a_wide_table(n):
    return (np.arange(5) * 2**40)[n]


@agrees(1)
def test_a_list_with_a_huge_int_is_stored_into(i):
    best = [10**18] * 3
    best[i] = 0
    return best[0]


@agrees(1.0)
def test_a_traced_exponent_is_negative(x):
    k = -1 if x > 0 else 2
    return 2**k


@agrees(1.0)
def test_two_huge_ints_are_returned(x):
    return 2**40 if x > 0 else 2**41


@agrees((np.ones(3), 0), (np.ones(3, np.float32), 2), (jnp.ones(3), 2))
def test_a_sum_of_arrays_that_starts_from_an_int_is_returned(v, n):
    total = 0
    for _ in range(n + 1):
        total += v
    return total
