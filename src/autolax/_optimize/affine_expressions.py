"""Integers that are linear: in the trip alone, as a *line*, or also in other integers, as *terms*."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import jax.numpy as jnp

from autolax._optimize.graph import Line, Node, Range, Terms, walk

COMPARISONS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_MOST_TERMS = 6
#: Two indices in range that differ by less than this, modulo the size of their type, do so exactly.
_LARGEST = 1 << 30


def limits(node: Node) -> Range | None:
    """The range of its type, if it is an integer or bool scalar."""
    if node.aval.shape or not (node.aval.dtype == bool or jnp.issubdtype(node.aval.dtype, jnp.integer)):
        return None
    info = None if node.aval.dtype == bool else jnp.iinfo(node.aval.dtype)  # type: ignore[no-untyped-call]
    return (int(info.min), int(info.max)) if info else (0, 1)


def span(line: Line, over: Range) -> Range:
    """The least and the greatest value on a stretch of a line."""
    first, last = (line[0] * at + line[1] for at in over)
    return min(first, last), max(first, last)


def follow(node: Node, lines: Sequence[Line | None], over: Range) -> Line | None:
    """The line of `node` on a stretch, given those of its arguments."""
    known = [line for line in lines if line]
    return fitted(node, _line(node, known, over), over) if known and len(known) == len(lines) else None


def fitted(node: Node, line: Line | None, over: Range) -> Line | None:
    """`line`, unless `node` would wrap round on it."""
    if line is None or (ends := limits(node)) is None or (line[0] and node.aval.dtype == bool):
        return None
    low, high = span(line, over)
    return line if ends[0] <= low and high <= ends[1] else None


def _line(node: Node, lines: list[Line], over: Range) -> Line | None:
    op, (a, b), (c, d) = node.op, lines[0], lines[-1]
    low, high = span((a - c, b - d), over)
    if compare := COMPARISONS.get(op):
        return (0, compare(low, 0)) if compare(low, 0) == compare(high, 0) else None
    if op in ("eq", "ne"):
        return (0, (low == 0) == (op == "eq")) if low == high or low * high > 0 else None
    if op in ("max", "min"):
        return lines[(low >= 0 and high > 0) == (op == "min")] if low * high >= 0 else None
    if op == "select_n":
        return lines[1 + b] if not a and 0 <= b < len(lines) - 1 else None
    if op == "rem" and not c and d > 0:
        first, last = (x // d if x >= 0 else -(-x // d) for x in span((a, b), over))
        return (a, b - first * d) if first == last else None
    if node.aval.dtype == bool:
        return {"and": (0, b & d), "or": (0, b | d), "not": (0, 1 - b)}.get(op)
    return {
        "add": (a + c, b + d),
        "sub": (a - c, b - d),
        "neg": (-a, -b),
        "sign": None if a else (0, (b > 0) - (b < 0)),
        "mul": None if a and c else (a * d + b * c, b * d),
        "convert_element_type": (a, b),
    }.get(op)


def pieces(node: Node, base: Node, over: Range, most: int) -> list[tuple[Range, Line]] | None:
    """`node` as a function of `base` alone: the stretches of `over` on which it is a line, if they are few."""
    nodes = walk([node], [base])

    def on(stretch: Range) -> Line | None:
        lines: dict[Node, Line | None] = {base: (1, 0) if stretch[0] < stretch[1] else (0, stretch[0])}
        for each in nodes:
            lines[each] = each.line if each.literal else follow(each, [lines[x] for x in each.args], stretch)
        return lines[node]

    found: list[tuple[Range, Line]] = []
    first = over[0]
    while first <= over[1]:
        if len(found) == most or not (line := on((first, first))):
            return None
        last, beyond = first, over[1] + 1
        while last + 1 < beyond:
            middle = (last + beyond) // 2
            if longer := on((first, middle)):
                last, line = middle, longer
            else:
                beyond = middle
        found.append(((first, last), line))
        first = last + 1
    return found


def terms_of(node: Node) -> Terms:
    if node.line:
        return {key: factor for key, factor in zip(("trip", "one"), node.line, strict=True) if factor}
    return {node: 1} if node.terms is None else node.terms


def _sum(*parts: tuple[int, Node]) -> Terms:
    total: Terms = {}
    for scale, node in parts:
        for key, factor in terms_of(node).items():
            total[key] = total.get(key, 0) + scale * factor
    return {key: factor for key, factor in total.items() if factor}


def add_up(node: Node) -> Terms | None:
    """The terms of a new node. They hold modulo the size of its type, so whatever overflows on the way."""
    signs = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}.get(node.op)
    if not (signs or node.op == "mul") or node.aval.shape or node.aval.dtype not in (jnp.int32, jnp.int64):
        return None
    factor, other = node.args[0], node.args[-1]
    factor, other = (factor, other) if factor.literal else (other, factor)
    if not all(var.line for var in node.inputs) or not (signs or factor.literal):
        return None
    terms = _sum(*zip(signs, node.args, strict=True)) if signs else _sum((int(factor.value), other))
    return terms if len(terms) <= _MOST_TERMS and all(abs(n) < _LARGEST for n in terms.values()) else None


def gap(a: Node, b: Node) -> int | None:
    """`a - b`, if that is a constant. Like the terms, it holds only for values that are known to be in range."""
    terms = _sum((1, a), (-1, b))
    return terms.get("one", 0) if terms.keys() <= {"one"} else None


def slope(node: Node) -> int:
    """What it grows by on each trip, or 0 if that is not known."""
    terms = terms_of(node)
    return 0 if any(isinstance(key, Node) and key.inputs for key in terms) else terms.get("trip", 0)
