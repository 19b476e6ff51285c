"""The checkpointed reverse pass: reverse mode through a loop, in a fixed amount of memory.

The iterations are reversed a block at a time, so the states before the blocks are needed last first. A stack
holds some of them, each the start of a segment not yet reversed. The top segment is run again, and
split into blocks if the free slots allow, or else into shorter segments by half of those slots.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, Var, jaxprs_in_params

from autolax._lower.devices import retype
from autolax._lower.jaxprs import in_types
from autolax._lower.masks import Mask, pick
from autolax._lower.tape import Replay, load, pieces, store
from autolax._lower.types import vary, varying
from autolax._optimize.arrays import Arrays
from autolax._optimize.cost import cost, nbytes
from autolax._optimize.target import TARGET


def _sizes(step: Jaxpr, checkpoints: int | None, state: int, row: int) -> tuple[int, int]:
    """The slots of the stack and the rows of the tape, given the bytes of one of each.

    By default they are as many as can be cleared in the time of a few iterations, since even a short loop
    pays for that.
    """
    touched = {var for eqn in step.eqns for var in (*eqn.invars, *eqn.outvars) if isinstance(var, Var)}
    work = nbytes(var.aval for var in touched if isinstance(var.aval, ShapedArray))
    if not isinstance(work + state + row, int):  # A symbolic dimension.
        return max(2, checkpoints or 64), 1
    budget = min(max(16 * work, 2**16), 2**27)
    slots = max(2, checkpoints or max(16, min(1024, budget // max(state, 1))))
    if checkpoints:
        budget = slots * state // 2
    return slots, max(1, min(1024, budget // max(row, 1)))


def _stride(blocks: jax.Array, free: jax.Array) -> jax.Array:
    """The blocks between new checkpoints. The last free slot can only peel blocks off, one at a time."""
    half = free >> 1
    split = jnp.maximum(half + 1, pieces(blocks, half + 1))
    return jnp.where(blocks - 1 <= free, 1, jnp.where(free == 1, blocks - 1, split))


def _waits_on_latency(step: Jaxpr) -> bool:
    """Is an iteration a short chain of scalar arithmetic? A CPU then runs two such chains in the time of one."""
    return (
        TARGET.is_cpu
        and all(each.shape == () for each in in_types(step))
        and sum(map(cost, step.eqns)) <= TARGET.iteration_work
        and not any(any(jaxprs_in_params(eqn.params)) and eqn.primitive.name != "jit" for eqn in step.eqns)
    )


def reverse_pass(
    loop: Callable[..., Arrays],
    step: Jaxpr,
    moving: Mask,
    checkpoints: int | None,
    iterations: jax.Array,
    args: Arrays,
    cotangents: Arrays,
    *,
    is_final: bool,
) -> Arrays:
    """The cotangents of the `moving` arguments, given those of the state after `iterations` steps.

    A pass that is not final will be differentiated in its turn, so it has to be quick to compile.
    """
    size, zero = len(step.outvars), vary(jnp.int32(0), varying(jax.typeof(iterations)))
    again = Replay(loop, step, moving, args, cotangents, zero)
    first = pick(again.kept, args[-size:])
    abreast, width = 1 + (is_final and _waits_on_latency(step)), len(first)
    slots, rows = _sizes(step, checkpoints, nbytes(map(jax.typeof, first)), abreast * nbytes(again.row))

    def segment(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        (top, start, end), stack, rest = carry[:3], carry[3 : 4 + width], carry[4 + width :]
        tape, sums = rest[: len(again.row)], rest[len(again.row) :]
        state = load(stack[1:], top)
        stride = rows * _stride(pieces(end - start, rows), slots - 1 - top)
        pushed = lax.div(end - start - 1, stride)

        def push(go: jax.Array, n: jax.Array, carry: Arrays) -> Arrays:
            # A slot is overwritten until the iteration that it is to hold. An inner loop would spare those
            # stores, but make a second derivative much slower to compile.
            state, slot = again.advance(go, carry[:width]), top + 1 + lax.div(n, stride)
            return [*state, *store(carry[width:], slot, [start + n + 1, *state])]

        saved = again.repeat(push, go, pushed * stride, [*state, *stack])
        state, stack, last = saved[:width], saved[width:], start + pushed * stride
        top, length = top + pushed, end - last
        is_block, blocks = length <= rows, [(zero, state)]
        if abreast > 1:
            # A full block takes along the one before it. Any other runs twice, into the same rows.
            earlier, *before = load(stack, jnp.maximum(top - 1, 0))
            is_pair = (length == rows) & (last - earlier == rows)
            before = [
                lax.select(is_pair, x, retype(y, jax.typeof(x))) for x, y in zip(before, state, strict=True)
            ]
            blocks = [(zero, before), (rows * jnp.int32(is_pair), state)]
            top, last = top - jnp.int32(is_pair), last - blocks[1][0]
        tape = again.write(go & is_block, length, blocks, tape)
        sums = again.reverse(go & is_block, end - last, state, tape, sums)
        top, end = top - jnp.int32(is_block), jnp.where(is_block, last, end)
        # Read on the next iteration, the start would be fused into its later uses, and XLA would copy the stack.
        return end > 0, [top, *load(stack[:1], top), end, *stack, *tape, *sums]

    # An entry of the stack is the number of an iteration and the state before it.
    stack = [lax.broadcast(x, [slots]) for x in (zero, *first)]
    sums = [*map(jnp.zeros_like, pick(moving[:-size], args)), *cotangents]
    tape = again.blank(again.row, abreast * rows)
    return loop(segment, iterations > 0, [zero, zero, iterations, *stack, *tape, *sums])[-len(sums) :]
