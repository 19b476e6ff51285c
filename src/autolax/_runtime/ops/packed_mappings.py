"""The operations of dicts and sets whose keys are in a table."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, nodes, width
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import Children
from autolax._runtime.core.stand_in import IN_PLACE, Flag, Indexed, StandIn, Use, example_of
from autolax._runtime.ops import (
    buffers,
    collection_algorithms,
    packing,
    pools,
)
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.contents import Contents, container_of, each_of
from autolax._runtime.ops.packed_sequences import Sequence
from autolax._runtime.ops.tables import Table
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import logic, markers, values
from autolax._runtime.values.values import Kind, Value

_MISSING: Any = object()


class Mapping(Contents):
    """A dict or a set."""

    def _length(self) -> Any:
        return self._packed.size

    def _contains(self, item: object) -> Any:
        return self._packed.find(values.boxed(item))[0]

    def keys(self) -> View:
        return View("keys", self._container)

    def values(self) -> View:
        return View("values", self._container)

    def items(self) -> View:
        return View("items", self._container)

    def _indexed(self) -> Indexed:
        if type(self._container) is set:
            problem = "this depends on the order of a set whose members are traced"
            raise ConversionError(problem, "Use `sorted(...)` of it, or keep a dict or a list beside it.")
        return self.keys()._indexed()

    def clear(self) -> None:
        self._change(lambda table: Table.of(Buffer.empty(table.layout), 0))

    def _if_found(self, key: object, found: Callable[[Any], Any], missing: Callable[[], Any]) -> Any:
        is_there, row = self._packed.find(values.boxed(key))
        return branches.either_way(is_there, lambda: found(row), missing, [self, missing])

    def _value(self, row: Any) -> Any:
        return self._packed.entries.row(row)[-1]

    def _look_up(self, key: object, missing: Callable[[], Any]) -> Any:
        return self._if_found(key, self._value, missing)

    def get(self, key: object, default: object = None) -> Any:
        return self._look_up(key, lambda: default)

    def __getitem__(self, key: Any) -> Any:
        if type(self._container) is collections.Counter:
            return self.get(key, 0)
        if (factory := getattr(self._container, "default_factory", None)) is not None:
            return self.setdefault(key, dispatch.call(factory)())
        is_there, row = self._packed.find(values.boxed(key))
        raise_if(logic.negate(is_there), KeyError(key))
        return self._value(row)

    def __setitem__(self, key: Any, value: object) -> None:
        resolve(
            lambda x: self._change(lambda table: table.with_entry(values.boxed(key), container_of(x))), value
        )

    def add(self, key: object) -> None:
        self._change(lambda table: table.with_entry(values.boxed(key)))

    def setdefault(self, key: object, default: object = None) -> Any:
        if not (pools.is_record(default) or (type(default) is list and pools.is_pooled(default))):
            self[key] = value = self.get(key, default)
            return value
        # It takes room in a pool, so it is moved there only if it is needed.
        self._if_found(key, lambda _: None, functools.partial(self.__setitem__, key, default))
        return self._value(self._packed.find(values.boxed(key))[1])

    def _take(self, key: object, default: object = _MISSING) -> Any:
        def remove(row: Any) -> Any:
            value = self._value(row)
            self._change(lambda table: table.without(row))
            return value

        return self._if_found(
            key, remove, lambda: branches.throw(KeyError(key)) if default is _MISSING else default
        )

    def pop(self, *key_and_default: Any) -> Any:
        return self._take(*key_and_default) if key_and_default else self._indexed()

    def remove(self, key: object) -> None:
        self._take(key)

    def discard(self, key: object) -> None:
        self._take(key, None)

    def __delitem__(self, key: object) -> None:
        self._take(key, *[None] * (type(self._container) is collections.Counter))

    def update(self, other: object) -> None:
        update(self._container, other)

    @width.widened
    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        a, b = (container_of(x) for x in (*operands, None)[:2])
        if type(a) is not set or type(b) is not set:
            return super()._operate(op, *operands)
        if op in _SET_TESTS:
            return _SET_TESTS[op](a, b)
        if op is operator.ior:
            update(a, b)
            return a
        if (combine := _SET_OPERATORS.get(IN_PLACE.get(op, op))) is None:
            return NotImplemented
        members, result = combine(a, b), a if op in IN_PLACE else set()
        dispatch.call(dispatch.get_attribute(result, "clear"))()
        update(result, members)
        return result

    def _with_set_of(self, op: Callable[..., Any], other: object) -> Any:
        return self._operate(
            op, self, other if type(container_of(other)) is set else dispatch.call(set)(other)
        )

    union = functools.partialmethod(_with_set_of, operator.or_)
    intersection = functools.partialmethod(_with_set_of, operator.and_)
    difference = functools.partialmethod(_with_set_of, operator.sub)
    issubset = functools.partialmethod(_with_set_of, operator.le)
    issuperset = functools.partialmethod(_with_set_of, operator.ge)

    def isdisjoint(self, other: object) -> Flag:
        return logic.negate(truth(self.intersection(other)))

    def total(self) -> Any:
        return dispatch.call(sum)(self.values())

    def most_common(self, n: Any = None) -> Any:
        ordered = dispatch.call(sorted)(self.items(), key=operator.itemgetter(1), reverse=True)
        return dispatch.get_item(ordered, slice(n))


class View(StandIn, nodes.Bundle):
    """What `keys`, `values` or `items` gives. Its children are that name and the dict, whose changes it follows."""

    __slots__ = ()
    _description = "a view of a dict whose keys are traced"

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        name, container = children
        return cls(*children) if here.scope.root.staging else getattr(container, name)()

    @property
    def _mapping(self) -> Mapping:
        return Mapping(self.children[1])

    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(f"{self._description} is {use.clause}", "Make a `list` of it first.")

    def _example(self) -> object:
        return getattr({}, self.children[0])()

    def _length(self) -> Any:
        return self._mapping._length()

    def _truth(self) -> Flag:
        return self._mapping._truth()

    def _contains(self, item: object) -> Any:
        return (self._mapping if self.children[0] == "keys" else Sequence(self.as_list()))._contains(item)

    def __iter__(self) -> Iterator[Any]:
        return each_of(self)

    def _of(self, entries: Buffer) -> Buffer:
        entry: Any = entries.layout.template.structure
        _, key, *value = entry.children
        pair = dataclasses.replace(entry, children=[key, *value])
        return entries.part({"keys": key, "values": entry.children[-1], "items": pair}[self.children[0]])

    def as_list(self) -> list[Any]:
        table = self._mapping._packed
        return [self._of(table.entries).taken(table.live_rows(), table.size)]

    def _indexed(self) -> Indexed:
        rows, size = self._mapping._packed.live_rows(), self._length()

        def check() -> None:
            if (now := self._mapping._packed.size) is not size:
                raise_if(now != size, RuntimeError("dictionary changed size during iteration"))

        def item(index: Any) -> Any:
            check()
            row = Value(buffers.read(rows, values.on_device(index)), Kind.NUMPY)
            return self._of(self._mapping._packed.entries).row(row)

        return Indexed(size, item, (self,), check=check)


def update(container: Any, other: Any) -> None:
    """`container.update(other)`, one item at a time."""
    is_mapping = isinstance(example_of(other), dict)

    def add(item: Any) -> None:
        if type(container) is set:
            return dispatch.call(container.add)(item)  # type: ignore[no-any-return]
        key, value = item if is_mapping or type(container) is not collections.Counter else (item, 1)
        if type(container) is collections.Counter:
            value = dispatch.get_item(container, key) + value
        return dispatch.call(operator.setitem)(container, key, value)  # type: ignore[no-any-return]

    is_ordered = not is_mapping or type(container) is set
    dispatch.each(
        (in_any_order(other) if type(container) is set else other)
        if is_ordered
        else dispatch.call(dispatch.get_attribute(other, "items"))(),
        add,
    )


def in_any_order(items: object) -> Any:
    """For a use in which the order of a set does not show."""
    packing.settle(items)
    contents = markers.contents_of(items)
    return contents.keys().as_list() if type(contents) is Mapping else items


def _picked(a: object, b: object, *, are_in_b: bool = False) -> Any:
    """A list of the members of the set `a` that `b` lacks, or that it has."""
    return dispatch.convert(collection_algorithms.picked)(in_any_order(a), b, are_in_b)


def _is_within(a: object, b: object, sizes: Callable[[Any, Any], Any] = operator.le) -> Flag:
    size = dispatch.call(len)
    return logic.both(truth(sizes(size(a), size(b))), logic.negate(truth(_picked(a, b))))


_SET_OPERATORS: dict[Any, Callable[[Any, Any], Any]] = {
    operator.and_: functools.partial(_picked, are_in_b=True),
    operator.sub: _picked,
    operator.or_: lambda a, b: dispatch.call(operator.add)(_picked(a, ()), _picked(b, a)),
    operator.xor: lambda a, b: dispatch.call(operator.add)(_picked(a, b), _picked(b, a)),
}
_SET_TESTS: dict[Any, Callable[[Any, Any], Flag]] = {
    operator.eq: lambda a, b: _is_within(a, b, operator.eq),
    operator.ne: lambda a, b: logic.negate(_is_within(a, b, operator.eq)),
    operator.le: _is_within,
    operator.lt: lambda a, b: _is_within(a, b, operator.lt),
    operator.ge: lambda a, b: _is_within(b, a),
    operator.gt: lambda a, b: _is_within(b, a, operator.lt),
}
Table.contents = Mapping
