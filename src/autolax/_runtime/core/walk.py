"""The one walk over objects. Whatever needs to know what an object leads to goes through here."""

from __future__ import annotations

import gc
import operator
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from autolax._runtime.core import shapes, structure
from autolax._runtime.core.structure import ATOMS, UNNAMED, Shape, Snapshot


class Walker:
    """Visits each object that the roots lead to, once. A subclass records it, and says what else it leads to.

    It keeps its own stack, because a linked list can be deeper than Python's recursion allows.
    """

    def __init__(self) -> None:
        self.seen: dict[int, Any] = {}

    def walk(self, roots: Iterable[object], name: str = UNNAMED) -> None:
        seen = self.seen
        self._pending: list[tuple[Any, Snapshot | None, int | str]] = [(root, None, name) for root in roots]
        while self._pending:
            obj, holder, key = self._pending.pop()
            if type(obj) in ATOMS or id(obj) in seen or self.stops_at(obj):
                continue
            seen[id(obj)] = obj
            if (shape := self.shape_of(obj)) is None:
                self.follow(self.visit_opaque(obj), holder, key)
                continue
            snapshot = Snapshot(
                obj, shape, *shape.open(obj), holder, obj.__name__ if isinstance(obj, type) else key
            )
            self.visit(snapshot)
            if not ATOMS.issuperset(map(type, snapshot.parts)):
                self._pending += [(part, snapshot, i) for i, part in enumerate(snapshot.parts)]

    def follow(
        self, objects: Iterable[object], holder: Snapshot | None = None, key: int | str = UNNAMED
    ) -> None:
        """Visit `objects` too. `holder` and `key` give them their names in messages."""
        self._pending += [(obj, holder, key) for obj in objects]

    def stops_at(self, obj: object) -> bool:
        """Whether to pass `obj` by, and leave it out of `seen`."""
        return False

    def shape_of(self, obj: object) -> Shape | None:
        return None if type(obj) is types.FunctionType else shapes.shape_of(obj)

    def visit(self, snapshot: Snapshot) -> None:
        """An object that comes apart. Its parts are visited next."""
        obj = snapshot.obj
        if isinstance(obj, (dict, set)) and not ATOMS.issuperset(map(type, obj)):
            self.follow(obj)
        elif isinstance(obj, BaseException):
            self.follow([vars(obj)], snapshot.holder, snapshot.key)

    def visit_opaque(self, obj: Any) -> Iterable[object]:
        """An object that is taken whole. Gives what it leads to."""
        if isinstance(obj, weakref.ref):
            return [obj()]
        if isinstance(obj, types.MappingProxyType):
            return gc.get_referents(obj)
        return obj if isinstance(obj, (tuple, frozenset)) else ()


def leaves(obj: Any, through: type | tuple[type, ...]) -> list[Any]:
    """What is at the bottom of nested containers of the classes `through`, in order and with repeats."""
    if not isinstance(obj, through):
        return [obj]
    items: Any = obj
    parts = structure.segments(items) if isinstance(items, (list, tuple)) else items
    return [leaf for part in parts for leaf in leaves(part, through)]


def mapped(obj: Any, shape: Shape, function: Callable[[Any], Any]) -> Any:
    """A copy of `obj` with `function` of each of its parts, or `obj` itself if they are all as they were."""
    layout, parts = shape.open(obj)
    new = list(map(function, parts))
    return obj if all(map(operator.is_, new, parts)) else shape.build(type(obj), layout, new)
