"""The arrays whose shape a staged loop keeps changing, as `out = np.append(out, x)` does.

Each is carried as a selection with room to spare, which it is copied into before the loop and after each iteration.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp

from autolax._runtime.core import capacities
from autolax._runtime.core.nodes import ObjectSnapshot
from autolax._runtime.core.retrace import JoinSite
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap import aliases
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.ops import packing, selections
from autolax._runtime.ops.selections import Selection
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Value

MAX_SHAPES = 3
"""Up to this many shapes of one variable are carried as the alternatives of a choice."""
_ITEMSIZE = 8
Form = tuple[tuple[int, int | None], ...]
"""What has to agree for arrays to be joined: for each axis its size, and the number of axes of any extent."""


class Room(NamedTuple):
    """What one variable's arrays are copied into."""

    name: str
    lengths: tuple[int | None, ...]
    """For each axis its capacity, or None if its length never changes."""
    step: int
    """The bytes that one more along such an axis takes."""

    def takes(self, x: object) -> bool:
        """Whether `x` has these axes, and is not in this form yet."""
        if len(form := _form_of(x)) != len(self.lengths):
            return False
        return any(
            room is not None and axis != (room, 0) for room, axis in zip(self.lengths, form, strict=True)
        )


class Place(NamedTuple):
    """A variable, an attribute or an item."""

    holder: ObjectSnapshot
    position: int
    room: Room

    def settle(self) -> None:
        aux, children = self.holder.handler.open(self.holder.obj)
        children = list(children)
        old = children[self.position]
        options = [(flag, _in_room(x, self.room, flag)) for flag, x in choices.options_of(old)]
        children[self.position] = Choice(options, old.conflict) if type(old) is Choice else options[0][1]
        self.holder.handler.fill(self.holder.obj, aux, children)


class Shapes:
    """For one loop: the shapes that its traces have seen in each place, by name."""

    def __init__(self) -> None:
        self._seen: dict[str, set[Form]] = collections.defaultdict(set)
        self._rooms: dict[str, Room] = {}

    @property
    def vary(self) -> bool:
        return any(len(seen) > 1 for seen in self._seen.values())

    def settle(
        self,
        heap: HeapSnapshot,
        iterations: int,
        *,
        can_unroll: bool,
        is_short: bool,
        apart: Collection[object],
    ) -> list[Place]:
        """At the end of an iteration, copy its arrays into their room. The variables `apart` are not looked at.

        Gives the places that have a new room, for which the loop has to be staged again.
        """
        wanted = []
        for holder, index, old, new in _replaced_arrays(heap, apart):
            name = holder.name + holder.handler.label(holder.aux, index)
            before, after = ([_form_of(x) for x in _options(each) if x is not None] for each in (old, new))
            (seen := self._seen[name]).update(before, after)
            alike = [form for form in seen if len(form) == max(map(len, after))]
            is_static = can_unroll and not any(map(choices.is_traced, aliases.parts([new])))
            # Unrolling keeps the shapes static, unless a traced condition decides them.
            is_better_unrolled = is_static or (is_short and type(new) is not Choice)
            if len(seen) <= MAX_SHAPES or len(alike) < 2 or is_better_unrolled:
                continue
            if packing.is_allowed(has_fallback=can_unroll):
                place = Place(holder, index, room := _room(name, alike, before, iterations))
                if self._rooms.get(name) != room or any(map(room.takes, _options(old))):
                    self._rooms[name] = room
                    wanted.append(place)
                place.settle()
        return wanted


def _options(x: object) -> list[Any]:
    return [values.boxed(option) for _, option in choices.options_of(x)]


def _form_of(x: object) -> Form:
    """It is empty for anything but an array, and for one with a symbolic dimension."""
    whole = selections.whole_of(x)
    if not (values.has_axes(whole) and all(type(n) is int for n in whole.shape)):
        return ()
    kinds = (None if extent is None else extent.ndim for extent in selections.extents_of(x))
    return tuple(zip(whole.shape, kinds, strict=True))


def _replaced_arrays(
    heap: HeapSnapshot, apart: Collection[object]
) -> Iterator[tuple[ObjectSnapshot, int, Any, Any]]:
    for snapshot in heap.changed():
        aux, children = snapshot.handler.open(snapshot.obj)
        is_alike = aux == snapshot.aux and len(children) == len(snapshot.children)
        if is_alike and not any(snapshot.obj is each for each in apart):
            for index, (old, new) in enumerate(zip(snapshot.children, children, strict=True)):
                if new is not old and any(map(_form_of, _options(new))):
                    yield snapshot, index, old, new


def _room(name: str, seen: Collection[Form], before: list[Form], iterations: int) -> Room:
    axes = [sorted(size for size, _ in set(axis)) for axis in zip(*seen, strict=True)]
    step = _ITEMSIZE * math.prod(max(sizes[0], 1) for sizes in axes if len(sizes) == 1)

    def capacity(n: int, sizes: list[int]) -> int:
        capacities.costs_its_capacity(key := (Selection, name, n))
        first = max((form[n][0] for form in before if len(form) == len(axes)), default=sizes[0])
        # Where the room cannot grow, it is what a steady growth would come to.
        last = 0 if capacities.of_the_call() else sizes[0] + max(sizes[1] - sizes[0], 1) * (iterations + 1)
        return capacities.capacity(key, step, first, last)

    return Room(name, tuple(capacity(n, sizes) if sizes[1:] else None for n, sizes in enumerate(axes)), step)


def _in_room(x: Any, room: Room, is_in_effect: Flag) -> Any:
    if not room.takes(values.boxed(x)):
        return x
    x = values.boxed(x)
    original = selections.whole_of(x)
    varying = {axis: length for axis, length in enumerate(room.lengths) if length is not None}
    x = functools.reduce(selections.packed, varying, x)
    extents, whole = list(selections.extents_of(x)), selections.whole_of(x)
    data, origins = values.as_jax(whole), values.origins_of(whole, *selections.traced_extents(x))
    for axis, length in varying.items():
        count = x.shape[axis]
        error = capacities.overflow((Selection, room.name, axis), room.step, length, count)
        raise_if(logic.both(is_in_effect, count > length), error)
        extents[axis] = selections.within_capacity(values.on_device(count), length, origins)
    data = data[*map(slice, room.lengths)]
    data = jnp.pad(data, [(0, (n or size) - size) for n, size in zip(room.lengths, data.shape, strict=True)])
    copy = Value(data, whole.kind, origins)
    identity = aliases.identity_of(copy)
    identity.join_site = JoinSite(aliases.this_join(room.name))
    aliases.link(identity, aliases.may_be(aliases.identity_of(original)))
    return Selection(copy, extents)
