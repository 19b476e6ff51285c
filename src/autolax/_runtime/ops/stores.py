"""Store into arrays. As in NumPy, a store into a view reaches the array that it shows."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer

from autolax._lower import types
from autolax._runtime.core import trace_errors
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap import aliases, opaque, snapshots
from autolax._runtime.ops import moving_slices, selecting, selections, subscripts
from autolax._runtime.ops.selections import Selection
from autolax._runtime.ops.subscripts import Index
from autolax._runtime.staging import failures
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import dtypes, evaluation, exact, markers, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.values import Kind, Value


def write(array: Value | Selection, raw_index: object, new: object) -> None:
    index, new = subscripts.parts_of(raw_index, array.ndim), values.boxed(new)
    leaves = subscripts.leaves_of(index)
    if any(map(is_open, (new, *leaves))):
        resolve(lambda x, y, *each: write(x, subscripts.rebuild(index, each), y), array, new, *leaves)
        return
    if isinstance(array, Selection):
        return selecting.write_within(array, index, new)
    if isinstance(new, (list, tuple, range)) or markers.has_span(new):
        new = evaluation.as_array(new)
    if array.kind is Kind.PYTHON:
        number = dtypes.python_type(array.dtype)
        raise TypeError(f"'{number.__name__}' object does not support item assignment")
    data = [values.data_of(x) for x in (array, new, *leaves)]
    if any(isinstance(x, (jax.Array, Selection)) for x in data) and selecting.selects(array, index):
        return selecting.write(array, index, new)
    if extents := selections.traced_extents(new):
        raise selections.refusal(*extents)
    base, view = array.base, array.window
    if type(array.data) is np.ndarray and not array.data.flags.writeable:
        raise ValueError("assignment destination is read-only")
    aliases.will_change(base)
    if not any(isinstance(x, (jax.Array, Exact)) for x in data):
        opaque.check_store(data[0])
        snapshots.will_store(base, in_place=True)
        data[0][subscripts.rebuild(index, data[2:])] = data[1]
    elif view is None:
        base.origins |= values.origins_of(new, *leaves)
        snapshots.assign(base, _updated(array, index, new, failures.store_mask(base)))
    elif view.index is not None and _can_chain(view.index, index):
        write(view.of, view.index + index, new)
    else:
        whole = Value(_updated(array, index, new), array.kind, values.origins_of(array, new))
        write(view.of, view.index if view.index is not None else _positions(view), whole)


def _can_chain(first: Index, second: Index) -> bool:
    """Whether a store into `a[first][second]` can be made into `a[first + second]`."""
    is_plain = subscripts.is_basic(second) and not any(map(moving_slices.goes_around, second))
    return is_plain and all(map(subscripts.is_integer, first))


def _positions(view: values.View) -> Index:
    """An index that selects the view from the array that it is a window on."""
    shape = view.of.shape
    flat = view.take(Value(np.arange(int(np.prod(shape))).reshape(shape), Kind.NUMPY))
    if not values.is_on_device(flat):
        return np.unravel_index(values.data_of(flat), shape)
    return tuple(Value(part, flat.kind) for part in jnp.unravel_index(flat.data, shape))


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
    proven = subscripts.check_bounds(array, index, strict=True)
    with trace_errors.tracing_errors():
        old = subscripts.elements(array)
        item = _converted(new, old.dtype)
        if where is not True:
            kept = subscripts.gather(array, index, proven)
            item = jnp.where(values.on_device(where), _broadcast(item, kept.shape), kept)
        if len(index) == 1 and index[0] is ...:
            return _broadcast(item, old.shape)
        if item.ndim and not array.stored and isinstance(data[1], Tracer):
            # XLA's CPU back end (JAX 0.12.1) can overwrite a row of a gather's result while still reading it.
            item = lax.optimization_barrier(item)
        if proven and subscripts.is_one_block(array, index):
            shape = old.shape[len(index) :]
            block = _broadcast(item, shape).reshape((1,) * len(index) + shape)
            corner = subscripts.corner(array, index)
            return lax.dynamic_update_slice(old, block, corner, allow_negative_indices=False)
        return old.at[subscripts.for_jax(index)].set(item)


def _broadcast(item: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    extra = max(item.ndim - len(shape), 0)
    if item.shape[:extra] == (1,) * extra:
        item = item.reshape(item.shape[extra:])
    return jnp.broadcast_to(item, shape)


def _converted(new: object, dtype: Any) -> Any:
    """`new` in the dtype of the array that it is stored into."""
    if jnp.issubdtype(dtype, jax.dtypes.extended):
        return values.on_device(new)
    if type(new) is not Value and not values.is_array(new):
        return jnp.asarray(np.array(new, dtype))
    return types.convert(values.on_device(new), dtype, False)
