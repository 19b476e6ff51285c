"""JAX's callbacks run after the trace, when its variables have moved on and its copies of the arguments are gone."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.experimental

from autolax._runtime.callees import library_calls, roots
from autolax._runtime.control import jumps, outer_state, printing
from autolax._runtime.state import originals, shapes, structure, text, values
from autolax._runtime.state.stand_in import StandIn


class _Closure(printing.ForCallback):
    """A function with its variables as they are now, and the caller's own objects in place of their copies."""

    def __init__(self, callback: Any) -> None:
        super().__init__(self._stays)
        self._assigned: set[int] = set()
        if type(callback) is types.FunctionType:
            cells = dict(zip(callback.__code__.co_freevars, callback.__closure__ or (), strict=True))
            self._assigned = {
                id(cells[name]) for name in jumps.assigned_by(structure.Same(callback.__code__))
            }

    def _stays(self, obj: Any) -> bool:
        if isinstance(obj, StandIn):
            return False
        is_variable = isinstance(obj, (types.CellType, types.FunctionType))
        is_fixed = not getattr(shapes.shape_of(obj), "mutable", True)
        return not (is_variable or is_fixed) or id(obj) in self._assigned or outer_state.is_outer(obj)

    def box(self, obj: Any) -> Any:
        return values.boxed(obj) if values.is_array(obj) or isinstance(obj, StandIn) else originals.own(obj)


def _call(send: Any, /, callback: Any, *args: Any, **kwargs: Any) -> Any:
    """`send(callback, ...)`. The traced values that `callback` closes over go as operands."""
    form, arrays = printing.shipped(callback, _Closure(callback))

    def run(*args: Any, _closure: Any, **kwargs: Any) -> Any:
        return roots.call_returned(text.on_host(form, _closure), *args, **kwargs)

    return library_calls.call(send, run, *args, _closure=arrays, **kwargs)


TWINS: dict[Any, Callable[..., Any]] = {
    send: functools.partial(_call, send)
    for send in (jax.debug.callback, jax.pure_callback, jax.experimental.io_callback)
}
