"""Keep XLA from copying an array on each trip of a loop that stores into it twice, as a swap does.

XLA moves a read into the store that takes its value. If another store comes between, it needs the array as it
was, and copies all of it. It does not move a read through a `cond`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.arms import stores_under
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.simplify import READ, starts

#: How many times the size of a read its array must be, for a copy to cost more than a `cond`.
_LARGE = 64


def fence_reads(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    roots = list(roots)
    for k in range(len(roots)) if jax.default_backend() == "cpu" else ():
        array, chain = stores_under(roots[k])
        used = walk((arg for later in chain[1:] for arg in later.args[1:]), chain)
        reads = [n for n in used if n.op == READ and n.args[0] is array and n.size * _LARGE <= array.size]
        index = next((at for node in (*reads, *chain[:1]) for at in starts(node) if at.inputs), None)
        if not reads or not index or not array.inputs or chain[0] in walk(reads):
            continue
        # The first store's value goes through it too, so that the reads come before that store.
        held = list(dict.fromkeys([*reads, chain[0].args[1]]))
        roots = graph.rewrite(roots, dict(zip(held, graph.calls(_fenced, index, *held), strict=True)))
    return roots


def _fenced(index: Any, *values: Any) -> Any:
    # LLVM sees that this is always true, and XLA does not.
    return lax.cond((index | 1) != 0, lambda: values, lambda: tuple(map(jnp.zeros_like, values)))
