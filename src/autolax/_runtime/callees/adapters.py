"""What flax needs beyond an ordinary library call. Nothing here imports it."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autolax import _runtime as rt
from autolax._runtime.callees import calls, library_calls
from autolax._runtime.state import shapes, structure
from autolax._runtime.state.journal import Journal


def _is_instance(obj: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(obj, getattr(sys.modules[module], name))


def owns(obj: Any) -> bool:
    """Whether `obj` is an nnx object, which must hold real arrays."""
    return any(_is_instance(obj, "flax.nnx", name) for name in ("Variable", "Pytree", "State"))


def owns_any(*objects: Any) -> bool:
    return "flax.nnx" in sys.modules and any(map(owns, Journal(*objects).seen.values()))


def before_call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """linen finds the method to run by itself, and so would run the one that is not converted."""
    name = getattr(function, "__name__", None)
    if (
        name in ("apply", "init", "init_with_output")
        and args
        and _is_instance(args[0], "flax.linen", "Module")
    ):
        method = kwargs.get("method") or "__call__"
        method = (
            getattr(type(args[0]), method, method)
            if isinstance(method, str)
            else getattr(method, "__func__", method)
        )
        if calls.wraps_user_code(method):
            kwargs = kwargs | {"method": library_calls.with_users_functions(method)}
        elif calls.holds_user_code(method):
            kwargs = kwargs | {"method": rt.roots.Handed(method)}
    return args, kwargs


class _TiedToATrace(shapes.Instance):
    """An nnx object, less its note of the trace that made it, which is no part of its value."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        del self.slots["_trace_state"]

    def blank(self, cls: Any, layout: Any) -> Any:
        obj = super().blank(cls, layout)
        _tie_to_current_trace(obj)
        return obj


def _tie_to_current_trace(obj: Any) -> None:
    object.__setattr__(obj, "_trace_state", sys.modules["flax.nnx.tracers"].TraceState())


def _shape(cls: type) -> structure.Shape | None:
    slot = getattr(cls, "_trace_state", None)
    is_nnx = isinstance(slot, types.MemberDescriptorType) and slot.__objclass__.__module__.startswith(
        "flax.nnx"
    )
    return _TiedToATrace(cls) if is_nnx else None


shapes.ADAPTERS.append(_shape)


@contextmanager
def in_current_trace(objects: Iterable[Any]) -> Iterator[None]:
    """nnx lets an object change only in the trace that made it. The journal makes that safe in any trace."""
    tied = (
        [obj for obj in objects if type(shapes.shape_of(obj)) is _TiedToATrace]
        if "flax.nnx" in sys.modules
        else []
    )
    before = [obj._trace_state for obj in tied]
    for obj in tied:
        _tie_to_current_trace(obj)
    try:
        yield
    finally:
        for obj, state in zip(tied, before, strict=True):
            object.__setattr__(obj, "_trace_state", state)
