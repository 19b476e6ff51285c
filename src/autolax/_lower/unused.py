"""Reverse mode for a value that may go unused.

Eagerly no cotangent reaches such a value. Compiled, it gets one of zero, and zero times a slope that is not
finite is NaN. So its tangent passes two gates, on its way into the computation and out of it. Both are the
identity. Transposed, the second tells the first whether the cotangent was zero, through one more linear value.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.interpreters import ad

from autolax._lower.jaxprs import Arrays, pick, put
from autolax._lower.lanes import Lanes, axes
from autolax._lower.primitives import differentiate, primitive
from autolax._lower.types import cast, filler


def maybe_unused(
    value: jax.Array, function: Callable[..., jax.Array], args: Sequence[jax.Array], gated: Sequence[bool]
) -> jax.Array:
    """`value`, which is `function(*args)`. Where it is not used, the `gated` arguments get no NaN from it."""

    @jax.custom_jvp
    def same(value: jax.Array, *args: jax.Array) -> jax.Array:
        return value

    def rule(primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
        value, *args = primals
        moving = [type(x) is not SymbolicZero for x in tangents[1:]]
        if not any(pick(moving, gated)):
            return same(*primals), tangents[0]
        finite, vector, signals = jnp.isfinite(value), pick(moving, tangents[1:]), []
        for n in pick(pick(moving, gated), range(len(vector))):
            # A select gives each `vmap` lane of the value a tangent of its own.
            vector[n], signal = _enter(jnp.where(finite.all(), vector[n], vector[n]))
            signals.append(signal.sum().astype(value.dtype))
        _, pushed = jax.jvp(lambda *picked: function(*put(moving, args, picked)), pick(moving, args), vector)
        signal, of = sum(signals[1:], signals[0]), jax.typeof(value)
        return same(*primals), _leave(cast(pushed, of), cast(jnp.where(finite, signal, signal), of))[0]

    same.defjvp(rule, symbolic_zeros=True)
    return same(value, *args)


def _gate(name: str, impl: Callable[..., Arrays], transpose: Callable[..., Arrays]) -> Callable[..., Arrays]:
    """A linear primitive whose operands and results all have one type."""

    def batch(axis: Any, args: Any, dims: Any) -> Any:
        mapped = any(dim is not None for dim in dims)
        outs = bind(*Lanes(axis).front(args, dims, [mapped] * len(args)))
        return outs, axes([mapped] * len(outs))

    bind = primitive(
        name,
        impl,
        lambda *types: ([types[0]] * (3 - len(types)), set()),
        jvp=lambda primals, tangents: differentiate(impl, primals, tangents),
        transpose=lambda cotangents, *_: transpose(*map(ad.instantiate_zeros, cotangents)),
        batch=batch,
    )
    return bind


_enter = _gate(
    "autolax_enter",
    lambda tangent: [tangent, filler(jax.typeof(tangent))],
    # A finite cotangent passes even so, since it may have a derivative that is not zero.
    lambda cotangent, used: [jnp.where((used != 0) | jnp.isfinite(cotangent), cotangent, 0)],
)
_leave = _gate(
    "autolax_leave",
    lambda tangent, signal: [tangent],
    lambda cotangent: [cotangent, (cotangent != 0).astype(cotangent.dtype)],
)
