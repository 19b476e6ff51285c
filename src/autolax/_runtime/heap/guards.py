"""Keep a compiled function from going stale, by checking on each call what its trace read from outside.

A variable starts as a constant: it and all that it leads to are guarded, and a change traces the function again.
One that is written to, keeps changing or is large becomes a *hidden argument* instead. It is then flattened and
copied as any argument is, so its arrays are traced and what the function does to it is done again on each call.
"""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError, is_rewritten
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.context import CallState
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, ObjectSnapshot, Variable
from autolax._runtime.core.retrace import RetraceHints, Retry
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.core.walk import Walker
from autolax._runtime.heap import host_arrays

_BOOKKEEPING = frozenset({"__slotnames__", "__annotations__", "__annotations_cache__", "__warningregistry__"})
_MOST_ITEMS = 256
_MOST_BYTES = 1 << 16
"""A variable that leads to more items, or to a larger array, is not kept as a constant."""


class _Namespace(NodeHandler):
    """All that a class or a module defines, its functions too."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        found = {name: value for name, value in vars(obj).items() if name not in _BOOKKEEPING}
        return tuple(found), tuple(found.values())


class _State(Walker):
    """The mutable objects and arrays that some roots lead to, as they are now."""

    def __init__(self, roots: Iterable[object]) -> None:
        super().__init__()
        self.contents: list[ObjectSnapshot] = []
        self.arrays: list[tuple[Any, bytes]] = []
        self.items = 0
        self.has_data = self.has_tracers = False
        """Whether there is an array that should be no constant of the compiled program, and one that cannot be."""
        self.walk(self._with_modules(roots))

    def _with_modules(self, objects: Iterable[Any]) -> Iterator[object]:
        """`objects`, and the data of the user's modules among them. The imports of those are not followed."""
        for obj in objects:
            yield obj
            if type(obj) is types.ModuleType and is_users_module(obj.__name__):
                yield from self._namespace(obj)

    def _namespace(self, obj: Any) -> list[object]:
        self.contents.append(ObjectSnapshot.of(obj, _Namespace()))
        return [*handlers.CLASS.open(obj)[1], *getattr(obj, "__bases__", ())]

    def visit(self, snapshot: ObjectSnapshot) -> None:
        if snapshot.handler.mutable:
            self.contents.append(snapshot)
            self.items += len(snapshot.obj if isinstance(snapshot.obj, set) else snapshot.children)
        super().visit(snapshot)
        self.follow([type(snapshot.obj)])

    def visit_opaque(self, obj: Any) -> Iterable[object]:
        """What a function closes over is left out, since converted code reports that as it reads it."""
        if isinstance(obj, (jax.core.Tracer, StandIn)):
            self.has_tracers |= isinstance(obj, jax.core.Tracer) and isinstance(obj, jax.Array)
            return ()
        if handlers.is_users_class(obj):
            return self._with_modules(self._namespace(obj))
        if isinstance(obj, (np.ndarray, jax.Array)):
            self.has_data |= obj.size * obj.dtype.itemsize > _MOST_BYTES
        if isinstance(obj, np.ndarray) and any(map(_is_writeable, host_arrays.owners_of(obj))):
            self.arrays.append((obj, obj.tobytes()))
        if type(obj) is np.ndarray and obj.dtype == object:
            return self._with_modules(obj.flat)
        if type(obj) is types.FunctionType and is_rewritten(obj.__code__):
            return obj.__closure__ or ()  # Converted code made it, and reads its variables directly.
        own = vars(obj) if _keeps_state_in_attributes(obj) else None
        if owner_of(type(obj).__module__) is Owner.NUMERIC and getattr(obj, "__slots__", None):
            handler = handlers.Instance(type(obj))
            self.visit(ObjectSnapshot.of(obj, handler))
            self.follow(handler.open(obj)[1])
        return [*self._with_modules(super().visit_opaque(obj)), own]

    def has_changed(self) -> bool:
        has_new_bytes = any(array.tobytes() != data for array, data in self.arrays)
        return has_new_bytes or any(map(ObjectSnapshot.has_changed, self.contents))


def _is_writeable(owner: object) -> bool:
    return isinstance(owner, bytearray) or (isinstance(owner, np.ndarray) and owner.flags.writeable)


def _keeps_state_in_attributes(obj: object) -> bool:
    """Loggers and JAX's own objects are left out: they lead far, and fill caches as they are used."""
    if isinstance(obj, enum.Enum):
        return type(obj._value_) not in ATOMS or not all(name[0] == "_" for name in vars(obj))
    if isinstance(obj, (type, types.ModuleType)) or type(getattr(obj, "__dict__", None)) is not dict:
        return False
    if type(obj) is types.FunctionType:
        return is_users_module(obj.__module__) and bool(vars(obj)) and "__wrapped__" not in vars(obj)
    if type(obj).__module__ in ("queue", "threading"):
        return False  # Other threads keep changing these.
    return owner_of(type(obj).__module__) not in (Owner.JAX, Owner.REPORTING, Owner.PLUMBING)


