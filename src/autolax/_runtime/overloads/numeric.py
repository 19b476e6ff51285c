"""A call of NumPy, SciPy, `math` or `cmath`, and the rules for those that do more than compute a new array.

Most go to `pure_functions.plain`. A rule is for one that gives a view, stores into an argument, and so on. It gets
the original function, and then the arguments as `numpy_table.by_name` spells them.
"""

from __future__ import annotations

import functools
import math
import operator
import statistics
from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, nodes
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.stand_in import taken_over
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops import folds
from autolax._runtime.ops import float_errors, selecting, stores, ufuncs
from autolax._runtime.ops.selections import Selection
from autolax._runtime.overloads import iterators, numpy_table, pure_functions
from autolax._runtime.overloads.pure_functions import plain
from autolax._runtime.staging import branches, materialising, narrowing, stacks, static_sizes
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import promotion, values, views
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value

Rule = Callable[..., Any]


@operation(operands=None)
@static_sizes.if_refused
def call(function: object, /, *args: Any, **kwargs: Any) -> Any:
    """Bring the arguments into one spelling, and run the rule for `function`."""
    overload, kind = numpy_table.overload_of(function)
    if overload:
        args = tuple(_unwrapped(arg, "__float__" if kind is Kind.PYTHON else "__array__") for arg in args)
    args = tuple(stacks.stacked_lists((values.boxed(arg),))[0] for arg in args)
    if overload and kind is Kind.NUMPY:
        args, kwargs = numpy_table.by_name(function, args, kwargs)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs = args[: function.nin], kwargs | {"out": args[function.nin :]}
    if overload and kwargs.get("out") is not None:
        return _with_out(function, *args, **kwargs)
    if (result := taken_over(call, function, args, kwargs)) is not NotImplemented:
        return result
    result = (rule := _rule_of(function))(function, *args, **kwargs)
    if rule is plain and overload and numpy_table.name_of(function).startswith("numpy"):
        float_errors.check(function, [*args, *kwargs.values()], result)
    return ufuncs.with_order(function, args, result) if isinstance(function, np.ufunc) else result


def _unwrapped(arg: object, protocol: str) -> Any:
    """The number or the array that one of the user's objects says it is."""
    method = special_method(arg, protocol)
    overrides = hasattr(type(arg), "__array_ufunc__") or hasattr(type(arg), "__array_function__")
    return method() if method and not overrides and HeapSnapshot(arg, method).reaches_arrays else arg


# Functions that look only at shapes and dtypes.


