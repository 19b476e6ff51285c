"""What the arguments share, with each other and with globals.

The copies that are traced share nothing. Finding out what the originals do would slow every call down, so
it goes into the cache key only once a trace has shown that it matters.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autolax._boundary import memory
from autolax._boundary.arguments import Flattener
from autolax._errors import ConversionError
from autolax._runtime.calls import roots
from autolax._runtime.core.context import Root
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.originals import Copies, IdentityGuard

Key = tuple[Any, ...]


class AliasGuard:
    """What the traces of one function have shown so far."""

    def __init__(self) -> None:
        self.need = IdentityGuard.NOTHING
        self._globals: dict[int, Any] = {}

    def flatten(self, key_of: Callable[..., Key], *args: Any) -> tuple[Flattener, Key]:
        flat = Flattener(self._globals, self.need)
        key = key_of(flat, *args)
        if self.need and (owners := memory.shared_owners(flat.leaves)):
            flat = Flattener(self._globals, self.need, owners)
            key = key_of(flat, *args)
        return flat, key

    def learn(self, call: roots.Call, root: Root, flat: Flattener | None) -> bool:
        """Take note of a trace. True if it was made without something that it needed, and so is void."""
        state = Inputs.of(root).outer_state
        assert state is not None
        asked, before = Copies.of(root).need, self.need
        self.need = max(before, asked, IdentityGuard(call.stores_into_arguments))
        outer = state.seen if asked >= IdentityGuard.GLOBALS else state.snapshots
        unknown = {key: state.seen[key] for key in outer if key not in self._globals}
        self._globals.update(unknown)
        if asked > before or (self.need > before and (flat is None or memory.any_shared(flat.leaves))):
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
