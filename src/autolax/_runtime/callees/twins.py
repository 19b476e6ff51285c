"""NumPy, SciPy and `math` run themselves while nothing is traced, and their JAX twins from then on."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.callees import twin_table
from autolax._runtime.control import failures
from autolax._runtime.items import indexing, masks
from autolax._runtime.state import arithmetic, choices, exact, forcing, values
from autolax._runtime.state.context import here


def apply(
    host: Callable[..., Any],
    device: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    kind: values.Kind,
) -> Any:
    """Like `arithmetic.compute`, for arguments that hold their arrays anywhere."""
    out = kwargs.get("out")
    if out is not None:
        target = values.boxed(out[0] if type(out) is tuple else out)
        rest = {name: value for name, value in kwargs.items() if name not in ("out", "where")}
        result = apply(host, device, args, rest, kind)
        indexing.write(
            target, ..., call(np.where, kwargs["where"], result, target) if "where" in kwargs else result
        )
        return target
    survey = forcing.Forcer(lambda box: box)
    try:
        args, kwargs = survey((args, kwargs))
    except forcing.Undecided as undecided:
        return rt.library_calls.for_each_alternative(
            undecided.value, lambda a, k: apply(host, device, a, k, kind), args, kwargs
        )
    boxes = survey.boxes + [
        values.Value(x, values.Kind.JAX) for x, _ in survey.done.values() if values.is_abstract(x)
    ]

    def run(function: Callable[..., Any], data: Any) -> Any:
        given = {id(box): item for box, item in zip(boxes, data, strict=True)}
        real_args, real_kwargs = forcing.Forcer(lambda box: given.get(id(box), box.held))((args, kwargs))
        return function(*real_args, **real_kwargs)

    data = [box.data for box in boxes]
    if any(isinstance(x, values.Tracer) for x in data) or (
        kind is values.Kind.JAX and any(isinstance(x, jax.Array) for x in data)
    ):
        if device is None:
            raise _no_twin(host)
        with failures.tracing_errors():
            result = run(device, map(values.on_device, boxes))
        if kind is values.Kind.PYTHON:
            return jax.tree.map(lambda x: arithmetic.as_kind(x, kind, values.origins_of(*boxes)), result)
        return rt.library_calls.boxed_result(result, kind, values.origins_of(*boxes))
    if exact.axes_of(*data):
        step = exact.step(
            functools.partial(_substituted, host, jax.tree.flatten((args, kwargs)), boxes), *data
        )
        return values.Value(step, values.kind_of(step.example))
    return _on_host(functools.partial(run, host), boxes, data)


def with_real_arrays(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call code that is not converted, with the arrays that it would get under plain `jax.jit`."""
    force = forcing.Forcer(_real, into_objects=True)
    try:
        real_args, real_kwargs = force((args, kwargs))
    except forcing.Undecided as undecided:
        return rt.library_calls.for_each_alternative(
            undecided.value, functools.partial(with_real_arrays, function), args, kwargs
        )
    with failures.tracing_errors():
        result = _on_host(
            lambda _: function(*real_args, **real_kwargs), force.boxes, [box.data for box in force.boxes]
        )
    force.write_back()
    return result


def _real(box: values.Value) -> Any:
    if isinstance(box.data, exact.Exact):
        raise box._refusal("an argument of a function that is not converted")
    return box.data if box.is_host else values.on_device(box)


def _substituted(function: Any, flat: Any, boxes: list[values.Value], *data: Any) -> Any:
    given = {id(box): item for box, item in zip(boxes, data, strict=True)}
    args, kwargs = flat[1].unflatten([given.get(id(leaf), leaf) for leaf in flat[0]])
    return function(*args, **kwargs)


