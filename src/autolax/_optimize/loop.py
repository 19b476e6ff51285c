"""Optimise a loop of static length: rewrite its body, and take out of its carry whatever need not be there."""

import math
from collections.abc import Mapping, Sequence
from functools import partial

from jax import lax
from jax.extend.core import Jaxpr

from autolax._analysis.intervals import Interval
from autolax._optimize import affine_accesses
from autolax._optimize.accesses import read
from autolax._optimize.affine_expressions import COMPARISONS, index_variable, limits
from autolax._optimize.arrays import Arrays, convert_all
from autolax._optimize.branch_tuning import tune_branches
from autolax._optimize.cost import serial_cost, total_cost
from autolax._optimize.fusion_barriers import place_barriers
from autolax._optimize.graph import Graph, Node, evaluate, variable, walk
from autolax._optimize.if_conversion import convert_branches, run_all_arms
from autolax._optimize.periodic_reads import unwrap_reads
from autolax._optimize.reductions import find_reductions
from autolax._optimize.rules import rule
from autolax._optimize.schedule import Schedule, is_part
from autolax._optimize.simplify import simplify
from autolax._optimize.sliding_windows import unroll_window_sum
from autolax._optimize.target import TARGET
from autolax._optimize.value_ranges import decide_comparisons, ranges_of

#: The least and the greatest value of some of the integers that a body closes over, by their `id`.
Known = Mapping[int, tuple[int, int]]


class _Body:
    """The graph of a closed jaxpr that takes the index and the carry, and gives the next carry and a row."""

    def __init__(self, closed: Jaxpr, length: int, carry: Arrays, known: Known) -> None:
        self.graph = graph = Graph(simplify, length)
        outer = {graph.closed_over(x): Interval(*known[id(x)]) for x in closed.consts if id(x) in known}
        graph.ranges |= {node: ends for node, ends in outer.items() if limits(node)}
        graph.is_nested = bool(known)
        self.index = index_variable(graph, closed.in_avals[0])
        self.size, self.types = len(carry), closed.out_avals
        #: Each carry's variable, with its first value. Rules may add to the `size` that the loop has.
        self.inits = {
            variable(of): graph.closed_over(x) for of, x in zip(closed.in_avals[1:], carry, strict=True)
        }
        roots = graph.inline(closed, [self.index, *self.inits])
        unchanged = {var: self.inits[var] for var, out in zip(self.inits, roots, strict=False) if out is var}
        self.roots = graph.substitute(roots, unchanged)


class Plan:
    """A loop in which each carry is unchanged, a window on an array, a reduction, or truly sequential."""

    def __init__(self, body: _Body, roots: list[Node]) -> None:
        graph, self.body = body.graph, body
        self.wanted = [*range(body.size), *range(len(body.inits), len(roots))]
        self.windows: dict[int, affine_accesses.AffineAccess] = {}
        #: For each carry that is still one, by position, its variable and its first value.
        self.carries: dict[int, tuple[Node, Node]] = {}
        self.unchanged: dict[int, Node] = {}
        for k, (var, init) in enumerate(body.inits.items()):
            if roots[k] is init and not any(var in root.inputs for root in roots):
                self.unchanged[k] = init
            elif narrowed := affine_accesses.narrow_carry(graph, var, init, roots, k):
                self.carries.update(enumerate(narrowed.lagging.items(), len(roots)))
                self.windows[k], roots = (access := narrowed.access), narrowed.roots
                if access.axis is None:
                    self.carries[k] = narrowed.before, read(graph, init, access.at, access.shape)
            else:
                self.carries[k] = var, init
        roots = place_barriers(graph, roots)
        steps = {var: roots[k] for k, (var, _) in self.carries.items()}
        self.rows = {k: x for k, x in enumerate(roots) if k not in self.carries and k not in self.unchanged}
        rows = list(self.rows.values())
        self.schedule = Schedule(graph, body.index, steps, rows, find_reductions(graph, steps, rows))
        self.is_batched = not self.schedule.stages

    def run(self) -> Arrays:
        """The last carry, followed by the stacked rows."""
        last, rows = self.schedule.run(evaluate(init for _, init in self.carries.values()))
        results = {k: node.value for k, node in self.unchanged.items()}
        results.update(zip((*self.carries, *self.rows), (*last, *rows), strict=True))
        results |= {k: access.write(results[k], self.schedule.length) for k, access in self.windows.items()}
        return convert_all((results[k] for k in self.wanted), self.body.types)


