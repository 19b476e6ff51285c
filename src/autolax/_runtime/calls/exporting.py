"""What leaves converted code for good: the result, and what was left in arguments and globals."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autolax._errors import ConversionError, Site, is_rewritten
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import NodeHandler, ObjectSnapshot
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap import aliases, lifetimes, outer_state
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import materialising
from autolax._runtime.values import markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Boxes, Kind, Value


class Exporter(materialising.Materialiser):
    """`site` is the function's, for refusals. `call_returned` calls a converted closure that has left."""

    def __init__(
        self, site: Site | None, call_returned: Callable[..., Any], *, into_objects: bool = True
    ) -> None:
        super().__init__(self._array, into_objects=into_objects)
        self.site, self.use, self._call_returned = site, Use.RETURNED, call_returned
        self.unless_on_host: tuple[Any, ...] = ()
        """The refusal for a call under an outer trace, if something is left for the host to choose."""
        self._originals: dict[int, Any] = {}
        """The bare arrays that the boxes of NumPy arguments stand for."""

    def _array(self, box: Value) -> Any:
        if id(box) in self._originals:
            return self._originals[id(box)]
        return box.data if type(box.data) is np.ndarray else values.on_device(box)

    def materialise(self, obj: Any) -> Any:
        if not self.into_objects:
            return super().materialise(obj)
        is_stand_in = isinstance(obj, StandIn) or values.is_array(obj)
        if lifetimes.is_outer(obj) and not is_stand_in and here.scope.parent is None:
            return obj
        if type(obj) is types.FunctionType and is_rewritten(obj.__code__):
            return functools.partial(self._call_returned, super().materialise(obj))
        return super().materialise(obj)

    def enters(self, obj: Any, shape: NodeHandler) -> bool:
        return self.into_objects or super().enters(obj, shape)

    def other(self, stand_in: StandIn) -> Any:
        if (exported := stand_in._exported(self)) is not NotImplemented:
            return exported
        refusal = stand_in._refusal(self.use)
        if isinstance(refusal, ConversionError):
            raise ConversionError(refusal._problem, refusal._fix, stand_in._site or self.site)
        raise refusal

    def decide(self, obj: Any) -> Any:
        joined = materialising.collapsed(materialising.broadcast(materialising.alternatives_of(obj)))
        return self.undecided(obj) if type(joined) is Choice else joined

    def undecided(self, obj: Any) -> Any:
        """What becomes of a choice, or an unsettled container, that no one value can stand for."""
        choice: Any = markers.as_choice(obj)
        raise choice._refusal(self.use)

    def stored_arguments(self, arguments: HeapSnapshot, outer: HeapSnapshot) -> list[tuple[Any, Any]]:
        """Each NumPy argument that was given traced contents, and those contents."""
        boxes = [(raw, box) for raw, box in Boxes.current().values() if box.kind is Kind.NUMPY]
        self._originals = {
            id(box): raw
            for raw, box in boxes
            if box.held is raw or id(raw) in arguments.seen or id(raw) in outer.seen
        }
        for _, box in boxes:
            aliases.will_read(box)
        stored = []
        for box, held, _ in arguments.arrays.values():
            is_numpy = box.kind is Kind.NUMPY
            if box.held is not held and id(held) in arguments.seen and id(held) not in outer.seen:
                stored += [(held, values.on_device(box))] if is_numpy else []
            elif box.held is not held and (is_numpy or here.scope.parent):
                raise outer_state.refusal(box, outer.name_of(held), self.site)
        return stored

    def changed_arguments(self, arguments: HeapSnapshot, outer: HeapSnapshot) -> list[Any]:
        """Leave real values in the arguments and globals that changed, and list those arguments."""
        for snapshot in outer.changed():
            old = set(map(id, snapshot.children))
            new = tuple(part for part in snapshot.handler.open(snapshot.obj)[1] if id(part) not in old)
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
            aux, parts = snapshot.handler.open(self.items(snapshot.obj))
            parts = self.with_defaults(snapshot.obj, aux, parts)
            # A bare JAX array stays as it was: the caller never sees a store into it.
            snapshot.handler.fill(
                snapshot.obj, aux, [p if values.is_array(p) else self.part(p) for p in parts]
            )
        for snapshot in snapshots:
            if not markers.is_unsettled(snapshot.obj):
                del self.done[id(snapshot.obj)]

    def unbox_within(self, *roots: Any) -> None:
        """Replace the boxes in all that `roots` reach, when there is no heap snapshot to say what changed."""
        for snapshot in HeapSnapshot(*roots).snapshots.values():
            parts = [self(part) if isinstance(part, (StandIn, tuple)) else part for part in snapshot.children]
            if not all(map(operator.is_, parts, snapshot.children)):
                snapshot.handler.fill(snapshot.obj, snapshot.aux, parts)
