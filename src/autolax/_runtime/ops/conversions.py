"""`int`, `float`, `complex` and `operator.index`, on traced numbers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._runtime.core.callables import special_method
from autolax._runtime.staging import exceptions
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import dtypes, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Kind, Value


def check_is_finite(x: Value) -> None:
    """Raise what `int(x)` does for NaN and infinity. That costs time, so only if an `except` awaits it."""
    if x.is_host or values.number_type(x) is not float:
        return
    errors = {
        jnp.isnan: ValueError("cannot convert float NaN to integer"),
        jnp.isinf: OverflowError("cannot convert float infinity to integer"),
    }
    raised = [(truth(test(x.data)), e) for test, e in errors.items() if exceptions.is_awaited(type(e))]
    if raised:
        # As one failure, so that a handler knows how far the block had got.
        error: Any = Choice(raised, None) if raised[1:] else raised[0][1]
        raise_if(logic.any_of(flag for flag, _ in raised), error)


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
            return x
        if to is int:
            check_is_finite(x)
        return compute(to, lambda data: dtypes.as_python(data, to), [x], Kind.PYTHON)

    return convert


int_, float_, _complex = map(_conversion, (int, float, complex))


def complex_(*args: Any, **kwargs: Any) -> Any:
    def on_device(real: Any, imaginary: Any) -> jax.Array:
        return jax.lax.complex(dtypes.as_python(real, float), dtypes.as_python(imaginary, float))

    parts = (*args, *kwargs.values())
    if len(parts) == 2 and values.is_dynamic(parts):
        return compute(complex, on_device, parts, Kind.PYTHON)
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
    if x.shape or values.number_type(x) not in (int, bool):
        raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
    is_python_int = x.kind is Kind.PYTHON and values.dtype_of(x) != np.bool_
    return x if is_python_int else int_(x)
