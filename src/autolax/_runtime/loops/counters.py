"""The Python values that a static loop carries from trip to trip, on the host."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any

from autolax._runtime.core.structure import Same
from autolax._runtime.heap.forms import Leaf
from autolax._runtime.staging.sources import Column
from autolax._runtime.values import dtypes, exact, linear, values
from autolax._runtime.values.values import Kind, Value


def as_value(leaf: Leaf) -> Any:
    if values.is_number(leaf.source):
        return leaf.source
    value = Value(leaf.source, leaf.kind)
    value.linear = leaf.linear
    return value


def _keyed(columns: Sequence[Column]) -> dict[Hashable, Column]:
    seen = collections.Counter[str]()
    keyed: dict[Hashable, Column] = {}
    for column in columns:
        seen[column.name] += 1
        if column.on_host:
            keyed[column.name, seen[column.name]] = column
    return keyed


class Counters:
    """A value that grows by the same int on each trip has a closed form. The host has to run the others."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, int | None] = {}
        self._entering: dict[Hashable, Any] = {}
        self._closed: list[tuple[Any, Any, int]] = []

    def enter(self, columns: Sequence[Column], axis: exact.Axis, index: Value) -> dict[Column, Any]:
        """The data of the host's columns as a trip finds them."""
        found = {}
        for key, column in _keyed(columns).items():
            first, last = as_value(column.leaves[0]), as_value(column.leaves[-1])
            if key not in self._steps:
                is_int = column.value.kind is Kind.PYTHON and column.type.dtype == dtypes.int_dtype()
                is_plain = is_int and type(getattr(values.data_of(first), "example", first)) is int
                self._steps[key] = linear.difference(last, first) if is_plain else None
            step = self._steps[key]
            if step is None:
                self._entering[key] = axis.carry(
                    values.data_of(first), exact.samples_of(values.data_of(last))
                )
                found[column] = self._entering[key].entering
            else:
                self._entering[key] = counter = index * step + first
                found[column], column.value.linear = counter.data, counter.linear
        return found

    def confirm(self, columns: Sequence[Column]) -> bool:
        """Tie each value to what the last trace made of it. False if a guessed step was wrong."""
        self._closed, confirmed = [], True
        for key, column in _keyed(columns).items():
            following, step = as_value(column.leaves[-1]), self._steps[key]
            if step is None:
                self._entering[key].following = values.data_of(following)
            elif linear.difference(following, self._entering[key]) == step:
                self._closed.append((values.data_of(following), as_value(column.leaves[0]), step))
            else:
                self._steps[key], confirmed = None, False
        return confirmed

    def last_value(self, column: Column, axis: exact.Axis, length: Any) -> tuple[Any, bool]:
        """A host column after the loop, and whether that is final or the host has yet to run the loop."""
        last = column.leaves[-1]
        for following, first, step in self._closed:
            if following is last.source and (
                len(column.leaves) == 1 or _key(first) == _key(column.leaves[0].source)
            ):
                return values.data_of(length * step + first), True
        line = linear.of(as_value(last))
        if (
            len(column.leaves) == 1
            and line
            and last.kind is Kind.PYTHON
            and line.terms.keys() <= {Same(axis.trip)}
        ):
            return values.data_of((length - 1) * sum(line.terms.values()) + line.constant), True
        carried = axis.carry(
            column.leaves[0].source if len(column.leaves) > 1 else 0, exact.samples_of(last.source)
        )
        carried.following = last.source
        return carried.entering, False


def _key(x: Any) -> Hashable:
    data = values.data_of(x)
    return data if type(data) is int else Same(data)
