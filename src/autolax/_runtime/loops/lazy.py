"""The lazy builtins and `itertools`, as generator functions. They are converted, so they can be staged as any is."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def each(items: Any) -> Iterator[Any]:
    yield from items


def chain(iterables: Any) -> Iterator[Any]:
    for items in iterables:
        yield from items


def zip_(first: Any, others: Any, strict: bool) -> Iterator[Any]:
    """`others` are generators."""
    for item in first:
        row: tuple[Any, ...] = (item,)
        for other in others:
            value = next(other, ...)
            if value is ...:
                if strict:
                    raise ValueError(
                        f"zip() argument {len(row) + 1} is shorter than argument{_earlier(len(row))}"
                    )
                return
            row += (value,)
        yield row
    for count, other in enumerate(others if strict else (), 1):
        if next(other, ...) is not ...:
            raise ValueError(f"zip() argument {count + 1} is longer than argument{_earlier(count)}")


def _earlier(count: int) -> str:
    return " 1" if count == 1 else f"s 1-{count}"


def enumerate_(items: Any, position: Any) -> Iterator[Any]:
    for item in items:
        yield position, item
        position += 1


def by_position(items: Any) -> Iterator[Any]:
    """Unlike `each`, it can be resumed where `items` is a choice."""
    indexable, position = items if isinstance(items, (list, tuple)) else list(items), 0
    while position < len(indexable):
        yield indexable[position]
        position += 1


def entries(view: Any, size: Any) -> Iterator[Any]:
    """`iter` of a dict or of its view, which had this `size`, where its keys differ between paths."""
    position = 0
    while True:
        if len(view) != size:
            raise RuntimeError("dictionary changed size during iteration")
        if position >= size:
            return
        yield list(view)[position]
        position += 1


def reversed_(items: Any) -> Iterator[Any]:
    def from_the_end(indexable: Any, positions: list[int]) -> Iterator[Any]:
        for position in positions[::-1]:
            if position >= len(indexable):
                return
            yield indexable[position]

    indexable = items if isinstance(items, (list, tuple)) else list(items)
    # The positions are fixed at once. They are a choice of static ones, unlike a `range`.
    return from_the_end(indexable, [position for position, _ in enumerate(indexable[:])])


def starmap(function: Any, rows: Any) -> Iterator[Any]:
    for row in rows:
        yield function(*row)


def filter_(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if item if test is None else test(item):
            yield item


def filterfalse(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if not (item if test is None else test(item)):
            yield item


def compress(pairs: Any) -> Iterator[Any]:
    for item, is_wanted in pairs:
        if is_wanted:
            yield item


def takewhile(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if not test(item):
            return
        yield item


def dropwhile(test: Any, items: Any) -> Iterator[Any]:
    has_begun = False
    for item in items:
        has_begun = has_begun or not test(item)
        if has_begun:
            yield item


def islice(items: Any, start: Any, stop: Any, step: Any) -> Iterator[Any]:
    """It takes no item past the last that it needs."""
    position = 0
    if stop is not None and stop <= 0 and start <= 0:
        return
    for item in items:
        if position >= start and (position - start) % step == 0 and (stop is None or position < stop):
            yield item
        position += 1
        if stop is not None and position >= stop and position >= start:
            return


def pairwise(items: Any) -> Iterator[Any]:
    last = ...
    for item in items:
        if last is not ...:
            yield last, item
        last = item


def accumulate(items: Any, combine: Any, initial: Any) -> Iterator[Any]:
    total = ... if initial is None else initial
    if initial is not None:
        yield initial
    for item in items:
        total = item if total is ... else combine(total, item)
        yield total
