"""Split arguments into their arrays and a hashable description of everything else."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from autolax._boundary import memory
from autolax._boundary.keys import WITH_KEYS, changeable, with_keys
from autolax._boundary.numbers import Traced, as_key, as_traced
from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, NodeHandler, Same
from autolax._runtime.core.stand_in import UNBOUND
from autolax._runtime.heap.hooks import NeedsCallersTrace
from autolax._runtime.heap.originals import IdentityGuard
from autolax._runtime.integrations import streams
from autolax._runtime.values.values import NUMBERS, Kind, Value, is_array

Spec = Any
"""A `Kind` or `FromNumPy` for an array, a (class, value) pair for an atom, or one of the classes below.

A Python number is a `Traced` if the user has asked for that, and just its class if it may yet come to be traced.
"""


@dataclass(slots=True, unsafe_hash=True)
class Static:
    """An object that is passed as it is. Only `key` takes part in comparisons."""

    key: tuple[Any, ...]
    obj: Any = field(compare=False)


class Branch(NamedTuple):
    handler: NodeHandler
    cls: type
    aux: Hashable
    children: tuple[Spec, ...]
    keys: tuple[Same, ...] = ()
    """The objects among the keys of a dict or set that may change, and cannot be copied."""


class FromNumPy(NamedTuple):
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


class LeftOut(NamedTuple):
    """A container or object that no trace has read. `label` is the attribute, key or variable that holds it."""

    cls: type
    label: Hashable


_SCALARS = np.number, np.bool_
JAX_ARRAYS: set[type] = set()
"""The classes of array and tracer seen so far, which spares a slow `isinstance` for each leaf."""


class Flattener:
    """Called on an argument, it gives its spec and adds its arrays to `leaves`.

    `shared` has the objects that the function also reaches as globals. `unread` has the labels under which objects
    are left out, and whether those held arrays. `owners` is `memory.shared_owners`.
    """

    def __init__(
        self,
        shared: dict[int, Any],
        unread: Mapping[Hashable, bool],
        required: IdentityGuard,
        owners: Collection[int] = (),
    ) -> None:
        self.leaves: list[Any] = []
        self.is_wide = False
        """Whether `jax.jit` would narrow one of the leaves."""
        self.numbers: list[complex] = []
        """The Python numbers whose values the specs leave out."""
        self.donated: list[int] = []
        self.objects: list[Any] = []
        """The mutable objects, in the order in which `Builder` makes their copies."""
        self.positions: dict[int, int] = {}
        self.shared, self.unread, self.required, self.owners = shared, unread, required, owners
        self.tails: list[tuple[list[Any], list[Any]]] = []
        """Each list that is left out, and one to take what the call appends to it."""
        self.arrays = 0
        """How many arrays the arguments hold, less the number of leaves: the state of a generator does not count."""
        self.mode: str | None = None
        """For an argument in `static_argnames` or `dynamic_argnames`: "static" or "dynamic"."""

    def __call__(self, obj: Any, label: Hashable = None) -> Spec:
        cls = type(obj)
        if cls in ATOMS and cls is not range:
            return self._number(obj, cls) if cls in NUMBERS else (cls, obj)
        if cls in JAX_ARRAYS or cls is jax.ShapeDtypeStruct or isinstance(obj, _SCALARS) or is_array(obj):
            spec = self._array(obj, cls)
            return self._known(obj, spec) if self.required else spec
        if id(obj) in self.positions:
            return Alias(self.positions[id(obj)], False)
        handler = handler_of(obj) or streams.handler_for(obj)
        if handler is None or handler is handlers.FUNCTION or isinstance(obj, BaseException):
            return Static(_static_key(obj), obj)
        if label in self.unread and self.mode is None and id(obj) not in self.shared:
            if handler.mutable and handler is not handlers.CELL:
                return self._left_out(obj, label)
        handler = with_keys(obj, handler)
        aux, children = handler.open(obj)
        keys = changeable(obj) if isinstance(obj, (dict, set)) and handler is not WITH_KEYS else ()
        count = len(self.leaves), len(self.objects), len(self.numbers)
        if handler.mutable:
            self.positions[id(obj)] = len(self.objects)
            self.objects.append(obj)
        if handler is streams.HANDLER:
            self.leaves += children
            self.arrays -= len(children)
            return self._known(obj, Branch(handler, streams.Stream, aux, (Kind.JAX,) * len(children)))
        if (
            children
            and id(obj) not in self.shared
            and self.mode is None
            and not self.required
            and JAX_ARRAYS.issuperset(map(type, children))
        ):
            self.leaves += children
            return Branch(handler, cls, aux, (Kind.JAX,) * len(children), keys)
        labels = [labels_of(handler, aux, label)] if self.unread else []
        spec = Branch(handler, cls, aux, tuple(map(self, children, *labels)), keys)
        if id(obj) in self.shared and count[0] == len(self.leaves) and handler is not handlers.CELL:
            for inner in self.objects[count[1] :]:
                self.positions.pop(id(inner), None)
            key = Same(obj), spec, *map(as_key, self.numbers[count[2] :])
            del self.objects[count[1] :], self.numbers[count[2] :]
            return Static(key, obj)
        if id(obj) in self.shared:
            return Known(Same(obj), spec)
        return self._known(obj, spec) if self.required and handler.mutable else spec

    def _left_out(self, obj: Any, label: Hashable) -> Spec:
        self.positions[id(obj)] = len(self.objects)
        self.objects.append(obj)
        self.arrays += self.unread[label]
        if type(obj) is list:
            self.objects.append(tail := list[Any]())
            self.tails.append((obj, tail))
        return LeftOut(type(obj), label)

    def _number(self, number: complex, cls: type) -> Spec:
        if self.mode is None and cls is not bool:
            self.numbers.append(number)
            return cls
        if self.mode != "dynamic":
            return cls, as_key(number)
        if (spec := as_traced(number)) is None:
            raise ConversionError(
                "an int in an argument that `dynamic_argnames` names does not fit in 64 bits",
                "Leave the argument out of `dynamic_argnames`: a static int is exact at any size.",
            )
        self.leaves.append(number)
        self.is_wide = True
        return spec

    def _known(self, obj: object, spec: Spec) -> Spec:
        is_global = self.required >= IdentityGuard.GLOBALS and id(obj) in self.shared
        is_asked_for = is_global or (self.required is IdentityGuard.ALL and not isinstance(obj, np.generic))
        return Known(Same(obj), spec) if is_asked_for and type(spec) not in (Alias, Static) else spec

    def _array(self, array: Any, cls: type) -> Spec:
        if self.mode == "static":
            is_weak, fixed = getattr(array, "weak_type", False), np.asarray(array)
            return Static((cls, is_weak, fixed.dtype, fixed.shape, fixed.tobytes()), array)
        if self.required:
            if id(array) in self.positions:
                return Alias(self.positions[id(array)], True)
            self.positions[id(array)] = len(self.leaves)
        self.leaves.append(array)
        if isinstance(array, (np.ndarray, np.generic)):
            flags = array.flags
            order = "C" if flags.c_contiguous else "F" if flags.f_contiguous else None
            spec = FromNumPy(order, cls is not np.ndarray)
            self.is_wide |= array.itemsize >= 8
            if not self.owners or (owner := memory.owner_of(array)) is array or id(owner) not in self.owners:
                return spec
            first, steps = memory.place_in(owner, array)
            self.leaves.append(first)
            self.is_wide = True
            return Window(spec, steps, self(owner))
        if cls is not jax.ShapeDtypeStruct:
            JAX_ARRAYS.add(cls)
        return Kind.JAX


def labels_of(handler: NodeHandler, aux: Any, own: Hashable) -> Iterable[Hashable]:
    """The label of each child. That of a variable's contents is the variable's `own`."""
    if isinstance(handler, handlers.Instance):
        return aux  # type: ignore[no-any-return]
    return aux[0] if handler is handlers.DICT else itertools.repeat(own if handler is handlers.CELL else None)


def _static_key(obj: object) -> tuple[Any, ...]:
    if obj is UNBOUND:
        return ()
    if isinstance(obj, np.ndarray):
        return obj.dtype, obj.shape, obj.tobytes()
    if isinstance(obj, frozenset):
        return frozenset(map(nodes.typed, obj)), frozenset(changeable(obj))
    try:
        hash(obj)
    except (TypeError, ValueError):
        return Same(obj), bytes(obj) if isinstance(obj, (bytearray, memoryview)) else None
    # These are equal to others that print, or work out, differently.
    is_loose = type(obj) is range or type(obj).__module__ in ("decimal", "datetime")
    return type(obj), obj, repr(obj) if is_loose else None


class Builder:
    """Makes copies of the arguments from their specs, around other arrays.

    `numbers` has the Python numbers that the specs leave out. Each `Traced` among them is one of the last leaves.
    `left_out` makes a stand-in, given a position among the objects, a label and the list for what is appended.
    """

    def __init__(
        self,
        leaves: Sequence[Any],
        numbers: Sequence[complex | Traced],
        left_out: Callable[[int, Hashable, list[Any] | None], object],
    ) -> None:
        self._left_out = left_out
        self._leaves, self._numbers, self._name = leaves, iter(numbers), ""
        self._positions = itertools.count()
        self._last_positions = itertools.count(len(leaves) - sum(type(x) is Traced for x in numbers))
        self.arrays: list[Any] = [None] * len(leaves)
        """Each leaf as an array, with its box."""
        self.on_trial: set[str] = set()
        """The arguments in which one of `numbers` is traced."""
        self._boxes: dict[int, Value] = {}
        self.objects: list[Any] = []
        self._originals: dict[int, Any] = {}
        self.statics: list[Any] = []
        """What is passed as it is, and so outlives the call as a global does."""

    def argument(self, name: str, spec: Spec) -> Any:
        self._name = name
        return self(spec)

    def copies(self) -> dict[int, Any]:
        """By the id of each object and box that was made: the caller's own if that is `Known`, or else None."""
        return dict.fromkeys(map(id, [*self.objects, *self._boxes.values()])) | self._originals

    def _array(self, spec: Kind | FromNumPy | Traced, position: int) -> jax.Array:
        leaf = self._leaves[position]
        if isinstance(leaf, jax.Ref):
            raise NeedsCallersTrace
        # Under `jax.disable_jit` the leaves are the caller's own arrays.
        array = leaf if isinstance(leaf, jax.Array) else jax.numpy.asarray(leaf)
        if spec is Traced.SMALL_INT:
            array = types.convert(array, np.dtype(np.int32), True)
        kind = Kind.PYTHON if type(spec) is Traced else Kind.JAX if spec is Kind.JAX else Kind.NUMPY
        box = Value(array, kind, frozenset([self._name]))
        if isinstance(spec, FromNumPy):
            box.eager.order, box.stored = spec.order, not (spec.is_scalar or box.shape)
        self.arrays[position] = array, box
        self._boxes[id(array)] = box
        return array

    def __call__(self, spec: Spec) -> Any:
        if type(spec) in (Kind, FromNumPy, Traced):
            return self._array(spec, next(self._positions))
        if type(spec) is type:
            if type(number := next(self._numbers)) is not Traced:
                return number
            self.on_trial.add(self._name)
            return self._array(number, next(self._last_positions))
        if type(spec) is Known:
            copy = self(spec.spec)
            self._originals[id(self._boxes.get(id(copy), copy))] = spec.original.obj
            return copy
        if type(spec) is Window:
            view, first, owner = self(spec.array), self(Traced.NUMBER), self(spec.owner)
            memory.attach(self._boxes[id(view)], self._boxes[id(owner)], first, spec.steps)
            return view
        if type(spec) is LeftOut:
            tail: list[Any] | None = [] if spec.cls is list else None
            unread = self._left_out(len(self.objects), spec.label, tail)
            self.objects += [unread] if tail is None else [unread, tail]
            return unread
        if type(spec) is Alias:
            return self.arrays[spec.position][0] if spec.of_array else self.objects[spec.position]
        if type(spec) is Static:
            self.statics.append(spec.obj)
            return spec.obj
        if type(spec) is not Branch:
            cls, value = spec
            return float.fromhex(value) if cls is float else complex(value) if cls is complex else value
        self.statics += [spec.cls, tuple(key.obj for key in spec.keys)] if spec.keys else [spec.cls]
        if not spec.handler.mutable:
            return spec.handler.build(spec.cls, spec.aux, [self(child) for child in spec.children])
        self.objects.append(obj := spec.handler.blank(spec.cls, spec.aux))
        spec.handler.fill(obj, spec.aux, [self(child) for child in spec.children])
        return obj

    def discard(self) -> None:
        """Keep the copies' `__del__` from running, as it would release what the originals still hold."""
        for obj in self.objects:
            if hasattr(type(obj), "__del__"):
                with contextlib.suppress(TypeError):
                    object.__setattr__(obj, "__class__", _Discarded)


class _Discarded:
    pass
