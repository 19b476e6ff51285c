"""In a staged static loop, the index and what Python computes from it stay exact Python numbers."""

import collections
import functools
import json
import math
import numbers
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from oracle import TEN, agrees

import autolax


@agrees(1.0, staged_as="scan")
def test_bounds_past_32_bits_stay_exact(x):
    for i in range(2**40, 2**40 + 30, 3):
        x = x + i % 7
    return x, i - 2**40


def test_an_index_past_32_bits_is_returned_as_a_python_int():
    def f(x):
        for i in range(2**40, 2**40 + 30, 3):
            x = x + i % 7
        return x, i

    assert autolax.convert(f)(np.float32(1)) == f(1.0)


@agrees(1.0)
def test_a_python_carry_outgrows_64_bits(x):
    product = 1
    for i in range(20, 32):
        product *= i**2
        x = x + product % 11
    return x, product


@agrees(1.0)
def test_python_floats_keep_double_precision(x):
    t = 1e9
    for _ in range(10):
        t += 0.1
        x = x + (t - 1e9)
    return x, t == 1000000001.0000002


@agrees(1.0)
def test_fractions_and_decimals_of_the_index(x):
    a, b = Fraction(0), Decimal(0)
    for i in range(1, 11):
        a += Fraction(1, i)
        b += Decimal(i) / 10
        x = x + float(a)
    return x, a, b


@agrees(1.0)
def test_int_methods_of_the_index(x):
    for i in range(10):
        x = x + i.bit_length() + i.bit_count() + math.comb(i, 2) + math.isqrt(i) + (i / 2).is_integer()
    return x


@agrees(1.0)
def test_digits_of_the_index(x):
    for i in range(95, 105):
        x = x + len(str(i)) + bin(i).count("1") + int(f"{i}"[-1])
    return x


@agrees(1.0, raises=ZeroDivisionError)
def test_division_by_the_index_raises(x):
    for i in range(-5, 5):
        print(i)
        x = x + 1 / i
    return x


@agrees(1.0, raises=ZeroDivisionError)
def test_an_unused_division_by_the_index_raises(x):
    for i in range(-5, 5):
        unused = 10 // i
        x = x + 1
    return x


@agrees(1.0)
def test_powers_and_shifts_of_the_index(x):
    for i in range(10):
        x = x + 2**-i + (-1) ** i + (1 << 4 * i) % 1000 + (-i) // 3 + (-i) % 4
    return x


@agrees(1.0)
def test_the_index_stays_an_int_beside_a_float(x):
    step = 0
    for i in range(10):
        step = i if i != 4 else 0.5
        x = x + step
    return x, [1] * step, type(step).__name__


@agrees(1.0)
def test_min_of_the_index_and_a_float_keeps_its_type(x):
    for i in range(10):
        print(min(i, 4.5), i > 3)
        x = x + 1
    return x


@agrees(1.0)
def test_the_index_is_compared_by_identity(x):
    for i in range(10):
        flag = None if i % 3 else i
        if flag is not None and (i > 4) is True:
            x = x + flag
    return x


@agrees(1.0)
def test_a_host_array_keeps_64_bits(x):
    big, fine = np.zeros(10, np.int64), np.zeros(10)
    for i in range(10):
        big[i] = 10**i * 1000
        fine[i] = 1 + i * 1e-12
        x = x + 1
    return x, int(big[9]) // 7, float(fine[3] - 1) * 1e12


@agrees(1.0)
def test_a_host_table_is_read_in_double_precision(x):
    times = 1e9 + np.arange(11) / 4
    for i in range(10):
        x = x + (times[i + 1] - times[i])
    for t in times:
        x = x + (t - 1e9)
    return x


@agrees(1.0)
def test_a_bool_of_the_index_is_counted_or_inverted(x):
    for i in range(10):
        x = x + (i > 3) + (i > 5) + -(i > 2) + ((i > 1) & (i < 5)) + ((i > 4) ^ 3) + (+(i > 6) + (i > 7))
    return x


