"""The stand-in for a `range` with a traced bound, and the arithmetic that it shares with `range`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator
from typing import Any

import jax

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core import dispatch
from autolax._runtime.core.context import Unroll, here
from autolax._runtime.core.nodes import Children, Composite
from autolax._runtime.core.stand_in import Flag, Indexed, StandIn, Use
from autolax._runtime.staging.conditions import truth
from autolax._runtime.values import exact, linear, logic, values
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
        span = self.stop if type(self.start) is int and self.start == 0 else self.stop - self.start
        if type(self.step) is int and self.step == 1:
            count = span
        elif type(self.step) is int and self.step == -1 and is_static(span):
            count = -span  # Unlike a quotient by a negative number, this has known bounds.
        else:
            # Dividing each bound first keeps a span of over 31 bits from overflowing.
            (a, r), (b, s) = divmod(self.stop, self.step), divmod(self.start, self.step)
            is_exact = not any(values.is_on_device(x) for x in (self.start, self.stop, self.step))
            count = -(-span // self.step) if is_exact else a - b - (s - r) // self.step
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
    data = [values.data_of(x) for x in (start, step, iteration)]
    known = [bounds for x in (start, stop, step, iteration) if (bounds := exact.bounds_of(x))]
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
