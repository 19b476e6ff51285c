"""`trace`, `lower` and `eval_shape`: a call of the converted function under a `jax.jit` of its own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autolax._runtime.values.values import NUMBERS, is_array


def _is_traced(leaf: object) -> bool:
    return is_array(leaf) or isinstance(leaf, (np.generic, jax.ShapeDtypeStruct))


def traced(fn: Any, args: Sequence[Any], kwargs: dict[str, Any], finish: Callable[[Any], Any]) -> Any:
    """Trace `finish(fn(...))` as a function of the arguments that hold arrays."""
    options = fn._options
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    name = dict(enumerate(fn._names(len(args)))) | {keyword: keyword for keyword in kwargs}

    def is_traced(key: Any, leaf: object) -> bool:
        is_dynamic = name[key] in options.dynamic_argnames and type(leaf) in NUMBERS
        return name[key] not in options.static_argnames and (is_dynamic or _is_traced(leaf))

    kept = [key for key, arg in given.items() if any(is_traced(key, leaf) for leaf in jax.tree.leaves(arg))]
    positions = [key for key in kept if type(key) is int]

    def with_tracers(key: Any, tracers: Any) -> Any:
        leaves, tree = jax.tree.flatten(given[key])
        pairs = zip(leaves, tree.flatten_up_to(tracers), strict=True)  # type: ignore[attr-defined]
        new = jax.tree.unflatten(tree, [tracer if is_traced(key, leaf) else leaf for leaf, tracer in pairs])
        return _in_order(new, given[key])

    def call(*traced_args: Any, **traced_kwargs: Any) -> Any:
        tracers = [*zip(positions, traced_args, strict=True), *traced_kwargs.items()]
        new = given | {key: with_tracers(key, arg) for key, arg in tracers}
        return finish(fn(*(new[n] for n in range(len(args))), **{key: new[key] for key in kwargs}))

    def for_jit(key: Any) -> Any:
        return jax.tree.map(lambda x: x if _is_traced(x) or type(x) in NUMBERS else None, given[key])

    call.__name__ = fn.__name__
    donated = [n for n, key in enumerate(positions) if name[key] in options.donate_argnames]
    keywords = {key: for_jit(key) for key in kept if type(key) is str}
    return jax.jit(call, donate_argnums=donated).trace(*map(for_jit, positions), **keywords)


def _in_order(tree: Any, like: Any) -> Any:
    """`tree`, with the keys of its dicts in the order of `like`. JAX sorts them."""
    if type(tree) is dict:
        return {key: _in_order(tree[key], child) for key, child in like.items()}
    return type(tree)(map(_in_order, tree, like)) if type(tree) in (list, tuple) else tree


def shapes(fn: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    found = []

    def shape(leaf: Any) -> Any:
        return jax.eval_shape(lambda: leaf) if is_array(leaf) else leaf

    traced(fn, args, kwargs, lambda result: found.append(_in_order(jax.tree.map(shape, result), result)))
    return found[0]
