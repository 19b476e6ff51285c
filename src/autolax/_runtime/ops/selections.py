"""Selections: arrays whose length is traced, as `a[mask]` and `a[:n]` are.

A selection keeps an array of the largest size, its `whole`, and says for each axis which elements count.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError, Site, current_site
from autolax._runtime.core import capacities, dispatch, width
from autolax._runtime.core.context import Unroll, because, here
from autolax._runtime.core.nodes import Children, Composite
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import COMPARISONS, IN_PLACE, UFUNCS, Indexed, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.ops import float_errors, subscripts
from autolax._runtime.staging import static_sizes
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import choices, evaluation, values, views
from autolax._runtime.values.values import Analysis, Kind, Value

Extent = Any
"""What is selected along one axis: None for all, a traced int for that many from the start, or a mask."""


@dataclass(slots=True)
class CutShort(Analysis):
    """Attached to the length of a slice such as `a[i : i + 4]`, which is traced only because it may overhang."""

    site: Site | None


class Selection(StandIn, Composite):
    """The part of `whole` that lies within `extents`, which has an entry for each axis."""

    __slots__ = ("_site", "children")
    _description = "an array whose length is traced"
    has_identity = True

    def __init__(self, whole: Any, extents: Sequence[Extent]) -> None:
        self.children, self._site = (whole, *extents), current_site()

    @property
    def whole(self) -> Any:
        # A loop that has to keep arrays apart makes a choice of them.
        return choices.decided(self.children[0], Use.SELECTION)

    @property
    def extents(self) -> tuple[Extent, ...]:
        return tuple(choices.decided(part, Use.SELECTION) for part in self.children[1:])

    def take_apart(self) -> tuple[Hashable, Children]:
        kinds = tuple(None if extent is None else extent.ndim for extent in self.extents)
        return (self.whole.shape, kinds), self.children

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        whole, *extents = children
        if here.scope.root.staging:
            return cls(whole, extents)
        if any(map(values.is_abstract, children)):
            raise refusal(*extents)
        data = np.asarray(whole)
        for axis, extent in enumerate(extents):
            if extent is not None:
                data = data.take(np.flatnonzero(extent) if np.ndim(extent) else np.arange(extent), axis)
        return jnp.asarray(data) if isinstance(whole, jax.Array) else data

    def length_of(self, axis: int) -> Any:
        extent = self.extents[axis]
        return self.whole.shape[axis] if extent is None else count_of(extent)

    def _refusal(self, use: Use) -> BaseException:
        return refusal(*self.extents)

    def _example(self) -> object:
        return self.whole._example()

    def _length(self) -> Any:
        return self.length_of(0)

    def _contains(self, item: Any) -> Any:
        return (self == item).any()

    def _indexed(self) -> Indexed:
        rows = packed(self, 0)

        def item(n: Any) -> Any:
            return selection(rows.whole[subscripts.trusted(n, len(rows.whole))], rows.extents[1:])

        return Indexed(rows._length(), item, (rows,))

    def _sizes(self) -> Sequence[Value]:
        return [count_of(extent) for extent in traced_extents(self)]

    def _with_sizes(self, sizes: Sequence[int]) -> Any:
        x, counts = functools.reduce(packed, range(self.ndim), self), iter(sizes)
        return x.whole[*(slice(None if extent is None else next(counts)) for extent in self.extents)]

    def _call_with(self, call: Callable[..., Any], function: object, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch.call_on_selection(self, call, function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "size"):
            shape = tuple(map(self.length_of, range(self.ndim)))
            return shape if name == "shape" else math.prod(shape)
        if name in ("ndim", "dtype"):
            return getattr(self.whole, name)
        if name in ("real", "imag"):
            return Selection(getattr(self.whole, name), self.extents)
        if name == "T":
            return Selection(self.whole.T, self.extents[::-1])
        if name.startswith("__"):
            raise AttributeError(name)
        return dispatch.array_attribute(self, name)

    def __getitem__(self, index: object) -> Any:
        return dispatch.read_array(self, index)

    def __setitem__(self, index: Any, new: object) -> None:
        dispatch.write_array(self, index, new)

    def __copy__(self, memo: object = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    @width.widened
    @static_sizes.if_refused
    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if op in IN_PLACE:
            result = self._operate(IN_PLACE[op], *operands)
            if not evaluation.changes_in_place(self.whole):
                aliases.will_be_rebound(self.whole)
                return result
            evaluation.check_in_place(op, self.whole, whole_of(result))
            if any(not extent.shape for extent in traced_extents(self)):
                assign(self, result)
            else:  # What a mask leaves out of its copy is never read.
                dispatch.write_array(self.whole, ..., as_stored(self, result))
            return self
        if op is operator.matmul:
            return product(op, *operands)
        if op is divmod:
            return self._operate(operator.floordiv, *operands), self._operate(operator.mod, *operands)
        scales = op is operator.mul and any(map(values.is_number, operands))
        return elementwise(op, *operands, is_linear=scales or op in _LINEAR, like=UFUNCS.get(op))


_SEQUENCES = (list, tuple, range)
_LINEAR = frozenset({operator.add, operator.sub, operator.neg, *COMPARISONS.values()})


def refusal(*extents: Extent) -> BaseException:
    RetraceHints.current().refused.update(cut.site for cut in map(CutShort.of, extents) if cut)
    extent = next(each for each in extents if each is not None)
    if values.is_on_host(extent):
        return Unroll("a mask depends on its index", extent.data.axis)
    if extent.shape:
        return ConversionError(
            "the number of elements that this boolean mask selects is traced",
            "Keep the shape fixed: use `jnp.where(mask, x, 0)`, or the `where=` argument of a reduction.",
        )
    return ConversionError(
        "the length of this slice is traced",
        f"A bound is traced because {because(values.origins_of(extent))}. Take a slice of fixed length, as in "
        "`x[i : i + 4]`, or mask the whole array: `jnp.where(jnp.arange(len(x)) < n, x, 0)`.",
    )


def selection(whole: Value, extents: Sequence[Extent]) -> Any:
    return Selection(whole, extents) if any(extent is not None for extent in extents) else whole


def whole_of(x: object) -> Any:
    return x.whole if type(x) is Selection else x


def extents_of(x: object) -> tuple[Extent, ...]:
    return x.extents if type(x) is Selection else (None,) * len(getattr(x, "shape", ()))


def traced_extents(x: object) -> list[Value]:
    """The extents of the axes of `x` whose lengths are traced. Only a selection has any."""
    return [extent for extent in x.extents if extent is not None] if type(x) is Selection else []


def count_of(extent: Value) -> Any:
    if not extent.shape:
        return extent
    return evaluation.python_int(
        width.as_users(jnp.sum, extent.data), Interval(0, len(extent)), extent.origins
    )


def within_capacity(count: Any, capacity: int, origins: frozenset[str]) -> Value:
    """The extent for `count` elements, once it has been checked that they fit.

    Its bounds do not show the capacity, or a loop that waits for a greater length would seem never to end.
    """
    return evaluation.python_int(jnp.clip(count, 0, capacity), Interval(0, capacities.MOST_ITEMS), origins)


def inside(extents: Sequence[Extent], shape: Sequence[int]) -> Any:
    """Whether each element of an array of this shape is selected, ready to be broadcast."""
    masks = []
    for later, (extent, size) in enumerate(zip(extents[::-1], shape[::-1], strict=False)):
        if extent is not None:
            mask = extent.data if extent.shape else jnp.arange(size, dtype=extent.data.dtype) < extent.data
            masks.append(mask.reshape(-1, *[1] * later))
    return functools.reduce(operator.and_, masks) if masks else True


def filled(x: object, filler: object) -> Any:
    """The whole of `x`, with `filler` where nothing is selected."""
    if type(x) is not Selection:
        return x
    data = values.as_jax(x.whole)
    data = jnp.where(inside(x.extents, data.shape), data, np.array(filler, data.dtype))
    return Value(data, x.whole.kind, values.origins_of(x.whole, *x.extents))


def packed(x: Any, axis: int) -> Any:
    """A view of `x` in which the selected elements come first along `axis`."""
    mask = extents_of(x)[axis]
    if mask is None or not mask.shape:
        return x
    with width.users():
        so_far, places = jnp.cumsum(mask.data), jnp.arange(len(mask))
        ranks = jnp.where(mask.data, so_far - 1, so_far[-1:] + places - so_far)
        order = places.at[ranks].set(places, unique_indices=True)
    order = subscripts.trusted(Value(order, Kind.NUMPY, mask.origins), len(mask))
    whole = views.view_of(x.whole, lambda of: of[*[slice(None)] * axis, order])
    whole.window.is_strided = False
    return Selection(whole, (*x.extents[:axis], count_of(mask), *x.extents[axis + 1 :]))


def fitted(x: Any, axis: int, extent: Extent, size: int) -> Any:
    """`x`, with its selected elements along `axis` moved to the places that `extent` selects out of `size`."""
    own, length = extents_of(x)[axis], whole_of(x).shape[axis]
    if own is None or extent is None:
        if own is not extent and (extent is None or length != 1):
            raise refusal(own, extent)
        return x
    if own.shape == extent.shape and length == size:
        if own.held is not extent.held:
            # `a[a < 0] = -a[a < 0]` computes its mask twice.
            raise_if(dispatch.call_numeric(np.any, own != extent), _unequal(own))
        return x
    x = packed(x, axis % x.ndim)
    raise_if(x.length_of(axis) != count_of(extent), _unequal(own))
    data = subscripts.elements(x.whole)
    with subscripts.in_width_of(x.whole):
        data = jnp.take(
            data, jnp.cumsum(extent.data) - 1 if extent.shape else jnp.arange(size), axis, mode="clip"
        )
    extents = list(x.extents)
    extents[axis] = extent
    return Selection(Value(data, x.whole.kind, x.whole.origins), extents)


def _unequal(extent: Value) -> BaseException:
    if extent.shape:
        return refusal(extent)
    return ConversionError(
        "slices whose lengths are traced meet, and the lengths differ",
        "Give them one length. To broadcast one element, index it: `x[i]` in place of `x[i:j]`.",
    )


def aligned(*args: Any) -> tuple[list[Any], list[Extent]]:
    """The wholes of `args`, fitted to the first selection so that they broadcast, and the result's extents."""
    operands = [evaluation.as_array(x) if isinstance(x, _SEQUENCES) else values.boxed(x) for x in args]
    extents: list[Extent] = []
    for axis in range(-max(len(extents_of(x)) for x in operands), 0):
        have = {n: extents_of(x)[axis] for n, x in enumerate(operands) if len(extents_of(x)) >= -axis}
        first = next((n for n, extent in have.items() if extent is not None), None)
        extents.append(None if first is None else have[first])
        for n in have if first is not None else ():
            operands[n] = fitted(operands[n], axis, extents[-1], operands[first or 0].whole.shape[axis])
    return [_on_device(x.whole) if type(x) is Selection else x for x in operands], extents


