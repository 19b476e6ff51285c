"""Strategies for a function's arguments, from examples or from annotations."""

import contextlib
import inspect
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from autolax.testing._leaves import Array, arrays, finfo, is_float, is_key, same_kind, with_arrays
from autolax.testing._outcome import Call, Oracle, OutOfSteps

_TRACED = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_WIDEST_FLOAT = 1e60  # Past the range of 32 bits, with room for a few products in 64.


def traced(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    """With no array among the arguments nothing would be compiled, so numbers stand for NumPy's 64-bit scalars.

    Keywords are usually options, so they stay static if a positional argument will do.
    """

    def as_array(value: Any) -> Any:
        return _TRACED[type(value)](value) if type(value) in _TRACED else value

    if any(isinstance(each, st.SearchStrategy) or arrays(each) for each in (*args, *kwargs.values())):
        return args, kwargs
    args = tuple(map(as_array, args))
    return args, kwargs if arrays(args) else {name: as_array(each) for name, each in kwargs.items()}


def lengths(examples: object) -> list[float]:
    """Where an index into one of their arrays goes out of bounds, at either end."""
    return sorted({sign * size for each in arrays(examples) for size in each.shape for sign in (1, -1)})


def like(example: object, thresholds: list[float]) -> st.SearchStrategy[Any]:
    """Values with the structure, shapes and dtypes of `example`. Static leaves stay, to compile once."""
    if isinstance(example, st.SearchStrategy):
        return example
    drawn = st.tuples(*(_array_like(each, thresholds) for each in arrays(example)))
    return drawn.map(lambda new: with_arrays(example, new))


def _array_like(example: Any, thresholds: list[float]) -> st.SearchStrategy[Array]:
    if is_key(example):
        impl, data = jax.random.key_impl(example), jax.random.key_data(example)
        bits = hnp.arrays(np.uint32, data.shape).map(jnp.asarray)
        return bits.map(lambda each: jax.random.wrap_key_data(each, impl=impl))
    values = np.asarray(example)
    usual = _elements(values, thresholds)
    # Most arrays have no wide value at all, or few runs would get past their first index or loop bound.
    kinds = st.sampled_from([usual, usual, usual, usual | _wide_elements(values.dtype)])

    def filled(elements: st.SearchStrategy[complex]) -> st.SearchStrategy[np.ndarray]:
        # A dense draw of a large array would pass Hypothesis's size limit, so most of it gets one value.
        fill = st.nothing() if values.size <= 32 else elements
        return hnp.arrays(object, values.shape, elements=elements, fill=fill)

    return kinds.flatmap(filled).map(lambda each: same_kind(example, each.astype(values.dtype)))


def _wide_elements(dtype: np.dtype[Any]) -> st.SearchStrategy[complex]:
    """Numbers that a narrower type would wrap or round."""
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [sign * 2**bits + by for bits in (24, 31, 32, 53) for sign in (1, -1) for by in (-1, 0, 1)]
        return st.sampled_from([*(x for x in edges if low < x < high), low, high]) | st.integers(low, high)
    if dtype == np.float64:
        return st.floats(1 / _WIDEST_FLOAT, _WIDEST_FLOAT).flatmap(lambda x: st.sampled_from([x, -x]))
    return st.nothing()


def _elements(example: np.ndarray, thresholds: list[float]) -> st.SearchStrategy[complex]:
    """Numbers of about the example's size, and numbers on and beside each threshold."""
    if example.dtype == bool:
        return st.booleans()
    size = 4 * max(2.5, float(np.abs(example[np.isfinite(example)].astype(complex)).max(initial=0)))
    if example.dtype.kind == "c":
        return st.complex_numbers(max_magnitude=size, allow_subnormal=False)
    near: list[float]
    if is_float(example):
        info = finfo(example.dtype)
        size = min(size, float(info.max))
        # Compiled code flushes subnormals to zero, so keep well clear of them.
        spread = st.floats(-size, size).map(lambda x: x if abs(x) > size * 1e-9 else 0.0)
        gaps = [(at, max(2 * abs(at) * float(info.eps), 1e-30)) for at in thresholds]
        near = [x for at, gap in gaps for x in (at, at + gap, at - gap) if abs(x) <= float(info.max)]
    else:
        low, high = np.iinfo(example.dtype).min, np.iinfo(example.dtype).max
        spread = st.integers(max(-int(size), low), min(int(size), high))
        near = [x for at in thresholds for by in (0, 1, -1) if low <= (x := math.floor(at) + by) <= high]
    return st.one_of(spread, st.sampled_from(near)) if near else spread


def from_annotations(oracle: Oracle, bound: tuple[Any, ...]) -> Call:
    """An example or a strategy for each parameter that has no default."""
    parameters = list(inspect.signature(oracle.fn, eval_str=True).parameters.values())[len(bound) :]
    required = [
        p for p in parameters if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    for parameter in required:
        if parameter.annotation is parameter.empty:
            raise TypeError(f"cannot draw `{parameter.name}`: annotate it, or give an example or a strategy")

    def call_with(shape: tuple[int, ...]) -> Call:
        kwargs = {p.name: _example(p.annotation, shape) for p in required}
        return tuple(kwargs.pop(p.name) for p in required if p.kind is not p.KEYWORD_ONLY), kwargs

    # `Array` gives no shape, so take the lowest rank that the function runs on.
    for args, kwargs in map(call_with, [(), (4,), (4, 4)]):
        with contextlib.suppress(OutOfSteps):
            if oracle.run(((*bound, *args), kwargs)).error is None:
                return args, kwargs
    return call_with(())


def _example(annotation: Any, shape: tuple[int, ...]) -> Any:
    if annotation in _TRACED:
        return _TRACED[annotation](1)
    if annotation is jax.Array:
        return jnp.ones(shape, np.float32)
    if getattr(annotation, "__origin__", annotation) is np.ndarray:
        return np.ones(shape)
    return st.from_type(annotation)
