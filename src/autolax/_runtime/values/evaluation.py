"""Compute with boxed values: on the host while nothing is traced, and with JAX from then on."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._lower import types
from autolax._runtime.core import dispatch, trace_errors
from autolax._runtime.values import dtypes, exact, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value


def kind_of_result(args: Sequence[Any]) -> Kind:
    kinds = set(map(values.kind_of, args))
    order = (Kind.JAX, Kind.NUMPY, Kind.EITHER)
    return next((kind for kind in order if kind in kinds), Kind.PYTHON)


def as_kind(data: object, kind: Kind, origins: frozenset[str]) -> Any:
    if not isinstance(data, jax.Array):
        return values.fresh(data)
    if (kind is Kind.PYTHON or kind is Kind.EITHER) and data.dtype != bool:
        data, kind = dtypes.as_python(data), Kind.PYTHON
    return Value(data, kind, origins)


def changes_in_place(target: object) -> bool:
    if type(target) is not Value or not (target.shape or target.stored or type(target.held) is np.ndarray):
        return False
    return target.base.kind is Kind.NUMPY or target.base.stored


def check_in_place(op: Callable[..., Any], target: Value, result: object) -> None:
    """Raise what NumPy does if `result` cannot be cast to the dtype of `target`, as in `ints += 0.5`."""
    have, want = values.dtype_of(result), values.dtype_of(target)
    rank = values.NUMBERS.index
    loses_sign = (have.kind, want.kind) == ("i", "u") and values.kind_of(result) is Kind.NUMPY
    if loses_sign or rank(dtypes.python_type(have)) > rank(dtypes.python_type(want)):
        eager = values.eager_dtype(target) or want
        other = np.ones(1, eager if op is operator.itruediv else have)
        op(np.ones(1, eager), other)  # NumPy's own error.


def as_array(items: Any) -> Any:
    """A nested list or a range as a NumPy-like array."""
    return dispatch.call_numeric(np.asarray, items)


def compute(
    host: Callable[..., Any], device: Callable[..., Any], args: Sequence[Any], kind: Kind | None = None
) -> Any:
    """`host(*args)` if no argument is traced, and otherwise `device(*args)`, boxed."""
    data = [values.data_of(arg) for arg in args]
    origins = values.origins_of(*args)
    if not any(isinstance(d, jax.Array) for d in data):
        if any(isinstance(d, Exact) for d in data):
            step = exact.step(host, *data)
            return Value(step, values.kind_of(step.example))
        return values.fresh(host(*data))
    kind = kind or kind_of_result(args)
    with trace_errors.tracing_errors():
        try:
            result = device(*map(values.on_device, args))
        except TypeError:
            if kind is Kind.NUMPY:  # It has errors of its own, as for shapes that do not match.
                with np.errstate(all="ignore"):
                    host(*(values.dummy(x) for x in args))
            raise
    if isinstance(result, tuple):
        return tuple(as_kind(part, kind, origins) for part in result)
    return values.derived(as_kind(result, kind, origins), *args)


def quotient(a: jax.Array, b: Any) -> Any:
    """`a / b`, really divided, so that `math.ceil(21 / 7)` is 3.

    XLA multiplies by the reciprocal of a divisor that is constant or broadcast. The `where` makes it neither.
    """
    plain = a / b
    if not jnp.issubdtype(plain.dtype, jnp.floating):
        return plain
    if values.is_number(b) and abs(math.frexp(b)[0]) == 0.5:  # A power of two has an exact reciprocal.
        return plain
    a, b = (types.convert(x, plain.dtype, False) for x in (a, b))
    return types.cast(a / jnp.where(jnp.isnan(a), jax.lax.stop_gradient(a), b), jax.typeof(plain))
