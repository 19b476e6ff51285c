"""Sums over a sliding window, as in a filter, written out element by element.

Each element is then a plain slice of the array, so XLA makes one pass of it all. Stacking the windows
first takes ten times as long.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._optimize.affine_accesses import swept_by
from autolax._optimize.cost import ELEMENTWISE, RESHAPES
from autolax._optimize.graph import Graph, Node, edge, walk
from autolax._optimize.simplify import only_reshapes, starts

#: The most operations that one sum may become. Each adds to the time to compile.
_MOST_STEPS = 400


def spell_out_windows(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    slides = {node for node in walk(roots) if node.size > 1 and (t := swept_by(graph, node)) and not t.abuts}

    def rule(node: Node, args: list[Node]) -> list[Node] | None:
        is_sum = node.op == "reduce_sum" or (node.op == "dot_general" and args[0].aval.ndim == 1)
        if not is_sum or node.size != 1 or node.aval.dtype.itemsize < 4:
            return None
        whole = {n for n in walk(args) if not n.inputs or n.size == 1 or swept_by(graph, n)}
        size, steps, given = args[0].size, walk(args, whole), edge(args, whole)
        if slides.isdisjoint(given) or size * (len(steps) + 1) > _MOST_STEPS:
            return None
        if any(arg.aval.dtype != node.aval.dtype for arg in args) or not all(
            _keeps_positions(n, size) for n in steps
        ):
            return None
        leaves = list(dict.fromkeys(arg for n in given for arg in (n.args if n in slides else [n])))

        def total(*values: Any) -> Any:
            env = dict(zip(leaves, values, strict=True))
            terms = []
            for k in range(size):
                at_k = {n: _read(n, k, env) if n in slides else _pick(env[n], k) for n in given}
                for step in steps:
                    assert step.eqn
                    ins = [at_k[arg] for arg in step.args]
                    is_reshape = step.op in RESHAPES
                    at_k[step] = ins[0] if is_reshape else step.eqn.primitive.bind(*ins, **step.eqn.params)
                terms.append(functools.reduce(lax.mul, (at_k[arg] for arg in args)))
            return functools.reduce(lax.add, terms).reshape(node.aval.shape)

        return [graph.call(total, *leaves)]

    return graph.rewrite(roots, {}, rule) if slides else list(roots)


def _keeps_positions(node: Node, size: int) -> bool:
    """Does its k-th element come from the k-th of each argument, or from the only one?"""
    sizes_fit = node.size == size and all(arg.size in (1, size) for arg in node.args)
    spreads_one = node.op in RESHAPES and node.args[0].size == 1
    return sizes_fit and (node.op in ELEMENTWISE or only_reshapes(node) or spreads_one)


def _pick(x: Any, k: int) -> Any:
    return lax.index_in_dim(jnp.ravel(x), k % x.size, keepdims=False)


def _read(node: Node, k: int, env: dict[Node, Any]) -> Any:
    array, shape = env[node.args[0]], node.aval.shape
    at = []
    for axis, offset in enumerate(np.unravel_index(k, shape)):
        start, last = env[starts(node)[axis]].astype(int), array.shape[axis] - shape[axis]
        # A window that overhangs is moved inwards as a whole.
        at.append(lax.clamp(0, start, last) + int(offset) if shape[axis] > 1 else start)
    return lax.dynamic_slice(array, at, (1,) * len(at), allow_negative_indices=False).reshape(())