def _live_views(snapshot: ObjectSnapshot) -> list[Collection[object]] | None:
    """Collections that follow every change to an object. Comparing those is much faster than opening it again."""
    obj, handler = snapshot.obj, snapshot.handler
    if type(obj) in (list, set):
        return [obj]
    is_plain = isinstance(handler, handlers.Instance) and handler.has_dict and not handler.slots
    mapping = obj if type(obj) is dict else vars(obj) if is_plain or type(handler) is _Namespace else None
    return None if mapping is None else [mapping.keys(), mapping.values()]


class Guard:
    """What the traces of one compiled function have taken to be constant."""

    def __init__(self) -> None:
        self.variables: dict[Hashable, tuple[Variable, str, object, _State]] = {}
        self.has_expired = False
        """Whether tracing did something that the compiled function would not do again."""
        self._states: list[_State] = []
        self._known: set[Hashable] = set()
        self._identities: list[tuple[Callable[[Any], object], object, object]] = []
        self._views: list[tuple[Collection[object], list[object]]] = []
        self.optional: dict[Hashable, Callable[[], object]] = {}
        """Tests of the caller's settings, which count only once the trace has called `depend_on`."""
        self._tests: list[Callable[[], object]] = []

    def is_new(self, key: Hashable) -> bool:
        count = len(self._known)
        self._known.add(key)
        return len(self._known) > count

    def add_identity(self, get: Callable[[Any], object], key: object) -> None:
        self._identities.append((get, key, get(key)))

    def add_test(self, test: Callable[[], object]) -> None:
        self._tests.append(test)

    def add_objects(self, objects: Iterable[object]) -> None:
        self._add(_State(objects))

    def add_variable(self, variable: Variable, name: str, state: _State) -> None:
        self.variables[nodes.key_of(variable)] = variable, name, nodes.contents(variable), state
        if type(variable) is nodes.Global:
            self.add_identity(variable.namespace.get, variable.name)
        else:
            self.add_identity(nodes.contents, variable)
        self._add(state)

    def _add(self, state: _State) -> None:
        self._states.append(state)
        self.has_expired |= state.has_tracers
        for snapshot in state.contents:
            if self.is_new(id(snapshot.obj)):
                self._add_snapshot(snapshot)
        for array, data in state.arrays:
            if self.is_new(id(array)):
                self.add_test(functools.partial(lambda array, data: array.tobytes() == data, array, data))

    def _add_snapshot(self, snapshot: ObjectSnapshot) -> None:
        if (views := _live_views(snapshot)) is None:
            return self.add_test(lambda: not snapshot.has_changed())
        self._views += [(view, list(view)) for view in views]
        if isinstance(snapshot.handler, handlers.Instance):
            self.add_identity(vars, snapshot.obj)

    def holds(self) -> bool:
        for get, key, value in self._identities:
            if get(key) is not value:
                return False
        for view, items in self._views:
            if len(view) != len(items) or not all(map(operator.is_, view, items)):
                if any(state.has_changed() for state in self._states):
                    return False
                items[:] = view  # Python has only made a note of its own in a class.
        for test in self._tests:
            if not test():
                return False
        return not self.has_expired

    def changed(self) -> list[tuple[Variable, str]]:
        """The variables that now hold something else, or something with other contents."""
        found = self.variables.values()
        return [
            (v, name) for v, name, old, state in found if nodes.contents(v) is not old or state.has_changed()
        ]


class HiddenArguments:
    """The variables that one converted function takes as arguments."""

    MOST_CHANGES = 200
    """A closure that is made anew in each trace would otherwise be taken for ever."""

    def __init__(self) -> None:
        self.variables: dict[Hashable, tuple[Variable, str]] = {}
        self.names: dict[Hashable, str] = {}
        self.written: set[Hashable] = set()
        self.assigned: set[Hashable] = set()
        """Of those that lead to something that the function changes, the ones that it assigns to."""
        self.constant: dict[Hashable, Variable] = {}
        """Those with which a trace was refused."""
        self.changes = 0

    def take(
        self, variables: Iterable[tuple[Variable, str]], in_use: Collection[Hashable] | None = None
    ) -> bool:
        """Whether any is new. With `in_use`, the cells that are not are let go: they are an earlier call's."""
        new = {key: each for each in variables if (key := nodes.key_of(each[0])) not in self.constant}
        if not new or self.changes >= self.MOST_CHANGES:
            return False
        self.changes += 1
        self.names |= {key: name for key, (_, name) in new.items()}
        old = self.variables.items()
        self.variables = {k: v for k, v in old if in_use is None or k in in_use or type(k) is tuple} | new
        return True

    def make_constant(self, keys: Collection[Hashable]) -> None:
        # Another thread may have done so already.
        self.constant |= {key: variable for key, (variable, _) in self.variables.items() if key in keys}
        self.variables = {key: each for key, each in self.variables.items() if key not in keys}
        self.changes += 1


