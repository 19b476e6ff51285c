"""Which lanes the eager run would reach. Under `vmap` every arm runs, and so does the code after a traced `raise`."""

from __future__ import annotations

import jax
import jax.numpy as jnp

from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap.lifetimes import Failures, TryBlocks
from autolax._runtime.values import logic, values
from autolax._runtime.values.logic import PathCondition


def active_lanes() -> Flag:
    """A flag that is true where every enclosing condition holds and nothing has been raised."""
    flags = []
    for scope in here.scope.lineage():
        flags += [failure.none_so_far for failure in Failures.of(scope)[-1:]]
        condition = PathCondition.of(scope)
        if condition.flag is not None:
            flags.append(condition.flag)
        if condition.implies_parent:
            break
    return logic.all_of(flags)


def none_so_far() -> Flag:
    """A flag that is true where this call has raised nothing."""
    own = (Failures.of(scope) for scope in here.scope.lineage() if scope.root is here.scope.root)
    return logic.all_of(failures[-1].none_so_far for failures in own if failures)


def shielded(data: jax.Array) -> jax.Array:
    """`data`, with no gradient on lanes that have failed: the wasted work there may well produce NaN."""
    if not TryBlocks.current().catching or not jnp.issubdtype(data.dtype, jnp.inexact):
        return data
    healthy = none_so_far()
    if type(healthy) is bool:
        return data
    return jnp.where(values.on_device(healthy), data, jax.lax.stop_gradient(data))
