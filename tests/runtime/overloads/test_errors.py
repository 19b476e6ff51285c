"""NumPy's functions and operators raise for traced values what they raise eagerly, whether or not it is caught."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import GRID, agrees, check, primitives
from scipy import linalg, special, stats

import autolax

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


# Arguments at the edge of a function's domain.

EDGES = np.array([-np.inf, -2.0, 0.0, 1e-10, 0.5, 3.0, np.inf, np.nan])
MATRICES = [
    *(np.array([[4.0, 1.0], [1.0, corner]]) for corner in (3, 0.25, -1, 0, np.nan, np.inf)),
    np.array([[1.0, 2.0], [-3.0, 1.0]]),
    np.zeros((2, 2)),
]
OF_A_MATRIX = {
    "solve": lambda a: linalg.solve(a, np.ones(2)),
    "solve, positive": lambda a: linalg.solve(a, np.ones(2), assume_a="pos"),
    "solve, overflowing": lambda a: np.isfinite(np.linalg.solve(a * 1e-200, np.full(2, 1e200))).all(),
    "solve_triangular": lambda a: linalg.solve_triangular(a, np.ones(2)),
    "cho_solve": lambda a: linalg.cho_solve(linalg.cho_factor(a), np.ones(2)),
    "lu_solve": lambda a: linalg.lu_solve(linalg.lu_factor(a + 9 * np.eye(2)), np.ones(2)),
    "det": lambda a: linalg.det(a),
    "unchecked": lambda a: linalg.norm(a, check_finite=False),
    "inv": lambda a: linalg.inv(a),
    "matrix_power": lambda a: np.isfinite(np.linalg.matrix_power(a, -1)).all(),
    "eigvals": lambda a: np.sort(abs(np.linalg.eigvals(a))),
    "histogram": lambda a: np.histogram(a, 4),
    "histogram, with edges": lambda a: np.histogram([0.5, 2], a[1])[0].sum() >= 0,
    "average": lambda a: np.average([1, 2], weights=a[0]),
    "quantile": lambda a: np.quantile([1.0, 2.0], a[1, 1], method="lower"),
    "trapezoid": lambda a: np.trapezoid(a),
    "log_softmax": lambda a: special.log_softmax(a, 1),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_singular_and_infinite_matrices(name):
    check(OF_A_MATRIX[name], *MATRICES, raises=(ValueError, ZeroDivisionError))


@agrees(MATRICES[0], MATRICES[4], raises=np.linalg.LinAlgError)
def test_singular_values_of_nan_do_not_converge(a):
    return np.linalg.svdvals(a)


@pytest.mark.parametrize("function", [np.linalg.svdvals, np.i0, lambda a: np.quantile(a, 0.9)])
def test_an_infinity_is_refused_where_jax_would_differ(function):
    with pytest.raises(autolax.ConversionError, match="no JAX overload for infinities"):
        autolax.convert(lambda a: function(a))(MATRICES[5])


def test_the_checks_leave_derivatives_alone():
    def program(a):
        for _ in range(20):
            a = a + 0.01 * linalg.cho_solve(linalg.cho_factor(a), np.linalg.inv(a))
        return np.linalg.eigvals(a).real.sum() + stats.norm.logpdf(1.0, 0, a[0, 0])

    assert np.isfinite(jax.jit(jax.grad(autolax.convert(program)))(jnp.array(MATRICES[0]))).all()


@agrees((EDGES, 2.0), (EDGES, 0.0), (EDGES, -1.0))
def test_special_functions_at_their_edges(x, scale):
    normal = stats.norm.cdf(x, 1, scale), stats.norm.logpdf(x, scale=scale), stats.norm.isf(x, 0, scale)
    return normal, special.digamma(x[2:]), special.gammaln(x), np.modf(x)


@agrees(np.array([[1.0, 2.0], [2.0, 1.0], [0.0, 3.0]]), np.ones((3, 2)))
def test_only_a_matrix_of_full_rank_has_residuals(a):
    x, residuals, rank, _ = np.linalg.lstsq(a, np.arange(3.0))
    return x, residuals.size, residuals.sum(), rank


@agrees(np.uint8([200, 100, 7]))
def test_the_trapezoids_of_narrow_integers_wrap_round(y):
    return np.trapezoid(y), np.trapezoid(y, y), np.trapezoid(y > 50)


@agrees(np.zeros(2))
def test_a_number_on_an_edge_is_in_numpys_bin(x):
    return np.histogram(x)[0]


@pytest.mark.parametrize("function", [np.fft.fft, np.median, np.trapezoid, np.histogram, special.softmax])
def test_an_empty_axis(function):
    check(lambda x: function(x), np.zeros(0), raises=ValueError)


@agrees(GRID, raises=TypeError)
def test_a_cast_that_numpy_forbids_raises(a):
    return np.concatenate([a, a], dtype=int)
