"""Slices of fixed length that start at a traced position."""

from __future__ import annotations

from typing import Any

import jax.numpy as jnp
from jax import lax

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.control import branches
from autolax._runtime.items import subscripts
from autolax._runtime.state import arithmetic, exact, logic, values
from autolax._runtime.state.context import Unroll, because


class MovingSlice:
    """A slice of fixed length that starts at a traced position."""

    def __init__(
        self, array: values.Value, axis: int, start: Any, length: int, rest: tuple[Any, ...]
    ) -> None:
        self.array, self.axis, self.length, self.rest = array, axis, length, rest
        self.start, self.may_be_negative = start, check_window(start, length, array.shape[axis])

    def read(self) -> values.Value:
        data, start = jnp.asarray(values.on_device(self.array)), values.on_device(self.start)
        block = lax.dynamic_slice_in_dim(
            data, start, self.length, self.axis, allow_negative_indices=self.may_be_negative
        )
        return values.Value(block, self.array.kind, values.origins_of(self.array, self.start))

    def updated(self, new: Any) -> Any:
        return self.holding(rt.stores.updated(self.read(), self.rest, new))

    def holding(self, block: Any) -> Any:
        data, start = jnp.asarray(values.on_device(self.array)), values.on_device(self.start)
        return lax.dynamic_update_slice_in_dim(
            data, block, start, self.axis, allow_negative_indices=self.may_be_negative
        )


def check_window(start: Any, length: int, size: int) -> bool:
    """Make sure that a slice lies within its sequence. Gives whether it may count from the end."""

    def overhang() -> None:
        raise IndexError("a slice with a traced start overhangs its array")

    from_the_end = logic.both(logic.truth(start > -size - 1), logic.truth(start < -length))
    from_the_start = logic.both(logic.truth(start > -1), logic.truth(start < size - length + 1))
    fits = logic.either(from_the_start, from_the_end)
    if type(fits) is values.Value and fits.is_host:
        exact.step(_must_hold, fits.data)
    elif fits is False and start.is_host:
        raise Unroll("a slice that depends on its index is cut short", start.data.axis)
    else:
        branches.either_way(fits, lambda: None, overhang, [])
    return from_the_end is not False


def _must_hold(flag: Any) -> bool:
    if not flag:
        raise IndexError
    return True


def of_subscript(array: values.Value, raw_index: Any) -> MovingSlice | None:
    has_slice = any(type(part) is slice for part in (raw_index if type(raw_index) is tuple else (raw_index,)))
    return moving_slice(array, subscripts.parts_of(raw_index, array.ndim)) if has_slice else None


def moving_slice(array: values.Value, index: tuple[Any, ...]) -> MovingSlice | None:
    for n, (part, axis) in enumerate(zip(index, subscripts.axes_of(index, array.ndim), strict=True)):
        late = [x for x in subscripts.leaves_of([part]) if values.is_late(x)] if type(part) is slice else []
        if not late:
            continue
        length = (
            None if part.start is None or part.stop is None else arithmetic.difference(part.stop, part.start)
        )
        step = 1 if part.step is None else part.step
        if length is not None and 0 < length <= array.shape[axis] and type(step) is int and step > 0:
            return MovingSlice(
                array, axis, part.start, length, (*index[:n], slice(None, None, step), *index[n + 1 :])
            )
        if all(x.is_host for x in late):
            raise Unroll("the length of a slice depends on its index", late[0].data.axis)
        raise ConversionError(
            "the length of this slice is traced",
            f"A bound is traced because {because(values.origins_of(*late))}. Take a slice of fixed length, as in "
            "`x[i : i + 4]`, or mask the whole array: `jnp.where(jnp.arange(len(x)) < n, x, 0)`.",
        )
    return None
