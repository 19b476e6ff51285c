"""Apply an operation to a value that differs between paths: once for each alternative, in the arms of a branch."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import CallState, here
from autolax._runtime.core.retrace import POOLED_LISTS, InvalidatedRead
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import aliases
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import branches
from autolax._runtime.staging.jumps import Variables
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.markers import is_open

MAX_NESTED_SPLITS = 64


class _Splits(CallState):
    depth = 0
    """How many lists of lists are being split around the running code."""
    nested = 0
    """The arms that have been traced inside theirs. They multiply."""


def _holds_a_list(option: tuple[object, Any]) -> bool:
    return any(type(part) is list for part in aliases.parts(option[1]))


def _open_within(x: object) -> Any:
    """An unsettled container inside a wrapper such as a `ChainMap`, whose unconverted code would read it."""
    if not here.scope.root.has_markers or type(x) in (dict, list, tuple, str, range):
        return None
    is_wrapper = isinstance(x, (Mapping, collections.UserList)) and not isinstance(x, dict)
    inside = HeapSnapshot(x).snapshots.values() if is_wrapper else ()
    return next((snapshot.obj for snapshot in inside if markers.is_unsettled(snapshot.obj)), None)


def shows_open(x: object) -> bool:
    """Whether `x` has to be split before it is used: it differs between paths, or wraps a container that does."""
    return is_open(x) or _open_within(x) is not None


def resolve(function: Callable[..., Any], *args: Any, variables: Variables | None = None) -> Any:
    """`function(*args)` for each alternative of the choices and unsettled containers among `args`, joined.

    In place of a packed container it gets the stand-in for its contents.
    """
    position = next((i for i, arg in enumerate(args) if is_open(arg)), None)
    if position is None:
        inner = next((found for arg in args if (found := _open_within(arg)) is not None), None)
        if inner is None:
            return function(*args)
        return resolve(lambda _: resolve(function, *args, variables=variables), inner, variables=variables)
    arg = args[position]
    if (choice := markers.as_choice(arg)) is None:
        contents = markers.contents_of(arg)
        return resolve(function, *args[:position], contents, *args[position + 1 :], variables=variables)

    def with_option(option: object) -> Any:
        if choice is not arg:
            markers.settle(markers.behind(arg), option)
            option = arg
        return resolve(function, *args[:position], option, *args[position + 1 :], variables=variables)

    arms = [(flag, functools.partial(with_option, option)) for flag, option in choices.possible(choice)]
    splits = _Splits.current()
    splits.nested += len(arms) * (splits.depth > 0)
    if splits.nested > MAX_NESTED_SPLITS:
        raise InvalidatedRead(
            "the size of a container here is traced, and its items are not alike",
            f"Each combination of sizes has to be traced, and there are over {MAX_NESTED_SPLITS}. "
            "Pad the items to one shape, and keep a count or a mask.",
            None,
            POOLED_LISTS[:1],
        )
    is_container = type(arg) is list and any(map(_holds_a_list, choice.options))
    splits.depth += is_container
    try:
        return branches.branch(arms, [function, args], variables, conflict=choice.conflict)
    finally:
        splits.depth -= is_container


def operation(
    special: str = "",
    *,
    operands: int | None = 1,
    looks_inside: bool = True,
    report: Callable[[Any], None] | None = None,
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorates an operation, so that its body sees no choice and no object with a special method of the user's.

    Args:
        special: The method that takes over if the user wrote it for the first operand, such as `__len__`.
        operands: How many of the positional arguments are split into their alternatives. None for all.
        looks_inside: False if the contents of a container do not matter, so that only a choice is split.
        report: `aliases.will_read` or `aliases.will_change`, for the first operand. A stand-in reports for itself.
    """
    needs_split = shows_open if looks_inside else lambda x: type(x) is Choice

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if any(map(needs_split, split := args[:operands])):
                return resolve(lambda *each: wrapper(*each, *args[len(split) :], **kwargs), *split)
            if not args:
                return function(**kwargs)
            first, *rest = values.boxed(args[0]), *args[1:]
            if report is not None and not isinstance(first, StandIn):
                report(first)
            method = special_method(first, special) if special else None
            return method(*rest, **kwargs) if method else function(first, *rest, **kwargs)

        return wrapper

    return decorate
