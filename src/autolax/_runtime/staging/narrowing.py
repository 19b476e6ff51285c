"""Where a number has to go into a narrower dtype: JAX's width, or one that it shares with others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import width
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.staging import sources
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import bounds, dtypes, logic, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value


def for_jax(x: object) -> Any:
    """The data of `x` as JAX takes it. JAX wraps a NumPy int that does not fit, and raises for a Python int."""
    if type(x) is not Value or x.kind is not Kind.PYTHON:
        return dtypes.narrowed(values.on_device(x))
    dtype = width.jax_dtype(values.dtype_of(x))
    if isinstance(x.data, Exact) and not x.data.direct:
        return x.data.on_device(dtype)
    if dtype != values.dtype_of(x) and values.number_type(x) is int:
        fix = "Make it a float first, or reduce it with `%`. With `jax_enable_x64`, JAX takes 64 bits."
        check_fits(x, dtype, ConversionError(f"JAX is handed a Python int that does not fit in {dtype}", fix))
    data = dtypes.narrowed(values.on_device(x))
    # A Python int may be held in fewer bits than JAX would give it.
    return dtypes.as_python(data) if width.users_x64() and isinstance(data, jax.Array) else data


def check_fits(x: Any, dtype: Any, error: Exception, where: Flag = True) -> None:
    """Raise `error` if `dtype` would change an integer, or any element of an array of them."""
    if values.number_type(x) is not int or bounds.fits(x, dtype):
        return
    if type(x) is int and not dtypes.fits(x):
        return raise_if(where, error)
    data = jnp.asarray(values.on_device(x))
    data = types.convert(data, data.dtype, False)
    cast = data.astype(dtype)
    changed = (cast.astype(data.dtype) != data) | ((cast < 0) != (data < 0))
    return raise_if(logic.both(where, Value(changed.any(), Kind.PYTHON, values.origins_of(x))), error)


def unified(options: Sequence[tuple[Flag, Any]]) -> list[Any]:
    """Numbers in one dtype and of one kind. It is an error if that changes an int whose flag is true."""
    leaves = [sources.leaf_of(x) for _, x in options]
    dtype, kind = sources.dtype_for_all(leaves), sources.common_type(leaves)[1]
    error = ConversionError(
        f"an int here would be changed by the {dtype} that it has to share with the numbers on other paths",
        "Give the same type of number on every path, with `float(...)` or `int(...)`.",
    )
    found = []
    for (flag, x), leaf in zip(options, leaves, strict=True):
        check_fits(x, dtype, error, flag)
        data = values.on_device(0 if type(x) is int and not dtypes.fits(x) else x)
        data = types.convert(data, dtype, kind is Kind.PYTHON and dtype != np.bool_)
        found.append(bounds.inherit(Value(data, kind, leaf.origins), x))
    return found
