"""Run only the arm that was chosen."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
from jax import lax


def conditional(index: jax.Array, arms: Sequence[Callable[[], list[jax.Array]]]) -> list[jax.Array]:
    """The outputs of `arms[index]`. `index` is an int32 scalar in range, or a bool if there are two arms."""
    return lax.cond(index, arms[1], arms[0]) if index.dtype == bool else lax.switch(index, arms)
