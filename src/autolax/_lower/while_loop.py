"""A loop whose number of trips is known only at run time."""

from __future__ import annotations

from collections.abc import Callable

import jax
from jax import lax

Arrays = list[jax.Array]


def while_loop(
    body: Callable[[jax.Array, Arrays], tuple[jax.Array, Arrays]],
    go: jax.Array,
    carry: Arrays,
    *,
    checkpoints: int | None = None,
) -> Arrays:
    """Run `while go: go, carry = body(go, carry)`.

    The body is handed `go` because under `vmap` it also runs on lanes that have finished.
    """
    return lax.while_loop(lambda state: state[0], lambda state: body(*state), (go, carry))[1]
