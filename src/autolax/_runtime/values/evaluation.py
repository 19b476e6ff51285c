"""Compute with boxed values: on the host while nothing is traced, and with JAX from then on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._lower import types
from autolax._runtime.core import trace_errors
from autolax._runtime.values import dtypes, exact, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value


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
    kind = kind or dtypes.kind_of_result(args)
    with trace_errors.tracing_errors():
        try:
            result = device(*map(values.on_device, args))
        except TypeError:
            if kind is Kind.NUMPY:  # It has errors of its own, as for shapes that do not match.
                with np.errstate(all="ignore"):
                    host(*(dtypes.example(x) if type(x) is Value else x for x in args))
            raise
    if isinstance(result, tuple):
        return tuple(dtypes.as_kind(part, kind, origins) for part in result)
    return values.derived(dtypes.as_kind(result, kind, origins), *args)


def quotient(a: Any, b: Any) -> Any:
    """`a / b`, really divided, so that `math.ceil(21 / 7)` is 3.

    XLA multiplies by the reciprocal of a divisor that is constant or broadcast. This one is neither.
    """
    plain = a / b
    if not jnp.issubdtype(plain.dtype, jnp.floating) or (
        values.is_number(b) and abs(math.frexp(b)[0]) == 0.5
    ):
        return plain
    a, b = (types.convert(x, plain.dtype, False) for x in (a, b))
    return types.cast(a / jnp.where(jnp.isnan(a), jax.lax.stop_gradient(a), b), jax.typeof(plain))
