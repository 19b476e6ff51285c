"""Make, run, question and edit jaxprs whose constants are ordinary inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import jax
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr, DropVar, Jaxpr, JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir

Arrays = list[jax.Array]
Mask = tuple[bool, ...]
Edit = Callable[[JaxprEqn], JaxprEqn | None]

# JAX does not export these classes.
_HOST_EFFECTS = {"DebugEffect", "OrderedDebugEffect", "IOEffect", "OrderedIOEffect"}


def trace(fn: Callable[..., Sequence[Any]], *args: Any) -> tuple[Jaxpr, Arrays]:
    """A jaxpr that takes what `fn` closes over and then `args`, and the values it closes over."""
    closed = jax.make_jaxpr(fn)(*args)
    jaxpr = closed.jaxpr
    return jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars]), list(closed.consts)


def run(jaxpr: Jaxpr, *args: Any) -> Arrays:
    return jax.core.eval_jaxpr(jaxpr, [], *args)


def pick(mask: Iterable[bool], values: Iterable[Any]) -> list[Any]:
    return list(compress(values, mask))


def put(mask: Iterable[bool], values: Iterable[Any], picked: Iterable[Any]) -> list[Any]:
    """`values` with the masked ones replaced: the inverse of `pick`."""
    new = iter(picked)
    return [next(new) if chosen else value for chosen, value in zip(mask, values, strict=True)]


def either(*masks: Iterable[bool]) -> Mask:
    return tuple(map(any, zip(*masks, strict=True)))


def settle(mask: Mask, spread: Callable[[Mask], Iterable[bool]]) -> Mask:
    """The least mask that includes `mask` and that `spread` adds nothing to."""
    while (wider := either(mask, spread(mask))) != mask:
        mask = wider
    return mask


def restrict(jaxpr: Jaxpr, args: Sequence[Any], ins: Mask, outs: Mask) -> Callable[..., Arrays]:
    """The jaxpr as a function from its `ins` to its `outs`, with its other inputs taken from `args`."""
    return lambda *picked: pick(outs, run(jaxpr, *put(ins, args, picked)))


def perturbed(jaxpr: Jaxpr, args: Sequence[Any], moving: Mask) -> Mask:
    """Which outputs have a tangent when the `moving` inputs do."""
    found: list[bool] = []

    def probe(*args: Any) -> None:
        def watch(*picked: Any) -> None:
            outs = run(jaxpr, *put(moving, args, picked))
            found.extend(isinstance(x, ad.JVPTracer) and type(x.tangent) is not ad.Zero for x in outs)

        jax.jvp(watch, pick(moving, args), pick(moving, args))

    jax.make_jaxpr(probe)(*args)
    return tuple(found)


def primitive(
    name: str, impl: Any, types: Any, batch: Any, transpose: Any = None, jvp: Any = None
) -> Primitive:
    """A primitive that runs as `impl` does, and by default differentiates as it does too."""

    def through(primals: Any, tangents: Any, **params: Any) -> Any:
        given = [type(x) is not ad.Zero for x in tangents]
        return jax.jvp(
            lambda *xs: impl(*put(given, primals, xs), **params), pick(given, primals), pick(given, tangents)
        )

    new = Primitive(name)
    new.multiple_results = True
    new.def_impl(impl)
    new.def_effectful_abstract_eval(types)
    mlir.register_lowering(new, mlir.lower_fun(impl, multiple_results=True))
    ad.primitive_jvps[new] = jvp or through
    if transpose:
        ad.primitive_transposes[new] = transpose
    batching.fancy_primitive_batchers[new] = batch
    return new


def rewrite(value: Any, edit: Edit) -> Any:
    """A jaxpr, or a tuple holding some, with each equation replaced by `edit`, or dropped for None."""
    if isinstance(value, Jaxpr):
        eqns = [eqn for eqn in map(edit, value.eqns) if eqn is not None]
        before, after = ({effect for eqn in each for effect in eqn.effects} for each in (value.eqns, eqns))
        return value.replace(eqns=eqns, effects=value.effects - (before - after))
    if isinstance(value, ClosedJaxpr):
        return value.replace(jaxpr=rewrite(value.jaxpr, edit))
    return tuple(rewrite(item, edit) for item in value) if type(value) is tuple else value


def rewrite_inside(eqn: JaxprEqn, edit: Edit) -> JaxprEqn:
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

    def edit(eqn: JaxprEqn) -> JaxprEqn | None:
        heard = {effect for effect in eqn.effects if type(effect).__name__ in _HOST_EFFECTS}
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

    silent: Jaxpr = rewrite(jaxpr, edit)
    return silent
