"""The record of one traced way through a block, which can be joined with others and replayed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from jax.core import ShapedArray
from jax.extend.core import jaxpr_as_fun

from autolax._errors import Site
from autolax._runtime.core.retrace import Refusal
from autolax._runtime.heap import abstraction, aliases, host_arrays, outer_state
from autolax._runtime.heap.abstraction import AbstractValue, Output
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.values import values
from autolax._runtime.values.identities import Identity


@dataclass(eq=False)
class Path:
    """One way through a block. With no arguments, it is the way that does nothing."""

    jaxpr: Any = None
    result: AbstractValue = field(default_factory=lambda: abstraction.NOTHING)
    changed: dict[int, Any] = field(default_factory=dict)
    """The old objects and arrays that it changed, by id."""
    contents: dict[int, AbstractValue] = field(default_factory=dict)
    """What they held at its end."""
    failures: list[tuple[AbstractValue, AbstractValue, Site | None]] = field(default_factory=list)
    invalidated: list[tuple[Identity, Refusal]] = field(default_factory=list)
    narrowed: dict[int, dict[Any, Any]] = field(default_factory=dict)
    host_effects: list[Callable[[], None]] = field(default_factory=list)
    extra: Any = None
    facts: dict[int, Any] | None = None
    """What its condition settles."""
    is_partial: bool = False
    """Whether it says nothing about what it did not change."""

    @property
    def has_effects(self) -> bool:
        return self.jaxpr is not None and bool(self.jaxpr.effects)

    def replay(self, *inputs: Any) -> Sequence[Any]:
        return () if self.jaxpr is None else jaxpr_as_fun(self.jaxpr)(*inputs)

    def type_of(self, source: Any) -> ShapedArray:
        is_output = type(source) is Output
        return self.jaxpr.out_avals[source.index] if is_output else values.type_of(values.data_of(source))

    def record_changes(self, heap: HeapSnapshot, abstract: abstraction.Abstractor) -> None:
        for snapshot in heap.changed():
            if snapshot.handler is host_arrays.CONTENTS:
                raise host_arrays.refusal(snapshot.obj, snapshot.name)
            if effect := outer_state.as_host_effect(snapshot):
                self.host_effects.append(effect)
                continue
            self.changed[id(snapshot.obj)] = snapshot.obj
            self.contents[id(snapshot.obj)] = abstract.contents(snapshot.obj, snapshot.handler)
        for array, _, _ in heap.arrays.values():
            if aliases.is_invalidated(array):
                continue
            self.changed[id(array)] = array
            self.contents[id(array)] = abstract.leaf(array)
        for view in abstract.old_views:
            if id(view.base) in heap.arrays:
                self.contents[id(view)] = abstract.leaf(view)

    def roll_back(self, heap: HeapSnapshot) -> None:
        """Undo what the path did, but remember which objects it made unreadable."""
        self.invalidated = [(identity, identity.refusal) for identity in heap.invalidated if identity.refusal]
        heap.roll_back()
