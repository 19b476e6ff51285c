"""`for` and `while`: decide whether a loop is staged, and run it in Python if it is not."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

from autolax._errors import ConversionError, current_site
from autolax._runtime.core import dispatch, transcription, width
from autolax._runtime.core.context import Unroll, here, note
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import DEAD, Flag, Indexed
from autolax._runtime.core.trace_errors import CannotTrace
from autolax._runtime.heap import aliases, hooks, opaque
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops import generators, lazy, loop_options, sequences, staged_loop, unrolling
from autolax._runtime.loops.loop_options import NO_OPTIONS
from autolax._runtime.loops.loop_statement import Loop, Peel
from autolax._runtime.loops.unrolling import Unrolled
from autolax._runtime.ops import iterables, packing, pools
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import branches, jumps, splitting
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.jumps import Exit, JumpKind, Variables
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import choices, markers, values

_SHORT_NEST = 64


@width.widened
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
    for integration in hooks.active():
        iterable = integration.unwrap_iterable(iterable)
    iterable, options = loop_options.unhinted(iterable)
    variables = Variables([body, orelse], {*carry, *out})
    if iterables.will_be_resized(iterable):
        iterable = dispatch.convert(lazy.by_position)(iterable)
    if pools.are_in_use() and markers.is_unsettled(iterable):
        packing.pack_alternatives(iterable, will_grow=False)
    if splitting.shows_open(iterable):
        again = functools.partial(for_, body=body, orelse=orelse, carry=carry, out=out, shared=shared)
        return resolve(
            lambda items: again(loop_options.Hinted(items, options)), iterable, variables=variables
        )
    if type(iterable) is generators.Generator and not iterable._is_plain:
        return _over_a_generator(iterable, body, orelse, variables, options)
    options = iterable.options if type(iterable) is sequences.Rows and options is NO_OPTIONS else options
    key = current_site() if shared else Same(body.__code__)
    loop = Loop(key, body, orelse, variables, frozenset(out), options)
    return loop.finish(_run_for(loop, iterable))


def _over_a_generator(
    items: generators.Generator,
    body: Any,
    orelse: Block | None,
    variables: Variables,
    options: loop_options.Options,
) -> Exit:
    emit = generators.as_emit(body, variables)
    if items._can_be_inlined and options is NO_OPTIONS:
        note("inlined", "its body runs at each `yield` of the generator")
        return Loop(None, body, orelse, variables, frozenset(), options).finish(items._produce(emit))
    item = DEAD

    def test() -> Any:
        nonlocal item
        more, item = items._advance()
        return loop_options.Hinted(more, options)

    return while_(test, lambda: emit(item), orelse, variables.live or ())


def produce(items: Any, emit: generators.Emit) -> Exit:
    """`yield from items`, in a generator that has been inlined."""
    if type(items) is generators.Generator and items._can_be_inlined:
        return items._produce(emit)

    def body(item: Any) -> Exit:
        stop = emit(item)
        return branches.either_way(
            jumps.running(stop), lambda: None, lambda: jumps.return_(jumps.jumped(stop)), []
        )

    return jumps.result(for_(items, body, shared=True))


def _run_for(loop: Loop, iterable: object) -> Exit:
    aliases.will_read(iterable)
    opaque.check_not_hidden(iterable)
    source = sequences.indexed(iterable)
    if source is None:
        return unrolling.unrolled(loop, iterable, "it runs over a Python iterable")
    if source.length is not None and type(source.length) is not int:
        exit = _with_unknown_length(loop, source)
    else:
        exit = None
        if not _is_worth_staging(loop, source):
            exit = _in_python(loop, iterable, source)
            if not loop.peeled:
                return exit
        exit, why_not = _try_staging(loop, source, exit)
        if why_not is not None:
            if type(iterable) is sequences.Rows:
                iterable.position += loop.peeled
            elif loop.peeled:
                iterable = sequences.Rows(source.after(loop.peeled), loop.options)
            return unrolling.unrolled(loop, iterable, why_not, exit, source.length)
    if type(iterable) is sequences.Rows:
        if exit is None and type(source.length) is int and not loop.may_break:
            iterable.position += source.length
        else:
            sequences.hand_over(iterable)
    return exit


def _in_python(loop: Loop, iterable: object, source: Indexed) -> Exit:
    """Unroll a loop that seems not worth staging. If its body proves large, the rest is left to be staged."""
    length = source.length or 0
    is_short = source.worth_staging or length <= sequences.SHORT_LIST
    reason = "it is short" if is_short else "it runs over a list of objects"
    may_pause = source.worth_staging and loop.options.stage is None
    exit = unrolling.unrolled(loop, iterable, reason, short=may_pause * length)
    if type(iterable) is sequences.Rows:
        iterable.position -= loop.peeled  # It moves past all of `source` once the loop has ended.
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
    length = source.length
    if loop.options.stage is not None or length == 0:
        return bool(loop.options.stage) and length != 0
    if length is None or loop.options.unroll:
        return True
    # One body is easier to read than several copies, and each copy of a recursion is slow to compile.
    if transcription.is_on() or any(RetraceHints.current().recursive.values()):
        return source.worth_staging and length > 1
    nest = Unrolled.current()
    is_short = (
        length <= sequences.SHORT and length * nest.iterations <= _SHORT_NEST and loop.key not in nest.heavy
    )
    return source.worth_staging and not is_short and length > 1


def _attempt(loop: Loop, exit: Exit, source: Indexed | None, occasion: int = 0) -> tuple[Exit, str | None]:
    """Stage the rest of a loop that could also run in Python. Gives its exit, and any reason why it has to."""
    root, reasons = here.scope.root, Unrolled.current().reasons
    key, count = (loop.key, here.scope.depth, occasion), len(root.notes or ())
    if loop.key in RetraceHints.current().unrolled:
        return exit, "it must keep apart objects that are changed in place"
    if key in reasons:
        return exit, reasons[key]
    before = root.work, root.has_markers
    try:
        return loop.after(exit, staged_loop.stage, loop, source), None
    except Unroll as signal:
        if signal.axis is not None and signal.axis.depth <= here.scope.depth:
            raise
        reason = signal.reason
    except ConversionError as error:
        if RetraceHints.current().would_retry(error):
            raise
        reason, loop.refusal = error._problem, error
        RetraceHints.current().note_refusal(error)
        if isinstance(error, CannotTrace) and error._site:
            reason = f"line {error._site.line} works only on Python values, such as its index"
    if loop.options.stage:
        fix = "Remove `stage=True` to run it in Python."
        raise ConversionError(f"this loop cannot be staged: {reason}", fix)
    del (root.notes or [])[count:]
    root.work, root.has_markers = before  # The attempt has been undone, and a search for markers is slow.
    if source is None or source.length is not None:  # Unrolled on other values, an endless one may never end.
        reasons[key] = reason
    return exit, reason


def _try_staging(loop: Loop, source: Indexed, exit: Exit) -> tuple[Exit, str | None]:
    """The exit so far, and the reason if the iterations that have not been peeled could not be staged."""
    while True:
        rest = source.after(loop.peeled)
        if jumps.running(exit) is False or rest.length == 0:
            return exit, None
        if loop.peeled > unrolling.MAX_PEELED:
            return exit, "what it carries changes its structure on every iteration"
        try:
            return _attempt(loop, exit, rest)
        except Peel:
            exit = loop.after(exit, loop.iteration_of, rest, 0)
            loop.peeled += 1


@width.widened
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
    loop = Loop(Same(body.__code__), body, orelse, variables, frozenset(out), options, test)
    loop.is_endless = not (test.__code__.co_names or test.__code__.co_freevars)
    return loop.finish(_run_while(loop, truth(first)))


def _run_while(loop: Loop, more: Flag) -> Exit:
    """Run in Python until the test or an exit is traced. Staging is also tried at the start, which spares peeling."""
    exit, peeled, budget = None, 0, unrolling.Budget(loop, "its test is static")
    for iterations in itertools.count():
        if more is False or jumps.running(exit) is False:
            break
        if more is not True:
            return loop.after(exit, staged_loop.stage, loop, None, more)
        may_stage, is_first = loop.options.stage is not False, iterations == peeled <= unrolling.MAX_PEELED
        # A test of an array's length is static until the array is given room, which pays only in a long loop.
        resizes = iterations == choices.MAX_COMBINATIONS and loop.shapes.vary
        if may_stage and (budget.guarded or resizes or (is_first and HeapSnapshot(loop).reaches_arrays)):
            try:
                exit, reason = _attempt(loop, exit, None, -1 if resizes else min(budget.guarded, 3))
            except Peel:
                peeled, reason = peeled + 1, "what it carries changes its dtype"
            if reason is None:
                return exit
            budget.reason = reason
        exit = loop.after(exit, loop.iteration)
        budget.spend(exit)
        if exit is None:
            more = loop.evaluate_test()
        elif jumps.running(exit) is not False:
            exit, more = loop.test_after(exit)
    note("Python", budget.reason)
    return exit
