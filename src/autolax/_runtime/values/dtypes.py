"""How Python's numbers and NumPy's dtypes correspond to JAX's."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from autolax._lower import types


def int_dtype() -> np.dtype[Any]:
    return jax.dtypes.canonicalize_dtype(int)


def fits(number: int, dtype: Any = None) -> bool:
    """Whether an integer dtype holds `number`. By default that is the one which JAX gives a Python int."""
    limits = np.iinfo(int_dtype() if dtype is None else dtype)
    return bool(limits.min <= number <= limits.max)


def python_type(dtype: DTypeLike) -> type:
    families = ((jnp.bool_, bool), (jnp.integer, int), (jnp.floating, float))
    return next((python for family, python in families if jnp.issubdtype(dtype, family)), complex)


def as_python(data: Any, to: type | None = None) -> Any:
    """`data` with the weak type that JAX gives a Python number."""
    to = to or python_type(data.dtype)
    return types.convert(data, jax.dtypes.canonicalize_dtype(to), to is not bool)


def is_narrow(dtype: object) -> bool:
    """Whether `dtype` is unsigned or has under 32 bits, and so lacks some of the range of `int32` or `float32`."""
    return isinstance(dtype, np.dtype) and (dtype.kind == "u" or (dtype.kind in "if" and dtype.itemsize < 4))
