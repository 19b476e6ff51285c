"""Evaluate a jaxpr equation by equation, and open the calls in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from jax import lax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

from autolax._lower.jaxprs import scan_operands
from autolax._optimize.accesses import slice_at, update_at
from autolax._optimize.arrays import Arrays
from autolax._optimize.cost import platform_variants
from autolax._optimize.graph import types_of
from autolax._tracing import jaxpr_of

Apply = Callable[[JaxprEqn, Arrays], Arrays]
CALLS = frozenset("jit closed_call eval_jaxpr custom_jvp_call custom_vjp_call remat2 checkpoint".split())


def bind(eqn: JaxprEqn, args: Arrays) -> Arrays:
    out = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def in_context(eqn: JaxprEqn, args: Arrays, apply: Apply = bind) -> Arrays:
    """Run an equation under the user's source line."""
    names = source_info_util.current_name_stack() + eqn.source_info.name_stack
    with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
        return apply(eqn, args)


def evaluate(
    closed: Any, args: Sequence[Any], apply: Apply, eqns: Iterable[JaxprEqn] | None = None
) -> Arrays:
    """Run a jaxpr, open or closed, with `apply` for each equation. `eqns` has them in another order."""
    jaxpr = getattr(closed, "jaxpr", closed)
    env = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *args), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else env[atom]

    for eqn in jaxpr.eqns if eqns is None else eqns:
        env.update(zip(eqn.outvars, in_context(eqn, list(map(read, eqn.invars)), apply), strict=True))
    return list(map(read, jaxpr.outvars))


def inline(eqn: JaxprEqn, args: Arrays, apply: Apply) -> Arrays | None:
    """Run what a call stands for on a CPU, and lose its rules for derivatives. None if `eqn` is no call."""
    name = eqn.primitive.name
    if variants := platform_variants(eqn):
        choices = zip(variants, eqn.params["branches_platforms"], strict=True)
        return evaluate(next(x for x, on in choices if on is None or "cpu" in on), args[1:], apply)
    if name in CALLS:
        return evaluate(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], args, apply)
    if name in ("autolax_cond", "autolax_opaque_call") or (
        name == "autolax_wide_call" and eqn.params["mode"].x64
    ):
        return evaluate(
            jaxpr_of(partial(eqn.primitive.impl, **eqn.params), *types_of(eqn.invars)), args, apply
        )
    return None


def flattened(eqn: JaxprEqn, args: Arrays, wanted: Callable[[JaxprEqn], bool] = lambda _: True) -> Arrays:
    """Run an equation with its calls opened and its loops as `while`, at every depth at which that is `wanted`."""
    name, params, apply = eqn.primitive.name, eqn.params, partial(flattened, wanted=wanted)
    run = partial(evaluate, apply=apply)
    if not wanted(eqn):
        return bind(eqn, args)
    if (outs := inline(eqn, args, apply)) is not None:
        return outs
    if name == "cond":
        return list(lax.switch(args[0], [partial(run, arm, args[1:]) for arm in params["branches"]]))
    if name == "scan" and params["length"] and (params["unroll"] == 1 or eqn.effects):
        return _scan_as_while(params, args, run)
    if (
        name != "while" or params["cond_jaxpr"].out_avals[0].shape
    ):  # `vmap` has given it a test for each lane.
        return bind(eqn, args)
    test, body, state = parts_of_while(params, args, run)
    if all(of.size == 1 for each in params["cond_jaxpr"].eqns for of in types_of(each.invars)):
        return list(lax.while_loop(test, body, state))
    # A test that reads an array moves to the end of the body, so that all accesses are in one jaxpr.
    _, state = lax.while_loop(lambda x: x[0], lambda x: (test(new := body(x[1])), new), (test(state), state))
    return list(state)


def parts_of_while(params: dict[str, Any], args: Arrays, run: Callable[..., Any]) -> tuple[Any, Any, Arrays]:
    """The test and the body, as functions of the state, and the first state."""
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    return (
        lambda state: run(params["cond_jaxpr"], [*args[:first], *state])[0],
        lambda state: run(params["body_jaxpr"], [*args[first:second], *state]),
        args[second:],
    )


def _scan_as_while(params: dict[str, Any], args: Arrays, run: Callable[..., Arrays]) -> Arrays:
    (fixed, count), length = scan_operands(params), params["length"]
    consts, first, xs = args[:fixed], args[fixed : fixed + count], args[fixed + count :]

    def body(state: Any) -> Any:
        n, carry, ys = state
        i = length - 1 - n if params["reverse"] else n
        corners = [[i, *[i.dtype.type(0)] * (x.ndim - 1)] for x in (*xs, *ys)]
        rows = [slice_at(x, at, (1, *x.shape[1:])) for x, at in zip(xs, corners, strict=False)]
        outs = run(params["jaxpr"], [*consts, *carry, *(lax.squeeze(row, [0]) for row in rows)])
        stores = zip(ys, outs[count:], corners[len(xs) :], strict=True)
        return n + 1, outs[:count], [update_at(y, lax.expand_dims(row, [0]), *at) for y, row, at in stores]

    blank = [lax.empty((length, *of.shape), of.dtype) for of in params["jaxpr"].out_avals[count:]]
    zero = np.int32(0) if length < 2**31 else np.int64(0)
    _, last, ys = lax.while_loop(lambda state: state[0] < length, body, (zero, first, blank))
    return [*last, *ys]
