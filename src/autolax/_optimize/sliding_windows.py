"""Sums over a sliding window, as in a filter, written out element by element.

Each element is then a plain slice of the array, so XLA makes one pass of it all. Stacking the windows
first takes ten times as long.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._optimize.accesses import only_reshapes, slice_at, starts
from autolax._optimize.affine_accesses import affine_read
from autolax._optimize.arrays import as_index
from autolax._optimize.cost import ELEMENTWISE, RESHAPES
from autolax._optimize.graph import Env, Graph, Node, env_of, frontier, walk
from autolax._optimize.rules import rule

#: The most operations that one sum may become. Each adds to the time to compile.
_MOST_STEPS = 400


@rule
def unroll_window_sum(graph: Graph, node: Node) -> Node | None:
    args = node.args
    is_sum = node.op == "reduce_sum" or (node.op == "dot_general" and len(args[0].shape) == 1)
    if not is_sum or node.size != 1 or node.dtype.itemsize < 4 or any(x.dtype != node.dtype for x in args):
        return None
    if (whole := _operands_taken_whole(graph, args)) is None:
        return None
    size, steps, given = args[0].size, walk(args, whole), frontier(args, whole)
    sliding = {n for n in given if n.size > 1 and (at := affine_read(graph, n)) and not at.is_contiguous}
    if (
        not sliding
        or size * (len(steps) + 1) > _MOST_STEPS
        or not all(_keeps_positions(n, size) for n in steps)
    ):
        return None
    leaves = list(dict.fromkeys(arg for n in given for arg in (n.args if n in sliding else [n])))

    def total(*values: jax.Array) -> jax.Array:
        env, terms = env_of(leaves, values), []
        for k in range(size):
            at_k = {n: _read(n, k, env) if n in sliding else _pick(env[n], k) for n in given}
            for step in steps:
                ins = [at_k[arg] for arg in step.args]
                at_k[step] = ins[0] if step.op in RESHAPES else step.bind(*ins)[0]
            terms.append(functools.reduce(lax.mul, (at_k[arg] for arg in args)))
        return functools.reduce(lax.add, terms).reshape(node.shape)

    return graph.call(total, *leaves)


def _operands_taken_whole(graph: Graph, args: Sequence[Node]) -> set[Node] | None:
    """Where the elementwise work before a sum begins. None if there is too much of it, so that the search is short."""
    whole, steps, pending = set[Node](), set[Node](), list(args)
    while pending:
        node = pending.pop()
        if not node.inputs or node.size == 1 or affine_read(graph, node):
            whole.add(node)
        elif node not in steps:
            steps.add(node)
            pending += node.args
        if args[0].size * len(steps) > _MOST_STEPS:
            return None
    return whole


def _keeps_positions(node: Node, size: int) -> bool:
    """Does its k-th element come from the k-th of each argument, or from the only one?"""
    sizes_fit = node.size == size and all(arg.size in (1, size) for arg in node.args)
    spreads_one = node.op in RESHAPES and node.args[0].size == 1
    return sizes_fit and (node.op in ELEMENTWISE or only_reshapes(node) or spreads_one)


def _pick(x: jax.Array, k: int) -> jax.Array:
    return lax.index_in_dim(jnp.ravel(x), k % x.size, keepdims=False)


def _read(node: Node, k: int, env: Env) -> jax.Array:
    array, at = env[node.args[0]], []
    for axis, offset in enumerate(np.unravel_index(k, node.shape)):
        start, last = as_index(env[starts(node)[axis]]), array.shape[axis] - node.shape[axis]
        # A window that overhangs is moved inwards as a whole.
        low, high = np.array([0, last], start.dtype)
        at.append(lax.clamp(low, start, high) + int(offset) if node.shape[axis] > 1 else start)
    return slice_at(array, at, (1,) * len(at)).reshape(())
