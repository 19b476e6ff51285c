"""Objects that describe themselves.

Their methods run on the host, when the text is printed, and so can do anything with the values. That is
too late for a method that also reads what is not in the object.
"""

from __future__ import annotations

import contextlib
from typing import Any

from autolax._errors import ConversionError
from autolax._libraries import is_users_module
from autolax._runtime.core import handlers, nodes, walk
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import Unroll, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, on_class
from autolax._runtime.values import markers
from autolax._runtime.values.values import Placeholders


def as_of_now(obj: Any, depth: int = 4) -> Any:
    """What to convert to text in place of `obj`."""
    if not here.scope.root.staging:
        return obj
    if type(obj) in (list, tuple, dict) and depth and not markers.is_unsettled(obj):
        handler: Any = handler_of(obj)
        return walk.mapped(obj, handler, lambda part: as_of_now(part, depth - 1))
    if type(obj) in ATOMS or not handlers.is_users_class(type(obj)):
        return obj
    methods = {name: special_method(obj, name) for name in ("__repr__", "__str__")}
    if any(own and _reads_elsewhere(on_class(obj, name), type(obj)) for name, own in methods.items()):
        with contextlib.suppress(ConversionError, TypeError, Unroll):
            before = Placeholders.current().count
            texts = [method and method() for method in methods.values()]
            # Code that is not converted, such as a dataclass's `__repr__`, has only a placeholder to show.
            if Placeholders.current().count == before:
                return _Described(obj, *texts)
    return obj


def _reads_elsewhere(method: Any, cls: type) -> bool:
    function = getattr(method, "_inner", method)
    if not is_users_module(function.__globals__.get("__name__")):
        return False
    code = function.__code__
    on_class = (name for base in cls.__mro__[:-1] for name in handlers.CLASS.open(base)[0])  # type: ignore[attr-defined]
    return bool(set(code.co_freevars) - {"__class__"} or set(code.co_names).intersection(on_class))


class _Described(nodes.Bundle):
    """An object, and what its own `__repr__` and `__str__` gave, if it has them."""

    __slots__ = ()

    def __repr__(self) -> str:
        obj, text, _ = self.children
        return repr(obj) if text is None else str(text)

    def __str__(self) -> str:
        obj, _, text = self.children
        if text is None:
            return repr(self) if on_class(obj, "__str__") is object.__str__ else str(obj)
        return str(text)
