"""How Python's numbers and NumPy's dtypes correspond to JAX's."""

from __future__ import annotations

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._lower import types
from autolax._runtime.core import width

INT32, INT64 = intervals.of_dtype(np.int32), intervals.of_dtype(np.int64)


def int_dtype(bounds: Interval | None = None) -> np.dtype[Any]:
    """The dtype of a traced Python int. It has 32 bits where its `bounds` are known to allow that."""
    return np.dtype(np.int32 if bounds and bounds.within(INT32) else np.int64)


def fits(number: int, dtype: Any = np.int64) -> bool:
    """Whether an integer dtype holds `number`."""
    low, high = intervals.of_dtype(dtype)
    return low <= number <= high


@functools.cache
def python_type(dtype: DTypeLike) -> type:
    families = ((jnp.bool_, bool), (jnp.integer, int), (jnp.floating, float))
    return next((python for family, python in families if jnp.issubdtype(dtype, family)), complex)


def as_python(data: Any, to: type | None = None) -> Any:
    """`data` as a Python number: in 64 bits, and with the weak type that JAX gives one."""
    to = to or python_type(data.dtype)
    return types.convert(data, jax.dtypes.canonicalize_dtype(to), to is not bool)


def as_integer(x: Any, dtype: np.dtype[Any]) -> jax.Array:
    """An int or a bool in exactly this dtype. With a weak type, JAX would compute in its default one."""
    return types.convert(x if hasattr(x, "dtype") else dtype.type(x), dtype, False)


def narrowed(data: Any) -> Any:
    """An array in JAX's width, with no check that it fits. Anything else is left as it is."""
    if (
        not isinstance(data, (jax.Array, np.ndarray, np.generic))
        or data.dtype not in width.NARROW
        or width.users_x64()
    ):
        return data
    dtype = width.NARROW[data.dtype]
    if isinstance(data, jax.Array):
        with width.wide():
            return types.convert(data, dtype, jax.typeof(data).weak_type)
    with np.errstate(over="ignore"):
        return data.astype(dtype)


def whole_numbers_in(dtype: Any) -> Interval:
    """The range in which a dtype holds every integer."""
    if not jnp.issubdtype(dtype, jnp.inexact):
        return intervals.of_dtype(dtype)
    most = 2 ** (int(jnp.finfo(dtype).nmant) + 1)  # type: ignore[no-untyped-call]
    return Interval(-most, most)


def is_signed(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind == "i"


def is_narrow(dtype: object) -> bool:
    """Whether `dtype` is unsigned or has under 32 bits, and so lacks some of the range of `int32` or `float32`."""
    return isinstance(dtype, np.dtype) and (dtype.kind == "u" or (dtype.kind in "if" and dtype.itemsize < 4))
