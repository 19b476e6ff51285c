"""NumPy, SciPy and `math` run themselves while nothing is traced, and their JAX twins from then on."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core.context import here
from autolax._runtime.heap import hidden_state, host_arrays
from autolax._runtime.ops import arithmetic, indexing, masks, subscripts
from autolax._runtime.overloads import math_twins, twin_table
from autolax._runtime.staging import failures, forcing
from autolax._runtime.values import choices, cusps, exact, promotion, values, views


def apply(
    host: Callable[..., Any],
    device: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    kind: values.Kind,
    promotes: bool = False,
) -> Any:
    """Like `arithmetic.compute`, for arguments that hold their arrays anywhere."""
    survey = forcing.Forcer(lambda box: box)
    try:
        args, kwargs = survey((args, kwargs))
    except forcing.Undecided as undecided:
        return rt.library_calls.for_each_alternative(
            undecided.value, lambda a, k: apply(host, device, a, k, kind, promotes), args, kwargs
        )
    if promotes and any(promotion.is_narrow(promotion.eager_type(box)) for box in survey.boxes):
        return promotion.call(host, functools.partial(apply, host, device, kind=kind), args, kwargs)
    boxes = survey.boxes + [
        values.Value(x, values.Kind.JAX) for x, _ in survey.done.values() if values.is_abstract(x)
    ]

    def run(function: Callable[..., Any], data: Any) -> Any:
        given = {id(box): item for box, item in zip(boxes, data, strict=True)}
        real_args, real_kwargs = forcing.Forcer(lambda box: given.get(id(box), box.held))((args, kwargs))
        return function(*real_args, **real_kwargs)

    data = [box.data for box in boxes]
    if any(isinstance(x, jax.core.Tracer) for x in data) or (
        kind is values.Kind.JAX and any(isinstance(x, jax.Array) for x in data)
    ):
        if device is None:
            raise _no_twin(host)
        with failures.tracing_errors():
            try:
                result = run(device, map(values.on_device, boxes))
            except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError) as error:
                if kind is values.Kind.JAX or isinstance(error, jax.errors.JAXTypeError):
                    raise
                # A call that is wrong raises what the original raises. Any other is beyond the twin.
                summary = str(error).partition("\n")[0]
                if not re.search("[Tt]race[dr]|[Cc]oncrete", str(error)):
                    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
                        run(host, map(example, boxes))
                raise _no_twin(host, f" for these arguments: {summary}") from None
        if kind is values.Kind.PYTHON:
            return jax.tree.map(lambda x: arithmetic.as_kind(x, kind, values.origins_of(*boxes)), result)
        if kind is values.Kind.NUMPY:
            result = jax.tree.map(_strong, result)
        return rt.library_calls.boxed_result(result, kind, values.origins_of(*boxes))
    if exact.axes_of(*data):
        step = exact.step(
            functools.partial(_substituted, host, jax.tree.flatten((args, kwargs)), boxes), *data
        )
        return values.Value(step, values.kind_of(step.example))
    return _on_host(functools.partial(run, host), boxes, data)


def _strong(x: Any) -> Any:
    return types.convert(x, x.dtype, False) if getattr(x, "weak_type", False) else x


def example(box: values.Value) -> Any:
    """A host value of the type and shape that the eager run would have."""
    data = box.data
    if not isinstance(data, jax.Array):
        return data.example if isinstance(data, exact.Exact) else data
    ones = np.broadcast_to(np.ones((), data.dtype), data.shape)
    return ones.item() if box.kind is values.Kind.PYTHON and not box.shape else ones[()]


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
    # SciPy's wrappers of BLAS and LAPACK pay no heed to the flag.
    copies = [(x, x.copy()) for x in guarded if x.nbytes <= host_arrays.MOST_COPIED]
    for array in guarded:
        array.flags.writeable = False
    try:
        result = run(data)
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
    return host_arrays.note_sharers(rt.library_calls.boxed_result(result), arrays)


def _changed_in_place() -> ConversionError:
    return ConversionError(
        "a library function changes a NumPy array in place, in code that is staged",
        "Use a form that returns a new array, and store that with `a[...] = result`.",
    )


def _view_of_memory(result: np.ndarray[Any, Any], base: values.Value) -> Any:
    """A view that host code made, described by the elements of `base` that it shows."""
    memory = base.held
    offset = result.__array_interface__["data"][0] - memory.__array_interface__["data"][0]
    if not memory.flags.c_contiguous or result.dtype != memory.dtype:
        return host_arrays.note_sharers(values.fresh(result), [(base, memory)])
    shape, strides = result.shape, result.strides

    def take(of: values.Value) -> Any:
        if type(of.data) is np.ndarray and of.data.dtype == memory.dtype and of.data.flags.c_contiguous:
            return values.fresh(np.ndarray(shape, memory.dtype, of.data, offset, strides))
        steps = (np.indices(shape).T @ np.array(strides, int)).T
        return indexing.read(of.reshape(-1), (offset + steps) // memory.itemsize)

    return views.view_of(base, take)


def _no_twin(function: Any, why: str = ", and one of its arguments is traced") -> ConversionError:
    fix = "Write it with `jax.numpy`, or run it on the host with `jax.pure_callback`."
    if getattr(function, "__name__", "").partition("_")[0] in _OF_TRACED_LENGTH:
        fix = "The length of its result depends on the data. Use the `jax.numpy` function with `size=`, or a mask."
    return ConversionError(f"`{twin_table.name_of(function)}` has no JAX twin{why}", fix)


_OF_TRACED_LENGTH = "unique argwhere extract setdiff1d intersect1d union1d setxor1d".split()


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy, SciPy, `math` or `cmath`."""
    if any(map(choices.is_open, args)):
        return choices.resolve(functools.partial(call, function, **kwargs), *args)
    twin, kind = twin_table.twin_of(function)
    if twin:
        args = tuple(
            _unwrapped(arg, "__float__" if kind is values.Kind.PYTHON else "__array__") for arg in args
        )
    args = tuple(rt.library_calls.stacked_lists((values.boxed(arg),))[0] for arg in args)
    if twin and kind is values.Kind.NUMPY:
        args, kwargs = twin_table.by_name(function, args, kwargs)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs = args[: function.nin], kwargs | {"out": args[function.nin :]}
    if twin and kwargs.get("out") is not None:
        return rt.numpy_forms.with_out(function, *args, **kwargs)
    if any(type(arg) is masks.Masked for arg in args):
        return rt.selection_twins.call(call, function, *args, **kwargs)
    return rt.numpy_forms.form_of(function)(function, *args, **kwargs)


