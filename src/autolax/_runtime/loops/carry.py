"""Trace the body of a loop until what it carries has stable types.

The first trace starts from the real values, so what no iteration changes stays static. Each later one starts
from the join of the entry and of all the results so far.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError, quoted
from autolax._lower import types
from autolax._lower.edit import prints
from autolax._runtime.core import capacities
from autolax._runtime.core.context import Scope, Unroll, here
from autolax._runtime.core.stand_in import UNBOUND, Flag, Indexed
from autolax._runtime.heap import abstraction, aliases, hooks
from autolax._runtime.heap.abstraction import AbstractValue, Keep, Leaf, Node
from autolax._runtime.heap.lifetimes import TryBlocks
from autolax._runtime.heap.snapshots import EnclosingBlock, HeapSnapshot
from autolax._runtime.loops import growth, host_program, nests, resizing, sequences
from autolax._runtime.loops.loop_statement import HeaderTest, Loop, Peel, header_test_of
from autolax._runtime.loops.nests import LastCarries
from autolax._runtime.loops.resized_arrays import MAX_SHAPES
from autolax._runtime.loops.widening import Widening
from autolax._runtime.ops import containers, packing, ranges, text
from autolax._runtime.staging import joins, jumps, lanes, sources, tracing
from autolax._runtime.staging.emission import Omissions
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.visits import Visits, key_of_visit
from autolax._runtime.values import bounds, choices, dtypes, exact, logic, markers, values
from autolax._runtime.values.choices import Conflict
from autolax._runtime.values.exact import EnclosingLoops, Exact
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.logic import PathCondition
from autolax._runtime.values.values import Kind, Value

MAX_TRACES = 48
MAX_NESTING = 6
"""Choices that lie deeper in one another come from a value that each iteration wraps again, as in `text += digit`."""
LONGEST_EXACT_WITH_EXIT = 100_000
MOST_HOST_FLOATS = 10_000
"""In a loop or a nest of more iterations than this, Python floats are left to the device."""
_TESTS_ON_DEVICE = "testing on the device what follows from the index of a loop"


class UnknownLength(ConversionError):
    """Unrolling can help only a short loop: each iteration adds an alternative."""


def source_of(flag: AbstractValue) -> Any:
    return values.data_of(abstraction.held_by(flag))


class Carry:
    """Finds the carry of a `for` over `source`, or of a `while` whose test has just given `go`."""

    def __init__(
        self,
        loop: Loop,
        source: Indexed | None,
        go: Flag,
        *,
        may_be_exact: bool = True,
        may_move_floats: bool = True,
        may_stack: bool = True,
    ) -> None:
        self.loop, self.source, self.go, self.scope = loop, source, go, here.scope
        self.length: Any = None if source is None else source.length
        self.heap = hooks.snapshot_for(loop, source)
        is_static = go is True and not loop.is_endless if source is None else ranges.is_static(self.length)
        is_short = type(self.length) is int and self.length <= LONGEST_EXACT_WITH_EXIT
        self.is_exact = may_be_exact and is_static and (is_short or not loop.options.stage)
        """Whether the host knows the iterations, so that Python numbers can stay exact."""
        self.has_dynamic_length = type(self.length) is Value
        self.widening = Widening(self.length)
        lengths = (self.length, *(axis.length for axis in exact.enclosing_axes()))
        is_long = math.prod(known.high for known in map(exact.bounds_of, lengths) if known) > MOST_HOST_FLOATS
        self._may_move_floats = may_move_floats and self.heap.reaches_arrays
        self.moves_floats = self.is_exact and self._may_move_floats and is_long
        self.axis: exact.Axis | None = None
        self.counters, self.lists = host_program.Counters(), growth.Lists(self.heap)
        self.mask = lanes.active_lanes()
        self.origins = values.origins_of(go, self.length)
        self.go_type = sources.flag_type((), (go, self.length, self.mask))
        self.paths = [Path()]
        self.may_jump = self.ends_on_device = self.stops_on_failure = self._again = False
        self.may_stack, self._unlike = may_stack, list[str]()
        self._copies: list[Identity] = []
        """Those of the arrays and objects that the last trace started with."""
        self.header = HeaderTest()
        self._spared: Unroll | None = None
        """What the loop around this `while` would have been unrolled for."""
        self._key = key_of_visit()

    @property
    def runs_at_least_once(self) -> bool:
        return self.go is True and (self.length is None or type(self.length) is int)

    def join_of(
        self,
        paths: list[Path],
        on_host: bool,
        solved: Iterator[Any] | None = None,
        widen: Widening | None = None,
    ) -> joins.Join:
        """The join of what `paths` change. With `on_host`, Python numbers stay there."""
        # This stands for the conditions that end the loop, whose origins and devices everything carried shares.
        witness = types.filler(self.go_type) if types.varying(self.go_type) else np.ones((), bool)
        join = joins.Join(
            paths,
            self.heap,
            chosen_by=[Value(witness, Kind.PYTHON, self.origins)],
            keep_on_host=(bool, int) if on_host and self.moves_floats else values.NUMBERS * on_host,
            widen=widen,
            static_loop=self.loop.key if self._can_unroll else None,
            solved=solved,
        )
        join.join_changes()
        return join

    def converge(self) -> tuple[joins.Join, Path]:
        """The carry, and the trace of an iteration that maps it to itself."""
        hints = LastCarries.current()
        try:
            self.paths += nests.widened(hints.get(self._key, {}), self.heap, self.loop)
            join, path = self._iterate()
            has_moved = containers.Moves.current().count > self.loop.moves
            if self._spared and _may_differ_from_python(path):
                raise self._spared
            if has_moved and self._is_better_on_the_host(path):
                raise Unroll("it works on Python numbers that no argument decides")
            hints[self._key] = {c.name: c for c in join.phis if not c.on_host and c.otherwise is None}
            return join, path
        finally:
            if not EnclosingLoops.current().exist:
                hints.clear()

    def _is_better_on_the_host(self, path: Path) -> bool:
        """Whether the static values that it moved to the device gain nothing there, or may go wrong."""
        traces_nothing = EnclosingLoops.current().axis is None and not any(
            x.origins for x in _leaves_of(path)
        )
        return self.is_exact and (traces_nothing or _may_differ_from_python(path))

    def _iterate(self) -> tuple[joins.Join, Path]:
        notes = [] if self.scope.root.notes is None else self.scope.root.notes
        start = len(notes)
        self._carried = self._join()
        infers_types = len(self.paths) == 1
        for _ in range(MAX_TRACES):
            self._again, signature = False, self._carried.signature
            del notes[start:]
            try:
                path = self._trace(infers_types)
            except markers.ReadsBack as signal:
                self.lists.read_back(signal, can_grow=self._lists_can_grow, can_peel=self.source is not None)
                del self.paths[1:]
                self._carried = self._join()
                continue
            infers_types = False
            self.lists.check_markers_stay(path)
            self._examine(path)
            self._stop_carrying_unreadable(path)
            self.paths.append(self._for_the_next_iteration(path))
            self._carried = self._join()
            if self._carried.signature != signature or self._again:
                continue
            if not self.counters.confirm(self._carried.phis):
                continue
            if path.failures and self.widening.narrow():
                pass  # Tighter bounds may rule some of them out.
            elif self.is_exact and self.length is None:
                self._count_iterations()
            else:
                self.lists.check_aliases(self._copies, self._carried)
                if self.is_exact and self.runs_at_least_once and not self.may_jump:
                    _check_no_host_choice(path)
                return self._carried, path
            self._carried = self._join()
        raise _never_settles(max(self._carried.conflicts, key=lambda each: each[0], default=(0, None))[1])

    def _join(self) -> joins.Join:
        join = self.join_of(self.paths, self.is_exact, widen=self.widening.for_a_join())
        join.finish()
        if type(self.length) is int and any(map(self._is_promoted, join.phis)):
            raise Peel
        for families, conflict, first_differs in join.conflicts:
            if first_differs and self.source is not None and type(self.length) is int:
                raise Peel
            if families > MAX_SHAPES and self._unlike:
                raise UnknownLength(*packing.unlike(quoted(self._unlike[0])).args)
            if families > MAX_SHAPES or join.deepest > MAX_NESTING:
                raise _never_settles(conflict)
        return join

    def _is_promoted(self, phi: sources.Phi) -> bool:
        """Whether the body could tell that this carry has a wider dtype than in the eager run's first iteration."""
        dtype, has_prints = phi.type.dtype, any(path.has_effects for path in self.paths)
        return not phi.on_host and any(
            leaf.kind is not Kind.PYTHON
            or dtypes.is_narrow(dtype)
            or (has_prints and dtypes.python_type(leaf.type.dtype) is not dtypes.python_type(dtype))
            for case, leaf in zip(phi.cases, phi.leaves, strict=False)
            if not self.paths[case.path].is_partial and leaf.type.dtype != dtype
        )

    @property
    def _can_unroll(self) -> bool:
        return self.go is True and type(self.length) is int

    @property
    def _lists_can_grow(self) -> bool:
        return self.may_stack and (self._can_unroll or (self.is_exact and self.length is None))

    @property
    def _iterations(self) -> Interval:
        """The range of the number of iterations. A `while` has no index, unless it is a counted loop."""
        if self.source is None or jax.export.is_symbolic_dim(self.length):
            return bounds.of(self.length) or Interval(0, dtypes.INT32.high)
        return Interval(0, min((bounds.of(self.length) or bounds.COUNT).high, bounds.COUNT.high))

    @property
    def iteration_type(self) -> Any:
        axes = frozenset() if self.is_scan else types.varying(self.go_type)
        return types.with_varying(values.type_of(0).update(dtype=dtypes.int_dtype(self._iterations)), axes)

    @property
    def is_scan(self) -> bool:
        has_length = self.length is not None and not self.has_dynamic_length
        return has_length and not self.may_jump and not self.stops_on_failure

    def _scope_of_iteration(self) -> Scope:
        block = replace(EnclosingBlock.current(), heap=self.heap, iteration_heap=self.heap)
        outer = EnclosingLoops.current()
        loops = replace(outer, exist=True, is_static=outer.is_static and self.is_exact)
        loops = replace(loops, began=self.widening.began, iterations=self.widening.iterations)
        if self.moves_floats:
            loops = replace(loops, floats_on_host=False)
        if self.is_exact:
            self.axis = exact.Axis(self.scope.depth + 1, values.data_of(self.length), outer.guard_data)
            block.loop_heap = self.heap
            # A step on outer indices alone is made in the outer loop, but must not be if there is no iteration.
            entered = logic.both(outer.guard, self.length > 0) if self.has_dynamic_length else True
            loops = replace(loops, axis=self.axis, guard=outer.guard if type(entered) is bool else entered)
        return self.scope.inner(block, loops, PathCondition.current().narrowed(None), Visits(self._key))

    def _trace(self, infers_types: bool) -> Path:
        inner = self._scope_of_iteration()
        inner.infers_types |= infers_types
        more: list[Flag] = []

        def body(go: jax.Array, iteration: jax.Array, *carried: Any) -> jumps.Exit:
            # Its values are about to hold tracers, so nothing outside this trace may keep it.
            join = vars(self).pop("_carried")
            self._copies = [copy.identity for copy in join.copies]
            condition = PathCondition.current()
            condition.flag, condition.implies_parent = Value(go, Kind.PYTHON), True
            index, on_host = Value(iteration, Kind.PYTHON, self.origins), {}
            most = self._iterations.high
            index.eager.bounds = Interval(0, max(most - 1, 0))
            index.eager.counted_since = None if dtypes.fits(most, np.int32) else self.widening.began
            if self.axis is not None:
                self.axis.iteration_on_device, index = iteration, Value(self.axis.iteration, Kind.PYTHON)
                on_host = self.counters.enter(join.phis, self.axis, index)
            on_device = iter(carried)
            join.fill(on_host[phi] if phi.on_host else next(on_device) for phi in join.phis)
            self.lists.hide(index)
            if self.source is not None:
                return self.loop.iteration_of(self.source, index)
            if not self.is_exact:
                self.header = header_test_of(self.loop, (phi.value for phi in join.phis))
                bounds.assume_limits(self.header.flag)
            exit, flag = self.loop.test_after(self.loop.iteration())
            more.append(flag)
            return exit

        def extra() -> tuple[Flag, list[Any], Flag]:
            known = bounds.of(self.length)
            most = self.loop.options.max_steps or (
                known.high if known and known.high < capacities.LOOSE_BOUND else 0
            )
            is_short = self._can_unroll and self.length <= choices.MAX_COMBINATIONS
            self._settle_arrays(most, is_short)
            self._unlike = resizing.settle(self.heap, most, can_stack=self._lists_can_grow, is_short=is_short)
            rows, guessed_wrong = self.lists.take() if self._lists_can_grow else ([], False)
            self._again |= guessed_wrong
            if self.axis is not None:
                self.axis.iteration_on_device = None
            header, self.header = self.header.flag, self.header._replace(flag=True)
            return more.pop() if more else self.source is not None, rows, header

        carried = [phi.type for phi in self._carried.phis if not phi.on_host]
        inputs, omissions = [self.go_type, self.iteration_type, *carried], Omissions.current().count
        path = tracing.trace(body, inner, self.loop.variables, inputs, extra)
        if infers_types and not self.scope.is_inferring_types and Omissions.current().count > omissions:
            self._again = True
        # Whether a `while` goes on, what the iteration added to lists, and the loop-header test.
        go_on, rows, header = path.extra.children
        self.more, self.header_flag, self.rows = source_of(go_on), source_of(header), rows.children
        return path

    def _settle_arrays(self, iterations: int, is_short: bool) -> None:
        variables, can_unroll = self.loop.variables, self._lists_can_grow or self._can_unroll
        carried = set(variables.cells if variables.live is None else variables.live) - self.loop.only_after
        apart = [cell for name, cell in variables.cells.items() if name not in carried]
        arrays = self.loop.shapes.settle(
            self.heap, iterations, can_unroll=can_unroll, is_short=is_short, apart=apart
        )
        if arrays:
            raise resizing.Repack([], arrays=arrays)

    def _examine(self, path: Path) -> None:
        """Act on what one trace has shown about how the loop ends."""
        more, before = self.more, (self.is_scan, self.go_type)
        jumped = [source_of(flag) for flag, _ in getattr(path.result, "options", ())]
        raised = [source_of(flag) for flag, _, _ in path.failures]
        self.ends_on_device = not all(map(sources.is_host, jumped))
        has_no_exit = self.loop.is_endless and not jumps.can_leave(self.loop.body.__code__)
        if self.length is None and more is True and (TryBlocks.current().catching or has_no_exit):
            # An exception may be the only way out.
            self.ends_on_device |= not all(map(sources.is_host, raised))
        lists = [each.snapshot.obj for each in self.lists.growing.values()]
        is_seen = any(getattr(error, "cls", None) is not ConversionError for _, error, _ in path.failures)
        has_effects = bool(path.failures) and path.jaxpr.effects != prints(path.jaxpr.effects)
        is_watched = is_seen and _are_watched(path.changed.values())
        self.stops_on_failure = has_effects or is_watched
        ends_on_host = not self.ends_on_device and sources.is_host(more)
        self.loop.may_break = self.may_jump = any(jumps.kinds_in(path.result))
        is_left = jumps.kinds_in(path.result) != [None] or more is False
        if ends_on_host and self.go is not True and self.go.is_host:
            self._test_on_device(
                Unroll("it holds a `while` whose test depends on its index", self.go.data.axis)
            )
        could_run_in_python = self.go is True and (self.length is None or ranges.is_static(self.length))
        if self.length is None and not self.is_exact and any(isinstance(x, Exact) for x in (*jumped, more)):
            could_run_in_python = False  # An outer loop's index decides, so Python would never see it end.
        if ends_on_host and could_run_in_python and (is_left or (self.length is None and not self.is_exact)):
            raise Unroll("the host decides when it is left")
        # The host must not work through a great many iterations that never run.
        is_long = type(self.length) is int and self.length > LONGEST_EXACT_WITH_EXIT
        if self.is_exact and (not sources.is_host(more) or (self.ends_on_device and is_long)):
            self._give_up_exactness()
        if lists and (is_left or (is_seen and _are_watched(lists)) or not sources.is_host(more)):
            raise resizing.Repack([])
        self.go_type = types.join([self.go_type, *map(path.type_of, [*jumped, more, *raised])], bool, False)
        for each in abstraction.walk(path.extra) + abstraction.walk(path.result):
            if type(each) is Leaf and each.type.dtype == bool:
                self.origins |= each.origins
        self._again |= bool(types.varying(self.go_type)) and before != (self.is_scan, self.go_type)

    def _stop_carrying_unreadable(self, path: Path) -> None:
        """An old object that one iteration makes unreadable is so at the start of the next."""
        heap, invalidated = self.heap, (identity for identity, _ in path.invalidated)
        old = {i for i in invalidated if (i.born < heap.start if i.obj is None else heap.is_old(i.obj))}
        self._again |= not old <= {identity for earlier in self.paths for identity, _ in earlier.invalidated}
        for earlier in self.paths if old else ():
            for key, obj in list(earlier.changed.items()):
                if aliases.known_identity(obj) in old and key not in path.changed:
                    del earlier.changed[key]

    def _test_on_device(self, signal: Unroll) -> None:
        """Raise `signal`, unless it would unroll a long loop around this `while`, and the device can run the test."""
        is_long = (
            signal.axis is not None
            and signal.axis.depth <= self.scope.depth
            and EnclosingLoops.current().are_long
        )
        if self._spared or not (is_long and containers.Moves.tries(_TESTS_ON_DEVICE)):
            raise signal
        self._spared, self._again = signal, True

    def _give_up_exactness(self) -> None:
        self.is_exact, self.axis, self._again = False, None, True

    def _for_the_next_iteration(self, path: Path) -> Path:
        """The path as the next iteration sees it: it has not jumped, and some variables are of no use to it."""
        cells = self.loop.variables.cells
        unread = {id(cells[name]) for name in self.loop.only_after if name in cells}
        changed = {key: obj for key, obj in path.changed.items() if key not in unread}
        contents = {key: value for key, value in path.contents.items() if key not in unread}
        for key, static in path.narrowed.items():
            if key in contents and None in static:
                contents[key] = nests.holding(Keep(static[None]))
        return replace(path, changed=changed, contents=contents)

    def _count_iterations(self) -> None:
        """Run a `while` with a static test on the host, after which it is a counted loop."""
        assert self.axis is not None
        self.axis.more = self.more
        try:
            if not isinstance(self.axis.more, Exact):
                raise Unroll("its test never changes")
            if self.may_jump or not host_program.count_by_formula(self.axis):
                host_program.finish(self.axis, [])
        except (Unroll, host_program.TooLong) as signal:
            if isinstance(signal, Unroll) and not self.ends_on_device:
                self._test_on_device(signal)
            self._give_up_exactness()
        else:
            if self.axis.length <= sequences.SHORT and not self.loop.options.stage:
                raise Unroll("it is short")
            self.length = self.axis.length
            is_long = self.length > MOST_HOST_FLOATS
            self.moves_floats |= self._may_move_floats and is_long and not _needs_a_float(self.axis.more)


