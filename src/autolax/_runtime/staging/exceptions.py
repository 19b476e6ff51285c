"""`try` and `with`: Python's own where nothing traced has failed, and a branch over the failures otherwise."""

from __future__ import annotations

import contextlib
import dis
import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from autolax._errors import ConversionError, is_rewritten, raise_at
from autolax._runtime.core import callables, dispatch, trace_errors
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import Halt, Signal, here
from autolax._runtime.core.nodes import on_class
from autolax._runtime.core.stand_in import DEAD, Flag
from autolax._runtime.heap.lifetimes import Failure, Failures, TryBlocks
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import branches, failures, jumps
from autolax._runtime.staging.branches import Arm, Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.jumps import Exit, Variables
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import choices, logic
from autolax._runtime.values.choices import Choice

Handler = Callable[[BaseException], Exit]
_OURS = (Signal, ConversionError)
_SEE_THE_EXCEPTION = frozenset({"exc_info", "exception", "format_exc"})
"""A `finally` block is traced once for all the ways into it, unless it calls one of these."""


def _attempt(body: Block, reach: Sequence[Any], clauses: tuple[Any, ...] = ()) -> tuple[Exit, list[Failure]]:
    """The exit of `body`, and its traced failures. An exception that is certain is simply raised."""
    if not here.scope.root.staging:
        return body(), []
    blocks, failed = TryBlocks.current(), Failures.current()
    start, observer = len(failed), HeapSnapshot(*reach)
    blocks.observers.append(observer)
    blocks.catching += 1
    if clauses:
        blocks.clauses[observer] = clauses
    try:
        exit = body()
    except Halt:
        exit = DEAD
    except BaseException as error:
        trace_errors.check_is_genuine(error)
        if isinstance(error, (*_OURS, KeyboardInterrupt)) or len(failed) == start:
            raise
        exit = failures.run_to_the_end(failures.reraise)
    finally:
        blocks.observers.pop()
        blocks.catching -= 1
        blocks.clauses.pop(observer, None)
    caught = failed[start:]
    failures.restore_marks(caught)
    del failed[start:]
    return exit, caught


def _while_handling(failure: Failure, handle: Handler) -> Exit:
    if type(failure.error) is Choice:
        return resolve(lambda e: _while_handling(replace(failure, error=e), handle), failure.error)
    try:
        raise_at(failure.error, failure.site)
    except ConversionError:
        # A refusal that depends on a traced value waits until run time, and passes every handler.
        failures.add([(True, failure.error, failure.site)])
        raise Halt from None
    except BaseException as error:
        return handle(error)


def _dispatch(exit: Exit, caught: list[Failure], handle: Handler, otherwise: Block, reach: list[Any]) -> Exit:
    arms: list[Arm] = [(f.flag, functools.partial(_while_handling, f, handle)) for f in caught]
    if exit is not DEAD:
        arms.append((logic.negate(logic.any_of(f.flag for f in caught)), otherwise))
    return branches.branch(arms, [*reach, exit], Variables(), noted=True)


def _raise_again(exit: Exit, caught: Sequence[Failure], where: Flag = True) -> Exit:
    failures.add([(logic.both(where, f.flag), f.error, f.site) for f in caught])
    if exit is DEAD:
        raise Halt
    return exit


def _raise_refusals(caught: Sequence[Failure]) -> None:
    """Before a block that runs on every way out. It must not end a refusal, or put its own exception first."""
    options = ((f, flag, error) for f in caught for flag, error in choices.options_of(f.error))
    failures.add(
        [(logic.both(f.flag, flag), e, f.site) for f, flag, e in options if isinstance(e, ConversionError)]
    )


def try_(body: Block, *clauses: Any, else_: Block | None = None, finally_: Block | None = None) -> Exit:
    """Each clause has a thunk for its exception types or None, its block, and a thunk over its variable."""
    reach = [body, clauses, else_, finally_]
    if finally_ is not None:
        rest = functools.partial(try_, body, *clauses, else_=else_) if clauses else body
        return _finally(rest, finally_, reach)

    def handle(error: BaseException) -> Exit:
        for kinds, block, *variable in clauses:
            if kinds is None or _matches(error, kinds()):
                try:
                    return block(*[error] * len(variable))
                finally:
                    for thunk in variable:
                        _unbind(thunk)
        raise

    def carry_on() -> Exit:
        return branches.then(exit, else_, variables=Variables([else_])) if else_ else exit

    try:
        exit, caught = _attempt(body, reach, clauses)
    except _OURS:
        raise
    except BaseException as error:
        return handle(error)
    return _dispatch(exit, caught, handle, carry_on, reach) if caught else carry_on()


def _matches(error: BaseException, kinds: Any) -> bool:
    try:
        raise
    except kinds:
        return True
    except BaseException:
        return False


def _unbind(thunk: Any) -> None:
    if thunk.__closure__:
        thunk.__closure__[0].cell_contents = None
        del thunk.__closure__[0].cell_contents
    else:
        thunk.__globals__.pop(thunk.__code__.co_names[0], None)


