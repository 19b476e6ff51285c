"""Which reads may meet an unbound variable: a forward dataflow analysis."""

from __future__ import annotations

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Node
from autolax._compiler.scopes import Scope, surely_bound_by, targets_of

Bound = frozenset[str]


class Definedness:
    def __init__(self, body: list[Node], scope: Scope) -> None:
        self.scope = scope
        self.before: dict[Node, Bound] = {}
        """For a statement, what is surely bound each time its own expressions are evaluated."""
        self._unreachable = frozenset(scope.locals)
        self._breaks: list[Bound] = []
        self._block(body, frozenset(scope.params))

    def _block(self, body: list[Node], bound: Bound) -> Bound:
        for node in body:
            self.before[node] = bound
            bound = getattr(self, "_" + type(node).__name__, self._simple)(node, bound)
        return bound

    def _simple(self, node: Node, bound: Bound) -> Bound:
        usage = self.scope.usage(node)
        return (bound | usage.writes & surely_bound_by(node)) - usage.deletes

    def _leave(self, node: Node, bound: Bound) -> Bound:
        if isinstance(node, gast.Break):
            self._breaks.append(bound)
        return self._unreachable

    _Break = _Continue = _Return = _Raise = _leave

    def _If(self, node: Node, bound: Bound) -> Bound:
        chain, orelse = b.clauses(node)
        after = self._unreachable
        for clause in chain:
            self.before[clause] = bound
            bound |= surely_bound_by(clause.test)
            after &= self._block(clause.body, bound)
        return after & self._block(orelse, bound)

    def _loop(self, node: Node, bound: Bound) -> Bound:
        test, deleted = getattr(node, "test", None), self.scope.usage(node).deletes
        self.before[node] = bound = bound - deleted
        bound |= surely_bound_by(test or node.iter) - deleted
        outer, self._breaks = self._breaks, []
        self._block(node.body, bound if test else bound | targets_of(node.target))
        breaks, self._breaks = self._breaks, outer
        done = self._block(node.orelse, bound)
        endless = isinstance(test, gast.Constant) and test.value
        return (self._unreachable if endless else done).intersection(*breaks) - deleted

    _For = _While = _loop

    def _Try(self, node: Node, bound: Bound) -> Bound:
        deleted = self.scope.usage(node).deletes
        after = self._block(node.orelse, self._block(node.body, bound))
        self.before[node] = bound = bound - deleted
        for handler in node.handlers:
            after &= self._block(handler.body, bound | targets_of(handler.name))
        return (after | self._block(node.finalbody, bound)) - deleted

    _TryStar = _Try

    def _With(self, node: Node, bound: Bound) -> Bound:
        bound |= targets_of(node.items[0].optional_vars)
        self._block(node.body, bound)
        return bound - self.scope.usage(node).deletes
