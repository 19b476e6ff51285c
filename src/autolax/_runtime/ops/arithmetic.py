"""Python's operators, on arrays and traced numbers."""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, stand_in
from autolax._runtime.core.stand_in import COMPARISONS, IN_PLACE, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.ops import selections
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import dtypes, evaluation, linear, promotion, singularities, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.exact import EnclosingLoops, Exact
from autolax._runtime.values.values import Kind, Numeric, Value

_TESTS = frozenset(COMPARISONS.values())
_ON_BOOLS = _TESTS | {operator.and_, operator.or_, operator.xor}
_ON_FLOATS: dict[Any, Any] = {op: op for op in (operator.add, operator.sub, operator.mul, operator.pow)}
_ON_FLOATS[operator.lshift] = lambda a, b: a * 2**b


def _operand(x: object) -> Any:
    if isinstance(x, enum.Enum) and isinstance(x, (int, float)):
        return x.value
    return values.boxed(x)


def operate(op: Callable[..., Any], *operands: Any) -> Any:
    """A Python operator, with at least one boxed operand."""
    args = [_operand(x) for x in operands]
    if op in IN_PLACE:
        return _augmented(op, *args)
    # Without a trace, NumPy's arrays are not boxed.
    if not all(values.is_numeric(x) or values.is_array(x) or jax.export.is_symbolic_dim(x) for x in args):
        return _with_other(op, args)
    kind = evaluation.kind_of_result(args)
    if op is divmod:
        return operate(operator.floordiv, *args), operate(operator.mod, *args)
    if kind is Kind.EITHER and op not in _ON_BOOLS and all(values.dtype_of(x) == np.bool_ for x in args):
        raise values.either_refusal("arithmetic")
    if op in (operator.eq, operator.ne) and args[0] is args[1]:
        singularities.tests_finiteness()
    if op in _TESTS:
        for arg in values.boxes_among(args):
            singularities.mask_cotangent(arg)
        # Two integers whose intervals do not overlap, as in `i < 2**63`, need no traced comparison.
        a, b = map(_interval, args)
        if a and b and (a.high < b.low or b.high < a.low):
            return bool(op(a.low, b.low))
    if op is operator.pow and kind is Kind.PYTHON and _is_negated(args[1]):
        args[0] = args[0] * 1.0
    elif op is operator.pow and kind is Kind.PYTHON and all(_is_integer(values.data_of(x)) for x in args):
        _refuse_if_negative(args[1])
    if any(map(_is_huge, args)) and (op is operator.truediv or any(map(_is_float, args))):
        args = [float(x) if _is_huge(x) and not any(map(values.is_on_host, args)) else x for x in args]
    if op is operator.pow and kind is Kind.JAX and _is_float(args[0]) and _is_a_count(args[1]):
        return compute(op, singularities.whole_power, args, kind)
    is_python = kind is Kind.PYTHON or kind is Kind.EITHER
    cast = promotion.operands(stand_in.UFUNCS[op], args) if kind is Kind.NUMPY and len(args) == 2 else args
    divides = op is operator.truediv and type(args[0]) is Value and (is_python or not _is_float(args[0]))
    apply = _as_python_would if is_python else _on_arrays
    result = compute(op, functools.partial(apply, evaluation.quotient if divides else op), cast, kind)
    promotion.note_width(result, args, any)
    if kind is Kind.PYTHON and op in _ON_FLOATS and EnclosingLoops.current().checks_overflow:
        _refuse_if_wrapped(op, args, result)
    if type(result) is Value and not result.shape:
        # An integer of 8 or 16 bits may well wrap round.
        result.linear = linear.combine(op, args) if values.type_of(result.held).dtype.itemsize >= 4 else None
    if kind is Kind.JAX:
        singularities.note(result, op, args, {})
    return result


def _is_a_count(x: object) -> bool:
    """Whether this is a Python int that depends on a staged loop's index, and is never negative."""
    data = values.data_of(x)
    return isinstance(data, Exact) and data.bounds is not None and data.bounds.low >= 0


def _is_huge(x: object) -> bool:
    return type(x) is int and not dtypes.fits(x)


def _is_float(x: object) -> bool:
    """Whether this is a boxed float or complex number, or an array of them."""
    return not values.is_number(x) and values.number_type(x) in (float, complex)


def _is_integer(data: object) -> bool:
    return dtypes.python_type(values.type_of(data).dtype) is int


