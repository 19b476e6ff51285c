"""The one place where paths meet: the arms of a branch, or the entry and the trips of a loop.

What is identical on all paths stays as it is. Numbers and arrays promote. Containers and objects merge
part by part. Anything else becomes a choice.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from types import BuiltinMethodType, FunctionType, MethodWrapperType
from typing import Any, NamedTuple

import jax
import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError, current_site
from autolax._lower import types
from autolax._runtime.state import (
    aliases,
    choices,
    exact,
    forms,
    logic,
    markers,
    runs,
    sources,
    structure,
    values,
)
from autolax._runtime.state.forms import Either, Form, Keep, Leaf, Node
from autolax._runtime.state.journal import Journal, Snapshot
from autolax._runtime.state.sources import Case, Column
from autolax._runtime.state.stand_in import DEAD, UNBOUND

_MAX_DISTINCT = 8
"""Old objects of one layout stay apart, so that their identities are exact, up to this many."""


class Entry(NamedTuple):
    """What something is on a path, where all of `guards` hold."""

    path: int
    guards: tuple[Any, ...]
    form: Form

    def holding(self, form: Form) -> Entry:
        return Entry(self.path, self.guards, form)


class Merger:
    """Builds the merged values at once. Those in `columns` get their data from `fill`.

    `conditions` says which path is taken, for a branch. A loop has none: its first path is the entry.
    """

    def __init__(
        self,
        paths: Sequence[rt.staging.Path],
        journal: Journal,
        conditions: Sequence[logic.Flag] | None = None,
        *,
        chosen_by: Sequence[logic.Flag] = (),
        keep_on_host: bool = False,
        as_one: bool = False,
        static_loop: object = None,
    ) -> None:
        self.static_loop = static_loop
        self.paths, self.journal, self.conditions = paths, journal, conditions
        self.keep_on_host, self.as_one = keep_on_host, as_one
        self.chosen_by = [f for f in conditions or chosen_by if type(f) is values.Value]
        self.solved: Iterator[Any] | None = None
        """The data of the columns that are on the host, in order, if it is already known."""
        self.columns: list[Column] = []
        self.signature: list[Hashable] = []
        """Equal for two merges whose columns correspond."""
        self.conflicts: list[tuple[int, str, bool]] = []
        """For each choice: its size, its description, and whether the first path has an option of its own."""
        self._done: dict[Hashable, tuple[Any, int]] = {}
        self._opened: dict[tuple[int, int], tuple[Any, Form]] = {}
        self.copies: list[tuple[Any, list[tuple[int, Form]]]] = []
        self._after_fill: list[Callable[[], None]] = []
        self._installs: list[Callable[[], None]] = []

    # What changed

    def merge_changes(self) -> None:
        objects = {key: obj for path in self.paths for key, obj in path.changed.items()}
        position = {key: i for i, key in enumerate(self.journal.snapshots)}
        for key in sorted(objects, key=lambda key: (position.get(key, -1), key)):
            length = len(self.signature)
            self.signature.append(key)
            if key not in position:
                self._merge_stored(objects[key])
            elif not self._merge_contents(self.journal.snapshots[key]):
                del self.signature[length:]

    def _merge_stored(self, array: values.Value) -> None:
        entries = [
            Entry(p, (), self._leaf(p, Keep(array)))
            for p, path in enumerate(self.paths)
            if path.covers(array)
        ]
        merged = self._array(entries, self.journal.name_of(array))
        for column in self.columns[-1:]:
            column.is_store |= column.value is merged
        self._installs.append(lambda: array.assign(getattr(merged, "held", merged)))
        array.origins |= values.origins_of(merged)

    def _merge_contents(self, snapshot: Snapshot) -> bool:
        """False if the object turns out to be as it was."""
        obj, shape = snapshot.obj, snapshot.shape
        entries = self._options(
            Entry(p, (), self._open(p, Keep(obj), shape))
            for p, path in enumerate(self.paths)
            if path.covers(obj)
        )
        if isinstance(shape, structure.Instance) or shape is structure.CLASS:
            entries = _with_all_attributes(entries)
        groups = self._groups(entries)
        if len(groups) > 1:
            choice = self._choice(groups, snapshot.name, entries)
            self._installs.append(lambda: markers.unsettle(obj, choice))
            return True
        nodes = self._aligned(entries)
        layout, parts = self._parts(nodes, snapshot.name)
        self._installs.append(lambda: shape.fill(obj, layout, parts))
        return snapshot.differs_from(layout, parts)

    def fill(self, data: Iterable[Any]) -> None:
        """Give the columns their data, and put the merged contents in the objects that changed."""
        for column, item in zip(self.columns, data, strict=True):
            column.value.held = item
        for action in self._after_fill + self._installs:
            action()
        for copy, _ in self.copies:
            aliases.link(aliases.identity_of(copy), self.peers[id(copy)])
        for path in self.paths:
            for identity, refusal in path.spoiled:
                identity.spoil(refusal)

    def finish(self) -> None:
        """Work out which copies may be one object. Call it once everything has been merged."""
        self.peers: dict[int, set[aliases.Identity]] = {}
        users: dict[tuple[int, object], list[int]] = {}
        for n, (_, originals) in enumerate(self.copies):
            for path, form in originals:
                users.setdefault((path, identity_in(form) or id(form)), []).append(n)
        for n, (copy, originals) in enumerate(self.copies):
            peers, siblings = set[aliases.Identity](), set[int]()
            for path, form in originals:
                identity = identity_in(form)
                related = aliases.may_be(identity) if identity else set()
                peers |= related
                siblings.update(*(users.get((path, other), ()) for other in (*related, id(form))))
            self.signature.append(frozenset(siblings - {n}))
            self.peers[id(copy)] = peers | {aliases.identity_of(self.copies[s][0]) for s in siblings}

    # One value

    def merge_paths(self, each: Sequence[Form], name: str) -> Any:
        return self.merge([Entry(p, (), form) for p, form in enumerate(each)], name)

    def merge(self, entries: Sequence[Entry], name: str) -> Any:
        live = [entry for entry in entries if not forms.is_dead(entry.form)]
        if not self.as_one and _all_the_same(live):
            obj = live[0].form.obj if live else DEAD  # type: ignore[union-attr]
            self.signature.append(forms.static_key(obj))
            return obj
        options = self._options(live)
        groups = self._groups(options)
        return self._one(groups[0], name) if len(groups) == 1 else self._choice(groups, name, live)

    def _options(self, entries: Iterable[Entry]) -> list[Entry]:
        """The entries, with each choice spread into its alternatives."""
        found = []
        for entry in entries:
            form = entry.form
            if type(form) is Keep and type(form.obj) is choices.Choice:
                options = choices.possible(form.obj, self.paths[entry.path].facts)
                form = Either([(Keep(flag), Keep(values.boxed(value))) for flag, value in options])
            if type(form) is not Either:
                found.append(entry)
                continue
            for flag, option in form.options:
                guard = flag.obj if type(flag) is Keep else flag.source  # type: ignore[union-attr]
                guard = (
                    logic.known(guard, self.paths[entry.path].facts) if type(guard) is values.Value else guard
                )
                if guard is False:
                    continue
                guards = entry.guards if guard is True else (*entry.guards, guard)
                found += self._options([Entry(entry.path, guards, option)])
        return found

    def _groups(self, entries: Sequence[Entry]) -> list[list[Entry]]:
        """The entries, in groups that can each become one value."""
        buckets: dict[Hashable, list[Entry]] = {}
        for entry in entries:
            buckets.setdefault(self._family(entry), []).append(entry)
        groups: list[list[Entry]] = []
        for family, bucket in buckets.items():
            apart: dict[Hashable, list[Entry]] = {}
            for entry, key in zip(bucket, self._distinctions(family, bucket), strict=True):
                apart.setdefault(key, []).append(entry)
            groups += apart.values()
        return groups

    def _family(self, entry: Entry) -> Hashable:
        form = entry.form
        if type(form) is Keep and (type(form.obj) is values.Value or values.is_number(form.obj)):
            form = self._leaf(entry.path, form)
        if type(form) is Leaf:
            is_key = jax.numpy.issubdtype(form.type.dtype, jax.dtypes.extended)
            return "array", form.type.shape, form.type.dtype if is_key else None
        if type(form) is Keep:
            shape = structure.shape_of(form.obj)
            if shape is None or markers.is_unsettled(form.obj):
                return "static", forms.static_key(form.obj)
            form = self._open(entry.path, form, shape)
        if type(form) is not Node:
            return "static", forms.static_key(entry.form.obj)  # type: ignore[union-attr]
        if form.cls in (BuiltinMethodType, MethodWrapperType):
            # Such a method cannot be bound to a choice of objects.
            owner = form.parts[0]
            return (
                "object",
                form.cls,
                form.layout,
                forms.static_key(getattr(owner, "obj", getattr(owner, "cls", None))),
            )
        if isinstance(form.shape, structure.Instance):
            return "object", form.cls, frozenset(form.layout)
        return "object", form.cls, runs.length_of(form) if form.cls in (list, tuple) else form.layout

    def _distinctions(self, family: Any, bucket: list[Entry]) -> list[Hashable]:
        """Keys that keep apart those entries of a family that would lose something by merging."""
        kept = [entry.form.obj for entry in bucket if type(entry.form) is Keep]
        if family[0] == "array" and len(bucket) > 1 and not family[1] and not family[2]:
            leaves = [self._leaf(entry.path, entry.form) for entry in bucket]
            if not self._stay_on_host(bucket, leaves):
                dtype = sources.common_type(leaves)[0].dtype
                wide = [sources.loses_value(leaf, dtype) for leaf in leaves]
                huge = [type(leaf.source) is int and not exact.fits(leaf.source) for leaf in leaves]
                return [
                    leaf.source if h and w else (w,) for leaf, w, h in zip(leaves, wide, huge, strict=True)
                ]
        elif family[:2] == ("object", FunctionType) and self.conditions is not None and not self.as_one:
            # No hook sees a closure assign to its cells, so an old one is never copied.
            return [id(entry.form.obj) if type(entry.form) is Keep else None for entry in bucket]
        elif family[0] == "object" and not self.as_one and len(kept) == len(bucket):
            has_identity = not issubclass(family[1], (tuple, slice, structure.Composite))
            grows = any(entry.guards for entry in bucket) and len(set(map(id, kept))) > _MAX_DISTINCT
            if has_identity and not grows:
                return [id(obj) for obj in kept]
        return [None] * len(bucket)

    def _one(self, group: list[Entry], name: str) -> Any:
        if _all_the_same(group):
            self.signature.append(forms.static_key(group[0].form.obj))  # type: ignore[union-attr]
            return group[0].form.obj  # type: ignore[union-attr]
        family: Any = self._family(group[0])
        if family[:2] == ("array", ()):
            return self._array(group, name)
        # Names that are aliases on every path are aliases afterwards.
        key = tuple(
            (e.path, *map(id, e.guards), id(e.form.obj if type(e.form) is Keep else e.form)) for e in group
        )
        if key in self._done:
            self.signature.append(("alias", self._done[key][1]))
            return self._done[key][0]
        number = len(self._done)
        if family[0] == "array":
            merged = self._array(group, name)
        else:
            nodes = self._aligned([entry.holding(self._open(entry.path, entry.form)) for entry in group])
            first: Any = nodes[0].form
            if not first.shape.mutable:
                return first.shape.build(first.cls, *self._parts(nodes, name))
            merged = first.shape.blank(first.cls, first.layout)
            self._done[key] = merged, number
            first.shape.fill(merged, *self._parts(nodes, name))
        self._done[key] = merged, number
        aliases.identity_of(merged).name, aliases.identity_of(merged).loop = name, self.static_loop
        self.copies.append((merged, [(entry.path, entry.form) for entry in group]))
        return merged

    # Containers and objects

    def _open(self, path: int, form: Form, shape: structure.Shape | None = None) -> Form:
        """The contents, on this path, of an old object."""
        if type(form) is not Keep:
            return form
        obj = form.obj
        if id(obj) in self.paths[path].contents:
            return self.paths[path].contents[id(obj)]
        if (path, id(obj)) not in self._opened:
            shape = shape or structure.shape_of(obj)
            assert shape is not None
            self._opened[path, id(obj)] = obj, forms.Freezer(lambda _: True).contents(obj, shape)
        return self._opened[path, id(obj)][1]

    def _aligned(self, nodes: list[Entry]) -> list[Entry]:
        first: Any = nodes[0].form
        if isinstance(first.shape, structure.Instance):
            return _with_all_attributes(nodes)
        if first.cls not in (list, tuple):
            return nodes
        lists = runs.aligned([(entry.form, functools.partial(self._leaf, entry.path)) for entry in nodes])
        return [entry.holding(form) for entry, form in zip(nodes, lists, strict=True)]

    def _parts(self, nodes: Sequence[Any], name: str) -> tuple[Hashable, list[Any]]:
        first = nodes[0].form
        self.signature.append((first.cls, first.layout))
        as_one, self.as_one = self.as_one, False
        parts = [
            self.merge(
                [entry.holding(entry.form.parts[i]) for entry in nodes],
                name + first.shape.label(first.layout, i),
            )
            for i in range(len(first.parts))
        ]
        self.as_one = as_one
        return first.layout, parts

    # Numbers and arrays

    def _leaf(self, path: int, form: Any) -> Leaf:
        if type(form) is Leaf:
            return form
        obj = form.obj
        if type(obj) is not values.Value:
            return Leaf(obj, values.type_of(obj), values.kind_of(obj))
        contents = self.paths[path].contents
        if id(obj) in contents:
            return contents[id(obj)]  # type: ignore[return-value]
        if id(obj.base) in contents:
            raise ConversionError(
                "a view is merged with another array while a traced branch stores into its base",
                "Take a `.copy()` of the view.",
            )
        data = obj.data
        data = data.copy() if type(data) is np.ndarray else data
        return Leaf(data, values.type_of(data), obj.kind, obj.origins, None, obj.stored, obj.linear)

    def _stay_on_host(self, group: Sequence[Entry], leaves: Sequence[Leaf]) -> bool:
        flags = [guard for entry in group for guard in entry.guards] + (
            self.chosen_by if self.conditions else []
        )
        inputs = [*(leaf.source for leaf in leaves), *map(values.data_of, flags)]
        if self.conditions is None and any(entry.guards for entry in group):
            return False
        return (self.conditions is not None or self.keep_on_host) and all(map(sources.is_host, inputs))

    def _array(self, group: Sequence[Entry], name: str) -> Any:
        leaves = [self._leaf(entry.path, entry.form) for entry in group]
        traced = [flag.data for flag in self.chosen_by if not flag.is_host]
        of, kind = sources.common_type(leaves, traced)
        cases = [Case(e.path, e.guards, leaf.source) for e, leaf in zip(group, leaves, strict=True)]
        origins = values.origins_of(*self.chosen_by).union(*(leaf.origins for leaf in leaves))
        merged = values.Value(of, kind, origins)
        merged.stored = any(leaf.stored for leaf in leaves)
        on_host = self._stay_on_host(group, leaves)
        column = Column(merged, of, cases, name, leaves, on_host=on_host)
        self.signature.append((of, kind, on_host))
        if on_host and self.solved is not None:
            merged.held = next(self.solved)
            return merged.held if values.is_number(merged.held) else merged
        is_small = not of.shape and all(
            map(sources.is_outside, (x for c in cases for x in (*c.guards, c.source)))
        )
        if self.conditions is None or not (
            on_host or is_small or (len(cases) == 1 and sources.is_outside(cases[0].source))
        ):
            return self._pending(column)
        if len(cases) == 1:
            merged.held, merged.linear = cases[0].source, leaves[0].linear
        elif of.dtype == bool and not of.shape and kind is values.Kind.PYTHON:
            return logic.any_of(logic.both(self._flag(case), _as_flag(case.source)) for case in cases)
        else:
            merged.held = self._select(column)
        return merged.held if values.is_number(merged.held) else merged

    def _flag(self, case: Case) -> logic.Flag:
        assert self.conditions is not None
        return logic.all_of([self.conditions[case.path], *map(_as_flag, case.guards)])

    def _select(self, column: Column) -> Any:
        result = column.cases[-1].source
        for case in reversed(column.cases[:-1]):
            flag = values.data_of(self._flag(case))
            if type(flag) is bool:
                result = case.source if flag else result
            elif column.on_host:
                result = exact.step(exact.select, flag, case.source, result)
            else:
                chosen, other = (
                    types.cast(values.transferable(x), column.type) for x in (case.source, result)
                )
                result = types.cast(jax.numpy.where(values.transferable(flag), chosen, other), column.type)
        return result

    def _pending(self, column: Column) -> values.Value:
        column.cases = [
            case._replace(guards=tuple(map(values.data_of, case.guards))) for case in column.cases
        ]
        self.columns.append(column)
        if self.conditions is not None and len(self.conditions) == 2 and column.type.dtype == bool:
            sure = {c.source: c.path for c in column.cases if type(c.source) is bool and not c.guards}
            if column.otherwise is False:
                sure.update((False, p) for p in {0, 1} - {case.path for case in column.cases})
            column.value.implies = {not value: (self.conditions[1 - path],) for value, path in sure.items()}
        return column.value

    # Choices

    def flag(self, group: Sequence[Entry], name: str) -> logic.Flag:
        """Whether one of these entries is the one in effect."""
        cases = [Case(entry.path, entry.guards, True) for entry in group]
        if self.conditions is not None and all(sources.is_outside(g) for case in cases for g in case.guards):
            return logic.any_of(map(self._flag, cases))
        traced = [flag.data for flag in self.chosen_by if not flag.is_host]
        inner = [self.paths[c.path].type_of(g) for c in cases for g in c.guards]
        of = types.join([values.type_of(True), *inner], np.dtype(bool), False, traced)
        self.signature.append(of)
        value = values.Value(of, values.Kind.PYTHON, values.origins_of(*self.chosen_by))
        return self._pending(Column(value, of, cases, f"which kind of value {name} is", otherwise=False))

    def _choice(self, groups: list[list[Entry]], name: str, entries: Sequence[Entry]) -> choices.Choice:
        first, second, *others = (forms.describe(group[0].form) for group in groups[:3])
        subject = f"`{name}`" if name[:1].isidentifier() and " " not in name else name
        conflict = f"{subject} is {first} on one path and {second} on {'another' if others else 'the other'}"
        # Containers that grow, and choices made from choices on every path, cost far more than their number.
        multiplies = len(groups) > 1 + max(len(getattr(e.form, "options", ())) for e in entries) > 2
        is_container = all(getattr(group[0].form, "cls", None) in (list, dict, set) for group in groups)
        limit = choices.MAX_COMBINATIONS if multiplies or is_container else choices.MAX_ALTERNATIVES
        if len(groups) > limit:
            raise ConversionError(
                f"{conflict}, and has more than the limit of {limit} alternatives",
                "Keep the data in arrays of fixed size, with a count or a mask.",
            )
        earlier = [e.form for e in entries if type(e.form) is Either and len(e.form.options) == len(groups)]
        choice = choices.Choice([], earlier[0].refusal if earlier else (conflict, current_site()))
        lonely = any(
            {e.path for e in g} == {0} and getattr(g[0].form, "obj", None) is not UNBOUND for g in groups
        )
        self.conflicts.append((sum(self._family(g[0])[0] != "static" for g in groups), conflict, lonely))  # type: ignore[index]
        self.signature.append(len(groups))
        merged = [self._one(group, name) for group in groups]
        flags = [self.flag(group, name) for group in groups[:-1]]

        def complete() -> None:
            last = logic.negate(logic.any_of(flags))
            choice.options = list(zip([*flags, last], merged, strict=True))

        self._after_fill.append(complete)
        return choice


def _all_the_same(entries: Sequence[Entry]) -> bool:
    kept = [entry.form.obj for entry in entries if type(entry.form) is Keep]
    if len(kept) < len(entries):
        return False
    return all(obj is kept[0] for obj in kept) or len(set(map(forms.static_key, kept))) == 1


def identity_in(form: Form) -> aliases.Identity | None:
    return aliases.identity_of(form.obj) if type(form) is Keep else getattr(form, "identity", None)


def _as_flag(source: Any) -> logic.Flag:
    return source if type(source) in (bool, values.Value) else values.Value(source, values.Kind.PYTHON)


def _inherited(form: Node, name: str) -> Any:
    found = inspect.getattr_static(form.cls, name, UNBOUND)
    return UNBOUND if hasattr(type(found), "__get__") else found


def _with_all_attributes(entries: Sequence[Any]) -> list[Entry]:
    """An attribute that is set on only some paths is unbound on the others, as a variable would be."""
    names = tuple(dict.fromkeys(name for entry in entries for name in entry.form.layout))
    result = []
    for entry in entries:
        own = dict(zip(entry.form.layout, entry.form.parts, strict=True))
        parts = [own.get(name) or Keep(_inherited(entry.form, name)) for name in names]
        result.append(entry.holding(replace(entry.form, layout=names, parts=parts)))
    return result


def one_of(options: Sequence[tuple[logic.Flag, Any]], name: str, *, as_one: bool = False) -> Any:
    """The merge of values that already exist, each under its flag."""
    paths = [rt.staging.Path() for _ in options]
    merger = Merger(paths, Journal(), [flag for flag, _ in options], as_one=as_one)
    result = merger.merge_paths([Keep(values.boxed(value)) for _, value in options], name)
    rt.staging.emit(merger)
    return result
