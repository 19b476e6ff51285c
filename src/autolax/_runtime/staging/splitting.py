"""Apply an operation to a value that differs between paths: once for each alternative, in the arms of a branch."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Mapping
from typing import Any

from autolax._runtime.core.context import here
from autolax._runtime.heap.journal import Journal
from autolax._runtime.staging import branches, jumps
from autolax._runtime.values import choices, markers
from autolax._runtime.values.choices import Choice


def is_open(x: Any) -> bool:
    """Whether `x` is a choice, or a container whose length or keys are one."""
    return type(x) is Choice or (here.scope.root.has_markers and markers.is_unsettled(x))


def _open_within(x: Any) -> Any:
    """An open container that code which is not converted reads when `x` is used, as a `ChainMap` does."""
    if not here.scope.root.has_markers or type(x) in (dict, list, tuple, str, range):
        return None
    is_wrapper = isinstance(x, (Mapping, collections.UserList)) and not isinstance(x, dict)
    inside = Journal(x).snapshots.values() if is_wrapper else ()
    return next((snapshot.obj for snapshot in inside if markers.is_unsettled(snapshot.obj)), None)


def shows_open(x: Any) -> bool:
    return is_open(x) or _open_within(x) is not None


def resolve(function: Callable[..., Any], *args: Any, variables: jumps.Variables | None = None) -> Any:
    """`function(*args)` for each alternative of the open arguments, merged."""
    position = next((i for i, arg in enumerate(args) if is_open(arg)), None)
    if position is None:
        inner = next((found for arg in args if (found := _open_within(arg)) is not None), None)
        if inner is None:
            return function(*args)
        return resolve(lambda _: resolve(function, *args, variables=variables), inner, variables=variables)
    arg = args[position]

    def with_option(option: Any) -> Any:
        if type(arg) is not Choice:
            markers.settle(arg, option)
            option = arg
        return resolve(function, *args[:position], option, *args[position + 1 :], variables=variables)

    choice = arg if type(arg) is Choice else markers.alternatives(arg)
    assert choice is not None
    arms = [(flag, functools.partial(with_option, option)) for flag, option in choices.possible(choice)]
    return branches.branch(arms, [function, args], variables, label=choice.refusal)
