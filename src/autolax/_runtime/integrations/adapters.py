"""What flax and equinox need beyond an ordinary library call. Nothing here imports them."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autolax._runtime.calls import calls
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import here
from autolax._runtime.heap.journal import Journal


def _is_instance(obj: Any, module: str, name: str) -> bool:
    return module in sys.modules and isinstance(obj, getattr(sys.modules[module], name))


def owns(obj: Any) -> bool:
    """Whether `obj` is an nnx object, which must hold real arrays."""
    return any(_is_instance(obj, "flax.nnx", name) for name in ("Variable", "Pytree", "State"))


def owns_any(*objects: Any) -> bool:
    return "flax.nnx" in sys.modules and any(map(owns, Journal(*objects).seen.values()))


def chains_users_modules(obj: Any) -> bool:
    """Whether this is a `Sequential` that would call modules of the user's without converting them."""
    is_chain = any(_is_instance(obj, module, "Sequential") for module in ("equinox.nn", "flax.nnx"))
    return is_chain and any(calls.holds_user_code(x) or chains_users_modules(x) for x in obj.layers)


def is_spent_by_use(obj: Any) -> bool:
    """equinox spoils an old `State` to catch slips. In a staged block that would differ between paths."""
    return here.scope.journal is not None and _is_instance(obj, "equinox.nn", "State")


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
