"""Sums of products in a batch: as a matrix product where values are reused, and otherwise as a plain sum."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.cost import ELEMENTWISE
from autolax._optimize.fast_reductions import SHORT_REDUCED, reduce
from autolax._optimize.graph import Node


def is_product(node: Node) -> bool:
    return node.op == "mul" and _is_float(node)


def _is_float(node: Node) -> bool:
    return all(each.aval.dtype == node.aval.dtype in (jnp.float32, jnp.float64) for each in node.args)


def contract(product: Node, factors: Sequence[Any], summed: Sequence[int]) -> Any:
    """The sum of `product` along these axes, where axis 0 is the trips. A factor that varies is stacked."""
    operands = []
    for node, factor in zip(product.args, factors, strict=True):
        axes = [0] * bool(node.inputs) + [axis + 1 for axis, n in enumerate(node.aval.shape) if n != 1]
        thin = [axis + bool(node.inputs) for axis, n in enumerate(node.aval.shape) if n == 1]
        operands += [lax.squeeze(factor, thin), axes]
    kept = [axis for axis, n in enumerate((0, *product.aval.shape)) if n != 1 and axis not in summed]
    # At its default precision, a GPU would round the factors, which the loop does not.
    total = jnp.einsum(*operands, kept, precision=lax.Precision.HIGHEST)
    sizes = iter(total.shape)
    shape = (0, *product.aval.shape)
    return total.reshape(
        [next(sizes) if axis in kept else 1 for axis in range(len(shape)) if axis not in summed]
    )


def batch_product(node: Node, value: Callable[[Node], Any], done: Container[Node]) -> Any:
    """`node` on each trip, if it is a sum of products that `vmap` would not batch well.

    `value` gives a node's value, stacked if it varies, but cannot look behind those that are `done`.
    """
    assert node.eqn
    params = node.eqn.params
    if node.op == "reduce_sum" and is_product(product := node.args[0]) and product not in done:
        is_reused = any(not arg.inputs or arg.size < product.size for arg in product.args)
        is_spanned = all(
            arg.aval.ndim and arg.aval.shape[k] > 1 for arg in product.args for k in params["axes"]
        )
        if is_reused and is_spanned and product.size > node.size * SHORT_REDUCED:
            return contract(product, list(map(value, product.args)), [axis + 1 for axis in params["axes"]])
    if node.op != "dot_general":
        return None
    left, right = node.args
    if left.aval.ndim == right.aval.ndim == 1 and not node.aval.shape and _is_float(node):
        # A matrix product is slow on very short rows, and XLA cannot fuse the work before it into it.
        is_fused = (left if left.inputs else right).op in ELEMENTWISE
        is_short = jax.default_backend() == "cpu" and left.size <= (SHORT_REDUCED if is_fused else 4)
        if is_short or (left.inputs and right.inputs):
            return reduce("add", lax.mul(*(jnp.atleast_2d(value(arg)) for arg in node.args)), (1,))
    (axes, own), _ = params["dimension_numbers"]
    if left.inputs or right.aval.ndim != 1 or not own:
        return None
    # For `matrix @ vector`, `vmap` would put the trips last, which slows all that follows.
    options = {key: params[key] for key in ("precision", "preferred_element_type")}
    return lax.dot_general(value(right), value(left), (((1,), axes), ((), ())), **options)
