"""Read a function's conditions: the constants that they test, and the arms that no run took."""

import ast
import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from autolax._api import function_inside
from autolax._compiler.bytecode import nested
from autolax._compiler.source import NoSource, find_definition
from autolax._errors import ConversionError
from autolax.testing._outcome import Step

_Span = tuple[tuple[int, int], tuple[int, int]]  # The line and column where it starts, and where it ends.
_Nodes = Sequence[ast.stmt | ast.expr]


class Conditions:
    """The source of a function, and of the functions in its file that it names."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.values: dict[ast.AST, object] = {}
        """Each node, with its value if it is a constant or a name whose value is known."""
        self.codes: set[CodeType] = set()
        self._read(fn)

    def _read(self, callee: Callable[..., Any]) -> None:
        try:
            fn = function_inside(inspect.unwrap(callee))
        except ConversionError:
            return
        if fn.__code__ in self.codes:
            return
        self.codes.update(nested(fn.__code__))
        scope = dict(fn.__globals__)
        scope |= {name: each.default for name, each in inspect.signature(fn).parameters.items()}
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # An empty cell.
                scope[name] = cell.cell_contents
        with contextlib.suppress(NoSource):
            for node in ast.walk(find_definition(fn.__code__, fn.__globals__).node):
                value = scope.get(node.id) if isinstance(node, ast.Name) else None
                self.values[node] = node.value if isinstance(node, ast.Constant) else value
                if callable(value) and getattr(value, "__module__", None) == fn.__module__:
                    self._read(value)

    def thresholds(self) -> list[float]:
        """The numbers that are compared or matched against."""
        found = set()
        for test in self.values:
            if isinstance(test, ast.Compare | ast.MatchValue):
                negated = {node.operand for node in ast.walk(test) if isinstance(node, ast.UnaryOp)}
                for node in ast.walk(test):
                    if isinstance(value := self.values.get(node), int | float) and abs(value) < 1e30:
                        found.add(-value if node in negated else +value)
        return sorted(found, key=lambda value: (abs(value), value))

    def untaken(self, steps: dict[CodeType, set[Step]]) -> list[str]:
        """Arms that never ran, though their statement did."""
        written: set[_Span] = set()
        moves: set[tuple[_Span | None, _Span | None]] = set()
        for code in self.codes:
            spans = _spans_by_offset(code)
            written |= set(spans.values())
            moves |= {(spans.get(start), spans.get(end)) for start, end in steps.get(code, ())}
        ran = {end for _, end in moves}
        missed = set()
        for node in self.values:
            if not isinstance(node, ast.stmt | ast.expr) or not (arms := list(_arms(node))):
                continue
            if not any(_within(span, [node]) for span in ran):
                continue
            for line, text, arm in arms:
                if arm:  # Python may compile one, such as a `pass`, to nothing.
                    inside = {span for span in written if _within(span, arm)}
                    is_taken = not inside or bool(inside & ran)
                else:  # With no `else`, look for a move from the test that leaves the statement.
                    is_taken = isinstance(node, ast.If) and any(
                        _within(start, [node]) and not _within(start, node.body) and not _within(end, [node])
                        for start, end in moves
                    )
                if not is_taken:
                    missed.add((line, text))
        return [f"line {line}: {text}" for line, text in sorted(missed)]


def _arms(node: ast.AST) -> Iterator[tuple[int, str, _Nodes]]:
    """For each arm: its line, what to say if it never ran, and its code."""
    if isinstance(node, ast.Match):
        for case in node.cases:
            head = " if ".join(ast.unparse(part) for part in (case.pattern, case.guard) if part)
            yield case.pattern.lineno, f"`case {head}` never matched", case.body
    elif isinstance(node, ast.Try):
        for handler in node.handlers:
            yield handler.lineno, "the `except` clause never ran", handler.body
    elif isinstance(node, ast.For):
        yield node.lineno, "the loop never ran an iteration", node.body
    elif isinstance(node, ast.While):
        yield node.lineno, f"`{ast.unparse(node.test)}` was never true", node.body
    elif isinstance(node, ast.If | ast.IfExp):
        for truth, arm in (("true", node.body), ("false", node.orelse)):
            text = f"`{ast.unparse(node.test)}` was never {truth}"
            yield node.lineno, text, arm if isinstance(arm, list) else [arm]
    if isinstance(node, ast.For | ast.While) and node.orelse:
        yield node.lineno, "the loop's `else` never ran", node.orelse


def _spans_by_offset(code: CodeType) -> dict[int, _Span]:
    return {
        2 * n: ((line, column or 0), (end_line or line, end_column or 0))
        for n, (line, end_line, column, end_column) in enumerate(code.co_positions())
        if line is not None
    }


def _within(span: _Span | None, nodes: _Nodes) -> bool:
    start, end = (nodes[0].lineno, nodes[0].col_offset), (nodes[-1].end_lineno, nodes[-1].end_col_offset)
    return span is not None and start <= span[0] and span[1] <= end
