"""Restate comprehensions, `match` and a few smaller forms with the statements that remain.

A comprehension becomes a function with a loop in it, defined just before the statement that uses it.
"""

from __future__ import annotations

from collections.abc import Container

import gast

from autolax._compiler import build as b
from autolax._compiler import generators
from autolax._compiler.build import Names, Node
from autolax._compiler.patterns import as_if_chain

_COMPREHENSIONS = {gast.ListComp: "list", gast.SetComp: "set", gast.DictComp: "dict"}
_CONSUMERS = {"sum", "min", "max", "list", "tuple", "set", "frozenset", "dict", "sorted"}
_NEEDS_STATEMENTS = (*_COMPREHENSIONS, gast.GeneratorExp, gast.NamedExpr)


class Desugar(gast.NodeTransformer):  # type: ignore[misc]
    """Rewrites one function in place. `shadowed` holds the names that may not mean the builtin."""

    def __init__(
        self, node: Node, names: Names, shadowed: Container[str], is_comprehension: bool = False
    ) -> None:
        self.names, self.shadowed, self.is_comprehension = names, shadowed, is_comprehension
        self.hoisted: list[Node] = []
        self.globals = {n for s in b.walk_scope(*node.body) if type(s) is gast.Global for n in s.names}
        if names.is_to_run and node.name not in names.forms and generators.has_other_forms(node):
            forms = generators.Forms(
                node, names, lambda form: Desugar(form, names, shadowed, is_comprehension)
            )
            node.body = forms.body
        else:
            node.body = self.statements(node.body)

    def statements(self, body: list[Node]) -> list[Node]:
        return [new for node in body for new in self.visit(node)]

    def visit(self, node: Node) -> Node:
        """A statement becomes a list of statements, which starts with the helpers that it needs."""
        if not isinstance(node, gast.stmt):
            return super().visit(node)
        outer, self.hoisted = self.hoisted, []
        rewritten = self._statement(node)
        helpers, self.hoisted = self.hoisted, outer
        return [*helpers, *rewritten]

    def _statement(self, node: Node) -> list[Node]:
        if isinstance(node, gast.Match):
            return self.statements(as_if_chain(node, self.names))
        if isinstance(node, gast.With) and len(node.items) > 1:
            node.body = [b.placed(gast.With(node.items[1:], node.body, None), node)]
            del node.items[1:]
        if isinstance(node, gast.Assign) and any(isinstance(t, b.UNPACKING) for t in node.targets):
            if len(node.targets) > 1:
                name = self.names.variable(f"value_{node.lineno}")
                pairs = [(b.store(name), node.value), *((target, b.load(name)) for target in node.targets)]
                return self.statements([b.placed(b.assign(*pair), node) for pair in pairs])
            if inner := self._nested(node.targets[0]):
                return self.statements([node, *inner])
        if isinstance(node, gast.For) and (inner := self._nested(node.target)):
            node.body = [*inner, *node.body]
        if isinstance(node, gast.If):
            chain, orelse = b.clauses(node)
            for clause in chain:
                clause.test, clause.body = self.visit(clause.test), self.statements(clause.body)
            chain[-1].orelse = self.statements(orelse)
        elif isinstance(node, gast.FunctionDef):
            node.decorator_list = [self.visit(d) for d in node.decorator_list]
            self.visit(node.args)
            Desugar(node, self.names, self.shadowed)
        elif isinstance(node, gast.ClassDef):
            for method in node.body:
                if isinstance(method, gast.FunctionDef):
                    Desugar(method, self.names, self.shadowed)
        elif isinstance(node, gast.AnnAssign):
            node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
        elif not isinstance(node, gast.AsyncFunctionDef):
            self.generic_visit(node)
        return [node]

    def _nested(self, target: Node) -> list[Node]:
        """Make `a, (b, c) = v` two assignments, so that the runtime sees each value that is unpacked."""
        later = []
        for n, part in enumerate(getattr(target, "elts", ())):
            if isinstance(part, b.UNPACKING) and _only_names(target):
                name = self.names.variable(f"part_{part.lineno}")
                later.append(b.placed(b.assign(part, b.placed(b.load(name), part)), part))
                target.elts[n] = b.placed(b.store(name), part)
        return later

    def visit_Name(self, node: Node) -> Node:
        return node  # A parameter is a name too, and its annotation is left alone.

    visit_Constant = visit_Name

    def visit_ListComp(self, node: Node) -> Node:
        name = _COMPREHENSIONS[type(node)]
        element = b.tuple_of([node.key, node.value]) if isinstance(node, gast.DictComp) else node.elt
        return b.placed(self._collect(node, name, element, f"{name}comp"), node)

    visit_SetComp = visit_DictComp = visit_ListComp

    def visit_Call(self, node: Node) -> Node:
        consumed = node.args and isinstance(node.args[0], gast.GeneratorExp) and self._consumed(node)
        return b.placed(consumed, node) if consumed else self.generic_visit(node)

    def visit_Lambda(self, node: Node) -> Node:
        self.visit(node.args)
        if not any(isinstance(part, _NEEDS_STATEMENTS) for part in gast.walk(node.body)):
            return node
        params = [p.id for p in b.parameters_of(node)]
        name = self.names.fresh(f"lambda_{node.lineno}")
        helper = b.placed(b.define(name, params, [b.placed(gast.Return(node.body), node.body)]), node)
        Desugar(helper, self.names, self.shadowed)
        self.hoisted.append(helper)
        node.body = b.placed(b.call(b.load(name), *map(b.load, params)), node.body)
        return node

    def visit_GeneratorExp(self, node: Node) -> Node:
        if any(clause.is_async for clause in node.generators):
            return node
        helper = self._helper(node, "genexpr", [], gast.Expr(gast.Yield(node.elt)))
        return b.placed(b.call(b.load(helper), self.names.call("start", self._first_iterable(node))), node)

    def _consumed(self, node: Node) -> Node | None:
        """`sum(e for ...)` and its kin as a loop that can be staged, which a lazy generator cannot be."""
        source, *others = node.args
        name = getattr(node.func, "id", None)
        dotted = (
            name or f"{getattr(getattr(node.func, 'value', None), 'id', '')}.{getattr(node.func, 'attr', '')}"
        )
        if dotted in self.names.containers and not any(clause.is_async for clause in source.generators):
            node.args[0] = b.placed(gast.ListComp(source.elt, source.generators), source)
            return None
        if name is None or name in self.shadowed or any(c.is_async for c in source.generators):
            return None
        if name in _CONSUMERS:
            result = self._collect(source, name, source.elt, "genexpr")
            result.args += map(self.visit, others)
            result.keywords = [self.visit(keyword) for keyword in node.keywords]
            return result
        if node.keywords or any(isinstance(other, gast.Starred) for other in others):
            return None
        params: list[str] = []
        if name in ("any", "all") and not others:
            test = source.elt if name == "any" else gast.UnaryOp(gast.Not(), source.elt)
            found = gast.If(test, [b.placed(gast.Return(b.constant(name == "any")), source)], [])
            last = gast.Return(b.constant(name != "any"))
        elif name == "next" and len(others) <= 1:
            params = [self.names.variable("default") for _ in others]
            found = gast.Return(source.elt)
            last = gast.Return(b.load(params[0])) if params else gast.Expr(self.names.call("exhausted"))
        else:
            return None
        helper = self._helper(source, name, params, found, last)
        self.names.inline.add(helper)
        return b.call(b.load(helper), self._first_iterable(source), *map(self.visit, others))

    def _collect(self, node: Node, consumer: str, element: Node, stem: str) -> Node:
        emit = self.names.emit
        helper = self._helper(node, stem, [emit], gast.Expr(b.call(b.load(emit), element)))
        self.names.inline.add(helper)
        return self.names.call("collect", b.constant(consumer), b.load(helper), self._first_iterable(node))

    def _first_iterable(self, node: Node) -> Node:
        return self.visit(node.generators[0].iter)

    def _helper(self, node: Node, stem: str, params: list[str], inner: Node, *after: Node) -> str:
        """Define a function that runs `inner` within the comprehension's clauses, and give its name."""
        inner = b.placed(inner, node)
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                inner = b.placed(gast.If(test, [inner], []), test)
            items = b.load(self.names.items) if clause is node.generators[0] else clause.iter
            inner = b.placed(gast.For(clause.target, items, [inner], [], None), node)
        # `:=` in a comprehension binds in the function around it.
        escaping = sorted({n.target.id for n in b.walk_scope(inner) if isinstance(n, gast.NamedExpr)})
        declarations = [(gast.Global if n in self.globals else gast.Nonlocal)([n]) for n in escaping]
        if not self.is_comprehension:
            self.hoisted += [b.placed(b.local(n), node) for n in escaping if n not in self.globals]
        name = self.names.fresh(f"{stem}_{node.lineno}")
        body = [b.placed(part, node) for part in (*declarations, inner, *after)]
        helper = b.placed(b.define(name, [self.names.items, *params], body), node)
        Desugar(helper, self.names, self.shadowed, is_comprehension=True)
        self.hoisted.append(helper)
        return name


def _only_names(target: Node) -> bool:
    """Whether the order in which the parts of `target` are assigned cannot matter."""
    parts = list(gast.walk(target))
    names = [part.id for part in parts if isinstance(part, gast.Name) and part.id != "_"]
    return len(set(names)) == len(names) and not any(
        isinstance(p, (gast.Attribute, gast.Subscript)) for p in parts
    )
