"""Read a function's conditions: the constants that they test, and the arms that no run took."""

import ast
import contextlib
import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from autolax._compiler.source import NoSource, find_definition
from autolax.testing._outcome import Arc


def _nodes(fn: Callable[..., Any], seen: set[object]) -> Iterator[tuple[ast.AST, object, str]]:
    """Each node of `fn` and of the functions in its file that it names, with a name's value and the file."""
    fn = inspect.unwrap(fn)
    if not isinstance(fn, FunctionType) or fn in seen:
        return
    seen.add(fn)
    scope = dict(fn.__globals__)
    scope |= {name: each.default for name, each in inspect.signature(fn).parameters.items()}
    for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # An empty cell.
            scope[name] = cell.cell_contents
    with contextlib.suppress(NoSource):
        for node in ast.walk(find_definition(fn.__code__, fn.__globals__).node):
            value = scope.get(node.id) if isinstance(node, ast.Name) else None
            yield node, value, fn.__code__.co_filename
            if callable(value) and getattr(value, "__module__", None) == fn.__module__:
                yield from _nodes(value, seen)


def thresholds(fn: Callable[..., Any]) -> list[float]:
    """The numbers that `fn` compares or matches against."""
    nodes = list(_nodes(fn, set()))
    values = {node: node.value if isinstance(node, ast.Constant) else value for node, value, _ in nodes}
    found = set()
    for test in values:
        if isinstance(test, ast.Compare | ast.MatchValue):
            negated = {node.operand for node in ast.walk(test) if isinstance(node, ast.UnaryOp)}
            for node in ast.walk(test):
                if isinstance(value := values.get(node), int | float) and abs(value) < 1e30:
                    found.add(-value if node in negated else +value)
    return sorted(found, key=lambda value: (abs(value), value))


def untaken(fn: Callable[..., Any], arcs: set[Arc]) -> list[str]:
    """Arms that never ran, though their statement did. An arm on the line of its test cannot be seen."""
    missed = set()
    for node, _, filename in _nodes(fn, set()):
        if not isinstance(node, ast.If | ast.While | ast.For | ast.Match | ast.Try):
            continue
        steps = {(start, end) for file, start, end in arcs if file == filename}
        if not any(node.lineno <= end <= (node.end_lineno or 0) for _, end in steps):
            continue
        for line, text, body in _arms(node):
            if not any(end in _span(body) for _, end in steps):
                missed.add((line, text))
        if isinstance(node, ast.If) and node.body[0].lineno > (node.test.end_lineno or 0):
            test = range(node.lineno, node.body[0].lineno)
            if not any(
                start in test and end not in test and end not in _span(node.body) for start, end in steps
            ):
                missed.add((node.lineno, f"`{ast.unparse(node.test)}` was never false"))
    return [f"line {line}: {text}" for line, text in sorted(missed)]


def _arms(
    node: ast.If | ast.While | ast.For | ast.Match | ast.Try,
) -> Iterator[tuple[int, str, list[ast.stmt]]]:
    if isinstance(node, ast.Match):
        for case in node.cases:
            yield case.pattern.lineno, f"`case {ast.unparse(case.pattern)}` never matched", case.body
    elif isinstance(node, ast.Try):
        for handler in node.handlers:
            yield handler.lineno, "the `except` clause never ran", handler.body
    elif isinstance(node, ast.For):
        yield node.lineno, "the loop never made a trip", node.body
    else:
        yield node.lineno, f"`{ast.unparse(node.test)}` was never true", node.body
    if isinstance(node, ast.For | ast.While) and node.orelse:
        yield node.lineno, "the loop's `else` never ran", node.orelse


def _span(body: list[ast.stmt]) -> range:
    return range(body[0].lineno, (body[-1].end_lineno or 0) + 1)
