"""Markers that sit in a real list, dict or set in place of items that do not exist one by one while tracing.

The container keeps its identity, so every alias sees the marker. Code that autolax does not see meets a
stand-in that refuses every use.
"""

from __future__ import annotations

import collections
import gc
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import nodes
from autolax._runtime.core.context import OUTSIDE, CallState, ScopeState, Signal, Unroll, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Children, Composite, Marker
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.values.choices import Choice

_VIEWS = {
    type(getattr(mapping, name)()): name
    for mapping in (dict[Any, Any](), collections.OrderedDict[Any, Any]())
    for name in ("keys", "values", "items")
}
_CONTAINERS = (list, collections.OrderedDict, dict, set, collections.deque)
_LONG, _MOST_KEPT = 256, 64


class _PlainLists(ScopeState, dict[int, tuple[Sequence[Any], int]]):
    """By id, the long lists that held no marker when they were last searched, and their length then."""


def announce() -> None:
    """A marker has been made, so any container may come to hold one."""
    here.scope.root.has_markers = here.scope is not OUTSIDE
    for scope in here.scope.lineage():
        _PlainLists.of(scope).clear()


def markers_in(items: Sequence[Any]) -> list[Any]:
    """The markers of a list or tuple, with each span once.

    Each use of a list asks, so a loop that runs in Python would take quadratic time if all of it were searched each
    time. An older marker can only be copied to the end of a list, or replace all of it.
    """
    plain = _PlainLists.current()
    searched = min(plain.pop(id(items), ((), 0))[1], len(items))
    unsure = (*items[:1], *items[searched - 1 :]) if searched else items
    if not nodes.ATOMS.issuperset(map(type, unsure)) and any(isinstance(x, Marker) for x in unsure):
        return [x for x in nodes.segments(items) if isinstance(x, Marker)]
    if len(items) > _LONG:
        plain[id(items)] = items, len(items)
    if len(plain) > _MOST_KEPT:  # They are kept alive, since another list could get the id.
        del plain[next(iter(plain))]
    return []


class CannotStack(Unroll):
    """A loop does more with a list than add to it, so the items cannot be outputs of the loop."""


class Unsettled(Marker, Composite):
    """The items of a container whose length or keys differ between paths: a choice of containers."""

    __slots__ = ("choice",)

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
        announce()

    def take_apart(self) -> tuple[Hashable, Children]:
        return None, [self.choice]

    def _refusal(self, use: Use) -> BaseException:
        return self.choice._refusal(use)

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


class Packed(Marker, Composite):
    """Items that are kept in arrays, because their number is traced. It is the only item of its container.

    A dict has it as the value of `PACKED_KEY`. A list may have others after it, until it is next used.
    """

    __slots__ = ()

    def stand_in_for(self, container: Any) -> StandIn:
        """What operations get in place of the container."""
        raise NotImplementedError

    def items(self) -> list[Any]:
        """The real items, or a dict's pairs, once the arrays have been computed."""
        raise NotImplementedError

    def __hash__(self) -> int:
        return id(self)

    def __eq__(self, other: object) -> bool:
        return self is other


class _PackedKey(Marker):
    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(f"a dict whose keys are traced is {use.clause}", "Loop over its items.")

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        return self

    __hash__, __eq__ = object.__hash__, object.__eq__

    def __deepcopy__(self, memo: object) -> _PackedKey:
        return self


PACKED_KEY = _PackedKey()


def packed_in(obj: object) -> Packed | None:
    if not here.scope.root.has_markers or not isinstance(obj, _CONTAINERS):
        return None
    if isinstance(obj, dict):
        return dict.get(obj, PACKED_KEY)
    items = markers_in(obj) if type(obj) is list else _base_of(obj).__iter__(obj)
    return next((item for item in items if isinstance(item, Packed)), None)


def behind(x: Any) -> Any:
    """The dict that `x` is a view of, or else `x`. A view is as open as its dict."""
    return next(each for each in gc.get_referents(x) if isinstance(each, dict)) if type(x) in _VIEWS else x


def contents_of(x: Any) -> Any:
    """The stand-in for the contents of a packed container, or for a view of them. Anything else is left as it is."""
    if type(x) in _VIEWS and (contents := contents_of(mapping := behind(x))) is not mapping:
        return getattr(contents, _VIEWS[type(x)])()
    return x if (packed := packed_in(x)) is None or is_unsettled(x) else packed.stand_in_for(x)


def _base_of(obj: object) -> Any:
    """The builtin class of a container. A subclass's own methods must not see a marker."""
    return next((base for base in _CONTAINERS if isinstance(obj, base)), None)


