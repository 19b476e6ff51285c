"""What is between the brackets after an array: its parts, the axes that they apply to, and their bounds."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeGuard, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._runtime.core import width
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.stand_in import Referrer
from autolax._runtime.heap.lifetimes import TryBlocks
from autolax._runtime.ops import conversions, extended_ints, text
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import bounds, dtypes, evaluation, exact, linear, logic, markers, values
from autolax._runtime.values.values import Kind, Value

T = TypeVar("T")
Index = tuple[Any, ...]
"""The parts of a subscript, as `parts_of` gives them."""
_HOST_INTEGERS = frozenset({int, np.int32, np.int64})


def not_promoted(index: object) -> Any:
    """`index`, after refusing a traced float: eagerly that may be an int, which a join has promoted."""
    if extended_ints.is_traced_float(index) and not index.eager.is_extended_int:
        raise extended_ints.refusal("index")
    return extended_ints.as_int(index)


def wrapped(index: Any, length: Any) -> Any:
    """A dynamic index of a list, counted from the start."""
    return index + length * (index < 0) if bounds.may_be(index, high=-1) else index


def from_start(index: Any, length: Any, message: str) -> Any:
    """Any index of a list of this length, counted from the start. Raises `IndexError(message)` if it is outside."""
    index = conversions.index(not_promoted(values.boxed(index)))
    if type(index) is int:
        raise_if(length <= index if index >= 0 else length < -index, IndexError(message))
        return index if index >= 0 else length + index
    index = wrapped(index, length)
    raise_if(logic.either(truth(index < 0), truth(index >= length)), IndexError(message))
    return index


def is_host_element(array: object, index: object) -> TypeGuard[Value]:
    """Whether NumPy can read or store `array[index]` as it is. Loops over static tables do little else."""
    if type(array) is not Value or type(array.held) is not np.ndarray or array.window is not None:
        return False
    parts = index if type(index) is tuple else (index,)
    return len(parts) == array.held.ndim and _HOST_INTEGERS.issuperset(map(type, parts))


def parts_of(index: object, ndim: int) -> Index:
    def part(x: object) -> Any:
        x = not_promoted(x)
        if type(x) is slice:
            return slice(*map(values.boxed, (x.start, x.stop, x.step)))
        if markers.as_choice(x) is not None:
            return x
        if markers.packed_in(x) is not None or isinstance(x, Referrer):
            return evaluation.as_array(x)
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
    widths = [ndim - sum(widths) if p is ... else own for p, own in zip(index, widths, strict=True)]
    if sum(widths) > ndim:
        raise IndexError(
            f"too many indices for array: array is {ndim}-dimensional, but {sum(widths)} were indexed"
        )
    return [sum(widths[:n]) for n in range(len(index))]


def with_axes(index: Sequence[Any], ndim: int) -> Iterator[tuple[Any, int]]:
    return zip(index, axes_of(index, ndim), strict=True)


# Bounds.


def out_of_bounds(index: int, axis: int, size: int) -> str:
    return f"index {index} is out of bounds for axis {axis} with size {size}"


def lies_within(part: object, low: int, high: int) -> bool:
    """Whether an integer, or each of an array of them, is known to lie from `low` to `high`."""
    return (known := bounds.of_items(part)) is not None and known.within(Interval(low, high))


def trusted(part: Any, size: int) -> Any:
    """`part`, which needs no check: wherever its use has any effect, it lies in `range(size)`."""
    if not values.is_on_device(part):
        return part
    position = Value(part.data, Kind.NUMPY, part.origins)
    position.eager.bounds = Interval(0, max(size - 1, 0))
    return position


def checked_once(key: Hashable, check: Callable[[], T]) -> T:
    """`check()`, unless it has been made on this path, and no `try` can have caught its failure since."""
    return here.scope.remembered((key, *TryBlocks.current().observers), check)


def checked(array: Value, index: Sequence[Any]) -> Index:
    """`index`, with NumPy's IndexError where it is out of bounds. Its traced integers then count from the start."""
    parts, axes = list(index), axes_of(index, array.ndim)
    if any(isinstance(part, float) for part in parts):  # As `best = math.inf` is, on a path that found none.
        like: Any = np.empty(1) if array.kind is Kind.NUMPY else jnp.empty(1)
        like[0.0]  # This raises.
    if array.kind is not Kind.NUMPY:
        return tuple(parts)
    # NumPy looks at the integers first, and then at the arrays of them.
    for n in sorted(range(len(parts)), key=lambda n: values.has_axes(parts[n])):
        part = parts[n]
        if values.number_type(part) is not int or type(size := array.shape[axes[n]]) is not int:
            continue
        if lies_within(part, 0, size - 1) or 0 in getattr(part, "shape", ()):
            continue
        if values.is_on_device(part) and values.is_dynamic(part):
            parts[n] = _position(part, axes[n], size)
        elif not lies_within(part, -size, size - 1):
            on_host = exact.step if values.is_dynamic(part) else operator.call
            on_host(_check_on_host, values.data_of(part), axes[n], size)
    return tuple(parts)


