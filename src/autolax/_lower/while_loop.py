"""A loop whose number of iterations is known only at run time, differentiable in both modes.

It is a `lax.while_loop` inside a `custom_jvp`, so it costs nothing more until it is differentiated. For
reverse mode the rule runs the loop once, with its effects, to count the iterations, and leaves the rest to
`jacobian`. The whole is `opaque_call`, since JAX would drop the rule or hide the values behind the tangents
when a user's own rule carries both through the loop.
"""

from collections.abc import Callable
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
from autolax._lower.jaxprs import (
    Partial,
    differentiable,
    in_types,
    perturbed,
    run,
    run_partly,
    trace,
    unknowns,
)
from autolax._lower.masks import negate, pick, put, settle
from autolax._lower.opaque_call import opaque_call
from autolax._lower.primitives import nonzero
from autolax._lower.types import filler, on_mesh
from autolax._optimize.arrays import Arrays

#: From `go` and the carry to the next of each.
Body = Callable[[jax.Array, Arrays], tuple[jax.Array, Arrays]]


def while_loop(
    body: Body,
    go: jax.Array,
    carry: Arrays,
    *,
    checkpoints: int | None = None,
    faster: Callable[[Jaxpr, Arrays], Arrays | None] = lambda step, args: None,
) -> Arrays:
    """Run `while go: go, carry = body(go, carry)`.

    The body is handed `go` because under `vmap` it also runs on lanes that have finished. Reverse
    mode keeps at most `checkpoints` copies of the carry. `faster` may run the loop instead, where it is
    not differentiated. It alone sees any values that the body gives after the carry.
    """
    go, *carry = map(on_mesh, [go, *carry])
    whole, consts = trace(lambda go, *carry: jax.tree.leaves(body(go, list(carry))), go, *carry)
    args, types = [*consts, go, *carry], in_types(whole)
    has_ref = not all(isinstance(each, ShapedArray) for each in types)
    has_slope = not has_ref and any(jnp.issubdtype(each.dtype, jnp.inexact) for each in types)
    if has_slope:
        whole, args = localise(go, whole, args)
    outs = whole.outvars[: 1 + len(carry)]
    step = whole.replace(outvars=outs, debug_info=whole.debug_info.with_unknown_names())

    def iterate(*args: jax.Array) -> Arrays:
        return faster(whole, list(args)) or _iterate(step, *args)

    # A `Ref` cannot be wound back, so a loop that closes over one is left to JAX.
    if has_ref:
        return _iterate(step, *args)
    if not has_slope:
        return iterate(*args)
    loop = jax.custom_jvp(iterate)
    loop.defjvp(partial(_iterate_jvp, step, checkpoints), symbolic_zeros=True)
    return opaque_call(loop, *args, split=partial(_iterate_known, step, checkpoints))


def _iterate(step: Jaxpr, *args: jax.Array) -> Arrays:
    consts, state = args[: -len(step.outvars)], list(args[-len(step.outvars) :])
    return lax.while_loop(lambda state: state[0], lambda state: run(step, *consts, *state), state)[1:]


def _iterate_known(step: Jaxpr, checkpoints: int | None, *args: Any) -> Partial:
    """The loop over the part of the carry that needs no argument that is None."""
    split = len(args) - len(step.outvars)
    missing = tuple(x is None for x in args)
    known = negate(settle(missing, lambda missing: missing[:split] + unknowns(step, missing))[split:])
    nothing = [None] * (len(known) - 1)
    if not (known[0] and any(known[1:])):
        return nothing

    def iteration(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
        go, *carry = run_partly(silence(step), known, *args[:split], go, *put(known[1:], nothing, carry))
        return go, carry

    go, *carry = pick(known, args[split:])
    return put(known[1:], nothing, while_loop(iteration, go, carry, checkpoints=checkpoints))


def _iterate_jvp(
    step: Jaxpr, checkpoints: int | None, args: Arrays, tangents: Arrays
) -> tuple[Arrays, Arrays]:
    split, count = len(args) - len(step.outvars), len(args)
    given = nonzero(tangents)
    moving = settle(given, lambda moving: moving[:split] + perturbed(step, moving))
    moved = moving[split + 1 :]

    def apart(*operands: jax.Array) -> Arrays:
        """The values, and then a linear function of the tangents, which reverse mode can transpose."""
        args, vector = list(operands[:count]), list(operands[count:])

        def counted(go: jax.Array, carry: Arrays) -> tuple[jax.Array, Arrays]:
            go, *rest = run(step, *args[:split], go, *carry[1:])
            return go, [carry[0] + 1, *rest]

        zero = filler(jax.typeof(args[split]).update(dtype=jnp.int32, weak_type=False))
        iterations, *last = while_loop(
            counted, args[split], [zero, *args[split + 1 :]], checkpoints=checkpoints
        )
        return last + tangents_after(while_loop, silence(step), moving, checkpoints, iterations, args, vector)

    def together(*operands: jax.Array) -> Arrays:
        """The same in one loop, for forward mode."""
        args, vector = operands[:count], list(operands[count:])
        advance = differentiable(partial(_iterate, step), args, moving, moved)
        _, pushed, last = jax.jvp(advance, pick(moving, args), vector, has_aux=True)
        return [*last, *pushed]

    vector = [x if has else filler(x.aval) for x, has in pick(moving, zip(tangents, given, strict=True))]
    outs = opaque_call(apart, *args, *vector, shortcut=together)
    return outs[: len(moved)], put(moved, tangents[split + 1 :], outs[len(moved) :])
