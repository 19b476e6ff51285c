"""Turn stand-ins into real values as they leave converted code: in the result, the arguments and the globals."""

from __future__ import annotations

import collections
import enum
import functools
import itertools
import operator
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.lib.stride_tricks import as_strided

from autolax._errors import ConversionError, Site, is_rewritten
from autolax._runtime.core import handlers, nodes, width
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Children, NodeHandler, ObjectSnapshot
from autolax._runtime.core.retrace import JoinSite, NeedsStatic, Trial
from autolax._runtime.core.stand_in import UNBOUND, StandIn, Use
from autolax._runtime.heap import aliases, lifetimes, outer_state
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.ops import packing
from autolax._runtime.ops.contents import Contents
from autolax._runtime.ops.packed_mappings import View
from autolax._runtime.ops.pooled_records import PooledRecord
from autolax._runtime.ops.ranges import Range
from autolax._runtime.ops.references import Reference
from autolax._runtime.ops.selections import Selection, traced_extents, whole_of
from autolax._runtime.ops.text import Text
from autolax._runtime.staging import materialising, narrowing
from autolax._runtime.staging.stacks import StackedItems
from autolax._runtime.values import choices, dtypes, markers, values, views
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.markers import Packed
from autolax._runtime.values.values import Boxes, Kind, Value


