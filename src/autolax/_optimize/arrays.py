"""A few operations on arrays that `lax` lacks."""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive, primitives
from jax.interpreters import ad, batching, mlir
from jax.typing import DTypeLike

Arrays = list[jax.Array]

_detach = Primitive("stop_gradient")  # By that name, the tables of this package know it.
_detach.def_impl(lambda x: x)
_detach.def_abstract_eval(lambda x: x)
mlir.register_lowering(_detach, lambda ctx, x: [x])
ad.defjvp(_detach, None)
ad.primitive_transposes[_detach] = lambda cotangent, x: [None]
batching.defvectorized(_detach)


def detach(x: jax.Array) -> jax.Array:
    """`lax.stop_gradient`, for values that are thrown away.

    Unlike that, it can be transposed, as it must be when a user's `custom_jvp` rule branches on tangents.
    """
    return _detach.bind(x)  # type: ignore[no-any-return]


def convert(x: object, dtype: DTypeLike, weak: bool) -> jax.Array:
    """`x` with this dtype, weakly typed or not."""
    array = jnp.asarray(x)
    if array.dtype != dtype or jax.typeof(array).weak_type != weak:
        array = primitives.convert_element_type_p.bind(
            array, new_dtype=jnp.dtype(dtype), weak_type=weak, sharding=None
        )
    return array


def as_index(x: jax.Array) -> jax.Array:
    """An integer as a signed one, of 32 bits unless it has more."""
    return convert(x, jnp.int64 if x.dtype.itemsize == 8 else jnp.int32, False)


def convert_all(values: Iterable[object], types: Iterable[ShapedArray]) -> Arrays:
    return [convert(x, to.dtype, to.weak_type) for x, to in zip(values, types, strict=False)]
