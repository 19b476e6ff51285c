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
from autolax._runtime.core import dispatch, stand_in, transcription, width
from autolax._runtime.core.retrace import JoinSite, OptionalRetrace, RetraceHints
from autolax._runtime.core.stand_in import COMPARISONS, IN_PLACE, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.ops import extended_ints, float_errors, python_numbers, selections, ufuncs
from autolax._runtime.values import bounds, dtypes, evaluation, linear, promotion, singularities, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value

_TESTS = frozenset(COMPARISONS.values())
_ON_BOOLS = _TESTS | {operator.and_, operator.or_, operator.xor}
_ON_INTS = frozenset(
    {operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift, operator.invert}
)
_PLAIN = frozenset(
    {operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul, operator.neg}
)


def _operand(x: object) -> Any:
    if isinstance(x, enum.Enum) and isinstance(x, (int, float)):
        return x.value
    return values.boxed(x)


def operate(op: Callable[..., Any], *operands: Any) -> Any:
    """A Python operator, with at least one boxed operand."""
    if op in _PLAIN and evaluation.are_jax_floats(operands):
        result = Value(evaluation.on_jax_arrays(op, operands), Kind.JAX, values.origins_of(*operands))
        singularities.note(result, op, operands, {})
        extended_ints.note_result(result, op, operands)
        return values.derived(result, *operands)
    args = [_operand(x) for x in operands]
    if op in IN_PLACE:
        return _augmented(op, *args)
    # Without a trace, NumPy's arrays are not boxed.
    if not all(values.is_numeric(x) or values.is_array(x) or jax.export.is_symbolic_dim(x) for x in args):
        return _with_other(op, args)
    if op in _ON_INTS:
        args = list(map(extended_ints.as_int, args))
    kind = evaluation.kind_of_result(args)
    if op is divmod:
        return operate(operator.floordiv, *args), operate(operator.mod, *args)
    if kind is Kind.EITHER and op not in _ON_BOOLS and all(values.dtype_of(x) == np.bool_ for x in args):
        raise values.either_refusal("arithmetic")
    if op in (operator.eq, operator.ne) and args[0] is args[1]:
        singularities.tests_finiteness()
    if op in _TESTS:
        return _compare(op, args, kind)
    python_at = _python_at(op, args) if kind is Kind.NUMPY else frozenset()
    result = _arithmetic(op, list(map(_rounded, args)) if op is operator.sub else args, kind)
    if op in (operator.mul, operator.pow) and kind is not Kind.JAX and values.is_on_device(result):
        if result.dtype == np.float64:
            _Product().attach(result)
    if kind is Kind.NUMPY and op in stand_in.UFUNCS:
        ufuncs.with_order(stand_in.UFUNCS[op], args, result)
        float_errors.check(stand_in.UFUNCS[op], args, result, is_operator=True)
    extended_ints.note_result(result, op, args)
    if python_at:
        result.eager.python_at = python_at
    if type(result) is Value and not result.shape and values.number_type(result) is int:
        # An integer of 8 or 16 bits may well wrap round.
        result.linear = linear.combine(op, args) if values.dtype_of(result).itemsize >= 4 else None
        if kind is not Kind.PYTHON and all(known := list(map(bounds.of, args))):
            found = intervals.apply(op, *filter(None, known))
            is_exact = found and all(bounds.fits(x, result.dtype) for x in args)
            fits = is_exact and found and found.within(intervals.of_dtype(result.dtype))
            result.eager.bounds = found if fits else None
    return result


class _Product(values.Analysis):
    """Attached to the traced Python or NumPy floats that a multiplication gave."""


def _rounded(x: Any) -> Any:
    """`x`, in a form that XLA cannot fuse into a subtraction.

    A fused `x * x - a` is hardly ever zero, so a test of that residual might never pass where it does eagerly.
    """
    if _Product.of(x) is None or transcription.is_on():
        return x
    rounded = Value(jnp.where(jnp.isnan(x.data), np.nan, x.data), x.kind, x.origins)
    rounded.eager, rounded.analyses = x.eager, x.analyses
    return rounded


def _python_at(op: Callable[..., Any], args: Sequence[Any]) -> frozenset[JoinSite]:
    """The joins that hide a path on which all of `args` are Python numbers, as `total = 0.0` is before a loop.

    If Python would raise there, or give an int that NumPy wraps, the call is traced again with the two kept apart.
    """
    found = [
        x.eager.python_at if type(x) is Value else None for x in args if values.kind_of(x) is not Kind.PYTHON
    ]
    if not all(found):
        return frozenset()
    joins = frozenset[JoinSite]().union(*filter(None, found))
    if python_numbers.may_differ_from_numpy(op, args):
        request = OptionalRetrace("", "", None, list(joins))
        if RetraceHints.current().would_keep_apart(request):
            raise request
    return joins


