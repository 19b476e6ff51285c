"""The Jacobian of a number of iterations of a loop, as a linear primitive.

It transposes to the checkpointed reverse pass, and runs forwards as a second loop for `linearize` and for higher
derivatives. Throughout, `step` is a jaxpr from the constants and the state to the next state, `args` are
its inputs on the first iteration, the state starts with `go`, and `moving` marks the arguments that have
tangents.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn
from jax.interpreters import ad

from autolax._lower.jaxprs import (
    Partial,
    differentiable,
    in_types,
    inputs_of,
    replaying,
    restrict,
    run,
    trace,
)
from autolax._lower.lanes import Lanes, axes, borrow, per_lane, reached
from autolax._lower.masks import Mask, either, pick, put, settle
from autolax._lower.primitives import Dims, Pruned, Tangents, Typing, differentiate, nonzero, primitive
from autolax._lower.reverse_pass import reverse_pass
from autolax._optimize.arrays import Arrays


@dataclass(frozen=True)
class _Jacobian:
    """The primitive's parameter. Its operands are the number of iterations, `args` and a vector."""

    moving: Mask
    feeds: tuple[frozenset[int], ...]  # For each entry of the state, the tangents it reads, from the end.
    loop: Callable[..., Arrays]
    checkpoints: int | None
    transposed: bool = False

    def sides(self) -> tuple[Mask, Mask]:
        """The arguments that the vector stands for, and those that the result does."""
        split = len(self.moving) - len(self.feeds)
        state = (False,) * split + self.moving[split:]
        return (state, self.moving) if self.transposed else (self.moving, state)

    def only(self, used: Iterable[bool]) -> tuple[_Jacobian, list[bool], list[bool]]:
        """The part that the used results need, and which entries of the vector and the result it has.

        A residual `norm(new - old)` that only the test reads has an infinite slope once the loop has
        converged, and a cotangent of zero would turn that into NaN.
        """
        places = range(-len(self.moving), 0)

        def spread(live: Mask) -> list[bool]:
            read = frozenset[int]().union(*pick(live[-len(self.feeds) :], self.feeds))
            return [place in read for place in places]

        ins, outs = self.sides()
        live = tuple(put(outs, [False] * len(places), used))
        part = self if self.transposed else replace(self, moving=settle(live, spread))
        return part, pick(ins, part.moving), pick(outs, part.moving)


def tangents_after(
    loop: Callable[..., Arrays],
    step: Jaxpr,
    moving: Mask,
    checkpoints: int | None,
    iterations: jax.Array,
    args: Arrays,
    vector: Arrays,
) -> Arrays:
    """The tangents of the moving state after `iterations` steps. `loop` is `while_loop`, which uses this."""
    split = len(args) - len(step.outvars)
    if not any(moving[split:]):
        return []
    advance = restrict(step, args, moving, moving[split:])
    pushed, consts = trace(lambda *vector: jax.linearize(advance, *pick(moving, args))[1](*vector), *vector)
    places, outs = pick(moving, range(-len(args), 0)), range(len(pushed.outvars))
    reads = (frozenset(pick(inputs_of(pushed, [i == k for i in outs])[len(consts) :], places)) for k in outs)
    feeds = tuple(put(moving[split:], [frozenset()] * len(step.outvars), reads))
    of = _Jacobian(moving, feeds, loop, checkpoints)
    return _bind(iterations, *args, *vector, step=step, of=of)


@replaying
def _apply(
    iterations: jax.Array, *operands: jax.Array, step: Jaxpr, of: _Jacobian, is_final: bool = True
) -> Arrays:
    args, vector = list(operands[: len(of.moving)]), list(operands[len(of.moving) :])
    loop = partial(of.loop, checkpoints=of.checkpoints)
    if of.transposed:
        return reverse_pass(
            loop, step, of.moving, of.checkpoints, iterations, args, vector, is_final=is_final
        )
    split = len(args) - len(step.outvars)
    count = sum(of.moving[split:])

    def push(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        left, now = carry[0], [*args[:split], go & carry[1], *carry[2:-count]]
        advance = differentiable(partial(run, step), now, of.moving, of.moving[split:])
        tangents = vector[:-count] + carry[-count:]
        _, tangents, state = jax.jvp(advance, pick(of.moving, now), tangents, has_aux=True)
        return left > 1, [left - 1, *state, *tangents]

    return loop(push, iterations > 0, [iterations, *args[split:], *vector[-count:]])[-count:]


def _types(*_: ShapedArray, step: Jaxpr, of: _Jacobian) -> Typing:
    return [each.to_tangent_aval() for each in pick(of.sides()[1], in_types(step))], step.effects


def _transpose(cotangents: Tangents, *operands: object, step: Jaxpr, of: _Jacobian) -> Partial:
    fixed, vector = operands[: 1 + len(of.moving)], operands[1 + len(of.moving) :]
    needed, ins, outs = of.only(nonzero(cotangents))
    if not any(outs):
        return [None] * len(operands)
    given = map(ad.instantiate_zeros, pick(outs, cotangents))
    pulled = _bind(*fixed, *given, step=step, of=replace(needed, transposed=not of.transposed))
    pairs = zip(put(ins, [None] * len(vector), pulled), vector, strict=True)
    return [None] * len(fixed) + [x if ad.is_undefined_primal(operand) else None for x, operand in pairs]


def _prune(used: list[bool], eqn: JaxprEqn) -> Pruned:
    if not any(used):
        return [False] * len(eqn.invars), None
    needed, ins, outs = eqn.params["of"].only(used)
    ins = [True] * (1 + len(needed.moving)) + ins
    params = {**eqn.params, "of": needed}
    return ins, eqn.replace(invars=pick(ins, eqn.invars), outvars=pick(outs, eqn.outvars), params=params)


@replaying
def _batch(lanes: Lanes, operands: Arrays, dims: Dims, *, step: Jaxpr, of: _Jacobian) -> tuple[Arrays, Dims]:
    """The derivative of one wider loop, in which every lane makes the same number of iterations."""
    end, split = 1 + len(of.moving), len(step.invars) - len(step.outvars)
    ins, outs = of.sides()
    ragged, *given = (dim is not None for dim in dims)
    if not (ragged or any(given) or step.effects):
        return _bind(*operands, step=step, of=of), [None] * sum(outs)
    mapped = either(
        given[: end - 1],
        put(ins, [False] * len(ins), given[end - 1 :]),
        [ragged and i >= split for i in range(len(ins))],
        [of.transposed and out for out in outs],  # Each lane has its own cotangent for a shared constant.
    )
    mapped = settle(mapped, lambda mapped: mapped[:split] + reached(step, lanes, mapped))
    each_lane = lanes.map(partial(run, step), mapped, mapped[split:])

    def where_active(*args: jax.Array) -> Arrays:
        active = jnp.any(args[split], axis=tuple(range(1, args[split].ndim)))
        pairs = zip(each_lane(*borrow(active, list(args), mapped)), args[split:], strict=True)
        return [jnp.where(per_lane(active, new), new, old) for new, old in pairs]

    iterations, *rest = lanes.front(operands, dims, [ragged, *mapped, *pick(ins, mapped)])
    wide, consts = trace(where_active if ragged else each_lane, *rest[: len(mapped)])
    of = replace(of, moving=(False,) * len(consts) + of.moving)
    return _bind(jnp.max(iterations, initial=0), *consts, *rest, step=wide, of=of), axes(pick(outs, mapped))


_bind = primitive(
    "autolax_while_derivative",
    _apply,
    _types,
    jvp=partial(differentiate, _apply, is_final=False),
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
)
