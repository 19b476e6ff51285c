"""Boolean masks that are traced. A selection has no fixed length, so it can only be reduced or stored back."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError, current_site
from autolax._runtime.state import logic, values
from autolax._runtime.state.context import Unroll
from autolax._runtime.state.stand_in import IN_PLACE, StandIn


class Masked(StandIn):
    """`whole[mask]`, kept as `whole` so that `a[mask] *= 2` and `a[mask] = b[mask] + 1` have a shape.

    `mask` is flat, and runs along the first axis of `whole`.
    """

    __slots__ = ("is_positions", "mask", "site", "whole")

    def __init__(self, whole: Any, mask: values.Value, is_positions: bool = False) -> None:
        self.whole, self.mask, self.is_positions = whole, mask, is_positions
        self.site = current_site()

    @property
    def count(self) -> Any:
        return rt.builtin_twins.int_(self.mask.sum())

    def _refusal(self, use: str) -> BaseException:
        return _refusal(self.mask)

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS | _ELEMENTWISE:
            return rt.array_methods.ArrayMethod(functools.partial(call, getattr(np, name)), self)  # type: ignore[arg-type]
        if name in ("shape", "size"):
            shape = (self.count, *self.whole.shape[1:])
            return shape if name == "shape" else math.prod(shape)
        if name in ("ndim", "dtype"):
            return getattr(self.whole, name)
        raise AttributeError(name) if name.startswith("__") else _refusal(self.mask)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int):
            raise _refusal(self.mask)
        count = self.count
        rank = index if index >= 0 else count + index
        raise_if((rank < 0) | (rank >= count), IndexError(f"index {index} is out of bounds for axis 0"))
        return self.whole[(self.mask.cumsum() > rank).argmax()].copy()

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        if IN_PLACE.get(op, op) in (operator.matmul, divmod):
            raise _refusal(self.mask)
        self.is_positions &= op not in IN_PLACE
        return elementwise(op, *operands)


def raise_if(condition: Any, error: BaseException) -> None:
    flag = logic.truth(values.boxed(condition))
    if flag is True:
        raise error
    if flag is not False:
        rt.failures.add([(flag, error, current_site())])


_REDUCTIONS = frozenset("sum prod mean std var any all min max".split())
_ELEMENTWISE = frozenset({"astype", "clip", "round", "copy"})


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A NumPy function of a selection."""
    selection = next(arg for arg in args if type(arg) is Masked)
    name, (whole, mask) = function.__name__, (selection.whole, selection.mask)
    is_ufunc = isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
    if is_ufunc or name in _ELEMENTWISE:
        for option in kwargs.values():
            if _aligned(option, mask, whole.ndim) is not option:
                raise _refusal(mask)
        return elementwise(functools.partial(rt.twins.call, function, **kwargs), *args)
    if function is np.median and len(args) == whole.ndim == 1 and not kwargs:
        middle = rt.twins.call(np.nanmedian, rt.twins.call(np.where, mask, whole, np.nan))
        return rt.twins.call(np.where, (mask & (whole != whole)).any(), np.nan, middle)
    if name not in _REDUCTIONS or args[0] is not selection or "where" in kwargs:
        raise _refusal(mask)
    args, kwargs = rt.twin_table.by_name(function, (whole, *args[1:]), kwargs)
    axis = kwargs.get("axis")
    if axis is not None and 0 not in np.lib.array_utils.normalize_axis_tuple(axis, whole.ndim):
        return Masked(rt.twins.call(function, *args, **kwargs), mask)
    where = mask.reshape((-1,) + (1,) * (whole.ndim - 1))
    if name in ("min", "max") and "initial" not in kwargs:
        message = f"zero-size array to reduction operation {name}imum which has no identity"
        raise_if(~mask.any(), ValueError(message))
        # A selected element in place of the others changes nothing, whatever the dtype.
        return rt.twins.call(function, rt.twins.call(np.where, where, whole, whole[mask.argmax()]), **kwargs)
    return rt.twins.call(function, *args, where=where, **kwargs)


