"""Integers as affine expressions of traced values, which show that `x[t - 5 : t]` has five elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autolax._runtime.core.structure import Same
from autolax._runtime.values import values


class Linear(NamedTuple):
    """An integer as a sum of multiples of unknowns, which shows that `x[t - 5 : t]` has five elements."""

    terms: dict[Same, int]
    constant: int


def of(x: Any) -> Linear | None:
    if isinstance(x, (int, np.integer)):
        return Linear({}, int(x))
    if not values.is_scalar(x) or values.number_type(x) is not int:
        return None
    return x.linear or Linear({Same(x.data): 1}, 0)


def combine(op: Callable[..., Any], args: Sequence[Any]) -> Linear | None:
    if op is operator.neg:
        op, args = operator.sub, (0, *args)
    if op not in (operator.add, operator.sub, operator.mul):
        return None
    a, b = map(of, args)
    if a is None or b is None:
        return None
    if op is operator.mul:
        a, b = (b, a) if b.terms else (a, b)
        return (
            None
            if b.terms
            else Linear({k: v * b.constant for k, v in a.terms.items()}, a.constant * b.constant)
        )
    terms = {k: op(a.terms.get(k, 0), b.terms.get(k, 0)) for k in a.terms | b.terms}
    return (
        Linear({k: v for k, v in terms.items() if v}, op(a.constant, b.constant)) if len(terms) < 8 else None
    )


def difference(a: Any, b: Any) -> int | None:
    """`a - b`, if that is the same whatever is traced."""
    result = combine(operator.sub, (a, b))
    return None if result is None or any(result.terms.values()) else result.constant
