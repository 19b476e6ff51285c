"""Give a generator function two more forms with no `yield` in them, so that their branches and loops can be staged.

    def digits(n):                  def produce(n, emit):
        while n:                        while n:
            n, d = divmod(n, 10)            n, d = divmod(n, 10)
            yield d                         if (stop := emit(d)) is not None:
                                                return stop

`produce` is for one loop that takes all the items: that loop's body is `emit`. Any other use gets `step`, which runs
up to the next `yield` and returns. It keeps its variables in a closure, with the name of the `yield` at which it
stopped. The next call starts at the top and skips every statement until it is back there.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Names, Node
from autolax._compiler.definedness import Definedness
from autolax._compiler.liveness import Liveness
from autolax._compiler.scopes import Scope

_YIELDS = (gast.Yield, gast.YieldFrom)
_NEED_THE_FRAME = {"super", "locals", "vars", "dir", "eval", "exec"}


def _yields(*nodes: Node) -> bool:
    return any(isinstance(part, _YIELDS) for part in b.walk_scope(*nodes))


def _is_a_yield(node: Node) -> bool:
    return isinstance(node, gast.Expr) and isinstance(node.value, _YIELDS)


def has_other_forms(function: Node) -> bool:
    """Whether it is a generator that is sent nothing, returns nothing and has nothing to clean up."""

    def is_simple(node: Node) -> bool:
        if _is_a_yield(node):
            return not _yields(*gast.iter_child_nodes(node.value))
        if not isinstance(node, (gast.If, gast.For, gast.While)) or not _yields(node):
            return not _yields(node)
        header = node.iter if isinstance(node, gast.For) else node.test
        has_else = node.orelse and not isinstance(node, gast.If)
        return not (_yields(header) or has_else) and all(map(is_simple, node.body + node.orelse))

    parts = list(b.walk_scope(*function.body))
    if not any(isinstance(part, _YIELDS) for part in parts):
        return False
    returns_a_value = any(isinstance(part, gast.Return) and part.value for part in parts)
    needs_frame = any(isinstance(part, gast.Name) and part.id in _NEED_THE_FRAME for part in parts)
    return not (returns_a_value or needs_frame) and all(map(is_simple, function.body))


class Forms:
    """`body` is the new body of `function`. `desugar` is run on each of the three functions that it defines."""

    def __init__(self, function: Node, names: Names, desugar: Callable[[Node], object]) -> None:
        self.function, self.names = function, names
        self.params = [param.id for param in b.parameters_of(function)]
        self.words = {word: names.variable(word) for word in ("place", "stop", "more", "value", "inner")}
        self.words |= {"_al": names.runtime, "emit": names.emit}
        self._yields: dict[Node, str] = {}
        self.kept: list[str] = []
        """The variables of `step` that last from one call to the next."""
        docstring = function.body[:1] if gast.get_docstring(function, clean=False) is not None else []
        statements = function.body[len(docstring) :]
        pushing, pulling = copy.deepcopy(statements), copy.deepcopy(statements)
        desugar(plain := self._define("generate", self.params, statements))
        desugar(produce := self._define("produce", [*self.params, names.emit], self._pushing(pushing)))
        desugar(start := self._start(pulling, plain))
        made = names.call("generator", *(b.load(each.name) for each in (plain, produce, start)))
        made.args += map(b.load, self.params)
        self.body = [*docstring, plain, produce, start, b.placed_on_header(gast.Return(made), function)]

    def _define(self, stem: str, params: list[str], body: list[Node]) -> Node:
        self.names.forms.add(name := self.names.fresh(f"{stem}_{self.function.lineno}"))
        return b.placed_on_header(b.define(name, params, body), self.function)

    def _code(self, text: str, at: Node, **parts: Any) -> list[Node]:
        """The statements in `text`, on the line of `at`. A name in `parts` stands for a node, or for statements."""
        words = self.words

        class Fill(gast.NodeTransformer):  # type: ignore[misc]
            def visit(self, node: Node) -> Any:
                name = getattr(node.value if isinstance(node, gast.Expr) else node, "id", None)
                if name in parts:
                    return parts[name]
                if isinstance(node, gast.Name):
                    node.id = words.get(node.id, node.id)
                return self.generic_visit(b.placed_on_header(node, at))

        return list(Fill().visit(gast.parse(text)).body)

    def _pushing(self, body: list[Node]) -> list[Node]:
        return [new for node in body for new in self._push(node)]

    def _push(self, node: Node) -> list[Node]:
        if (items := self._delegated(node)) is not None:
            # Handing on the same `emit` lets a generator that calls itself be staged as any recursion is.
            text = "stop = _al.produce(ITEMS, emit)\nif stop is not None: return stop"
            return self._code(text, node, ITEMS=items)
        if _is_a_yield(node):
            item = node.value.value or b.constant(None)
            return self._code("stop = emit(ITEM)\nif stop is not None: return stop", node, ITEM=item)
        if _yields(node):
            node.body, node.orelse = self._pushing(node.body), self._pushing(node.orelse)
        return [node]

    def _delegated(self, node: Node) -> Node | None:
        """`items`, for `yield from items`, or for `for x in items: yield x` if nothing else reads that `x`."""
        if _is_a_yield(node):
            return node.value.value if isinstance(node.value, gast.YieldFrom) else None
        name = _handed_on(node)
        everything = (part for statement in self.function.body for part in gast.walk(statement))
        uses = (
            sum((getattr(x, "id", None) == name) - 2 * (_handed_on(x) == name) for x in everything)
            if name
            else 1
        )
        return None if uses else node.iter

    def _start(self, body: list[Node], plain: Node) -> Node:
        """A function that makes the variables, and gives `step` and a lambda that reads `place`."""
        scope = Scope(plain, self.names.inline)
        live, own = Liveness(plain.body, scope), scope.locals - self.names.generated
        used_later = (after for node, after in live.after.items() if _is_a_yield(node))
        self.kept += sorted(own & set(self.params).union(*used_later))
        # Whether a statement is skipped may be traced, which would make each variable seem to be unbound on a path.
        is_sure = own - set(self.params) - _maybe_unbound(plain, scope)
        at, statements = self.function, self._pulling(body)
        text = (
            "if place == '': place = 'done'\nif place == 'start': place = ''\n"
            "BODY\nplace = 'done'\nreturn False, _al.DEAD"
        )
        step = self._define("step", [], self._code(text, at, BODY=statements))
        temporaries = is_sure.difference(self.kept) | {self.words[word] for word in ("more", "value")}
        step.body[:0] = [
            b.placed_on_header(gast.Nonlocal([self.words["place"], *self.kept]), at),
            *self._dead(temporaries),
        ]
        unsure = [b.placed_on_header(b.local(name), at) for name in sorted(own - is_sure - set(self.params))]
        first = self._dead(name for name in self.kept if name in is_sure or name not in own)
        text = "place = 'start'\nBODY\nreturn STEP, lambda: place"
        return self._define(
            "start", self.params, self._code(text, at, BODY=[*unsure, *first, step], STEP=b.load(step.name))
        )

    def _dead(self, variables: Iterable[str]) -> list[Node]:
        return [
            self._code("NAME = _al.DEAD", self.function, NAME=b.store(name))[0] for name in sorted(variables)
        ]

    def _pulling(self, body: list[Node], first: Iterable[Node] = ()) -> list[Node]:
        """`body`, in which each statement runs only if `place` is empty, or leads to the `yield` that it names."""
        result, pending = list[Node](), list(first)
        for node in body:
            if _yields(node):
                result, pending = result + self._pull(node, pending), []
            else:
                pending += self._finishing(node)
        return result + (self._code("if place == '': BODY", pending[0], BODY=pending) if pending else [])

    def _finishing(self, node: Node) -> list[Node]:
        if isinstance(node, gast.Return):
            return self._code("place = 'done'\nreturn False, _al.DEAD", node)
        for part in (
            []
            if isinstance(node, b.SCOPES)
            else [node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())]
        ):
            for block in (getattr(part, name, []) for name in ("body", "orelse", "finalbody")):
                block[:] = [new for each in block for new in self._finishing(each)]
        return [node]

    def _pull(self, node: Node, before: list[Node]) -> list[Node]:
        if _is_a_yield(node) and isinstance(node.value, gast.YieldFrom):
            item = b.placed(gast.Expr(b.placed(gast.Yield(b.load(self.words["inner"])), node.value)), node)
            self._yields[item.value] = self._name_of(node.value)
            (node,) = self._code("for inner in ITEMS: BODY", node, ITEMS=node.value.value, BODY=[item])
        if _is_a_yield(node):
            text = (
                "if place == '':\n BODY\n value = ITEM\n place = HERE\n return True, value\n"
                "if place == THERE: place = ''"
            )
            here, there = (b.constant(self._name_of(node.value)) for _ in range(2))
            return self._code(
                text, node, BODY=before, ITEM=node.value.value or b.constant(None), HERE=here, THERE=there
            )
        inside = b.constant(
            tuple(self._name_of(x) for x in b.walk_scope(*node.body) if isinstance(x, _YIELDS))
        )
        if isinstance(node, gast.If):
            text = "if (TEST if place == '' else place in INSIDE): BODY\nelse: OTHER"
            parts = {"TEST": node.test, "BODY": self._pulling(node.body), "OTHER": self._pulling(node.orelse)}
        else:
            # One pass finds the place. Tracing cannot tell that, and would follow a path that skips for ever.
            text, parts = "if place == '' or place in INSIDE:\n while True:\n  BODY\n  place = ''", {}
            parts["BODY"] = self._pulling(node.body, self._header(node, before))
        guarded = self._code("if place == '': BODY", node, BODY=before) if before else []
        return guarded + self._code(text, node, INSIDE=inside, **parts)

    def _name_of(self, node: Node) -> str:
        return self._yields.setdefault(node, f"yield {len(self._yields)}")

    def _header(self, loop: Node, before: list[Node]) -> list[Node]:
        """What starts each iteration. What starts the loop is added to `before`."""
        if isinstance(loop, gast.While):
            return self._code("if not TEST: break", loop, TEST=loop.test)
        self.words["cursor"] = self.names.variable(f"cursor_{loop.lineno}")
        self.kept.append(self.words["cursor"])
        is_new = b.constant(isinstance(loop.iter, gast.Call))
        before += self._code("cursor = _al.cursor(ITEMS, NEW)", loop, ITEMS=loop.iter, NEW=is_new)
        text = "more, value, cursor = _al.advance(cursor)\nif not more: break\nTARGET = value"
        return self._code(text, loop, TARGET=loop.target)


def _handed_on(node: Node) -> str | None:
    """`x`, for `for x in items: yield x`."""
    match node:
        case gast.For(
            target=gast.Name(id=name), body=[gast.Expr(value=gast.Yield(value=gast.Name(id=item)))]
        ):
            return name if name == item else None
    return None


def _maybe_unbound(function: Node, scope: Scope) -> set[str]:
    found = set(scope.whole.deletes)
    for node, bound in Definedness(function.body, scope).before.items():
        header = getattr(node, "test", None) or getattr(node, "iter", None)
        found |= scope.usage(header if header and hasattr(node, "body") else node).reads - bound
    return found
