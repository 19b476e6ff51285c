"""What a loop can learn from the loops around it: the bounds of their indices, and the types of its own carry.

It is traced again with each trace of the outer loop, and types only widen from one to the next. Starting from
the last types saves a trace, which would otherwise double the work for each loop in the nest.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from types import CellType
from typing import Any

import numpy as np

from autolax._analysis.intervals import Interval
from autolax._runtime.core import handlers
from autolax._runtime.core.context import CallState, here
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.stand_in import Indexed
from autolax._runtime.heap.abstraction import AbstractValue, Leaf, Node, Output
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops.loop_statement import Loop
from autolax._runtime.ops.ranges import Range
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.sources import Phi
from autolax._runtime.values import dtypes, exact, linear, values
from autolax._runtime.values.exact import Exact

Places = tuple[Any, range]


class LastCarries(CallState, dict[Hashable, dict[str, Phi]]):
    """By the key of a visit, what the loop carried the last time."""

    is_inherited = True


def holding(value: AbstractValue) -> Node:
    """The contents of a cell."""
    return Node(handlers.CELL, CellType, None, [value])


def widened(carried: dict[str, Phi], heap: HeapSnapshot, loop: Loop) -> list[Path]:
    """A made-up iteration that gives each variable the type with which the last visit `carried` it."""
    path = Path(is_partial=True)
    for snapshot in heap.snapshots.values() if carried else ():
        phi = carried.get(snapshot.name) if snapshot.handler is handlers.CELL else None
        old: Any = values.boxed(snapshot.children[0]) if phi else None
        shape = values.type_of(values.data_of(old)).shape if values.is_numeric(old) else None
        if phi is None or shape != phi.type.shape:
            continue
        leaf = Leaf(Output(0), phi.type, phi.value.kind, eager=replace(phi.value.eager))
        if phi.is_store and not values.is_number(old) and old.window is None:
            path.changed[id(old)], path.contents[id(old)] = old, leaf
        elif loop.variables.cells.get(snapshot.name) is snapshot.obj and not phi.is_store:
            path.changed[id(snapshot.obj)], path.contents[id(snapshot.obj)] = snapshot.obj, holding(leaf)
    return [path] if path.changed else []


def known_bounds() -> dict[int, Interval]:
    """For the optimiser, the bounds of the tracers that stand for exact integers, by their `id`."""
    pairs = [pair for scope in here.scope.lineage() for pair in scope.computed.items()]
    pairs += [(axis.iteration, axis.iteration_on_device) for axis in exact.enclosing_axes()]
    return {id(tracer): key.bounds for key, tracer in pairs if isinstance(key, Exact) and key.bounds}


def places(source: Indexed | None) -> Places | None:
    """If a loop such as that over `range(i + 1, n)` covers much of a static range: its start, and that range.

    A loop that counts down has both negated. Ask before the body is traced, so that it has the same start.
    """
    if source is None or not isinstance(length := values.data_of(source.length), Exact):
        return None
    match source.reach:
        case [Range(step=int(1 | -1 as step)) as items]:
            first, last = exact.bounds_of(items.start), exact.bounds_of(items.stop)
        case _:
            return None
    if not (first and last):
        return None
    starts, stops = [step * x for x in first], [step * x for x in last]
    found = range(min(starts), max(stops))
    # With ends such as `n // i`, or ones that soon cross, nearly all the places could be empty.
    # So could those of a triangle in a triangle.
    iterations = {Same(axis.iteration) for axis in exact.enclosing_axes() if type(axis.length) is int}
    ends = map(linear.of, (items.start, items.stop))
    is_affine = all(end and end.terms.keys() <= iterations for end in ends)
    longest = max((n for n in length.samples if type(n) is int), default=0)
    if not (is_affine and 0 < len(found) <= 2 * longest and max(starts) - min(stops) <= longest):
        return None
    if not all(dtypes.fits(n, np.int32) for n in (found.start, found.stop, len(found))):
        return None
    start = values.on_device(items.start)
    return start if step > 0 else -start, found
