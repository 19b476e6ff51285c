"""`jax.debug.callback` and its kin, which run after the trace, when its variables and its copied arguments are gone.

So a callback is sent a copy of all that it can reach, as that is at the call. Only globals, and the caller's objects
that the function has not changed, are the real ones, which it may change.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.experimental
import numpy as np

from autolax._errors import ConversionError, Site, current_site
from autolax._runtime.calls import library_calls
from autolax._runtime.core import capacities, width
from autolax._runtime.core.context import here, outside
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ObjectSnapshot
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap import opaque, originals
from autolax._runtime.heap.abstraction import AbstractValue
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.on_host import OnHost
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import effects, lanes
from autolax._runtime.values import values
from autolax._runtime.values.values import Value

MAX_SENT = 4096


def _refusal(site: Site | None) -> ConversionError:
    return ConversionError(
        "this callback changes something that the function makes or changes itself, and it runs apart from that",
        "Keep the callback's state in a global, or in an argument that only the callback changes.",
        site,
    )


class _Withheld(StandIn):
    """In place of a large traced array in a closure. It is likely wanted for its shape, and costly to send."""

    def __init__(self, array: Value) -> None:
        self.shape, self.ndim, self.size, self.dtype = array.shape, array.ndim, array.size, array.dtype
        self._site = current_site()

    def __len__(self) -> int:
        return int(self.shape[0])

    def _refusal(self, use: Use) -> BaseException:
        problem = f"this callback closes over a traced array of more than the limit of {MAX_SENT:,} elements"
        return ConversionError(problem, "Pass the array as an argument of the callback.", self._site)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else self._refusal(Use.OBJECT)

    def __repr__(self) -> str:
        raise self._refusal(Use.STRING)


class _Closure(effects.ForCallback):
    """Decides which of the objects that a callback reaches are sent to it, and which are the real ones."""

    def __init__(self) -> None:
        super().__init__(self._is_real)
        self._inputs = Inputs.of(here.scope.outermost)
        self._own: set[int] = set()

    def _is_real(self, obj: object) -> bool:
        return not isinstance(obj, StandIn) and (id(obj) in self._own or self._inputs.is_outer(obj))

    def box(self, obj: object) -> Any:
        arguments = self._inputs.arguments
        obj = values.boxed(obj)
        if values.has_axes(obj) and values.is_abstract(obj.data) and obj.size > MAX_SENT:
            return _Withheld(obj)
        is_generator = isinstance(obj, StandIn) and getattr(handler_of(obj), "mutable", False)
        if (isinstance(obj, StandIn) and not is_generator) or arguments is None:
            return obj
        if (is_generator or opaque.has_hidden_state(obj)) and not self._inputs.outlives_the_call(obj):
            raise _refusal(None)
        if id(obj) in arguments.snapshots and not _has_changed(obj, arguments):
            obj = originals.own(obj)
            self._own.add(id(obj))
        return obj


def _has_changed(obj: object, arguments: HeapSnapshot) -> bool:
    changed = [snapshot.obj for snapshot in arguments.changed()]
    changed += [held for _, held, _ in arguments.arrays.values()]
    return not HeapSnapshot(obj).seen.keys().isdisjoint(map(id, changed))


def _without_lanes(array: Any, ndim: int, site: Site | None) -> Any:
    """`array` without the axes that a `vmap_method` has added to every operand."""
    array = np.asarray(array)
    first = array[(0,) * (array.ndim - ndim)]
    if array.ndim > ndim and not np.array_equal(array, np.broadcast_to(first, array.shape), equal_nan=True):
        problem = "this callback closes over a value that differs between `vmap` lanes"
        raise ConversionError(problem, "Pass it as an argument of the callback.", site)
    return first


def _run(aval: AbstractValue, arrays: Any, site: Site | None, is_pure: bool, args: Any, kwargs: Any) -> Any:
    reconstruct = OnHost.of(arrays)
    with outside():
        callback = reconstruct(aval)
        if is_pure:
            return callback(*args, **kwargs)
        snapshots = []
        for obj in reconstruct.made:
            if type(obj) is np.ndarray:
                obj.flags.writeable = False
            elif (handler := handler_of(obj)) is not None and handler.mutable:
                snapshots.append(ObjectSnapshot.of(obj, handler))
        try:
            result = callback(*args, **kwargs)
        except ValueError as error:
            if "read-only" in str(error):
                raise _refusal(site) from error
            raise
        if any(snapshot.has_changed() for snapshot in snapshots):
            raise _refusal(site)
    return result


def _call(send: Any, results: Any, callback: object, *args: Any, **kwargs: Any) -> Any:
    if not here.scope.root.staging:
        return library_calls.call(send, callback, *args, **kwargs)
    effects.stop_deferring()
    (aval, arrays), site = effects.shipped(callback, _Closure()), current_site()
    arrays, ranks = list(map(jax.lax.stop_gradient, arrays)), list(map(np.ndim, arrays))
    x64, run = width.users_x64(), _run if send is jax.pure_callback else capacities.once(_run, site)

    def on_host(*args: Any, _closure: Any, _active: Any, **kwargs: Any) -> Any:
        # Where JAX hands over all the lanes at once, only the callback knows the shape of its results.
        if np.ndim(_active) or _active:
            pairs = zip(_closure, ranks, strict=True)
            sent = [x if np.ndim(x) == rank else _without_lanes(x, rank, site) for x, rank in pairs]
            with jax.enable_x64(x64):  # It may run in the thread of a call that has 64-bit arguments.
                return run(aval, sent, site, send is jax.pure_callback, args, kwargs)
        # Under `vmap`, and after a `raise`, code runs that the eager run does not get to.
        return jax.tree.map(lambda of: np.zeros(of.shape, of.dtype), results)

    active = lanes.active_lanes() if kwargs.get("vmap_method") != "legacy_vectorized" else True
    return library_calls.call(send, on_host, *args, _closure=arrays, _active=active, **kwargs)


def _debug_callback(callback: object, *args: Any, **kwargs: Any) -> Any:
    return _call(jax.debug.callback, None, callback, *args, **kwargs)


def _with_results(send: Any, callback: Any, result_shape_dtypes: Any, *args: Any, **kwargs: Any) -> Any:
    results = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), result_shape_dtypes)
    return _call(send, results, callback, result_shape_dtypes, *args, **kwargs)


def _debug_print(fmt: Any, *args: Any, **kwargs: Any) -> Any:
    effects.stop_deferring()
    is_plain = lanes.active_lanes() is True and capacities.of_the_call() is None
    if is_plain or not {"skip_format_check", "_use_logging"}.isdisjoint(kwargs):
        return library_calls.call(jax.debug.print, fmt, *args, **kwargs)
    return _debug_callback(functools.partial(_print, fmt, np.get_printoptions()), *args, **kwargs)


def _print(fmt: str, options: Mapping[str, Any], /, *args: Any, **kwargs: Any) -> None:
    with np.printoptions(**options):
        print(fmt.format(*args, **kwargs))


OVERLOADS: dict[Any, Callable[..., Any]] = {
    jax.debug.callback: _debug_callback,
    jax.debug.print: _debug_print,
    jax.pure_callback: functools.partial(_with_results, jax.pure_callback),
    jax.experimental.io_callback: functools.partial(_with_results, jax.experimental.io_callback),
}
