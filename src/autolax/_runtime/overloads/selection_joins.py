"""Join selections, and put rows into one or take them out, as `np.append` and `np.delete` do."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._runtime.core import dispatch
from autolax._runtime.ops import conversions, iterables, selections, subscripts, text
from autolax._runtime.ops.selections import Extent, Selection
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import evaluation, markers, values
from autolax._runtime.values.values import Kind, Value

Function = Callable[..., Any]


def _stack(apply: Function, rows: Any, axis: int = 0) -> Any:
    """Of a packed list, which has become the array `rows`."""
    if isinstance(rows, (list, tuple)) or axis:
        return NotImplemented
    raise_if(iterables.len_(rows) < 1, ValueError("need at least one array to stack"))
    return selections.selection(apply(selections.whole_of(rows)), selections.extents_of(rows))


def _with_axes(x: Any, ndim: int, *, as_column: bool = False) -> Any:
    """As `np.atleast_1d` or `np.atleast_2d`."""
    x = markers.contents_of(values.boxed(x))
    if not (values.has_axes(x) or type(x) is Selection or values.is_scalar(x)):
        x = evaluation.as_array(x)
    if values.is_scalar(x):
        return evaluation.as_array([x] if ndim == 1 else [[x]])
    return x if x.ndim >= ndim else x[:, None] if as_column else x[None]


def _concatenate(
    apply: Function, arrays: Any, axis: Any = 0, *, ndim: int = 0, as_column: bool = False
) -> Any:
    """`apply` joins whole arrays along `axis`, once each has `ndim` axes."""
    if not isinstance(arrays, (list, tuple)):  # A packed list.
        whole, (count, *_) = selections.whole_of(arrays), selections.extents_of(arrays)
        if axis or whole.ndim < 2:
            return NotImplemented
        rest = [None] * (whole.ndim - 2)
        return selections.selection(apply(whole), [None if count is None else count * whole.shape[1], *rest])
    # A number is given to `apply` as it is, since it may promote otherwise than an array.
    given = [x if values.is_scalar(x) else _with_axes(x, 0) for x in arrays]
    arrays = [_with_axes(x, ndim, as_column=as_column) for x in given] if ndim else given
    extents = list(map(selections.extents_of, arrays))
    if type(axis) is not int or not all(
        -len(each) <= axis < len(each) == len(extents[0]) for each in extents
    ):
        return NotImplemented
    axis %= len(extents[0])
    if any(extent is not None for each in extents for n, extent in enumerate(each) if n != axis):
        return NotImplemented
    parts = [(selections.extents_of(x)[axis], selections.whole_of(x).shape[axis]) for x in arrays]
    joined, extent = _closed_up(apply(list(map(selections.whole_of, given))), axis, parts)
    return Selection(joined, [extent if n == axis else None for n in range(joined.ndim)])


def _closed_up(joined: Value, axis: int, parts: list[tuple[Extent, int]]) -> tuple[Value, Extent]:
    """`joined` has parts of these extents and sizes. It gets one extent, which is a count unless a part has a mask."""
    if any(extent is not None and extent.shape for extent, _ in parts):
        masks = [jnp.broadcast_to(selections.inside([extent], [size]), size) for extent, size in parts]
        return joined, Value(jnp.concatenate(masks), Kind.NUMPY)
    given = data = values.as_jax(joined)
    start = count = 0
    for extent, size in parts:
        if type(count) is not int:
            part = jax.lax.slice_in_dim(given, start, start + size, axis=axis)
            data = jax.lax.dynamic_update_slice_in_dim(data, part, values.on_device(count), axis)
        start, count = start + size, count + (size if extent is None else extent)
    return Value(data, joined.kind, joined.origins), count


def _vstack(apply: Function, rows: Any) -> Any:
    return _stack(apply, rows) if getattr(rows, "ndim", 3) < 3 else _concatenate(apply, rows, ndim=2)


def _hstack(apply: Function, arrays: Any) -> Any:
    first = _with_axes(arrays[0], 1).ndim if isinstance(arrays, (list, tuple)) else arrays.ndim - 1
    return _concatenate(apply, arrays, int(first > 1), ndim=1)


def _append(apply: Function, arr: Any, values: Any, axis: Any = None) -> Any:
    arrays = [arr, values]
    if axis is None:
        arrays = [x.ravel() if type(x) is Value and x.ndim > 1 else x for x in arrays]
        if any(_with_axes(x, 1).ndim > 1 for x in arrays):
            return NotImplemented
    return _concatenate(lambda wholes: apply(*wholes, axis=axis), arrays, axis or 0, ndim=int(axis is None))


def _position(x: Any, given: Any, *, is_between: bool) -> Any:
    """That of a row of `x`, or of a place between rows, from the start."""
    at, count = conversions.index(given), iterables.len_(x)
    error = IndexError(text.deferred(subscripts.out_of_bounds, at, 0, count))
    raise_if((at < -count) | (at >= count + is_between), error)
    return at + (at < 0) * count


def _is_by_row(x: Any, at: Any, axis: Any) -> bool:
    is_numpy = type(x) is Selection and x.whole.kind is Kind.NUMPY
    return is_numpy and subscripts.is_integer(at) and (x.ndim == 1 if axis is None else axis == 0)


def _insert(apply: Function, arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    if not _is_by_row(arr, obj, axis):
        return NotImplemented
    new, at = apply(arr.whole[:0], 0, values, axis), _position(arr, obj, is_between=True)
    return dispatch.call_numeric(np.concatenate, [arr[:at], new, arr[at:]])


def _without(apply: Function, arr: Any, obj: Any, axis: Any = None) -> Any:
    if not _is_by_row(arr, obj, axis):
        return NotImplemented
    at = _position(arr, obj, is_between=False)
    return dispatch.call_numeric(np.concatenate, [arr[:at], arr[at + 1 :]])


RULES: dict[str, Function] = {
    "stack": _stack, "vstack": _vstack, "hstack": _hstack, "append": _append, "insert": _insert, "delete": _without,
    "concatenate": lambda apply, arrays, axis=0: _concatenate(functools.partial(apply, axis=axis), arrays, axis),
    "column_stack": lambda apply, tup: _concatenate(apply, tup, 1, ndim=2, as_column=True),
}  # fmt: skip
"""Each takes the function as it applies to whole arrays, and then its arguments. It may give NotImplemented."""
