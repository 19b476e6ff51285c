"""Lists of empty lists that a staged loop appends to, as in `neighbours[a].append(b)`.

While the loop is traced, the rows add to one list of pairs: the number of the row, and the item. Afterwards that is
sorted by row, which gives the compressed sparse rows of a matrix. Each real row is then a buffer over those columns.
That compiles in a third of the time that `pools` take, which are the fallback for a loop that does more with the rows.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autolax._analysis.intervals import Interval
from autolax._runtime.core import dispatch
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import ScopeState, here
from autolax._runtime.core.nodes import Bundle
from autolax._runtime.core.retrace import Refusal, RetraceHints
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap import aliases, outer_state
from autolax._runtime.ops import grids, packing, pools, subscripts
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.row_views import MOVED, Row, refusal
from autolax._runtime.values import evaluation, markers, values
from autolax._runtime.values.values import Kind, Value


class Appender(StandIn, Bundle):
    """A row that can only be appended to. Its children are the list of pairs, the number of the row, and in
    place of its items `MOVED`, which keeps it from being printed or returned.
    """

    __slots__ = ()
    _description = "a row of a list of lists"
    _hides_identity = True

    def _refusal(self, use: Use) -> BaseException:
        pools.ask_for([0])
        return refusal(use)

    def _example(self) -> object:
        return []

    def __copy__(self, memo: object = None) -> Any:
        raise self._refusal(Use.SEQUENCE)

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        if name == "append":
            return ArrayMethod(_append, self)
        raise self._refusal(Use.OBJECT) if hasattr(list, name) and name[0] != "_" else AttributeError(name)


def _append(row: Appender, item: object, /) -> None:
    if aliases.mutable_parts([item]):
        raise row._refusal(Use.OBJECT)
    pairs, number, _ = row.children
    dispatch.call(dispatch.get_attribute(pairs, "append"))((number, item))


class _SparseRows(NamedTuple):
    buffers: list[Buffer]
    flat: list[Buffer]
    """A list of all their items."""
    starts: Value
    lengths: Value


class _Sorted(ScopeState, dict[int, _SparseRows]):
    """By the id of a list of lists, what a loop in this scope has left in it."""


def _sparse_rows(items: Any) -> _SparseRows | None:
    """Those of `items`, provided that nothing has changed it since, and that no join has copied its rows."""
    found = next(filter(None, (_Sorted.of(scope).get(id(items)) for scope in here.scope.lineage())), None)
    if found is None or len(items) != len(found.buffers) or aliases.is_invalidated(found.flat):
        return None
    held = (row[0] if type(row) is list and len(row) == 1 else None for row in items)
    return found if all(map(operator.is_, held, found.buffers)) else None


def is_grouped(items: Any) -> bool:
    return _sparse_rows(items) is not None


def _are_empty(items: Any) -> bool:
    is_many = type(items) is list and len(items) > grids.FEW_ROWS
    return (
        is_many
        and all(type(row) is list and not row for row in items)
        and len(set(map(id, items))) == len(items)
    )


def row_at(items: Any, index: Any) -> StandIn | None:
    """`items[index]` for a dynamic index that is in range, if a staged loop may fill its rows, or has done so."""
    if (found := _sparse_rows(items)) is not None and RetraceHints.current().tries(grids.SHORTCUT):
        start, length = (_element(column, index) for column in (found.starts, found.lengths))
        return Row(found.flat, start, length)
    if _is_being_collected(items):
        return Appender(items[0].children[0], subscripts.wrapped(index, len(items)), MOVED)
    if _are_empty(items) and (index.is_host or not pools.are_in_use()):
        grids.ask_to_flatten(items, collecting)
    return None


def _is_being_collected(items: Any) -> bool:
    if not items or any(type(row) is not Appender for row in items):
        return False
    pairs, numbers, _ = zip(*(row.children for row in items), strict=True)
    is_in_order = set(map(type, numbers)) == {int} and numbers == tuple(range(len(items)))
    return is_in_order and len(set(map(id, pairs))) == 1


def _element(column: Value, index: Any) -> Value:
    item = dispatch.read_array(column, index)
    return evaluation.python_int(item.data, Interval(0, np.iinfo(np.int32).max // 2), item.origins)


@contextmanager
def collecting(grid: list[Any]) -> Iterator[None]:
    """Around the staging of a loop. If that does more to the grid than append to rows, the call starts again."""
    if not _are_empty(grid):
        RetraceHints.current().give_up(grids.SHORTCUT)
    rows, pairs = list(grid), list[Any]()
    appenders = [Appender(pairs, n, MOVED) for n in range(len(rows))]
    with grids.replaced([grid, *rows], [appenders, *([MOVED] for _ in rows)]), _unreadable(rows):
        yield
    for row in rows if pairs else ():
        aliases.will_change(row)
    are_real = not (markers.is_open(pairs) or markers.has_span(pairs))
    if are_real and not outer_state.is_traced([number for number, _ in pairs]):
        for number, item in pairs:
            rows[number].append(item)
    elif packing.pack_for(pairs):
        _share_out(grid, markers.packed_in(pairs))
    else:
        RetraceHints.current().give_up(grids.SHORTCUT)
    pairs[:] = [MOVED]


@contextmanager
def _unreadable(rows: list[Any]) -> Iterator[None]:
    """Under another name, a row does not even know its length."""
    identities, error = list(map(aliases.identity_of, rows)), refusal(Use.SEQUENCE)
    RetraceHints.current().has_invalidated = True
    for identity in identities:
        identity.refusal = Refusal(*error.args[:2])
    try:
        yield
    finally:
        for identity in identities:
            identity.refusal = None


def _share_out(grid: list[Any], pairs: Any) -> None:
    capacity, origins = pairs.layout.capacity, values.origins_of(pairs.length, *pairs.columns)
    numbers = jnp.where(
        jnp.arange(capacity) < values.on_device(pairs.extent()), pairs.in_order()[0].data, len(grid)
    )
    lengths = jnp.bincount(numbers, length=len(grid) + 1)[:-1].astype(np.int32)
    starts = jnp.cumsum(lengths) - lengths
    items = pairs.part(pairs.layout.template.structure.children[1]).taken(jnp.argsort(numbers), capacity)
    ends = zip(jnp.unstack(starts), jnp.unstack(lengths), strict=True)
    # Each gets boxes of its own. So a later store into one makes a copy, and leaves the others as they are.
    for row, pair in zip(grid, ends, strict=True):
        start, length = (evaluation.python_int(x, Interval(0, capacity), origins) for x in pair)
        row[:] = [items.with_ends(start, length).laid_out(items.layout)]
    columns = (Value(x, Kind.NUMPY, origins) for x in (starts, lengths))
    found = _Sorted.current()[id(grid)] = _SparseRows([row[0] for row in grid], [items], *columns)
    aliases.link(aliases.identity_of(found.flat), map(aliases.identity_of, grid))
    aliases.identity_of(found.flat).join_site = pools.join_site(0)
