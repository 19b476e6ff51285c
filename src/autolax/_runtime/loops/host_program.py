"""The Python numbers of a staged loop: run their steps on the host, and fill the tables that the device reads."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from autolax._analysis import affine
from autolax._analysis.affine import Affine
from autolax._runtime.core.context import Signal, Unroll
from autolax._runtime.core.nodes import Same
from autolax._runtime.heap.abstraction import Leaf
from autolax._runtime.staging.sources import Phi
from autolax._runtime.values import dtypes, exact, linear, values
from autolax._runtime.values.exact import FAILED, Axis, Exact
from autolax._runtime.values.values import Kind, Numeric, Value

MAX_HOST_STEPS = 50_000_000
MAX_TABLE_SIZE = 20_000_000
_LONG_TO_COUNT = 10_000
_ORDERS: dict[Any, int] = {operator.lt: 1, operator.le: 1, operator.gt: -1, operator.ge: -1}


class TooLong(Signal):
    """The host would take too long over this loop, so the device has to compute its numbers."""


class Program:
    """The steps of a loop and of the loops inside it that have to run on the host."""

    def __init__(self, axis: Axis, wanted: Sequence[Any]) -> None:
        self.axis, self.needed, self.inputs = axis, set[Exact](), list[Exact]()
        self.loops = [axis]
        self.fuel = MAX_HOST_STEPS
        self.rows: dict[Exact, dict[tuple[int, ...], Any]] = {}
        pending = [*wanted, axis.more]
        for loop in self.loops:
            self.loops += [s for s in loop.steps if isinstance(s, Axis)]
            steps = [s for s in loop.steps if isinstance(s, Exact)] + [c.entering for c in loop.carried]
            pending += [s for s in steps if s.table or (s.function and not s.cannot_fail)]
            pending += [result for result in loop.results if result.table]
        if not any(isinstance(value, Exact) for value in pending):
            return
        sources: dict[Exact, tuple[Any, ...]] = {}
        for loop in self.loops:
            pending += [loop.length, loop.guard]
            sources |= {c.entering: (c.first, c.following) for c in loop.carried}
            sources |= {result: (value,) for result, (value, _) in loop.results.items()}
        while pending:
            value = pending.pop()
            if not isinstance(value, Exact) or value in self.needed:
                continue
            if value.axis.depth < axis.depth:
                self.inputs.append(value)
            else:
                self.needed.add(value)
                pending += [*value.args, value.guard, *sources.get(value, ())]
        # A table that is indexed by an outer loop's iteration is filled when that loop runs.
        self.inputs += [a.iteration for v in self.needed if v.table for a in v.axes if a.depth < axis.depth]

    def run(self, wanted: Sequence[tuple[Any, bool]]) -> list[Any]:
        if not self.needed:
            return [repeated(v, self.axis.length) if every else v for v, every in wanted]
        self.rows = {value: {} for value in self.needed if value.table}
        try:
            results = self._loop(self.axis, {}, wanted)
        except Exception as error:
            raise Unroll(f"Python code raises {type(error).__name__} on some iteration", self.axis) from None
        for value, rows in self.rows.items():
            self._fill(value, rows)
        return results

    def _loop(self, axis: Axis, env: dict[Exact, Any], wanted: Iterable[tuple[Any, bool]]) -> list[Any]:
        def get(x: object) -> Any:
            return env.get(x) if type(x) is Exact else x

        steps = [s for s in axis.steps if s in self.needed or isinstance(s, Axis)]
        carried = [c for c in axis.carried if c.entering in self.needed]
        tabled = [(v, rows, exact.outermost_first(v.axes)) for v, rows in self.rows.items() if v.axis is axis]
        length = get(axis.length) if axis.guard is None or get(axis.guard) else 0
        cost = 1 + sum(1 + math.prod(s.shape) // 1000 for s in steps if isinstance(s, Exact))
        self._spend(cost * max(length or 0, 0))
        columns = [(value, list[Any]() if every else None) for value, every in wanted]
        env.update((c.entering, get(c.first)) for c in carried)
        for iteration in itertools.count() if length is None else range(length):
            env[axis.iteration] = iteration
            for s in steps:
                if isinstance(s, Axis):
                    env.update(zip(s.results, self._loop(s, env, s.results.values()), strict=True))
                elif s.guard is None or env[s.guard]:
                    env[s] = s.function(*map(get, s.args))  # type: ignore[misc]
                else:
                    env[s] = None
            for value, rows, axes in tabled:
                if env.get(value) is not None:
                    rows[tuple([env[each.iteration] for each in axes])] = env[value]
            for value, column in columns:
                if column is not None:
                    column.append(get(value))
            env.update([(c.entering, get(c.following)) for c in carried])
            if length is None:
                self._spend(50 * cost)
                if not get(axis.more):
                    axis.length = iteration + 1
                    break
        return [get(value) if column is None else _column(column, axis) for value, column in columns]

    def _spend(self, steps: int) -> None:
        self.fuel -= steps
        if self.fuel < 0:
            raise TooLong

    def _fill(self, value: Exact, rows: dict[tuple[int, ...], Any]) -> None:
        assert value.table is not None
        where = np.array(list(rows), int).reshape(len(rows), len(value.axes))
        size = tuple(where.max(axis=0, initial=0) + 1) + value.shape
        if math.prod(size) > MAX_TABLE_SIZE:
            raise Unroll("the table of its host values would be too large", self.axis)
        table = np.zeros(size, value.table.type.dtype)
        is_float = table.dtype.kind == "f" and type(value.example) is float
        if rows:
            try:
                entries = np.array(list(rows.values()), float if is_float else None)
                with np.errstate(over="ignore"):
                    table[tuple(where.T)] = entries.astype(table.dtype, casting="same_kind")
                fitted = entries.dtype.kind in "fc" or table[tuple(where.T)].tolist() == entries.tolist()
            except (TypeError, ValueError, OverflowError):
                fitted = False
            if not fitted:
                raise Unroll("a Python number changes its type or outgrows its dtype", self.axis)
        value.table.entries = table


def finish(axis: Axis, wanted: Sequence[tuple[Any, bool]]) -> list[Any]:
    """Run the program, or leave that to the loop outside if this one needs its values.

    Gives each value in `wanted` after the last iteration or, if its flag is set, on every iteration.
    """
    program = Program(axis, [value for value, _ in wanted])
    outer = exact.axes_of(*program.inputs)
    if not outer:
        return program.run(wanted)
    nearest = exact.outermost_first(outer)[-1]
    if axis.length is None:
        raise Unroll("it holds a `while` whose test depends on its index", nearest)
    for value, every_iteration in wanted:
        samples = exact.samples_of(value)
        if every_iteration:
            if isinstance(axis.length, Exact):
                raise Unroll("it holds a loop that fills a list of varying length", axis.length.axis)
            samples = [s if s is FAILED else np.array([s] * axis.length) for s in samples]
        axis.results[Exact(outer, list(samples))] = value, every_iteration
    nearest.steps.append(axis)
    return list(axis.results)


def count_by_formula(axis: Axis) -> bool:
    """Set the length of a long `while i < n` whose counter has a constant step. False for any other test."""
    test = axis.more
    if test.function not in _ORDERS or test.axes != {axis} or test.guard is not None:
        return False
    # For a carried int the host would have to run every iteration, which the device does faster.
    if any(type(each.entering.example) is not float for each in axis.carried):
        return False
    less, greater = (_in_the_iteration(side, axis) for side in test.args[:: _ORDERS[test.function]])
    if less is None or greater is None or (step := (less - greater).coefficient(axis)) <= 0:
        return False
    # The test ends an iteration. It holds as long as `step * iteration < room`.
    room = (greater - less).constant + (test.function in (operator.le, operator.ge))
    if _LONG_TO_COUNT < (length := -(-room // step) + 1) <= MAX_HOST_STEPS:
        axis.length = length
    return axis.length is not None


def _in_the_iteration(x: object, axis: Axis) -> Affine[Axis] | None:
    """A Python int as an affine expression in the number of the iteration, if it is one."""
    if x is axis.iteration:
        return Affine({axis: 1})
    if not isinstance(x, Exact):
        return Affine({}, x) if type(x) is int else None
    if x.function not in (operator.add, operator.sub, operator.mul):
        return None
    a, b = (_in_the_iteration(arg, axis) for arg in x.args)
    return None if a is None or b is None else affine.apply(x.function, a, b)


def repeated(value: Any, count: int) -> Any:
    return np.full((count, *np.shape(value)), value)


def _column(entries: list[Any], axis: Axis) -> Any:
    # An iteration that did not get as far as the value gives a row that is never read.
    some = next((entry for entry in entries if entry is not None), 0)
    entries = [some if entry is None else entry for entry in entries]
    column = np.array(entries)
    if len(set(map(type, entries))) > 1 or column.dtype.kind == "O":
        raise Unroll("it collects Python numbers of mixed types", axis)
    return column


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
    """The Python numbers that a loop carries. `k += 2` has a closed form, and the host has to run any other."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, int | None] = {}
        self._entering: dict[Hashable, Any] = {}
        self._closed: list[tuple[Any, Any, int]] = []

    def enter(self, phis: Sequence[Phi], axis: exact.Axis, index: Value) -> dict[Phi, Any]:
        """The data of the phis that are on the host, as an iteration finds them."""
        found = {}
        for key, phi in _keyed(phis).items():
            first, last = as_value(phi.leaves[0]), as_value(phi.leaves[-1])
            if key not in self._steps:
                is_int = phi.value.kind is Kind.PYTHON and dtypes.python_type(phi.type.dtype) is int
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
        """Record what the last trace hands to the next iteration. False if a guessed step was wrong."""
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

    def last_value(self, phi: Phi, axis: exact.Axis, length: Numeric) -> tuple[Any, bool]:
        """The value of a phi after the loop, and whether that is final or the host has yet to run the loop."""
        last, is_new = phi.leaves[-1], len(phi.leaves) == 1
        for following, first, step in self._closed:
            if following is last.source and (is_new or _key(first) == _key(phi.leaves[0].source)):
                return values.data_of(length * step + first), True
        form = linear.of(as_value(last))
        if is_new and form and last.kind is Kind.PYTHON and form.terms.keys() <= {Same(axis.iteration)}:
            return values.data_of((length - 1) * sum(form.terms.values()) + form.constant), True
        blank = np.zeros(phi.type.shape, phi.type.dtype) if phi.type.shape else 0
        carried = axis.carry(blank if is_new else phi.leaves[0].source, exact.samples_of(last.source))
        carried.following = last.source
        return carried.entering, False


def _key(x: Any) -> Hashable:
    data = values.data_of(x)
    return data if type(data) is int else Same(data)
