"""`for` and `while`: decide whether a loop is staged, and run it in Python if it is not."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

from autolax._errors import ConversionError, current_site
from autolax._runtime.core.context import Unroll, here, note
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import Flag, Indexed
from autolax._runtime.core.trace_errors import CannotTrace
from autolax._runtime.heap import aliases, hooks, opaque
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops import host_program, loop_options, sequences, staged_loop, unrolling
from autolax._runtime.loops.loop_statement import Loop, Peel
from autolax._runtime.loops.unrolling import Unrolled
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import branches, jumps, splitting
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.jumps import Exit, JumpKind, Variables
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import values

_SHORT_NEST = 64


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
        for item in iterate(iterable):
            exit = jumps.land(body(item), JumpKind.CONTINUE)
            if exit is not None:
                return jumps.land(exit, JumpKind.BREAK)
        return orelse() if orelse else None
    iterable, options = loop_options.unhinted(iterable)
    variables = Variables([body, orelse], {*carry, *out})
    if splitting.shows_open(iterable):
        return resolve(lambda items: for_(items, body, orelse, carry, out), iterable, variables=variables)
    loop = Loop(
        body,
        variables,
        frozenset(out),
        getattr(iterable, "options", options) if type(iterable) is sequences.Rows else options,
        orelse is not None,
    )
    loop.key = current_site() if shared else Same(body.__code__)
    for integration in hooks.active():
        iterable = integration.unwrap_iterable(iterable)
    return _finish(_run_for(loop, iterable), orelse, variables)


def _finish(exit: Exit, orelse: Block | None, variables: Variables) -> Exit:
    if orelse is None:
        return jumps.land(exit, JumpKind.BREAK)
    # A `break` in the `else` clause belongs to the loop outside.
    exit = branches.then(jumps.redirected(exit, JumpKind.BREAK, JumpKind.ONWARD), orelse, variables=variables)
    return jumps.land(exit, JumpKind.ONWARD)


def _run_for(loop: Loop, iterable: Any) -> Exit:
    aliases.will_read(iterable)
    opaque.check_not_hidden(iterable)
    source = sequences.indexed(iterable)
    if source is None:
        return unrolling.unrolled(loop, iterable, "it runs over a Python iterable")
    is_static = source.length is None or type(source.length) is int
    if is_static and not _is_worth_staging(loop, source):
        return unrolling.unrolled(
            loop,
            iterable,
            "it is short"
            if source.worth_staging or source.length <= sequences.SHORT_LIST
            else "it runs over unlike things",
        )
    if not is_static:
        exit = _with_unknown_length(loop, source)
    else:
        exit, reason = _try_staging(loop, source, None, 0)
        if reason is not None:
            done = exit[1]
            rest = sequences.Rows(source.after(done), loop.options) if done else iterable
            return unrolling.unrolled(loop, rest, reason, exit[0], source.length)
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
        source.length <= sequences.SHORT and source.length * Unrolled.current().iterations <= _SHORT_NEST
    )
    return source.worth_staging and not is_short and source.length > 1


def _attempt(loop: Loop, stage: Callable[[], Exit], occasion: int = 0) -> tuple[Exit, str | None]:
    """Stage a loop that could also run in Python. Gives its exit, or the reason why it has to."""
    root = here.scope.root
    key = loop.key, here.scope.depth, occasion
    if loop.key in RetraceHints.current().unrolled:
        return None, "it must keep apart objects that are changed in place"
    if key in Unrolled.current().reasons:
        return None, Unrolled.current().reasons[key]
    notes = len(root.notes or ())
    try:
        return stage(), None
    except Unroll as signal:
        if signal.axis is not None and signal.axis.depth <= here.scope.depth:
            raise
        reason = signal.reason
    except host_program.TooLong:
        raise
    except ConversionError as error:
        if RetraceHints.current().would_keep_apart(error):
            raise
        reason, loop.refusal = error._problem, error
        if isinstance(error, CannotTrace) and error._site:
            reason = f"line {error._site.line} works only on Python values, such as its index"
    if loop.options.stage:
        raise ConversionError(
            f"this loop cannot be staged: {reason}", "Remove `stage=True` to run it in Python."
        )
    del (root.notes or [])[notes:]
    Unrolled.current().reasons[key] = reason
    return None, reason


def _try_staging(loop: Loop, source: Indexed, exit: Exit, done: int) -> tuple[Any, str | None]:
    """The exit of the staged loop; or the exit and the number of the iterations peeled, and why no more."""
    while True:
        rest = source.after(done)
        if jumps.running(exit) is False or rest.length == 0:
            return exit, None
        if done > unrolling.MAX_PEELED:
            return (exit, done), "what it carries changes its structure on every iteration"
        stage = functools.partial(staged_loop.stage, loop, rest)
        try:
            staged, reason = _attempt(loop, functools.partial(loop.after, exit, stage))
        except Peel:
            exit = loop.after(exit, functools.partial(loop.iteration_of, rest, 0))
            done += 1
            continue
        return (staged, None) if reason is None else ((exit, done), reason)


def while_(
    test: Block,
    body: Block,
    orelse: Block | None = None,
    carry: Collection[str] = (),
    out: Collection[str] = (),
) -> Exit:
    if not here.scope.root.staging:
        while test():
            exit = jumps.land(body(), JumpKind.CONTINUE)
            if exit is not None:
                return jumps.land(exit, JumpKind.BREAK)
        return orelse() if orelse else None
    first, options = loop_options.unhinted(test())
    variables = Variables([body, orelse], {*carry, *out})
    loop = Loop(body, variables, frozenset(out), options, orelse is not None, test)
    loop.key = Same(body.__code__)
    return _finish(_run_while(loop, truth(first)), orelse, variables)


def _run_while(loop: Loop, more: Flag) -> Exit:
    """Python until the test or an exit is traced. The first iteration looks ahead, so that it need not be peeled."""
    exit, reason = None, "its test is static"
    budget = unrolling.Budget(loop, reason)
    loop.is_endless = not (loop.test.__code__.co_names or loop.test.__code__.co_freevars)
    peeled = 0
    for iterations in itertools.count():
        if more is False or jumps.running(exit) is False:
            break
        stage = functools.partial(loop.after, exit, functools.partial(staged_loop.stage, loop, None, more))
        if more is not True:
            return stage()
        if loop.options.stage is not False and (
            budget.guarded
            or (iterations == peeled <= unrolling.MAX_PEELED and HeapSnapshot(loop).reaches_arrays)
        ):
            try:
                staged, why = _attempt(loop, stage, min(budget.guarded, 3))
            except Peel:
                peeled, why = peeled + 1, "what it carries changes its dtype"
            if why is None:
                return staged
            budget.reason = reason = why
        exit = loop.after(exit, loop.iteration)
        budget.spend(exit)
        if exit is None:
            more = loop.evaluate_test()
        elif jumps.running(exit) is not False:
            exit, more = loop.test_after(exit)
    note("Python", reason)
    return exit
