"""Run an overload in the dtypes of the NumPy or SciPy function, which is tried on samples to find them."""

from __future__ import annotations

import statistics
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autolax._runtime.ops import conversions, ufuncs
from autolax._runtime.values import dtypes, evaluation, promotion, values
from autolax._runtime.values.values import Kind, Value

Run = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_SMALL = 3
_TAKE_TRUTH_VALUES = frozenset({np.where, np.select, np.choose, np.compress, np.argmax, np.argmin})
"""A first argument of bools is not computed with."""
_STORE_NUMBERS = frozenset({np.array, np.asarray, np.full, np.where})
"""These, like the scalar types, may raise for a Python number that the dtype of their result does not hold."""


def call(function: Any, overload: Run, fallback: Run, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`overload(args, kwargs)`, with the dtypes that `function` works in and gives.

    `fallback` is for a call that the overload takes and `function` may well reject, as one with an empty axis.
    """
    if isinstance(function, np.ufunc) and hasattr(np, function.__name__) and "dtype" not in kwargs:
        arrays = [evaluation.as_array(x) if isinstance(x, (list, tuple, range)) else x for x in args]
        return overload(tuple(ufuncs.operands(function, list(map(values.boxed, arrays)))), kwargs)
    leaves, tree = jax.tree.flatten((args, list(kwargs.values())), lambda x: not isinstance(x, (list, tuple)))
    leaves = list(map(values.boxed, leaves))

    def arguments(new_leaves: Sequence[Any]) -> Any:
        new, options = jax.tree.unflatten(tree, new_leaves)
        return new, dict(zip(kwargs, options, strict=True))

    def on_host(samples: Sequence[Any]) -> Any:
        new, options = arguments(samples)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return function(*new, **options)

    wanted = _eager_results(on_host, leaves)
    if not wanted:
        result = overload(args, kwargs)
        is_rejected = (
            wanted is None and getattr(function, "__name__", "") != "multigammaln"
        )  # Ones are too small.
        return fallback(args, kwargs) if is_rejected else result
    found = [np.result_type(x) for x in wanted]
    if (function in _STORE_NUMBERS or isinstance(function, type)) and found[0].kind in "iu":
        leaves = _stored(on_host, leaves, found[0])
    results, result_tree = jax.tree.flatten(overload(*arguments(_widened(function, leaves, found))))
    typed = map(_like, results, wanted) if len(results) == len(wanted) else results
    return jax.tree.unflatten(result_tree, typed)


def _sample(x: Any, is_small: bool = True) -> Any:
    """Something of the eager type of `x`, which is a valid index and a matrix that can be inverted."""
    if not values.has_axes(x):
        return values.dummy(x)
    shape = [n if not is_small or (type(n) is int and n < _SMALL) else _SMALL for n in x.shape]
    dtype = values.dtype_of(x)
    sample = np.broadcast_to(np.eye(*shape[-2:], dtype=dtype) if shape[1:] else np.ones((), dtype), shape)
    return sample.tolist() if x.kind is Kind.PYTHON else sample


def _eager_results(on_host: Callable[..., Any], leaves: Sequence[Any]) -> list[Any] | None:
    """The arrays and numbers that the original gives for samples: none if it cannot tell, None if it rejects them."""
    if not all(promotion.is_numpys(promotion.eager_type(x)) for x in values.boxes_among(leaves)):
        return []
    # Some calls need the real shapes, as `reshape` does.
    for is_small in (True, False):
        try:
            results = jax.tree.leaves(on_host([_sample(x, is_small) for x in leaves]))
        except (OverflowError, statistics.StatisticsError):
            raise
        except Exception as error:
            # A bad index or a singular matrix may be the fault of the samples.
            is_rejected = (
                isinstance(error, (TypeError, ValueError)) and type(error) is not np.linalg.LinAlgError
            )
            continue
        return results if all(promotion.is_numpys(promotion.eager_type(x)) for x in results) else []
    return None if is_rejected else []


def _stored(on_host: Callable[..., Any], leaves: Sequence[Any], dtype: np.dtype[Any]) -> list[Any]:
    """`leaves`, with the Python numbers among them checked, if the original checks that they fit in `dtype`."""

    def is_python(x: object) -> bool:
        is_number = values.is_scalar(x) and values.is_dynamic(x) and values.number_type(x) in (int, float)
        return is_number and values.kind_of(x) is Kind.PYTHON

    try:
        if any(map(is_python, leaves)):
            on_host([np.iinfo(dtype).min - 1 if is_python(x) else _sample(x) for x in leaves])
    except OverflowError:
        leaves = [conversions.int_(x) if is_python(x) else x for x in leaves]
        for x in leaves:
            ufuncs.check_fits(x, dtype)
    except ValueError:
        pass
    return list(leaves)


def _widened(function: Any, leaves: Sequence[Any], wanted: Sequence[np.dtype[Any]]) -> list[Any]:
    """`leaves`, in dtypes from which JAX's promotion arrives at results that are as precise as `wanted`."""
    found = {promotion.eager_type(x) for x in leaves if values.is_numeric(x) and type(x) is not int}
    own = {np.dtype(each) for each in found if each is not int} or {np.dtype(int)}
    inexact = [t for t in wanted if t.kind in "fc"] or [t for t in [np.result_type(*own)] if t.kind in "fc"]
    precision = np.finfo(np.result_type(np.float16, *inexact)).dtype
    # JAX makes `float64` only of 64-bit integers. Sums wrap round alike, whether on the way or at the end.
    widens_integers = precision == np.float64 or not own.issuperset(wanted) or function is np.clip
    counts_truths = function not in _TAKE_TRUTH_VALUES and np.dtype(bool) not in wanted
    if getattr(function, "__name__", "") == "trapezoid":  # It adds neighbours in their own dtype.
        widens_integers = counts_truths = False

    def widened(n: int, x: Any) -> Any:
        if type(x) is int and not dtypes.fits(x, np.int64):
            return np.uint64(x) if not inexact and dtypes.fits(x, np.uint64) else float(x)
        if not values.is_numeric(x):
            return x
        dtype = promotion.eager_type(x)
        if dtype is int and np.dtype(np.uint64) in own.difference(wanted):  # JAX would make it unsigned too.
            return np.int64(x) if type(x) is int else promotion.cast(x, np.int64)
        if dtype is int and type(x) is Value:
            return Value(dtypes.as_python(values.as_jax(x)), Kind.PYTHON, x.origins)
        if type(x) is bool or isinstance(dtype, type):
            return x
        if dtype.kind in "fc":
            return promotion.cast(x, np.promote_types(dtype, precision), Kind.NUMPY)
        is_widened = n == 0 and counts_truths if dtype.kind == "b" else widens_integers and dtype.itemsize < 8
        is_unsigned = dtype.kind != "i" and np.dtype(np.uint64) in wanted
        return promotion.cast(x, np.uint64 if is_unsigned else np.int64, Kind.NUMPY) if is_widened else x

    return [widened(n, x) for n, x in enumerate(leaves)]


def _like(result: Any, sample: Any) -> Any:
    """`result` with the type of `sample`."""
    if type(result) is not Value:
        return result
    if type(sample) in values.NUMBERS:
        return evaluation.as_kind(result.data, Kind.PYTHON, result.origins)
    # Whether eigenvalues are real depends on the matrix.
    is_complex = result.dtype.kind == "c" and sample.dtype.kind == "f"
    dtype = np.promote_types(sample.dtype, np.complex64) if is_complex else sample.dtype
    result = promotion.cast(result, dtype)
    result.stored |= type(sample) is np.ndarray and not result.shape  # An array with no axes is no scalar.
    return result