def is_data(value: object) -> bool:
    """Whether passing `value` as an argument can spare a compilation."""
    return not isinstance(value, (types.FunctionType, type, types.ModuleType))


class Reads(CallState):
    is_inherited = True

    def __init__(self, guard: Guard | None = None, hidden: HiddenArguments | None = None) -> None:
        self.guard = guard
        """None if nothing keeps the trace."""
        self.hidden = hidden or HiddenArguments()
        self.copies: dict[Hashable, Any] = {}
        """By the key of each hidden argument, and of its copy: the copy."""
        self.objects: dict[int, Any] = {}
        """By the id of each of the caller's objects: its copy."""
        self.in_use: set[Hashable] = set()

    def hide(self, variables: list[tuple[Variable, str]], *, is_written: bool = False) -> None:
        """Start the call again with these as hidden arguments, unless that has been tried."""
        may_hide = self.guard is not None and RetraceHints.current().may("hidden arguments")
        if may_hide and self.hidden.take(variables, self.in_use):
            self.hidden.written.update(nodes.key_of(variable) for variable, _ in variables if is_written)
            raise Retry


def read_variable(variable: Variable, name: str, *, will_assign: bool = False) -> Any:
    """Guard a variable. If it is a hidden argument, give the variable that the trace has in its place."""
    reads, key = Reads.current(), nodes.key_of(variable)
    if reads.guard is None:
        return None
    copy = reads.copies.get(key)
    if will_assign and (copy is None or (type(key) is tuple and copy.__class__ is types.CellType)):
        reads.hidden.assigned.add(key)
        reads.hide([(variable, name)], is_written=True)
    if copy is None and key not in reads.guard.variables:
        value = nodes.contents(variable)
        state = _State([value] if type(value) is not types.ModuleType else [])
        if is_data(value) and (state.items > _MOST_ITEMS or state.has_data or state.has_tracers):
            reads.hide([(variable, name)])
        reads.guard.add_variable(variable, name, state)
    return copy


def read_constant(variable: Variable, name: str) -> None:
    """Guard a variable that code will read where it is, so that a hidden argument could not take its place."""
    reads, key, value = Reads.current(), nodes.key_of(variable), nodes.contents(variable)
    if reads.guard is None or key in reads.guard.variables:
        return
    if key in reads.copies:
        if key in reads.hidden.written:
            problem = f"`{name}` is changed, and is also read by code that is not converted"
            raise ConversionError(problem, "Pass it to that code as an argument.")
        reads.hidden.make_constant([key])
        raise Retry
    reads.guard.add_variable(variable, name, _State([value] if type(value) is not types.ModuleType else []))


def read_object(obj: object) -> None:
    guard = Reads.current().guard
    if guard is not None and type(obj) not in ATOMS and guard.is_new(nodes.Same(obj)):
        guard.add_objects([obj])


def will_write(objects: Collection[object]) -> None:
    """The function changes these, so the variables that lead to them cannot be constants."""
    reads = Reads.current()
    ids = {id(obj) for obj in objects if not isinstance(obj, jax.Array)}  # No caller sees a store into one.
    found = reads.guard.variables.values() if reads.guard and ids else ()
    holders = [
        (v, name) for v, name, value, state in found if is_data(value) and not ids.isdisjoint(state.seen)
    ]
    reads.hide(holders, is_written=True)


def depend_on(key: Hashable) -> None:
    """For a setting that the function may change while it runs, so that it cannot be probed from inside."""
    if (guard := Reads.current().guard) is not None and key in guard.optional:
        guard.add_test(guard.optional.pop(key))


def probe(key: Hashable, ask: Callable[[], object]) -> Any:
    """`ask()`, which has to give an equal answer on every later call."""
    answer, guard = ask(), Reads.current().guard
    if guard is not None and guard.is_new(key):
        guard.add_test(lambda: ask() == answer)
    return answer


def read_attribute(obj: object, name: str, value: object) -> None:
    """Guard a number or a string that a library's object gave, as absl's flags do. No walk could have found it."""
    if type(value) in ATOMS and value == value:
        probe((nodes.Same(obj), name), lambda: (type(found := getattr(obj, name, None)), found))


def expire() -> None:
    """Tracing has done something that every call has to do, so each is traced again."""
    if (guard := Reads.current().guard) is not None:
        guard.has_expired = True
