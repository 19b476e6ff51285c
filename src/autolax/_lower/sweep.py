"""Reverse mode through a loop, in a fixed amount of memory.

The trips are reversed a *block* at a time, as a `scan` does it: one pass writes each trip's residuals
to a tape, and another reads them back. The states before the blocks are needed last first. A stack
holds some of them, each the start of a stretch not yet reversed. The top stretch is run again, and
split into blocks if the free slots allow, or else into shorter stretches by half of those slots.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, Var

from autolax._lower.devices import retype
from autolax._lower.jaxprs import Arrays, Mask, inputs_of, out_types, pick, put, run, settle, trace, unknowns
from autolax._lower.products import CHUNK, factorise
from autolax._lower.types import filler, vary, varying


def _bytes(values: Iterable[Any]) -> Any:
    return sum(x.size * x.dtype.itemsize for x in values)


def _sizes(step: Jaxpr, checkpoints: int | None, state: Any, row: Any) -> tuple[int, int]:
    """The slots of the stack and the rows of the tape, given the bytes of one of each.

    By default they are as many as can be cleared in the time of a few trips, since even a short loop
    pays for that.
    """
    touched = {var for eqn in step.eqns for var in (*eqn.invars, *eqn.outvars) if isinstance(var, Var)}
    work = _bytes(var.aval for var in touched if isinstance(var.aval, ShapedArray))
    if not isinstance(work + state + row, int):  # A symbolic dimension.
        return max(2, checkpoints or 64), 1
    budget = min(max(16 * work, 2**16), 2**27)
    slots = max(2, checkpoints or max(16, min(2048, budget // max(state, 1))))
    if checkpoints:
        budget = slots * state // 2
    return slots, max(1, min(2048, budget // max(row, 1)))


def _pieces(length: jax.Array, size: Any) -> jax.Array:
    """`length / size` rounded up, for a positive length."""
    return lax.div(length - 1, jnp.int32(size)) + 1


def _stride(blocks: jax.Array, free: jax.Array) -> jax.Array:
    """The blocks between new checkpoints. The last free slot can only peel blocks off, one at a time."""
    half = free >> 1
    split = jnp.maximum(half + 1, _pieces(blocks, half + 1))
    return jnp.where(blocks - 1 <= free, 1, jnp.where(free == 1, blocks - 1, split))


def _blank(types: Iterable[Any], rows: int, place: jax.Array) -> Arrays:
    """Buffers of zeros. Under `shard_map` they vary wherever a place in them does."""
    return [vary(lax.broadcast(filler(of), [rows]), varying(jax.typeof(place))) for of in types]


def _load(buffers: Arrays, place: jax.Array) -> Arrays:
    return [lax.dynamic_index_in_dim(x, place, 0, False, allow_negative_indices=False) for x in buffers]


def _store(buffers: Arrays, place: jax.Array, values: Arrays) -> Arrays:
    return [
        lax.dynamic_update_index_in_dim(
            buffer, retype(x, jax.typeof(buffer)), place, 0, allow_negative_indices=False
        )
        for buffer, x in zip(buffers, values, strict=True)
    ]


def _linearize(step: Jaxpr, moving: Mask, args: Arrays, cotangents: Arrays) -> tuple[Any, Jaxpr]:
    """A trip that gives its residuals after the next state, and the pullback that takes them first."""
    moved, pullbacks = moving[-len(step.outvars) :], []

    def record(*args: jax.Array) -> Arrays:
        def advance(*picked: jax.Array) -> tuple[Arrays, Arrays]:
            state = run(step, *put(moving, args, picked))
            return pick(moved, state), state

        _, pull, state = jax.vjp(advance, *pick(moving, args), has_aux=True)
        pullback, residuals = trace(pull, cotangents)
        pullbacks.append(pullback)
        return [*state, *residuals]

    return trace(record, *args), pullbacks[0]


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
    size, count = len(step.outvars), len(cotangents)
    (record, consts), pullback = _linearize(step, moving, args, cotangents)
    pullback, deferred, multiply = factorise(pullback, sum(moving[:-size]))
    at_once = tuple(not each for each in deferred) + (True,) * count
    factors = out_types(pullback)[: -sum(at_once)]
    # A residual that is the same on every trip, such as a matrix of weights, stays off the tape.
    taped = unknowns(record, (False,) * (len(record.invars) - size) + (True,) * size)[size:]
    # Only what the residuals need is kept, and what computes that: not a buffer that is only filled.
    kept = settle(
        inputs_of(record, (False,) * size + taped)[-size:], lambda kept: inputs_of(step, kept)[-size:]
    )
    # `go` is always true here, unless it is an array of lanes that finish at different trips.
    kept = (kept[0] and args[-size].ndim > 0, *kept[1:])
    first, row = pick(kept, args[-size:]), pick(taped, out_types(record)[size:])
    (slots, rows), width = _sizes(step, checkpoints, _bytes(first), _bytes(row)), len(first)
    zero = vary(jnp.int32(0), varying(jax.typeof(trips)))

    def restore(go: jax.Array, saved: Arrays) -> Arrays:
        state = put(kept, args[-size:], saved)
        return [*args[:-size], go & state[0], *state[1:]]

    def repeat(body: Callable[..., Arrays], go: jax.Array, times: jax.Array, carry: Arrays) -> Arrays:
        def counted(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            return carry[0] + 1 < times, [carry[0] + 1, *body(go, carry[0], carry[1:])]

        return loop(counted, go & (times > 0), [zero, *carry])[1:]

    def advance(go: jax.Array, _: jax.Array, state: Arrays) -> Arrays:
        return pick(kept, run(step, *restore(go, state)))

    def write(go: jax.Array, trip: jax.Array, carry: Arrays) -> Arrays:
        outs = run(record, *consts, *restore(go, carry[:width]))
        return [*pick(kept, outs[:size]), *_store(carry[width:], trip, pick(taped, outs[size:]))]

    def reverse(go: jax.Array, length: jax.Array, state: Arrays, tape: Arrays, sums: Arrays) -> Arrays:
        tape = repeat(write, go, length, [*state, *tape])[width:]
        fixed = run(record, *consts, *restore(go, state))[size:]

        def read(go: jax.Array, end: jax.Array, length: jax.Array, sums: Arrays) -> Arrays:
            """Reverse the `length` trips before the row `end`."""

            def trip(go: jax.Array, n: jax.Array, carry: Arrays) -> Arrays:
                residuals = put(taped, fixed, map(retype, _load(tape, end - 1 - n), row))
                pulled = run(pullback, *residuals, *carry[-count:])
                added = map(jnp.add, carry[len(factors) : -count], pulled[len(factors) : -count])
                return [*_store(carry[: len(factors)], n, pulled[: len(factors)]), *added, *pulled[-count:]]

            outs = repeat(trip, go, length, [*_blank(factors, CHUNK, zero), *pick(at_once, sums)])
            products = map(jnp.add, pick(deferred, sums), multiply(list(map(retype, outs, factors))))
            return put(at_once, put(deferred + (False,) * count, sums, products), outs[len(factors) :])

        def chunk(go: jax.Array, n: jax.Array, sums: Arrays) -> Arrays:
            end = length - n * CHUNK
            return read(go, end, jnp.minimum(end, CHUNK), sums)

        if factors:
            return [*tape, *repeat(chunk, go, _pieces(length, CHUNK), sums)]
        return [*tape, *read(go, length, length, sums)]

    def stretch(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        (top, end), stack, rest = carry[:2], carry[2 : 3 + width], carry[3 + width :]
        start, *state = _load(stack, top)
        stride = rows * _stride(_pieces(end - start, rows), slots - 1 - top)
        pushed = lax.div(end - start - 1, stride)

        def push(go: jax.Array, n: jax.Array, carry: Arrays) -> Arrays:
            state = repeat(advance, go, stride, carry[:width])
            return [*state, *_store(carry[width:], top + n + 1, [start + (n + 1) * stride, *state])]

        saved = repeat(push, go, pushed, [*state, *stack])
        last = start + pushed * stride
        is_block = end - last <= rows
        rest = reverse(go & is_block, end - last, saved[:width], rest[: len(row)], rest[len(row) :])
        end = jnp.where(is_block, last, end)
        return end > 0, [top + pushed - is_block, end, *saved[width:], *rest]

    # An entry of the stack is the number of a trip and the state before it.
    stack = [lax.broadcast(x, [slots]) for x in (zero, *first)]
    sums = [*map(jnp.zeros_like, pick(moving[:-size], args)), *cotangents]
    return loop(stretch, trips > 0, [zero, trips, *stack, *_blank(row, rows, zero), *sums])[-len(sums) :]
