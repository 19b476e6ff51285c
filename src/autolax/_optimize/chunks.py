"""Batch a loop of traced length: whole chunks of trips first, which leaves a short loop for the rest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun

from autolax._optimize.cost import total_cost
from autolax._optimize.graph import Node, evaluate, walk
from autolax._optimize.loop import plan_loop
from autolax._tracing import jaxpr_of

#: The work in a chunk. Much less would not pay for the calls that it takes.
_CHUNK_WORK = 32_768
_SIZES = 16, 1024


def run_chunks(
    steps: dict[Node, Node], first: list[Any], length: Node, likely: float, typed: Callable[..., list[Any]]
) -> list[Any]:
    """The state after all the whole chunks, or `first` if batching would not pay in `likely` trips.

    The first of `steps` counts the trips from 0.
    """
    work = total_cost(node for node in walk(steps.values()) if node.inputs)
    size = max(int(_CHUNK_WORK / max(work, 1)), _SIZES[0])
    if size > _SIZES[1] or 4 * size > likely or work == math.inf:
        return first
    size, batched = 1 << (size - 1).bit_length(), []

    def chunk(start: Any, *carry: Any) -> list[Any]:
        def body(trip: Any, *carry: Any) -> Sequence[Any]:
            return typed(evaluate([*steps.values()], dict(zip(steps, (start + trip, *carry), strict=True))))[
                1:
            ]

        plan = plan_loop(jaxpr_of(body, 0, *carry), size, carry, {})
        batched.append(plan.is_batched)
        return typed([start + size, *(plan.run() if plan.is_batched else carry)])

    traced = jaxpr_of(chunk, *typed(first))
    if not all(batched):
        return first
    last = jnp.maximum(evaluate([length], {})[0], 0) - size
    return lax.while_loop(
        lambda state: state[0] <= last, lambda state: jaxpr_as_fun(traced)(*state), typed(first)
    )
