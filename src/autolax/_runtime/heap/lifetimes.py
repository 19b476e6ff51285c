"""What outlives the converted call, and what outlives an exception in it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from autolax._errors import Site
from autolax._runtime.core.context import CallState, ScopeState
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap.snapshots import HeapSnapshot


@dataclass(eq=False)
class Inputs(CallState):
    """The objects that the call did not make, as it found them."""

    arguments: HeapSnapshot | None = None
    outer_state: HeapSnapshot | None = None
    """Globals and closed-over values."""
    outer_objects: dict[int, object] = field(default_factory=dict)
    """In place of `outer_state` when nothing is traced, and so nothing will be undone."""
    written_at: dict[int, Site | None] = field(default_factory=dict)
    is_single_use: bool = False
    """Whether tracing has used up a part of an argument, such as a file, so that it cannot be started again."""

    def is_outer(self, obj: object) -> bool:
        return self.outer_state is not None and self.outer_state.is_old(obj)

    def outlives_the_call(self, obj: object) -> bool:
        return self.is_outer(obj) or (self.arguments is not None and self.arguments.is_old(obj))


def is_outer(obj: object) -> bool:
    return Inputs.current().is_outer(obj)


def outlives_the_call(obj: object) -> bool:
    return Inputs.current().outlives_the_call(obj)


@dataclass(eq=False)
class TryBlocks(CallState):
    """The enclosing `try` and `with` statements."""

    observers: list[HeapSnapshot] = field(default_factory=list)
    """The state that outlives an exception: the arguments, and what each of the statements can reach."""
    catching: int = 0
    clauses: dict[HeapSnapshot, tuple[Any, ...]] = field(default_factory=dict)
    """For the observer of each `try` that has them, its `except` clauses."""


@dataclass(eq=False)
class Failure:
    """An exception that is raised on a traced condition."""

    flag: Flag
    """True where this is the first exception raised."""
    error: Any
    site: Site | None
    none_so_far: Flag
    mark: tuple[Flag, HeapSnapshot] | None = None


class Failures(ScopeState, list[Failure]):
    """The exceptions that have been raised in a scope on traced conditions."""
