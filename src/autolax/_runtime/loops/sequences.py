"""What a `for` loop can be staged over: anything with a length and an item for each trip."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, MappingView
from dataclasses import dataclass, replace
from typing import Any

import jax

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.core.context import Unroll, here
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.core.structure import Composite, Parts
from autolax._runtime.heap import aliases, hidden_state
from autolax._runtime.loops import hints
from autolax._runtime.ops import access, arithmetic, masks, selecting
from autolax._runtime.values import choices, exact, markers, values

SHORT = 8
"""A static loop of at most this many trips runs in Python."""
SHORT_LIST = 32
_ROWS = "these rows"


@dataclass(frozen=True)
class Indexed:
    length: Any
    """An int, a symbolic dimension, a traced int, or None if it never ends."""
    item: Callable[[Any], Any]
    reach: tuple[Any, ...] = ()
    worth_staging: bool = True

    def reaches(self) -> Any:
        return self.reach

    def after(self, skipped: int) -> Indexed:
        length = self.length if self.length is None else self.length - skipped
        return replace(self, length=length, item=lambda trip: self.item(trip + skipped)) if skipped else self


class Range(StandIn, Composite):
    """A `range` with a traced bound."""

    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def take_apart(self) -> tuple[Hashable, Parts]:
        return None, (self.start, self.stop, self.step)

    @classmethod
    def put_together(cls, layout: Any, parts: Parts) -> Any:
        return cls(*parts)

    @property
    def length(self) -> Any:
        span = arithmetic.difference(self.stop, self.start)
        if span is not None and type(self.step) is int:
            return len(range(0, span, self.step))
        span = self.stop if type(self.start) is int and self.start == 0 else self.stop - self.start
        if type(self.step) is int and self.step == 1:
            count = span
        elif type(self.step) is int and self.step == -1 and is_on_host(span):
            count = -span  # Unlike a quotient by a negative number, this has known bounds.
        else:
            # Dividing each bound first keeps a span of over 31 bits from overflowing.
            (a, r), (b, s) = divmod(self.stop, self.step), divmod(self.start, self.step)
            is_exact = not any(
                type(x) is values.Value and not x.is_host for x in (self.start, self.stop, self.step)
            )
            count = -(-span // self.step) if is_exact else a - b - (s - r) // self.step
        return (
            jax.core.max_dim(count, 0)
            if jax.export.is_symbolic_dim(count)
            else rt.builtin_twins.max_(count, 0)
        )

    def _refusal(self, use: str) -> BaseException:
        return _unknown_length(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[Any]:
        return _trips(indexed(self))  # type: ignore[arg-type]


def _unknown_length(*bounds: Any) -> BaseException:
    if all(bound.is_host for bound in bounds if type(bound) is values.Value):
        return Unroll("the length of a sequence depends on its index")
    return ConversionError(
        "a sequence whose length is traced is used outside a `for` loop",
        "Loop over it directly, or use `jnp.arange` of the largest length and a mask. A generator cannot yield "
        "in a loop whose length is traced.",
    )


def _trips(source: Indexed) -> Iterator[Any]:
    if source.length is not None and type(source.length) is not int:
        raise _unknown_length(source.length)
    return map(source.item, itertools.count() if source.length is None else range(source.length))


class Rows:
    """The iterator of `zip`, `enumerate` and their kin, where a loop over it could be staged."""

    def __init__(self, source: Indexed, options: hints.Options) -> None:
        self.source, self.options, self.position = source, options, 0
        self._lengths = [(part, len(part)) for part in source.reach if type(part) is list]
        self._maker = aliases.Maker(aliases.this_merge(_ROWS) if self._lengths else None)

    def remaining(self) -> Indexed:
        if any(len(items) != length for items, length in self._lengths):
            raise aliases.Unreadable(
                "a list changes its length while `zip`, `enumerate` or `map` runs over it",
                "Loop over a copy, or write a `while` loop with an index.",
                None,
                [self._maker],
            )
        return self.source.after(self.position)

    def reaches(self) -> Any:
        return self.source

    def __iter__(self) -> Rows:
        return self

    def __next__(self) -> Any:
        aliases.will_read(self)
        hidden_state.check_not_hidden(self)
        item = next(_trips(self.remaining()))
        self.position += 1
        return item


def indexed(iterable: Any) -> Indexed | None:
    """`iterable` as a source of trips, if it can be one."""
    iterable = values.boxed(iterable)
    kind = type(iterable)
    if kind is range or kind is Range:
        start, step = iterable.start, iterable.step
        length = iterable.length if kind is Range else max(0, -((start - iterable.stop) // step))
        return Indexed(length, functools.partial(_item_of_range, start, iterable.stop, step), (iterable,))
    if kind is values.Value and iterable.shape:
        return Indexed(iterable.shape[0], iterable.__getitem__, (iterable,))
    if kind is masks.Masked:
        return Indexed(*selecting.rows(iterable))
    if kind is Rows:
        return iterable.remaining()  # type: ignore[no-any-return]
    if kind is list and aliases.is_kept_apart(_ROWS):
        return None  # It changes its length in the meantime.
    if kind in (list, tuple) and not choices.is_open(iterable) and not markers.is_growing(iterable):
        is_long = markers.has_stretch(iterable) or (len(iterable) > SHORT_LIST and _are_alike(iterable))
        return Indexed(len(iterable), lambda trip: access.get_item(iterable, trip), (iterable,), is_long)
    return None


def _item_of_range(start: Any, stop: Any, step: Any, trip: Any) -> Any:
    """It lies between the ends, although the most trips times the longest step may not fit in 32 bits."""
    data = [values.data_of(x) for x in (start, step, trip)]
    known = [bounds for x in (start, stop, step, trip) if (bounds := exact.bounds_of(values.data_of(x)))]
    if len(known) < 4 or not isinstance(data[1], exact.Exact):
        item = affine(start, step, trip)
        is_ragged = len(known) == 4 and isinstance(data[0], exact.Exact) and isinstance(data[2], exact.Exact)
        if is_ragged and known[2][0] > 0 and (sums := item.data.bounds):
            # In `range(i, n)`, the latest start and the most trips never come together.
            item.data.bounds = sums[0], max(sums[0], min(sums[1], known[1][1] - 1))
        return item
    ends = *known[0], *known[1]
    item = exact.step(lambda start, step, trip: start + step * trip, *data, bounds=(min(ends), max(ends)))
    return values.Value(item, values.Kind.PYTHON)


def affine(start: Any, step: Any, trip: Any) -> Any:
    offset = trip if type(step) is int and step == 1 else trip * step
    return offset if type(start) is int and start == 0 else offset + start


def _are_alike(items: Any) -> bool:
    return all(
        type(x) is values.Value or type(x) is tuple or values.is_number(x) or values.is_array(x)
        for x in items
    )


def iterate(iterable: Any) -> Iterator[Any]:
    """`iter(iterable)`, with boxed items."""
    if here.scope.root.is_plain:
        return iter(iterable)  # type: ignore[no-any-return]
    if type(iterable) is choices.Choice:
        return iter(choices.resolve(lambda x: tuple(iterate(x)), iterable))  # type: ignore[no-any-return]
    if choices.is_open(iterable):
        raise markers.alternatives(iterable)._refusal("a sequence")  # type: ignore[union-attr]
    aliases.will_read(iterable)
    if isinstance(iterable, MappingView):
        aliases.will_read_within(iterable)
    hidden_state.check_not_hidden(iterable)
    method = rt.calls.special_method(iterable, "__iter__")
    iterator = method() if method else iter(markers.spelled_out(values.boxed(iterable)))
    if not method and isinstance(iterable, (list, dict, set, collections.deque)) and here.scope.root.staging:
        return _Live(iterable, iterator)
    advance = rt.calls.special_method(iterator, "__next__")
    return map(values.boxed, iter(functools.partial(_next_item, advance), _NEVER) if advance else iterator)


class _Live:
    """The iterator of a container, which a traced branch may unsettle in the meantime."""

    def __init__(self, container: Any, iterator: Iterator[Any]) -> None:
        self.container, self.iterator, self.size = container, iterator, len(container)

    def reaches(self) -> Any:
        return self.container

    def __iter__(self) -> _Live:
        return self

    def __next__(self) -> Any:
        size = len(self.container)
        if (size != self.size or size == 1) and (choice := markers.alternatives(self.container)) is not None:
            raise choice._refusal("a sequence")
        self.size = size
        return values.boxed(next(self.iterator))


def _next_item(advance: Callable[[], Any]) -> Any:
    failures = here.scope.failures
    count, item = len(failures), advance()
    if any(isinstance(failure.error, StopIteration) for failure in failures[count:]):
        raise ConversionError(
            "this iterator ends on a traced condition",
            "Write a `while` loop with that condition as its test.",
        )
    return item


_NEVER = object()


# The builtins that make sequences


def hand_over(iterator: Any) -> None:
    """Staged code takes over this iterator, and its own position no longer means anything."""
    aliases.will_read(iterator)
    aliases.identity_of(iterator).spoil(aliases.Refusal(
        "this iterator is used again after a loop that was staged or left on a traced condition",
        "Index an array in place of the iterator, or make a `list` of it first.",
    ))  # fmt: skip


def is_on_host(length: Any) -> bool:
    return type(length) is int or isinstance(values.data_of(length), exact.Exact)
