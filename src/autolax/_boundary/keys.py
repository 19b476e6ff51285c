"""Objects that are keys of a dict or members of a set, where they cross the boundary.

They are copied like any other object if a copy can be hashed. If not they are passed as they are, and guarded.
"""

from __future__ import annotations

import enum
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from autolax._runtime.core import handlers
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, Same, on_class
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap.originals import Copies
from autolax._runtime.values import values


class _WithKeys(NodeHandler):
    """A dict or a set whose keys are children too."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return None, list(obj) if type(obj) is set else [x for item in obj.items() for x in item]

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        obj.clear()
        obj.update(children if type(obj) is set else zip(children[::2], children[1::2], strict=True))


WITH_KEYS = _WithKeys()


def with_keys(obj: Any, handler: NodeHandler) -> NodeHandler:
    if type(obj) not in (dict, set) or ATOMS.issuperset(map(type, obj)):
        return handler
    return WITH_KEYS if any(map(_is_copied, obj)) else handler


def _is_copied(key: object) -> bool:
    """Whether `key` is or holds an object that is copied at the boundary."""
    if type(key) is tuple:
        return any(map(_is_copied, key))
    if not isinstance(handler := handler_of(key), handlers.Instance):
        return False
    hashed = on_class(key, "__hash__")
    if hashed is object.__hash__ or id(key) in Copies.current():
        return True
    if _is_a_value(key) or not hasattr(hashed, "__code__"):
        return False
    # Its hash must need no array, which would be traced, and no set that holds it may be built before it is.
    own = handler.attributes(key)
    reads_values = all(
        _is_a_value(own[name]) if name in own else not hasattr(type(key), name)
        for name in hashed.__code__.co_names
    )
    return reads_values and all(map(_is_flat, own.values()))


def _is_flat(obj: Any) -> bool:
    if type(obj) in (list, tuple):
        return all(type(item) is not list and _is_flat(item) for item in obj)
    return _is_a_value(obj) or values.is_array(obj) or isinstance(obj, (np.generic, StandIn))


def _is_a_value(obj: object) -> bool:
    is_atom = type(obj) in ATOMS or isinstance(obj, enum.Enum)
    return is_atom or (_is_frozen(obj) and all(map(_is_a_value, _children(obj))))


def _is_frozen(obj: object) -> bool:
    dataclass_options = on_class(obj, "__dataclass_params__")
    return isinstance(obj, (tuple, frozenset)) or getattr(dataclass_options, "frozen", False)


def _children(obj: object) -> Collection[object]:
    handler = handler_of(obj)
    return obj if isinstance(obj, (tuple, frozenset)) else handler.open(obj)[1] if handler else ()


def changeable(keys: Collection[object]) -> tuple[Same, ...]:
    """The mutable objects in and among `keys`, which are not copied and so must be guarded."""
    found: list[Same] = []
    for key in () if ATOMS.issuperset(map(type, keys)) else keys:
        if _is_frozen(key):
            found += changeable(_children(key))
        elif isinstance(key, (enum.Enum, list, dict, set)) or isinstance(handler_of(key), handlers.Instance):
            found.append(Same(key))
    return tuple(found)
