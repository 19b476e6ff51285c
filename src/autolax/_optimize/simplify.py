"""Local rewrites that bring indices, reads and stores to one form, so that patterns can be matched.

Weak types are dropped: a primitive does not look at them, and the caller restores those of its results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.affine_expressions import add_up, fitted, follow, span
from autolax._optimize.cost import RESHAPES, arms_of
from autolax._optimize.graph import Graph, Line, Node

READ, STORE = "dynamic_slice", "dynamic_update_slice"
_SCATTERS = {"scatter": lambda old, new: new, "scatter-add": lax.add, "scatter-sub": lax.sub}


def starts(access: Node) -> tuple[Node, ...]:
    return access.args[1 if access.op == READ else 2 :]


def window(access: Node) -> tuple[int, ...]:
    return tuple((access if access.op == READ else access.args[1]).aval.shape)


def read(graph: Graph, array: Node, at: Sequence[Node], shape: Sequence[int]) -> Node:
    return graph.call(
        lambda a, *at: lax.dynamic_slice(a, at, shape, allow_negative_indices=False), array, *at
    )


def store(graph: Graph, array: Node, update: Node, at: Sequence[Node]) -> Node:
    return graph.call(_store, array, update, *at)


def _store(array: jax.Array, update: jax.Array, *at: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice(array, update, at, allow_negative_indices=False)


def only_reshapes(node: Node) -> bool:
    """Has it the elements of its argument, in their order?"""
    if node.op not in RESHAPES or node.size != node.args[0].size:
        return False
    assert node.eqn
    axes = node.eqn.params.get("dimensions" if node.op == "reshape" else "broadcast_dimensions") or ()
    return list(axes) == sorted(axes)


def _is_inside(graph: Graph, access: Node) -> bool:
    """Is its window known never to be clamped?"""
    spans = [start.line and span(start.line, graph.all_trips) for start in starts(access)]
    axes = zip(spans, window(access), access.args[0].aval.shape, strict=True)
    return all(ends and ends[0] >= 0 and ends[1] + width <= extent for ends, width, extent in axes)


def simplify(graph: Graph, node: Node) -> Node:
    op, args, aval = node.op, node.args, node.aval
    assert node.eqn
    if op == "convert_element_type" and aval.dtype == args[0].aval.dtype:
        return args[0] if node.eqn.params["sharding"] is None else node
    if line := _line(graph, node):
        if line[0] == 0:
            return graph.constant(line[1], aval.dtype)
        node.line = line
        return graph.unique((line, aval.dtype), node)
    if op == "clamp" and all(arg.line for arg in args):
        low, x, high = (span(arg.line, graph.all_trips) for arg in args if arg.line)
        return args[1] if low[1] <= x[0] and x[1] <= high[0] else node
    if op == "select_n":
        if args[0].line in [(0, case) for case in range(len(args) - 1)]:
            return args[1 + args[0].line[1]]
        return args[1] if len(set(args[1:])) == 1 else node
    if (arms := arms_of(node.eqn)) and args[0].line in [(0, k) for k in range(len(arms))]:
        return graph.inline(arms[args[0].line[1]], args[1:])[node.siblings.index(node)]
    if op == "and" and aval.dtype == bool and args[0].aval.shape == args[1].aval.shape:
        if never := [arg for arg in args if arg.line == (0, 0)]:
            return never[0]
        return args[1] if args[0].line == (0, 1) else args[0] if args[1].line == (0, 1) else node
    source = node
    while only_reshapes(source):
        source = source.args[0]
        if source.aval.shape == aval.shape:
            return source
    if op == "transpose":
        moved = [axis for axis in node.eqn.params["permutation"] if args[0].aval.shape[axis] != 1]
        return graph.call(lambda x: x.reshape(aval.shape), args[0]) if moved == sorted(moved) else node
    if op == READ and args[0].op == READ and not args[0].args[0].inputs:
        if args[0].inputs and _is_inside(graph, args[0]) and _is_inside(graph, node):
            pairs = zip(starts(args[0]), starts(node), strict=True)
            at = [graph.call(lambda i, j: i.astype(int) + j.astype(int), *pair) for pair in pairs]
            return read(graph, args[0].args[0], at, window(node))
    if op in (READ, STORE):
        if window(node) == args[0].aval.shape:
            return args[op == STORE]
        if args[0].op == STORE and (starts(args[0]), window(args[0])) == (starts(node), window(node)):
            return args[0].args[1] if op == READ else store(graph, args[0].args[0], args[1], starts(node))
    return _scatter_as_store(graph, node) if op in _SCATTERS else node


def _line(graph: Graph, node: Node) -> Line | None:
    node.terms = terms = add_up(node)
    if terms is not None and terms.keys() <= {"trip", "one"}:
        return fitted(node, (terms.get("trip", 0), terms.get("one", 0)), graph.all_trips)
    return follow(node, [arg.line for arg in node.args], graph.all_trips)


def _scatter_as_store(graph: Graph, node: Node) -> Node:
    """`a.at[i, j].set(v)` as a store, which writes back the old value where the scatter would drop."""
    assert node.eqn
    array, index, update = node.args
    dims, mode = node.eqn.params["dimension_numbers"], node.eqn.params["mode"]
    parts = index.args if index.op == "concatenate" else [index]
    if (
        index.aval.shape != (len(parts),)
        or index.aval.dtype not in (jnp.int32, jnp.int64)
        or (array.aval.dtype == bool and node.op != "scatter")
        or dims.operand_batching_dims
        or any(part.op != "broadcast_in_dim" or part.args[0].aval.shape for part in parts)
    ):
        return node

    def as_store(array: jax.Array, update: jax.Array, *indices: jax.Array) -> jax.Array:
        update = lax.expand_dims(update, dims.inserted_window_dims)
        at: list[Any] = [lax.full((), 0, index.aval.dtype)] * array.ndim
        inside: Any = True
        for axis, i in zip(dims.scatter_dims_to_operand_dims, indices, strict=True):
            at[axis] = i
            if mode != lax.GatherScatterMode.CLIP:
                inside &= (i >= 0) & (i <= array.shape[axis] - update.shape[axis])
        old = lax.dynamic_slice(array, at, update.shape, allow_negative_indices=False)
        return _store(array, lax.select(inside, _SCATTERS[node.op](old, update), old), *at)

    return graph.call(as_store, array, update, *(part.args[0] for part in parts))
