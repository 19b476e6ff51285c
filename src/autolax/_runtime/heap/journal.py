"""Undo what a block did to the objects that existed before it.

A journal notes the contents of everything that the block can reach, and compares afterwards. So it sees
changes made through any alias and by any code, C functions included, and it knows which objects are new.
Arrays are too big to copy, and report to it before they change.
"""

from __future__ import annotations

import collections
import enum
import gc
import itertools
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autolax._errors import variable_holding
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import CallState, ScopeState, here, tick
from autolax._runtime.core.structure import ATOMS, Global, Snapshot
from autolax._runtime.heap import host_arrays
from autolax._runtime.values import cusps, values
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Boxes, Value


class Journal:
    def __init__(self, *roots: Any) -> None:
        self.seen: dict[int, Any] = {}
        self.namespaces: set[int] = set()
        """The `__dict__` of each object. It is watched as a part of that."""
        self.snapshots: dict[int, Snapshot] = {}
        self.arrays: dict[int, tuple[Value, Any, Any]] = {}
        """The old arrays that have changed: each with its old data, and a copy if the host has overwritten that."""
        self.spoiled: list[Identity] = []
        self.names: dict[int, str] = {}
        self.reaches_arrays = False
        self.start = -1
        self.watch(roots)
        # An assignment to a global goes through no object that `roots` could reach.
        for variable in Heap.current().globals.values():
            self.watch([variable], variable.name)
        self.start = tick()

    def watch(self, roots: Sequence[Any], name: str = "an object") -> None:
        """Count `roots`, and all that they reach, as having existed before the block."""
        seen = self.seen
        self.names.update((id(root), name) for root in roots if name != "an object")
        pending: list[tuple[Any, Snapshot | None, int | str]] = [(root, None, name) for root in roots]
        while pending:
            obj, holder, key = pending.pop()
            cls = type(obj)
            if cls in ATOMS or id(obj) in seen:
                continue
            if cls is Value:
                self.reaches_arrays = True
                cusps.level(obj)
                continue
            seen[id(obj)] = obj
            if cls is types.FunctionType and not structure.is_importable(obj):
                pending += [
                    (c, None, n) for n, c in zip(obj.__code__.co_freevars, obj.__closure__ or (), strict=True)
                ]
                pending += [
                    (obj.__defaults__, holder, key),
                    (obj.__kwdefaults__, holder, key),
                    (vars(obj), holder, key),
                ]
                continue
            shape = shapes.CLASS if shapes.is_users_class(obj) else shapes.shape_of(obj)
            if shape is None and host_arrays.is_watched(obj):
                shape = host_arrays.CONTENTS
            if shape is None:
                pending += [(part, holder, key) for part in self._inside(obj)]
                continue
            layout, parts = shape.open(obj)
            snapshot = Snapshot(
                obj, shape, layout, parts, holder, obj.__name__ if shape is shapes.CLASS else key
            )
            if shape.mutable:
                self.snapshots[id(obj)] = snapshot
            if isinstance(obj, (dict, set)) and not ATOMS.issuperset(map(type, obj)):
                pending += [(member, None, "an object") for member in obj]
            factories = getattr(obj, "__dataclass_fields__", {}).values() if shape is shapes.CLASS else [obj]
            if shape is shapes.CLASS or type(obj) is collections.defaultdict:
                pending += [(each.default_factory, None, "an object") for each in factories]
            if isinstance(obj, BaseException):
                pending.append((vars(obj), holder, key))
            elif isinstance(shape, shapes.Instance):
                pending.append((cls, None, cls.__name__))
                if shape.has_dict:
                    own = object.__getattribute__(obj, "__dict__")
                    self.namespaces.add(id(own))
            elif shape is shapes.CLASS:
                pending += [
                    (part, None, obj.__name__)
                    for part in (*obj.__bases__, *vars(obj).values())
                    if _may_hold_state(part)
                ]
            if not ATOMS.issuperset(map(type, parts)):
                pending += [(part, snapshot, i) for i, part in enumerate(parts)]

    def _inside(self, obj: Any) -> Iterable[Any]:
        """What an object that cannot be taken apart may still change."""
        if values.is_array(obj):
            box = values.boxed(obj)
            self.reaches_arrays = True
            if box is not obj and 0 <= self.start < box.born:
                # It is as old as the call, and so its box must last as long.
                box.born = -1
                *_, first = (scope for scope in here.scope.lineage() if scope.root is here.scope.root)
                Boxes.of(first)[id(obj)] = obj, box
            return ()
        if type(obj).__module__.startswith("autolax") and hasattr(type(obj), "reaches"):
            return [obj.reaches()]
        is_users = is_users_module(type(obj).__module__)
        if isinstance(obj, enum.EnumType) and is_users_module(obj.__module__):
            return list(obj)
        if isinstance(obj, (tuple, frozenset)) or (is_users and not isinstance(obj, type)):
            return [*(obj if isinstance(obj, (tuple, frozenset)) else ()), getattr(obj, "__dict__", None)]
        if isinstance(obj, types.GeneratorType):
            return obj.gi_frame.f_locals.values() if obj.gi_frame else ()
        if isinstance(obj, itertools.cycle):
            # The list in which it saves its items is its own affair.
            return [x for part in gc.get_referents(obj) for x in (part if type(part) is list else [part])]
        if isinstance(obj, weakref.ref):
            return [obj()]
        if isinstance(obj, (Iterator, types.MappingProxyType)) or type(obj).__name__.startswith(
            ("dict_", "odict_")
        ):
            return [part for part in gc.get_referents(obj) if not isinstance(part, type)]
        if callable(obj) and not isinstance(obj, type):
            return [getattr(obj, "__dict__", {}).get(name) for name in ("__wrapped__", "_autolax_cache")]
        owner, own = owner_of(type(obj).__module__), getattr(obj, "__dict__", None)
        if (
            owner in (Owner.USER, Owner.NUMERIC)
            and type(own) is dict
            and not isinstance(obj, types.ModuleType)
        ):
            # SciPy's objects fill caches as they are read, which is no change.
            return [part for part in own.values() if owner is Owner.USER or type(part) is np.ndarray]
        return ()

    def is_old(self, obj: Any) -> bool:
        return (
            obj.born < self.start
            if type(obj) is Value
            else id(obj) in self.seen or id(obj) in self.namespaces
        )

    def save(self, array: Value, in_place: bool) -> None:
        if array.born < self.start:
            _, held, copy = self.arrays.setdefault(id(array), (array, array.held, None))
            if in_place and held is array.held and copy is None:
                self.arrays[id(array)] = array, held, held.copy()

    def changed(self) -> list[Snapshot]:
        return [snapshot for snapshot in self.snapshots.values() if snapshot.has_changed()]

    def name_of(self, obj: Any) -> str:
        if id(obj) in self.snapshots:
            return self.snapshots[id(obj)].name
        if id(obj) in self.names:
            return self.names[id(obj)]
        for snapshot in self.snapshots.values():
            for index, part in enumerate(snapshot.parts):
                if part is obj or (values.is_array(part) and values.existing_box(part) is obj):
                    return snapshot.name + snapshot.shape.label(snapshot.layout, index)
        return variable_holding(lambda value: value is obj) or (
            "an array" if type(obj) is Value else "an object"
        )

    def roll_back(self) -> None:
        for snapshot in self.changed():
            snapshot.shape.fill(snapshot.obj, snapshot.layout, snapshot.parts)
        for array, held, copy in self.arrays.values():
            array.held = held
            if copy is not None and held.flags.writeable:
                held[...] = copy
        for identity in self.spoiled:
            identity.refusal = None
        self.arrays, self.spoiled = {}, []


@dataclass(eq=False)
class Heap(CallState):
    is_inherited = True
    journals: list[Journal] = field(default_factory=list)
    """Those that are recording."""
    globals: dict[tuple[int, str], Global] = field(default_factory=dict)
    """The global variables that converted code assigns, by the id of their namespace and their name."""


@dataclass(eq=False)
class EnclosingBlock(ScopeState):
    """What existed before the nearest staged block, and before the nearest staged loop with exact Python numbers."""

    is_inherited = True
    journal: Journal | None = None
    loop_journal: Journal | None = None


def is_from_before_the_block(obj: object) -> bool:
    """Whether there is a staged block around the running code, and `obj` existed before it."""
    journal = EnclosingBlock.current().journal
    return journal is not None and journal.is_old(obj)


def will_store(array: Value, *, in_place: bool) -> None:
    for journal in Heap.current().journals:
        journal.save(array, in_place)
    array.stored, array.linear = True, None
    array.analyses.clear()


def assign(array: Value, data: Any) -> None:
    """Replace the contents, for every name of this array."""
    host_arrays.check_can_leave_the_host(array)
    will_store(array, in_place=False)
    array.held = data


def _may_hold_state(member: object) -> bool:
    return isinstance(member, (type, types.FunctionType))