def _is_negated(exponent: Any) -> bool:
    """Whether this is the `-k` of `2 ** -k`, which Python makes a float and JAX would make 0."""
    affine = linear.of(exponent) if values.is_on_device(exponent) else None
    return affine is not None and affine.constant <= 0 and max(affine.terms.values(), default=0) < 0


def _refuse_if_negative(exponent: Numeric) -> None:
    if values.is_on_device(exponent):
        fix = "Python gives a float and JAX gives 0. Make the base a float, as in `2.0 ** k`."
        raise_if(exponent < 0, ConversionError("an int is raised to a negative traced power", fix))


def _refuse_if_wrapped(op: Callable[..., Any], args: Sequence[Any], result: object) -> None:
    if values.is_on_device(result) and _is_integer(result.data):
        roughly = _ON_FLOATS[op](*(jnp.asarray(values.on_device(x), float) for x in args))
        error = ConversionError(
            f"this Python int does not fit in {result.data.dtype}, in a loop too long for the host to compute it",
            "Use floats or a smaller bound for the loop, or turn on `jax_enable_x64`.",
        )
        raise_if(abs(roughly - result.data) > float(np.iinfo(result.data.dtype).max), error)


def _on_arrays(op: Callable[..., Any], *data: Any) -> Any:
    # NumPy's own operators would pull a JAX array to the host.
    return op(*(jnp.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else x for x in data))


def _as_python_would(op: Callable[..., Any], *data: Any) -> Any:
    if op not in _ON_BOOLS:
        data = tuple(dtypes.as_python(x, int) if getattr(x, "dtype", None) == np.bool_ else x for x in data)
    if op is operator.pow and type(data[1]) is int and data[1] < 0:
        data = data[0] * 1.0, data[1]
    if any(map(_is_huge, data)) and any(_is_integer(x) for x in data if type(x) is not int):
        raise ConversionError(
            "a traced integer meets a Python int that does not fit in its width",
            "Use smaller numbers, or turn on `jax_enable_x64`.",
        )
    return op(*data)


def _interval(x: object) -> Interval | None:
    data = values.data_of(x)
    if isinstance(data, jax.Array):
        return intervals.of_dtype(data.dtype) if not data.shape and data.dtype == dtypes.int_dtype() else None
    return Interval(data, data) if type(data) is int else data.bounds if isinstance(data, Exact) else None


def _with_other(op: Callable[..., Any], args: Sequence[Any]) -> Any:
    """An operator whose other operand is not a number: a list, a string, None."""
    array = values.boxes_among(args)[0]
    others = [x for x in args if x is not array]
    if any(isinstance(x, StandIn) for x in others):
        return NotImplemented
    sequences = [x for x in others if isinstance(x, (list, tuple))]
    if any(hasattr(getattr(x, f"__r{op.__name__}__", None), "__func__") for x in sequences):
        return NotImplemented
    if op in (operator.eq, operator.ne) and array.kind is Kind.NUMPY and any(x is None for x in args):
        return values.fresh(np.full(array.shape, op is operator.ne)[()])
    repeats = op is operator.mul and not array.shape and _is_integer(array.held)
    if sequences and array.kind is Kind.NUMPY and not repeats:
        return operate(op, *(x if x is array else evaluation.as_array(x) for x in args))
    needs_count = op is operator.mul and any(isinstance(x, (list, tuple, str)) for x in others)
    if needs_count or (array.is_host and any(hasattr(type(x), "__float__") for x in others)):
        return values.fresh(op(*(x._concrete(Use.INT) if x is array else x for x in args)))
    if any(hasattr(x, "__jax_array__") for x in others):
        return compute(op, op, [x if x is array else jnp.asarray(x.__jax_array__()) for x in args])
    return NotImplemented


def _augmented(op: Callable[..., Any], target: Any, other: object) -> Any:
    """The new value of `target` after `target += other` or the like."""
    # NumPy leaves the operator to a JAX array, which makes a new one.
    is_left_to_jax = values.kind_of(target) is Kind.NUMPY and values.is_made_by_jax(other)
    if not evaluation.changes_in_place(target) or is_left_to_jax:
        result = operate(IN_PLACE[op], target, other)
        if values.has_axes(target):
            aliases.will_be_rebound(target)
        return result
    result = IN_PLACE[op](target, other)
    evaluation.check_in_place(op, target, selections.whole_of(result))
    if not selections.traced_extents(result) and result.shape != target.shape:
        shapes = f"{target.shape} doesn't match {result.shape}"
        raise ValueError(f"non-broadcastable output operand with shape {shapes}")
    dispatch.write_array(target, ..., result)
    return target
