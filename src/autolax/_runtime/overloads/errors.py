"""The errors that `math`, `cmath` and NumPy's functions raise for some values, where JAX's give NaN, clamp or wrap.

A check that the bounds of the arguments rule out is not made, since each costs a callback under `jax.jit`.
"""

from __future__ import annotations

import cmath
import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Callable, Sequence
from operator import eq, ge, gt, le, lt
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.ops import conversions, text, ufuncs
from autolax._runtime.overloads import math_functions
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import bounds, evaluation, logic, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Kind

Overload = Callable[[tuple[Any, ...], dict[str, Any]], Any]


def _all(*conditions: Any) -> Flag:
    return functools.reduce(logic.both, map(truth, conditions))


def _any(*conditions: Any) -> Flag:
    return logic.any_of(map(truth, conditions))


def _holds_for_any(test: Callable[[Any], Any], *items: Any) -> Flag:
    """Whether `test`, which is false of any finite number, holds for an element of these numbers, arrays and lists."""
    arrays = [evaluation.as_array(x) if isinstance(x, (list, tuple)) else values.boxed(x) for x in items]
    floats = [x for x in arrays if values.number_type(x) in (float, complex) and not bounds.of_real(x)]

    def for_any(data: Any) -> Any:
        return test(data).any() if np.ndim(data) else test(data)

    return _any(*(compute(for_any, for_any, [x], Kind.PYTHON) for x in floats))


_has_nan = functools.partial(_holds_for_any, lambda x: x != x)
_has_infinity = functools.partial(_holds_for_any, lambda x: abs(x) == math.inf)
_is_not_finite = functools.partial(_holds_for_any, lambda x: (x != x) | (abs(x) == math.inf))


def _comes_from_finite(condition: Flag, args: Sequence[Any]) -> Flag:
    return condition is not False and _all(condition, logic.negate(_is_not_finite(*args)))


# `math` and `cmath`.


def _is(x: Any, op: Callable[[Any, Any], Any], limit: float) -> Any:
    """`op(x, limit)`, or False if the range of `x` rules that out."""
    known = bounds.of_real(x)
    may_hold = not known or any(op(n, limit) for n in (*known, min(max(limit, known.low), known.high)))
    return may_hold and op(x, limit)


def _is_fractional(x: Any) -> Any:
    return values.number_type(x) is float and x % 1 > 0


def _is_a_pole(x: Any) -> Flag:
    return _all(_is(x, le, 0), values.number_type(x) is not float or x % 1 == 0)


def _has_no_power(x: Any, y: Any) -> Flag:
    return _comes_from_finite(
        _any(_all(_is(x, lt, 0), _is_fractional(y)), _all(_is(x, eq, 0), _is(y, lt, 0))), (x, y)
    )


def _has_no_remainder(x: Any, y: Any) -> Flag:
    return _all(_any(_has_infinity(x), _is(y, eq, 0)), logic.negate(_has_nan(x, y)))


_OUTSIDE_THE_DOMAIN: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((math.log, math.log2, math.log10), lambda *args: _any(*(_is(x, le, 0) for x in args))),
    **dict.fromkeys((math.sin, math.cos, math.tan), _has_infinity),
    **dict.fromkeys((math.asin, math.acos), lambda x: _any(_is(x, lt, -1), _is(x, gt, 1))),
    **dict.fromkeys((math.fmod, math.remainder), _has_no_remainder),
    **dict.fromkeys((cmath.log, cmath.log10), lambda *args: _any(*(z == 0 for z in args))),
    math.sqrt: lambda x: _is(x, lt, 0),
    math.log1p: lambda x: _is(x, le, -1),
    math.acosh: lambda x: _is(x, lt, 1),
    math.atanh: lambda x: _any(_is(x, le, -1), _is(x, ge, 1)),
    math.gamma: lambda x: _any(_is_a_pole(x), _is(x, eq, -math.inf)),
    math.lgamma: _is_a_pole,
    math.pow: _has_no_power,
    cmath.atanh: lambda z: _any(z == 1, z == -1),
    cmath.atan: lambda z: _any(z == 1j, z == -1j),
    cmath.rect: lambda r, phi: _all(_has_infinity(phi), r != 0, r == r),
}
_OVERFLOWS = {
    **{getattr(math, name): "math range error" for name in "exp exp2 expm1 sinh cosh gamma lgamma pow ldexp".split()},
    **{getattr(cmath, name): "math range error" for name in "exp sin cos sinh cosh".split()},
    math.fsum: "intermediate overflow in fsum",
    getattr(math, "fma", None): "overflow in fma",
}  # fmt: skip
_INVALID = {math.fsum: "-inf + inf in fsum", getattr(math, "fma", None): "invalid operation in fma"}
_MONOTONIC = frozenset(
    getattr(math, name)
    for name in "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sinh tanh atan erf ldexp".split()
)
_OF_NATURAL_NUMBERS = (math.isqrt, math.factorial, math.perm, math.comb)


