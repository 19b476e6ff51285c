"""Slices of fixed length that start at a traced position, such as `x[i : i + 4]`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolax._runtime.core.context import Unroll
from autolax._runtime.ops import selections, subscripts
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import truth
from autolax._runtime.values import exact, linear, logic, promotion, values
from autolax._runtime.values.values import Value


@dataclass(eq=False)
class MovingSlice:
    """`array[start : start + length]` along `axis`. `rest` is the index that is left to apply to that block."""

    array: Value
    axis: int
    start: Value
    rest: subscripts.Index
    length: int | None = None
    """None for the whole axis, rotated so that it begins at `start`."""
    may_be_negative: bool = False

    def read(self) -> Value:
        if self.length is None:
            block = jnp.roll(subscripts.elements(self.array), -values.on_device(self.start), self.axis)
        else:
            data, start = subscripts.elements(self.array), values.on_device(self.start)
            block = lax.dynamic_slice_in_dim(
                data, start, self.length, self.axis, allow_negative_indices=self.may_be_negative
            )
        return Value(block, self.array.kind, values.origins_of(self.array, self.start))

    def holding(self, block: jax.Array) -> jax.Array:
        """The data of the array, with `block` in place of the slice."""
        if self.length is None:
            return jnp.roll(block, values.on_device(self.start), self.axis)
        data, start = subscripts.elements(self.array), values.on_device(self.start)
        return lax.dynamic_update_slice_in_dim(
            data, block, start, self.axis, allow_negative_indices=self.may_be_negative
        )


AROUND = "around"
"""As the end of a slice: go on from the other end of the axis, until the start is reached again."""


def check_window(start: Value, length: int, size: int) -> bool:
    """Raise IndexError where a slice overhangs its sequence. Returns whether `start` may be negative."""
    from_the_end = logic.both(truth(start > -size - 1), truth(start < -length))
    from_the_start = logic.both(truth(start > -1), truth(start < size - length + 1))
    fits = logic.either(from_the_start, from_the_end)
    if values.is_on_host(fits):
        exact.step(_must_hold, fits.data)
    elif fits is False and start.is_host:
        raise Unroll("a slice that depends on its index is cut short", start.data.axis)
    else:
        branches.fail_unless(fits, IndexError("a slice with a traced start overhangs its array"))
    return from_the_end is not False


def _must_hold(flag: Any) -> bool:
    if not flag:
        raise IndexError
    return True


def has_slice(raw_index: Any) -> bool:
    return any(type(part) is slice for part in (raw_index if type(raw_index) is tuple else (raw_index,)))


def goes_around(part: object) -> bool:
    return type(part) is slice and part.stop is AROUND


def fixed_length(part: slice, size: int) -> int | None:
    length = None if part.start is None or part.stop is None else linear.difference(part.stop, part.start)
    step = 1 if part.step is None else part.step
    return length if length is not None and 0 < length <= size and type(step) is int and step > 0 else None


def has_traced_length(part: slice, size: int) -> bool:
    is_traced = any(values.is_dynamic(x) and not x.is_host for x in subscripts.leaves_of([part]))
    return is_traced and not goes_around(part) and fixed_length(part, size) is None


def moving_slice(array: Value, index: subscripts.Index) -> MovingSlice | None:
    for n, (part, axis) in enumerate(subscripts.with_axes(index, array.ndim)):
        if type(part) is not slice:
            continue
        rest = (*index[:n], slice(None, None, part.step), *index[n + 1 :])
        dynamic = list(filter(values.is_dynamic, subscripts.leaves_of([part])))
        if goes_around(part):
            return MovingSlice(array, axis, part.start + (part.step < 0), rest)
        if not dynamic:
            continue
        if (length := fixed_length(part, array.shape[axis])) is not None:
            start = part.start if part.start.is_host else promotion.widened(part.start)
            may_be_negative = check_window(start, length, array.shape[axis])
            return MovingSlice(array, axis, start, rest, length, may_be_negative)
        if all(x.is_host for x in dynamic):
            raise Unroll("the length of a slice depends on its index", dynamic[0].data.axis)
        raise selections.refusal(*(x for x in dynamic if not x.is_host))
    return None
