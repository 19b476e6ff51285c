"""NumPy's views: arrays such as `a[1:]` that share memory with another, and see what is stored there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp

from autolax._runtime.core.nodes import Transparent
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind, Value, View


def places(view: Value) -> Any:
    """For each element of `view`, its flat index in the base. For `a[1::2]` that is `[1, 3, ...]`."""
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


def remake(view: Value, aux: Any, children: Sequence[Any]) -> None:
    """Turn `view` into the one that a `RECIPE` node with this aux data and these children describes."""
    (_, take, fixed), (of, *index) = aux, children
    if take:
        made = view_of(of, take.obj)
    else:
        made = of[tuple(slice(*bounds) if bounds else x for x, bounds in zip(index, fixed, strict=True))]
    view.held, view.window, view.kind, view.origins = made.held, made.window, made.kind, made.origins
