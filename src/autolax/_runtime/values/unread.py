"""A large or growing part of an argument that no trace has read, and that therefore costs a call nothing.

It is left out of the cache key. It can say its length, look up a constant and be appended to. Any other use
starts the call again, with the real contents in its place.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, nodes
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.nodes import ATOMS
from autolax._runtime.core.retrace import RetraceHints, Retry
from autolax._runtime.core.stand_in import UNBOUND, Flag, Referrer, StandIn, Use

_COLLECTING = "collecting what is appended"


def _item(container: Any, key: Any) -> Any:
    """A key for `container[key]`, if that is a constant or is missing."""
    try:
        item = container[key]
    except (LookupError, TypeError):
        item = UNBOUND
    return (nodes.typed(item), item is UNBOUND) if type(item) in ATOMS or item is UNBOUND else None


class Unread(StandIn, Referrer):
    """Stands for the caller's `original`. `need` tells the boundary to copy it after all.

    `tail` is an ordinary list among the arguments, which the boundary adds to the original after the call. If it is
    None, each item is appended as an effect.
    """

    _hides_identity = True

    def __init__(self, original: Any, tail: list[Any] | None, need: Callable[[], None]) -> None:
        self._original, self._tail, self._need = original, tail, need
        self._can_append, self._has_grown = type(original) is list, False
        self._answers: list[tuple[Callable[[Any], object], object]] = []
        """What the trace has asked of the original, and what every call has to answer."""

    def reaches(self) -> object:
        return self._tail

    def _refusal(self, use: Use) -> BaseException:
        self._need()
        if here.scope is not OUTSIDE:
            return Retry()
        problem = "a derivative rule reads a part of an argument that the function itself does not"
        return ConversionError(problem, "Pass that part to the rule as an argument.")

    def _ask(self, question: Callable[[Any], Any]) -> Any:
        if self._has_grown or type(self._original) not in (list, dict, set):
            raise self._refusal(Use.OBJECT)
        self._answers.append((question, answer := question(self._original)))
        return answer

    def _example(self) -> object:
        raise self._refusal(Use.OBJECT)

    def _length(self) -> Any:
        return self._ask(len)

    def _truth(self) -> Flag:
        return self._ask(bool)

    def _contains(self, item: object) -> Any:
        if type(item) not in ATOMS or type(self._original) is list:
            raise self._refusal(Use.SEQUENCE)
        return self._ask(lambda container: item in container)

    def __getitem__(self, key: Any) -> Any:
        if type(key) not in ATOMS or self._ask(lambda container: _item(container, key)) is None:
            raise self._refusal(Use.SEQUENCE)
        return self._original[key]

    def _get(self, key: Any, default: Any = None) -> Any:
        return self[key] if self._contains(key) else default

    def _append(self, item: object) -> None:
        hints, original = RetraceHints.current(), self._original
        self._has_grown = True
        if self._tail is not None and hints.tries(_COLLECTING):
            if here.scope.root is not here.scope.outermost:
                hints.give_up(_COLLECTING)
            return dispatch.call(self._tail.append)(item)  # type: ignore[no-any-return]
        self._answers.append((lambda container: operator.is_(container, original), True))
        return dispatch.hand_over(original.append, item)

    def __getattr__(self, name: str) -> Any:
        if name == "append" and self._can_append:
            return ArrayMethod(Unread._append, self)
        if name == "get" and type(self._original) is dict:
            return ArrayMethod(Unread._get, self)
        if name.startswith("__") and not hasattr(self._original, name):
            raise AttributeError(name)
        raise self._refusal(Use.OBJECT)

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        return self

    def _refuse(self, *_: object) -> Any:
        raise self._refusal(Use.OBJECT)

    _indexed = __repr__ = __reduce_ex__ = __delitem__ = __call__ = __enter__ = __exit__ = _refuse
