"""NumPy's dtypes, where a narrow one is involved and JAX would choose otherwise.

Operands of 32 bits or more are left alone: capped at JAX's width, NumPy's rules are then JAX's own.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._lower import types
from autolax._runtime.values import dtypes, evaluation, values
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


def _applies(operands: Sequence[Any]) -> bool:
    found = [eager_type(x) for x in operands]
    return (
        any(map(dtypes.is_narrow, found))
        and all(isinstance(t, type) or (isinstance(t, np.dtype) and t.kind in "biufc") for t in found)
        and any(isinstance(values.data_of(x), jax.Array) for x in operands)
    )


def cast(x: object, dtype: Any) -> Any:
    """`x` as a NumPy value of this dtype, capped at JAX's width."""
    data, dtype = values.data_of(x), jax.dtypes.canonicalize_dtype(dtype)
    if (current := values.type_of(data)).dtype == dtype and not current.weak_type:
        return x
    if isinstance(data, (np.ndarray, np.generic)):
        return values.fresh(data.astype(dtype))
    result = types.convert(values.on_device(x), dtype, False)
    kind = Kind.JAX if values.kind_of(x) is Kind.JAX else Kind.NUMPY
    return Value(result, kind, values.origins_of(x))


def widened(x: Any) -> Any:
    """An integer of 8 or 16 bits at full width."""
    if not values.is_numeric(x) and not values.is_array(x):
        return x
    dtype = values.dtype_of(x)
    if not dtypes.is_narrow(dtype) or dtype.kind == "f" or dtype.itemsize >= dtypes.int_dtype().itemsize:
        return x
    return cast(x, int) if type(x) is Value else x.astype(dtypes.int_dtype())


def operands(ufunc: Any, args: Sequence[Any]) -> list[Any]:
    """`args`, such that JAX computes with them what this ufunc of NumPy does."""
    if not all(map(values.is_numeric, args)) or not _applies(args):
        return list(args)
    found = [eager_type(x) for x in args]
    if ufunc in _COMPARISONS and all(np.dtype(t).kind in "iub" for t in found):
        return _by_value(args, found)
    wanted = ufunc.resolve_dtypes((*found, *[None] * ufunc.nout))

    def operand(x: Any, dtype: Any) -> Any:
        if type(x) not in (int, float):
            return cast(x, dtype)
        # An int that does not fit raises NumPy's own error here, unless the eager run may have 64 bits.
        typed = (np.uint64 if dtype == np.uint32 and x > 0 else dtype.type)(x)
        return typed if type(x) is int and not dtypes.fits(x) else x

    return list(map(operand, args, wanted))


def _by_value(args: Sequence[Any], found: Sequence[Any]) -> list[Any]:
    """Integers that compare as `args` do by value, and that have one dtype."""
    for n, x in enumerate(args):
        if type(x) is int or isinstance(x, np.integer):
            other = args[1 - n]
            dtype = values.dtype_of(other)
            if dtype != np.bool_ and dtypes.fits(int(x), dtype):
                pair = dtype.type(x), other
            else:
                # Every element lies on the same side of it, unless they are truth values.
                is_flag = dtype == np.bool_ and x in (0, 1)
                pair = (int(x), other) if is_flag else (2 if x > 0 else -2, cast(other != other, np.int8))
            return list(pair[:: -1 if n else 1])
    common = np.result_type(*(np.int32 if t is int else jax.dtypes.canonicalize_dtype(t) for t in found))
    if common.kind != "f" and common == jax.dtypes.canonicalize_dtype(common):
        return [cast(x, common) for x in args]
    # No dtype holds both. Where the signed one is negative it is the lesser, as 0 is less than 1.
    n = next(n for n, t in enumerate(found) if np.dtype(t).kind == "u")
    unsigned, signed = (values.as_jax(x) for x in (args[n], args[1 - n]))
    dtype = f"u{max(unsigned.dtype.itemsize, signed.dtype.itemsize)}"
    data = jnp.where(signed < 0, 1, unsigned.astype(dtype)), jnp.maximum(signed, 0).astype(dtype)
    return [Value(x, Kind.NUMPY, values.origins_of(*args)) for x in data[:: -1 if n else 1]]


