"""Loops whose number of iterations is known before they start."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr

from autolax._lower.jaxprs import inputs_of, run, trace
from autolax._lower.while_loop import Body, while_loop
from autolax._optimize.arrays import Arrays
from autolax._optimize.cost import is_plain
from autolax._optimize.early_exit import run_search
from autolax._optimize.loop import Known, batch_with_mask, plan_loop
from autolax._optimize.while_simplification import Bounds, While
from autolax._tracing import jaxpr_of


def scan(
    body: Callable[[jax.Array, Arrays], tuple[Arrays, Arrays]],
    length: Any,
    carry: Arrays,
    *,
    unroll: int | None,
    optimize: bool,
    known: Known | None = None,
) -> tuple[Arrays, Arrays, str]:
    """Run `for iteration in range(length): carry, row = body(iteration, carry)`.

    `length` is a positive int or a symbolic dimension, and `iteration` an integer scalar. Gives the
    last carry, the stacked rows, and what the loop became: "scan" or "batched".
    """
    if optimize and unroll is None and isinstance(length, int):
        traced = jaxpr_of(body, _zero(length), carry)
        if is_plain(traced.jaxpr, *traced.consts):
            plan = plan_loop(traced, length, carry, known or {})
            outs = plan.run()
            return outs[: len(carry)], outs[len(carry) :], "batched" if plan.is_batched else "scan"

    def step(state: tuple[Any, Arrays], _: Any) -> tuple[tuple[Any, Arrays], Arrays]:
        carry, row = body(*state)
        return (state[0] + 1, carry), row

    # `length=` takes no symbolic dimension, but an empty input can have one.
    (_, carry), rows = lax.scan(
        step, (_zero(length), carry), jnp.zeros((length, 0), bool), unroll=unroll or 1
    )
    return carry, rows, "scan"


def _zero(length: Any) -> Any:
    """The first index of a loop of static length."""
    return np.int64(0) if isinstance(length, int) and length > np.iinfo(np.int32).max else np.int32(0)


def fori_loop(
    body: Callable[[jax.Array, jax.Array, Arrays], Arrays],
    length: jax.Array,
    carry: Arrays,
    *,
    checkpoints: int | None,
    optimize: bool,
    likely: float = math.inf,
    test: Callable[[Arrays], jax.Array] | None = None,
) -> Arrays:
    """Run `for iteration in range(length): carry = body(go, iteration, carry)` for a traced `length`.

    `go` is false only under `vmap`, on lanes that have finished. `likely` is a guess at the length. The loop
    ends early once `test(carry)`, which holds at first, does not. That may take as long as a batch of iterations.
    """

    def step(go: jax.Array, state: Arrays) -> tuple[jax.Array, Arrays]:
        following = [state[0] + 1, *body(go, state[0], state[1:])]
        return goes_on(following), following + ([goes_on(state)] if test else [])

    def goes_on(state: Arrays) -> jax.Array:
        return (state[0] < length) & test(state[1:]) if test else state[0] < length

    faster = functools.partial(
        simplified_while_loop, bounds=[(0, 0)], likely=likely, has_header_test=bool(test)
    )
    state = [jnp.zeros((), length.dtype), *carry]
    return (faster if optimize else while_loop)(step, length > 0, state, checkpoints=checkpoints)[1:]


def masked_loop(
    body: Callable[[jax.Array, jax.Array, Arrays], Arrays],
    length: jax.Array,
    carry: Arrays,
    first: jax.Array | int,
    places: range,
    known: Known,
) -> Arrays | None:
    """What `fori_loop` gives, from one batch over `places`. None if the iterations cannot all be batched.

    This is for a loop such as `for j in range(i + 1, n)`, whose items always lie in the static range `places`.
    Iteration `t` has the place `first + t`. The other places are computed too, and masked.
    """

    def at_place(place: jax.Array, carry: Arrays) -> Arrays:
        iteration = place + places.start - first
        return [*body(jnp.asarray(True), iteration, carry), (iteration >= 0) & (iteration < length)]

    traced = jaxpr_of(at_place, _zero(len(places)), carry)
    if not is_plain(traced.jaxpr, *traced.consts):
        return None
    plan = batch_with_mask(traced, len(places), carry, known)
    return plan.run() if plan else None


def batch_until_set(
    body: Callable[[jax.Array, jax.Array, Arrays], Arrays],
    go: jax.Array | bool,
    length: int,
    carry: Arrays,
    flag: int,
    known: Known,
) -> Arrays | None:
    """The same for a loop of static length that ends once `carry[flag]` is not 0, if `go` lets it start.

    One batch finds that iteration, which must not depend on the earlier ones, and a second runs up to it.
    """

    def count(iteration: jax.Array, so_far: jax.Array, *others: jax.Array) -> Arrays:
        is_set = (
            body(jnp.asarray(True), iteration, [*others[:flag], carry[flag], *others[flag + 1 :]])[flag] != 0
        )
        return [lax.min(so_far, jnp.where(is_set, iteration + 1, most))]

    zero = _zero(length)
    most = jnp.asarray(zero + length)
    jaxpr, consts = trace(count, zero, most, *carry)
    if not is_plain(jaxpr, *consts) or any(inputs_of(jaxpr, [True])[-len(carry) :]):
        return None
    plan = plan_loop(
        jaxpr_of(lambda *args: run(jaxpr, *consts, *args, *carry), zero, most), length, [most], known
    )
    if not plan.is_batched:
        return None
    return masked_loop(body, jnp.where(go, plan.run()[0], zero), carry, 0, range(length), known)


def simplified_while_loop(
    body: Body,
    go: jax.Array,
    carry: Arrays,
    *,
    checkpoints: int | None,
    bounds: Bounds = (),
    likely: float | None = None,
    has_header_test: bool = False,
) -> Arrays:
    """A `while_loop` with less to do on each iteration. `bounds` and `likely` are as for `While`.

    If `has_header_test`, the body gives, after the carry, the test of the loop's header, on the carry that it found.
    """

    def faster(step: Jaxpr, args: Arrays) -> Arrays | None:
        if not is_plain(step):
            return None
        loop = While(step, args, len(carry), bounds)
        return loop.run_with_header_test(likely) if has_header_test else loop.run(likely)

    return while_loop(body, go, carry, checkpoints=checkpoints, faster=faster)


def search_loop(
    body: Body,
    go: jax.Array,
    carry: Arrays,
    *,
    length: int,
    checkpoints: int | None,
    bounds: Bounds = (),
) -> Arrays:
    """A faster `while_loop`, whose last carry counts the iterations from 0 and stops by `length`."""
    loop = functools.partial(simplified_while_loop, checkpoints=checkpoints)
    traced = jaxpr_of(body, go, carry)
    if length < 1 or not is_plain(traced.jaxpr, *traced.consts):
        return loop(body, go, carry)
    return run_search(traced, length, [go, *carry], bounds, loop)
