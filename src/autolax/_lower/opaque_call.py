"""A call that JAX does not look into, so that we decide how it is compiled, partly evaluated and transposed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var
from jax.interpreters import ad

from autolax._lower.edit import has_checks, silence_equation
from autolax._lower.jaxprs import Partial, evaluate_partly, in_types, out_types, restrict, run, trace
from autolax._lower.lanes import Lanes, axes, reached
from autolax._lower.masks import Mask, negate, pick, put
from autolax._lower.primitives import BODY, Dims, Tangents, differentiate, nonzero, primitive
from autolax._lower.types import filler
from autolax._optimize.arrays import Arrays
from autolax._optimize.graph import types_of
from autolax._optimize.target import TARGET

Function = Callable[..., Partial]


def opaque_call(
    fn: Function, *args: jax.Array, shortcut: Function | None = None, split: Function | None = None
) -> Arrays:
    """`fn(*args)`. None of the functions may close over a tracer.

    If the call is not differentiated, `shortcut`, which has the same values, runs instead. `split` is
    as for `primitive`; without it, partial evaluation opens the call.
    """
    jaxpr, consts = trace(fn, *args)
    if has_checks(jaxpr) and not TARGET.checkify_opens_calls:
        return run(jaxpr, *consts, *args)
    skip = len(consts)

    def padded(fn: Function | None) -> Function | None:
        return fn and (lambda *operands: fn(*operands[skip:]))

    return _bind(*consts, *args, **{BODY: jaxpr}, shortcut=padded(shortcut), split=padded(split))


def _transpose(cotangents: Tangents, *args: object, **params: Jaxpr) -> Partial:
    """A linear function is its own derivative, and a loop has a reverse mode but no transpose."""
    linear = tuple(map(ad.is_undefined_primal, args))
    live = nonzero(cotangents)
    zeros = map(filler, pick(linear, in_types(params[BODY])))
    pull = jax.vjp(restrict(params[BODY], args, linear, live), *zeros)[1]
    return put(linear, [None] * len(args), pull(pick(live, cotangents)))


def _batch(lanes: Lanes, args: Arrays, dims: Dims, **functions: Any) -> tuple[Arrays, Dims]:
    body = functions.pop(BODY)
    mapped = tuple(dim is not None for dim in dims)
    outs = reached(body, lanes, mapped)
    wide = lanes.map(partial(run, body), mapped, outs)
    functions = {name: fn and lanes.map(fn, mapped, outs) for name, fn in functions.items()}
    return opaque_call(wide, *lanes.front(args, dims, mapped), **functions), axes(outs)


def split_equation(_policy: object, unknown: Mask, saved: Mask, eqn: JaxprEqn) -> tuple[object, ...]:
    """Split an equation for `jax.checkpoint`: its known outputs now, and all of it again later."""
    types = types_of(eqn.invars)
    found: list[bool] = []

    def known(*picked: jax.Array) -> Arrays:
        args = put(negate(unknown), [None] * len(types), picked)
        outs = evaluate_partly(partial(eqn.primitive.bind, **eqn.params), types, args)
        found.extend(x is not None for x in outs)
        return pick(found, outs)

    traced = trace(partial(opaque_call, known), *pick(negate(unknown), types))[0]
    (now,) = (each for each in traced.eqns if BODY in each.params)
    now = now.replace(invars=pick(negate(unknown), eqn.invars), outvars=pick(found, eqn.outvars))
    needed = [var for var in pick(negate(saved), eqn.invars) if isinstance(var, Var)]
    later = silence_equation(eqn) if now.effects else eqn
    return now if any(found) or now.effects else None, later, list(negate(found)), [True] * len(found), needed


_bind = primitive(
    "autolax_opaque_call",
    lambda *args, shortcut, **params: shortcut(*args) if shortcut else run(params[BODY], *args),
    lambda *args, **params: (out_types(params[BODY]), params[BODY].effects),
    jvp=lambda args, tangents, **params: differentiate(partial(run, params[BODY]), args, tangents),
    transpose=_transpose,
    batch=_batch,
    split=lambda *args, split, **_: split(*args) if split else NotImplemented,
    split_equation=split_equation,
)
