"""What flax needs beyond an ordinary library call. Nothing here imports it."""

from __future__ import annotations

import sys
from typing import Any

from autolax import _runtime as rt
from autolax._runtime.callees import calls, library_calls


def _is_instance(obj: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(obj, getattr(sys.modules[module], name))


def owns(obj: Any) -> bool:
    """Whether `obj` is an nnx object, which must hold real arrays."""
    return any(_is_instance(obj, "flax.nnx", name) for name in ("Variable", "Pytree", "State"))


def before_call(function: Any, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """linen finds the method to run by itself, and so would run the one that is not converted."""
    name = getattr(function, "__name__", None)
    if name in ("apply", "init", "init_with_output") and args and _is_instance(args[0], "flax.linen", "Module"):
        method = kwargs.get("method") or "__call__"
        method = getattr(type(args[0]), method, method) if isinstance(method, str) else getattr(method, "__func__", method)
        if calls.wraps_user_code(method):
            kwargs = kwargs | {"method": library_calls.with_users_functions(method)}
        elif calls.holds_user_code(method):
            kwargs = kwargs | {"method": rt.roots.handed(method)}
    return args, kwargs


def move_to_current_trace(objects: Any) -> None:
    """nnx lets an object change only in the trace that made it. The journal makes that safe in any trace."""
    if "flax.nnx" not in sys.modules:
        return
    for obj in objects:
        if owns(obj) and not isinstance(obj, sys.modules["flax.nnx"].State):
            # Unpickling a trace state is how flax itself moves one to the current trace.
            getattr(obj, "_pytree__state", obj)._trace_state.__setstate__({})
