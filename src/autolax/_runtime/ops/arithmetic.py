"""Compute with boxed values: on the host while nothing is traced, and with JAX from then on."""

from __future__ import annotations

import enum
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import COMPARISONS, IN_PLACE, StandIn
from autolax._runtime.core.structure import Same
from autolax._runtime.heap import aliases
from autolax._runtime.values import cusps, exact, promotion, values

_TESTS = frozenset(COMPARISONS.values())
_LOGICAL = frozenset({operator.and_, operator.or_, operator.xor})
_ON_FLOATS: dict[Any, Any] = {op: op for op in (operator.add, operator.sub, operator.mul, operator.pow)}
_ON_FLOATS[operator.lshift] = lambda a, b: a * 2**b


def kind_of_result(args: Sequence[Any]) -> values.Kind:
    kinds = set(map(values.kind_of, args))
    order = (values.Kind.JAX, values.Kind.NUMPY, values.Kind.EITHER)
    return next((kind for kind in order if kind in kinds), values.Kind.PYTHON)


def compute(
    host: Callable[..., Any], device: Callable[..., Any], args: Sequence[Any], kind: values.Kind | None = None
) -> Any:
    """`host(*args)` if no argument is traced, and otherwise `device(*args)`, boxed."""
    data = [values.data_of(arg) for arg in args]
    origins = values.origins_of(*args)
    if not any(isinstance(d, jax.Array) for d in data):
        if any(isinstance(d, exact.Exact) for d in data):
            step = exact.step(host, *data)
            return values.Value(step, values.kind_of(step.example))
        return values.fresh(host(*data))
    kind = kind or kind_of_result(args)
    with rt.failures.tracing_errors():
        try:
            result = device(*map(values.on_device, args))
        except TypeError:
            if kind is values.Kind.NUMPY:  # It has errors of its own, as for shapes that do not match.
                with np.errstate(all="ignore"):
                    host(*(rt.twins.example(x) if type(x) is values.Value else x for x in args))
            raise
    if isinstance(result, tuple):
        return tuple(as_kind(part, kind, origins) for part in result)
    return values.derived(as_kind(result, kind, origins), *args)


def as_kind(data: Any, kind: values.Kind, origins: frozenset[str]) -> Any:
    if not isinstance(data, jax.Array):
        return values.fresh(data)
    if kind is values.Kind.PYTHON or kind is values.Kind.EITHER:
        if data.dtype != bool:
            data, kind = as_python(data), values.Kind.PYTHON
    return values.Value(data, kind, origins)


def as_python(data: Any, to: type | None = None) -> Any:
    """`data` with the weak type that JAX gives a Python number."""
    to = to or python_type(data.dtype)
    return types.convert(data, jax.dtypes.canonicalize_dtype(to), to is not bool)


def python_type(dtype: Any) -> type:
    families = ((jnp.bool_, bool), (jnp.integer, int), (jnp.floating, float))
    return next((python for family, python in families if jnp.issubdtype(dtype, family)), complex)


def _operand(x: Any) -> Any:
    if isinstance(x, enum.Enum) and isinstance(x, (int, float)):
        return x.value
    return values.boxed(x)


def operate(op: Callable[..., Any], *operands: Any) -> Any:
    """A Python operator, with at least one boxed operand."""
    args = [_operand(x) for x in operands]
    if op in IN_PLACE:
        # NumPy leaves the operator to a JAX array, which makes a new one.
        is_left_to_jax = values.kind_of(args[0]) is values.Kind.NUMPY and values.is_made_by_jax(args[1])
        if changes_in_place(args[0]) and not is_left_to_jax:
            return _in_place(op, *args)
        result = operate(IN_PLACE[op], *args)
        if type(args[0]) is values.Value and args[0].shape:
            aliases.will_be_rebound(args[0])
        return result
    if not all(type(x) is values.Value or values.is_number(x) or _is_dimension(x) for x in args):
        return _with_other(op, args)
    kind = kind_of_result(args)
    if op is divmod:
        return operate(operator.floordiv, *args), operate(operator.mod, *args)
    if kind is values.Kind.EITHER and op not in _TESTS | _LOGICAL and all(map(_is_bool, args)):
        raise either_refusal("arithmetic")
    if op in (operator.eq, operator.ne) and args[0] is args[1]:
        cusps.tests_finiteness()
    for arg in args if op in _TESTS else ():
        if type(arg) is values.Value:
            cusps.level(arg)
    if op in _TESTS and (decided := _decided(op, args)) is not None:
        return decided
    if op is operator.pow and kind is values.Kind.PYTHON and _is_negated(args[1]):
        args[0] = args[0] * 1.0
    elif (
        op is operator.pow
        and kind is values.Kind.PYTHON
        and all(_is_integer(values.data_of(x)) for x in args)
    ):
        _refuse_if_negative(args[1])
    if any(map(_is_huge, args)) and (op is operator.truediv or any(map(_is_float, args))):
        args = [float(x) if _is_huge(x) and not any(map(_is_on_host, args)) else x for x in args]
    if op is operator.pow and kind is values.Kind.JAX and _is_float(args[0]) and _is_a_count(args[1]):
        return compute(op, cusps.whole_power, args, kind)
    is_python = kind is values.Kind.PYTHON or kind is values.Kind.EITHER
    cast = (
        promotion.operands(promotion.UFUNCS[op], args)
        if kind is values.Kind.NUMPY and len(args) == 2
        else args
    )
    on_device = op
    if op is operator.truediv and type(args[0]) is values.Value and (is_python or not _is_float(args[0])):
        on_device = quotient
    result = compute(
        op,
        (lambda *data: _as_python_would(on_device, data)) if is_python else _on_arrays(on_device),
        cast,
        kind,
    )
    promotion.note_width(result, args, any)
    if here.scope.checks_overflow and kind is values.Kind.PYTHON and op in _ON_FLOATS:
        _refuse_if_wrapped(op, args, result)
    if type(result) is values.Value and not result.shape:
        # An integer of 8 or 16 bits may well wrap round.
        result.linear = _combine(op, args) if values.type_of(result.held).dtype.itemsize >= 4 else None
    if kind is values.Kind.JAX:
        cusps.note(result, op, args, {})
    return result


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


