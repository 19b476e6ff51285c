"""Lists that a staged static loop adds to. What each iteration adds is an output of the `scan`."""

from __future__ import annotations

import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from autolax._runtime.core import handlers, nodes, walk
from autolax._runtime.core.context import Unroll
from autolax._runtime.core.nodes import ObjectSnapshot, Same
from autolax._runtime.core.retrace import JoinSite
from autolax._runtime.core.stand_in import Flag, Use
from autolax._runtime.heap import abstraction, aliases
from autolax._runtime.heap.abstraction import Keep
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops.loop_statement import Peel
from autolax._runtime.ops import access
from autolax._runtime.ops.pooled_records import PooledRecord
from autolax._runtime.ops.references import Reference
from autolax._runtime.staging import joins, stacks
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.stacks import StackedItems
from autolax._runtime.values import bounds, choices, dtypes, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.markers import FixedLists
from autolax._runtime.values.values import Kind, Numeric, Value


class Growth:
    """One growing list. While the body is traced, it holds its old items, a marker, and its last `depth` items."""

    def __init__(self, snapshot: ObjectSnapshot, per_iteration: int, at_front: bool = False) -> None:
        self.snapshot, self.per_iteration, self.at_front = snapshot, per_iteration, at_front
        self.depth = 0
        self.is_occasional = False
        """Whether only some iterations add to it. Each still gives a row, and the host picks among them."""
        self.template, self.width = stacks.PLAIN, 0
        self.identities: dict[Identity, type] = {}
        """Those of the arrays and objects that the last trace added, with their classes."""
        self.repeats: set[type] = set()
        """The classes of those that an earlier iteration may have added too."""
        self.window = types.CellType(())
        """The last items, which the loop carries like a variable."""
        self._placed: list[Any] = []
        self._constants: list[Any] = []

    def last_items(self) -> tuple[Any, ...]:
        return tuple(access.get_item(self.snapshot.obj, -n) for n in range(self.depth, 0, -1))

    def hide(self, iteration: Value) -> None:
        length = None if self.is_occasional else iteration * self.per_iteration - self.depth
        marker = markers.EarlierItems(length, self)
        old = list(self.snapshot.children)
        self._placed = [marker, *old] if self.at_front else [*old, marker, *self.window.cell_contents]
        handlers.LIST.fill(self.snapshot.obj, None, self._placed)

    def take(self) -> tuple[list[Any], Flag]:
        """What this iteration added, and on which iterations it does. The list is left as it was before the loop."""
        items = self.snapshot.obj
        before, (now, when) = self._placed or self.snapshot.children, _longest(items)
        if not self.snapshot.children and not self.depth and added_to(before, now, self.at_front) is None:
            # An iteration that starts from an empty list does not show which end it adds to.
            self.at_front = not self.at_front
        added = added_to(before, now, self.at_front)
        if added is None or (when is not True and (self.depth or not _is_otherwise(items, before))):
            name = self.snapshot.name
            raise markers.CannotStack(
                f"it changes `{name}` by more than adding to it in the same way each time"
            )
        if self.depth:
            self.window.cell_contents = self.last_items()
        handlers.LIST.fill(items, None, self.snapshot.children)
        self._placed = []
        return nodes.spread(added), when

    def has_new_constants(self, heap: HeapSnapshot) -> bool:
        """Whether to trace again: only a second trace tells if an opaque object in the items is made each time."""
        kept = [obj for obj in self.template.kept() if not heap.is_old(obj) and not _is_a_value(obj)]
        before, self._constants = self._constants, kept
        if before and not {id(obj) for obj in before}.issuperset(map(id, kept)):
            raise Unroll(f"each iteration makes a new {type(kept[-1]).__name__}")
        return bool(kept) and not before

    def extend(self, columns: Sequence[Value], iterations: int, may_alias: Sequence[Identity]) -> list[Any]:
        chosen: Any = slice(None)
        if self.is_occasional:
            *columns, when = columns
            if isinstance(when.data, Exact):
                raise Unroll("the length of a list depends on its index", when.data.axis)
            chosen, iterations = np.flatnonzero(when.data), int(when.data.sum())
        count = iterations * self.per_iteration

        def in_order(column: Any) -> Any:
            column = column[chosen][::-1] if self.at_front else column[chosen]
            return column.reshape(count, *column.shape[2:]) if self.per_iteration > 1 else column

        ordered = [compute(in_order, in_order, [column]) for column in columns]
        for new, column in zip(ordered, columns, strict=True):
            new.kind = column.kind
            bounds.inherit(new, column)
            aliases.link(aliases.identity_of(new), may_alias)
            aliases.identity_of(new).repeats = self.repeats
        stack, items = StackedItems(self.template, ordered, count), self.snapshot.obj
        is_on_host = not (may_alias or self.repeats) and all(type(c.data) is np.ndarray for c in ordered)
        end = slice(0, 0) if self.at_front else slice(len(items), None)
        items[end] = stack.rows() if is_on_host else nodes.spread([stack])
        return ordered

    def changed_in_place(self) -> Unroll:
        return Unroll(f"it changes in place something that it has put in `{self.snapshot.name}`")

    def copies_in(self, join: joins.Join) -> list[int]:
        """The positions of the joined copies that are, on the last iteration, also in the list."""
        originals = [{entry.identity for entry in copy.originals} for copy in join.copies]
        return [n for n, each in enumerate(originals) if not each.isdisjoint(self.identities)]


