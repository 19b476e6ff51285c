"""Compute with boxed values: on the host while nothing is traced, and with JAX from then on."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._lower import types
from autolax._runtime.core import dispatch, trace_errors, transcription, width
from autolax._runtime.values import bounds, dtypes, exact, folding, values
from autolax._runtime.values.exact import EnclosingLoops, Exact
from autolax._runtime.values.values import Kind, Value

_PREVAILING = (Kind.JAX, Kind.NUMPY, Kind.EITHER, Kind.PYTHON)


def kind_of_result(args: Sequence[Any]) -> Kind:
    return min(map(values.kind_of, args), key=_PREVAILING.index, default=Kind.PYTHON)


def as_kind(data: object, kind: Kind, origins: frozenset[str]) -> Any:
    if not isinstance(data, jax.Array):
        return values.fresh(data)
    if kind not in (Kind.PYTHON, Kind.EITHER) or data.dtype == bool:
        return Value(data, kind, origins)
    if dtypes.python_type(data.dtype) is not int:
        return Value(dtypes.as_python(data), Kind.PYTHON, origins)
    return python_int(data, intervals.of_dtype(data.dtype), origins)


def python_int(data: jax.Array, known: Interval, origins: frozenset[str]) -> Value:
    """The box of a Python int, or of a column of them, whose range is `known`."""
    value = Value(types.convert(data, dtypes.int_dtype(known), True), Kind.PYTHON, origins)
    value.eager.bounds = known.intersect(dtypes.INT64)
    return value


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
        op(np.ones(1, want), np.ones(1, want if op is operator.itruediv else have))  # NumPy's own error.


def as_array(items: Any) -> Any:
    """A nested list or a range as a NumPy-like array."""
    return dispatch.call_numeric(np.asarray, items)


def runs_on_host(args: Sequence[Any], *, gives_a_float: bool = False) -> bool:
    data = list(map(values.data_of, args))
    if any(isinstance(x, jax.Array) for x in data):
        return False
    return EnclosingLoops.current().floats_on_host or not (gives_a_float and exact.axes_of(*data))


def moved(x: Any) -> Any:
    """`x`, on the device if it is a number that the host computes."""
    return (
        bounds.inherit(Value(values.on_device(x), x.kind), x) if isinstance(values.data_of(x), Exact) else x
    )


def _at_full_width(x: object) -> Any:
    data = values.on_device(x)
    is_python = values.kind_of(x) is Kind.PYTHON and isinstance(data, jax.Array)
    return dtypes.as_python(data) if is_python else data


def compute(
    host: Callable[..., Any], device: Callable[..., Any], args: Sequence[Any], kind: Kind | None = None
) -> Any:
    """`host(*args)` if no argument is traced, and otherwise `device(*args)`, boxed."""
    if runs_on_host(args):
        data = [values.data_of(arg) for arg in args]
        if any(isinstance(d, Exact) for d in data):
            step = exact.step(host, *data)
            return Value(step, values.kind_of(step.example))
        return values.fresh(host(*data))
    kind, origins = kind or kind_of_result(args), values.origins_of(*args)
    with trace_errors.tracing_errors(), folding.around(args):
        try:
            if kind is not Kind.JAX:
                result = width.enclosed(device, *map(_at_full_width, args))
            else:
                operands = list(map(dispatch.for_jax, args))
                with width.users():
                    result = device(*operands)
        except TypeError:
            if kind is Kind.NUMPY:  # It has errors of its own, as for shapes that do not match.
                with np.errstate(all="ignore"):
                    host(*(values.dummy(x) for x in args))
            raise
    if isinstance(result, tuple):
        return tuple(as_kind(part, kind, origins) for part in result)
    return values.derived(as_kind(result, kind, origins), *args)


def on_jax_arrays(function: Callable[..., Any], args: Sequence[Value]) -> Any:
    """`function(*args)`, not boxed, for an operator or a function of JAX's that is given nothing but JAX's arrays.

    Most operations of a JAX program are such. They come here directly, since there is nothing to decide for them.
    """
    operands = [dtypes.narrowed(values.on_device(x)) for x in args]
    with trace_errors.tracing_errors(), width.users():
        return function(*operands)


def are_jax_floats(args: Sequence[Any]) -> bool:
    for x in args:
        if type(x) is not Value or x.kind is not Kind.JAX or not isinstance(x.held, Tracer):
            return False
        if dtypes.python_type(x.held.dtype) is not float:
            return False
    return bool(args)


def quotient(a: jax.Array, b: Any) -> Any:
    """`a / b`, really divided, so that `math.ceil(21 / 7)` is 3.

    XLA multiplies by the reciprocal of a divisor that is constant or broadcast. The `where` makes it neither.
    """
    plain = a / b
    if not jnp.issubdtype(plain.dtype, jnp.floating) or transcription.is_on():
        return plain
    if values.is_number(b) and abs(math.frexp(b)[0]) == 0.5:  # A power of two has an exact reciprocal.
        return plain
    a, b = (types.convert(x, plain.dtype, False) for x in (a, b))
    return types.cast(a / jnp.where(jnp.isnan(a), jax.lax.stop_gradient(a), b), jax.typeof(plain))
