"""The operations of a record that is in a pool, as in `nodes[i].size += 1` or `totals[key]["count"] += 1`.

A slot of the pool has its fields. A read works on a copy, and a change is made to a copy that then takes the slot.
"""

from __future__ import annotations

import copy
import functools
import operator
import types
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import Halt, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Children, Composite, on_class
from autolax._runtime.core.retrace import Refusal
from autolax._runtime.core.stand_in import IN_PLACE, Flag, StandIn, Use, example_of
from autolax._runtime.heap import aliases, lifetimes
from autolax._runtime.ops import comparisons, iterables, packing, pools
from autolax._runtime.ops.contents import container_of
from autolax._runtime.ops.packed_sequences import Sequence
from autolax._runtime.ops.pools import Fields, Pool
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import choices, logic, values

_CHANGES = frozenset({"update", "setdefault", "fill", "sort", "reverse"})
"""The methods of a dict, an array or a list that change it, and may leave it with the same fields."""
_MOVED = Refusal(
    "this reads an object that has been put in a container whose size is traced, and whose items are changed in place",
    "Take it from the container again, as in `node = nodes[-1]`, or put in a copy.",
)


def _slots(pool: Pool, *records: object) -> Any:
    """The contents of the slots of `pool`, which are made ready for `records`."""
    if here.scope.root is not here.scope.outermost:
        raise _refusal(Use.FOR_A_LIBRARY)
    if records and not packing.pack_for(pool.slots, *map(Fields, records)):
        raise packing.unlike("a container of objects")
    if not pool.slots:  # No record exists, so this path is never taken.
        raise Halt
    slots = Sequence(pool.slots)
    if slots._packed.layout.pool == pool.index:
        raise ConversionError(
            "objects in a container whose size is traced refer to one another, and are changed in place",
            "Keep the position of the other object, and not the object.",
        )
    return slots


def _refusal(use: Use) -> ConversionError:
    return ConversionError(
        f"{PooledRecord._description} is {use.clause}",
        "Use its fields, or a `copy.copy` of it. Under a JAX transformation, return arrays of fixed size.",
    )


