"""Hand a loop whose carry has settled to `lax`, and take up its results."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from autolax._analysis.intervals import Interval
from autolax._errors import current_site
from autolax._lower import counted_loop, types, while_loop
from autolax._runtime.core.context import Unroll, because, here, note
from autolax._runtime.core.stand_in import Flag, Indexed
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import AbstractValue, Either, Keep, Output
from autolax._runtime.loops import extents, host_program
from autolax._runtime.loops.carry import Carry, source_of
from autolax._runtime.loops.loop_statement import Loop
from autolax._runtime.staging import emission, inference, joins, jumps, sources, tracing
from autolax._runtime.staging.paths import Path
from autolax._runtime.staging.sources import Phi
from autolax._runtime.values import dtypes, exact, logic, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Kind, Value
from autolax._tracing import jaxpr_and_tree

Arrays = list[Any]

_LIKELY_INNER_ITERATIONS = 400


def stage(loop: Loop, source: Indexed | None, go: Flag = True) -> jumps.Exit:
    """Stage a `for` over `source`, or a `while` whose test has just given `go`."""
    carry, places = Carry(loop, source, go), extents.places(source)
    try:
        return _Lowering(carry, *carry.converge(), places).run()
    except (Unroll, host_program.TooLong):
        if not (carry.is_exact and carry.may_end_far_early):
            raise
    carry = Carry(loop, source, go, may_be_exact=False)
    return _Lowering(carry, *carry.converge()).run()


class _Lowering:
    """The state of the compiled loop is what iterations carry, and then what only the code after it reads."""

    def __init__(self, carry: Carry, carried: joins.Join, path: Path, places: Any = None) -> None:
        self.places = places
        self.carry, self.path, self.last = carry, path, len(carried.paths) - 1
        sure = carry.runs_at_least_once
        self._join_final()
        self.state = [(column, self.last) for column in carried.phis if not column.on_host]
        self.inputs = len(self.state)
        shared = {_key(column, self.last, sure): n for n, (column, _) in enumerate(self.state)}
        self.position: dict[Phi, int] = {}
        for column in self.final.phis:
            if not column.on_host:
                n = None if column in self.of_failures else shared.get(_key(column, 1, sure))
                self.position[column] = len(self.state) if n is None else n
                self.state += [(column, 1)] if n is None else []
        self.rows = [source_of(column) for row in path.extra.children[1].children for column in row.children]
        header = source_of(path.extra.children[2])
        is_void = carry.may_jump or path.failures or any(cell in path.changed for cell in carry.header.fixed)
        self.tested = [header] if type(header) is Output and not is_void else []
        """The test of a `while` as an iteration finds it, if nothing else ends the loop."""
        self.kinds = [_kind_of(column) for row in path.extra.children[1].children for column in row.children]

    def _join_final(self, solved: Sequence[Any] | None = None) -> None:
        """The state after the loop: that after the last iteration, or that before it if there may be no iteration."""
        carry, sure = self.carry, self.carry.runs_at_least_once
        entry = Path(is_partial=sure, result=abstraction.NOTHING if sure else Keep(None))
        on_host = carry.is_exact and not carry.may_jump and not carry.stops_on_failure
        self.final = joins.Join(
            [entry, self.path],
            carry.heap,
            chosen_by=carry.chosen_by,
            keep_on_host=on_host,
            static_loop=carry.static_key,
        )
        self.final.solved = None if solved is None else iter(solved)
        self.final.join_changes()
        self.final.keep_on_host = False
        exit = self.path.result
        only_a_jump_ends_it = carry.length is None and source_of(self.path.extra.children[0]) is True
        if only_a_jump_ends_it and type(exit) is Either:
            exit = replace(
                exit, options=[(f, jump) for f, jump in exit.options if jumps.ways_in(jump) != [None]]
            )
        elif only_a_jump_ends_it and jumps.ways_in(exit) == [None]:
            exit = abstraction.NOTHING
        exit = exit if carry.loop.has_else else _without_breaks(exit)
        self.exit = self.final.join_paths([entry.result, exit], "the result")
        count = len(self.final.phis)
        self.raised = emission.join_failures(self.final)
        self.of_failures = set(self.final.phis[count:])
        self.final.finish()

    def _iteration(self, go: Any, iteration: Any, state: Arrays) -> tuple[Any, Any, Arrays, Arrays]:
        """Whether to go on, whether nothing was raised, the next state and the rows."""
        path, axis = self.path, self.carry.axis
        if axis is not None:
            axis.iteration_on_device = iteration
        outputs = path.replay(go, iteration, *state[: self.inputs])

        def fetch(flag: AbstractValue) -> Any:
            return sources.fetch(source_of(flag), outputs)

        options = getattr(path.result, "options", None) or [(Keep(True), path.result)]
        running = _any([fetch(flag) for flag, jump in options if type(jump) is Keep and jump.obj is None])
        more = True if self.carry.length is not None else fetch(path.extra.children[0])
        healthy = (
            jnp.logical_not(_any([fetch(flag) for flag, _, _ in path.failures])) if path.failures else True
        )
        following = [column.on_path(n, outputs) for column, n in self.state]
        rows = [
            jnp.asarray(sources.fetch(row, outputs))
            for row in self.rows + self.tested
            if not sources.is_host(row)
        ]
        if axis is not None:
            axis.iteration_on_device = None
        return _all([running, more, healthy]), healthy, following, rows

    def run(self) -> jumps.Exit:
        carry = self.carry
        state_types = [column.type for column, _ in self.state]
        # Tracing it here asks for every table, and the host must know them all before it runs.
        traced, tree = jaxpr_and_tree(self._iteration, carry.go_type, carry.iteration_type(), state_types)
        gives_only_state = not traced.effects and all(map(sources.is_host, self.rows))
        is_traced = bool(self.state) or not gives_only_state
        on_host, host_rows = (
            self._run_on_host() if is_traced or EnclosingLoops.current().axis else self._run_untraced()
        )

        def iteration(go: Any, index: Any, state: Arrays) -> Any:
            inputs = types.cast(go, carry.go_type), types.cast(index, carry.iteration_type()), *state
            return tree.unflatten(jaxpr_as_fun(traced)(*inputs))

        state, device_rows, became, too_long = Arrays(), Arrays(), "Python", False
        if (
            self.state
            and gives_only_state
            and here.scope.is_inferring_types
            and carry.loop.options.max_steps is None
        ):
            state = inference.results(state_types)
        elif is_traced:
            state = [column.on_path(0, ()) for column, _ in self.state]
            if carry.is_scan:
                state, device_rows, became = self._scan(iteration, state)
            else:
                state, became, too_long = self._until_it_ends(iteration, state)
        if on_host:
            # What the host computed goes back in as plain numbers.
            self._join_final(list(on_host.values()))
        self.final.fill(state[n] for n in self.position.values())
        rows = iter(device_rows), iter(host_rows)
        origins = carry.origins.union(*(getattr(f, "origins", ()) for f in abstraction.walk(self.path.extra)))
        columns = [
            Value(next(rows[sources.is_host(row)]), kind, origins)
            for row, kind in zip(self.rows, self.kinds, strict=True)
        ]
        carry.lists.extend(columns, carry.length, self.final)
        self._note(became)
        limit = RuntimeError(f"the loop ran past max_steps={carry.loop.options.max_steps}")
        return tracing.conclude([self.path], [*self.raised, (too_long, limit, current_site())], self.exit)

    def _run_on_host(self) -> tuple[dict[Phi, Any], Arrays]:
        carry = self.carry
        rows = [(row, True) for row in self.rows if sources.is_host(row)]
        if carry.axis is None:
            return {}, [host_program.repeated(row, carry.length) for row, _ in rows]
        found = {
            c: carry.counters.last_value(c, carry.axis, carry.length) for c in self.final.phis if c.on_host
        }
        pending = [column for column, (_, is_final) in found.items() if not is_final]
        results = host_program.finish(carry.axis, [(found[column][0], False) for column in pending] + rows)
        known = {column: value for column, (value, _) in found.items()}
        return known | dict(zip(pending, results, strict=False)), results[len(pending) :]

    def _run_untraced(self) -> tuple[dict[Phi, Any], Arrays]:
        """The host's program is the faster way, but it has a limit and copies an array at each store."""
        with contextlib.suppress(host_program.TooLong):
            if not any(column.type.shape for column in self.final.phis):
                return self._run_on_host()
        raise Unroll("nothing in it is traced")

    def _scan(self, iteration: Callable[..., Any], state: Arrays) -> tuple[Arrays, Arrays, str]:
        carry, count = self.carry, len(state)
        mask = values.on_device(carry.mask)

        def body(index: Any, state: Arrays) -> tuple[Arrays, Arrays]:
            if not self.path.failures:
                # Differentiating a scan moves a print out of it, unless the print depends on the iteration.
                go = mask & (index >= 0) if self.path.jaxpr.effects else mask
                return iteration(go, index, state)[2:]  # type: ignore[no-any-return]
            # A scan cannot stop. Later iterations run masked, and leave the first exception as it is.
            _, healthy, following, rows = iteration(state[-1], index, state[:-1])
            for n, (column, _) in enumerate(self.state):
                if column in self.of_failures:
                    following[n] = types.cast(jnp.where(state[-1], following[n], state[n]), column.type)
            return [*following, types.cast(state[-1] & healthy, carry.go_type)], rows

        state = state + ([types.cast(mask, carry.go_type)] if self.path.failures else [])
        options = {"unroll": carry.loop.options.unroll, "optimize": here.scope.root.optimize}
        options["known"] = extents.known_bounds()  # type: ignore[assignment]
        state, rows, became = counted_loop.scan(body, carry.length, state, **options)  # type: ignore[arg-type]
        return state[:count], rows, became

    def _until_it_ends(self, iteration: Callable[..., Any], state: Arrays) -> tuple[Arrays, str, Flag]:
        carry, options = self.carry, self.carry.loop.options
        length = (
            None
            if type(carry.length) is int and not dtypes.fits(carry.length)
            else values.on_device(carry.length)
        )
        go = values.on_device(logic.both(carry.mask, carry.go))
        is_plain = not (
            carry.may_jump or self.path.failures or options.max_steps or types.varying(carry.go_type)
        )
        if length is not None and is_plain:
            length = length if go is True else jnp.where(go, length, 0)
            if self.places and here.scope.root.optimize and options.checkpoints is None:
                where: Any = *self.places, extents.known_bounds()
                if last := counted_loop.masked_loop(lambda *a: iteration(*a)[2], length, state, *where):
                    return last, "batched", False
            known = exact.bounds_of(carry.length)
            state = counted_loop.fori_loop(
                lambda *a: iteration(*a)[2],
                length,
                state,
                checkpoints=options.checkpoints,
                optimize=here.scope.root.optimize,
                likely=known.high if known else _LIKELY_INNER_ITERATIONS if here.scope.depth else math.inf,
            )
            return state, "fori_loop", False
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
        state = state + ([types.cast(0, carry.iteration_type())] if counts else [])
        state += [] if options.max_steps is None else [types.cast(False, carry.go_type)]
        bounds = [_first_bounds(column) for column, _ in self.state] + [Interval(0, 0)] * counts
        run: Any = functools.partial(
            counted_loop.simplified_while_loop, bounds=bounds, has_header_test=bool(self.tested)
        )
        if not here.scope.root.optimize:
            run = while_loop.while_loop
        elif type(carry.length) is int and length is not None and not options.max_steps:
            run = functools.partial(counted_loop.search_loop, length=carry.length, bounds=bounds)
        state = run(body, types.cast(go, carry.go_type), state, checkpoints=options.checkpoints)
        return state, "while_loop", options.max_steps is not None and Value(state[-1], Kind.PYTHON)

    def _note(self, became: str) -> None:
        carry = self.carry
        if became == "Python":
            why = "it computes nothing traced that is used"
        elif carry.is_scan:
            why = (
                f"it has {carry.length} iterations"
                + (became == "batched") * ", with work that does not depend on earlier ones"
            )
        elif carry.origins or not carry.is_exact or carry.ends_on_device:
            why = because(carry.origins).replace("it", "its number of iterations", 1)
        else:
            why = "its number of iterations depends on the index of a staged loop"
        columns = [*(column for column, _ in self.state[: self.inputs]), *self.position]
        carried = {c.name: values.describe_type(c.type) for c in columns if c.is_a_variable}
        note(became, why, tuple(carried.items()))


