"""NumPy, SciPy and `math` run themselves while nothing is traced, and their JAX overloads from then on."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError, is_rewritten
from autolax._lower import types
from autolax._runtime.calls import host_calls
from autolax._runtime.core import trace_errors, width
from autolax._runtime.heap import opaque, outer_state
from autolax._runtime.overloads import errors, host_functions, numpy_dtypes, numpy_table
from autolax._runtime.staging import materialising, narrowing
from autolax._runtime.values import evaluation, exact, folding, singularities, values
from autolax._runtime.values.values import Kind, Value


def apply(
    host: Callable[..., Any],
    device: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    kind: Kind,
    *,
    is_overload: bool = False,
) -> Any:
    """`host(*args, **kwargs)` if nothing is traced, or else `device`. Unlike `compute`, it looks into containers.

    With `is_overload`, what `device` gives has the dtypes and the errors of `host`.
    """
    survey = materialising.Materialiser(lambda box: box)
    try:
        args, kwargs = survey((args, kwargs))
    except materialising.Undecided as undecided:
        again = functools.partial(apply, host, device, kind=kind, is_overload=is_overload)
        return undecided.split(again, args, kwargs)
    boxes = survey.boxes + [Value(x, Kind.JAX) for x, _ in survey.done.values() if values.is_abstract(x)]

    def call_on(function: Callable[..., Any], data: Iterable[Any]) -> Any:
        given = {id(box): item for box, item in zip(boxes, data, strict=True)}
        materialise = materialising.Materialiser(lambda box: given.get(id(box), box.held))
        real_args, real_kwargs = materialise((args, kwargs))
        return function(*real_args, **real_kwargs)

    data = [box.data for box in boxes]
    needs_device = (jax.core.Tracer, jax.Array) if kind is Kind.JAX else jax.core.Tracer
    is_traced = any(isinstance(x, needs_device) for x in data)
    if device is None and any(map(callable, (*args, *kwargs.values()))):
        is_traced |= outer_state.is_traced((args, kwargs))  # A function may close over traced values.
    depends_on_an_index = is_overload and not is_traced and exact.axes_of(*data)
    if depends_on_an_index and not evaluation.runs_on_host(boxes, gives_a_float=True):
        # A long loop leaves its floats to the device.
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            is_traced = np.asarray(call_on(host, map(values.dummy, boxes))).dtype.kind in "fc"
        if is_traced:
            args, kwargs = materialising.Materialiser(evaluation.moved)((args, kwargs))
    if is_traced and is_overload:
        bare = functools.partial(apply, host, device, kind=kind)
        if kind is Kind.PYTHON:
            return errors.call_math(host, bare, args, kwargs)
        typed = functools.partial(numpy_dtypes.call, host, bare, functools.partial(_on_the_host, host))
        return errors.call_numpy(host, typed, args, kwargs)
    if is_traced:
        if device is None:
            return _on_the_host(host, args, kwargs)
        operands = list(map(narrowing.for_jax if kind is Kind.JAX else values.on_device, boxes))
        run = device if kind is Kind.JAX else functools.partial(width.enclosed, device)
        # An arm may take the maximum of an empty slice, and that is the program's own error.
        is_empty = kind is Kind.NUMPY and len(boxes) == 1 and 0 in boxes[0].shape
        refusing = contextlib.nullcontext() if is_empty else trace_errors.tracing_errors()
        in_width = width.users() if kind is Kind.JAX else contextlib.nullcontext()
        with refusing, in_width, folding.around(boxes):
            try:
                result = call_on(run, operands)
            except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError) as error:
                is_for_tracing = isinstance(error, jax.errors.JAXTypeError) or re.search(
                    "[Tt]race[dr]|[Cc]oncrete", str(error)
                )
                # An integer may be needed as a size, and is better made static than handed to the host.
                if kind is Kind.JAX or (is_for_tracing and any(x._sizes() for x in boxes)):
                    raise
                # A call that is wrong raises what the original raises. Any other is beyond the overload.
                if not is_for_tracing:
                    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
                        call_on(host, map(values.dummy, boxes))
                result = NotImplemented
        if result is NotImplemented:
            return _on_the_host(host, args, kwargs)
        if kind is Kind.PYTHON:
            return jax.tree.map(lambda x: evaluation.as_kind(x, kind, values.origins_of(*boxes)), result)
        if kind is Kind.NUMPY:
            result = jax.tree.map(_strong, result)
        return materialising.boxed_result(result, kind, values.origins_of(*boxes))
    if exact.axes_of(*data):
        on_host = functools.partial(_substituted, host, jax.tree.flatten((args, kwargs)), boxes)
        step = exact.step(on_host, *data)
        return Value(step, values.kind_of(step.example))
    return host_calls.run_on_host(functools.partial(call_on, host), boxes, data)


def _strong(x: Any) -> Any:
    return types.convert(x, x.dtype, False) if getattr(x, "weak_type", False) else x


def _substituted(function: Any, flat: Any, boxes: list[Value], *data: Any) -> Any:
    given = {id(box): item for box, item in zip(boxes, data, strict=True)}
    args, kwargs = flat[1].unflatten([given.get(id(leaf), leaf) for leaf in flat[0]])
    return function(*args, **kwargs)


def _on_the_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = numpy_table.name_of(function)
    if kwargs.get("out") is not None or name.rpartition(".")[2].startswith(
        ("set_", "setdiag", "update", "resize")
    ):
        raise ConversionError(
            f"`{name}` has no JAX overload, and changes an object", "Write it with `jax.numpy`."
        )
    orders = (kwargs.get("order"), *(args if name.startswith("numpy.ndarray.") else ()))
    if any(type(order) is str and order.upper() in ("K", "A") for order in orders):  # The host gets a copy.
        raise ConversionError(
            f"`{name}` has no JAX overload for the order in memory", 'Give "C" or "F", as `jax.numpy` needs.'
        )
    return host_functions.call(function, name, args, kwargs)


def plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that only computes a new result from its arguments."""
    opaque.check_not_hidden(*args, *kwargs.values())
    for arg in (*args, *kwargs.values()):
        if type(arg) is FunctionType and not is_rewritten(arg.__code__):
            outer_state.read_everything(arg)
    overload, kind = numpy_table.overload_of(function)
    if getattr(function, "__name__", None) in singularities.FINITENESS_TESTS:
        singularities.tests_finiteness()
    if overload and args and values.kind_of(args[0]) is Kind.JAX and function in _CALL_A_METHOD:
        return values.derived(apply(function, overload, args, kwargs, Kind.JAX), args[0])
    overload, _ = numpy_table.overload_of(function, kwargs)
    return apply(function, overload, args, kwargs, kind, is_overload=bool(overload))


_CALL_A_METHOD = frozenset(
    getattr(np, name)
    for name in """all amax amin any argmax argmin around cumprod cumsum flip imag max mean min moveaxis prod real
    repeat reshape round searchsorted squeeze std sum swapaxes take transpose var""".split()
)
"""These call the method of their argument, so they give a JAX array for a JAX array."""
