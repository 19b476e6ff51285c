"""A `lax.stop_gradient` that transposes, as it must when a user's `custom_jvp` rule branches on tangents."""

from __future__ import annotations

from typing import Any

from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

_detach = Primitive("stop_gradient")  # By that name, the tables of this package know it.
_detach.def_impl(lambda x: x)
_detach.def_abstract_eval(lambda x: x)
mlir.register_lowering(_detach, lambda ctx, x: [x])
ad.defjvp(_detach, None)
ad.primitive_transposes[_detach] = lambda cotangent, x: [None]
batching.defvectorized(_detach)


def detach(x: Any) -> Any:
    """`x`, through which no derivative flows. Use it only for values that are thrown away."""
    return _detach.bind(x)
