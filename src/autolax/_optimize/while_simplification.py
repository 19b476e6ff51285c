"""Run a `while` in the form that one would write by hand. On short trips each spare operation shows.

What is here computes values only: derivatives are taken from the loop as it was.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autolax._optimize.branch_tuning import retune_branches
from autolax._optimize.chunks import run_chunks
from autolax._optimize.cost import OLD_LOOPS, REPEATED_WORK, total_cost
from autolax._optimize.fusion_barriers import fence_reads
from autolax._optimize.graph import Env, Graph, Node, Range, edge, evaluate, variable, walk
from autolax._optimize.if_conversion import select, sink_stores
from autolax._optimize.simplify import READ, STORE, simplify
from autolax._optimize.strength_reduction import shift_divisions
from autolax._optimize.value_ranges import Tests, conjuncts, fold, fold_together, given, on_entry, ranges_of

Cast = Callable[[Any, Any], Any]


def run_tight(
    step: Any, args: Sequence[Any], bounds: Sequence[Range | None], likely: float | None, cast: Cast
) -> Any:
    """Run `while go: go, *carry = step(*consts, go, *carry)`, and give the last carry.

    `bounds` are on the first carry. A `for` gives `likely`, a guess at its length. Its `carry[0]` counts the
    trips from 0, and its every `go` says that this is below the length.
    """
    is_for = likely is not None
    graph, split = Graph(simplify), len(args) - len(step.outvars)
    go, *variables = (variable(var.aval) for var in step.invars[split:])
    test, *outs = graph.inline(step, [*map(graph.closed_over, args[:split]), go, *variables])
    if is_for:  # An inner loop reads `go`, which then need not be carried.
        outs = graph.rewrite(outs, {go: graph.rewrite([test], {outs[0]: variables[0]})[0]})
    first = {var: known for var, known in zip(variables, bounds, strict=False) if known}
    ranges = on_entry(graph, dict(zip(variables, outs, strict=True)), conjuncts(test), first)
    *outs, test = retune_branches(graph, variables, [*outs, test])
    test, *outs = fence_reads(graph, fold(graph, [test, *outs], ranges, keep=[test] * is_for))
    tests = fold_together(graph, conjuncts(test), ranges, set(walk(outs)))
    loop = _Loop(graph, dict(zip(variables, outs, strict=True)), args[split + 1 :], cast)
    start = args[split]

    # A late test can be made on what a trip leaves, and an early one on what it finds.
    finals = {out: var for var, out in reversed(loop.steps.items()) if out.inputs}
    early = [each for each in tests if not {go, *variables}.isdisjoint(walk(each[:1], finals))]
    late = graph.rewrite([_all(graph, [each for each in tests if each not in early])], finals)[0]

    def flagged() -> list[Any]:
        return loop.flagged(go, _all(graph, tests), start)

    if any(go in node.inputs for node in (test, *outs)) or total_cost(walk([late])) > REPEATED_WORK:
        return flagged()
    if likely is not None and not early:
        return loop.counted(late, likely)

    # The first `go` may have nothing to do with the test. If so, the first trip is made before the loop.
    more = graph.closed_over(start)
    if any(ranges_of(graph, [node], first)[node] != (truth, truth) for node, truth in conjuncts(late)):
        # A flag is as fast unless the test reads an array: from JAX 0.12, one that the trip stored into.
        pays = any(node.op == READ and (OLD_LOOPS or node.args[0].op == STORE) for node in walk([test]))
        if early or not pays or not loop.peel(more):
            return flagged()
    more = _all(graph, [(more, True), (late, True)])
    if not early:
        return loop.run(more)
    return (OLD_LOOPS and len(early) == 1 and loop.rotated(more, *early[0])) or flagged()


def run_tested(step: Any, args: Sequence[Any], bounds: Sequence[Range | None], cast: Cast) -> Any:
    """The same, where `step` also gives, last, the loop's test on the carry that the trip finds."""
    graph, split = Graph(simplify), len(args) + 1 - len(step.outvars)
    go, *variables = (variable(var.aval) for var in step.invars[split:])
    test, *outs, entry = graph.inline(step, [*map(graph.closed_over, args[:split]), go, *variables])
    first = {var: known for var, known in zip(variables, bounds, strict=False) if known}
    ranges = on_entry(graph, dict(zip(variables, outs, strict=True)), conjuncts(test), first)
    start, holds = args[split], conjuncts(entry)
    *outs, test = fold(graph, retune_branches(graph, variables, [*outs, test]), given(graph, holds, ranges))
    work = total_cost(node for node in walk([entry]) if node.inputs)
    if is_cheap := work <= REPEATED_WORK and go not in entry.inputs:
        test = _all(graph, [(graph.closed_over(start), True), *fold_together(graph, holds, {}, ())])
        outs = fence_reads(graph, graph.rewrite(outs, {go: test}))
    else:
        test, *outs = fence_reads(graph, [test, *outs])
    loop = _Loop(graph, dict(zip(variables, outs, strict=True)), args[split + 1 :], cast)
    return loop.run(test) if is_cheap else loop.flagged(go, test, start)


