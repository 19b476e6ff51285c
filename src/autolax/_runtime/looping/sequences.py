"""What a `for` loop can be staged over: anything with a length and an item for each trip."""

from __future__ import annotations

import builtins
import collections
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import jax

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.control import branches
from autolax._runtime.items import access
from autolax._runtime.state import aliases, arithmetic, choices, exact, hidden_state, logic, markers, values
from autolax._runtime.state.context import Unroll, here
from autolax._runtime.state.stand_in import StandIn
from autolax._runtime.state.structure import Composite, Parts

SHORT = 8
"""A static loop of at most this many trips runs in Python."""
_SHORT_LIST = 32
_ROWS = "these rows"


@dataclass(frozen=True)
class Options:
    stage: bool | None = None
    unroll: int | None = None
    max_steps: int | None = None
    checkpoints: int | None = None


@dataclass(frozen=True)
class Hinted:
    """The iterable or test of a loop, with the choices that `autolax.loop` made for it."""

    value: Any
    options: Options

    def __iter__(self) -> Iterator[Any]:
        return iterate(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def reaches(self) -> Any:
        return self.value


class Progress(Hinted):
    """In place of a progress bar over something traced. It shows nothing."""

    def __init__(self, iterable: Any) -> None:
        super().__init__(iterable, _NO_OPTIONS)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _ignore

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        return None


def _ignore(*args: Any, **kwargs: Any) -> None:
    return None


def unhinted(value: Any) -> tuple[Any, Options]:
    return (value.value, value.options) if isinstance(value, Hinted) else (value, _NO_OPTIONS)


_NO_OPTIONS = Options()


@dataclass(frozen=True)
class Indexed:
    length: Any
    """An int, a symbolic dimension, a traced int, or None if it never ends."""
    item: Callable[[Any], Any]
    reach: tuple[Any, ...] = ()
    worth_staging: bool = True

    def reaches(self) -> Any:
        return self.reach

    def after(self, skipped: int) -> Indexed:
        length = self.length if self.length is None else self.length - skipped
        return replace(self, length=length, item=lambda trip: self.item(trip + skipped)) if skipped else self


class Range(StandIn, Composite):
    """A `range` with a traced bound."""

    __slots__ = ("start", "step", "stop")

    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step

    def take_apart(self) -> tuple[Hashable, Parts]:
        return None, (self.start, self.stop, self.step)

    @classmethod
    def put_together(cls, layout: Any, parts: Parts) -> Any:
        return cls(*parts)

    @property
    def length(self) -> Any:
        span = arithmetic.difference(self.stop, self.start)
        if span is not None and type(self.step) is int:
            return len(range(0, span, self.step))
        span = self.stop if type(self.start) is int and self.start == 0 else self.stop - self.start
        if type(self.step) is int and self.step == 1:
            count = span
        else:
            # Dividing each bound first keeps a span of over 31 bits from overflowing.
            (a, r), (b, s) = divmod(self.stop, self.step), divmod(self.start, self.step)
            is_exact = not any(
                type(x) is values.Value and not x.is_host for x in (self.start, self.stop, self.step)
            )
            count = -(-span // self.step) if is_exact else a - b - (s - r) // self.step
        return (
            jax.core.max_dim(count, 0)
            if jax.export.is_symbolic_dim(count)
            else rt.builtin_twins.max_(count, 0)
        )

    def _refusal(self, use: str) -> BaseException:
        return _unknown_length(self.start, self.stop, self.step)

    def __iter__(self) -> Iterator[Any]:
        return _trips(indexed(self))  # type: ignore[arg-type]


def _unknown_length(*bounds: Any) -> BaseException:
    if all(bound.is_host for bound in bounds if type(bound) is values.Value):
        return Unroll("the length of a sequence depends on its index")
    return ConversionError(
        "a sequence whose length is traced is used outside a `for` loop",
        "Loop over it directly, or use `jnp.arange` of the largest length and a mask. A generator cannot yield "
        "in a loop whose length is traced.",
    )


def _trips(source: Indexed) -> Iterator[Any]:
    if source.length is not None and type(source.length) is not int:
        raise _unknown_length(source.length)
    return map(source.item, itertools.count() if source.length is None else range(source.length))


class Rows:
    """The iterator of `zip`, `enumerate` and their kin, where a loop over it could be staged."""

    def __init__(self, source: Indexed, options: Options) -> None:
        self.source, self.options, self.position = source, options, 0
        self._lengths = [(part, len(part)) for part in source.reach if type(part) is list]
        self._maker = aliases.Maker(aliases.this_merge(_ROWS) if self._lengths else None)

    def remaining(self) -> Indexed:
        if any(len(items) != length for items, length in self._lengths):
            raise aliases.Unreadable(
                "a list changes its length while `zip`, `enumerate` or `map` runs over it",
                "Loop over a copy, or write a `while` loop with an index.",
                None,
                [self._maker],
            )
        return self.source.after(self.position)

    def reaches(self) -> Any:
        return self.source

    def __iter__(self) -> Rows:
        return self

    def __next__(self) -> Any:
        aliases.will_read(self)
        hidden_state.check_not_hidden(self)
        item = next(_trips(self.remaining()))
        self.position += 1
        return item


def indexed(iterable: Any) -> Indexed | None:
    """`iterable` as a source of trips, if it can be one."""
    iterable = values.boxed(iterable)
    kind = type(iterable)
    if kind is range or kind is Range:
        start, step = iterable.start, iterable.step
        length = iterable.length if kind is Range else max(0, -((start - iterable.stop) // step))
        return Indexed(length, lambda trip: _affine(start, step, trip), (iterable,))
    if kind is values.Value and iterable.shape:
        return Indexed(iterable.shape[0], iterable.__getitem__, (iterable,))
    if kind is Rows:
        return iterable.remaining()  # type: ignore[no-any-return]
    if kind is list and aliases.is_kept_apart(_ROWS):
        return None  # It changes its length in the meantime.
    if kind in (list, tuple) and not choices.is_open(iterable) and not markers.is_growing(iterable):
        is_long = markers.has_stretch(iterable) or (len(iterable) > _SHORT_LIST and _are_alike(iterable))
        return Indexed(len(iterable), lambda trip: access.get_item(iterable, trip), (iterable,), is_long)
    return None


def _affine(start: Any, step: Any, trip: Any) -> Any:
    offset = trip if type(step) is int and step == 1 else trip * step
    return offset if type(start) is int and start == 0 else offset + start


def _are_alike(items: Any) -> bool:
    return all(
        type(x) is values.Value or type(x) is tuple or values.is_number(x) or values.is_array(x)
        for x in items
    )


def iterate(iterable: Any) -> Iterator[Any]:
    """`iter(iterable)`, with boxed items."""
    if here.scope.root.is_plain:
        return iter(iterable)  # type: ignore[no-any-return]
    if type(iterable) is choices.Choice:
        return iter(choices.resolve(lambda x: tuple(iterate(x)), iterable))  # type: ignore[no-any-return]
    if choices.is_open(iterable):
        raise markers.alternatives(iterable)._refusal("a sequence")  # type: ignore[union-attr]
    aliases.will_read(iterable)
    hidden_state.check_not_hidden(iterable)
    method = rt.calls.special_method(iterable, "__iter__")
    iterator = method() if method else iter(markers.spelled_out(values.boxed(iterable)))
    if not method and isinstance(iterable, (list, dict, set, collections.deque)) and here.scope.root.staging:
        return _Live(iterable, iterator)
    advance = rt.calls.special_method(iterator, "__next__")
    return map(values.boxed, iter(functools.partial(_next_item, advance), _NEVER) if advance else iterator)


class _Live:
    """The iterator of a container, which a traced branch may unsettle in the meantime."""

    def __init__(self, container: Any, iterator: Iterator[Any]) -> None:
        self.container, self.iterator, self.size = container, iterator, len(container)

    def reaches(self) -> Any:
        return self.container

    def __iter__(self) -> _Live:
        return self

    def __next__(self) -> Any:
        size = len(self.container)
        if (size != self.size or size == 1) and (choice := markers.alternatives(self.container)) is not None:
            raise choice._refusal("a sequence")
        self.size = size
        return values.boxed(next(self.iterator))


def _next_item(advance: Callable[[], Any]) -> Any:
    failures = here.scope.failures
    count, item = len(failures), advance()
    if any(isinstance(failure.error, StopIteration) for failure in failures[count:]):
        raise ConversionError(
            "this iterator ends on a traced condition",
            "Write a `while` loop with that condition as its test.",
        )
    return item


_NEVER = object()


# The builtins that make sequences


def range_(*args: Any) -> Any:
    if not any(isinstance(arg, StandIn) or jax.export.is_symbolic_dim(arg) for arg in args) or len(args) > 3:
        return range(*args)
    if any(map(choices.is_open, args)):
        return choices.resolve(range_, *args)
    bounds = [rt.builtin_twins.index(arg) for arg in args]
    if all(type(bound) is int for bound in bounds):
        return range(*bounds)
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    branches.either_way(logic.truth(step == 0), lambda: range(0, 0, 0), lambda: None, [])
    return Range(start, stop, step)


def _sources(iterables: Any, always: bool = False) -> tuple[list[Indexed], Options] | None:
    """The iterables as sources, if they all can be and it may pay."""
    plain = [unhinted(iterable) for iterable in iterables]
    found = [indexed(value) for value, _ in plain if type(value) is not Rows or _is_temporary(value)]
    sources = [source for source in found if source is not None]
    options = next((o for _, o in plain if o is not _NO_OPTIONS), _NO_OPTIONS)
    if len(sources) < len(plain) or not (always or all(source.worth_staging for source in sources)):
        return None
    for value, _ in plain:
        if type(value) is Rows:
            hand_over(value)
    return sources, options


def _is_temporary(rows: Rows) -> bool:
    return rows.position == 0 and (here.scope.journal is None or not here.scope.journal.is_old(rows))


def hand_over(iterator: Any) -> None:
    """Staged code takes over this iterator, and its own position no longer means anything."""
    aliases.will_read(iterator)
    aliases.identity_of(iterator).spoil(aliases.Refusal(
        "this iterator is used again after a loop that was staged or left on a traced condition",
        "Index an array in place of the iterator, or make a `list` of it first.",
    ))  # fmt: skip


def _shortest(lengths: list[Any]) -> Any:
    finite = [length for length in lengths if length is not None]
    if any(jax.export.is_symbolic_dim(length) for length in finite):
        return finite[0] if len(finite) == 1 else jax.core.min_dim(finite[0], _shortest(finite[1:]))
    return rt.builtin_twins.min_(finite) if finite else None


def zip_(*iterables: Any, strict: bool = False) -> Any:
    if any(map(choices.is_open, iterables)):
        return choices.resolve(lambda *each: tuple(zip_(*each, strict=strict)), *iterables)
    found = _sources(iterables) if len(set(map(id, iterables))) == len(iterables) else None
    if found is None or (
        strict and len({s.length if type(s.length) is int else id(s) for s in found[0]}) > 1
    ):
        return zip(*map(iterate, iterables), strict=strict)
    sources, options = found
    reach = tuple(part for source in sources for part in source.reach)
    length = _shortest([source.length for source in sources])
    return Rows(Indexed(length, lambda trip: tuple(source.item(trip) for source in sources), reach), options)


def enumerate_(iterable: Any, start: Any = 0) -> Any:
    if choices.is_open(iterable):
        return choices.resolve(lambda items: tuple(enumerate_(items, start)), iterable)
    found = _sources([iterable])
    if found is None:
        counter = (start + n for n in itertools.count()) if isinstance(start, StandIn) else None
        return (
            zip(counter, iterate(iterable), strict=False) if counter else enumerate(iterate(iterable), start)
        )
    (source,), options = found
    return Rows(replace(source, item=lambda trip: (_affine(start, 1, trip), source.item(trip))), options)


def reversed_(sequence: Any) -> Any:
    found = None if type(sequence) is Rows else _sources([sequence])
    if found is None:
        if choices.is_open(sequence):
            return choices.resolve(lambda items: tuple(reversed_(items)), sequence)
        aliases.will_read(sequence)
        return reversed(markers.spelled_out(sequence))
    (source,), options = found
    return Rows(replace(source, item=lambda trip: source.item(source.length - 1 - trip)), options)


def count(start: Any = 0, step: Any = 1) -> Any:
    if any(isinstance(x, float) for x in (start, step)):
        return itertools.count(start, step)
    return Rows(Indexed(None, lambda trip: _affine(start, step, trip)), _NO_OPTIONS)


def map_(function: Any, *iterables: Any, **options: Any) -> Any:
    found = None if options or not iterables else _sources(iterables, always=True)
    apply = rt.calls.call(function)
    if found is None:
        return builtins.map(apply, *map(iterate, iterables), **options)
    sources, hints = found
    reach = (function, *(part for source in sources for part in source.reach))
    length = _shortest([source.length for source in sources])
    return Rows(
        Indexed(
            length,
            lambda trip: apply(*(source.item(trip) for source in sources)),
            reach,
            any(s.worth_staging for s in sources),
        ),
        hints,
    )


def pairwise(iterable: Any) -> Any:
    found = None if type(iterable) is Rows else _sources([iterable])
    if found is None or type(found[0][0].length) is not int:
        return itertools.pairwise(iterate(iterable))
    (source,), options = found
    pairs = replace(
        source, length=max(source.length - 1, 0), item=lambda t: (source.item(t), source.item(t + 1))
    )
    return Rows(pairs, options)


def product(*iterables: Any, repeat: int = 1) -> Any:
    found = None if any(type(x) is Rows for x in iterables) else _sources(iterables)
    if found is None or any(type(source.length) is not int for source in found[0]):
        return itertools.product(*map(iterate, iterables), repeat=repeat)
    sources = found[0] * repeat
    strides = list(itertools.accumulate([s.length for s in reversed(sources)], operator.mul, initial=1))

    def item(trip: Any) -> Any:
        return tuple(
            s.item(trip // stride % s.length) for s, stride in zip(sources, strides[-2::-1], strict=True)
        )

    return Rows(Indexed(strides[-1], item, tuple(part for s in sources for part in s.reach)), found[1])


def is_on_host(length: Any) -> bool:
    return type(length) is int or isinstance(values.data_of(length), exact.Exact)