def call_math(function: Any, overload: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`overload(args, kwargs)`, with the errors of `function`."""
    args = tuple(map(values.boxed, args))
    if function in math_functions.ROUNDINGS and len(args) == 1:
        return math_functions.to_int(function, *args)
    if function in math_functions.OF_INTS:
        return _of_ints(function, overload, tuple(conversions.index(x) for x in args if x is not None))
    numbers = [_as_number(function, x) for x in args] if all(map(values.is_scalar, args)) else []
    if function in _OUTSIDE_THE_DOMAIN and numbers:
        _check_domain(function, numbers)
    if function in (math.isclose, cmath.isclose):
        raise_if(_any(*(x < 0 for x in kwargs.values())), ValueError("tolerances must be non-negative"))
    result = overload(args, kwargs)
    if function in _INVALID:
        raise_if(_all(_has_nan(result), logic.negate(_has_nan(*args))), ValueError(_INVALID[function]))
    if known := numbers and _range_of(function, numbers):
        result.eager.bounds = known
    elif function in _OVERFLOWS:
        raise_if(_comes_from_finite(_has_infinity(result), args), OverflowError(_OVERFLOWS[function]))
    return result


def _as_number(function: Any, x: Any) -> Any:
    """`x` as a Python number. An integer stays one, for the sake of its bounds."""
    if values.number_type(x) in (int, bool) and values.dtype_of(x) != np.uint64:
        return conversions.int_(x)
    return conversions.float_(x) if function.__module__ == "math" else conversions.complex_(x)


def _check_domain(function: Any, args: Sequence[Any]) -> None:
    is_outside = _OUTSIDE_THE_DOMAIN[function](*args)
    if sys.version_info >= (3, 14):  # Its messages quote the argument.
        ufuncs.raise_like(is_outside, ValueError, function, *args)
    else:
        raise_if(is_outside, ValueError("math domain error"))
    if function is math.log and len(args) == 2:
        ufuncs.raise_like(_is(args[1], eq, 1), ZeroDivisionError, math.log, 2, 1)


def _range_of(function: Any, args: Sequence[Any]) -> Interval | None:
    """The range of a result that is known to be finite. It shows that `math.sqrt(k + 1)` is not zero."""
    known = [each for x in args if (each := bounds.of_real(x))]
    if len(known) < len(args):
        return None
    if function in (math.sin, math.cos):
        return Interval(-1, 1)
    is_monotonic = function in _MONOTONIC or (function is math.pow and known[0].low >= 0)
    with contextlib.suppress(ArithmeticError, ValueError):
        ends = [function(*xs) for xs in itertools.product(*known)] if is_monotonic else []
        return Interval(min(ends), max(ends)) if ends and not (function is math.log and args[1:]) else None
    return None


def _of_ints(function: Any, overload: Overload, args: tuple[Any, ...]) -> Any:
    for n, x in enumerate(args if function in _OF_NATURAL_NUMBERS else ()):
        ufuncs.raise_like(x < 0, ValueError, function, *(-1 if m == n else 1 for m in range(len(args))))
    fix = "Compute it in floats, with `math.gamma` or `math.lgamma` for a factorial."
    refusal = ConversionError(f"`math.{function.__name__}` of traced ints needs more than 64 bits", fix)
    if not all(bounds.fits(x, np.int64) for x in args):
        raise refusal
    sizes = (max(-known.low, known.high) for known in filter(None, map(bounds.of, args)))
    most, result = math_functions.OF_INTS[function](*sizes), overload(args, {})
    raise_if(most >= 2**63 and result < 0, refusal)
    known = Interval(int(function is math.factorial), most)
    return evaluation.python_int(result.data, known, result.origins)


# NumPy.


def _check_range(indices: Any, low: int, high: int, kind: type[Exception], message: str) -> None:
    """Raise if an index is below `low` or above `high`. The message may have a field for the first such."""

    def first(data: Any) -> Any:
        return data.ravel()[((data < low) | (data > high)).argmax()]

    indices = values.boxed(indices) if values.is_numeric(indices) else evaluation.as_array(indices)
    is_outside = values.number_type(indices) is int and ufuncs.is_outside(indices, low, high)
    if is_outside is False or 0 in np.shape(indices):
        return
    if np.shape(indices) and "{}" in message:
        indices = compute(first, first, [evaluation.as_array(indices).astype(np.int64)], Kind.NUMPY)
    raise_if(is_outside, kind(text.deferred(message.format, indices) if "{}" in message else message))


def _check_along(array: Any, indices: Any, axis: int | None = None, *, beyond: int = 0) -> None:
    shape = np.shape(evaluation.as_array(array))
    axis, shape = (0, [math.prod(shape)]) if axis is None else (normalize_axis_index(axis, len(shape)), shape)
    if type(size := shape[axis]) is int and type(indices) is not slice:
        message = f"index {{}} is out of bounds for axis {axis} with size {size}"
        _check_range(indices, -size, size - 1 + beyond, IndexError, message)


def _check_unravel(indices: Any, shape: Any, order: str = "C") -> None:
    size = int(np.prod(shape))
    _check_range(indices, 0, size - 1, ValueError, f"index {{}} is out of bounds for array with size {size}")


def _check_ravel(multi_index: Any, dims: Any, order: str = "C") -> None:
    for indices, size in zip(multi_index, np.atleast_1d(dims).tolist(), strict=False):
        _check_range(indices, 0, size - 1, ValueError, "invalid entry in coordinates array")


_INDEX_CHECKS: dict[Any, Callable[..., None]] = {
    np.take: _check_along,
    np.delete: _check_along,
    np.take_along_axis: lambda array, indices, axis=-1: _check_along(array, indices, axis),
    np.insert: lambda array, indices, _, axis=None: _check_along(array, indices, axis, beyond=1),
    np.choose: lambda a, choices: _check_range(a, 0, len(choices) - 1, ValueError, "invalid entry in choice array"),
    np.unravel_index: _check_unravel,
    np.ravel_multi_index: _check_ravel,
}  # fmt: skip


def _any_element(test: Callable[..., Any], *items: Any) -> Any:
    """Whether `test(xp, *arrays)` holds anywhere. `xp` is NumPy or `jax.numpy`."""
    host, device = (lambda *data, xp=xp: xp.any(test(xp, *data)) for xp in (np, jnp))
    return compute(host, device, list(map(evaluation.as_array, items)), Kind.PYTHON)


def _is_singular(a: Any, *_: Any, **options: Any) -> Any:
    """Whether a pivot is zero. A result that is not finite may also come from an overflow."""

    def test(xp: Any, a: Any) -> Any:
        return (
            np.linalg.slogdet(a)[0] if xp is np else jnp.linalg.diagonal(jax.lax.linalg.lu(1.0 * a)[0])
        ) == 0

    return _any_element(test, a)


def _is_unsorted(bins: Any, sign: int = 1) -> Any:
    return np.ndim(bins) == 1 and _any_element(lambda xp, x: sign * xp.diff(1.0 * x) < 0, bins)


def _has_no_bins(a: Any, bins: Any = 10, range: Any = None, **_: Any) -> Any:
    if np.ndim(bins := evaluation.as_array(bins)):
        return _is_unsorted(bins)
    return _is_not_finite(a) if range is None else _any(_is_not_finite(*range), range[0] > range[1])


def _has_no_weight(a: Any, weights: Any = None, axis: Any = None, **_: Any) -> Any:
    return weights is not None and _any_element(
        lambda xp, w: w.sum(axis if w.ndim > 1 else None) == 0, weights
    )


def _is_beyond(most: int, a: Any, q: Any, **_: Any) -> Any:
    return _any_element(lambda xp, q: ~xp.logical_and(q >= 0, q <= most), q)


_LinAlgError = np.linalg.LinAlgError
_REJECTS: dict[str, tuple[type[Exception], Callable[..., Any]]] = {
    **dict.fromkeys(("solve", "inv"), (_LinAlgError, _is_singular)),
    **dict.fromkeys(("eig", "eigvals"), (_LinAlgError, _is_not_finite)),
    **dict.fromkeys(("svd", "svdvals", "pinv", "lstsq", "matrix_rank"), (_LinAlgError, lambda a, *_, **k: _has_nan(a))),
    **dict.fromkeys(("histogram", "histogram_bin_edges"), (ValueError, _has_no_bins)),
    **dict.fromkeys(("quantile", "nanquantile"), (ValueError, functools.partial(_is_beyond, 1))),
    **dict.fromkeys(("percentile", "nanpercentile"), (ValueError, functools.partial(_is_beyond, 100))),
    **dict.fromkeys(("norm", "matrix_norm"), (_LinAlgError, lambda a, ord=None, axis=None, **_: ord in (2, -2, "nuc")
        and type(axis) is not int and evaluation.as_array(a).ndim > 1 and _has_nan(a))),
    "matrix_power": (_LinAlgError, lambda a, n: n < 0 and _is_singular(a)),
    "solve_triangular": (_LinAlgError, lambda a, b, unit_diagonal=False, **_: not unit_diagonal and _any_element(
        lambda xp, a: xp.linalg.diagonal(a) == 0, a)),
    "digitize": (ValueError, lambda x, bins, **_: _all(*(_is_unsorted(evaluation.as_array(bins), n) for n in (1, -1)))),
    "multigammaln": (ValueError, lambda a, d: _any_element(lambda xp, a: a <= (d - 1) / 2, a)),
    "average": (ZeroDivisionError, _has_no_weight),
}  # fmt: skip
"""By a function's name, what it raises and for which arguments."""
_UNCHECKED = ("block_diag", "expm", "toeplitz")
"""The other functions of `scipy.linalg` reject what is not finite."""
_FINITE_ONLY = frozenset(
    """beta betainc betaln cond eigh eigvalsh geomspace i0 linspace logspace lstsq matrix_rank nanpercentile nanquantile
    percentile pinv polyfit pstdev pvariance quantile sinc stdev svd svdvals tensorinv tensorsolve variance""".split()
)
"""JAX's differ from these at an infinity, and where they give NaN for finite numbers, as at a pole."""


def _check_values(function: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    def raise_like(condition: Any, kind: type[Exception]) -> None:
        ufuncs.raise_like(truth(values.boxed(condition)), kind, lambda a, k: function(*a, **k), args, kwargs)

    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if module.startswith("scipy.linalg") and name not in _UNCHECKED and kwargs.get("check_finite", True):
        matrices = (args[0][0], args[1]) if name == "cho_solve" else args[name == "lu_solve" :]
        raise_if(_is_not_finite(*matrices), ValueError("array must not contain infs or NaNs"))
    if name in ("cholesky", "cho_factor") or kwargs.get("assume_a") == "pos":
        factor = result[0] if name == "cho_factor" else result
        raise_like(_all(_has_nan(factor), logic.negate(_has_nan(*args))), _LinAlgError)
    elif name in _REJECTS:
        raise_like(_REJECTS[name][1](*args, **kwargs), _REJECTS[name][0])
    is_outside: Any = name == "polygamma" and _any_element(lambda xp, x: x <= 0, args[1])
    if name in _FINITE_ONLY and kwargs.get("method") in (None, "midpoint"):
        is_outside = _any(_has_infinity(*args), _comes_from_finite(_has_nan(*jax.tree.leaves(result)), args))
    if name.startswith("eig") and name in _FINITE_ONLY:  # LAPACK may or may not give up.
        is_outside = _is_not_finite(*args)
    problem = f"`{name}` has no JAX overload for infinities, nor for numbers outside its domain"
    raise_if(is_outside, ConversionError(problem, "Test for them first, or call the function of JAX."))


def call_numpy(function: Any, overload: Overload, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`overload(args, kwargs)`, with the errors of `function`."""
    if function in _INDEX_CHECKS and kwargs.get("mode", "raise") == "raise":
        kwargs = {name: x for name, x in kwargs.items() if name != "mode"}
        _INDEX_CHECKS[function](*args, **kwargs)
    result = overload(args, kwargs)
    if function in (np.argmax, np.argmin, np.argsort) and values.has_axes(array := args[0]):
        axis = kwargs.get("axis", -1 if function is np.argsort else None)
        if type(size := array.size if axis is None else array.shape[axis]) is int:
            result.eager.bounds = Interval(0, size - 1)  # So `a[a.argmax()]` needs no check.
    if function in (np.nanargmax, np.nanargmin):
        raise_if((result < 0).any(), ValueError("All-NaN slice encountered"))
    _check_values(function, result, args, kwargs)
    return result