def refill(obj: Any, items: Sequence[Any]) -> None:
    """Replace the items of a container, or the pairs of a dict."""
    base = _base_of(obj)
    base.clear(obj)
    for item in items:
        base.__setitem__(obj, *item) if isinstance(obj, dict) else getattr(base, "append", set.add)(obj, item)


def unsettle(obj: Any, choice: Choice) -> None:
    """Replace the items of `obj` with a marker that holds a choice of containers. `settle` puts one back."""
    marker = Unsettled(choice)
    if _base_of(obj) is None:
        raise choice._refusal(Use.OBJECT)
    refill(obj, [(marker, marker) if isinstance(obj, dict) else marker])


def _marker_in(obj: object) -> Unsettled | None:
    if not here.scope.root.has_markers or not isinstance(obj, _CONTAINERS):
        return None
    items = markers_in(obj) if type(obj) is list else obj
    return next((item for item in items if type(item) is Unsettled), None)


def is_unsettled(obj: object) -> bool:
    return _marker_in(obj) is not None


def alternatives(obj: Any) -> Choice | None:
    """The whole contents of `obj` as a choice of containers, if they are unsettled."""
    if (marker := _marker_in(obj)) is None:
        return None
    if len(obj) == 1:
        return marker.choice
    if type(obj) is not list:
        raise marker._refusal(Use.OPERAND)
    at = next(i for i, item in enumerate(obj) if item is marker)
    options = [(flag, obj[:at] + items + obj[at + 1 :]) for flag, items in marker.choice.options]
    return Choice(options, marker.choice.conflict)


def as_choice(x: object) -> Choice | None:
    """`x` if it is a choice, and its alternatives if it is an unsettled container."""
    return x if type(x) is Choice else alternatives(behind(x))


def is_open(x: object) -> bool:
    """Whether `x` is a choice, or a container whose length or keys are one or are traced."""
    if type(x) is Choice or not here.scope.root.has_markers:
        return type(x) is Choice
    x = behind(x)
    return is_unsettled(x) or packed_in(x) is not None


def settle(obj: object, option: object) -> None:
    handler = handler_of(obj)
    assert handler is not None
    handler.fill(obj, *handler.open(option))


class EarlierItems(Marker):
    """The items that earlier iterations of a staged loop have added to a list, but for the last few."""

    __slots__ = ("length", "owner")

    def __init__(self, length: Any, owner: Any) -> None:
        self.length, self.owner = length, owner
        announce()

    def _refusal(self, use: Use) -> BaseException:
        return CannotStack("it reads a list that it is building")


class ReadsBack(Signal):
    """The body of a staged loop reads the last `depth` items of a list that it appends to."""

    def __init__(self, items: list[Any], depth: int, owner: Any) -> None:
        """With no `owner`, the list is not yet known to grow, but an index runs past its end."""
        self.items, self.depth, self.owner = items, depth, owner


class FixedLists(CallState, set[int]):
    """The ids of the lists that were indexed past their end, and turned out not to grow."""


def _earlier_items(items: Sequence[object]) -> list[EarlierItems]:
    return [item for item in markers_in(items) if type(item) is EarlierItems]


def is_growing(items: Sequence[object]) -> bool:
    return here.scope.root.has_markers and bool(_earlier_items(items))


def last_earlier_items(items: Sequence[object]) -> EarlierItems:
    return _earlier_items(items)[-1]


def length(items: Sequence[object]) -> Any:
    total: Any = len(items)
    for marker in _earlier_items(items) if here.scope.root.has_markers else ():
        if marker.length is None:
            raise marker._refusal(Use.SEQUENCE)
        total = total + marker.length - 1
    return total


def has_span(items: Any) -> bool:
    is_sequence = type(items) in (list, tuple)
    return is_sequence and here.scope.root.has_markers and nodes.has_span(markers_in(items))


def is_stacked(items: Any) -> bool:
    """Whether this is a list or tuple that a staged loop has built, and is no longer adding to."""
    return has_span(items) and not is_growing(items)


def spelled_out(items: Any) -> Any:
    """`items` with a real item in every place, for code that will look at them itself."""
    if not here.scope.root.has_markers or type(items) not in (list, tuple):
        return items
    if (packed := packed_in(items)) is not None:
        raise packed._refusal(Use.SEQUENCE)
    if is_growing(items):
        raise last_earlier_items(items)._refusal(Use.SEQUENCE)
    if not has_span(items):
        return items
    whole = nodes.expanded(nodes.segments(items), lambda span: span.items())
    if type(items) is tuple:
        return tuple(whole)
    items[:] = whole
    return items
