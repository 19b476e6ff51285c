"""Finds the integers in a loop's body that are affine, in the iteration's number alone or in other integers too."""

import operator
from collections.abc import Sequence

import jax.numpy as jnp
from jax.core import ShapedArray

from autolax._analysis import affine, intervals
from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval, Operator
from autolax._optimize.graph import Expression, Graph, Node, variable

#: The symbol for the number of the iteration.
INDEX = "index"
COMPARISONS = {"lt", "le", "gt", "ge"}
TESTS = {*COMPARISONS, "eq", "ne"}
#: What each primitive does to integers, as long as nothing overflows.
OPERATORS: dict[str, Operator] = {op: getattr(operator, op) for op in (*TESTS, "add", "sub", "mul", "neg")}
OPERATORS |= {"and": operator.and_, "or": operator.or_, "max": max, "min": min, "convert_element_type": int}
OPERATORS |= {"div": intervals.truncated_div, "rem": intervals.truncated_rem}
OPERATORS |= {"sign": intervals.sign, "select_n": intervals.select}
#: Two indices in range that differ by less than this, modulo the size of their type, do so exactly.
_LARGEST = 1 << 30


def index_variable(graph: Graph, aval: ShapedArray) -> Node:
    """The variable that counts the iterations from 0."""
    index = variable(aval)
    index.closed_form = Affine({INDEX: 1})
    return graph.unique((index.closed_form, index.dtype), index)


def limits(node: Node) -> Interval | None:
    """The range of its type, if it is an integer or bool scalar."""
    is_integer = not node.shape and (node.dtype == bool or jnp.issubdtype(node.dtype, jnp.integer))
    return intervals.of_dtype(node.dtype) if is_integer else None


def unwidened(node: Node) -> Node:
    """The integer scalar that it is a conversion of, if every value survives that. Otherwise itself."""
    inner, own = limits(node.args[0]) if node.op == "convert_element_type" else None, limits(node)
    return unwidened(node.args[0]) if inner and own and inner.within(own) else node


def span(form: Expression, over: Interval) -> Interval:
    """The range of a closed form over these iterations."""
    return form.bounds({INDEX: over})


def closed_form(node: Node, args: Sequence[Expression | None], over: Interval) -> Expression | None:
    """The closed form of `node` over these iterations, given those of its arguments."""
    known = [form for form in args if form]
    if not known or len(known) < len(args) or not limits(node):
        return None
    return unless_overflowing(node, _closed_form(node, known, over), over)


def unless_overflowing(node: Node, form: Expression | None, over: Interval) -> Expression | None:
    if form is None or (ends := limits(node)) is None or (form.terms and node.dtype == bool):
        return None
    return form if span(form, over).within(ends) else None


def _closed_form(node: Node, args: list[Expression], over: Interval) -> Expression | None:
    op, first, last = node.op, args[0], args[-1]
    if op in ("max", "min"):
        low, high = span(first - last, over)
        return args[(low >= 0 and high > 0) == (op == "min")] if low * high >= 0 else None
    if op == "select_n":
        return args[1 + first.constant] if first.as_constant in range(len(args) - 1) else None
    if op == "rem" and not last.terms and last.constant > 0:
        low, high = (intervals.truncated_div(end, last.constant) for end in span(first, over))
        return first - last * low if low == high else None
    if op in TESTS or op in ("and", "or", "sign"):
        # The two sides of a comparison move together, so their difference says more than their ranges do.
        spans = [span(form, over) for form in ((first - last, first * 0) if op in TESTS else args)]
        found = intervals.apply(OPERATORS[op], *spans)
        return Affine({}, found.low) if found and found.low == found.high else None
    if node.dtype == bool:
        return Affine({}, 1 - first.constant) if op == "not" else None
    if op == "convert_element_type":
        return first
    return affine.apply(OPERATORS[op], *args) if op in OPERATORS else None


def expression(node: Node) -> Expression:
    return node.closed_form or node.affine or Affine({node: 1})


def modular_expression(node: Node) -> Expression | None:
    """A new node as a sum of others. That holds modulo the size of its type, whatever overflows on the way."""
    if node.op not in ("add", "sub", "neg", "mul") or node.shape or node.dtype not in (jnp.int32, jnp.int64):
        return None
    if not all(var.closed_form for var in node.inputs):
        return None
    found = affine.apply(OPERATORS[node.op], *map(expression, node.args))
    return found if found and max(map(abs, [found.constant, *found.terms.values()])) < _LARGEST else None


def stride(node: Node) -> int:
    """What it grows by on each iteration, or 0 if that is not known."""
    found = expression(node)
    return 0 if any(isinstance(s, Node) and s.inputs for s in found.terms) else found.coefficient(INDEX)
