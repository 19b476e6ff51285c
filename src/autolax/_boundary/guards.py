"""What decides, beside the types and static values of the arguments, whether a trace can be used again."""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from autolax._boundary import memory
from autolax._boundary.arguments import Branch, Flattener, Known, Static
from autolax._errors import ConversionError
from autolax._runtime.calls import roots
from autolax._runtime.core.context import Root
from autolax._runtime.heap.guards import will_write
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.originals import Copies, IdentityGuard

Key = tuple[Any, ...]


class AliasGuard:
    """What the arguments share, with each other and with globals, as far as one function's traces have needed.

    The copies that are traced share nothing. Finding out what the originals do would slow every call down, so
    it goes into the cache key only once a trace has shown that it matters.
    """

    def __init__(self, unread: Mapping[Hashable, bool]) -> None:
        self.required, self._unread = IdentityGuard.NOTHING, unread
        self._globals: dict[int, Any] = {}

    def flatten(self, key_of: Callable[..., Key], *args: Any) -> tuple[Flattener, Key]:
        flat = Flattener(self._globals, self._unread, self.required)
        key = key_of(flat, *args)
        if self.required and (owners := memory.shared_owners(flat.leaves)):
            flat = Flattener(self._globals, self._unread, self.required, owners)
            key = key_of(flat, *args)
        return flat, key

    def forget_globals(self) -> None:
        self._globals = {}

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
        will_write(also_global)
        raise ConversionError(
            "this changes an object that it reaches both as an argument and as a global or through a closure",
            "Use only the argument.",
            call.site,
        )


def not_copied(specs: Iterable[Any]) -> list[Any]:
    """What the arguments lead to that is not copied with them, such as their classes."""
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
