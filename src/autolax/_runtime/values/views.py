"""NumPy's views: arrays such as `a[1:]` that share memory with another, and see what is stored there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from autolax._runtime.core.nodes import Transparent
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.values import linear, values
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


class Around(NamedTuple):
    """As the end of a slice: `length` elements, or as many as the axis has. Others fill in for any past its end."""

    length: int | None = None


def goes_around(part: object) -> bool:
    return type(part) is slice and type(part.stop) is Around


def with_strides(array: Value) -> Any:
    """A NumPy array with the strides that `array` has in the eager run. Its contents mean nothing."""
    view = array.window
    if type(array.held) is np.ndarray:
        return array.held
    if view is not None and view.index is None:
        taken = view.take(Value(with_strides(view.of), Kind.NUMPY)).data
        if type(taken) is np.ndarray:
            return taken
    if view is None or view.index is None:
        dtype, order = array.dtype if isinstance(array.dtype, np.dtype) else bool, array.eager.order
        if order is None:
            *rows, last = array.shape
            return np.zeros([n + 1 for n in (*rows, 2 * last)], dtype)[*map(slice, rows), : 2 * last : 2]
        return np.zeros(array.shape, dtype, "F" if order == "F" else "C")

    def untraced(part: Any) -> Any:
        if goes_around(part):
            return slice(None, part.stop.length, part.step)
        if type(part) is slice and values.boxes_among((part.start, part.stop)):
            length = linear.difference(part.stop, part.start)
            return part if length is None else slice(0, length, part.step)
        return 0 if isinstance(part, StandIn) else part

    return with_strides(view.of)[tuple(map(untraced, view.index))]
