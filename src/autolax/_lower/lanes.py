"""One `vmap` axis, as a batching rule sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Jaxpr
from jax.interpreters import batching

from autolax._lower.jaxprs import examples, remembered, replaying, run
from autolax._lower.masks import Mask, pick, put
from autolax._optimize.arrays import Arrays, detach


def axes(mapped: Sequence[bool]) -> list[int | None]:
    return [0 if each else None for each in mapped]


def per_lane(flags: jax.Array, like: jax.Array) -> jax.Array:
    """One flag for each lane, shaped to broadcast against the mapped array `like`."""
    return lax.expand_dims(flags, range(1, like.ndim))


def borrow(active: jax.Array, values: Arrays, mapped: Mask) -> Arrays:
    """`values`, with each idle lane holding a copy of an active one that no derivative flows through.

    An idle lane's cotangent is zero, but zero times the NaN it may compute is NaN, and a shared
    operand sums over the lanes before anything could mask it. A copy computes only what is safe.
    """

    def fill(x: jax.Array) -> jax.Array:
        sharding = jax.typeof(x).sharding
        whole = sharding.update(spec=jax.P(None, *sharding.spec[1:])) if sharding.spec[0] else None
        donor = jnp.argmax(active, keepdims=True)
        copy = detach(x).at[donor].get(mode="promise_in_bounds", out_sharding=whole)
        return jnp.where(per_lane(active, x), x, copy)

    return [fill(x) if each and x.size != 0 else x for x, each in zip(values, mapped, strict=True)]


@dataclass(frozen=True)
class Lanes:
    axis: Any  # The `AxisData` that JAX hands to a batching rule.

    def front(self, values: Arrays, dims: Sequence[int | None], mapped: Sequence[bool]) -> Arrays:
        """`values` with the lanes on the first axis of each mapped one, broadcast if it had none."""
        split = self.axis.explicit_mesh_axis

        def move(x: Any, dim: int | None) -> Any:
            if split and jax.typeof(x).sharding.mesh.empty:  # JAX would leave its lanes on every device.
                mesh = next(m for m in (jax.typeof(v).sharding.mesh for v in values) if not m.empty)
                x = jax.reshard(x, jax.NamedSharding(mesh, jax.P()))
            return batching.bdim_at_front(x, dim, self.axis.size, mesh_axis=split)

        return [move(x, dim) if each else x for x, dim, each in zip(values, dims, mapped, strict=True)]

    def map(self, fn: Callable[..., Arrays], ins: Mask, outs: Mask) -> Callable[..., Arrays]:
        name, size, spmd = self.axis.name, self.axis.size, self.axis.spmd_name
        return jax.vmap(fn, tuple(axes(ins)), axes(outs), name, size, spmd)


@remembered
@replaying
def reached(jaxpr: Jaxpr, lanes: Lanes, mapped: Mask) -> Mask:
    """Which outputs differ between lanes when the `mapped` inputs do."""
    found = [False] * len(jaxpr.outvars)
    watch = jax.custom_batching.custom_vmap(lambda *_: [])

    @watch.def_vmap
    def _(size: int, batched: list[bool], *outs: jax.Array) -> tuple[Arrays, list[bool]]:
        found[:] = batched
        return [], []

    def probe() -> None:
        args = [lax.broadcast(x, [lanes.axis.size]) for x in pick(mapped, examples(jaxpr))]
        lanes.map(lambda *args: watch(*run(jaxpr, *args)), mapped, ())(*put(mapped, examples(jaxpr), args))

    jax.make_jaxpr(probe)()
    return tuple(found)
