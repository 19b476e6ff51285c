"""Reads and stores whose index moves by a fixed stride, done for many iterations at once."""

import dataclasses
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from autolax._analysis.intervals import Interval
from autolax._optimize import accesses
from autolax._optimize.accesses import READ, STORE, read, starts, store, window
from autolax._optimize.affine_expressions import expression, span, stride
from autolax._optimize.graph import Env, Graph, Node, Steps, evaluate, variable, walk
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET
from autolax._optimize.value_ranges import is_inside

#: How many iterations back a read such as `y[i - 2]` may reach, and still be served by a carry.
_LONGEST_LAG = 4


@dataclasses.dataclass
class AffineAccess:
    """A window on an array. It stays put, or moves along `axis` by a fixed stride on each iteration."""

    array: Node
    at: Sequence[Node]
    shape: tuple[int, ...]
    axis: int | None

    @property
    def stride(self) -> int:
        return 0 if self.axis is None else stride(self.at[self.axis])

    @property
    def is_contiguous(self) -> bool:
        """Does each window begin where the last one ended?"""
        return self.axis is not None and abs(self.stride) == self.shape[self.axis]

    def _block(
        self, first: jax.Array | int, count: int, env: Env
    ) -> tuple[jax.Array, list[jax.Array], list[int]]:
        """The array, and the start and shape of what the window covers on `count` iterations from `first`."""
        still = [start for axis, start in enumerate(self.at) if axis != self.axis]
        array, *at = evaluate([self.array, *still], env)
        shape = list(self.shape)
        if self.axis is not None:
            start, index = expression(self.at[self.axis]), first if self.stride > 0 else first + count - 1
            dtype = self.at[0].dtype
            terms = [
                n * (evaluate([s], env)[0].astype(dtype) if isinstance(s, Node) else index)
                for s, n in start.terms.items()
            ]
            at.insert(self.axis, jnp.asarray(sum(terms, start.constant), dtype))
            shape[self.axis] += abs(self.stride) * (count - 1)
        return array, at, shape

    def _in_loop_order(self, stacked: jax.Array) -> jax.Array:
        return lax.rev(stacked, (0,)) if self.stride < 0 else stacked

    def read(self, first: jax.Array | int, count: int, env: Env) -> jax.Array:
        """What a moving window shows on each of `count` iterations from `first`, stacked."""
        assert self.axis is not None
        block, at, shape = self._block(first, count, env)
        axis, step = self.axis, abs(self.stride)
        if tuple(shape) != block.shape:
            block = accesses.slice_at(block, at, shape)
        if self.is_contiguous:
            block = block.reshape(*self.shape[:axis], count, *self.shape[axis:])
        else:  # Shifted slices are many times faster than a gather.
            reach = step * (count - 1) + 1
            shifted = [lax.slice_in_dim(block, k, k + reach, step, axis) for k in range(self.shape[axis])]
            block = jnp.stack(shifted, axis + 1)
        return self._in_loop_order(jnp.moveaxis(block, axis, 0))

    def write(self, values: jax.Array, count: int) -> jax.Array:
        """The array after the loop, given the last value of a still window or all those of a contiguous one."""
        array, at, shape = self._block(0, count, {})
        if self.axis is not None:
            values = jnp.moveaxis(self._in_loop_order(values), 0, self.axis).reshape(shape)
        if values.shape == array.shape:
            return values
        joined = _store_by_concatenating(self, array, values, count)
        return accesses.update_at(array, values, *at) if joined is None else joined


@rule
def _store_by_concatenating(
    access: AffineAccess, array: jax.Array, values: jax.Array, count: int
) -> jax.Array | None:
    """A store of all but the ends. XLA would compute the values, copy the array, and copy the values into it."""
    axis, partial = access.axis, [k for k, n in enumerate(values.shape) if n != array.shape[k]]
    if axis is None or partial != [axis] or 8 * values.size < 7 * array.size:
        return None
    if (start := access.at[axis].closed_form) is None:
        return None
    low = span(start, Interval(0, count - 1)).low
    head = lax.slice_in_dim(array, 0, low, axis=axis)
    tail = lax.slice_in_dim(array, low + values.shape[axis], None, axis=axis)
    return lax.concatenate([head, values, tail], axis)


def _is_strided(graph: Graph, access: Node, axis: int, widest: int = 0) -> bool:
    """Does the window move along this axis, in bounds? It must be contiguous, or at most `widest` wide."""
    step, width = abs(stride(starts(access)[axis])), window(access)[axis]
    return bool(step and width) and (step == width or width <= widest) and is_inside(graph, access, axis)


def affine_read(graph: Graph, node: Node) -> AffineAccess | None:
    """For a read such as `xs[j, n - 2 * i]` or `xs[i : i + 4]`, in which one index varies."""
    axis = accesses.moving_axis(node)
    if axis is None or not _is_strided(graph, node, axis, TARGET.widest_shifted):
        return None
    return AffineAccess(node.args[0], starts(node), window(node), axis)


def _offset(graph: Graph, access: Node, other: Node, axis: int) -> int | None:
    """How far along the axis one window starts after another, if that is known."""
    start, origin = starts(access)[axis], starts(other)[axis]
    if start is origin and window(access)[axis] == window(other)[axis]:
        return 0
    # The expressions hold modulo the size of the type, so their difference is exact only for indices in range.
    distance = (expression(start) - expression(origin)).as_constant
    is_sure = distance is not None and is_inside(graph, access, axis) and is_inside(graph, other, axis)
    return distance if is_sure else None


