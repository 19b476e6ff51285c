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
from autolax._lower import counted_loop, types, while_loop
from autolax._runtime.core.context import Unroll, because, here, note
from autolax._runtime.core.retrace import InvalidatedRead
from autolax._runtime.core.stand_in import Flag, Indexed
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import AbstractValue, Either, Keep, Leaf, Output
from autolax._runtime.loops import host_program, nests
from autolax._runtime.loops.carry import Carry, source_of
from autolax._runtime.loops.loop_statement import Loop
from autolax._runtime.loops.nests import Places
from autolax._runtime.staging import emission, joins, jumps, sources, tracing
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.sources import Phi
from autolax._runtime.values import dtypes, exact, logic, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Eager, Kind, Value
from autolax._tracing import jaxpr_and_tree

Arrays = list[Any]
_LIKELY_INNER_ITERATIONS = 400


def stage(loop: Loop, source: Indexed | None, go: Flag = True) -> jumps.Exit:
    """Stage a `for` over `source`, or a `while` whose test has just given `go`."""
    carry, places = Carry(loop, source, go), nests.places(source)
    try:
        try:
            return _Lowering(carry, *carry.converge(), places).run()
        except (Unroll, ConversionError) as error:
            # The host has to know some float, as one that decides whether a list grows.
            if not carry.moves_floats or isinstance(error, (host_program.TooLong, InvalidatedRead)):
                raise
        carry = Carry(loop, source, go, may_move_floats=False)
        return _Lowering(carry, *carry.converge(), places).run()
    except (Unroll, host_program.TooLong) as error:
        if not (carry.is_exact and (carry.may_end_far_early or isinstance(error, host_program.TooLong))):
            raise
    carry = Carry(loop, source, go, may_be_exact=False)
    return _Lowering(carry, *carry.converge()).run()


