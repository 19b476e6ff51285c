"""Pad the arrays that a function of the host gives, since a callback has to give the same shapes on every run."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import numpy as np

from autolax._runtime.core import capacities
from autolax._runtime.core.capacities import Room
from autolax._runtime.ops.selections import Extent, within_capacity
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values.values import Kind, Value

Array = np.ndarray[Any, Any]


class Padding:
    """For one call in the user's code. An axis varies if the `samples` differ along it, or an earlier run has."""

    def __init__(self, key: Hashable, samples: Sequence[Sequence[Array]], inputs: int) -> None:
        """`inputs` is the size of the largest operand, which a vector is likely to stay within."""
        self._key, self._restarts = key, Room.current().capacities
        self._shapes = [list(x.shape) for x in samples[0]]
        self._itemsizes = [x.itemsize for x in samples[0]]
        self._axes = [(n, axis) for n, shape in enumerate(self._shapes) for axis in range(len(shape))]
        self.varying: set[tuple[int, int]] = set()
        for n, axis in self._axes:
            lengths = {sample[n].shape[axis] for sample in samples}
            if len(lengths) > 1 or (self._restarts and (key, n, axis) in self._restarts.grown):
                self.varying.add((n, axis))
                expected = inputs if len(self._shapes[n]) == 1 else 0
                self._shapes[n][axis] = capacities.capacity(
                    (key, n, axis), self._step(n, axis), max(lengths), expected
                )

    def _step(self, n: int, axis: int) -> int:
        """The bytes that one more along this axis takes."""
        return self._itemsizes[n] * math.prod(max(x, 1) for k, x in enumerate(self._shapes[n]) if k != axis)

    def can_take(self, arrays: Sequence[Array]) -> bool:
        """False if an axis turns out to vary, and the call cannot be made again."""
        fixed = (each for each in self._axes if each not in self.varying)
        return bool(self._restarts) or all(
            arrays[n].shape[axis] == self._shapes[n][axis] for n, axis in fixed
        )

    def padded(self, arrays: Sequence[Array]) -> list[Array]:
        """The length of each axis, and then the arrays. One that does not fit is cut, and fails the check."""
        results = [np.array([arrays[n].shape[axis] for n, axis in self._axes], np.int32)]
        for array, shape in zip(arrays, self._shapes, strict=True):
            if list(array.shape) != shape:
                array = array[*map(slice, shape)]
                array = np.pad(
                    array, [(0, room - length) for length, room in zip(array.shape, shape, strict=True)]
                )
            results.append(array)
        return results

    def extents(self, lengths: jax.Array, origins: frozenset[str]) -> list[list[Extent]]:
        """Check the lengths that a run has given, and make the extents of each array of them."""
        found: list[list[Extent]] = [[None] * len(shape) for shape in self._shapes]
        for (n, axis), data in zip(self._axes, lengths, strict=True):
            room, length, key = self._shapes[n][axis], Value(data, Kind.NUMPY, origins), (self._key, n, axis)
            if (n, axis) in self.varying:
                found[n][axis] = within_capacity(data, room, origins)
            if self._restarts or (n, axis) in self.varying:
                capacities.costs_its_capacity(key)
                is_wrong = length > room if (n, axis) in self.varying else length != room
                raise_if(is_wrong, capacities.overflow(key, self._step(n, axis), room, length))
        return found