def elementwise(function: Callable[..., Any], *args: Any) -> Masked:
    first = next(arg for arg in args if type(arg) is Masked)
    return Masked(function(*(_aligned(arg, first.mask, first.whole.ndim) for arg in args)), first.mask)


def _aligned(x: Any, mask: values.Value, ndim: int) -> Any:
    """`x` as an operand for the whole of what `mask` selects from."""
    if type(x) is not Masked and rt.twins.call(np.ndim, x) < ndim:
        return x
    if type(x) is not Masked or x.mask.shape != mask.shape or x.whole.ndim != ndim:
        raise _refusal(mask)
    if x.mask.held is not mask.held:
        # `a[a < 0] = -a[a < 0]` computes its mask twice.
        raise_if(rt.twins.call(np.any, x.mask != mask), _refusal(mask))
    return x.whole


def _refusal(mask: values.Value) -> BaseException:
    if mask.is_host:
        return Unroll("a mask depends on its index", mask.data.axis)
    return ConversionError(
        "the number of elements that this boolean mask selects is traced",
        "Keep the shape fixed: use `jnp.where(mask, x, 0)`, or the `where=` argument of a reduction.",
    )


def _flat(mask: values.Value) -> values.Value:
    """A copy, which a later store into the mask does not reach."""
    if mask.is_host:
        raise _refusal(mask)
    return values.Value(mask.data.reshape(-1), values.Kind.NUMPY, mask.origins)


def read(array: values.Value, index: tuple[Any, ...]) -> Masked:
    mask, *rest = index
    if not rt.subscripts.is_mask(mask) or any(isinstance(part, values.Value) for part in rest) or ... in rest:
        raise _refusal(next(filter(rt.subscripts.is_mask, index)))
    if array.shape[: mask.ndim] != mask.shape:
        raise IndexError("boolean index did not match indexed array")
    data = jnp.asarray(values.on_device(array)).reshape(mask.size, *array.shape[mask.ndim :])
    return Masked(values.Value(data, array.kind, array.origins)[:, *rest], _flat(mask))


def nonzero(array: values.Value) -> tuple[Masked, ...]:
    mask = _flat(array.astype(bool))
    positions = (values.Value(jnp.asarray(axis.ravel()), mask.kind) for axis in np.indices(array.shape))
    return tuple(Masked(axis, mask, is_positions=array.ndim == 1) for axis in positions)


def as_index(part: Any) -> Any:
    """`a[np.where(mask)]` is `a[mask]`."""
    if type(part) is Masked and not part.is_positions:
        raise _refusal(part.mask)
    return part.mask if type(part) is Masked else part


def updated(array: values.Value, index: tuple[Any, ...], new: Any) -> Any:
    """The data of `array` after `array[index] = new`."""
    at = next(n for n, part in enumerate(index) if rt.subscripts.is_mask(part))
    mask, others = index[at], index[:at] + index[at + 1 :]
    if any(type(part) is values.Value and part.shape for part in others) or (type(new) is Masked and others):
        raise _refusal(mask)
    old = jnp.asarray(values.on_device(array))
    axis = rt.subscripts.axes_of(index, old.ndim)[at]
    trailing = old.ndim - axis - mask.ndim
    if old.shape[axis : old.ndim - trailing] != mask.shape:
        raise IndexError("boolean index did not match indexed array")
    if type(new) is not Masked and len(getattr(new, "shape", ())) > (0 if others else trailing):
        raise _refusal(mask)
    everywhere = values.Value(old, array.kind)
    if type(new) is Masked:
        new = _aligned(new, _flat(mask), trailing + 1).reshape(mask.shape + new.whole.shape[1:])
    rt.stores.write(everywhere, (*index[:at], *[slice(None)] * mask.ndim, *index[at + 1 :]), new)
    chosen = jnp.asarray(values.on_device(mask)).reshape(mask.shape + (1,) * trailing)
    return jnp.where(chosen, everywhere.data, old)
