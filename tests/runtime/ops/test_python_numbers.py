"""Traced Python ints and floats have Python's range and errors, and cost no check where none can fail."""

import itertools
import math
import operator
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees, primitives

import autolax
from autolax import ConversionError

INTS = [0, 1, -1, 2, -7, 63, 64, 2**31, -(2**31), 3_037_000_500, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -0.0, 1.0, -2.5, 0.1, 3.0, 1e-200, 1e200, math.inf, math.nan]
ARITHMETIC = [getattr(operator, name) for name in "add sub mul truediv floordiv mod pow lt eq".split()]
BITWISE = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]


def outcome(fn, *args):
    try:
        return fn(*args)
    except (ArithmeticError, ValueError) as error:
        return type(error), str(error)
    except ConversionError:
        return "refused"


def as_python(op, a, b):
    """The outcome in Python, or "refused" for a result that no traced number can hold."""
    grows = op is operator.lshift and a != 0, op is operator.pow and type(a) is type(b) is int and abs(a) > 1
    if any(grows) and b > 64:
        return "refused"
    want = outcome(op, a, b)
    is_beyond = type(want) is complex or (type(want) is int and not -(2**63) <= want < 2**63)
    return "refused" if is_beyond else want


def assert_as_python(op, pairs):
    converted = autolax.convert(lambda a, b: op(a.item(), b.item()))
    for a, b in pairs:
        got, want = outcome(converted, np.array(a)[()], np.array(b)[()]), as_python(op, a, b)
        if type(want) is float:
            want = pytest.approx(want, rel=1e-14, abs=1e-300, nan_ok=True)
        assert got == want, (a, b)


@pytest.mark.parametrize("op", ARITHMETIC + BITWISE)
def test_operators_on_ints(op):
    assert_as_python(op, itertools.product(INTS, INTS))


@pytest.mark.parametrize("op", ARITHMETIC)
def test_operators_on_floats(op):
    assert_as_python(op, [*itertools.product(FLOATS, FLOATS), *itertools.product(FLOATS, [0, -3, 2])])


@pytest.mark.parametrize("op", [operator.neg, operator.abs, operator.invert])
def test_unary_operators(op):
    assert_as_python(lambda a, _: op(a), itertools.product(INTS, [0]))


def test_int_of_a_float():
    assert_as_python(lambda a, _: int(a), itertools.product([*FLOATS, -(2.0**63), 2.0**63, -1e15], [0]))


@agrees(
    (np.int64(2**62), np.int64(2**63 - 1), np.int64(2**60)),
    (np.int64(5), np.int64(-(2**63)), np.int64(-(2**61))),
)
def test_range_with_ends_far_apart(start, stop, step):
    last = count = 0
    for i in range(start, stop, step):
        last, count = i, count + 1
    return last, count


def factorial(n):
    product = 1
    for i in range(2, n + 1):
        product *= i
    return product


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n - 1):
        a, b = b, a + b
    return b


def doubling(n):
    x = 1
    while n > 0:
        x += x
        n -= 1
    return x


def sums_of_sums(n):
    a = b = c = d = 0
    for _ in range(n):
        a += 1
        b += a
        c += b
        d += c
    return d


def past_a_sentinel(n):
    best = sys.maxsize - 3
    for _ in range(n):
        best += 1
    return best


def nested_products(n):
    total = 0
    for i in range(n):
        for j in range(n):
            total += (i % 2**14) * (j % 2**14) * 2**24
    return total


@pytest.mark.parametrize(
    ("program", "last"),
    [
        (factorial, 20),
        (fibonacci, 92),
        (doubling, 62),
        (sums_of_sums, 121_974),
        (past_a_sentinel, 3),
        (nested_products, 1218),
    ],
)
def test_an_int_is_exact_up_to_64_bits_and_then_refused(program, last):
    converted = autolax.convert(program)
    assert program(last) < 2**63 <= program(last + 1)
    assert converted(jnp.int32(last)) == program(last)
    with pytest.raises(ConversionError, match=r"(?s)64 bits.*test_python_numbers\.py"):
        converted(jnp.int32(last + 1))


def test_jax_is_not_handed_a_wrapped_int():
    converted = autolax.convert(lambda n: jnp.ones((), int) + factorial(n))
    assert converted(jnp.int32(12)) == factorial(12) + 1
    with pytest.raises(ConversionError, match="does not fit in int32"):
        converted(jnp.int32(13))


def counts_steps(x):
    steps = 0
    while x > 1:
        x, steps = x / 2 + 1 / (steps + 9), steps + 1
    return steps, 6 * steps + 1


