"""Which entries of a join can become one value, and which other objects that value may then be.

Entries that cannot become one value, such as `None` and an array, become the alternatives of a choice.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import BuiltinMethodType, FunctionType, MethodWrapperType
from typing import Any, NamedTuple

import jax

from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.context import here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.heap import abstraction, aliases
from autolax._runtime.heap.abstraction import AbstractValue, Keep, Leaf, Node
from autolax._runtime.staging import sources, stacks
from autolax._runtime.staging.paths import Entry, Reader
from autolax._runtime.values import markers, values
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Kind

_MAX_DISTINCT = 8
"""Old objects of one family stay apart, so that their identities are exact, up to this many."""


class Family(NamedTuple):
    """Equal for entries that can be joined. An array has a `shape`, an object a `cls`, and a static value neither."""

    shape: tuple[Any, ...] | None = None
    cls: type | None = None
    detail: Hashable = None

    @property
    def has_identity(self) -> bool:
        """Whether a program can tell two equal members apart, by changing one."""
        if self.cls is None:
            return bool(self.shape)
        if issubclass(self.cls, nodes.Composite):
            return self.cls.has_identity
        return not issubclass(self.cls, (tuple, slice))


@dataclass
class Grouping:
    reader: Reader
    is_branch: bool
    stay_on_host: Callable[[Sequence[Entry], Sequence[Leaf]], bool]

    def groups(
        self, entries: Sequence[Entry], *, as_one: bool, apart: bool = False, is_part: bool = False
    ) -> list[list[Entry]]:
        """Each group becomes one value. `as_one` ignores which object is which, and `apart` never copies one.

        If `is_part`, they are children of a stand-in, which cannot hold a choice of arrays.
        """
        families: dict[Family, list[Entry]] = {}
        for entry in entries:
            families.setdefault(self.family(entry), []).append(entry)
        groups: dict[Hashable, list[Entry]] = {}
        for n, (family, members) in enumerate(families.items()):
            if family.shape == () and family.detail is None and len(members) > 1:
                keys: Sequence[Hashable] = self._by_width(members, apart)
            elif family.has_identity and not as_one:
                keys = self._by_identity(family, members, apart)
            else:
                keys = [None] * len(members)
            if family.shape and not is_part and len({self._type_of(entry).dtype for entry in members}) > 1:
                keys = list(zip(keys, self._by_width(members, apart=False), strict=True))
            for entry, key in zip(members, keys, strict=True):
                groups.setdefault((n, key), []).append(entry)
        return list(groups.values())

    def _type_of(self, entry: Entry) -> Any:
        """That of a number or an array, and None for anything else."""
        value = entry.value
        if not (entry.is_old and values.is_numeric(value.obj)):
            return value.type if type(value) is Leaf else None
        is_view = getattr(value.obj, "window", None) is not None
        return values.type_of(value.obj.held) if is_view else self.reader.leaf(entry.path, value).type

    def family(self, entry: Entry) -> Family:
        value = entry.value
        if (of := self._type_of(entry)) is not None:
            is_key = jax.numpy.issubdtype(of.dtype, jax.dtypes.extended)
            return Family(shape=of.shape, detail=of.dtype if is_key else None)
        handler = handler_of(value.obj) if entry.is_old else None
        if handler is not None and not markers.is_unsettled(value.obj):
            value = self.reader.opened(entry.path, value, handler)
        if type(value) is not Node:
            return Family(detail=abstraction.static_key(entry.value.obj))
        if value.cls in (BuiltinMethodType, MethodWrapperType):
            # Such a method cannot be bound to a choice of objects.
            owner = getattr(value.children[0], "obj", getattr(value.children[0], "cls", None))
            return Family(cls=value.cls, detail=(value.aux, abstraction.static_key(owner)))
        if isinstance(value.handler, handlers.Instance):
            return Family(cls=value.cls, detail=frozenset(value.aux))
        is_list = value.cls in (list, tuple)
        detail = stacks.length_of(value) if is_list else value.aux
        layouts = tuple(map(_layout_of, value.children)) if here.scope.root.has_markers else ()
        is_packed = any(each is not None for each in layouts)
        return Family(cls=value.cls, detail=(detail, layouts) if is_packed else detail)

    def _by_width(self, numbers: list[Entry], apart: bool) -> Sequence[Hashable]:
        """Keys that keep apart the numbers which a common dtype would change. If `apart`, those of two kinds too."""
        leaves = [self.reader.leaf(entry.path, entry.value) for entry in numbers]
        if self.stay_on_host(numbers, leaves):
            return [None] * len(numbers)
        return sources.kept_apart(leaves, by_kind=apart)

    def _by_identity(self, family: Family, members: list[Entry], apart: bool) -> list[Hashable]:
        if apart:
            # Each trace of a loop's body makes its objects anew, so those have to share a place.
            return [entry.which if entry.is_old or self.is_branch else None for entry in members]
        if family.cls is FunctionType and self.is_branch:
            # No hook sees a closure assign to its cells, so an old one is never copied.
            return [entry.which if entry.is_old else None for entry in members]
        keys: list[Hashable] = [entry.which for entry in members]
        # Each use of a choice is traced for each alternative, and that of a packed container is a whole loop.
        is_packed = members[0].is_old and markers.packed_in(members[0].value.obj) is not None
        is_costly = (is_packed or any(entry.guards for entry in members)) and len(set(keys)) > _MAX_DISTINCT
        is_cheap = family.cls is not None and all(entry.is_old for entry in members) and not is_costly
        return keys if is_cheap else [None] * len(members)


def _layout_of(child: AbstractValue) -> Hashable:
    """Packed items join only with others that are laid out alike."""
    if type(child) is Keep and isinstance(child.obj, markers.Packed):
        return child.obj.take_apart()[0]
    return child.aux if type(child) is Node and issubclass(child.cls, markers.Packed) else None


def must_stay_apart(entries: Sequence[Entry], name: str) -> bool:
    if not RetraceHints.current().apart:
        return False
    identities = (aliases.known_identity(e.value.obj) if e.is_old else e.identity for e in entries)
    return aliases.is_kept_apart(name) or any(each and each.is_kept_apart for each in identities)


@dataclass(eq=False)
class Copy:
    """An array or object that a join made. `obj` stands for a different one of `originals` on each path."""

    obj: Any
    originals: Sequence[Entry]
    may_alias: set[Identity] = field(default_factory=set)

    @property
    def identity(self) -> Identity:
        return aliases.identity_of(self.obj)

    def inherit(self) -> None:
        """A copy of something that may not be read may not be read either."""
        for entry in self.originals:
            identity = entry.identity
            if identity and type(self.obj) in identity.repeats:
                self.identity.repeats = {*self.identity.repeats, type(self.obj)}
                self.identity.frozen = self.identity.frozen or identity.frozen
            if values.kind_of(self.obj) is Kind.JAX:
                kind = (entry.value.obj if entry.is_old else entry.value).kind
                self.identity.may_be_numpy |= kind is Kind.NUMPY or bool(identity and identity.may_be_numpy)
            if entry.is_old and identity and (refusal := identity.refusal):
                join_sites = [*refusal.join_sites, self.identity.join_site]
                aliases.invalidate(self.identity, refusal._replace(join_sites=join_sites))


def relate(copies: Sequence[Copy]) -> list[Hashable]:
    """Work out the may-alias set of each copy. Gives, for each, the positions of the other copies in that set."""
    users: dict[tuple[int, object], list[int]] = {}
    for n, copy in enumerate(copies):
        for entry in copy.originals:
            users.setdefault((entry.path, entry.identity or id(entry.value)), []).append(n)
    found: list[Hashable] = []
    for n, copy in enumerate(copies):
        siblings = set[int]()
        for entry in copy.originals:
            related = aliases.may_be(entry.identity) if entry.identity else set()
            copy.may_alias |= related
            siblings.update(*(users.get((entry.path, other), ()) for other in (*related, id(entry.value))))
        copy.may_alias |= {copies[sibling].identity for sibling in siblings}
        found.append(frozenset(siblings - {n}))
    return found
