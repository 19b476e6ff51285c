"""Python's own arithmetic on traced numbers: 64 bits, and Python's errors where the bounds leave room for them."""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import bounds, dtypes, evaluation, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Kind

_BITWISE = frozenset({operator.and_, operator.or_, operator.xor})
_DIVISIONS = frozenset({operator.truediv, operator.floordiv, operator.mod})
_SHIFTS = frozenset({operator.lshift, operator.rshift})


def apply(op: Callable[..., Any], args: Sequence[Any]) -> Any:
    """An operator on Python numbers, of which the device has to compute at least one."""
    found = [values.number_type(x) or int for x in args]  # A symbolic dimension is an int.
    with contextlib.suppress(ArithmeticError):
        op(*(each(1) for each in found))  # Python's TypeError, as for `1.0 << 1`.
    if set(found) == {bool} and op in _BITWISE:
        return _boxed(op(*map(values.on_device, args)), args)
    if op in _DIVISIONS:
        _raise_in_range(args[1], 0, 0, _error_of(op, *(each(0) for each in found)))
    elif op in _SHIFTS:
        _raise_in_range(args[1], -math.inf, -1, _error_of(op, 1, -1))
    if set(found) <= {bool, int} and op is not operator.truediv:
        if op is not operator.pow:
            return _on_ints(op, args)
        is_fraction = bounds.may_be(args[1], high=-1) and truth(args[1] < 0)
        return branches.either_way(is_fraction, lambda: _on_floats(op, args), lambda: _on_ints(op, args), [])
    return _on_floats(op, args)


def may_differ_from_numpy(op: Callable[..., Any], args: Sequence[Any]) -> bool:
    """Whether Python may raise where NumPy gives infinity, or take an int far past where NumPy wraps it."""
    if op in _DIVISIONS:
        return bounds.may_be(args[1], 0, 0)
    if any(values.number_type(x) in (float, complex) for x in args):
        return op is operator.pow and bounds.may_be(args[1], high=-1)
    if op is operator.mul:
        return not any(type(x) is int and abs(x) <= 2**10 for x in args)
    return op in (operator.pow, operator.lshift) or any(type(x) is int and abs(x) > 2**30 for x in args)


def too_large() -> ConversionError:
    return ConversionError(
        "this Python int depends on a traced value, and does not fit in 64 bits",
        "Use a float, reduce it with `%` sooner, or use `np.uint64`, which wraps round.",
    )


def _boxed(data: jax.Array, args: Sequence[Any]) -> Any:
    return evaluation.as_kind(data, Kind.PYTHON, values.origins_of(*args))


def _error_of(op: Callable[..., Any], *args: Any) -> Exception:
    """What Python raises, in the words of this version."""
    try:
        op(*args)
    except Exception as error:
        return error.with_traceback(None)
    raise AssertionError(op, args)


def _raise_in_range(x: Any, low: float, high: float, error: Exception) -> None:
    if bounds.may_be(x, low, high):
        raise_if(x == low if low == high else x <= high, error)


