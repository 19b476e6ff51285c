"""Integers as affine expressions of traced values, which show that `x[t - 5 : t]` has five elements."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autolax._analysis import affine
from autolax._analysis.affine import Affine
from autolax._runtime.core.nodes import Same
from autolax._runtime.values import values


def of(x: Any) -> Affine[Same] | None:
    if isinstance(x, (int, np.integer)):
        return Affine({}, int(x))
    if not values.is_scalar(x) or values.number_type(x) is not int:
        return None
    return x.linear or Affine({Same(x.data): 1})


def combine(op: Callable[..., Any], args: Sequence[Any]) -> Affine[Same] | None:
    if op not in (operator.add, operator.sub, operator.mul, operator.neg):
        return None  # Asking about the operands of any other would only cost time.
    known = [found for found in map(of, args) if found]
    return affine.apply(op, *known) if len(known) == len(args) else None


@dataclass(slots=True)
class Extreme(values.Analysis):
    """Attached to what `min` or `max` gives for integers."""

    is_max: bool
    operands: list[Affine[Same]]


def note_extreme(result: object, operands: Sequence[object], *, is_max: bool) -> None:
    if type(result) is values.Value and not any(result is x for x in operands) and all(map(of, operands)):
        Extreme(is_max, [limit for x in operands for limit in _limits(x, is_max=is_max)]).attach(result)


def _limits(x: object, *, is_max: bool) -> list[Affine[Same]]:
    """Expressions that are at most `x`, or with `is_max` false, at least `x`."""
    extreme = Extreme.of(x)
    return [*filter(None, [of(x)]), *(extreme.operands if extreme and extreme.is_max is is_max else ())]


def greatest_difference(a: object, b: object) -> int | None:
    """A constant that `a - b` cannot exceed, as 4 is for `a = i + 1` and `b = max(0, i - 3)`."""
    pairs = itertools.product(_limits(a, is_max=False), _limits(b, is_max=True))
    found = (affine.apply(operator.sub, *pair) for pair in pairs)
    return min((x.as_constant for x in found if x and x.as_constant is not None), default=None)


def difference(a: object, b: object) -> int | None:
    """`a - b`, if that is the same whatever is traced."""
    result = combine(operator.sub, (a, b))
    return None if result is None else result.as_constant
