"""Undo what a block did to the objects that existed before it.

A heap snapshot notes the contents of everything that the block can reach, and compares afterwards. So it sees
changes made through any alias and by any code, C functions included, and it knows which objects are new.
Arrays are too big to copy, and report to it before they change.
"""

from __future__ import annotations

import enum
import gc
import itertools
import types
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from autolax._errors import variable_holding
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.context import CallState, ScopeState, here, tick
from autolax._runtime.core.nodes import UNNAMED, Global, NodeHandler, ObjectSnapshot
from autolax._runtime.core.stand_in import Referrer
from autolax._runtime.core.walk import Walker
from autolax._runtime.heap import host_arrays
from autolax._runtime.values import singularities, values
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Boxes, Value

_ORDERED_VIEWS = tuple(type(getattr(OrderedDict(), name)()) for name in ("keys", "values", "items"))


class HeapSnapshot(Walker):
    """The contents of every mutable object that `roots` lead to. `roll_back` restores them."""

    def __init__(self, *roots: object) -> None:
        super().__init__()
        self.namespaces: set[int] = set()
        """The `__dict__` of each object. It is watched as a part of that."""
        self.snapshots: dict[int, ObjectSnapshot] = {}
        self.arrays: dict[int, tuple[Value, Any, Any]] = {}
        """The old arrays that have changed: each with its old data, and a copy if the host has overwritten that."""
        self.invalidated: list[Identity] = []
        self.names: dict[int, str] = {}
        self.reached: dict[int, Any] = {}
        """By id, the arrays that the roots lead to. A view counts as its base."""
        self.is_mark = False
        """Whether it is the state at a failure. That leaves out arrays on the device, whose stores are masked."""
        self.start, self._hidden = -1, Recording.current().hidden
        self.watch(roots)
        # An assignment to a global goes through no object that `roots` could reach.
        for variable in Recording.current().globals.values():
            self.watch([variable], variable.name)
        self.start = tick()

    @property
    def reaches_arrays(self) -> bool:
        return bool(self.reached)

    def watch(self, roots: Sequence[object], name: str = UNNAMED) -> None:
        """Count `roots`, and all that they reach, as having existed before the block."""
        self.names.update((id(root), name) for root in roots if name is not UNNAMED)
        self.walk(roots, name)

    def stops_at(self, obj: object) -> bool:
        if type(obj) is not Value:
            return id(obj) in self._hidden
        self.reached[id(obj.base)] = obj.base
        singularities.mask_cotangent(obj)
        return True

    def handler_of(self, obj: object) -> NodeHandler | None:
        if handlers.is_users_class(obj):
            return handlers.CLASS
        return super().handler_of(obj) or (host_arrays.CONTENTS if host_arrays.is_one(obj) else None)

    def visit(self, snapshot: ObjectSnapshot) -> None:
        obj, handler = snapshot.obj, snapshot.handler
        if handler.mutable:
            self.snapshots[id(obj)] = snapshot
        super().visit(snapshot)
        if type(obj) is defaultdict:
            self.follow([obj.default_factory])
        elif isinstance(handler, handlers.Instance):
            self.follow([type(obj)])
            if handler.has_dict:
                self.namespaces.add(id(object.__getattribute__(obj, "__dict__")))
        elif handler is handlers.CLASS:
            self.follow(each.default_factory for each in getattr(obj, "__dataclass_fields__", {}).values())
            members = (*obj.__bases__, *vars(obj).values())
            self.follow((x for x in members if isinstance(x, (type, types.FunctionType))), None, obj.__name__)

    def visit_opaque(self, obj: object) -> Iterable[object]:
        """What a block may still change through `obj`."""
        if values.is_array(obj):
            self._box(obj)
            return ()
        if type(obj) is types.FunctionType and not nodes.is_importable(obj):
            for name, cell in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True):
                self.follow([cell], None, name)
            return [obj.__defaults__, obj.__kwdefaults__, vars(obj)]
        if isinstance(obj, Referrer):
            return [obj.reaches()]
        if isinstance(obj, enum.EnumType) and is_users_module(obj.__module__):
            return list(obj)
        is_users_object = is_users_module(type(obj).__module__) and not isinstance(obj, type)
        if is_users_object or isinstance(obj, (tuple, frozenset)):
            return [*super().visit_opaque(obj), getattr(obj, "__dict__", None)]
        if isinstance(obj, types.GeneratorType):
            return obj.gi_frame.f_locals.values() if obj.gi_frame else ()
        if isinstance(obj, itertools.cycle):
            # The list in which it saves its items is its own affair.
            return [x for part in gc.get_referents(obj) for x in (part if type(part) is list else [part])]
        if isinstance(obj, (Iterator, *_ORDERED_VIEWS)):
            return [part for part in gc.get_referents(obj) if not isinstance(part, type)]
        if callable(obj) and not isinstance(obj, (type, weakref.ref)):
            return [getattr(obj, "__dict__", {}).get(name) for name in ("__wrapped__", "_autolax_cache")]
        owner, own = owner_of(type(obj).__module__), getattr(obj, "__dict__", {})
        has_state = type(own) is dict and not isinstance(obj, (types.ModuleType, weakref.ref))
        if has_state and owner in (Owner.USER, Owner.NUMERIC):
            # SciPy's objects fill caches as they are read, which is no change.
            return [part for part in own.values() if owner is Owner.USER or type(part) is np.ndarray]
        return super().visit_opaque(obj)

    def _box(self, array: object) -> None:
        box = values.boxed(array)
        base = box.base if type(box) is Value else box
        self.reached[id(base)] = base
        if box is not array and 0 <= self.start < box.born:
            # It is as old as the call, and so its box must last as long.
            box.born = -1
            *_, first = (scope for scope in here.scope.lineage() if scope.root is here.scope.root)
            Boxes.of(first)[id(array)] = array, box

    def is_old(self, obj: object) -> bool:
        if type(obj) is Value:
            return obj.born < self.start
        return id(obj) in self.seen or id(obj) in self.namespaces

    def save(self, array: Value, in_place: bool) -> None:
        if array.born < self.start and not (self.is_mark and isinstance(array.held, jax.Array)):
            _, held, copy = self.arrays.setdefault(id(array), (array, array.held, None))
            if in_place and held is array.held and copy is None:
                self.arrays[id(array)] = array, held, held.copy()

    def changed(self) -> list[ObjectSnapshot]:
        return [snapshot for snapshot in self.snapshots.values() if snapshot.has_changed()]

    def name_of(self, obj: object) -> str:
        if id(obj) in self.snapshots:
            return self.snapshots[id(obj)].name
        if id(obj) in self.names:
            return self.names[id(obj)]
        for snapshot in self.snapshots.values():
            for index, child in enumerate(snapshot.children):
                if child is obj or (values.is_array(child) and values.existing_box(child) is obj):
                    return snapshot.name + snapshot.handler.label(snapshot.aux, index)
        unnamed = "an array" if values.is_numeric(obj) else UNNAMED
        return variable_holding(lambda value: value is obj) or unnamed

    def roll_back(self) -> None:
        for snapshot in self.changed():
            snapshot.handler.fill(snapshot.obj, snapshot.aux, snapshot.children)
        for array, held, copy in self.arrays.values():
            array.held = held
            if copy is not None and held.flags.writeable:
                held[...] = copy
        for identity in self.invalidated:
            identity.refusal = None
        self.arrays, self.invalidated = {}, []


