"""Operations on containers, as plain Python. They are converted, so the sizes may be traced.

A set comes with a list of its members, since a loop over the set itself would be refused.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def are_equal(a: Any, b: Any) -> Any:
    # As in a list's own comparison, `in` asks first whether two items are one object.
    return len(a) == len(b) and all(a[n] in (b[n],) for n in range(len(a)))


def are_in_order(op: Any, a: Any, b: Any) -> Any:
    for n in range(min(len(a), len(b))):
        if a[n] not in (b[n],):
            return op(a[n], b[n])
    return op(len(a), len(b))


def first(items: Any, count: int) -> Any:
    return [items[n] for n in range(count)]


def picked(members: Any, other: Any, are_in_it: bool) -> Any:
    return [x for x in members if (x in other) == are_in_it]


def matches(items: Any, wanted: object) -> Any:
    return np.array([bool(item == wanted) for item in items])
