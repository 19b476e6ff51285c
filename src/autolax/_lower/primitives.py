"""Define primitives whose meaning is a function or a jaxpr."""

from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import JaxprEqn, Primitive, set_current_trace
from jax.interpreters import ad, batching, mlir, partial_eval

from autolax._lower.jaxprs import Partial, has_tangent, run
from autolax._lower.lanes import Lanes
from autolax._lower.masks import Mask, pick, put
from autolax._optimize.arrays import Arrays
from autolax._optimize.target import TARGET

#: The parameter that holds the jaxpr which a primitive stands for.
BODY = "call_jaxpr" if TARGET.checkify_opens_calls else "body"

Tangents = Sequence[jax.Array | ad.Zero]
#: The axis along which each operand or result is mapped, if it is.
Dims = Sequence[int | None]
Typing = tuple[Sequence[ShapedArray], Set[object]]
Pruned = tuple[list[bool], JaxprEqn | None]


class Call(Primitive):
    multiple_results = True

    def opened(self, checked: Callable[..., Arrays], *args: Any, **params: Any) -> Arrays:
        """Run the checked version of the body, which `checkify` hands back."""
        return checked(*args)

    def is_high(self, *_: Any, **params: Any) -> bool:
        """JAX need not expand what is in the body, such as `searchsorted`: that happens when the body is lowered."""
        return False

    def bind(self, *args: Any, subfuns: Any = (), **params: Any) -> Any:
        if subfuns:
            return self.opened(subfuns[0].call_wrapped, *args, **params)
        bind: Any = super().bind
        if not jax.config.jax_debug_key_reuse:
            return bind(*args, **params)
        # That check takes a primitive that it does not know to use up every key, going in or out.
        return list(map(_fresh, bind(*map(_fresh, args), **params)))


def _fresh(x: jax.Array) -> jax.Array:
    return jax.random.clone(x) if jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key) else x


def primitive(
    name: str,
    impl: Callable[..., Partial],
    types: Callable[..., Typing],
    *,
    jvp: Callable[..., tuple[Arrays, Tangents]],
    transpose: Callable[..., Partial],
    batch: Callable[..., tuple[Arrays, Dims]],
    prune: Callable[[list[bool], JaxprEqn], Pruned] | None = None,
    split: Callable[..., Partial] | None = None,
    split_equation: Callable[..., Any] | None = None,
) -> Callable[..., Arrays]:
    """Define a primitive that runs as `impl` does but transforms by its own rules, and give its `bind`.

    `split(*operands, **params)` is handed None for the operands that are not known yet, such as tangents.
    It gives the outputs that need none of them and None for the rest. It must have no effects, since
    `scan` moves what is known out of its body. Or it gives `NotImplemented`, to have the equations of
    its `BODY` split instead. `split_equation` is `opaque_call.split_equation`, which `jax.checkpoint` needs.
    """
    new: Any = Call(name)
    new.def_impl(impl)
    new.def_effectful_abstract_eval(types)
    mlir.register_lowering(new, mlir.lower_fun(impl, multiple_results=True))
    ad.primitive_jvps[new] = jvp
    ad.primitive_transposes[new] = transpose
    batching.fancy_primitive_batchers[new] = lambda axis, *args, **params: batch(Lanes(axis), *args, **params)
    if prune:  # The arguments between the first and the last differ between versions of JAX.
        partial_eval.dce_rules[new] = lambda used, *rest: prune(used, rest[-1])
    if split and split_equation:
        partial_eval.custom_partial_eval_rules[new] = partial(_split, new, split)
        partial_eval.partial_eval_jaxpr_custom_rules[new] = split_equation
    return new.bind  # type: ignore[no-any-return]


def _split(
    of: Primitive, split: Callable[..., Partial], staging: Any, /, *tracers: Any, **params: Any
) -> Any:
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


def differentiate(
    fn: Callable[..., Arrays], primals: Arrays, tangents: Tangents, **params: object
) -> tuple[Arrays, Tangents]:
    """The JVP rule of a primitive that means `fn`."""
    given = nonzero(tangents)
    moved: list[bool] = []

    def probe(*picked: jax.Array) -> tuple[Arrays, Arrays]:
        outs = fn(*put(given, primals, picked), **params)
        moved.extend(map(has_tangent, outs))
        return pick(moved, outs), outs

    _, pushed, outs = jax.jvp(probe, pick(given, primals), pick(given, tangents), has_aux=True)
    return outs, put(moved, map(zero_tangent, outs), pushed)


def nonzero(tangents: Tangents) -> Mask:
    return tuple(not isinstance(x, (ad.Zero, SymbolicZero)) for x in tangents)


def zero_tangent(x: jax.Array) -> ad.Zero:
    return ad.Zero(jax.typeof(x).to_tangent_aval())
