"""Reads and stores that sweep an array as the loop runs, done for many trips at once."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autolax._optimize.arms import stores_under
from autolax._optimize.graph import Env, Graph, Node, evaluate, variable, walk
from autolax._optimize.simplify import READ, STORE, read, starts, stays_inside, store, window

_WIDEST_SLIDE = 64


@dataclasses.dataclass
class Tile:
    """A window on an array. It stays put, or moves along `axis` by a fixed step on each trip."""

    array: Node
    at: Sequence[Node]
    shape: tuple[int, ...]
    axis: int | None

    @property
    def line(self) -> tuple[int, int]:
        return (self.axis is not None and self.at[self.axis].line) or (0, 0)

    def _block(self, first: Any, trips: int, env: Env) -> tuple[Any, list[Any], list[int]]:
        """The array, and the start and shape of what the window covers on these trips."""
        still = [start for axis, start in enumerate(self.at) if axis != self.axis]
        array, *at = evaluate([self.array, *still], env)
        shape, (slope, offset) = list(self.shape), self.line
        if self.axis is not None:
            lowest = slope * (first if slope > 0 else first + trips - 1) + offset
            at.insert(self.axis, jnp.asarray(lowest, self.at[0].aval.dtype))
            shape[self.axis] += abs(slope) * (trips - 1)
        return array, at, shape

    def _in_trip_order(self, stacked: Any) -> Any:
        return lax.rev(stacked, (0,)) if self.line[0] < 0 else stacked

    @property
    def abuts(self) -> bool:
        return self.axis is not None and abs(self.line[0]) == self.shape[self.axis]

    def read(self, first: Any, trips: int, env: Env) -> Any:
        """What a moving window shows on each trip from `first`, stacked."""
        assert self.axis is not None
        block, at, shape = self._block(first, trips, env)
        axis, step = self.axis, abs(self.line[0])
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
        return lax.dynamic_update_slice(array, values, at, allow_negative_indices=False)


def _sweeps(start: Node, width: int, extent: int, trips: int, widest_slide: int = 0) -> bool:
    if start.line is None or not start.line[0] or not width or abs(start.line[0]) != width > widest_slide:
        return False
    return stays_inside(start, width, extent, trips)


def swept_by(node: Node, trips: int) -> Tile | None:
    """The tile of a read such as `xs[j, n - 2 * trip]` or `xs[trip : trip + 4]`, where one index varies."""
    if node.op != READ or node.args[0].inputs:
        return None
    array, at = node.args[0], starts(node)
    match [axis for axis, start in enumerate(at) if start.inputs]:
        case [axis] if _sweeps(at[axis], window(node)[axis], array.aval.shape[axis], trips, _WIDEST_SLIDE):
            return Tile(array, at, window(node), axis)
    return None


def narrow(
    graph: Graph, var: Node, init: Node, roots: list[Node], k: int
) -> tuple[Tile, Node, list[Node]] | None:
    """If the carried array `var`, which becomes `roots[k]`, is touched in one tile only, work on that.

    Gives the tile, its value at the start of a trip, and the new roots. No trip sees another's moving
    tile, so that needs no carry at all. A still one, as in `total[i] += x[j]`, is a smaller carry.
    """
    base, chain = stores_under(roots[k])
    versions = {var, *chain}
    if base is not var or not chain or versions.intersection(roots[:k] + roots[k + 1 :]):
        return None
    uses = [node for node in walk(roots) if versions.intersection(node.args)]
    if any((node.op != READ and node not in chain) or versions.intersection(node.args[1:]) for node in uses):
        return None

    zero = graph.constant(0, starts(chain[0])[0].aval.dtype)
    at, shape, moving = [zero] * var.aval.ndim, list(var.aval.shape), None
    narrowed = set()
    for axis, (start, width) in enumerate(zip(starts(chain[0]), window(chain[0]), strict=True)):
        if any(window(use)[axis] != width or not _same(starts(use)[axis], start) for use in uses):
            continue
        if moving is None and _sweeps(start, width, shape[axis], graph.trips):
            moving = axis
        elif start.inputs:
            continue
        at[axis], shape[axis] = start, width
        narrowed.add(axis)
    touched = sum(node.args[1].size for node in chain)
    if tuple(shape) == var.aval.shape or math.prod(shape) > 8 * touched:
        return None

    def within(node: Node, args: list[Node]) -> list[Node] | None:
        if node not in uses:
            return None
        old = args[-len(shape) :]
        new = [
            graph.constant(0, start.aval.dtype) if axis in narrowed else start
            for axis, start in enumerate(old)
        ]
        return [
            store(graph, args[0], args[1], new)
            if node.op == STORE
            else read(graph, args[0], new, window(node))
        ]

    first = read(graph, init, at, shape)
    before = variable(first.aval) if moving is None else first
    return Tile(init, at, tuple(shape), moving), before, graph.rewrite(roots, {var: before}, within)


def _same(a: Node, b: Node) -> bool:
    return a is b or (a.line is not None and a.line == b.line)
