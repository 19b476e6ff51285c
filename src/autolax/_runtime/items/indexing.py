"""Read from arrays and store into them, with NumPy's views."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.control import branches, failures
from autolax._runtime.items import masks
from autolax._runtime.state import aliases, arithmetic, choices, exact, logic, markers, values, views
from autolax._runtime.state.context import Unroll, because


def as_array(items: Any) -> Any:
    """A nested list or a range as a NumPy-like array."""
    return rt.twins.call(np.asarray, items)


def not_promoted(index: Any) -> Any:
    """`index`, unless it is a traced Python float, which may be an int that a merge has promoted."""
    if type(index) is values.Value and index.kind is values.Kind.PYTHON and not index.is_host:
        if arithmetic.python_type(index.data.dtype) is float:
            raise ConversionError(
                "this index is a float, or an int that has met a float on another path",
                "Start from an int such as `-1` or `len(xs)`, or write `int(...)`.",
            )
    return index


def _parts(index: Any, ndim: int) -> tuple[Any, ...]:
    def part(x: Any) -> Any:
        x = masks.as_index(not_promoted(x))
        if type(x) is slice:
            return slice(*map(values.boxed, (x.start, x.stop, x.step)))
        if isinstance(x, (list, tuple, range)):
            return as_array(x) if len(x) else np.zeros(0, int)
        return int(x) if isinstance(x, int) and type(x) is not bool else values.boxed(x)

    parts = list(map(part, index if type(index) is tuple else (index,)))
    # `a[i, :]` is `a[i]`, which has a faster form.
    rest = list(itertools.dropwhile(_is_integer, parts))
    if len(rest) < len(parts) and all(
        p is ... or (type(p) is slice and p.start is p.stop is p.step is None) for p in rest
    ):
        axes_of(parts, ndim)
        del parts[len(parts) - len(rest) :]
    return tuple(parts)


def _leaves(index: Sequence[Any]) -> list[Any]:
    return [
        x for part in index for x in ((part.start, part.stop, part.step) if type(part) is slice else (part,))
    ]


def _rebuild(index: Sequence[Any], leaves: Sequence[Any]) -> tuple[Any, ...]:
    rest = iter(leaves)
    return tuple(slice(next(rest), next(rest), next(rest)) if type(p) is slice else next(rest) for p in index)


def _is_integer(part: Any) -> bool:
    if type(part) is values.Value:
        return not part.shape and bool(jnp.issubdtype(values.type_of(part.held).dtype, jnp.integer))
    return isinstance(part, (int, np.integer)) and type(part) is not bool


def is_mask(part: Any) -> bool:
    return type(part) is values.Value and values.type_of(part.held).dtype == bool


def _is_basic(index: Sequence[Any]) -> bool:
    return all(p is None or p is ... or type(p) is slice or _is_integer(p) for p in index)


def _is_late(x: Any) -> bool:
    """Whether `x` is not known while tracing."""
    return type(x) is values.Value and (isinstance(x.data, exact.Exact) or values.is_abstract(x.data))


def axes_of(index: Sequence[Any], ndim: int) -> list[int]:
    """The first axis that each part of `index` applies to."""
    widths = [0 if p is None or p is ... or type(p) is bool else p.ndim if is_mask(p) else 1 for p in index]
    widths = [ndim - sum(widths) if p is ... else width for p, width in zip(index, widths, strict=True)]
    if sum(widths) > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {sum(widths)} were indexed"
        )
    return [sum(widths[:n]) for n in range(len(index))]


def _in_range(index: int, size: int, axis: int) -> bool:
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return True


def _check_bounds(array: values.Value, index: Sequence[Any], strict: bool) -> bool:
    """Whether each integer is known to be in range and not negative. If `strict`, the host checks the rest."""
    proven = True
    for part, axis in zip(index, axes_of(index, array.ndim), strict=True):
        if not _is_integer(part):
            continue
        data, size = values.data_of(part), array.shape[axis]
        bounds = (int(data), int(data)) if isinstance(data, (int, np.integer)) else exact.bounds_of(data)
        if type(size) is not int:
            proven = False
            continue
        proven &= bounds is not None and 0 <= bounds[0] and bounds[1] < size
        if (
            strict
            and not isinstance(data, jax.Array)
            and not (bounds and -size <= bounds[0] and bounds[1] < size)
        ):
            arithmetic.compute(_in_range, _in_range, [part, size, axis])
    return proven


def _for_jax(index: Sequence[Any]) -> tuple[Any, ...]:
    def leaf(x: Any, in_slice: bool) -> Any:
        if type(x) is not values.Value:
            return x
        return (
            operator.index(x)
            if in_slice
            else x.data
            if is_mask(x) and not _is_late(x)
            else values.on_device(x)
        )

    return tuple(
        slice(*(leaf(x, True) for x in _leaves([p]))) if type(p) is slice else leaf(p, False) for p in index
    )


def _corner(array: values.Value, index: Sequence[Any]) -> list[Any]:
    starts = [*_for_jax(index), *[0] * (array.ndim - len(index))]
    return [
        types.convert(x, exact.int_dtype(), False) if hasattr(x, "dtype") else exact.int_dtype().type(x)
        for x in starts
    ]


def _gather(array: values.Value, index: Sequence[Any], proven: bool) -> Any:
    data = jnp.asarray(values.on_device(array))
    if (
        proven
        and all(map(_is_integer, index))
        and any(map(_is_late, index))
        and all(type(n) is int for n in array.shape)
    ):
        sizes = (1,) * len(index) + array.shape[len(index) :]
        block = lax.dynamic_slice(data, _corner(array, index), sizes, allow_negative_indices=False)
        return lax.squeeze(block, range(len(index)))
    return data[_for_jax(index)]


def read(array: values.Value, raw_index: Any) -> Any:
    index = _parts(raw_index, array.ndim)
    if any(map(choices.is_open, _leaves(index))):
        return choices.resolve(lambda *leaves: read(array, _rebuild(index, leaves)), *_leaves(index))
    if not _is_basic(index):
        if any(is_mask(part) and _is_late(part) for part in index):
            return masks.read(array, index)
        return _read(array, index)
    return views.view_of(array, lambda of: _read(of, index), index)


def _read(array: values.Value, index: tuple[Any, ...]) -> Any:
    leaves = _leaves(index)
    data = [values.data_of(x) for x in (array, *leaves)]
    if not any(isinstance(x, (jax.Array, exact.Exact)) for x in data):
        return values.fresh(data[0][_rebuild(index, data[1:])])
    window = _window(array, index)
    if window is not None:
        return _read(window.read(), window.rest)
    on_host = not any(isinstance(x, jax.Array) for x in data)
    proven = _check_bounds(array, index, strict=array.kind is values.Kind.NUMPY and not on_host)
    if on_host:
        step = exact.step(lambda of, *rest: np.copy(of[_rebuild(index, rest)])[()], *data)
        if type(data[0]) is np.ndarray and all(
            _is_integer(x) and exact.bounds_of(values.data_of(x)) for x in index
        ):
            fixed = values.Value(step.args[0], array.kind)
            step.direct, step.cannot_fail = (lambda: _gather(fixed, index, proven)), proven
        return values.Value(step, array.kind)
    with failures.tracing_errors():
        return values.Value(_gather(array, index, proven), array.kind, values.origins_of(array, *leaves))


class _Window:
    """A slice of fixed length that starts at a traced position."""

    def __init__(
        self, array: values.Value, axis: int, start: Any, length: int, rest: tuple[Any, ...]
    ) -> None:
        self.array, self.axis, self.length, self.rest = array, axis, length, rest
        self.start, self.may_be_negative = start, check_window(start, length, array.shape[axis])

    def read(self) -> values.Value:
        data, start = jnp.asarray(values.on_device(self.array)), values.on_device(self.start)
        block = lax.dynamic_slice_in_dim(
            data, start, self.length, self.axis, allow_negative_indices=self.may_be_negative
        )
        return values.Value(block, self.array.kind, values.origins_of(self.array, self.start))

    def updated(self, new: Any) -> Any:
        return self.holding(_updated(self.read(), self.rest, new))

    def holding(self, block: Any) -> Any:
        data, start = jnp.asarray(values.on_device(self.array)), values.on_device(self.start)
        return lax.dynamic_update_slice_in_dim(
            data, block, start, self.axis, allow_negative_indices=self.may_be_negative
        )


def check_window(start: Any, length: int, size: int) -> bool:
    """Make sure that a slice lies within its sequence. Gives whether it may count from the end."""

    def overhang() -> None:
        raise IndexError("a slice with a traced start overhangs its array")

    from_the_end = logic.both(logic.truth(start > -size - 1), logic.truth(start < -length))
    from_the_start = logic.both(logic.truth(start > -1), logic.truth(start < size - length + 1))
    fits = logic.either(from_the_start, from_the_end)
    if type(fits) is values.Value and fits.is_host:
        exact.step(_must_hold, fits.data)
    elif fits is False and start.is_host:
        raise Unroll("a slice that depends on its index is cut short", start.data.axis)
    else:
        branches.either_way(fits, lambda: None, overhang, [])
    return from_the_end is not False


def _must_hold(flag: Any) -> bool:
    if not flag:
        raise IndexError
    return True


def window_of(array: values.Value, raw_index: Any) -> _Window | None:
    has_slice = any(type(part) is slice for part in (raw_index if type(raw_index) is tuple else (raw_index,)))
    return _window(array, _parts(raw_index, array.ndim)) if has_slice else None


def _window(array: values.Value, index: tuple[Any, ...]) -> _Window | None:
    for n, (part, axis) in enumerate(zip(index, axes_of(index, array.ndim), strict=True)):
        late = [x for x in _leaves([part]) if _is_late(x)] if type(part) is slice else []
        if not late:
            continue
        length = (
            None if part.start is None or part.stop is None else arithmetic.difference(part.stop, part.start)
        )
        step = 1 if part.step is None else part.step
        if length is not None and 0 < length <= array.shape[axis] and type(step) is int and step > 0:
            return _Window(
                array, axis, part.start, length, (*index[:n], slice(None, None, step), *index[n + 1 :])
            )
        if all(x.is_host for x in late):
            raise Unroll("the length of a slice depends on its index", late[0].data.axis)
        raise ConversionError(
            "the length of this slice is traced",
            f"A bound is traced because {because(values.origins_of(*late))}. Take a slice of fixed length, as in "
            "`x[i : i + 4]`, or mask the whole array: `jnp.where(jnp.arange(len(x)) < n, x, 0)`.",
        )
    return None


def write(array: values.Value, raw_index: Any, new: Any) -> None:
    index, new = _parts(raw_index, array.ndim), values.boxed(new)
    if any(map(choices.is_open, (new, *_leaves(index)))):
        return choices.resolve(  # type: ignore[no-any-return]
            lambda x, y, *leaves: write(x, _rebuild(index, leaves), y), array, new, *_leaves(index)
        )
    if isinstance(new, (list, tuple, range)) or markers.has_stretch(new):
        new = as_array(new)
    if array.kind is values.Kind.PYTHON:
        raise TypeError(
            f"'{arithmetic.python_type(array.dtype).__name__}' object does not support item assignment"
        )
    base, view = array.base, array.window
    aliases.will_change(base)
    data = [values.data_of(x) for x in (array, new, *_leaves(index))]
    if not any(isinstance(x, (jax.Array, exact.Exact, masks.Masked)) for x in data):
        base.will_change()
        data[0][_rebuild(index, data[2:])] = data[1]
    elif view is None:
        base.origins |= values.origins_of(new, *_leaves(index))
        base.assign(_updated(array, index, new))
    elif view.index is not None and all(map(_is_integer, view.index)) and _is_basic(index):
        write(view.of, view.index + index, new)
    else:
        whole = values.Value(_updated(array, index, new), array.kind, values.origins_of(array, new))
        write(view.of, view.index if view.index is not None else _positions(view), whole)
    return None


def _positions(view: views.View) -> tuple[Any, ...]:
    """An index that selects the view from the array that it is a window on."""
    shape = view.of.shape
    flat = view.take(values.Value(np.arange(int(np.prod(shape))).reshape(shape), values.Kind.NUMPY)).data
    return np.unravel_index(flat, shape)


def _updated(array: values.Value, index: tuple[Any, ...], new: Any) -> Any:
    """The data of `array` after the store."""
    data = [values.data_of(x) for x in (array, new, *_leaves(index))]
    if not any(isinstance(x, (jax.Array, masks.Masked)) for x in data):

        def stored(of: Any, item: Any, *leaves: Any) -> Any:
            of = of.copy()
            of[_rebuild(index, leaves)] = item
            return of

        return exact.step(stored, *data) if exact.axes_of(*data) else stored(*data)
    if any(is_mask(part) and _is_late(part) for part in index):
        return masks.updated(array, index, new)
    window = _window(array, index)
    if window is not None:
        return window.updated(new)
    proven = _check_bounds(array, index, strict=True)
    with failures.tracing_errors():
        old = jnp.asarray(values.on_device(array))
        item = as_stored(new, old.dtype)
        if len(index) == 1 and index[0] is ...:
            return _broadcast(item, old.shape)
        if item.ndim and not array.stored and isinstance(data[1], Tracer):
            # XLA's CPU back end (JAX 0.12.1) can overwrite a row of a gather's result while still reading it.
            item = lax.optimization_barrier(item)
        if proven and all(map(_is_integer, index)) and all(type(n) is int for n in array.shape):
            block = _broadcast(item, old.shape[len(index) :]).reshape(
                (1,) * len(index) + old.shape[len(index) :]
            )
            return lax.dynamic_update_slice(old, block, _corner(array, index), allow_negative_indices=False)
        return old.at[_for_jax(index)].set(item)


def _broadcast(item: Any, shape: tuple[int, ...]) -> Any:
    extra = max(item.ndim - len(shape), 0)
    return jnp.broadcast_to(
        item.reshape(item.shape[extra:]) if item.shape[:extra] == (1,) * extra else item, shape
    )


def as_stored(new: Any, dtype: Any) -> Any:
    """A store keeps the array's dtype."""
    if jnp.issubdtype(dtype, jax.dtypes.extended):
        return values.on_device(new)
    if type(new) is not values.Value and not values.is_array(new):
        return jnp.asarray(np.array(new, dtype))
    return types.convert(values.on_device(new), dtype, False)