@dataclass(eq=False)
class Recording(CallState):
    is_inherited = True
    heaps: list[HeapSnapshot] = field(default_factory=list)
    """The heap snapshots that are told of stores into arrays, and of globals as they are read."""
    globals: dict[Hashable, Global] = field(default_factory=dict)
    """The global variables that converted code assigns, by `nodes.key_of`."""
    shared: list[object] = field(default_factory=list)
    """What every staged block can reach, whatever it names."""
    hidden: set[int] = field(default_factory=set)
    """The ids of the cells that are hidden arguments. The trace has copies of them, and never sees these."""


@dataclass(eq=False)
class EnclosingBlock(ScopeState):
    """What existed before the nearest staged block, the nearest loop or recursion, and the nearest exact loop."""

    is_inherited = True
    heap: HeapSnapshot | None = None
    iteration_heap: HeapSnapshot | None = None
    loop_heap: HeapSnapshot | None = None


def is_from_before_the_block(obj: object) -> bool:
    """Whether there is a staged block around the running code, and `obj` existed before it."""
    heap = EnclosingBlock.current().heap
    return heap is not None and heap.is_old(obj)


def will_store(array: Value, *, in_place: bool) -> None:
    for heap in Recording.current().heaps:
        heap.save(array, in_place)
    array.stored, array.linear = True, None
    array.analyses.clear()


def assign(array: Value, data: Any) -> None:
    """Replace the contents, for every name of this array."""
    host_arrays.check_can_leave_the_host(array)
    will_store(array, in_place=False)
    array.held = data
