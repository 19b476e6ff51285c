"""Run only the arm that was chosen, and keep shared operands shared under `vmap`.

With a mapped index, `lax.cond` gives each lane its own copy of every operand, which turns one matrix
product into many. Where that could matter the branch is a primitive of ours, which is the same
`cond` until it meets a mapped index.

Each arm is a jaxpr of all the operands. `owners` names, for each output, the only arm after which
it is read, or None: the residuals of a derivative are such, and need no select.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr, Var
from jax.interpreters import ad

from autolax._lower.devices import localise
from autolax._lower.jaxprs import Arrays, either, perturbed, pick, primitive, put, restrict, run, trace
from autolax._lower.lanes import Lanes, axes, borrow, per_lane
from autolax._lower.types import filler

Arm = Callable[[], Arrays]
Owners = tuple[int | None, ...]

_LARGE = 64  # Elements. A copy for each lane of anything smaller costs little.


def conditional(index: jax.Array, arms: Sequence[Arm]) -> Arrays:
    """The outputs of `arms[index]`. `index` is an int32 scalar in range, or a bool if there are two arms."""
    traced = [localise(index, *trace(arm)) for arm in arms]
    arms = [partial(run, jaxpr, *consts) for jaxpr, consts in traced]
    # An operand shaped like an output costs no more to copy than the output does to select.
    shapes = {var.aval.shape for var in traced[0][0].outvars}
    sizes = [x.size for _, consts in traced for x in consts if x.shape not in shapes]
    large = any(not isinstance(size, int) or size >= _LARGE for size in sizes)
    # An idle lane would repeat the effects of the lane that it borrows from.
    if large and not any(jaxpr.effects for jaxpr, _ in traced):
        return _bind(index, arms)
    return _switch(index, arms)


def _switch(index: jax.Array, arms: Sequence[Arm]) -> Arrays:
    outs: Arrays = lax.cond(index, arms[1], arms[0]) if index.dtype == bool else lax.switch(index, arms)
    return outs


def _bind(index: jax.Array, arms: Sequence[Arm], owners: Owners | None = None) -> Arrays:
    traced = [trace(arm) for arm in arms]
    operands = {id(x): x for _, consts in traced for x in consts}

    def widen(jaxpr: Jaxpr, consts: Arrays) -> Jaxpr:
        own = dict(zip(map(id, consts), jaxpr.invars, strict=True))
        return jaxpr.replace(invars=[own.get(key) or Var(jax.typeof(x)) for key, x in operands.items()])

    jaxprs = tuple(widen(*each) for each in traced)
    owners = owners or (None,) * len(jaxprs[0].outvars)
    outs: Arrays = _conditional_p.bind(index, *operands.values(), arms=jaxprs, owners=owners)
    return outs


def _apply(index: jax.Array, *operands: jax.Array, arms: tuple[Jaxpr, ...], owners: Owners) -> Arrays:
    return _switch(index, [partial(run, arm, *operands) for arm in arms])


def _types(*_: Any, arms: tuple[Jaxpr, ...], owners: Owners) -> Any:
    return [var.aval for var in arms[0].outvars], {effect for arm in arms for effect in arm.effects}


def _jvp(primals: Any, tangents: Any, *, arms: tuple[Jaxpr, ...], owners: Owners) -> Any:
    """One branch for the outputs and each arm's residuals, and a linear one for the tangents."""
    index, *operands = primals
    moving = tuple(type(x) is not ad.Zero for x in tangents[1:])
    moved = either(*(perturbed(arm, operands, moving) for arm in arms))
    count, linears = len(owners), []

    def linearize(arm: Jaxpr, *operands: jax.Array) -> Arrays:
        def advance(*picked: jax.Array) -> tuple[Arrays, Arrays]:
            outs = run(arm, *put(moving, operands, picked))
            return pick(moved, outs), outs

        _, linear, outs = jax.linearize(advance, *pick(moving, operands), has_aux=True)
        jaxpr, residuals = trace(linear, *pick(moving, tangents[1:]))
        # Operands and constants reach the linear branch directly, not as copies made by this one.
        at = {id(x): i for i, x in enumerate(operands)}
        sources = [
            primals[1 + at[id(x)]] if id(x) in at else None if isinstance(x, jax.core.Tracer) else x
            for x in residuals
        ]
        linears.append((jaxpr, sources))
        return [*outs, *pick((x is None for x in sources), residuals)]

    forwards = [trace(partial(linearize, arm), *operands) for arm in arms]
    saved = [(i, var.aval) for i, (jaxpr, _) in enumerate(forwards) for var in jaxpr.outvars[count:]]
    savers = tuple(i for i, _ in saved)

    def forward(i: int) -> Arrays:
        outs = run(forwards[i][0], *forwards[i][1], *operands)
        own = iter(outs[count:])
        return outs[:count] + [next(own) if saver == i else filler(of) for saver, of in saved]

    def linear(i: int) -> Arrays:
        jaxpr, sources = linears[i]
        residuals = put((x is None for x in sources), sources, pick((s == i for s in savers), outs[count:]))
        return run(jaxpr, *residuals, *pick(moving, tangents[1:]))

    outs = _bind(index, [partial(forward, i) for i in range(len(arms))], owners + savers)
    pushed = _bind(index, [partial(linear, i) for i in range(len(arms))], tuple(pick(moved, owners)))
    return outs[:count], put(moved, [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in outs[:count]], pushed)


def _transpose(cotangents: Any, index: Any, *operands: Any, arms: tuple[Jaxpr, ...], owners: Owners) -> Any:
    linear = [ad.is_undefined_primal(x) for x in operands]
    live = [type(x) is not ad.Zero for x in cotangents]

    def pull(arm: Jaxpr) -> Arrays:
        examples = [filler(x.aval) for x in pick(linear, operands)]
        return list(
            jax.linear_transpose(restrict(arm, operands, linear, live), *examples)(pick(live, cotangents))
        )

    return [None, *put(linear, [None] * len(linear), _bind(index, [partial(pull, arm) for arm in arms]))]


def _batch(axis: Any, values: Any, dims: Any, *, arms: tuple[Jaxpr, ...], owners: Owners) -> Any:
    lanes, (index, *operands), (ragged, *mapped) = Lanes(axis), values, (dim is not None for dim in dims)
    operands = lanes.front(operands, dims[1:], mapped)
    reached = either(*(lanes.reached(arm, operands, mapped) for arm in arms))
    reached = either(reached, [ragged and owner is None for owner in owners])
    wide = [lanes.map(partial(run, arm), mapped, reached) for arm in arms]
    if not ragged:
        return _bind(index, [partial(arm, *operands) for arm in wide], owners), axes(reached)

    def where_taken(i: int) -> Arrays:
        """Each arm runs on all the lanes, unless none takes it."""
        taken = index == i
        jaxpr, consts = trace(lambda: wide[i](*borrow(taken, operands, mapped)))
        skip = lambda: [filler(var.aval) for var in jaxpr.outvars]  # noqa: E731
        return _bind(jnp.any(taken), [skip, partial(run, jaxpr, *consts)], (1,) * len(owners))

    def choose(owner: int | None, *cases: jax.Array) -> jax.Array:
        if owner is not None:
            return cases[owner]
        chosen = cases[0]
        for i, case in enumerate(cases[1:], 1):
            chosen = jnp.where(per_lane(index == i, case), case, chosen)
        return chosen

    return list(map(choose, owners, *map(where_taken, range(len(arms))))), axes(reached)


_conditional_p = primitive("autolax_cond", _apply, _types, _batch, _transpose, _jvp)
