"""Run a loop in Python while its function is traced, within limits."""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from autolax._errors import ConversionError, current_site
from autolax._runtime.core.context import CallState, here, note
from autolax._runtime.core.nodes import Marker
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import Use
from autolax._runtime.heap import aliases, hooks, opaque
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.heap.snapshots import EnclosingBlock, HeapSnapshot
from autolax._runtime.loops import sequences
from autolax._runtime.loops.carry import UnknownLength
from autolax._runtime.loops.loop_statement import Loop
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import jumps
from autolax._runtime.staging.effects import with_effects
from autolax._runtime.staging.jumps import Exit
from autolax._runtime.values import choices, values

MAX_UNROLLED = 100_000
"""The most iterations that a loop may run in Python while it adds to the traced program."""
MAX_GUARDED = 2_000
"""The most iterations that it may run in Python after one of them may have left it."""
_WARN_AT, _LONG = 1_000, 32
_WARN_AFTER = 2.0
"""Seconds of tracing. Compiling takes some more times as long."""
MAX_PEELED = 8
_HEAVY = 2_000
"""A short loop whose other iterations would make more traced values than this is quicker to stage than to unroll."""
_MOST_STATIC = 20_000
"""A nest of loops with nothing traced in it is compiled if it has more iterations. These take as long as that does."""
_END = object()
_WARNED: dict[Any, Any] = {}


@dataclass(eq=False)
class Unrolled(CallState):
    reasons: dict[Hashable, str] = field(default_factory=dict)
    """Loops that could not be staged, and why, so that they are not tried again and again."""
    heavy: set[object] = field(default_factory=set)
    """Short loops that are staged all the same, since their bodies are large."""
    iterations: int = 1
    """The product of the lengths of the loops that are being unrolled around the running code."""
    static: StaticNest | None = None


@dataclass
class StaticNest:
    """The outermost running loop that could not be staged, among those that have so far traced nothing."""

    loop: object
    work: int
    iterations: int = 0
    """Its own, and those of the loops inside it."""


class Budget:
    """Counts the iterations of a loop that runs in Python, and warns and then refuses when they are too many."""

    def __init__(self, loop: Loop, reason: str) -> None:
        self.loop, self.reason = loop, reason
        self.iterations = self.guarded = 0
        self.patience = time.monotonic() + _WARN_AFTER
        """When to warn that it is slow. Infinite once that has been done."""
        self.failures, self.work = len(Failures.current()), here.scope.root.work

    def spend(self, exit: Exit) -> None:
        loop, failures, work = self.loop, len(Failures.current()), here.scope.root.work
        self.guarded += exit is not None or (loop.is_endless and failures > self.failures)
        self.iterations += work != self.work
        self.failures, self.work = failures, work
        if (static := Unrolled.current().static) and static.work == work:
            static.iterations += 1
            if static.iterations == _MOST_STATIC:
                RetraceHints.current().compile_loop(static.loop)
        is_slow = self.iterations > _LONG and time.monotonic() > self.patience
        if (self.iterations == _WARN_AT or is_slow) and self.patience < math.inf and (site := current_site()):
            self.patience = math.inf
            message = f"autolax is unrolling this loop, which will be slow to compile, because {self.reason}"
            warnings.warn_explicit(message, UserWarning, site.filename, site.line, registry=_WARNED)
        most_guarded = MAX_PEELED if loop.is_endless and loop.refusal else MAX_GUARDED
        if self.iterations > MAX_UNROLLED or self.guarded > most_guarded:
            limit = f"{MAX_UNROLLED:,} iterations"
            if self.guarded:
                limit = f"{MAX_GUARDED:,} iterations after a traced exit"
            raise loop.refusal or ConversionError(
                f"this loop has to be unrolled because {self.reason}, and runs past the limit of {limit}",
                "Loop over a `range` or an array, and keep its state in numbers and arrays of fixed shape.",
            )


def unrolled(
    loop: Loop, iterable: Any, reason: str, exit: Exit = None, length: Any = 0, short: int = 0
) -> Exit:
    """`short` is the length of a loop that could be staged. If that proves heavy, this stops and sets `loop.peeled`."""
    budget = Budget(loop, reason)
    note("unrolled" if length != 0 else "Python", reason)
    limit = choices.MAX_COMBINATIONS if isinstance(loop.refusal, UnknownLength) else MAX_GUARDED
    loop.is_endless = length is None or length > limit
    iterator, nest = iterate(iterable), Unrolled.current()
    outer_iterations, outer_static = nest.iterations, nest.static
    if length and not (outer_static and outer_static.work == budget.work):
        nest.static = StaticNest(loop.key, budget.work)
    if length == 0 and (type(iterable) is range or values.has_axes(iterable)):
        nest.iterations *= max(len(iterable), 1)
    try:
        for count in itertools.count(1):
            if jumps.running(exit) is False:
                break
            if exit is not None and type(iterable) is sequences.Rows:
                return _rest_of_rows(loop, iterable, exit, budget)
            item = next(iterator, _END) if exit is None else _advance_in_doubt(iterator)
            if item is _END:
                break
            if isinstance(item, Marker):
                raise item._refusal(Use.SEQUENCE)
            exit = loop.iteration(item) if exit is None else loop.after(exit, loop.iteration, item)
            if (left := short - count) > 1 and left * (here.scope.root.work - budget.work) > _HEAVY:
                loop.peeled, loop.is_endless = count, False
                nest.heavy.add(loop.key)
                break
            budget.spend(exit)
    finally:
        nest.iterations, nest.static = outer_iterations, outer_static
    return exit


def _rest_of_rows(loop: Loop, rows: sequences.Rows, exit: Exit, budget: Budget) -> Exit:
    """Each item is made only on the paths that get to it."""
    source = rows.source.after(rows.position)
    sequences.hand_over(rows)
    for iteration in itertools.count() if source.length is None else range(source.length):
        if jumps.running(exit) is False:
            break
        exit = loop.after(exit, loop.iteration_of, source, iteration)
        budget.spend(exit)
    return exit


def _advance_in_doubt(iterator: Iterator[Any]) -> Any:
    """The next item, for a loop that may already have been left. That must change nothing else."""
    block, heap = EnclosingBlock.current(), hooks.snapshot_for(iterator)
    iterators = [
        obj for obj in heap.seen.values() if opaque.has_hidden_state(obj) and isinstance(obj, Iterator)
    ]
    for obj in iterators:
        aliases.identity_of(obj).refusal = None
    outer = block.heap
    # With this as the heap snapshot, a draw from a random generator is refused.
    block.heap = HeapSnapshot(*(obj for obj in heap.seen.values() if isinstance(obj, opaque.GENERATORS)))
    try:
        item, had_effects = with_effects(lambda: next(iterator, _END), heap)
    except Exception as error:
        raise _cannot_advance() from error
    finally:
        block.heap = outer
    if had_effects:
        raise _cannot_advance()
    for obj in iterators:
        sequences.hand_over(obj)
    return item


def _cannot_advance() -> ConversionError:
    return ConversionError(
        "this loop may be left on a traced condition, and its iterator has effects when it is advanced",
        "Make a `list` or an array of the items first, and loop over that.",
    )