class PooledRecord(StandIn, Composite):
    """Stands for an object, a dict, a short list or a NumPy array, by the number of its slot."""

    __slots__ = ("_number", "_pool")
    _description = "an item that is changed in place in a container whose size is traced"
    _hides_identity = True

    def __init__(self, pool: Pool, number: Any) -> None:
        self._pool, self._number = pool, number

    @staticmethod
    def _move(pool: Pool, objects: list[Any]) -> list[PooledRecord]:
        """Give a slot to each of these real objects, which are distinct."""
        if any(map(lifetimes.outlives_the_call, objects)):
            raise ConversionError(
                "an object from outside the function is changed in a container whose size is traced",
                "Put in a copy of it.",
            )
        slots = _slots(pool, *objects)
        first = slots._length()
        slots.extend([Fields(_shallow_copy(each)) for each in objects])
        records = [PooledRecord(pool, first + n) for n in range(len(objects))]
        for each, record in zip(objects, records, strict=True):
            aliases.will_change(each)
            aliases.invalidate(aliases.identity_of(each), _MOVED)
            values.Moved.current()[id(each)] = each, here.scope, record
        return records

    def take_apart(self) -> tuple[Hashable, Children]:
        return self._pool.index, (self._pool, self._number)

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return children[0].record_at(children[1])

    def _refusal(self, use: Use) -> BaseException:
        return _refusal(use)

    def _read(self) -> Any:
        """A copy that cannot be changed, and cannot be read once any record of the pool has been."""
        found = _slots(self._pool)._packed.row(self._number).record
        for _, option in choices.options_of(found):
            aliases.link(aliases.identity_of(option), [aliases.identity_of(self._pool.headers)])
        return found

    @width.widened
    def _change(self, change: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        def on_a_copy(old: object, *args: Any) -> Any:
            result = dispatch.call(change)(new := _shallow_copy(old), *map(container_of, args), **kwargs)
            aliases.will_change(self._pool.headers)
            _slots(self._pool, new)._change(lambda slots: slots.with_item(self._number, Fields(new)))
            return self if result is new else result

        return resolve(on_a_copy, self._read(), *args)

    def _example(self) -> object:
        return example_of(choices.decided(self._read(), Use.OBJECT))

    @width.widened
    def _attribute(self, name: str) -> Any:
        def of(record: object) -> Any:
            found = on_class(record, name)
            if type(found) is property and found.fget is not None:
                return dispatch.call(found.fget)(self)
            if type(record) is not values.Value and type(found) is types.FunctionType:
                return types.MethodType(found, self)
            if name in _CHANGES and not pools.is_an_instance(record):
                return ArrayMethod(functools.partial(_change_by_a_method, name), self)
            if name not in getattr(record, "__dict__", ()) and callable(
                getattr(example_of(record), name, None)
            ):
                return ArrayMethod(functools.partial(_read_by_a_method, name), self)
            return dispatch.get_attribute(record, name)

        return resolve(of, self._read())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._attribute(name)

    def _assign(self, name: str, value: object) -> None:
        self._change(lambda record, new: dispatch.call(setattr)(record, name, new), value)

    def __getitem__(self, key: Any) -> Any:
        return dispatch.get_item(self._read(), key)

    def __setitem__(self, key: Any, value: object) -> None:
        self._change(operator.setitem, key, value)

    def __delitem__(self, key: Any) -> None:
        self._change(operator.delitem, key)

    def __copy__(self) -> Any:
        return resolve(_shallow_copy, self._read())

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._read(), memo)

    def _truth(self) -> Flag:
        return truth(self._read())

    def _length(self) -> Any:
        return iterables.len_(self._read())

    def _contains(self, item: object) -> Any:
        return comparisons.in_(item, self._read())

    def __iter__(self) -> Iterator[Any]:
        record = choices.decided(self._read(), Use.SEQUENCE)
        if type(record) is list or values.has_axes(record):
            return map(self.__getitem__, range(len(record)))
        return iter(iterables.iterate(record))

    def _is(self, other: object) -> Flag:
        if type(other) is not PooledRecord or other._pool.index != self._pool.index:
            aliases.will_read(other)
            return False
        return truth(self._number == other._number)

    @width.widened
    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op in IN_PLACE and operands[0] is self:
            return self._change(op, _as_real(operands[1]))
        if op in (operator.eq, operator.ne) and on_class(self._example(), "__eq__") is object.__eq__:
            is_same = self._is(operands[operands[0] is self])
            return is_same if op is operator.eq else logic.negate(is_same)
        return dispatch.call(op)(*map(_as_real, operands))

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        return call(function, *map(_as_real, args), **kwargs)


def _as_real(x: Any) -> Any:
    if type(x) in (list, tuple) and any(type(item) is PooledRecord for item in x):
        return type(x)(map(_as_real, x))
    return x._read() if type(x) is PooledRecord else x


def move_back(before: Mapping[int, object]) -> None:
    """The pools have been put back as they were when `Moved` had these entries, so later moves never happened."""
    moved = values.Moved.current()
    for key, entry in list(moved.items()):
        obj, scope, _ = entry
        if entry is not before.get(key) and scope is here.scope:
            del moved[key]
            aliases.identity_of(obj).refusal = None


def _shallow_copy(record: Any) -> Any:
    aliases.will_read(record)
    handler = handler_of(record)
    return record.copy() if handler is None else handler.build(type(record), *handler.open(record))


def _read_by_a_method(name: str, record: PooledRecord, /, *args: Any, **kwargs: Any) -> Any:
    return dispatch.call(dispatch.get_attribute(record._read(), name))(*args, **kwargs)


def _change_by_a_method(name: str, record: PooledRecord, /, *args: Any, **kwargs: Any) -> Any:
    return record._change(functools.partial(_call_method, name), *args, **kwargs)


def _call_method(name: str, obj: object, /, *args: Any, **kwargs: Any) -> Any:
    return dispatch.call(dispatch.get_attribute(obj, name))(*args, **kwargs)


Pool.record = PooledRecord
