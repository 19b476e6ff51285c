"""Define primitives whose meaning is a function or a jaxpr."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Jaxpr, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from autolax._lower.jaxprs import Arrays, examples, pick, put, restrict


def differentiate(fn: Callable[..., Arrays], primals: Any, tangents: Any, **params: Any) -> Any:
    """The JVP rule of a primitive that means `fn`."""
    given = [type(x) is not ad.Zero for x in tangents]
    moved = lambda *picked: fn(*put(given, primals, picked), **params)  # noqa: E731
    return jax.jvp(moved, pick(given, primals), pick(given, tangents))


def transpose(jaxpr: Jaxpr, cotangents: Any, operands: Any) -> list[Any]:
    """The transpose rule of a primitive that means `jaxpr`."""
    linear = tuple(map(ad.is_undefined_primal, operands))
    live = tuple(type(x) is not ad.Zero for x in cotangents)
    pull = jax.linear_transpose(restrict(jaxpr, operands, linear, live), *pick(linear, examples(jaxpr)))
    return put(linear, [None] * len(linear), pull(pick(live, cotangents)))


def primitive(
    name: str, impl: Any, types: Any, jvp: Any, transpose: Any, batch: Any, prune: Any = None
) -> Callable[..., Arrays]:
    """Define a primitive that runs as `impl` does but transforms by its own rules, and give its `bind`."""
    new = Primitive(name)
    new.multiple_results = True
    new.def_impl(impl)
    new.def_effectful_abstract_eval(types)
    mlir.register_lowering(new, mlir.lower_fun(impl, multiple_results=True))
    ad.primitive_jvps[new] = jvp
    ad.primitive_transposes[new] = transpose
    batching.fancy_primitive_batchers[new] = batch
    if prune:  # The arguments between the first and the last differ between versions of JAX.
        partial_eval.dce_rules[new] = lambda used, *rest: prune(used, rest[-1])
    return new.bind
