"""Reductions of a batch, in the forms that XLA's CPU back end runs fast.

It hands a plain sum or maximum to a library, together with the elementwise work that feeds it. The library
is up to twenty times slower on short rows than XLA's own loops, and on JAX 0.10 its maximum loses NaN. XLA
keeps for itself a reduction whose operator it does not recognise.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Pair = Callable[[Any, Any], Any]

#: For each operator, the function of two values and that of an array's axes.
FOLDS: dict[str, tuple[Pair, Any]] = {
    "add": (lax.add, lax.reduce_sum),
    "mul": (lax.mul, lax.reduce_prod),
    "max": (lax.max, lax.reduce_max),
    "min": (lax.min, lax.reduce_min),
    "and": (lax.bitwise_and, lax.reduce_and),
    "or": (lax.bitwise_or, lax.reduce_or),
    "xor": (lax.bitwise_xor, lax.reduce_xor),
}
#: The primitives that `reduce` can stand in for.
REDUCERS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min"}
_DISGUISED: dict[str, Pair] = {
    "add": lambda a, b: lax.sub(a, -b),
    "max": lambda a, b: -lax.min(-a, -b),
    "min": lambda a, b: -lax.max(-a, -b),
}
#: The longest rows on which XLA's loops win, if they are reduced and if they are kept.
SHORT_REDUCED, _SHORT_KEPT = 32, 8
_STRANDS = 16
_FEWEST_TO_WIDEN = 1024
_FEWEST_TO_SEARCH = 8192
_LOSES_NAN = jax.__version_info__ < (0, 12, 1)


def identity(op: str, dtype: Any) -> Any:
    if op not in ("max", "min"):
        return {"mul": 1, "and": -1 if dtype.kind != "u" else 2 ** (8 * dtype.itemsize) - 1}.get(op, 0)
    if jnp.issubdtype(dtype, jnp.floating):
        return -jnp.inf if op == "max" else jnp.inf
    limits = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]
    return limits.min if op == "max" else limits.max


def reduce(op: str, x: Any, axes: tuple[int, ...], *, of_columns: bool = False) -> Any:
    """The plain reduction's value and derivatives. The library takes a column for rows of one element."""
    plain = functools.partial(FOLDS[op][1], axes=axes)
    long = [axis for axis, n in enumerate(x.shape) if n > 1]
    is_float = x.dtype in (jnp.float32, jnp.float64)
    if jax.default_backend() != "cpu" or op not in _DISGUISED or not is_float or not long or not x.size:
        return plain(x)
    last, pair, start = long[-1], _DISGUISED[op], np.asarray(identity(op, x.dtype), x.dtype)

    def by_xla(x: Any) -> Any:
        if last not in axes and axes == (0,) and len(x) >= _FEWEST_TO_WIDEN:
            # Several short rows side by side fill a vector register.
            whole = len(x) // _STRANDS * _STRANDS
            wide = lax.reduce(x[:whole].reshape(whole // _STRANDS, -1), start, pair, axes)
            x = lax.concatenate([wide.reshape(_STRANDS, *x.shape[1:]), x[whole:]], 0)
        if last not in axes:
            return lax.reduce(x, start, pair, axes)
        rows = lax.reduce(x if op == "add" else _strands(pair, x, last), start, pair, (last,))
        others = tuple(axis - (axis > last) for axis in axes if axis != last)
        return reduce(op, rows, others) if others else rows

    def with_nan(x: Any) -> Any:
        return jnp.where(jnp.isnan(x).any(axes), jnp.nan, plain(x))

    is_short = x.shape[last] <= (SHORT_REDUCED if last in axes else _SHORT_KEPT)
    is_short |= of_columns and last in axes and len(x) >= _FEWEST_TO_WIDEN
    if (not is_short and (op == "add" or not _LOSES_NAN)) or (op == "add" and x.size <= SHORT_REDUCED):
        return plain(x)
    fast = jax.custom_jvp(by_xla if is_short or last in axes else with_nan)
    fast.defjvp(lambda xs, dxs: (fast(*xs), jax.jvp(plain, xs, dxs)[1]))
    return fast(x)


def position(op: str, x: Any, axis: int, dtype: Any) -> Any:
    """`argmax` or `argmin`. On a CPU those take one element at a time, and two plain reductions are faster."""
    if jax.default_backend() != "cpu" or x.size < _FEWEST_TO_SEARCH or x.dtype.kind not in "fiu":
        return {"max": lax.argmax, "min": lax.argmin}[op](x, axis, dtype)
    x = lax.optimization_barrier(lax.stop_gradient(x))
    is_found = (x == lax.expand_dims(reduce(op, x, (axis,)), [axis])) | (x != x)
    return jnp.where(is_found, lax.broadcasted_iota(dtype, x.shape, axis), x.shape[axis] - 1).min(axis)


def _strands(pair: Pair, x: Any, axis: int) -> Any:
    """A shorter `x` with the same extreme along `axis`. LLVM vectorises this, but not a long reduction."""
    while (length := x.shape[axis]) > SHORT_REDUCED:
        count = min(_STRANDS, length // 16)
        width = math.ceil(length / count)
        firsts = (min(k * width, length - width) for k in range(count))  # The last may overlap.
        x = functools.reduce(pair, [lax.slice_in_dim(x, k, k + width, axis=axis) for k in firsts])
    return x
