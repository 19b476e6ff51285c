"""Short ways to write and search `gast` trees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import gast

Node = Any
SCOPES = (gast.FunctionDef, gast.AsyncFunctionDef, gast.Lambda, gast.ClassDef)
UNPACKING = (gast.Tuple, gast.List)
placed = gast.copy_location


class Names:
    """Hands out names that the user's function does not mention."""

    def __init__(self, taken: Iterable[str], *, is_to_run: bool) -> None:
        self._taken, self.is_to_run = set(taken), is_to_run
        self.forms: set[str] = set()
        """The generated functions that each stand for the whole of a generator function."""
        self.generated: set[str] = set()
        self.inline: set[str] = set()
        """The generated functions that run at once where they are named, as a list comprehension does."""
        self.fixed: set[str] = set()
        """The globals that the rewritten code reads directly, because they held no data."""
        self.containers: set[str] = set()
        """The dotted names of `deque` and `Counter`, which take all the items of a generator at once."""
        self.runtime, self.exit, self.item = map(self.fresh, ("_al", "exit_", "item"))
        self.items, self.emit, self.thunk = map(self.fresh, ("items", "emit", "_thunk"))

    def fresh(self, stem: str) -> str:
        while stem in self._taken:
            stem += "_"
        self._taken.add(stem)
        self.generated.add(stem)
        return stem

    def variable(self, stem: str) -> str:
        """A fresh name that is analysed like one of the user's variables."""
        stem = self.fresh(stem)
        self.generated.remove(stem)
        return stem

    def call(self, function: str, *args: Node, **keywords: Node) -> Node:
        """A call of one of the runtime's functions."""
        return call(gast.Attribute(load(self.runtime), function, gast.Load()), *args, **keywords)

    def operator(self, name: str, *operands: Node) -> Node:
        table = gast.Attribute(load(self.runtime), "op", gast.Load())
        return call(gast.Attribute(table, name, gast.Load()), *operands)


def load(name: str) -> Node:
    return gast.Name(name, gast.Load(), None, None)


def store(name: str) -> Node:
    return gast.Name(name, gast.Store(), None, None)


def constant(value: object) -> Node:
    return gast.Constant(value, None)


def tuple_of(items: Iterable[Node]) -> Node:
    return gast.Tuple(list(items), gast.Load())


def call(function: Node, *args: Node, **keywords: Node) -> Node:
    return gast.Call(function, list(args), [gast.keyword(k, v) for k, v in keywords.items()])


def assign(target: Node, value: Node) -> Node:
    return gast.Assign([target], value, None)


def local(name: str) -> Node:
    """`name: object`, which makes it a variable of the function and leaves it unbound."""
    return gast.AnnAssign(store(name), load("object"), None, 1)


def parameters(names: Sequence[str] = ()) -> Node:
    return gast.arguments([gast.Name(n, gast.Param(), None, None) for n in names], [], None, [], [], None, [])


def thunk(body: Node) -> Node:
    return gast.Lambda(parameters(), body)


def define(name: str, params: Sequence[str], body: list[Node]) -> Node:
    return gast.FunctionDef(name, parameters(params), body, [], None, None, [])


def placed_on_header(new: Node, old: Node) -> Node:
    """Place `new` on the first line of the compound statement `old`, or coverage would count the body as run."""
    header: Node = getattr(old, "test", None) or getattr(old, "iter", None)
    on_one_line = header is not None and getattr(header, "end_lineno", None) == old.lineno
    new.lineno = new.end_lineno = old.lineno
    new.col_offset = old.col_offset
    new.end_col_offset = max(header.end_col_offset, old.col_offset) if on_one_line else old.col_offset
    return new


def header_of(node: Node) -> list[Node]:
    """The decorators, defaults, annotations and bases of a definition, which the scope around it evaluates."""
    if isinstance(node, gast.ClassDef):
        return [*node.decorator_list, *node.bases, *node.keywords]
    found = [*getattr(node, "decorator_list", ()), *node.args.defaults, *node.args.kw_defaults]
    found += [getattr(node, "returns", None), *(param.annotation for param in parameters_of(node))]
    return [part for part in found if part is not None]


def parameters_of(function: Node) -> list[Node]:
    args = function.args
    return [p for p in (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg) if p]


def walk_scope(*nodes: Node) -> Iterator[Node]:
    """Like `ast.walk`, but it does not enter the bodies of inner functions and classes."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if type(node) is not gast.Name:
            pending += header_of(node) if isinstance(node, SCOPES) else gast.iter_child_nodes(node)


def clauses(node: Node) -> tuple[list[Node], list[Node]]:
    """An `if` and its `elif`s as a flat list, and the final `else`."""
    chain = [node]
    while len(chain[-1].orelse) == 1 and isinstance(chain[-1].orelse[0], gast.If):
        chain.append(chain[-1].orelse[0])
    return chain, chain[-1].orelse
