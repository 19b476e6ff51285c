"""Boolean masks that are traced. A selection has no fixed length, so it can only be stored back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.state import values
from autolax._runtime.state.context import Unroll
from autolax._runtime.state.stand_in import IN_PLACE, StandIn


class Masked(StandIn):
    """`whole[mask]`, kept as `whole` so that `a[mask] *= 2` and `a[mask] = b[mask] + 1` have a shape."""

    __slots__ = ("mask", "whole")

    def __init__(self, whole: Any, mask: values.Value) -> None:
        self.whole, self.mask = whole, mask

    def _refusal(self, use: str) -> BaseException:
        return _refusal(self.mask)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("__") else _refusal(self.mask)

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        return elementwise(IN_PLACE.get(op, op), *operands)


def elementwise(function: Callable[..., Any], *args: Any) -> Masked:
    mask = next(arg.mask for arg in args if type(arg) is Masked)
    return Masked(function(*(_aligned(arg, mask) for arg in args)), mask)


def _aligned(x: Any, mask: values.Value) -> Any:
    if type(x) is Masked and x.mask.held is mask.held:
        return x.whole
    if type(x) is Masked or getattr(x, "shape", ()):
        raise _refusal(mask)
    return x


def _refusal(mask: values.Value) -> BaseException:
    if mask.is_host:
        return Unroll("a mask depends on its index", mask.data.axis)
    return ConversionError(
        "the number of elements that this boolean mask selects is traced",
        "Keep the shape fixed: use `jnp.where(mask, x, 0)`, or the `where=` argument of a reduction.",
    )


def read(array: values.Value, index: tuple[Any, ...]) -> Masked:
    if len(index) > 1:
        raise _refusal(next(filter(rt.indexing.is_mask, index)))
    return Masked(values.Value(array.data, array.kind, array.origins), index[0])


def updated(array: values.Value, index: tuple[Any, ...], new: Any) -> Any:
    """The data of `array` after `array[index] = new`."""
    at = next(n for n, part in enumerate(index) if rt.indexing.is_mask(part))
    mask, others = index[at], index[:at] + index[at + 1 :]
    if any(type(part) is values.Value and part.shape for part in others) or (type(new) is Masked and others):
        raise _refusal(mask)
    old = jnp.asarray(values.on_device(array))
    axis = rt.indexing.axes_of(index, old.ndim)[at]
    trailing = old.ndim - axis - mask.ndim
    if old.shape[axis : old.ndim - trailing] != mask.shape:
        raise IndexError("boolean index did not match indexed array")
    if type(new) is not Masked and len(getattr(new, "shape", ())) > (0 if others else trailing):
        raise _refusal(mask)
    everywhere = values.Value(old, array.kind)
    rt.indexing.write(
        everywhere,
        (*index[:at], *[slice(None)] * mask.ndim, *index[at + 1 :]),
        _aligned(new, mask) if type(new) is Masked else new,
    )
    chosen = jnp.asarray(values.on_device(mask)).reshape(mask.shape + (1,) * trailing)
    return jnp.where(chosen, everywhere.data, old)
