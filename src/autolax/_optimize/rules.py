"""Gives each optimisation a name and a count of its matches, so that one that is idle can be found."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

#: How often each rule has matched in this process, even in a plan that was then dropped.
matches: dict[str, int] = {}
#: Rules that are to match nothing. `benchmarks/rules.py` finds out in this way what each one gains.
disabled: set[str] = set()


def rule(fn: Callable[P, T]) -> Callable[P, T | None]:
    """Mark a function that gives None or False where it does not apply. No result may depend on its matching."""
    name = fn.__name__.lstrip("_")
    matches[name] = 0

    @functools.wraps(fn)
    def counted(*args: P.args, **kwargs: P.kwargs) -> T | None:
        result = None if name in disabled else fn(*args, **kwargs)
        matches[name] += result is not None and result is not False
        return result

    return counted