def plan_loop(closed: Jaxpr, length: int, carry: Arrays, known: Known) -> Plan:
    """How to run `for index in range(length): *carry, *row = closed(index, *carry)`."""
    body = _Body(closed, length, carry, known)
    graph, roots = body.graph, body.roots
    for k in range(body.size):
        roots = _carry_best_key(body, roots, k) or roots
    # Converting every branch is right only if all is then batched: in a scan, a branch skips work.
    converted = _for_batching(graph, convert_branches(graph, roots, lambda node: True))
    plan = Plan(body, converted)
    if plan.is_batched:
        return plan
    roots = convert_branches(graph, roots, lambda node: node.inputs <= {body.index})
    roots = tune_branches(graph, body.inits, roots)
    roots = graph.substitute(roots, {}, partial(_split_terms_of_sum, graph))
    return plan if roots == converted else Plan(body, roots)


@rule
def batch_with_mask(closed: Jaxpr, length: int, carry: Arrays, known: Known) -> Plan | None:
    """The same, if it can all be batched, for a body whose last result says whether the iteration counts."""
    body = _Body(closed, length, carry, known)
    *outs, counts = convert_branches(body.graph, body.roots, lambda node: True)
    varying = [node for node in walk(outs) if node.inputs]
    work = total_cost(node for node in varying if not node.closed_form)
    if total_cost(walk(outs)) == math.inf or work * length < TARGET.least_masked_work:
        return None
    # Masked iterations may waste no more on what does not vectorise than a plain loop spends on looping.
    if sum(serial_cost(node.eqn) for node in varying if node.eqn) > TARGET.iteration_work:
        return None
    roots = run_all_arms(body.graph, counts, [list(body.inits), outs], set(body.inits))
    plan = Plan(body, _for_batching(body.graph, roots))
    scalars = sum(term.size for each in plan.schedule.reductions if each.is_scalar for term in each.terms)
    return plan if plan.is_batched and work >= TARGET.scalar_pass * scalars else None


def _for_batching(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    roots = graph.substitute(roots, decide_comparisons(graph, ranges_of(graph, roots, graph.ranges)) or {})
    roots = graph.rewrite(roots, affine_accesses.read_past_store, affine_accesses.merge_selected_stores)
    return graph.rewrite(unwrap_reads(graph, roots), unroll_window_sum)


@rule
def _carry_best_key(body: _Body, roots: list[Node], k: int) -> list[Node] | None:
    """For `if xs[i] > xs[best]: best = i`, add `xs[best]` to the carries, which makes it an argmax reduction."""
    graph, (var, init), out = body.graph, list(body.inits.items())[k], roots[k]
    if out.op != "select_n" or out.args[0].op not in COMPARISONS or var not in out.args[1:]:
        return None
    test, new = out.args[0], out.args[1 + (out.args[1] is var)]
    key = next((arg for arg in test.args if arg.inputs == {var} and arg is not var), None)
    if key is None or key.shape or new.inputs != {body.index}:
        return None
    keys = {x: graph.substitute([key], {var: x})[0] for x in (var, new, init)}
    if keys[new] not in test.args:
        return None
    best, count = variable(key.aval), len(body.inits)
    body.inits[best], step = keys[init], graph.call(lax.select_n, test, *(keys[x] for x in out.args[1:]))
    return graph.substitute([*roots[:count], step, *roots[count:]], {key: best})


@rule
def _split_terms_of_sum(graph: Graph, node: Node, args: list[Node]) -> list[Node] | None:
    """Cut the terms of `x @ w + h @ u + b` and not the sum, so that the scan can be fed parts of `x @ w`."""

    def cut(whole: Node, depth: int) -> list[Node]:
        if not depth or whole.op != "add" or any(arg.shape != whole.shape for arg in whole.args):
            return graph.rebuild(node, [whole])
        parts = zip(*(cut(arg, depth - 1) for arg in whole.args), strict=True)
        return [graph.call(lax.add, *pair) for pair in parts]

    return cut(args[0], 3) if is_part(node) and args[0].op == "add" else None