class _Lowering:
    """Emits one loop. Its `state` is the carry, followed by what only the code after the loop reads."""

    def __init__(self, carry: Carry, carried: joins.Join, path: Path, places: Places | None = None) -> None:
        self.carry, self.path, self.places = carry, path, places
        last, sure = len(carried.paths) - 1, carry.runs_at_least_once
        self._join_final()
        self.state = [(phi, last) for phi in carried.phis if not phi.on_host]
        self.inputs = len(self.state)
        shared = {_key(phi, last, sure): n for n, (phi, _) in enumerate(self.state)}
        self.position: dict[Phi, int] = {}
        for phi in self.final.phis:
            if not phi.on_host:
                n = None if phi in self.of_failures else shared.get(_key(phi, 1, sure))
                self.position[phi] = len(self.state) if n is None else n
                self.state += [(phi, 1)] if n is None else []
        self.rows = list(map(source_of, carry.rows))
        is_void = carry.may_jump or path.failures or any(cell in path.changed for cell in carry.header.fixed)
        self.tested = [carry.header_flag] if type(carry.header_flag) is Output and not is_void else []
        """The test of a `while` as an iteration finds it, if nothing else ends the loop."""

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
        self.of_failures = set(self.final.phis[count:])
        self.final.finish()

    def _iteration(
        self, go: jax.Array, iteration: jax.Array, state: Arrays
    ) -> tuple[Any, Any, Arrays, Arrays]:
        """Whether to go on, whether nothing was raised, the next state and the rows."""
        path, axis = self.path, self.carry.axis
        if axis is not None:
            axis.iteration_on_device = iteration
        outputs = path.replay(go, iteration, *state[: self.inputs])

        def fetch(flag: AbstractValue) -> Any:
            return sources.fetch(source_of(flag), outputs)

        options = getattr(path.result, "options", None) or [(Keep(True), path.result)]
        running = _any([fetch(flag) for flag, jump in options if type(jump) is Keep and jump.obj is None])
        more = True if self.carry.length is not None else sources.fetch(self.carry.more, outputs)
        raised = [fetch(flag) for flag, _, _ in path.failures]
        healthy = jnp.logical_not(_any(raised)) if raised else True
        following = [phi.on_path(n, outputs) for phi, n in self.state]
        on_device = (row for row in self.rows + self.tested if not sources.is_host(row))
        rows = [jnp.asarray(sources.fetch(row, outputs)) for row in on_device]
        if axis is not None:
            axis.iteration_on_device = None
        return _all([running, more, healthy]), healthy, following, rows

    def run(self) -> jumps.Exit:
        carry, max_steps = self.carry, self.carry.loop.options.max_steps
        state_types = [phi.type for phi, _ in self.state]
        # Tracing it here asks for every table, and the host must know them all before it runs.
        traced, tree = jaxpr_and_tree(self._iteration, carry.go_type, carry.iteration_type, state_types)
        gives_only_state = not traced.effects and all(map(sources.is_host, self.rows))
        is_traced = bool(self.state) or not gives_only_state
        is_needed = is_traced or EnclosingLoops.current().axis
        on_host, host_rows = self._run_on_host() if is_needed else self._run_untraced()

        def iteration(go: ArrayLike, index: ArrayLike, state: Arrays) -> Any:
            inputs = types.cast(go, carry.go_type), types.cast(index, carry.iteration_type), *state
            return tree.unflatten(jaxpr_as_fun(traced)(*inputs))

        state, device_rows, became, too_long = Arrays(), Arrays(), "Python", False
        if self.state and gives_only_state and here.scope.is_inferring_types and max_steps is None:
            state = emission.placeholders(state_types)
        elif is_traced:
            state = [phi.on_path(0, ()) for phi, _ in self.state]
            if carry.is_scan:
                state, device_rows, became = self._scan(iteration, state)
            else:
                state, became, too_long = self._until_it_ends(iteration, state)
        if on_host:
            # What the host computed goes back in as plain numbers.
            self._join_final(iter(on_host))
        self.final.fill(state[n] for n in self.position.values())
        stacked = iter(device_rows), iter(host_rows)
        origins = carry.origins.union(*(getattr(f, "origins", ()) for f in abstraction.walk(self.path.extra)))
        rows = zip(self.rows, map(_kind_of, carry.rows), strict=True)
        columns = [Value(next(stacked[sources.is_host(row)]), kind, origins) for row, kind in rows]
        for column, row in zip(columns, carry.rows, strict=True):
            if type(row) is Leaf and row.kind is Kind.PYTHON and not column.is_host:
                column.eager = Eager(sources.bounds_of(row), row.eager.counted_since)
        carry.lists.extend(columns, carry.length, self.final)
        self._note(became)
        limit = RuntimeError(f"the loop ran past max_steps={max_steps}")
        return tracing.conclude([self.path], [*self.raised, (too_long, limit, current_site())], self.exit)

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
            if not any(phi.type.shape for phi in self.final.phis):
                return self._run_on_host()
        raise Unroll("nothing in it is traced")

    def _scan(self, iteration: Callable[..., Any], state: Arrays) -> tuple[Arrays, Arrays, str]:
        carry, count = self.carry, len(state)
        mask = values.on_device(carry.mask)

        def body(index: Any, state: Arrays) -> Any:
            if not self.path.failures:
                # Differentiating a scan moves a print out of it, unless the print depends on the iteration.
                return iteration(mask & (index >= 0) if self.path.has_effects else mask, index, state)[2:]
            # A scan cannot stop. Later iterations run masked, and leave the first exception as it is.
            _, healthy, following, rows = iteration(state[-1], index, state[:-1])
            for n, (phi, _) in enumerate(self.state):
                if phi in self.of_failures:
                    following[n] = types.cast(jnp.where(state[-1], following[n], state[n]), phi.type)
            return [*following, types.cast(state[-1] & healthy, carry.go_type)], rows

        state = state + ([types.cast(mask, carry.go_type)] if self.path.failures else [])
        unroll, optimize, known = carry.loop.options.unroll, here.scope.root.optimize, nests.known_bounds()
        state, rows, became = counted_loop.scan(
            body, carry.length, state, unroll=unroll, optimize=optimize, known=known
        )
        return state[:count], rows, became

    def _until_it_ends(self, iteration: Callable[..., Any], state: Arrays) -> tuple[Arrays, str, Flag]:
        carry, options = self.carry, self.carry.loop.options
        is_huge = type(carry.length) is int and not dtypes.fits(carry.length)
        length = None if is_huge else values.on_device(carry.length)
        go = values.on_device(logic.both(carry.mask, carry.go))
        may_stop = carry.may_jump or self.path.failures or options.max_steps or types.varying(carry.go_type)
        if length is not None and not may_stop:
            length = length if go is True else jnp.where(go, length, 0)
            return *self._fori_loop(lambda *args: iteration(*args)[2], length, state), False
        counts = length is not None or carry.source is not None or options.max_steps is not None

        def body(go: Any, state: Arrays) -> tuple[Any, Arrays]:
            index = state[len(self.state)] if counts else 0
            go, _, following, tested = iteration(go, index, state[: len(self.state)])
            go = _all([go, True if length is None else index + 1 < length])
            following += [index + 1] if counts else []
            if options.max_steps is not None:
                following.append(types.cast(_all([go, index + 1 >= options.max_steps]), carry.go_type))
                go = _all([go, index + 1 < options.max_steps])
            return types.cast(go, carry.go_type), following + [types.cast(x, carry.go_type) for x in tested]

        go = _all([go, True if length is None else length > 0])
        state = state + ([types.cast(0, carry.iteration_type)] if counts else [])
        state += [] if options.max_steps is None else [types.cast(False, carry.go_type)]
        bounds = [_first_bounds(phi) for phi, _ in self.state] + [Interval(0, 0)] * counts
        if not here.scope.root.optimize:
            emit: Callable[..., Arrays] = while_loop.while_loop
        elif type(carry.length) is int and length is not None and not options.max_steps:
            emit = functools.partial(counted_loop.search_loop, length=carry.length, bounds=bounds)
        else:
            simplified = counted_loop.simplified_while_loop
            emit = functools.partial(simplified, bounds=bounds, has_header_test=bool(self.tested))
        state = emit(body, types.cast(go, carry.go_type), state, checkpoints=options.checkpoints)
        return state, "while_loop", options.max_steps is not None and Value(state[-1], Kind.PYTHON)

    def _fori_loop(self, body: Callable[..., Arrays], length: jax.Array, state: Arrays) -> tuple[Arrays, str]:
        optimize, checkpoints = here.scope.root.optimize, self.carry.loop.options.checkpoints
        if self.places and optimize and checkpoints is None:
            if last := counted_loop.masked_loop(body, length, state, *self.places, nests.known_bounds()):
                return last, "batched"
        known = exact.bounds_of(self.carry.length)
        likely = known.high if known else _LIKELY_INNER_ITERATIONS if here.scope.depth else math.inf
        loop = functools.partial(counted_loop.fori_loop, checkpoints=checkpoints, optimize=optimize)
        return loop(body, length, state, likely=likely), "fori_loop"

    def _note(self, became: str) -> None:
        carry = self.carry
        if became == "Python":
            why = "it computes nothing traced that is used"
        elif carry.is_scan:
            why = f"it has {carry.length} iterations"
            why += ", with work that does not depend on earlier ones" if became == "batched" else ""
        elif carry.origins or not carry.is_exact or carry.ends_on_device:
            why = because(carry.origins).replace("it", "its number of iterations", 1)
        else:
            why = "its number of iterations depends on the index of a staged loop"
        phis = [*(phi for phi, _ in self.state[: self.inputs]), *self.position]
        note(became, why, tuple(sources.described(phis).items()), origins=carry.origins)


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
