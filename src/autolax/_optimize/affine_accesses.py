"""Reads and stores that sweep an array as the loop runs, done for many trips at once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autolax._optimize.affine_expressions import gap, slope, span, terms_of
from autolax._optimize.graph import Env, Graph, Node, evaluate, variable, walk
from autolax._optimize.if_conversion import stores_under
from autolax._optimize.simplify import READ, STORE, read, starts, store, window
from autolax._optimize.value_ranges import bounds

_WIDEST_SLIDE = 64
#: How many trips back a read such as `y[i - 2]` may reach, and still be served by a carry.
_LONGEST_LAG = 4


@dataclasses.dataclass
class Tile:
    """A window on an array. It stays put, or moves along `axis` by a fixed step on each trip."""

    array: Node
    at: Sequence[Node]
    shape: tuple[int, ...]
    axis: int | None

    @property
    def slope(self) -> int:
        return 0 if self.axis is None else slope(self.at[self.axis])

    def _block(self, first: Any, trips: int, env: Env) -> tuple[Any, list[Any], list[int]]:
        """The array, and the start and shape of what the window covers on these trips."""
        still = [start for axis, start in enumerate(self.at) if axis != self.axis]
        array, *at = evaluate([self.array, *still], env)
        shape = list(self.shape)
        if self.axis is not None:
            terms = terms_of(self.at[self.axis])
            given = {"trip": first if self.slope > 0 else first + trips - 1, "one": 1}
            lowest = sum(
                factor * (given[key] if isinstance(key, str) else evaluate([key], env)[0])
                for key, factor in terms.items()
            )
            at.insert(self.axis, jnp.asarray(lowest, self.at[0].aval.dtype))
            shape[self.axis] += abs(self.slope) * (trips - 1)
        return array, at, shape

    def _in_trip_order(self, stacked: Any) -> Any:
        return lax.rev(stacked, (0,)) if self.slope < 0 else stacked

    @property
    def abuts(self) -> bool:
        return self.axis is not None and abs(self.slope) == self.shape[self.axis]

    def read(self, first: Any, trips: int, env: Env) -> Any:
        """What a moving window shows on each trip from `first`, stacked."""
        assert self.axis is not None
        block, at, shape = self._block(first, trips, env)
        axis, step = self.axis, abs(self.slope)
        if tuple(shape) != block.shape:
            block = lax.dynamic_slice(block, at, shape, allow_negative_indices=False)
        if self.abuts:
            block = block.reshape(*self.shape[:axis], trips, *self.shape[axis:])
        else:  # Shifted slices are many times faster than a gather.
            reach, width = step * (trips - 1) + 1, self.shape[axis]
            block = jnp.stack(
                [lax.slice_in_dim(block, k, k + reach, step, axis) for k in range(width)], axis + 1
            )
        return self._in_trip_order(jnp.moveaxis(block, axis, 0))

    def write(self, values: Any, trips: int) -> Any:
        """The array after the loop, given the last value of a still window or each of one that abuts."""
        array, at, shape = self._block(0, trips, {})
        if self.axis is not None:
            values = jnp.moveaxis(self._in_trip_order(values), 0, self.axis).reshape(shape)
        if values.shape == array.shape:
            return values
        line = None if self.axis is None else self.at[self.axis].line
        partial = [axis for axis, n in enumerate(shape) if n != array.shape[axis]]
        if line and partial == [self.axis] and 8 * values.size >= 7 * array.size:
            # All but the ends. XLA would compute the values, copy the array, and then copy the values into it.
            axis, low = partial[0], span(line, (0, trips - 1))[0]
            head = lax.slice_in_dim(array, 0, low, axis=axis)
            tail = lax.slice_in_dim(array, low + shape[axis], None, axis=axis)
            return lax.concatenate([head, values, tail], axis)
        return lax.dynamic_update_slice(array, values, at, allow_negative_indices=False)


def _is_inside(graph: Graph, access: Node, axis: int) -> bool:
    """Is its window known never to be clamped along this axis?"""
    low, high = bounds(graph, starts(access)[axis])
    return low >= 0 and high + window(access)[axis] <= access.args[0].aval.shape[axis]


def _sweeps(graph: Graph, access: Node, axis: int, widest_slide: int = 0) -> bool:
    step, width = abs(slope(starts(access)[axis])), window(access)[axis]
    return (
        bool(step and width) and (step == width or width <= widest_slide) and _is_inside(graph, access, axis)
    )


def swept_by(graph: Graph, node: Node) -> Tile | None:
    """The tile of a read such as `xs[j, n - 2 * trip]` or `xs[trip : trip + 4]`, where one index varies."""
    if node.op != READ or node.args[0].inputs:
        return None
    match [axis for axis, start in enumerate(starts(node)) if start.inputs]:
        case [axis] if _sweeps(graph, node, axis, _WIDEST_SLIDE):
            return Tile(node.args[0], starts(node), window(node), axis)
    return None


def _offset(graph: Graph, access: Node, other: Node, axis: int) -> int | None:
    """How far along the axis one window starts after another, if that is known."""
    start, origin = starts(access)[axis], starts(other)[axis]
    if start is origin and window(access)[axis] == window(other)[axis]:
        return 0
    distance = gap(start, origin)
    is_sure = distance is not None and _is_inside(graph, access, axis) and _is_inside(graph, other, axis)
    return distance if is_sure else None


def _comes_first(graph: Graph, access: Node, stored: Node) -> bool:
    """Has this store left the window of `access` alone on this trip and on all the earlier ones?"""
    for axis, start in enumerate(starts(stored)):
        if (offset := _offset(graph, access, stored, axis)) is not None:
            step = _sweeps(graph, stored, axis) and slope(start)
            after, before = offset >= window(stored)[axis], offset + window(access)[axis] <= 0
            if (after or before) if not start.inputs else step and (after if step > 0 else before):
                return True
    return False


def untangle(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    """Make one store of `d[i, j] = d[i - 1, j]`, `if better: d[i, j] = d[i - 1, k] + v`."""

    def rule(node: Node, args: list[Node]) -> list[Node] | None:
        if node.op == READ and args[0].op == STORE:
            (node,) = graph.apply(node.eqn, args)  # type: ignore[arg-type]
            if node.op == READ and node.args[0] is args[0] and _comes_first(graph, node, args[0]):
                return [read(graph, args[0].args[0], starts(node), window(node))]
            return [node]
        if node.op != "select_n" or args[0].aval.shape or any(case.op != STORE for case in args[1:]):
            return None
        if len({(case.args[0], starts(case), window(case)) for case in args[1:]}) > 1:
            return None
        update = graph.call(lax.select_n, args[0], *(case.args[1] for case in args[1:]))
        return [store(graph, args[1].args[0], update, starts(args[1]))]

    return graph.rewrite(roots, {}, rule)


@dataclasses.dataclass
class Narrowed:
    tile: Tile
    #: Its value at the start of a trip. No trip sees another's moving tile, so that needs no carry.
    before: Node
    #: The first value of each new carry: the tile as the last trip left it, as the one before did, and so on.
    lagging: dict[Node, Node]
    #: The new roots, followed by the next values of those carries.
    roots: list[Node]


def narrow(graph: Graph, var: Node, init: Node, roots: list[Node], k: int) -> Narrowed | None:
    """If the carried array `var`, which becomes `roots[k]`, is stored into in one tile only, work on that."""
    base, chain = stores_under(roots[k])
    versions = {var, *chain}
    if base is not var or not chain or versions.intersection(roots[:k] + roots[k + 1 :]):
        return None
    uses = [node for node in walk(roots) if versions.intersection(node.args)]
    if any((node.op != READ and node not in chain) or versions.intersection(node.args[1:]) for node in uses):
        return None
    early = {use for use in uses if use.op == READ and all(_comes_first(graph, use, each) for each in chain)}
    uses = [use for use in uses if use not in early]

    zero = graph.constant(0, starts(chain[0])[0].aval.dtype)
    at, shape, moving = [zero] * var.aval.ndim, list(var.aval.shape), None
    # The rows of a table fill as fast in place, and each further carry of a vector costs a copy on each trip.
    longest = 0 if graph.is_nested else _LONGEST_LAG if chain[0].args[1].size == 1 else 1
    narrowed, lags = set(), dict.fromkeys(uses, 0)
    for axis, (start, width) in enumerate(zip(starts(chain[0]), window(chain[0]), strict=True)):
        offsets = {use: _offset(graph, use, chain[0], axis) for use in uses if window(use)[axis] == width}
        moves = moving is None and _sweeps(graph, chain[0], axis)
        behind: dict[int | None, int] = {-lag * slope(start): lag for lag in range(1 + moves * longest)}
        if len(offsets) < len(uses) or (start.inputs and not moves) or any(offsets[each] for each in chain):
            continue
        if all(offset in behind for offset in offsets.values()):
            at[axis], shape[axis] = start, width
            narrowed.add(axis)
            if moves:
                moving, lags = axis, {use: behind[offset] for use, offset in offsets.items()}
    touched = sum(node.args[1].size for node in chain)
    if tuple(shape) == var.aval.shape or math.prod(shape) > 8 * touched:
        return None

    first, lagging = read(graph, init, at, shape), {}
    for lag in range(1, max(lags.values()) + 1):
        assert moving is not None
        back = graph.call(lambda i, lag=lag: i - lag * slope(at[moving]), at[moving])
        earlier = read(graph, init, [*at[:moving], back, *at[moving + 1 :]], shape)
        at_first = {trip: graph.constant(0, trip.aval.dtype) for trip in back.inputs}
        earlier = graph.call(jnp.squeeze, *graph.rewrite([earlier], at_first))
        lagging[variable(earlier.aval)] = earlier

    # XLA computes a value twice if it is carried with axes of length 1, and stored as well.
    past = [graph.call(lambda x: x.reshape(shape), lagged) for lagged in lagging]

    def within(node: Node, args: list[Node]) -> list[Node] | None:
        if node in early:
            return [read(graph, init, args[1:], window(node))]
        if node not in lags:
            return None
        new = [
            graph.constant(0, start.aval.dtype) if axis in narrowed else start
            for axis, start in enumerate(args[-len(shape) :])
        ]
        if node.op == STORE:
            return [store(graph, args[0], args[1], new)]
        return [read(graph, [args[0], *past][lags[node]], new, window(node))]

    before = variable(first.aval) if moving is None else first
    roots = graph.rewrite(roots, {var: before}, within)
    steps = [graph.call(jnp.squeeze, roots[k]), *lagging][:-1] if lagging else []
    return Narrowed(Tile(init, at, tuple(shape), moving), before, lagging, roots + steps)
