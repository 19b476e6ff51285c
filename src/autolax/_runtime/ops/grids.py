"""Lists of lists of numbers, such as the table of a dynamic program, in a staged loop that indexes them.

`table[i]` would be a choice of all the rows. So while the loop is traced, the numbers are in one flat list, and the
table holds views of that. They go back into the real rows afterwards, so nothing outside the loop can tell.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, handlers, nodes, walk, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import Signal, here
from autolax._runtime.core.nodes import ATOMS, Bundle, Children, ObjectSnapshot
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import IN_PLACE, Flag, Indexed, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.heap.snapshots import EnclosingBlock
from autolax._runtime.ops import comparisons, subscripts
from autolax._runtime.staging import stacks
from autolax._runtime.staging.conditions import truth
from autolax._runtime.values import markers, values
from autolax._runtime.values.values import Value

THIS_ITEM = "this item"
"""The name of the join that reads a list at a dynamic index."""
SHORTCUT = "flattening lists of lists"
FEW_ROWS = 8
"""A choice of this many is no slower to compile, and allows any use."""
_MOST_LEVELS = 4
_READS = ("copy", "count", "index")
Manager = Callable[[list[Any]], AbstractContextManager[None]]


class Flatten(Signal):
    """The outermost staged loop that did not make this grid has to be staged again, inside `manager(grid)`."""

    def __init__(self, grid: list[Any], manager: Manager) -> None:
        self.grid, self.manager = grid, manager


def refusal(use: Use) -> ConversionError:
    return ConversionError(
        f"a row of a list of lists is {use.clause} in a loop that indexes that list with a traced value",
        "Use a NumPy array with two axes.",
    )


class Moved(StandIn):
    """Fills a real row while its numbers are in the flat list."""

    __slots__ = ()

    def _refusal(self, use: Use) -> BaseException:
        return refusal(use)

    def _example(self) -> object:
        raise refusal(Use.OBJECT)


MOVED = Moved()


class Row(StandIn, Bundle):
    """A view of the flat list. Its children are that list, the position of its first item, its length, and the
    lengths of any levels of lists inside it.
    """

    __slots__ = ()
    _description = "a row of a list of lists"
    _hides_identity = True

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        if here.scope.root.staging:
            return cls(*children)
        flat, start, length, *inner = children
        if not inner:
            return flat[start : start + length]
        return [cls.put_together(aux, (flat, start + n * math.prod(inner), *inner)) for n in range(length)]

    def _refusal(self, use: Use) -> BaseException:
        return refusal(use)

    def _example(self) -> object:
        return []

    def _length(self) -> Any:
        return self.children[2]

    def _truth(self) -> Flag:
        return truth(self._length() > 0)

    def _item(self, index: Any) -> Any:
        flat, start, _, *inner = self.children
        if inner:
            return Row(flat, start + index * math.prod(inner), *inner)
        return dispatch.get_item(flat, start + index)

    def _indexed(self) -> Indexed:
        return Indexed(self._length(), self._item, (self,))

    def __iter__(self) -> Iterator[Any]:
        return map(self._item, range(self._length()))

    @width.widened
    def __copy__(self) -> Any:
        return dispatch.call(list)(self)

    def __deepcopy__(self, memo: object) -> Any:
        if self.children[3:]:
            raise refusal(Use.OBJECT)
        return self.__copy__()

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return dispatch.get_item(self.__copy__(), key)
        return self._item(subscripts.from_start(key, self._length(), "list index out of range"))

    def __setitem__(self, key: Any, value: object) -> None:
        flat, start, length, *inner = self.children
        if inner or type(key) is slice or not values.is_scalar(values.boxed(value)):
            raise refusal(Use.OBJECT)
        position = subscripts.from_start(key, length, "list assignment index out of range")
        dispatch.call(operator.setitem)(flat, start + position, value)

    def __getattr__(self, name: str) -> Any:
        if name in _READS:
            return ArrayMethod(functools.partial(_call_on_a_copy, name), self)
        raise refusal(Use.OBJECT) if hasattr(list, name) and name[0] != "_" else AttributeError(name)

    def _contains(self, item: object) -> Any:
        return comparisons.in_(item, self.__copy__())

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op in IN_PLACE:
            raise refusal(Use.OPERAND)
        return dispatch.call(op)(*map(_as_list, operands))

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        if not any(x is self for x in args):
            raise refusal(Use.FOR_A_LIBRARY)
        return call(function, *map(_as_list, args), **kwargs)


def _as_list(x: object) -> Any:
    return x.__copy__() if type(x) is Row else x


def _call_on_a_copy(name: str, row: Row, /, *args: Any) -> Any:
    return dispatch.call(dispatch.get_attribute(row.__copy__(), name))(*args)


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
    return type(first) is Row and all(
        type(row) is Row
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
        return Row(flat[0], *(_looked_up(column, index) for column in columns))
    # A stack of rows is read as it is. Only if one of them was changed has an earlier trace asked to keep them apart.
    is_wanted = aliases.is_kept_apart(THIS_ITEM) if _is_a_stack_of_lists(items) else _levels(items)
    if is_wanted:
        ask_to_flatten(items, flattened)
    return None


def ask_to_flatten(grid: list[Any], manager: Manager) -> None:
    if is_from_before_the_loop(grid) and RetraceHints.current().tries(SHORTCUT):
        raise Flatten(grid, manager)


def _is_a_stack_of_lists(items: Any) -> bool:
    stacked = nodes.markers_in(items) if type(items) is list and len(items) > FEW_ROWS else ()
    return any(
        type(x) is stacks.StackedItems and getattr(x.template.structure, "cls", None) is list for x in stacked
    )


def _looked_up(numbers: tuple[int, ...], index: Any) -> Any:
    first, step = numbers[0], numbers[-1] - numbers[-2:][0]
    if any(later - earlier != step for earlier, later in itertools.pairwise(numbers)):
        return dispatch.get_item(numbers, index)
    return index * step + first if step else first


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
    flat, ends = _flat(rows), [0, *itertools.accumulate(map(len, rows))]
    before = ObjectSnapshot.of(flat, handlers.LIST)
    inner, starts = [len(level[0]) for level in levels[1:]], ends[:: len(rows) // len(grid)]
    views = [Row(flat, start, len(row), *inner) for start, row in zip(starts, grid, strict=False)]
    with replaced(lists, [views, *([MOVED] * len(each) for each in lists[1:])]):
        yield
    for row, span in zip(rows, itertools.pairwise(ends), strict=True) if before.has_changed() else ():
        aliases.will_change(row)
        row[:] = dispatch.get_item(flat, slice(*span))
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
