"""In a loop that stays a loop on a CPU, choose again between a branch and a select, now that the body is known."""

from collections.abc import Collection, Sequence

import jax
from jax import lax

from autolax._optimize.accesses import READ, STORE
from autolax._optimize.cost import arms_of, total_cost
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.if_conversion import convert_branches
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET


def tune_branches(graph: Graph, carries: Collection[Node], roots: Sequence[Node]) -> list[Node]:
    """`roots` start with the next values of `carries`."""
    if not TARGET.is_cpu:
        return list(roots)
    stores = {out for var, out in zip(carries, roots, strict=False) if _select_lone_store(graph, var, out)}
    roots = convert_branches(graph, roots, stores.__contains__) if stores else roots
    selects = {out for var, out in zip(carries, roots, strict=False) if _branch_on_dependent_read(var, out)}
    return graph.substitute(
        roots, {}, lambda node, args: graph.calls(_branch, *args) if node in selects else None
    )


def _branch(*operands: jax.Array) -> jax.Array:
    return TARGET.on_cpu(
        lambda test, no, yes: lax.cond(test, lambda: yes, lambda: no), lax.select_n, *operands
    )


@rule
def _select_lone_store(graph: Graph, var: Node, out: Node) -> bool:
    """`if d < a[k]: a[k] = d`, as the body's only store into `a`. After another, a select would cost a copy."""
    if len(out.siblings) > 1 or var not in out.args or not arms_of(out.eqn):
        return False
    arms = [graph.outputs_of_arm(arm, out.args[1:])[0] for arm in arms_of(out.eqn)]
    stores = [arm for arm in arms if arm is not var]
    is_element = all(arm.op == STORE and arm.args[0] is var and arm.args[1].size == 1 for arm in stores)
    return is_element and total_cost(walk(arms, set(walk(out.args)))) <= TARGET.cheap_arms


@rule
def _branch_on_dependent_read(var: Node, out: Node) -> bool:
    """`if a[j] < a[best]: best = j`. With a select, each iteration waits for the read before it."""
    is_scalar_select = out.op == "select_n" and out.args[0].dtype == bool and not out.shape
    if not is_scalar_select or var not in out.args[1:] or all(var in x.inputs for x in out.args[1:]):
        return False
    return any(node.op == READ and var in node.inputs for node in walk(out.args[:1]))
