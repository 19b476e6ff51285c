"""Functions of NumPy and JAX on a selection, such as `x[x > 0].max()`, whose length is traced.

Each runs on the whole array, with the elements that are not selected masked or replaced by a neutral value.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.calls import library_calls
from autolax._runtime.core import capacities, dispatch, retrace
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.trace_errors import CannotTrace
from autolax._runtime.ops import conversions, selecting, selections
from autolax._runtime.ops.packed_sequences import Sequence
from autolax._runtime.ops.selections import Selection
from autolax._runtime.overloads import host_functions, numpy_table, selection_joins
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import bounds, dtypes, evaluation, markers, values
from autolax._runtime.values.values import Kind, Value

Function = Callable[..., Any]
"""A function of NumPy or JAX, as converted code calls it."""


def _extreme(dtype: Any, highest: bool) -> Any:
    if jnp.issubdtype(dtype, jnp.integer):
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return highest if dtype == np.bool_ else np.inf if highest else -np.inf


def _last(dtype: Any) -> Any:
    """What is sorted after everything else."""
    return np.nan if jnp.issubdtype(dtype, jnp.inexact) else _extreme(dtype, True)


def _reduced(apply: Function, name: str, x: Selection, **options: Any) -> Any:
    axis, name = options.get("axis"), {"amin": "min", "amax": "max"}.get(name, name)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim)
    for n in axes if name.startswith("arg") else ():
        x = selections.packed(x, n)
    within = [extent if n in axes else None for n, extent in enumerate(x.extents)]
    keepdims = options.get("keepdims")
    left = [None if n in axes else extent for n, extent in enumerate(x.extents) if keepdims or n not in axes]
    if name.endswith(("min", "max")):
        if name.startswith("arg") and any(within[n] is not None for n in axes[1:]):
            raise selections.refusal(*within)
        for extent in within if "initial" not in options else ():
            if extent is not None:
                raise_if(~extent.any() if extent.shape else extent == 0, _empty(name, x.whole.kind))
        neutral = _extreme(x.dtype, highest=name.endswith("min"))
        return selections.selection(apply(selections.filled(x, neutral), **options), left)
    if name in ("norm", "count_nonzero"):
        return selections.selection(apply(selections.filled(x, 0), **options), left)
    counts = [extent for extent in within if extent is not None]
    if name == "mean" and x.ndim == 1 and not options and x.dtype in (np.float32, np.float64):
        return selections.filled(x, 0).sum() / selections.count_of(
            counts[0]
        )  # `where=` would count them again.
    # `where=` masks only the last step of these, and along the other axes it masks nothing.
    is_linear = name in ("sum", "mean", "any", "all")
    whole = x.whole if is_linear else selections.filled(x, 0)
    if any(extent is not None for extent in within):
        options["where"] = Value(selections.inside(within, whole.shape), Kind.NUMPY)
    result = apply(whole, **options)
    for box in values.boxes_among([result]):
        box.origins |= values.origins_of(*within)
    return selections.selection(result, left)


def _empty(name: str, kind: Kind) -> ValueError:
    if name.startswith("arg"):
        return ValueError(f"attempt to get {name} of an empty sequence")
    operation = name if kind is Kind.JAX else f"{name}imum"
    return ValueError(f"zero-size array to reduction operation {operation} which has no identity")


def _along(apply: Function, name: str, x: Selection, **options: Any) -> Any:
    """`sort`, `cumsum` or `cumprod`. The elements that are not selected go last, where they affect no others."""
    axis = options.get("axis", -1 if name == "sort" else None)
    if (axis is None and x.ndim > 1) or options.keys() - {"axis", "dtype", "kind"}:
        raise selections.refusal(*x.extents)
    x = selections.packed(x, normalize_axis_index(axis or 0, x.ndim))
    return Selection(
        apply(selections.filled(x, _last(x.dtype) if name == "sort" else 1), **options), x.extents
    )


def _median(apply: Function, name: str, x: Selection, **options: Any) -> Any:
    if x.ndim > 1 or options:
        raise selections.refusal(*x.extents)
    mask, whole = Value(selections.inside(x.extents, x.whole.shape), Kind.NUMPY), x.whole
    middle = dispatch.call_numeric(np.nanmedian, dispatch.call_numeric(np.where, mask, whole, np.nan))
    return dispatch.call_numeric(np.where, (mask & (whole != whole)).any(), np.nan, middle)[()]


def _difference(apply: Function, name: str, x: Selection, **options: Any) -> Any:
    if options:
        raise selections.refusal(*x.extents)
    x = selections.packed(x, x.ndim - 1)
    return Selection(apply(x.whole), x[..., 1:].extents)


def _outer(apply: Function, a: Any, b: Any) -> Any:
    extents = selections.extents_of(a) + selections.extents_of(b)
    if len(extents) != 2 or len(selections.extents_of(a)) != 1:
        raise selections.refusal(*extents)
    return Selection(apply(selections.filled(a, 0), selections.filled(b, 0)), extents)


def _softmax(apply: Function, x: Any, axis: int = -1) -> Any:
    return Selection(
        apply(x.whole, axis, where=Value(selections.inside(x.extents, x.whole.shape), Kind.NUMPY)), x.extents
    )


def _search(apply: Function, a: Any, v: Any, side: str = "left", **options: Any) -> Any:
    if type(a) is not Selection or a.ndim > 1 or options:
        return NotImplemented
    a = selections.packed(a, 0)
    whole = selections.filled(a, _last(a.dtype))

    def search(x: Any) -> Any:
        places = apply(whole, x, side=side)
        return Value(
            jnp.minimum(places.data, a.extents[0].data).astype(places.dtype), places.kind, places.origins
        )

    return selections.elementwise(search, v) if type(v) is Selection else search(v)


def _fit(apply: Function, x: Any, y: Any, *args: Any, **kwargs: Any) -> Any:
    """`polyfit` or `lstsq`, in which a row of zeros has no say."""
    if (
        type(x) is not Selection
        or x.extents[0] is None
        or "w" in kwargs
        or (x.ndim > 1 and x.extents[1] is not None)
    ):
        return NotImplemented
    y = selections.fitted(y, -y.ndim, x.extents[0], len(x.whole))
    weights = {"w": Value(selections.inside(x.extents, x.whole.shape), x.whole.kind)} if x.ndim == 1 else {}
    return apply(selections.filled(x, 0), selections.filled(y, 0), *args, **weights, **kwargs)


def _polyval(apply: Function, p: Any, x: Any) -> Any:
    return NotImplemented if type(p) is Selection else selections.elementwise(functools.partial(apply, p), x)


def unique(array: Any) -> Selection:
    ordered = dispatch.call_numeric(np.sort, array if array.ndim == 1 else array.ravel())
    data = values.as_jax(selections.whole_of(ordered))
    is_first = jnp.append(True, (data[1:] != data[:-1]) & (data[:-1] == data[:-1]))[: len(data)]
    mask = is_first & selections.inside(selections.extents_of(ordered), data.shape)
    return Selection(Value(data, Kind.NUMPY, values.origins_of(array)), [Value(mask, Kind.NUMPY)])


_OF_SEVERAL: dict[str, Function] = {
    **selection_joins.RULES,
    "softmax": _softmax, "log_softmax": _softmax, "searchsorted": _search, "polyfit": _fit, "lstsq": _fit,
    "polyval": _polyval,
    "unique": lambda _, x, **options: NotImplemented if options or x.ndim > 1 else unique(x),
}  # fmt: skip
_OF_ONE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys("sum prod mean std var any all min max amin amax argmin argmax count_nonzero".split(), _reduced),
    **dict.fromkeys(("cumsum", "cumprod", "sort"), _along),
    "norm": _reduced, "median": _median, "diff": _difference,
}  # fmt: skip
_OF_TWO: dict[str, Function] = {"dot": selections.product, "matmul": selections.product, "outer": _outer}
_OF_THE_WHOLE = frozenset("astype copy array asarray zeros_like ones_like".split())
_ELEMENTWISE = frozenset("clip round around where isclose nan_to_num".split())
_ACTIVATIONS = frozenset("relu sigmoid softplus log_sigmoid silu gelu elu".split())
METHODS = frozenset(
    "sum prod mean std var any all min max argmin argmax cumsum cumprod dot astype copy clip round".split()
)
"""Those of a selection that are the function of the same name, in NumPy and in JAX."""


_MAKERS = {
    getattr(module, name): name for module in (np, jnp) for name in "zeros ones empty full arange".split()
}


def _made(call_it: Function, function: Any, size: Any = None, /, *args: Any, **kwargs: Any) -> Any:
    """`np.zeros(n)` and its kin for a traced `n`, or NotImplemented."""
    first, *rest = size if type(size) in (tuple, list) and size else [size]
    name = _MAKERS[function]
    if not (values.is_scalar(first) and values.is_abstract(values.data_of(first))):
        return NotImplemented
    retrace.used_as_a_size(first.origins)
    if values.number_type(first) is not int or values.is_dynamic(tuple(rest)) or (name == "arange" and args):
        return NotImplemented
    count, key, bytes_of_a_row = conversions.index(first), (name, *rest), 8 * math.prod(rest)
    if name != "arange":
        raise_if(count < 0, ValueError("negative dimensions are not allowed"))
    known = bounds.of(count) or dtypes.INT64
    room = capacities.capacity(
        key, bytes_of_a_row, expected=known.high if known.high < capacities.LOOSE_BOUND else 0
    )
    raise_if(count > room, capacities.overflow(key, bytes_of_a_row, room, count))
    extent = selections.within_capacity(count.data, room, count.origins)
    whole = call_it(function, room if name == "arange" else (room, *rest), *args, **kwargs)
    return Selection(Value(values.as_jax(whole), whole.kind), [extent, *[None] * len(rest)])


def _try(rule: Function, /, *args: Any, **kwargs: Any) -> Any:
    """NotImplemented if there is an option that `rule` does not know."""
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return NotImplemented
    return rule(*args, **kwargs)


def call(x: Selection, call_it: Function, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`call_it(function, *args, **kwargs)`, where `x` is the first selection among `args`."""
    apply, name = functools.partial(call_it, function), getattr(function, "__name__", "")
    is_of_nn = name in _ACTIVATIONS or name.endswith("softmax")
    owners = (np.linalg, jnp.linalg) if name in ("norm", "lstsq") else (jax.nn,) if is_of_nn else (np, jnp)
    is_known = any(function is getattr(owner, name, None) for owner in owners)
    original = getattr(owners[0], name, None) if is_known else function
    is_ufunc = isinstance(original, np.ufunc) and original.nout == 1 and not original.signature
    name = name if is_known else ""
    if name in ("where", "nonzero", "flatnonzero") and len(args) == x.ndim == 1 and not kwargs:
        positions = selecting.nonzero(x)
        return positions[0] if name == "flatnonzero" else positions
    if is_ufunc or name in _ACTIVATIONS or (name in _ELEMENTWISE and (name != "where" or len(args) == 3)):
        # Options may be arrays too, as the bounds of `clip` are.
        names = [key for key, option in kwargs.items() if type(option) in (Value, Selection, list)]
        if name in ("round", "around") and len(args) > 1:
            args, kwargs = args[:1], kwargs | {"decimals": args[1]}
        return selections.elementwise(
            lambda *xs: apply(*xs[: len(args)], **kwargs | dict(zip(names, xs[len(args) :], strict=True))),
            *args,
            *map(kwargs.get, names),
            like=original if is_ufunc else None,
        )
    if (
        name in _OF_SEVERAL
        and (result := _try(_OF_SEVERAL[name], apply, *args, **kwargs)) is not NotImplemented
    ):
        return result
    if name in _OF_TWO and len(args) == 2 and not kwargs:
        return _OF_TWO[name](apply, *args)
    if args[0] is x and name in _OF_THE_WHOLE and not kwargs.keys() & {"shape", "ndmin"}:
        return Selection(apply(x.whole, *args[1:], **kwargs), x.extents)
    if args[0] is x and name in _OF_ONE:
        args, kwargs = numpy_table.by_name(original, args, kwargs)
        if len(args) == 1 and "where" not in kwargs and kwargs.get("ord") in (None, 1, 2, np.inf, "fro"):
            return _OF_ONE[name](apply, name, x, **kwargs)
    if name in ("shape", "size", "ndim") and len(args) == 1 and not kwargs:
        return getattr(x, name)
    if call_it is not library_calls.call and not RetraceHints.current().cut:
        with contextlib.suppress(ConversionError):
            return host_functions.call(function, numpy_table.name_of(function), args, kwargs)
    raise selections.refusal(*selections.extents_of(x))


