"""Arrays that show a part of another, and follow what is stored there."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax import _runtime as rt
from autolax._runtime.core import structure
from autolax._runtime.core.context import here
from autolax._runtime.heap import forms
from autolax._runtime.values import values


class View:
    """Makes an array a window on `of`. `take` computes the window, and moves elements only."""

    def __init__(
        self, of: values.Value, take: Callable[[Any], Any], index: tuple[Any, ...] | None = None
    ) -> None:
        self.of, self.take, self.index = of, take, index
        self.seen, self.scope = of.base.held, here.scope

    def read(self, view: values.Value) -> Any:
        base = self.of.base
        if base.identity is not None:
            base.identity.check()
        if base.held is self.seen and (type(base.held) is not np.ndarray or type(view.held) is np.ndarray):
            return view.held
        data = self.take(self.of).data
        # What is computed in an inner trace cannot be kept for this one.
        if here.scope is self.scope and self.scope.is_current_trace() and type(data) is not np.ndarray:
            view.held, self.seen = data, base.held
        return data


def places(view: values.Value) -> Any:
    """For each element of `view`, which one of its base it is, counted row by row."""
    if view.window is None:
        return values.Value(jnp.arange(math.prod(view.shape)).reshape(view.shape), values.Kind.NUMPY)
    return view.window.take(places(view.window.of))


def view_of(array: values.Value, take: Callable[[Any], Any], index: tuple[Any, ...] | None = None) -> Any:
    result = take(array)
    if type(result) is values.Value and result.shape:
        result.window = View(array, take, index)
    return result


class _Recipe(structure.Shape):
    """A view as its array and its index, so that it can be made again where paths have met."""

    mutable = False

    def label(self, layout: Any, index: int) -> str:
        return ""


RECIPE = _Recipe()


def recipe(view: View, freeze: forms.Freezer) -> forms.Node:
    of: Any = freeze(view.of)
    # Views of different arrays must not merge.
    which = of.view.layout if getattr(of, "view", None) else structure.Same(getattr(of, "obj", of))
    if view.index is None:
        return forms.Node(RECIPE, View, (which, structure.Same(view.take), None), [of])
    fixed: Hashable = tuple(
        (part.start, part.stop, part.step) if _is_fixed_slice(part) else None for part in view.index
    )
    parts = [freeze(None if _is_fixed_slice(part) else part) for part in view.index]
    return forms.Node(RECIPE, View, (which, None, fixed), [of, *parts])


def _is_fixed_slice(part: Any) -> bool:
    return type(part) is slice and not any(
        type(x) is values.Value for x in (part.start, part.stop, part.step)
    )


def remake(view: values.Value, layout: Any, parts: Sequence[Any]) -> None:
    """Turn `view` into what the recipe describes."""
    (_, take, fixed), (of, *index) = layout, parts
    if take is None:
        index = [
            part if bounds is None else slice(*bounds) for part, bounds in zip(index, fixed, strict=True)
        ]
    made = view_of(of, take.obj) if take else rt.indexing.read(of, tuple(index))
    view.held, view.window, view.kind, view.origins = made.held, made.window, made.kind, made.origins
