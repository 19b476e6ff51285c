"""Reverse a block of iterations, as a `scan` does: write each iteration's residuals to a tape, and read them back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr

from autolax._lower.devices import retype
from autolax._lower.jaxprs import differentiable, inputs_of, out_types, run, trace, unknowns
from autolax._lower.masks import Mask, negate, pick, put, settle
from autolax._lower.products import CHUNK, factorise
from autolax._lower.types import filler, vary, varying
from autolax._optimize.arrays import Arrays


def load(buffers: Arrays, place: jax.Array) -> Arrays:
    return [lax.dynamic_index_in_dim(x, place, 0, False, allow_negative_indices=False) for x in buffers]


def store(buffers: Arrays, place: jax.Array, values: Arrays) -> Arrays:
    return [
        lax.dynamic_update_index_in_dim(
            old, retype(x, jax.typeof(old)), place, 0, allow_negative_indices=False
        )
        for old, x in zip(buffers, values, strict=True)
    ]


def pieces(length: jax.Array, size: jax.Array | int) -> jax.Array:
    """`length / size` rounded up, for a positive length."""
    return lax.div(length - 1, jnp.int32(size)) + 1


def _linearize(
    step: Jaxpr, moving: Mask, args: Arrays, cotangents: Arrays
) -> tuple[tuple[Jaxpr, Arrays], Jaxpr]:
    """An iteration that gives its residuals after the next state, and the pullback that takes them first."""
    moved, pullbacks = moving[-len(step.outvars) :], []

    def record(*args: jax.Array) -> Arrays:
        advance = differentiable(partial(run, step), args, moving, moved)
        _, pull, state = jax.vjp(advance, *pick(moving, args), has_aux=True)
        pullback, residuals = trace(pull, cotangents)
        pullbacks.append(pullback)
        return [*state, *residuals]

    return trace(record, *args), pullbacks[0]


class Replay:
    """Runs iterations of a loop again, forwards or backwards, from the part of its state that is `kept`.

    `loop` is the differentiable `while_loop`, so all this can be differentiated in its turn. The flag
    `go` is that of the enclosing loop.
    """

    def __init__(
        self,
        loop: Callable[..., Arrays],
        step: Jaxpr,
        moving: Mask,
        args: Arrays,
        cotangents: Arrays,
        zero: jax.Array,
    ) -> None:
        self.loop, self.step, self.args, self.zero = loop, step, args, zero
        self.size = size = len(step.outvars)
        (self.record, self.consts), pullback = _linearize(step, moving, args, cotangents)
        self.pullback, self.deferred, self.multiply = factorise(pullback, sum(moving[:-size]))
        # A residual that is the same on every iteration, such as a matrix of weights, stays off the tape.
        is_state = (False,) * (len(self.record.invars) - size) + (True,) * size
        self.taped = unknowns(self.record, is_state)[size:]
        self.row = pick(self.taped, out_types(self.record)[size:])
        # Only what the residuals need is kept, and what computes that: not a buffer that is only filled.
        read = inputs_of(self.record, (False,) * size + self.taped)[-size:]
        kept = settle(read, lambda kept: inputs_of(step, kept)[-size:])
        # `go` is always true here, unless it is an array of lanes that finish at different iterations.
        self.kept = (kept[0] and jnp.ndim(args[-size]) > 0, *kept[1:])

    def blank(self, types: Iterable[ShapedArray], rows: int) -> Arrays:
        """Buffers of zeros. Under `shard_map` they vary wherever a place in them does."""
        return [vary(lax.broadcast(filler(of), [rows]), varying(jax.typeof(self.zero))) for of in types]

    def repeat(self, body: Callable[..., Arrays], go: jax.Array, times: jax.Array, carry: Arrays) -> Arrays:
        """Run `for n in range(times): carry = body(go, n, carry)`."""

        def counted(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            return carry[0] + 1 < times, [carry[0] + 1, *body(go, carry[0], carry[1:])]

        return self.loop(counted, go & (times > 0), [self.zero, *carry])[1:]

    def _restore(self, go: jax.Array, kept: Arrays) -> Arrays:
        state = put(self.kept, self.args[-self.size :], kept)
        return [*self.args[: -self.size], go & state[0], *state[1:]]

    def advance(self, go: jax.Array, state: Arrays) -> Arrays:
        return pick(self.kept, run(self.step, *self._restore(go, state)))

    def _record(self, go: jax.Array, state: Arrays) -> tuple[Arrays, Arrays]:
        outs = run(self.record, *self.consts, *self._restore(go, state))
        return pick(self.kept, outs[: self.size]), outs[self.size :]

    def write(
        self, go: jax.Array, length: jax.Array, blocks: Sequence[tuple[jax.Array, Arrays]], tape: Arrays
    ) -> Arrays:
        """`tape` with the residuals of `length` iterations of each block. A block is its first row and state."""
        states = [x for _, state in blocks for x in state]
        width = sum(self.kept)

        def iteration(go: jax.Array, n: jax.Array, carry: Arrays) -> Arrays:
            following, tape = Arrays(), carry[len(states) :]
            for k, (row, _) in enumerate(blocks):
                state, residuals = self._record(go, carry[k * width : (k + 1) * width])
                following, tape = following + state, store(tape, row + n, pick(self.taped, residuals))
            return following + tape

        return self.repeat(iteration, go, length, states + tape)[len(states) :]

    def reverse(self, go: jax.Array, length: jax.Array, state: Arrays, tape: Arrays, sums: Arrays) -> Arrays:
        """Take `sums`, the cotangents of the constants so far and then of the state, back over a tape."""
        count, fixed = len(sums) - len(self.deferred), self._record(go, state)[1]
        deferred = self.deferred + (False,) * count
        factors = out_types(self.pullback)[: -deferred.count(False)]
        width = len(factors)

        def read(go: jax.Array, end: jax.Array, length: jax.Array, sums: Arrays) -> Arrays:
            def iteration(go: jax.Array, n: jax.Array, carry: Arrays) -> Arrays:
                residuals = put(self.taped, fixed, map(retype, load(tape, end - 1 - n), self.row))
                pulled = run(self.pullback, *residuals, *carry[-count:])
                added = map(jnp.add, carry[width:-count], pulled[width:-count])
                return [*store(carry[:width], n, pulled[:width]), *added, *pulled[-count:]]

            outs = self.repeat(
                iteration, go, length, [*self.blank(factors, CHUNK), *pick(negate(deferred), sums)]
            )
            products = self.multiply(list(map(retype, outs, factors)))
            sums = put(deferred, sums, map(jnp.add, pick(deferred, sums), products))
            return put(negate(deferred), sums, outs[width:])

        def chunk(go: jax.Array, n: jax.Array, sums: Arrays) -> Arrays:
            end = length - n * CHUNK
            return read(go, end, jnp.minimum(end, CHUNK), sums)

        return (
            self.repeat(chunk, go, pieces(length, CHUNK), sums) if factors else read(go, length, length, sums)
        )
