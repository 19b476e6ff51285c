"""Make a jaxpr. `jax.make_jaxpr` goes through `jax.jit`, which costs more than most blocks do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax.api_util import debug_info, shaped_abstractify
from jax.extend import linear_util
from jax.extend.core import ClosedJaxpr  # type: ignore[attr-defined]
from jax.interpreters.partial_eval import trace_to_jaxpr_dynamic

_NAMELESS = debug_info("autolax", lambda: None, (), {}, sourceinfo="a block").with_unknown_names()


def jaxpr_and_tree(fn: Callable[..., Any], *args: Any) -> tuple[Any, Any]:
    """The closed jaxpr of `fn`, and the tree of its results. `args` hold arrays, or their types."""
    leaves, tree = jax.tree.flatten(args)
    trees: list[Any] = []

    def flat(*tracers: Any) -> list[Any]:
        outs, out_tree = jax.tree.flatten(fn(*jax.tree.unflatten(tree, tracers)))
        trees.append(out_tree)
        return outs

    wrapped = linear_util.wrap_init(flat, debug_info=_NAMELESS)
    jaxpr, _, consts = trace_to_jaxpr_dynamic(wrapped, list(map(shaped_abstractify, leaves)))
    return ClosedJaxpr(jaxpr, consts), trees[0]


def jaxpr_of(fn: Callable[..., Any], *args: Any) -> Any:
    return jaxpr_and_tree(fn, *args)[0]