def _first_bounds(column: Phi) -> Interval | None:
    """The least and the greatest value that an integer can have as the loop starts."""
    cases = [case for case in column.cases if case.path == 0]
    is_int = column.type.dtype == dtypes.int_dtype() and not column.type.shape
    return exact.bounds_of(cases[0].source) if is_int and len(cases) == 1 and not cases[0].guards else None


def _kind_of(aval: Any) -> Kind:
    return values.kind_of(aval.obj) if type(aval) is Keep else aval.kind


def _without_breaks(exit: AbstractValue) -> AbstractValue:
    """With no `else` clause, nothing tells a `break` from the end of the loop."""
    if type(exit) is Either:
        return replace(exit, options=[(flag, _without_breaks(jump)) for flag, jump in exit.options])
    return Keep(None) if jumps.ways_in(exit) == [jumps.JumpKind.BREAK] else exit


def _key(column: Phi, last: int, ignore_entry: bool) -> Hashable:
    """Equal for columns that hold the same thing once the loop has ended."""

    def of(source: Any) -> Hashable:
        if type(source) is np.ndarray:  # Each join has its own copy.
            return source.dtype, source.shape, source.tobytes()
        return source if type(source) is Output else abstraction.static_key(source)

    cases = [c for c in column.cases if c.path == last or (c.path == 0 and not ignore_entry)]
    return (
        column.type,
        column.otherwise,
        tuple((c.path == 0, *map(of, c.guards), of(c.source)) for c in cases),
    )


def _all(flags: Sequence[Any]) -> Any:
    traced = [flag for flag in flags if flag is not True]
    return True if not traced else traced[0] if len(traced) == 1 else traced[0] & _all(traced[1:])


def _any(flags: Sequence[Any]) -> Any:
    result = flags[0] if flags else False
    for flag in flags[1:]:
        result = result | flag
    return result
