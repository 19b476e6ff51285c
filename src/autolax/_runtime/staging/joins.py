"""The one place where paths meet: the arms of a branch, or the entry and the iterations of a loop.

What is identical on all paths stays as it is. Numbers and arrays promote. Containers and objects join
child by child. Anything else becomes a choice.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from autolax._errors import ConversionError, current_site
from autolax._lower import types
from autolax._runtime.core import handlers
from autolax._runtime.core.nodes import ObjectSnapshot
from autolax._runtime.core.retrace import JoinSite, RetraceHints
from autolax._runtime.core.stand_in import DEAD, UNBOUND, Flag, StandIn
from autolax._runtime.heap import abstraction, aliases, snapshots
from autolax._runtime.heap.abstraction import AbstractValue, Either, Keep, Leaf
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import grouping, sources
from autolax._runtime.staging.effects import Effect, Raised
from autolax._runtime.staging.grouping import Family
from autolax._runtime.staging.paths import Entry, Path, Reader, all_the_same, with_all_attributes
from autolax._runtime.staging.sources import Case, Phi
from autolax._runtime.values import choices, dtypes, exact, logic, markers, values, views
from autolax._runtime.values.choices import Choice, Conflict
from autolax._runtime.values.logic import Implications
from autolax._runtime.values.markers import Packed
from autolax._runtime.values.values import Eager, Kind, Value


@dataclass(eq=False)
class Join:
    """Makes the joined values. The arrays among them (`phis`) start empty, and get their data from `fill`.

    `conditions` says which path is taken, for a branch. A loop has none: its first path is the entry.
    """

    paths: Sequence[Path]
    heap: HeapSnapshot
    conditions: Sequence[Flag] | None = None
    chosen_by: Sequence[Flag] = ()
    """The flags whose origins and devices the joined values share. For a branch, its conditions."""
    keep_on_host: Collection[type] = ()
    """For a loop, the types of number that the host computes, if they depend on nothing traced."""
    widen: Callable[[str, Sequence[Leaf], Eager], None] | None = None
    """For the carry of a loop, it makes the bounds of a Python int hold on every iteration."""
    as_one: bool = False
    static_loop: object = None
    solved: Iterator[Any] | None = None
    """The data of the phis that are on the host, in order, if it is already known."""

    def __post_init__(self) -> None:
        self.chosen_by = values.boxes_among(self.conditions or self.chosen_by)
        self.phis: list[Phi] = []
        self.signature: list[Hashable] = []
        """Equal for two joins whose phis correspond."""
        self.conflicts: list[tuple[int, Conflict, bool]] = []
        """For each choice: its size, its description, and whether the first path has an option of its own."""
        self.unsettled: list[Any] = []
        """The containers whose length or keys differ between the paths."""
        self.deepest = self._depth = 0
        """How far choices lie within one another."""
        self._done: dict[Hashable, tuple[Any, int]] = {}
        self._reader = Reader(self.paths)
        self._grouping = grouping.Grouping(self._reader, self.conditions is not None, self._stay_on_host)
        self.copies: list[grouping.Copy] = []
        self._after_fill: list[Callable[[], None]] = []
        self._installs: list[Callable[[], None]] = []

    # What changed

    def join_changes(self) -> None:
        objects = {key: obj for path in self.paths for key, obj in path.changed.items()}
        position = {key: i for i, key in enumerate(self.heap.snapshots)}
        for key in sorted(objects, key=lambda key: (position.get(key, -1), key)):
            length = len(self.signature)
            self.signature.append(key)
            if key not in position:
                self._join_stored(objects[key])
            elif not self._join_contents(self.heap.snapshots[key]):
                del self.signature[length:]

    def _covering(self, obj: object) -> list[int]:
        """The paths that say what `obj` holds at their end."""
        paths = ((n, path) for n, path in enumerate(self.paths) if id(obj) not in path.unseen)
        return [n for n, path in paths if not path.is_partial or id(obj) in path.contents]

    def _join_stored(self, array: Value) -> None:
        entries = [Entry(n, (), self._reader.leaf(n, Keep(array))) for n in self._covering(array)]
        joined = self._array(entries, self.heap.name_of(array))
        for phi in self.phis[-1:]:
            phi.is_store |= phi.value is joined
        self._installs.append(lambda: snapshots.assign(array, values.held_in(joined)))
        array.origins |= values.origins_of(joined)

    def _join_contents(self, snapshot: ObjectSnapshot) -> bool:
        """False if the object turns out to be as it was."""
        obj, handler = snapshot.obj, snapshot.handler
        contents = (Entry(n, (), self._reader.opened(n, Keep(obj), handler)) for n in self._covering(obj))
        entries = self._reader.options(contents)
        if isinstance(handler, handlers.Instance) or handler is handlers.CLASS:
            entries = with_all_attributes(entries)
        groups = self._grouping.groups(entries, as_one=self.as_one)
        if len(groups) > 1:
            choice = self._choice(groups, snapshot.name, entries, apart=False)
            self._installs.append(lambda: markers.unsettle(obj, choice))
            self.unsettled.append(obj)
            return True
        aux, children = self._children(self._reader.aligned(entries), snapshot.name)
        self._installs.append(lambda: handler.fill(obj, aux, children))
        return snapshot.differs_from(aux, children)

    def join_failures(self) -> list[Raised]:
        """The exceptions that each path may have raised, for the code after the branch or loop."""
        return self._join_flagged([path.failures for path in self.paths], "an exception")

    def join_deferred(self) -> list[Effect]:
        return self._join_flagged([path.deferred for path in self.paths], "an effect")

    def _join_flagged(self, on_each_path: Sequence[Sequence[Any]], name: str) -> list[tuple[Flag, Any, Any]]:
        found = []
        for n, triples in enumerate(on_each_path):
            for flag, value, static in triples:
                guard = abstraction.held_by(flag)
                entries = [Entry(n, () if guard is True else (guard,), value)]
                found.append((self._any_of(entries, name), self.join(entries, name), static))
        return found

    def fill(self, data: Iterable[Any]) -> None:
        """Give the phis their data, and put the joined contents in the objects that changed."""
        for phi, item in zip(self.phis, data, strict=True):
            phi.value.held = item
        for action in self._after_fill + self._installs:
            action()
        for copy in self.copies:
            aliases.link(copy.identity, copy.may_alias)
        for path in self.paths:
            for identity, refusal in path.invalidated:
                aliases.invalidate(identity, refusal)
        for copy in self.copies:
            copy.inherit()

    def finish(self) -> None:
        """Work out which copies may be one object. Call it once everything has been joined."""
        self.signature += grouping.relate(self.copies)

    # One value

    def join_paths(self, each: Sequence[AbstractValue], name: str) -> Any:
        return self.join([Entry(p, (), value) for p, value in enumerate(each)], name)

    def join(
        self, entries: Sequence[Entry], name: str, *, is_part: bool = False, may_be_apart: bool = True
    ) -> Any:
        live = [entry for entry in entries if not abstraction.is_dead(entry.value)]
        if not self.as_one and all_the_same(live):
            obj = live[0].value.obj if live else DEAD
            self.signature.append(abstraction.static_key(obj))
            return obj
        options = self._reader.options(live)
        apart = may_be_apart and not self.as_one and grouping.must_stay_apart(options, name)
        if apart:
            options = [entry.holding(getattr(entry.value, "view", None) or entry.value) for entry in options]
        groups = self._grouping.groups(options, as_one=self.as_one, apart=apart, is_part=is_part)
        if len(groups) > 1:
            return self._choice(groups, name, live, apart)
        return self._one(groups[0], name, apart)

    def _one(self, group: list[Entry], name: str, apart: bool) -> Any:
        is_same = all_the_same(group)
        family = self._grouping.family(group[0]) if apart or not is_same else Family()
        is_kept_apart = apart and family.has_identity
        if is_same:
            joined = group[0].value.obj
            self.signature.append(abstraction.static_key(joined))
        elif family.shape == ():
            joined = self._array(group, name)
        elif is_kept_apart and self.conditions is not None:
            # It is one object, whichever names have it under whichever guards.
            joined = self._copy([group[0]._replace(guards=())], family, name, apart)
        else:
            joined = self._copy(group, family, name, apart)
        if is_kept_apart:
            aliases.identity_of(joined).is_kept_apart = True
        return joined

    def _copy(self, group: list[Entry], family: Family, name: str, apart: bool) -> Any:
        # Names that are aliases on every path are aliases afterwards.
        key = tuple((entry.path, *map(id, entry.guards), entry.which) for entry in group)
        if key in self._done:
            self.signature.append(("alias", self._done[key][1]))
            return self._done[key][0]
        number = len(self._done)
        if family.shape is not None:
            joined = self._array(group, name)
        else:
            nodes = self._reader.aligned([e.holding(self._reader.opened(e.path, e.value)) for e in group])
            first = nodes[0].value
            if first.handler is views.RECIPE:
                self._done[key] = self._view(nodes, name), number
                return self._done[key][0]
            if not first.handler.mutable:
                return first.handler.build(first.cls, *self._children(nodes, name, is_merged=not apart))
            joined = first.handler.blank(first.cls, first.aux)
            self._done[key] = joined, number
            first.handler.fill(joined, *self._children(nodes, name))
        self._done[key] = joined, number
        self.copies.append(grouping.Copy(joined, group))
        self.copies[-1].identity.join_site = JoinSite(aliases.this_join(name), self.static_loop)
        return joined

    def _view(self, recipes: Sequence[Entry], name: str) -> Value:
        """A view that is taken again from its array, once that and the index have their data."""
        aux, children = self._children(recipes, name)
        view = Value(None, Kind.NUMPY)
        self._after_fill.append(lambda: views.remake(view, aux, children))
        return view

    # Containers and objects

    def _children(
        self, nodes: Sequence[Entry], name: str, *, is_merged: bool = False
    ) -> tuple[Hashable, list[Any]]:
        """The parts of stand-ins that are merged into one cannot be kept apart."""
        first = nodes[0].value
        self.signature.append((first.cls, first.aux))
        as_one, self.as_one, count = self.as_one, issubclass(first.cls, Packed), len(self.copies)
        children, is_part = [], issubclass(first.cls, StandIn)
        for n in range(len(first.children)):
            entries = [entry.holding(entry.value.children[n]) for entry in nodes]
            label = name + first.handler.label(first.aux, n)
            children.append(
                self.join(entries, label, is_part=is_part, may_be_apart=not (is_part and is_merged))
            )
        if issubclass(first.cls, Packed):
            del self.copies[count:]  # A buffer's columns are its own. Only its container can have aliases.
        self.as_one = as_one
        return first.aux, children

    # Numbers and arrays

    def _stay_on_host(self, group: Sequence[Entry], leaves: Sequence[Leaf]) -> bool:
        guards = [guard for entry in group for guard in entry.guards]
        found = {dtypes.python_type(leaf.type.dtype) for leaf in leaves}
        if self.conditions is None and (guards or not found.issubset(self.keep_on_host)):
            return False
        flags = [*guards, *self.chosen_by] if self.conditions else []
        return all(map(sources.is_host, [*(leaf.source for leaf in leaves), *map(values.data_of, flags)]))

    def _array(self, group: Sequence[Entry], name: str) -> Any:
        leaves = [self._reader.leaf(entry.path, entry.value) for entry in group]
        of, kind = sources.common_type(leaves, sources.traced_among(self.chosen_by))
        cases = [Case(e.path, e.guards, leaf.source) for e, leaf in zip(group, leaves, strict=True)]
        origins = values.origins_of(*self.chosen_by).union(*(leaf.origins for leaf in leaves))
        eager, on_host = sources.common_eager(leaves, of), self._stay_on_host(group, leaves)
        if self.widen and eager.bounds and kind is Kind.PYTHON and not on_host:
            self.widen(name, leaves, eager)
            of = of.update(dtype=dtypes.int_dtype(eager.bounds))
        elif self.widen or on_host:
            eager.bounds = eager.counted_since = None
        if (
            kind is Kind.NUMPY
            and not of.shape
            and any(x.kind is Kind.PYTHON or x.eager.python_at for x in leaves)
        ):
            join_site = JoinSite(aliases.this_join(name))
            eager.python_at = frozenset([join_site]).union(*(leaf.eager.python_at for leaf in leaves))
        joined = Value(of, kind, origins)
        joined.stored, joined.eager = any(leaf.stored for leaf in leaves), eager
        phi = Phi(joined, of, cases, name, leaves, on_host=on_host)
        known = eager.bounds, eager.counted_since is None, not eager.python_at, eager.is_extended_int
        self.signature.append((of, kind, on_host, *known))
        if phi.on_host and self.solved is not None:
            joined.held = next(self.solved)
        elif self.conditions is None or not self._needs_no_branch(phi):
            return self._pending(phi)
        elif len(cases) == 1:
            joined.held, joined.linear = cases[0].source, leaves[0].linear
        elif of.dtype == bool and not of.shape and kind is Kind.PYTHON:
            return logic.any_of(logic.both(self._flag(case), _as_flag(case.source)) for case in cases)
        else:
            joined.held = self._select(phi)
        return joined.held if values.is_number(joined.held) else joined

    def _needs_no_branch(self, phi: Phi) -> bool:
        if phi.on_host or (len(phi.cases) == 1 and sources.is_outside(phi.cases[0].source)):
            return True
        if phi.type.shape or not all(sources.is_outside(x) for c in phi.cases for x in (*c.guards, c.source)):
            return False
        # If the paths compute anything there is a branch anyway, and a select beside it is only slower.
        return phi.type.dtype == bool or not any(path.jaxpr and path.jaxpr.eqns for path in self.paths)

    def _flag(self, case: Case) -> Flag:
        assert self.conditions is not None
        return logic.all_of([self.conditions[case.path], *map(_as_flag, case.guards)])

    def _select(self, phi: Phi) -> Any:
        result = phi.cases[-1].source
        for case in reversed(phi.cases[:-1]):
            flag = values.data_of(self._flag(case))
            if type(flag) is bool:
                result = case.source if flag else result
            elif phi.on_host:
                result = exact.step(exact.select, flag, case.source, result)
            else:
                chosen, other = (
                    types.cast(values.transferable(x, phi.type.dtype), phi.type)
                    for x in (case.source, result)
                )
                result = types.cast(jax.numpy.where(values.transferable(flag), chosen, other), phi.type)
        return result

    def _pending(self, phi: Phi) -> Value:
        phi.cases = [case._replace(guards=tuple(map(values.data_of, case.guards))) for case in phi.cases]
        self.phis.append(phi)
        if self.conditions is not None and len(self.conditions) == 2 and phi.type.dtype == bool:
            Implications({holds: self._implied(phi, holds) for holds in (False, True)}).attach(phi.value)
        return phi.value

    def _implied(self, phi: Phi, holds: bool) -> tuple[Any, ...]:
        """What follows if a joined flag is `holds`, and only one arm can make it so, as for `a and b`."""
        found = []
        for n, (path, condition) in enumerate(zip(self.paths, self.conditions or (), strict=True)):
            cases = [case for case in phi.cases if case.path == n]
            only = cases[0] if len(cases) == 1 else None
            flags: Sequence[Any] = ()
            if phi.otherwise is not False:
                flags = [only.source] if only and not only.guards else []
                is_possible = not any(path.settles(flag) is (not holds) for flag in flags)
            elif holds:  # It is true if all the guards of some case are.
                is_possible, flags = bool(cases), only.guards if only else ()
            else:
                is_possible = all(case.guards for case in cases)
                flags = [case.guards[0] for case in cases if len(case.guards) == 1]
            if is_possible:
                found.append((condition, *(limit for flag in flags for limit in path.limits_if(flag, holds))))
        return found[0] if len(found) == 1 else ()

    # Choices

    def _any_of(self, group: Sequence[Entry], name: str) -> Flag:
        """Whether one of these entries is the one in effect."""
        cases = [Case(entry.path, entry.guards, True) for entry in group]
        if self.conditions is not None and all(sources.is_outside(g) for case in cases for g in case.guards):
            return logic.any_of(map(self._flag, cases))
        inner = [self.paths[c.path].type_of(g) for c in cases for g in c.guards]
        of = sources.flag_type(inner, self.chosen_by)
        self.signature.append(of)
        value = Value(of, Kind.PYTHON, values.origins_of(*self.chosen_by))
        return self._pending(Phi(value, of, cases, f"which kind of value {name} is", otherwise=False))

    def _choice(self, groups: list[list[Entry]], name: str, entries: list[Entry], apart: bool) -> Choice:
        first, second, *others = (abstraction.describe(group[0].value) for group in groups[:3])
        conflict = Conflict(name, first, second, bool(others), current_site())
        # Containers that grow, and choices made from choices on every path, cost far more than their number.
        multiplies = len(groups) > 1 + max(len(getattr(e.value, "options", ())) for e in entries) > 2
        is_container = all(getattr(group[0].value, "cls", None) in (list, dict, set) for group in groups)
        limit = choices.MAX_COMBINATIONS if multiplies or is_container else choices.MAX_ALTERNATIVES
        if len(groups) > limit:
            raise ConversionError(
                f"{conflict}, and has more than the limit of {limit} alternatives",
                "Keep the data in arrays of fixed size, with a count or a mask.",
            )
        eithers = (entry.value for entry in entries if type(entry.value) is Either)
        earlier = [each for each in eithers if len(each.options) == len(groups)]
        choice = Choice([], earlier[0].conflict if earlier else conflict)
        from_first = (group[0].value for group in groups if all(entry.path == 0 for entry in group))
        first_differs = not apart and any(getattr(each, "obj", None) is not UNBOUND for each in from_first)
        families = {self._grouping.family(group[0]) for group in groups}
        size = sum(family.shape is not None or family.cls is not None for family in families)
        self.conflicts.append((size, conflict, first_differs))
        self.signature.append(len(groups))
        before, self._depth = len(self.signature), self._depth + 1
        self.deepest = max(self.deepest, self._depth)
        joined = [self._one(group, name, apart) for group in groups]
        self._depth -= 1
        RetraceHints.current().note_choice(len(self.signature) - before)
        flags = [self._any_of(group, name) for group in groups[:-1]]

        def complete() -> None:
            last = logic.negate(logic.any_of(flags))
            choice.options = list(zip([*flags, last], joined, strict=True))

        self._after_fill.append(complete)
        return choice


def _as_flag(source: object) -> Flag:
    return source if type(source) in (bool, Value) else Value(source, Kind.PYTHON)