def may_be_refused(path: Path) -> bool:
    """Whether the call may be refused for good as it runs, for an int that Python would keep exact past 64 bits."""
    has_checks = any(getattr(error, "cls", None) is ConversionError for _, error, _ in path.failures)
    return has_checks and not capacities.may_risk_ints()


def _needs_a_float(step: object) -> bool:
    if not isinstance(step, Exact):
        return False
    return np.asarray(step.example).dtype.kind in "fc" or any(map(_needs_a_float, step.args))


def _are_watched(objects: Collection[object]) -> bool:
    """Whether a handler or the caller sees one of these after a failure, so that no later iteration may run."""
    blocks = TryBlocks.current()
    if blocks.clauses:
        return True
    # What the arguments, a `with` or a `finally` lead to may have been made since they began.
    heaps = [HeapSnapshot(*each.seen.values()) for each in blocks.observers]
    if blocks.catching:
        return any(heap.is_old(obj) for heap in heaps for obj in objects)
    return any(id(obj) in heap.seen or id(obj) in heap.reached for heap in heaps for obj in objects)


def _check_no_host_choice(path: Path) -> None:
    """A string or a choice that depends only on the index would come out of the loop as if it were traced."""
    for value in (each for contents in path.contents.values() for each in abstraction.walk(contents)):
        is_text, options = type(value) is Node and value.cls is text.Text, getattr(value, "options", ())
        deciders = abstraction.walk(value) if is_text else [flag for flag, _ in options]
        leaves = [each for each in deciders if type(each) is Leaf]
        may_be_unbound = any(getattr(option, "obj", None) is UNBOUND for _, option in options)
        if leaves and all(sources.is_host(leaf.source) for leaf in leaves) and not may_be_unbound:
            raise Unroll("it keeps something other than a number that depends on its index")


