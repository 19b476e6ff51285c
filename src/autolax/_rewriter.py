"""Joins the compiler to the runtime: the converted copy of a function, compiled once for each code object."""

from __future__ import annotations

import functools
import types
import weakref
from collections.abc import Sequence
from typing import Any

from autolax._compiler import load
from autolax._compiler.source import NoSource
from autolax._errors import ConversionError, is_rewritten, site_of_code
from autolax._libraries import Owner, is_standard, owner_of
from autolax._runtime import api, wiring
from autolax._runtime.core import callables, nodes
from autolax._runtime.heap import outer_state

_RUNTIME = types.CellType(api)
_compiled: dict[int, tuple[object, load.Rewritten | tuple[str, str]]] = {}
"""By the id of a code object, as those compare equal across files: a weak reference, and its copy or its refusal."""


def is_fixed(value: object) -> bool:
    """Whether a global has no state that the runtime needs to track."""
    if isinstance(value, types.ModuleType):
        return owner_of(value.__name__) is not Owner.USER or is_standard(value.__name__)
    if isinstance(value, types.FunctionType):
        return not value.__closure__ or nodes.is_importable(value)
    if isinstance(value, types.BuiltinFunctionType):
        return value.__self__ is None or isinstance(value.__self__, types.ModuleType)
    return isinstance(value, type)


def no_source(fn: types.FunctionType, error: NoSource) -> ConversionError:
    return ConversionError(
        f"`{fn.__qualname__}` cannot be converted: {error.reason}", error.fix, site_of_code(fn.__code__)
    )


def prepare(fn: types.FunctionType) -> load.Rewritten | None:
    """Rewrite `fn` unless that has been done. Raises `Unconvertible` if it has no source."""
    code = fn.__code__
    if is_rewritten(code):
        return None
    entry = _compiled.get(id(code))
    if entry is None:
        try:
            found: Any = load.Rewritten(fn, is_fixed)
        except NoSource as error:
            found = no_source(fn, error).args[:2]
        entry = _compiled[id(code)] = weakref.ref(code, functools.partial(_compiled.pop, id(code))), found
    if isinstance(entry[1], tuple):
        raise callables.Unconvertible(*entry[1], site_of_code(code))
    return entry[1]


def _rewritten(fn: types.FunctionType, own_cells: Sequence[types.CellType]) -> types.FunctionType:
    new = prepare(fn)
    if new is None:
        return fn
    code = new.code(fn.__code__)
    outer_state.read_definitions(fn, new.fixed)
    cells = dict(zip(fn.__code__.co_freevars, own_cells, strict=True)) | {new.runtime: _RUNTIME}
    closure = tuple(cells[name] for name in code.co_freevars)
    result = types.FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, closure)
    result.__kwdefaults__, result.__qualname__ = fn.__kwdefaults__, fn.__qualname__
    return result


wiring.connect(_rewritten)
