"""`int`, `float`, `complex` and `operator.index`, on traced numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._analysis import intervals
from autolax._runtime.core.callables import special_method
from autolax._runtime.ops import extended_ints, python_numbers
from autolax._runtime.staging import narrowing
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import bounds, dtypes, evaluation, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Kind, Value


def _truncated(x: Value) -> Any:
    """`int(x)`, for a traced number."""
    data, origins = values.on_device(x), x.origins
    if (known := bounds.of(x)) is not None:
        narrowing.check_fits(x, np.int64, python_numbers.too_large())
        value = evaluation.python_int(data, known, origins)
        value.eager.counted_since = bounds.counted_since(x)
        return value
    if values.number_type(x) is complex:
        return int_(x.real) if x.kind is Kind.NUMPY else int(1j)  # type: ignore[call-overload]  # The latter raises.
    real = bounds.of_real(x)
    if real is not None and (whole := intervals.hull(map(math.trunc, real))).within(dtypes.INT64):
        return evaluation.python_int(data, whole, origins)
    # As one failure, so that a handler knows how far the block had got.
    data = dtypes.as_python(data)
    errors = [
        (jnp.isnan(data), ValueError("cannot convert float NaN to integer")),
        (jnp.isinf(data), OverflowError("cannot convert float infinity to integer")),
        (jnp.isfinite(data) & ((data < -(2.0**63)) | (data >= 2.0**63)), python_numbers.too_large()),
    ]
    error: Any = Choice([(Value(flag, Kind.PYTHON, origins), each) for flag, each in errors], None)
    raise_if(Value(~((data >= -(2.0**63)) & (data < 2.0**63)), Kind.PYTHON, origins), error)
    return evaluation.python_int(data, dtypes.INT64, origins)


def _conversion(to: type) -> Callable[..., Any]:
    @operation(looks_inside=False)
    def convert(*args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if len(args) == 1 and not kwargs else None
        if method := special_method(x, f"__{to.__name__}__"):
            return method()
        if not values.is_numeric(x):
            return to(*args, **kwargs)
        if not values.is_dynamic(x):
            return to(values.data_of(x))
        if x.shape:
            raise TypeError(f"Only scalar arrays can be converted to Python scalars; got arr.ndim={x.ndim}")
        if x.kind is Kind.PYTHON and not x.is_host and values.number_type(x) is to:
            return Value(x.data, x.kind, x.origins) if to is float and x.eager.is_extended_int else x
        if to is int and not x.is_host:
            return _truncated(x)
        result = compute(to, lambda data: dtypes.as_python(data, to), [x], Kind.PYTHON)
        result.eager.bounds = bounds.of_real(x) if to is float else None
        return result

    return convert


int_, float_, _complex = map(_conversion, (int, float, complex))


def complex_(*args: Any, **kwargs: Any) -> Any:
    def on_device(*parts: Any) -> jax.Array:
        a, b = (dtypes.as_python(x, complex if jnp.iscomplexobj(x) else float) for x in parts)
        real = a.real - b.imag if jnp.iscomplexobj(b) else a.real
        return jax.lax.complex(real, b.real + a.imag if jnp.iscomplexobj(a) else b.real)

    parts = (*args, *(kwargs[name] for name in ("real", "imag") if name in kwargs))
    if len(parts) == 2 and values.is_dynamic(parts):
        return compute(complex, on_device, parts, Kind.PYTHON)
    if list(kwargs) == ["imag"] and not args:
        return complex_(0.0, *parts)
    return _complex(*args, **kwargs)


@operation(looks_inside=False)
def index(x: Any) -> Any:
    """`operator.index(x)`."""
    if (method := special_method(x, "__index__")) is not None:
        return index(method())
    if jax.export.is_symbolic_dim(x):
        return x
    if not (values.is_numeric(x) and values.is_dynamic(x)):
        return operator.index(x)
    x = extended_ints.as_int(x)
    if x.shape or values.number_type(x) not in (int, bool):
        if x.kind is not Kind.JAX:
            operator.index(values.dummy(x))  # This raises.
        raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
    is_python_int = x.kind is Kind.PYTHON and values.dtype_of(x) != np.bool_
    return x if is_python_int else int_(x)
