"""Ints that share a float dtype with infinity, as the items of `cost = [math.inf] * n` come to.

Such a number is an int wherever it is finite, so it can be made one again for a use that tells the two apart.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeGuard

import jax.numpy as jnp

from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import width
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import bounds, dtypes, evaluation, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Kind, Value

_GROWING = frozenset({operator.add, operator.sub, operator.mul, operator.pow})
_NOT_GROWING = frozenset(
    {operator.neg, operator.pos, operator.abs, operator.floordiv, operator.mod, min, max}
)
_SIGNED = frozenset({operator.neg, operator.mul, operator.floordiv, operator.mod})


def is_traced_float(x: object) -> TypeGuard[Value]:
    return values.is_on_device(x) and not x.shape and values.number_type(x) is float


def note_result(result: object, op: Callable[..., Any], args: Sequence[Any]) -> None:
    """Mark the result of an operator as an extended int if it is one, and refuse the call where it is rounded."""
    if type(result) is not Value or result.shape or not all(map(values.is_extended_int, args)):
        return
    if op in (operator.floordiv, operator.mod, operator.pow):
        # `3 // inf`, `inf ** 0` and `2 ** -1` are finite floats.
        if values.number_type(args[1]) is not int or (op is operator.pow and bounds.may_be(args[1], high=0)):
            return
    result.eager.is_extended_int = op in _GROWING or op in _NOT_GROWING
    if op in _SIGNED and is_traced_float(result):
        result.held = jnp.where(result.data == 0, 0, result.data)  # No int is `-0.0`.
    if op in _GROWING and is_traced_float(result):
        size, most = abs(result.data), dtypes.whole_numbers_in(result.dtype).high
        error = ConversionError(
            f"this int is too large for the {result.dtype} that it has to share with infinity",
            "Use a large int in place of infinity.",
        )
        raise_if(_flag((size >= float(most)) & (size < jnp.inf), result), error)


def as_int(x: Any) -> Any:
    """`x`, for a use that takes no float. One that is sure to be a float is left for that use to reject."""
    if not is_traced_float(x):
        return x
    if not x.eager.is_extended_int:
        raise_if(_flag(x.data % 1 == 0, x), refusal("number"))
        return x
    error = ConversionError("an int is needed here, and this is infinite or NaN", "Test for infinity first.")
    raise_if(_flag(~jnp.isfinite(x.data), x), error)
    return _finite(x)


def split(x: Any) -> Any:
    """`x`, or for an extended int the choice of an int and a float."""
    if not (is_traced_float(x) and x.eager.is_extended_int):
        return x
    is_finite, infinite = jnp.isfinite(x.data), Value(x.data, x.kind, x.origins)
    return Choice([(_flag(is_finite, x), _finite(x)), (_flag(~is_finite, x), infinite)], None)


def refusal(name: str) -> ConversionError:
    return ConversionError(
        f"this {name} is a float, or an int that has met a float on another path",
        "Start from an int such as `-1` or `len(xs)`, or write `int(...)`.",
    )


def _finite(x: Value) -> Value:
    if x.kind is Kind.PYTHON:
        return evaluation.python_int(x.data, dtypes.whole_numbers_in(x.dtype), x.origins)
    dtype = width.jax_dtype(int) if x.kind is Kind.JAX else dtypes.int_dtype()
    return Value(types.convert(x.data, dtype, False), x.kind, x.origins)


def _flag(data: Any, of: Value) -> Value:
    return Value(data, Kind.PYTHON, of.origins)
