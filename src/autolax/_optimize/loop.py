"""Trace a loop's body, and take out of its carry whatever need not be there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from jax import lax

from autolax._optimize.arms import select, sink_stores, speculate
from autolax._optimize.cost import arms_of, cost, feeds_parts, is_part
from autolax._optimize.fences import fence_reads
from autolax._optimize.graph import Graph, Node, evaluate, variable, walk
from autolax._optimize.reductions import find_reductions
from autolax._optimize.schedule import Schedule, Stage
from autolax._optimize.simplify import COMPARISONS, read, simplify
from autolax._optimize.tiles import Tile, narrow
from autolax._optimize.windows import spell_out_windows


def run_loop(body: Any, trips: int, carry: Sequence[Any]) -> tuple[list[Any], list[Stage]]:
    """Run the jaxpr `body`, from trip and carry to carry and row.

    Gives the last carry followed by the stacked rows, and the scans that were left.
    """
    graph = Graph(simplify, trips)
    trip = variable(body.in_avals[0], line=(1, 0))
    graph.unique((trip.line, trip.aval.dtype), trip)
    inits = {variable(aval): graph.closed_over(x) for aval, x in zip(body.in_avals[1:], carry, strict=True)}
    roots = graph.inline(body, [trip, *inits])
    roots = graph.rewrite(
        roots, {var: inits[var] for var, out in zip(inits, roots, strict=False) if out is var}
    )
    roots = _carry_keys(graph, trip, inits, roots)

    # Opening every branch is right only if all is then batched: in a scan, a branch skips work.
    opened = spell_out_windows(graph, _open_branches(graph, roots, lambda node: True))
    loop = _Loop(graph, trip, inits, opened)
    if loop.schedule.stages:
        roots = _open_branches(graph, roots, lambda node: node.inputs <= {trip})
        roots = _split_gates(graph, roots) if feeds_parts() else roots
        loop = loop if roots == opened else _Loop(graph, trip, inits, roots)
    results = loop.run()
    return results[: len(carry)] + results[len(inits) :], loop.schedule.stages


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


def _open_branches(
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
        arms = [_open_branches(graph, arm, wanted, operands) for arm in arms]
        before = set(walk(operands))
        arms, finish = sink_stores(graph, arms, before)
        return finish(select(graph, index, speculate(graph, index, arms, before)))

    return graph.rewrite(roots, {node: node for node in outside}, rule)


def _split_gates(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    """Cut the terms of `x @ w + h @ u + b` and not the sum, so that the scan can be fed parts of `x @ w`."""

    def cut(eqn: Any, whole: Node, depth: int) -> list[Node]:
        if not depth or whole.op != "add" or any(arg.aval.shape != whole.aval.shape for arg in whole.args):
            return graph.apply(eqn, [whole])
        parts = zip(*(cut(eqn, arg, depth - 1) for arg in whole.args), strict=True)
        return [graph.call(lax.add, *pair) for pair in parts]

    return graph.rewrite(roots, {}, lambda node, args: cut(node.eqn, args[0], 3) if is_part(node) else None)


class _Loop:
    """A loop in which each carry is unchanged, a tile of rows, a reduction, or truly sequential."""

    def __init__(self, graph: Graph, trip: Node, inits: dict[Node, Node], roots: list[Node]) -> None:
        self.trips = graph.trips
        self.tiles: dict[int, Tile] = {}
        #: For each carry that is still one, by position, its variable and its first value.
        self.carries: dict[int, tuple[Node, Node]] = {}
        self.unchanged: dict[int, Node] = {}
        for k, (var, init) in enumerate(inits.items()):
            if roots[k] is init and not any(var in root.inputs for root in roots):
                self.unchanged[k] = init
            elif narrowed := narrow(graph, var, init, roots, k):
                tile, before, roots = narrowed
                self.tiles[k] = tile
                if tile.axis is None:
                    self.carries[k] = before, read(graph, init, tile.at, tile.shape)
            else:
                self.carries[k] = var, init
        roots = fence_reads(graph, roots)
        steps = {var: roots[k] for k, (var, _) in self.carries.items()}
        self.rows = {
            k: root for k, root in enumerate(roots) if k not in self.carries and k not in self.unchanged
        }
        rows = list(self.rows.values())
        self.schedule = Schedule(trip, graph.trips, steps, rows, find_reductions(graph, steps, rows))

    def run(self) -> list[Any]:
        last, rows = self.schedule.run(evaluate([init for _, init in self.carries.values()], {}))
        results = {k: node.value for k, node in self.unchanged.items()}
        results.update(zip((*self.carries, *self.rows), (*last, *rows), strict=True))
        results.update({k: tile.write(results[k], self.trips) for k, tile in self.tiles.items()})
        return [results[k] for k in sorted(results)]
