"""What leaves converted code for good: the result, and what was left in arguments and globals."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError, Site, is_rewritten
from autolax._runtime.control import outer_state
from autolax._runtime.items import masks
from autolax._runtime.state import aliases, choices, forcing, markers, runs, shapes, structure, text, values
from autolax._runtime.state.context import OUTSIDE, here
from autolax._runtime.state.journal import Journal, Snapshot
from autolax._runtime.state.stand_in import DEAD, UNBOUND, StandIn

_IN_AN_ARGUMENT = "left in an argument"


def _holds_python_numbers(column: values.Value) -> bool:
    return column.kind is values.Kind.PYTHON and type(column.data) is np.ndarray


class _Chosen(structure.Composite):
    """One of the caller's own objects if its flag is true. Otherwise, or under an outer trace, it is `copy`."""

    __slots__ = ("copy", "options")

    def __init__(self, options: Sequence[Any], copy: Any) -> None:
        self.options, self.copy = options, copy
        """Each flag, followed by its object."""

    def take_apart(self) -> tuple[Hashable, structure.Parts]:
        return None, [*self.options, self.copy]

    @classmethod
    def put_together(cls, layout: Any, parts: structure.Parts) -> Any:
        *options, copy = parts
        if here.scope is not OUTSIDE:
            return cls(options, copy)
        pairs = zip(options[::2], options[1::2], strict=True)
        return next((obj for flag, obj in pairs if not values.is_abstract(flag) and flag), copy)


