"""What is known of the range of a number. It spares the checks for overflow, for zero and of indices.

A *count* is a Python int that loops change by small steps, as `steps += 1` does. No run has the time to take it
past `COUNT`, so those are its bounds. Where JAX needs it in 32 bits, it is taken to fit.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autolax._analysis import intervals
from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.values import dtypes, logic, values
from autolax._runtime.values.logic import Implications, Limit, PathCondition
from autolax._runtime.values.values import Eager, HostComputed, Kind, Value

COUNT = Interval(-(2**52), 2**52)
SMALL_STEP = 2**10
SMALL_FACTOR = 16
"""`6 * steps + 1` is a count too."""
START_OF_A_COUNT = Interval(-(2**30), 2**30)


def of_data(data: Any, eager: Eager | None = None, dtype: Any = None) -> Interval | None:
    """The range of an integer, or of the integers in an array. `dtype` is for data that does not tell its own."""
    if type(data) in (int, bool) or isinstance(data, (np.integer, np.bool_)):
        return Interval(int(data), int(data))
    known = data.bounds if isinstance(data, HostComputed) else eager and eager.bounds
    dtype = values.type_of(data).dtype if dtype is None else dtype
    if not isinstance(dtype, np.dtype) or dtypes.python_type(dtype) not in (int, bool):
        return None
    if type(data) is np.ndarray:
        return intervals.hull([data.min(), data.max()] if data.size else [0])
    return known or intervals.of_dtype(dtype)


def of_items(x: Any) -> Interval | None:
    """The range of an integer or a bool on the current path, or of the elements of an array of them."""
    if type(x) is not Value:
        return of_data(x) if values.is_number(x) else None
    found = of_data(x.data, None if x.stored else x.eager)
    if found is None or x.shape or not (facts := PathCondition.current().facts):
        return found
    affine = _affine(x)
    if (limit := facts.get(Affine(affine.terms))) is None:
        return found
    narrow = found.intersect(Interval(limit.low + affine.constant, limit.high + affine.constant))
    return narrow if narrow.low <= narrow.high else found  # If not, the path is never taken.


def of(x: object) -> Interval | None:
    """The range of an integer or a bool on the current path. None for anything else."""
    return of_items(x) if values.is_scalar(x) else None


def of_real(x: object) -> Interval | None:
    """The same for a Python float too. One that has a range is finite."""
    if type(x) is float:
        return Interval(x, x) if math.isfinite(x) else None  # type: ignore[arg-type]
    return of(x) or (x.eager.bounds if type(x) is Value and x.kind is Kind.PYTHON and not x.shape else None)


def may_be(x: object, low: float = -math.inf, high: float = math.inf) -> bool:
    """Whether a number may lie from `low` to `high`."""
    known = of_real(x)
    return known is None or (known.low <= high and low <= known.high)


def counted_since(x: object) -> int | None:
    return x.eager.counted_since if type(x) is Value else None


def fits(x: object, dtype: Any) -> bool:
    """Whether `dtype` is known to hold an integer, or the elements of an array of them."""
    return holds(dtype, of_items(x), counted_since(x))


def holds(dtype: Any, known: Interval | None, counted_since: int | None) -> bool:
    room = dtypes.whole_numbers_in(dtype)
    if known is not None and counted_since is not None:
        known = known.intersect(dtypes.INT32)
    return known is not None and known.within(room)


def as_count(known: Interval, operands: Iterable[tuple[Interval | None, int | None]]) -> int | None:
    """The `counted_since` of a result with the range `known`, given the range and that of each operand."""
    counts, largest = [], 0
    for each, since in operands:
        if each is None or (since is None and not each.within(START_OF_A_COUNT)):
            return None
        if since is not None:
            counts.append(since)
            largest = max(largest, each.magnitude)
    # Behind a test such as `p < 10**12`, the range of `2 * p` would not show the loop how fast `p` grows.
    most = SMALL_FACTOR * COUNT.high if largest >= COUNT.high // 2 else largest + SMALL_STEP
    return min(counts, default=None) if known.magnitude <= most else None


def derive_count(result: Value, *operands: object) -> Value:
    """`result`, a Python int with bounds. It is marked as a count if `operands` make it one."""
    assert result.eager.bounds is not None
    result.eager.counted_since = as_count(
        result.eager.bounds, ((of_items(x), counted_since(x)) for x in operands)
    )
    return result


def inherit(result: Any, *sources: object) -> Any:
    """`result`, which holds only numbers that `sources` hold, with what is known of them all."""
    if type(result) is Value and values.number_type(result) is float:
        result.eager.is_extended_int = all(map(values.is_extended_int, sources))
    known = list(map(of_items, sources))
    if type(result) is Value and result.kind is Kind.PYTHON and known and None not in known:
        result.eager.bounds = intervals.union(*filter(None, known))
        derive_count(result, *sources)
    return result


def _affine(x: Value) -> Affine[Same]:
    # The arithmetic of NumPy and JAX may wrap round, so that `i + 1 < n` says nothing of `i`.
    return (x.linear if x.kind is Kind.PYTHON else None) or Affine({Same(x.data): 1})


_OPPOSITE = {operator.lt: operator.ge, operator.le: operator.gt, operator.eq: operator.ne}
_OPPOSITE |= {b: a for a, b in _OPPOSITE.items()}
_MIRRORED = {operator.lt: operator.gt, operator.le: operator.ge}
_MIRRORED |= {b: a for a, b in _MIRRORED.items()}


def note_comparison(flag: Value, op: Callable[..., Any], a: object, b: object) -> None:
    """Record what each outcome of `flag`, which is `op(a, b)`, says about the ranges of two integers."""
    if (first := of(a)) is None or (second := of(b)) is None:
        return
    sides = [(a, first, second, op), (b, second, first, _MIRRORED.get(op, op))]
    implied: dict[bool, tuple[Any, ...]] = {True: (), False: ()}
    for x, own, other, test in sides:
        if type(x) is Value and (affine := _affine(x)).terms:
            for outcome in implied:
                low, high = intervals.satisfying(test if outcome else _OPPOSITE[test], own, other)
                limit = Interval(low - affine.constant, high - affine.constant)
                implied[outcome] += (Limit(Affine(affine.terms), limit, x.born),)
    Implications(implied).attach(flag)


def assume_limits(flag: Flag) -> None:
    """From here on, let the integers have the ranges that follow from `flag`."""
    facts = PathCondition.current().facts
    logic.assume(implied := dict(facts), flag)
    facts.update((key, limit) for key, limit in implied.items() if type(limit) is Interval)
