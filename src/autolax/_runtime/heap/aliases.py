"""Objects that may be one object on some path, and two on another.

Where paths meet, two arrays or containers become one copy. That is invisible until one of them is
changed. The others then cannot know whether they changed too, and become unreadable. If one is read, the
call is traced again with a remedy, and it is refused if there is none.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from autolax import _runtime as rt
from autolax._errors import ConversionError, Site, current_site, quoted, variable_holding
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import here, tick
from autolax._runtime.heap import originals
from autolax._runtime.values import values


class Maker(NamedTuple):
    """What made one copy of several objects."""

    merge: tuple[Site | None, str] | None = None
    loop: object = None
    """The static loop that it belongs to. Unrolled, that would make no copy."""


def this_merge(name: str = "") -> tuple[Site | None, str]:
    """The same in each trace, for the merge of `name` at the current line. With no name, for all of them."""
    return current_site(), name


def is_kept_apart(name: str) -> bool:
    """Whether an earlier trace has shown that this merge must make no copy."""
    apart = here.scope.root.remedies.apart
    return bool(apart) and not apart.isdisjoint([this_merge(name), this_merge()])


class Refusal(NamedTuple):
    """The arguments of the `Unreadable` to raise if an object is read."""

    problem: str
    fix: str
    site: Site | None = None
    makers: Sequence[Maker] = ()


class Unreadable(ConversionError):
    """An object may have changed under another name. `makers` are to blame."""

    def __init__(self, problem: str, fix: str, site: Any = None, makers: Sequence[Maker] = ()) -> None:
        super().__init__(problem, fix, site)
        self.merges = {maker.merge for maker in makers if maker.merge}
        self.loops = {maker.loop for maker in makers if maker.loop}


class Doubtful(Unreadable):
    """Keeping the objects apart would be more exact, but the call need not be refused if that fails."""

    is_optional = True


class Identity:
    __slots__ = (
        "__weakref__",
        "born",
        "changed",
        "contents",
        "is_kept_apart",
        "maker",
        "may_be_numpy",
        "obj",
        "peers",
        "refusal",
        "repeats",
    )

    def __init__(self, born: int, obj: Any = None) -> None:
        self.obj, self.born = obj, born
        self.peers: weakref.WeakSet[Identity] = weakref.WeakSet()
        self.refusal: Refusal | None = None
        self.changed, self.maker = False, Maker()
        self.may_be_numpy = False
        """For a JAX array, whether it is a NumPy array on some path."""
        self.repeats: Collection[type] = ()
        """For what a staged loop put in a list: the classes of the parts that may be in several places."""
        self.is_kept_apart = False
        """Whether merges make a choice of it, and never a copy."""
        self.contents: rt.journal.Snapshot | None = None
        """What a container held when it got a peer, to catch changes that no hook sees, as in C code."""

    def has_changed_unseen(self) -> bool:
        return not self.changed and self.contents is not None and self.contents.has_changed()

    def check(self) -> None:
        if self.refusal:
            raise Unreadable(*self.refusal)

    def spoil(self, refusal: Refusal) -> None:
        if self.refusal is None:
            self.refusal = refusal
            here.scope.root.remedies.has_unreadable |= self.obj is not None and bool(refusal.makers)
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
        found = here.scope.root.identities[id(obj)] = Identity(tick(), obj)
    return found


def forget_new(journal: rt.journal.Journal) -> None:
    """Let go of the containers that were made in a block which has ended."""
    identities = here.scope.root.identities
    recent = itertools.takewhile(lambda item: item[1].born > journal.start, reversed(identities.items()))
    for key, identity in list(recent):
        if not journal.is_old(identity.obj) and shapes.shape_of(identity.obj) is not None:
            if identity.has_changed_unseen():
                will_change(identity.obj)
            identities.pop(key).obj = identity.contents = None


def may_be(identity: Identity) -> set[Identity]:
    return {identity, *identity.peers}


def link(identity: Identity, others: Iterable[Identity]) -> None:
    for other in others:
        if other is not identity:
            identity.peers.add(other)
            other.peers.add(identity)
            for each in (identity, other):
                shape = shapes.shape_of(each.obj)
                if shape is not None:
                    each.contents = rt.journal.Snapshot.of(each.obj, shape)


def mutable_parts(roots: Sequence[Any]) -> list[Any]:
    found, pending = {}, list(roots)
    while pending:
        obj = values.boxed(pending.pop())
        shape = shapes.shape_of(obj)
        if id(obj) not in found and (shape or (type(obj) is values.Value and obj.shape)):
            found[id(obj)] = obj, shape is None or shape.mutable
            pending += shape.open(obj)[1] if shape and shape is not shapes.FUNCTION else ()
    return [obj for obj, is_mutable in found.values() if is_mutable]


def _are_peers(a: Any, b: Any) -> bool:
    first = known_identity(a)
    return first is not None and known_identity(b) in first.peers


def check_are_distinct(a: Any, b: Any) -> None:
    are_peers = _are_peers(a, b)
    if are_peers or may_be_one(a, b):
        raise Unreadable(
            "whether these are one object depends on a traced value",
            "Compare their contents, or keep a flag beside them that says which is which.",
            None,
            _makers(identity_of(a)) if are_peers else (),
        )


def may_be_one(a: Any, b: Any) -> bool:
    """Numbers and tuples cannot change, so a merge does not keep track of which ones it has copied."""
    a, b = values.boxed(a), values.boxed(b)
    if isinstance(a, tuple) and type(a) is type(b) and len(a) == len(b):
        pairs = [(x, y) for x, y in zip(a, b, strict=True) if values.boxed(x) is not values.boxed(y)]
        return bool(pairs) and all(itertools.starmap(may_be_one, pairs))
    if values.is_scalar(a) and values.is_scalar(b):
        return any(type(x) is values.Value and x.is_merged for x in (a, b))
    return rt.choices.Choice in (type(a), type(b)) or _are_peers(a, b)


def looked_up(key: Any, keys: Iterable[Any]) -> Any:
    """What to look for among `keys` in place of `key`, which may be hashed by its identity."""
    if type(key) in structure.ATOMS:
        return key
    identity = known_identity(key) if structure.on_class(key, "__eq__") is object.__eq__ else None
    for other in keys if identity is not None and identity.peers else ():
        check_are_distinct(key, other)
    return originals.as_key(key, keys)


def known_peers(obj: Any) -> list[Any]:
    """The containers and objects that `obj` may be."""
    identity = known_identity(obj)
    return [peer.obj for peer in identity.peers if peer.obj is not None] if identity else []


def ask_to_keep_apart(identity: Identity) -> None:
    request = Doubtful("", "", None, [maker._replace(loop=None) for maker in _makers(identity)])
    if here.scope.root.remedies.would_keep_apart(request):
        raise request


def ask_to_unroll(identity: Identity) -> None:
    request = Doubtful("", "", None, [maker._replace(merge=None) for maker in _makers(identity)])
    if here.scope.root.remedies.would_unroll(request):
        raise request


def _makers(identity: Identity) -> list[Maker]:
    return [each.maker for each in (identity, *identity.peers)]


LOG = Refusal(
    "this reads a global list that was appended to under a traced condition",
    "Effects on globals happen once for each trace. Make the list inside the function, or pass it in.",
)


def is_spoiled(obj: Any) -> bool:
    return getattr(known_identity(obj), "refusal", None) is not None


def is_log(obj: Any) -> bool:
    """Whether `obj` may be added to, but no longer read."""
    identity = known_identity(obj)
    return identity is not None and identity.refusal is LOG


def will_read(obj: Any) -> None:
    identity = known_identity(obj) if here.scope.root.identities or type(obj) is values.Value else None
    if identity is not None:
        for peer in list(identity.peers) if identity.obj is not None and len(identity.peers) < 32 else ():
            if peer.has_changed_unseen():
                identity.spoil(_refusal(peer))
        identity.check()


def will_read_within(*objects: Any) -> None:
    """Code that is not converted is about to look at `objects`, and at whatever they lead to."""
    root = here.scope.root
    if not root.identities or structure.ATOMS.issuperset(map(type, objects)):
        return
    if root.remedies.has_unreadable:
        for snapshot in rt.journal.Journal(*objects).snapshots.values():
            will_read(snapshot.obj)
    for obj in objects:
        will_read(obj)


def will_be_rebound(array: values.Value) -> None:
    """`array += ...` makes a new array. But on a path where it is NumPy's, it changes the old one."""
    if array.identity is not None and array.identity.may_be_numpy:
        will_change(array)
        array.identity.spoil(_refusal(array.identity))


def will_change(obj: Any) -> None:
    outer = here.scope.root.outer_state
    if (
        outer is not None
        and outer.is_old(obj)
        and (type(obj) is not values.Value or id(obj.held) in outer.seen)
    ):
        rt.outer_state.will_change(obj, current_site())
    identity = known_identity(obj)
    if identity is None:
        return
    identity.check()
    if type(obj) in identity.repeats:
        raise Unreadable(*_refusal(identity))
    identity.changed = True
    if readable := [peer for peer in identity.peers if peer.refusal is None]:
        refusal = _refusal(identity)
        for peer in readable:
            peer.spoil(refusal)


def _refusal(identity: Identity) -> Refusal:
    names = [quoted(maker.merge[1]) for maker in _makers(identity) if maker.merge]
    variable = variable_holding(lambda value: known_identity(value) is identity)
    what = (
        f"`{variable}`" if variable else next((name for name in names if name.startswith("`")), "an object")
    )
    return Refusal(
        f"{what} is changed, and it has another name on some paths only, which is read later",
        "Which objects are the same depends on a traced value. Copy the object before you change it, or change "
        "each object under its own name.",
        current_site(),
        _makers(identity),
    )
