"""State that an argument leads to, and that is not copied with it: that of its class, for instance.

It is no part of the cache key. Each call checks that it is as it was before the function was traced.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from autolax._boundary.arguments import Branch, Known, Static
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.core import handlers
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, ObjectSnapshot
from autolax._runtime.core.walk import Walker

_BOOKKEEPING = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "__warningregistry__"})


class _Namespace(NodeHandler):
    """All that a class or a module defines, its functions too."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        found = vars(obj)
        if not _BOOKKEEPING.isdisjoint(found):
            found = {name: value for name, value in found.items() if name not in _BOOKKEEPING}
        return tuple(found), tuple(found.values())


class StateGuard(Walker):
    def __init__(self, specs: Iterable[Any], defaults: Iterable[object]) -> None:
        super().__init__()
        self._contents: list[ObjectSnapshot] = []
        self._arrays: list[tuple[Any, bytes]] = []
        roots = [*_not_copied(specs), *defaults]
        # A module counts only if it is passed itself. Otherwise every import would be followed.
        modules = {
            root for root in roots if type(root) is types.ModuleType and is_users_module(root.__name__)
        }
        self.walk([*roots, *(part for module in modules for part in self._namespace(module))])

    def _namespace(self, obj: Any) -> list[object]:
        self._contents.append(ObjectSnapshot.of(obj, _Namespace()))
        return [*handlers.CLASS.open(obj)[1], *getattr(obj, "__bases__", ())]

    def visit(self, snapshot: ObjectSnapshot) -> None:
        if snapshot.handler.mutable:
            self._contents.append(snapshot)
        super().visit(snapshot)
        self.follow([type(snapshot.obj)])

    def visit_opaque(self, obj: Any) -> Iterable[object]:
        """What a function closes over is left out: it is read once for each trace."""
        if handlers.is_users_class(obj):
            return self._namespace(obj)
        if isinstance(obj, np.ndarray) and obj.flags.writeable:
            self._arrays.append((obj, obj.tobytes()))
        if type(obj) is np.ndarray and obj.dtype == object:
            return obj.flat
        return [*super().visit_opaque(obj), vars(obj) if _keeps_state_in_attributes(obj) else None]

    @property
    def ids(self) -> set[int]:
        return {id(snapshot.obj) for snapshot in self._contents}

    def __bool__(self) -> bool:
        return bool(self._contents or self._arrays)

    def has_changed(self) -> bool:
        if any(map(ObjectSnapshot.has_changed, self._contents)):
            return True
        return any(array.tobytes() != data for array, data in self._arrays)


def _keeps_state_in_attributes(obj: Any) -> bool:
    """Loggers and JAX's own objects are left out: they lead far, and fill caches as they are used."""
    if isinstance(obj, enum.Enum):
        return type(obj._value_) not in ATOMS or not all(name[0] == "_" for name in vars(obj))
    if isinstance(obj, (type, types.ModuleType)) or type(getattr(obj, "__dict__", None)) is not dict:
        return False
    if type(obj) is types.FunctionType:
        return is_users_module(obj.__module__) and bool(vars(obj)) and "__wrapped__" not in vars(obj)
    if type(obj).__module__ in ("queue", "threading"):
        return False  # Other threads keep changing these.
    return owner_of(type(obj).__module__) not in (Owner.JAX, Owner.REPORTING, Owner.PLUMBING)


def _not_copied(specs: Iterable[Any]) -> list[Any]:
    found, pending = [], list(specs)
    while pending:
        spec = pending.pop()
        if type(spec) is Static:
            found.append(spec.holder.obj)
        elif type(spec) is Known:
            pending.append(spec.spec)
        elif type(spec) is Branch:
            found += [spec.cls, *(key.obj for key in spec.keys)]
            pending += spec.children
        elif type(spec) is tuple and spec[:1] == (types.ModuleType,):
            found.append(spec[1])
    return found