def _finally(body: Block, final: Block, reach: list[Any]) -> Exit:
    try:
        # Unless it can end the exception, only what the block itself reads has to be as the failure left it.
        exit, caught = _attempt(body, reach if jumps.can_leave(final.__code__) else [final])
    except _OURS:
        # The trace is being abandoned, but a lock or a file still has to be released.
        with contextlib.suppress(Exception, Signal):
            final()
        raise
    except BaseException:
        last = final()
        if last is None:
            raise
        return branches.then(last, failures.reraise, variables=Variables())
    if caught and not _SEE_THE_EXCEPTION.isdisjoint(final.__code__.co_names):

        def finish(outcome: Block) -> Exit:
            return branches.then(final(), outcome, variables=Variables())

        return _dispatch(
            exit, caught, lambda _: finish(failures.reraise), lambda: finish(lambda: exit), reach
        )
    _raise_refusals(caught)
    last = final()
    if last is None:
        return _raise_again(exit, caught)
    _raise_again(None, caught, jumps.running(last))
    if exit is DEAD:
        return _raise_again(DEAD, ()) if jumps.running(last) is True else jumps.jumped(last)
    return branches.then(last, lambda: exit, variables=Variables())


@operation(looks_inside=False)
def with_(manager: Any, body: Any) -> Exit:
    enter, leave = (callables.bound_special(manager, name) for name in ("__enter__", "__exit__"))
    if enter is None or leave is None:
        with manager:
            raise AssertionError("Python refuses an object without both methods")
    entered = dispatch.call(enter)()
    reach = [body, manager, entered]

    def handle(error: BaseException) -> Exit:
        swallowed = truth(dispatch.call(leave)(*sys.exc_info()))
        return branches.either_way(swallowed, lambda: None, failures.reraise, [])

    def finish() -> Exit:
        dispatch.call(leave)(None, None, None)
        return exit

    block = functools.partial(body, entered) if body.__code__.co_argcount else body
    users_exit = special_method(manager, "__exit__")
    try:
        exit, caught = _attempt(block, reach if _may_swallow(manager) else [manager, entered, users_exit])
    except _OURS:
        with contextlib.suppress(Exception, Signal):
            dispatch.call(leave)(None, None, None)
        raise
    except BaseException as error:
        return handle(error)
    if caught and (users_exit or type(manager) is contextlib.suppress):
        return _dispatch(exit, caught, handle, finish, reach)
    # Any other manager can be left only once, and so cannot be shown each exception.
    generator = getattr(manager, "gen", None) if caught else None
    if_done, if_failed = _last_lines(generator) if generator else (set(), set())
    if (if_failed and if_done != if_failed) or (caught and isinstance(manager, contextlib.ExitStack)):
        finish()
        what = "a context manager that may handle exceptions"
        raise _unseen_failure(what, "a class with `__exit__`, or `try`")
    _raise_refusals(caught)
    if generator and not if_failed:
        # With no `finally`, the generator's end is skipped where the body has failed.
        _raise_again(None, caught)
        return _raise_again(finish(), ())
    return _raise_again(finish(), caught)


def _may_swallow(manager: object) -> bool:
    """Whether the code after the `with` may run though the body has failed."""
    if not special_method(manager, "__exit__"):
        return type(manager) is contextlib.suppress
    code = getattr(on_class(manager, "__exit__"), "__code__", None)
    if code is None or is_rewritten(code):
        return True
    steps = list(dis.get_instructions(code))
    returns = (pair for pair in itertools.pairwise(steps) if "RETURN" in pair[1].opname)
    loads = (before if step.opname == "RETURN_VALUE" else step for before, step in returns)
    has_join = any(step.opname == "RETURN_VALUE" and step.is_jump_target for step in steps)
    return has_join or any("CONST" not in load.opname or load.argval for load in loads)


def _last_lines(generator: Any) -> tuple[set[int], set[int]]:
    """The lines that a paused generator may yet run if it is resumed, and those if an exception is thrown in."""
    frame = generator.gi_frame
    steps = [step for step in dis.get_instructions(generator.gi_code) if step.offset > frame.f_lasti]
    split = next((n for n, step in enumerate(steps) if step.opname == "PUSH_EXC_INFO"), len(steps))
    lines = [step.positions.lineno or 0 if step.positions else 0 for step in steps]
    later = {line for line in lines if line > frame.f_lineno}
    return later.intersection(lines[:split]), later.intersection(lines[split:])


def _unseen_failure(what: str, instead: str) -> ConversionError:
    return ConversionError(f"an exception on a traced condition is raised inside {what}", f"Use {instead}.")


@contextlib.contextmanager
def plain_try() -> Iterator[None]:
    """Around the body of a `try` that stays Python, whose clauses would miss a traced failure."""
    scope, count = here.scope, len(Failures.current())
    yield
    if here.scope is scope and len(Failures.current()) > count:
        what = "a `try` that yields or has `except*`"
        raise _unseen_failure(what, "a plain `try` in a function of its own")


def not_ours() -> None:
    """At the start of an `except` clause that stays Python, which may have caught a refusal."""
    error = sys.exception()
    for each in getattr(error, "exceptions", [error]):
        if isinstance(each, _OURS):
            raise each


def one_exception(error: Any) -> Any:
    """What to raise. A choice of exceptions is raised here, each on its own path."""
    return resolve(branches.throw, error) if type(error) is Choice else error