def _arithmetic(op: Callable[..., Any], args: Sequence[Any], kind: Kind) -> Any:
    gives_a_float = op is operator.truediv or any(values.number_type(x) in (float, complex) for x in args)
    if evaluation.runs_on_host(args, gives_a_float=gives_a_float):
        return compute(op, op, args)
    if kind is Kind.PYTHON or kind is Kind.EITHER:
        return python_numbers.apply(op, args)
    if kind is Kind.NUMPY:
        args = ufuncs.operands(ufunc := stand_in.UFUNCS[op], list(map(evaluation.moved, args)))
        if ufunc in ufuncs.DIFFERENT:
            return compute(op, ufuncs.DIFFERENT[ufunc], args, kind)
    elif any(map(_is_float, args)) or op is operator.truediv:
        args = list(map(_as_float, args))
    if op is operator.pow and kind is Kind.JAX and _is_float(args[0]) and _is_a_count(args[1]):
        return compute(op, singularities.whole_power, args, kind)
    divides = (
        op is operator.truediv and type(args[0]) is Value and (kind is Kind.NUMPY or not _is_float(args[0]))
    )
    result = compute(op, functools.partial(_on_arrays, evaluation.quotient if divides else op), args, kind)
    if kind is Kind.JAX:
        singularities.note(result, op, args, {})
    return result


def _compare(op: Callable[..., Any], args: Sequence[Any], kind: Kind) -> Any:
    for arg in values.boxes_among(args):
        singularities.mask_cotangent(arg)
    a, b = map(bounds.of, args)
    # An int that only the host can compute may lie beyond the 64 bits that its bounds stand for.
    may_be_huge = any(isinstance(x, Exact) and x.bounds is None for x in map(values.data_of, args))
    if a and b and not may_be_huge and (sure := intervals.apply(op, a, b)) and sure.as_constant is not None:
        # As in `i < 2**63`. What NumPy and JAX give is no Python bool, so theirs is computed if it can be.
        if kind is Kind.PYTHON or any(_is_huge(x, kind) for x in args):
            return bool(sure.low)
    if evaluation.runs_on_host(args):
        flag = compute(op, op, args)
    elif kind is Kind.PYTHON and a and b:
        dtype = dtypes.int_dtype(intervals.union(a, b))
        data = op(*(dtypes.as_integer(values.on_device(x), dtype) for x in args))
        flag = Value(data, kind, values.origins_of(*args))
    else:
        cast = list(map(_as_float, args)) if any(map(_is_float, args)) else args
        cast = promotion.operands(stand_in.UFUNCS[op], args) if kind is Kind.NUMPY else cast
        flag = compute(op, functools.partial(_on_arrays, op), cast, kind)
    # JAX compares integers of two signs in a dtype that may hold neither.
    is_by_value = kind is not Kind.JAX or not any(dtypes.is_narrow(values.dtype_of(x)) for x in args)
    if (
        type(flag) is Value
        and is_by_value
        and (kind is not Kind.JAX or Kind.NUMPY not in map(values.kind_of, args))
    ):
        bounds.note_comparison(flag, op, *args)
    return flag


def _as_float(x: Any) -> Any:
    """A Python int that is about to become a float, which it can without fitting in JAX's integers."""
    is_int = values.kind_of(x) is Kind.PYTHON and values.number_type(x) is int
    if not is_int or bounds.fits(x, width.jax_dtype(int)):
        return x
    return compute(float, lambda data: dtypes.as_python(data, float), [x], Kind.PYTHON)


def _is_a_count(x: object) -> bool:
    """Whether this is a Python int that depends on a staged loop's index, and is never negative."""
    data = values.data_of(x)
    return isinstance(data, Exact) and data.bounds is not None and data.bounds.low >= 0


def _is_huge(x: object, kind: Kind) -> bool:
    return type(x) is int and not dtypes.fits(x, width.jax_dtype(int) if kind is Kind.JAX else np.int64)


def _is_float(x: object) -> bool:
    """Whether this is a boxed float or complex number, or an array of them."""
    return not values.is_number(x) and values.number_type(x) in (float, complex)


def _on_arrays(op: Callable[..., Any], *data: Any) -> Any:
    # NumPy's own operators would pull a JAX array to the host.
    return op(*(jnp.asarray(x) if isinstance(x, (np.ndarray, np.generic)) else x for x in data))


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
    if op not in (operator.eq, operator.ne) and array.kind is not Kind.JAX and any(x is None for x in args):
        op(*map(values.dummy, args))  # The eager run's own TypeError, which names its types.
    repeats = op is operator.mul and not array.shape and values.number_type(array) is int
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
    is_in_place = evaluation.changes_in_place(target)
    # NumPy leaves the operator to a JAX array, which makes a new one.
    if is_in_place and target.kind is Kind.NUMPY and values.is_made_by_jax(other):
        is_in_place = False
        RetraceHints.current().note_array_use(rebinds_numpy=True)
    if not is_in_place:
        result = operate(IN_PLACE[op], target, other)
        if values.has_axes(target):
            aliases.will_be_rebound(target)
        return result
    if values.number_type(target) is int and values.is_extended_int(other):
        other = extended_ints.as_int(other)
    result = IN_PLACE[op](target, other)
    evaluation.check_in_place(op, target, selections.whole_of(result))
    if not selections.traced_extents(result) and result.shape != target.shape:
        shapes = f"{target.shape} doesn't match {result.shape}"
        raise ValueError(f"non-broadcastable output operand with shape {shapes}")
    dispatch.write_array(target, ..., result)
    return target
