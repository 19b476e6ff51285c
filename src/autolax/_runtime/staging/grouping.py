"""Which entries of a join can become one value. Those that cannot become the alternatives of a choice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import BuiltinMethodType, FunctionType, MethodWrapperType
from typing import Any, NamedTuple

import jax

from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import Leaf, Node
from autolax._runtime.staging import sources, stacks
from autolax._runtime.staging.entries import Entry, Reader
from autolax._runtime.values import dtypes, markers, values

_MAX_DISTINCT = 8
"""Old objects of one layout stay apart, so that their identities are exact, up to this many."""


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

    def groups(self, entries: Sequence[Entry], *, as_one: bool, apart: bool = False) -> list[list[Entry]]:
        """With `as_one`, identities do not matter. With `apart`, they all do."""
        families: dict[Family, list[Entry]] = {}
        for entry in entries:
            families.setdefault(self.family(entry), []).append(entry)
        groups: dict[Hashable, list[Entry]] = {}
        for n, (family, members) in enumerate(families.items()):
            if family.shape == () and family.detail is None and len(members) > 1:
                keys = self._by_width(members)
            elif family.has_identity and not as_one:
                keys = self._by_identity(family, members, apart)
            else:
                keys = [None] * len(members)
            for entry, key in zip(members, keys, strict=True):
                groups.setdefault((n, key), []).append(entry)
        return list(groups.values())

    def family(self, entry: Entry) -> Family:
        aval = entry.aval
        of = aval.type if type(aval) is Leaf else None
        if entry.is_old and values.is_numeric(aval.obj):
            is_view = getattr(aval.obj, "window", None) is not None
            of = values.type_of(aval.obj.held) if is_view else self.reader.leaf(entry.path, aval).type
        if of is not None:
            is_key = jax.numpy.issubdtype(of.dtype, jax.dtypes.extended)
            return Family(shape=of.shape, detail=of.dtype if is_key else None)
        handler = handler_of(aval.obj) if entry.is_old else None
        if handler is not None and not markers.is_unsettled(aval.obj):
            aval = self.reader.opened(entry.path, aval, handler)
        if type(aval) is not Node:
            return Family(detail=abstraction.static_key(entry.aval.obj))
        if aval.cls in (BuiltinMethodType, MethodWrapperType):
            # Such a method cannot be bound to a choice of objects.
            owner = getattr(aval.children[0], "obj", getattr(aval.children[0], "cls", None))
            return Family(cls=aval.cls, detail=(aval.aux, abstraction.static_key(owner)))
        if isinstance(aval.handler, handlers.Instance):
            return Family(cls=aval.cls, detail=frozenset(aval.aux))
        return Family(cls=aval.cls, detail=stacks.length_of(aval) if aval.cls in (list, tuple) else aval.aux)

    def _by_width(self, numbers: list[Entry]) -> list[Hashable]:
        """Keys that keep apart the Python numbers which the common dtype could not hold."""
        leaves = [self.reader.leaf(entry.path, entry.aval) for entry in numbers]
        if self.stay_on_host(numbers, leaves):
            return [None] * len(numbers)
        of, kind = sources.common_type(leaves)
        wide = [sources.loses_value(leaf, of.dtype, kind) for leaf in leaves]
        huge = [type(leaf.source) is int and not dtypes.fits(leaf.source) for leaf in leaves]
        return [leaf.source if h and w else (w,) for leaf, w, h in zip(leaves, wide, huge, strict=True)]

    def _by_identity(self, family: Family, members: list[Entry], apart: bool) -> list[Hashable]:
        if apart:
            # Each trace of a loop's body makes its objects anew, so those have to share a place.
            return [entry.which if entry.is_old or self.is_branch else None for entry in members]
        if family.cls is FunctionType and self.is_branch:
            # No hook sees a closure assign to its cells, so an old one is never copied.
            return [entry.which if entry.is_old else None for entry in members]
        keys: list[Hashable] = [entry.which for entry in members]
        grows = any(entry.guards for entry in members) and len(set(keys)) > _MAX_DISTINCT
        is_cheap = family.cls is not None and all(entry.is_old for entry in members) and not grows
        return keys if is_cheap else [None] * len(members)
