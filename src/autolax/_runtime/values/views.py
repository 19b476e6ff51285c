"""Arrays that show a part of another, and follow what is stored there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from autolax._runtime.core.nodes import Transparent
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind, Value, View


def places(view: Value) -> Any:
    """For each element of `view`, which one of its base it is, counted row by row."""
    if view.window is None:
        return Value(jnp.arange(math.prod(view.shape)).reshape(view.shape), Kind.NUMPY)
    return view.window.take(places(view.window.of))


def view_of(array: Value, take: Callable[[Any], Any], index: tuple[Any, ...] | None = None) -> Any:
    result = take(array)
    if values.has_axes(result):
        result.window = View(array, take, index)
    return result


RECIPE = Transparent()
"""The handler of a view that is described by its array and its index, so that it can be taken again after a join."""


def remake(view: Value, aux: Any, parts: Sequence[Any]) -> None:
    """Turn `view` into what the recipe describes."""
    (_, take, fixed), (of, *index) = aux, parts
    if take:
        made = view_of(of, take.obj)
    else:
        made = of[tuple(slice(*bounds) if bounds else x for x, bounds in zip(index, fixed, strict=True))]
    view.held, view.window, view.kind, view.origins = made.held, made.window, made.kind, made.origins