def _maker(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    call_it = dispatch.call_numeric if function is getattr(np, _MAKERS[function]) else library_calls.call
    result = _made(call_it, function, *args, **kwargs)
    return call_it(function, *args, **kwargs) if result is NotImplemented else result


def _unique(array: Any, *args: Any, **kwargs: Any) -> Any:
    array, extras = (
        markers.contents_of(values.boxed(array)),
        ("return_index", "return_inverse", "return_counts"),
    )
    if args or kwargs.keys() - extras or not (values.has_axes(array) and values.is_abstract(array.data)):
        return dispatch.call_numeric(np.unique, array, *args, **kwargs)
    if not any(kwargs.values()):
        return unique(array)
    found, *integers = jnp.unique(values.as_jax(array), True, True, True, size=array.size)
    items = Value(found, Kind.NUMPY, array.origins)
    index, inverse, counts = (Value(x.astype(int), Kind.NUMPY, array.origins) for x in integers)
    count = evaluation.python_int((counts.data > 0).sum(), Interval(0, array.size), array.origins)
    results = Selection(index, [count]), inverse, Selection(counts, [count])
    return Selection(items, [count]), *itertools.compress(results, map(kwargs.get, extras))


def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    """Its length is traced. But with a `minlength` for a whole array, it is taken to be that."""
    x, weights = markers.contents_of(values.boxed(x)), values.boxed(weights)
    x = evaluation.as_array(x) if isinstance(x, (list, Sequence)) else x
    whole = selections.whole_of(x)
    is_plain = values.is_on_device(whole) and whole.ndim == 1 and values.number_type(whole) in (int, bool)
    has_weights = is_plain and whole is x and values.has_axes(weights) and weights.shape == x.shape
    if not is_plain or (minlength and whole is x) or not (weights is None or has_weights):
        return dispatch.call_numeric(np.bincount, x, weights=weights, minlength=minlength)
    raise_if((x < 0).any(), ValueError("'list' argument must have no negative elements"))
    labels = jnp.where(selections.inside(selections.extents_of(x), whole.shape), whole.data.astype(int), -1)
    size = evaluation.python_int(
        labels.max(initial=minlength - 1) + 1, dtypes.INT64, values.origins_of(whole)
    )
    counts = _made(dispatch.call_numeric, np.zeros, size, int if weights is None else float)
    added = 1 if weights is None else values.as_jax(weights)
    data = counts.whole.data.at[labels].add(added, wrap_negative_indices=False)
    return Selection(Value(data, Kind.NUMPY, size.origins), counts.extents)


def _delete(array: Any, obj: Any, axis: Any = None) -> Any:
    is_traced = (
        markers.is_open(obj) or type(obj) is Selection or (values.has_axes(obj) and values.is_on_device(obj))
    )
    if not (is_traced and values.has_axes(array) and (axis is not None or array.ndim == 1)):
        return dispatch.call_numeric(np.delete, array, obj, axis)
    axis = normalize_axis_index(axis or 0, array.ndim)
    keep = dispatch.call_numeric(np.ones, array.shape[axis], bool)
    keep[obj] = False
    return dispatch.call_numeric(np.asarray, array)[*[slice(None)] * axis, keep]


def _as_numpy_does(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A function of `jax.numpy` whose result has a size that the data decide, which JAX itself cannot trace."""
    try:
        result = library_calls.call(getattr(jnp, name), *args, **kwargs)
        if type(args[0] if args else None) is not Selection:
            return result
    except CannotTrace as refusal:
        boxes = values.boxes_among([*args, *kwargs.values()])
        if any(x._sizes() for x in boxes):  # It is better to make that integer static.
            raise
        args, kwargs = jax.tree.map(functools.partial(_of_kind, Kind.NUMPY), (args, kwargs))
        if name == "bincount" and args:  # JAX counts a negative number as 0.
            args = dispatch.call_numeric(np.maximum, args[0], 0), *args[1:]
        try:
            result = dispatch.call(getattr(np, name))(*args, **kwargs)
        except TypeError:  # It has an option that NumPy lacks.
            raise refusal from None
    return jax.tree.map(functools.partial(_of_kind, Kind.JAX), result)


def _of_kind(kind: Kind, x: Any) -> Any:
    if type(x) is Selection:
        return Selection(_of_kind(kind, x.whole), x.extents)
    return Value(values.as_jax(x), kind, x.origins) if values.has_axes(x) else x


_SIZED_BY_THE_DATA = (
    "unique where nonzero flatnonzero argwhere bincount repeat setdiff1d union1d intersect1d".split()
)
OVERLOADS: dict[Any, Function] = {
    **{each: functools.partial(_maker, each) for each in _MAKERS},
    **{getattr(jnp, name): functools.partial(_as_numpy_does, name) for name in _SIZED_BY_THE_DATA},
    np.unique: _unique,
    np.delete: _delete,
    np.bincount: _bincount,
}
