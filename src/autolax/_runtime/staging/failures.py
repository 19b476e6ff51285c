"""Exceptions on traced conditions.

An exception in an arm becomes a flag, and tracing goes on as if it had not been raised. Loops and prints
after it are masked. Other work is wasted but harmless: where a handler or the caller could see it, a heap
snapshot keeps the state at the time of the failure, and that is put back on the lanes that failed.
Putting back a whole array would cost its size on each iteration of a loop, so stores are masked instead.
"""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any

from autolax._errors import ConversionError, trail_of
from autolax._runtime.core import trace_errors, transcription
from autolax._runtime.core.context import REFUSED, Halt, Note, Signal, here
from autolax._runtime.core.stand_in import DEAD, Flag
from autolax._runtime.heap import abstraction, hooks
from autolax._runtime.heap.lifetimes import Failure, Failures, TryBlocks
from autolax._runtime.heap.snapshots import HeapSnapshot, Recording
from autolax._runtime.staging import effects, emission, joins, lanes
from autolax._runtime.staging.effects import Raised
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import choices, logic
from autolax._runtime.values.values import Value

_DEEP = 200


def add(raised: Sequence[Raised], *, keeps_state: bool = True) -> None:
    """Note exceptions that exclude one another, each raised where its flag is true."""
    if raised and transcription.is_on() and not TryBlocks.current().clauses:
        transcription.Transcription.current().drops_errors |= any(flag is not False for flag, _, _ in raised)
        return
    if raised and not here.scope.is_current_trace():
        effects.raise_when_run(raised)
        return
    failed, observers = Failures.current(), _observers_of(raised)
    before = failed[-1].none_so_far if failed else True
    count, any_so_far = len(failed), False
    for flag, error, site in raised:
        if flag is not False:
            any_so_far = logic.either(any_so_far, flag)
            healthy = logic.both(before, logic.negate(any_so_far))
            failed.append(Failure(logic.both(before, flag), error, site, healthy))
    # No handler sees a refusal, and the boundary leaves the arguments as they were.
    is_seen = not all(isinstance(error, ConversionError) for _, error, _ in raised)
    if keeps_state and is_seen and observers and len(failed) > count:
        observed = (obj for observer in observers for obj in observer.seen.values())
        heap = hooks.snapshot_for(*(error for _, error, _ in raised), *observed)
        # With the flags that a handler branches on, each of its arms knows which state it has.
        is_first = logic.any_of(failure.flag for failure in failed[count:])
        failed[-1].mark, heap.is_mark = (is_first, heap), True
        Recording.current().heaps.append(heap)


def _observers_of(raised: Sequence[Raised]) -> list[HeapSnapshot]:
    """The observers, less the innermost `try` statements that these exceptions go straight through."""
    blocks = TryBlocks.current()
    errors = [each for _, error, _ in raised for _, each in choices.options_of(error)]

    def may_catch(kinds: Any, *_: Any) -> bool:
        with suppress(Exception):
            # A clause that reads a variable may mean something else by the time that it is tried.
            return kinds is None or bool(kinds.__closure__) or any(isinstance(x, kinds()) for x in errors)
        return True

    observers = list(blocks.observers)
    while observers and not any(starmap(may_catch, blocks.clauses.get(observers[-1], [(None,)]))):
        observers.pop()
    return observers


@contextmanager
def ruled_out() -> Iterator[None]:
    """Around code whose checks are known to pass."""
    failed = Failures.current()
    count = len(failed)
    yield
    for failure in failed[count:]:
        if failure.mark is not None:
            Recording.current().heaps.remove(failure.mark[1])
    del failed[count:]


def store_mask(array: Value) -> Flag:
    """Where a store into `array` may take effect: not after a failure, if a handler or the caller would see it."""
    marks = (heap for heap in Recording.current().heaps if heap.is_mark)
    is_seen = TryBlocks.current().catching or any(id(array) in mark.reached for mark in marks)
    return lanes.none_so_far() if is_seen and not array.is_host else True


def run_to_the_end(block: Callable[[], Any]) -> Any:
    """What `block` gives, or DEAD with its exception noted as a failure."""
    try:
        return block()
    except Halt:
        return DEAD
    except ConversionError as error:
        if Note(error._site, REFUSED, error._problem) not in (here.scope.root.notes or ()):
            raise
        # `explain` has this one already, and looks for others on the remaining paths.
        add([(True, error, error._site)], keeps_state=False)
        return DEAD
    except (Signal, KeyboardInterrupt):
        raise
    except BaseException as error:
        if isinstance(error, RecursionError) and len(list(traceback.walk_tb(error.__traceback__))) > _DEEP:
            raise  # Tracing itself has run out of room.
        trace_errors.check_is_genuine(error)
        site = trail_of(error)
        _drop_frames(error)
        add([(True, error, site)], keeps_state=False)
        return DEAD


def reraise() -> None:
    raise


def _drop_frames(error: BaseException | None) -> None:
    """Frames hold tracers, which must not outlive their trace."""
    if error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        _drop_frames(error.__cause__)
        _drop_frames(error.__context__)


def restore_marks(failures: Sequence[Failure]) -> None:
    """Where each failure happened, put back the state that the heap had then."""
    for failure in reversed(failures):
        if failure.mark is None:
            continue
        (flag, heap), failure.mark = failure.mark, None
        Recording.current().heaps.remove(heap)
        since = Path()
        since.record_changes(heap, abstraction.Abstractor(heap.is_old, in_place=True, keeps_views=True))
        since.roll_back(heap)
        if flag is not True:
            join = joins.Join([Path(), since], heap, [flag, logic.negate(flag)])
            join.join_changes()
            emission.emit(join)
