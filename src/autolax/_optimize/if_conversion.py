"""Rewrite the arms of a branch: store after it instead of in it, or run them all and select."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._optimize.cost import RESHAPES, arms_of, cost, total_cost
from autolax._optimize.detach import detach
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.simplify import READ, STORE, read, starts, store, window

Arms = list[list[Node]]
Finish = Callable[[Sequence[Node]], list[Node]]

#: An arm that does not store writes back the old value, if that has at most this many elements.
_WRITE_BACK = 64
#: These turn a zero cotangent into zero whatever their operands are.
_TAME = RESHAPES | {
    READ,
    STORE,
    "gather",
    "slice",
    "concatenate",
    "transpose",
    "rev",
    "select_n",
    "stop_gradient",
}
_TAME |= {"add", "sub", "neg", "max", "min", "convert_element_type", "reduce_sum"}


def stores_under(node: Node, outside: Collection[Node] = ()) -> tuple[Node, list[Node]]:
    """The array that `node` is an update of, and the stores that made it, in order."""
    chain: list[Node] = []
    while node.op == STORE and node not in outside:
        chain.insert(0, node)
        node = node.args[0]
    return node, chain


def sink_stores(graph: Graph, arms: Arms, outside: Collection[Node] = ()) -> tuple[Arms, Finish]:
    """Arms that give elements and indices in place of updated arrays, and how to store those."""
    columns = [list(column) for column in zip(*arms, strict=True)]
    used = {arg for node in walk(itertools.chain(*arms), outside) for arg in node.args[node.op == STORE :]}
    sunk = [_elements(graph, column, outside, used) for column in columns]
    parts = [part for _, stores in sunk for stored in stores for part in stored]

    def finish(merged: Sequence[Node]) -> list[Node]:
        values, results = iter(merged), []
        for base, stores in sunk:
            for stored in stores:
                update, *at = (next(values) for _ in stored)
                base = store(graph, base, update, at) if base else update
            assert base
            results.append(base)
        return results

    return [[part[k] for part in parts] for k in range(len(arms))], finish


def _elements(
    graph: Graph, column: list[Node], outside: Collection[Node], used: set[Node]
) -> tuple[Node | None, list[list[list[Node]]]]:
    """One output as a base and its stores, each a list of operands, each of those a list by arm."""
    bases, chains = zip(*(stores_under(node, outside) for node in column), strict=True)
    longest = max(chains, key=len)
    whole = None, [[column]]
    if not longest or len(set(bases)) > 1 or any(used.intersection(chain) for chain in chains):
        return whole
    operands = []
    for chain in chains:
        missing = longest[: len(longest) - len(chain)]
        if any(node.args[1].size > _WRITE_BACK for node in missing):
            return whole
        if total_cost(walk([at for node in missing for at in starts(node)], outside)) > _WRITE_BACK:
            return whole
        # Writing back comes first, while the old values are still there.
        idle = [(read(graph, bases[0], starts(node), window(node)), *starts(node)) for node in missing]
        operands.append([*idle, *(node.args[1:] for node in chain)])
    if (
        len({tuple((part.aval.shape, part.aval.dtype) for s in stores for part in s) for stores in operands})
        > 1
    ):
        return whole
    return bases[0], [
        [list(part) for part in zip(*stored, strict=True)] for stored in zip(*operands, strict=True)
    ]


def early_reads(arms: Arms) -> set[Node]:
    """The reads of a swap, to be made before the branch. Left in it, they cost a copy of the array."""
    nodes = walk(itertools.chain(*arms))
    stores = [node for node in nodes if node.op == STORE]
    stored = {node.args[0] for node in stores if node.args[0].eqn is None and len(stores) > 1}
    reads = [node for node in nodes if node.op == READ and node.args[0] in stored]
    return set(reads) if total_cost(walk(reads)) <= _WRITE_BACK else set()


def shared(arms: Arms, outside: Collection[Node] = ()) -> set[Node]:
    """What is computed whichever arm is taken."""
    return set(outside) | set.intersection(*(set(walk(arm, outside)) for arm in arms))


def speculate(graph: Graph, index: Node, arms: Arms, outside: Collection[Node] = ()) -> Arms:
    """The arms, made safe to run when they are not taken."""
    common = shared(arms, outside)
    return [_shielded(graph, index, k, arm, common) for k, arm in enumerate(arms)]


def _shielded(graph: Graph, index: Node, k: int, arm: list[Node], common: set[Node]) -> list[Node]:
    """An arm not taken gets a zero cotangent, which `sqrt` or `/` can turn into NaN. Stop that there.

    The shield goes as late as it can, so that it covers `xs[i]` and not `xs`. XLA removes it from the
    forward pass.
    """
    safe: set[Node] = set()

    def shield(index: Any, x: Any) -> Any:
        return lax.select(index == np.asarray(k, index.dtype), x, detach(x))

    def exposed(node: Node) -> bool:
        return jnp.issubdtype(node.aval.dtype, jnp.inexact) and not node.literal and node not in safe

    def rule(node: Node, args: list[Node]) -> list[Node]:
        assert node.eqn
        if any(map(exposed, node.siblings)) and not _tame(node):
            if node.op == "dot_general" and graph.is_nested and not all(arg.inputs for arg in args):
                outs = [graph.call(_shielded_product(node.eqn, shield), index, *args)]
            else:
                outs = graph.apply(
                    node.eqn, [graph.call(shield, index, x) if exposed(x) else x for x in args]
                )
            safe.update(outs)
            return outs
        outs = graph.apply(node.eqn, args)
        safe.update([] if any(map(exposed, args)) else outs)
        return outs

    return graph.rewrite(arm, {node: node for node in common}, rule)


def _shielded_product(eqn: Any, shield: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """Shield the derivative alone. A shielded factor varies with the trip, and would spoil a matrix product."""
    multiply = functools.partial(eqn.primitive.bind, **eqn.params)

    # `vmap` must map the same axis of the result with and without the rule, also if it maps the index alone.
    @jax.custom_jvp
    def product(index: Any, *factors: Any) -> Any:
        value = multiply(*factors)
        return lax.select(index.astype(bool), value, value)

    def rule(primals: Any, tangents: Any) -> Any:
        index, *factors = primals
        _, pushed = jax.jvp(
            lambda *xs: multiply(*(shield(index, x) for x in xs)), factors, list(tangents[1:])
        )
        return product(*primals), pushed

    product.defjvp(rule)
    return product


def _tame(node: Node) -> bool:
    assert node.eqn
    if arms := arms_of(node.eqn):
        return all(eqn.primitive.name in _TAME for arm in arms for eqn in arm.eqns)
    factors = node.args if node.op == "mul" else ()
    return node.op in _TAME or any(arg.literal and np.isfinite(arg.value).all() for arg in factors)


def select(graph: Graph, index: Node, arms: Arms) -> list[Node]:
    return [graph.call(lax.select_n, index, *column) for column in zip(*arms, strict=True)]


def open_branches(
    graph: Graph, roots: Sequence[Node], wanted: Callable[[Node], bool], outside: Sequence[Node] = ()
) -> list[Node]:
    """Turn light branches into selects. `vmap` would too, but copies their operands for each trip."""

    def rule(node: Node, args: list[Node]) -> list[Node] | None:
        assert node.eqn
        if not arms_of(node.eqn) or not wanted(node) or cost(node.eqn) == math.inf:
            return None
        index, *operands = args
        if index.op == "convert_element_type" and index.args[0].aval.dtype == bool:
            index = index.args[0] if len(arms_of(node.eqn)) == 2 else index
        arms = [graph.inline(arm, operands) for arm in arms_of(node.eqn)]
        arms = [open_branches(graph, arm, wanted, operands) for arm in arms]
        return choose(graph, index, arms, set(walk(operands)))

    return graph.rewrite(roots, {node: node for node in outside}, rule)


def choose(graph: Graph, index: Node, arms: Arms, before: set[Node]) -> list[Node]:
    arms, finish = sink_stores(graph, arms, before)
    return finish(select(graph, index, speculate(graph, index, arms, before)))
