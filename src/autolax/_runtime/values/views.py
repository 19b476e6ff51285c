"""Arrays that show a part of another, and follow what is stored there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from autolax._runtime.core.nodes import NodeHandler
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


class _Recipe(NodeHandler):
    """A view as its array and its index, so that it can be made again where paths have met."""

    mutable = False

    def label(self, aux: Any, index: int) -> str:
        return ""


RECIPE = _Recipe()


def remake(view: Value, aux: Any, parts: Sequence[Any]) -> None:
    """Turn `view` into what the recipe describes."""
    (_, take, fixed), (of, *index) = aux, parts
    if take is None:
        index = [
            part if bounds is None else slice(*bounds) for part, bounds in zip(index, fixed, strict=True)
        ]
    made = view_of(of, take.obj) if take else of[tuple(index)]
    view.held, view.window, view.kind, view.origins = made.held, made.window, made.kind, made.origins
