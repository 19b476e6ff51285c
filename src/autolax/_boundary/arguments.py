"""Split arguments into their arrays and a hashable description of everything else."""

from __future__ import annotations

import contextlib
import logging
import weakref
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from autolax._boundary import memory
from autolax._boundary.keys import WITH_KEYS, changeable, with_keys
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, Same
from autolax._runtime.heap.originals import IdentityGuard
from autolax._runtime.values.values import NUMBERS, Kind, is_array

Spec = Any
"""A `Kind` or `FromNumPy` for an array, a (class, value) pair for an atom, or one of the classes below."""


class Static(NamedTuple):
    key: Any
    holder: Holder


class Holder:
    """Takes an object along in a key, without taking part in comparisons."""

    __slots__ = ("obj",)

    def __init__(self, obj: Any) -> None:
        self.obj = obj

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


class Branch(NamedTuple):
    handler: NodeHandler
    cls: type
    aux: Hashable
    children: tuple[Spec, ...]
    keys: tuple[Same, ...] = ()
    """The objects among the keys of a dict or set that may change, and cannot be copied."""


class FromNumPy(NamedTuple):
    dtype: Any
    """As the caller has it. JAX may narrow it."""
    order: str | None
    is_scalar: bool
    """As against an array with no axes, which `+=` changes."""


class Alias(NamedTuple):
    """An object or array that came earlier."""

    position: int
    of_array: bool


class Window(NamedTuple):
    """A NumPy array that shares memory with another. Its leaves are itself, its first place, and its owner."""

    array: FromNumPy
    steps: tuple[int, ...]
    owner: Spec


class Known(NamedTuple):
    """An object or array whose identity is a part of the key."""

    original: Same
    spec: Spec


_JAX_ARRAYS: set[type] = set()
"""The classes of array and tracer seen so far, which spares a slow `isinstance` for each leaf."""


_NUMBERS_LEFT: dict[int, weakref.ref[Any]] = {}
"""By id, the arrays that calls have left in their arguments in place of Python numbers."""


def stands_for_a_number(array: Any) -> None:
    """Later calls will give it Python's arithmetic, as a real number would have. That would be static."""
    key = id(array)
    _NUMBERS_LEFT[key] = weakref.ref(array, lambda _, forget=_NUMBERS_LEFT.pop: forget(key, None))  # type: ignore[misc]


def _are_plain_arrays(parts: Children) -> bool:
    return _JAX_ARRAYS.issuperset(map(type, parts)) and (
        not _NUMBERS_LEFT or _NUMBERS_LEFT.keys().isdisjoint(map(id, parts))
    )


def are_jax_arrays(classes: Any) -> bool:
    return _JAX_ARRAYS.issuperset(classes)


class Flattener:
    """`shared` has the objects that the function also reaches as globals. `owners` is `memory.shared_owners`."""

    __slots__ = ("donated", "leaves", "mode", "need", "objects", "owners", "positions", "shared")

    def __init__(self, shared: dict[int, Any], need: IdentityGuard, owners: Collection[int] = ()) -> None:
        self.leaves: list[Any] = []
        self.donated: list[int] = []
        self.objects: list[Any] = []
        """The mutable objects, in the order in which `Builder` makes their copies."""
        self.positions: dict[int, int] = {}
        self.shared, self.need, self.owners = shared, need, owners
        self.mode: str | None = None
        """ "static" or "dynamic", for an argument that was named as such."""

    def __call__(self, obj: Any) -> Spec:
        cls = type(obj)
        if cls in ATOMS and cls is not range:
            if self.mode == "dynamic" and cls in NUMBERS:
                self.leaves.append(obj)
                return Kind.PYTHON
            return cls, (obj.hex() if cls is float else repr(obj) if cls is complex else obj)
        if (
            cls in _JAX_ARRAYS
            or cls is jax.ShapeDtypeStruct
            or isinstance(obj, (np.number, np.bool_))
            or is_array(obj)
        ):
            spec = self._array(obj, cls)
            return self._known(obj, spec) if self.need else spec
        if id(obj) in self.positions:
            return Alias(self.positions[id(obj)], False)
        handler = handler_of(obj)
        if handler is None or handler is handlers.FUNCTION or isinstance(obj, BaseException):
            return _static(obj)
        handler = with_keys(obj, handler)
        aux, parts = handler.open(obj)
        keys = changeable(obj) if isinstance(obj, (dict, set)) and handler is not WITH_KEYS else ()
        count = len(self.leaves), len(self.objects)
        if handler.mutable:
            self.positions[id(obj)] = len(self.objects)
            self.objects.append(obj)
        if parts and self.mode is None and not self.need and _are_plain_arrays(parts):
            self.leaves += parts
            return Branch(handler, cls, aux, (Kind.JAX,) * len(parts), keys)
        spec = Branch(handler, cls, aux, tuple(map(self, parts)), keys)
        if id(obj) in self.shared and count[0] == len(self.leaves):
            for inner in self.objects[count[1] :]:
                del self.positions[id(inner)]
            del self.objects[count[1] :]
            return Static((Same(obj), spec), Holder(obj))
        return self._known(obj, spec) if self.need and handler.mutable else spec

    def _known(self, obj: Any, spec: Spec) -> Spec:
        is_global = self.need >= IdentityGuard.GLOBALS and id(obj) in self.shared
        is_asked_for = is_global or (self.need is IdentityGuard.ALL and not isinstance(obj, np.generic))
        return Known(Same(obj), spec) if is_asked_for and type(spec) not in (Alias, Static) else spec

    def _array(self, array: Any, cls: type) -> Spec:
        if self.mode == "static":
            fixed = array if cls is np.ndarray and array.shape else np.array(array)[()]
            return Static((fixed.dtype, fixed.shape, fixed.tobytes()), Holder(fixed))
        if self.need:
            if id(array) in self.positions:
                return Alias(self.positions[id(array)], True)
            self.positions[id(array)] = len(self.leaves)
        self.leaves.append(array)
        if isinstance(array, (np.ndarray, np.generic)):
            flags = array.flags
            order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else None
            spec = FromNumPy(array.dtype, order, cls is not np.ndarray)
            if not self.owners or (owner := memory.owner_of(array)) is array or id(owner) not in self.owners:
                return spec
            first, steps = memory.place_in(owner, array)
            self.leaves.append(first)
            return Window(spec, steps, self(owner))
        if cls is not jax.ShapeDtypeStruct:
            _JAX_ARRAYS.add(cls)
        return Kind.PYTHON if self.objects and id(array) in _NUMBERS_LEFT else Kind.JAX