def in_base(array: Value, index: Index) -> tuple[Value, Index] | None:
    """Where one element of a view of plain slices lies, so that a loop need not make the view to get at it."""
    view = array.window
    is_element = (
        len(index) == array.ndim and all(map(is_integer, index)) and any(map(values.is_dynamic, index))
    )
    if view is None or view.index is None or array.kind is not Kind.NUMPY or not is_element:
        return None
    is_plain = (
        is_integer(x) or (type(x) is slice and all(type(n) in (int, type(None)) for n in leaves_of([x])))
        for x in view.index
    )
    if not all(is_plain) or not all(type(n) is int and n for n in (*view.of.shape, *array.shape)):
        return None
    given, found = iter(checked(array, index)), []
    for part, size in itertools.zip_longest(view.index, view.of.shape, fillvalue=slice(None)):
        if type(part) is slice:
            taken, n = range(cast(int, size))[part], conversions.index(next(given))
            part = taken.start + taken.step * (n if lies_within(n, 0, len(taken) - 1) else n % len(taken))
        found.append(part)
    return view.of, tuple(found)


def _check_on_host(index: Any, axis: int, size: int) -> bool:
    for outside in np.extract(np.less(index, -size) | np.greater_equal(index, size), index):
        raise IndexError(out_of_bounds(outside, axis, size))
    return True


def _position(part: Value, axis: int, size: int) -> Any:
    def check() -> Any:
        dtype = dtypes.int_dtype(
            intervals.union(intervals.of_dtype(values.dtype_of(part)), Interval(0, size))
        )
        given = dtypes.as_integer(part.data, dtype)
        data = given if lies_within(part, 0, 2**64) else jnp.where(given < 0, given + size, given)
        if not lies_within(part, -size, size - 1):
            # As an unsigned number, a position that is still negative is too large.
            outside = data.astype(f"uint{8 * data.dtype.itemsize}") >= size
            first = Value(given.ravel()[outside.argmax()], Kind.NUMPY) if part.shape else part
            error = IndexError(text.deferred(out_of_bounds, first, axis, size))
            is_outside = Value(outside.any() if part.shape else outside, Kind.PYTHON, part.origins)
            raise_if(not size or is_outside, error)
        return trusted(Value(data, Kind.NUMPY, part.origins), size)

    return checked_once((_position, linear.of(part) or Same(part.data), values.dtype_of(part), size), check)


def is_one_block(array: Value, index: Sequence[Any]) -> bool:
    """Whether `lax.dynamic_slice` can serve: the index is all integers that are known to be in range."""
    if not all(map(is_integer, index)) or not all(type(n) is int for n in array.shape):
        return False
    return all(lies_within(part, 0, size - 1) for part, size in zip(index, array.shape, strict=False))


# What JAX is handed.


def in_width_of(array: Value) -> contextlib.AbstractContextManager[None]:
    """Around JAX's indexing, which otherwise makes positions of 64 bits for any array."""
    return width.users() if array.kind is Kind.JAX else contextlib.nullcontext()


def position_for(array: Value, part: Any) -> Any:
    """The data of an integer, or an array of them. One that is too wide for a JAX array stays out of its range."""
    data = values.on_device(part)
    if not hasattr(data, "dtype"):
        return data
    # JAX adds the length of the axis to a negative index, in the index's own dtype.
    if data.dtype.itemsize < 4:
        return data.astype(np.int32)
    if array.kind is not Kind.JAX or width.jax_dtype(data.dtype) == data.dtype:
        return data
    if not bounds.fits(part, np.int32):
        data = data.clip(0 if data.dtype.kind == "u" else dtypes.INT32.low, dtypes.INT32.high)
    return data.astype(np.int32)


def for_jax(array: Value, index: Sequence[Any]) -> Index:
    def part(x: Any) -> Any:
        if type(x) is slice:
            return slice(*(operator.index(end) if values.is_numeric(end) else end for end in leaves_of([x])))
        if type(x) is not Value:
            return int(x) if isinstance(x, np.integer) else x
        return position_for(array, x) if values.number_type(x) is int else x.data

    return tuple(map(part, index))


def corner(array: Value, index: Sequence[Any]) -> list[Any]:
    starts = [*for_jax(array, index), *[0] * (array.ndim - len(index))]
    is_wide = any(x.dtype.itemsize > 4 for x in starts if hasattr(x, "dtype"))
    dtype = dtypes.int_dtype(None if is_wide else Interval(0, max(array.shape)))
    return [dtypes.as_integer(x, dtype) if hasattr(x, "dtype") else dtype.type(x) for x in starts]


def elements(array: Value) -> jax.Array:
    """The data of `array`, to be moved and not computed with. So it keeps its gradient on lanes that have failed."""
    return jnp.asarray(values.transferable(array.data))


def gather(array: Value, index: Sequence[Any]) -> jax.Array:
    data = elements(array)
    if is_one_block(array, index) and any(map(values.is_dynamic, index)):
        sizes = (1,) * len(index) + array.shape[len(index) :]
        block = lax.dynamic_slice(data, corner(array, index), sizes, allow_negative_indices=False)
        return lax.squeeze(block, range(len(index)))
    index = for_jax(array, index)
    with in_width_of(array):
        return data[index]


def r_(*parts: Any) -> Any:
    return np.r_[parts]


def c_(*parts: Any) -> Any:
    return np.c_[parts]