class Exporter(materialising.Materialiser):
    """Exports for one call. Refusals point at `site`, and a returned closure is run by `call_returned`."""

    def __init__(
        self, site: Site | None, call_returned: Callable[..., Any], *, into_objects: bool = True
    ) -> None:
        super().__init__(self._array, into_objects=into_objects)
        self.site, self.use, self._call_returned = site, Use.RETURNED, call_returned
        self.unless_on_host: tuple[Any, ...] = ()
        """What to raise under an outer trace, if an argument holds a choice that only the host can make."""
        self.has_narrowed = False
        """Whether a Python number or a NumPy array has had to leave as a JAX array."""
        self._shown = collections.Counter[int]()
        """For the id of an array, how many of the results show its memory."""
        self._originals: dict[int, Any] = {}
        """The bare arrays that the boxes of NumPy arguments and of Python numbers stand for."""

    def result(self, result: object) -> Any:
        self._shown.update(id(box.base) for box in values.boxes_among(aliases.parts([result])))
        return self(result)

    def _array(self, box: Value) -> Any:
        if id(box) in self._originals:
            return self._originals[id(box)]
        if box.kind is Kind.JAX and id(values.existing_box(box.data)) in self._originals:
            # As it is, it would pass for the argument that `jnp.asarray` made it of.
            return jnp.copy(box.data)
        return box.data if type(box.data) is np.ndarray else self._for_jax(box)

    def _for_jax(self, box: Value) -> Any:
        """What is traced leaves at JAX's width, which must hold its ints."""
        data = values.on_device(box)
        if box.kind is Kind.JAX or not isinstance(data, jax.Array):
            return data
        self.has_narrowed = True
        if (dtype := width.jax_dtype(data.dtype)) != data.dtype:
            error = ConversionError(
                f"an int that does not fit in {dtype} is {self.use.clause} under a JAX transformation",
                "Make the call outside the transformation, or turn on `jax_enable_x64`.",
                self.site,
            )
            narrowing.check_fits(box, dtype, error)
        is_python = box.kind is Kind.PYTHON  # An int may be held in fewer bits than JAX would give it.
        return dtypes.as_python(data) if is_python and width.users_x64() else dtypes.narrowed(data)

    def materialise(self, obj: object) -> Any:
        is_data = isinstance(obj, StandIn) or values.is_array(obj)
        if self.into_objects and not is_data and here.scope.parent is None and lifetimes.is_outer(obj):
            return obj
        if self.into_objects and type(obj) is types.FunctionType and is_rewritten(obj.__code__):
            return functools.partial(self._call_returned, super().materialise(obj))
        return super().materialise(obj)

    def enters(self, obj: object, handler: NodeHandler) -> bool:
        return self.into_objects or super().enters(obj, handler)

    def other(self, stand_in: StandIn) -> Any:
        if (exported := stand_in._exported(self)) is not NotImplemented:
            return exported
        refusal = stand_in._refusal(self.use)
        if isinstance(refusal, ConversionError):
            raise ConversionError(refusal._problem, refusal._fix, stand_in._site or self.site)
        raise refusal

    def decide(self, obj: object) -> Any:
        joined = materialising.collapsed(materialising.broadcast(materialising.alternatives_of(obj)))
        return self.undecided(obj) if type(joined) is Choice else joined

    def undecided(self, obj: object) -> Any:
        """What becomes of a choice, or an unsettled container, that no one value can stand for."""
        choice: Any = markers.as_choice(obj)
        raise choice._refusal(self.use)

    def stored_arguments(self, arguments: HeapSnapshot, outer: HeapSnapshot) -> list[tuple[Any, Any]]:
        """Each NumPy argument that traced values were stored into, with its new contents."""
        boxes = [(raw, box) for raw, box in Boxes.current().values() if box.kind is Kind.NUMPY]
        self._originals = {
            id(box): raw
            for raw, box in Boxes.current().values()
            if box.kind is not Kind.JAX
            and (box.held is raw or id(raw) in arguments.seen or id(raw) in outer.seen)
        }
        for _, box in boxes:
            aliases.will_read(box)
        stored = []
        for box, held, _ in arguments.arrays.values():
            is_numpy = box.kind is Kind.NUMPY
            if box.held is not held and id(held) in arguments.seen and id(held) not in outer.seen:
                stored += [(held, box)] if is_numpy else []
            elif box.held is not held and (is_numpy or here.scope.parent):
                raise outer_state.refusal(box, outer.name_of(held), self.site)
        return stored

    def changed_arguments(self, arguments: HeapSnapshot, outer: HeapSnapshot) -> list[Any]:
        """Leave real values in the arguments and globals that changed, and list those arguments."""
        for snapshot in outer.changed():
            old = set(map(id, snapshot.children))
            new = tuple(child for child in snapshot.handler.open(snapshot.obj)[1] if id(child) not in old)
            if markers.is_unsettled(snapshot.obj) or outer_state.is_traced(new):
                raise outer_state.refusal(snapshot.obj, snapshot.name, self.site)
        own = [snapshot for snapshot in arguments.snapshots.values() if not outer.is_old(snapshot.obj)]
        for snapshot in own:
            aliases.will_read(snapshot.obj)
        own = [snapshot for snapshot in own if snapshot.has_changed()]
        self.use = Use.LEFT
        # An enclosing converted function can hold stand-ins, and goes on using them.
        self._in_place(own + ([] if here.scope.parent else outer.changed()))
        self.use = Use.RETURNED
        return [snapshot.obj for snapshot in own]

    def _in_place(self, snapshots: Sequence[ObjectSnapshot]) -> None:
        self.done.update((id(snapshot.obj), (snapshot.obj, snapshot.obj)) for snapshot in snapshots)
        for snapshot in snapshots:
            if markers.is_unsettled(snapshot.obj):
                self.undecided(snapshot.obj)
                continue
            aux, children = snapshot.handler.open(self.items(snapshot.obj))
            children = self.with_defaults(snapshot.obj, aux, children)
            # A bare JAX array stays as it was: the caller never sees a store into it.
            children = [child if values.is_array(child) else self.part(child) for child in children]
            snapshot.handler.fill(snapshot.obj, aux, children)
        for snapshot in snapshots:
            if not markers.is_unsettled(snapshot.obj):
                del self.done[id(snapshot.obj)]

    def unbox_within(self, *roots: Any) -> None:
        """Replace the boxes in all that `roots` reach, when there is no heap snapshot to say what changed."""
        for snapshot in HeapSnapshot(*roots).snapshots.values():
            children = [
                self(child) if isinstance(child, (StandIn, tuple)) else child for child in snapshot.children
            ]
            if not all(map(operator.is_, children, snapshot.children)):
                snapshot.handler.fill(snapshot.obj, snapshot.aux, children)


class _ForBoundary(nodes.Bundle):
    """Stays in pieces while the call is traced. On the host, after each call, `finished` makes the real object."""

    finished: ClassVar[Callable[..., object]]

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls.finished(*children) if here.scope is OUTSIDE else cls(*children)


class _Chosen(_ForBoundary):
    """Flags, each followed by one of the caller's own objects, and last a copy.

    It is the object whose flag is true. If none is, or under an outer trace, it is the copy.
    """

    @staticmethod
    def finished(*children: Any) -> object:
        *options, copy = children
        pairs = zip(options[::2], options[1::2], strict=True)
        return next((obj for flag, obj in pairs if not values.is_abstract(flag) and flag), copy)


class _Ordered(_ForBoundary):
    """A dict whose keys are in another order on each path. `keys` gives that order, or None."""

    @staticmethod
    def finished(keys: Sequence[Hashable] | None, mapping: dict[Hashable, object]) -> object:
        return {key: mapping[key] for key in keys or mapping}


