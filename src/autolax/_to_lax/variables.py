"""Decide which values are needed, which of those get a variable, and what the user would call it."""

from __future__ import annotations

import ast
import collections
import functools
import keyword
import re
from collections.abc import Iterator, Sequence

from autolax._errors import Site, source_lines
from autolax._to_lax import nodes
from autolax._to_lax.nodes import Block, Loop, Node

_FLAG = re.compile("which kind of value (.*) is")


class Uses:
    """`readers` has each value that is needed, with the block of each use of it."""

    def __init__(self, top: Block) -> None:
        self.readers: dict[Node, list[Block]] = collections.defaultdict(list)
        self._loops: dict[Block, tuple[Node, Loop]] = {}
        self._pending: list[tuple[Node, Block, Sequence[Site]]] = [(x, top, ()) for x in top.results]
        self._pending += [(x, top, ()) for x in top.nodes if has_effects(x)]
        while self._pending:
            node, reader, sites = self._pending.pop()
            self.readers[node].append(reader)
            if node.op == "unwritable":
                raise _refusal(node, node.sites or sites)
            if len(self.readers[node]) == 1 or node.op == "alias":
                self._pending += [(x, block, node.sites or sites) for x, block in self._needs(node, reader)]

    def _needs(self, node: Node, reader: Block) -> Iterator[tuple[Node, Block]]:
        own, detail = reader if node.op == "alias" else node.block or reader, node.value
        yield from ((x, own) for x in node.args)
        for block in blocks_of(node):
            yield from ((x, block) for x in block.nodes if has_effects(x))
        if node.op == "loop":
            self._loops |= dict.fromkeys(blocks_of(node), (node, detail))
            yield (detail.test.results[0], detail.test) if detail.test else (detail.count, own)
        elif node.op == "output" and node.args[0].op == "branch":
            yield from ((arm.results[detail], arm) for arm in blocks_of(node.args[0]))
        elif node.op == "output" and node.args[0].op == "loop":
            loop = node.args[0].value
            self._loops |= dict.fromkeys(blocks_of(node.args[0]), (node.args[0], loop))
            yield (loop.body.params if detail < len(loop.first) else loop.body.results)[detail], loop.body
        elif node.op == "param" and own in self._loops:
            yield from self._for_a_parameter(node, *self._loops[own])

    def _for_a_parameter(self, param: Node, whole: Node, loop: Loop) -> Iterator[tuple[Node, Block]]:
        assert whole.block is not None
        if loop.test is not None and param.block is loop.test:
            yield loop.body.params[loop.test.params.index(param)], loop.body
        elif param in loop.body.params and param is not loop.index:
            position = loop.body.params.index(param)
            yield from ((loop.first[position], whole.block), (loop.body.results[position], loop.body))
        else:
            yield from ((array, whole.block) for array, row in loop.rows.items() if row is param)


def _refusal(node: Node, sites: Sequence[Site]) -> Exception:
    if type(node.value) is tuple:
        return nodes.cannot_write(*node.value, sites)  # type: ignore[call-arg]
    if node.type.size > nodes.MOST_ELEMENTS:
        problem = f"a constant of more than {nodes.MOST_ELEMENTS:,} elements"
        return nodes.cannot_write(problem, "Pass it as an argument.", sites)
    return nodes.needs_64_bits(sites)


def blocks_of(node: Node) -> list[Block]:
    if node.op == "loop":
        return [node.value.body, *filter(None, [node.value.test])]
    return list(node.value.arms) if node.op == "branch" else []


def has_effects(node: Node) -> bool:
    return node.op == "print" or any(has_effects(x) for block in blocks_of(node) for x in block.nodes)


def identifier(description: str) -> str:
    """A variable for what a join calls `params['w']`, `the result` or `which kind of value x is`."""
    if flag := _FLAG.fullmatch(description):
        return "is_running" if flag[1] == "the result" else f"{identifier(flag[1])}_case"
    name = "_".join(
        filter(None, re.split(r"\W+", description.removeprefix("the ").removeprefix("this ")))
    ).lstrip("_")
    is_usable = name.isidentifier() and not keyword.iskeyword(name) and name not in ("l", "O", "I")
    return name if is_usable else f"{name}_" if f"{name}_".isidentifier() and name else "value"


@functools.lru_cache(maxsize=16)
def _statements(text: str) -> dict[int, ast.stmt]:
    """The innermost statement on each line."""
    found = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.stmt))
    return {line: node for node in found for line in range(node.lineno, (node.end_lineno or 0) + 1)}


def statement_at(site: Site) -> ast.stmt | None:
    return _statements("".join(source_lines(site.filename))).get(site.line)


def assignment_of(node: Node) -> ast.stmt | None:
    """The statement that a value was computed for. What a function returns counts for its caller's."""
    statements = map(statement_at, node.sites)
    return next((x for x in statements if not isinstance(x, ast.Return)), None) if node.sites else None


def targets_of(statement: ast.stmt | None) -> list[str]:
    """The variables that a statement assigns to, or stores into."""
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    names = []
    for part in getattr(target, "elts", [target] if target else []):
        while isinstance(part, ast.Subscript):
            part = part.value
        names.append(identifier(ast.unparse(part)))
    return names
