"""Sums of products in a batch: as a matrix product where values are reused, and otherwise as a plain sum.

The rules give a node's value on every iteration, stacked. They are handed `value`, which does that for another
node, or gives its one value if it does not vary.
"""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.cost import ELEMENTWISE
from autolax._optimize.fast_reductions import reduce
from autolax._optimize.graph import Node
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET

Value = Callable[[Node], jax.Array]


def is_product(node: Node, op: str = "mul") -> bool:
    return node.op == op and all(x.dtype == node.dtype in (jnp.float32, jnp.float64) for x in node.args)


def contract(product: Node, factors: Sequence[jax.Array], summed: Sequence[int]) -> jax.Array:
    """The sum of `product` along these axes, where axis 0 is the iterations. A factor that varies is stacked."""
    operands: list[jax.Array | list[int]] = []
    for node, factor in zip(product.args, factors, strict=True):
        axes = [0] * bool(node.inputs) + [axis + 1 for axis, n in enumerate(node.shape) if n != 1]
        thin = [axis + bool(node.inputs) for axis, n in enumerate(node.shape) if n == 1]
        operands += [lax.squeeze(factor, thin), axes]
    shape = (0, *product.shape)
    kept = [axis for axis, n in enumerate(shape) if n != 1 and axis not in summed]
    # At its default precision, a GPU would round the factors, which the loop does not.
    total: jax.Array = jnp.einsum(*operands, kept, precision=lax.Precision.HIGHEST)
    sizes = iter(total.shape)
    return total.reshape([next(sizes) if k in kept else 1 for k in range(len(shape)) if k not in summed])


@rule
def sum_as_matrix_product(node: Node, value: Value) -> jax.Array | None:
    """`(x * w).sum(axis)`, where the elements of a factor are used more than once."""
    if node.op != "reduce_sum" or not is_product(product := node.args[0]):
        return None
    is_reused = any(not arg.inputs or arg.size < product.size for arg in product.args)
    is_spanned = all(arg.shape and arg.shape[k] > 1 for arg in product.args for k in node.params["axes"])
    if not (is_reused and is_spanned and product.size > node.size * TARGET.short_reduced):
        return None
    return contract(product, list(map(value, product.args)), [axis + 1 for axis in node.params["axes"]])


@rule
def dot_as_sum(node: Node, value: Value) -> jax.Array | None:
    """A matrix product is slow on very short rows, and XLA cannot fuse the work before it into it."""
    if not is_product(node, "dot_general") or node.shape or any(len(arg.shape) != 1 for arg in node.args):
        return None
    left, right = node.args
    is_fused = (left if left.inputs else right).op in ELEMENTWISE
    is_short = TARGET.is_cpu and left.size <= (TARGET.short_reduced if is_fused else 4)
    if not (is_short or (left.inputs and right.inputs)):
        return None
    return reduce("add", lax.mul(*(jnp.atleast_2d(value(arg)) for arg in node.args)), (1,))
