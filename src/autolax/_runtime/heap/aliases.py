"""Objects that may be one object on some path, and two on another.

Where paths meet, two arrays or containers become one copy. That is invisible until one of them is
changed. The others then cannot know whether they changed too, and become unreadable. If one is read, the
call is traced again with a retrace hint, and it is refused if no hint helps.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from autolax._errors import Site, current_site, is_expression, quoted, variable_holding
from autolax._runtime.core.context import CallState, tick
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, UNNAMED, ObjectSnapshot, Shared, on_class
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite, OptionalRetrace, Refusal, RetraceHints
from autolax._runtime.core.walk import Walker
from autolax._runtime.heap import guards, originals
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.snapshots import HeapSnapshot, Recording
from autolax._runtime.values import values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Value


def this_join(name: str = "") -> tuple[Site | None, str]:
    """A key for the join of `name` at the current line, the same in each trace. No name means every variable."""
    return current_site(), name


def is_kept_apart(name: str) -> bool:
    """Whether an earlier trace has shown that this join must make no copy."""
    apart = RetraceHints.current().apart
    return bool(apart) and not apart.isdisjoint([this_join(name), this_join()])


class Identities(CallState, dict[int, Identity]):
    """The `Identity` of each container and object that has one, by id. An array holds its own."""

    is_inherited = True


def invalidate(identity: Identity, refusal: Refusal) -> None:
    if identity.refusal is None:
        identity.refusal = refusal
        RetraceHints.current().has_invalidated |= identity.obj is not None and bool(refusal.join_sites)
        for heap in Recording.current().heaps:
            heap.invalidated.append(identity)


def known_identity(obj: object) -> Identity | None:
    if type(obj) is Value:
        return obj.base.identity
    return Identities.current().get(id(obj))


def identity_of(obj: object) -> Identity:
    found = known_identity(obj)
    if found is None and type(obj) is Value:
        found = obj.base.identity = Identity(obj.base.born)
    elif found is None:
        found = Identities.current()[id(obj)] = Identity(tick(), obj)
    return found


def forget_new(heap: HeapSnapshot) -> None:
    """Let go of the containers that were made in a block which has ended."""
    identities = Identities.current()
    recent = itertools.takewhile(lambda item: item[1].born > heap.start, reversed(identities.items()))
    for key, identity in list(recent):
        if not heap.is_old(identity.obj) and handler_of(identity.obj) is not None:
            if identity.has_changed_unseen():
                will_change(identity.obj)
            identities.pop(key).obj = identity.contents = None


def may_be(identity: Identity) -> set[Identity]:
    return {identity, *identity.may_alias}


def link(identity: Identity, others: Iterable[Identity]) -> None:
    for other in others:
        if other is not identity:
            identity.may_alias.add(other)
            other.may_alias.add(identity)
            for each in (identity, other):
                if (handler := handler_of(each.obj)) is not None:
                    each.contents = ObjectSnapshot.of(each.obj, handler)


def is_mutable(obj: object) -> bool:
    """Whether a change through one name of `obj` would show through another."""
    return values.has_axes(obj) or bool((handler := handler_of(obj)) and handler.mutable)


class _Parts(Walker):
    def stops_at(self, obj: object) -> bool:
        return isinstance(obj, Shared)

    def visit(self, snapshot: ObjectSnapshot) -> None:
        """Unlike the default, this does not follow the keys of a dict or the members of a set."""

    def visit_opaque(self, obj: object) -> Iterable[object]:
        return [values.boxed(obj)]


def parts(roots: Sequence[object]) -> list[Any]:
    (walker := _Parts()).walk(roots)
    return list(walker.seen.values())


def mutable_parts(roots: Sequence[object]) -> list[Any]:
    return list(filter(is_mutable, parts(roots)))


def _are_linked(a: object, b: object) -> bool:
    first = known_identity(a)
    return first is not None and known_identity(b) in first.may_alias


def check_are_distinct(a: object, b: object) -> None:
    are_linked = _are_linked(a, b)
    are_items = all(getattr(known_identity(x), "frozen", None) for x in (a, b)) and type(a) is type(b)
    if are_linked or are_items or may_be_one(a, b):
        frozen = identity_of(a).frozen if are_items else None
        raise InvalidatedRead(
            "whether these are one object depends on a traced value",
            "Compare their contents, or keep a flag beside them that says which is which.",
            None,
            _join_sites(identity_of(a)) if are_linked else frozen.join_sites if frozen else (),
        )


def may_be_one(a: object, b: object) -> bool:
    """Whether `a is b` may hold eagerly. Joins do not track numbers and tuples, so any joined ones may be one."""
    a, b = values.boxed(a), values.boxed(b)
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        pairs = [(x, y) for x, y in zip(a, b, strict=True) if values.boxed(x) is not values.boxed(y)]
        return bool(pairs) and all(itertools.starmap(may_be_one, pairs))
    if values.is_scalar(a) and values.is_scalar(b):
        return any(x.eager.is_joined for x in values.boxes_among((a, b)))
    return Choice in (type(a), type(b)) or _are_linked(a, b)


def looked_up(key: object, keys: Iterable[Any]) -> Any:
    """What to look for among `keys` in place of `key`, which may be hashed by its identity."""
    if type(key) in ATOMS:
        return key
    identity = known_identity(key) if on_class(key, "__eq__") is object.__eq__ else None
    for other in keys if identity is not None and identity.may_alias else ():
        check_are_distinct(key, other)
    return originals.as_key(key, keys)


def known_aliases(obj: object) -> list[Any]:
    """The containers and objects that `obj` may be."""
    identity = known_identity(obj)
    return [alias.obj for alias in identity.may_alias if alias.obj is not None] if identity else []


def ask_to_keep_apart(identity: Identity) -> None:
    request = OptionalRetrace("", "", None, [JoinSite(join=site.join) for site in _join_sites(identity)])
    if RetraceHints.current().would_keep_apart(request):
        raise request


def ask_to_unroll(identity: Identity) -> None:
    request = OptionalRetrace("", "", None, [JoinSite(loop=site.loop) for site in _join_sites(identity)])
    if RetraceHints.current().would_unroll(request):
        raise request


def _join_sites(identity: Identity) -> list[JoinSite]:
    return [each.join_site for each in (identity, *identity.may_alias)]


def is_invalidated(obj: object) -> bool:
    return getattr(known_identity(obj), "refusal", None) is not None


def will_read(obj: object) -> None:
    if (identity := known_identity(obj)) is None:
        return
    if identity.obj is not None and len(identity.may_alias) < 32:
        for alias in filter(Identity.has_changed_unseen, list(identity.may_alias)):
            invalidate(identity, _refusal(alias))
    identity.check()


def will_read_within(*objects: object) -> None:
    """Code that is not converted is about to look at `objects`, and at whatever they lead to."""
    if not Identities.current() or ATOMS.issuperset(map(type, objects)):
        return
    if RetraceHints.current().has_invalidated:
        for snapshot in HeapSnapshot(*objects).snapshots.values():
            will_read(snapshot.obj)
    for obj in objects:
        will_read(obj)


def freeze(roots: Sequence[object], why: Refusal) -> None:
    """A copy of these is kept that would miss a later change, so any change is refused."""
    for part in mutable_parts(roots):
        identity = identity_of(part)
        identity.repeats, identity.frozen = {*identity.repeats, type(part)}, why


def will_be_rebound(array: Value) -> None:
    """`array += ...` makes a new array. But on a path where it is NumPy's, it changes the old one."""
    if array.identity is not None and array.identity.may_be_numpy:
        will_change(array)
        invalidate(array.identity, _refusal(array.identity))


