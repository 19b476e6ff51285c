"""Roots and norms, which are finite at zero and have no slope there.

In `n = norm(x)` and then `x / n if n > 0 else x`, the eager derivative never goes through `n` when it is
zero. A compiled one does, with a cotangent of zero, and zero times that slope is NaN. So once such a number
is tested or a staged block can read it, it is computed again, from arguments that have no derivative where
it is zero. XLA folds the two computations into one.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autolax._lower import types
from autolax._runtime.state import values
from autolax._runtime.state.context import Scope, here

FUNCTIONS = (jnp.sqrt, jax.lax.sqrt, jnp.cbrt, jnp.hypot, jnp.std, jnp.linalg.norm, jnp.linalg.vector_norm)


class Cusp(NamedTuple):
    """How a number was computed, and in which trace."""

    scope: Scope
    function: Callable[..., Any]
    args: tuple[Any, ...]


def _has_a_derivative(data: Any) -> bool:
    return values.is_abstract(data) and bool(jnp.issubdtype(data.dtype, jnp.floating))


def note(result: Any, function: Callable[..., Any], *args: Any) -> None:
    if type(result) is values.Value and not result.shape and _has_a_derivative(result.held):
        result.cusp = Cusp(here.scope, function, args)


def level(number: values.Value) -> None:
    """Give `number` a slope of zero where it is zero."""
    cusp = number.cusp
    if cusp is None or cusp.scope is not here.scope or not here.scope.is_current_trace():
        return
    is_zero = number.held == 0
    args = (jnp.where(is_zero, jax.lax.stop_gradient(x), x) if _has_a_derivative(x) else x for x in cusp.args)
    number.held, number.cusp = types.cast(cusp.function(*args), values.type_of(number.held)), None
