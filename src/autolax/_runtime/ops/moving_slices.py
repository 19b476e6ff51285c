"""Slices that start at a traced position, such as `x[i : i + 4]` and `x[i:]`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError, current_site
from autolax._lower import types
from autolax._runtime.core import capacities, width
from autolax._runtime.core.context import Unroll, here
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.ops import conversions, selections, subscripts
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import bounds, dtypes, evaluation, exact, linear, logic, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Kind, Numeric, Value
from autolax._runtime.values.views import Around, goes_around

_LONG_AXIS = 512
_SHORT_WINDOW = 4
"""A window is short if this many of it fit in its axis."""


@dataclass(eq=False)
class MovingSlice:
    """`array[start : start + length]` along `axis`. `rest` is the index that is left to apply to that block."""

    array: Value
    axis: int
    start: Value
    rest: subscripts.Index
    length: int
    goes_around: bool = False
    """Whether a block that would overhang is moved inwards, and then rotated so that it begins at `start`."""
    may_be_negative: bool = False

    def _place(self) -> tuple[Any, Any]:
        """Where the block begins, and by how much it is rotated. None if it is the whole axis, or is not rotated."""
        start = subscripts.position_for(self.array, self.start)
        if not self.goes_around:
            return start, None
        if self.length == self.array.shape[self.axis]:
            return None, start
        first = lax.min(start, start.dtype.type(self.array.shape[self.axis] - self.length))
        return first, start - first

    def _block(self, data: jax.Array, first: Any) -> jax.Array:
        return lax.dynamic_slice_in_dim(
            data, first, self.length, self.axis, allow_negative_indices=self.may_be_negative
        )

    def read(self) -> Value:
        block, origins = subscripts.elements(self.array), values.origins_of(self.array, self.start)
        if self.goes_around and self.length < self.array.shape[self.axis] and block.ndim == 1:
            # XLA fuses a gather into what uses it, also in a batch of iterations.
            start = subscripts.position_for(self.array, self.start)
            places = start + lax.iota(start.dtype, self.length)
            return Value(
                block.at[places].get(mode="clip", wrap_negative_indices=False), self.array.kind, origins
            )
        first, turn = self._place()
        if first is not None:
            block = self._block(block, first)
        if turn is not None:
            block = self._block(lax.concatenate([block, block], self.axis), turn)
        return Value(block, self.array.kind, origins)

    def holding(self, block: jax.Array) -> jax.Array:
        """The data of the array, with `block` in place of the slice."""
        data, (first, turn) = subscripts.elements(self.array), self._place()
        if turn is not None:
            back = turn.dtype.type(self.length) - turn
            block = self._block(lax.concatenate([block, block], self.axis), back)
        if first is None:
            return block
        if turn is not None:  # What lay past the end was filled in by the read.
            is_inside = lax.broadcasted_iota(turn.dtype, block.shape, self.axis) >= turn
            block = lax.select(is_inside, block, self._block(data, first))
        return lax.dynamic_update_slice_in_dim(
            data, block, first, self.axis, allow_negative_indices=self.may_be_negative
        )


def has_slice(raw_index: Any) -> bool:
    return any(type(part) is slice for part in (raw_index if type(raw_index) is tuple else (raw_index,)))


def fixed_length(part: slice, size: int) -> int | None:
    length = None if part.start is None or part.stop is None else linear.difference(part.stop, part.start)
    step = 1 if part.step is None else part.step
    return length if length is not None and 0 < length <= size and type(step) is int and step > 0 else None


def _is_traced(part: slice) -> bool:
    return any(values.is_dynamic(x) and not x.is_host for x in subscripts.leaves_of([part]))


def has_traced_length(part: slice, size: int) -> bool:
    """A length that follows the index of a static loop counts as traced too, where unrolling would take long."""
    if goes_around(part) or not any(map(values.is_dynamic, subscripts.leaves_of([part]))):
        return False
    if fixed_length(part, size) is not None:
        return False
    return _is_traced(part) or (
        EnclosingLoops.current().are_long and RetraceHints.current().tries("masking slices")
    )


def _longest(part: slice, size: Numeric, count: Callable[[], Value]) -> int | None:
    """The most elements that a short window such as `a[max(0, i - 3) : i]` spans, which is all that it costs.

    Where that depends on the data, as for a sparse row, a direct call finds it as it finds a capacity.
    """
    if type(size) is not int or part.step is not None or part.start is None or part.stop is None:
        return None
    most = None if bounds.may_be(part.stop, high=-1) else linear.greatest_difference(part.stop, part.start)
    if most is not None:
        return max(most, 1) if most * _SHORT_WINDOW <= size else None
    ends = values.data_of(part.start), values.data_of(part.stop)
    if (
        size < _LONG_AXIS
        or not EnclosingLoops.current().exist
        or not all(map(values.is_dynamic, (part.start, part.stop)))
    ):
        return None
    key, pairs = (_longest, current_site()), zip(*map(exact.samples_of, ends), strict=True)
    sampled = (stop - start for start, stop in pairs if values.is_number(start) and values.is_number(stop))
    room = capacities.of_a_window(key, max(sampled, default=0))
    if room is None or room * _SHORT_WINDOW > size:
        return None
    raise_if(count() > room, capacities.overflow(key, 1, room, count() * _SHORT_WINDOW))
    return room


def _starts(part: slice, length: int) -> Interval:
    """Where a slice of fixed length may start. A condition may have narrowed either of its bounds."""
    starts, stops = (bounds.of(end) or dtypes.INT64 for end in (part.start, part.stop))
    return starts.intersect(Interval(stops.low - length, stops.high - length))


def _fits(part: slice, length: int, size: int) -> bool:
    starts = _starts(part, length)
    return starts.within(Interval(0, size - length)) or starts.within(Interval(-size, -length - 1))


def is_cut_short(part: slice, size: int) -> bool:
    """Whether a slice of fixed length may overhang, and no earlier trace has shown that its use needs that length."""
    length = fixed_length(part, size) if _is_traced(part) and type(size) is int else None
    return (
        length is not None
        and not _fits(part, length, size)
        and RetraceHints.current().may_cut(current_site())
    )


def cut(part: slice, size: Numeric) -> tuple[slice, Value]:
    """`part` of `size` elements, as a slice of fixed length that begins with them, and their traced count."""
    step = 1 if part.step is None else conversions.index(part.step)
    if type(step) is not int:
        raise selections.refusal(step)
    if not step:
        raise ValueError("slice step cannot be zero")
    if any(subscripts.is_mask(x) and x.kind is Kind.NUMPY for x in (part.start, part.stop)):
        raise TypeError("slice indices must be integers or None or have an __index__ method")
    given = size, part.start, part.stop
    ends = [x if x is None else conversions.index(subscripts.not_promoted(x)) for x in given]
    most = known.high if (known := bounds.of(size)) else dtypes.INT32.high - 1
    dtype = dtypes.int_dtype(Interval(0, most + 1))

    def near(end: Any) -> Any:
        """Any bound that is further out has the same effect."""
        if type(end) is not Value:
            return max(min(end, most), -most - 1) if type(end) is int else end
        data = values.on_device(end)
        return dtypes.as_integer(data if bounds.fits(end, dtype) else data.clip(-most - 1, most), dtype)

    def measured(size: Any, start: Any, stop: Any) -> tuple[jax.Array, jax.Array]:
        low, high = (0, size) if step > 0 else (-1, size - 1)
        with width.users() if dtype == np.int32 else width.wide():
            start, stop = (
                default if x is None else jnp.clip(jnp.where(x < 0, x + size, x), low, high)
                for x, default in zip((start, stop), (low, high) if step > 0 else (high, low), strict=True)
            )
            count = jnp.maximum(stop - start if step == 1 else -((start - stop) // step), 0)
            first = start if step > 0 else start + 1
        return types.convert(first, dtype, True), types.convert(count, dtype, True)

    # Equal bounds give one count, and so slices that meet need no check of their lengths.
    key = cut, step, *(linear.of(x) or linear.of(end) for x, end in zip(given, ends, strict=True))
    found = here.scope.remembered(key, lambda: measured(*map(near, ends)))
    length, origins = fixed_length(part, size) if type(size) is int else None, values.origins_of(*ends)
    first = evaluation.python_int(found[0], Interval(0, most), origins)
    longest = length or _longest(
        part, size, lambda: evaluation.python_int(found[1], Interval(0, most), origins)
    )
    # After an overflow the run goes on, and has to stay within the window.
    counted = here.scope.remembered((key, longest), lambda: found[1].clip(None, dtype.type(longest or most)))
    count = evaluation.python_int(
        counted if longest and not length else found[1],
        Interval(0, -(-(longest or most) // abs(step))),
        origins,
    )
    if length is not None:
        selections.CutShort(site := current_site()).attach(count)
        RetraceHints.current().cut.add(site)
    if step > 0 and part.start is None:
        return slice(None, None, step), count
    return slice(first, Around(longest), step), count


def check_fits(part: slice, length: int, size: int) -> None:
    """Refuse a slice that is taken at its full length, when the call runs and if it overhangs."""
    start = part.start

    def check() -> None:
        from_the_end = logic.both(truth(start > -size - 1), truth(start < -length))
        from_the_start = logic.both(truth(start > -1), truth(start < size - length + 1))
        fits = logic.either(from_the_start, from_the_end)
        if values.is_on_host(fits):
            exact.step(_must_hold, fits.data)
        elif fits is False and start.is_host:
            raise Unroll("a slice that depends on its index is cut short", start.data.axis)
        else:
            error = ConversionError(
                f"this slice overhangs its sequence of {size} items, and its use needs all {length} of its own",
                f"Python would cut it short. Pad the sequence, or keep the start from 0 to {size - length}.",
            )
            raise_if(logic.negate(fits), error)

    if not _fits(part, length, size):
        subscripts.checked_once((check_fits, linear.of(start), length, size), check)


def _must_hold(flag: Any) -> bool:
    if not flag:
        raise IndexError
    return True


def moving_slice(array: Value, index: subscripts.Index) -> MovingSlice | None:
    for n, (part, axis) in enumerate(subscripts.with_axes(index, array.ndim)):
        if type(part) is not slice:
            continue
        rest, size = (*index[:n], slice(None, None, part.step), *index[n + 1 :]), array.shape[axis]
        dynamic = list(filter(values.is_dynamic, subscripts.leaves_of([part])))
        if goes_around(part):
            return MovingSlice(array, axis, part.start, rest, part.stop.length or size, goes_around=True)
        if not dynamic:
            continue
        if (length := fixed_length(part, size)) is not None:
            check_fits(part, length, size)
            may_be_negative = _starts(part, length).low < 0
            return MovingSlice(array, axis, part.start, rest, length, may_be_negative=may_be_negative)
        if all(x.is_host for x in dynamic):
            raise Unroll("the length of a slice depends on its index", dynamic[0].data.axis)
        raise selections.refusal(*(x for x in dynamic if not x.is_host))
    return None