def _is_independent(graph: Graph, access: Node, stored: Node) -> bool:
    """Has this store left the window of `access` alone, on this iteration and on all the earlier ones?"""
    for axis, start in enumerate(starts(stored)):
        if (offset := _offset(graph, access, stored, axis)) is not None:
            step = _is_strided(graph, stored, axis) and stride(start)
            after, before = offset >= window(stored)[axis], offset + window(access)[axis] <= 0
            if (after or before) if not start.inputs else step and (after if step > 0 else before):
                return True
    return False


@rule
def read_past_store(graph: Graph, node: Node) -> Node | None:
    """After `d[i, j] = x`, read `d[i - 1, k]` from the array as it was."""
    if node.op == READ and node.args[0].op == STORE and _is_independent(graph, node, node.args[0]):
        return read(graph, node.args[0].args[0], starts(node), window(node))
    return None


@rule
def merge_selected_stores(graph: Graph, node: Node) -> Node | None:
    """A select between stores into one window, as one store of a select."""
    if node.op != "select_n" or node.args[0].shape or any(case.op != STORE for case in node.args[1:]):
        return None
    which, *cases = node.args
    if len({(case.args[0], starts(case), window(case)) for case in cases}) > 1:
        return None
    update = graph.call(lax.select_n, which, *(case.args[1] for case in cases))
    return store(graph, cases[0].args[0], update, starts(cases[0]))


@dataclasses.dataclass
class Narrowed:
    access: AffineAccess
    #: The window as an iteration finds it. No iteration sees another's moving window, so that needs no carry.
    before: Node
    #: The first value of each new carry: the window as the last iteration left it, the one before, and so on.
    lagging: Steps
    #: The new roots, followed by the next values of those carries.
    roots: list[Node]


@rule
def _carry_recent_stores(graph: Graph, stored: Node) -> int | None:
    """Serve `y[i - 2]` from a carry, so that `y` can be the output of a scan. Gives how far back that goes."""
    # The rows of a table fill as fast in place, and each further carry of a vector costs a copy.
    return None if graph.is_nested else _LONGEST_LAG if stored.args[1].size == 1 else 1


@rule
def narrow_carry(graph: Graph, var: Node, init: Node, roots: list[Node], k: int) -> Narrowed | None:
    """If the carried array `var`, which becomes `roots[k]`, is stored into in one window only, work on that."""
    base, chain = accesses.stores_under(roots[k])
    versions = {var, *chain}
    if base is not var or not chain or versions.intersection(roots[:k] + roots[k + 1 :]):
        return None
    uses = [node for node in walk(roots) if versions.intersection(node.args)]
    if any((node.op != READ and node not in chain) or versions.intersection(node.args[1:]) for node in uses):
        return None
    early = {use for use in uses if use.op == READ and all(_is_independent(graph, use, s) for s in chain)}
    uses = [use for use in uses if use not in early]

    zero = graph.constant(0, starts(chain[0])[0].dtype)
    at, shape, moving = [zero] * len(var.shape), list(var.shape), None
    longest = _carry_recent_stores(graph, chain[0]) or 0
    narrowed, lags = set(), dict.fromkeys(uses, 0)
    for axis, (start, width) in enumerate(zip(starts(chain[0]), window(chain[0]), strict=True)):
        offsets = {use: _offset(graph, use, chain[0], axis) for use in uses if window(use)[axis] == width}
        moves = moving is None and _is_strided(graph, chain[0], axis)
        behind: dict[int | None, int] = {-lag * stride(start): lag for lag in range(1 + moves * longest)}
        if len(offsets) < len(uses) or (start.inputs and not moves) or any(offsets[each] for each in chain):
            continue
        if all(offset in behind for offset in offsets.values()):
            at[axis], shape[axis] = start, width
            narrowed.add(axis)
            if moves:
                moving, lags = axis, {use: behind[offset] for use, offset in offsets.items()}
    touched = sum(node.args[1].size for node in chain)
    if tuple(shape) == var.shape or math.prod(shape) > 8 * touched:
        return None

    access, first = AffineAccess(init, at, tuple(shape), moving), read(graph, init, at, shape)
    earlier = [_before_the_loop(graph, access, lag) for lag in range(1, max(lags.values()) + 1)]
    lagging = {variable(node.aval): node for node in earlier}
    # XLA computes a value twice if it is carried with axes of length 1, and stored as well.
    past = [graph.call(lambda x: x.reshape(shape), lagged) for lagged in lagging]

    def within(node: Node, args: list[Node]) -> list[Node] | None:
        if node in early:
            return [read(graph, init, args[1:], window(node))]
        if node not in lags:
            return None
        new = [graph.constant(0, x.dtype) if n in narrowed else x for n, x in enumerate(args[-len(shape) :])]
        if node.op == STORE:
            return [store(graph, args[0], args[1], new)]
        return [read(graph, [args[0], *past][lags[node]], new, window(node))]

    before = variable(first.aval) if moving is None else first
    roots = graph.substitute(roots, {var: before}, within)
    steps = [graph.call(jnp.squeeze, roots[k]), *lagging][:-1] if lagging else []
    return Narrowed(access, before, lagging, roots + steps)


def _before_the_loop(graph: Graph, access: AffineAccess, lag: int) -> Node:
    """What a moving window would show on iteration `-lag`, squeezed."""
    assert access.axis is not None
    at = list(access.at)
    at[access.axis] = back = graph.call(lambda i: i - lag * access.stride, at[access.axis])
    first = {index: graph.constant(0, index.dtype) for index in back.inputs}
    return graph.call(jnp.squeeze, *graph.substitute([read(graph, access.array, at, access.shape)], first))