def _leaves_of(path: Path) -> list[Leaf]:
    left = (path.result, path.extra, *path.contents.values())
    return [each for value in left for each in abstraction.walk(value) if type(each) is Leaf]


def _may_differ_from_python(path: Path) -> bool:
    """Whether a value that depends on no argument is on the device, and may be widened there or outgrow 64 bits."""
    static = [x for x in _leaves_of(path) if not x.origins and not sources.is_host(x.source)]
    is_mixed = any(x.kind is Kind.PYTHON and not x.type.shape and x.eager.is_mixed for x in static)
    may_grow = any(x.type.shape or (x.kind is Kind.PYTHON and dtypes.is_signed(x.type.dtype)) for x in static)
    return is_mixed or (may_grow and may_be_refused(path))


def _never_settles(conflict: Conflict | None) -> ConversionError:
    change = "a variable changes its type"
    if conflict:
        name, before, after = quoted(conflict.name), conflict.first, conflict.second
        change = f"{name} is {before} before an iteration and {after} after it"
    return ConversionError(
        f"{change}, and keeps changing",
        "The number of iterations is traced, so what the loop carries needs one shape and structure. Append the "
        "pieces to a list, and join them after the loop with `np.concatenate` or `''.join`. Or allocate an array of the "
        "largest size before the loop, and store into it: `out[i] = value`.",
    )
