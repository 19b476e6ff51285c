"""The operations of lists and deques whose items are in a buffer."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core import capacities, dispatch, width
from autolax._runtime.core.capacities import Room
from autolax._runtime.core.nodes import ATOMS
from autolax._runtime.core.stand_in import COMPARISONS, Indexed, Use
from autolax._runtime.heap import abstraction, aliases
from autolax._runtime.ops import (
    buffers,
    collection_algorithms,
    comparisons,
    conversions,
    iterables,
    layouts,
    packing,
    subscripts,
    text,
)
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.contents import Contents, container_of
from autolax._runtime.ops.pools import Pool
from autolax._runtime.staging import stacks
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import bounds, evaluation, linear, logic, markers, values
from autolax._runtime.values.values import Kind, Value


def _segments(items: object) -> list[Any]:
    """The items of any iterable, with buffers among them."""
    found = dispatch.call(list)(items)
    if markers.is_unsettled(found) and not packing.pack_for(found):
        raise packing.unlike()
    return found  # type: ignore[no-any-return]


class Sequence(Contents):
    """A list or a deque."""

    def _length(self) -> Any:
        return self._packed.length

    def _checked(self, index: object, message: str) -> Any:
        return subscripts.from_start(index, self._length(), message)

    @property
    def _name(self) -> str:
        return type(self._container).__name__

    def _indexed(self) -> Indexed:
        length, start = self._length(), self._packed

        def item(index: Any) -> Any:
            if self._length() is not length or (self._name == "deque" and self._packed is not start):
                raise iterables.resized(self._container)
            return self._packed.row(index)

        return Indexed(length, item, (self._container,))

    def _sizes(self) -> list[Any]:
        return values.boxes_among([self._length()])

    def _with_sizes(self, sizes: Any) -> Any:
        copy = dispatch.convert(collection_algorithms.first)(self._container, *sizes)
        aliases.link(aliases.identity_of(copy), [aliases.identity_of(self._container)])
        return copy

    def _as_array(self) -> Any:
        return self._packed.as_array()

    def _call_with(self, call: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        array, name = self._as_array(), getattr(function, "__name__", "")
        if args[0] is self and name in ("stack", "vstack", "concatenate", "hstack"):
            return dispatch.call_on_selection(array, call, function, array, *args[1:], **kwargs)
        return call(function, *(array if x is self else x for x in args), **kwargs)

    def _matches(self, wanted: object) -> Any:
        """A flag for each item, as an array."""
        buffer = self._packed
        if buffer.pool or any(map(layouts.is_tagged, abstraction.walk(buffer.layout.template.structure))):
            return dispatch.convert(collection_algorithms.matches)(self._container, wanted)
        try:
            layout, parts = layouts.taken_apart(wanted)
        except Unlike:
            raise self._refusal(Use.OPERAND) from None
        if layout.template != buffer.layout.template and type(wanted) not in ATOMS:
            raise self._refusal(Use.OPERAND)
        found = Value(jnp.full(buffer.layout.capacity, layout.template == buffer.layout.template), Kind.NUMPY)
        nodes_in_it = buffer.layout.template.item(lambda _: 0)
        if any(column.shape for column in buffer.layout.columns) or aliases.mutable_parts([nodes_in_it]):
            raise self._refusal(Use.OPERAND)
        found = found & (np.arange(buffer.layout.capacity) < buffer.extent())
        for column, part in zip(buffer.in_order(), parts, strict=False):
            found = comparisons.equal_in_column(column, part, found)
        return found

    def _contains(self, item: object) -> Any:
        return self._matches(item).any()

    def count(self, item: object) -> Any:
        return conversions.int_(self._matches(item).sum())

    def index(self, item: object, missing: Any = None) -> Any:
        found = self._matches(item)
        raise_if(~found.any(), ValueError(missing or text.not_found(item, type(self._container))))
        return conversions.int_(found.argmax())

    def remove(self, item: object) -> None:
        self._take(self.index(item, f"{self._name}.remove(x): x not in {self._name}"))

    def __getitem__(self, key: Any) -> Any:
        if type(key) is slice and type(self._container) is list:
            return [self._sliced(key)]
        return self._packed.row(self._checked(key, f"{self._name} index out of range"))

    def _sliced(self, key: slice) -> Buffer:
        buffer, step = self._packed, 1 if key.step is None else operator.index(key.step)
        size, most = jnp.asarray(values.on_device(buffer.length), np.int64), buffer.layout.capacity
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def end(given: Any, default: Any) -> Any:
            at = None if given is None else jnp.asarray(values.on_device(conversions.index(given)), np.int64)
            return default if at is None else jnp.clip(jnp.where(at < 0, at + size, at), low, high)

        start, stop = end(key.start, low if step > 0 else high), end(key.stop, high if step > 0 else low)
        if step > 0:  # `history[-10:]` must not cost what all of it would.
            reach = [-key.start if type(key.start) is int else 0, key.stop if type(key.stop) is int else 0]
            most = min([most, *(n for n in (*reach, linear.difference(key.stop, key.start) or 0) if n > 0)])
        count = evaluation.python_int(
            jnp.maximum(-((start - stop) // step), 0), Interval(0, most), values.origins_of(buffer.length)
        )
        return buffer.taken(start + step * jnp.arange(capacities.power_of_two(most)), count)  # type: ignore[no-any-return]

    def __setitem__(self, key: Any, value: object) -> None:
        if type(key) is slice:
            if key.step is not None or type(self._container) is not list:
                raise self._refusal(Use.OBJECT)
            new = _segments(value)
            if key.start is not None or key.stop is not None:
                head = self._sliced(slice(0 if key.start is None else key.start))
                new = [head, *new, self._sliced(slice(head.length + self._sliced(key).length, None))]
            self.clear()
            return self._change(lambda buffer: buffer.extended(new))
        index = self._checked(key, f"{self._name} assignment index out of range")
        return resolve(  # type: ignore[no-any-return]
            lambda item: self._change(lambda buffer: buffer.with_item(index, container_of(item))), value
        )

    def __delitem__(self, key: Any) -> None:
        if type(key) is slice:
            return self.__setitem__(key, [])
        self._checked(key, f"{self._name} {'assignment ' * (self._name == 'list')}index out of range")
        self._take(key)

    def _push(self, item: object, at_front: bool) -> None:
        self._change(lambda buffer: _with_room(buffer).pushed(container_of(item), at_front=at_front))
        if (most := getattr(self._container, "maxlen", None)) is not None:
            buffer = self._packed
            extra = buffer.length > most
            start = buffer.start if at_front else (buffer.start + extra) % buffer.layout.capacity
            self._change(lambda _: buffer.with_ends(start, buffer.length - extra))

    def append(self, item: object) -> None:
        self._push(item, False)

    def appendleft(self, item: object) -> None:
        self._push(item, True)

    def extend(self, items: object) -> None:
        if getattr(self._container, "maxlen", None) is not None:
            return dispatch.each(items, self.append)
        new = _segments(items)
        return self._change(lambda buffer: _with_room(buffer).extended(new))

    def _shift(self, index: Any, by: int) -> None:
        """Close the gap at `index`, or open one."""
        steps = jnp.arange(self._packed.layout.capacity)
        sources = steps + by * (steps >= values.on_device(index) + (by < 0))
        self._change(lambda buffer: buffer.taken(sources, buffer.length - by))

    def insert(self, index: object, item: object) -> None:
        index, length = conversions.index(values.boxed(index)), self._length()
        if (most := getattr(self._container, "maxlen", None)) is not None:
            raise_if(length >= most, IndexError("deque already at its maximum size"))
        if type(index) is int and not index:
            return self.appendleft(item)
        index = dispatch.call(min)(dispatch.call(max)(index + length * (index < 0), 0), length)
        self._change(lambda buffer: _with_room(buffer).with_room(length + 1))
        self._shift(index, -1)
        return self._change(lambda buffer: buffer.with_item(index, container_of(item)))

    def pop(self, *index: Any) -> Any:
        type(self._container)([0]).pop(*[0] * len(index))  # A deque takes no index.
        return self._take(*index)

    def _take(self, index: Any = -1) -> Any:
        empty = "pop from empty list" if type(self._container) is list else "pop from an empty deque"
        raise_if(self._length() < 1, IndexError(empty))
        if type(index) is int and index in (0, -1):
            buffer = self._packed
            item = buffer.row(buffer.length - 1 if index else 0)
            self._change(lambda x: x.with_ends(x.start, x.length - 1) if index else x.without_first())
            return item
        item = self._packed.row(index := self._checked(index, "pop index out of range"))
        self._shift(index, 1)
        return item

    def popleft(self) -> Any:
        return self._take(0)

    def clear(self) -> None:
        self._change(lambda buffer: buffer.with_ends(buffer.start, 0))

    def reverse(self) -> None:
        self._change(lambda _: self._sliced(slice(None, None, -1)))

    def rotate(self, steps: object = 1) -> None:
        buffer, length = self._packed, dispatch.call(max)(self._length(), 1)
        sources = (np.arange(buffer.layout.capacity) - conversions.index(values.boxed(steps))) % length
        self._change(lambda _: buffer.taken(values.as_jax(values.boxed(sources)), buffer.length))

    def sort(self, **options: Any) -> None:
        (ordered,) = dispatch.call(sorted)(self._container, **options)
        self._change(lambda _: ordered)

    @width.widened
    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        a, b = (container_of(x) for x in (*operands, None)[:2])
        if type(b) is Pool.reference:
            return dispatch.call(op)(a, copy.copy(b))
        if op is operator.iadd and type(a) in packing.SEQUENCES:
            dispatch.call(a.extend)(b)
            return a
        if op is operator.mul and {type(a), type(b)} == {list, int}:
            op, a, b = operator.add, a * b, []
        if op is operator.add and type(a) is type(b) is list:
            try:
                layout: Any = buffers.layout_of([*a, *b])
            except Unlike:
                raise packing.unlike() from None
            return [Buffer.of([*a, *b], layout.with_room(len(a) + len(b)))] if layout else []
        if op in COMPARISONS.values() and type(a) is type(b):
            return _compare(op, a, b)
        if any(map(values.has_axes, operands)):
            return op(*(self._as_array() if x is self else x for x in operands))
        return super()._operate(op, *operands)


def _compare(op: Callable[..., Any], a: Any, b: Any) -> Any:
    if not a or not b:
        return op(iterables.len_(a), iterables.len_(b))
    if _holds_ints(a) and _holds_ints(b):
        return _compare_ints(op, markers.packed_in(a), markers.packed_in(b))
    if op not in (operator.eq, operator.ne):
        return dispatch.convert(collection_algorithms.are_in_order)(op, a, b)
    is_equal = truth(dispatch.convert(collection_algorithms.are_equal)(a, b))
    return is_equal if op is operator.eq else logic.negate(is_equal)


def _holds_ints(items: Any) -> bool:
    buffer = markers.packed_in(items)
    if type(buffer) is not Buffer or len(items) > 1 or buffer.layout.template != stacks.PLAIN:
        return False
    return not buffer.layout.columns[0].shape and buffer.layout.columns[0].dtype.kind == "i"


def _compare_ints(op: Callable[..., Any], a: Any, b: Any) -> Any:
    """Without a loop, which would be traced again for each comparison of a heap's entries."""
    places = np.arange(min(a.layout.capacity, b.layout.capacity))
    x, y = (each.in_order()[0][: len(places)] for each in (a, b))
    differs = (x != y) & (places < a.extent()) & (places < b.extent())
    first, is_decided = differs.argmax(), truth(differs.any())
    by_item = logic.both(is_decided, truth(op(x[first], y[first])))
    return logic.either(by_item, logic.both(logic.negate(is_decided), truth(op(a.length, b.length))))


def _with_room(buffer: Buffer) -> Buffer:
    """A slice has no more room than it needs, until it is added to."""
    return buffer.holding(buffer.layout.with_room())


@width.widened
def repeated(items: list[Any], count: Any) -> list[Any]:
    """`items * count`, for a traced count."""
    try:
        layout = buffers.layout_of(items)
    except Unlike:
        raise packing.unlike() from None
    if layout is None:
        return []
    count = conversions.index(count)
    if Room.current().capacities is None and bounds.may_be(count, high=-1):
        # `out + [0] * (n - len(out))` then has a static length, and can be returned.
        raise_if(
            count < 0, ConversionError("a list is repeated a negative number of times", "Use `max(n, 0)`.")
        )
    elif bounds.may_be(count, high=-1):
        count = dispatch.call(max)(count, 0)
    most = (
        known.high * len(items) if (known := bounds.of(count)) and known.high < capacities.LOOSE_BOUND else 0
    )
    once = Buffer.of(items, layout := layout.with_room(len(items), most))
    once.check_room(length := count * len(items))
    return [once.taken(jnp.arange(layout.capacity) % len(items), length)]


Buffer.contents = Sequence
