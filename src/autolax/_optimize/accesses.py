"""Reads and stores. `simplify` makes every one a `dynamic_slice` or a `dynamic_update_slice` of a *window*."""

from collections.abc import Container, Sequence

import jax
from jax import lax

from autolax._optimize.cost import RESHAPES
from autolax._optimize.graph import Graph, Node

READ, STORE = "dynamic_slice", "dynamic_update_slice"


def starts(access: Node) -> tuple[Node, ...]:
    return access.args[1 if access.op == READ else 2 :]


def window(access: Node) -> tuple[int, ...]:
    return (access if access.op == READ else access.args[1]).shape


def slice_at(array: jax.Array, at: Sequence[jax.Array], shape: Sequence[int]) -> jax.Array:
    return lax.dynamic_slice(array, at, shape, allow_negative_indices=False)


def update_at(array: jax.Array, update: jax.Array, *at: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice(array, update, at, allow_negative_indices=False)


def read(graph: Graph, array: Node, at: Sequence[Node], shape: Sequence[int]) -> Node:
    return graph.call(lambda a, *at: slice_at(a, at, shape), array, *at)


def store(graph: Graph, array: Node, update: Node, at: Sequence[Node]) -> Node:
    return graph.call(update_at, array, update, *at)


def stores_under(node: Node, outside: Container[Node] = ()) -> tuple[Node, list[Node]]:
    """The array that `node` is an update of, and the stores that made it, in order."""
    chain: list[Node] = []
    while node.op == STORE and node not in outside:
        chain.insert(0, node)
        node = node.args[0]
    return node, chain


def moving_axis(node: Node) -> int | None:
    """If it reads an array that the loop does not change, and just one index varies: the axis of that index."""
    if node.op != READ or node.args[0].inputs:
        return None
    axes = [axis for axis, start in enumerate(starts(node)) if start.inputs]
    return axes[0] if len(axes) == 1 else None


def only_reshapes(node: Node) -> bool:
    """Has it the elements of its argument, in their order?"""
    if node.op not in RESHAPES or node.size != node.args[0].size:
        return False
    axes = node.params.get("dimensions" if node.op == "reshape" else "broadcast_dimensions") or ()
    return list(axes) == sorted(axes)
