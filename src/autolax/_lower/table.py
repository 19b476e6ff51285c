"""A constant that can be looked up while tracing, and is filled in only afterwards."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike

from autolax._lower import types


class Table:
    def __init__(self, of: ShapedArray) -> None:
        self.type = of
        self.entries: Any = None

    def look_up(self, indices: Sequence[ArrayLike]) -> jax.Array:
        return _look_up.bind(*map(jnp.asarray, indices), table=self)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return "host_values"


def _gather(*indices: jax.Array, table: Table) -> jax.Array:
    # A table is left empty when the trace that made it was thrown away.
    entries = np.zeros((1,) * len(indices) + table.type.shape) if table.entries is None else table.entries
    return types.convert(jnp.asarray(entries)[indices], table.type.dtype, table.type.weak_type)


def _type(*indices: ShapedArray, table: Table) -> ShapedArray:
    like = indices[0]
    sharding = like.sharding.update(spec=jax.P(*like.sharding.spec, *[None] * table.type.ndim))
    shape = like.shape + table.type.shape
    return like.update(shape=shape, dtype=table.type.dtype, weak_type=table.type.weak_type, sharding=sharding)  # type: ignore[no-any-return]


def _batched(
    indices: Sequence[ArrayLike], dims: Sequence[int | None], *, table: Table
) -> tuple[jax.Array, int]:
    aligned = [x if d is None else jnp.moveaxis(x, d, 0) for x, d in zip(indices, dims, strict=True)]
    return table.look_up(jnp.broadcast_arrays(*aligned)), 0


_look_up = Primitive("look_up")
_look_up.def_impl(_gather)
_look_up.def_abstract_eval(_type)
batching.primitive_batchers[_look_up] = _batched
mlir.register_lowering(_look_up, mlir.lower_fun(_gather, multiple_results=False))
