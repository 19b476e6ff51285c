"""Keep XLA from copying an array on each trip of a loop that reads it, stores into it, and uses what it read.

XLA moves a read into whatever takes its value. If that may run after the store, as in a swap or in
`total += a[k]; a[k] = x`, it needs the array as it was, and copies all of it. It does not move a read
through a `cond`.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._optimize.cost import arms_of
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.if_conversion import stores_under
from autolax._optimize.simplify import READ, STORE, read, starts, window

#: How many times the size of a read its array must be, for a copy to cost more than a `cond`.
_LARGE = 8
#: Each takes a pass over the body.
_MOST_STORES = 32
#: A read is moved ahead of at most this many stores.
_LONGEST_CHAIN = 8
_LOOPS = {"scan", "while", "autolax_opaque_call"}


def fence_reads(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    roots = list(roots)
    if jax.default_backend() != "cpu" or (fenced := _fence_each(graph, roots)) == roots:
        return roots
    early = graph.rewrite(roots, {}, functools.partial(_read_first, graph))
    return fenced if early == roots else _fence_each(graph, early)


def _fence_each(graph: Graph, roots: list[Node]) -> list[Node]:
    for k in range(_MOST_STORES):
        nodes = walk(roots)
        stores = [(node, *found) for node in nodes if (found := _stored(node))]
        if k >= len(stores):
            break
        store, array, operand = stores[k]
        held, index = _exposed(nodes, roots, store, array)
        if held and index:
            # An operand of the store goes through it too, so that the reads come before the store.
            held = list(dict.fromkeys([*held, operand]))
            roots = graph.rewrite(roots, dict(zip(held, graph.calls(_fenced, index, *held), strict=True)))
    return roots


def _read_first(graph: Graph, node: Node, args: list[Node]) -> list[Node] | None:
    """A read after a store, as one before it. XLA would make a fenced store a second time for it, on a copy."""
    if node.op != READ or node.size * _LARGE > args[0].size:
        return None
    (array, chain), shape = stores_under(args[0]), window(node)
    is_aligned = all(width in (1, extent) for width, extent in zip(shape, array.aval.shape, strict=True))
    if not (0 < len(chain) <= _LONGEST_CHAIN and is_aligned and array.inputs):
        return None
    if any(window(store) != shape for store in chain):
        return None

    def latest(old: Any, new: Any, *indices: Any) -> Any:
        axes = zip(indices, indices[len(shape) :], shape, array.aval.shape, strict=False)
        same = [_clamped(i, n) == _clamped(j, n) for i, j, width, n in axes if width < n]
        return lax.select(functools.reduce(lax.bitwise_and, same), new, old)

    value = read(graph, array, args[1:], shape)
    for store in chain:
        value = graph.call(latest, value, store.args[1], *args[1:], *starts(store))
    return [value]


def _clamped(index: Any, extent: int) -> Any:
    return jnp.clip(index, 0, min(extent - 1, np.iinfo(index.dtype).max)).astype(int)


def _stored(node: Node) -> tuple[Node, Node] | None:
    """The carried array that `node` is an update of, and another of its operands."""
    if node.size < _LARGE or node.eqn is None:
        return None
    if node.op == STORE or node.op.startswith("scatter"):
        return (node.args[0], node.args[1]) if node.args[0].inputs else None
    arms = [getattr(arm, "jaxpr", arm) for arm in arms_of(node.eqn)]
    for k, arg in enumerate(node.args[1:] if arms else ()):
        is_passed = any(arm.outvars[node.siblings.index(node)] is arm.invars[k] for arm in arms)
        if is_passed and arg.inputs and any(arm.invars[k] in eqn.invars for arm in arms for eqn in arm.eqns):
            return arg, node.args[0]
    return None


def _exposed(
    nodes: list[Node], roots: list[Node], store: Node, array: Node
) -> tuple[list[Node], Node | None]:
    """What has a read of `array` in it and is used other than by the store, and an integer that varies."""
    ahead = {each for node in walk(store.args) for each in node.siblings or [node]}
    behind = set(store.siblings)
    reading: set[Node] = set()
    used = list(roots)
    for node in nodes:
        if not behind.isdisjoint(node.args):
            behind.add(node)
        if node not in ahead and node not in store.siblings:
            used += node.args
        if node.op in (READ, "slice", "gather") and node.args[0] is array:
            reading.update([node] if node.size * _LARGE <= array.size and node not in behind else [])
        elif node in ahead and not reading.isdisjoint(node.args) and node.eqn:
            reading.update([] if arms_of(node.eqn) or node.op in _LOOPS else [node])
    integers = (node for node in nodes if node in ahead and node.aval.dtype in (jnp.int32, jnp.int64))
    index = next((node for node in integers if node.inputs and not node.aval.shape), None)
    return [node for node in used if node in reading], index


def _fenced(index: Any, *values: Any) -> Any:
    # LLVM sees that this is always true, and XLA does not.
    return lax.cond((index | 1) != 0, lambda: values, lambda: tuple(map(jnp.zeros_like, values)))
