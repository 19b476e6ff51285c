"""Emit a loop whose carry has reached its fixed point as a `lax` loop, and put its results in place."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.typing import ArrayLike

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError, current_site
from autolax._lower import counted_loop, types, while_loop, wide_call
from autolax._optimize.cost import may_not_end
from autolax._runtime.core import capacities, transcription, width
from autolax._runtime.core.context import Unroll, because, here, note
from autolax._runtime.core.nodes import ObjectSnapshot
from autolax._runtime.core.retrace import STATIC_LOOPS, InvalidatedRead, RetraceHints
from autolax._runtime.core.stand_in import Flag, Indexed
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import AbstractValue, Either, Keep, Leaf, Output
from autolax._runtime.loops import host_program, nests, resizing
from autolax._runtime.loops.carry import MAX_TRACES, Carry, may_be_refused, source_of
from autolax._runtime.loops.first_failure import FirstFailure
from autolax._runtime.loops.loop_statement import Loop, Peel
from autolax._runtime.loops.nests import Places
from autolax._runtime.ops import grids, packing, pooled_records, pools
from autolax._runtime.ops.containers import Moves
from autolax._runtime.staging import effects, emission, joins, jumps, sources, tracing
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.sources import Phi
from autolax._runtime.values import choices, dtypes, exact, logic, markers, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Eager, Kind, Value
from autolax._tracing import jaxpr_and_tree

Arrays = list[Any]
#: From `go`, the index and the state to what `_Lowering._iteration` gives.
Iteration = Callable[[Any, Any, Arrays], Any]
#: What a loop may raise, and its exit.
Outcome = tuple[list[Any], jumps.Exit]
_LIKELY_INNER_ITERATIONS = 400
_WIDEST_ON_HOST = 8
"""The most numbers for one iteration to append, if the host's program is to be faster than running the loop."""


def stage(loop: Loop, source: Indexed | None, go: Flag = True) -> jumps.Exit:
    """Stage a `for` over `source`, or a `while` whose test has just given `go`."""
    effects.stop_deferring()
    loop.moves = Moves.current().count
    return tracing.conclude(*grids.with_flat_grids(lambda: _stage_with_lists(loop, source, go)))


def _stage_with_lists(loop: Loop, source: Indexed | None, go: Flag) -> Outcome:
    try:
        return _stage_with_buffers(loop, source, go, None)
    except Unroll as signal:
        is_wanted = type(signal) is markers.CannotStack and _is_worth_a_buffer(source)
        if not (is_wanted and packing.is_allowed(has_fallback=True)):
            raise
        return _stage_with_buffers(loop, source, go, signal)


def _is_worth_a_buffer(source: Indexed | None) -> bool:
    """Whether a loop that could be unrolled may be too long for that. A `while` does not tell how much room it needs."""
    if source is None:
        return capacities.of_the_call() is not None
    length = source.length if type(source.length) is int else 0
    return pools.are_in_use() or length * EnclosingLoops.current().iterations > choices.MAX_COMBINATIONS


def _stage_with_buffers(loop: Loop, source: Indexed | None, go: Flag, failed: Unroll | None) -> Outcome:
    """`failed` says why the lists that it adds to cannot be its outputs. Those of static items then stay static."""
    unpacked, may_stack = list[ObjectSnapshot](), failed is None
    moved = dict(values.Moved.current())
    try:
        for _ in range(MAX_TRACES):
            try:
                return _stage(functools.partial(Carry, loop, source, go, may_stack=may_stack), source)
            except resizing.Repack as signal:
                is_worth_it = signal.arrays or (signal.has_traced_items and (source or signal.is_exact))
                if failed and not (unpacked or is_worth_it):
                    raise failed from None
                may_stack &= signal.names_any
                unpacked += resizing.pack(signal)
        raise packing.unlike("what this loop adds to")
    except (Unroll, ConversionError, Peel):
        for snapshot in reversed(unpacked):
            snapshot.handler.fill(snapshot.obj, snapshot.aux, snapshot.children)
        pooled_records.move_back(moved)
        raise


def _stage(new_carry: Callable[..., Carry], source: Indexed | None) -> Outcome:
    carry, places, hints = new_carry(), nests.places(source), RetraceHints.current()
    if carry.loop.key in (hints.compiled or ()) and hints.tries(STATIC_LOOPS):
        return _stage_static(new_carry(may_be_exact=False))
    try:
        try:
            return _Lowering(carry, *carry.converge(), places).run()
        except (Unroll, ConversionError) as error:
            # The host has to know some float, as one that decides whether a list grows.
            if not carry.moves_floats or isinstance(error, InvalidatedRead):
                raise
        carry = new_carry(may_move_floats=False)
        return _Lowering(carry, *carry.converge(), places).run()
    except host_program.TooLong:
        carry = new_carry(may_be_exact=False)
        return _Lowering(carry, *carry.converge()).run()


