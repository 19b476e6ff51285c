"""`k // 8` and `k % 8` as a shift and a mask.

These round down for either sign, as Python does. XLA's division rounds towards zero, and a trip would
wait for the correction.
"""

from __future__ import annotations

from collections.abc import Sequence

from autolax._optimize.graph import Graph, Node


def shift_divisions(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    def rule(node: Node, args: list[Node]) -> list[Node] | None:
        assert node.eqn
        return [_shifted(graph, *graph.apply(node.eqn, args))] if node.op == "select_n" else None

    return graph.rewrite(roots, {}, rule)


def _shifted(graph: Graph, node: Node) -> Node:
    if node.op != "select_n" or node.args[1].op not in ("div", "rem") or node.aval.dtype.kind != "i":
        return node
    number, divisor = node.args[1].args
    if not divisor.literal or (power := int(divisor.value)) < 2 or power.bit_count() > 1:
        return node
    # Equal computations are one node, so this does not depend on how JAX spells the correction.
    if node is graph.call(lambda k: k // power, number):
        return graph.call(lambda k: k >> (power.bit_length() - 1), number)
    if node is graph.call(lambda k: k % power, number):
        return graph.call(lambda k: k & (power - 1), number)
    return node
