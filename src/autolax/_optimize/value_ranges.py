"""The least and the greatest value of each integer in a loop, which show most index checks to be idle."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Sequence

from jax import lax

from autolax._optimize.affine_expressions import COMPARISONS, limits, span
from autolax._optimize.cost import arms_of
from autolax._optimize.graph import Graph, Node, Range, walk
from autolax._optimize.simplify import READ, STORE, read, starts, window

Ranges = dict[Node, Range]
#: Tests that must all hold, each with the truth that it must have.
Tests = list[tuple[Node, bool]]

_ROUNDS = 4
_TESTS = {*COMPARISONS, "eq", "ne"}
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "max": max,
    "min": min,
    "convert_element_type": lambda a, b: a,
}


def conjuncts(test: Node, truth: bool = True) -> Tests:
    """What it takes for the bool `test` to be `truth`."""
    args = test.args
    if test.op == "not":
        return conjuncts(args[0], not truth)
    if test.op == ("and" if truth else "or"):
        return conjuncts(args[0], truth) + conjuncts(args[1], truth)
    for k in (0, 1) if test.op == "select_n" and args[0].aval.dtype == bool else ():
        if args[1 + k].line == (0, not truth):
            return conjuncts(args[0], not k) + conjuncts(args[2 - k], truth)
    return [(test, truth)]


def _union(parts: Sequence[Range]) -> Range:
    return min(low for low, _ in parts), max(high for _, high in parts)


def ranges_of(graph: Graph, roots: Sequence[Node], given: Ranges) -> Ranges:
    """The range of every integer or bool scalar that `roots` are made from."""
    return _fill(graph, roots, dict(given))


def bounds(graph: Graph, node: Node) -> Range:
    """The range of an integer scalar over all the trips of a static loop."""
    return _fill(graph, [node], graph.ranges)[node]


def _fill(graph: Graph, roots: Sequence[Node], known: Ranges) -> Ranges:
    for node in walk(roots, known):
        if ends := limits(node):
            found = _range(graph, node, known) or ends
            known[node] = found if ends[0] <= found[0] and found[1] <= ends[1] else ends
    return known


def _range(graph: Graph, node: Node, known: Ranges) -> Range | None:
    if node.line or node.eqn is None:
        return node.line and span(node.line, graph.all_trips)
    if arms := arms_of(node.eqn):
        outs = [graph.inline(arm, node.args[1:])[node.siblings.index(node)] for arm in arms]
        _fill(graph, outs, known)
        return _union([known[out] for out in outs])
    args = [known[arg] for arg in node.args if arg in known]
    if not args or len(args) < len(node.args):
        return None
    (a, b), (c, d) = args[0], args[-1]
    if node.op == "select_n":
        return _union(args[1 + a : 2 + b]) if 0 <= a <= b < len(args) - 1 else None
    if compare := COMPARISONS.get(node.op):
        first, last = int(compare(a, d)), int(compare(b, c))
        return min(first, last), max(first, last)
    if node.op == "mul":
        return min(corners := [a * c, a * d, b * c, b * d]), max(corners)
    if node.op in ("eq", "ne") and (b < c or d < a or a == b == c == d):
        return (truth := int((a == c) == (node.op == "eq"))), truth
    if node.op in ("and", "or") and node.aval.dtype == bool:
        return (a & c, b & d) if node.op == "and" else (a | c, b | d)
    if node.op == "sign":
        return (a > 0) - (a < 0), (b > 0) - (b < 0)
    if node.op in ("div", "rem") and a >= 0 and c > 0:
        return (a // d, b // c) if node.op == "div" else (0, min(b, d - 1))
    if node.op == "sub":
        return a - d, b - c
    return (rule(a, c), rule(b, d)) if (rule := _MONOTONIC.get(node.op)) else None


def _implied(tests: Tests, known: Ranges) -> Ranges:
    """The limits that the tests put on the integers that they compare."""
    found: Ranges = {}
    for test, truth in tests:
        if _is_bound(test, known):
            less, more = test.args[:: 1 if (test.op in ("lt", "le")) == truth else -1]
            gap = (test.op in ("lt", "gt")) == truth
            low, high = found.get(less) or limits(less) or (0, 0)
            found[less] = low, min(high, known[more][1] - gap)
            low, high = found.get(more) or limits(more) or (0, 0)
            found[more] = max(low, known[less][0] + gap), high
    return found


def _is_bound(test: Node, known: Ranges) -> bool:
    return test.op in COMPARISONS and test.args[0] in known


def on_entry(graph: Graph, steps: dict[Node, Node], tests: Tests, first: Ranges) -> Ranges:
    """Ranges that hold at the start of every trip. `first` do on the first, and `tests` before the others."""
    ranges = dict(first)
    for _ in range(_ROUNDS):
        known = ranges_of(graph, [*(steps[var] for var in first), *(test for test, _ in tests)], ranges)
        implied, before = _implied(tests, known), dict(ranges)
        for var, (low, high) in before.items():
            # A side that moves at all is taken to go as far as the tests let it.
            least, most = implied.get(steps[var]) or limits(var) or (0, 0)
            new = known[steps[var]]
            ranges[var] = min(low, least) if new[0] < low else low, max(high, most) if new[1] > high else high
        if ranges == before:
            return ranges
    return {}


def decided(graph: Graph, known: Ranges) -> dict[Node, Node]:
    """The comparisons that always come out the same way, each with its answer."""
    sure = {node: low for node, (low, high) in known.items() if node.op in _TESTS and low == high}
    return {node: graph.constant(truth, bool) for node, truth in sure.items()}


def fold(graph: Graph, roots: Sequence[Node], given: Ranges, keep: Collection[Node] = ()) -> list[Node]:
    """`roots` without the comparisons that always come out the same way, other than in `keep`."""
    known = ranges_of(graph, roots, given)

    # XLA updates an element in place only if it is read and stored at the very same index.
    stored = {starts(node) for node in walk(roots) if node.op == STORE}

    def unsigned(node: Node, args: list[Node]) -> list[Node] | None:
        """An index that cannot be negative is then clamped on one side only, and a division is simpler."""
        dtype = f"uint{8 * args[-1].aval.dtype.itemsize}" if args and limits(args[-1]) else None
        if (
            node.op in ("div", "rem")
            and node in known
            and known[node.args[0]][0] >= 0 < known[node.args[1]][0]
        ):
            op = getattr(lax, node.op)
            return [graph.call(lambda a, b: op(a.astype(dtype), b.astype(dtype)).astype(a.dtype), *args)]
        if node.op != READ or node.size != 1 or starts(node) in stored:
            return None
        if any(at not in known or known[at][0] < 0 for at in starts(node)):
            return None
        at = [graph.call(lambda i: i.astype(dtype), start) for start in args[1:]]
        return [read(graph, args[0], at, window(node))]

    return graph.rewrite(roots, decided(graph, known) | {node: node for node in keep}, unsigned)


def given(graph: Graph, tests: Tests, ranges: Ranges) -> Ranges:
    """`ranges`, narrowed to where the tests hold."""
    known = ranges_of(graph, [test for test, _ in tests], ranges)
    narrow = {
        node: (max(low, known[node][0]), min(high, known[node][1]))
        for node, (low, high) in _implied(tests, known).items()
    }
    return ranges if any(low > high for low, high in narrow.values()) else ranges | narrow


def fold_together(graph: Graph, tests: Tests, ranges: Ranges, keep: Collection[Node]) -> Tests:
    """In `j > 0 and a[j - 1] > x`, the read matters only where `j` is positive."""
    known, narrow = ranges_of(graph, [test for test, _ in tests], ranges), given(graph, tests, ranges)
    return [(t if _is_bound(t, known) else fold(graph, [t], narrow, keep)[0], truth) for t, truth in tests]
