"""Attributes and methods of boxed arrays and traced Python numbers."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.calls import library_calls
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.stand_in import Use
from autolax._runtime.heap import aliases
from autolax._runtime.loops import folds, sequences
from autolax._runtime.ops import conversions, moving_slices, selecting, selections, stores, subscripts, ufuncs
from autolax._runtime.ops.selections import Selection
from autolax._runtime.overloads import numeric, pure_functions, selection_functions
from autolax._runtime.staging import materialising, stacks, static_sizes
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import dtypes, evaluation, markers, singularities, values, views
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.singularities import Derivation
from autolax._runtime.values.values import Kind, Value

_VIEWS = {"reshape", "ravel", "transpose", "swapaxes", "squeeze"}
_FUNCTIONS = frozenset(
    """all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min nonzero prod put
    repeat round searchsorted std sum take trace var""".split()
)
"""Methods of a NumPy array that take what the function of the same name takes."""
_TO_PYTHON: dict[type | None, Callable[..., Any]] = {
    bool: truth, int: conversions.int_, float: conversions.float_, complex: conversions.complex_,
}  # fmt: skip
_OF_THE_TYPE = {"dtype", "size", "itemsize", "nbytes"}


def attribute(array: Value | Selection, name: str) -> Any:
    """`getattr(array, name)`. A method comes back bound to the box, so that its result is boxed too."""
    if isinstance(array, Selection):
        return _of_a_selection(array, name)
    if name.startswith("__") or name in Value.__slots__:
        raise AttributeError(name)
    data, is_numpy = array.data, array.kind is Kind.NUMPY
    example = data.example if isinstance(data, Exact) else data
    if name in _OF_THE_TYPE:
        return getattr(np.asarray(example) if values.is_number(example) else example, name)
    if name in ("T", "mT"):
        return views.view_of(array, lambda of: _property(of, name))
    if name in ("real", "imag"):
        return numeric.call(getattr(np, name), array) if array.shape and is_numpy else _property(array, name)
    if is_numpy and name in _FUNCTIONS:
        return ArrayMethod(functools.partial(numeric.call, getattr(np, name)), array)
    if is_numpy and name in _NUMPY_METHODS:
        return ArrayMethod(_NUMPY_METHODS[name], array)
    if name == "flat" and (is_numpy or array.base.stored):
        return Flat(array)
    if name in _METHODS and (array.kind is Kind.PYTHON or name not in _OF_PYTHON_NUMBERS):
        return ArrayMethod(_METHODS[name], array)
    if not isinstance(data, jax.Array):
        found = getattr(example, name)
        if not callable(found):
            return materialising.boxed_result(getattr(array._concrete(Use.NUMPY_ARRAY), name))
    elif not hasattr(data, name):
        eager = array._example()
        if array.kind is not Kind.JAX:
            getattr(eager, name)  # If the eager run lacks it too, this is its error.
            what = "a NumPy array" if array.shape else f"a traced {type(eager).__name__}"
            raise ConversionError(
                f"`.{name}` of {what} has no JAX overload", "Use a function of `jax.numpy` instead."
            )
        return getattr(data, name)
    elif name == "at":
        return At(array)
    elif not callable(found := getattr(data, name)):
        return found
    return ArrayMethod(
        functools.partial(static_sizes.if_refused(_view if name in _VIEWS else _method), name), array
    )


def _of_a_selection(array: Selection, name: str) -> Any:
    is_numpy = array.whole.kind is not Kind.JAX
    if name in selection_functions.METHODS or (is_numpy and name in _FUNCTIONS - {"put"}):
        call_it, module = (numeric.call, np) if is_numpy else (library_calls.call, jnp)
        return ArrayMethod(functools.partial(call_it, getattr(module, name)), array)
    if name == "at" and not is_numpy:
        return At(array)
    if not callable(getattr(np.ndarray, name, None)):
        raise selections.refusal(*array.extents)
    return ArrayMethod(functools.partial(_method_of_a_selection, name), array)


@static_sizes.if_refused
def _method_of_a_selection(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    if type(array) is not Selection:
        return getattr(array, name)(*args, **kwargs)
    if name == "fill":
        return selections.assign(array, *args, **kwargs)
    if name == "sort" and array.whole.kind is not Kind.JAX:
        return selections.assign(array, numeric.call(np.sort, array, *args, **kwargs))
    if name == "tolist":
        return folds.mapped(_tolist, array)
    if name in ("ravel", "flatten") and array.ndim == 1:
        return array[:] if name == "ravel" else array.copy()
    raise selections.refusal(*array.extents)


def _property(array: Value, name: str) -> Any:
    get = operator.attrgetter(name)
    result = compute(get, lambda data: get(jnp.asarray(data)), [array])
    if Derivation.of(array):
        singularities.note(result, get, [array], {}, name)
    return result


def _method(name: str, array: Value, *args: Any, **kwargs: Any) -> Any:
    def on_host(data: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(data, name)(*args, **kwargs)

    def on_device(data: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(jnp.asarray(data), name)(*args, **kwargs)

    on_host.__module__, on_host.__name__ = "numpy.ndarray", name  # For refusals.
    kind = Kind.JAX if array.kind is Kind.JAX else Kind.NUMPY
    result = values.derived(pure_functions.apply(on_host, on_device, (array, *args), kwargs, kind), array)
    if kind is Kind.JAX:
        singularities.note(result, on_device, (array, *args), kwargs, name)
    return result


def _view(name: str, array: Value, *args: Any, **kwargs: Any) -> Any:
    def take(of: Value) -> Any:
        return _method(name, of, *args, **kwargs)

    if array.kind is Kind.JAX and (array.window is None or jax.export.is_symbolic_dim(array.base.size)):
        return views.view_of(array, take)
    if kwargs.get("order") == "F" and name in ("reshape", "ravel"):
        shape = args[0] if len(args) == 1 and np.ndim(args[0]) else args or (-1,)
        return array.T.reshape(shape[::-1]).T
    return numeric.maybe_view(array, take, getattr(np.ndarray, name), args, kwargs)


class Flat:
    """`array.flat`."""

    def __init__(self, array: Value) -> None:
        self._array = array

    def __len__(self) -> int:
        return math.prod(self._array.shape)

    def __iter__(self) -> Any:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self._array.flatten()[index]

    def __setitem__(self, index: Any, new: Any) -> None:
        numeric.call(np.put, self._array, Value(np.arange(len(self)), Kind.NUMPY)[index], new)


def _item(array: Value, *index: Any) -> Any:
    if index:
        array = array.reshape(-1)[index[0]] if len(index) == 1 else array[index]
    if math.prod(np.shape(array)) != 1:
        raise ValueError("can only convert an array of size 1 to a Python scalar")
    number = array[(0,) * array.ndim] if np.shape(array) else array
    return _TO_PYTHON[values.number_type(number)](number)


def _tolist(array: Value) -> Any:
    if not array.shape or type(array.data) is np.ndarray:
        return array.data.tolist() if array.shape else _item(array)
    if array.ndim > 1:
        return folds.mapped(_tolist, array)
    if values.is_on_device(array) and array.dtype == np.uint64:
        refusal = ConversionError(
            "`.tolist()` makes a traced Python int that passes 64 bits", "Keep the array."
        )
        raise_if(ufuncs.is_outside(array, 0, np.iinfo(np.int64).max), refusal)
    data = dtypes.as_python(array.data) if isinstance(array.data, jax.Array) else array.data
    items = stacks.of_array(Value(data, Kind.PYTHON, array.origins))
    return items if len(items) > sequences.SHORT else markers.spelled_out(items)


def _sort(array: Value, *args: Any, **kwargs: Any) -> Any:
    if array.kind is Kind.JAX and not array.base.stored:
        return _method("sort", array, *args, **kwargs)
    return stores.write(array, ..., numeric.call(np.sort, array, *args, **kwargs))


def _astype(array: Value, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    if array.kind is not Kind.JAX and not kwargs.get("copy", True):
        return numeric.call(np.asarray, array, dtype)
    if array.kind is Kind.JAX or array.is_host:
        return _method("astype", array, dtype, *args, **kwargs)
    return numeric.call(np.array, array, dtype)


def _reinterpreted(array: Value, *dtype: Any) -> Any:
    if not dtype:
        return array[...]
    result = _method("view", array, *dtype)
    if array.shape and not array.is_host:
        # It is a copy, so a store into either makes the other one unreadable.
        aliases.link(aliases.identity_of(result), aliases.may_be(aliases.identity_of(array)))
    return result


def _count_bits(on_host: Callable[[int], int], on_device: Callable[[Any], Any], number: Value) -> Any:
    count = compute(on_host, lambda x: on_device(abs(x)), [conversions.index(number)])
    return count if count.is_host else evaluation.python_int(count.data, Interval(0, 64), count.origins)


_NUMPY_METHODS: dict[str, Callable[..., Any]] = {
    "clip": lambda array, min=None, max=None, out=None: numeric.call(np.clip, array, min, max, out=out),
    "compress": lambda array, condition, *args, **kwargs: numeric.call(
        np.compress, condition, array, *args, **kwargs
    ),
    "conj": lambda array: numeric.call(np.conj, array) if array.dtype.kind == "c" else array,
    "copy": lambda array, order="C": numeric.in_order(_method("copy", array), order),
    "partition": lambda array, *args, **kwargs: stores.write(
        array, ..., numeric.call(np.partition, array, *args, **kwargs)
    ),
    "view": _reinterpreted,
}
_NUMPY_METHODS["conjugate"] = _NUMPY_METHODS["conj"]
_OF_PYTHON_NUMBERS = {"is_integer", "bit_length", "bit_count", "conjugate"}
_METHODS: dict[str, Callable[..., Any]] = {
    "item": _item,
    "tolist": _tolist,
    "sort": _sort,
    "astype": _astype,
    "fill": lambda array, value: stores.write(array, ..., value),
    "block_until_ready": lambda array: array,
    "is_integer": lambda number: truth(number % 1 == 0),
    "bit_length": functools.partial(_count_bits, int.bit_length, lambda x: 64 - lax.clz(x)),
    "bit_count": functools.partial(_count_bits, int.bit_count, lax.population_count),
    "conjugate": lambda number: compute(lambda x: x.conjugate(), jnp.conjugate, [number]),
}


class At:
    """`array.at[index]`, which takes the same traced slices as a store does."""

    def __init__(self, array: Value | Selection, index: Any = None) -> None:
        self._array, self._index = array, index

    def __getitem__(self, index: Any) -> At:
        return At(self._array, index)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return ArrayMethod(functools.partial(_update, name, self._index), self._array)


_UPDATES: dict[str, Callable[[Any, Any], Any]] = {
    "set": lambda _, new: new, "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
}  # fmt: skip


@static_sizes.if_refused
def _update(name: str, index: Any, array: Any, *args: Any, **kwargs: Any) -> Any:
    def update(data: Any, index: Any, *args: Any, **kwargs: Any) -> Any:
        return getattr(data.at[index], name)(*args, **kwargs)

    is_selection = type(array) is Selection
    indices = subscripts.parts_of(index, array.ndim) if is_selection or moving_slices.has_slice(index) else ()
    is_simple = name in _UPDATES and not kwargs and subscripts.is_basic(indices)
    if is_simple and (is_selection or selecting.selects(array, indices)):
        result = array.copy()
        result[indices] = _UPDATES[name](result[indices], *args)
        selections.whole_of(result).stored = False
        return result
    if is_selection:
        raise selections.refusal(*array.extents)
    if type(index) is Selection and name != "get":
        # JAX drops an update that is out of bounds.
        places, parts = selections.filled(index, len(array)), selections.aligned(index, *args)[0][1:]
        return library_calls.call(update, array, places, *parts, **kwargs)
    window = moving_slices.moving_slice(array, indices)
    if window is None:
        return library_calls.call(update, array, index, *args, **kwargs)
    block = library_calls.call(update, window.read(), window.rest, *args, **kwargs)
    return block if name == "get" else Value(window.holding(block.data), array.kind, block.origins)