def _unwrapped(arg: Any, protocol: str) -> Any:
    """The number or the array that one of the user's objects says it is."""
    method = rt.calls.special_method(arg, protocol)
    overrides = hasattr(type(arg), "__array_ufunc__") or hasattr(type(arg), "__array_function__")
    return method() if method and not overrides and rt.journal.Journal(arg, method).reaches_arrays else arg


def plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function that only computes its result from its arguments."""
    hidden_state.check_not_hidden(*args, *kwargs.values())
    twin, kind = twin_table.twin_of(function)
    if getattr(function, "__name__", None) in cusps.FINITENESS_TESTS:
        cusps.tests_finiteness()
    result = apply(function, twin, args, kwargs, kind, promotes=bool(twin) and kind is values.Kind.NUMPY)
    if twin and type(result) is values.Value and not result.is_host:
        _check(function, result, args)
        if getattr(function, "__name__", "") in _CALL_A_METHOD and values.kind_of(args[0]) is values.Kind.JAX:
            result.kind = values.Kind.JAX
            values.derived(result, args[0])
        dtype = function if isinstance(function, type) else kwargs.get("dtype")
        promotion.note_width(
            result, (*args, *kwargs.values()) if dtype is None else [np.empty(0, dtype)], all
        )
    return result


_CALL_A_METHOD = frozenset(
    """all amax amin any argmax argmin argsort around clip cumprod cumsum max mean min prod repeat reshape round
    searchsorted squeeze std sum swapaxes take transpose var""".split()
)
"""Given a JAX array, these give one."""


def _check(function: Any, result: values.Value, args: tuple[Any, ...]) -> None:
    """Raise where the original does, and JAX would give NaN or wrap round."""
    name = function.__name__
    if function in math_twins.OVERFLOWS:
        data = list(map(values.on_device, args))
        masks.raise_if(jnp.min(jnp.array(data)) < 0, ValueError(f"{name}() not defined for negative values"))
        problem = f"the result of `math.{name}` does not fit in {result.dtype}"
        fix = "Compute it in floats with `math.gamma` or `math.lgamma`."
        masks.raise_if(math_twins.OVERFLOWS[function](result.data, *data), ConversionError(problem, fix))
        return
    if function in (math.floor, math.ceil, math.trunc):
        rt.builtin_twins.check_is_finite(args[0])
    if function in (np.nanargmax, np.nanargmin):
        masks.raise_if((result < 0).any(), ValueError("All-NaN slice encountered"))
    error = _LINALG_ERRORS.get(name)
    # Like `1 / 0`, a domain error follows JAX's arithmetic. But a handler that waits for one must get it.
    if name in _HAVE_A_DOMAIN and function is getattr(math, name) and here.scope.root.catching:
        error = ValueError, "math domain error"
    if error:
        given = jnp.array([jnp.isfinite(values.on_device(subscripts.as_array(x))).all() for x in args])
        masks.raise_if(given.all() & ~jnp.isfinite(result.data).all(), error[0](error[1]))


_HAVE_A_DOMAIN = "sqrt log log2 log10 log1p asin acos acosh atanh".split()
_LINALG_ERRORS: dict[str, tuple[type[Exception], str]] = {
    "cholesky": (np.linalg.LinAlgError, "Matrix is not positive definite"),
    "solve": (np.linalg.LinAlgError, "Singular matrix"),
    "inv": (np.linalg.LinAlgError, "Singular matrix"),
}


def ufunc(function: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """NumPy's own dispatch, from code that is not converted or from an operator of a NumPy scalar."""
    op = next((op for op, each in promotion.UFUNCS.items() if each is function), None)
    if op is not None and method == "__call__" and not kwargs:
        scalars = [arg[()] if type(arg) is np.ndarray and not arg.shape else arg for arg in args]
        return arithmetic.operate(op, *scalars)
    return call(function if method == "__call__" else getattr(function, method), *args, **kwargs)