def _of_the_type(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is np.full_like:
        like = _of_the_type(np.zeros_like, args[0], **kwargs)
        return call(np.full, like.shape, args[1], like.dtype)
    if args and type(args[0]) in (list, tuple):
        args = plain(np.array, args[0]), *args[1:]
    return _new(function, *map(values.dummy, args), **kwargs)


def _new(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # What `empty` leaves in memory would become a constant of the compiled program.
    function = {np.empty: np.zeros, np.empty_like: np.zeros_like}.get(function, function)
    order = kwargs.pop("order") if kwargs.get("order") == "F" else None
    result = plain(function, *args, **kwargs)
    if function in (np.array, np.copy) and not order and "order" not in kwargs:
        return ufuncs.with_order(np.positive, args[:1], result)  # These keep the order, as a ufunc does.
    return in_order(result, order)


def in_order(array: Any, order: str | None) -> Any:
    """`array`, in column-major order if that is "F". The order decides which reshapes of it are views."""
    return array.T.copy().T if order == "F" else array


# Views.


def maybe_view(array: Value, take: Rule, on_host: Rule, args: Any, kwargs: Any) -> Any:
    """`take(array)`, made a view of `array` if NumPy would give one. `on_host` is NumPy's function, run to find out."""
    result = take(array)
    if not array.shape or result is array:
        return result
    model = views.with_strides(array)
    args, kwargs = materialising.Materialiser(values.dummy)((args, kwargs))
    eager = on_host(model, *args, **kwargs)
    if eager is model and array.kind is Kind.NUMPY:
        return array
    several = isinstance(eager, (list, tuple))
    for n, (piece, memory) in enumerate(zip(result, eager, strict=True) if several else [(result, eager)]):
        if values.has_axes(piece) and np.may_share_memory(memory, model):
            piece.window = values.View(array, (lambda of, n=n: take(of)[n]) if several else take)  # type: ignore[misc]
            piece.window.is_writeable &= memory.flags.writeable or not model.flags.writeable
    return result


def _viewing(function: Any, array: object = None, /, *args: Any, **kwargs: Any) -> Any:
    if type(array) is not Value:
        return plain(function, *(() if array is None else (array,)), *args, **kwargs)
    if function in (np.reshape, np.ravel) and kwargs.get("order") == "F":
        return array.reshape(*args or (kwargs.get("shape", -1),), order="F")

    def take(of: Value) -> Any:
        if function in (np.real, np.imag) and of.dtype.kind != "c" and array.dtype.kind == "c":
            raise ConversionError(
                "this stores into one part of a complex array", "Store both: `z[...] = real + 1j * z.imag`."
            )
        return plain(function, of, *args, **kwargs)

    return maybe_view(array, take, function, args, kwargs)


def _viewing_each(function: Any, /, *arrays: Any) -> Any:
    return _viewing(function, *arrays) if len(arrays) == 1 else tuple(call(function, x) for x in arrays)


def _broadcast_arrays(_: object, *arrays: Any, subok: bool = False) -> Any:
    shape = np.broadcast_shapes(*(call(np.shape, x) for x in arrays))
    whole = (call(np.asarray, x) for x in arrays)
    return tuple(x if x.shape == shape else call(np.broadcast_to, x, shape) for x in whole)


def _einsum(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if len(args) != 2 or not values.has_axes(args[1]):
        return plain(function, *args, **kwargs)
    take = functools.partial(plain, function, args[0], **kwargs)
    return maybe_view(args[1], take, functools.partial(function, args[0]), (), kwargs)


def _matrix_power(function: Any, a: Any, n: Any) -> Any:
    """NumPy gives the matrix itself for the first power."""
    result = plain(function, a, n)
    return branches.either_way(truth(n == 1), lambda: a, lambda: result, []) if values.has_axes(a) else result


def _as_array(function: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`np.array`, `np.asarray` and the like, which may give their argument back and not a copy."""
    dtype, copy = kwargs.get("dtype", args[0] if args else None), kwargs.get("copy", function is np.array)
    if copy or not values.has_axes(array):
        return _new(function, array, *args, **kwargs)
    if kwargs.get("order") == "F":
        return call(np.ascontiguousarray, array.T, dtype).T
    if dtype is None or not values.is_on_device(array):
        return _viewing(function, array, *args, **kwargs)
    return _viewing(function, array) if array.dtype == dtype else plain(np.array, array, dtype=dtype)


# Stores.


def _store_where(target: Value, new: Any, where: Any = True) -> None:
    if where is not True:
        new = call(np.where, where, call(np.array, new).astype(target.dtype), target)
    stores.write(target, ..., new)


def _with_out(function: Any, /, *args: Any, out: Any, **kwargs: Any) -> Any:
    targets = tuple(map(values.boxed, out if type(out) is tuple else (out,)))
    if type(targets[0]) is not Value:
        return plain(function, *args, out=out, **kwargs)
    is_ufunc = isinstance(function, np.ufunc)
    where = kwargs.pop("where", True) if is_ufunc else True
    with np.errstate(all=None if where is True else "ignore"):
        result = call(function, *args, **kwargs)
    for target, new in zip(targets, result if len(targets) > 1 else (result,), strict=True):
        if is_ufunc:
            _check_cast(new, target, kwargs.get("casting", "same_kind"))
        _store_where(target, new, where)
    return targets if len(targets) > 1 else targets[0]


def _check_cast(new: Any, target: Value, casting: Any) -> None:
    source = _of_the_type(np.result_type, new, target) if values.kind_of(new) is Kind.PYTHON else new.dtype
    if casting == "same_kind" and not np.can_cast(source, target.dtype, casting):
        raise TypeError(f"Cannot cast from {source!r} to {target.dtype!r} according to the rule 'same_kind'")


def _storing(store: Rule) -> Rule:
    def rule(function: Any, array: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (store if type(array) is Value else function)(array, *args, **kwargs)

    return rule


def _copyto(dst: Value, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    _check_cast(src, dst, casting)
    _store_where(dst, src, where)


def _positions(array: Value) -> Any:
    return np.arange(array.size).reshape(array.shape)


def _put_at(array: Value, positions: Any, new: Any) -> None:
    stores.write(array, call(np.unravel_index, positions, array.shape), new)


def _put(array: Value, ind: object, v: Any, mode: str = "raise") -> None:
    positions = call(np.take, _positions(array), call(np.ravel, ind), mode=mode)
    _put_at(array, positions, call(np.resize, v, positions.shape))


def _fill_diagonal(array: Value, val: Any, wrap: bool = False) -> None:
    diagonal = np.zeros(array.shape, bool)
    np.fill_diagonal(diagonal, True, wrap)
    _put(array, np.flatnonzero(diagonal), val)


def _place(array: Value, mask: Any, vals: Any) -> None:
    ranks = call(np.cumsum, call(np.not_equal, mask, 0)) - 1
    _store_where(array, call(np.take, vals, ranks, mode="wrap").reshape(array.shape), mask)


_UPDATES: dict[Any, str] = {
    np.add: "add", np.subtract: "subtract", np.multiply: "multiply", np.divide: "divide", np.maximum: "max",
    np.minimum: "min",
}  # fmt: skip


def _at(ufunc: np.ufunc, array: Value, index: object, *operand: Any) -> None:
    def on_host(data: Any, index: Any, *operand: Any) -> Any:
        data = data.copy()
        ufunc.at(data, index, *operand)
        return data

    def on_device(data: Any, index: Any, operand: Any) -> Any:
        given = index if type(index) is tuple else (index,)
        indices = (promotion.widened(jnp.asarray(x) if type(x) is list else x) for x in given)
        data, operand = jnp.asarray(data), jnp.asarray(operand)
        return getattr(data.astype(jnp.result_type(data, operand)).at[*indices], _UPDATES[ufunc])(operand)

    array[index]  # This raises for an index that is out of bounds.
    functools.update_wrapper(on_host, ufunc.at)
    overload = on_device if ufunc in _UPDATES else None
    updated = pure_functions.apply(on_host, overload, (array, index, *operand), {}, Kind.NUMPY)
    stores.write(array, ..., updated)


def _nan_to_num(function: Any, array: Any, /, copy: bool = True, **kwargs: Any) -> Any:
    if copy or not getattr(array, "shape", ()):
        return plain(function, array, **kwargs)
    return _with_out(function, array, out=array, **kwargs)


# Results whose length depends on the data.


def _nonzero(function: Any, array: Any, /, *rest: Any) -> Any:
    if rest or not values.is_on_device(array):
        return plain(function, array, *rest)
    axes = selecting.nonzero(array.ravel() if function is np.flatnonzero else array)
    if function is np.argwhere:
        return Selection(call(np.stack, [axis.whole for axis in axes], 1), (*axes[0].extents, None))
    return axes[0] if function is np.flatnonzero else axes


def _bincount(function: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    x, length = call(np.asarray, x), kwargs.get("minlength", 0)
    if values.is_on_device(x):
        refusal = ConversionError(
            "the length of what `numpy.bincount` gives depends on the data",
            "Pass a `minlength` that is above every value.",
        )
        raise_if(not length or (x >= length).any(), refusal)
        raise_if((x < 0).any(), ValueError("'list' argument must have no negative elements"))
    elif type(getattr(x, "data", None)) is not Exact:
        kwargs["minlength"] = len(np.bincount(values.data_of(x), minlength=length))
    return plain(function, x, *args, **kwargs)


def _lstsq(function: Any, a: Any, b: Any, /, **kwargs: Any) -> Any:
    x, residuals, rank, singular = plain(function, a, b, **kwargs)
    is_full = not residuals.size or truth(rank == singular.size)
    return (
        x,
        branches.either_way(is_full, lambda: residuals, lambda: residuals[:0].copy(), []),
        rank,
        singular,
    )


# Functions of iterables, and of the user's functions.


def _mapped(function: Any, *rows: Any, has_dtype: bool = False) -> Any:
    """An array of the results. NumPy gives it the dtype of the first, unless it is told which."""

    def checked(*row: Any) -> Any:
        result = dispatch.call(function)(*row)
        if type(result) is Value and result.eager.may_be_int and not has_dtype:
            raise ConversionError(
                "this function gives an int on one path and a float on another, and NumPy casts all to the first",
                "Give a float on every path, as in `0.0` for `0`.",
            )
        return result

    return call(np.array, folds.list_(iterators.map_(checked, *rows)))


def _apply_along_axis(_: object, func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    rows = call(np.moveaxis, call(np.asarray, arr), axis, -1)
    outer, axis = rows.shape[:-1], axis % rows.ndim
    flat = _mapped(lambda row: dispatch.call(func1d)(row, *args, **kwargs), rows.reshape(-1, rows.shape[-1]))
    inner = range(flat.ndim - 1)
    result = flat.reshape(outer + flat.shape[1:])
    return call(np.moveaxis, result, [len(outer) + n for n in inner], [axis + n for n in inner])


def _vectorized(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs or function.excluded or function.signature or not any(map(values.is_on_device, args)):
        return plain(function, *args, **kwargs)
    arrays = call(np.broadcast_arrays, *args)
    rows = [x.ravel() for x in arrays]
    if not arrays[0].size:
        return plain(function, *args)
    # NumPy finds the dtype by a call on the first elements, and then hands the function Python's numbers.
    dtype = (
        np.dtype(function.otypes[0])
        if function.otypes
        else _mapped(function.pyfunc, *(x[:1] for x in rows)).dtype
    )
    flat = _mapped(function.pyfunc, *(x.tolist() for x in rows), has_dtype=True)
    if dtype.kind in "iu":
        error = ConversionError(f"a result of this function does not fit in {dtype}", "Give `otypes=[int]`.")
        narrowing.check_fits(flat, dtype, error)
    return flat.reshape(arrays[0].shape).astype(dtype)


def _ndenumerate(_: object, arr: Any) -> Any:
    array = call(np.asarray, arr)
    return iterators.map_(lambda at: (at, array[at]), iterators.product(*map(range, array.shape)))


def _sum_of_products(function: Any, p: Any, q: Any) -> Any:
    return folds.total(iterators.map_(math.prod, iterators.zip_(p, q, strict=True)))


def _of_iterables(function: Any, /, *iterables: Any) -> Any:
    lists = (x if values.is_numeric(x) else folds.list_(x) for x in iterables)
    return plain(function, *(stacks.stacked_lists((x,))[0] for x in lists))


def _mean(function: Any, data: Any) -> Any:
    """`statistics.mean`, which gives an int for Python ints if it can."""
    items = data if values.is_numeric(data) else folds.list_(data)
    parts = [items] if values.is_numeric(items) else nodes.segments(items)
    if not parts or not all(values.is_numeric(x) and promotion.eager_type(x) is int for x in parts):
        return _of_iterables(function, items)
    total, count = folds.total(items.tolist() if values.is_numeric(items) else items), len(items)
    return branches.either_way(truth(total % count == 0), lambda: total // count, lambda: total / count, [])


def _named(rule: Rule, names: str, module: object = np) -> dict[Any, Rule]:
    return {getattr(module, name): rule for name in names.split() if hasattr(module, name)}


_RULES: dict[Any, Rule] = {
    **_named(_of_the_type, """shape ndim size isscalar iterable iscomplexobj isrealobj result_type can_cast zeros_like
        ones_like empty_like full_like diag_indices_from tril_indices_from triu_indices_from"""),
    **_named(_new, "zeros ones empty full eye copy"),
    **_named(_viewing, """reshape ravel transpose matrix_transpose swapaxes moveaxis rollaxis squeeze expand_dims flip
        fliplr flipud rot90 broadcast_to diag diagonal diff real imag split array_split hsplit vsplit dsplit unstack"""),
    **_named(_viewing, "diagonal matrix_transpose", np.linalg),
    **_named(_viewing, "sliding_window_view", np.lib.stride_tricks),
    **_named(_viewing_each, "atleast_1d atleast_2d atleast_3d"),
    **_named(_as_array, "array asarray asanyarray ascontiguousarray"),
    **_named(_nonzero, "where nonzero flatnonzero argwhere"),
    **_named(_of_iterables, "fsum dist", math),
    **_named(_sum_of_products, "sumprod", math),
    **_named(lambda function, data: dispatch.convert(function)(data), "median median_low median_high", statistics),
    statistics.mean: _mean,
    math.prod: lambda _, items, start=1: folds.reduce(operator.mul, items, start),
    np.fromiter: lambda _, items, dtype, count=-1: call(np.array, folds.list_(
        items if count < 0 else iterators.map_(lambda _, x: x, range(count), items)), dtype),
    np.astype: lambda _, array, *args, **kwargs: array.astype(*args, **kwargs),
    np.asfortranarray: lambda _, *args, **kwargs: call(np.asarray, *args, order="F", **kwargs),
    np.broadcast_arrays: _broadcast_arrays,
    np.einsum: _einsum,
    np.linalg.matrix_power: _matrix_power,
    np.ndenumerate: _ndenumerate,
    np.bincount: _bincount,
    np.linalg.lstsq: _lstsq,
    np.nan_to_num: _nan_to_num,
    np.apply_along_axis: _apply_along_axis,
    np.copyto: _storing(_copyto),
    np.put: _storing(_put),
    np.place: _storing(_place),
    np.fill_diagonal: _storing(_fill_diagonal),
    np.putmask: _storing(lambda a, mask, values: _store_where(a, call(np.resize, values, a.shape), mask)),
    np.put_along_axis: _storing(lambda a, indices, values, axis: _put_at(
        a, call(np.take_along_axis, _positions(a), indices, axis), values)),
}  # fmt: skip


def _rule_of(function: Any) -> Rule:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and function.__name__ == "at":
        return _storing(functools.partial(_at, owner))
    if isinstance(function, np.poly1d):
        return lambda p, x: call(np.polyval, p.coeffs, x) if values.is_on_device(x) else plain(p, x)
    if isinstance(function, np.vectorize):
        return _vectorized
    return _RULES.get(function, plain) if isinstance(function, Hashable) else plain
