"""Edit a jaxpr at every depth, keeping its types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jax.extend import linear_util
from jax.extend.core import DropVar, Jaxpr, JaxprEqn

Edit = Callable[[JaxprEqn], Any]

# JAX does not export these classes.
_HOST_EFFECTS = {"DebugEffect", "OrderedDebugEffect", "IOEffect", "OrderedIOEffect", "ErrorEffect"}


def _on_host(effects: Any) -> set[Any]:
    return {effect for effect in effects if type(effect).__name__ in _HOST_EFFECTS}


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


def rewrite_inside(eqn: JaxprEqn, edit: Edit) -> Any:
    """`eqn` with its own jaxprs rewritten, including those of derivative rules not yet traced."""

    def later(rule: Any) -> Any:
        return linear_util.wrap_init(
            lambda *zeros: rewrite(rule.call_wrapped(*zeros), edit), debug_info=rule.debug_info
        )

    rules = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk")
    return eqn.replace(
        params={k: later(v) if k in rules else rewrite(v, edit) for k, v in eqn.params.items()}
    )


def silence(jaxpr: Jaxpr) -> Jaxpr:
    """`jaxpr` without its prints and other calls to the host, so that running it again is invisible."""

    def edit(eqn: JaxprEqn) -> Any:
        heard = _on_host(eqn.effects)
        if not heard:
            return eqn
        if all(isinstance(out, DropVar) for out in eqn.outvars):
            return None
        if eqn.primitive.name == "io_callback":
            raise ValueError(
                "A loop that uses the result of `io_callback` cannot be differentiated, because the "
                "derivative runs each trip again. Use `jax.pure_callback`, or call it before the loop."
            )
        return rewrite_inside(eqn, edit).replace(effects=eqn.effects - heard)

    silent: Jaxpr = rewrite(jaxpr, edit) if jaxpr.effects else jaxpr
    return silent
