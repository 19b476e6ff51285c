"""Lists of lists of numbers, such as the table of a dynamic program, in a staged loop that indexes them.

`table[i]` would be a choice of all the rows. So while the loop is traced, the numbers are in one flat list, and the
table holds views of that. They go back into the real rows afterwards, so nothing outside the loop can tell.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, handlers, nodes, walk
from autolax._runtime.core.context import Signal
from autolax._runtime.core.nodes import ATOMS, ObjectSnapshot
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import aliases, outer_state
from autolax._runtime.heap.snapshots import EnclosingBlock
from autolax._runtime.ops import subscripts
from autolax._runtime.ops.row_views import COPY_OF_ROWS, MOVED, RECORDS, ReadOnlyRow, Record, Row
from autolax._runtime.staging import stacks
from autolax._runtime.values import markers, values
from autolax._runtime.values.values import Value

T = TypeVar("T")
THIS_ITEM = "this item"
"""The name of the join that reads a list at a dynamic index."""
SHORTCUT = "flattening lists of lists"
FEW_ROWS = 8
"""A choice of this many is no slower to compile, and allows any use."""
_MOST_LEVELS, _MOST_FIELDS, _MOST_GRIDS = 4, 8, 32
Manager = Callable[[list[Any]], AbstractContextManager[None]]


class Flatten(Signal):
    """The outermost staged loop that did not make this grid has to be staged again, inside `manager(grid)`."""

    def __init__(self, grid: list[Any], manager: Manager) -> None:
        self.grid, self.manager = grid, manager


def _levels(items: Any) -> list[list[Any]] | None:
    """The lists in a grid, level by level from its own rows. None if `items` is no grid.

    The rows of a grid of two levels may differ in length. No list may be in it twice.
    """
    if type(items) is not list or len(items) <= FEW_ROWS:
        return None
    levels = [list(items)]
    while all(type(row) is list for row in levels[-1]) and len(set(map(id, levels[-1]))) == len(levels[-1]):
        if not any(row and type(row[0]) is list for row in levels[-1]):
            is_even = len(levels) == 1 or all(len(set(map(len, level))) == 1 for level in levels)
            return levels if is_even and any(levels[-1]) and all(map(_holds_numbers, levels[-1])) else None
        if len(levels) == _MOST_LEVELS:
            break
        levels.append(list(itertools.chain.from_iterable(levels[-1])))
    return None


def _holds_numbers(row: list[Any]) -> bool:
    """Tuples of numbers count, as in the weighted edges of a graph."""
    if values.SIMPLE.issuperset(kinds := set(map(type, row))) and Value not in kinds:
        return True
    parts = (part for x in nodes.segments(row) for part in walk.leaves(x, tuple))
    return all(values.is_scalar(x) or stacks.holds_numbers(x) for x in parts)


def _is_flattened(items: Any) -> bool:
    first = items[0] if type(items) is list and items else None
    return isinstance(first, Row) and all(
        type(row) is type(first)
        and row.children[0] is first.children[0]
        and all(type(n) is int for n in row.children[1:])
        and row.children[3:] == first.children[3:]
        for row in items
    )


def is_grid(items: Any) -> bool:
    return _is_flattened(items) or _levels(items) is not None


def row_at(items: Any, index: Any) -> Row | None:
    """`items[index]` for a dynamic index that is in range, if `items` is a grid that a staged loop can flatten."""
    if _is_flattened(items):
        flat, *columns = zip(*(row.children for row in items), strict=True)
        index = subscripts.wrapped(index, len(items))
        kind: type[Row] = type(items[0])
        return kind(flat[0], *(_looked_up(column, index) for column in columns))
    # A stack of rows is read as it is. Only if one of them was changed has an earlier trace asked to keep them apart.
    is_wanted = aliases.is_kept_apart(THIS_ITEM) if _is_a_stack_of_lists(items) else _levels(items)
    if is_wanted:
        ask_to_flatten(items, flattened)
    return None


def can_be_copied(rows: list[Any]) -> bool:
    """Whether `copied_row` suits these lists. They have to be static, or the copy would be made on each iteration."""
    are_static = all(type(row) is list and _holds_numbers(row) for row in rows) and not outer_state.is_traced(
        rows
    )
    hints = RetraceHints.current()
    return are_static and any(rows) and hints.may(SHORTCUT) and COPY_OF_ROWS.join not in hints.apart


def copied_row(rows: list[Any], index: Any) -> Row:
    """`rows[index]` for reading, as for the neighbours in `graph[node]`. The index is dynamic and in range."""
    for row in rows:
        aliases.will_read(row)
    flat, lengths = _flat(rows), tuple(map(len, rows))
    aliases.link(aliases.identity_of(flat), map(aliases.identity_of, rows))
    aliases.identity_of(flat).join_site = COPY_OF_ROWS
    starts = tuple(itertools.accumulate(lengths[:-1], initial=0))
    return ReadOnlyRow(flat, _looked_up(starts, index), _looked_up(lengths, index))


def ask_to_flatten(grid: list[Any], manager: Manager) -> None:
    if is_from_before_the_loop(grid) and RetraceHints.current().tries(SHORTCUT):
        raise Flatten(grid, manager)


def _is_a_stack_of_lists(items: Any) -> bool:
    stacked = markers.markers_in(items) if type(items) is list and len(items) > FEW_ROWS else ()
    return any(
        type(x) is stacks.StackedItems and getattr(x.template.structure, "cls", None) is list for x in stacked
    )


def _looked_up(numbers: tuple[int, ...], index: Any) -> Any:
    first, step = numbers[0], numbers[-1] - numbers[-2:][0]
    if any(later - earlier != step for earlier, later in itertools.pairwise(numbers)):
        return dispatch.get_item(numbers, index)
    return index * step + first if step else first


def with_flat_grids(stage: Callable[[], T]) -> T:
    """What a loop or a recursion raises and gives, from `stage()`, after flattening the grids that it asks for."""
    with ExitStack() as managers:
        for attempt in range(_MOST_GRIDS):
            try:
                outcome = stage()
            except Flatten as signal:
                if is_from_before_the_loop(signal.grid):
                    raise
                managers.enter_context(signal.manager(signal.grid))
                continue
            # A view in it would be read after the numbers have gone back to the real rows.
            parts = aliases.parts([outcome]) if attempt else ()
            if any(isinstance(part, StandIn) and part._hides_identity for part in parts):
                RetraceHints.current().give_up(SHORTCUT)
            return outcome
    raise ConversionError(f"this indexes more than {_MOST_GRIDS} lists of lists", "Use NumPy arrays.")


def is_from_before_the_loop(grid: list[Any]) -> bool:
    heap = EnclosingBlock.current().iteration_heap
    return heap is not None and heap.is_old(grid)


@contextmanager
def flattened(grid: list[Any]) -> Iterator[None]:
    """Around the staging of a loop. If that does more to the grid than store numbers, the call starts again."""
    aliases.will_read(grid)
    levels: Any = _levels(markers.spelled_out(grid))
    if levels is None:  # It is one only inside the loop.
        RetraceHints.current().give_up(SHORTCUT)
    lists, rows = [grid, *itertools.chain.from_iterable(levels)], levels[-1]
    is_short = len(levels) == 1 and len(set(map(len, rows))) == 1 and len(rows[0]) <= _MOST_FIELDS
    spans = list(itertools.pairwise([0, *itertools.accumulate(map(len, rows))]))
    if are_records := is_short and RetraceHints.current().may(RECORDS):
        spelled_out = (markers.spelled_out(list(row)) for row in rows)
        flats = tuple(_flat([column]) for column in zip(*spelled_out, strict=True))
        views: list[Row] = [Record(flats, n, len(flats)) for n in range(len(rows))]
    else:
        flats, inner = (_flat(rows),), [len(level[0]) for level in levels[1:]]
        firsts = zip(spans[:: len(rows) // len(grid)], grid, strict=True)
        views = [Row(flats[0], start, len(row), *inner) for (start, _), row in firsts]
    before = [ObjectSnapshot.of(flat, handlers.LIST) for flat in flats]
    with replaced(lists, [views, *([MOVED] * len(each) for each in lists[1:])]):
        yield
    changed = {n: flats[n] for n, snapshot in enumerate(before) if snapshot.has_changed()}
    for number, row in enumerate(rows if changed else ()):
        aliases.will_change(row)
        for field, flat in changed.items():
            if are_records:
                markers.spelled_out(row)[field] = dispatch.get_item(flat, number)
            else:
                row[:] = dispatch.get_item(flat, slice(*spans[number]))
    for flat in flats:
        flat[:] = [MOVED] * len(flat)  # A view that has outlived the loop would not follow the real row.


def _flat(rows: list[Any]) -> list[Any]:
    flat = list(itertools.chain.from_iterable(rows))
    # Joins are quicker on one array. But static numbers of two types must keep them, until one is stored.
    if len(kinds := set(map(type, flat))) == 1 or not kinds <= ATOMS:
        try:
            return nodes.spread([stacks.as_stack(flat)])
        except stacks.Unlike:
            RetraceHints.current().give_up(SHORTCUT)
    return flat


@contextmanager
def replaced(lists: list[Any], stand_ins: list[Any]) -> Iterator[None]:
    """Put `stand_ins` into the real lists for a while. If anything changes them there, the call starts again."""
    for each in lists:
        if getattr(aliases.known_identity(each), "may_alias", None):
            aliases.will_change(each)  # A joined copy of it would not follow the stand-ins.
        aliases.will_read(each)
    contents = list(map(list, lists))
    _fill(lists, stand_ins)
    try:
        yield
        is_intact = all(map(_are_same, lists, stand_ins))
    finally:
        _fill(lists, contents)
    if not is_intact:
        RetraceHints.current().give_up(SHORTCUT)


def _fill(lists: list[Any], contents: list[Any]) -> None:
    for each, items in zip(lists, contents, strict=True):
        each[:] = items


def _are_same(items: list[Any], others: list[Any]) -> bool:
    return len(items) == len(others) and all(map(operator.is_, items, others))
