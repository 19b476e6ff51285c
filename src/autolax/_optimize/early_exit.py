"""A loop that may stop early. Its trips are often so short that each carry shows in the time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from autolax._optimize.cost import REPEATED_WORK, total_cost
from autolax._optimize.graph import Graph, Node, evaluate, variable, walk
from autolax._optimize.simplify import simplify


def run_search(
    body: Any,
    trips: int,
    state: Sequence[Any],
    bounds: Sequence[Any],
    loop: Callable[..., Any],
    cast: Callable[[Any, Any], Any],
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
        return not is_float and set(nodes).isdisjoint(steps) and total_cost(nodes) <= REPEATED_WORK

    kept = [var for var in variables if var in read or not follows(var)]

    def step(go: Any, carry: list[Any]) -> tuple[Any, list[Any]]:
        outs = evaluate([steps[var] for var in kept], dict(zip(kept, (go, *carry), strict=True)))
        go, *carry = map(cast, outs, (var.aval for var in kept))
        return go, carry

    first = dict(zip(variables, state, strict=True))
    known_first = dict(zip(variables[1:], bounds, strict=False)) | {trip: (0, 0)}
    carry, bounds = [first[var] for var in kept[1:]], [known_first.get(var) for var in kept[1:]]
    last = dict(zip(kept[1:], loop(step, state[0], carry, bounds=bounds), strict=True))
    known = {steps[var]: value for var, value in last.items()} | {trip: jnp.maximum(last[trip] - 1, 0)}
    for var in variables[1:]:
        if var not in last:
            last[var] = cast(
                jnp.where(last[trip] > 0, evaluate([steps[var]], known)[0], first[var]), var.aval
            )
    return [last[var] for var in variables[1:]]
