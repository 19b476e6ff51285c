"""Run only the arm that was chosen, and keep shared operands shared under `vmap`.

With a mapped index, `lax.cond` gives each lane its own copy of every operand, which turns one matrix
product into many. Where that could matter the branch is a primitive of ours, which is the same
`cond` until it meets a mapped index. A mapped `lax.cond` cannot be transposed either, so the same goes
for a branch in a `custom_jvp` rule.

Each arm is a jaxpr of all the operands. `owners` names, for each output, the only arm after which
it is read, or None: the residuals of a derivative are such, and need no select.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Var
from jax.interpreters import ad
from jax.interpreters.partial_eval import dce_jaxpr

from autolax._lower.devices import localise
from autolax._lower.edit import prints, silence
from autolax._lower.jaxprs import (
    Partial,
    differentiable,
    examples,
    inputs_of,
    out_types,
    perturbed,
    restrict,
    run,
    run_partly,
    trace,
    unknowns,
)
from autolax._lower.lanes import Lanes, axes, borrow, per_lane, reached
from autolax._lower.masks import either, negate, pick, put
from autolax._lower.opaque_call import opaque_call, split_equation
from autolax._lower.primitives import Dims, Pruned, Tangents, Typing, nonzero, primitive, zero_tangent
from autolax._lower.types import cast, filler, join
from autolax._optimize.arrays import Arrays, detach
from autolax._optimize.target import TARGET

Arm = Callable[[], Arrays]
Jaxprs = tuple[Jaxpr, ...]
Owners = tuple[int | None, ...]

_may_be_transposed = ContextVar("may_be_transposed", default=False)


@contextmanager
def in_call_with(args: Sequence[object]) -> Iterator[None]:
    """Trace a call. JAX does not say whether it is of a `custom_jvp` rule, so that goes by the arguments."""
    pair = [len(arg) for arg in args[-2:] if type(arg) is tuple]
    token = _may_be_transposed.set(_may_be_transposed.get() or (len(pair) == 2 and pair[0] == pair[1]))
    try:
        yield
    finally:
        _may_be_transposed.reset(token)


def conditional(index: jax.Array, arms: Sequence[Arm]) -> Arrays:
    """The outputs of `arms[index]`. `index` is an int32 scalar in range, or a bool if there are two arms."""
    traced = [localise(index, *trace(arm)) for arm in arms]
    arms = [partial(run, jaxpr, *consts) for jaxpr, consts in traced]
    large = any(_is_large(jaxpr, var) for jaxpr, _ in traced for var in jaxpr.invars)
    # Under `vmap` the arms run a second time, silently, which only a print allows.
    if (large or _may_be_transposed.get()) and all(
        jaxpr.effects == prints(jaxpr.effects) for jaxpr, _ in traced
    ):
        return _branch(index, arms)
    return _switch(index, arms)


def _is_large(arm: Jaxpr, operand: Any) -> bool:
    """Would a copy for each lane cost much more than the select of the outputs does anyway?"""
    size = operand.aval.size if isinstance(operand.aval, ShapedArray) else 0
    if isinstance(size, int) and size < TARGET.negligible:
        return False
    multiplied = any(eqn.primitive.name == "dot_general" and operand in eqn.invars for eqn in arm.eqns)
    return multiplied or all(operand.aval.shape != out.shape for out in out_types(arm))


def _switch(index: jax.Array, arms: Sequence[Arm]) -> Arrays:
    outs: Arrays = lax.cond(index, arms[1], arms[0]) if index.dtype == bool else lax.switch(index, arms)
    return outs


def _branch(index: jax.Array, arms: Sequence[Arm], owners: Owners | None = None) -> Arrays:
    traced = [trace(arm) for arm in arms]
    operands = {id(x): x for _, consts in traced for x in consts}

    def widen(jaxpr: Jaxpr, consts: Arrays) -> Any:
        own = dict(zip(map(id, consts), jaxpr.invars, strict=True))
        return jaxpr.replace(invars=[own.get(key) or Var(jax.typeof(x)) for key, x in operands.items()])

    jaxprs = tuple(widen(*each) for each in traced)
    owners = owners or (None,) * len(jaxprs[0].outvars)
    return _bind(index, *operands.values(), arms=jaxprs, owners=owners)


def _apply(index: jax.Array, *operands: jax.Array, arms: Jaxprs, owners: Owners) -> Arrays:
    return _switch(index, [partial(run, arm, *operands) for arm in arms])


def _types(*_: ShapedArray, arms: Jaxprs, owners: Owners) -> Typing:
    return out_types(arms[0]), {effect for arm in arms for effect in arm.effects}


def _jvp(primals: Arrays, tangents: Tangents, *, arms: Jaxprs, owners: Owners) -> tuple[Arrays, Tangents]:
    """One branch for the outputs and each arm's residuals, and a linear one for the tangents."""
    index, *operands = primals
    moving = nonzero(tangents[1:])
    moved = either(*(perturbed(arm, moving) for arm in arms))
    count, linears = len(owners), []

    def linearize(arm: Jaxpr, *operands: jax.Array) -> Arrays:
        advance = differentiable(partial(run, arm), operands, moving, moved)
        _, linear, outs = jax.linearize(advance, *pick(moving, operands), has_aux=True)
        jaxpr, residuals = trace(linear, *pick(moving, tangents[1:]))
        # Operands and constants reach the linear branch directly, not as copies made by this one.
        outer = dict(zip(map(id, operands), primals[1:], strict=True))
        sources = [outer.get(id(x)) if isinstance(x, jax.core.Tracer) else x for x in residuals]
        linears.append((jaxpr, sources))
        return [*outs, *pick((x is None for x in sources), residuals)]

    forwards = [trace(partial(linearize, arm), *operands) for arm in arms]
    saved = [(i, of) for i, (jaxpr, _) in enumerate(forwards) for of in out_types(jaxpr)[count:]]
    savers = tuple(i for i, _ in saved)

    def forward(i: int) -> Arrays:
        outs = run(forwards[i][0], *forwards[i][1], *operands)
        own = iter(outs[count:])
        return outs[:count] + [next(own) if saver == i else filler(of) for saver, of in saved]

    def linear(i: int) -> Arrays:
        jaxpr, sources = linears[i]
        residuals = put((x is None for x in sources), sources, pick((s == i for s in savers), outs[count:]))
        return run(jaxpr, *residuals, *pick(moving, tangents[1:]))

    outs = _branch(index, [partial(forward, i) for i in range(len(arms))], owners + savers)
    pushed = _branch(index, [partial(linear, i) for i in range(len(arms))], tuple(pick(moved, owners)))
    return outs[:count], put(moved, map(zero_tangent, outs[:count]), pushed)