def note_width(result: object, operands: Sequence[Any], test: Callable[[Any], bool]) -> None:
    """Record that `result` is `float64` eagerly, if `any` or `all` (the `test`) of the NumPy operands are."""
    if type(result) is Value and result.kind is Kind.NUMPY and result.eager.dtype is None:
        arrays = [x for x in operands if values.kind_of(x) is not Kind.PYTHON or isinstance(x, (list, tuple))]
        is_wide = [dtype is not None and dtype == np.float64 for dtype in map(values.eager_dtype, arrays)]
        if arrays and test(is_wide) and getattr(result.held, "dtype", None) == np.float32:
            result.eager.dtype = np.dtype(np.float64)


def _sample(x: object) -> Any:
    sample = values.dummy(x)
    return sample[(slice(3),) * sample.ndim] if np.ndim(sample) else sample


def call(function: Any, overload: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`overload(args, kwargs)`, with the dtypes that `function` of NumPy works in and gives."""
    leaves, tree = jax.tree.flatten((args, list(kwargs.values())), lambda x: not isinstance(x, (list, tuple)))
    leaves = list(map(values.boxed, leaves))
    numbers = list(filter(values.is_numeric, leaves))
    if not _applies(numbers) or function in (np.packbits, np.unpackbits):
        return overload(args, kwargs)
    if isinstance(function, np.ufunc) and hasattr(np, function.__name__) and "dtype" not in kwargs:
        arrays = [evaluation.as_array(x) if isinstance(x, (list, tuple, range)) else x for x in args]
        return overload(tuple(operands(function, arrays)), kwargs)

    def mapped(change: Callable[[Any], Any]) -> Any:
        new, options = jax.tree.unflatten(tree, [change(x) if values.is_numeric(x) else x for x in leaves])
        return new, dict(zip(kwargs, options, strict=True))

    try:
        small, options = mapped(_sample)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            wanted = [np.asarray(x).dtype for x in jax.tree.leaves(function(*small, **options))]
    except Exception as error:
        if type(error) is OverflowError and not any(eager_type(x) == np.uint32 for x in numbers):
            raise
        return overload(args, kwargs)  # It has no answer for so small an array, as `reshape` has not.
    own = {eager_type(x) for x in numbers if type(x) not in values.NUMBERS} - {np.dtype(bool)}
    ints = [x for x in numbers if type(x) is int]

    def wider(x: object) -> Any:
        if eager_type(x) is int and np.dtype(np.uint32) in own - set(wanted):
            # JAX would make a Python int unsigned too.
            if type(x) is int:
                return np.int64(x) if x < 0 else x
            return cast(x, int)
        return cast(x, float) if eager_type(x) == np.float16 and np.float16 not in wanted else widened(x)

    if own != set(wanted) or not all(dtypes.fits(x, t) for t in wanted if t.kind in "iu" for x in ints):
        # Sums and products wrap round alike, whether that happens on the way or at the end.
        args, kwargs = mapped(wider)
    results, result_tree = jax.tree.flatten(overload(args, kwargs))
    if len(results) == len(wanted):
        results = [cast(x, t) if type(x) is Value else x for x, t in zip(results, wanted, strict=True)]
    return jax.tree.unflatten(result_tree, results)


_NARROWED = {
    np.dtype(wide): np.dtype(narrow, copy=True)
    for wide, narrow in [("i8", "i4"), ("u8", "u4"), ("f8", "f4"), ("c16", "c8")]
}
"""Equal to the usual narrow dtypes, and told from them by their identity."""


def shown_dtype(dtype: Any, eager: Any) -> Any:
    """What `array.dtype` gives. It has JAX's width, so that `np.finfo` of it is a tolerance that can be met."""
    if not isinstance(dtype, np.dtype) or dtype not in _NARROWED.values():
        return dtype
    narrowed = _NARROWED.get(eager)
    return narrowed if narrowed is not None and narrowed == dtype else np.dtype(dtype.type)


def as_eager(obj: object) -> Any:
    """The dtype that the eager run has, if `obj` is one that was shown narrow."""
    return next((wide for wide, narrow in _NARROWED.items() if narrow is obj), obj)


def are_equal_eagerly(a: object, b: object) -> bool:
    """Whether dtypes that were shown narrow are equal at their eager width, so that `array.dtype == float`."""
    eager = as_eager(a), as_eager(b)
    return (eager[0] is not a or eager[1] is not b) and (eager[0] == eager[1]) is True
