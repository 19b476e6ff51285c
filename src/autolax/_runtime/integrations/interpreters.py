"""haiku and numpyro, whose functions report to a context that some caller has opened: `apply`, or a handler.

No heap snapshot sees that context. So it is used only in the trace that it was opened in: a function that uses its
caller's is not compiled by itself, a static loop that uses it is unrolled, and any other staged block is refused.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from autolax._errors import ConversionError
from autolax._libraries import Owner, package_of
from autolax._runtime.calls import library_calls
from autolax._runtime.core.context import OUTSIDE, CallState, Scope, here
from autolax._runtime.heap import guards
from autolax._runtime.heap.guards import Reads
from autolax._runtime.heap.hooks import Integration, NeedsCallersTrace


class _Opened(CallState, dict[str, Scope]):
    """For each library, the scope that has called a function of it which may have opened a context."""

    is_inherited = True


class Interpreter(Integration):
    def uses_the_context(self, fn: object, home: str) -> bool:
        raise NotImplementedError

    def callee(self, fn: Any, owner: Owner) -> Callable[..., Any] | None:
        function = getattr(fn, "__func__", fn)
        classes = (fn if isinstance(fn, type) else type(getattr(fn, "__self__", fn))).__mro__
        homes = [getattr(function, "__globals__", {}).get("__name__"), *(cls.__module__ for cls in classes)]
        home = next((home for home in homes if package_of(home) == self.module), None)
        if home is None or here.scope is OUTSIDE:
            return None
        return functools.partial(self._use if self.uses_the_context(fn, home) else self._open, fn)

    def _open(self, fn: object, /, *args: Any, **kwargs: Any) -> Any:
        opened = _Opened.current()
        before, opened[self.module] = dict(opened), here.scope
        try:
            return library_calls.call(fn, *args, **kwargs)
        finally:
            opened.clear()
            opened.update(before)

    def _use(self, fn: object, /, *args: Any, **kwargs: Any) -> Any:
        opener = _Opened.current().get(self.module)
        if opener is None and Reads.current().guard is not None:
            raise NeedsCallersTrace
        if here.scope.depth > (opener.depth if opener else 0):
            raise ConversionError(
                f"this uses the state that {self.module} keeps, under a traced condition or loop",
                "Make the call before the branch or loop, and choose its arguments or results with `jnp.where`.",
            )
        return library_calls.call(fn, *args, **kwargs)


class Haiku(Interpreter):
    def uses_the_context(self, fn: object, home: str) -> bool:
        return home.rpartition(".")[2] not in ("transform", "multi_transform", "data_structures", "filtering")


class Numpyro(Interpreter):
    def uses_the_context(self, fn: object, home: str) -> bool:
        if home != "numpyro.primitives" and not home.startswith("numpyro.contrib"):
            return False
        if type(fn).__module__ == "numpyro.handlers":
            return False
        # With no handler, `sample` only draws with the key that it is given.
        handlers = sys.modules["numpyro.primitives"]._PYRO_STACK
        return bool(handlers or guards.probe("numpyro", lambda: bool(handlers)))