class Exporter(forcing.Forcer):
    """`site` is the function's, for refusals. With `keep_runs`, lists that loops built stay stacked."""

    def __init__(self, site: Site | None, *, keep_runs: bool = False, into_objects: bool = True) -> None:
        super().__init__(self._array, into_objects=into_objects)
        self.site, self.keep_runs, self.use = site, keep_runs, "returned"
        self._originals: dict[int, Any] = {}
        """The bare arrays that the boxes of NumPy arguments stand for."""
        self._numpy_boxes: list[values.Value] = []

    def _array(self, box: values.Value) -> Any:
        if id(box) in self._originals:
            return self._originals[id(box)]
        if type(box.data) is np.ndarray:
            return box.data
        if self.keep_runs and self.use == _IN_AN_ARGUMENT and box.kind is values.Kind.NUMPY and box.shape:
            return box  # The boundary makes it a NumPy array again, which the next `+=` will change in place.
        return values.on_device(box)

    def force(self, obj: Any) -> Any:
        if not self.into_objects:
            return super().force(obj)
        if self.keep_runs and self.use == _IN_AN_ARGUMENT and self._may_be_the_callers(obj):
            aliases.ask_to_keep_apart(aliases.identity_of(obj))
        is_stand_in = isinstance(obj, StandIn) or values.is_array(obj)
        if outer_state.is_outer(obj) and not is_stand_in and here.scope.parent is None:
            return obj
        if type(obj) is types.FunctionType and is_rewritten(obj.__code__):
            return functools.partial(rt.roots.call_returned, super().force(obj))
        return super().force(obj)

    def _may_be_the_callers(self, obj: Any) -> bool:
        """Whether `obj` is a merged copy of something that is changed in place, and that the caller has."""
        identity = aliases.known_identity(obj)
        if identity is None or identity.maker.merge is None:
            return False
        if type(obj) is values.Value:
            return obj.kind is values.Kind.NUMPY and any(
                box.identity in identity.peers for box in self._numpy_boxes
            )
        is_plain_object = isinstance(shapes.shape_of(obj), shapes.Instance) and not shapes.is_pytree(
            type(obj)
        )
        return is_plain_object and any(map(self._is_the_callers, aliases.known_peers(obj)))

    def _is_the_callers(self, obj: Any) -> bool:
        arguments = here.scope.root.arguments
        if type(obj) is values.Value:
            return self.use == _IN_AN_ARGUMENT and id(obj) in self._originals and bool(obj.shape)
        return arguments is not None and id(obj) in arguments.snapshots and not outer_state.is_outer(obj)

    def enters(self, obj: Any, shape: structure.Shape) -> bool:
        return self.into_objects or super().enters(obj, shape)

    def items(self, obj: Any) -> Any:
        return obj if self.keep_runs else super().items(obj)

    def other(self, stand_in: StandIn) -> Any:
        if type(stand_in) is runs.Run:
            columns = [c.tolist() if _holds_python_numbers(c) else self(c) for c in stand_in.columns]
            return runs.Run(stand_in.template, columns, stand_in.count)
        if stand_in is DEAD or stand_in is UNBOUND:
            return UNBOUND
        refusal = stand_in._refusal(self.use)
        if isinstance(refusal, ConversionError):
            site = stand_in.site if isinstance(stand_in, (text.Text, masks.Masked)) else self.site
            raise ConversionError(refusal._problem, refusal._fix, site)
        raise refusal

    def decide(self, obj: Any) -> Any:
        options = forcing.alternatives_of(obj)
        merged = forcing.collapsed(forcing.broadcast(options))
        if type(merged) is choices.Choice:
            choice: Any = obj if type(obj) is choices.Choice else markers.alternatives(obj)
            raise choice._refusal(self.use)
        own = [option for option in options if self.keep_runs and self._is_the_callers(option[1])]
        if not own or len(options) == 1:
            return merged
        if (identity := aliases.known_identity(merged)) is not None:
            identity.maker = aliases.Maker()  # It is the last resort, and no cause to trace again.
        return _Chosen([part for option in own for part in option], merged)

    def stored_arguments(self, arguments: Journal, outer: Journal) -> list[tuple[Any, Any]]:
        """Each NumPy argument that was given traced contents, and those contents."""
        boxes = [(raw, box) for raw, box in here.scope.boxes.values() if box.kind is values.Kind.NUMPY]
        self._originals = {id(box): raw for raw, box in boxes}
        self._numpy_boxes = [box for _, box in boxes]
        for _, box in boxes:
            aliases.will_read(box)
        stored = []
        for box, held, _ in arguments.arrays.values():
            is_numpy = box.kind is values.Kind.NUMPY
            if box.held is not held and id(held) in arguments.seen and id(held) not in outer.seen:
                stored += [(held, values.on_device(box))] if is_numpy else []
            elif box.held is not held and (is_numpy or here.scope.parent):
                raise outer_state.refusal(box, outer.name_of(held), self.site)
        return stored

    def changed_arguments(self, arguments: Journal, outer: Journal) -> list[Any]:
        """Leave real values in the arguments and globals that changed, and list those arguments."""
        for snapshot in outer.changed():
            old = set(map(id, snapshot.parts))
            new = tuple(part for part in snapshot.shape.open(snapshot.obj)[1] if id(part) not in old)
            if markers.is_unsettled(snapshot.obj) or outer_state.is_traced(new):
                raise outer_state.refusal(snapshot.obj, snapshot.name, self.site)
        own = [snapshot for snapshot in arguments.snapshots.values() if not outer.is_old(snapshot.obj)]
        for snapshot in own:
            aliases.will_read(snapshot.obj)
        own = [snapshot for snapshot in own if snapshot.has_changed()]
        self.use = _IN_AN_ARGUMENT
        # An enclosing converted function can hold stand-ins, and goes on using them.
        self._in_place(own + ([] if here.scope.parent else outer.changed()))
        self.use = "returned"
        return [snapshot.obj for snapshot in own]

    def _in_place(self, snapshots: Sequence[Snapshot]) -> None:
        for snapshot in snapshots:
            if (unsettled := markers.alternatives(snapshot.obj)) is not None:
                raise unsettled._refusal(self.use)
            self.done[id(snapshot.obj)] = snapshot.obj, snapshot.obj
        for snapshot in snapshots:
            layout, parts = snapshot.shape.open(self.items(snapshot.obj))
            # A bare JAX array stays as it was: the caller never sees a store into it.
            snapshot.shape.fill(
                snapshot.obj, layout, [p if values.is_array(p) else self.part(p) for p in parts]
            )
        for snapshot in snapshots:
            del self.done[id(snapshot.obj)]

    def unbox_within(self, *roots: Any) -> None:
        """Replace the boxes in all that `roots` reach, when there is no journal to say what changed."""
        for snapshot in Journal(*roots).snapshots.values():
            parts = [self(part) if isinstance(part, (StandIn, tuple)) else part for part in snapshot.parts]
            if not all(map(operator.is_, parts, snapshot.parts)):
                snapshot.shape.fill(snapshot.obj, snapshot.layout, parts)