@agrees(1.0)
def test_numpy_bools_of_the_index_add_as_or(x):
    flags = np.arange(10) % 2 == 0
    for i in range(10):
        x = x + (flags[i] + flags[9 - i // 2]) + (~flags[i])
    return x


@agrees(1.0)
def test_a_counter_stepped_under_a_static_condition_is_static(x):
    k = 0
    for i in range(12):
        if i % 4 == 1:
            k += 1
            continue
        x = x + k
    return x * jnp.ones(k)


@agrees(1.0)
def test_a_counter_that_is_reset_is_not_linear(x):
    k = 0
    for i in range(12):
        k = k + 1 if k < 4 else 0
        x = x * 0.5 + k
    return x, k


@agrees(1.0)
def test_a_linear_counter_outgrows_32_bits(x):
    k = 2**31 - 5
    for _ in range(10):
        k += 1
        x = x + (k > 2**31) + k % 10
    return x


@agrees(1.0)
def test_the_index_is_hashed_and_serialized_by_value(x):
    for i in range(10):
        x = x + hash(i) % 3 + len(json.dumps(i)) + len(f"{i:03d}") + len(repr([i]))
    return x


@agrees(1.0)
def test_the_index_is_logged_into_a_list_of_strings(x):
    lines = []
    for i in range(10):
        lines.append("%d" % i + "{}".format(i * 2))  # noqa: UP031, UP032
        x = x + 1
    return x, lines


@agrees(1.0)
def test_a_format_held_in_a_variable_takes_the_index(x):
    pattern = "%s:%r"
    for i in range(10):
        print(pattern % (i, i))
        x = x + 1
    return x


@agrees(1.0)
def test_the_index_is_shown_by_an_objects_repr(x):
    for i in range(10):
        print(SimpleNamespace(i=i), collections.deque([i]), {i}, ValueError(i), slice(i), range(i))
        x = x + 1
    return x


@agrees(1.0)
def test_the_index_is_tested_for_its_type(x):
    for i in range(10):
        if isinstance(i, numbers.Integral) and type(i) is int and i.__class__ is int and np.isscalar(i):
            x = x + 1
        match i:
            case int():
                x = x + 10
    return x


@agrees(1.0)
def test_the_index_has_no_array_attributes(x):
    for i in range(10):
        x = x + hasattr(i, "shape") + getattr(i, "ndim", 5) + isinstance(i, collections.abc.Iterable)
        try:
            x = x + i.ndim
        except AttributeError:
            x = x + 100
    return x


@agrees(1.0)
def test_a_single_dispatch_sees_the_index_as_an_int(x):
    @functools.singledispatch
    def kind(v):
        return 0

    kind.register(int, lambda v: 1)
    kind.register(np.floating, lambda v: 10)
    for i in range(10):
        x = x + kind(i) + kind(x)
    return x


@agrees(2.0)
def test_the_index_is_closed_over_by_a_transformed_function(x):
    for i in range(10):
        x = x - 0.01 * jax.grad(lambda v: v * v * (i % 3) if i else v)(x)
    return x


@agrees(TEN)
def test_the_index_is_a_static_argument_of_a_library(xs):
    total = 0
    for i in range(1, 10):
        total += (
            jax.lax.top_k(xs, i)[0].sum()
            + jnp.roll(xs, i)[0]
            + jnp.eye(10, k=i).sum()
            + jax.nn.one_hot(0, i).size
        )
    return total


@agrees(1.0, raises=ValueError)
def test_a_math_domain_error_of_the_index_raises(x):
    for i in range(10):
        x = x + math.sqrt(5 - i)
    return x


@agrees(1.0, -1.0, raises=ZeroDivisionError)
def test_a_division_by_the_index_in_a_traced_arm(x):
    for i in range(10):
        if x > 0:
            x = x + 1 / (i - 4)
    return x


@agrees(1.0, -1.0)
def test_a_static_loop_inside_a_traced_one_keeps_its_index(x):
    while abs(x) < 3:
        for i in range(10):
            x = x + (i * 10**10) % 7 / 20 + len(str(i)) / 20
    return x


@agrees(3.0, 0.01)
def test_a_factorial_past_32_bits_divides_a_traced_float(x):
    factorial, total = 1, 0
    for i in range(1, 25):
        factorial *= i
        term = x**i / factorial
        total += term
        if abs(term) < 1e-6:
            break
    return total


@agrees(np.ones(70_000, bool), staged_as="while")
def test_a_sieve_whose_iterations_times_its_steps_pass_32_bits(is_prime):
    for i in range(2, len(is_prime)):
        if is_prime[i]:
            for j in range(2 * i, len(is_prime), i):
                is_prime[j] = False
    return is_prime.sum()


@agrees(150_000, 7)
def test_the_index_of_a_very_long_loop_with_a_traced_exit_stays_exact(stop):
    for i in range(0, 1_500_000, 10):
        residue = i * i % 1009
        if i > stop:
            return residue
    return -1


@agrees(91, 97)
def test_a_very_long_loop_is_left_before_its_arithmetic_outgrows_32_bits(n):
    for i in range(2, 10**9):
        if i * i % 1_000_003 > n or n % i == 0:
            break
    for j in range(2, 10**6):
        if j * j > n:
            return i, j * j * j
    return i, 0


@agrees(100.05, 5.0)
def test_a_very_long_search_adds_up_python_floats_exactly(limit):
    time = 0.0
    for step in range(120_000):
        time += 0.001
        if time > limit:
            return step
    return -1


@agrees(1e6, 5.0)
def test_a_very_long_search_may_multiply_its_index_while_that_fits(limit):
    for i in range(10**8):
        if i * i > limit:
            return i
    return -1


@agrees((np.ones(12), 1.0), (np.ones(12), -1.0))
def test_a_wide_numpy_float_is_still_a_float_where_paths_have_met(xs, c):
    total = 0.0
    for x in xs:
        total += x
    wide, narrow = (xs[0], c) if c > 0 else (2 * xs[1], -c)
    return [isinstance(each, float) for each in (total, wide, narrow)]


@agrees(1.0)
def test_an_int_past_64_bits_is_compared_by_value(x):
    product = 1
    for i in range(1, 31):
        product *= i
        if product > 10**20:
            x = x + 1
    return x
