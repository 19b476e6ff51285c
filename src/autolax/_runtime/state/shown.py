"""Objects that describe themselves.

Their methods run on the host, when the text is printed, and so can do anything with the values. That is
too late for a method that also reads what is not in the object.
"""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from typing import Any

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.state import shapes, structure
from autolax._runtime.state.context import Unroll, here
from autolax._runtime.state.structure import Composite, Parts


def as_of_now(obj: Any, conversion: str) -> Any:
    """What to convert to text in place of `obj`. `conversion` is as in an f-string."""
    if not here.scope.root.staging or not shapes.is_users_class(type(obj)):
        return obj
    has_str = conversion in ("", "s") and structure.on_class(obj, "__str__") is not object.__str__
    name = "__str__" if has_str else "__repr__"
    method = rt.calls.special_method(obj, name)
    if method is not None and _reads_elsewhere(structure.on_class(obj, name), type(obj)):
        with contextlib.suppress(ConversionError, TypeError, Unroll):
            return _Shown(method())
    return obj


def _reads_elsewhere(method: Any, cls: type) -> bool:
    code = getattr(method, "_inner", method).__code__
    on_class = (name for base in cls.__mro__[:-1] for name in shapes.CLASS.open(base)[0])  # type: ignore[attr-defined]
    return bool(set(code.co_freevars) - {"__class__"} or set(code.co_names).intersection(on_class))


class _Shown(Composite):
    __slots__ = ("text",)

    def __init__(self, text: Any) -> None:
        self.text = text

    def take_apart(self) -> tuple[Hashable, Parts]:
        return None, [self.text]

    @classmethod
    def put_together(cls, layout: Any, parts: Parts) -> Any:
        return cls(*parts)

    def __repr__(self) -> str:
        return self.text  # type: ignore[no-any-return]
