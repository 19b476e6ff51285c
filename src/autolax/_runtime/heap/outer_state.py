"""Globals and closed-over values, as converted code reads and assigns them. `guards` keeps them from going stale."""

from __future__ import annotations

import dis
import operator
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from jax.core import Tracer

from autolax._errors import ConversionError, Site, quoted, user_frames
from autolax._libraries import Owner, is_users_module
from autolax._runtime.core import callables, nodes
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.nodes import ATOMS, Global, Same, Variable
from autolax._runtime.heap import abstraction, guards, lifetimes
from autolax._runtime.heap.abstraction import Either, Leaf
from autolax._runtime.heap.guards import Reads
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.snapshots import Recording
from autolax._runtime.values import values
from autolax._runtime.values.values import Value

_IMPORT_FROM = dis.opmap["IMPORT_FROM"]


def outer(value: object, name: str | None = None) -> Any:
    """Wraps a value from outside the call that no variable is known to hold, such as a class or a default."""
    guards.read_object(value)
    return watched(value, name)


def variable(thunk: Any) -> Any:
    """Reads a global or closed-over variable, given a lambda that does so."""
    value = thunk()
    if here.scope is OUTSIDE:
        return value
    return read(_variable_in(thunk), value, (thunk.__code__.co_freevars or thunk.__code__.co_names)[0])


def _variable_in(thunk: Any) -> Variable:
    return (
        thunk.__closure__[0] if thunk.__closure__ else Global(thunk.__globals__, thunk.__code__.co_names[0])
    )


def read(source: Variable, value: object, name: str) -> Any:
    copy = guards.read_variable(source, name)
    return watched(value if copy is None else nodes.contents(copy), name)


def cells_for(fn: FunctionType) -> list[Any]:
    """The closure of `fn`, with the trace's copy of each cell that is a hidden argument."""
    reads, cells = Reads.current(), fn.__closure__ or ()
    reads.in_use.update(filter(reads.copies.__contains__, map(id, cells)))
    return [reads.copies.get(id(cell), cell) for cell in cells]


def read_definitions(fn: FunctionType, names: Iterable[str]) -> None:
    """Guard `fn`, and the globals that it reads without asking: functions, classes, modules and builtins."""
    if (guard := Reads.current().guard) is None or not guard.is_new((id(fn.__globals__), Same(fn.__code__))):
        return
    guard.add_identity(operator.attrgetter("__code__"), fn)  # IPython's `autoreload` replaces it.
    for name in names:
        guards.read_variable(Global(fn.__globals__, name), name)
    for module, name in _imported_by(fn.__code__):
        if is_users_module(module) and module in sys.modules:
            guards.read_constant(Global(vars(sys.modules[module]), name), name)


def _imported_by(function: CodeType) -> Iterator[tuple[str, str]]:
    """The module and the name for each `from module import name` in a function."""
    for code in callables.nested_codes(function):
        for step in dis.get_instructions(code) if _IMPORT_FROM in code.co_code[::2] else ():
            if step.opname == "IMPORT_NAME":
                module = step.argval
            elif step.opname == "IMPORT_FROM":
                yield module, step.argval


def read_everything(fn: FunctionType) -> None:
    """Guard all that a function of the user's names, since it is about to run without being converted."""
    guard = Reads.current().guard
    if guard is None or callables.author(fn) is not Owner.USER or not guard.is_new(Same(fn)):
        return
    names = {name for code in callables.nested_codes(fn.__code__) for name in code.co_names}
    found: list[Variable] = [Global(fn.__globals__, name) for name in names if name in fn.__globals__]
    for each in [*found, *(fn.__closure__ or ())]:
        guards.read_constant(each, getattr(each, "name", fn.__name__))
        if type(inner := nodes.contents(each)) is FunctionType:
            read_everything(inner)


def watched(value: object, name: str | None = None) -> Any:
    """Heap snapshots count `value` as older than their blocks from now on. An array is boxed."""
    if type(value) in ATOMS:
        return value
    inputs = Inputs.of(here.scope.outermost)
    is_argument = inputs.arguments is not None and (type(value) is Value or inputs.arguments.is_old(value))
    for heap in Recording.current().heaps:
        if id(value) not in heap.seen and not (is_argument and heap is inputs.outer_state):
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
        name = (thunk.__code__.co_freevars or thunk.__code__.co_names)[0]
        cell = will_assign(_variable_in(thunk), name)
        if here.scope.root.staging and lifetimes.is_outer(cell) and (frame := next(user_frames(), None)):
            Inputs.current().written_at[id(cell)] = _first_store(frame.f_code, name)


def _first_store(function: CodeType, name: str) -> Site | None:
    for code in callables.nested_codes(function):
        for step in dis.get_instructions(code):
            if step.opname in ("STORE_GLOBAL", "STORE_DEREF") and step.argval == name and step.positions:
                return Site(code.co_filename, step.positions.lineno or code.co_firstlineno, code.co_name)
    return None


def will_assign(target: Variable, name: str) -> Any:
    if here.scope is OUTSIDE:
        return None
    guards.read_variable(target, name, will_assign=True)
    if type(target) is Global:
        target = Recording.current().globals.setdefault(nodes.key_of(target), target)
    return watched(target, name)


def is_traced(value: object) -> bool:
    parts = abstraction.walk(abstraction.abstracted(value))
    return any(type(p) is Either or (type(p) is Leaf and _is_traced_data(p.source)) for p in parts)


def _is_traced_data(data: object) -> bool:
    return not isinstance(data, np.ndarray) and (not values.is_array(data) or isinstance(data, Tracer))


def refusal(obj: object, name: str, site: Site | None) -> ConversionError:
    return ConversionError(
        f"a traced value is written to {quoted(name)}, which outlives the compiled call",
        "Return the value, or keep it in an argument's own attributes or items.",
        Inputs.current().written_at.get(id(obj), site),
    )
