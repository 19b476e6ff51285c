"""Affine expressions: an integer as a constant plus a sum of multiples of unknowns.

They show that `x[t - 5 : t]` has five elements whatever `t` is, and that `x[2 * i + 1]` moves by 2 when `i`
moves by 1. An unknown, or *symbol*, is any hashable object.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval, Operator

S = TypeVar("S", bound=Hashable)

#: Without a limit, a long chain of additions would take quadratic time.
_MOST_TERMS = 7


@dataclass(frozen=True)
class Affine(Generic[S]):
    """`terms` gives each symbol's coefficient, which is never 0. So equal expressions compare equal."""

    terms: Mapping[S, int]
    constant: int = 0

    def __hash__(self) -> int:
        return hash((frozenset(self.terms.items()), self.constant))

    def __add__(self, other: Affine[S]) -> Affine[S]:
        sums = {s: self.coefficient(s) + other.coefficient(s) for s in (*self.terms, *other.terms)}
        return Affine({s: n for s, n in sums.items() if n}, self.constant + other.constant)

    def __mul__(self, factor: int) -> Affine[S]:
        return Affine({s: n * factor for s, n in self.terms.items() if factor}, self.constant * factor)

    def __neg__(self) -> Affine[S]:
        return self * -1

    def __sub__(self, other: Affine[S]) -> Affine[S]:
        return self + -other

    @property
    def as_constant(self) -> int | None:
        return None if self.terms else self.constant

    def coefficient(self, symbol: S) -> int:
        return self.terms.get(symbol, 0)

    def bounds(self, symbols: Mapping[S, Interval]) -> Interval:
        """Its least and greatest value, given those of its symbols."""
        parts = [intervals.hull(n * end for end in symbols[s]) for s, n in self.terms.items()]
        return Interval(self.constant + sum(p.low for p in parts), self.constant + sum(p.high for p in parts))


def apply(op: Operator, *args: Affine[S]) -> Affine[S] | None:
    """`op(*args)` for a function of the module `operator`, or None if that is not affine or is too long."""
    if op is operator.mul:
        x, factor = args if args[0].terms else args[::-1]
        return None if factor.terms else x * factor.constant
    result = op(*args) if op in (operator.add, operator.sub, operator.neg) else None
    return result if isinstance(result, Affine) and len(result.terms) <= _MOST_TERMS else None
