"""The containers whose size a staged loop changes. They are packed before it, so that what it carries has one shape."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from autolax._runtime.core.context import Signal
from autolax._runtime.core.nodes import ObjectSnapshot
from autolax._runtime.heap import aliases, hooks
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops.resized_arrays import Place
from autolax._runtime.ops import layouts, packing, pools
from autolax._runtime.ops.layouts import Layout
from autolax._runtime.ops.pools import Pool
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import choices, markers

_KINDS = (*packing.SEQUENCES, *packing.TABLES)


class Repack(Signal):
    """The loop has to be staged again, after each of these containers has been packed with its layout."""

    def __init__(
        self,
        wanted: list[tuple[Any, Layout]],
        containers: Sequence[Any] = (),
        to_move: Sequence[tuple[Any, Pool]] = (),
        arrays: Sequence[Place] = (),
    ) -> None:
        """`containers` are as the iteration has left them. `to_move` has the lists that it moves to a pool."""
        self.to_move, self.arrays, self.names_any = to_move, arrays, bool(wanted or to_move or arrays)
        self.wanted, self.has_traced_items = wanted, any(map(choices.is_traced, aliases.parts(containers)))
        self.is_exact = all(
            markers.is_open(x) or type(x) is not list or packing.is_exact(x) for x in containers
        )


def _as_it_was(obj: Any, heap: HeapSnapshot) -> Any:
    snapshot = heap.snapshots.get(id(obj))
    return obj if snapshot is None else snapshot.handler.build(type(obj), snapshot.aux, snapshot.children)


def _pairs(heap: HeapSnapshot, apart: Collection[object]) -> Iterator[tuple[Any, Any, str]]:
    """Each container from before the loop that has changed or has been replaced, with what is now in its place."""
    for snapshot in heap.changed():
        if any(snapshot.obj is each for each in apart):
            continue
        if type(snapshot.obj) in _KINDS:
            yield snapshot.obj, snapshot.obj, snapshot.name
        aux, children = snapshot.handler.open(snapshot.obj)
        for n, (old, new) in enumerate(
            zip(snapshot.children, children, strict=True) if aux == snapshot.aux else ()
        ):
            for _, option in choices.options_of(new) if type(old) in _KINDS else ():
                if option is not old and type(option) is type(old):
                    yield old, option, snapshot.name + snapshot.handler.label(aux, n)


def _differs_on_the_device(obj: object) -> bool:
    choice = markers.alternatives(obj)
    return markers.packed_in(obj) is not None or (choice is not None and not choice._is_host)


def settle(
    heap: HeapSnapshot, iterations: int, *, can_stack: bool, is_short: bool, apart: Collection[object] = ()
) -> list[str]:
    """At the end of an iteration, give its containers the layouts that they had at the start, or raise `Repack`.

    `can_stack` says that what is appended on every iteration can be an output of the loop instead. Gives the names
    of the containers that change their size and cannot be packed. The variables `apart` are not looked at.
    """
    wanted, ready, unlike = list[tuple[Any, Layout]](), list[tuple[Any, Layout]](), list[str]()
    to_move, to_follow = list[tuple[Any, Pool]](), list[tuple[Any, Pool]]()
    for old, new, name in (pairs := list(_pairs(heap, apart))):
        before = _as_it_was(old, heap)
        if (pool := packing.pool_of(before)) is not None:
            to_follow.append((new, pool))
            continue
        if (pool := packing.pool_of(new)) is not None:
            to_move.append((old, pool))
            continue
        is_resized = not can_stack and (len(new) != len(before) or markers.is_unsettled(new))
        if not (is_resized or _differs_on_the_device(new) or markers.packed_in(before) is not None):
            continue
        if markers.is_growing(new) if type(new) is list else False:
            raise Repack([])
        try:
            layout = layouts.union([packing.layout_of(before), packing.layout_of(new)])
        except Unlike:
            unlike.append(name)
            continue
        packed: Any = markers.packed_in(before)
        if layout is None or not (packed is not None or packing.is_allowed(has_fallback=is_short)):
            continue
        length, most = packing.longest(before), getattr(old, "maxlen", None)
        growth = max(packing.longest(new) - length, 1)
        expected = 0 if most is not None else length + growth * iterations * pools.slots_per_item(old)
        layout = layout.with_pool(name).with_room(
            max(length, packing.longest(new), (most or 0) + 1), expected * (packed is None)
        )
        is_ready = packed is not None and len(before) == 1 and packed.layout == layout
        (ready if is_ready else wanted).append((new if is_ready else old, layout))
    if wanted or to_move:
        raise Repack(wanted, [new for _, new, _ in pairs], to_move)
    for obj, layout in ready:
        packing.pack(obj, layout)
    for obj, pool in to_follow:
        packing.move(obj, pool)
    return unlike


def pack(signal: Repack) -> list[ObjectSnapshot]:
    """Pack what `signal` asks for. Gives the containers as they were, with their lists and pools."""
    found: dict[int, tuple[Any, Any]] = {}
    for obj, layout in signal.wanted:
        found[id(obj)] = obj, layout.union(found.get(id(obj), (None, None))[1])
    heap = hooks.snapshot_for([obj for obj, _ in (*signal.wanted, *signal.to_move)])
    for place in signal.arrays:
        place.settle()
    for obj, layout in found.values():
        if packing.pool_of(obj) is None:  # Packing an earlier one may have moved it.
            packing.pack(obj, layout)
    for obj, pool in signal.to_move:
        packing.move(obj, pool)
    return [*heap.changed(), *(place.holder for place in signal.arrays)]
