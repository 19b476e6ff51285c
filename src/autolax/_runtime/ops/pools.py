"""Lists that are items of a buffer, and differ in length or are changed in place, as in `groups[key].append(x)`.

Such a list cannot be spread over columns. Its items go into a *pool*, which all the lists of one container share, and
the buffer keeps its number there. A copy of the buffer copies the numbers, and so holds the same lists, as in Python.
`references` has the operations. A *record* that is changed in place, such as an object, a dict or an array, gets one
slot of a pool in the same way, and `pooled_records` has its operations.

Every staged block has to carry the pools, so they are made when a trace begins, if an earlier trace has asked.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, NamedTuple

from autolax._errors import ConversionError, current_site
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.context import CallState, here
from autolax._runtime.core.nodes import Children
from autolax._runtime.core.retrace import POOLED_LISTS, JoinSite, OptionalRetrace, RetraceHints, Retry
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap.snapshots import Recording
from autolax._runtime.values import markers, values
from autolax._runtime.values.markers import Packed

ANY_POOL = -1
"""In a layout, for lists that have not been moved yet."""
THE_POOL = object()
"""In a template, for the pool of whichever buffer has it."""
_MOST_POOLS = 8
_HINTS = [each.join for each in POOLED_LISTS]
_MANY_LENGTHS = 3


class Pool(nodes.Shared):
    """`headers` says for each list where it starts in `slots`, how long it is, and how much room it has."""

    __slots__ = ("_finished", "headers", "index", "slots")
    reference: ClassVar[Any]
    record: ClassVar[Any]
    """The stand-ins for one of its lists, and for one of its records."""

    def __init__(self, index: int, headers: list[Any], slots: list[Any]) -> None:
        self.index, self.headers, self.slots = index, headers, slots
        self._finished: dict[int, list[Any]] = {}

    def take_apart(self) -> tuple[Hashable, Children]:
        return self.index, (self.headers, self.slots)

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(aux, *children)

    def list_at(self, number: Any) -> Any:
        """A stand-in while tracing, and the real list once the arrays have been computed."""
        if here.scope.root.staging:
            return Pool.reference(self, number)
        if (number := int(number)) not in self._finished:
            # A variant that an item does not hold is built too, from a number that means nothing.
            start, length, _ = self.headers[number] if number < len(self.headers) else (0, 0, 0)
            self._finished[number] = [slot.item for slot in self.slots[start : start + length]]
        return self._finished[number]

    def record_at(self, number: Any) -> Any:
        if here.scope.root.staging:
            return Pool.record(self, number)
        return self.slots[int(number)].record if number < len(self.slots) else None


class Fields(NamedTuple):
    """A slot that has a record, which is spread over columns there."""

    record: Any


class StoredRecord(nodes.Bundle):
    """A record in an item. Its children are `THE_POOL` and its number."""

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(*children) if children[0] is THE_POOL else children[0].record_at(children[1])


class Stored(nodes.Bundle):
    """A list in an item. Its children are `THE_POOL` and its number."""

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(*children) if children[0] is THE_POOL else children[0].list_at(children[1])


class Forward(Packed):
    """Fills a real list that has been moved to a pool, so that its other names follow."""

    __slots__ = ("number", "pool")
    _description = "a list in a container whose size is traced"

    def __init__(self, pool: Pool, number: Any) -> None:
        self.pool, self.number = pool, number
        markers.announce()

    def take_apart(self) -> tuple[Hashable, Children]:
        return self.pool.index, (self.pool, self.number)

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(*children)

    def stand_in_for(self, container: Any) -> StandIn:
        if len(container) > 1:  # Code that is not converted has added to it.
            raise refusal(Use.FOR_UNCONVERTED)
        return self.pool.list_at(self.number)  # type: ignore[no-any-return]

    def items(self) -> list[Any]:
        return self.pool.list_at(self.number)  # type: ignore[no-any-return]

    def _refusal(self, use: Use) -> BaseException:
        return refusal(use)

    def __deepcopy__(self, memo: object) -> Any:
        raise refusal(Use.FOR_A_LIBRARY)


def refusal(use: Use) -> ConversionError:
    return ConversionError(
        f"{Forward._description} is {use.clause}",
        "Loop over it, index it, or make a `list` of it first. Under a JAX transformation, return arrays of fixed size.",
    )


class _Pools(CallState, list[Pool]):
    """Those of the outermost call."""


def begin_trace() -> None:
    if here.scope.parent is None and not RetraceHints.current().apart.isdisjoint(_HINTS):
        _Pools.current().extend(Pool(n, [], []) for n in range(_MOST_POOLS))
        Recording.current().shared.append(tuple(_Pools.current()))


def are_in_use() -> bool:
    return bool(_Pools.current())


def pool_at(index: int) -> Pool:
    return _Pools.of(here.scope.outermost)[index]


def slots_per_item(container: object) -> int:
    """How much room to expect for each iteration. A pool has spare room, and a loop over edges adds two items."""
    return 8 if any(container is pool.slots for pool in _Pools.current()) else 1


def join_site(length: int) -> JoinSite:
    """What a refusal blames, so that the next trace has the lists of this length in pools."""
    return POOLED_LISTS[min(length, len(POOLED_LISTS) - 1)]


def ask_for(lengths: Sequence[int]) -> None:
    """Start again with the lists of these lengths in pools, unless that has been tried."""
    _ask_for(list(map(join_site, lengths)))


def ask_for_records() -> None:
    """Start again with the short lists that are in pools as records, whose length is static."""
    lengths = (n for n, hint in enumerate(_HINTS) if hint in RetraceHints.current().apart)
    _ask_for([site for length in lengths for site in sites_for_a_record([None] * length)])


def _ask_for(sites: list[JoinSite]) -> None:
    request = OptionalRetrace("", "", None, sites)
    if RetraceHints.current().would_keep_apart(request):
        raise request


def is_pooled(item: Any) -> bool:
    """Whether an item is a list that a buffer keeps by its number. Any other, such as `[row, column]`, is a record."""
    if type(item) is not list:
        return type(item) is Pool.reference
    length = 0 if markers.is_open(item) else len(item)
    if not are_in_use():
        ask_for([] if length else [0])
        return False
    hints = RetraceHints.current().apart.intersection(_HINTS)
    return length < 2 or join_site(length).join in hints or len(hints) >= _MANY_LENGTHS


def is_an_instance(obj: object) -> bool:
    """Whether it is a plain object, whose methods can be run on a stand-in."""
    cls: type = type(obj)
    is_plain = cls.__bases__ == (object,) and {"__setattr__", "__getattr__"}.isdisjoint(vars(cls))
    return cls is types.SimpleNamespace or (is_plain and type(handlers.handler_of(obj)) is handlers.Instance)


def sites_for_a_record(obj: Any) -> list[JoinSite]:
    """What a refusal blames, so that the next trace has objects like this one in pools. Empty if it cannot."""
    if is_an_instance(obj):
        kind = type(obj).__qualname__
    elif type(obj) in (dict, list) and len(obj) > (type(obj) is list) and not markers.is_open(obj):
        kind = repr(tuple(obj) if type(obj) is dict else len(obj))
    elif values.has_axes(obj) and obj.kind is values.Kind.NUMPY:
        kind = f"shape {obj.shape}"
    else:
        return []
    return [JoinSite((None, f"records of {kind}")), join_site(0)]


def is_record(item: Any) -> bool:
    """Whether an item is an object that a buffer keeps by the number of its slot."""
    if not are_in_use() or type(item := values.boxed(item)) is Pool.record:
        return type(item) is Pool.record
    return any(site.join in RetraceHints.current().apart for site in sites_for_a_record(item)[:1])


def reference_of(item: Any) -> Any:
    """The stand-in for a list that is in a pool already, or None."""
    found = markers.contents_of(item)
    return found if type(found) is Pool.reference else None


def assigned(key: Hashable) -> int:
    """The pool for a new container on this line, whose items are of the kind `key`."""
    indices = RetraceHints.current().pools
    if (key := (current_site(), key)) not in indices:
        indices[key] = next(n for n in itertools.count() if n not in indices.values())
    if indices[key] >= _MOST_POOLS:
        raise ConversionError(
            f"this is past the limit of {_MOST_POOLS} containers of traced size that hold lists",
            "Keep one flat list of tuples in place of some of them.",
        )
    return indices[key]


def union(a: int | None, b: int | None) -> int | None:
    """The pool of a container that gets lists from both. If they are two, the call starts again with one for both."""
    if a is None or b is None:
        return b if a is None else a
    if a != b and ANY_POOL not in (a, b):
        indices = RetraceHints.current().pools
        indices.update({key: a for key, index in indices.items() if index == b})
        raise Retry
    return max(a, b)


def holding(pool: Pool | None) -> Callable[[Any], Any]:
    """For a reconstructor, what becomes of the static parts of a template."""
    return lambda obj: pool if obj is THE_POOL else obj
