"""Globals and closed-over values: they outlive the call, and the compiled function cannot write to them."""

from __future__ import annotations

import dis
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
from jax.core import Tracer

from autolax._errors import ConversionError, Site, quoted, user_frames
from autolax._runtime.core import callables, nodes, retrace
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.nodes import ATOMS, ObjectSnapshot
from autolax._runtime.heap import abstraction, aliases, lifetimes
from autolax._runtime.heap.abstraction import Either, Leaf
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.snapshots import Recording
from autolax._runtime.values import values
from autolax._runtime.values.exact import EnclosingLoops


def outer(value: object, name: str | None = None) -> Any:
    """Wraps each read of a global or closed-over name: heap snapshots watch the value, and an array is boxed."""
    if type(value) in ATOMS:
        return value
    for heap in Recording.current().heaps:
        if id(value) not in heap.seen:
            heap.watch([value], name := name or _name_of(value))
    if Inputs.current().outer_state is None and here.scope is not OUTSIDE:
        Inputs.current().outer_objects[id(value)] = value
    return values.boxed(value)


def _name_of(value: object) -> str:
    frame = next(user_frames(), None)
    names = [name for name in frame.f_code.co_names if frame.f_globals.get(name) is value] if frame else []
    return names[0] if names else "a global"


def writes(*thunks: Any) -> None:
    """Declares the `global` and `nonlocal` names that a function assigns, each by a lambda that reads it."""
    for thunk in thunks:
        code = thunk.__code__
        if thunk.__closure__:
            cell, name = outer(thunk.__closure__[0], code.co_freevars[0]), code.co_freevars[0]
        else:
            cell, name = global_variable(thunk.__globals__, code.co_names[0]), code.co_names[0]
        if here.scope.root.staging and lifetimes.is_outer(cell) and (frame := next(user_frames(), None)):
            lifetimes.note_write(cell, _first_store(frame.f_code, name))


def _first_store(function: CodeType, name: str) -> Site | None:
    for code in callables.nested_codes(function):
        for step in dis.get_instructions(code):
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") and step.argval == name and step.positions:
                return Site(code.co_filename, step.positions.lineno or code.co_firstlineno, code.co_name)
    return None


def global_variable(namespace: dict[str, Any], name: str) -> Any:
    """Watch a global that is about to be assigned."""
    if here.scope is OUTSIDE:
        return None
    variable = nodes.Global(namespace, name)
    return outer(Recording.current().globals.setdefault((id(namespace), name), variable), name)


def is_traced(value: object) -> bool:
    parts = abstraction.walk(abstraction.abstracted(value))
    return any(type(p) is Either or (type(p) is Leaf and _is_traced_data(p.source)) for p in parts)


def _is_traced_data(data: object) -> bool:
    return not isinstance(data, np.ndarray) and (not values.is_array(data) or isinstance(data, Tracer))


def as_host_effect(snapshot: ObjectSnapshot) -> Callable[[], None] | None:
    """Entries added to a global log or cache under a traced condition, as an action to be done once."""
    obj, old = snapshot.obj, snapshot.children
    if not isinstance(obj, (list, dict, set)) or not lifetimes.is_outer(obj):
        return None
    loops = EnclosingLoops.current()
    if id(obj) in Inputs.current().behind_arguments or (loops.axis is not None and loops.is_static):
        return None
    _, new = snapshot.handler.open(obj)
    grew = len(obj) > len(snapshot.aux if isinstance(obj, set) else old)  # type: ignore[arg-type]
    if not grew or not all(map(operator.is_, old, new)) or is_traced(new[len(old) :]):
        return None
    added = obj[len(old) :] if isinstance(obj, list) else obj.copy()

    def apply() -> None:
        retrace.needs_static_numbers()
        if isinstance(obj, list):
            obj.extend(added)
            aliases.invalidate(aliases.identity_of(obj), aliases.LOG)
        else:
            obj.update(added)

    return apply


def refusal(obj: object, name: str, site: Site | None) -> ConversionError:
    return ConversionError(
        f"a traced value is written to {quoted(name)}, which outlives the compiled call",
        "Return the value, or keep it in an argument's own attributes or items.",
        Inputs.current().written_at.get(id(obj), site),
    )
