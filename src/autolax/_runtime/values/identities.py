"""Which other objects an array or a container may be, and whether it can still be read."""

from __future__ import annotations

import weakref
from collections.abc import Collection
from dataclasses import dataclass, field

from autolax._runtime.core.nodes import ObjectSnapshot
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite, Refusal


@dataclass(eq=False, slots=True, weakref_slot=True)
class Identity:
    """What is known about one mutable object. Changing it invalidates the others in its may-alias set."""

    born: int
    obj: object = None
    """The container or object. An array holds its identity itself."""
    may_alias: weakref.WeakSet[Identity] = field(default_factory=weakref.WeakSet)
    refusal: Refusal | None = None
    changed: bool = False
    join_site: JoinSite = field(default_factory=JoinSite)
    may_be_numpy: bool = False
    """For a JAX array, whether it is a NumPy array on some path."""
    repeats: Collection[type] = ()
    """For what a staged loop put in a list: the classes of the objects in it that may be in several places."""
    frozen: Refusal | None = None
    """Why it must not be changed, if a copy of it is kept."""
    is_kept_apart: bool = False
    """Whether joins make a choice of it, and never a copy."""
    contents: ObjectSnapshot | None = None
    """What a container held when it got a possible alias, to catch changes that no hook sees, as in C code."""

    def has_changed_unseen(self) -> bool:
        return not self.changed and self.contents is not None and self.contents.has_changed()

    def check(self) -> None:
        if self.refusal:
            raise InvalidatedRead(*self.refusal)
