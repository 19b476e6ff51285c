"""`flax.nnx`, whose objects hold real arrays and are tied to the trace that made them."""

from __future__ import annotations

import sys
import types
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from autolax._runtime.core import handlers
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import NodeHandler
from autolax._runtime.heap.hooks import Integration


class _TiedToATrace(handlers.Instance):
    """An nnx object, less its note of the trace that made it, which is no part of its value."""

    def __init__(self, cls: type) -> None:
        super().__init__(cls)
        del self.slots["_trace_state"]

    def blank(self, cls: Any, aux: Any) -> Any:
        obj = super().blank(cls, aux)
        _tie_to_current_trace(obj)
        return obj


def _tie_to_current_trace(obj: Any) -> None:
    object.__setattr__(obj, "_trace_state", sys.modules["flax.nnx.tracers"].TraceState())


def handler_of_class(cls: type) -> NodeHandler | None:
    slot = getattr(cls, "_trace_state", None)
    home = slot.__objclass__.__module__ if isinstance(slot, types.MemberDescriptorType) else ""
    return _TiedToATrace(cls) if home.startswith("flax.nnx") else None


class Nnx(Integration):
    def needs_real_arrays(self, objects: Iterable[object]) -> bool:
        nnx = sys.modules[self.module]
        return any(isinstance(obj, (nnx.Variable, nnx.Pytree, nnx.State)) for obj in objects)

    @contextmanager
    def around_library_call(self, objects: Iterable[Any]) -> Iterator[None]:
        """nnx lets an object change only in the trace that made it. The heap snapshot makes that safe in any trace."""
        tied = [(obj, obj._trace_state) for obj in objects if type(handler_of(obj)) is _TiedToATrace]
        for obj, _ in tied:
            _tie_to_current_trace(obj)
        try:
            yield
        finally:
            for obj, state in tied:
                object.__setattr__(obj, "_trace_state", state)
