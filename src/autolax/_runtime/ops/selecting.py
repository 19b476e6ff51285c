"""Subscripts that make a selection, or are applied to one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._runtime.core import dispatch
from autolax._runtime.core.context import here
from autolax._runtime.ops import conversions, moving_slices, selections, subscripts, text
from autolax._runtime.ops.selections import Selection
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import dtypes, linear, values
from autolax._runtime.values.values import Kind, Value

_ALL = slice(None)


def _is_traced_mask(part: Any) -> bool:
    return subscripts.is_mask(part) and values.is_dynamic(part)


def selects(array: Value, index: Sequence[Any]) -> bool:
    """Whether the shape of `array[index]` is traced."""
    return any(
        type(part) is Selection
        or _is_traced_mask(part)
        or (type(part) is slice and moving_slices.has_traced_length(part, array.shape[axis]))
        for part, axis in zip(index, subscripts.axes_of(index, array.ndim), strict=True)
    )


def read(array: Any, index: tuple[Any, ...], *, storing: bool = False) -> Any:

    if subscripts.is_basic(index):
        return selections.selection(*_basic(array, index, storing))
    if type(array) is Selection:
        return _filtered(array, index)
    mask, *rest = index = _with_masks(array, index)
    if (
        _is_traced_mask(mask)
        and all(type(p) in (int, slice) for p in rest)
        and not selects(array, [0, *rest])
    ):
        _check_shape(array, mask, 0)
        data = values.as_jax(array).reshape(mask.size, *array.shape[mask.ndim :])
        whole = Value(data, array.kind, array.origins)[:, *rest]
        return Selection(whole, (_flat(mask), *[None] * (whole.ndim - 1)))
    return _gathered(array, index)[0]


def write(array: Any, index: tuple[Any, ...], new: Any) -> None:
    if subscripts.is_basic(index):
        if type(array) is Selection and len(index) == array.ndim and all(map(subscripts.is_integer, index)):
            places = tuple(_place(array, axis, part, True) for axis, part in enumerate(index))
            return dispatch.write_array(array.whole, places, new)
        target = read(array, index, storing=True)
        return (
            selections.assign(target, new)
            if type(target) is Selection
            else dispatch.write_array(target, ..., new)
        )
    if type(array) is Selection:
        return selections.assign(Selection(array.whole, _filtered(array, index).extents), new)
    index = _with_masks(array, index)
    at = next((n for n, part in enumerate(index) if _is_traced_mask(part)), 0)
    others = index[:at] + index[at + 1 :]
    is_simple = not others or (subscripts.is_basic(others) and not selections.extents_of(new))
    if _is_traced_mask(index[at]) and is_simple and not selects(array, (*index[:at], 0, *index[at + 1 :])):
        return _write_under_mask(array, index, at, new)
    target, only_there = _gathered(array, index)
    return dispatch.write_array(array, only_there(), selections.as_stored(target, new))


# Slices and integers.


def _basic(array: Any, index: tuple[Any, ...], storing: bool) -> tuple[Any, list[selections.Extent]]:
    ndim, parts, extents = array.ndim, [], []
    if not any(part is ... for part in index):
        index = (*index, ...)
    for given, first in zip(index, subscripts.axes_of(index, ndim), strict=True):
        skipped = ndim - sum(part is not None and part is not ... for part in index)
        for axis, part in enumerate([_ALL] * skipped if given is ... else [given], first):
            extent = None if part is None else selections.extents_of(array)[axis]
            if subscripts.is_integer(part):
                parts.append(_place(array, axis, part, storing))
                continue
            if part is not None and not part.start is part.stop is part.step is None:
                size = selections.wholes(array).shape[axis]
                if extent is not None:
                    array = selections.packed(array, axis)
                    part, extent = _cut(part, array.extents[axis])
                elif moving_slices.has_traced_length(part, size):
                    part, extent = _cut(part, size)
            parts.append(part)
            extents.append(extent)
    # Taking the row first keeps a store into it from moving the other rows.
    leading = next((n for n, part in enumerate(parts) if not subscripts.is_integer(part)), len(parts))
    whole = selections.wholes(array)[*parts[:leading]] if leading else selections.wholes(array)
    return whole[*parts[leading:]] if extents else whole, extents


def _cut(part: slice, size: Any) -> tuple[slice, Value]:
    """A slice of fixed length that begins with what `part` takes from `size` elements, and how many that is."""
    step = 1 if part.step is None else conversions.index(part.step)
    if type(step) is not int:
        raise selections.refusal(step)
    if not step:
        raise ValueError("slice step cannot be zero")

    if any(subscripts.is_mask(x) and x.kind is Kind.NUMPY for x in (part.start, part.stop)):
        raise TypeError("slice indices must be integers or None or have an __index__ method")

    def measured(size: Any, start: Any, stop: Any) -> Any:
        low, high = (0, size) if step > 0 else (-1, size - 1)
        start, stop = (
            default if x is None else jnp.clip(jnp.where(x < 0, x + size, x), low, high)
            for x, default in zip((start, stop), (low, high) if step > 0 else (high, low), strict=True)
        )
        return jnp.asarray(start), jnp.maximum(-((start - stop) // step), 0)

    bounds = [
        x if x is None else conversions.index(subscripts.not_promoted(x))
        for x in (size, part.start, part.stop)
    ]
    bounds = [max(min(x, 2**31 - 1), 1 - 2**31) if type(x) is int else x for x in bounds]
    # Equal bounds give one count, and so slices that meet need no check of their lengths.
    given = zip((size, part.start, part.stop), bounds, strict=True)
    key = _cut, step, *(linear.of(x) or linear.of(bound) for x, bound in given)
    found = here.scope.remembered(
        key, lambda: tuple(map(dtypes.as_python, measured(*map(values.on_device, bounds))))
    )
    start, count = (Value(x, Kind.PYTHON, values.origins_of(*bounds)) for x in found)
    if step > 0 and part.start is None:
        return slice(None, None, step), count
    return slice(start, moving_slices.AROUND, step), count


def _place(array: Any, axis: int, index: Any, storing: bool) -> Any:
    """Where in the whole the selected element of this index is."""
    extent = selections.extents_of(array)[axis]
    if extent is None:
        return index
    count, index = selections.count_of(extent), conversions.index(index)
    rank = (count + index if index < 0 else index) if type(index) is int else index + (index < 0) * count
    # JAX reads the nearest element, if there is one.
    is_lenient = array.whole.kind is Kind.JAX and not storing
    message = text.deferred(_out_of_bounds, index, axis, count)
    raise_if(count == 0 if is_lenient else (rank < 0) | (rank >= count), IndexError(message))
    rank = dispatch.call_numeric(np.clip, rank, 0, count - 1) if is_lenient else rank
    if not array.whole.shape[axis]:
        raise IndexError(message)
    return (extent.cumsum() > rank).argmax() if extent.shape else rank


def _out_of_bounds(index: int, axis: int, size: int) -> str:
    return f"index {index} is out of bounds for axis {axis} with size {size}"


# Masks, and selections of positions.


def _flat(mask: Value) -> Value:
    """A copy, which a later store into the mask does not reach."""
    if mask.is_host:
        raise selections.refusal(mask)
    return Value(mask.data.reshape(-1), Kind.NUMPY, mask.origins)


def _check_shape(array: Value, mask: Value, axis: int) -> None:
    if array.shape[axis : axis + mask.ndim] != mask.shape:
        raise IndexError("boolean index did not match indexed array")


def nonzero(array: Any, kind: Kind = Kind.NUMPY) -> tuple[Selection, ...]:
    for axis in range(array.ndim) if type(array) is Selection else ():
        array = selections.packed(array, axis)
    whole = selections.filled(array, 0)
    mask = _flat(whole.astype(bool))
    positions = (axis.ravel() for axis in np.indices(whole.shape))
    return tuple(Selection(Value(axis, kind), [mask]) for axis in positions)


def _with_masks(array: Value, index: tuple[Any, ...]) -> tuple[Any, ...]:
    """`a[np.flatnonzero(mask)]` is `a[mask]`, which needs no gather."""

    def simplest(part: Any, axis: int) -> Any:
        if type(part) is Selection and part.ndim == 1 and part.extents[0].shape and part.dtype.kind == "i":
            data = part.whole.data
            if type(data) is np.ndarray and np.array_equal(data, np.arange(array.shape[axis])):
                return part.extents[0]
        return part

    return tuple(map(simplest, index, subscripts.axes_of(index, array.ndim)))


def _filtered(array: Selection, index: tuple[Any, ...]) -> Selection:
    """`array[mask]`, where the mask was computed from a selection too."""
    mask = index[0]
    if len(index) > 1 or type(mask) is not Selection or mask.ndim > 1 or mask.dtype != bool:
        raise selections.refusal(*array.extents)
    mask = selections.fitted(mask, 0, array.extents[0], len(array.whole))
    return Selection(array.whole.copy(), (_flat(selections.filled(mask, False)), *array.extents[1:]))


def _gathered(array: Value, index: tuple[Any, ...]) -> tuple[Selection, Callable[[], tuple[Any, ...]]]:
    """`array[index]` by the positions that are selected, and what makes an index that stores only there."""
    parts: list[Any] = []
    for part, axis in zip(index, subscripts.axes_of(index, array.ndim), strict=True):
        if _is_traced_mask(part):
            _check_shape(array, part, axis)
        parts += nonzero(part) if _is_traced_mask(part) else [part]
    at = [n for n, part in enumerate(parts) if not (part is None or part is ... or type(part) is slice)]
    chosen = [parts[n] for n in at if type(parts[n]) is Selection]
    if not chosen or any(getattr(parts[n], "dtype", type(parts[n])) == np.bool_ for n in at):
        raise selections.refusal(*(x for x in subscripts.leaves_of(parts) for x in _traced_in(x)))
    positions, extents = selections.aligned(*(parts[n] for n in at))
    for n, position in zip(at, positions, strict=True):
        parts[n] = position
    if selects(array, parts):
        raise selections.refusal(*extents)
    axes, whole = subscripts.axes_of(parts, array.ndim), array[*parts]
    # As in NumPy, index arrays that are not neighbours put their axes first.
    before = axes[at[0]] + sum(p is None for p in parts[: at[0]]) if at[-1] - at[0] < len(at) else 0

    def places() -> tuple[Any, ...]:
        # JAX drops a store that is out of bounds.
        first = subscripts.for_jax([parts[at[0]]])[0]
        inside = selections.inside(
            extents, np.broadcast_shapes(*map(functools.partial(dispatch.call_numeric, np.shape), positions))
        )
        dropped = Value(jnp.where(inside, first, array.shape[axes[at[0]]]), Kind.NUMPY)
        return (*parts[: at[0]], dropped, *parts[at[0] + 1 :])

    return Selection(
        whole, [*[None] * before, *extents, *[None] * (whole.ndim - before - len(extents))]
    ), places


def _traced_in(leaf: Any) -> Sequence[selections.Extent]:
    return leaf.extents if type(leaf) is Selection else [leaf] if values.is_dynamic(leaf) else []


def _write_under_mask(array: Value, index: tuple[Any, ...], at: int, new: Any) -> None:
    mask, old = index[at], values.as_jax(array)
    axis = subscripts.axes_of(index, old.ndim)[at]
    _check_shape(array, mask, axis)
    trailing = old.shape[axis + mask.ndim :]
    if (
        type(new) is Selection
        or isinstance(new, (list, tuple))
        or len(selections.extents_of(new)) > len(trailing)
    ):
        rows = Value(old.reshape(mask.size, *trailing), array.kind)
        new = selections.as_stored(Selection(rows, (_flat(mask), *[None] * len(trailing))), new)
        if new.ndim > len(trailing):
            new = new.reshape((*(mask.shape if len(new) == mask.size else ()), *new.shape[1:]))
    everywhere = Value(old, array.kind)
    dispatch.write_array(everywhere, (*index[:at], *[_ALL] * mask.ndim, *index[at + 1 :]), new)
    chosen = values.as_jax(mask).reshape(mask.shape + (1,) * len(trailing))
    data = jnp.where(chosen, everywhere.data, old)
    dispatch.write_array(array, ..., Value(data, array.kind, values.origins_of(everywhere, mask)))
