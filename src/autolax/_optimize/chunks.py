"""Batch a loop of traced length: whole chunks of iterations first, which leaves a short loop for the rest."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun

from autolax._optimize.arrays import Arrays, convert_all
from autolax._optimize.cost import varying_cost
from autolax._optimize.graph import Node, Steps, env_of, evaluate, types_of
from autolax._optimize.loop import plan_loop
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET
from autolax._tracing import jaxpr_of

_FEWEST, _MOST = 16, 1024


@rule
def batch_whole_chunks(steps: Steps, first: Arrays, length: Node, likely: float) -> Arrays | None:
    """The state after all the whole chunks, if batching them would pay in `likely` iterations.

    The first of `steps` counts the iterations from 0.
    """
    work, types = varying_cost(steps.values()), types_of(steps)
    size = max(int(TARGET.chunk_work / max(work, 1)), _FEWEST)
    if size > _MOST or 4 * size > likely or work == math.inf:
        return None
    size, batched = 1 << (size - 1).bit_length(), []

    def chunk(start: jax.Array, *carry: jax.Array) -> Arrays:
        def body(index: jax.Array, *carry: jax.Array) -> Arrays:
            return convert_all(evaluate(steps.values(), env_of(steps, (start + index, *carry))), types)[1:]

        plan = plan_loop(jaxpr_of(body, 0, *carry), size, list(carry), {})
        batched.append(plan.is_batched)
        return convert_all([start + size, *(plan.run() if plan.is_batched else carry)], types)

    first = convert_all(first, types)
    traced = jaxpr_of(chunk, *first)
    if not all(batched):
        return None
    last = jnp.maximum(evaluate([length])[0], 0) - size
    return lax.while_loop(lambda state: state[0] <= last, lambda state: jaxpr_as_fun(traced)(*state), first)
