"""What is between the brackets after an array: its parts, the axes that they apply to, and their bounds."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.values import dtypes, evaluation, exact, promotion, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Value

Index = tuple[Any, ...]
"""The parts of a subscript, as `parts_of` gives them."""


def not_promoted(index: object) -> Any:
    """`index`, after refusing a traced float: eagerly that may be an int, which a join has promoted."""
    if values.is_on_device(index) and not index.shape and values.number_type(index) is float:
        raise ConversionError(
            "this index is a float, or an int that has met a float on another path",
            "Start from an int such as `-1` or `len(xs)`, or write `int(...)`.",
        )
    return index


def parts_of(index: object, ndim: int) -> Index:
    def part(x: object) -> Any:
        x = not_promoted(x)
        if type(x) is slice:
            return slice(*map(values.boxed, (x.start, x.stop, x.step)))
        if isinstance(x, (list, tuple, range)):
            return evaluation.as_array(x) if len(x) else np.zeros(0, int)
        return int(x) if isinstance(x, int) and type(x) is not bool else values.boxed(x)

    parts = list(map(part, index if type(index) is tuple else (index,)))
    # `a[i, :]` is `a[i]`, which compiles to faster code.
    rest = list(itertools.dropwhile(is_integer, parts))
    takes_all = (p is ... or (type(p) is slice and p.start is p.stop is p.step is None) for p in rest)
    if len(rest) < len(parts) and all(takes_all):
        axes_of(parts, ndim)
        del parts[len(parts) - len(rest) :]
    return tuple(parts)


def leaves_of(index: Sequence[Any]) -> list[Any]:
    return [x for p in index for x in ((p.start, p.stop, p.step) if type(p) is slice else (p,))]


def rebuild(index: Sequence[Any], leaves: Sequence[Any]) -> Index:
    rest = iter(leaves)
    return tuple(slice(next(rest), next(rest), next(rest)) if type(p) is slice else next(rest) for p in index)


def is_integer(part: object) -> bool:
    is_an_int = isinstance(part, int) and type(part) is not bool  # It may be a member of an `IntEnum`.
    return is_an_int or (values.is_scalar(part) and values.number_type(part) is int)


def is_mask(part: object) -> bool:
    return not values.is_number(part) and values.number_type(part) is bool


def is_basic(index: Sequence[Any]) -> bool:
    return all(p is None or p is ... or type(p) is slice or is_integer(p) for p in index)


def axes_of(index: Sequence[Any], ndim: int) -> list[int]:
    """The first axis that each part of `index` applies to."""
    widths = [0 if p is None or p is ... or type(p) is bool else p.ndim if is_mask(p) else 1 for p in index]
    widths = [ndim - sum(widths) if p is ... else width for p, width in zip(index, widths, strict=True)]
    if sum(widths) > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {sum(widths)} were indexed"
        )
    return [sum(widths[:n]) for n in range(len(index))]


def with_axes(index: Sequence[Any], ndim: int) -> Iterator[tuple[Any, int]]:
    return zip(index, axes_of(index, ndim), strict=True)


def is_one_block(array: Value, index: Sequence[Any]) -> bool:
    """Whether `lax.dynamic_slice` can serve: the index is all integers, and no dimension is symbolic."""
    return all(map(is_integer, index)) and all(type(n) is int for n in array.shape)


def out_of_bounds(index: int, axis: int, size: int) -> str:
    return f"index {index} is out of bounds for axis {axis} with size {size}"


def _in_range(index: int, size: int, axis: int) -> bool:
    if not -size <= index < size:
        raise IndexError(out_of_bounds(index, axis, size))
    return True


def check_bounds(array: Value, index: Sequence[Any], strict: bool) -> bool:
    """Whether each integer in `index` is known to lie in `range(size)` for its axis.

    If `strict`, those that the host computes raise NumPy's IndexError when they are out of bounds.
    """
    proven = True
    for part, axis in with_axes(index, array.ndim):
        if not is_integer(part):
            continue
        data, size = values.data_of(part), array.shape[axis]
        if type(size) is not int:
            proven = False
            continue
        is_static = isinstance(data, (int, np.integer))
        bounds = Interval(int(data), int(data)) if is_static else exact.bounds_of(data)
        proven &= bounds is not None and bounds.within(Interval(0, size - 1))
        is_in_range = bounds and bounds.within(Interval(-size, size - 1))
        if strict and not is_in_range and not isinstance(data, jax.Array):
            compute(_in_range, _in_range, [part, size, axis])
    return proven


def for_jax(index: Sequence[Any]) -> Index:
    def leaf(x: object, in_slice: bool) -> Any:
        if type(x) is not Value:
            return int(x) if isinstance(x, np.integer) else x
        if in_slice:
            return operator.index(x)
        # JAX adds the length of the axis to a negative index, in the index's own dtype.
        return x.data if is_mask(x) and not values.is_dynamic(x) else promotion.widened(values.on_device(x))

    return tuple(
        slice(*(leaf(x, True) for x in leaves_of([p]))) if type(p) is slice else leaf(p, False) for p in index
    )


def corner(array: Value, index: Sequence[Any]) -> list[Any]:
    starts, dtype = [*for_jax(index), *[0] * (array.ndim - len(index))], dtypes.int_dtype()
    return [types.convert(x, dtype, False) if hasattr(x, "dtype") else dtype.type(x) for x in starts]


def elements(array: Value) -> jax.Array:
    """The data of `array`, to be moved and not computed with. So it keeps its gradient on lanes that have failed."""
    return jnp.asarray(values.transferable(array.data))


def gather(array: Value, index: Sequence[Any], proven: bool) -> jax.Array:
    data = elements(array)
    if proven and is_one_block(array, index) and any(map(values.is_dynamic, index)):
        sizes = (1,) * len(index) + array.shape[len(index) :]
        block = lax.dynamic_slice(data, corner(array, index), sizes, allow_negative_indices=False)
        return lax.squeeze(block, range(len(index)))
    return data[for_jax(index)]


def r_(*parts: Any) -> Any:
    return np.r_[parts]


def c_(*parts: Any) -> Any:
    return np.c_[parts]
