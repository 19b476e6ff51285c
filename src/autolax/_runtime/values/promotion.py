"""NumPy's promotion of dtypes, which differs from JAX's: `int32 + float32` is `float64`, and so is `int32 / 2`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._lower import types
from autolax._runtime.values import dtypes, values
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


def eager_type(x: object) -> Any:
    """The dtype of a number or an array, or the type of a Python number, which has none."""
    data = values.data_of(x)
    data = data.example if isinstance(data, Exact) else data
    dtype = data.dtype if hasattr(data, "dtype") else np.dtype(type(data))
    is_weak = values.kind_of(x) is Kind.PYTHON and dtype != np.bool_
    return dtypes.python_type(dtype) if is_weak else dtype


def is_numpys(found: object) -> bool:
    """Whether NumPy has rules for this `eager_type`, as it has not for `bfloat16` or a PRNG key."""
    return isinstance(found, type) or (isinstance(found, np.dtype) and found.kind in "biufc")


def cast(x: object, dtype: Any, kind: Kind | None = None) -> Any:
    """`x` as a NumPy value of this dtype. A JAX array stays one, at JAX's width, unless `kind` says otherwise."""
    data, kind = values.data_of(x), kind or (Kind.JAX if values.kind_of(x) is Kind.JAX else Kind.NUMPY)
    if (current := values.type_of(data)).dtype == dtype and not current.weak_type:
        return x
    if isinstance(data, (np.ndarray, np.generic)):
        return values.fresh(data.astype(dtype))
    return Value(types.convert(values.on_device(x), np.dtype(dtype), False), kind, values.origins_of(x))


def widened(x: Any) -> Any:
    """An index of 8 or 16 bits in 32, as JAX adds the length of the axis to it."""
    if not values.is_numeric(x) and not values.is_array(x):
        return x
    dtype = values.dtype_of(x)
    if not is_numpys(dtype) or dtype.kind not in "iu" or dtype.itemsize >= 4:
        return x
    return cast(x, np.int32) if type(x) is Value else x.astype(np.int32)


def working_dtypes(ufunc: np.ufunc, args: Sequence[Any]) -> Sequence[np.dtype[Any]]:
    """The dtype to which `ufunc` casts each operand. There are none if it compares integers, which it does by value."""
    found = list(map(eager_type, args))
    if ufunc in _COMPARISONS and all(np.dtype(t).kind in "iub" for t in found):
        return ()
    return ufunc.resolve_dtypes((*found, *[None] * ufunc.nout))[: ufunc.nin]


def applies(args: Sequence[Any]) -> bool:
    """Whether JAX will compute with these operands, and NumPy has rules for them."""
    are_known = all(values.is_numeric(x) and is_numpys(eager_type(x)) for x in args)
    return are_known and any(map(values.is_on_device, args))


def operands(ufunc: np.ufunc, args: Sequence[Any]) -> list[Any]:
    """`args`, such that JAX computes with them in the dtypes that this ufunc of NumPy does."""
    if not applies(args):
        return list(args)
    wanted = working_dtypes(ufunc, args)
    return list(map(_operand, args, wanted)) if wanted else _by_value(args)


def _operand(x: Any, dtype: np.dtype[Any]) -> Any:
    if type(x) is int:
        typed = dtype.type(x)  # If it does not fit, this raises NumPy's own error.
        return x if dtypes.fits(x, np.int64) else typed
    return x if type(x) in (float, complex) else cast(x, dtype, Kind.NUMPY)


def _by_value(args: Sequence[Any]) -> list[Any]:
    """Integers that compare as `args` do by value, and that have one dtype."""
    found = list(map(values.dtype_of, args))
    for n, x in enumerate(args):
        if type(x) is int or isinstance(x, np.integer):
            other, dtype = args[1 - n], found[1 - n]
            if x in (0, 1) if dtype == np.bool_ else dtypes.fits(int(x), dtype):
                pair = dtype.type(x), other
            else:
                # Every element lies on the same side of it.
                pair = 2 if x > 0 else -2, cast(other != other, np.int8)
            return list(pair[:: -1 if n else 1])
    if (common := np.result_type(*found)).kind != "f":
        return [cast(x, common, Kind.NUMPY) for x in args]
    # No dtype holds both. Where the signed one is negative it is the lesser, as 0 is less than 1.
    n = found.index(np.dtype(np.uint64))
    unsigned, signed = (values.as_jax(x) for x in (args[n], args[1 - n]))
    data = jnp.where(signed < 0, 1, unsigned), jnp.maximum(signed, 0).astype(np.uint64)
    return [Value(x, Kind.NUMPY, values.origins_of(*args)) for x in data[:: -1 if n else 1]]
