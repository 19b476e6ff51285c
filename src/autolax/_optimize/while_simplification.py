"""Run a `while` in the form that one would write by hand. On short iterations each spare operation shows.

A loop arrives as `while go: go, *carry = step(*consts, go, *carry)`. The aim is to make the test the loop's
condition in place of the flag `go`, and to drop the index checks that the test makes needless. This computes
values only: derivatives are taken from the loop as it was.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, jaxpr_as_fun

from autolax._analysis.intervals import Interval
from autolax._optimize import value_ranges
from autolax._optimize.arrays import Arrays, convert_all
from autolax._optimize.branch_tuning import tune_branches
from autolax._optimize.cost import is_negligible, varying_cost
from autolax._optimize.fusion_barriers import hiding_kernels, must_hide_kernels, place_barriers
from autolax._optimize.graph import Graph, Node, Steps, env_of, evaluate, types_of, variable, walk
from autolax._optimize.loop import plan_loop
from autolax._optimize.rules import rule
from autolax._optimize.simplify import simplify
from autolax._optimize.target import TARGET
from autolax._optimize.value_ranges import Tests, conjuncts, fold, fold_together
from autolax._tracing import jaxpr_of

#: The least and the greatest first value of each carry, where they are known.
Bounds = Sequence[tuple[int, int] | None]


class While:
    """A loop on `args`, which end with `go` and the `size` carries. `step` may give more after those."""

    def __init__(self, step: Jaxpr, args: Arrays, size: int, bounds: Bounds) -> None:
        self.graph, split = Graph(simplify), len(args) - size - 1
        self.start, *self.first = args[split:]
        self.go, *variables = map(variable, types_of(step.invars[split:]))
        consts = map(self.graph.closed_over, args[:split])
        self.test, *outs = self.graph.inline(step, [*consts, self.go, *variables])
        self.steps, self.extra = dict(zip(variables, outs, strict=False)), outs[size:]
        self.bounds = {var: Interval(*ends) for var, ends in zip(variables, bounds, strict=False) if ends}

    def run(self, likely: float | None) -> Arrays:
        """The last carry.

        A `for` gives `likely`, a guess at its length. Its first carry counts the iterations from 0, and its
        every `go` says that this is below the length.
        """
        graph, is_for = self.graph, likely is not None
        if is_for:  # An inner loop reads `go`, which then need not be carried.
            index, following = next(iter(self.steps.items()))
            (go,) = graph.substitute([self.test], {following: index})
            self._set(graph.substitute([*self.steps.values()], {self.go: go}))
        ranges = self._tune()
        roots = fold(graph, [self.test, *self.steps.values()], ranges, keep=[self.test] * is_for)
        test, *outs = place_barriers(graph, roots)
        self._set(outs)
        tests = fold_together(graph, conjuncts(test), ranges, set(walk(outs)))
        last = self._test_new_carry(test, tests, likely)
        return self._flagged(self._all(tests)) if last is None else last

    def run_with_header_test(self, likely: float | None) -> Arrays:
        """The same, where `step` also gives the test of the loop's header, on the carry that an iteration finds."""
        graph, (header,) = self.graph, self.extra
        ranges = value_ranges.assuming(graph, conjuncts(header), self._tune())
        *outs, test = fold(graph, [*self.steps.values(), self.test], ranges)
        if more := self._use_header_test(header):
            self._set(place_barriers(graph, graph.substitute(outs, {self.go: more})))
            if likely is not None:
                self.first = _batch_whole_chunks(self.steps, self.first, header, likely) or self.first
            return self._while(more)
        test, *outs = place_barriers(graph, [test, *outs])
        self._set(outs)
        return self._flagged(test)

    def _set(self, outs: Sequence[Node]) -> None:
        self.steps = dict(zip(self.steps, outs, strict=True))

    def _tune(self) -> value_ranges.Ranges:
        """Tune the branches. Gives the ranges that hold as each iteration starts."""
        ranges = value_ranges.invariants(self.graph, self.steps, conjuncts(self.test), self.bounds)
        *outs, self.test = tune_branches(self.graph, self.steps, [*self.steps.values(), self.test])
        self._set(outs)
        return ranges

    def _all(self, tests: Tests) -> Node:
        nodes = [test if truth else self.graph.call(lax.bitwise_not, test) for test, truth in tests]
        both = functools.partial(self.graph.call, lax.bitwise_and)
        return functools.reduce(both, nodes or [self.graph.constant(True, bool)])

    def _while(self, more: Node) -> Arrays:
        """Run the loop for as long as `more` holds of the carry."""
        roots = self.graph.rewrite([more, *self.steps.values()], _divide_by_shifting)
        types, is_hidden = (
            types_of(self.steps),
            must_hide_kernels(self.steps, walk([more, *self.steps.values()])),
        )

        def step(state: Arrays) -> Arrays:
            run = functools.partial(evaluate, roots[1:], env_of(self.steps, state))
            return convert_all(hiding_kernels(run, state) if is_hidden else run(), types)

        return lax.while_loop(
            lambda state: evaluate(roots[:1], env_of(self.steps, state))[0],
            step,
            convert_all(self.first, types),
        )

    def _flagged(self, test: Node) -> Arrays:
        """Run the loop with `go` as one more carry."""
        self.steps, self.first = {self.go: test} | self.steps, [self.start, *self.first]
        return self._while(self.go)[1:]

    @rule
    def _use_header_test(self, header: Node) -> Node | None:
        """The loop's condition, if the header's test is cheap enough to make both there and in the body."""
        if varying_cost([header]) > TARGET.negligible or self.go in header.inputs:
            return None
        tests = fold_together(self.graph, conjuncts(header), {}, ())
        return self._all([(self.graph.closed_over(self.start), True), *tests])

    @rule
    def _test_new_carry(self, test: Node, tests: Tests, likely: float | None) -> Arrays | None:
        """Run the loop with no flag, if the tests can be made on the carry that an iteration leaves."""
        graph, outs = self.graph, self.steps.values()
        finals = {out: var for var, out in reversed(self.steps.items()) if out.inputs}
        # A test such as that of a `break` at the top of the body needs the carry as the iteration found it.
        on_old = [each for each in tests if not {self.go, *self.steps}.isdisjoint(walk(each[:1], finals))]
        (on_new,) = graph.substitute([self._all([each for each in tests if each not in on_old])], finals)
        if any(self.go in node.inputs for node in (test, *outs)) or not is_negligible([on_new]):
            return None
        if likely is not None and not on_old:
            self.first = _batch_whole_chunks(self.steps, self.first, on_new, likely) or self.first
            return self._while(on_new)
        # The first `go` may have nothing to do with the test, unless the first carry is known to pass it.
        start, known = graph.closed_over(self.start), value_ranges.ranges_of(graph, [on_new], self.bounds)
        if any(known[node].as_constant != truth for node, truth in conjuncts(on_new)):
            return None
        more = self._all([(start, True), (on_new, True)])
        return self._rotate_break(more, on_old) if on_old else self._while(more)

    @rule
    def _rotate_break(self, more: Node, tests: Tests) -> Arrays | None:
        """Make a `break` at the top of the body part of the condition, and finish that iteration afterwards."""
        if not TARGET.has_old_loops or len(tests) > 1:
            return None
        graph, outs, (test, truth) = self.graph, list(self.steps.values()), tests[0]
        stays, leaves = (graph.substitute(outs, {test: graph.constant(t, bool)}) for t in (truth, not truth))
        work = walk(out for var, out in zip(self.steps, leaves, strict=True) if out is not var)
        is_idle = all(node.size == 1 and (node.literal or not node.is_inexact) for node in work)
        if not is_idle or not is_negligible([test, *work]):
            return None
        self._set(stays)
        last = self._while(self._all([(more, True), (test, truth)]))
        broke, *ends = evaluate([more, *leaves], env_of(self.steps, last))
        ends = [x if x is y else jnp.where(broke, x, y) for x, y in zip(ends, last, strict=True)]
        return convert_all(ends, types_of(self.steps))


