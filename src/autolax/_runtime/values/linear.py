"""Integers as affine expressions of traced values, which show that `x[t - 5 : t]` has five elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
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


def difference(a: object, b: object) -> int | None:
    """`a - b`, if that is the same whatever is traced."""
    result = combine(operator.sub, (a, b))
    return None if result is None else result.as_constant
