"""A hash table over a buffer, for dicts and sets whose keys are traced.

As in CPython, the entries are in the order of insertion and an array of *slots* finds them by open addressing.
An entry is `(is_alive, key, value)`. One that is deleted keeps its row, and its slot until its key comes back.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core import walk, width
from autolax._runtime.core.nodes import Children
from autolax._runtime.core.stand_in import Flag, Use
from autolax._runtime.ops import buffers, layouts
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.layouts import Layout
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import evaluation, values
from autolax._runtime.values.markers import Packed
from autolax._runtime.values.values import Kind, Value

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def is_key(key: object) -> bool:
    """Whether a table can hold it: a real number, or a tuple of them."""
    parts = map(values.boxed, walk.leaves(key, tuple))
    return all(values.is_scalar(x) and values.number_type(x) is not complex for x in parts)


def _shape_of(key: object) -> Hashable:
    return tuple(map(_shape_of, key)) if isinstance(key, tuple) else None


@jax.jit
def _probe(slots: jax.Array, columns: Sequence[Any], key: Sequence[Any]) -> tuple[Any, Any]:
    """The slot that has `key` or would get it, and the row that it holds, which is -1 in the latter case."""
    mixed = jnp.zeros((), np.uint64)
    for part in key:  # Equal numbers have to hash alike, whatever their types.
        mixed ^= jnp.where(part == 0, 0, lax.bitcast_convert_type(part.astype(float), np.uint64))
        mixed = (mixed ^ mixed >> np.uint64(32)) * _GOLDEN
    last = np.int32(len(slots) - 1)

    def look(slot: jax.Array) -> tuple[Any, Any, Any]:
        row = buffers.read(slots, slot)
        found, place = row >= 0, jnp.maximum(row, 0)
        for column, part in zip(columns, key, strict=True):
            found &= buffers.read(column, place) == part
        return slot, row, found | (row < 0)

    first = (mixed >> np.uint64(65 - len(slots).bit_length())).astype(np.int32)
    # Every slot may be taken: after an overflow, or on a `vmap` lane whose table is only a filler.
    before = (first - 1) & last
    return lax.while_loop(lambda x: ~x[2] & (x[0] != before), lambda x: look((x[0] + 1) & last), look(first))[
        :2
    ]


class Table(Packed):
    __slots__ = ("entries", "size", "slots")
    _description = "a dict or set whose keys are traced"
    contents: Callable[[Any], Any]

    def __init__(self, entries: Buffer, slots: Any, size: Any) -> None:
        self.entries, self.slots, self.size = entries, slots, size

    @classmethod
    def of(cls, entries: Buffer, size: Any) -> Table:
        """The table of entries whose live keys are distinct."""
        alive, *columns = (lax.stop_gradient(x.data) for x in entries.columns[: 1 + _width_of_key(entries)])

        def insert(row: jax.Array, slots: jax.Array) -> jax.Array:
            slot, _ = _probe(slots, columns, [column[row] for column in columns])
            return slots.at[slot].set(jnp.where(alive[row], row, slots[slot]))

        slots = jnp.full(2 * entries.layout.capacity, -1, np.int32)
        if type(entries.length) is not int or entries.length:
            count = jnp.asarray(values.on_device(entries.extent()), np.int32)
            slots = width.enclosed(lax.fori_loop, np.int32(0), count, insert, slots)
        (box := Value(slots, Kind.NUMPY)).stored = True
        return cls(entries, box, size)

    @property
    def layout(self) -> Layout:
        return self.entries.layout

    def take_apart(self) -> tuple[Hashable, Children]:
        return self.layout, (self.slots, self.size, *self.entries.take_apart()[1])

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(Buffer.put_together(aux, children[2:]), *children[:2])

    def stand_in_for(self, container: Any) -> Any:
        return Table.contents(container)

    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(
            f"a dict or set whose keys are traced is {use.clause}",
            "Look keys up in it, or loop over it. Under a JAX transformation, return arrays of fixed size.",
        )

    def items(self) -> list[Any]:
        return [entry[1:] if entry[2:] else entry[1] for entry in self.entries.items() if entry[0]]

    def __copy__(self) -> Table:
        return self.laid_out(self.layout)

    def __deepcopy__(self, memo: object) -> Table:
        return Table(self.entries.__deepcopy__(memo), self.slots, self.size).__copy__()

    def laid_out(self, layout: Layout) -> Table:
        if layout.capacity != self.layout.capacity:
            return Table.of(self.entries.laid_out(layout), self.size)
        (slots := Value(self.slots.data, Kind.NUMPY)).stored = True
        return Table(self.entries.laid_out(layout), slots, self.size)

    def _find(self, key: object) -> tuple[Any, Value, Value]:
        """The slot for `key`, the row of its entry, and that row even if the entry is deleted. -1 is for none."""
        parts = [lax.stop_gradient(values.as_jax(x)) for x in walk.leaves(key, tuple)]
        alive, *columns = (lax.stop_gradient(x.data) for x in self.entries.columns[: 1 + len(parts)])
        slot, row = width.enclosed(_probe, self.slots.data, columns, parts)
        known, origins = Interval(-1, self.layout.capacity - 1), values.origins_of(*walk.leaves(key, tuple))
        live = jnp.where(buffers.read(alive, jnp.maximum(row, 0)), row, -1)
        return slot, evaluation.python_int(live, known, origins), evaluation.python_int(row, known, origins)

    def find(self, key: object) -> tuple[Flag, Any]:
        """Whether `key` is there, and its row if so."""
        if not is_key(key) or _shape_of(key) != _shape_of(_blank_key(self.entries)):
            hash(key)  # This raises for a list, and refuses another stand-in.
            return False, 0
        row = self._find(key)[1]
        return (row >= 0)._truth(), row

    def with_entry(self, key: object, *value: object) -> Table:
        if not is_key(key):
            raise Unlike
        entries = self.entries.holding(layouts.taken_apart((True, key, *value))[0])
        slot, live, old = Table(entries, self.slots, self.size)._find(key)
        row, last = live if value else old, entries.layout.capacity - 1  # A set has no order to keep.
        is_new = row < 0
        entries.check_room(length := entries.length + is_new)
        place = jnp.where(row.data < 0, jnp.minimum(values.on_device(entries.length), last), row.data).astype(
            np.int32
        )
        buffers.store(self.slots, slot, place)
        entries = entries.with_ends(0, length).with_item(place, (True, key, *value))
        return Table(entries, self.slots, self.size + (live < 0))

    def without(self, row: Any) -> Table:
        buffers.store(self.entries.columns[0], self.entries.place(row), jnp.asarray(False))
        return Table(self.entries, self.slots, self.size - 1)

    def live_rows(self) -> jax.Array:
        """Begins with the rows of the entries that have not been deleted."""
        entries, rows = self.entries, jnp.arange(self.layout.capacity, dtype=np.int32)
        alive = entries.columns[0].data
        places = jnp.where(alive, jnp.cumsum(alive, dtype=np.int32) - 1, len(rows))
        return rows.at[places].set(rows, mode="drop")


def _blank_key(entries: Buffer) -> Any:
    return entries.layout.template.item(lambda _: 0)[1]


def _width_of_key(entries: Buffer) -> int:
    return len(walk.leaves(_blank_key(entries), tuple))
