"""Take an object apart into aux data and children, as JAX does a pytree, and put it together again.

The heap snapshot, the join and the call boundary see every container and object through these few functions.
"""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from autolax._errors import variable_holding
from autolax._runtime.core.stand_in import UNBOUND, StandIn, Use

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, types.ModuleType, type(...)})
Children = Sequence[Any]
UNNAMED = "an object"
"""How messages speak of an object that no variable is known to hold."""


class NodeHandler:
    """How one family of objects comes apart. `open` gives hashable aux data (a dict's keys) and the children.

    A mutable object is made by `blank` and then `fill`, so that it can hold itself. Any other is made by `build`.
    """

    mutable = True

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        raise NotImplementedError

    def blank(self, cls: Any, aux: Any) -> Any:
        return cls()

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        raise NotImplementedError

    def build(self, cls: Any, aux: Any, children: Children) -> Any:
        obj = self.blank(cls, aux)
        self.fill(obj, aux, children)
        return obj

    def label(self, aux: object, index: int) -> str:
        """How code would reach a child, such as `[0]` or `.name`, for messages."""
        return f"[{index}]"


class Transparent(NodeHandler):
    """For an immutable node whose children go by the node's own name in messages."""

    mutable = False

    def label(self, aux: Any, index: int) -> str:
        return ""


class Composite:
    """A class of the runtime's own that takes itself apart: its children may be traced, and `aux` is static."""

    __slots__ = ()
    has_identity: ClassVar[bool] = False

    def take_apart(self) -> tuple[Hashable, Children]:
        raise NotImplementedError

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        raise NotImplementedError


class Bundle(Composite):
    """A composite that is nothing but its children."""

    __slots__ = ("children",)

    def __init__(self, *children: Any) -> None:
        self.children = children

    def take_apart(self) -> tuple[Hashable, Children]:
        return None, self.children

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(*children)


class Shared(Composite):
    """Storage that several containers use. Each leads to it, but it is no part of any of them."""

    __slots__ = ()


class Marker(StandIn):
    """Sits in a real container, in place of items that do not exist one by one while tracing."""

    __slots__ = ()


class Span(Marker):
    """Stands for `count` neighbouring items of a list or tuple, and fills each of their places."""

    __slots__ = ()
    count: int = 1

    def rows(self) -> list[Any]:
        """The items, for reading only."""
        raise NotImplementedError

    def items(self) -> list[Any]:
        """The items, as objects that can take its place in the list."""
        raise NotImplementedError

    def sliced(self, part: slice) -> list[Any]:
        """What fills the places of some of the items."""
        raise NotImplementedError


def has_span(items: Sequence[object]) -> bool:
    return any(isinstance(item, Span) for item in items)


def segments(items: Sequence[Any]) -> list[Any]:
    """The items, with each span once: `[a, span, span, span]` gives `[a, span]`."""
    if ATOMS.issuperset(map(type, items)) or (len(items) < 256 and not has_span(items)):
        return list(items)
    found, position = [], 0
    while position < len(items):
        found.append(item := items[position])
        position += item.count if isinstance(item, Span) else 1
        if position > len(items) or items[position - 1] is not item:
            raise item._refusal(Use.SEQUENCE)
    return found


def located(items: Sequence[Any]) -> Iterator[tuple[range, Any]]:
    """Each of the `segments`, with the places that it fills."""
    start = 0
    for segment in segments(items):
        yield range(start, start := start + (segment.count if isinstance(segment, Span) else 1)), segment


def expanded(children: Children, expand: Callable[[Span], list[Any]]) -> list[Any]:
    """`children`, with `expand` of each span in its place."""
    if ATOMS.issuperset(map(type, children)):
        return list(children)
    found: list[Any] = []
    for child in children:
        found += expand(child) if isinstance(child, Span) else [child]
    return found


def spread(children: Children) -> list[Any]:
    """The inverse of `segments`."""
    return expanded(children, lambda span: [span] * span.count)


def typed(key: Any) -> Any:
    """A key under which `1`, `1.0` and `True` differ, as do `0.0` and `-0.0`, and NaN equals itself."""
    kind = type(key)
    if kind is tuple:
        return tuple(map(typed, key))
    return kind, (repr(key) if kind is float or kind is complex else key)


def contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNBOUND


@dataclass(eq=False)
class Global:
    """A global variable, with the interface of a cell."""

    namespace: dict[str, Any]
    name: str

    @property
    def cell_contents(self) -> Any:
        return self.namespace.get(self.name, UNBOUND)

    @cell_contents.setter
    def cell_contents(self, value: object) -> None:
        self.namespace[self.name] = value

    @cell_contents.deleter
    def cell_contents(self) -> None:
        del self.namespace[self.name]


Variable = Global | types.CellType


def key_of(variable: Variable) -> Hashable:
    """Equal for two objects that stand for one variable."""
    return (id(variable.namespace), variable.name) if type(variable) is Global else id(variable)


class Same:
    """Compares and hashes an object by identity, and keeps it alive."""

    __slots__ = ("obj",)

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    def __eq__(self, other: object) -> bool:
        return type(other) is Same and other.obj is self.obj

    def __hash__(self) -> int:
        return id(self.obj)


def on_class(obj: object, name: str, missing: Any = None) -> Any:
    """What the class of `obj` holds under `name`, unbound."""
    return next((vars(cls)[name] for cls in type(obj).__mro__ if name in vars(cls)), missing)


def is_importable(fn: Any) -> bool:
    found: Any = sys.modules.get(fn.__module__)
    for name in fn.__qualname__.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found is fn or getattr(found, "__func__", None) is fn


@dataclass(eq=False, slots=True)
class ObjectSnapshot:
    """What one object held at some moment."""

    obj: Any
    handler: NodeHandler
    aux: Hashable
    children: Children
    holder: ObjectSnapshot | None = None
    key: int | str = UNNAMED
    """Its position in `holder`, or the name of the variable."""

    @classmethod
    def of(cls, obj: object, handler: NodeHandler) -> ObjectSnapshot:
        return cls(obj, handler, *handler.open(obj))

    def has_changed(self) -> bool:
        return self.differs_from(*self.handler.open(self.obj))

    def differs_from(self, aux: Hashable, children: Children) -> bool:
        return aux != self.aux or not all(map(operator.is_, children, self.children))

    @property
    def name(self) -> str:
        """An expression that reaches the object."""
        if self.key is UNNAMED:
            self.key = variable_holding(lambda value: value is self.obj) or self.key
        if isinstance(self.key, str) or self.holder is None:
            return str(self.key)
        if isinstance(view := self.holder.obj, StandIn) and view._hides_identity and self.holder.holder:
            return self.holder.holder.name  # What many views share goes by the name of their container.
        if self.holder.name in (UNNAMED, "emit"):
            return "this list" if type(self.obj) is list else self.holder.name
        return self.holder.name + self.holder.handler.label(self.holder.aux, self.key)
