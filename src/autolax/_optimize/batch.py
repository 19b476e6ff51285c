"""Evaluate nodes for many iterations at once: by `vmap`, unless a rule knows a faster way."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.affine_accesses import AffineAccess
from autolax._optimize.arrays import Arrays
from autolax._optimize.cost import ELEMENTWISE, cost
from autolax._optimize.fast_reductions import reduce
from autolax._optimize.graph import Env, Node, env_of, evaluate, evaluated, frontier, walk
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET

_REDUCERS = {"reduce_sum": "add", "reduce_max": "max", "reduce_min": "min"}
_LONGEST_UNROLLED = 32


class Batch:
    """The `count` iterations from `first`. `known` has the stacked values so far, and `hoisted` some fixed ones."""

    def __init__(
        self, index: Node, first: jax.Array | int, count: int, reads: dict[Node, AffineAccess], hoisted: Env
    ) -> None:
        self.index, self.first, self.count, self.reads, self.hoisted = index, first, count, reads, hoisted
        self.known: Env = {}

    def stacked(self, nodes: Sequence[Node]) -> Arrays:
        known = self.known
        for node in frontier(nodes, {*known, *self.reads, self.index}):
            if node is self.index:
                known[node] = lax.iota(node.dtype, self.count) + self.first
            elif node not in known:
                known[node] = self.reads[node].read(self.first, self.count, self.hoisted)
        for node in walk(nodes, known):
            if node.inputs and node.eqn:
                _unroll_inner_scan(node)
                for each in (
                    _sum_as_matrix_product,
                    _add_columns,
                    _dot_as_sum,
                    _reduce_rows,
                    _argmax_in_two_passes,
                ):
                    if (found := each(self, node)) is not None:
                        known[node] = found
                        break
        return self._mapped(nodes)

    def value(self, node: Node) -> jax.Array:
        """Its values stacked, or its one value if it does not vary."""
        return (self._mapped([node]) if node.inputs else evaluate([node], self.hoisted))[0]

    def _mapped(self, nodes: Sequence[Node]) -> Arrays:
        known = self.known
        if missing := [node for node in nodes if node not in known]:
            # Under `vmap` even an unmapped slice becomes a gather, which an outer loop could not read.
            given, invariant = frontier(missing, known), [n for n in walk(missing, known) if not n.inputs]
            fixed = [node for node in frontier(missing, {*known, *invariant}) if node not in known]
            env = evaluated(fixed, self.hoisted)
            each: Callable[[Arrays], Arrays] = jax.vmap(
                lambda xs: evaluate(missing, env | env_of(given, xs)), axis_size=self.count
            )
            known.update(env_of(missing, each([known[node] for node in given])))
        return [known[node] for node in nodes]


@rule
def _unroll_inner_scan(node: Node) -> bool:
    """A short inner loop on scalars. Batched, each of its iterations would be a pass over memory."""
    if node.op != "scan" or node.eqn is None or any(sibling.shape for sibling in node.siblings):
        return False
    if node.params["length"] > _LONGEST_UNROLLED or cost(node.eqn) > TARGET.batched_arms:
        return False
    for sibling in node.siblings:
        sibling.params = node.params | {"unroll": node.params["length"]}
    return True


@rule
def _leave_sum_of_normals(node: Node) -> bool:
    """XLA's own loops do not vectorise `erf_inv` along a row of 16, and take five times as long."""
    return node.op == "reduce_sum" and node.args[0].size > 4 and any(n.op == "erf_inv" for n in walk([node]))


@rule
def _add_columns(batch: Batch, node: Node) -> jax.Array | None:
    """The sum of a short gathered row, term by term. LLVM then vectorises it across the rows."""
    if node.op != "reduce_sum" or node.shape or not 1 < node.args[0].size <= _LONGEST_UNROLLED // 2:
        return None
    if not TARGET.is_cpu or not any(each.op == "gather" for each in walk(node.args, batch.known)):
        return None
    rows = batch.value(node.args[0]).reshape(batch.count, -1)
    return functools.reduce(lax.add, (rows[:, k] for k in range(rows.shape[1])))


def _reduce_rows(batch: Batch, node: Node) -> jax.Array | None:
    if node.op not in _REDUCERS or _leave_sum_of_normals(node):
        return None
    return reduce(
        _REDUCERS[node.op], batch.value(node.args[0]), tuple(axis + 1 for axis in node.params["axes"])
    )


@rule
def _argmax_in_two_passes(batch: Batch, node: Node) -> jax.Array | None:
    """On a CPU, `argmax` and `argmin` take one element at a time, and two plain reductions are faster."""
    if node.op not in ("argmax", "argmin"):
        return None
    op, x, axis = node.op[3:], batch.value(node.args[0]), node.params["axes"][0] + 1

    def plain(x: jax.Array) -> jax.Array:
        return (lax.argmax if op == "max" else lax.argmin)(x, axis, node.dtype)

    def tuned(x: jax.Array) -> jax.Array:
        x = lax.optimization_barrier(lax.stop_gradient(x))
        is_found = (x == lax.expand_dims(reduce(op, x, (axis,)), [axis])) | (x != x)
        return jnp.where(is_found, lax.broadcasted_iota(node.dtype, x.shape, axis), x.shape[axis] - 1).min(
            axis
        )

    return (
        TARGET.on_cpu(tuned, plain, x)
        if x.size >= TARGET.fewest_to_search and x.dtype.kind in "fiu"
        else plain(x)
    )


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
def _sum_as_matrix_product(batch: Batch, node: Node) -> jax.Array | None:
    """`(x * w).sum(axis)`, where the elements of a factor are used more than once."""
    # A product that is known may have come from a scan, and then its factors are out of reach.
    if node.op != "reduce_sum" or not is_product(product := node.args[0]) or product in batch.known:
        return None
    is_reused = any(not arg.inputs or arg.size < product.size for arg in product.args)
    is_spanned = all(arg.shape and arg.shape[k] > 1 for arg in product.args for k in node.params["axes"])
    if not (is_reused and is_spanned and product.size > node.size * TARGET.short_reduced):
        return None
    return contract(product, list(map(batch.value, product.args)), [axis + 1 for axis in node.params["axes"]])


@rule
def _dot_as_sum(batch: Batch, node: Node) -> jax.Array | None:
    """A matrix product is slow on very short rows, and XLA cannot fuse the work before it into it."""
    if not is_product(node, "dot_general") or node.shape or any(len(arg.shape) != 1 for arg in node.args):
        return None
    left, right = node.args
    is_fused = (left if left.inputs else right).op in ELEMENTWISE
    is_short = TARGET.is_cpu and left.size <= (TARGET.short_reduced if is_fused else 4)
    if not (is_short or (left.inputs and right.inputs)):
        return None
    return reduce("add", lax.mul(*(jnp.atleast_2d(batch.value(arg)) for arg in node.args)), (1,))
