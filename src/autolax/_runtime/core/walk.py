"""The one walk over objects. Whatever needs to know what an object leads to goes through here."""

from __future__ import annotations

import gc
import operator
import types
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from autolax._runtime.core import nodes
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, UNNAMED, NodeHandler, ObjectSnapshot


class Walker:
    """Visits each object that the roots lead to, once. A subclass records it, and says what else it leads to.

    It keeps its own stack, because a linked list can be deeper than Python's recursion allows.
    """

    def __init__(self) -> None:
        self.seen: dict[int, Any] = {}
        self._pending: list[tuple[Any, ObjectSnapshot | None, int | str]] = []

    def walk(self, roots: Iterable[object], name: str = UNNAMED) -> None:
        seen = self.seen
        self.follow(roots, None, name)
        while self._pending:
            obj, holder, key = self._pending.pop()
            if type(obj) in ATOMS or id(obj) in seen or self.stops_at(obj):
                continue
            seen[id(obj)] = obj
            if (handler := self.handler_of(obj)) is None:
                self.follow(self.visit_opaque(obj), holder, key)
                continue
            key = obj.__name__ if isinstance(obj, type) else key
            snapshot = ObjectSnapshot(obj, handler, *handler.open(obj), holder, key)
            self.visit(snapshot)
            if not ATOMS.issuperset(map(type, snapshot.children)):
                self._pending += [(child, snapshot, i) for i, child in enumerate(snapshot.children)]

    def follow(
        self, objects: Iterable[object], holder: ObjectSnapshot | None = None, key: int | str = UNNAMED
    ) -> None:
        """Visit `objects` too. `holder` and `key` give them their names in messages."""
        self._pending += [(obj, holder, key) for obj in objects]

    def stops_at(self, obj: object) -> bool:
        """Whether to pass `obj` by, and leave it out of `seen`."""
        return False

    def handler_of(self, obj: object) -> NodeHandler | None:
        return None if type(obj) is types.FunctionType else handler_of(obj)

    def visit(self, snapshot: ObjectSnapshot) -> None:
        """Called for an object that has a node handler. Its children are visited next."""
        obj = snapshot.obj
        if isinstance(obj, (dict, set)) and not ATOMS.issuperset(map(type, obj)):
            self.follow(obj)
        elif isinstance(obj, BaseException):
            self.follow([vars(obj)], snapshot.holder, snapshot.key)

    def visit_opaque(self, obj: object) -> Iterable[object]:
        """Called for an object that has no node handler. Gives the objects to visit next."""
        if isinstance(obj, weakref.ref):
            return [obj()]
        if isinstance(obj, types.MappingProxyType):
            return gc.get_referents(obj)
        return obj if isinstance(obj, (tuple, frozenset)) else ()


def leaves(obj: object, through: type | tuple[type, ...]) -> list[Any]:
    """What is at the bottom of nested containers of the classes `through`, in order and with repeats."""
    if not isinstance(obj, through):
        return [obj]
    items: Any = obj
    children = nodes.segments(items) if isinstance(items, (list, tuple)) else items
    return [leaf for child in children for leaf in leaves(child, through)]


def mapped(obj: object, handler: NodeHandler, function: Callable[[Any], Any]) -> Any:
    """A copy of `obj` with `function` of each of its children, or `obj` itself if they are all as they were."""
    aux, children = handler.open(obj)
    new = list(map(function, children))
    return obj if all(map(operator.is_, new, children)) else handler.build(type(obj), aux, new)
