"""A converted method, bound to its object."""

from __future__ import annotations

import functools
import types
from typing import Any


class Bound(functools.partial[Any]):
    """A converted method of one object. Python's own bound method would leave `self` out of `lower`."""

    def __getattr__(self, name: str) -> Any:
        if name in ("lower", "trace", "eval_shape"):
            return functools.partial(getattr(self.func, name), *self.args)
        if name in ("__self__", "__func__"):
            return self.args[0] if name == "__self__" else self.func
        if name == "__wrapped__":
            return types.MethodType(self.func.__wrapped__, *self.args)  # type: ignore[attr-defined]
        if name in ("__name__", "__qualname__"):
            return getattr(self.func, name)
        raise AttributeError(name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __eq__(self, other: object) -> bool:
        return type(other) is Bound and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))
