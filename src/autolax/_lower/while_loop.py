"""A loop whose number of trips is known only at run time, differentiable in both modes.

It is a `lax.while_loop` inside a `custom_jvp`, so it costs nothing more until it is differentiated.
The rule runs the loop once, with its effects, to count the trips, and leaves the rest to `jacobian`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr

from autolax._lower.devices import localise
from autolax._lower.edit import silence
from autolax._lower.jacobian import tangents_after
from autolax._lower.jaxprs import Arrays as Arrays
from autolax._lower.jaxprs import run, trace
from autolax._lower.seal import sealed
from autolax._lower.types import filler, on_mesh

# Differentiating a `scan` would strip the custom rules left in its body, which a second derivative needs.
_SCAN_DROPS_RULES = jax.__version_info__ < (0, 12, 1)


def while_loop(
    body: Callable[[jax.Array, Arrays], tuple[jax.Array, Arrays]],
    go: jax.Array,
    carry: Arrays,
    *,
    checkpoints: int | None = None,
    faster: Callable[[Jaxpr, Sequence[jax.Array]], Arrays | None] = lambda step, args: None,
) -> Arrays:
    """Run `while go: go, carry = body(go, carry)`.

    The body is handed `go` because under `vmap` it also runs on lanes that have finished. Reverse
    mode keeps at most `checkpoints` copies of the carry. `faster` may run the loop instead, where it is
    not differentiated.
    """
    go, *carry = map(on_mesh, [go, *carry])
    step, consts = trace(lambda go, *carry: jax.tree.leaves(body(go, list(carry))), go, *carry)
    args = [*consts, go, *carry]
    types: list[Any] = [var.aval for var in step.invars]

    def iterate(*args: jax.Array) -> Arrays:
        return faster(step, args) or _iterate(step, *args)

    # A `Ref` cannot be wound back, so a loop that closes over one is left to JAX.
    if not all(isinstance(each, ShapedArray) for each in types):
        return _iterate(step, *args)
    if not any(jnp.issubdtype(each.dtype, jnp.inexact) for each in types):
        return iterate(*args)
    step, args = localise(go, step, args)
    loop = jax.custom_jvp(iterate)
    loop.defjvp(partial(_iterate_jvp, step, checkpoints), symbolic_zeros=True)
    return loop(*args)


def _iterate(step: Jaxpr, *args: jax.Array) -> Arrays:
    consts, state = args[: -len(step.outvars)], list(args[-len(step.outvars) :])
    return lax.while_loop(lambda state: state[0], lambda state: run(step, *consts, *state), state)[1:]


def _iterate_jvp(step: Jaxpr, checkpoints: int | None, args: Any, tangents: Any) -> tuple[Arrays, Arrays]:
    split = len(args) - len(step.outvars)

    def counted(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        go, *rest = run(step, *args[:split], go, *carry[1:])
        return go, [carry[0] + 1, *rest]

    zero = filler(jax.typeof(args[split]).update(dtype=jnp.int32, weak_type=False))
    count = partial(while_loop, counted, args[split], [zero, *args[split + 1 :]], checkpoints=checkpoints)
    trips, *last = sealed(count) if _SCAN_DROPS_RULES else count()
    return last, tangents_after(while_loop, silence(step), checkpoints, trips, args, tangents)[1:]
