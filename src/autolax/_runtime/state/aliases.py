"""Objects that may be one object on some path, and two on another.

Where paths meet, two arrays or containers become one copy. That is invisible until one of them is
changed. The others then cannot know whether they changed too, so reading them is refused.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from autolax import _runtime as rt
from autolax._errors import ConversionError, current_site
from autolax._runtime.state import values
from autolax._runtime.state.context import here, tick


class Identity:
    __slots__ = ("__weakref__", "born", "changed", "name", "obj", "peers", "refusal")

    def __init__(self, born: int, obj: Any = None) -> None:
        self.obj, self.born = obj, born
        self.peers: weakref.WeakSet[Identity] = weakref.WeakSet()
        self.refusal: tuple[Any, ...] | None = None
        self.changed, self.name = False, ""

    def check(self) -> None:
        if self.refusal:
            raise ConversionError(*self.refusal)

    def spoil(self, refusal: tuple[Any, ...]) -> None:
        if self.refusal is None:
            self.refusal = refusal
            for journal in here.scope.root.journals:
                journal.spoiled.append(self)


def known_identity(obj: Any) -> Identity | None:
    if type(obj) is values.Value:
        return obj.base.identity
    return here.scope.root.identities.get(id(obj))


def identity_of(obj: Any) -> Identity:
    found = known_identity(obj)
    if found is None and type(obj) is values.Value:
        found = obj.base.identity = Identity(obj.base.born)
    elif found is None:
        found = here.scope.root.identities[id(obj)] = Identity(-1 if is_old(obj) else tick(), obj)
    return found


def is_old(obj: Any) -> bool:
    return here.scope.journal is None or here.scope.journal.is_old(obj)


def may_be(identity: Identity) -> set[Identity]:
    return {identity, *identity.peers}


def link(identity: Identity, others: Iterable[Identity]) -> None:
    for other in others:
        if other is not identity:
            identity.peers.add(other)
            other.peers.add(identity)


def may_be_same(a: Any, b: Any) -> bool:
    first, second = known_identity(a), known_identity(b)
    return first is not None and second in first.peers


LOG = (
    "this reads a global list that was appended to under a traced condition",
    "Effects on globals happen once for each trace. Make the list inside the function, or pass it in.",
)


def is_log(obj: Any) -> bool:
    """Whether `obj` may be added to, but no longer read."""
    identity = known_identity(obj)
    return identity is not None and identity.refusal is LOG


def will_read(obj: Any) -> None:
    identity = known_identity(obj) if here.scope.root.identities or type(obj) is values.Value else None
    if identity is not None:
        identity.check()


def will_change(obj: Any) -> None:
    outer = here.scope.root.outer_state
    if outer is not None and outer.is_old(obj) and (type(obj) is not values.Value or id(obj.held) in outer.seen):
        rt.outer_state.will_change(obj, current_site())
    identity = known_identity(obj)
    if identity is None:
        return
    identity.check()
    identity.changed = True
    what = f"`{identity.name}`" if identity.name.partition("[")[0].partition(".")[0].isidentifier() else "an object"
    refusal = (
        f"this changes {what}, which is also known by another name on some paths only, and that name is read later",
        "Which objects are the same depends on a traced value. Copy the object before you change it, or change "
        "each object under its own name.",
        current_site(),
    )
    for peer in list(identity.peers):
        peer.spoil(refusal)
