"""Cheaper instructions for the same value."""

from autolax._optimize.graph import Graph, Node
from autolax._optimize.rules import rule


@rule
def divide_by_shifting(graph: Graph, node: Node) -> Node | None:
    """`k // 8` and `k % 8` as a shift and a mask.

    These round down for either sign, as Python does. XLA's division rounds towards zero, and an iteration
    would wait for the correction.
    """
    if node.op != "select_n" or node.args[1].op not in ("div", "rem") or node.dtype.kind != "i":
        return None
    number, power = node.args[1].args[0], node.args[1].args[1].integer
    if power is None or power < 2 or power.bit_count() > 1:
        return None
    # Equal computations are one node, so this does not depend on how JAX spells the correction.
    if node is graph.call(lambda k: k // power, number):
        return graph.call(lambda k: k >> (power.bit_length() - 1), number)
    if node is graph.call(lambda k: k % power, number):
        return graph.call(lambda k: k & (power - 1), number)
    return None
