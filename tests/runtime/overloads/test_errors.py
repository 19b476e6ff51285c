"""NumPy's functions and operators raise for traced values what they raise eagerly, whether or not it is caught."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import GRID, agrees, check, primitives

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TAKE_AN_INDEX = {
    "take": lambda a, k: np.take(a, k * 10),
    "take along an axis": lambda a, k: a.take([0, k, 1], axis=-1),
    "take from a constant": lambda a, k: np.take([5, 6, 7], int(k)),
    "take with a mode": lambda a, k: (np.take(a[0], k, mode="wrap"), np.take(a[0], k, mode="clip")),
    "take_along_axis": lambda a, k: np.take_along_axis(a, np.full((10, 1), k), 1),
    "choose": lambda a, k: np.choose([0, k, 1], [a[0], a[1], a[2]]),
    "choose with a mode": lambda a, k: np.choose([0, k, 1], [a[0], a[1], a[2]], mode="wrap"),
    "put": lambda a, k: np.put(a, [k * 10], 99),
    "put_along_axis": lambda a, k: np.put_along_axis(a, np.full((10, 1), k), 99, 1),
    "at": lambda a, k: np.add.at(a, ([0, 0], [k, 1]), 1),
    "delete": lambda a, k: np.delete(a, k, 1),
    "insert": lambda a, k: np.insert(a, k, 99, axis=1),
    "ravel_multi_index": lambda a, k: np.ravel_multi_index(([1, 2], [0, k]), a.shape),
    "unravel_index": lambda a, k: np.unravel_index([1, k * 10], a.shape),
}


@pytest.mark.parametrize("name", TAKE_AN_INDEX)
def test_an_index_out_of_bounds_raises(name):
    check(TAKE_AN_INDEX[name], *((GRID, k) for k in (2, 3, 4, -3, -4)), raises=(IndexError, ValueError))


@agrees(GRID, raises=IndexError)
def test_a_static_index_out_of_bounds_raises(a):
    return np.take(a, [1, 30])


@agrees((GRID, 1), (GRID, 40))
def test_a_handler_gets_the_index_error(a, k):
    try:
        return np.take(a, k)
    except IndexError:
        return a[0, 0]


STORE_AN_INT = {
    "add": lambda a, n: a + n,
    "power": lambda a, n: a**n,
    "maximum": lambda a, n: np.maximum(n, a),
    "scalar type": lambda a, n: a.dtype.type(n),
    "scalar type of a float": lambda a, n: a.dtype.type(n + 0.5),
    "array": lambda a, n: np.array([1, n], a.dtype),
    "full": lambda a, n: np.full(2, n, a.dtype),
    "where": lambda a, n: np.where(a > 1, a, n),
    "divide": lambda a, n: a / n,
    "compare": lambda a, n: a < n,
    "clip": lambda a, n: np.clip(a, min(n, 0), max(n, 0)),
    "append": lambda a, n: np.append(a, n),
}


@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
@pytest.mark.parametrize("name", STORE_AN_INT)
def test_a_python_int_that_does_not_fit_raises(name, dtype):
    function = STORE_AN_INT[name]
    cases = [(np.array([1, 3], dtype), np.int64(n)) for n in (5, 300, -1, 2**31 + 64)]
    check(lambda a, n: function(a, int(n)), *cases, raises=(OverflowError, ValueError))


@agrees((3, np.int32([2, 0])), (3, np.int32([2, -1])), raises=ValueError)
def test_an_int_to_a_negative_power_raises(base, exponents):
    return base**exponents, np.power(2, exponents)


def test_what_is_known_to_be_in_range_is_not_checked():
    def program(x, n):
        table, found = np.arange(8, dtype=np.uint8), 0
        while x < 100:
            k = int(n) % 8
            x += np.take(table, k) + (table + k).sum() + np.int64(2) ** k + (np.int32(1) + found)
            x += (table * k)[(table * k).argmax()] + table[np.argsort(table * k)].sum()
            found += 1
        return x

    assert "autolax_callback" not in primitives(program, (jnp.float32(0), jnp.int32(3)))