def _is_a_value(obj: object) -> bool:
    return type(abstraction.static_key(obj)) is not Same or type(obj).__module__ in ("decimal", "datetime")


def _longest(items: list[Any]) -> tuple[list[Any], Flag]:
    """The segments of a list, and True. If only some iterations add to it: the longer list, and the flag for those."""
    choice = markers.alternatives(items)
    if choice is None or len(choice.options) != 2 or not all(flag.is_host for flag, _ in choice.options):
        return nodes.segments(items), True
    when, longer = max(choice.options, key=lambda option: len(option[1]))
    return nodes.segments(longer), when


def _is_otherwise(items: list[Any], before: Sequence[Any]) -> bool:
    """Whether the list is as it was `before` on the iterations that do not add to it."""
    choice: Any = markers.alternatives(items)
    shorter = min((option for _, option in choice.options), key=len)
    return added_to(before, nodes.segments(shorter), False) == []


def added_to(old: Sequence[Any], new: Sequence[Any], at_front: bool) -> list[Any] | None:
    """The items that `new` has after those of `old`, or before them."""
    extra = len(new) - len(old)
    kept, added = (new[extra:], new[:extra]) if at_front else (new[: len(old)], new[len(old) :])
    is_plain = not any(type(item) is markers.Unsettled for item in added)
    return list(added) if extra >= 0 and is_plain and all(map(operator.is_, kept, old)) else None


def discovered(snapshot: ObjectSnapshot) -> Growth | None:
    """The growth of a list that one iteration has changed, if it only added to it."""
    if type(snapshot.obj) is not list:
        return None
    now, _ = _longest(snapshot.obj)
    for at_front in (False, True):
        if added := added_to(snapshot.children, now, at_front):
            return Growth(snapshot, len(nodes.spread(added)), at_front)
    return None


def _family(value: Numeric) -> tuple[type, bool]:
    """Numbers of one family lose nothing in one column: a static int must not become traced, or a float."""
    kind = dtypes.python_type(values.dtype_of(value))
    return kind, kind is not float and getattr(value, "is_host", True)


def columns_of(added: list[Any], heap: HeapSnapshot) -> tuple[stacks.Template, list[Any]]:
    """What one iteration added, as a template and a value for each column."""
    try:
        template, pieces = stacks.packed(added, lambda obj: type(obj) is not tuple and heap.is_old(obj))
        if any(len({_family(value) for value, _ in column}) > 1 for column in pieces):
            raise stacks.Unlike
        if len(added) > 1:
            return template, [stacks.joined(column) for column in pieces]
    except stacks.Unlike:
        # A buffer can hold what differs between traced paths, such as a number or None, and lists of traced length.
        parts = walk.leaves(added, (list, tuple))
        suits_a_buffer = any(
            isinstance(x, (markers.Packed, PooledRecord, Reference))
            or (type(x) is Choice and choices.is_traced(x))
            for x in parts
        )
        raise (markers.CannotStack if suits_a_buffer else Unroll)(
            "it collects things that cannot be stacked"
        ) from None
    return template, [value[0] if has_rows else value for ((value, has_rows),) in pieces]


class _Identities(abstraction.Abstractor):
    """Collects the identity of each new array and object in a value."""

    def __init__(self, heap: HeapSnapshot, met: dict[int, Any]) -> None:
        super().__init__(heap.is_old, in_place=True)
        self.met = met
        self.found: dict[Identity, type] = {}

    def box(self, obj: object) -> Any:
        obj = super().box(obj)
        if aliases.is_mutable(obj) and not self.is_old(obj):
            if id(obj) in self.met and values.kind_of(obj) is not Kind.JAX:
                raise Unroll("it puts one object in two places")
            self.met[id(obj)] = obj
            self.found[aliases.identity_of(obj)] = type(obj)
        return obj


