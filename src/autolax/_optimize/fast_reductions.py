"""Reductions of a batch, in the forms that XLA's CPU back end runs fast.

It hands a plain sum or maximum to a library, together with the elementwise work that feeds it. The library
is up to twenty times slower on short rows than XLA's own loops, and on JAX 0.10 its maximum loses NaN. XLA
keeps for itself a reduction whose operator it does not recognise.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis import intervals
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET

Pair = Callable[[jax.Array, jax.Array], jax.Array]

#: For each operator, the function of two values and that of an array's axes.
FOLDS: dict[str, tuple[Pair, Callable[..., jax.Array]]] = {
    "add": (lax.add, lax.reduce_sum),
    "mul": (lax.mul, lax.reduce_prod),
    "max": (lax.max, lax.reduce_max),
    "min": (lax.min, lax.reduce_min),
    "and": (lax.bitwise_and, lax.reduce_and),
    "or": (lax.bitwise_or, lax.reduce_or),
    "xor": (lax.bitwise_xor, lax.reduce_xor),
}
_DISGUISED: dict[str, Pair] = {
    "add": lambda a, b: lax.sub(a, -b),
    "max": lambda a, b: -lax.min(-a, -b),
    "min": lambda a, b: -lax.max(-a, -b),
}
#: The floats that are reduced side by side, to fill a vector register.
_ABREAST = 16


def identity(op: str, dtype: np.dtype[Any]) -> float:
    if op not in ("max", "min"):
        return {"mul": 1, "and": -1 if dtype.kind != "u" else 2 ** (8 * dtype.itemsize) - 1}.get(op, 0)
    low, high = (-math.inf, math.inf) if jnp.issubdtype(dtype, jnp.floating) else intervals.of_dtype(dtype)
    return low if op == "max" else high


def reduce(op: str, x: jax.Array, axes: tuple[int, ...], *, of_columns: bool = False) -> jax.Array:
    """The plain reduction's value and derivatives. `of_columns` says that `x` is computed from strided reads."""
    plain = functools.partial(FOLDS[op][1], axes=axes)
    if not TARGET.is_cpu or op not in _DISGUISED or not jnp.issubdtype(x.dtype, jnp.floating) or x.size < 2:
        return plain(x)
    last = max(axis for axis, n in enumerate(x.shape) if n > 1)

    def with_nan(x: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(x).any(axes), jnp.nan, plain(x))

    is_native = x.dtype in (jnp.float32, jnp.float64)
    is_short = is_native and (
        _avoid_library_on_short_rows(op, x, last, axes)
        or (of_columns and _avoid_library_on_columns(x, last, axes))
    )
    if not is_short and (op == "add" or not TARGET.max_loses_nan):
        return plain(x)
    is_disguised = is_short or (is_native and last in axes)
    tuned = functools.partial(_disguised, op, axes, last) if is_disguised else with_nan
    fast = jax.custom_jvp(lambda x: TARGET.on_cpu(tuned, plain, x))
    fast.defjvp(lambda xs, dxs: (fast(*xs), jax.jvp(plain, xs, dxs)[1]))
    return fast(x)


@rule
def _avoid_library_on_short_rows(op: str, x: jax.Array, last: int, axes: tuple[int, ...]) -> bool:
    is_tiny_sum = op == "add" and x.size <= TARGET.short_reduced
    return not is_tiny_sum and x.shape[last] <= (TARGET.short_reduced if last in axes else TARGET.short_kept)


@rule
def _avoid_library_on_columns(x: jax.Array, last: int, axes: tuple[int, ...]) -> bool:
    """The library takes a column for rows of one element."""
    return last in axes and len(x) >= TARGET.fewest_to_widen


def _disguised(op: str, axes: tuple[int, ...], last: int, x: jax.Array) -> jax.Array:
    """A reduction that XLA compiles itself. `last` is the last axis that is longer than 1."""
    pair, start = _DISGUISED[op], np.asarray(identity(op, x.dtype), x.dtype)
    if last not in axes and axes == (0,) and len(x) >= TARGET.fewest_to_widen:
        whole = len(x) // _ABREAST * _ABREAST
        wide = lax.reduce(x[:whole].reshape(whole // _ABREAST, -1), start, pair, axes)
        x = lax.concatenate([wide.reshape(_ABREAST, *x.shape[1:]), x[whole:]], 0)
    if last not in axes:
        return lax.reduce(x, start, pair, axes)  # type: ignore[no-any-return]
    rows: jax.Array = lax.reduce(x if op == "add" else shortened(pair, x, last), start, pair, (last,))
    others = tuple(axis - (axis > last) for axis in axes if axis != last)
    return reduce(op, rows, others) if others else rows


def shortened(pair: Pair, x: jax.Array, axis: int, longest: int = TARGET.short_reduced) -> jax.Array:
    """A shorter `x` with the same extreme along `axis`. LLVM vectorises this, but not a long reduction."""
    while (length := x.shape[axis]) > longest:
        count = min(_ABREAST, length // 16)
        width = math.ceil(length / count)
        firsts = (min(k * width, length - width) for k in range(count))  # The last may overlap.
        x = functools.reduce(pair, [lax.slice_in_dim(x, k, k + width, axis=axis) for k in firsts])
    return x