def _stage_static(carry: Carry) -> Outcome:
    """Stage a loop that has nothing traced in it, unless some number would then differ from Python's."""
    widening = Moves.current().widening
    carried, path = carry.converge()
    kinds = ({(x.kind, dtypes.python_type(x.type.dtype)) for x in phi.leaves} for phi in carried.phis)
    leaves = (x for value in path.contents.values() for x in abstraction.walk(value) if type(x) is Leaf)
    is_mixed = any(len(each) > 1 for each in kinds) or any(x.eager.is_mixed for x in leaves)
    if is_mixed or Moves.current().widening > widening or may_be_refused(path):
        raise Unroll("nothing in it is traced")
    return _Lowering(carry, carried, path).run()


class _Lowering:
    """Emits one loop. Its `state` is the carry, followed by what only the code after the loop reads.

    The values that the loop runs on are those of `state`, and then those of `failure`.
    """

    def __init__(self, carry: Carry, carried: joins.Join, path: Path, places: Places | None = None) -> None:
        self.carry, self.path, self.places = carry, path, places
        last, sure = len(carried.paths) - 1, carry.runs_at_least_once
        self._join_final()
        self.state = [(phi, last) for phi in carried.phis if not phi.on_host]
        self.inputs = len(self.state)
        shared = {_key(phi, last, sure): n for n, (phi, _) in enumerate(self.state)}
        self.position: dict[Phi, int] = {}
        for phi in self.final.phis:
            if not phi.on_host and phi not in self.of_failures:
                n = shared.get(_key(phi, 1, sure))
                self.position[phi] = len(self.state) if n is None else n
                self.state += [(phi, 1)] if n is None else []
        self.types = [phi.type for phi, _ in self.state] + self.failure.types
        self.rows = list(map(source_of, carry.rows))
        is_void = carry.may_jump or any(cell in path.changed for cell in carry.header.fixed)
        self.tested = [carry.header_flag] if type(carry.header_flag) is Output and not is_void else []
        """The test of a `while` as an iteration finds it, if no jump ends the loop."""

    def _join_final(self, solved: Iterator[Any] | None = None) -> None:
        """The state after the loop: that after the last iteration, or that before it if there may be no iteration."""
        carry, sure = self.carry, self.carry.runs_at_least_once
        entry = Path(is_partial=sure, result=abstraction.NOTHING if sure else Keep(None))
        on_host = carry.is_exact and not carry.may_jump and not carry.stops_on_failure
        self.final = carry.join_of([entry, self.path], on_host, solved)
        self.final.keep_on_host = ()
        exit = self.path.result
        only_a_jump_ends_it = carry.length is None and carry.more is True
        if only_a_jump_ends_it and type(exit) is Either:
            exit = replace(exit, options=[each for each in exit.options if jumps.kinds_in(each[1]) != [None]])
        elif only_a_jump_ends_it and jumps.kinds_in(exit) == [None]:
            exit = abstraction.NOTHING
        exit = exit if carry.loop.orelse else _without_breaks(exit)
        self.exit = self.final.join_paths([entry.result, exit], "the result")
        count = len(self.final.phis)
        self.raised = self.final.join_failures()
        self.of_failures = self.final.phis[count:]
        self.failure = FirstFailure(self.of_failures, self.raised)
        self.final.finish()

    def _iteration(self, go: jax.Array, iteration: jax.Array, state: Arrays) -> tuple[Any, Arrays, Arrays]:
        """Whether to go on, the next state and the rows."""
        path, axis = self.path, self.carry.axis
        if axis is not None:
            axis.iteration_on_device = iteration
        outputs = path.replay(go, iteration, *state[: self.inputs])

        def fetch(flag: AbstractValue) -> Any:
            return sources.fetch(source_of(flag), outputs)

        options = getattr(path.result, "options", None) or [(Keep(True), path.result)]
        running = _any([fetch(flag) for flag, jump in options if type(jump) is Keep and jump.obj is None])
        more = True if self.carry.length is not None else sources.fetch(self.carry.more, outputs)
        following = [phi.on_path(n, outputs) for phi, n in self.state] + self.failure.packed(outputs)
        on_device = (row for row in self.rows + self.tested if not sources.is_host(row))
        rows = [jnp.asarray(sources.fetch(row, outputs)) for row in on_device]
        if axis is not None:
            axis.iteration_on_device = None
        return _all([running, more, self._is_healthy(following)]), following, rows

    def _is_healthy(self, state: Arrays) -> Any:
        return state[len(self.state)] == 0 if self.failure.types else True

    def run(self) -> Outcome:
        carry, max_steps = self.carry, self.carry.loop.options.max_steps
        # Tracing it here asks for every table, and the host must know them all before it runs.
        traced, tree = jaxpr_and_tree(self._iteration, carry.go_type, carry.iteration_type, self.types)
        gives_only_state = not traced.effects and all(map(sources.is_host, self.rows))
        is_traced = bool(self.types) or not gives_only_state
        is_needed = is_traced or EnclosingLoops.current().axis
        on_host, host_rows = self._run_on_host() if is_needed else self._run_untraced()

        state, device_rows, became = Arrays(), Arrays(), "Python"
        too_long: Flag = False
        if self.types and gives_only_state and here.scope.is_inferring_types and max_steps is None:
            state = emission.placeholders(self.types)
        elif is_traced:
            state, device_rows, became, too_long = width.enclosed(self._emit, traced, tree)
            too_long = too_long if too_long is False else Value(too_long, Kind.PYTHON)
        failed = self.failure.unpacked(state[len(self.state) :])
        data = [*(state[n] for n in self.position.values()), *map(failed.get, self.of_failures)]
        if on_host:
            # What the host computed goes back in as plain numbers.
            self._join_final(iter(on_host))
        self.final.fill(data)
        stacked = iter(device_rows), iter(host_rows)
        origins = carry.origins.union(*(getattr(f, "origins", ()) for f in abstraction.walk(self.path.extra)))
        rows = zip(self.rows, map(_kind_of, carry.rows), strict=True)
        columns = [Value(next(stacked[sources.is_host(row)]), kind, origins) for row, kind in rows]
        for column, row in zip(columns, carry.rows, strict=True):
            if type(row) is Leaf and row.kind is Kind.PYTHON and not column.is_host:
                column.eager = Eager(sources.bounds_of(row), row.eager.counted_since)
            column.eager.is_extended_int = type(row) is Leaf and row.eager.is_extended_int
        carry.lists.extend(columns, carry.length, self.final)
        self._note(became)
        limit = RuntimeError(f"the loop ran past max_steps={max_steps}")
        return [*self.raised, (too_long, limit, current_site())], self.exit

    def _run_on_host(self) -> tuple[Arrays, Arrays]:
        """The last values of the phis that are on the host, and the columns that it computes."""
        carry, axis = self.carry, self.carry.axis
        rows = [(row, True) for row in self.rows if sources.is_host(row)]
        if axis is None:
            return [], [host_program.repeated(row, carry.length) for row, _ in rows]
        found = [carry.counters.last_value(phi, axis, carry.length) for phi in self.final.phis if phi.on_host]
        pending = [(value, False) for value, is_final in found if not is_final]
        results = iter(host_program.finish(axis, pending + rows))
        return [value if is_final else next(results) for value, is_final in found], list(results)

    def _run_untraced(self) -> tuple[Arrays, Arrays]:
        """The host's program is the faster way, but it has a limit and copies an array at each store."""
        with contextlib.suppress(host_program.TooLong):
            if not any(phi.type.shape for phi in self.final.phis) and len(self.rows) <= _WIDEST_ON_HOST:
                return self._run_on_host()
        raise Unroll("nothing in it is traced")

    def _emit(self, traced: Any, tree: Any) -> tuple[Arrays, Arrays, str, Flag]:
        """The last state, the stacked rows, what the loop became, and whether it ran past `max_steps`."""
        carry, users = self.carry, width.users_x64()
        state = [phi.on_path(0, ()) for phi, _ in self.state] + list(map(types.filler, self.failure.types))
        state = effects.after_the_last_read(state)
        go = values.on_device(carry.mask if carry.is_scan else logic.both(carry.mask, carry.go))
        is_huge = type(carry.length) is int and not dtypes.fits(carry.length)
        length = None if is_huge else values.on_device(carry.length)
        is_wide = users or wide_call.is_wide(traced.jaxpr)
        if is_wide and not users and not carry.is_scan:
            # The rules of a `while` keep their own copy of the body, which `wide_call` cannot reach.
            traced = wide_call.with_narrow_rules(traced)
        self.needs_mask = bool(traced.effects) or may_not_end(traced.jaxpr)
        """Whether an iteration after a failure could be noticed, other than by what it gives."""

        def iteration(go: ArrayLike, index: ArrayLike, state: Arrays) -> Any:
            inputs = types.cast(go, carry.go_type), types.cast(index, carry.iteration_type), *state
            return tree.unflatten(jaxpr_as_fun(traced)(*inputs))

        if isinstance(length, jax.Array) and length.dtype != carry.iteration_type.dtype:
            length = jnp.maximum(length, 0).astype(carry.iteration_type.dtype)
        with jax.enable_x64(is_wide):
            if carry.is_scan:
                return *self._scan(iteration, go, state), False
            # Only a failure ends a loop that has rows. They go into buffers, after the rest of its state.
            rows = tree.unflatten(traced.out_avals)[2][: None if self.rows else 0]
            state += [jnp.broadcast_to(types.filler(row), (length, *row.shape)) for row in rows]
            emit = self._until_it_ends if rows or not self._is_counted(length) else self._counted
            state, became, too_long = emit(_storing_rows(iteration, rows), go, length, state)
        return state[: len(self.types)], state[len(self.types) :][: len(rows)], became, too_long

    def _step(self, iteration: Iteration, go: Any, index: Any, state: Arrays) -> tuple[Arrays, Arrays]:
        """The next state and the rows, for a loop that may go on after a failure, and must keep the first."""
        go = _all([go, self._is_healthy(state)]) if self.needs_mask else go
        _, following, rows = iteration(go, index, state)
        if self.failure.types:
            count = len(self.state)
            following[count:] = self.failure.earlier(state[count:], following[count:])
        return following, rows

    def _scan(self, iteration: Iteration, go: Any, state: Arrays) -> tuple[Arrays, Arrays, str]:
        def body(index: Any, state: Arrays) -> tuple[Arrays, Arrays]:
            # Differentiating a scan moves a print out of it, unless the print depends on the iteration.
            return self._step(iteration, go & (index >= 0) if self.path.has_effects else go, index, state)

        unroll, optimize = self.carry.loop.options.unroll, here.scope.root.optimize
        return counted_loop.scan(
            body, self.carry.length, state, unroll=unroll, optimize=optimize, known=nests.known_bounds()
        )

    def _is_counted(self, length: Any) -> bool:
        """Whether nothing but its length and a failure ends the loop."""
        carry = self.carry
        may_stop = carry.may_jump or carry.loop.options.max_steps or types.varying(carry.go_type)
        return length is not None and not may_stop

    def _counted(self, iteration: Iteration, go: Any, length: Any, state: Arrays) -> tuple[Arrays, str, Flag]:
        carry, known = self.carry, nests.known_bounds()
        optimize, checkpoints = here.scope.root.optimize, carry.loop.options.checkpoints
        may_batch = optimize and checkpoints is None and not self.needs_mask

        def body(go: Any, index: Any, state: Arrays) -> Arrays:
            return self._step(
                iteration, go if self.needs_mask or not self.failure.types else True, index, state
            )[0]

        if type(length) is int:
            code = len(self.state)
            if may_batch and (last := counted_loop.batch_until_set(body, go, length, state, code, known)):
                return last, "batched", False
            return self._until_it_ends(iteration, go, length, state)
        length = jnp.asarray(length, carry.iteration_type.dtype)
        length = length if go is True or transcription.is_on() else jnp.where(go, length, 0)
        may_batch &= not carry.stops_on_failure
        if (
            may_batch
            and self.places
            and (last := counted_loop.masked_loop(body, length, state, *self.places, known))
        ):
            return last, "batched", False
        most = exact.bounds_of(carry.length)
        likely = most.high if most else _LIKELY_INNER_ITERATIONS if here.scope.depth else math.inf
        last = counted_loop.fori_loop(
            body,
            length,
            state,
            checkpoints=checkpoints,
            optimize=optimize,
            likely=0 if carry.stops_on_failure else likely,
            test=self._is_healthy if self.failure.types else None,
        )
        return last, "fori_loop", False

    def _until_it_ends(
        self, iteration: Iteration, go: Any, length: Any, state: Arrays
    ) -> tuple[Arrays, str, Flag]:
        carry, options, size = self.carry, self.carry.loop.options, len(state)
        counts = length is not None or carry.source is not None or options.max_steps is not None

        def body(go: Any, state: Arrays) -> tuple[Any, Arrays]:
            index = state[size] if counts else 0
            go, following, tested = iteration(go, index, state[:size])
            go = _all([go, True if length is None else index + 1 < length])
            following += [index + 1] if counts else []
            if options.max_steps is not None:
                following.append(types.cast(_all([go, index + 1 >= options.max_steps]), carry.go_type))
                go = _all([go, index + 1 < options.max_steps])
            tested = [types.cast(_all([x, self._is_healthy(state)]), carry.go_type) for x in tested]
            return types.cast(go, carry.go_type), following + tested

        go = _all([go, True if length is None else length > 0])
        # A weak `int32` would get 64 bits from `+ 1`.
        state = state + ([types.filler(carry.iteration_type.update(weak_type=False))] if counts else [])
        state += [] if options.max_steps is None else [types.cast(False, carry.go_type)]
        zero: list[Interval | None] = [Interval(0, 0)]
        bounds = [_first_bounds(phi) for phi, _ in self.state] + (zero if self.failure.types else [])
        bounds += [None] * (size - len(bounds)) + zero * counts
        if not here.scope.root.optimize:
            emit: Callable[..., Arrays] = while_loop.while_loop
        elif type(carry.length) is int and length is not None and not options.max_steps:
            emit = functools.partial(counted_loop.search_loop, length=carry.length, bounds=bounds)
        else:
            simplified = counted_loop.simplified_while_loop
            emit = functools.partial(simplified, bounds=bounds, has_header_test=bool(self.tested))
        state = emit(body, types.cast(go, carry.go_type), state, checkpoints=options.checkpoints)
        return state, "while_loop", options.max_steps is not None and state[-1]

    def _note(self, became: str) -> None:
        carry = self.carry
        if became == "Python":
            why = "it computes nothing traced that is used"
        elif carry.is_scan or (type(carry.length) is int and not carry.may_jump):
            why = f"it has {carry.length} iterations"
            why += "" if carry.is_scan else " unless one raises"
            why += ", with work that does not depend on earlier ones" if became == "batched" else ""
        elif carry.origins or not carry.is_exact or carry.ends_on_device:
            why = because(carry.origins).replace("it", "its number of iterations", 1)
        else:
            why = "its number of iterations depends on the index of a staged loop"
        phis = [*(phi for phi, _ in self.state[: self.inputs]), *self.position]
        note(became, why, tuple(sources.described(phis).items()), origins=carry.origins)


