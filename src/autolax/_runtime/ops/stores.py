"""Store into arrays. As in NumPy, a store into a view reaches the array that it shows."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from autolax._lower import types
from autolax._runtime.core import trace_errors, walk
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap import aliases, snapshots
from autolax._runtime.ops import conversions, moving_slices, selecting, selections, subscripts, ufuncs
from autolax._runtime.ops.selections import Selection
from autolax._runtime.ops.subscripts import Index
from autolax._runtime.staging import failures
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import bounds, dtypes, evaluation, exact, markers, values, views
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.values import Kind, Value

_READ_ONLY = "assignment destination is read-only"


def write(array: Value | Selection, raw_index: object, new: object) -> None:
    if subscripts.is_host_element(array, raw_index) and values.is_number(new) and array.kind is Kind.NUMPY:
        return _on_host(array, raw_index, new)
    index, new = subscripts.parts_of(raw_index, array.ndim), values.boxed(new)
    leaves = subscripts.leaves_of(index)
    if any(map(is_open, (new, *leaves))):
        resolve(lambda x, y, *each: write(x, subscripts.rebuild(index, each), y), array, new, *leaves)
        return
    if isinstance(array, Selection):
        return selecting.write_within(array, index, new)
    if array.kind is Kind.PYTHON:
        number = dtypes.python_type(array.dtype)
        raise TypeError(f"'{number.__name__}' object does not support item assignment")
    is_read_only = array.kind is Kind.NUMPY and array.window is not None and not array.window.is_writeable
    if is_read_only or (type(array.data) is np.ndarray and not array.data.flags.writeable):
        raise ValueError(_READ_ONLY)
    if array.base.kind is Kind.JAX and not array.base.stored:
        RetraceHints.current().note_array_use(stores_into_jax=True)
    if (place := subscripts.in_base(array, index)) is not None:
        return write(*place, new)
    numbers = walk.leaves(new, (list, tuple)) if isinstance(new, (list, tuple)) else ()
    if isinstance(new, (list, tuple, range)) or markers.has_span(new):
        new = evaluation.as_array(new)
    data = [values.data_of(x) for x in (array, new, *leaves)]
    if any(isinstance(x, (jax.Array, Selection)) for x in data):
        index = subscripts.checked(array, index)
        for number in numbers:
            _check_conversion(array, number, ())
        new = _converted(array, new, index)
        if selecting.selects(array, index):
            return selecting.write(array, index, new)
    if extents := selections.traced_extents(new):
        raise selections.refusal(*extents)
    if not any(isinstance(x, (jax.Array, Exact)) for x in data):
        return _on_host(array, subscripts.rebuild(index, data[2:]), data[1])
    base, view = array.base, array.window
    aliases.will_change(base)
    if view is None:
        base.origins |= values.origins_of(new, *leaves)
        snapshots.assign(base, _updated(array, index, new, failures.store_mask(base)))
    elif view.index is not None and _can_chain(view.index, index):
        write(view.of, view.index + index, new)
    else:
        whole = Value(_updated(array, index, new), array.kind, values.origins_of(array, new))
        write(view.of, view.index if view.index is not None else _positions(view), whole)


def _on_host(array: Value, index: object, new: object) -> None:
    if not (data := array.data).flags.writeable:
        raise ValueError(_READ_ONLY)
    aliases.will_change(array.base)
    snapshots.will_store(array.base, in_place=True)
    data[index] = new


def _can_chain(first: Index, second: Index) -> bool:
    """Whether a store into `a[first][second]` can be made into `a[first + second]`."""
    is_plain = subscripts.is_basic(second) and not any(map(views.goes_around, second))
    return is_plain and all(map(subscripts.is_integer, first))


def _positions(view: values.View) -> Index:
    """An index that selects the view from the array that it is a window on."""
    shape = view.of.shape
    flat = view.take(Value(np.arange(int(np.prod(shape))).reshape(shape), Kind.NUMPY))
    if not values.is_on_device(flat):
        return np.unravel_index(values.data_of(flat), shape)
    parts = jnp.unravel_index(flat.data, shape)
    return tuple(subscripts.trusted(Value(x, Kind.NUMPY), size) for x, size in zip(parts, shape, strict=True))


def _updated(array: Value, index: Index, new: object, where: Flag = True) -> Any:
    """The data of `array` after the store, which changes nothing unless `where` is true."""
    data = [values.data_of(x) for x in (array, new, *subscripts.leaves_of(index))]

    def stored(of: Any, item: object, *leaves: Any) -> Any:
        of = of.copy()
        of[subscripts.rebuild(index, leaves)] = item
        return of

    if not any(isinstance(x, jax.Array) for x in data):
        samples = exact.samples_of(data[0])
        return exact.step(stored, *data, samples=samples) if exact.axes_of(*data) else stored(*data)
    if (window := moving_slices.moving_slice(array, index)) is not None:
        return window.holding(_updated(window.read(), window.rest, new, where))
    with trace_errors.tracing_errors():
        old = subscripts.elements(array)
        item = _item(new, old.dtype)
        is_all = len(index) == 1 and index[0] is ...
        if item.ndim and not is_all and not array.stored and isinstance(data[1], Tracer):
            # XLA's CPU back end (JAX 0.12.1) can overwrite a row of a gather's result while still reading it.
            item = lax.optimization_barrier(item)
        if index and subscripts.is_one_block(array, index):
            return _with_block(array, old, index, _broadcast(item, old.shape[len(index) :]), where)
        if where is not True:
            kept = subscripts.gather(array, index)
            item = jnp.where(values.on_device(where), _broadcast(item, kept.shape), kept)
        if is_all or not index:
            return _broadcast(item, old.shape)
        index = subscripts.for_jax(array, index)
        with subscripts.in_width_of(array):
            return old.at[index].set(item)


def _with_block(array: Value, old: jax.Array, index: Index, block: jax.Array, where: Flag) -> jax.Array:
    first, *rest = corner = subscripts.corner(array, index)
    if where is True:
        block = block.reshape((1,) * len(index) + block.shape)
        return lax.dynamic_update_slice(old, block, corner, allow_negative_indices=False)
    # A store that is out of bounds is dropped. To read the old element could make XLA copy the array.
    first = lax.select(values.on_device(where), first, first.dtype.type(len(old)))
    with subscripts.in_width_of(array):
        return old.at[first, *rest[: len(index) - 1]].set(block, wrap_negative_indices=False)


def _broadcast(item: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    extra = max(item.ndim - len(shape), 0)
    if item.shape[:extra] == (1,) * extra:
        item = item.reshape(item.shape[extra:])
    return jnp.broadcast_to(item, shape)


def _item(new: object, dtype: Any) -> Any:
    if jnp.issubdtype(dtype, jax.dtypes.extended):
        return values.on_device(new)
    if type(new) is not Value and not values.is_array(new):
        return jnp.asarray(np.array(new, dtype))
    if values.is_on_host(new) and not values.is_dynamic(new):
        return jnp.asarray(np.array(new.data).astype(dtype))
    return types.convert(values.on_device(new), dtype, False)


def _converted(array: Value, new: Any, index: Index) -> Any:
    """A number in the dtype of the array of integers that it is stored into, with NumPy's errors."""
    dtype = values.type_of(array.held).dtype
    if not values.is_scalar(new) or values.number_type(array) is not int or values.dtype_of(new) == dtype:
        return new
    _check_conversion(array, new, index)
    if type(new) is not Value:
        return np.array(new).astype(dtype)[()] if isinstance(new, np.generic) else dtype.type(new)
    return Value(_item(new, dtype), Kind.NUMPY, new.origins)


def _check_conversion(array: Value, number: Any, index: Index) -> None:
    """Raise where NumPy converts `number` by way of a Python int, and that fails. It casts any other silently."""
    dtype, kind, of = values.type_of(array.held).dtype, values.kind_of(number), values.number_type(number)
    if values.number_type(array) is not int or not values.is_scalar(number) or bounds.fits(number, dtype):
        return
    if array.kind is Kind.JAX:
        is_checked = kind is Kind.PYTHON and (of is int or not values.is_dynamic(number))
    elif kind is Kind.NUMPY:
        is_scalar = not evaluation.changes_in_place(number)
        is_checked = dtype.kind == "i" and subscripts.is_basic(index) and is_scalar
    else:
        is_one_element = all(map(subscripts.is_integer, index)) and len(index) in (0, array.ndim)
        is_checked = kind is Kind.PYTHON or is_one_element
    if not is_checked or of is complex:
        return
    if values.is_on_device(whole := conversions.int_(number)):
        ufuncs.check_fits(whole, dtype)
    else:
        evaluation.compute(lambda x: np.array(x, dtype)[()], int, [whole])
