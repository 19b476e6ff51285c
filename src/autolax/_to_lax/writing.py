"""Write blocks as Python. A value that is used once stays inside the expression that uses it."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from autolax._errors import source_lines
from autolax._to_lax import variables
from autolax._to_lax.expressions import Speller
from autolax._to_lax.nodes import Binding, Block, Loop, Node
from autolax._to_lax.variables import Uses, blocks_of, identifier

_LONGEST_EXPRESSION, _WIDTH, _LONGEST_QUOTE = 64, 100, 60
_FREE = ("literal", "alias", "part")
"""These are written out at each use."""
RESERVED = frozenset({"jax", "jnp", "lax", "namedtuple", "bool", "complex", "float", "print"})


class _Text:
    """An expression, which puts itself in brackets for an operator that binds more tightly."""

    def __init__(self, text: str, binding: int = Binding.ATOM) -> None:
        self.text, self.binding = text, binding

    def __format__(self, spec: str) -> str:
        return f"({self.text})" if self.binding < int(spec or 0) else self.text


class Writer:
    def __init__(self, top: Block, function: str, params: Collection[str]) -> None:
        self.uses, self.taken = Uses(top).readers, {function, *RESERVED}
        """The names that no variable may have."""
        self._params = params
        self.names: dict[Node, str] = {}
        self.classes: dict[tuple[str, ...], str] = {}
        """The named tuples of state, by their fields."""
        self.has_traced_count = False
        self._variables: dict[Node, str] = {}
        """The values that get a statement of their own, each with the name that it would like."""
        self._plan(top)
        self._state = self.fresh("state")

    def fresh(self, stem: str) -> str:
        used = {*self.taken, *self._params, *self._variables.values(), *self.names.values()}
        name = next(x for x in _spellings(stem) if x not in used)
        self.taken.add(name)
        return name

    def _plan(self, block: Block) -> None:
        needed = [node for node in block.nodes if node in self.uses and node.op not in _FREE]
        statements = list(map(variables.assignment_of, needed))
        sizes: dict[Node, int] = {}
        for node, statement, following in zip(needed, statements, [*statements[1:], None], strict=False):
            for inner in blocks_of(node):
                self._plan(inner)
            targets, readers = variables.targets_of(statement), self.uses[node]
            is_target = len(targets) == 1 and following is not statement
            is_last_step = len(readers) == 1 and node in block.results
            sizes[node] = len(node.form) + sum(sizes.get(x, 4) for x in node.args if x not in self._variables)
            is_shared = len(readers) > 1 or readers[0] is not block
            if (
                node.type is None
                or is_shared
                or (sizes[node] > _LONGEST_EXPRESSION and block.results != [node])
                or (is_target and not is_last_step)
            ):
                own = block.names.get(node)
                self._variables[node] = (
                    identifier(own[0]) if own else targets[0] if is_target else _stem(node)
                )

    def expression(self, node: Node) -> _Text:
        if node in self.names:
            return _Text(self.names[node])
        if node.op == "alias":
            return self.expression(node.args[0])
        return _Text(node.form.format(*map(self.expression, node.args)), node.binding)

    def _typed(self, node: Node) -> str:
        return self.expression(Speller(Block(), ()).typed(node)).text

    def _reads(self, node: Node, *, is_own: bool = False) -> Iterator[Node]:
        """The variables that are read to compute a value."""
        if not is_own and (node in self._variables or node.op in ("param", "output")):
            yield node
            return
        parts = list(node.args)
        if node.op == "loop":
            loop = node.value
            parts += [
                x for x, n in zip(loop.first, loop.body.params, strict=True) if self._is_carried(loop, n)
            ]
            parts += [x for x, row in loop.rows.items() if row in self.uses] + [loop.count] * (
                loop.test is None
            )
        for part in parts:
            yield from self._reads(part)
        for block in blocks_of(node):
            yield from self._free(block, self._results(node, block))

    def _free(self, block: Block, results: Sequence[Node]) -> set[Node]:
        inner = (x for node in self._statements(block) for x in self._reads(node, is_own=True))
        return {
            x for x in (*inner, *(x for node in results for x in self._reads(node))) if x.block is not block
        }

    def _statements(self, block: Block) -> list[Node]:
        return [node for node in block.nodes if node in self._variables]

    def _is_carried(self, loop: Loop, param: Node) -> bool:
        return param in self.uses and param is not loop.index and param.op == "param"

    def _positions(self, node: Node) -> list[int]:
        """Which results of its blocks a branch or a loop needs."""
        found, loop = node.value.outputs, node.value if node.op == "loop" else None
        state = [n for n, x in enumerate(loop.body.params) if self._is_carried(loop, x)] if loop else []
        return state + [n for n in range(len(loop.first) if loop else 0, len(found)) if found[n] in self.uses]

    def _results(self, node: Node, block: Block) -> list[Node]:
        is_test = node.op == "loop" and block is node.value.test
        return block.results if is_test else [block.results[n] for n in self._positions(node)]

    def lines(
        self, block: Block, results: Sequence[Node], given: Sequence[tuple[Node, str]], start: Any = None
    ) -> list[str]:
        """The statements of a block. The parameters `given` get names first, for `start` to write what binds them."""
        statements = self._statements(block)
        reads = [set(self._reads(x, is_own=True)) for x in statements] + [
            {x for y in results for x in self._reads(y)}
        ]
        last_read = {x: n for n, found in enumerate(reads) for x in found}
        # A function that assigns to a name cannot also read it from outside.
        busy = {self.names[x]: len(reads) for x in last_read if x.block is not block}

        def bind(node: Node, stem: str, now: int) -> str:
            name = next(
                x for x in _spellings(stem) if x not in self.taken and busy.get(x, -2) < now + (now >= 0)
            )
            self.names[node], busy[name] = name, max(last_read.get(node, 0), now + 1)
            return name

        for param, stem in given:
            if block.outer is None:
                self.names[param], busy[stem] = stem, last_read.get(param, 0)
            else:
                bind(param, stem, -1)
        lines = list(start(last_read) if start else ())
        for n, node in enumerate(statements):
            before, text, outputs = self._statement(node)

            def target(x: Any, n: int = n, node: Node = node) -> str:
                if isinstance(x, list):
                    return _tuple([target(each) for each in x], in_brackets=x is not outputs)  # noqa: B023
                return bind(x, self._wish(x, node), n) if x in self.uses else "_"

            targets = target(outputs) if outputs != [] else ""
            lines += [*before, *_wrapped(text if not targets.strip("_,() ") else f"{targets} = {text}", node)]
        return lines

    def _wish(self, output: Node, node: Node) -> str:
        if output is node:
            return self._variables[node]
        targets, siblings = (
            variables.targets_of(variables.assignment_of(node)),
            getattr(node.value, "outputs", node.value),
        )
        own = node.block and node.block.names.get(output)
        if (
            not output.name
            and len(targets) == len(siblings)
            and not isinstance(variables.assignment_of(node), ast.For)
        ):
            return targets[output.value]  # type: ignore[no-any-return]
        return identifier(output.name or (own[0] if own else "rows" if node.op == "loop" else "part"))

    def _statement(self, node: Node) -> tuple[list[str], str, Any]:
        """The definitions that go first, the expression, and the value or the nested list of values that it gives."""
        if node.op == "branch":
            return self._branch(node)
        if node.op == "loop":
            return self._loop(node, node.value)
        text = node.form.format(*map(self.expression, node.args))
        return [], text, [] if node.op == "print" else node if node.type is not None else node.value

    def _function(self, stem: str, node: Node, params: str, body: list[str]) -> tuple[str, list[str]]:
        name = self.fresh(f"{stem}_{node.sites[0].line}" if node.sites else f"{stem}_body")
        return name, [
            "",
            f"def {name}({params}):{_quote(node)}",
            *(f"    {x}" * bool(x) for x in tidy(body)),
            "",
        ]

    def _branch(self, node: Node) -> tuple[list[str], str, Any]:
        before, arms, is_binary = [], [], node.args[0].type.dtype == bool
        for n, arm in enumerate(node.value.arms[::-1] if is_binary else node.value.arms):
            results = self._results(node, arm)
            lines = self.lines(arm, results, ())
            text = (
                _tuple(list(map(self._typed, results)), in_brackets=not lines, is_bare_alone=True) or "None"
            )
            if lines or len(text) > _LONGEST_EXPRESSION // 2:
                stem = ("if", "else")[n] if is_binary else "case"
                name, definition = self._function(
                    stem, node, "", [*lines, *[f"return {text}"] * bool(results)]
                )
                before += definition
            arms.append(name if lines or len(text) > _LONGEST_EXPRESSION // 2 else f"lambda: {text}")
        index, outputs = self.expression(node.args[0]), [node.value.outputs[n] for n in self._positions(node)]
        text = (
            f"lax.cond({index}, {', '.join(arms)})"
            if is_binary
            else f"lax.switch({index}, [{', '.join(arms)}])"
        )
        return before, text + _quote(node) * (not before), outputs[0] if len(outputs) == 1 else outputs

    def _loop(self, node: Node, loop: Loop) -> tuple[list[str], str, Any]:
        positions, body = self._positions(node), loop.body
        carried, stacked = (
            [n for n in positions if (n < len(loop.first)) is is_state] for is_state in (True, False)
        )
        fields = _distinct([identifier(body.params[n].name or "value") for n in carried], self.taken)
        rows = {array: row for array, row in loop.rows.items() if row in self.uses}
        is_scan = loop.test is None and bool(stacked or rows or loop.reverse)
        targets = variables.targets_of(variables.statement_at(node.sites[0])) if node.sites else []
        index = [loop.index] * (loop.index in self.uses)
        items = [*index, *rows.values()]
        wishes = (
            targets
            if len(targets) == len(items) and "value" not in targets
            else ["i"] * len(index) + ["row"] * len(rows)
        )
        given: list[Any] = [
            *zip((body.params[n] for n in carried), fields, strict=True),
            *zip(items, wishes, strict=True),
        ]

        def state(parts: list[str]) -> str:
            return (
                f"{self._class(fields)}({', '.join(parts)})" if len(parts) > 1 else next(iter(parts), "None")
            )

        def unpacking(read: Collection[Node]) -> list[str]:
            wholes: list[tuple[Any, str]] = [
                ([body.params[n] for n in carried], self._state),
                (items, several),
            ]
            return [
                f"{', '.join(self.names[x] if x in read else '_' for x in parts)} = {whole}"
                for parts, whole in wholes
                if len(parts) > 1
            ]

        several = self.fresh("items") if len(items) > 1 else ""
        lines = self.lines(body, self._results(node, body), given, unpacking)
        result = state([self._typed(body.results[n]) for n in carried])
        whole = self._state if len(carried) != 1 else self.names[body.params[carried[0]]]
        item = several or (self.names[items[0]] if items else "_")  # type: ignore[index]
        if is_scan:
            result += ", " + (
                _tuple([self._typed(body.results[n]) for n in stacked], is_bare_alone=True) or "None"
            )
        params = whole if loop.test else f"{whole}, {item}" if is_scan else f"{item}, {whole}"
        lines += [f"return {result}"] * (result != "None" or not lines)
        name, before = self._function("while" if loop.test else "for", node, params, lines)
        first, count = (
            state([self._typed(loop.first[n]) for n in carried]),
            loop.count and self.expression(loop.count),
        )
        outputs: list[Any] = [[loop.outputs[n] for n in part] for part in (carried, stacked)]
        outputs = [part[0] if len(part) == 1 else part or None for part in outputs]
        self.has_traced_count |= loop.count is None or not loop.count.is_literal
        if loop.test:
            test, definition = self._test(node, loop.test, carried, fields)
            return definition + before, f"lax.while_loop({test}, {name}, {first})", outputs[0]
        if not is_scan:
            return before, f"lax.fori_loop(0, {count}, {name}, {first})", outputs[0]
        arrays = [f"jnp.arange({count})"] * len(index) + [self.expression(x).text for x in rows]
        over = (_tuple(arrays, is_bare_alone=True) or f"length={count}") + ", reverse=True" * loop.reverse
        return before, f"lax.scan({name}, {first}, {over})", outputs

    def _test(self, node: Node, test: Block, carried: list[int], fields: list[str]) -> tuple[str, list[str]]:
        for n, name in zip(carried, fields, strict=True):
            self.names[test.params[n]] = f"{self._state}.{name}" if len(fields) > 1 else self._state
        lines = self.lines(test, test.results, ())
        text = self.expression(test.results[0]).text
        if not lines:
            return f"lambda {self._state}: {text}", []
        return self._function("test", node, self._state, [*lines, f"return {text}"])

    def _class(self, fields: Sequence[str]) -> str:
        if tuple(fields) not in self.classes:
            self.classes[tuple(fields)] = self.fresh("State")
        return self.classes[tuple(fields)]


def _spellings(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}{'_' * stem[-1].isdigit()}{n}" for n in itertools.count(2))


def _distinct(stems: Sequence[str], taken: set[str]) -> list[str]:
    names: list[str] = []
    for stem in stems:
        names.append(next(x for x in _spellings(stem) if x not in names and x not in taken))
    return names


def _stem(node: Node) -> str:
    return "flag" if node.type is not None and node.type.dtype == bool else "tmp"


def _tuple(parts: list[str], *, in_brackets: bool = True, is_bare_alone: bool = False) -> str:
    if len(parts) < 1 + is_bare_alone:
        return "".join(parts)
    text = ", ".join(parts) + "," * (len(parts) == 1)
    return f"({text})" if in_brackets else text


def _quote(node: Node) -> str:
    """A comment with the user's line."""
    if not node.sites:
        return ""
    site = node.sites[0]
    text = "".join(source_lines(site.filename)[site.line - 1 : site.line]).partition("#")[0]
    text = " ".join(text.split())
    return f"  # line {site.line}: {text[:_LONGEST_QUOTE]}{' ...' * (len(text) > _LONGEST_QUOTE)}"


def _wrapped(line: str, node: Node) -> list[str]:
    """A long line, with its comment above it."""
    code, mark, comment = line.partition("  # line ") if node.op == "branch" else (line, "", "")
    return [f"{mark.strip()} {comment}", code] if mark and len(line) > _WIDTH else [line]


def tidy(lines: list[str]) -> list[str]:
    """With no blank line at the start, and no two together."""
    return [line for line, last in zip(lines, ["", *lines], strict=False) if line or last]
