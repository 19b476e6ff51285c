"""Mask the cotangent of a value that may go unused, so that a singular gradient behind it gives no NaN.

Eagerly no cotangent reaches an unused value. Compiled, it gets one of zero, and zero times an infinite slope
is NaN. So the tangent passes two linear primitives, one on its way into the computation and one on its way
out. Both are the identity. Transposed, the second tells the first, through one more linear value, whether the
cotangent was zero, and if it was, the first drops whatever is not finite.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax.interpreters import ad

from autolax._lower.lanes import Lanes, axes
from autolax._lower.masks import pick, put
from autolax._lower.primitives import Dims, differentiate, nonzero, primitive
from autolax._lower.types import cast, filler
from autolax._optimize.arrays import Arrays


def maybe_unused(
    value: jax.Array, function: Callable[..., jax.Array], args: Sequence[jax.Array], gated: Sequence[bool]
) -> jax.Array:
    """`value`, which is `function(*args)`. Where it is not used, the `gated` arguments get no NaN from it."""

    @jax.custom_jvp
    def same(value: jax.Array, *args: jax.Array) -> jax.Array:
        return value

    def rule(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
        value, *args = primals
        moving = nonzero(tangents[1:])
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

    def batch(lanes: Lanes, args: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        mapped = any(dim is not None for dim in dims)
        outs = bind(*lanes.front(args, dims, [mapped] * len(args)))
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
