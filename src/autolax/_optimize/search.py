"""A loop that may stop early. Its trips are often so short that each carry shows in the time."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax

from autolax._optimize.cost import OLD_LOOPS, total_cost
from autolax._optimize.graph import Graph, Node, evaluate, variable, walk
from autolax._optimize.simplify import READ, STORE, simplify

_REPEATED_WORK = 64


def run_search(
    body: Any, trips: int, state: Sequence[Any], loop: Callable[..., Any], cast: Callable[[Any, Any], Any]
) -> list[Any]:
    """Run the jaxpr `body` on `go`, a carry and a trip count, with `loop`. Gives all but `go`.

    Which way the loop was left, and on which trip, is worked out afterwards instead of being carried.
    """
    graph = Graph(simplify, trips)
    trip = variable(body.in_avals[-1], line=(1, 0))
    variables = [*map(variable, body.in_avals[:-1]), trip]
    steps = dict(zip(variables, graph.inline(body, variables), strict=True))
    read = frozenset([variables[0], trip]).union(*(out.inputs for out in steps.values()))
    finals = {steps[var] for var in variables[1:] if var in read}

    def follows(var: Node) -> bool:
        nodes = walk([steps[var]], {trip, *finals})
        is_float = jnp.issubdtype(
            var.aval.dtype, jnp.inexact
        )  # With no trip made, a derivative could be NaN.
        return not is_float and set(nodes).isdisjoint(steps) and total_cost(nodes) <= _REPEATED_WORK

    kept = [var for var in variables if var in read or not follows(var)]

    def step(go: Any, carry: list[Any]) -> tuple[Any, list[Any]]:
        outs = evaluate([steps[var] for var in kept], dict(zip(kept, (go, *carry), strict=True)))
        go, *carry = map(cast, outs, (var.aval for var in kept))
        return go, carry

    first = dict(zip(variables, state, strict=True))
    last = dict(zip(kept[1:], loop(step, state[0], [first[var] for var in kept[1:]]), strict=True))
    known = {steps[var]: value for var, value in last.items()} | {trip: jnp.maximum(last[trip] - 1, 0)}
    for var in variables[1:]:
        if var not in last:
            last[var] = cast(
                jnp.where(last[trip] > 0, evaluate([steps[var]], known)[0], first[var]), var.aval
            )
    return [last[var] for var in variables[1:]]


class Start(enum.Enum):
    """How a loop's condition can tell whether there is a first trip."""

    #: By the test that ends each trip.
    TESTED = enum.auto()
    #: By the first `go`, while the last carry, which counts the trips, is 0.
    COUNTED = enum.auto()
    #: By the first `go`, while a carry added for the purpose is 0.
    MARKED = enum.auto()


def run_unflagged(step: Any, args: Sequence[Any], start: Start, cast: Callable[[Any, Any], Any]) -> Any:
    """Run `while go: go, *carry = step(*consts, go, *carry)` with its test in the loop's condition.

    Gives the last carry, or None if `go` has to be carried.
    """
    graph, split = Graph(simplify), len(args) - len(step.outvars)
    go, *variables = (variable(var.aval) for var in step.invars[split:])
    test, *outs = graph.inline(step, [*map(graph.closed_over, args[:split]), go, *variables])
    finals = {out: k for k, out in enumerate(outs) if out.inputs}
    trip = variables[-1:] if start is Start.COUNTED else []
    nodes = walk([test], {*finals, *trip})
    if not set(nodes).isdisjoint([go, *variables]) or any(go in out.inputs for out in outs):
        return None
    # From JAX 0.12 a flag is as fast or faster, unless the test reads what the trip stored.
    rereads = any(node.op == READ and node.args[0].op == STORE for node in nodes)
    pays = rereads or (OLD_LOOPS and start is not Start.MARKED)
    if not pays or total_cost(nodes) > _REPEATED_WORK:
        return None
    marks = int(start is Start.MARKED)

    def condition(state: list[Any]) -> Any:
        env = {out: state[k] for out, k in finals.items()} | {
            var: jnp.maximum(state[-1] - 1, 0) for var in trip
        }
        (more,) = evaluate([test], env)
        return more if start is Start.TESTED else jnp.where(state[-1] == 0, args[split], more)

    def body(state: list[Any]) -> list[Any]:
        values = evaluate(outs, dict(zip(variables, state, strict=False)))
        return [*map(cast, values, (var.aval for var in variables)), *[1] * marks]

    return lax.while_loop(condition, body, [*args[split + 1 :], *[0] * marks])[: len(outs)]