class _Window(_ForBoundary):
    """A view of the NumPy array `base`. Under an outer trace it is `copy`.

    `corners` has the flat positions in `base` of the view's first element, and of the next one along each axis.
    """

    @staticmethod
    def finished(base: Any, corners: Any, copy: Any) -> object:
        if (
            type(base) is not np.ndarray
            or any(isinstance(x, Tracer) for x in (corners, copy))
            or not copy.size
        ):
            return copy
        first, *others = np.transpose(np.unravel_index(np.asarray(corners), base.shape))
        strides = [int(np.dot(other - first, base.strides)) for other in others]
        # Made on the owner's buffer, it has a `.base`, by which a later call knows what it shares.
        owner = base.base if type(base.base) is np.ndarray else base
        start = base.ctypes.data - owner.ctypes.data + int(np.dot(first, base.strides))
        if not owner.flags.forc:
            return as_strided(base[tuple(slice(n, None) for n in first)], copy.shape, strides)
        return np.ndarray(copy.shape, base.dtype, owner, start, strides)


class JitExporter(Exporter):
    """For a call that `jax.jit` traces on copies of its arguments.

    The boundary takes the result up again after each call, on the host. So a list may stay stacked until then, and
    a choice may be left open.
    """

    _waits = False
    """Whether the boundary is sure to have real data, on which the structure of any result may then depend."""

    def items(self, obj: object) -> Any:
        return obj

    def _array(self, box: Value) -> Any:
        copy = super()._array(box)
        return self._window(box, copy) if self._stays_a_view(box) else copy

    def _window(self, box: Value, copy: object) -> _Window:
        ends = np.eye(box.ndim + 1, box.ndim, -1, int) * (np.array(box.shape) > 1)
        return _Window(self(box.base), views.places(box).data[tuple(ends.T)], copy)

    def _stays_a_view(self, box: Value) -> bool:
        """Whether `box` must leave as a view, because the caller may store into it or into its base.

        A base leaves in C order unless it is the caller's own, so no other order can keep its views.
        """
        if box.window is None or not box.window.is_strided or id(box) in self._originals or 0 in box.shape:
            return False
        if (base := box.base).dtype != box.dtype:  # One part of a complex array.
            return False
        is_seen = self.use is Use.LEFT or (
            self._waits and (id(base) in self.done or self._shown[id(base)] > 1)
        )
        return (is_seen and base.kind is Kind.NUMPY and base.eager.order == "C") or id(
            base
        ) in self._originals

    def other(self, stand_in: StandIn) -> Any:
        if type(stand_in) is StackedItems and self.use is Use.LEFT and stand_in.can_be_changed:
            for identity in map(aliases.identity_of, stand_in.columns):
                self._left.add(identity)
                is_held = (x in self._left or id(x.obj) in self._still_held for x in identity.may_alias)
                if identity.repeats or any(is_held):
                    aliases.ask_to_unroll(identity)
        return super().other(stand_in)

    def materialise(self, obj: object) -> Any:
        if self._may_be_the_callers(obj):
            aliases.ask_to_keep_apart(aliases.identity_of(obj))
        return super().materialise(obj)

    def _may_be_the_callers(self, obj: Any) -> bool:
        """Whether `obj` may alias a mutable object that the caller holds, so that a copy would be wrong."""
        if (identity := aliases.known_identity(obj)) is None:
            return False
        if values.is_numeric(obj):
            if obj.kind is not Kind.NUMPY or self.use is not Use.LEFT:
                return False
            self._left.add(identity)
            return any(alias in self._left for alias in identity.may_alias)
        if identity.join_site.join is None:
            return False
        # Containers are replaced as often as JAX arrays are, so an old one counts only if it still has a name.
        is_plain = isinstance(handler_of(obj), handlers.Instance) and not handlers.is_pytree(type(obj))
        may_alias = aliases.known_aliases(obj)
        if is_plain and any(map(self._was_given, may_alias)):
            return True
        return self.use is Use.LEFT and any(id(alias) in self._still_held for alias in may_alias)

    @functools.cached_property
    def _left(self) -> set[Identity | None]:
        """The identities of the NumPy arrays that the caller will hold, as far as they have been met."""
        return {box.identity for _, box in Boxes.current().values() if id(box) in self._originals}

    @functools.cached_property
    def _still_held(self) -> dict[int, Any]:
        """By id, the objects that can be reached from the arguments now that the call is over."""
        arguments = Inputs.current().arguments
        assert arguments is not None
        return HeapSnapshot(*(arguments.seen[key] for key in arguments.names if key in arguments.seen)).seen

    def _is_the_callers(self, obj: object) -> bool:
        if isinstance(obj, enum.IntEnum) or (values.has_axes(obj) and obj.kind is Kind.NUMPY):
            return self.use is Use.LEFT or (self._waits and id(obj) in self._originals)
        is_mutable = getattr(handler_of(obj), "mutable", False) and not lifetimes.is_outer(obj)
        return self._was_given(obj) or (is_mutable and self.use is Use.LEFT)

    def _was_given(self, obj: object) -> bool:
        arguments = Inputs.current().arguments
        return arguments is not None and id(obj) in arguments.snapshots and not lifetimes.is_outer(obj)

    def decide(self, obj: object) -> Any:
        options = choices.possible(obj)
        if len({values.is_scalar(option) for _, option in options}) > 1:
            # A number must not come to be broadcast just because another number has kept changing.
            if not Trial.current().arguments.isdisjoint(values.origins_of(*(flag for flag, _ in options))):
                raise NeedsStatic
        joined = super().decide(obj)
        own = [part for option in options if self._is_the_callers(option[1]) for part in option]
        if len(options) < 2 or type(joined) is Choice:
            return joined
        orders = [(flag, tuple(option)) for flag, option in options if type(option) is dict]
        if len({keys for _, keys in orders}) > 1:
            joined = _Ordered(_Chosen(*itertools.chain(*orders), None), joined)
        if not own:
            return joined
        if (identity := aliases.known_identity(joined)) is not None:
            identity.join_site = JoinSite()  # It is the last resort, and no cause to trace again.
        return _Chosen(*own, joined)

    def undecided(self, obj: Any) -> Any:
        """What is left in an argument may differ between paths: the boundary can wait for the flags."""
        choice: Any = markers.as_choice(obj)
        refusal = choice._refusal(self.use)
        if not (self.use is Use.LEFT or self._waits) or not isinstance(refusal, ConversionError):
            raise refusal
        self.unless_on_host = self.unless_on_host or refusal.args
        options = [(flag, self(option)) for flag, option in choices.possible(choice)]
        exported = Choice(options, choice.conflict)
        if obj is not choice:
            markers.unsettle(obj, exported)
            exported = obj
        self.done[id(exported)] = exported, exported
        return exported

    def inherited(self, own: Choice, default: object) -> Any:
        unset = [part for option in choices.possible(own) if option[1] is UNBOUND for part in option]
        return _Chosen(*unset, super().inherited(own, default))

    def part(self, part: object) -> Any:
        if id(part) in self.done and self.done[id(part)][1] is part:
            return part
        if choices.may_be_unbound(part) and self.use is Use.LEFT:
            return self.undecided(part)
        return super().part(part)


