"""What a `for` loop can be staged over: anything with a length and an item for each iteration."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from autolax._runtime.core.retrace import InvalidatedRead, JoinSite, Refusal
from autolax._runtime.core.stand_in import Indexed, Referrer, StandIn
from autolax._runtime.heap import aliases, opaque
from autolax._runtime.loops import loop_options
from autolax._runtime.ops import access, grids, groups, iterables, ranges
from autolax._runtime.values import markers, values
from autolax._runtime.values.markers import is_open

SHORT = 8
"""A static loop of at most this many iterations runs in Python."""
SHORT_LIST = 32
_ROWS = "these rows"


class Rows(Referrer):
    """The iterator of `zip`, `enumerate` and their kin, where a loop over it could be staged."""

    def __init__(self, source: Indexed, options: loop_options.Options) -> None:
        self.source, self.options, self.position = source, options, 0
        self._lengths = [(each, len(each)) for each in source.reach if type(each) is list]
        self._join_site = JoinSite(aliases.this_join(_ROWS) if self._lengths else None)

    def remaining(self) -> Indexed:
        if any(len(items) != length for items, length in self._lengths):
            raise InvalidatedRead(
                "a list changes its length while `zip`, `enumerate` or `map` runs over it",
                "Loop over a copy, or write a `while` loop with an index.",
                None,
                [self._join_site],
            )
        return self.source.after(self.position)

    def reaches(self) -> object:
        return self.source

    def __iter__(self) -> Rows:
        return self

    def __next__(self) -> Any:
        aliases.will_read(self)
        opaque.check_not_hidden(self)
        item = next(ranges.iterations(self.remaining()))
        self.position += 1
        return item


def indexed(iterable: object) -> Indexed | None:
    """`iterable` as a source of iterations, if it can be one."""
    iterable = markers.contents_of(values.boxed(iterable))
    kind = type(iterable)
    if isinstance(iterable, StandIn):
        return iterable._indexed()
    if kind is range:
        return ranges.indexed(iterable)
    if type(iterable) is Rows:
        return iterable.remaining()
    if kind is list and aliases.is_kept_apart(_ROWS):
        return None  # It changes its length in the meantime.
    if kind in (list, tuple) and not is_open(iterable) and not markers.is_growing(iterable):
        is_long = markers.has_span(iterable) or (len(iterable) > SHORT_LIST and _are_alike(iterable))
        length = len(iterable)
        return Indexed(length, functools.partial(_item, iterable, length), (iterable,), is_long)
    return None


def _item(items: Any, length: int, index: Any) -> Any:
    if is_open(items) and not (type(now := iterables.len_(items)) is int and now == length):
        raise iterables.resized(items)
    return access.get_item(items, index)


def _are_alike(items: Iterable[object]) -> bool:
    """Dicts, such as the layers of a network, are left out: stacking them compiles more slowly than unrolling."""
    return (
        grids.is_grid(items)
        or groups.is_grouped(items)
        or all(type(x) is tuple or values.is_numeric(x) or values.is_array(x) for x in items)
    )


def hand_over(iterator: object) -> None:
    """Make an iterator unreadable, because staged code has consumed an unknown number of its items."""
    aliases.will_read(iterator)
    problem = "this iterator is used again after a loop that was staged or left on a traced condition"
    fix = "Index an array in place of the iterator, or make a `list` of it first."
    aliases.invalidate(aliases.identity_of(iterator), Refusal(problem, fix))
