"""Trace a loop's body, and take out of its carry whatever need not be there."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jax import lax

from autolax._optimize.affine_accesses import Tile, narrow, untangle
from autolax._optimize.affine_expressions import COMPARISONS, limits
from autolax._optimize.branch_tuning import retune_branches
from autolax._optimize.cost import SCALAR_PASS, feeds_parts, is_part, serial_cost, total_cost
from autolax._optimize.fusion_barriers import fence_reads
from autolax._optimize.graph import Graph, Node, Range, evaluate, variable, walk
from autolax._optimize.if_conversion import choose, open_branches
from autolax._optimize.periodic_reads import unwrap_reads
from autolax._optimize.reductions import find_reductions
from autolax._optimize.schedule import Schedule
from autolax._optimize.simplify import read, simplify
from autolax._optimize.sliding_windows import spell_out_windows
from autolax._optimize.value_ranges import decided, ranges_of

#: The ranges of some of the integers that a body closes over, by their `id`.
Known = Mapping[int, Range]
#: The least work in a masked batch. In a loop that stays a loop, a batch has the fixed cost of several calls.
_LEAST_MASKED = 2000
#: What a trip of a plain loop costs. Masked trips may waste no more than this on what does not vectorise.
_TRIP = 200


def plan_loop(body: Any, trips: int, carry: Sequence[Any], known: Known) -> Plan:
    """How to run the jaxpr `body`, from trip and carry to carry and row."""
    graph, trip, inits, roots = _enter(body, trips, carry, known)
    roots = _carry_keys(graph, trip, inits, roots)
    # Opening every branch is right only if all is then batched: in a scan, a branch skips work.
    opened = _for_batching(graph, open_branches(graph, roots, lambda node: True))
    plan = Plan(graph, trip, inits, opened, len(carry))
    if plan.is_batched:
        return plan
    roots = open_branches(graph, roots, lambda node: node.inputs <= {trip})
    roots = retune_branches(graph, inits, roots)
    roots = _split_gates(graph, roots) if feeds_parts() else roots
    return plan if roots == opened else Plan(graph, trip, inits, roots, len(carry))


def plan_masked_loop(body: Any, trips: int, carry: Sequence[Any], known: Known) -> Plan | None:
    """The same, if it can all be batched, for a `body` whose last result says whether the trip counts."""
    graph, trip, inits, roots = _enter(body, trips, carry, known)
    *outs, counts = open_branches(graph, roots, lambda node: True)
    work = total_cost(node for node in walk(outs) if node.inputs and not node.line)
    if total_cost(walk(outs)) == math.inf or work * trips < _LEAST_MASKED:
        return None
    if sum(serial_cost(node.eqn) for node in walk(outs) if node.inputs and node.eqn) > _TRIP:
        return None
    roots = choose(graph, counts, [list(inits), outs], set(inits))
    plan = Plan(graph, trip, inits, _for_batching(graph, roots), len(carry))
    scalars = sum(term.size for each in plan.schedule.reductions if each.is_scalar for term in each.terms)
    return plan if plan.is_batched and work >= SCALAR_PASS * scalars else None


def _enter(
    body: Any, trips: int, carry: Sequence[Any], known: Known
) -> tuple[Graph, Node, dict[Node, Node], list[Node]]:
    """The graph, the trip, each carry with its first value, and the results."""
    graph = Graph(simplify, trips)
    trip = variable(body.in_avals[0], line=(1, 0))
    graph.unique((trip.line, trip.aval.dtype), trip)
    inits = {variable(aval): graph.closed_over(x) for aval, x in zip(body.in_avals[1:], carry, strict=True)}
    roots = graph.inline(body, [trip, *inits])
    given = {var: inits[var] for var, out in zip(inits, roots, strict=False) if out is var}
    outer = {graph.closed_over(x): known[id(x)] for x in body.consts if id(x) in known}
    graph.ranges |= {node: ends for node, ends in outer.items() if limits(node)}
    graph.is_nested = bool(known)
    return graph, trip, inits, graph.rewrite(roots, given)


def _for_batching(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    roots = graph.rewrite(roots, decided(graph, ranges_of(graph, roots, graph.ranges)))
    return spell_out_windows(graph, unwrap_reads(graph, untangle(graph, roots)))


def _carry_keys(graph: Graph, trip: Node, inits: dict[Node, Node], roots: list[Node]) -> list[Node]:
    """For `if xs[i] > xs[best]: best = i`, add `xs[best]` to the carries, which makes it a plain search."""
    for k, (var, init) in enumerate(list(inits.items())):
        out = roots[k]
        if out.op != "select_n" or out.args[0].op not in COMPARISONS or var not in out.args[1:]:
            continue
        test, new = out.args[0], out.args[1 + (out.args[1] is var)]
        key = next((arg for arg in test.args if arg.inputs == {var} and arg is not var), None)
        if (
            key
            and not key.aval.shape
            and new.inputs == {trip}
            and graph.rewrite([key], {var: new})[0] in test.args
        ):
            best = variable(key.aval)
            step = graph.call(lax.select_n, test, *(graph.rewrite([key], {var: x})[0] for x in out.args[1:]))
            roots = graph.rewrite([*roots[: len(inits)], step, *roots[len(inits) :]], {key: best})
            (inits[best],) = graph.rewrite([key], {var: init})
    return roots


def _split_gates(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    """Cut the terms of `x @ w + h @ u + b` and not the sum, so that the scan can be fed parts of `x @ w`."""

    def cut(eqn: Any, whole: Node, depth: int) -> list[Node]:
        if not depth or whole.op != "add" or any(arg.aval.shape != whole.aval.shape for arg in whole.args):
            return graph.apply(eqn, [whole])
        parts = zip(*(cut(eqn, arg, depth - 1) for arg in whole.args), strict=True)
        return [graph.call(lax.add, *pair) for pair in parts]

    return graph.rewrite(roots, {}, lambda node, args: cut(node.eqn, args[0], 3) if is_part(node) else None)


class Plan:
    """A loop in which each carry is unchanged, a tile of rows, a reduction, or truly sequential."""

    def __init__(
        self, graph: Graph, trip: Node, inits: dict[Node, Node], roots: list[Node], count: int
    ) -> None:
        """The first `count` of the carries are the loop's own."""
        self.trips = graph.trips
        self.wanted = [*range(count), *range(len(inits), len(roots))]
        self.tiles: dict[int, Tile] = {}
        #: For each carry that is still one, by position, its variable and its first value.
        self.carries: dict[int, tuple[Node, Node]] = {}
        self.unchanged: dict[int, Node] = {}
        for k, (var, init) in enumerate(inits.items()):
            if roots[k] is init and not any(var in root.inputs for root in roots):
                self.unchanged[k] = init
            elif narrowed := narrow(graph, var, init, roots, k):
                self.carries.update(enumerate(narrowed.lagging.items(), len(roots)))
                self.tiles[k], roots = (tile := narrowed.tile), narrowed.roots
                if tile.axis is None:
                    self.carries[k] = narrowed.before, read(graph, init, tile.at, tile.shape)
            else:
                self.carries[k] = var, init
        roots = fence_reads(graph, roots)
        steps = {var: roots[k] for k, (var, _) in self.carries.items()}
        self.rows = {
            k: root for k, root in enumerate(roots) if k not in self.carries and k not in self.unchanged
        }
        rows = list(self.rows.values())
        self.schedule = Schedule(graph, trip, steps, rows, find_reductions(graph, steps, rows))
        self.is_batched = not self.schedule.stages

    def run(self) -> list[Any]:
        """The last carry, followed by the stacked rows."""
        last, rows = self.schedule.run(evaluate([init for _, init in self.carries.values()], {}))
        results = {k: node.value for k, node in self.unchanged.items()}
        results.update(zip((*self.carries, *self.rows), (*last, *rows), strict=True))
        results.update({k: tile.write(results[k], self.trips) for k, tile in self.tiles.items()})
        return [results[k] for k in self.wanted]
