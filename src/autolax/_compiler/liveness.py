"""Which variables may still be read: a backward dataflow analysis."""

from __future__ import annotations

from dataclasses import dataclass, replace

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Node
from autolax._compiler.scopes import Scope, surely_bound_by, targets_of

Live = frozenset[str]
NOTHING: Live = frozenset()


@dataclass(frozen=True)
class _Targets:
    """What is live where each kind of jump lands."""

    on_break: Live
    on_continue: Live
    on_return: Live
    on_raise: Live


class Liveness:
    def __init__(self, body: list[Node], scope: Scope) -> None:
        self.scope = scope
        self.after: dict[Node, Live] = {}
        """For a statement, what is live once it has run; for a jump, where it lands."""
        self.in_body: dict[Node, Live] = {}
        """For a loop, what is live as an iteration starts."""
        self.in_else: dict[Node, Live] = {}
        """For a loop or an `if`, what is live once a test has failed."""
        self._steps: dict[Node, tuple[Live, Live]] = {}
        # A closure may be called at any later time, so what it can read never dies.
        whole = scope.whole
        always = frozenset(scope.locals if whole.introspects else whole.captures) | scope.free
        # All loops reach their fixed points together. One loop at a time would be exponential in their nesting.
        self._changed = True
        while self._changed:
            self._changed = False
            self._block(body, always, _Targets(NOTHING, NOTHING, always, always))

    def _block(self, body: list[Node], live: Live, to: _Targets) -> Live:
        for node in reversed(body):
            self.after[node] = live = live | to.on_raise
            live = getattr(self, "_" + type(node).__name__, self._simple)(node, live, to)
        return live | to.on_raise

    def _through(self, node: Node | None, live: Live) -> Live:
        """What is live before an expression, a target or a simple statement. None is one that is left out."""
        if node is None:
            return live
        if node not in self._steps:
            usage = self.scope.usage(node)
            kills = usage.writes & surely_bound_by(node) if usage.writes else NOTHING
            self._steps[node] = frozenset(kills), frozenset(usage.reads)
        killed, read = self._steps[node]
        return live - killed | read

    def _simple(self, node: Node, live: Live, to: _Targets) -> Live:
        return self._through(node, live)

    def _jump(self, node: Node, live: Live, to: _Targets) -> Live:
        lands = {gast.Break: to.on_break, gast.Continue: to.on_continue, gast.Return: to.on_return}
        self.after[node] = lands.get(type(node), to.on_raise)
        return self._through(node, self.after[node])

    _Break = _Continue = _Return = _Raise = _jump

    def _If(self, node: Node, live: Live, to: _Targets) -> Live:
        chain, orelse = b.clauses(node)
        rest = self._block(orelse, live, to)
        for clause in reversed(chain):
            self.after[clause], self.in_else[clause] = live, rest
            rest = self._through(clause.test, rest | self._block(clause.body, live, to))
        return rest

    def _loop(self, node: Node, live: Live, to: _Targets) -> Live:
        test = getattr(node, "test", None)
        self.in_else[node] = done = self._block(node.orelse, live, to)
        if isinstance(test, gast.Constant) and test.value:
            done = NOTHING

        def head() -> Live:
            return self._through(test, self.in_body.get(node, NOTHING) | done)

        entry = self._block(node.body, head(), replace(to, on_break=live, on_continue=head()))
        entry = entry if test else self._through(node.target, entry) | to.on_raise
        self._changed |= entry != self.in_body.get(node)
        self.in_body[node] = entry
        return head() if test else self._through(node.iter, head())

    _For = _While = _loop

    def _Try(self, node: Node, live: Live, to: _Targets) -> Live:
        if node.finalbody:
            # Every exit from the statement runs `finally` first, so what that reads is live on each of them.
            ways = (live, to.on_break, to.on_continue, to.on_return, to.on_raise)
            self._block(node.finalbody, NOTHING.union(*ways), to)
            usage = self.scope.usage(*node.finalbody)
            extra = frozenset(usage.reads).union(*(ways if usage.jumps else ()))
            live, *targets = (way | extra for way in ways)
            to = _Targets(*targets)
        caught = to.on_raise
        for handler in node.handlers:
            entry = self._block(handler.body, live, to) - targets_of(handler.name)
            caught |= entry | self._through(handler.type, NOTHING)
        return self._block(node.body, self._block(node.orelse, live, to), replace(to, on_raise=caught))

    _TryStar = _Try

    def _With(self, node: Node, live: Live, to: _Targets) -> Live:
        # The manager may swallow an exception from any point of the body.
        item = node.items[0]
        live = self._block(node.body, live, replace(to, on_raise=to.on_raise | live))
        return self._through(item.context_expr, self._through(item.optional_vars, live))