def _transpose(
    cotangents: Tangents, index: jax.Array, *operands: object, arms: Jaxprs, owners: Owners
) -> Partial:
    linear = tuple(map(ad.is_undefined_primal, operands))
    live = nonzero(cotangents)

    def pull(arm: Jaxpr) -> Arrays:
        transposed = jax.linear_transpose(restrict(arm, operands, linear, live), *pick(linear, examples(arm)))
        return list(transposed(pick(live, cotangents)))

    return [None, *put(linear, [None] * len(linear), _branch(index, [partial(pull, arm) for arm in arms]))]


def _split(index: jax.Array | None, *operands: jax.Array | None, arms: Jaxprs, owners: Owners) -> Partial:
    known = negate(either(*(unknowns(arm, tuple(x is None for x in operands)) for arm in arms)))
    if index is None or not any(known):
        return [None] * len(owners)
    outs = _branch(
        index,
        [partial(run_partly, silence(arm), known, *operands) for arm in arms],
        tuple(pick(known, owners)),
    )
    return put(known, [None] * len(owners), outs)


def _batch(lanes: Lanes, values: Arrays, dims: Dims, *, arms: Jaxprs, owners: Owners) -> tuple[Arrays, Dims]:
    ragged, mapped = dims[0] is not None, tuple(dim is not None for dim in dims[1:])
    index, operands = values[0], lanes.front(values[1:], dims[1:], mapped)
    selected = [ragged and owner is None for owner in owners]
    differ = either(selected, *(reached(arm, lanes, mapped) for arm in arms))
    traced = [trace(lanes.map(partial(run, arm), mapped, differ), *operands) for arm in arms]
    # Under explicit sharding, an output that only had to be broadcast may not have its lanes split.
    phis = zip(*(out_types(jaxpr) for jaxpr, _ in traced), strict=True)
    types = [join(phi, phi[0].dtype, phi[0].weak_type) for phi in phis]

    def alike(jaxpr: Jaxpr, *args: jax.Array) -> Arrays:
        return list(map(cast, run(jaxpr, *args), types))

    wide = [partial(alike, jaxpr, *consts) for jaxpr, consts in traced]
    if not ragged:
        return _branch(index, [partial(arm, *operands) for arm in wide], owners), axes(differ)

    def skip() -> Arrays:
        return list(map(filler, types))

    def guarded(taken: jax.Array, arm: Callable[..., Arrays], operands: Arrays) -> Arrays:
        """The arm on all lanes, safe to differentiate. With no lane to borrow from it must not run."""
        jaxpr, consts = trace(arm, *operands)
        if jaxpr.effects:  # These come from a run of their own, or a borrowed lane would have them twice.
            arm(*map(detach, operands))
        arms = [skip, lambda: run(silence(jaxpr), *consts, *borrow(taken, operands, mapped))]
        return _branch(jnp.any(taken), arms, (1,) * len(owners))

    def select(call: Callable[..., Arrays], index: jax.Array, *operands: jax.Array) -> Arrays:
        index = index.astype(jnp.int32)
        outs = call(index == 0, wide[0], operands)
        for i, arm in enumerate(wide[1:], 1):
            taken = index == i
            for k, new in enumerate(call(taken, arm, operands)):
                if owners[k] in (None, i):
                    outs[k] = jnp.where(per_lane(taken, new), new, outs[k]) if selected[k] else new
        return outs

    plain = partial(select, lambda taken, arm, operands: arm(*operands))
    return opaque_call(partial(select, guarded), index, *operands, shortcut=plain), axes(differ)


def _prune(used: list[bool], eqn: JaxprEqn) -> Pruned:
    arms, owners = eqn.params["arms"], eqn.params["owners"]
    read = either(*(inputs_of(arm, used) for arm in arms))
    arms = tuple(dce_jaxpr(arm, used, read)[0] for arm in arms)
    params = {"arms": arms, "owners": tuple(pick(used, owners))}
    needed = any(used) or bool(eqn.effects)
    ins = [needed, *read]
    pruned = eqn.replace(invars=pick(ins, eqn.invars), outvars=pick(used, eqn.outvars), params=params)
    return ins, pruned if needed else None


_bind = primitive(
    "autolax_cond",
    _apply,
    _types,
    jvp=_jvp,
    transpose=_transpose,
    batch=_batch,
    prune=_prune,
    split=_split,
    split_equation=split_equation,
)
