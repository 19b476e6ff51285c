"""NumPy, SciPy and `math` run themselves while nothing is traced, and their JAX overloads from then on."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.calls import host_calls
from autolax._runtime.core import trace_errors
from autolax._runtime.heap import opaque
from autolax._runtime.heap.lifetimes import TryBlocks
from autolax._runtime.ops import conversions
from autolax._runtime.overloads import math_functions, numpy_table
from autolax._runtime.staging import materialising
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import dtypes, evaluation, exact, promotion, singularities, values
from autolax._runtime.values.values import Kind, Value


def apply(
    host: Callable[..., Any],
    device: Callable[..., Any] | None,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    kind: Kind,
    promotes: bool = False,
) -> Any:
    """`host(*args, **kwargs)` if nothing is traced, or else `device`. Unlike `compute`, it looks into containers."""
    survey = materialising.Materialiser(lambda box: box)
    try:
        args, kwargs = survey((args, kwargs))
    except materialising.Undecided as undecided:
        return undecided.split(lambda a, k: apply(host, device, a, k, kind, promotes), args, kwargs)
    if promotes and any(dtypes.is_narrow(promotion.eager_type(box)) for box in survey.boxes):
        return promotion.call(host, functools.partial(apply, host, device, kind=kind), args, kwargs)
    boxes = survey.boxes + [Value(x, Kind.JAX) for x, _ in survey.done.values() if values.is_abstract(x)]

    def call_on(function: Callable[..., Any], data: Iterable[Any]) -> Any:
        given = {id(box): item for box, item in zip(boxes, data, strict=True)}
        materialise = materialising.Materialiser(lambda box: given.get(id(box), box.held))
        real_args, real_kwargs = materialise((args, kwargs))
        return function(*real_args, **real_kwargs)

    data = [box.data for box in boxes]
    needs_device = (jax.core.Tracer, jax.Array) if kind is Kind.JAX else jax.core.Tracer
    if any(isinstance(x, needs_device) for x in data):
        if device is None:
            raise _no_overload(host)
        with trace_errors.tracing_errors():
            try:
                result = call_on(device, map(values.on_device, boxes))
            except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError) as error:
                if kind is Kind.JAX or isinstance(error, jax.errors.JAXTypeError):
                    raise
                # A call that is wrong raises what the original raises. Any other is beyond the overload.
                summary = str(error).partition("\n")[0]
                if not re.search("[Tt]race[dr]|[Cc]oncrete", str(error)):
                    with np.errstate(all="ignore"), contextlib.suppress(np.linalg.LinAlgError):
                        call_on(host, map(values.dummy, boxes))
                raise _no_overload(host, f" for these arguments: {summary}") from None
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


def _no_overload(function: Any, why: str = ", and one of its arguments is traced") -> ConversionError:
    fix = "Write it with `jax.numpy`, or run it on the host with `jax.pure_callback`."
    if getattr(function, "__name__", "").partition("_")[0] in _OF_TRACED_LENGTH:
        fix = "The length of its result depends on the data. Use the `jax.numpy` function with `size=`, or a mask."
    return ConversionError(f"`{numpy_table.name_of(function)}` has no JAX overload{why}", fix)


_OF_TRACED_LENGTH = "unique argwhere extract setdiff1d intersect1d union1d setxor1d".split()


def plain(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that only computes a new result from its arguments."""
    opaque.check_not_hidden(*args, *kwargs.values())
    overload, kind = numpy_table.overload_of(function)
    if getattr(function, "__name__", None) in singularities.FINITENESS_TESTS:
        singularities.tests_finiteness()
    result = apply(function, overload, args, kwargs, kind, promotes=bool(overload) and kind is Kind.NUMPY)
    if overload and values.is_on_device(result):
        _check(function, result, args)
        if getattr(function, "__name__", "") in _CALL_A_METHOD and values.kind_of(args[0]) is Kind.JAX:
            result.kind = Kind.JAX
            values.derived(result, args[0])
        dtype = function if isinstance(function, type) else kwargs.get("dtype")
        operands = (*args, *kwargs.values()) if dtype is None else (np.empty(0, dtype),)
        promotion.note_width(result, operands, all)
    return result


_CALL_A_METHOD = frozenset(
    """all amax amin any argmax argmin argsort around clip cumprod cumsum max mean min prod repeat reshape round
    searchsorted squeeze std sum swapaxes take transpose var""".split()
)
"""These call the method of their argument, so they give a JAX array for a JAX array."""


def _check(function: Any, result: Value, args: tuple[Any, ...]) -> None:
    """Raise where the original does, and JAX would give NaN or wrap round."""
    name = function.__name__
    if function in math_functions.LOGARITHMS:
        data = list(map(values.on_device, args))
        raise_if(jnp.min(jnp.array(data)) < 0, ValueError(f"{name}() not defined for negative values"))
        problem = f"the result of `math.{name}` does not fit in {result.dtype}"
        fix = "Compute it in floats with `math.gamma` or `math.lgamma`."
        overflows = math_functions.LOGARITHMS[function](*data) > math.log(np.iinfo(result.data.dtype).max)
        raise_if(overflows, ConversionError(problem, fix))
        return
    if function in (math.floor, math.ceil, math.trunc):
        conversions.check_is_finite(args[0])
    if function in (np.nanargmax, np.nanargmin):
        raise_if((result < 0).any(), ValueError("All-NaN slice encountered"))
    error: Exception | None = np.linalg.LinAlgError(_LINALG_ERRORS[name]) if name in _LINALG_ERRORS else None
    # Like `1 / 0`, a domain error follows JAX's arithmetic. But a handler that waits for one must get it.
    if name in _HAVE_A_DOMAIN and function is getattr(math, name) and TryBlocks.current().catching:
        error = ValueError("math domain error")
    if error:
        given = jnp.array([jnp.isfinite(values.on_device(evaluation.as_array(x))).all() for x in args])
        raise_if(given.all() & ~jnp.isfinite(result.data).all(), error)


_HAVE_A_DOMAIN = "sqrt log log2 log10 log1p asin acos acosh atanh".split()
_SINGULAR = "Singular matrix"
_LINALG_ERRORS = {"cholesky": "Matrix is not positive definite", "solve": _SINGULAR, "inv": _SINGULAR}
