"""Subscripts that make a selection, such as `a[mask]` and `a[:n]`, and subscripts of a selection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch
from autolax._runtime.ops import conversions, moving_slices, selections, subscripts, text
from autolax._runtime.ops.selections import Selection
from autolax._runtime.ops.subscripts import Index
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind, Value

_ALL = slice(None)


def _is_traced_mask(part: object) -> bool:
    return subscripts.is_mask(part) and values.is_dynamic(part)


def selects(array: Value, index: Sequence[Any]) -> bool:
    """Whether the shape of `array[index]` is traced."""
    is_basic = subscripts.is_basic(index)
    return any(
        type(part) is Selection
        or _is_traced_mask(part)
        or (type(part) is slice and moving_slices.has_traced_length(part, array.shape[axis]))
        or (type(part) is slice and is_basic and moving_slices.is_cut_short(part, array.shape[axis]))
        for part, axis in subscripts.with_axes(index, array.ndim)
    )


def _has_traced_step(index: Index) -> bool:
    return len(index) == 1 and type(index[0]) is slice and values.is_on_device(index[0].step)


def _stepped(array: Any, part: slice) -> tuple[Value, Any, Any, Any]:
    """The whole of `array`, and the start, stop and step of a slice along its first axis."""
    array, step = selections.packed(array, 0), conversions.index(part.step)
    raise_if(step == 0, ValueError("slice step cannot be zero"))
    raise_if(
        step < 0, ConversionError("the step of this slice is traced and negative", "Reverse the array first.")
    )
    size = values.on_device(array._length())
    ends = (x if x is None else values.on_device(conversions.index(x)) for x in (part.start, part.stop))
    start, stop = (
        y if x is None else jnp.clip(jnp.where(x < 0, x + size, x), 0, size)
        for x, y in zip(ends, (0, size), strict=True)
    )
    return selections.whole_of(array), start, stop, jnp.maximum(values.on_device(step), 1)


def _step_mask(array: Any, part: slice) -> tuple[Value, Value]:
    whole, start, stop, step = _stepped(array, part)
    places = jnp.arange(len(whole))
    return whole, Value((start <= places) & (places < stop) & ((places - start) % step == 0), Kind.NUMPY)


def _write_with_step(array: Any, part: slice, new: Any) -> None:
    if not values.is_scalar(new) or jnp.issubdtype(array.dtype, jnp.inexact):
        return dispatch.write_array(*_step_mask(array, part), new)
    # A sieve stores into few of the elements, and integers need no derivative, so it is a loop.
    whole, start, stop, step = _stepped(array, part)
    (one := Value(jnp.zeros(1, whole.dtype), whole.kind))[0] = new
    count = -((start - stop) // step)
    data = jax.lax.fori_loop(
        0, count, lambda n, x: x.at[start + n * step].set(one.data[0]), values.as_jax(whole)
    )
    return dispatch.write_array(whole, ..., Value(data, whole.kind))


def read(array: Value, index: Index) -> Any:
    """`array[index]`, where `selects(array, index)`."""
    if _has_traced_step(index):
        return _rows(*_step_mask(array, index[0]))
    if subscripts.is_basic(index):
        return _basic(array, index, storing=False)
    mask, *rest = index = _with_masks(array, index)
    takes_rows = _is_traced_mask(mask) and all(type(part) in (int, slice) for part in rest)
    if takes_rows and not selects(array, [0, *rest]):
        _check_shape(array, mask, 0)
        data = values.as_jax(array).reshape(mask.size, *array.shape[mask.ndim :])
        return _rows(Value(data, array.kind, array.origins)[:, *rest], mask)
    return _gathered(array, index)[0]


def read_within(array: Selection, index: Index) -> Any:
    if _has_traced_step(index):
        return _rows(*_step_mask(array, index[0]))
    if subscripts.is_basic(index):
        return _basic(array, index, storing=False)
    if not _has_positions(array, index):
        return _filtered(array, index)
    array = selections.packed(array, 0)
    return array.whole[_positions(array, index[0]), *index[1:]]


def write_within(array: Selection, index: Index, new: object) -> None:
    if _has_traced_step(index):
        _write_with_step(array, index[0], new)
    elif _has_positions(array, index) and array.whole.kind is Kind.NUMPY:
        array = selections.packed(array, 0)
        array.whole[_positions(array, index[0]), *index[1:]] = new
    elif not subscripts.is_basic(index):
        selections.assign(Selection(array.whole, _filtered(array, index).extents), new)
    elif len(index) == array.ndim and all(map(subscripts.is_integer, index)):
        places = tuple(_place(array, axis, part, True) for axis, part in enumerate(index))
        dispatch.write_array(array.whole, places, new)
    else:
        selections.assign(_basic(array, index, storing=True), new)


def write(array: Value, index: Index, new: object) -> None:
    """`array[index] = new`, where `selects(array, index)`."""
    if _has_traced_step(index):
        return _write_with_step(array, index[0], new)
    if subscripts.is_basic(index):
        return selections.assign(_basic(array, index, storing=True), new)
    index = _with_masks(array, index)
    at = next((n for n, part in enumerate(index) if _is_traced_mask(part)), 0)
    others = index[:at] + index[at + 1 :]
    is_simple = not others or (subscripts.is_basic(others) and not selections.extents_of(new))
    if _is_traced_mask(index[at]) and is_simple and not selects(array, (*index[:at], 0, *index[at + 1 :])):
        return _write_under_mask(array, index, at, new)
    target, only_there = _gathered(array, index)
    return dispatch.write_array(array, only_there(), selections.as_stored(target, new))


# Slices and integers.


def _basic(array: Value | Selection, index: Index, *, storing: bool) -> Any:
    ndim, parts, extents = array.ndim, [], []
    if not any(part is ... for part in index):
        index = (*index, ...)
    skipped = ndim - sum(part is not None and part is not ... for part in index)
    for given, first in subscripts.with_axes(index, ndim):
        for axis, part in enumerate([_ALL] * skipped if given is ... else [given], first):
            extent = None if part is None else selections.extents_of(array)[axis]
            if subscripts.is_integer(part):
                parts.append(_place(array, axis, part, storing))
                continue
            if part is not None and not part.start is part.stop is part.step is None:
                size = selections.whole_of(array).shape[axis]
                if extent is not None:
                    array = selections.packed(array, axis)
                    part, extent = moving_slices.cut(part, array.extents[axis])
                elif moving_slices.has_traced_length(part, size) or moving_slices.is_cut_short(part, size):
                    part, extent = moving_slices.cut(part, size)
            parts.append(part)
            extents.append(extent)
    # Taking the row first keeps a store into it from moving the other rows.
    leading = next((n for n, part in enumerate(parts) if not subscripts.is_integer(part)), len(parts))
    whole = selections.whole_of(array)[*parts[:leading]] if leading else selections.whole_of(array)
    return selections.selection(whole[*parts[leading:]] if extents else whole, extents)


def _place(array: Any, axis: int, index: Any, storing: bool) -> Any:
    """The position in `array.whole`, along `axis`, of the selected element number `index`."""
    extent = selections.extents_of(array)[axis]
    if extent is None:
        return index
    whole, count, index = array.whole, selections.count_of(extent), conversions.index(index)
    error = IndexError(text.deferred(subscripts.out_of_bounds, index, axis, count))
    if not whole.shape[axis]:
        raise error
    given, size = (subscripts.position_for(whole, x) for x in (index, count))
    with subscripts.in_width_of(whole):
        rank = jnp.where(given < 0, given + size, given)
        outside = (rank < 0) | (rank >= size)
        if whole.kind is Kind.JAX and not storing:  # JAX reads the nearest element, if there is one.
            rank, outside = jnp.clip(rank, 0, size - 1), size == 0
        place = jnp.argmax(extent.data.cumsum() > rank) if extent.shape else rank
        origins = values.origins_of(extent, index)
        if whole.kind is Kind.JAX and storing:  # And it drops a store that is out of bounds.
            return Value(jnp.where(outside, whole.shape[axis], place), Kind.NUMPY, origins)
    raise_if(Value(outside, Kind.PYTHON, origins), error)
    return subscripts.trusted(Value(place, Kind.NUMPY, origins), whole.shape[axis])


# Masks, and selections of positions.


def _flat(mask: Value) -> Value:
    """A flattened copy of `mask`, which a later store into the mask does not reach."""
    if mask.is_host:
        raise selections.refusal(mask)
    return Value(mask.data.reshape(-1), Kind.NUMPY, mask.origins)


def _rows(whole: Value, mask: Value) -> Selection:
    return Selection(whole, (_flat(mask), *[None] * (whole.ndim - 1)))


def _check_shape(array: Value, mask: Value, axis: int) -> None:
    if array.shape[axis : axis + mask.ndim] != mask.shape:
        raise IndexError("boolean index did not match indexed array")


def nonzero(array: Any, kind: Kind = Kind.NUMPY) -> tuple[Selection, ...]:
    for axis in range(len(selections.extents_of(array))):
        array = selections.packed(array, axis)
    whole = selections.filled(array, 0)
    mask = _flat(whole.astype(bool))
    positions = (axis.ravel() for axis in np.indices(whole.shape))
    return tuple(Selection(Value(axis, kind), [mask]) for axis in positions)


def _with_masks(array: Value, index: Index) -> Index:
    """`index`, with `mask` in place of each `np.flatnonzero(mask)`, since a mask needs no gather."""

    def simplest(part: Any, axis: int) -> Any:
        extents = selections.traced_extents(part)
        if extents and part.ndim == 1 and extents[0].shape and part.dtype.kind == "i":
            data = part.whole.data
            if type(data) is np.ndarray and np.array_equal(data, np.arange(array.shape[axis])):
                return extents[0]
        return part

    return tuple(map(simplest, index, subscripts.axes_of(index, array.ndim)))


def _has_positions(array: Selection, index: Index) -> bool:
    """Whether an array of integers indexes the first axis, and that alone has a traced length."""
    first = selections.whole_of(index[0])
    is_integer = values.has_axes(first) and values.number_type(first) is int
    return is_integer and all(extent is None for extent in array.extents[1:])


def _positions(array: Selection, given: Any) -> Any:
    """The rows of `array.whole` that `given` means. The selected ones come first."""
    count, whole, extents = array.length_of(0), selections.whole_of(given), selections.extents_of(given)
    data, size, origins = values.as_jax(whole).astype(int), count.data, values.origins_of(count, whole)
    places = jnp.where(data < 0, data + size, data)
    nearest = jnp.clip(places, 0, jnp.maximum(size - 1, 0))
    # JAX reads the nearest element, if there is one.
    is_outside = (size == 0) | ((places != nearest) & (array.whole.kind is not Kind.JAX))
    is_outside &= selections.inside(extents, data.shape)
    if data.size:
        first = Value(data.ravel()[is_outside.argmax()], Kind.NUMPY)
        error = IndexError(text.deferred(subscripts.out_of_bounds, first, 0, count))
        raise_if(Value(is_outside.any(), Kind.PYTHON, origins), error)
    return selections.selection(
        subscripts.trusted(Value(nearest, Kind.NUMPY, origins), len(array.whole)), extents
    )


def _filtered(array: Selection, index: Index) -> Selection:
    """`array[mask]`, where the mask was computed from a selection too."""
    mask = index[0]
    if len(index) > 1 or not selections.traced_extents(mask) or mask.ndim > 1 or mask.dtype != bool:
        raise selections.refusal(*array.extents)
    mask = selections.fitted(mask, 0, array.extents[0], len(array.whole))
    return Selection(array.whole.copy(), (_flat(selections.filled(mask, False)), *array.extents[1:]))


def _gathered(array: Value, index: Index) -> tuple[Selection, Callable[[], Index]]:
    """`array[index]` as a gather, and a function that makes the index for a store into just those elements."""
    parts: list[Any] = []
    for part, axis in subscripts.with_axes(index, array.ndim):
        if _is_traced_mask(part):
            _check_shape(array, part, axis)
        parts += nonzero(part) if _is_traced_mask(part) else [part]
    at = [n for n, part in enumerate(parts) if not (part is None or part is ... or type(part) is slice)]
    arrays = [parts[n] for n in at]
    has_selection = any(map(selections.traced_extents, arrays))
    if not has_selection or any(getattr(x, "dtype", type(x)) == np.bool_ for x in arrays):
        slices = subscripts.leaves_of([part for part in parts if type(part) is slice])
        traced = filter(values.is_dynamic, [*slices, *arrays])
        raise selections.refusal(*(extent for x in traced for extent in selections.traced_extents(x) or [x]))
    positions, extents = selections.aligned(*arrays)
    axes = subscripts.axes_of(parts, array.ndim)
    for n, position in zip(at, positions, strict=True):
        size = array.shape[axes[n]]
        if subscripts.lies_within(selections.whole_of(parts[n]), 0, size - 1):
            position = subscripts.trusted(position, size)
        elif type(parts[n]) is Selection and array.kind is Kind.NUMPY:
            # What is not selected must not fail the check.
            position = selections.filled(Selection(position, extents[-position.ndim :]), 0)
        parts[n] = position
    if selects(array, parts):
        raise selections.refusal(*extents)
    whole = array[*parts]
    # As in NumPy, index arrays that are not neighbours put their axes first.
    before = axes[at[0]] + sum(p is None for p in parts[: at[0]]) if at[-1] - at[0] < len(at) else 0

    def places() -> Index:
        # JAX drops a store that is out of bounds.
        first, size = subscripts.position_for(array, parts[at[0]]), array.shape[axes[at[0]]]
        shape = np.broadcast_shapes(*(dispatch.call_numeric(np.shape, x) for x in positions))
        with subscripts.in_width_of(array):
            dropped = Value(jnp.where(selections.inside(extents, shape), first, size), Kind.NUMPY)
        return (*parts[: at[0]], subscripts.trusted(dropped, size), *parts[at[0] + 1 :])

    after = whole.ndim - before - len(extents)
    return Selection(whole, [*[None] * before, *extents, *[None] * after]), places


def _write_under_mask(array: Value, index: Index, at: int, new: object) -> None:
    mask, old = index[at], subscripts.elements(array)
    axis = subscripts.axes_of(index, old.ndim)[at]
    _check_shape(array, mask, axis)
    trailing = old.shape[axis + mask.ndim :]
    has_rows = isinstance(new, (list, tuple)) or len(selections.extents_of(new)) > len(trailing)
    if has_rows or selections.traced_extents(new):
        new = selections.as_stored(_rows(Value(old.reshape(mask.size, *trailing), array.kind), mask), new)
        if new.ndim > len(trailing):
            new = new.reshape((*(mask.shape if len(new) == mask.size else ()), *new.shape[1:]))
    everywhere = Value(old, array.kind)
    dispatch.write_array(everywhere, (*index[:at], *[_ALL] * mask.ndim, *index[at + 1 :]), new)
    chosen = values.as_jax(mask).reshape(mask.shape + (1,) * len(trailing))
    data = jnp.where(chosen, everywhere.data, old)
    dispatch.write_array(array, ..., Value(data, array.kind, values.origins_of(everywhere, mask)))
