"""Interval analysis of the integers in a loop's body, which shows most index checks to be needless."""

from collections.abc import Collection, Sequence

from jax import lax

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._optimize.accesses import READ, STORE, read, starts, window
from autolax._optimize.affine_expressions import COMPARISONS, OPERATORS, TESTS, limits, span, unwidened
from autolax._optimize.cost import arms_of, platform_variants
from autolax._optimize.graph import Graph, Node, Steps, walk
from autolax._optimize.rules import rule

Ranges = dict[Node, Interval]
#: Tests that must all hold, each with the truth value that it must have.
Tests = list[tuple[Node, bool]]

_MOST_ROUNDS = 4


def conjuncts(test: Node, truth: bool = True) -> Tests:
    """The tests that together make the bool `test` equal to `truth`."""
    args = test.args
    if test.op == "not":
        return conjuncts(args[0], not truth)
    if test.op == ("and" if truth else "or"):
        return conjuncts(args[0], truth) + conjuncts(args[1], truth)
    for k in (0, 1) if test.op == "select_n" and args[0].dtype == bool else ():
        if args[1 + k].integer == (not truth):
            return conjuncts(args[0], not k) + conjuncts(args[2 - k], truth)
    return [(test, truth)]


def ranges_of(graph: Graph, roots: Sequence[Node], given: Ranges) -> Ranges:
    """The range of every integer or bool scalar that `roots` are made from."""
    return _fill(graph, roots, dict(given))


def bounds(graph: Graph, node: Node) -> Interval:
    """The range of an integer scalar over all the iterations of a static loop."""
    return _fill(graph, [node], graph.ranges)[node]


def is_inside(graph: Graph, access: Node, axis: int) -> bool:
    """Is the window of a read or store known never to be clamped along this axis?"""
    room = access.args[0].shape[axis] - window(access)[axis]
    return bounds(graph, starts(access)[axis]).within(Interval(0, room))


def _fill(graph: Graph, roots: Sequence[Node], known: Ranges) -> Ranges:
    for node in walk(roots, known):
        if ends := limits(node):
            found = _range(graph, node, known)
            known[node] = found if found and found.within(ends) else ends
    return known


def _range(graph: Graph, node: Node, known: Ranges) -> Interval | None:
    if node.closed_form:
        return span(node.closed_form, graph.iterations)
    if arms := arms_of(node.eqn) or platform_variants(node.eqn):
        outs = [graph.outputs_of_arm(arm, node.args[1:])[node.siblings.index(node)] for arm in arms]
        _fill(graph, outs, known)
        return intervals.union(*(known[out] for out in outs))
    if node.op not in OPERATORS or not all(arg in known for arg in node.args):
        return None
    return intervals.apply(OPERATORS[node.op], *(known[arg] for arg in node.args))


def _implied(tests: Tests, known: Ranges) -> Ranges:
    """The limits that the tests put on the integers that they compare."""
    found: Ranges = {}
    for test, truth in tests:
        if _compares_integers(test):
            less, more = test.args[:: 1 if (test.op in ("lt", "le")) == truth else -1]
            gap, whole = (test.op in ("lt", "gt")) == truth, intervals.of_dtype(less.dtype)
            below, above = (
                Interval(whole.low, known[more].high - gap),
                Interval(known[less].low + gap, whole.high),
            )
            for side, ends in ((less, below), (more, above)):
                for node in (side, unwidened(side)):
                    found[node] = found.get(node, intervals.of_dtype(node.dtype)).intersect(ends)
    return found


def _compares_integers(test: Node) -> bool:
    return test.op in COMPARISONS and limits(test.args[0]) is not None


def invariants(graph: Graph, steps: Steps, tests: Tests, first: Ranges) -> Ranges:
    """Ranges that hold as every iteration starts, if `first` do on the first and `tests` before the others."""
    ranges = dict(first)
    for _ in range(_MOST_ROUNDS):
        known = ranges_of(graph, [*(steps[var] for var in first), *(test for test, _ in tests)], ranges)
        implied, before = _implied(tests, known), dict(ranges)
        for var, (low, high) in before.items():
            # Widening: an end that moves at all is taken to go as far as the tests let it.
            new, far = known[steps[var]], implied.get(steps[var], intervals.of_dtype(var.dtype))
            low = min(low, far.low) if new.low < low else low
            ranges[var] = Interval(low, max(high, far.high) if new.high > high else high)
        if ranges == before:
            return ranges
    return {}


def assuming(graph: Graph, tests: Tests, ranges: Ranges) -> Ranges:
    """`ranges`, narrowed to where the tests hold."""
    known = ranges_of(graph, [test for test, _ in tests], ranges)
    narrow = {node: ends.intersect(known.get(node, ends)) for node, ends in _implied(tests, known).items()}
    return ranges if any(low > high for low, high in narrow.values()) else ranges | narrow


@rule
def decide_comparisons(graph: Graph, known: Ranges) -> dict[Node, Node] | None:
    """The comparisons that always come out the same way, each with its answer."""
    sure = {node: low for node, (low, high) in known.items() if node.op in TESTS and low == high}
    return {node: graph.constant(truth, bool) for node, truth in sure.items()} or None


def _is_at_least(known: Ranges, least: int, *nodes: Node) -> bool:
    """A node has no range if it is only used to compute one whose range was given."""
    return all(node in known and known[node].low >= least for node in nodes)


@rule
def _divide_unsigned(graph: Graph, node: Node, args: list[Node], known: Ranges) -> list[Node] | None:
    """A division of numbers that cannot be negative takes fewer instructions."""
    if node.op not in ("div", "rem") or node.shape:
        return None
    if not (_is_at_least(known, 0, node.args[0]) and _is_at_least(known, 1, node.args[1])):
        return None
    op, dtype = getattr(lax, node.op), f"uint{8 * node.dtype.itemsize}"
    return [graph.call(lambda a, b: op(a.astype(dtype), b.astype(dtype)).astype(a.dtype), *args)]


@rule
def _index_unsigned(graph: Graph, node: Node, args: list[Node], known: Ranges) -> list[Node] | None:
    """An index that cannot be negative need be clamped on one side only."""
    if node.op != READ or node.size != 1 or not _is_at_least(known, 0, *starts(node)):
        return None
    at = [graph.call(lambda i: i.astype(f"uint{8 * i.dtype.itemsize}"), start) for start in args[1:]]
    return [read(graph, args[0], at, window(node))]


def fold(graph: Graph, roots: Sequence[Node], given: Ranges, keep: Collection[Node] = ()) -> list[Node]:
    """`roots`, simplified by what the ranges show, other than in `keep`."""
    known = ranges_of(graph, roots, given)
    # XLA updates an element in place only if it is read and stored at the very same index.
    stored = {starts(node) for node in walk(roots) if node.op == STORE}

    def visit(node: Node, args: list[Node]) -> list[Node] | None:
        if node.op == READ and starts(node) in stored:
            return None
        return _divide_unsigned(graph, node, args, known) or _index_unsigned(graph, node, args, known)

    decided = decide_comparisons(graph, known) or {}
    return graph.substitute(roots, decided | {node: node for node in keep}, visit)


def fold_together(graph: Graph, tests: Tests, ranges: Ranges, keep: Collection[Node]) -> Tests:
    """Simplify each test by the others: in `j > 0 and a[j - 1] > x`, the read matters only if `j` is positive."""
    narrow = assuming(graph, tests, ranges)
    return [(t if _compares_integers(t) else fold(graph, [t], narrow, keep)[0], truth) for t, truth in tests]