def _is_a_count(x: Any) -> bool:
    """Whether this is a Python int that a staged loop counts up from zero or more."""
    data = values.data_of(x)
    return isinstance(data, exact.Exact) and data.bounds is not None and data.bounds[0] >= 0


def _is_huge(x: Any) -> bool:
    return type(x) is int and not exact.fits(x)


def _is_on_host(x: Any) -> bool:
    return type(x) is values.Value and x.is_host


def _is_float(x: Any) -> bool:
    return type(x) is values.Value and python_type(values.type_of(x.held).dtype) in (float, complex)


def _is_negated(exponent: Any) -> bool:
    """Whether this is the `-k` of `2 ** -k`, which Python makes a float and JAX would make 0."""
    line = linear(exponent) if type(exponent) is values.Value and not exponent.is_host else None
    return line is not None and line.constant <= 0 and all(factor < 0 for factor in line.terms.values())


def _refuse_if_negative(exponent: Any) -> None:
    if type(exponent) is values.Value and not exponent.is_host:
        fix = "Python gives a float and JAX gives 0. Make the base a float, as in `2.0 ** k`."
        rt.masks.raise_if(exponent < 0, ConversionError("an int is raised to a negative traced power", fix))


def _refuse_if_wrapped(op: Callable[..., Any], args: Sequence[Any], result: Any) -> None:
    if type(result) is values.Value and not result.is_host and _is_integer(result.data):
        roughly = _ON_FLOATS[op](*(jnp.asarray(values.on_device(x), float) for x in args))
        error = ConversionError(
            f"this Python int does not fit in {result.data.dtype}, in a loop too long for the host to compute it",
            "Use floats or a smaller bound for the loop, or turn on `jax_enable_x64`.",
        )
        rt.masks.raise_if(abs(roughly - result.data) > float(np.iinfo(result.data.dtype).max), error)


def either_refusal(use: str) -> ConversionError:
    return ConversionError(
        f"this is a Python bool on one path and a boolean array on another, and {use} treats them differently",
        "Make it the same on every path, with `bool(...)` or `jnp.asarray(...)`.",
    )


def _is_dimension(x: Any) -> bool:
    return bool(jax.export.is_symbolic_dim(x))


def _is_bool(x: Any) -> bool:
    return bool(values.type_of(values.data_of(x)).dtype == bool)


def _on_arrays(op: Callable[..., Any]) -> Callable[..., Any]:
    # NumPy's own operators would pull a JAX array to the host.
    return lambda *data: op(*(jnp.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else x for x in data))


def _as_python_would(op: Callable[..., Any], data: Sequence[Any]) -> Any:
    if op not in _TESTS and op not in _LOGICAL:
        data = [as_python(x, int) if getattr(x, "dtype", None) == np.bool_ else x for x in data]
    if op is operator.pow and type(data[1]) is int and data[1] < 0:
        data = [data[0] * 1.0, data[1]]
    if any(map(_is_huge, data)) and any(_is_integer(x) for x in data if type(x) is not int):
        raise ConversionError(
            "a traced integer meets a Python int that does not fit in its width",
            "Use smaller numbers, or turn on `jax_enable_x64`.",
        )
    return op(*data)


def _is_integer(data: Any) -> bool:
    return python_type(values.type_of(data).dtype) is int