def _on_ints(op: Callable[..., Any], args: Sequence[Any]) -> Any:
    if any(type(x) is int and not dtypes.fits(x) for x in args):
        raise too_large()
    known = [bounds.of(x) or Interval(0, dtypes.INT32.high) for x in args]
    result = _range_of(op, args, known)
    dtype = dtypes.int_dtype(result and intervals.union(result, *known))
    operands = [dtypes.as_integer(values.on_device(x), dtype) for x in args]
    data = op(operands[0], args[1]) if op is operator.pow and type(args[1]) is int else op(*operands)
    factor = next((x for x in args if type(x) is int and x > 1), None) if op is operator.mul else None
    if factor and not (result and result.within(dtypes.INT64)):
        # The general test needs floats, which would make `3 * m + 1` several times slower.
        room, other = Interval(-(2**63 // factor), dtypes.INT64.high // factor), type(args[0]) is int
        raise_if(_boxed((operands[other] < room.low) | (operands[other] > room.high), args), too_large())
        result = intervals.hull(factor * end for end in known[other].intersect(room))
    elif result is None or not result.within(dtypes.INT64):
        raise_if(_boxed(_has_wrapped(op, data, *operands), args), too_large())
    value = evaluation.python_int(data, result or dtypes.INT64, values.origins_of(*args))
    return bounds.derive_count(value, *args)


def _range_of(op: Callable[..., Any], args: Sequence[Any], known: Sequence[Interval]) -> Interval | None:
    """The range of the result, where the operator has not raised."""
    first, last = known[0], known[-1]
    if op in _DIVISIONS:
        sides = Interval(last.low, min(last.high, -1)), Interval(max(last.low, 1), last.high)
        parts = [intervals.apply(op, first, side) for side in sides if side.low <= side.high]
        return intervals.union(*filter(None, parts)) if parts else first
    if op in _SHIFTS or op is operator.pow:
        return intervals.apply(op, first, Interval(max(last.low, 0), max(last.high, 0)))
    result, counts = intervals.apply(op, *known), list(map(bounds.counted_since, args))
    if result and op in (operator.add, operator.sub) and None not in counts:
        began = EnclosingLoops.current().began
        older = [x for x, since in zip(known, counts, strict=True) if since is not None and since <= began]
        if len(older) == 1:
            # `total += steps` is as slow as `total += 1`, if this very iteration has had to count those steps.
            most = max(older[0].magnitude, bounds.COUNT.high)
            return result.intersect(Interval(-most, most))
    return result


def _has_wrapped(op: Callable[..., Any], result: jax.Array, a: jax.Array, b: Any = None) -> Any:
    if op is operator.add:
        return ((a ^ result) & (b ^ result)) < 0
    if op is operator.sub:
        return ((a ^ b) & (a ^ result)) < 0
    if op is operator.lshift:
        return (result >> b != a) | ((b > 63) & (a != 0))
    # A result that has wrapped is off by a multiple of 2**64, which even floats can tell.
    roughly = (operator.truediv if op is operator.floordiv else op)(
        *(x.astype(float) for x in (a, b) if x is not None)
    )
    return abs(roughly - result.astype(float)) > 2.0**63


def _on_floats(op: Callable[..., Any], args: Sequence[Any]) -> Any:
    def operand(x: Any) -> Any:
        if values.is_number(x):
            return x if type(x) is complex else float(x)
        data = jnp.asarray(values.on_device(x))
        return dtypes.as_python(data, complex if jnp.iscomplexobj(data) else float)

    operands = list(map(operand, args))
    if op is operator.truediv:
        data = evaluation.quotient(jnp.asarray(operands[0]), operands[1])
    else:
        data = op(operands[0], args[1]) if op is operator.pow and type(args[1]) is int else op(*operands)
    result = _boxed(data, args)
    result.eager.bounds = _real_range(op, args)
    if op is operator.pow and result.eager.bounds is None:
        _check_power(args, data, *operands)
    return result


def _real_range(op: Callable[..., Any], args: Sequence[Any]) -> Interval | None:
    """It shows that `1 + 0.01 * k` is not zero, and that `0.9 ** k` does not overflow."""
    known = [each for x in args if (each := bounds.of_real(x))]
    if len(known) < len(args) or op in (operator.floordiv, operator.mod, operator.abs):
        return None
    (low, high), exponent = known[0], known[-1]
    if op is operator.truediv and bounds.may_be(args[1], 0, 0):
        return None
    if op is operator.pow and not (low > 0 or (low == 0 and exponent.low > 0)):
        return None
    with contextlib.suppress(OverflowError):
        ends = [op(*map(float, corner)) for corner in itertools.product(Interval(low, high), *known[1:])]
        return Interval(min(ends), max(ends)) if all(map(math.isfinite, ends)) else None
    return None


def _check_power(args: Sequence[Any], result: jax.Array, base: Any, exponent: Any) -> None:
    def check(flag: Any, error: Exception) -> None:
        raise_if(_boxed(flag & jnp.isfinite(base) & jnp.isfinite(exponent), args), error)

    if bounds.may_be(args[0], 0, 0) and bounds.may_be(args[1], high=-math.ulp(0)):
        check((base == 0) & (jnp.real(exponent) < 0), _error_of(pow, 0.0, -1))
    is_real = not jnp.iscomplexobj(result)
    is_whole = bounds.of(args[1]) or (type(exponent) is float and exponent.is_integer())
    if is_real and not is_whole and bounds.may_be(args[0], high=-math.ulp(0)):
        fix = "Take `abs(...)` of the base first, or make it a `complex`."
        check(
            jnp.isnan(result),
            ConversionError("a negative float to a fractional power is a complex number", fix),
        )
    if not (type(exponent) is float and 0 <= exponent <= 1):
        check(jnp.isinf(result), _error_of(pow, 10.0 if is_real else 10j, 1000))