@rule
def _batch_whole_chunks(steps: Steps, first: Arrays, more: Node, likely: float) -> Arrays | None:
    """The state after all the whole chunks, if batching them would pay in `likely` iterations.

    That leaves a short loop for the rest. The first of `steps` counts the iterations from 0, and the loop's
    condition `more` starts by comparing that with the length.
    """
    counted = conjuncts(more)[0][0]
    if counted.op != "lt" or counted.args[0] is not next(iter(steps)):
        return None
    work, types = varying_cost(steps.values()), types_of(steps)
    size = max(int(TARGET.chunk_work / max(work, 1)), TARGET.shortest_chunk)
    if size > TARGET.longest_chunk or 4 * size > likely or work == math.inf:
        return None
    size, batched = 1 << (size - 1).bit_length(), []

    def chunk(start: jax.Array, *carry: jax.Array) -> Arrays:
        def body(index: jax.Array, *carry: jax.Array) -> Arrays:
            return convert_all(evaluate(steps.values(), env_of(steps, (start + index, *carry))), types)[1:]

        plan = plan_loop(jaxpr_of(body, start, *carry), size, list(carry), {})
        batched.append(plan.is_batched)
        return convert_all([start + size, *(plan.run() if plan.is_batched else carry)], types)

    first = convert_all(first, types)
    traced = jaxpr_of(chunk, *first)
    if not all(batched):
        return None
    last = jnp.maximum(evaluate(counted.args[1:])[0], 0) - size

    def has_chunk(state: Arrays) -> jax.Array:
        return evaluate([more], env_of(steps, state) | {counted: state[0] <= last})[0]

    return lax.while_loop(has_chunk, lambda state: jaxpr_as_fun(traced)(*state), first)


@rule
def _divide_by_shifting(graph: Graph, node: Node) -> Node | None:
    """`k // 8` and `k % 8` as a shift and a mask.

    These round down for either sign, as Python does. XLA's division rounds towards zero, and an iteration
    would wait for the correction.
    """
    if node.op != "select_n" or node.args[1].op not in ("div", "rem") or node.dtype.kind != "i":
        return None
    number, power = node.args[1].args[0], node.args[1].args[1].integer
    if power is None or power < 2 or power.bit_count() > 1:
        return None
    # Equal computations are one node, so this does not depend on how JAX spells the correction.
    if node is graph.call(lambda k: k // power, number):
        return graph.call(lambda k: k >> (power.bit_length() - 1), number)
    if node is graph.call(lambda k: k % power, number):
        return graph.call(lambda k: k & (power - 1), number)
    return None
