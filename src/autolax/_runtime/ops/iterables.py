"""`iter`, `len` and unpacking, on any object."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, MappingView
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import here
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite
from autolax._runtime.core.stand_in import Referrer, StandIn, Use
from autolax._runtime.heap import aliases, opaque
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.staging import static_sizes
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.markers import is_open

_RESIZED = "the list that this loop changes"


def iterate(iterable: Iterable[Any]) -> Iterator[Any]:
    """`iter(iterable)`, with boxed items."""
    if here.scope.root.is_plain:
        return iter(iterable)
    if (choice := markers.as_choice(iterable)) is not None:
        if choice is not iterable:
            raise choice._refusal(Use.SEQUENCE)
        items: Iterable[Any] = resolve(lambda x: tuple(iterate(x)), choice)
        return iter(items)
    if (packed := markers.packed_in(markers.behind(iterable))) is not None:
        raise packed._refusal(Use.SEQUENCE)
    aliases.will_read(iterable)
    if isinstance(iterable, MappingView):
        aliases.will_read_within(iterable)
    opaque.check_not_hidden(iterable)
    method = special_method(iterable, "__iter__")
    iterator = method() if method else iter(markers.spelled_out(values.boxed(iterable)))
    if not method and can_change_size(iterable):
        return Live(iterable, iterator)
    advance = special_method(iterator, "__next__")
    return map(values.boxed, iter(functools.partial(_next_item, advance), object()) if advance else iterator)


def can_change_size(items: object) -> bool:
    return isinstance(items, (list, dict, set, collections.deque)) and here.scope.root.staging


class Live(Referrer):
    """The iterator of a container. It refuses to go on if a traced branch has changed the container's length."""

    def __init__(self, container: Any, iterator: Iterator[Any]) -> None:
        self.container, self.iterator, self.size = container, iterator, len(container)

    def reaches(self) -> object:
        return self.container

    def __iter__(self) -> Live:
        return self

    def __next__(self) -> Any:
        size = len(self.container)
        is_unsettled = (size != self.size or size == 1) and markers.is_unsettled(self.container)
        if is_unsettled or markers.packed_in(self.container) is not None:
            raise resized(self.container)
        self.size = size
        return values.boxed(next(self.iterator))


def resized(container: object) -> ConversionError:
    return InvalidatedRead(
        f"this {type(container).__name__} changes its length while a loop runs over it",
        "Loop over a copy, or write a `while` loop with an index.",
        None,
        [JoinSite(aliases.this_join(_RESIZED))],
    )


def will_be_resized(items: object) -> bool:
    """Whether an earlier trace has raised `resized` on this line. A list is then read by position, as it is then."""
    return type(items) is list and aliases.is_kept_apart(_RESIZED)


def _next_item(advance: Callable[[], Any]) -> Any:
    failures = Failures.current()
    count, item = len(failures), advance()
    if any(isinstance(failure.error, StopIteration) for failure in failures[count:]):
        fix = "Write a `while` loop with that condition as its test."
        raise ConversionError("this iterator ends on a traced condition", fix)
    return item


@static_sizes.if_refused
def unpack(value: Any) -> Any:
    """What to iterate over for `a, b = value` and `*value`."""
    if here.scope.root.is_plain:
        return value
    if is_open(value):
        return resolve(lambda option: tuple(unpack(option)), value)
    is_iterable = isinstance(value, Iterable) or hasattr(type(value), "__getitem__")
    return iterate(value) if is_iterable else value


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, StandIn):
        raise value._refusal(Use.MAPPING)
    return dict(value)


def unpack_mapping(value: object) -> Any:
    if is_open(value):
        return choices.decided(resolve(_as_dict, value), Use.MAPPING)
    aliases.will_read(value)
    return {key: values.boxed(item) for key, item in value.items()} if type(value) is dict else value


@operation("__len__", report=aliases.will_read)
def len_(x: Any) -> Any:
    return x._length() if isinstance(x, StandIn) else markers.length(x) if type(x) is list else len(x)
