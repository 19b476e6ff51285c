"""The types of Python numbers, NumPy values and JAX arrays, as the eager run would have them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import dispatch
from autolax._runtime.values import values
from autolax._runtime.values.values import HostComputed, Kind, Value


def int_dtype() -> Any:
    return jax.dtypes.canonicalize_dtype(int)


def fits(number: int) -> bool:
    limits = np.iinfo(int_dtype())
    return bool(limits.min <= number <= limits.max)


def python_type(dtype: Any) -> type:
    families = ((jnp.bool_, bool), (jnp.integer, int), (jnp.floating, float))
    return next((python for family, python in families if jnp.issubdtype(dtype, family)), complex)


def as_python(data: Any, to: type | None = None) -> Any:
    """`data` with the weak type that JAX gives a Python number."""
    to = to or python_type(data.dtype)
    return types.convert(data, jax.dtypes.canonicalize_dtype(to), to is not bool)


def kind_of_result(args: Sequence[Any]) -> Kind:
    kinds = set(map(values.kind_of, args))
    order = (Kind.JAX, Kind.NUMPY, Kind.EITHER)
    return next((kind for kind in order if kind in kinds), Kind.PYTHON)


def as_kind(data: Any, kind: Kind, origins: frozenset[str]) -> Any:
    if not isinstance(data, jax.Array):
        return values.fresh(data)
    if kind is Kind.PYTHON or kind is Kind.EITHER:
        if data.dtype != bool:
            data, kind = as_python(data), Kind.PYTHON
    return Value(data, kind, origins)


def either_refusal(use: str) -> ConversionError:
    return ConversionError(
        f"this is a Python bool on one path and a boolean array on another, and {use} treats them differently",
        "Make it the same on every path, with `bool(...)` or `jnp.asarray(...)`.",
    )


def changes_in_place(target: Any) -> bool:
    if type(target) is not Value or not (target.shape or target.stored or type(target.held) is np.ndarray):
        return False
    return target.base.kind is Kind.NUMPY or target.base.stored


def check_in_place(op: Callable[..., Any], target: Value, result: Any) -> None:
    have, want = (values.type_of(values.data_of(x)) for x in (result, target))
    order = [bool, int, float, complex]
    loses_sign = (have.dtype.kind, want.dtype.kind) == ("i", "u") and values.kind_of(result) is Kind.NUMPY
    if loses_sign or order.index(python_type(have.dtype)) > order.index(python_type(want.dtype)):
        eager = target.base.eager.dtype or want.dtype
        other = np.ones(1, eager if op is operator.itruediv else have.dtype)
        op(np.ones(1, eager), other)  # NumPy's own error.


def example(box: Value) -> Any:
    """A host value of the type and shape that the eager run would have."""
    data = box.data
    if not isinstance(data, jax.Array):
        return data.example if isinstance(data, HostComputed) else data
    ones = np.broadcast_to(np.ones((), data.dtype), data.shape)
    return ones.item() if box.kind is Kind.PYTHON and not box.shape else ones[()]


def as_array(items: Any) -> Any:
    """A nested list or a range as a NumPy-like array."""
    return dispatch.call_numeric(np.asarray, items)
