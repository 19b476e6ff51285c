"""Define primitives whose meaning is a function or a jaxpr."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive, set_current_trace
from jax.interpreters import ad, batching, mlir, partial_eval

from autolax._lower.jaxprs import Arrays, has_tangent, pick, put, run

#: Before JAX 0.12.2, `checkify` opens any primitive with a parameter `call_jaxpr`. Since then it refuses one.
CHECKIFY_OPENS = jax.__version_info__ < (0, 12, 2)
#: The parameter that holds the jaxpr which a primitive stands for.
BODY = "call_jaxpr" if CHECKIFY_OPENS else "body"


class _Primitive(Primitive):
    multiple_results = True

    def bind(self, *args: Any, subfuns: Any = (), **params: Any) -> Any:
        if subfuns:  # `checkify` hands back a checked version of the body.
            return subfuns[0].call_wrapped(*args)
        bind: Any = super().bind
        if not jax.config.jax_debug_key_reuse:
            return bind(*args, **params)
        # That check takes a primitive that it does not know to use up every key, going in or out.
        return list(map(_fresh, bind(*map(_fresh, args), **params)))


def _fresh(x: Any) -> Any:
    return jax.random.clone(x) if jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key) else x


def primitive(
    name: str,
    impl: Any,
    types: Any,
    *,
    jvp: Any,
    transpose: Any,
    batch: Any,
    prune: Any = None,
    split: Any = None,
    split_equation: Any = None,
) -> Callable[..., Arrays]:
    """Define a primitive that runs as `impl` does but transforms by its own rules, and give its `bind`.

    `split(*operands, **params)` is handed None for the operands that are not known yet, such as tangents.
    It gives the outputs that need none of them and None for the rest. It must have no effects, since
    `scan` moves what is known out of its body. Or it gives `NotImplemented`, to have the equations of
    its `BODY` split instead. `split_equation` is `opaque_call.split_equation`, which `jax.checkpoint` needs.
    """
    new: Any = _Primitive(name)
    new.def_impl(impl)
    new.def_effectful_abstract_eval(types)
    mlir.register_lowering(new, mlir.lower_fun(impl, multiple_results=True))
    ad.primitive_jvps[new] = jvp
    ad.primitive_transposes[new] = transpose
    batching.fancy_primitive_batchers[new] = batch
    if prune:  # The arguments between the first and the last differ between versions of JAX.
        partial_eval.dce_rules[new] = lambda used, *rest: prune(used, rest[-1])
    if split:
        partial_eval.custom_partial_eval_rules[new] = partial(_split, new, split)
        partial_eval.partial_eval_jaxpr_custom_rules[new] = split_equation
    return new.bind  # type: ignore[no-any-return]


def _split(of: Primitive, split: Any, staging: Any, /, *tracers: Any, **params: Any) -> Any:
    """The known outputs now. For the rest, the whole equation runs later, as `lax.while_loop` has it."""
    args = [tracer.pval.get_known() for tracer in tracers]
    if all(x is not None for x in args):
        return staging.default_process_primitive(of, tracers, params)
    outs = split(*args, **params)
    if outs is NotImplemented:
        with set_current_trace(staging):
            return run(params[BODY], *tracers)
    later = staging.default_process_primitive(of, tracers, params)
    return [staged if now is None else now for now, staged in zip(outs, later, strict=True)]


def differentiate(fn: Callable[..., Arrays], primals: Any, tangents: Any, **params: Any) -> Any:
    """The JVP rule of a primitive that means `fn`."""
    given = [type(x) is not ad.Zero for x in tangents]
    moved: list[bool] = []

    def probe(*picked: jax.Array) -> tuple[Arrays, Arrays]:
        outs = fn(*put(given, primals, picked), **params)
        moved.extend(map(has_tangent, outs))
        return pick(moved, outs), outs

    _, pushed, outs = jax.jvp(probe, pick(given, primals), pick(given, tangents), has_aux=True)
    return outs, put(moved, map(zero_tangent, outs), pushed)


def zero_tangent(x: jax.Array) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())