def _on_host(run: Callable[[Any], Any], boxes: list[values.Value], data: list[Any]) -> Any:
    """Host code may store into its arrays or hand back a view of one, so it gets views that show which."""
    arrays = [(box, x) for box, x in zip(boxes, data, strict=True) if type(x) is np.ndarray]
    journal = here.scope.journal
    guarded = [x for box, x in arrays if journal and journal.is_old(box.base) and x.flags.writeable]
    for array in guarded:
        array.flags.writeable = False
    try:
        result = run(data)
    except ValueError as error:
        if "read-only" not in str(error) or not guarded:
            raise
        raise ConversionError(
            "a library function changes a NumPy array in place, in code that is staged",
            "Use a form that returns a new array, and store that with `a[...] = result`.",
        ) from None
    finally:
        for array in guarded:
            array.flags.writeable = True
    for box, array in arrays:
        if result is array:
            return box
        if type(result) is np.ndarray and result.base is not None and np.may_share_memory(result, array):
            return _view_of_memory(result, box.base)
    return rt.library_calls.boxed_result(result)


def _view_of_memory(result: np.ndarray[Any, Any], base: values.Value) -> Any:
    """A view that host code made, described by the elements of `base` that it shows."""
    memory = base.held
    offset = result.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    if not memory.flags.c_contiguous or result.dtype != memory.dtype:
        return values.fresh(result)
    shape, strides = result.shape, result.strides

    def take(of: values.Value) -> Any:
        if type(of.data) is np.ndarray and of.data.dtype == memory.dtype and of.data.flags.c_contiguous:
            return values.fresh(np.ndarray(shape, memory.dtype, of.data, offset, strides))
        steps = (np.indices(shape).T @ np.array(strides, int)).T
        return indexing.read(of.reshape(-1), (offset + steps) // memory.itemsize)

    return indexing.view_of(base, take)


def _no_twin(function: Any) -> ConversionError:
    return ConversionError(
        f"`{twin_table.name_of(function)}` has no JAX twin, and one of its arguments is traced",
        "Write it with `jax.numpy`, or run it on the host with `jax.pure_callback`.",
    )


def maybe_view(array: Any, take: Callable[[Any], Any], *, copies_unless_contiguous: bool = False) -> Any:
    """The result of a function that NumPy answers with a view where it can."""
    if type(array.data) is np.ndarray or (copies_unless_contiguous and not _is_contiguous(array)):
        return take(array)
    result = indexing.view_of(array, take)
    if getattr(result, "window", None):
        result.window.keeps_order = copies_unless_contiguous
    return result


def _is_contiguous(array: values.Value) -> bool:
    """Whether the elements lie in order in the memory that NumPy would have used."""
    if array.window is None:
        return True
    index = array.window.index
    if index is None:
        return array.window.keeps_order and _is_contiguous(array.window.of)
    slices = [part for part in index if type(part) is slice]
    leading = all(type(part) is not slice and part is not ... for part in index[: len(index) - len(slices)])
    is_whole = [part.start is None and part.stop is None for part in slices]
    return array.ndim == 1 or (
        leading
        and all(p.step is None for p in slices)
        and all(is_whole[1:])
        and _is_contiguous(array.window.of)
    )


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy, SciPy, `math` or `cmath`."""
    special = twin_table.SPECIAL.get(id(function))
    if special is not None and (result := special(function, *args, **kwargs)) is not NotImplemented:
        return result
    if any(map(choices.is_open, args)):
        return choices.resolve(functools.partial(call, function, **kwargs), *args)
    if isinstance(function, np.ufunc):
        if any(type(arg) is masks.Masked for arg in args):
            return masks.elementwise(function, *args)
        if len(args) > function.nin:
            args, kwargs = args[: function.nin], kwargs | {"out": args[function.nin :]}
    rt.calls.check_not_hidden(*args, *kwargs.values())
    args = tuple(rt.library_calls.stacked_lists((arg,))[0] for arg in args)
    twin, kind = twin_table.twin_of(function)
    return apply(function, twin, args, kwargs, kind)


def ufunc(function: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's own dispatch, from code that is not converted or from an operator of a NumPy scalar."""
    op = twin_table.OPERATORS.get(function)
    if op is not None and method == "__call__" and not kwargs:
        scalars = [arg[()] if type(arg) is np.ndarray and not arg.shape else arg for arg in args]
        return arithmetic.operate(op, *scalars)
    return call(function if method == "__call__" else getattr(function, method), *args, **kwargs)
