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

from autolax._optimize.cost import ELEMENTWISE, RESHAPES
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.simplify import starts
from autolax._optimize.tiles import WIDEST_SLIDE, swept_by


def spell_out_windows(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    def rule(node: Node, args: list[Node]) -> list[Node] | None:
        if node.op not in ("reduce_sum", "dot_general") or node.size > 1 or args[0].size > WIDEST_SLIDE:
            return None
        dtype = node.aval.dtype
        if dtype.itemsize < 4 or any(arg.aval.dtype != dtype for arg in args):
            return None
        if len(args) > 1 and args[0].aval.ndim != 1:
            return None
        given = [n for n in walk(args) if not n.inputs or n.size == 1 or swept_by(n, graph.trips)]
        steps = walk(args, set(given))
        given = [n for n in given if n in args or any(n in step.args for step in steps)]
        slides = [n for n in given if n.size > 1 and (tile := swept_by(n, graph.trips)) and not tile.abuts]
        if not slides or not all(_keeps_positions(step, args[0].size) for step in steps):
            return None
        leaves = list(dict.fromkeys(arg for n in given for arg in (n.args if n in slides else [n])))

        def total(*values: Any) -> Any:
            env = dict(zip(leaves, values, strict=True))
            terms = []
            for k in range(args[0].size):
                at_k = {n: _read(n, k, env) if n in slides else _pick(env[n], k) for n in given}
                for step in steps:
                    assert step.eqn
                    ins = [at_k[arg] for arg in step.args]
                    is_reshape = step.op in RESHAPES
                    at_k[step] = ins[0] if is_reshape else step.eqn.primitive.bind(*ins, **step.eqn.params)
                terms.append(functools.reduce(lax.mul, (at_k[arg] for arg in args)))
            return functools.reduce(lax.add, terms).reshape(node.aval.shape)

        return [graph.call(total, *leaves)]

    return graph.rewrite(roots, {}, rule)


def _keeps_positions(node: Node, size: int) -> bool:
    """Does its k-th element come from the k-th of each argument, or from the only one?"""
    if node.op == "reshape" and node.eqn and node.eqn.params["dimensions"]:
        return False
    sizes_fit = node.size == size and all(arg.size in (1, size) for arg in node.args)
    return sizes_fit and (node.op in RESHAPES or node.op in ELEMENTWISE)


def _pick(x: Any, k: int) -> Any:
    return lax.index_in_dim(jnp.ravel(x), k % x.size, keepdims=False)


def _read(node: Node, k: int, env: dict[Node, Any]) -> Any:
    array, shape = env[node.args[0]], node.aval.shape
    at = []
    for axis, offset in enumerate(np.unravel_index(k, shape)):
        start = starts(node)[axis]
        low, high, offset = np.array([0, array.shape[axis] - shape[axis], offset], start.aval.dtype)
        # A window that overhangs is moved inwards as a whole.
        at.append(lax.add(lax.clamp(low, env[start], high), offset) if shape[axis] > 1 else env[start])
    return lax.dynamic_slice(array, at, (1,) * len(at), allow_negative_indices=False).reshape(())
