"""Dtypes, which NumPy and JAX promote and compare differently."""

import itertools
import operator
import random

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees, primitives

import autolax

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

U8, I8, F16 = np.uint8([200, 3, 255]), np.int8([100, -3, -100]), np.float16([1, -2.5, 300])
NARROW = [U8, I8, F16, np.int16([300, -32768, 7]), np.uint16([65535, 2, 9]), np.uint32([70000, 5, 1])]
WIDE = [np.int64([2**53 + 1, -(2**40), 0]), np.uint64([2**64 - 1, 2**53, 70]), np.float64([1e9 + 0.1, 0, -7])]
TRACED = [*NARROW, *WIDE, np.int32([5, -70000, 1]), np.float32([0.1, 3, -7]), np.array([True, False, True])]
STATIC = [
    2,
    -1,
    0,
    300,
    40000,
    2**63 + 1,
    0.375,
    True,
    np.int64(3),
    np.float64(0.625),
    np.int8(-3),
    np.arange(3) + 1,
]
OPERATORS = "add sub mul truediv floordiv mod lshift rshift and_ or_ xor lt le eq ne gt ge matmul".split()
FUNCTIONS = "maximum minimum hypot less add append dot outer isin kron polyval".split()
BINARY = [
    *(getattr(operator, name) for name in OPERATORS),
    *(getattr(np, name) for name in FUNCTIONS),
    np.add.outer,
    lambda a, b: np.convolve(np.ravel(a), np.ravel(b)),
    lambda a, b: np.searchsorted(np.sort(a), b),
    lambda a, b: np.where([True, False, True], a, b),
    lambda a, b: np.clip(a, -5, b),
    lambda a, b: np.concatenate([np.ravel(a), np.ravel(b)]),
    lambda a, b: np.array([np.ravel(a)[0], b if np.isscalar(b) else b[0]]),
    lambda a, b: np.sqrt(a * 1) + np.mean(b),
    lambda a, b: (a > 2) * 100 * b,
    lambda a, b: a + int(np.ravel(b)[2 % np.size(b)] > 0),
    lambda a, b: a < int(np.ravel(b)[0]),
    lambda a, b: abs(a) ** (abs(b) % 2),
    lambda a, b: a >> (b & 3),
]


def cases(count, seed=0):
    """Calls that NumPy accepts."""
    pairs = [*itertools.product(TRACED, TRACED + STATIC), *itertools.product(STATIC[:7], TRACED)]
    found = list(itertools.product(BINARY, pairs))
    random.Random(seed).shuffle(found)
    for function, (a, b) in found:
        try:
            want = np.asarray(function(a, b))
        except (TypeError, ValueError, OverflowError):
            continue
        yield function, a, b, want
        if not (count := count - 1):
            return


def test_operators_and_functions_promote_as_numpy_does(count=150, seed=0):
    found = list(cases(count, seed))

    def program(*traced):
        boxes = {id(x): box for x, box in zip(TRACED, traced)}
        return [f(boxes.get(id(a), a), boxes.get(id(b), b)) for f, a, b, _ in found]

    for got, (*call, want) in zip(autolax.convert(program)(*TRACED), found, strict=True):
        assert np.result_type(got) == want.dtype, call
        if want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, 8 * np.finfo(want.dtype).eps, err_msg=str(call))
        else:
            np.testing.assert_array_equal(got, want, err_msg=str(call))


@agrees((np.int64([7, -7, 0, -(2**63)]), np.int64([0, 0, 0, -1])), (np.uint8([7, 200]), np.uint8([0, 9])))
def test_integers_divide_by_zero_and_shift_past_their_width(a, b):
    return a // b, a % b, np.divmod(a, b), np.fmod(a, b), a / b, 1.0 * a // b, a << (b + 64), a >> (b + 64)


@agrees(np.int64(31), np.int32(-3), np.uint64(2))
def test_a_power_wraps_round(base):
    return base ** np.arange(100, dtype=base.dtype), base**70


@agrees((U8, -1), (U8, 256), (np.uint32([2**32 - 1, 5, 0]), -1), (np.uint32([2**31, 5, 0]), 5))
def test_integers_compare_by_value(a, n):
    tests = a < 256, a > -1, a == 2**32 - 1, a < 2**70, n < a, a <= int(n), a != np.int64(-1)
    return tests, sum(1 for v in a if 0 <= v < 256)


@agrees(U8, raises=OverflowError)
def test_a_static_int_that_does_not_fit_raises(a):
    return a + 300


@agrees(U8, raises=TypeError)
def test_an_unsigned_array_cannot_take_a_signed_sum(a):
    a += np.int8(1)


@agrees((jnp.asarray(U8), jnp.asarray(F16)))
def test_jax_arrays_promote_as_in_jax(a, h):
    return a < 256, h * np.arange(3) * 40000, jnp.append(a, 0) * 2


@agrees(U8)
def test_static_narrow_arguments_stay_static(a):
    return np.repeat(a, np.int8([1, 2, 0])), np.delete(a, np.int8([1])), a.sum(np.int8(0))


@agrees(I8, U8)
def test_narrow_indices_reach_a_long_table(i):
    table, counts = np.arange(300), np.zeros(300)
    counts[i] += 1
    counts[i[0] : i[0] + 2] = 5
    np.add.at(counts, i, 2)
    return (
        table[i],
        [table[v] for v in i],
        np.take(table, i),
        counts,
        table[i[1] :].sum(),
        list(range(300))[i[2]],
    )


@agrees(U8, np.resize(U8, 12), np.resize(I8, 12), np.resize(F16, 12))
def test_a_python_number_keeps_its_value_where_paths_meet(x):
    best, least = -1000, 100000.5
    for v in x:
        if v > best:
            best = v
        least = min(least, v)
    return best, least, x[0] if x[1] > 9 else 0.1, max(min(x[0], 40000), -40000), [x[0], -1][int(x[0] > 0)]


@agrees(np.resize(U8, 12))
def test_a_list_that_a_loop_built_is_widened(x):
    return np.array([0] + [v for v in x]) * 2, np.array([v for v in x]) * 2


@agrees((F16, True), (F16, False))
def test_arrays_promote_as_in_numpy_where_paths_meet(h, c):
    return h if c else np.arange(3) * 70001


def test_narrow_dtypes_stay_narrow():
    def program(a, h):
        return (
            a + 1,
            a * a,
            np.maximum(a, 7),
            np.clip(a, -5, 300),
            np.sort(a),
            a[0] if a[1] else 0,
            h @ h * 0.5,
        )

    assert [x.dtype for x in autolax.convert(program)(U8, F16)] == [np.uint8] * 6 + [np.float16]


def test_operands_of_one_narrow_dtype_are_not_converted():
    def program(a, h):
        a, h = np.asarray(a), np.asarray(h)
        return a * a + 1 < 9, h @ h, np.flip(a)

    assert "convert_element_type" not in primitives(program, (U8, F16))


@agrees(np.array([200, 3, 255, 1], np.uint8))
def test_previous_pixel_in_a_staged_static_loop(u):
    previous, out = 0, []
    for v in np.tile(u, 3):
        out.append(previous - 1)
        previous = v
    return out[:4]