class DirectExporter(JitExporter):
    """For a call under no outer trace. The boundary gives each number and array the type that it has eagerly."""

    _waits = True

    def materialise(self, obj: object) -> Any:
        if type(obj) is list and (pool := packing.pool_of(obj)) is not None:
            packing.move(obj, pool)
            obj = markers.contents_of(obj)  # It is the same list as the one in its container.
        return super().materialise(obj)

    def other(self, stand_in: StandIn) -> Any:
        if isinstance(stand_in, (Packed, Range, PooledRecord, Reference, Selection, Text, View)):
            self.unless_on_host = self.unless_on_host or stand_in._refusal(self.use).args
            is_slice = type(stand_in) is Selection and not any(x.ndim for x in traced_extents(stand_in))
            if is_slice and self._stays_a_view(whole := whole_of(stand_in)):
                return self._window(whole, stand_in)
            return stand_in
        return self(stand_in._container) if isinstance(stand_in, Contents) else super().other(stand_in)

    def _for_jax(self, box: Value) -> Any:
        is_jax = box.kind is Kind.JAX or (box.kind is Kind.EITHER and self._has_jax_arrays)
        return values.on_device(box) if is_jax else box

    @functools.cached_property
    def _has_jax_arrays(self) -> bool:
        return any(box.kind is Kind.JAX for _, box in Boxes.current().values())

    def decide(self, obj: object) -> Any:
        *options, (_, last) = choices.possible(obj)
        found = [last, *(option for _, option in options)]
        if all(values.is_scalar(x) or isinstance(x, enum.IntEnum) for x in found):
            return _Chosen(*itertools.chain(*options), last)
        return super().decide(obj)