def _is_float(node: Node) -> bool:
    return jnp.issubdtype(node.aval.dtype, jnp.inexact)


def _all(graph: Graph, tests: Tests) -> Node:
    nodes = [test if truth else graph.call(lax.bitwise_not, test) for test, truth in tests]
    both = functools.partial(graph.call, lax.bitwise_and)
    return functools.reduce(both, nodes or [graph.constant(True, bool)])


class _Loop:
    def __init__(self, graph: Graph, steps: dict[Node, Node], first: Sequence[Any], cast: Cast) -> None:
        self.graph, self.steps, self.first, self.cast = graph, steps, list(first), cast

    def run(self, more: Node) -> list[Any]:
        roots = shift_divisions(self.graph, [more, *self.steps.values()])
        fixed = {node for node in walk(roots) if not node.inputs and node.eqn and node.size == 1}
        hoisted = [node for node in edge(roots, fixed) if total_cost(walk([node])) <= REPEATED_WORK]
        env: Env = dict(zip(hoisted, evaluate(hoisted, {}), strict=True))

        def at(nodes: Sequence[Node], state: list[Any]) -> list[Any]:
            return evaluate(nodes, env | dict(zip(self.steps, state, strict=True)))

        return lax.while_loop(
            lambda state: at(roots[:1], state)[0],
            lambda state: self._typed(at(roots[1:], state)),
            self._typed(self.first),
        )

    def _typed(self, state: Sequence[Any]) -> list[Any]:
        return list(map(self.cast, state, (var.aval for var in self.steps)))

    def flagged(self, go: Node, test: Node, start: Any) -> list[Any]:
        self.steps, self.first = {go: test} | self.steps, [start, *self.first]
        return self.run(go)[1:]

    def peel(self, go: Node) -> bool:
        """Make the first trip if `go`, without a branch. False if that is too much work to do in any case."""
        graph = self.graph
        before = list(map(graph.closed_over, self.first))
        after = graph.rewrite(list(self.steps.values()), dict(zip(self.steps, before, strict=True)))
        arms, finish = sink_stores(graph, [before, after])
        merged = finish(select(graph, go, arms))
        if is_cheap := total_cost(walk(merged)) <= REPEATED_WORK:
            self.first = evaluate(merged, {})
        return is_cheap

    def counted(self, more: Node, likely: float) -> list[Any]:
        graph, ((trip, following), *rest) = self.graph, self.steps.items()
        if more.args[0] is not trip:
            return self.run(more)
        self.first = run_chunks(self.steps, self.first, more.args[1], likely, self._typed)

        # For `range(start, stop)`, carry the item itself if nothing else needs the trip.
        users = [node for node in walk(out for _, out in rest) if trip in node.args]
        if len(users) != 1 or users[0].op != "add" or any(out is trip for _, out in rest):
            return self.run(more)
        start = users[0].args[users[0].args[0] is trip]
        if start.inputs or start.aval.shape:
            return self.run(more)
        outs = graph.rewrite([out for _, out in rest], {users[0]: trip})
        self.steps = dict(zip(self.steps, [following, *outs], strict=True))
        (shift,) = evaluate([start], {})
        self.first[0] += shift
        # Unlike `<`, this test is right even if the sum overflows.
        stop = graph.call(lambda length: jnp.maximum(length, 0) + shift, more.args[1])
        item, *last = self.run(graph.call(lax.ne, trip, stop))
        return self._typed([item - shift, *last])

    def rotated(self, more: Node, test: Node, truth: bool) -> list[Any] | None:
        """Make a `break` at the top of the body part of the condition, and finish that trip after the loop."""
        graph, outs = self.graph, list(self.steps.values())
        stays, leaves = (graph.rewrite(outs, {test: graph.constant(t, bool)}) for t in (truth, not truth))
        work = walk(out for var, out in zip(self.steps, leaves, strict=True) if out is not var)
        is_idle = all(node.size == 1 and (node.literal or not _is_float(node)) for node in work)
        if not is_idle or total_cost(walk([test, *work])) > REPEATED_WORK:
            return None
        self.steps = dict(zip(self.steps, stays, strict=True))
        last = self.run(_all(graph, [(more, True), (test, truth)]))
        broke, *ends = evaluate([more, *leaves], dict(zip(self.steps, last, strict=True)))
        return self._typed([x if x is y else jnp.where(broke, x, y) for x, y in zip(ends, last, strict=True)])
