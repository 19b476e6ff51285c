"""Evaluate a jaxpr equation by equation, and open the calls in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

from autolax._optimize.arrays import Arrays
from autolax._optimize.cost import platform_variants
from autolax._optimize.graph import types_of
from autolax._tracing import jaxpr_of

Apply = Callable[[JaxprEqn, Arrays], Arrays]
CALLS = frozenset("jit closed_call eval_jaxpr custom_jvp_call custom_vjp_call remat2 checkpoint".split())


def bind(eqn: JaxprEqn, args: Arrays) -> Arrays:
    out = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(eqn.params))
    return list(out) if eqn.primitive.multiple_results else [out]


def evaluate(
    closed: Any, args: Sequence[Any], apply: Apply, eqns: Iterable[JaxprEqn] | None = None
) -> Arrays:
    """Run a jaxpr, open or closed, with `apply` for each equation. `eqns` has them in another order."""
    jaxpr = getattr(closed, "jaxpr", closed)
    env = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*getattr(closed, "consts", ()), *args), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, Literal) else env[atom]

    for eqn in jaxpr.eqns if eqns is None else eqns:
        names = source_info_util.current_name_stack() + eqn.source_info.name_stack
        with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
            env.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def inline(eqn: JaxprEqn, args: Arrays, apply: Apply) -> Arrays | None:
    """Run what a call stands for on a CPU, and lose its rules for derivatives. None if `eqn` is no call."""
    name = eqn.primitive.name
    if variants := platform_variants(eqn):
        choices = zip(variants, eqn.params["branches_platforms"], strict=True)
        return evaluate(next(x for x, on in choices if on is None or "cpu" in on), args[1:], apply)
    if name in CALLS:
        return evaluate(eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], args, apply)
    if name in ("autolax_cond", "autolax_opaque_call") or (name == "autolax_wide_call" and eqn.params["x64"]):
        return evaluate(
            jaxpr_of(partial(eqn.primitive.impl, **eqn.params), *types_of(eqn.invars)), args, apply
        )
    return None
