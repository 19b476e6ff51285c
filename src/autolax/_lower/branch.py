"""Run one of several arms: as a `cond`, or by computing them all and selecting."""

import functools
from collections.abc import Sequence
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from autolax._lower.conditional import Arm, conditional
from autolax._lower.wide_call import is_wide
from autolax._optimize import if_conversion
from autolax._optimize.accesses import READ, STORE, starts
from autolax._optimize.arrays import Arrays, convert, convert_all
from autolax._optimize.cost import ELEMENTWISE, is_plain, total_cost
from autolax._optimize.graph import Graph, Node, evaluate, evaluated, walk
from autolax._optimize.if_conversion import Arms, Phi
from autolax._optimize.rules import rule
from autolax._optimize.simplify import simplify
from autolax._optimize.target import TARGET
from autolax._tracing import jaxpr_of


def switch(index: jax.Array, arms: Sequence[Arm], *, optimize: bool) -> tuple[Arrays, str]:
    """The outputs of `arms[index]`, and what it became: "cond" or "select".

    `index` is an int32 scalar in range, or a bool scalar if there are two arms.
    """
    if not optimize:
        return conditional(index, arms), "cond"
    jaxprs = list(map(jaxpr_of, arms))
    with jax.enable_x64(jax.config.jax_enable_x64 and any(is_wide(closed.jaxpr) for closed in jaxprs)):
        return _optimized(index, jaxprs)


def _optimized(index: jax.Array, jaxprs: Sequence[Any]) -> tuple[Arrays, str]:
    if not all(is_plain(closed.jaxpr, index, *closed.consts) for closed in jaxprs):
        return conditional(index, [jaxpr_as_fun(closed) for closed in jaxprs]), "cond"

    graph = Graph(simplify)
    whole = [graph.inline(closed, []) for closed in jaxprs]
    parts, finish = if_conversion.sink_stores(graph, whole)
    phis, common = _phis(parts), if_conversion.shared(parts)
    storing = sum(any(node.op == STORE for node in walk(arm)) for arm in whole)
    if is_select := _select_cheap_arms(whole, parts, common, storing):
        chooser = graph.closed_over(index)
        parts = if_conversion.speculate(graph, chooser, parts)
        if _branch_between_finished_floats(phis):
            outs = finish(_branch(graph, index, parts, set(walk(chain(*parts)))))
        else:
            outs = finish(if_conversion.select(graph, chooser, parts))
    elif storing > 1 or if_conversion.store_after_search(whole):
        # XLA updates an array in place in one arm, but not in two.
        outs = finish(_branch(graph, index, parts, common))
    else:
        outs = _branch(graph, index, whole, if_conversion.read_before_branch(whole) or set())
    return convert_all(evaluate(outs), jaxprs[0].out_avals), "select" if is_select else "cond"


def _phis(arms: Arms) -> list[Phi]:
    """The outputs that differ between the arms."""
    return [phi for phi in zip(*arms, strict=True) if len(set(phi)) > 1]


@rule
def _select_cheap_arms(whole: Arms, parts: Arms, common: set[Node], storing: int) -> bool:
    """`parts` are the `whole` arms without their stores, of which `storing` have some."""
    phis = _phis(parts)
    if total_cost(walk(chain(*parts), common)) + sum(phi[0].size for phi in phis) > TARGET.cheap_arms:
        return False
    if not TARGET.is_cpu:
        return True
    # XLA fuses a select into the store that takes its value. If that is not the only store, it may then need
    # the array as it was, and copy it. A `cond` is a barrier against that, and free on a CPU.
    return bool(_select_single_stores(whole)) if storing else not _skip_scalar_arms(parts, common, phis)


@rule
def _select_single_stores(arms: Arms) -> bool:
    """Does every arm store once, a value that it did not take from that array? So it is in a merge sort."""
    stores = [[node for node in walk(arm) if node.op == STORE] for arm in arms]
    if not TARGET.has_old_loops or any(len(each) != 1 for each in stores):
        return False
    reads = [(x, s) for (s,) in stores for x in walk(s.args[1:]) if x.op == READ and x.args[0] is s.args[0]]
    return all(starts(read) == starts(store) for read, store in reads)


@rule
def _skip_scalar_arms(arms: Arms, common: set[Node], phis: list[Phi]) -> bool:
    """Is a `cond` faster on a CPU, though the arms are cheap?"""
    if any(phi[0].shape for phi in phis):
        return False
    # What a check has found is zero in every arm but its own, and is no reason for a branch.
    found = [phi for phi in phis if sum(x.integer != 0 for x in phi) == 1 and not all(x.literal for x in phi)]
    if any(phi[0].dtype == bool for phi in found):
        phis = [phi for phi in phis if phi not in found]
    counters = sum(jnp.issubdtype(phi[0].dtype, jnp.integer) for phi in phis)
    if (len(phis) if TARGET.has_old_loops else counters) > 1:
        return True
    # Arithmetic on floats is slow to give its result, and a branch with an idle arm tends to be predictable.
    arithmetic = ELEMENTWISE.keys() - {"select_n"}
    steps = [sum(node.is_float and node.op in arithmetic for node in walk(arm, common)) for arm in arms]
    return min(steps) == 0 and max(steps) > 1 and any(phi[0].is_float for phi in phis)


@rule
def _branch_between_finished_floats(phis: list[Phi]) -> bool:
    """With every arm computed, a `cond` between scalars leaves it to LLVM to pick a jump or a move."""
    is_tuned = TARGET.is_cpu and not TARGET.has_old_loops
    return is_tuned and any(phi[0].is_float for phi in phis) and not any(phi[0].shape for phi in phis)


@rule
def _pass_arrays_through_first(phis: list[Phi]) -> list[int] | None:
    """A better order for the arms. JAX 0.10 copies an array that one passes through if an earlier replaces it."""
    arms = zip(*phis, strict=True)
    passed = [sum(x.size for x in arm if x.eqn is None and x.size > TARGET.negligible) for arm in arms]
    order = sorted(range(len(passed)), key=lambda k: -passed[k])
    return order if order != sorted(order) else None


def _branch(graph: Graph, index: jax.Array, arms: Arms, ahead: set[Node]) -> list[Node]:
    """A real branch. What is in `ahead`, or the same after every arm, is computed outside it."""
    phis = list(dict.fromkeys(_phis(arms)))
    env = evaluated([node for node in walk(chain(*arms)) if node in ahead and node.eqn])

    def arm(k: int) -> Arrays:
        nodes = [phi[k] for phi in phis]
        return [convert(x, node.dtype, False) for x, node in zip(evaluate(nodes, env), nodes, strict=True)]

    if order := _pass_arrays_through_first(phis):
        index = ~index if index.dtype == bool else jnp.asarray(np.argsort(order), index.dtype)[index]
    outs = conditional(index, [functools.partial(arm, k) for k in order or range(len(arms))]) if phis else []
    joined = dict(zip(phis, outs, strict=True))
    values = ((phi[0], joined.get(phi, env.get(phi[0]))) for phi in zip(*arms, strict=True))
    return [node if value is None else graph.closed_over(value) for node, value in values]
