"""Which names a function binds, reads and shares with the functions inside it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

import gast

from autolax._compiler import build as b
from autolax._compiler.build import Node

_READS_EVERY_VARIABLE = {"locals": 0, "vars": 0, "dir": 0, "eval": 1, "exec": 1}


@dataclass
class Usage:
    """What a piece of code does to names, not counting the bodies of functions that run later."""

    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    deletes: set[str] = field(default_factory=set)
    captures: set[str] = field(default_factory=set)
    jumps: set[type] = field(default_factory=set)
    """The kinds of jump that can leave it."""
    suspends: bool = False
    """Whether it has a `yield` or an `await`."""
    introspects: bool = False
    """Whether it may look at every variable, as `locals()` and a debugger do."""

    def add(self, other: Usage) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.deletes |= other.deletes
        self.captures |= other.captures
        self.jumps |= other.jumps
        self.suspends |= other.suspends
        self.introspects |= other.introspects


def reads_every_variable(node: Node) -> bool:
    """Whether this call looks at the frame that it is made in, as `locals()` does."""
    name = getattr(node.func, "id", "")
    return _READS_EVERY_VARIABLE.get(name) == len(node.args) and not node.keywords


class Scope:
    """The names of one function. `inline` names the inner functions that run only where they are named."""

    def __init__(self, node: Node, inline: set[str]) -> None:
        self.inline, self.name = inline, getattr(node, "name", "")
        self.inner: dict[Node, Scope] = {}
        self.globals: set[str] = set()
        self.nonlocals: set[str] = set()
        self._helpers: dict[str, Scope] = {}
        self._known: dict[Node, Usage] = {}
        self.params = [] if isinstance(node, gast.ClassDef) else [p.id for p in b.parameters_of(node)]
        self.whole = self.usage(*(node.body if isinstance(node.body, list) else [node.body]))
        self.locals = (self.whole.writes | set(self.params)) - self.globals - self.nonlocals
        # A class body falls back on the enclosing function for any name, and hides none from its methods.
        hidden = set() if isinstance(node, gast.ClassDef) else self.locals | self.globals
        self.free = (self.whole.reads | self.whole.captures | self.nonlocals) - hidden
        self.free_captures = self.whole.captures - hidden
        self.free_writes: set[str] = (
            self.nonlocals.union(*(s.free_writes for s in self.inner.values())) - hidden
        )

    def usage(self, *nodes: Node) -> Usage:
        return self._gather(nodes, Usage())

    def _gather(self, nodes: Iterable[Node], total: Usage) -> Usage:
        for node in nodes:
            if isinstance(node, gast.stmt):
                if node not in self._known:
                    self._known[node] = Usage()
                    self._visit(node, self._known[node])
                total.add(self._known[node])
            else:
                self._visit(node, total)
        return total

    def may_write(self, node: Node) -> set[str]:
        """The variables that this code, or a function defined in it, may bind."""
        usage = self.usage(node)
        shared = {name for scope in self.inner.values() for name in scope.free_writes} & usage.captures
        return (usage.writes | shared) - self.globals

    def _visit(self, node: Node, usage: Usage) -> None:
        kind, parts = type(node), []
        if kind is gast.Name:
            self._name(node, usage)
        elif isinstance(node, b.SCOPES):
            self._scope(node, usage)
            parts = b.header_of(node)
        elif kind is gast.If:
            chain, orelse = b.clauses(node)
            parts = [part for clause in chain for part in (clause.test, *clause.body)] + orelse
        elif kind is gast.For or kind is gast.While:
            body = self.usage(*node.body)
            body.jumps -= {gast.Break, gast.Continue}
            usage.add(body)
            parts = ([node.test] if kind is gast.While else [node.target, node.iter]) + node.orelse
        else:
            self._other(node, usage)
            parts = [p for p in gast.iter_child_nodes(node) if p is not getattr(node, "annotation", None)]
        self._gather(parts, usage)

    def _name(self, node: Node, usage: Usage) -> None:
        context = type(node.ctx)
        if context is not gast.Store:
            usage.reads.add(node.id)
        if context is not gast.Load:
            usage.writes.add(node.id)
        if context is gast.Del:
            usage.deletes.add(node.id)
        if node.id in self._helpers:
            usage.reads |= self._helpers[node.id].free

    def _scope(self, node: Node, usage: Usage) -> None:
        if node not in self.inner:
            self.inner[node] = Scope(node, self.inline)
        scope, name = self.inner[node], getattr(node, "name", None)
        usage.writes |= {name} if name else set()
        if name in self.inline:
            self._helpers[name] = scope
            usage.writes |= scope.free_writes
            usage.captures |= scope.free_captures
        else:
            usage.captures |= scope.free

    def _other(self, node: Node, usage: Usage) -> None:
        kind = type(node)
        if kind in (gast.Return, gast.Break, gast.Continue):
            usage.jumps.add(kind)
        elif kind in (gast.Yield, gast.YieldFrom, gast.Await):
            usage.suspends = True
        elif kind is gast.Call:
            name = getattr(node.func, "id", None) or getattr(node.func, "attr", None)
            usage.introspects |= reads_every_variable(node) or name in ("breakpoint", "set_trace")
        elif kind is gast.AugAssign and type(node.target) is gast.Name:
            usage.reads.add(node.target.id)
        elif kind is gast.Global:
            self.globals.update(node.names)
        elif kind is gast.Nonlocal:
            self.nonlocals.update(node.names)
        elif kind is gast.alias:
            usage.writes |= surely_bound_by(node)
        elif kind is gast.ExceptHandler and node.name:
            usage.deletes.add(node.name.id)


def surely_bound_by(node: Node) -> set[str]:
    """The variables that a simple statement, a target or an expression binds on every path through it."""
    kind = type(node)
    if kind is gast.Name:
        return {node.id} if isinstance(node.ctx, gast.Store) else set()
    if kind in (gast.Lambda, gast.GeneratorExp, gast.Assert) or (kind is gast.AnnAssign and not node.value):
        return set()
    if kind is gast.alias or isinstance(node, b.SCOPES):
        return {getattr(node, "asname", None) or node.name.partition(".")[0]}
    if kind is gast.BoolOp:  # A short circuit may skip a `:=`.
        parts = node.values[:1]
    elif kind is gast.IfExp:
        parts = [node.test]
    elif kind is gast.Compare:
        parts = [node.left, node.comparators[0]]
    else:
        parts = gast.iter_child_nodes(node)
    return set().union(*map(surely_bound_by, parts))


def targets_of(*nodes: Node) -> set[str]:
    """The variables that an assignment to `nodes` binds."""
    nested = [node for node in nodes if isinstance(node, (*b.UNPACKING, gast.Starred))]
    inner = (targets_of(*gast.iter_child_nodes(node)) for node in nested)
    return {node.id for node in nodes if isinstance(node, gast.Name)}.union(*inner)
