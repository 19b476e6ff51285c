"""Route expressions through the runtime: `a and f(b)` becomes `_al.and_(a, lambda: _al.call(f)(b))`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Names, Node
from autolax._compiler.scopes import Scope, reads_every_variable

_SYMBOLS = {
    gast.Eq: "==", gast.NotEq: "!=", gast.Lt: "<", gast.LtE: "<=", gast.Gt: ">", gast.GtE: ">=",
    gast.Is: "is", gast.IsNot: "is not", gast.In: "in", gast.NotIn: "not in",
}  # fmt: skip
_OPERATORS = {
    gast.Add: "add", gast.Sub: "sub", gast.Mult: "mul", gast.Div: "truediv", gast.FloorDiv: "floordiv",
    gast.Mod: "mod", gast.Pow: "pow", gast.MatMult: "matmul", gast.BitAnd: "and", gast.BitOr: "or",
    gast.BitXor: "xor", gast.LShift: "lshift", gast.RShift: "rshift", gast.USub: "neg", gast.UAdd: "pos",
    gast.Invert: "invert",
}  # fmt: skip
_NOT_OVERLOADABLE = {gast.Is: "is_", gast.IsNot: "is_not", gast.In: "in_", gast.NotIn: "not_in"}


@dataclass(frozen=True)
class Context:
    """What is the same throughout one converted definition."""

    names: Names
    is_fixed: Callable[[str], bool]
    """Whether a dotted global name is a library module, a function or another thing with no state."""
    is_to_run: bool
    """False for the source that people read, in which `a + b` does not become a call."""


class Expressions(gast.NodeTransformer):  # type: ignore[misc]
    """Rewrites the expressions of one function or lambda."""

    def __init__(self, context: Context, scope: Scope, outer: Expressions | None = None) -> None:
        self.context, self.names, self.scope = context, context.names, scope
        self.enclosing = {"__class__"} | (outer.visible if outer else set())
        self.visible: set[str] = (self.enclosing | scope.locals) - scope.globals
        """The variables of this and the enclosing converted functions; other names are outer state."""
        self.bound: frozenset[str] | set[str] = scope.locals
        self._unsure = (outer._unsure_for(scope) if outer else set[str]()) - scope.locals - scope.globals
        """The variables of enclosing functions that may be unbound when this one runs."""
        self._in_thunk = False
        self.tail_calls: set[Node] = set()

    def _unsure_for(self, inner: Scope) -> set[str]:
        own = {name for name in inner.free if self.may_be_unbound(name)} | self.scope.whole.deletes
        return (own - {inner.name}) | self._unsure

    def visit(self, node: Node) -> Node:
        is_plain = isinstance(node, (gast.IfExp, gast.BoolOp, gast.Compare)) and not self._can_defer(node)
        new = self.generic_visit(node) if is_plain else super().visit(node)
        return new if new is node else b.placed(new, node)

    def thunk(self, node: Node) -> Node:
        outer, self._in_thunk = self._in_thunk, True
        result = b.thunk(self.visit(node))
        self._in_thunk = outer
        if self.context.is_to_run:
            # An unused parameter tells its code from that of the user's lambdas.
            result.args.vararg = gast.Name(self.names.thunk, gast.Param(), None, None)
        return b.placed(result, node)

    def may_be_unbound(self, name: str) -> bool:
        return name in self.scope.locals and name not in self.bound and name not in self.names.generated

    def _can_defer(self, node: Node) -> bool:
        """Whether its operands can move into lambdas, as a `yield` cannot."""
        return not (self.scope.whole.suspends and self.scope.usage(node).suspends)

    def is_fixed(self, node: Node) -> bool:
        path: list[str] = []
        while isinstance(node, gast.Attribute):
            node, path = node.value, [node.attr, *path]
        if not isinstance(node, gast.Name) or node.id in self.visible or node.id in self.scope.globals:
            return False
        return node.id in self.names.generated or self.context.is_fixed(".".join([node.id, *path]))

    def visit_Constant(self, node: Node) -> Node:
        return node

    visit_GeneratorExp = visit_Constant  # Only asynchronous ones are left by now.

    def visit_Name(self, node: Node) -> Node:
        if not isinstance(node.ctx, gast.Load):
            return node
        if self.may_be_unbound(node.id):
            return self.names.call("read", b.thunk(node))
        if node.id in self._unsure:
            return self.names.call("read", b.thunk(node), free=b.constant(True))
        if node.id in self.visible or self.is_fixed(node):
            return node
        if self.context.is_to_run:
            return self.names.call("variable", b.thunk(node))
        return self.names.call("outer", node)

    def visit_Attribute(self, node: Node) -> Node:
        if not (isinstance(node.ctx, gast.Load) and self.is_fixed(node)):
            node.value = self._at(node.value)
        return node

    def visit_Subscript(self, node: Node) -> Node:
        node.value, node.slice = self._at(node.value), self.visit(node.slice)
        return node

    def _at(self, node: Node) -> Node:
        owner = self.names.call("outer", node) if self.is_fixed(node) else self.visit(node)
        return self.names.call("at", owner)

    def _wrap_value(self, node: Node, function: str | None) -> Node:
        """Rewrite `node.value`, and pass it through that function of the runtime, if one is named."""
        value = self.visit(node.value)
        node.value = self.names.call(function, value) if function else value
        return node

    def visit_Starred(self, node: Node) -> Node:
        return self._wrap_value(node, "unpack" if isinstance(node.ctx, gast.Load) else None)

    def visit_YieldFrom(self, node: Node) -> Node:
        return self._wrap_value(node, "delegate")

    def visit_keyword(self, node: Node) -> Node:
        return self._wrap_value(node, None if node.arg else "unpack_mapping")

    def visit_Interpolation(self, node: Node) -> Node:
        return self._wrap_value(node, None)

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [value if key else self.names.call("unpack_mapping", value) for key, value in pairs]
        if self.context.is_to_run and all(node.keys) and not all(type(x) is gast.Constant for x in node.keys):
            items = map(b.tuple_of, zip(node.keys, node.values, strict=True))
            return self.names.call("dict_of", b.tuple_of(items))
        return node

    def visit_Set(self, node: Node) -> Node:
        self.generic_visit(node)
        is_plain = not self.context.is_to_run or all(type(x) is gast.Constant for x in node.elts)
        return node if is_plain else self.names.call("set_of", b.tuple_of(node.elts))

    def visit_Call(self, node: Node) -> Node:
        function = node.func
        root = function.value if isinstance(function, gast.Attribute) else function
        if getattr(root, "id", None) in self.names.generated and getattr(root, "id", None) != self.names.item:
            node.args = [self.visit(arg) for arg in node.args]
            node.keywords = [self.visit(keyword) for keyword in node.keywords]
            return node
        builtin = function.id if isinstance(function, gast.Name) and self.is_fixed(function) else None
        if builtin == "super" and not node.args and self.scope.params:
            return b.call(function, b.load("__class__"), b.load(self.scope.params[0]))
        if builtin and reads_every_variable(node):
            variables = sorted((self.scope.locals | self.scope.free & self.visible) - self.names.generated)
            cells = b.thunk(b.tuple_of(map(b.load, variables)))
            return self.names.call("in_frame", function, cells, *map(self.visit, node.args))
        name = getattr(function, "attr", builtin) if self.is_fixed(function) else None
        starred = [type(arg) is gast.Starred for arg in node.args]
        if (name, starred) in (("zip", [True]), ("map", [False, True]), ("tree_map", [False, True])):
            first = [self.visit(arg) for arg in node.args[:-1]]
            transposed = self.names.call("transposed", function, *first, self.visit(node.args[-1].value))
            transposed.keywords = [self.visit(k) for k in node.keywords]
            return transposed
        self.generic_visit(node)
        options = {"tail": b.constant(True)} if node in self.tail_calls else {}
        node.func = self.names.call("call", node.func, **options)
        return node

    def visit_Lambda(self, node: Node) -> Node:
        self.visit(node.args)
        scope = self.scope.inner.get(node) or Scope(node, self.names.inline)
        node.body = Expressions(self.context, scope, self).visit(node.body)
        return node

    def visit_NamedExpr(self, node: Node) -> Node:
        node.value = self.visit(node.value)
        if not self._in_thunk:
            return node
        # In a lambda, `:=` would bind a variable of the lambda's own.
        return self.names.call("assign", b.thunk(b.load(node.target.id)), node.value)

    def visit_IfExp(self, node: Node) -> Node:
        return self.names.call("if_else", self.visit(node.test), *map(self.thunk, (node.body, node.orelse)))

    def visit_BoolOp(self, node: Node) -> Node:
        function = "and_" if isinstance(node.op, gast.And) else "or_"
        return self.names.call(function, self.visit(node.values[0]), *map(self.thunk, node.values[1:]))

    def condition(self, node: Node, *, deferred: bool = False) -> Node:
        """Rewrite a test. Only its truth is used, so the operands of `and` and `or` need not agree in type."""
        new = (self.thunk if deferred else self.visit)(node)
        if isinstance(node, gast.BoolOp) and self._can_defer(node):
            (new.body if deferred else new).keywords.append(gast.keyword("test", b.constant(True)))
        return new

    def visit_UnaryOp(self, node: Node) -> Node:
        if isinstance(node.op, gast.Not):
            return self.names.call("not_", self.condition(node.operand))
        node.operand = self.visit(node.operand)
        return self._routed(node, _OPERATORS[type(node.op)], node.operand)

    def visit_BinOp(self, node: Node) -> Node:
        node.left, node.right = self.visit(node.left), self.visit(node.right)
        return self._routed(node, _OPERATORS[type(node.op)], node.left, node.right)

    def _routed(self, node: Node, name: str, *operands: Node) -> Node:
        if not self.context.is_to_run or all(type(x) is gast.Constant for x in operands):
            return node
        return self.names.operator(name, *operands)

    def augmented(self, node: Node) -> Node:
        """The statement `target += value`, or one like it."""
        target = node.target = self.visit(node.target)
        node.value = self.visit(node.value)
        if not self.context.is_to_run:
            return node
        if type(target) is gast.Name:
            old = b.placed(b.load(target.id), target)
            old = old if target.id in self.visible | self.names.generated else self.visit(old)
            return b.assign(target, self.names.operator("i" + _OPERATORS[type(node.op)], old, node.value))
        target.value = self.names.call("updating", *target.value.args)
        return node

    def visit_Compare(self, node: Node) -> Node:
        if len(node.ops) > 1:
            operands = [self.visit(node.comparators[0]), *map(self.thunk, node.comparators[1:])]
            symbols = [b.constant(_SYMBOLS[type(op)]) for op in node.ops]
            parts = [part for pair in zip(symbols, operands, strict=True) for part in pair]
            return self.names.call("chain", self.visit(node.left), *parts)
        left, right = node.left, node.comparators[0] = self.visit(node.left), self.visit(node.comparators[0])
        if function := _NOT_OVERLOADABLE.get(type(node.ops[0])):
            return self.names.call(function, left, right)
        symbol = b.constant(_SYMBOLS[type(node.ops[0])])
        return self.names.call("compare", symbol, left, right) if self.context.is_to_run else node

    def visit_JoinedStr(self, node: Node) -> Node:
        parts = []
        for part in node.values:
            if isinstance(part, gast.FormattedValue):
                conversion = b.constant(chr(part.conversion) if part.conversion >= 0 else "")
                spec = self.visit(part.format_spec) if part.format_spec else b.constant("")
                parts.append(self.names.call("field", self.visit(part.value), conversion, spec))
            else:
                parts.append(part)
        if all(isinstance(part, gast.Constant) for part in parts):
            return b.constant("".join(part.value for part in parts))
        return self.names.call("text", *parts)
