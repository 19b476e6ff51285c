"""Send a converted function to another process.

`pickle` sends a function by its name, and cloudpickle sends one from `__main__` by value. So a converted function
hands over a copy of the original under a name that `pickle` can find. The other process needs the source as well.
"""

from __future__ import annotations

import linecache
import sys
import types
from collections.abc import Iterable, Mapping
from typing import Any

from autolax._errors import source_lines
from autolax._runtime.core import callables, handlers, nodes
from autolax._runtime.core.walk import Walker

Sources = Mapping[tuple[str, int], tuple[str, list[str]]]
"""By the name and first line of each function: the name and the text of its file."""


def by_name(fn: Any, suffix: str = "") -> Any:
    """What the module of `fn` has under its qualified name, less `suffix`."""
    found: Any = sys.modules.get(getattr(fn, "__module__", ""))
    for name in getattr(fn, "__qualname__", "").removesuffix(suffix).split("."):
        found = getattr(found, name, None)
    return found


def copy_named(fn: Any, attribute: str) -> Any:
    if type(fn) is not types.FunctionType:
        return fn
    copy = handlers.FUNCTION.build(None, *handlers.FUNCTION.open(fn))
    copy.__qualname__, copy.__annotations__ = f"{fn.__qualname__}.{attribute}", fn.__annotations__
    return copy


def _goes_by_value(obj: object) -> bool:
    return getattr(obj, "__module__", None) == "__main__" or "<" in str(getattr(obj, "__qualname__", ""))


class _Functions(Walker):
    """Finds the functions that cloudpickle would send by value."""

    def visit(self, snapshot: nodes.ObjectSnapshot) -> None:
        self.follow([type(snapshot.obj)])

    def visit_opaque(self, obj: Any) -> Iterable[object]:
        if isinstance(obj, callables.Wrapper):
            return [obj._inner]
        if not _goes_by_value(obj):
            return ()
        if type(obj) is not types.FunctionType:
            return [
                getattr(x, "__func__", getattr(x, "fget", x)) for x in getattr(obj, "__dict__", {}).values()
            ]
        names = (name for code in callables.nested_codes(obj.__code__) for name in code.co_names)
        return [*map(obj.__globals__.get, names), obj.__closure__, obj.__defaults__]


def _functions(fn: object) -> list[types.FunctionType]:
    (walker := _Functions()).walk([fn])
    return [x for x in walker.seen.values() if type(x) is types.FunctionType and _goes_by_value(x)]


def _place(fn: types.FunctionType) -> tuple[str, int]:
    return fn.__code__.co_qualname, fn.__code__.co_firstlineno


def sources(fn: object) -> Sources:
    files = {_place(each): each.__code__.co_filename for each in _functions(fn)}
    return {place: (name, source_lines(name)) for place, name in files.items()}


def restore(fn: Any, suffix: str, sources: Sources) -> None:
    if type(fn) is types.FunctionType:
        fn.__qualname__ = fn.__qualname__.removesuffix(suffix)
    for each in _functions(fn):
        filename, lines = sources.get(_place(each), ("", []))
        if lines and linecache.getlines(filename) != lines:
            filename += " (pickled)" * bool(linecache.getlines(filename))
            linecache.cache[filename] = (0, None, lines, filename)
        if lines:  # cloudpickle may leave the name of the file out.
            each.__code__ = each.__code__.replace(co_filename=filename)
