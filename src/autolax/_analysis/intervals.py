"""Interval analysis: the least and the greatest value of an integer, and how each operator changes them.

The integers are Python's, which never overflow, and a bool is 0 or 1. Code that computes in a fixed width
must check that the result lies `within` the interval `of_dtype`.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from numpy.typing import DTypeLike

Operator = Callable[..., object]


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @property
    def as_constant(self) -> int | None:
        return self.low if self.low == self.high else None

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def intersect(self, other: Interval) -> Interval:
        """The common part. If there is none, its `low` is above its `high`."""
        return Interval(max(self.low, other.low), min(self.high, other.high))


BOOL = Interval(0, 1)
_MOST_BITS = 128
"""A larger shift or power is not worked out: it fits no dtype."""


def hull(numbers: Iterable[int]) -> Interval:
    """The least interval that holds all of `numbers`."""
    ordered = sorted(numbers)
    return Interval(int(ordered[0]), int(ordered[-1]))


def union(*parts: Interval) -> Interval:
    return hull(itertools.chain(*parts))


def of_dtype(dtype: DTypeLike) -> Interval:
    """All the values of an integer or bool type."""
    if np.dtype(dtype) == bool:
        return BOOL
    limits = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]  # NumPy's does not know `int4`.
    return Interval(int(limits.min), int(limits.max))


def apply(op: Operator, *args: Interval) -> Interval | None:
    """An interval that holds `op(*xs)` for all `xs` in `args`, or None if there is no rule for the case."""
    transfer = _TRANSFER.get(op)
    return transfer(*args) if transfer else None


def satisfying(op: Operator, x: Interval, y: Interval) -> Interval:
    """The part of `x` in which the comparison `op(x, y)` can hold."""
    if op is operator.ne:
        return Interval(x.low + (y.as_constant == x.low), x.high - (y.as_constant == x.high))
    low = x.low if op in (operator.lt, operator.le) else y.low + (op is operator.gt)
    high = x.high if op in (operator.gt, operator.ge) else y.high - (op is operator.lt)
    return x.intersect(Interval(low, high))


def sign(x: int) -> int:
    return (x > 0) - (x < 0)


def truncated_div(x: int, y: int) -> int:
    """Division as in C and XLA, which rounds towards zero. Python's `//` rounds down."""
    return sign(x * y) * (abs(x) // abs(y))


def truncated_rem(x: int, y: int) -> int:
    return x - y * truncated_div(x, y)


def select(which: int, *cases: int) -> int:
    return cases[which]


def _at_corners(op: Callable[..., int], *args: Interval) -> Interval:
    """For an operator that is monotonic in each argument while the others are fixed."""
    return hull(itertools.starmap(op, itertools.product(*args)))


def _quotient(op: Callable[..., int], x: Interval, y: Interval) -> Interval | None:
    if y.low > 0 or y.high < 0:
        return _at_corners(op, x, y)
    return None


def _modulus(x: Interval, y: Interval) -> Interval | None:
    if y.low <= 0:
        return Interval(y.low + 1, 0) if y.high < 0 else None
    return Interval(0, min(x.high, y.high - 1) if x.low >= 0 else y.high - 1)


def _equal(x: Interval, y: Interval) -> Interval:
    may_be = x.low <= y.high and y.low <= x.high
    return Interval(int(x.low == x.high == y.low == y.high), int(may_be))


def _is_zero(x: Interval) -> Interval:
    return _equal(x, Interval(0, 0))


def _bitwise(op: Callable[..., int], x: Interval, y: Interval) -> Interval | None:
    both = union(x, y)
    if both.within(BOOL):
        return _at_corners(op, x, y)
    if op is operator.and_ and max(x.low, y.low) >= 0:
        return Interval(0, min(each.high for each in (x, y) if each.low >= 0))
    most = 1 << max(both.high, ~both.low).bit_length()
    return Interval(0 if both.low >= 0 else -most, most - 1)


def _shift(op: Callable[..., int], x: Interval, y: Interval) -> Interval | None:
    return _at_corners(op, x, y) if y.low >= 0 and (op is operator.rshift or y.high <= _MOST_BITS) else None


def _power(x: Interval, y: Interval) -> Interval | None:
    most = max(-x.low, x.high, 1)
    if y.low < 0 or (most > 1 and y.high > _MOST_BITS):
        return None
    most **= min(y.high, _MOST_BITS)
    return Interval(min(x.low, 1) if x.low >= 0 else 0 if y.as_constant in (2, 4) else -most, most)


def _select(which: Interval, *cases: Interval) -> Interval | None:
    is_valid = which.within(Interval(0, len(cases) - 1))
    return union(*cases[which.low : which.high + 1]) if is_valid else None


_MONOTONIC: list[Callable[..., int]] = [operator.add, operator.sub, operator.mul, operator.neg, operator.pos]
_MONOTONIC += [operator.lt, operator.le, operator.gt, operator.ge, min, max, int, sign]
_TRANSFER: dict[Operator, Callable[..., Interval | None]] = {
    **{op: partial(_at_corners, op) for op in _MONOTONIC},
    **{op: partial(_quotient, op) for op in (operator.floordiv, truncated_div)},
    **{op: partial(_bitwise, op) for op in (operator.and_, operator.or_, operator.xor)},
    operator.mod: _modulus,
    operator.invert: partial(_at_corners, operator.invert),
    operator.lshift: partial(_shift, operator.lshift),
    operator.rshift: partial(_shift, operator.rshift),
    operator.pow: _power,
    truncated_rem: lambda x, y: _modulus(x, y) if x.low >= 0 and y.low > 0 else None,
    operator.abs: lambda x: Interval(max(x.low, -x.high, 0), max(-x.low, x.high)),
    operator.eq: _equal,
    operator.ne: lambda x, y: _is_zero(_equal(x, y)),
    operator.not_: _is_zero,
    bool: lambda x: _is_zero(_is_zero(x)),
    select: _select,
}
