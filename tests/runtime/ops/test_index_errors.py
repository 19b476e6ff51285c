"""A subscript of a NumPy array raises what NumPy raises, and leaves behind what NumPy leaves."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, check, primitives, vec

import autolax

INDICES = [*(0, 9, -1, -10, 10, -11, 2**31 - 1, -(2**31)), *map(np.int64, (3, -4, 2**32 + 1, -(2**32)))]
NARROW = [np.uint8(9), np.uint8(255), np.int8(-128), np.uint32(2**32 - 1), jnp.int32(-3), jnp.int32(12)]
TABLE = np.arange(10, dtype=np.float32)


def checks(program, case):
    """How many indices `program` compares with a size."""
    jaxpr = jax.make_jaxpr(autolax.convert(program, optimize=False))(*case)
    return len(re.findall(r"new_dtype=uint(32|64)", str(jaxpr)))


# Reads and stores.


@agrees(*((TEN, i) for i in INDICES + NARROW), raises=IndexError)
def test_a_read(xs, i):
    return xs[i]


@agrees(*((TEN, i) for i in INDICES + NARROW), raises=IndexError)
def test_a_store_and_what_follows_it(xs, i):
    xs[0] = 7
    xs[i] += 1
    xs[1:3] = 8
    xs *= 2


@agrees((GRID, 9, -3), (GRID, 10, 0), (GRID, 0, 3), (GRID, -11, -4), (GRID, 5, 2), raises=IndexError)
def test_each_axis_is_named(a, i, j):
    return a[:, j], a[i, j], a[..., None, j], a[i][j], a.T[j, i], a[2:7][i], a[i, : j + 1].sum()


@agrees((GRID, 1, 1), (GRID, -2, -2), (GRID, 3, 1), (GRID, 1, 2), (GRID, 1, -3), raises=IndexError)
def test_a_store_through_a_view_is_checked_against_the_view(a, i, j):
    a[:3][i][0] = 1
    a[i, 1:][j] = 2
    a.T[:2][j, i] = 3
    row = a[i]
    a[0, 0] = 4
    row[j] = row[0]


@agrees(*((TEN, vec(*keys)) for keys in [(0, -10, 9), (1, 12, -11), (-11, 3, 3)]), raises=IndexError)
def test_an_array_of_indices(xs, keys):
    xs[1] = xs[keys[0] % 10]
    xs[keys] = -xs[:3]
    return xs[keys[None]], xs[[keys[1], 0]]


@agrees((GRID, vec(0, 9), 2), (GRID, vec(0, 10), 3), (GRID, vec(1, 10), 0), raises=IndexError)
def test_an_integer_is_checked_before_an_array(a, rows, j):
    return a[rows, j]


@agrees((TEN, 1), (TEN, -1), raises=IndexError)
def test_static_indices_into_traced_data(xs, sign):
    return xs[[0, 10]].sum() if sign > 0 else xs[-11]


@agrees(*((TEN, vec(1, -2, 30, 4), n) for n in (0, 2, 3)), raises=IndexError)
def test_only_the_selected_indices_are_checked(xs, keys, n):
    xs[keys[keys < 9]] += 1
    xs[keys[:n]] = 0
    return xs[keys[:n]].sum()


@agrees((np.zeros(0), 0), (np.zeros(0), 1), raises=IndexError)
def test_an_empty_axis(xs, i):
    return xs[i] if i else xs[np.zeros(0, int) + i].sum()


@agrees((TEN, 3), (TEN, 9), (TEN, 12))
def test_an_index_is_checked_again_after_its_error_was_caught(xs, i):
    errors = []
    for _ in range(2):
        try:
            xs[0] += 1
            xs[1] += xs[i + 1]
            xs[2] += 1
        except IndexError as error:
            print(error)
    try:
        errors.append(xs[i + 1])
    except IndexError:
        return -1.0
    return errors[0]


@agrees((TEN, DIGITS), (TEN, DIGITS * 2), raises=IndexError)
def test_a_loop_stops_at_its_first_bad_index(xs, keys):
    for k in keys:
        xs[0] += 1
        xs[k] += 1
        xs[1] += 1
    xs[2] = 0


@agrees(DIGITS, DIGITS * 2)
def test_a_handler_sees_a_local_array_as_the_failure_left_it(keys):
    counts, skipped = np.zeros(10, np.int32), 0
    for k in keys:
        try:
            counts[0] += 1
            counts[k] += 1
            counts[[1, 2]] += 1
            counts[k % 5 : k % 5 + 2] += 1
            counts[counts > 9] = 0
        except IndexError:
            skipped += counts[1]
    return counts, skipped


class Holder:
    buffer = None


@agrees((Holder(), DIGITS), (Holder(), DIGITS * 2), raises=IndexError)
def test_a_loop_stops_at_a_failure_if_it_fills_a_new_array_of_the_callers(holder, keys):
    counts = holder.buffer = np.zeros(10)
    for k in keys:
        counts[k] += 1


@agrees((Holder(), TEN, 3), (Holder(), TEN, 10), raises=IndexError)
def test_the_caller_sees_a_new_array_as_the_failure_left_it(holder, xs, i):
    holder.buffer = xs * 2
    holder.buffer[0] = xs[i]
    holder.buffer[1] = 0


@pytest.mark.parametrize("i", [1, 10])
def test_the_gradient_passes_a_store_that_a_failure_has_masked(i):
    def program(x, i):
        ys = x * jnp.ones(3)
        try:
            ys[0] = TABLE[i] * x
            ys[1 : i % 2 + 1] = 0
        except IndexError:
            pass
        return ys.sum()

    assert jax.grad(autolax.convert(program))(jnp.float32(2), jnp.int32(i)) == 3 - (i == 1)


# What a check costs.


def after_early_exits(i, n):
    if i < 0:
        return 0.0
    if n > 5 or not i < 10:
        return 1.0
    return TABLE[i]


def in_a_short_loop(i, n):
    return sum(TABLE[k + 1] - TABLE[k - 1] for k in range(min(n, 9)))


@pytest.mark.parametrize(
    "program",
    [
        lambda i, n: TABLE[i % 10],
        lambda i, n: TABLE[min(max(i, -10), 9)],
        lambda i, n: TABLE[i] if 0 <= i < 10 else 0.0,
        lambda i, n: i >= 0 and n > 0 and i < 10 and TABLE[i] > 2,
        after_early_exits,
        in_a_short_loop,
    ],
)
def test_an_index_that_is_known_to_be_in_range_is_not_checked(program):
    assert "autolax_callback" not in primitives(program, (jnp.int32(3), jnp.int32(4)))
    check(program, *((i, 4) for i in (-11, -1, 9, 10)))


@pytest.mark.parametrize(
    "program",
    [
        lambda i, n: TABLE[min(max(i, -11), 10)],
        lambda i, n: TABLE[i] if 0 <= i <= 10 else 0.0,
        lambda i, n: TABLE[i] if i >= 0 and (i < 10 or n > 0) else 0.0,
        lambda i, n: 0.0 if i >= 0 and i < 10 else TABLE[i],
        lambda i, n: TABLE[i] if (i < 10 if n < 0 else i < 20) and i > 0 else 0.0,
    ],
)
def test_a_condition_that_leaves_room_for_a_bad_index(program):
    check(program, *((i, 4) for i in (-11, -1, 9, 10)), raises=IndexError)


def test_an_index_is_checked_once():
    def program(k):
        counts = np.zeros(10, np.float32)
        counts[k + 1] += TABLE[k + 1]
        return counts[k + 1] if k > 0 else counts[0]

    assert checks(program, [jnp.int32(3)]) == 1


def until_a_bad_key(keys):
    counts = np.zeros(777, np.float32)
    try:
        for k in keys:
            counts[k] += 1
            counts[k + 1] = counts[k - 1]
    except IndexError:
        pass
    return counts


def skipping_bad_keys(keys):
    counts = np.zeros(777, np.float32)
    for k in keys:
        try:
            counts[k] += 1
        except IndexError:
            counts[0] += 1
    return counts


def swapping_until_a_bad_key(keys):
    items = np.arange(777, dtype=np.float32)
    try:
        for k in range(keys[-1]):
            if items[k] < items[k + 1]:
                items[k], items[k + 1] = items[k + 1], items[k]
    except IndexError:
        pass
    return items


@pytest.mark.parametrize("program", [until_a_bad_key, skipping_bad_keys, swapping_until_a_bad_key])
def test_a_loop_with_checks_does_no_work_on_the_whole_array(program):
    in_loops = autolax.convert(program).lower(jnp.arange(50)).compile().as_text().partition("\nENTRY")[0]
    assert "dynamic-update-slice" in in_loops
    assert not re.findall(r"= f32\[777\]\S* (copy|select)\(", in_loops)


# JAX arrays.


@pytest.mark.parametrize("far", [10, 2**32 + 1, -(2**32) + 1])
def test_a_jax_array_clamps_a_read_and_drops_a_store(far):
    def program(xs, i, keys):
        xs[i] = xs[keys] = xs[10] = xs[: keys.size + i % 2][2] = 100
        return xs[i], xs[keys], xs.sum()

    one, several, total = autolax.convert(program)(jnp.arange(10), np.int64(far), np.array([far]))
    assert one == several[0] == (9 if far > 0 else 0) and total == 45


def test_subscripts_of_jax_arrays_need_no_64_bits():
    def program(a, i, keys):
        x = a[:, 0]
        a[i, 1] = a[i][0] + x[keys].sum() + x[i:].sum() + x[x > 0][i] + x[i : i + 4].sum() + len(x[x > 0])
        x[keys[:i]] = x[:i:2].max() + x[i::-1][0]
        x[i : i + 2] = 0
        x[x > 0] = x[x > 0][::-1]
        return a

    jaxpr = jax.make_jaxpr(autolax.convert(program))(jnp.asarray(GRID), jnp.int32(2), jnp.arange(3))
    assert not re.findall(r"\b[iuf]64\[", str(jaxpr))


# Conversion.


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64])
@pytest.mark.parametrize(
    "program",
    [
        lambda a, x: a.__setitem__(0, x),
        lambda a, x: a.__setitem__(0, x.item()),
        lambda a, x: a.__setitem__(slice(1), [x.item()]),
        lambda a, x: a.__setitem__([1], x.item()),
    ],
)
def test_a_number_is_stored_as_numpy_stores_it(program, dtype):
    numbers = [*map(np.int64, (5, -1, 300, 2**40)), *map(np.float64, (2.9, -0.5))]
    if np.dtype(dtype).kind == "i":
        numbers += map(np.float64, (-128.5, 128.5, 1e18, np.nan, -np.inf))
    check(program, *((np.ones(2, dtype), x) for x in numbers), raises=(OverflowError, ValueError))


def test_a_float_that_passes_64_bits_is_not_stored_as_an_int():
    with pytest.raises(autolax.ConversionError, match="64 bits"):
        autolax.convert(lambda a, x: a.__setitem__(0, x))(np.ones(2, int), np.float64(1e30))


@agrees(np.ones(2, np.int8), raises=OverflowError)
def test_an_index_of_a_static_loop_that_does_not_fit(a):
    for i in range(200):
        a[0] = i + 0.5


@agrees((np.ones(3, np.int8), np.int64(300)))
def test_numpy_wraps_what_it_does_not_convert_by_way_of_python(a, x):
    a[[0]] = x
    a[1:] = np.array([x, x])
    a[a > 0] = x + 1


@agrees((np.ones(2, np.int8), 1), (np.ones(2, np.int8), -1), raises=OverflowError)
def test_a_static_int_that_does_not_fit(a, sign):
    if sign > 0:
        a[0] = 300


def test_a_wide_number_is_narrowed_for_a_jax_array():
    def program(xs, x):
        xs[0], xs[1] = x, float(x)
        return xs

    result = autolax.convert(program)(jnp.zeros(2), np.float64(0.1))
    assert result.dtype == np.float32 and result.tolist() == [np.float32(0.1)] * 2