def _decided(op: Callable[..., Any], args: Sequence[Any]) -> bool | None:
    """The result of a comparison that the ranges of two integers settle, such as `i < 2**63`."""
    ranges = []
    for arg in args:
        data = values.data_of(arg)
        if type(data) is int:
            ranges.append((data, data))
        elif isinstance(data, exact.Exact) and data.bounds:
            ranges.append(data.bounds)
        elif isinstance(data, jax.Array) and not data.shape and data.dtype == exact.int_dtype():
            limits = np.iinfo(data.dtype)
            ranges.append((limits.min, limits.max))
        else:
            return None
    (low, high), (other_low, other_high) = ranges
    return bool(op(low, other_low)) if high < other_low or other_high < low else None


def _with_other(op: Callable[..., Any], args: Sequence[Any]) -> Any:
    """An operator whose other operand is not a number: a list, a string, None."""
    if any(isinstance(x, StandIn) and type(x) is not values.Value for x in args):
        return NotImplemented
    array = next(x for x in args if type(x) is values.Value)
    if any(
        isinstance(x, (list, tuple)) and hasattr(getattr(x, f"__r{op.__name__}__", None), "__func__")
        for x in args
    ):
        return NotImplemented
    if op in (operator.eq, operator.ne) and array.kind is values.Kind.NUMPY and any(x is None for x in args):
        return values.fresh(np.full(array.shape, op is operator.ne)[()])
    repeats = op is operator.mul and not array.shape and _is_integer(array.held)
    if any(isinstance(x, (list, tuple)) for x in args) and array.kind is values.Kind.NUMPY and not repeats:
        as_array = rt.subscripts.as_array
        return operate(op, *(as_array(x) if isinstance(x, (list, tuple)) else x for x in args))
    if (op is operator.mul and any(isinstance(x, (list, tuple, str)) for x in args)) or (
        array.is_host and any(hasattr(type(x), "__float__") and type(x) is not values.Value for x in args)
    ):
        return values.fresh(op(*(x._concrete("a Python int") if x is array else x for x in args)))
    if any(hasattr(x, "__jax_array__") and type(x) is not values.Value for x in args):
        return compute(
            op, op, [x if type(x) is values.Value else jnp.asarray(x.__jax_array__()) for x in args]
        )
    return NotImplemented


def changes_in_place(target: Any) -> bool:
    if type(target) is not values.Value or not (
        target.shape or target.stored or type(target.held) is np.ndarray
    ):
        return False
    return target.base.kind is values.Kind.NUMPY or target.base.stored


def check_in_place(op: Callable[..., Any], target: values.Value, result: Any) -> None:
    have, want = (values.type_of(values.data_of(x)) for x in (result, target))
    order = [bool, int, float, complex]
    loses_sign = (have.dtype.kind, want.dtype.kind) == ("i", "u") and values.kind_of(
        result
    ) is values.Kind.NUMPY
    if loses_sign or order.index(python_type(have.dtype)) > order.index(python_type(want.dtype)):
        eager = target.base.eager_dtype or want.dtype
        other = np.ones(1, eager if op is operator.itruediv else have.dtype)
        op(np.ones(1, eager), other)  # NumPy's own error.


def _in_place(op: Callable[..., Any], target: values.Value, other: Any) -> Any:
    result = IN_PLACE[op](target, other)
    check_in_place(op, target, rt.masks.wholes(result))
    if type(result) is not rt.masks.Masked and result.shape != target.shape:
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} doesn't match {result.shape}"
        )
    rt.stores.write(target, ..., result)
    return target


class Linear(NamedTuple):
    """An integer as a sum of multiples of unknowns, which shows that `x[t - 5 : t]` has five elements."""

    terms: dict[Same, int]
    constant: int


def linear(x: Any) -> Linear | None:
    if isinstance(x, (int, np.integer)):
        return Linear({}, int(x))
    if type(x) is not values.Value or x.shape or not _is_integer(x.held):
        return None
    return x.linear or Linear({Same(x.data): 1}, 0)


def _combine(op: Callable[..., Any], args: Sequence[Any]) -> Linear | None:
    if op is operator.neg:
        op, args = operator.sub, (0, *args)
    if op not in (operator.add, operator.sub, operator.mul):
        return None
    a, b = map(linear, args)
    if a is None or b is None:
        return None
    if op is operator.mul:
        a, b = (b, a) if b.terms else (a, b)
        return (
            None
            if b.terms
            else Linear({k: v * b.constant for k, v in a.terms.items()}, a.constant * b.constant)
        )
    terms = {k: op(a.terms.get(k, 0), b.terms.get(k, 0)) for k in a.terms | b.terms}
    return (
        Linear({k: v for k, v in terms.items() if v}, op(a.constant, b.constant)) if len(terms) < 8 else None
    )


def difference(a: Any, b: Any) -> int | None:
    """`a - b`, if that is the same whatever is traced."""
    result = _combine(operator.sub, (a, b))
    return None if result is None or any(result.terms.values()) else result.constant