def adds_up_inner_steps(x):
    total = 0
    while x > 1:
        total += counts_steps(x)[0]
        x = x / 3
    return total


def keeps_an_index(x):
    best = -1
    for i in range(x.astype(int)):
        if jnp.sin(x * i) > jnp.sin(x * best):
            best = i
    return best


def cycles(x):
    k = 0
    while x > 1:
        k = (5 * k + 1) % 1_000_003
        x = x / 2 - 1 / (k + 1)
    return k


def decays(x):
    t = 0
    while x > 1:
        t += 1
        x = x - 0.1 / (1 + 0.01 * t) / (1 - 0.9**t)
    return x


def divides_behind_a_test(x):
    count = 0
    for i in range(20):
        if jnp.sin(x * i) > 0:
            count += 1
    return 1 / count if count else 0.0


@pytest.mark.parametrize(
    "program", [counts_steps, adds_up_inner_steps, keeps_an_index, cycles, decays, divides_behind_a_test]
)
def test_jax_code_with_python_counters_exports(program):
    x = jnp.float32(9)
    exported = jax.export.export(jax.jit(autolax.convert(program)))(x)
    np.testing.assert_allclose(exported.call(x), program(x), rtol=1e-5)


def test_a_loop_over_jax_arrays_has_no_64_bit_value():
    def smooth(xs, n):
        level = 0.0
        for i in range(len(xs)):
            level = 0.9 * level + 0.1 * xs[i] + 0.01 * i
        for i in range(1, n):
            level += xs[i - 1] * i
        return level

    text = str(jax.make_jaxpr(autolax.convert(smooth))(jnp.ones(50), jnp.int32(9)))
    assert "f32[" in text
    assert "f64[" not in text
    assert "i64[" not in text


def test_a_float_clock_in_a_long_loop_needs_no_table():
    def drive(x):
        t = 0.0
        for i in range(20_000):
            x = 0.999 * x + math.sin(t) + 1e-6 * i
            t += 0.01
        return x, t

    assert "look_up" not in primitives(drive, np.float64(1))
    np.testing.assert_allclose(autolax.convert(drive)(np.float64(1)), drive(np.float64(1)), rtol=1e-12)


@agrees(np.float64(1))
def test_a_float_clock_still_decides_what_a_long_loop_appends(x):
    t, samples = 0.0, []
    for _ in range(12_000):
        x, t = 0.999 * x + 1, t + 0.01
        if t > 119.9:
            samples.append(x)
    return samples


@agrees(np.float64(1), staged_as="scan")
def test_a_static_while_may_be_long(x):
    i = 0
    while i < 400_000:
        x, i = 0.5 * x + 1, i + 1
    return x, i


@agrees(5)
def test_the_difference_of_two_counts_has_its_whole_range(n):
    k = hits = 0
    while k < n:
        steps = 0
        while steps < 3 * n:
            steps += 1
        if k - steps < -5:
            hits += 1
        k += 1
    return hits


def doubles_behind_a_test(n):
    power = 1
    for _ in range(10 * n):
        if power < 10**12:
            power *= 2
    return power


def scales_a_small_count(n):
    k = 0
    while k < n:
        k += 1
    return k * 10**9 if k < 100 else 0


def takes_large_steps_in_a_nest(n):
    total = 0
    for _ in range(5000):
        for _ in range(1000):
            if n > 0:
                total += 1000
    return total


def strides(n):
    for i in range(0, 10**15, 10**5):
        if i // 10**9 > n:
            break
    return i


@pytest.mark.parametrize(
    "program", [doubles_behind_a_test, scales_a_small_count, takes_large_steps_in_a_nest, strides]
)
def test_an_int_that_grows_fast_is_not_taken_to_fit_in_32_bits(program):
    with pytest.raises(Exception, match="does not fit in int32"):
        jax.block_until_ready(jax.jit(autolax.convert(program))(jnp.int32(5)))


def test_inner_steps_are_added_up_to_a_limit_with_no_check():
    def episodes(x, limit):
        total = 0
        while total < limit:
            total += counts_steps(x)[0]
        return total

    args = jnp.float32(9), jnp.int32(50)
    assert jax.export.export(jax.jit(autolax.convert(episodes)))(*args).call(*args) == episodes(*args)


@agrees(np.float64(13e20), np.float64(17e20), np.float64(26e20))
def test_a_residual_is_rounded_as_it_is_eagerly(square):
    root, steps = square, 0
    while abs(root * root - square) > 1e-9 and steps < 60:
        root, steps = (root + square / root) / 2, steps + 1
    return steps, float(square) - float(root) ** 2