def _static(obj: Any) -> Static:
    if isinstance(obj, np.ndarray):
        return Static((obj.dtype, obj.shape, obj.tobytes()), Holder(obj))
    if isinstance(obj, (logging.Logger, logging.LoggerAdapter)):
        return Static(
            (obj, *map(obj.isEnabledFor, range(0, logging.CRITICAL + 1, 10)), obj.getEffectiveLevel()),
            Holder(obj),
        )
    if isinstance(obj, frozenset):
        return Static((frozenset(map(nodes.typed, obj)), frozenset(changeable(obj))), Holder(obj))
    try:
        hash(obj)
    except (TypeError, ValueError):
        return Static(
            (Same(obj), bytes(obj) if isinstance(obj, (bytearray, memoryview)) else None), Holder(obj)
        )
    # These are equal to others that print, or work out, differently.
    is_loose = type(obj) is range or type(obj).__module__ in ("decimal", "datetime")
    return Static((type(obj), obj, repr(obj) if is_loose else None), Holder(obj))


class Builder:
    """Makes copies of the arguments from their specs, around other arrays."""

    def __init__(self, leaves: Iterator[Any], on_array: Callable[[Any, Kind | FromNumPy], None]) -> None:
        self._next, self._on_array = leaves.__next__, on_array
        self.arrays: list[Any] = []
        self.objects: list[Any] = []
        self.windows: list[tuple[Any, Any, Any, tuple[int, ...]]] = []
        """The arguments of `memory.attach` for each view, with the arrays not yet in their boxes."""
        self.originals: list[tuple[Any, Any]] = []
        """Each copy of something that is `Known`, with that."""
        self.statics: list[Any] = []
        """What is passed as it is, and so outlives the call as a global does."""

    def __call__(self, spec: Any) -> Any:
        if type(spec) in (Kind, FromNumPy):
            self.arrays.append(self._next())
            self._on_array(self.arrays[-1], spec)
            return self.arrays[-1]
        if type(spec) is Known:
            copy = self(spec.spec)
            self.originals.append((copy, spec.original.obj))
            return copy
        if type(spec) is Window:
            view, first, owner = self(spec.array), self(Kind.PYTHON), self(spec.owner)
            self.windows.append((view, owner, first, spec.steps))
            return view
        if type(spec) is Alias:
            return (self.arrays if spec.of_array else self.objects)[spec.position]
        if type(spec) is Static:
            self.statics.append(spec.holder.obj)
            return spec.holder.obj
        if type(spec) is not Branch:
            cls, value = spec
            return float.fromhex(value) if cls is float else complex(value) if cls is complex else value
        self.statics += [spec.cls, tuple(key.obj for key in spec.keys)] if spec.keys else [spec.cls]
        if not spec.handler.mutable:
            return spec.handler.build(spec.cls, spec.aux, [self(part) for part in spec.children])
        self.objects.append(obj := spec.handler.blank(spec.cls, spec.aux))
        spec.handler.fill(obj, spec.aux, [self(part) for part in spec.children])
        return obj

    def discard(self) -> None:
        """A copy's `__del__` would release what the original still holds."""
        for obj in self.objects:
            if hasattr(type(obj), "__del__"):
                with contextlib.suppress(TypeError):
                    object.__setattr__(obj, "__class__", _Discarded)


class _Discarded:
    pass
