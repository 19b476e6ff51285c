"""Run one of several arms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from autolax._lower.conditional import conditional
from autolax._lower.types import convert
from autolax._optimize.cost import CHEAP_ARMS, ELEMENTWISE, OLD_LOOPS, is_plain, total_cost
from autolax._optimize.graph import Graph, Node, evaluate, walk
from autolax._optimize.if_conversion import Arms, early_reads, select, shared, sink_stores, speculate
from autolax._optimize.simplify import READ, STORE, simplify, starts
from autolax._tracing import jaxpr_of

#: What `CHEAP_ARMS` is on a CPU. An accelerator has to send the condition to the host.
_ACCELERATOR_SELECT_LIMIT = 20_000


def switch(
    index: jax.Array, arms: Sequence[Callable[[], list[jax.Array]]], *, optimize: bool
) -> tuple[list[jax.Array], str]:
    """The outputs of `arms[index]`, and what it became: "cond" or "select".

    `index` is an int32 scalar in range, or a bool scalar if there are two arms.
    """
    if not optimize:
        return conditional(index, arms), "cond"
    jaxprs = list(map(jaxpr_of, arms))
    if not all(is_plain(closed.jaxpr, index, *closed.consts) for closed in jaxprs):
        return conditional(index, [jaxpr_as_fun(closed) for closed in jaxprs]), "cond"

    graph = Graph(simplify)
    whole = [graph.inline(closed, []) for closed in jaxprs]
    parts, finish = sink_stores(graph, whole)
    differing = [column for column in zip(*parts, strict=True) if len(set(column)) > 1]
    common = shared(parts)
    waste = total_cost(walk(chain(*parts), common)) + sum(column[0].size for column in differing)
    storing = sum(any(node.op == STORE for node in walk(arm)) for arm in whole)

    # XLA moves a select into the store that takes its value. If that is not the only store, it may
    # then need the array as it was, and copy it. A cond is a fence against that, and free on a CPU.
    on_cpu = jax.default_backend() == "cpu"
    is_cheap = waste <= (CHEAP_ARMS if on_cpu else _ACCELERATOR_SELECT_LIMIT)
    is_fenced = storing and not (OLD_LOOPS and _is_one_store(whole))
    if is_cheap and not (
        on_cpu and (is_fenced or (not storing and _is_better_skipped(parts, common, differing)))
    ):
        chooser = graph.closed_over(index)
        parts = speculate(graph, chooser, parts)
        if on_cpu and _leave_to_llvm(differing):
            merged = _branch(graph, index, parts, set(walk(chain(*parts))))
        else:
            merged = select(graph, chooser, parts)
        outs, became = finish(merged), "select"
    elif storing > 1:  # XLA updates an array in place in one arm, but not in two.
        outs, became = finish(_branch(graph, index, parts, common)), "cond"
    else:
        outs, became = _branch(graph, index, whole, early_reads(whole)), "cond"
    types = jaxprs[0].out_avals
    return [convert(x, t.dtype, t.weak_type) for x, t in zip(evaluate(outs, {}), types, strict=True)], became


def _is_one_store(arms: Arms) -> bool:
    """Does every arm store once, a value that it did not take from that array? So it is in a merge."""
    stores = [[node for node in walk(arm) if node.op == STORE] for arm in arms]
    return all(len(each) == 1 for each in stores) and all(
        starts(node) == starts(store)
        for (store,) in stores
        for node in walk(store.args[1:])
        if node.op == READ and node.args[0] is store.args[0]
    )


def _is_better_skipped(arms: Arms, common: set[Node], columns: Sequence[Sequence[Node]]) -> bool:
    """Is a `cond` faster on a CPU, though the arms are cheap?"""
    if any(column[0].aval.shape for column in columns):
        return False
    counters = sum(jnp.issubdtype(column[0].aval.dtype, jnp.integer) for column in columns)
    if (len(columns) if OLD_LOOPS else counters) > 1:
        return True
    # Arithmetic on floats is slow to give its result, and a branch with an idle arm tends to be predictable.
    steps = [
        sum(
            _is_float(node) and node.op in ELEMENTWISE and node.op != "select_n" for node in walk(arm, common)
        )
        for arm in arms
    ]
    return min(steps) == 0 and max(steps) > 1 and any(_is_float(column[0]) for column in columns)


def _leave_to_llvm(columns: Sequence[Sequence[Node]]) -> bool:
    """Is a `cond` between finished values faster than a select? LLVM then picks a jump or a move."""
    firsts = [column[0] for column in columns]
    return not OLD_LOOPS and any(map(_is_float, firsts)) and not any(node.aval.shape for node in firsts)


def _is_float(node: Node) -> bool:
    return jnp.issubdtype(node.aval.dtype, jnp.floating)


def _branch(graph: Graph, index: jax.Array, arms: Arms, ahead: set[Node]) -> list[Node]:
    """A real branch. What is in `ahead`, or the same after every arm, is computed outside it."""
    columns = list(dict.fromkeys(column for column in zip(*arms, strict=True) if len(set(column)) > 1))
    before = [node for node in walk(chain(*arms)) if node in ahead and node.eqn]
    env = dict(zip(before, evaluate(before, {}), strict=True))

    def arm(k: int) -> list[jax.Array]:
        nodes = [column[k] for column in columns]
        return [
            convert(x, node.aval.dtype, False) for x, node in zip(evaluate(nodes, env), nodes, strict=True)
        ]

    # JAX 0.10 copies an array that one arm passes through if an earlier arm replaces it.
    passed = [
        sum(c[k].size for c in columns if c[k].eqn is None and c[k].size > 64) for k in range(len(arms))
    ]
    order = sorted(range(len(arms)), key=lambda k: -passed[k])
    if order != sorted(order):
        index = ~index if index.dtype == bool else jnp.asarray(np.argsort(order), index.dtype)[index]
    outs = conditional(index, [functools.partial(arm, k) for k in order]) if columns else []
    merged = dict(zip(columns, outs, strict=True))
    values = ((column[0], merged.get(column, env.get(column[0]))) for column in zip(*arms, strict=True))
    return [node if value is None else graph.closed_over(value) for node, value in values]