def will_change(obj: object) -> None:
    """`obj` is about to be changed, so invalidate everything that may be the same object."""
    inputs, owner = Inputs.current(), obj.base if type(obj) is Value else obj
    if inputs.is_outer(owner) and inputs.is_outer(values.held_in(owner)):  # An old box may hold newer data.
        guards.will_write([values.held_in(owner)])
        inputs.written_at[id(owner)] = current_site()
    if (identity := known_identity(obj)) is None:
        return
    identity.check()
    if type(obj) in identity.repeats:
        refusal = _refusal(identity)
        why = identity.frozen or refusal
        raise InvalidatedRead(why.problem, why.fix, refusal.site, [*refusal.join_sites, *why.join_sites])
    identity.changed = True
    if readable := [alias for alias in identity.may_alias if alias.refusal is None]:
        refusal = _refusal(identity)
        for alias in readable:
            invalidate(alias, refusal)


def _refusal(identity: Identity) -> Refusal:
    names = (join_site.join[1] for join_site in _join_sites(identity) if join_site.join)
    variable = variable_holding(lambda value: known_identity(value) is identity)
    what = quoted(variable or next(filter(is_expression, names), UNNAMED))
    return Refusal(
        f"{what} is changed, and it has another name on some paths only, which is read later",
        "Which objects are the same depends on a traced value. Copy the object before you change it, or change "
        "each object under its own name.",
        current_site(),
        _join_sites(identity),
    )
