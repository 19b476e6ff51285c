"""Bounds that hold on every iteration, for the Python ints that a loop carries.

Each trace assumes bounds, and shows how far one iteration can go past them. A small step makes the int a count. A
larger one, as in `total += i`, is allowed for once on each iteration. If the step itself grows, the int can be
anything, and its arithmetic is checked.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from autolax._analysis.intervals import Interval
from autolax._runtime.core.context import tick
from autolax._runtime.heap.abstraction import Leaf
from autolax._runtime.staging import sources
from autolax._runtime.values import bounds, dtypes
from autolax._runtime.values.bounds import SMALL_STEP
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Eager

_UNKNOWN_LENGTH = 2**44
_USUAL_LENGTH = 2**26
"""A count is taken to fit in 32 bits if it would after this many iterations."""


@dataclass
class _Assumed:
    bounds: Interval
    steps: list[int] = field(default_factory=lambda: [0, 0])
    """How far down and how far up an iteration may go. The bounds have room for that on every iteration."""
    is_count: bool = True


class Widening:
    """Called for each Python int of a join, in order, it replaces the bounds in `eager` with those to assume."""

    def __init__(self, length: object) -> None:
        known = bounds.of(length)
        self.length = min(known.high, _UNKNOWN_LENGTH) if known else _UNKNOWN_LENGTH
        self.iterations = self.length * EnclosingLoops.current().iterations
        self.began = tick()
        self._assumed: dict[Hashable, _Assumed] = {}
        self._seen = collections.Counter[str]()
        self._tighter: dict[Hashable, Interval] | None = {}
        """None once they have been assumed."""

    def for_a_join(self) -> Widening:
        self._seen.clear()
        return self

    def __call__(self, name: str, leaves: Sequence[Leaf], eager: Eager) -> None:
        self._seen[name] += 1
        key, reached, first = (name, self._seen[name]), eager.bounds, sources.bounds_of(leaves[0])
        assert reached is not None and first is not None
        if key not in self._assumed:
            # What starts with a large step is more often an index or a remainder than a sum.
            is_counter = max(_steps(first, reached)) <= SMALL_STEP
            self._assumed[key] = _Assumed(first if is_counter else reached)
        assumed = self._assumed[key]
        are_counts = all(x.eager.counted_since is not None or _may_start_a_count(x) for x in leaves)
        self._cover(assumed, reached, are_counts=are_counts)
        if self._tighter is not None:
            self._tighter[key] = reached
        eager.bounds, since = assumed.bounds, leaves[0].eager.counted_since
        is_count = assumed.is_count and are_counts and not assumed.bounds.within(dtypes.INT32)
        eager.counted_since = (self.began if since is None else since) if is_count else None

    def _cover(self, assumed: _Assumed, reached: Interval, *, are_counts: bool) -> None:
        ends = [-assumed.bounds.low, assumed.bounds.high]
        for side, step in enumerate(_steps(assumed.bounds, reached)):
            end, allowed = ends[side], assumed.steps[side]
            if step <= 0:
                continue
            if are_counts and step > SMALL_STEP and abs(end + step - bounds.COUNT.high) <= SMALL_STEP:
                ends[side] = bounds.COUNT.high  # It takes the value of another count.
                continue
            assumed.is_count &= step * min(self.iterations, _USUAL_LENGTH) <= bounds.START_OF_A_COUNT.high
            if step <= allowed:
                continue
            if step <= SMALL_STEP and (are_counts or end <= bounds.COUNT.high // 2):
                ends[side], assumed.steps[side] = max(end, bounds.COUNT.high), SMALL_STEP
            else:
                room = step * self.length if allowed <= SMALL_STEP else 2**64
                ends[side], assumed.steps[side] = max(end, bounds.COUNT.high) + room, step
        assumed.bounds = Interval(-ends[0], ends[1]).intersect(dtypes.INT64)

    def narrow(self) -> bool:
        """Assume no more than the iterations have reached, as for `k = (k + 1) % n`. False if that changes nothing."""
        tighter, self._tighter, changed = self._tighter or {}, None, False
        for key, reached in tighter.items():
            assumed = self._assumed[key]
            kept = [room <= 0 for room in _steps(reached, assumed.bounds)]
            # An end that moves in has no room for steps any more.
            assumed.steps = [step * is_kept for step, is_kept in zip(assumed.steps, kept, strict=True)]
            assumed.bounds = assumed.bounds.intersect(reached)
            changed |= not all(kept)
        return changed


def _steps(inner: Interval, outer: Interval) -> tuple[int, int]:
    return inner.low - outer.low, outer.high - inner.high


def _may_start_a_count(leaf: Leaf) -> bool:
    known = sources.bounds_of(leaf)
    return known is not None and known.within(bounds.START_OF_A_COUNT)
