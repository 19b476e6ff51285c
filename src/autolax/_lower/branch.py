"""Run one of several arms."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import jax
from jax import lax


def switch(
    index: jax.Array, arms: Sequence[Callable[[], list[jax.Array]]], *, optimize: bool
) -> tuple[list[jax.Array], str]:
    """The outputs of `arms[index]`, and what it became: "cond" or "select".

    `index` is an int32 scalar in range, or a bool scalar if there are two arms.
    """
    if index.dtype == bool:
        return lax.cond(index, arms[1], arms[0]), "cond"
    return lax.switch(index, arms), "cond"
