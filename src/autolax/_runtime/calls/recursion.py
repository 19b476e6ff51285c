"""Watch the calls of converted functions, and stage one that calls itself under a traced condition.

That shows only once the inner call is reached. The trace then starts again, with a hint to stage the outer one: as a
loop if every such call is a tail call, and otherwise with a stack. If that is refused, the recursion is unrolled.
"""

from __future__ import annotations

import inspect
import itertools
import operator
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from autolax._errors import ConversionError
from autolax._recursion import room_to_recurse, users_limit
from autolax._runtime.core import dispatch, width
from autolax._runtime.core.context import OUTSIDE, CallState, Scope, here, note
from autolax._runtime.core.nodes import Bundle, Same
from autolax._runtime.core.retrace import RetraceHints, Retry
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.loops import loops
from autolax._runtime.loops.recursive_function import Arguments, RecursiveFunction
from autolax._runtime.ops import access, comparisons
from autolax._runtime.staging import branches, jumps
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.variables import Frames
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.logic import PathCondition

_SHORTCUT = "staging recursion"
_MOST_AFTER_A_CHECK, _MOST_UNROLLED = 100, 1_000
_LEVELS, _FRAMES_FOR_A_LEVEL = 50, 60
"""Python's limit is raised for this many calls at a time, each of which takes a frame for each block that it is in."""


@dataclass(eq=False, slots=True)
class _Frame:
    """A call that has not returned."""

    function: FunctionType
    place: Hashable
    """The same for this call in each trace."""
    scope: Scope
    is_tail: bool
    """Whether its caller returns the result as it is."""
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    recurse: Callable[[Arguments, Any], Any] | None = None
    """If it is staged, what a recursive call does, given its arguments and its depth."""
    depth: Any = 0


class _Unrolled(CallState):
    """A recursion that cannot be staged is traced call by call, and the calls may be exponentially many."""

    calls = 0

    def count(self, is_steered: bool) -> None:
        self.calls += is_steered
        if self.calls > _MOST_UNROLLED:
            raise ConversionError(f"this recursion is unrolled past the limit of {_MOST_UNROLLED:,} calls")


class Memoised(CallState, set[CodeType]):
    """The functions that are called through `functools.cache`."""


class _TailCall(Bundle):
    """What a tail call gives in place of its result: its depth, and then its arguments."""


def watched(function: FunctionType, *, tail: bool = False) -> Callable[..., Any]:
    """What to call in place of a converted function."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if here.scope is OUTSIDE:
            return function(*args, **kwargs)
        frames, caller = Frames.current(), sys._getframe(1)
        is_tail = tail and bool(frames) and caller.f_code.co_name == frames[-1].function.__code__.co_name
        place = Same(function.__code__), Same(caller.f_code), caller.f_lasti
        frame = _Frame(function, place, here.scope, is_tail, (args, kwargs))
        frames.append(frame)
        try:
            if here.scope.root.staging and (staged := _staged(frames)) is not None:
                return width.widened(staged)(_bound(function, args, kwargs))
            if len(frames) % _LEVELS:
                return function(*args, **kwargs)
            if len(frames) >= users_limit():
                raise RecursionError("maximum recursion depth exceeded")
            with room_to_recurse(5_000 + (len(frames) + _LEVELS) * _FRAMES_FOR_A_LEVEL):
                return function(*args, **kwargs)
        finally:
            frames.pop()

    return call


def is_staged(function: object) -> bool:
    code = getattr(function, "__code__", None)
    return any(
        frame.recurse and _origin(frame.function.__code__) == _origin(code) for frame in Frames.current()
    )


def _origin(code: Any) -> Hashable:
    """The same for a function's code and for its converted copy."""
    return code and (code.co_filename, code.co_qualname)


def _bound(function: FunctionType, args: Any, kwargs: Any) -> Arguments:
    try:
        bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError:
        return function(*args, **kwargs)  # type: ignore[no-any-return]  # This raises it in Python's words.
    bound.apply_defaults()
    return {name: values.boxed(value) for name, value in bound.arguments.items()}


def _is_the_same(a: FunctionType, b: FunctionType) -> bool:
    return a.__code__ is b.__code__ and all(map(operator.is_, a.__closure__ or (), b.__closure__ or ()))


def _is_steered(since: Scope) -> bool:
    """Whether a traced value decides if the running code is reached from an enclosing scope."""
    for scope in itertools.takewhile(lambda scope: scope is not since, here.scope.lineage()):
        axis = EnclosingLoops.of(scope).axis
        if values.is_on_device(PathCondition.of(scope).flag) and (axis is None or axis.depth != scope.depth):
            return True
    return False


