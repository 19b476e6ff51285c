"""Find a dynamic key among many static ones, by a search and not by a branch for each."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._analysis.intervals import Interval
from autolax._runtime.values import bounds, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Kind

_FEW = 8
_LARGEST = 2**31


def _parts(key: object) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def position(keys: Collection[Any], key: object) -> Any:
    """The place of `key` in the order of `keys`, or -1. None unless those are many ints, or tuples of them like it."""
    parts = tuple(map(values.boxed, _parts(key)))
    are_ints = (values.is_scalar(x) and values.number_type(x) is int for x in parts)
    if len(keys) <= _FEW or not all(are_ints) or not all(bounds.fits(x, np.int64) for x in parts):
        return None
    if any((type(each) is tuple, len(_parts(each))) != (type(key) is tuple, len(parts)) for each in keys):
        return None
    rows = list(map(_parts, keys))
    if not all(isinstance(x, (int, np.integer)) and -_LARGEST < x < _LARGEST for row in rows for x in row):
        return None
    places, table = {row: n for n, row in enumerate(rows)}, np.array(rows, np.int64)

    def search(*wanted: Any) -> Any:
        low, sizes = table.min(0), np.ptp(table, axis=0) + 1
        strides = np.cumprod([1, *sizes[:-1]])
        order = np.argsort(codes := (table - low) @ strides)
        given = jnp.stack([jnp.asarray(x).astype(np.int64) for x in wanted])
        found = jnp.asarray(order)[jnp.searchsorted(codes[order], ((given - low) * strides).sum())]
        return jnp.where((jnp.asarray(table)[found] == given).all(), found, -1)

    if np.prod(np.ptp(table, axis=0) + 1.0) >= 2.0**63:
        return None
    found = compute(lambda *wanted: places.get(wanted, -1), search, parts, Kind.PYTHON)
    if values.is_on_device(found):
        found.eager.bounds = Interval(-1, len(rows) - 1)
    return found
