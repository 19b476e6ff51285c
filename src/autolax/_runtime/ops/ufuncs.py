"""NumPy's operators and ufuncs on traced values: the errors that they raise, and the results that JAX's lack."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis import intervals
from autolax._runtime.ops import text
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import bounds, promotion, values, views
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Kind, Value


def operands(ufunc: np.ufunc, args: Sequence[Any]) -> list[Any]:
    """`promotion.operands`, after raising what `ufunc` does for their values."""
    if not promotion.applies(args):
        return list(args)
    for n, dtype in enumerate(promotion.working_dtypes(ufunc, args)):
        check_fits(args[n], dtype)
        if ufunc is np.power and n == 1 and dtype.kind == "i":
            error = ValueError("Integers to negative integer powers are not allowed.")
            raise_if(is_outside(args[n], 0, np.iinfo(np.int64).max), error)
    return promotion.operands(ufunc, args)


def with_order(ufunc: np.ufunc, args: Sequence[Any], result: Any) -> Any:
    """`result`, in the order in memory that NumPy gives it."""
    if not values.is_on_device(result) or result.kind is not Kind.NUMPY or ufunc.signature:
        return result
    arrays = values.boxes_among(args)
    if result.ndim > 1 and (tables := [x for x in arrays if x.ndim > 1]) and all(map(_is_by_columns, tables)):
        result.eager.order = "F"
    return result


def _is_by_columns(array: Value) -> bool:
    if array.window is None and array.eager.order == "C" and type(array.held) is not np.ndarray:
        return False
    strides = [
        abs(n) for n, size in zip(views.with_strides(array).strides, array.shape, strict=False) if size > 1
    ]
    return len(strides) > 1 and all(0 < a < b for a, b in itertools.pairwise(strides))


def is_outside(x: Any, low: int, high: int) -> Any:
    """Whether an integer, or any element of an array of them, is below `low` or above `high`."""
    known = bounds.of_items(x)
    if known is None or known.within(intervals.Interval(low, high)):
        return False

    def test(data: Any) -> Any:
        return np.any((known.low < low and data < low) | (known.high > high and data > high))

    return compute(test, test, [x], Kind.PYTHON)


def check_fits(x: Any, dtype: np.dtype[Any]) -> None:
    """Raise what NumPy does if `x` is a Python int that is not known while tracing, and `dtype` does not hold it."""
    is_int = values.is_dynamic(x) and promotion.eager_type(x) is int
    if is_int and dtype.kind in "iu" and not bounds.fits(x, dtype):
        raise_like(is_outside(x, *intervals.of_dtype(dtype)), OverflowError, dtype.type, x)


def raise_like(condition: Any, kind: type[Exception], function: Callable[..., Any], *args: Any) -> None:
    """Where `condition` holds, raise `kind` with the message that `function(*args)` raises on the host."""
    if condition is not False:
        raise_if(condition, kind(text.deferred(_message, function, *args)))


def _message(function: Callable[..., Any], *args: Any) -> str:
    try:
        function(*args)
    except (ArithmeticError, ValueError) as error:
        return str(error)
    return ""


def floor_divide(a: Any, b: Any) -> Any:
    """By zero, NumPy gives 0 for integers and the plain quotient for floats."""
    result = jnp.floor_divide(a, b)
    if values.is_number(b) and b != 0:
        return result
    return jnp.where(b == 0, jnp.divide(a, b) if jnp.issubdtype(result.dtype, jnp.inexact) else 0, result)


def power(base: Any, exponent: Any) -> Any:
    """JAX looks at the lowest six bits of an integer exponent, which is wrong for a power that wraps round."""
    dtype = jnp.result_type(base, exponent)
    if type(exponent) is int or not jnp.issubdtype(dtype, jnp.integer):
        return jnp.power(base, exponent)

    def step(_: Any, state: Any) -> Any:
        result, square, rest = state
        return jnp.where(rest & 1, result * square, result), square * square, rest >> 1

    start = jnp.broadcast_arrays(*(jnp.asarray(x, dtype) for x in (1, base, exponent)))
    return lax.fori_loop(0, 8 * dtype.itemsize, step, tuple(start))[0]


DIFFERENT: dict[Any, Callable[..., Any]] = {
    np.floor_divide: floor_divide,
    np.divmod: lambda a, b: (floor_divide(a, b), jnp.remainder(a, b)),
    np.power: power,
}
"""What to run in place of JAX's function or operator, on the `operands`."""
