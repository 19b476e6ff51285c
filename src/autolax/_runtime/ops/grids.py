"""Lists of lists of numbers, such as the table of a dynamic program, in a staged loop that indexes them.

`table[i]` would be a choice of all the rows. So while the loop is traced, the numbers are in one flat list, and the
table holds views of that. They go back into the real rows afterwards, so nothing outside the loop can tell.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, handlers, nodes, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import Signal, here
from autolax._runtime.core.nodes import ATOMS, Bundle, Children, ObjectSnapshot
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import IN_PLACE, Flag, Indexed, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.heap.snapshots import EnclosingBlock
from autolax._runtime.ops import comparisons, subscripts
from autolax._runtime.staging import stacks
from autolax._runtime.values import values

_SHORTCUT = "flattening lists of lists"
_FEW_ROWS = 8
"""A choice of this many is no slower to compile, and allows any use."""
_READS = ("copy", "count", "index")


class Flatten(Signal):
    """The outermost staged loop that did not make this grid has to be staged again, with the grid `flattened`."""

    def __init__(self, grid: list[Any]) -> None:
        self.grid = grid


def _refusal(use: Use) -> ConversionError:
    return ConversionError(
        f"a row of a list of lists is {use.clause} in a loop that indexes that list with a traced value",
        "Use a NumPy array with two axes.",
    )


class Moved(StandIn):
    """Fills a real row while its numbers are in the flat list."""

    __slots__ = ()

    def _refusal(self, use: Use) -> BaseException:
        return _refusal(use)

    def _example(self) -> object:
        raise _refusal(Use.OBJECT)


_MOVED = Moved()


class Row(StandIn, Bundle):
    """A view of the flat list. Its children are that list, the position of its first number, and its length."""

    __slots__ = ()
    _description = "a row of a list of lists"
    _hides_identity = True

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        flat, start, length = children
        return cls(*children) if here.scope.root.staging else flat[start : start + length]

    def _refusal(self, use: Use) -> BaseException:
        return _refusal(use)

    def _example(self) -> object:
        return []

    def _length(self) -> Any:
        return self.children[2]

    def _truth(self) -> Flag:
        return True

    def _indexed(self) -> Indexed:
        flat, start, length = self.children
        return Indexed(length, lambda index: dispatch.get_item(flat, start + index), (self,))

    def __iter__(self) -> Iterator[Any]:
        return map(self._indexed().item, range(self._length()))

    @width.widened
    def __copy__(self, memo: object = None) -> Any:
        return dispatch.call(list)(self)

    __deepcopy__ = __copy__

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice:
            return dispatch.get_item(self.__copy__(), key)
        flat, start, length = self.children
        return dispatch.get_item(flat, start + subscripts.from_start(key, length, "list index out of range"))

    def __setitem__(self, key: Any, value: object) -> None:
        if type(key) is slice or not values.is_scalar(values.boxed(value)):
            raise _refusal(Use.OBJECT)
        flat, start, length = self.children
        position = subscripts.from_start(key, length, "list assignment index out of range")
        dispatch.call(operator.setitem)(flat, start + position, value)

    def __getattr__(self, name: str) -> Any:
        if name in _READS:
            return ArrayMethod(functools.partial(_call_on_a_copy, name), self)
        raise _refusal(Use.OBJECT) if hasattr(list, name) and name[0] != "_" else AttributeError(name)

    def _contains(self, item: object) -> Any:
        return comparisons.in_(item, self.__copy__())

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op in IN_PLACE:
            raise _refusal(Use.OPERAND)
        return dispatch.call(op)(*map(_as_list, operands))

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        if not any(x is self for x in args):
            raise _refusal(Use.FOR_A_LIBRARY)
        return call(function, *map(_as_list, args), **kwargs)


def _as_list(x: object) -> Any:
    return x.__copy__() if type(x) is Row else x


def _call_on_a_copy(name: str, row: Row, /, *args: Any) -> Any:
    return dispatch.call(dispatch.get_attribute(row.__copy__(), name))(*args)


def is_grid(items: Any) -> bool:
    """Whether this is a list of many different lists of numbers, all of one length, or is such a list flattened."""
    if type(items) is not list or len(items) <= _FEW_ROWS:
        return False
    if type(items[0]) is Row:
        flat, _, length = items[0].children
        return all(type(row) is Row and _is_at(row, flat, n * length) for n, row in enumerate(items))
    if any(type(row) is not list for row in items) or len(set(map(id, items))) < len(items):
        return False
    return len(set(map(len, items))) == 1 and all(map(_holds_numbers, items))


def _is_at(row: Row, flat: list[Any], start: int) -> bool:
    return row.children[0] is flat and type(row.children[1]) is int and row.children[1] == start


def _holds_numbers(row: list[Any]) -> bool:
    examples = (
        dict(zip(map(type, row), row, strict=True)).values() if ATOMS.issuperset(map(type, row)) else None
    )
    parts = nodes.segments(row) if examples is None else examples
    is_shared = getattr(aliases.known_identity(row), "may_alias", None)
    return bool(row) and not is_shared and all(values.is_scalar(x) or stacks.holds_numbers(x) for x in parts)


def row_at(items: Any, index: Any) -> Row | None:
    """`items[index]` for a dynamic index that is in range, if `items` is a grid that a staged loop can flatten."""
    if not is_grid(items):
        return None
    if type(items[0]) is Row:
        flat, _, length = items[0].children
        return Row(flat, subscripts.wrapped(index, len(items)) * length, length)
    if is_from_before_the_loop(items) and RetraceHints.current().tries(_SHORTCUT):
        raise Flatten(items)
    return None


def is_from_before_the_loop(grid: list[Any]) -> bool:
    heap = EnclosingBlock.current().iteration_heap
    return heap is not None and heap.is_old(grid)


@contextmanager
def flattened(grid: list[Any]) -> Iterator[None]:
    """Around the staging of a loop. If that does more to the grid than store numbers, the call starts again."""
    hints = RetraceHints.current()
    if not is_grid(grid) or type(grid[0]) is Row:  # The loop itself made it one.
        hints.give_up(_SHORTCUT)
    rows, length = list(grid), len(grid[0])
    for each in (grid, *rows):
        aliases.will_read(each)
    contents, flat = list(map(list, rows)), list(itertools.chain.from_iterable(rows))
    # Joins are quicker on one array. But static numbers of two types must keep them, until one is stored.
    if len(kinds := set(map(type, flat))) == 1 or not kinds <= ATOMS:
        try:
            flat = nodes.spread([stacks.as_stack(flat)])
        except stacks.Unlike:
            hints.give_up(_SHORTCUT)
    before, moved = ObjectSnapshot.of(flat, handlers.LIST), [_MOVED] * length
    grid[:] = views = [Row(flat, n * length, length) for n in range(len(rows))]
    for row in rows:
        row[:] = moved
    try:
        yield
        is_intact = _are_same(grid, views) and all(_are_same(row, moved) for row in rows)
    finally:
        grid[:] = rows
        for row, items in zip(rows, contents, strict=True):
            row[:] = items
    if not is_intact:
        hints.give_up(_SHORTCUT)
    for n, row in enumerate(rows if before.has_changed() else ()):
        aliases.will_change(row)
        row[:] = dispatch.get_item(flat, slice(n * length, (n + 1) * length))
    # A view that has outlived the loop would not follow the real row.
    flat[:] = [_MOVED] * len(flat)


def _are_same(items: list[Any], others: list[Any]) -> bool:
    return len(items) == len(others) and all(map(operator.is_, items, others))
