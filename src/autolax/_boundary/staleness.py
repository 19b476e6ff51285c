"""State that an argument leads to, and that is not copied with it: that of its class, for instance.

It is no part of the cache key. Each call checks that it is as it was before the function was traced.
"""

from __future__ import annotations

import enum
import gc
import types
import weakref
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from autolax._boundary.arguments import Branch, Known, Static
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.core import shapes
from autolax._runtime.core.structure import ATOMS, Parts, Shape, Snapshot

_BOOKKEEPING = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "__warningregistry__"})


class _Namespace(Shape):
    """All that a class or a module defines, its functions too."""

    def open(self, obj: Any) -> tuple[Hashable, Parts]:
        found = vars(obj)
        if not _BOOKKEEPING.isdisjoint(found):
            found = {name: value for name, value in found.items() if name not in _BOOKKEEPING}
        return tuple(found), tuple(found.values())


class Watch:
    def __init__(self, specs: Iterable[Any], defaults: Iterable[Any]) -> None:
        self._contents: list[Snapshot] = []
        self._arrays: list[tuple[Any, bytes]] = []
        seen, pending = dict[int, Any](), [*_not_copied(specs), *defaults]
        while pending:
            obj = pending.pop()
            if id(obj) not in seen:
                seen[id(obj)] = obj
                pending += self._note(obj)

    def _note(self, obj: Any) -> Iterable[Any]:
        """Remember the contents of `obj`, and give what else it leads to."""
        is_module = type(obj) is types.ModuleType and is_users_module(obj.__name__)
        if is_module or shapes.is_users_class(obj):
            self._contents.append(Snapshot.of(obj, _Namespace()))
            data = [part for part in shapes.CLASS.open(obj)[1] if type(part) is not types.ModuleType]
            return [*data, *getattr(obj, "__bases__", ())]
        shape = shapes.shape_of(obj)
        if isinstance(obj, np.ndarray) and obj.flags.writeable:
            self._arrays.append((obj, obj.tobytes()))
        if shape is None or shape is shapes.FUNCTION:
            return _referents(obj)  # What a function closes over is read once for each trace.
        layout, parts = shape.open(obj)
        if shape.mutable:
            self._contents.append(Snapshot(obj, shape, layout, parts))
        keys = obj if isinstance(obj, (dict, set)) else [vars(obj)] if isinstance(obj, BaseException) else ()
        return [*(part for part in parts if type(part) is not types.ModuleType), *keys, type(obj)]

    @property
    def ids(self) -> set[int]:
        return {id(snapshot.obj) for snapshot in self._contents}

    def __bool__(self) -> bool:
        return bool(self._contents or self._arrays)

    def has_changed(self) -> bool:
        if any(map(Snapshot.has_changed, self._contents)):
            return True
        return any(array.tobytes() != data for array, data in self._arrays)


def _referents(obj: Any) -> Iterable[Any]:
    if isinstance(obj, weakref.ref):
        return [obj()]
    if type(obj) is np.ndarray and obj.dtype == object:
        return obj.flat
    if isinstance(obj, (frozenset, types.MappingProxyType)):
        return gc.get_referents(obj)
    return [vars(obj)] if _keeps_state_in_attributes(obj) else ()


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
            pending += spec.parts
        elif type(spec) is tuple and spec[:1] == (types.ModuleType,):
            found.append(spec[1])
    return found