class Lists:
    """All the lists that one loop adds to."""

    def __init__(self, heap: HeapSnapshot) -> None:
        self.heap = heap
        self.growing: dict[int, Growth] = {}

    def names(self) -> str:
        return ", ".join(f"`{growth.snapshot.name}`" for growth in self.growing.values())

    def hide(self, iteration: Value) -> None:
        for growth in self.growing.values():
            growth.hide(iteration)

    def take(self) -> tuple[list[Any], bool]:
        """The columns that this iteration added, list after list, and whether the trace rested on a wrong guess."""
        guessed_wrong = False
        for snapshot in self.heap.changed():
            if id(snapshot.obj) not in self.growing and (growth := discovered(snapshot)):
                self.growing[id(snapshot.obj)], guessed_wrong = growth, True
        taken, met = list[Any](), dict[int, Any]()
        for key, growth in list(self.growing.items()):
            added, when = growth.take()
            guessed_wrong |= (len(added), when is not True) != (growth.per_iteration, growth.is_occasional)
            growth.per_iteration, growth.is_occasional = len(added), when is not True
            if not added:
                del self.growing[key]
                FixedLists.current().add(key)
                continue
            growth.template, columns = columns_of(added, self.heap)
            guessed_wrong |= growth.has_new_constants(self.heap)
            columns += [when] if growth.is_occasional else []
            identities = _Identities(self.heap, met)
            identities(tuple(added))
            growth.width, growth.identities = len(columns), identities.found
            self._check_is_a_copy(growth)
            taken += columns
        return taken, guessed_wrong

    def _check_is_a_copy(self, growth: Growth) -> None:
        """A row of the stacked list cannot follow an older object that it may be, or be a view of."""
        stored = {aliases.known_identity(array) for array, _, _ in self.heap.arrays.values()}
        for other in (other for own in growth.identities for other in aliases.may_be(own)):
            snapshot = self.heap.snapshots.get(id(other.obj))
            if other in stored or (snapshot is not None and snapshot.has_changed()):
                raise growth.changed_in_place()

    def read_back(self, signal: markers.ReadsBack, *, can_grow: bool, can_peel: bool) -> None:
        """Make ready for a trace in which the read that raised `signal` will succeed."""
        key = id(signal.items)
        growth: Any = signal.owner
        if growth is None and can_grow and key in self.heap.snapshots:
            self.growing[key] = Growth(self.heap.snapshots[key], 1)
        elif growth is None:
            FixedLists.current().add(key)
        elif key not in self.growing or growth is not self.growing[key]:
            raise signal
        elif growth.at_front or growth.is_occasional:
            raise markers.CannotStack("it reads a list that it is building")
        elif not markers.is_growing(signal.items) and signal.depth > len(signal.items):
            raise Peel if can_peel else markers.CannotStack("it reads a list that it is building")
        else:
            growth.depth = signal.depth
            growth.window = types.CellType(growth.last_items())
            self.heap.watch([growth.window], f"the end of {growth.snapshot.name}")

    def check_markers_stay(self, path: Path) -> None:
        """A copy such as `items + [0]` holds the list's marker, which means nothing after this iteration."""
        kept = (each for value in (path.result, *path.contents.values()) for each in abstraction.walk(value))
        for obj in (each.obj for each in kept if type(each) is Keep) if self.growing else ():
            if isinstance(obj, markers.EarlierItems) and obj.owner in self.growing.values():
                raise obj._refusal(Use.SEQUENCE)

    def check_aliases(self, entering: Sequence[Identity], leaving: joins.Join) -> None:
        last = (e for copy in leaving.copies for e in copy.originals if e.path == len(leaving.paths) - 1)
        handed_on = {entry.identity for entry in last}
        for growth in self.growing.values():
            added = {own: aliases.may_be(own) for own in growth.identities}
            is_handed_on = any(not handed_on.isdisjoint(each) for each in added.values())
            taken_over = (own for own, each in added.items() if not each.isdisjoint(entering))
            growth.repeats = {growth.identities[own] for own in taken_over if is_handed_on}
            if any(entering[n].changed for n in growth.copies_in(leaving)):
                raise growth.changed_in_place()

    def extend(self, columns: list[Value], iterations: int, final: joins.Join) -> None:
        done: list[tuple[Growth, Identity]] = []
        for growth in self.growing.values():
            own, columns = columns[: growth.width], columns[growth.width :]
            may_alias = [final.copies[n].identity for n in growth.copies_in(final)]
            # What it added may be a view of an older array, or be in another list too.
            others = (other for identity in growth.identities for other in aliases.may_be(identity))
            may_alias += [x for x in others if x.born < self.heap.start or id(x.obj) in self.heap.snapshots]
            may_alias += [column for earlier, column in done if earlier.identities.keys() & growth.identities]
            done += [(growth, aliases.identity_of(c)) for c in growth.extend(own, iterations, may_alias)]
        for _, column in done:
            column.join_site = JoinSite(None, final.static_loop)
