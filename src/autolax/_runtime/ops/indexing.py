"""Read from arrays. As in NumPy, a basic index gives a view."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np

from autolax._runtime.core import trace_errors
from autolax._runtime.ops import moving_slices, selecting, selections, subscripts
from autolax._runtime.ops.selections import Selection
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import evaluation, exact, folding, singularities, values, views
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.singularities import Derivation
from autolax._runtime.values.values import Value


def read(array: Value | Selection, raw_index: object) -> Any:
    if subscripts.is_host_element(array, raw_index):
        return array.data[raw_index]
    index = subscripts.parts_of(raw_index, array.ndim)
    if any(map(is_open, leaves := subscripts.leaves_of(index))):
        return resolve(lambda *each: read(array, subscripts.rebuild(index, each)), *leaves)
    if isinstance(array, Selection):
        return selecting.read_within(array, index)
    if (place := subscripts.in_base(array, index)) is not None:
        return read(*place)
    # NumPy copies for an index that is an array with no axes, and not for a scalar.
    copies = not subscripts.is_basic(index) or any(map(evaluation.changes_in_place, index))
    if any(map(values.is_on_device, (array, *leaves))) or any(map(selections.traced_extents, leaves)):
        index = subscripts.checked(array, index)
    if selecting.selects(array, index):
        return selecting.read(array, index)
    if copies:
        return _read(array, index)
    result = views.view_of(array, lambda of: _read(of, index), index)
    if Derivation.of(array):
        singularities.note(result, lambda data, *index: data[index], [array, *index], {}, "getitem")
    return result


def _read(array: Value, index: subscripts.Index) -> Any:
    leaves = subscripts.leaves_of(index)
    data = [values.data_of(x) for x in (array, *leaves)]
    if not any(isinstance(x, (jax.Array, Exact)) for x in data):
        return values.fresh(data[0][subscripts.rebuild(index, data[1:])])
    if (window := moving_slices.moving_slice(array, index)) is not None:
        return _read(window.read(), window.rest)
    if not any(isinstance(x, jax.Array) for x in data):
        step = exact.step(lambda of, *rest: np.copy(of[subscripts.rebuild(index, rest)])[()], *data)
        is_bounded = (subscripts.is_integer(x) and exact.bounds_of(x) for x in index)
        if type(data[0]) is np.ndarray and all(is_bounded):
            fixed = Value(step.args[0], array.kind)
            step.direct = lambda: subscripts.gather(fixed, index)
            step.cannot_fail = subscripts.is_one_block(array, index)
        return Value(step, array.kind)
    with trace_errors.tracing_errors(), folding.around((array, *leaves)):
        result = Value(subscripts.gather(array, index), array.kind, values.origins_of(array, *leaves))
    return values.derived(result, array)