def _staged(frames: list[_Frame]) -> Callable[[Arguments], Any] | None:
    """What makes the newest call, unless that is an ordinary one."""
    frame, hints = frames[-1], RetraceHints.current()
    may_be_steered = here.scope.depth or Failures.current()
    outer = (
        [each for each in frames[:-1] if _is_the_same(each.function, frame.function)]
        if may_be_steered
        else []
    )
    if outer and not outer[0].recurse and _makes_a_container(outer[0], frame):
        del outer[0]
    first = next((each for each in reversed(outer) if each.recurse), outer[0] if outer else None)
    if hints.has_given_up(_SHORTCUT):
        _Unrolled.current().count(first is not None and _is_steered(first.scope))
        return None
    # Tracing goes on after a traced `raise`, so a recursion that only an exception ends would never stop.
    may_have_raised = len(outer) == _MOST_AFTER_A_CHECK and len(Failures.current()) >= len(outer)
    if first is None or not (first.recurse or may_have_raised or _is_steered(first.scope)):
        needs_stack = hints.recursive.get(frame.place)
        return None if needs_stack is None else _FirstCall(frame, needs_stack).stage
    inner = frames[frames.index(first) + 1 :]
    needs_stack = not all(each.is_tail and not each.recurse for each in inner) or _is_memoised(frame)
    if first.recurse and hints.recursive.get(first.place, True) >= needs_stack:
        return lambda arguments: first.recurse(arguments, _deeper(first, len(inner)))  # type: ignore[misc]
    if not hints.tries(_SHORTCUT):
        return _FirstCall(
            frame, True
        ).stage  # The trace cannot start again, so the outer call stays unrolled.
    hints.recursive[first.place] = needs_stack
    raise Retry


def _makes_a_container(first: _Frame, later: _Frame) -> bool:
    """As for `if memo is None: memo = {}`. The first call then stays Python, so that all the staged ones share it."""
    given, passed = (_bound(each.function, *each.arguments) for each in (first, later))
    return any(x is None and isinstance(passed[name], (dict, list, set)) for name, x in given.items())


def _is_memoised(frame: _Frame) -> bool:
    return _origin(frame.function.__code__) in map(_origin, Memoised.current())


def _deeper(first: _Frame, levels: int) -> Any:
    depth = first.depth + levels
    raise_if(
        depth >= users_limit() - Frames.current().index(first),
        RecursionError("maximum recursion depth exceeded"),
    )
    return depth


class _FirstCall:
    def __init__(self, frame: _Frame, needs_stack: bool) -> None:
        self.frame, self.needs_stack = frame, needs_stack
        self.memo: dict[Any, Any] | None = {} if _is_memoised(frame) else None

    def stage(self, arguments: Arguments) -> Any:
        if not self.needs_stack:
            return self._as_a_loop(arguments)
        function = RecursiveFunction(self._run, (self.frame.function, self.memo), arguments)
        self.frame.recurse = function.call
        return function.stage()

    def _run(self, arguments: Arguments, depth: Any) -> Any:
        function, memo, key = self.frame.function, self.memo, tuple(arguments.values())
        self.frame.depth = depth
        bound = inspect.BoundArguments(inspect.signature(function, follow_wrapped=False), arguments)
        if memo is None:
            return function(*bound.args, **bound.kwargs)

        def compute() -> Any:
            access.set_item(memo, key, result := function(*bound.args, **bound.kwargs))
            return result

        is_known = truth(comparisons.in_(key, memo))
        return branches.either_way(
            is_known, lambda: dispatch.get_item(memo, key), compute, [memo, function, key]
        )

    def _as_a_loop(self, arguments: Arguments) -> Any:
        self.frame.recurse = lambda arguments, depth: _TailCall(depth, *arguments.values())
        depth, function = 0, self.frame.function

        def iteration() -> jumps.Exit:
            options = choices.possible(self._run(dict(arguments), depth))
            calls = [option for option in options if type(option[1]) is _TailCall]
            results = [option for option in options if type(option[1]) is not _TailCall]

            def go_on() -> None:
                nonlocal depth
                depth, *following = calls[0][1].children
                arguments.update(zip(list(arguments), following, strict=True))

            def finish() -> jumps.Exit:
                return jumps.return_(results[0][1] if len(results) == 1 else Choice(results, None))

            is_call = logic.any_of(flag for flag, _ in calls) if results else True
            return branches.either_way(is_call, go_on, finish, [go_on, function])

        note("loop", "it calls itself only in tail position")
        return jumps.result(loops.while_(lambda: True, iteration, carry=("depth",)))
