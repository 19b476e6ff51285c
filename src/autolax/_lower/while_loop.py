"""A loop whose number of trips is known only at run time, differentiable in both modes.

The loop is a `lax.while_loop` inside a `custom_jvp`. The rule counts the trips, and leaves the
tangents to a linear primitive, which runs forwards as a second loop and transposes to a reverse sweep.

Throughout, `step` is a jaxpr from the constants and the state to the next state, `args` are its
first inputs, the state starts with `go`, and `moving` marks the arguments that have tangents.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jax.extend.core import Jaxpr
from jax.interpreters import ad

from autolax._lower.devices import localise
from autolax._lower.jaxprs import Arrays as Arrays
from autolax._lower.jaxprs import Mask, either, perturbed, pick, primitive, put, run, settle, silence, trace
from autolax._lower.lanes import Lanes, axes, borrow, per_lane
from autolax._lower.seal import sealed
from autolax._lower.sweep import sweep
from autolax._lower.types import filler


def while_loop(
    body: Callable[[jax.Array, Arrays], tuple[jax.Array, Arrays]],
    go: jax.Array,
    carry: Arrays,
    *,
    checkpoints: int | None = None,
) -> Arrays:
    """Run `while go: go, carry = body(go, carry)`.

    The body is handed `go` because under `vmap` it also runs on lanes that have finished. Reverse
    mode keeps at most `checkpoints` copies of the carry.
    """
    step, consts = trace(lambda go, *carry: jax.tree.leaves(body(go, list(carry))), go, *carry)
    args = [*consts, go, *carry]
    types = [var.aval for var in step.invars]
    # A `Ref` cannot be wound back, so a loop that closes over one is left to JAX.
    if not all(isinstance(each, ShapedArray) for each in types):
        return _iterate(step, *args)[1:]
    if not any(jnp.issubdtype(each.dtype, jnp.inexact) for each in types):
        return _iterate(step, *args)[1:]
    step, args = localise(go, step, args)
    loop = jax.custom_jvp(partial(_iterate, step))
    loop.defjvp(partial(_iterate_jvp, step, checkpoints), symbolic_zeros=True)
    return loop(*args)[1:]


def _iterate(step: Jaxpr, *args: jax.Array) -> Arrays:
    split = len(args) - len(step.outvars)
    return lax.while_loop(
        lambda state: state[0], lambda state: run(step, *args[:split], *state), [*args[split:]]
    )


def _iterate_jvp(step: Jaxpr, checkpoints: int | None, args: Any, tangents: Any) -> tuple[Arrays, Arrays]:
    split = len(args) - len(step.outvars)

    def counted(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        go, *rest = run(step, *args[:split], go, *carry[1:])
        return go, [carry[0] + 1, *rest]

    zero = filler(jax.typeof(args[split]).update(dtype=jnp.int32, weak_type=False))
    trips, *last = sealed(
        partial(while_loop, counted, args[split], [zero, *args[split + 1 :]], checkpoints=checkpoints)
    )
    last = [zero != 0, *last]
    silent = silence(step)
    given = tuple(type(x) is not SymbolicZero for x in tangents)
    moving = settle(given, lambda moving: moving[:split] + perturbed(silent, args, moving))
    tangents = [x if has else filler(x.aval) for x, has in pick(moving, zip(tangents, given, strict=True))]
    derivative = _Derivative(moving, checkpoints)
    moved = (
        _derivative_p.bind(trips, *args, *tangents, step=silent, of=derivative) if any(moving[split:]) else []
    )
    return last, put(moving[split:], zero_from_primal(last, symbolic_zeros=True), moved)


@dataclass(frozen=True)
class _Derivative:
    """The Jacobian of a number of steps, or its transpose. Its operands: trips, `args`, a vector."""

    moving: Mask
    checkpoints: int | None
    transposed: bool = False

    def sides(self, step: Jaxpr) -> tuple[Mask, Mask]:
        """The arguments that the vector stands for, and those that the result does."""
        split = len(step.invars) - len(step.outvars)
        state = (False,) * split + self.moving[split:]
        return (state, self.moving) if self.transposed else (self.moving, state)


def _apply(trips: jax.Array, *operands: jax.Array, step: Jaxpr, of: _Derivative) -> Arrays:
    args, vector = list(operands[: len(of.moving)]), list(operands[len(of.moving) :])
    loop = partial(while_loop, checkpoints=of.checkpoints)
    if of.transposed:
        return sweep(loop, step, of.moving, of.checkpoints, trips, args, vector)
    split = len(args) - len(step.outvars)
    count = sum(of.moving[split:])

    def push(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        left, now = carry[0], [*args[:split], go & carry[1], *carry[2:-count]]

        def advance(*picked: jax.Array) -> tuple[Arrays, Arrays]:
            state = run(step, *put(of.moving, now, picked))
            return pick(of.moving[split:], state), state

        _, tangents, state = jax.jvp(
            advance, pick(of.moving, now), vector[:-count] + carry[-count:], has_aux=True
        )
        return left > 1, [left - 1, *state, *tangents]

    return loop(push, trips > 0, [trips, *args[split:], *vector[-count:]])[-count:]


def _types(*_: Any, step: Jaxpr, of: _Derivative) -> Any:
    return [var.aval.to_tangent_aval() for var in pick(of.sides(step)[1], step.invars)], step.effects


def _transpose(cotangents: Any, *operands: Any, step: Jaxpr, of: _Derivative) -> Any:
    fixed, vector = operands[: 1 + len(of.moving)], operands[1 + len(of.moving) :]
    flipped = replace(of, transposed=not of.transposed)
    pulled = _derivative_p.bind(*fixed, *map(ad.instantiate_zeros, cotangents), step=step, of=flipped)
    return [None] * len(fixed) + [
        x if ad.is_undefined_primal(v) else None for x, v in zip(pulled, vector, strict=True)
    ]


def _batch(axis: Any, operands: Any, dims: Any, *, step: Jaxpr, of: _Derivative) -> Any:
    """The derivative of one wider loop, in which every lane makes the same number of trips."""
    lanes, end, split = Lanes(axis), 1 + len(of.moving), len(step.invars) - len(step.outvars)
    ins, outs = of.sides(step)
    ragged, *given = (dim is not None for dim in dims)
    if not (ragged or any(given) or step.effects):
        return _derivative_p.bind(*operands, step=step, of=of), [None] * sum(outs)
    mapped = either(
        given[: end - 1],
        put(ins, [False] * len(ins), given[end - 1 :]),
        [ragged and i >= split for i in range(len(ins))],
        [of.transposed and out for out in outs],  # Each lane has its own cotangent for a shared constant.
    )
    front = partial(lanes.front, operands[1:end], dims[1:end])
    mapped = settle(mapped, lambda mapped: mapped[:split] + lanes.reached(step, front(mapped), mapped))
    each_lane = lanes.map(partial(run, step), mapped, mapped[split:])

    def where_active(*args: jax.Array) -> Arrays:
        active = jnp.any(args[split], axis=tuple(range(1, args[split].ndim)))
        state = each_lane(*borrow(active, list(args), mapped))
        return [
            jnp.where(per_lane(active, new), new, old) for new, old in zip(state, args[split:], strict=True)
        ]

    args, vector = front(mapped), lanes.front(operands[end:], dims[end:], pick(ins, mapped))
    wide, consts = trace(where_active if ragged else each_lane, *args)
    of = replace(of, moving=(False,) * len(consts) + of.moving)
    trips = jnp.max(operands[0], initial=0)
    return _derivative_p.bind(trips, *consts, *args, *vector, step=wide, of=of), axes(pick(outs, mapped))


_derivative_p = primitive("autolax_while_derivative", _apply, _types, _batch, _transpose)
