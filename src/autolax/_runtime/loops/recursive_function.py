"""Stage a recursive function: trace its body until the state that goes into and out of every call has stable types.

That state is all that the calls change, with their arguments and their result as more variables. So the first call,
each recursive one and the return are paths of one join, as the entry and the iterations of a loop are. A recursive
call hands the phis of that join to `_lower/call_stack`, and goes on from those that come back.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CellType
from typing import Any

import numpy as np

from autolax._errors import ConversionError, current_site, quoted
from autolax._lower import call_stack
from autolax._runtime.core import capacities, transcription
from autolax._runtime.core.context import Signal, here, note
from autolax._runtime.core.retrace import Refusal
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap import abstraction, aliases, hooks, snapshots
from autolax._runtime.heap.lifetimes import TryBlocks
from autolax._runtime.heap.snapshots import EnclosingBlock, Recording
from autolax._runtime.loops import resizing
from autolax._runtime.loops.carry import MAX_TRACES
from autolax._runtime.loops.first_failure import FirstFailure
from autolax._runtime.loops.resized_arrays import MAX_SHAPES
from autolax._runtime.loops.widening import Widening
from autolax._runtime.ops import grids, layouts, packing
from autolax._runtime.staging import effects, jumps, lanes, sources, tracing, visits
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.staging.joins import Join
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.logic import PathCondition
from autolax._runtime.values.values import Kind, Value
from autolax._tracing import jaxpr_of

Arguments = dict[str, Any]
_RESULT, _DEPTH = "the result", "the depth"


class _Restart(Signal):
    """A container has to be packed before the first call."""


class RecursiveFunction:
    """`body(arguments, depth)` runs the function once, and comes to `call` where that calls itself."""

    def __init__(self, body: Callable[[Arguments, Any], Any], reach: object, arguments: Arguments) -> None:
        self._visit = visits.key_of_visit()
        self._body, self._reach, self._first = body, reach, arguments | {_DEPTH: 0}
        self._cells = {name: CellType(DEAD) for name in (*self._first, _RESULT)}
        self._site, self._observers = current_site(), len(TryBlocks.current().observers)
        self._room = capacities.capacity((RecursiveFunction, self._site), 1)
        self._sizes: dict[str, set[int | None]] = collections.defaultdict(set)
        self._layouts: dict[str, layouts.Layout] = {}
        self._is_in_a_try = self._changes_arguments = self._returns_arguments = False

    def stage(self) -> Any:
        """The result of the first call."""
        effects.stop_deferring()
        transcription.Transcription.current().capacities.add(self._room)
        return tracing.conclude(*grids.with_flat_grids(self._stage_with_buffers))

    def _stage_with_buffers(self) -> tuple[list[Any], Any]:
        for _ in range(MAX_TRACES):
            try:
                return self._emit(*self._converge())
            except _Restart as signal:
                for repack in signal.args:
                    resizing.pack(repack)
        raise packing.unlike("what this function adds to")

    def call(self, arguments: Arguments, depth: Any) -> Any:
        """The result of a recursive call."""
        raise_if(
            depth >= self._room,
            capacities.overflow((RecursiveFunction, self._site), 1, self._room, self._room + 1),
        )
        self._is_in_a_try |= len(TryBlocks.current().observers) > self._observers
        self._put(arguments | {_DEPTH: depth})
        self._settle_containers()
        heap, path, abstract = self._heap, Path(), abstraction.Abstractor(self._heap.is_old, keeps_views=True)
        path.record_changes(heap, abstract)
        path.jaxpr = jaxpr_of(lambda *outputs: outputs, *abstract.outputs)
        # A join reads what a path has not changed from the objects, so those are put back as the first call found them.
        for array, _, _ in heap.arrays.values():
            snapshots.will_store(array, in_place=type(array.held) is np.ndarray)
        stored = dict(heap.arrays)
        path.roll_back(heap)
        join = self._join(path)
        state = [phi.on_path(len(self._paths) - 1, abstract.outputs) for phi in join.phis]
        join.fill(call_stack.call(self, values.on_device(lanes.active_lanes()), state))
        heap.arrays |= stored
        return tracing.conclude([], self._result(arguments))

    def _put(self, contents: Arguments) -> Arguments:
        """Fill the variables, and give what they held. Those that are not named are dead."""
        held = {name: cell.cell_contents for name, cell in self._cells.items()}
        for name, cell in self._cells.items():
            cell.cell_contents = values.boxed(contents.get(name, DEAD))
        return held

    def _result(self, arguments: Arguments) -> Any:
        """After a call. It worked on copies of the objects that differ between calls."""
        result, passed = self._put({})[_RESULT], aliases.mutable_parts(list(arguments.values()))
        for obj in aliases.mutable_parts([result]) if self._returns_arguments else ():
            aliases.link(aliases.identity_of(obj), map(aliases.identity_of, passed))
        for obj in passed if self._changes_arguments else ():
            if not self._heap.is_old(obj):
                aliases.invalidate(aliases.identity_of(obj), _CHANGED)
        return result

    def _converge(self) -> tuple[Join, Path]:
        self._put(self._first)
        self._pack_lists()
        self._heap = hooks.snapshot_for(self._reach)
        for name, cell in self._cells.items():
            self._heap.watch([cell], name)
        self._paths, self._widening, self._signature = [Path()], Widening(None), None
        notes = here.scope.root.notes or []
        count = len(notes)
        for _ in range(MAX_TRACES):
            del notes[count:]
            entry = self._join()
            self._signature, self._again = entry.signature, False
            path = self._trace(entry)
            final = self._join(path)
            if not self._again:
                return final, path
        raise _never_settles(None)

    def _join(self, *paths: Path) -> Join:
        self._paths += paths
        witness = Value(np.ones((), bool), Kind.PYTHON, values.origins_of(*self._first.values()))
        join = Join(list(self._paths), self._heap, chosen_by=[witness], widen=self._widening.for_a_join())
        join.join_changes()
        join.finish()
        for families, conflict, _ in join.conflicts:
            if families > MAX_SHAPES:
                raise _never_settles(conflict)
        self._again = self._again or join.signature != self._signature if paths else False
        return join

    def _trace(self, entry: Join) -> Path:
        def body(*state: Any) -> None:
            PathCondition.current().implies_parent = (
                True  # It runs only on the lanes that get to the first call.
            )
            entry.fill(state)
            arguments = self._put({})
            del arguments[_RESULT]
            depth, copies = arguments.pop(_DEPTH), aliases.mutable_parts(list(arguments.values()))
            identities = {aliases.identity_of(obj) for obj in copies if not self._heap.is_old(obj)}
            self._put({_RESULT: (result := self._body(arguments, depth))})
            returned = (aliases.may_be(aliases.identity_of(obj)) for obj in aliases.mutable_parts([result]))
            known = self._changes_arguments, self._returns_arguments
            self._changes_arguments |= any(each.changed or each.refusal for each in identities)
            self._returns_arguments |= not all(map(identities.isdisjoint, returned))
            self._again |= known != (self._changes_arguments, self._returns_arguments)

        block = replace(EnclosingBlock.current(), heap=self._heap, iteration_heap=self._heap)
        loops = replace(
            EnclosingLoops.current(), exist=True, is_static=False, iterations=self._widening.iterations
        )
        loops = replace(loops, began=self._widening.began)
        scope = here.scope.inner(
            block, loops, PathCondition.current().narrowed(None), visits.Visits(self._visit)
        )
        with self._shared():
            types = [phi.type for phi in entry.phis]
            return tracing.trace(body, scope, jumps.Variables(), types, self._settle_containers)

    @contextlib.contextmanager
    def _shared(self) -> Iterator[None]:
        """Any block in the body may hold a call, which can change all that the function reaches."""
        (shared := Recording.current().shared).append((self._reach, list(self._first.values())))
        try:
            yield
        finally:
            shared.pop()

    def _settle_containers(self) -> None:
        self._pack_lists()
        try:
            resizing.settle(self._heap, 0, can_stack=False, is_short=False, apart=self._cells.values())
        except resizing.Repack as signal:
            # One that names no container is for a loop in the body, which has been stacking what it appends.
            raise _Restart(signal) if signal.names_any else signal from None

    def _pack_lists(self) -> None:
        """Give one layout to the lists in an argument, or in the result, whose length differs between calls."""
        for name, cell in self._cells.items():
            lists = [x for _, x in choices.options_of(cell.cell_contents) if type(x) is list]
            if lists and all(x is self._first.get(name) for x in lists) and name not in self._layouts:
                self._sizes[name].add(len(lists[0]))
                continue
            self._sizes[name] |= {None if markers.is_open(x) else len(x) for x in lists}
            if not lists or (len(self._sizes[name]) < 2 and None not in self._sizes[name]):
                continue
            with contextlib.suppress(Unlike):
                layout: Any = layouts.union([self._layouts.get(name), *map(packing.layout_of, lists)])
                layout = layout.with_room(max(map(packing.longest, lists)))
                capacities.costs_its_capacity(layout.key)
                if layout != self._layouts.get(name):
                    self._layouts[name] = layout
                    raise _Restart
                for each in lists:
                    packing.pack(each, layout)

    def _emit(self, final: Join, path: Path) -> tuple[list[Any], Any]:
        """What the first call may raise, and its result."""
        failed = Join([Path(is_partial=True), path], self._heap)
        raised = failed.join_failures()
        failed.finish()
        failure, last = FirstFailure(failed.phis, raised), len(final.paths) - 1

        def function(*state: Any) -> list[Any]:
            outputs = path.replay(*state)
            return [phi.on_path(last, outputs) for phi in final.phis] + failure.packed(outputs)

        go, first = values.on_device(lanes.active_lanes()), [phi.on_path(0, ()) for phi in final.phis]
        state = call_stack.run(self, function, go, first, depth=self._room, optimize=here.scope.root.optimize)
        final.fill(state[: len(first)])
        failed.fill(map(failure.unpacked(state[len(first) :]).get, failed.phis))
        carried = tuple(sources.described(final.phis).items())
        note(
            "call stack",
            f"it calls itself under a traced condition, with room for {self._room:,} frames",
            carried,
        )
        if self._is_in_a_try:
            raised = [
                (flag, x if isinstance(x, ConversionError) else _uncaught(at), at) for flag, x, at in raised
            ]
        return raised, self._result(self._first)


_CHANGED = Refusal(
    "this reads an object that a recursive call may have changed, and that is not the same object in every call",
    "Return the changed object, or change one object that all the calls share.",
)


def _uncaught(site: Any) -> ConversionError:
    return ConversionError(
        "this raises in a recursion that calls itself inside `try` or `with`, and compiled frames cannot be unwound",
        "Return a flag in place of the exception.",
        site,
    )


def _never_settles(conflict: choices.Conflict | None) -> ConversionError:
    change = "a variable changes its type"
    if conflict:
        change = f"{quoted(conflict.name)} is {conflict.first} in one call and {conflict.second} in another"
    return ConversionError(
        f"{change}, and keeps changing with the depth",
        "The depth is traced, so every call needs arguments and a result of one shape and structure. Pass the whole "
        "array, with the positions at which each call starts and stops, or with a mask of what is chosen.",
    )