def _storing_rows(iteration: Iteration, rows: Sequence[object]) -> Iteration:
    """The iteration on a state that ends with a buffer for each of its `rows`."""

    def storing(go: Any, index: Any, state: Arrays) -> Any:
        go, following, new = iteration(go, index, state[: -len(rows)])
        buffers = zip(state[-len(rows) :], new, strict=True)
        return go, following + [jax.lax.dynamic_update_index_in_dim(*each, index, 0) for each in buffers], []

    return storing if rows else iteration


def _first_bounds(phi: Phi) -> Interval | None:
    """The least and the greatest value that an integer can have as the loop starts."""
    cases = [case for case in phi.cases if case.path == 0]
    is_int = phi.type.dtype in (np.int32, np.int64) and not phi.type.shape
    return exact.bounds_of(cases[0].source) if is_int and len(cases) == 1 and not cases[0].guards else None


def _kind_of(value: Any) -> Kind:
    return values.kind_of(value.obj) if type(value) is Keep else value.kind


def _without_breaks(exit: AbstractValue) -> AbstractValue:
    """With no `else` clause, nothing tells a `break` from the end of the loop."""
    if type(exit) is Either:
        return replace(exit, options=[(flag, _without_breaks(jump)) for flag, jump in exit.options])
    return Keep(None) if jumps.kinds_in(exit) == [jumps.JumpKind.BREAK] else exit


def _key(phi: Phi, last: int, ignore_entry: bool) -> Hashable:
    """Equal for phis that hold the same thing once the loop has ended."""

    def of(source: object) -> Hashable:
        if type(source) is np.ndarray:  # Each join has its own copy.
            return source.dtype, source.shape, source.tobytes()
        return source if type(source) is Output else abstraction.static_key(source)

    cases = [c for c in phi.cases if c.path == last or (c.path == 0 and not ignore_entry)]
    held = tuple((c.path == 0, *map(of, c.guards), of(c.source)) for c in cases)
    return phi.type, phi.otherwise, held


def _all(flags: Sequence[Any]) -> ArrayLike:
    traced = [flag for flag in flags if flag is not True]
    return functools.reduce(lambda rest, flag: flag & rest, reversed(traced)) if traced else True


def _any(flags: Sequence[Any]) -> ArrayLike:
    return functools.reduce(operator.or_, flags) if flags else False
