"""The stand-in for a `range` with a traced bound, and the arithmetic that it shares with `range`."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core import dispatch
from autolax._runtime.core.context import Unroll, here
from autolax._runtime.core.nodes import Children, Composite
from autolax._runtime.core.stand_in import Flag, Indexed, StandIn, Use
from autolax._runtime.staging.conditions import truth
from autolax._runtime.values import bounds, dtypes, evaluation, exact, linear, logic, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Numeric, Value


class Range(StandIn, Composite):
    """A `range` with a traced bound."""

    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def take_apart(self) -> tuple[Hashable, Children]:
        return None, (self.start, self.stop, self.step)

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(*children) if here.scope.root.staging else range(*children)

    def _length(self) -> Any:
        span = linear.difference(self.stop, self.start)
        if span is not None and type(self.step) is int:
            return len(range(0, span, self.step))
        ends = self.start, self.stop, self.step
        if any(map(values.is_on_device, ends)):
            return _traced_length(*ends)
        span = self.stop if type(self.start) is int and self.start == 0 else self.stop - self.start
        if type(self.step) is int and abs(self.step) == 1:
            count = span if self.step == 1 else -span
        else:
            count = -(-span // self.step)
        larger = jax.core.max_dim if jax.export.is_symbolic_dim(count) else dispatch.call(max)
        return larger(count, 0)

    def _refusal(self, use: Use) -> BaseException:
        return _unknown_length(self.start, self.stop, self.step)

    def _example(self) -> object:
        return range(0)

    def _contains(self, item: Any) -> Flag:
        return contains(self, item)

    def _indexed(self) -> Indexed:
        return indexed(self)

    def __iter__(self) -> Iterator[Any]:
        return iterations(indexed(self))


def _ranges_of(*ends: Any) -> list[Interval]:
    """A symbolic dimension has the range of a size, and an int beyond 64 bits is never reached."""
    return [(bounds.of(x) or Interval(0, dtypes.INT32.high)) for x in map(_reachable, ends)]


def _reachable(end: Any) -> Any:
    is_huge = type(end) is int and not dtypes.fits(end)
    return (dtypes.INT64.high if end > 0 else dtypes.INT64.low) if is_huge else end


def _traced_length(*ends: Any) -> Value:
    first, last, step = known = _ranges_of(*ends)
    up, down = (last.high - first.low) * (step.high > 0), (first.high - last.low) * (step.low < 0)
    longest = Interval(0, min(max(up, down, 0), dtypes.INT64.high))
    dtype = dtypes.int_dtype(intervals.union(longest, *known))
    start, stop, stride = (dtypes.as_integer(values.on_device(_reachable(x)), dtype) for x in ends)
    if step.as_constant in (1, -1) and max(up, down) == longest.high:
        count = jnp.maximum(stop, start) - start if step.low > 0 else start - jnp.minimum(stop, start)
    else:  # Unsigned, the distance between the ends cannot overflow.
        span = jnp.where(stride > 0, jnp.maximum(stop, start) - start, start - jnp.minimum(stop, start))
        span, stride = (x.astype(f"u{dtype.itemsize}") for x in (span, abs(stride)))
        count = jnp.minimum(jnp.where(span > 0, (span - 1) // stride + 1, span), longest.high)
    return bounds.derive_count(evaluation.python_int(count, longest, values.origins_of(*ends)), *ends)


def _length_of(items: Range | range) -> Any:
    if isinstance(items, Range):
        return items._length()
    return max(0, -((items.start - items.stop) // items.step))  # `len` refuses what 64 bits cannot count.


def indexed(items: Range | range) -> Indexed:
    return Indexed(_length_of(items), functools.partial(_item, items.start, items.stop, items.step), (items,))


def contains(items: Range | range, wanted: Any) -> Flag:
    if wanted is None or isinstance(wanted, (str, tuple, list, dict, set)):
        return False
    position = (wanted - items.start) // items.step
    tests = position >= 0, position < _length_of(items), items.start + position * items.step == wanted
    return logic.all_of(map(truth, tests))


def _unknown_length(*bounds: Any) -> BaseException:
    if all(bound.is_host for bound in values.boxes_among(bounds)):
        return Unroll("the length of a sequence depends on its index")
    return ConversionError(
        "a sequence whose length is traced is used outside a `for` loop",
        "Loop over it directly, or use `jnp.arange` of the largest length and a mask.",
    )


def iterations(source: Indexed) -> Iterator[Any]:
    if source.length is not None and type(source.length) is not int:
        raise _unknown_length(source.length)
    return map(source.item, itertools.count() if source.length is None else range(source.length))


def _item(start: Any, stop: Numeric, step: Any, iteration: Numeric) -> Any:
    """The item of a range on this iteration. It lies between the ends, so it may wrap round on the way."""
    parts = start, step, iteration
    if any(map(values.is_on_device, parts)) and all(_reachable(x) is x for x in (start, step)):
        first, _, stride, number = known = _ranges_of(start, stop, step, iteration)
        found = _range_of_item(*known)
        dtype = dtypes.int_dtype(intervals.union(found, first, stride, number))
        data = (x if type(x) is int else dtypes.as_integer(values.on_device(x), dtype) for x in parts)
        item = evaluation.python_int(progression(*data), found, values.origins_of(*parts))
        offset = linear.combine(operator.mul, (step, iteration))
        item.linear = offset and (origin := linear.of(start)) and offset + origin
        return bounds.derive_count(item, *parts) if stride.magnitude <= bounds.SMALL_FACTOR else item
    known = [each for x in (start, stop, step, iteration) if (each := exact.bounds_of(x))]
    if len(known) == 4 and type(step) is Value:
        found = _range_of_item(*known)
        return Value(exact.step(progression, *map(values.data_of, parts), bounds=found), Kind.PYTHON)
    item = progression(*parts)
    if len(known) == 4 and type(start) is Value and type(iteration) is Value and item.data.bounds:
        # In `range(i, n)`, the latest start and the most iterations never come together.
        item.data.bounds = _range_of_item(*known)
    return item


def _range_of_item(start: Interval, stop: Interval, step: Interval, iteration: Interval) -> Interval:
    rising, falling = Interval(start.low, stop.high - 1), Interval(stop.low + 1, start.high)
    ends = rising if step.low >= 0 else falling if step.high <= 0 else intervals.union(start, stop)
    moved = intervals.hull(x * n for x in step for n in iteration)
    found = ends.intersect(Interval(start.low + moved.low, start.high + moved.high))
    return found if found.low <= found.high else start  # If not, there is no iteration.


def progression(start: Any, step: Any, iteration: Any) -> Any:
    offset = iteration if type(step) is int and step == 1 else iteration * step
    return offset if type(start) is int and start == 0 else offset + start


def is_static(length: Any) -> bool:
    return type(length) is int or isinstance(values.data_of(length), Exact)
