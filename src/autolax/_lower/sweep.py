"""Reverse mode through a loop, in a fixed amount of memory.

The states before the trips are needed last first. A stack holds some of them, each the start of a
stretch of trips not yet reversed. The top stretch is run again: if its states fit in the free slots
they are all kept and reversed, and if not, half of the free slots split it into shorter stretches.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr

from autolax._lower.jaxprs import Arrays, Mask, pick, put, restrict, run, settle, trace
from autolax._lower.types import vary, varying


def default_checkpoints(state: Arrays) -> int:
    """Many where they fit in a cache, 64 as a rule, and fewer once those would fill 512 MiB."""
    size = sum(x.size * x.dtype.itemsize for x in state)
    if not isinstance(size, int):  # A symbolic dimension.
        return 64
    size = max(size, 1)
    return max(16, min(2048, max(64, 2**18 // size), 2**29 // size))


def _stride(length: jax.Array, free: jax.Array) -> jax.Array:
    """The trips between new checkpoints. The last free slot can only peel trips off, one at a time."""
    split = lax.div(length - 1, lax.div(free, jnp.int32(2)) + 1) + 1
    return jnp.where(length - 1 <= free, 1, jnp.where(free == 1, length - 1, split))


def sweep(
    loop: Callable[..., Arrays],
    step: Jaxpr,
    moving: Mask,
    checkpoints: int | None,
    trips: jax.Array,
    args: Arrays,
    cotangents: Arrays,
) -> Arrays:
    """The cotangents of the `moving` arguments, given those of the state after `trips` steps.

    `loop` is the differentiable `while_loop`, so this can be differentiated in its turn.
    """
    split, count = len(args) - len(step.outvars), len(cotangents)

    def pull(*operands: jax.Array) -> Arrays:
        args, cotangents = operands[:-count], list(operands[-count:])
        return list(jax.vjp(restrict(step, args, moving, moving[split:]), *pick(moving, args))[1](cotangents))

    pullback, consts = trace(pull, *args, *cotangents)
    read = dce_jaxpr(pullback, [True] * sum(moving))[1][len(consts) + split : -count]
    # Only what the pullback reads is kept, and what computes that: not a buffer that is only filled.
    kept = settle(tuple(read), lambda kept: dce_jaxpr(step, kept)[1][split:])
    kept = (kept[0] and args[split].ndim > 0, *kept[1:])
    first = pick(kept, args[split:])
    slots, width = max(2, checkpoints or default_checkpoints(first)), len(first)

    def restore(go: jax.Array, saved: Arrays) -> Arrays:
        state = put(kept, args[split:], saved)
        return [*args[:split], go & state[0], *state[1:]]

    def load(stack: Arrays, slot: jax.Array) -> Arrays:
        return [lax.dynamic_index_in_dim(x, slot, 0, False, allow_negative_indices=False) for x in stack]

    def stretch(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        (top, end, starts), stack, sums = carry[:3], carry[3 : 3 + width], carry[3 + width :]
        start = starts[top]
        length = end - start
        stride = _stride(length, slots - 1 - top)
        pushed = lax.div(length - 1, stride)

        def forward(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            done, state, stack = carry[0], carry[1 : 1 + width], carry[1 + width :]
            state = pick(kept, run(step, *restore(go, state)))
            # A slot is overwritten until its own trip comes, which is cheaper than a branch.
            slot = top + 1 + lax.div(done, stride)
            stack = [
                lax.dynamic_update_index_in_dim(old, new, slot, 0, allow_negative_indices=False)
                for old, new in zip(stack, state, strict=True)
            ]
            return done + 1 < pushed * stride, [done + 1, *state, *stack]

        def backward(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            slot, totals, cotangents = carry[0], carry[1:-count], carry[-count:]
            pulled = run(pullback, *consts, *restore(go, load(stack, slot)), *cotangents)
            return slot > top, [slot - 1, *map(jnp.add, totals, pulled), *pulled[-count:]]

        stack = loop(forward, go & (pushed > 0), [zero, *load(stack, top), *stack])[1 + width :]
        full = pushed == length - 1
        sums = loop(backward, go & full, [top + pushed, *sums])[1:]
        above = jnp.arange(slots, dtype=jnp.int32) - top
        starts = jnp.where(above > 0, start + above * stride, starts)
        top, end = jnp.where(full, top - 1, top + pushed), jnp.where(full, start, end)
        return end > 0, [top, end, starts, *stack, *sums]

    zero: Any = vary(jnp.int32(0), varying(jax.typeof(trips)))
    stack = [lax.broadcast(x, [slots]) for x in (zero, *first)]
    totals = [jnp.zeros_like(x) for x in pick(moving[:split], args)]
    return loop(stretch, trips > 0, [zero, trips, *stack, *totals, *cotangents])[3 + width :]
