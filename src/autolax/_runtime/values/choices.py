"""A value that is one of several unlike things, depending on a traced value.

Nothing is decided when a choice is made. Each use branches over the alternatives, and joins the results.
"""

from __future__ import annotations

import collections
import copy
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from autolax._errors import ConversionError, Site, quoted
from autolax._runtime.core import context, dispatch
from autolax._runtime.core.context import Unroll, because
from autolax._runtime.core.nodes import Children, Composite
from autolax._runtime.core.stand_in import UNBOUND, Flag, StandIn, Use, example_of
from autolax._runtime.values import dtypes, logic, values
from autolax._runtime.values.logic import Facts

MAX_ALTERNATIVES = 512
MAX_COMBINATIONS = 24


class Conflict(NamedTuple):
    """Why a choice was made, for messages. `first` and `second` describe two of its alternatives."""

    name: str
    first: str
    second: str
    has_more: bool
    site: Site | None

    def __str__(self) -> str:
        other = "another" if self.has_more else "the other"
        return f"{quoted(self.name)} is {self.first} on one path and {self.second} on {other}"


class Choice(StandIn, Composite):
    """`None if c else x` has the `options` `[(c, None), (not c, x)]`. Exactly one of the flags is true."""

    __slots__ = ("conflict", "narrowed", "options")

    def __init__(self, options: Sequence[tuple[Flag, Any]], conflict: Conflict | None) -> None:
        self.options, self.conflict = options, conflict
        self.narrowed: dict[int, Any] = {}

    def take_apart(self) -> tuple[Hashable, Children]:
        return None, [value for _, value in self.options]

    @property
    def _is_host(self) -> bool:
        """Whether the index of a staged loop alone decides it."""
        return all(flag.is_host for flag in values.boxes_among(flag for flag, _ in self.options))

    def _refusal(self, use: Use) -> BaseException:
        flags = values.boxes_among(flag for flag, _ in self.options)
        if self._is_host:
            return Unroll(f"a value that depends on its index is needed as {use}")
        conflict = self.conflict or "a value differs between paths"
        return ConversionError(
            f"{conflict}, and is {use.clause}",
            f"The condition is traced because {because(values.origins_of(*flags))}, and compiled code needs one "
            f"type, shape and structure here. {self._advice(use)}",
            self.conflict.site if self.conflict else None,
        )

    def _advice(self, use: Use) -> str:
        found = [value for _, value in self.options]
        if any(value is None for value in found) and use is Use.RETURNED:
            return (
                "If the function can reach its end, add a `return` there or make the last `elif` an `else`. "
                "In place of None, return a value of the same shape, with a flag beside it."
            )
        if any(isinstance(example_of(value), str) for value in found if not values.is_numeric(value)):
            return "Use a number or an IntEnum, and look the string up outside."
        if any(type(value) is int and not dtypes.fits(value) for value in found):
            return "An int here does not fit in 64 bits. Use a float or a smaller int."
        if all(values.is_numeric(value) for value in found):
            return "Give every path an array of the same shape: pad the smaller, and keep a count or a mask."
        if all(isinstance(value, (list, collections.deque)) for value in found):
            return "Use an array of fixed size, with a count of the items that are in use."
        if all(isinstance(value, (set, dict)) for value in found):
            return "Use the same keys on every path, or an array of fixed size with a count for what grows."
        return "Give every path the same one, and keep a number or a flag that says which case it is."

    def _concrete(self, use: Use) -> Any:
        remaining = possible(self)
        if len(remaining) > 1:
            raise self._refusal(use)
        return remaining[0][1]

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        return dispatch.split(op, *operands)

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        """Among the arrays that are joined, so that an alternative that is a selection gets its turn."""
        arrays, *rest = args
        if type(arrays) not in (list, tuple):
            return NotImplemented
        return dispatch.split(lambda *each: call(function, type(arrays)(each), *rest, **kwargs), *arrays)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return dispatch.get_attribute(self, name)

    def __getitem__(self, key: object) -> Any:
        return dispatch.get_item(self, key)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return dispatch.split(lambda fn: dispatch.call(fn)(*args, **kwargs), self)

    def __copy__(self) -> Any:
        return dispatch.split(copy.copy, self)

    def __deepcopy__(self, memo: object) -> Any:
        return dispatch.split(copy.deepcopy, self)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return dispatch.split(functools.partial(getattr(ufunc, method), **kwargs), *args)

    def __repr__(self) -> str:
        return context.placeholder(f"one of {', '.join(repr(value) for _, value in self.options)}")


def possible(x: object, facts: Facts | None = None) -> list[tuple[Flag, Any]]:
    """The alternatives that the enclosing conditions leave. Anything but a choice is its own only alternative."""
    if type(x) is not Choice:
        return [(True, x)]
    options = [(logic.known(flag, facts), value) for flag, value in x.options]
    sure = [option for option in options if option[0] is True]
    return sure[:1] or [option for option in options if option[0] is not False] or options[:1]


def options_of(x: object) -> Sequence[tuple[Flag, Any]]:
    """All the alternatives, whatever the enclosing conditions are."""
    return x.options if type(x) is Choice else [(True, x)]


def is_traced(x: object) -> bool:
    """Whether only the device knows `x`: it is an array there, or a choice that one decides."""
    return not x._is_host if type(x) is Choice else values.is_on_device(x)


def may_be(x: object, sentinel: object) -> bool:
    """Whether `x` is a choice that is `sentinel` on some path."""
    return type(x) is Choice and any(option is sentinel for _, option in x.options)


def may_be_unbound(x: object) -> bool:
    return may_be(x, UNBOUND)


def decided(x: object, use: Use) -> Any:
    """`x`, or the only alternative that the enclosing conditions leave of it."""
    return x._concrete(use) if type(x) is Choice else x
