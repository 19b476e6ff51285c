"""A call with a say in how it is compiled, split into known and unknown parts, and transposed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.extend.core import Var
from jax.interpreters import ad

from autolax._lower.edit import has_checks, silence_equation
from autolax._lower.jaxprs import (
    Arrays,
    evaluate_partly,
    in_types,
    negate,
    out_types,
    pick,
    put,
    restrict,
    run,
    trace,
)
from autolax._lower.lanes import Lanes, axes, reached
from autolax._lower.primitives import BODY, CHECKIFY_OPENS, differentiate, primitive
from autolax._lower.types import filler

Function = Callable[..., list[Any]]


def opaque_call(
    fn: Function, *args: Any, shortcut: Function | None = None, split: Function | None = None
) -> Arrays:
    """`fn(*args)`. None of the functions may close over a tracer.

    If the call is not differentiated, `shortcut`, which has the same values, runs instead. `split` is
    as for `primitive`; without it, partial evaluation opens the call.
    """
    jaxpr, consts = trace(fn, *args)
    if has_checks(jaxpr) and not CHECKIFY_OPENS:
        return run(jaxpr, *consts, *args)
    skip = len(consts)

    def padded(fn: Function | None) -> Function | None:
        return fn and (lambda *operands: fn(*operands[skip:]))

    return _bind(*consts, *args, **{BODY: jaxpr}, shortcut=padded(shortcut), split=padded(split))


def _transpose(cotangents: Any, *args: Any, **params: Any) -> Any:
    """A linear function is its own derivative, and a loop has a reverse mode but no transpose."""
    linear = tuple(map(ad.is_undefined_primal, args))
    live = tuple(type(x) is not ad.Zero for x in cotangents)
    zeros = map(filler, pick(linear, in_types(params[BODY])))
    pull = jax.vjp(restrict(params[BODY], args, linear, live), *zeros)[1]
    return put(linear, [None] * len(args), pull(pick(live, cotangents)))


def _batch(axis: Any, args: Any, dims: Any, **functions: Any) -> Any:
    body = functions.pop(BODY)
    lanes, mapped = Lanes(axis), tuple(dim is not None for dim in dims)
    outs = reached(body, lanes, mapped)
    wide = lanes.map(partial(run, body), mapped, outs)
    functions = {name: fn and lanes.map(fn, mapped, outs) for name, fn in functions.items()}
    return opaque_call(wide, *lanes.front(args, dims, mapped), **functions), axes(outs)


def split_equation(_policy: Any, unknown: Any, saved: Any, eqn: Any) -> Any:
    """Split an equation for `jax.checkpoint`: its known outputs now, and all of it again later."""
    types = [var.aval for var in eqn.invars]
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
