"""The type of an array where paths meet."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import primitives


def join(types: Sequence[ShapedArray], dtype: Any, weak: bool, chosen_by: Sequence[Any] = ()) -> ShapedArray:
    """The type that holds each of `types`, which share a shape, when the values `chosen_by` pick one."""
    return types[0].update(dtype=dtype, weak_type=weak)


def convert(x: Any, dtype: Any, weak: bool) -> jax.Array:
    """`x` with this dtype and weakness."""
    x = jnp.asarray(x)
    if x.dtype == dtype and jax.typeof(x).weak_type == weak:
        return x
    return primitives.convert_element_type_p.bind(x, new_dtype=jnp.dtype(dtype), weak_type=weak, sharding=None)


def cast(x: Any, to: ShapedArray) -> jax.Array:
    """`x` as exactly the type `to`, which came from a `join` that included its type."""
    return convert(x, to.dtype, to.weak_type)


def filler(of: ShapedArray) -> jax.Array:
    """Some value of this type, for a path on which it is never read."""
    return cast(jnp.zeros(of.shape, of.dtype), of)
