"""Edit a jaxpr at every depth, keeping its types."""

from collections.abc import Callable, Set
from functools import cache, partial
from typing import Any

import jax
from jax.experimental import checkify, io_callback
from jax.extend import linear_util
from jax.extend.core import DropVar, Jaxpr, JaxprEqn, jaxpr_as_fun

from autolax._tracing import jaxpr_of

Edit = Callable[[JaxprEqn], JaxprEqn | None]

_STAGERS: dict[str, Callable[[jax.Array, bool], object]] = {
    "print": lambda flag, ordered: jax.debug.callback(print, flag, ordered=ordered),
    "io": lambda flag, ordered: io_callback(print, None, flag, ordered=ordered),
    "check": lambda flag, _: checkify.check(flag, ""),
    "ref": lambda flag, _: jax.new_ref(flag)[...],
}


@cache
def _effect_classes(*kinds: str) -> tuple[type, ...]:
    """JAX does not export these classes, so they are read off a jaxpr that has such effects.

    Each effect takes a traced operand. Under `jax.ensure_compile_time_eval` it would otherwise run, and not be staged.
    """
    staged = jaxpr_of(
        lambda x: [_STAGERS[kind](x, ordered) for kind in kinds for ordered in (False, True)], True
    )
    return tuple(map(type, staged.effects))


@cache
def print_effects(ordered: bool) -> Any:
    return jaxpr_of(lambda x: _STAGERS["print"](x, ordered), True).effects


def prints(effects: Set[object]) -> set[object]:
    return {effect for effect in effects if isinstance(effect, _effect_classes("print"))}


def has_checks(code: Jaxpr | JaxprEqn) -> bool:
    return any(isinstance(effect, _effect_classes("check")) for effect in code.effects)


def outer_effects(jaxpr: Jaxpr) -> set[Any]:
    """Its effects, but for that of making a `Ref` of its own, which lowering removes."""
    return {effect for effect in jaxpr.effects if not isinstance(effect, _effect_classes("ref"))}


def _on_host(effects: Set[object]) -> set[object]:
    return {effect for effect in effects if isinstance(effect, _effect_classes("print", "io", "check"))}


def rewrite(value: Any, edit: Edit) -> Any:
    """A jaxpr, or a tuple holding some, with each equation replaced by `edit`, or dropped for None."""
    if isinstance(value, Jaxpr):
        eqns = [eqn for eqn in map(edit, value.eqns) if eqn is not None]
        # Each arm of a `cond` may declare the host effects of all the arms.
        left = {effect for eqn in eqns for effect in eqn.effects}
        return value.replace(eqns=eqns, effects=value.effects - (_on_host(value.effects) - left))
    if isinstance(getattr(value, "jaxpr", None), Jaxpr):  # Closed, which is a class of its own in JAX 0.10.
        return value.replace(jaxpr=rewrite(value.jaxpr, edit))
    return tuple(rewrite(item, edit) for item in value) if type(value) is tuple else value


def rewrite_params(params: dict[str, Any], edit: Edit) -> dict[str, Any]:
    """An equation's parameters with their jaxprs rewritten, including those that are not yet traced."""

    def rewritten(name: str, value: Any) -> Any:
        if name in ("jvp_jaxpr_fun", "fwd_jaxpr_thunk"):  # Of `custom_jvp` and `custom_vjp`.
            return linear_util.wrap_init(
                lambda *zeros: rewrite(value.call_wrapped(*zeros), edit), debug_info=value.debug_info
            )
        if name in ("shortcut", "split") and callable(value):  # Of `opaque_call`.
            return partial(_call_rewritten, value, edit)
        return rewrite(value, edit)

    return {name: rewritten(name, value) for name, value in params.items()}


def _call_rewritten(fn: Callable[..., object], edit: Edit, *args: object) -> object:
    closed, shapes = jax.make_jaxpr(fn, return_shape=True)(*args)
    outs = jaxpr_as_fun(rewrite(closed, edit))(*jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), outs)


def silence_equation(eqn: JaxprEqn) -> Any:
    heard = _on_host(eqn.effects)
    if not heard:
        return eqn
    if all(isinstance(out, DropVar) for out in eqn.outvars):
        return None
    if eqn.primitive.name == "io_callback":
        raise ValueError(
            "A loop that uses the result of `io_callback` cannot be differentiated, because the "
            "derivative runs each iteration again. Use `jax.pure_callback`, or call it before the loop."
        )
    return eqn.replace(params=rewrite_params(eqn.params, silence_equation), effects=eqn.effects - heard)


def silence(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr` without its prints and other calls to the host, so that running it again is invisible."""
    silent: Jaxpr = rewrite(jaxpr, silence_equation) if _on_host(jaxpr.effects) else jaxpr
    return silent
