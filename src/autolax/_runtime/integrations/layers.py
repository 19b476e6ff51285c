"""The `Sequential` of equinox and of `flax.nnx`, and equinox's `State`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from autolax._libraries import Owner
from autolax._runtime.core import callables, dispatch
from autolax._runtime.core.context import here
from autolax._runtime.heap.hooks import Integration


class Sequential(Integration):
    """A `Sequential` would call the user's modules without converting them, so it is converted itself."""

    def callee(self, fn: object, owner: Owner) -> Callable[..., Any] | None:
        if not (here.scope.root.recursive and self._chains_users_modules(fn)):
            return None
        return functools.partial(dispatch.convert(inspect.unwrap(type(fn).__call__)), fn)

    def _chains_users_modules(self, obj: object) -> bool:
        layers = obj.layers if isinstance(obj, sys.modules[self.module].Sequential) else ()
        return any(callables.holds_user_code(layer) or self._chains_users_modules(layer) for layer in layers)


class Equinox(Sequential):
    def is_spent_by_use(self, obj: object) -> bool:
        """equinox invalidates a `State` once it is updated. In a staged block that would differ between paths."""
        return here.scope.depth > 0 and isinstance(obj, sys.modules[self.module].State)