def _on_device(whole: Value) -> Value:
    """`whole` as a JAX array, because NumPy would warn, or raise, about elements that are not selected."""
    return Value(values.as_jax(whole), whole.kind) if whole.is_host else whole


def elementwise(function: Callable[..., Any], *args: Any, is_linear: bool = False, like: Any = None) -> Any:
    """`function` of the selected elements. `like` is the ufunc whose floating-point errors it has."""
    operands, extents = aligned(*args)
    shape = np.broadcast_shapes(*(getattr(x, "shape", ()) for x in operands))

    def shielded(x: Any) -> Any:
        # Where nothing is selected the slope may not be finite, and zero times that is NaN.
        data = values.data_of(x)
        if is_linear or not isinstance(data, jax.core.Tracer) or not jnp.issubdtype(data.dtype, jnp.inexact):
            return x
        data = jnp.where(inside(extents, shape), data, jax.lax.stop_gradient(data))
        return Value(data, x.kind, x.origins)

    with np.errstate(all="ignore"):
        result = function(*map(shielded, operands))
    if not values.has_axes(result):
        raise refusal(*extents)
    if like is not None:
        float_errors.check(like, operands, result, inside(extents, shape))
    return selection(result, extents)


def as_stored(target: Selection, new: object) -> Any:
    """`new`, rearranged so that it can be stored into `target.whole`."""
    (_, new), extents = aligned(target, new)
    if len(extents) > target.ndim or not all(map(operator.is_, extents, target.extents)):
        raise refusal(*extents)
    return new


def assign(target: Selection | Value, new: object) -> None:
    """`target[...] = new`."""
    if not isinstance(target, Selection):
        return dispatch.write_array(target, ..., new)
    old = subscripts.elements(target.whole)
    everywhere = Value(old, target.whole.kind)
    dispatch.write_array(everywhere, ..., as_stored(target, new))
    data = jnp.where(inside(target.extents, old.shape), everywhere.data, old)
    origins = values.origins_of(everywhere, *target.extents)
    dispatch.write_array(target.whole, ..., Value(data, everywhere.kind, origins))


def product(multiply: Callable[[Any, Any], Any], a: object, b: object) -> Any:
    """`a @ b`, of vectors and matrices."""
    a, b = (evaluation.as_array(x) if isinstance(x, (list, tuple)) else values.boxed(x) for x in (a, b))
    left, right = extents_of(a), extents_of(b)
    if not (0 < len(left) <= 2 and 0 < len(right) <= 2) or (left[-1] is None) != (right[0] is None):
        raise refusal(*left, *right)
    b = fitted(b, 0, left[-1], whole_of(a).shape[-1])
    return selection(multiply(filled(a, 0), filled(b, 0)), left[:-1] + right[1:])
