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
    length = evaluation.python_int(count, longest, values.origins_of(*ends))
    length.eager.counted_since = bounds.as_count(
        longest, zip(known, map(bounds.counted_since, ends), strict=True)
    )
    return length


def _traced_item(start: Any, stop: Any, step: Any, iteration: Any) -> Value:
    first, last, stride, number = known = _ranges_of(start, stop, step, iteration)
    low = first.low if stride.low >= 0 else min(first.low, last.low + 1) if stride.high > 0 else last.low + 1
    high = (
        first.high
        if stride.high <= 0
        else max(first.high, last.high - 1)
        if stride.low < 0
        else last.high - 1
    )
    moved = intervals.apply(operator.mul, stride, number) or stride
    found = Interval(low, high).intersect(intervals.apply(operator.add, first, moved) or first)
    found = found if found.low <= found.high else first  # If not, there is no iteration.
    # The item fits, so it may wrap round on the way.
    dtype = dtypes.int_dtype(intervals.union(found, first, stride, number))
    parts = [
        x if type(x) is int else dtypes.as_integer(values.on_device(x), dtype)
        for x in (start, step, iteration)
    ]
    item = evaluation.python_int(progression(*parts), found, values.origins_of(start, step, iteration))
    counts = [(known[n], bounds.counted_since(x)) for n, x in ((0, start), (2, step), (3, iteration))]
    item.eager.counted_since = bounds.as_count(found, counts)
    offset = linear.combine(operator.mul, (step, iteration))
    item.linear = offset and (origin := linear.of(start)) and offset + origin
    return item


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
        "Loop over it directly, or use `jnp.arange` of the largest length and a mask. A generator cannot yield "
        "in a loop whose length is traced.",
    )


def iterations(source: Indexed) -> Iterator[Any]:
    if source.length is not None and type(source.length) is not int:
        raise _unknown_length(source.length)
    return map(source.item, itertools.count() if source.length is None else range(source.length))


def _item(start: Any, stop: Numeric, step: Any, iteration: Numeric) -> Any:
    """The item of a range on this iteration. Its bounds are the range's ends, even if `step * iteration` has none."""
    if any(map(values.is_on_device, (start, step, iteration))) and all(
        _reachable(x) is x for x in (start, step)
    ):
        return _traced_item(start, stop, step, iteration)
    data = [values.data_of(x) for x in (start, step, iteration)]
    known = [each for x in (start, stop, step, iteration) if (each := exact.bounds_of(x))]
    if len(known) < 4 or not isinstance(data[1], Exact):
        item = progression(start, step, iteration)
        is_ragged = len(known) == 4 and isinstance(data[0], Exact) and isinstance(data[2], Exact)
        if is_ragged and known[2].low > 0 and (sums := item.data.bounds):
            # In `range(i, n)`, the latest start and the most iterations never come together.
            item.data.bounds = Interval(sums.low, max(sums.low, min(sums.high, known[1].high - 1)))
        return item
    item = exact.step(lambda start, step, n: start + step * n, *data, bounds=intervals.union(*known[:2]))
    return Value(item, Kind.PYTHON)


def progression(start: Any, step: Any, iteration: Any) -> Any:
    offset = iteration if type(step) is int and step == 1 else iteration * step
    return offset if type(start) is int and start == 0 else offset + start


def is_static(length: Any) -> bool:
    return type(length) is int or isinstance(values.data_of(length), Exact)
