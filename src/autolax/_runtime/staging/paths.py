"""The record of a traced block, which can be joined with others and replayed, and what each variable holds on it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from jax.core import ShapedArray
from jax.extend.core import jaxpr_as_fun

from autolax._errors import Site
from autolax._runtime.core import handlers
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import NodeHandler
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite, Refusal
from autolax._runtime.core.stand_in import UNBOUND
from autolax._runtime.heap import abstraction, aliases, host_arrays
from autolax._runtime.heap.abstraction import AbstractValue, Either, Keep, Leaf, Output
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import stacks
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.logic import Facts
from autolax._runtime.values.values import Value


@dataclass(eq=False)
class Path:
    """What one trace of a block computed, changed and raised. `Path()` is the path that does nothing."""

    jaxpr: Any = None
    result: AbstractValue = field(default_factory=lambda: abstraction.NOTHING)
    changed: dict[int, Any] = field(default_factory=dict)
    """The old objects and arrays that it changed, by id."""
    contents: dict[int, AbstractValue] = field(default_factory=dict)
    """What they held at its end."""
    failures: list[tuple[AbstractValue, AbstractValue, Site | None]] = field(default_factory=list)
    invalidated: list[tuple[Identity, Refusal]] = field(default_factory=list)
    narrowed: dict[int, dict[Any, Any]] = field(default_factory=dict)
    deferred: list[tuple[AbstractValue, AbstractValue, Any]] = field(default_factory=list)
    extra: Any = None
    facts: Facts | None = None
    """The flags whose truth follows from its condition."""
    limits: dict[tuple[Output, bool], list[logic.Limit]] = field(default_factory=dict)
    """For each value of each flag that it computed, the ranges that follow for integers from before the block."""
    is_partial: bool = False
    """Whether a join should ignore this path for the objects that it did not change."""
    unseen: set[int] = field(default_factory=set)
    """For a path that raises, the ids of objects that nothing will read again. A join ignores it for those."""

    @property
    def has_effects(self) -> bool:
        return self.jaxpr is not None and bool(self.jaxpr.effects)

    def replay(self, *inputs: Any) -> Sequence[Any]:
        return () if self.jaxpr is None else jaxpr_as_fun(self.jaxpr)(*inputs)

    def type_of(self, source: Any) -> ShapedArray:
        is_output = type(source) is Output
        return self.jaxpr.out_avals[source.index] if is_output else values.type_of(values.data_of(source))

    def settles(self, source: object) -> bool | None:
        """The value of a flag on this path, if that is known."""
        return source if type(source) is bool else (self.facts or {}).get(id(source), (None, None))[1]

    def limits_if(self, flag: object, holds: bool) -> list[logic.Limit]:
        return self.limits.get((flag, holds), []) if type(flag) is Output else []

    def record_changes(self, heap: HeapSnapshot, abstract: abstraction.Abstractor) -> None:
        for snapshot in heap.changed():
            if snapshot.handler is host_arrays.CONTENTS:
                raise host_arrays.refusal(snapshot.obj, snapshot.name)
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
        for (source, flag), holds in itertools.product(abstract.flags.items(), (False, True)):
            self.limits[source, holds] = [x for x in logic.assume({}, flag, holds) if x.born < heap.start]

    def roll_back(self, heap: HeapSnapshot) -> None:
        """Undo what the path did, but remember which objects it made unreadable."""
        self.invalidated = [(identity, identity.refusal) for identity in heap.invalidated if identity.refusal]
        heap.roll_back()


class Entry(NamedTuple):
    """The abstract value of a variable or an item on one path, where all of `guards` hold."""

    path: int
    guards: tuple[Any, ...]
    value: Any

    def holding(self, value: AbstractValue) -> Entry:
        return Entry(self.path, self.guards, value)

    @property
    def is_old(self) -> bool:
        return type(self.value) is Keep

    @property
    def identity(self) -> Identity | None:
        return aliases.identity_of(self.value.obj) if self.is_old else getattr(self.value, "identity", None)

    @property
    def which(self) -> int:
        """Equal for entries that hold one object."""
        return id(self.value.obj if self.is_old else self.value)


def all_the_same(entries: Sequence[Entry]) -> bool:
    if not all(entry.is_old for entry in entries):
        return False
    kept = [entry.value.obj for entry in entries]
    return all(obj is kept[0] for obj in kept) or len(set(map(abstraction.static_key, kept))) == 1


class Reader:
    """Reads entries as their paths left them: an object from before the block may have other contents on each."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._opened: dict[tuple[int, int], tuple[Any, AbstractValue]] = {}

    def options(self, entries: Iterable[Entry]) -> list[Entry]:
        """The entries, with each choice spread into its alternatives."""
        found = []
        for entry in entries:
            held, facts = entry.value, self.paths[entry.path].facts
            if entry.is_old and type(held.obj) is Choice:
                options = choices.possible(held.obj, facts)
                held = Either([(Keep(flag), Keep(values.boxed(value))) for flag, value in options])
            if type(held) is not Either:
                found.append(
                    entry.holding(Keep(values.Moved.current().follow(held.obj))) if entry.is_old else entry
                )
                continue
            for flag, option in held.options:
                guard = abstraction.held_by(flag)
                guard = logic.known(guard, facts) if type(guard) is Value else guard
                if guard is not False:
                    guards = entry.guards if guard is True else (*entry.guards, guard)
                    found += self.options([Entry(entry.path, guards, option)])
        return found

    def opened(self, path: int, value: AbstractValue, handler: NodeHandler | None = None) -> AbstractValue:
        """The contents of an object on this path."""
        if type(value) is not Keep:
            return value
        obj = value.obj
        obj, changed = value.obj, self.paths[path].contents
        if id(obj) in changed:
            return changed[id(obj)]
        if (path, id(obj)) not in self._opened:
            handler = handler or handler_of(obj)
            assert handler is not None
            self._opened[path, id(obj)] = obj, abstraction.Abstractor(lambda _: True).contents(obj, handler)
        return self._opened[path, id(obj)][1]

    def leaf(self, path: int, value: Any) -> Leaf:
        """A number, or the contents of an array on this path."""
        if type(value) is Leaf:
            return value
        obj, changed = value.obj, self.paths[path].contents
        if values.is_number(obj):
            return Leaf(obj, values.type_of(obj), values.kind_of(obj))
        if type(stored := changed.get(id(obj))) is Leaf:
            return stored
        if id(obj.base) in changed:
            raise InvalidatedRead(
                "a view is joined with another array while a traced branch stores into its base",
                "Take a `.copy()` of the view.",
                None,
                [JoinSite(aliases.this_join())],
            )
        return abstraction.Abstractor(lambda _: False, in_place=True).leaf(obj)

    def aligned(self, nodes: list[Entry]) -> list[Entry]:
        """The contents of objects of one family, with matching children at the same positions."""
        first = nodes[0].value
        if isinstance(first.handler, handlers.Instance):
            return with_all_attributes(nodes)
        if first.cls not in (list, tuple):
            return nodes
        lists = stacks.aligned([(entry.value, functools.partial(self.leaf, entry.path)) for entry in nodes])
        return [entry.holding(value) for entry, value in zip(nodes, lists, strict=True)]


def with_all_attributes(entries: Sequence[Entry]) -> list[Entry]:
    """An attribute that is set on only some paths is unbound on the others, as a variable would be."""
    names = tuple(dict.fromkeys(name for entry in entries for name in entry.value.aux))
    result = []
    for entry in entries:
        own = dict(zip(entry.value.aux, entry.value.children, strict=True))
        children = [own.get(name) or Keep(UNBOUND) for name in names]
        result.append(entry.holding(replace(entry.value, aux=names, children=children)))
    return result
