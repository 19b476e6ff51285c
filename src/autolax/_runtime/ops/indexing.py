"""Read from arrays. As in NumPy, a basic index gives a view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

from autolax._runtime.core import trace_errors
from autolax._runtime.ops import moving_slices, selecting, subscripts
from autolax._runtime.ops.selections import Selection
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import evaluation, exact, promotion, singularities, values, views
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.singularities import Derivation
from autolax._runtime.values.values import Kind, Value


def _gather(array: Value, index: Sequence[Any], proven: bool) -> Any:
    data = values.as_jax(array)
    if (
        proven
        and all(map(subscripts.is_integer, index))
        and any(map(values.is_dynamic, index))
        and all(type(n) is int for n in array.shape)
    ):
        sizes = (1,) * len(index) + array.shape[len(index) :]
        block = lax.dynamic_slice(data, subscripts.corner(array, index), sizes, allow_negative_indices=False)
        return lax.squeeze(block, range(len(index)))
    return data[subscripts.for_jax(index)]


def read(array: Value | Selection, raw_index: Any) -> Any:
    index = subscripts.parts_of(raw_index, array.ndim)
    if any(map(is_open, subscripts.leaves_of(index))):
        return resolve(
            lambda *leaves: read(array, subscripts.rebuild(index, leaves)), *subscripts.leaves_of(index)
        )
    if isinstance(array, Selection) or selecting.selects(array, index):
        return selecting.read(array, index)
    # NumPy copies for an index that is an array with no axes, and not for a scalar.
    if not subscripts.is_basic(index) or any(map(evaluation.changes_in_place, index)):
        return _read(array, index)
    result = views.view_of(array, lambda of: _read(of, index), index)
    if Derivation.of(array):
        singularities.note(result, _element, [array, *index], {}, "getitem")
    return result


def _element(array: Any, *index: Any) -> Any:
    return array[index]


def _read(array: Value, index: tuple[Any, ...]) -> Any:
    leaves = subscripts.leaves_of(index)
    data = [values.data_of(x) for x in (array, *leaves)]
    if not any(isinstance(x, (jax.Array, Exact)) for x in data):
        return values.fresh(data[0][subscripts.rebuild(index, data[1:])])
    window = moving_slices.moving_slice(array, index)
    if window is not None:
        return _read(window.read(), window.rest)
    on_host = not any(isinstance(x, jax.Array) for x in data)
    proven = subscripts.check_bounds(array, index, strict=array.kind is Kind.NUMPY and not on_host)
    if on_host:
        step = exact.step(lambda of, *rest: np.copy(of[subscripts.rebuild(index, rest)])[()], *data)
        if type(data[0]) is np.ndarray and all(
            subscripts.is_integer(x) and exact.bounds_of(x) for x in index
        ):
            fixed = Value(step.args[0], array.kind)
            step.direct, step.cannot_fail = (lambda: _gather(fixed, index, proven)), proven
        return Value(step, array.kind)
    with trace_errors.tracing_errors():
        result = Value(_gather(array, index, proven), array.kind, values.origins_of(array, *leaves))
    promotion.note_width(result, [array], all)
    return values.derived(result, array)
