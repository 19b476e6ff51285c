"""The type of an array where paths meet."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.typing import DTypeLike

from autolax._optimize.arrays import convert as convert


def varying(of: Any) -> frozenset[str]:
    """The axes of a `shard_map` along which a value of this type may differ between devices."""
    return frozenset(of.manual_axis_type.varying)


def with_varying(of: ShapedArray, axes: frozenset[str]) -> Any:
    if axes == varying(of):
        return of
    # A constant made outside the `shard_map` does not know its mesh.
    sharding = of.sharding.update(mesh=jax.sharding.get_abstract_mesh())
    return of.update(sharding=sharding, manual_axis_type=of.manual_axis_type.update(varying=axes))


def vary(x: jax.Array, axes: frozenset[str]) -> jax.Array:
    """`x`, typed as varying along these axes too."""
    missing = axes - varying(jax.typeof(x))
    return lax.pcast(x, tuple(sorted(missing, key=str)), to="varying") if missing else x


def on_mesh(x: jax.Array) -> jax.Array:
    """`x`, typed with the current explicit mesh. A literal has none, so `vmap` could not split it."""
    mesh = jax.sharding.get_abstract_mesh()
    lost = mesh.explicit_axes and jax.typeof(x).sharding.mesh.empty
    return cast(jax.reshard(x, jax.P()), jax.typeof(x)) if lost else x


def join(
    types: Sequence[ShapedArray], dtype: DTypeLike, weak: bool, chosen_by: Sequence[object] = ()
) -> ShapedArray:
    """The type that holds each of `types`, which share a shape, when the values `chosen_by` pick one."""
    # The first of the most split wins, so a loop's carry can change its sharding only finitely often.
    widest = max(types, key=lambda each: (sum(map(bool, each.sharding.spec)), not each.sharding.mesh.empty))
    axes = frozenset[str]().union(*map(varying, [*types, *map(jax.typeof, chosen_by)]))
    joined: ShapedArray = with_varying(widest.update(dtype=dtype, weak_type=weak), axes)
    return joined


def cast(x: Any, to: ShapedArray) -> jax.Array:
    """`x` as exactly the type `to`, which came from a `join` that included its type."""
    x = convert(x, to.dtype, to.weak_type)
    if jax.typeof(x).sharding.spec != to.sharding.spec:
        x = jax.reshard(x, to.sharding)
    return vary(x, varying(to))


def filler(of: Any) -> jax.Array:
    """Zeros of exactly this type."""
    split = of.sharding if of.sharding.mesh.explicit_axes else None
    return cast(jnp.zeros(of.shape, of.dtype, out_sharding=split), of)
