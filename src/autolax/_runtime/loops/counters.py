"""The Python values that a static loop carries from iteration to iteration, on the host."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import Any

from autolax._runtime.core.nodes import Same
from autolax._runtime.heap.abstraction import Leaf
from autolax._runtime.staging.sources import Phi
from autolax._runtime.values import dtypes, exact, linear, values
from autolax._runtime.values.values import Kind, Value


def as_value(leaf: Leaf) -> Any:
    if values.is_number(leaf.source):
        return leaf.source
    value = Value(leaf.source, leaf.kind)
    value.linear = leaf.linear
    return value


def _keyed(phis: Sequence[Phi]) -> dict[Hashable, Phi]:
    seen = collections.Counter[str]()
    keyed: dict[Hashable, Phi] = {}
    for phi in phis:
        seen[phi.name] += 1
        if phi.on_host:
            keyed[phi.name, seen[phi.name]] = phi
    return keyed


class Counters:
    """A value that grows by the same int on each iteration has a closed form. The host has to run the others."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, int | None] = {}
        self._entering: dict[Hashable, Any] = {}
        self._closed: list[tuple[Any, Any, int]] = []

    def enter(self, phis: Sequence[Phi], axis: exact.Axis, index: Value) -> dict[Phi, Any]:
        """The data of the host's columns as an iteration finds them."""
        found = {}
        for key, phi in _keyed(phis).items():
            first, last = as_value(phi.leaves[0]), as_value(phi.leaves[-1])
            if key not in self._steps:
                is_int = phi.value.kind is Kind.PYTHON and phi.type.dtype == dtypes.int_dtype()
                is_plain = is_int and type(getattr(values.data_of(first), "example", first)) is int
                self._steps[key] = linear.difference(last, first) if is_plain else None
            step = self._steps[key]
            if step is None:
                samples = exact.samples_of(values.data_of(last))
                self._entering[key] = axis.carry(values.data_of(first), samples)
                found[phi] = self._entering[key].entering
            else:
                self._entering[key] = counter = index * step + first
                found[phi], phi.value.linear = counter.data, counter.linear
        return found

    def confirm(self, phis: Sequence[Phi]) -> bool:
        """Tie each value to what the last trace made of it. False if a guessed step was wrong."""
        self._closed, confirmed = [], True
        for key, phi in _keyed(phis).items():
            following, step = as_value(phi.leaves[-1]), self._steps[key]
            if step is None:
                self._entering[key].following = values.data_of(following)
            elif linear.difference(following, self._entering[key]) == step:
                self._closed.append((values.data_of(following), as_value(phi.leaves[0]), step))
            else:
                self._steps[key], confirmed = None, False
        return confirmed

    def last_value(self, phi: Phi, axis: exact.Axis, length: Any) -> tuple[Any, bool]:
        """A host column after the loop, and whether that is final or the host has yet to run the loop."""
        last, is_new = phi.leaves[-1], len(phi.leaves) == 1
        for following, first, step in self._closed:
            if following is last.source and (is_new or _key(first) == _key(phi.leaves[0].source)):
                return values.data_of(length * step + first), True
        affine = linear.of(as_value(last))
        if is_new and affine and last.kind is Kind.PYTHON and affine.terms.keys() <= {Same(axis.iteration)}:
            return values.data_of((length - 1) * sum(affine.terms.values()) + affine.constant), True
        carried = axis.carry(0 if is_new else phi.leaves[0].source, exact.samples_of(last.source))
        carried.following = last.source
        return carried.entering, False


def _key(x: Any) -> Hashable:
    data = values.data_of(x)
    return data if type(data) is int else Same(data)
