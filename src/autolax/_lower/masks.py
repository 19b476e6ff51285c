"""A mask has one flag for each operand or result, such as whether it has a tangent."""

from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any, TypeVar

Mask = tuple[bool, ...]
T = TypeVar("T")


def pick(mask: Iterable[bool], values: Iterable[T]) -> list[T]:
    return list(compress(values, mask))


def put(mask: Iterable[bool], values: Iterable[Any], picked: Iterable[Any]) -> list[Any]:
    """`values` with the masked ones replaced: the inverse of `pick`."""
    new = iter(picked)
    return [next(new) if chosen else value for chosen, value in zip(mask, values, strict=True)]


def negate(mask: Iterable[bool]) -> Mask:
    return tuple(not each for each in mask)


def either(*masks: Iterable[bool]) -> Mask:
    return tuple(map(any, zip(*masks, strict=True)))


def settle(mask: Mask, spread: Callable[[Mask], Iterable[bool]]) -> Mask:
    """The least mask that includes `mask` and that `spread` adds nothing to."""
    while (wider := either(mask, spread(mask))) != mask:
        mask = wider
    return mask
