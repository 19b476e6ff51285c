"""Call code that knows nothing of stand-ins, on real arrays, and keep track of the memory that it shares."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.core import retrace, trace_errors, width
from autolax._runtime.core.stand_in import Use
from autolax._runtime.heap import host_arrays, snapshots
from autolax._runtime.ops import indexing
from autolax._runtime.staging import materialising, narrowing
from autolax._runtime.values import values, views
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value


def with_real_arrays(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call code that is not converted, with the arrays that it would get under plain `jax.jit`."""
    materialise = materialising.Materialiser(_real, into_objects=True)
    try:
        real_args, real_kwargs = materialise((args, kwargs))
    except materialising.Undecided as undecided:
        return undecided.split(functools.partial(with_real_arrays, function), *args, **kwargs)
    if any(box.kind is Kind.PYTHON for box in materialise.boxes):
        retrace.needs_static_numbers()
    with trace_errors.tracing_errors():
        data = [box.data for box in materialise.boxes]
        result = run_on_host(
            lambda _: width.as_users(function, *real_args, **real_kwargs), materialise.boxes, data
        )
    materialise.write_back()
    return result


def _real(box: Value) -> Any:
    if isinstance(box.data, Exact):
        raise box._refusal(Use.FOR_UNCONVERTED)
    return box.data if box.is_host else narrowing.for_jax(box)


def run_on_host(function: Callable[[Any], Any], boxes: list[Value], data: list[Any]) -> Any:
    """`function(data)`, where `data` has the contents of `boxes`, with its result boxed.

    A store into an array from before the staged block is refused, and a view of an argument stays a view.
    """
    arrays = [(box, x) for box, x in zip(boxes, data, strict=True) if type(x) is np.ndarray]
    guarded = [x for box, x in arrays if snapshots.is_from_before_the_block(box.base) and x.flags.writeable]
    # SciPy's wrappers of BLAS and LAPACK pay no heed to the flag.
    copies = [(x, x.copy()) for x in guarded]
    for array in guarded:
        array.flags.writeable = False
    try:
        result = function(data)
    except ValueError as error:
        if "read-only" not in str(error) or not guarded:
            raise
        raise _changed_in_place() from None
    finally:
        for array in guarded:
            array.flags.writeable = True
    if any(array.tobytes() != copy.tobytes() for array, copy in copies):
        for array, copy in copies:
            array[...] = copy
        raise _changed_in_place()
    for box, array in arrays:
        if result is array:
            return box
        if type(result) is np.ndarray and result.base is not None and np.may_share_memory(result, array):
            return _view_of_memory(result, box.base)
    return host_arrays.note_sharers(materialising.boxed_result(result), arrays)


def _changed_in_place() -> ConversionError:
    return ConversionError(
        "a library function changes a NumPy array in place, in code that is staged",
        "Use a form that returns a new array, and store that with `a[...] = result`.",
    )


def _view_of_memory(result: np.ndarray[Any, Any], base: Value) -> Any:
    """A view that host code made, described by the elements of `base` that it shows."""
    memory = base.held
    offset = result.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    if not memory.flags.c_contiguous or result.dtype != memory.dtype:
        return host_arrays.note_sharers(values.fresh(result), [(base, memory)])
    shape, strides = result.shape, result.strides

    def take(of: Value) -> Any:
        if type(of.data) is np.ndarray and of.data.dtype == memory.dtype and of.data.flags.c_contiguous:
            return values.fresh(np.ndarray(shape, memory.dtype, of.data, offset, strides))
        steps = (np.indices(shape).T @ np.array(strides, int)).T
        return indexing.read(of.reshape(-1), (offset + steps) // memory.itemsize)

    return views.view_of(base, take)
