"""Turn each compound statement into blocks, and one call of the runtime that runs them.

    if x < 0:                def if_2():
        y = -x                   nonlocal y
                                 y = -x
                             _al.if_(x < 0, if_2, carry=('y',))

A block is a closure over the function's own variables. `carry` names those that it may write and that
are read later. It returns None when it runs to its end, and otherwise the `break`, `continue` or
`return` that left it. So a jump is a value, which the runtime can join where traced paths meet.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Node
from autolax._compiler.definedness import Definedness
from autolax._compiler.expressions import Context, Expressions
from autolax._compiler.liveness import Liveness
from autolax._compiler.scopes import Scope, targets_of

_COMPOUND = (gast.If, gast.For, gast.While, gast.Try, gast.With)


class Rewrite:
    """Rewrites the body of one function, in place."""

    def __init__(
        self, context: Context, node: Node, scope: Scope, outer: Expressions | None, class_name: str | None
    ) -> None:
        self.context, self.names, self.scope, self.class_name = context, context.names, scope, class_name
        self.expr = Expressions(context, scope, outer)
        self.live, self.defined = Liveness(node.body, scope), Definedness(node.body, scope)
        self.writes = {s: scope.may_write(s) for s in self.live.after}
        guarded = (s for s in b.walk_scope(*node.body) if isinstance(s, (gast.Try, gast.TryStar, gast.With)))
        is_users = node.name not in self.names.generated
        self.last_steps = set(self.live.after).difference(b.walk_scope(*guarded)) if is_users else set()
        """The statements after whose `return` nothing more happens in the user's function."""
        self.bound_here: set[str] = set()
        self.in_block = False
        self.loop: Node | None = None
        """The nearest loop, or None if it is a plain Python one."""
        # A block cannot `yield`. So in a generator, the statements that a jump skips stay where they are, and
        # the jump stays a Python one.
        self.plain_jumps = scope.whole.suspends
        docstring = node.body[:1] if gast.get_docstring(node, clean=False) is not None else []
        body = self.sequence(node.body[len(docstring) :])
        node.body = (
            docstring + [b.placed_on_header(s, node) for s in self._preamble()] + (body or [gast.Pass()])
        )

    def _preamble(self) -> list[Node]:
        scope = self.scope
        result = self._declarations(scope.globals | scope.nonlocals)
        unseen = scope.locals - self.bound_here - set(scope.params) - self.names.generated
        result += [b.local(name) for name in sorted(unseen)]
        shared = (scope.globals | scope.nonlocals - self.expr.enclosing) & scope.whole.writes
        cells = [b.thunk(b.load(name)) for name in sorted(shared)]
        return result + ([gast.Expr(self.names.call("writes", *cells))] if cells else [])

    def _declarations(self, names: set[str]) -> list[Node]:
        groups = (gast.Global, names & self.scope.globals), (gast.Nonlocal, names - self.scope.globals)
        return [kind(sorted(group)) for kind, group in groups if group]

    def _variables(self, names: Iterable[str]) -> Node:
        prefix = "_" + (self.class_name or "").lstrip("_")
        private = {n for n in names if n.startswith("__") and not n.endswith("__") and prefix != "_"}
        return b.tuple_of(b.constant(prefix + n if n in private else n) for n in sorted(names))

    def _options(self, **options: Iterable[str]) -> dict[str, Node]:
        chosen = {key: set(names) - self.names.generated for key, names in options.items()}
        return {key: self._variables(names) for key, names in chosen.items() if names}

    def block(self, stem: str, at: Node, body: list[Node], out: list[Node], target: Node = None) -> Node:
        """Add a definition of `body` to `out`, and give its name. It binds its parameter to `target`."""
        outer = self.bound_here, self.in_block
        self.bound_here, self.in_block = set(), True
        statements = []
        if target is not None:
            self.bound_here |= targets_of(target)
            value = self._unpacked(b.load(self.names.item), [target])
            statements.append(b.placed_on_header(b.assign(self.expr.visit(target), value), at))
        if self.scope.usage(*body).introspects:
            # A debugger shows only the variables that the block has.
            self.bound_here |= self.scope.locals
        statements += self.sequence(body)
        declarations = self._declarations(self.bound_here - self.names.generated)
        self.bound_here, self.in_block = outer
        name = self.names.fresh(f"{stem}_{at.lineno}")
        params = [] if target is None else [self.names.item]
        out.append(b.placed_on_header(b.define(name, params, declarations + statements or [gast.Pass()]), at))
        return b.load(name)

    def sequence(self, body: list[Node]) -> list[Node]:
        """Rewrite statements. Those after a possible jump go in a block, which runs only if there was none.

        Such blocks come one after another, so that many early returns nest no deeper than one.
        """
        parts: list[list[Node]] = [[]]
        for node in body:
            parts[-1].append(node)
            if self._may_jump(node):
                parts.append([])
        out = [new for node in parts[0] for new in self.statement(node)]
        if len(parts) == 1:
            return out
        at = parts[0][-1]
        pending = out.pop().value
        for part in filter(None, parts[1:]):
            out.append(b.placed_on_header(b.assign(b.store(self.names.exit), pending), at))
            carry = set().union(*(self.writes[node] for node in part)) & self.live.after[part[-1]]
            carry = set() if isinstance(part[-1], (gast.Return, gast.Break, gast.Continue)) else carry
            rest = self.block("after", at, part, out)
            pending = self.names.call("then", b.load(self.names.exit), rest, **self._options(carry=carry))
            at = part[-1] if self._may_jump(part[-1]) else at
        result = pending if self.in_block else self.names.call("result", pending)
        return [*out, b.placed_on_header(gast.Return(result), at)]

    def _is_plain(self, node: Node) -> bool:
        usage = self.scope.usage(node)
        return isinstance(node, gast.TryStar) or usage.suspends or (self.plain_jumps and bool(usage.jumps))

    def _may_jump(self, node: Node) -> bool:
        return isinstance(node, _COMPOUND) and bool(self.scope.usage(node).jumps) and not self._is_plain(node)

    def statement(self, node: Node) -> list[Node]:
        self.expr.bound = self.defined.before[node]
        if not isinstance(node, (*_COMPOUND, gast.TryStar)):
            self._note_bindings(node)
            new = getattr(self, "_" + type(node).__name__, self._simple)(node)
            return [b.placed(part, node) for part in new]
        if self._is_plain(node):
            return self._plain(node)
        out: list[Node] = []
        outer, self.plain_jumps = self.plain_jumps, False
        call = getattr(self, "_" + type(node).__name__)(node, out)
        self.plain_jumps = outer
        return [*out, b.placed_on_header(gast.Expr(b.placed_on_header(call, node)), node)]

    def _note_bindings(self, node: Node) -> None:
        if isinstance(node, b.SCOPES) and node.name in self.names.generated:
            return
        if not (isinstance(node, gast.AnnAssign) and node.value is None):
            writes = self.scope.usage(node).writes
            if not (self.in_block or isinstance(node, (gast.Import, gast.ImportFrom, *b.SCOPES))):
                # A `:=` under a short circuit moves into a lambda, and no longer makes its target a local.
                writes &= targets_of(*getattr(node, "targets", ()))
            self.bound_here |= writes

    def _header(self, node: Node, *, test: bool = False) -> Node:
        self._note_bindings(node)
        return self.expr.condition(node) if test else self.expr.visit(node)

    def _plain(self, node: Node) -> list[Node]:
        """A statement that stays Python, since it yields or is `except*`."""
        outer = self.plain_jumps, self.loop
        self.plain_jumps = True
        for field in ("test", "iter", "target"):
            if hasattr(node, field):
                setattr(node, field, self._header(getattr(node, field)))
        if isinstance(node, gast.For):
            node.iter = self.names.call("unpack", node.iter)
        node.items = [self._header(item) for item in getattr(node, "items", ())]
        self.loop = None if isinstance(node, (gast.For, gast.While)) else self.loop
        node.body = self.sequence(node.body) or [gast.Pass()]
        if getattr(node, "handlers", None):
            guard = gast.withitem(self.names.call("plain_try"), None)
            node.body = [b.placed_on_header(gast.With([guard], node.body, None), node)]
        self.loop = outer[1]
        for handler in getattr(node, "handlers", ()):
            self.bound_here |= targets_of(handler.name)
            check = b.placed_on_header(gast.Expr(self.names.call("not_ours")), handler)
            handler.body = [check, *self.sequence(handler.body)]
        for field in ("orelse", "finalbody"):
            if getattr(node, field, None):
                setattr(node, field, self.sequence(getattr(node, field)) or [gast.Pass()])
        self.plain_jumps = outer[0]
        return [node]

    # Compound statements

    def _If(self, node: Node, out: list[Node]) -> Node:
        chain, orelse = b.clauses(node)
        args = [self._header(node.test, test=True), self.block("if", node, node.body, out)]
        for clause in chain[1:]:
            self.expr.bound = self.defined.before[clause]
            test = self.expr.condition(clause.test, deferred=True)
            args.append(b.tuple_of([test, self.block("elif", clause, clause.body, out)]))
            b.placed_on_header(out[-1], node)
        if orelse:
            args.append(self.block("else", node, orelse, out))
        return self.names.call("if_", *args, **self._options(carry=self.writes[node] & self.live.after[node]))

    def _loop(self, node: Node, out: list[Node]) -> Node:
        stem = "for" if isinstance(node, gast.For) else "while"
        head = self._header(node.iter) if stem == "for" else self.expr.condition(node.test, deferred=True)
        outer, self.loop = self.loop, node
        args = [head, self.block(stem, node, node.body, out, getattr(node, "target", None))]
        self.loop = outer
        if node.orelse:
            args.append(self.block("else", node, node.orelse, out))
        carry = self.writes[node] & self.live.in_body[node]
        after = self.writes[node] & (self.live.after[node] | self.live.in_else[node])
        return self.names.call(stem + "_", *args, **self._options(carry=carry, out=after - carry))

    _For = _While = _loop

    def _Try(self, node: Node, out: list[Node]) -> Node:
        args = [self.block("try", node, node.body, out)]
        for handler in node.handlers:
            self.expr.bound = self.defined.before[node]
            kinds = self.expr.thunk(handler.type) if handler.type else b.constant(None)
            parts = [kinds, self.block("except", node, handler.body, out, handler.name)]
            args.append(b.tuple_of(parts + ([b.thunk(b.load(handler.name.id))] if handler.name else [])))
        clauses = {"else": node.orelse, "finally": node.finalbody}
        options = {f"{stem}_": self.block(stem, node, body, out) for stem, body in clauses.items() if body}
        return self.names.call("try_", *args, **options)

    def _With(self, node: Node, out: list[Node]) -> Node:
        item = node.items[0]
        manager = self._header(item.context_expr)
        return self.names.call("with_", manager, self.block("with", node, node.body, out, item.optional_vars))

    # Simple statements

    def _simple(self, node: Node) -> list[Node]:
        return [self.expr.generic_visit(node)]

    def _Expr(self, node: Node) -> list[Node]:
        self.expr.generic_visit(node)
        callee: Node = getattr(node.value, "func", None)
        if self.context.is_to_run and getattr(getattr(callee, "func", None), "attr", None) == "call":
            callee.keywords = [gast.keyword("unused", b.constant(True))]
        return [node]

    def _untouched(self, node: Node) -> list[Node]:
        return [node]

    _AsyncFunctionDef = _TypeAlias = _untouched

    def _Global(self, node: Node) -> list[Node]:
        return []

    _Nonlocal = _Global

    def _jump(self, function: str, node: Node, written: set[str], *args: Node) -> list[Node]:
        keep = self._options(keep=written & self.live.after[node])
        return [gast.Return(self.names.call(function, *args, **keep))]

    def _Break(self, node: Node) -> list[Node]:
        function = "break_" if isinstance(node, gast.Break) else "continue_"
        return self._jump(function, node, self.writes[self.loop]) if self.loop else [node]

    _Continue = _Break

    def _Return(self, node: Node) -> list[Node]:
        if self.context.is_to_run and node in self.last_steps:
            self.expr.tail_calls.update(_in_tail_position(node.value))
        if not self.in_block:
            return self._simple(node)
        written = self.scope.whole.writes | self.scope.free_writes
        return self._jump("return_", node, written, *([self.expr.visit(node.value)] if node.value else []))

    def _Assert(self, node: Node) -> list[Node]:
        if sys.flags.optimize or self.scope.usage(node).suspends:
            return [node]
        message = [self.expr.thunk(node.msg)] if node.msg else []
        return [gast.Expr(self.names.call("assert_", self.expr.condition(node.test), *message))]

    def _Raise(self, node: Node) -> list[Node]:
        is_one_class = isinstance(node.exc, gast.Call) and self.expr.is_fixed(node.exc.func)
        self.expr.generic_visit(node)
        if node.exc is not None and not is_one_class:
            node.exc = self.names.call("one_exception", node.exc)
        return [node]

    def _unpacked(self, value: Node, targets: Sequence[Node]) -> Node:
        unpacks = len(targets) == 1 and isinstance(targets[0], b.UNPACKING)
        return self.names.call("unpack", value) if unpacks and not isinstance(value, gast.Tuple) else value

    def _Assign(self, node: Node) -> list[Node]:
        self.expr.generic_visit(node)
        node.value = self._unpacked(node.value, node.targets)
        return [node]

    def _AnnAssign(self, node: Node) -> list[Node]:
        # An annotated name cannot be `nonlocal`, and a function never evaluates the annotation.
        return self._Assign(b.assign(node.target, node.value)) if node.value else []

    def _checks(self, targets: Sequence[Node]) -> list[Node]:
        """Read each target that may be unbound, since a block would raise NameError, not UnboundLocalError."""
        names = [name for target in targets for name in sorted(targets_of(target))]
        return [gast.Expr(self.expr.visit(b.load(name))) for name in names if self.expr.may_be_unbound(name)]

    def _AugAssign(self, node: Node) -> list[Node]:
        return [*self._checks([node.target]), self.expr.augmented(node)]

    def _Delete(self, node: Node) -> list[Node]:
        return self._checks(node.targets) + self._simple(node)

    def _FunctionDef(self, node: Node) -> list[Node]:
        node.decorator_list = [
            b.placed(self.names.call("call", self.expr.visit(d)), d) for d in node.decorator_list
        ]
        self.expr.visit(node.args)
        Rewrite(self.context, node, self.scope.inner[node], self.expr, self.class_name)
        return [node]

    def _ClassDef(self, node: Node) -> list[Node]:
        for method, scope in self.scope.inner[node].inner.items():
            if isinstance(method, gast.FunctionDef) and method in node.body:
                Rewrite(self.context, method, scope, self.expr, node.name)
        return [node]


def _in_tail_position(value: Node) -> list[Node]:
    """The expressions that may be the last to run for `value`, and then give it as they are."""
    if isinstance(value, gast.IfExp):
        return _in_tail_position(value.body) + _in_tail_position(value.orelse)
    return _in_tail_position(value.values[-1]) if isinstance(value, gast.BoolOp) else [value]
