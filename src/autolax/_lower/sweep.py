"""Reverse mode through a loop, in a fixed amount of memory.

The states before the trips are needed last first. A stack holds some of them, each the start of a
stretch of trips not yet reversed. The top stretch is run again: if its states fit in the free slots
they are all kept and reversed, and if not, half of the free slots split it into shorter stretches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, Var

from autolax._lower.jaxprs import Arrays, Mask, inputs_of, pick, put, restrict, run, settle, trace
from autolax._lower.types import vary, varying


def _bytes(values: Iterable[Any]) -> Any:
    return sum(x.size * x.dtype.itemsize for x in values)


def _default_checkpoints(step: Jaxpr, state: Arrays) -> int:
    """As many as can be cleared in the time of a few trips, since even a short loop pays for that."""
    touched = {var for eqn in step.eqns for var in (*eqn.invars, *eqn.outvars) if isinstance(var, Var)}
    work, size = _bytes(var.aval for var in touched if isinstance(var.aval, ShapedArray)), _bytes(state)
    if not isinstance(work + size, int):  # A symbolic dimension.
        return 64
    budget = min(max(32 * work, 2**18), 2**28)
    return max(16, min(2048, int(budget // max(size, 1))))


def _stride(length: jax.Array, free: jax.Array) -> jax.Array:
    """The trips between new checkpoints. The last free slot can only peel trips off, one at a time."""
    half = free >> 1
    split = jnp.maximum(half + 1, lax.div(length - 1, half + 1) + 1)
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
    read = inputs_of(pullback, [True] * sum(moving))[len(consts) + split : -count]
    # Only what the pullback reads is kept, and what computes that: not a buffer that is only filled.
    kept = settle(read, lambda kept: inputs_of(step, kept)[split:])
    # `go` is always true here, unless it is an array of lanes that finish at different trips.
    kept = (kept[0] and args[split].ndim > 0, *kept[1:])
    first = pick(kept, args[split:])
    slots, width = max(2, checkpoints or _default_checkpoints(step, first)), 1 + len(first)

    def restore(go: jax.Array, saved: Arrays) -> Arrays:
        state = put(kept, args[split:], saved)
        return [*args[:split], go & state[0], *state[1:]]

    def load(stack: Arrays, slot: jax.Array) -> Arrays:
        return [lax.dynamic_index_in_dim(x, slot, 0, False, allow_negative_indices=False) for x in stack]

    def stretch(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        (top, end), stack, sums = carry[:2], carry[2 : 2 + width], carry[2 + width :]
        start, *state = load(stack, top)
        stride = _stride(end - start, slots - 1 - top)
        pushed = lax.div(end - start - 1, stride)
        full, last = stride == 1, start + pushed * stride

        def forward(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            trip, state, stack = carry[0], carry[1:width], carry[width:]
            entry = [trip + 1, *pick(kept, run(step, *restore(go, state)))]
            # A slot is overwritten until the trip that it is to hold, which is cheaper than a branch.
            slot = top + 1 + lax.div(trip - start, stride)
            stack = [
                lax.dynamic_update_index_in_dim(old, new, slot, 0, allow_negative_indices=False)
                for old, new in zip(stack, entry, strict=True)
            ]
            return entry[0] < last, [*entry, *stack]

        def backward(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            slot, totals, cotangents = carry[0], carry[1:-count], carry[-count:]
            pulled = run(pullback, *consts, *restore(go, load(stack[1:], slot)), *cotangents)
            return slot > top, [slot - 1, *map(jnp.add, totals, pulled), *pulled[-count:]]

        stack = loop(forward, go & (pushed > 0), [start, *state, *stack])[-width:]
        sums = loop(backward, go & full, [top + pushed, *sums])[1:]
        top, end = jnp.where(full, top - 1, top + pushed), jnp.where(full, start, end)
        return end > 0, [top, end, *stack, *sums]

    # An entry of the stack is the number of a trip and the state before it.
    zero = vary(jnp.int32(0), varying(jax.typeof(trips)))
    stack = [lax.broadcast(x, [slots]) for x in (zero, *first)]
    totals = [jnp.zeros_like(x) for x in pick(moving[:split], args)]
    return loop(stretch, trips > 0, [zero, trips, *stack, *totals, *cotangents])[2 + width :]
