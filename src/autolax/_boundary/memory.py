"""NumPy arguments that are views of one array.

`jax.jit` would copy each on its own. A function that stores into its arguments is handed the array that
owns the memory as well, and the others become views of that again.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from autolax._runtime.ops import indexing, subscripts
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind, Value

_WORK = 1000  # Whether two views overlap is NP-hard. Past this much work NumPy says that they may.


def owner_of(array: Any) -> Any:
    """The array whose elements `array` shows, or itself if a store could not go through that one."""
    owner = array
    while type(owner) is np.ndarray and type(owner.base) is np.ndarray:
        owner = owner.base
    if owner is array or owner.dtype != array.dtype:
        return array
    if not (owner.flags.c_contiguous and array.flags.writeable):
        return array
    return array if any(n % array.itemsize for n in (_distance(array, owner), *array.strides)) else owner


def shared_owners(leaves: Iterable[object]) -> set[int]:
    """The ids of the owners of the arrays that overlap another."""
    groups: dict[int, dict[int, Any]] = {}
    for leaf in leaves:
        if type(leaf) is np.ndarray:
            groups.setdefault(id(owner_of(leaf)), {})[id(leaf)] = leaf
    return {
        key
        for key, group in groups.items()
        if any(np.may_share_memory(a, b, _WORK) for a, b in itertools.combinations(group.values(), 2))
    }


def any_shared(leaves: Sequence[object]) -> bool:
    return len(set(map(id, leaves))) < len(leaves) or bool(shared_owners(leaves))


def _distance(array: Any, owner: Any) -> int:
    return int(array.ctypes.data - owner.ctypes.data)


def place_in(owner: Any, array: Any) -> tuple[int, tuple[int, ...]]:
    """The first element of `owner` that `array` shows, and the elements between its neighbours on each axis."""
    return _distance(array, owner) // array.itemsize, tuple(n // array.itemsize for n in array.strides)


def attach(view: Value, owner: Value, first: Any, steps: tuple[int, ...]) -> None:
    """Make `view` follow `owner`. `first` is traced, so that a view which moves is not traced again."""

    def take(of: Value) -> Any:
        grids = np.indices(view.shape, sparse=True)
        places = sum((grid * step for grid, step in zip(grids, steps, strict=True)), first)
        return indexing.read(of.reshape(-1), subscripts.trusted(Value(places, Kind.NUMPY), of.size))

    view.window = values.View(owner, take)
