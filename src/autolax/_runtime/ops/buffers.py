"""The buffer: a sequence whose length is traced, kept as a template, some columns, a start and a length.

The columns are arrays with room for `capacity` rows, used as a ring. They are stored into as any array is, so a
push costs one row, and is masked after an exception.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError, current_site
from autolax._runtime.core import capacities, nodes, transcription
from autolax._runtime.core.context import Halt, here, note
from autolax._runtime.core.nodes import Children
from autolax._runtime.core.retrace import Refusal
from autolax._runtime.core.stand_in import Use
from autolax._runtime.heap import aliases, on_host, snapshots
from autolax._runtime.ops import layouts, pools
from autolax._runtime.ops.layouts import Column, Layout, holds_numbers, taken_apart
from autolax._runtime.ops.selections import Selection
from autolax._runtime.staging import failures, stacks
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.stacks import StackedItems, Unlike
from autolax._runtime.values import evaluation, linear, markers, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.markers import Packed
from autolax._runtime.values.values import Kind, Value

_FEW = 8
_IS_AN_ITEM = Refusal(
    "this changes an object in place that is an item of a container whose size is traced",
    "Use a list for an inner set or deque, and a plain class or a dict for a record. Or store a new item in its place.",
)


def _freeze(items: Sequence[Any]) -> None:
    """The columns have copies of these. If one is changed, the next trace has it in a pool."""
    for part in aliases.mutable_parts(items):
        sites = [pools.join_site(len(part))] if type(part) is list else pools.sites_for_a_record(part)
        aliases.freeze([part], _IS_AN_ITEM._replace(join_sites=sites))


def layout_of(items: Sequence[Any]) -> Layout | None:
    """One that holds all of `items`, which may have buffers among them. Raises `Unlike` if there is none."""
    return layouts.union(x.layout if type(x) is Buffer else taken_apart(x)[0] for x in nodes.segments(items))


def _index(x: Any) -> Any:
    return lax.convert_element_type(values.on_device(x), np.int32)


def _touches_all(layout: Layout) -> None:
    if EnclosingLoops.current().exist and not here.scope.infers_types:
        capacities.costs_its_capacity(layout.key)


def _column(data: jax.Array, of: Column) -> Value:
    box = Value(data, Kind.JAX if of.kind is Kind.JAX else Kind.NUMPY)
    box.stored = True
    return box


def store(column: Value, place: Any, new: jax.Array) -> None:
    """`column[place] = new`, for one place that is in range, or for several that may lie past the end."""
    aliases.will_change(column)
    data, mask = column.data, failures.store_mask(column)
    if np.ndim(place):
        place = jnp.where(values.on_device(mask), place, len(data))
        return snapshots.assign(column, data.at[place].set(new, mode="drop"))
    if mask is not True:
        new = lax.select(values.on_device(mask), new, read(data, place))
    updated = lax.dynamic_update_index_in_dim(data, new, place, 0, allow_negative_indices=False)
    return snapshots.assign(column, updated)


def read(data: jax.Array, place: Any) -> Any:
    return lax.dynamic_index_in_dim(data, place, 0, False, allow_negative_indices=False)


class Buffer(Packed):
    """A change to the length gives a new buffer over the same columns, which takes the place of this one."""

    __slots__ = ("_pool", "columns", "layout", "length", "start")
    _description = "a sequence whose length is traced"
    contents: Callable[[Any], Any]

    def __init__(self, layout: Layout, start: Any, length: Any, *columns: Any) -> None:
        self.layout, self.start, self.length, self.columns = layout, start, length, columns
        self._pool: pools.Pool | None = None
        markers.announce()

    @classmethod
    def empty(cls, layout: Layout) -> Buffer:
        _touches_all(layout)
        transcription.Transcription.current().capacities.add(layout.capacity)
        note("buffer", f"it has room for {layout.capacity:,} items")
        blanks = (_column(jnp.zeros((layout.capacity, *x.shape), x.dtype), x) for x in layout.columns)
        return cls(layout, 0, 0, *blanks)

    @classmethod
    def of(cls, items: Sequence[Any], layout: Layout) -> Buffer:
        return cls.empty(layout).extended(items)

    @property
    def pool(self) -> pools.Pool | None:
        return None if self.layout.pool is None else self._pool or pools.pool_at(self.layout.pool)

    def take_apart(self) -> tuple[Hashable, Children]:
        return self.layout, (self.start, self.length, *self.columns, *filter(None, [self.pool]))

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        if aux.pool is None:
            return cls(aux, *children)
        (buffer := cls(aux, *children[:-1]))._pool = children[-1]
        return buffer

    def stand_in_for(self, container: Any) -> Any:
        return Buffer.contents(container)

    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(
            f"a list whose length is traced is {use.clause}",
            "Loop over it, index it or make an array of it. Under a JAX transformation, return an array of fixed "
            "size and a count.",
        )

    def items(self) -> list[Any]:
        places = (int(self.start) + np.arange(int(self.length))) % self.layout.capacity
        columns = []
        for data, of in zip(self.columns, self.layout.columns, strict=True):
            rows = np.asarray(data)[places] if holds_numbers(of) else data[places]
            if of.kind is Kind.JAX:
                rows = jax.device_put(list(rows))
            elif of.is_extended_int and of.dtype.kind == "f":
                rows = on_host.with_ints(rows, of.kind)
            elif of.kind is Kind.PYTHON:
                rows = rows.tolist()
            columns.append(rows)
        return self.layout.template.items(columns, len(places), pools.holding(self.pool))

    def __copy__(self) -> Buffer:
        return self.laid_out(self.layout)

    def __deepcopy__(self, memo: object) -> Buffer:
        if self.layout.pool is not None:
            raise pools.refusal(Use.FOR_A_LIBRARY)
        return self.__copy__()

    def with_ends(self, start: Any, length: Any) -> Buffer:
        return Buffer(self.layout, start, length, *self.columns)

    def place(self, index: Any) -> Any:
        """Where the item at `index` is, or those at an array of indices."""
        index = _index(index)
        return (
            index if type(self.start) is int and not self.start else (index + _index(self.start)) & self._last
        )

    @property
    def _last(self) -> Any:
        return np.int32(self.layout.capacity - 1)

    def row(self, index: Any) -> Any:
        place, origins = self.place(index), values.origins_of(index, self.length)

        def element(n: int) -> Any:
            column = self.columns[n]
            box = evaluation.as_kind(
                read(column.data, place), self.layout.columns[n].kind, origins | column.origins
            )
            box.eager.is_joined, box.eager.is_extended_int = True, self.layout.columns[n].is_extended_int
            return box

        item = self.layout.template.item(element, pools.holding(self.pool))
        _freeze([item])
        return item

    def taken(self, indices: jax.Array, length: Any, layout: Layout | None = None) -> Buffer:
        """A new buffer of the items at the first `length` of `indices`, whose number is its capacity."""
        layout, places = (layout or self.layout)._replace(capacity=len(indices)), self.place(indices)
        _touches_all(layout)
        rows = [Value(jnp.take(x.data, places, 0, mode="clip"), x.kind) for x in self.columns]
        rows = layouts.conformed(self.layout, rows, layout, indices.shape)
        return Buffer(
            layout, 0, length, *(_column(of.cast(x), of) for x, of in zip(rows, layout.columns, strict=True))
        )

    def laid_out(self, layout: Layout) -> Buffer:
        """A copy, in a layout that holds this one."""
        if layout == self.layout:
            copies = (_column(x.data, of) for x, of in zip(self.columns, layout.columns, strict=True))
            return Buffer(layout, self.start, self.length, *copies)
        return self.taken(jnp.arange(layout.capacity, dtype=np.int32), self.length, layout)

    def holding(self, layout: Layout | None) -> Buffer:
        wider = self.layout.union(layout).with_pool()
        return self if wider == self.layout else self.laid_out(wider)

    def check_room(self, length: Any) -> None:
        """Even an overflow that is certain is left to the run, after which the boundary gives more room."""
        layout = self.layout
        error = capacities.overflow(layout.key, layout.size, layout.capacity, length)
        if (is_full := truth(values.boxed(length > layout.capacity))) is True:
            failures.add([(True, error, current_site())])
            raise Halt
        raise_if(is_full, error)

    def with_room(self, length: Any) -> Buffer:
        """One that can hold `length` items. Only for a traced length does the call have to check, and start again."""
        if type(length) is int:
            return self if length <= self.layout.capacity else self.holding(self.layout.with_room(length))
        self.check_room(length)
        return self

    def with_item(self, index: Any, item: object) -> Buffer:
        """Store `item` at an index that is below the capacity."""
        layout, parts = taken_apart(item)
        buffer = self.holding(layout)
        if layout.pool is not None:
            (item,) = layouts.with_lists_moved([item], buffer.layout)
            parts = taken_apart(item)[1]
        _freeze([item])
        parts = layouts.conformed(layout, parts, buffer.layout)
        for column, of, part in zip(buffer.columns, buffer.layout.columns, parts, strict=True):
            store(column, buffer.place(index), of.cast(part))
            column.origins |= values.origins_of(part)
        return buffer

    def copy_row(self, source: Any, target: Any) -> None:
        for column in self.columns:
            store(column, self.place(target), read(column.data, self.place(source)))

    def pushed(self, item: object, *, at_front: bool = False) -> Buffer:
        buffer = self.with_room(length := self.length + 1)
        if at_front:
            return buffer.with_ends((buffer.start - 1) % buffer.layout.capacity, length).with_item(0, item)
        return buffer.with_ends(buffer.start, length).with_item(self.length, item)

    def without_first(self) -> Buffer:
        return self.with_ends((self.start + 1) % self.layout.capacity, self.length - 1)

    def extended(self, items: Sequence[Any]) -> Buffer:
        """With `items` added, which may have stacked items and buffers among them."""
        buffer, segments = self, nodes.segments(items)
        if pools.are_in_use() and (of_items := layout_of(items)) is not None:
            buffer = self.holding(of_items._replace(capacity=0))
            segments = list(layouts.with_lists_moved(segments, buffer.layout))
        _freeze([x for x in segments if not isinstance(x, nodes.Marker)])
        if len(segments) > _FEW and not any(type(x) is Buffer for x in segments):
            with contextlib.suppress(Unlike):
                segments = [stacks.as_stack(nodes.spread(segments))]
        for segment in segments:
            if type(segment) not in (Buffer, StackedItems):
                buffer = buffer.pushed(segment)
                continue
            layout, parts = (
                (segment.layout, segment.in_order()) if type(segment) is Buffer else taken_apart(segment)
            )
            count = segment.length if type(segment) is Buffer else segment.count
            buffer = buffer.holding(layout._replace(capacity=0))
            rows = segment.layout.capacity if type(segment) is Buffer else count
            parts = layouts.conformed(layout, parts, buffer.layout, (rows,))
            buffer = buffer.with_room(length := buffer.length + count)
            for column, of, part in zip(buffer.columns, buffer.layout.columns, parts, strict=True):
                steps = jnp.arange(len(part), dtype=np.int32)
                places = jnp.where(
                    steps < _index(count), buffer.place(steps + _index(buffer.length)), len(column)
                )
                store(column, places, of.cast(part))
                column.origins |= values.origins_of(part)
            buffer = buffer.with_ends(buffer.start, length)
        return buffer

    def in_order(self) -> list[Value]:
        """Copies of the columns, with the first item in the first row."""
        _touches_all(self.layout)
        is_turned = type(self.start) is not int or self.start
        data = (jnp.roll(x.data, -_index(self.start), 0) if is_turned else x.data for x in self.columns)
        return [Value(each, x.kind, x.origins) for each, x in zip(data, self.columns, strict=True)]

    def part(self, structure: Any) -> Buffer:
        """The buffer of one part of each item, over the same columns."""
        layout, positions = layouts.part(self.layout, structure)
        return Buffer(layout, self.start, self.length, *(self.columns[n] for n in positions))

    def numbers(self) -> Buffer:
        """The same items, for a use that needs numbers. If one has None or a string in it, the call is refused."""
        refusal = ConversionError(
            "this needs numbers, and an item of a list whose length is traced has None or a string in it",
            "Write it as a loop, or use a number such as -1 in its place.",
        )
        try:
            structure = layouts.untagged(self.layout.template.structure, tags := list[tuple[int, int]]())
        except Unlike:
            raise refusal from None
        for position, tag in tags:
            is_live = np.arange(self.layout.capacity) < self.extent()
            column: Any = self.in_order()[position]
            raise_if(((column != tag) & is_live).any(), refusal)
        return self.part(structure) if tags else self

    def as_array(self) -> Any:
        """`np.array` of the items."""
        items = self.numbers()
        if (cls := getattr(items.layout.template.structure, "cls", None)) is pools.StoredRecord:
            return items._records().as_array()
        if cls is pools.Stored:
            pools.ask_for_records()
        try:
            whole = stacks.as_array(
                StackedItems(items.layout.template, items.in_order(), self.layout.capacity)
            )
        except Unlike:
            raise self._refusal(Use.NUMPY_ARRAY) from None
        if (known := linear.difference(self.length, 0)) is not None:
            return whole[:known].copy()
        return Selection(whole, (self.extent(), *[None] * (whole.ndim - 1)))

    def _records(self) -> Buffer:
        """Copies of the items, which are records in a pool."""
        assert self.pool is not None
        slots: Any = Buffer.contents(self.pool.slots)._packed if self.pool.slots else None
        if slots is None:
            raise self._refusal(Use.NUMPY_ARRAY)
        (numbers,), (record,) = self.in_order(), slots.layout.template.structure.children
        return slots.part(record).taken(numbers.data, self.length)  # type: ignore[no-any-return]

    def extent(self) -> Any:
        """The length. After an overflow the run goes on, and must stay in range."""
        most = self.layout.capacity
        return evaluation.python_int(
            jnp.clip(_index(self.length), 0, most), Interval(0, most), values.origins_of(self.length)
        )
