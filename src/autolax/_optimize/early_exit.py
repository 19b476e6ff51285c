"""A loop of static length that may stop early. Its iterations are often so short that each carry shows."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.extend.core import Jaxpr

from autolax._optimize.affine_expressions import index_variable
from autolax._optimize.arrays import Arrays, convert_all
from autolax._optimize.cost import is_negligible
from autolax._optimize.graph import Graph, Node, Steps, env_of, evaluate, types_of, variable, walk
from autolax._optimize.rules import rule
from autolax._optimize.simplify import simplify
from autolax._optimize.while_simplification import Bounds


@rule
def _recompute_after_loop(var: Node, steps: Steps, finals: set[Node]) -> bool:
    """Does a carry that the body never reads, such as the flag of a `break`, follow cheaply from the `finals`?"""
    # If the loop made no iteration, the derivative of a float could be NaN.
    is_derived = not var.is_inexact and set(walk([steps[var]], finals)).isdisjoint(steps)
    return is_derived and is_negligible([steps[var]], finals)


def run_search(
    body: Jaxpr, length: int, state: Arrays, bounds: Bounds, loop: Callable[..., Arrays]
) -> Arrays:
    """Run `body` with `loop` on a `state` of `go`, a carry and an index. Gives all but `go`.

    Which way the loop was left, and on which iteration, is worked out afterwards instead of being carried.
    """
    graph = Graph(simplify, length)
    index = index_variable(graph, body.in_avals[-1])
    go, *variables = *map(variable, body.in_avals[:-1]), index
    steps = dict(zip([go, *variables], graph.inline(body, [go, *variables]), strict=True))
    read = frozenset([index]).union(*(out.inputs for out in steps.values()))
    finals = {index, *(steps[var] for var in variables if var in read)}
    kept = [var for var in variables if var in read or not _recompute_after_loop(var, steps, finals)]

    def step(flag: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        outs = evaluate([steps[var] for var in (go, *kept)], env_of([go, *kept], [flag, *carry]))
        flag, *carry = convert_all(outs, types_of([go, *kept]))
        return flag, carry

    first = env_of(variables, state[1:])
    ranges = dict(zip(variables, bounds, strict=False)) | {index: (0, 0)}
    last = env_of(kept, loop(step, state[0], [first[var] for var in kept], bounds=[*map(ranges.get, kept)]))
    known = {steps[var]: value for var, value in last.items()} | {index: jnp.maximum(last[index] - 1, 0)}
    for var in variables:
        if var not in last:
            last[var] = jnp.where(last[index] > 0, evaluate([steps[var]], known)[0], first[var])
    return convert_all((last[var] for var in variables), types_of(variables))
