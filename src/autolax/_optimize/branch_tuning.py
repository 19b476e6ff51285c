"""In a loop that stays a loop on a CPU, choose again between a jump and a select, now that the trip is known."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.cost import CHEAP_ARMS, OLD_LOOPS, arms_of, total_cost
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.if_conversion import open_branches
from autolax._optimize.simplify import READ, STORE


def retune_branches(graph: Graph, carries: Collection[Node], roots: Sequence[Node]) -> list[Node]:
    """`roots` start with the next values of `carries`."""
    if jax.default_backend() != "cpu":
        return list(roots)
    steps = dict(zip(carries, roots, strict=False))
    stores = {out for var, out in steps.items() if _is_lone_store(graph, var, out)}
    roots = open_branches(graph, roots, stores.__contains__) if stores else roots
    steps = dict(zip(carries, roots, strict=False))
    jumps = {out for var, out in steps.items() if _waits_for_a_read(var, out)}
    jumps |= {node for node in walk(steps.values()) if _is_reset(node, steps)}
    return graph.rewrite(roots, {}, lambda node, args: [graph.call(_jump, *args)] if node in jumps else None)


def _jump(test: jax.Array, if_false: jax.Array, if_true: jax.Array) -> jax.Array:
    return lax.cond(test, lambda: if_true, lambda: if_false)  # type: ignore[no-any-return]


def _is_lone_store(graph: Graph, var: Node, out: Node) -> bool:
    """`if d < a[k]: a[k] = d`, as the trip's only store into `a`. After another, a select would cost a copy."""
    if out.eqn is None or len(out.siblings) > 1 or var not in out.args or not arms_of(out.eqn):
        return False
    arms = [graph.inline(arm, out.args[1:])[0] for arm in arms_of(out.eqn)]
    stores = [arm for arm in arms if arm is not var]
    is_element = all(arm.op == STORE and arm.args[0] is var and arm.args[1].size == 1 for arm in stores)
    return is_element and total_cost(walk(arms, set(walk(out.args)))) <= CHEAP_ARMS


def _is_scalar_select(node: Node) -> bool:
    return node.op == "select_n" and node.args[0].aval.dtype == bool and not node.aval.shape


def _waits_for_a_read(var: Node, out: Node) -> bool:
    """`if a[j] < a[best]: best = j`. With a select, each trip waits for the read before it."""
    if not _is_scalar_select(out) or var not in out.args[1:] or all(var in x.inputs for x in out.args[1:]):
        return False
    return any(node.op == READ and var in node.inputs for node in walk(out.args[:1]))


def _is_reset(node: Node, carries: Collection[Node]) -> bool:
    """`if done[t]: total = 0.0`. A jump takes the select out of the chain of floats that each trip waits for."""
    if OLD_LOOPS or not _is_scalar_select(node) or not jnp.issubdtype(node.aval.dtype, jnp.floating):
        return False
    test, *cases = node.args
    return test.inputs.isdisjoint(carries) and sum(case in carries for case in cases) == 1
