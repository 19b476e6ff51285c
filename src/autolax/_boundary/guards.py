"""What decides, beside the types and static values of the arguments, whether a trace can be used again."""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from autolax._boundary import memory
from autolax._boundary.arguments import Branch, Flattener, Known, Static
from autolax._errors import ConversionError
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.calls import roots
from autolax._runtime.core import handlers
from autolax._runtime.core.context import Root
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, ObjectSnapshot
from autolax._runtime.core.walk import Walker
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.originals import Copies, IdentityGuard

Key = tuple[Any, ...]
_BOOKKEEPING = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "__warningregistry__"})


class AliasGuard:
    """What the arguments share, with each other and with globals, as far as one function's traces have needed.

    The copies that are traced share nothing. Finding out what the originals do would slow every call down, so
    it goes into the cache key only once a trace has shown that it matters.
    """

    def __init__(self) -> None:
        self.required = IdentityGuard.NOTHING
        self._globals: dict[int, Any] = {}

    def flatten(self, key_of: Callable[..., Key], *args: Any) -> tuple[Flattener, Key]:
        flat = Flattener(self._globals, self.required)
        key = key_of(flat, *args)
        if self.required and (owners := memory.shared_owners(flat.leaves)):
            flat = Flattener(self._globals, self.required, owners)
            key = key_of(flat, *args)
        return flat, key

    def learn(self, call: roots.Call, root: Root, flat: Flattener | None) -> bool:
        """Take note of a trace. True if it asked about something that the key left out, and must be made again."""
        state = Inputs.of(root).outer_state
        assert state is not None
        asked, before = Copies.of(root).need, self.required
        self.required = max(before, asked, IdentityGuard(call.stores_into_arguments))
        outer = state.seen if asked >= IdentityGuard.GLOBALS else state.snapshots
        unknown = {key: state.seen[key] for key in outer if key not in self._globals}
        self._globals.update(unknown)
        if asked > before or (self.required > before and (flat is None or memory.any_shared(flat.leaves))):
            return True
        return flat is not None and any(id(obj) in unknown for obj in flat.objects + flat.leaves)


def check_changes(call: roots.Call, root: Root, outcome: roots.Outcome, flat: Flattener | None) -> None:
    """An argument and the global that it is are two objects in the trace, so neither may change."""
    state = Inputs.of(root).outer_state
    assert state is not None
    also_global = [obj for obj in flat.objects if id(obj) in state.snapshots] if flat else []
    changed = {id(snapshot.obj) for snapshot in state.changed()}
    passed = {id(obj) for obj in (*call.outer, *also_global) if not isinstance(obj, (type, np.ndarray))}
    if changed & passed or (also_global and outcome.changed):
        raise ConversionError(
            "this changes an object that it reaches both as an argument and as a global or through a closure",
            "Use only the argument.",
            call.site,
        )


class _Namespace(NodeHandler):
    """All that a class or a module defines, its functions too."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        found = vars(obj)
        if not _BOOKKEEPING.isdisjoint(found):
            found = {name: value for name, value in found.items() if name not in _BOOKKEEPING}
        return tuple(found), tuple(found.values())


class StateGuard(Walker):
    """State that an argument leads to, and that is not copied with it: that of its class, for instance.

    It is no part of the cache key. Each call checks that it is as it was before the function was traced.
    """

    def __init__(self, specs: Iterable[Any], defaults: Iterable[object]) -> None:
        super().__init__()
        self._contents: list[ObjectSnapshot] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self.walk(self._with_modules([*_not_copied(specs), *defaults]))

    def _with_modules(self, objects: Iterable[Any]) -> Iterator[object]:
        """`objects`, and the data of the user's modules among them. The imports of those are not followed."""
        for obj in objects:
            yield obj
            if type(obj) is types.ModuleType and is_users_module(obj.__name__):
                yield from self._namespace(obj)

    def _namespace(self, obj: Any) -> list[object]:
        self._contents.append(ObjectSnapshot.of(obj, _Namespace()))
        return [*handlers.CLASS.open(obj)[1], *getattr(obj, "__bases__", ())]

    def visit(self, snapshot: ObjectSnapshot) -> None:
        if snapshot.handler.mutable:
            self._contents.append(snapshot)
        super().visit(snapshot)
        self.follow([type(snapshot.obj)])

    def visit_opaque(self, obj: object) -> Iterable[object]:
        """What a function closes over is left out: it is read once for each trace."""
        if handlers.is_users_class(obj):
            return self._with_modules(self._namespace(obj))
        if isinstance(obj, np.ndarray) and obj.flags.writeable:
            self._arrays.append((obj, obj.tobytes()))
        if type(obj) is np.ndarray and obj.dtype == object:
            return self._with_modules(obj.flat)
        return [
            *self._with_modules(super().visit_opaque(obj)),
            vars(obj) if _keeps_state_in_attributes(obj) else None,
        ]

    @property
    def ids(self) -> set[int]:
        return {id(snapshot.obj) for snapshot in self._contents}

    def __bool__(self) -> bool:
        return bool(self._contents or self._arrays)

    def has_changed(self) -> bool:
        if any(map(ObjectSnapshot.has_changed, self._contents)):
            return True
        return any(array.tobytes() != data for array, data in self._arrays)


def _keeps_state_in_attributes(obj: object) -> bool:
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
            found.append(spec.obj)
        elif type(spec) is Known:
            pending.append(spec.spec)
        elif type(spec) is Branch:
            found += [spec.cls, *(key.obj for key in spec.keys)]
            pending += spec.children
        elif type(spec) is tuple and spec[:1] == (types.ModuleType,):
            found.append(spec[1])
    return found
