"""`for` and `while`: decide whether a loop is staged, and run it in Python if it is not."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any

from autolax._errors import ConversionError, current_site
from autolax._runtime.control import branches, jumps
from autolax._runtime.control.branches import Block
from autolax._runtime.control.jumps import Exit, Variables, Way
from autolax._runtime.looping import sequences, staged_loop
from autolax._runtime.looping.carry import UnknownLength
from autolax._runtime.looping.loop_statement import Loop, Peel
from autolax._runtime.looping.sequences import Indexed
from autolax._runtime.state import aliases, choices, exact, hidden_state, logic, markers, structure, values
from autolax._runtime.state.context import Unroll, here, note
from autolax._runtime.state.journal import Journal, with_effects

MAX_UNROLLED = 100_000
"""The most trips that a loop may run in Python while it adds to the traced program."""
MAX_GUARDED = 2_000
"""The most trips that it may run in Python after one of them may have left it."""
_WARN_AT = 1_000
_MAX_PEELED = 8
_SHORT_NEST = 64
_END = object()


def for_(
    iterable: Any,
    body: Callable[[Any], Exit],
    orelse: Block | None = None,
    carry: Collection[str] = (),
    out: Collection[str] = (),
    shared: bool = False,
) -> Exit:
    """`shared` says that `body` is the runtime's own, and so does not identify a loop of the user's."""
    if not here.scope.root.staging:
        for item in sequences.iterate(iterable):
            exit = jumps.land(body(item), Way.CONTINUE)
            if exit is not None:
                return jumps.land(exit, Way.BREAK)
        return orelse() if orelse else None
    iterable, options = sequences.unhinted(iterable)
    variables = Variables([body, orelse], {*carry, *out})
    if choices.is_open(iterable):
        return choices.resolve(
            lambda items: for_(items, body, orelse, carry, out), iterable, variables=variables
        )
    loop = Loop(
        body,
        variables,
        frozenset(out),
        getattr(iterable, "options", options) if type(iterable) is sequences.Rows else options,
        orelse is not None,
    )
    loop.key = current_site() if shared else structure.Same(body.__code__)
    return _finish(_run_for(loop, _without_progress_bar(iterable)), orelse, variables)


def _without_progress_bar(iterable: Any) -> Any:
    """A bar would count the trips of the trace, and not of the run."""
    if type(iterable).__module__.startswith("tqdm") and getattr(iterable, "iterable", None) is not None:
        iterable.leave = False
        iterable.close()
        return iterable.iterable
    return iterable


def _finish(exit: Exit, orelse: Block | None, variables: Variables) -> Exit:
    if orelse is None:
        return jumps.land(exit, Way.BREAK)
    # A `break` in the `else` clause belongs to the loop outside.
    exit = branches.then(jumps.redirected(exit, Way.BREAK, Way.ONWARD), orelse, variables=variables)
    return jumps.land(exit, Way.ONWARD)


def _run_for(loop: Loop, iterable: Any) -> Exit:
    aliases.will_read(iterable)
    hidden_state.check_not_hidden(iterable)
    source = sequences.indexed(iterable)
    if source is None:
        return _unrolled(loop, iterable, "it runs over a Python iterable")
    is_static = source.length is None or type(source.length) is int
    if is_static and not _is_worth_staging(loop, source):
        return _unrolled(
            loop, iterable, "it is short" if source.worth_staging else "it runs over unlike things"
        )
    if not is_static:
        exit = _with_unknown_length(loop, source)
    else:
        exit, reason = _try_staging(loop, source, None, 0)
        if reason is not None:
            done = exit[1]
            rest = sequences.Rows(source.after(done), loop.options) if done else iterable
            return _unrolled(loop, rest, reason, exit[0], source.length)
    if (
        type(iterable) is sequences.Rows
        and exit is None
        and type(source.length) is int
        and not loop.may_break
    ):
        iterable.position += source.length
    elif type(iterable) is sequences.Rows:
        sequences.hand_over(iterable)
    return exit


def _with_unknown_length(loop: Loop, source: Indexed) -> Exit:
    try:
        return staged_loop.stage(loop, source)
    except Unroll as signal:
        if signal.axis is not None and signal.axis.depth > here.scope.depth:
            # This loop can be unrolled only once the loop outside has made its length static.
            raise Unroll(signal.reason, getattr(values.data_of(source.length), "axis", None)) from None
        raise


def _is_worth_staging(loop: Loop, source: Indexed) -> bool:
    if loop.options.stage is not None or source.length == 0:
        return bool(loop.options.stage) and source.length != 0
    if source.length is None or loop.options.unroll:
        return True
    is_short = (
        source.length <= sequences.SHORT and source.length * here.scope.root.unrolled_trips <= _SHORT_NEST
    )
    return source.worth_staging and not is_short and source.length > 1


def _attempt(loop: Loop, stage: Callable[[], Exit], occasion: int = 0) -> tuple[Exit, str | None]:
    """Stage a loop that could also run in Python. Gives its exit, or the reason why it has to."""
    root = here.scope.root
    key = loop.key, here.scope.depth, occasion
    if loop.key in root.remedies.unrolled:
        return None, "it must keep apart objects that are changed in place"
    if key in root.unrolled:
        return None, root.unrolled[key]
    notes = len(root.notes or ())
    try:
        return stage(), None
    except Unroll as signal:
        if signal.axis is not None and signal.axis.depth <= here.scope.depth:
            raise
        reason = signal.reason
    except exact.TooLong:
        raise
    except ConversionError as error:
        if root.remedies.would_keep_apart(error):
            raise
        reason, loop.refusal = error._problem, error
        if reason.startswith("this cannot be traced") and error._site:
            reason = f"line {error._site.line} works only on Python values, such as its index"
    if loop.options.stage:
        raise ConversionError(
            f"this loop cannot be staged: {reason}", "Remove `stage=True` to run it in Python."
        )
    del (root.notes or [])[notes:]
    root.unrolled[key] = reason
    return None, reason


def _try_staging(loop: Loop, source: Indexed, exit: Exit, done: int) -> tuple[Any, str | None]:
    """The exit of the staged loop; or the exit and the number of the trips peeled, and why no more."""
    while True:
        rest = source.after(done)
        if jumps.running(exit) is False or rest.length == 0:
            return exit, None
        if done > _MAX_PEELED:
            return (exit, done), "what it carries changes its structure on every trip"
        stage = functools.partial(staged_loop.stage, loop, rest)
        try:
            staged, reason = _attempt(loop, functools.partial(loop.after, exit, stage))
        except Peel:
            exit = loop.after(exit, functools.partial(loop.trip_of, rest, 0))
            done += 1
            continue
        return (staged, None) if reason is None else ((exit, done), reason)


class _Budget:
    """Counts the trips of a loop that runs in Python, and objects when they are too many."""

    def __init__(self, loop: Loop, reason: str) -> None:
        self.loop, self.reason = loop, reason
        self.trips = self.guarded = 0
        self.failures = len(here.scope.failures)
        self.last = here.scope.root.work

    def spend(self, exit: Exit) -> None:
        self.guarded += exit is not None or (
            self.loop.is_endless and len(here.scope.failures) > self.failures
        )
        self.failures = len(here.scope.failures)
        self.trips += self.last != here.scope.root.work
        self.last = here.scope.root.work
        if self.trips == _WARN_AT and (site := current_site()):
            self.trips += 1
            message = f"autolax is unrolling this loop, which will be slow to compile, because {self.reason}"
            warnings.warn_explicit(message, UserWarning, site.filename, site.line, registry=_WARNED)
        is_endless = self.loop.is_endless and self.guarded > (
            _MAX_PEELED if self.loop.refusal else MAX_GUARDED
        )
        if self.trips > MAX_UNROLLED or self.guarded > MAX_GUARDED or is_endless:
            raise self.too_long()

    def too_long(self) -> ConversionError:
        limit = f"{MAX_GUARDED:,} trips after a traced exit" if self.guarded else f"{MAX_UNROLLED:,} trips"
        return self.loop.refusal or ConversionError(
            f"this loop has to be unrolled because {self.reason}, and runs past the limit of {limit}",
            "Loop over a `range` or an array, and keep its state in numbers and arrays of fixed shape.",
        )


_WARNED: dict[Any, Any] = {}


def _unrolled(loop: Loop, iterable: Any, reason: str, exit: Exit = None, length: Any = 0) -> Exit:
    root, budget = here.scope.root, _Budget(loop, reason)
    note("unrolled" if length != 0 else "Python", reason)
    limit = choices.MAX_COMBINATIONS if isinstance(loop.refusal, UnknownLength) else MAX_GUARDED
    loop.is_endless = length is None or length > limit
    iterator = sequences.iterate(iterable)
    outer_trips = root.unrolled_trips
    root.unrolled_trips *= (
        max(len(iterable), 1) if type(iterable) in (range, values.Value) and length == 0 else 1
    )
    try:
        while jumps.running(exit) is not False:
            if exit is not None and type(iterable) is sequences.Rows:
                return _rest_of_rows(loop, iterable, exit, budget)
            item = next(iterator, _END) if exit is None else _advance_in_doubt(iterator)
            if item is _END:
                break
            if isinstance(item, (markers.Unsettled, structure.Stretch, markers.Hidden)):
                raise item._refusal("a sequence")
            exit = loop.trip(item) if exit is None else loop.after(exit, functools.partial(loop.trip, item))
            budget.spend(exit)
    finally:
        root.unrolled_trips = outer_trips
    return exit


def _rest_of_rows(loop: Loop, rows: sequences.Rows, exit: Exit, budget: _Budget) -> Exit:
    """Each item is made only on the paths that get to it."""
    source = rows.source.after(rows.position)
    sequences.hand_over(rows)
    for trip in itertools.count() if source.length is None else range(source.length):
        if jumps.running(exit) is False:
            break
        exit = loop.after(exit, functools.partial(loop.trip_of, source, trip))
        budget.spend(exit)
    return exit


def _advance_in_doubt(iterator: Iterator[Any]) -> Any:
    """The next item, for a loop that may already have been left. That must change nothing else."""
    scope, journal = here.scope, Journal(iterator)
    iterators = [obj for obj in journal.seen.values() if isinstance(obj, Iterator)]
    for obj in iterators:
        aliases.identity_of(obj).refusal = None
    outer = scope.journal
    # With this as the journal, a draw from a random generator is refused.
    scope.journal = Journal(
        *(obj for obj in journal.seen.values() if isinstance(obj, hidden_state.GENERATORS))
    )
    try:
        item, had_effects = with_effects(lambda: next(iterator, _END), journal)
    except Exception as error:
        raise _cannot_advance() from error
    finally:
        scope.journal = outer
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


def while_(
    test: Block,
    body: Block,
    orelse: Block | None = None,
    carry: Collection[str] = (),
    out: Collection[str] = (),
) -> Exit:
    if not here.scope.root.staging:
        while test():
            exit = jumps.land(body(), Way.CONTINUE)
            if exit is not None:
                return jumps.land(exit, Way.BREAK)
        return orelse() if orelse else None
    first, options = sequences.unhinted(test())
    variables = Variables([body, orelse], {*carry, *out})
    loop = Loop(body, variables, frozenset(out), options, orelse is not None, test)
    loop.key = structure.Same(body.__code__)
    return _finish(_run_while(loop, logic.truth(first)), orelse, variables)


def _run_while(loop: Loop, more: logic.Flag) -> Exit:
    """Python until the test or an exit is traced. The first trip looks ahead, so that it need not be peeled."""
    exit, reason = None, "its test is static"
    budget = _Budget(loop, reason)
    loop.is_endless = not (loop.test.__code__.co_names or loop.test.__code__.co_freevars)
    for trips in itertools.count():
        if more is False or jumps.running(exit) is False:
            break
        stage = functools.partial(loop.after, exit, functools.partial(staged_loop.stage, loop, None, more))
        if more is not True:
            return stage()
        if loop.options.stage is not False and (
            budget.guarded or (trips == 0 and Journal(loop).reaches_arrays)
        ):
            staged, why = _attempt(loop, stage, min(budget.guarded, 3))
            if why is None:
                return staged
            budget.reason = reason = why
        exit = loop.after(exit, loop.trip)
        budget.spend(exit)
        if exit is None:
            more = loop.evaluate_test()
        elif jumps.running(exit) is not False:
            exit, more = loop.test_after(exit)
    note("Python", reason)
    return exit
