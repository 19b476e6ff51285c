"""The operations of a list that is in a pool.

As in CPython, a list has spare room, and moves to twice as much when it is full. The room that it leaves is not used
again, so a pool needs up to four times as many slots as items have been added.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import Children
from autolax._runtime.core.retrace import InvalidatedRead
from autolax._runtime.core.stand_in import Indexed, Use
from autolax._runtime.heap import aliases, lifetimes
from autolax._runtime.ops import buffers, iterables, packing, pools, subscripts
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.contents import container_of, each_of
from autolax._runtime.ops.packed_sequences import Sequence
from autolax._runtime.ops.pools import Forward, Pool
from autolax._runtime.ops.row_views import Row
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import markers, values

_CHANGED_AS_A_COPY = ("insert", "remove", "reverse", "sort")


# With classes of their own, these buffers have their own capacity. A copy of one list must not get that of the pool.
class _Header(NamedTuple):
    start: Any
    length: Any
    room: Any


class _Slot(NamedTuple):
    item: Any


def _buffer(items: list[Any]) -> Buffer:
    return Sequence(items)._packed  # type: ignore[no-any-return]


def _store(items: list[Any], index: Any, item: object) -> None:
    """`items[index] = item`, for an index that is known to be in range."""
    Sequence(items)._change(lambda buffer: buffer.with_item(index, item))


def _admit(pool: Pool, items: list[Any], lists: Iterable[list[Any]] = ()) -> None:
    """Make the pool ready for items like these, which may come from whole `lists`."""
    if here.scope.root is not here.scope.outermost:
        raise pools.refusal(Use.FOR_A_LIBRARY)
    packing.pack_for(pool.headers, _Header(0, 0, 0))
    slots = list(map(_Slot, items))
    try:
        held, new = packing.layout_of(pool.slots), buffers.layout_of(slots)
        if new is not None and new.pool is not None:
            raise Unlike
    except Unlike:
        raise packing.unlike("a list in this container") from None
    # The lists of a pool never meet, so none may make the numbers of another wider.
    if slots and not packing.is_exact(slots, held):
        raise InvalidatedRead(
            "the lists in a container whose size is traced hold items of different types, such as ints and floats",
            "Give every item the same type, as in `[0.0, 0.0]`. Or use a tuple, and replace it whole.",
            None,
            [site for each in lists for site in pools.sites_for_a_record(each)],
        )
    if slots and not packing.pack_for(pool.slots, *slots):
        raise packing.unlike("a list in this container")


def _forward(pool: Pool, lists: list[list[Any]], lengths: list[Any], start: Any) -> None:
    """Give headers to `lists`, whose items lie one after another from `start`."""
    first = _buffer(pool.headers).length
    starts = itertools.accumulate(lengths, initial=start)
    Sequence(pool.headers).extend(list(map(_Header, starts, lengths, lengths)))
    for number, each in enumerate(lists):
        each[:] = [Forward(pool, first + number)]


class Reference(Row):
    """Its children are the pool and the number of the list."""

    __slots__ = ()
    _description = Forward._description

    @staticmethod
    def move(pool: Pool, lists: list[list[Any]]) -> None:
        """Move the items of real lists, which are distinct, to the pool."""
        for each in lists:
            if lifetimes.outlives_the_call(each):
                raise ConversionError(
                    "a list from outside the function is put in a container whose size is traced",
                    "Put in a copy of it.",
                )
            aliases.will_change(each)
            if packing.pool_of(each) is not None:  # On some paths.
                packing.move(each, pool)
            elif not packing.longest(each):
                each.clear()
            elif markers.is_unsettled(each) and not packing.pack_for(each):
                raise packing.unlike("a list in this container")
        lists = [each for each in lists if packing.pool_of(each) is None]
        static = [markers.spelled_out(each) for each in lists if not markers.is_open(each)]
        for each in filter(markers.is_open, lists):
            _admit(pool, [(buffer := _buffer(each)).row(0)])
            slots = _buffer(pool.slots)
            slot: Any = slots.layout.template.structure
            new = buffer.part(dataclasses.replace(slot, children=[buffer.layout.template.structure]))
            Sequence(pool.slots).extend([new])
            _forward(pool, [each], [buffer.length], slots.length)
        if static:
            _admit(pool, items := list(itertools.chain.from_iterable(static)), static)
            start = _buffer(pool.slots).length if items else 0
            if items:
                Sequence(pool.slots).extend(list(map(_Slot, items)))
            _forward(pool, static, list(map(len, static)), start)

    def take_apart(self) -> tuple[Hashable, Children]:
        return self.children[0].index, self.children

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return children[0].list_at(children[1])

    def _refusal(self, use: Use) -> BaseException:
        return pools.refusal(use)

    def __len__(self) -> int:
        return sum(1 for _ in each_of(self))

    def __iter__(self) -> Iterator[Any]:
        return each_of(self)

    @property
    def _header(self) -> Any:
        pool, number = self.children
        return _buffer(pool.headers).row(number)

    def _length(self) -> Any:
        # Until the pool has slots, the type of the items is not known. But then there are none.
        return self._header.length if self.children[0].slots else 0

    def _item(self, index: Any) -> Any:
        return _buffer(self.children[0].slots).row(self._header.start + index).item

    @width.widened
    def __copy__(self) -> list[Any]:
        if not self.children[0].slots:
            return []
        slots, (start, length, _) = _buffer(self.children[0].slots), self._header
        slot: Any = slots.layout.template.structure
        items = slots.part(slot.children[0])
        places = values.on_device(start) + jnp.arange(items.layout._replace(capacity=0).with_room().capacity)
        (copy := items.taken(places, length)).check_room(length)
        return [copy]

    def _indexed(self) -> Indexed:
        length = self._length()

        def check() -> None:
            raise_if(self._length() != length, ConversionError(*iterables.resized([]).args))

        def item(index: Any) -> Any:
            check()
            return self._item(index)

        return Indexed(length, item, (self,), check=check)

    def __getattr__(self, name: str) -> Any:
        if name in _CHANGED_AS_A_COPY:
            return ArrayMethod(functools.partial(_change_as_a_copy, name), self)
        if name in _METHODS:
            return ArrayMethod(width.widened(_METHODS[name]), self)
        return super().__getattr__(name)

    def _with_slot(self, item: object, store: Callable[[_Slot], Any]) -> None:
        def store_one(option: object) -> None:
            _admit(self.children[0], [option := container_of(option)])
            store(_Slot(option))

        resolve(store_one, item)

    def _append(self, item: object, /) -> None:
        self._with_slot(item, self._push)

    def _push(self, slot: _Slot) -> None:
        (pool, number), (old, length, room) = self.children, self._header
        is_full, end = length == room, _buffer(pool.slots).length
        more, start = is_full * (2 * room + 2 * (room == 0)), old + is_full * (end - old)
        Sequence(pool.slots)._change(lambda slots: slots.with_room(end + more).with_ends(0, end + more))
        slots = _buffer(pool.slots)
        dispatch.each(dispatch.call(range)(is_full * length), lambda n: slots.copy_row(old + n, start + n))
        _store(pool.slots, start + length, slot)
        _store(pool.headers, number, _Header(start, length + 1, room + is_full * (more - room)))

    def _extend(self, items: object, /) -> None:
        dispatch.each(dispatch.call(list)(items), self._append)

    def _cut(self, length: Any) -> None:
        pool, number = self.children
        _admit(pool, [])
        _store(pool.headers, number, self._header._replace(length=length))

    def _pop(self, index: Any = -1, /) -> Any:
        if type(index) is not int or index != -1:
            return _change_as_a_copy("pop", self, index)
        raise_if((length := self._length()) < 1, IndexError("pop from empty list"))
        item = self._item(length - 1)
        self._cut(length - 1)
        return item

    def __setitem__(self, key: Any, value: object) -> None:
        if type(key) is slice:
            return _change_as_a_copy("__setitem__", self, key, value)  # type: ignore[no-any-return]
        index = subscripts.from_start(key, self._length(), "list assignment index out of range")
        return self._with_slot(value, lambda x: _store(self.children[0].slots, self._header.start + index, x))

    def __delitem__(self, key: Any) -> None:
        _change_as_a_copy("__delitem__", self, key)

    @width.widened
    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op is operator.iadd and operands[0] is self:
            self._extend(operands[1])
            return self
        return super()._operate(op, *operands)


@width.widened
def _change_as_a_copy(name: str, reference: Reference, /, *args: Any, **kwargs: Any) -> Any:
    """For what takes time in proportion to the list anyway. `name` is that of a method, or of an operator."""
    items = reference.__copy__()
    change = getattr(operator, name, None)
    result = dispatch.call(functools.partial(change, items) if change else getattr(items, name))(
        *args, **kwargs
    )
    reference._cut(0)
    dispatch.each(items, reference._append)
    return result


_METHODS: dict[str, Callable[..., Any]] = {
    "append": Reference._append,
    "extend": Reference._extend,
    "pop": Reference._pop,
    "clear": lambda reference: reference._cut(0),
}
Pool.reference = Reference
