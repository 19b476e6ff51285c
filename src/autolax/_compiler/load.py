"""From a function to its rewritten code, under the user's own file name and lines."""

from __future__ import annotations

import ast
import builtins
import collections
import re
import threading
import types
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import gast

from autolax._compiler import build as b
from autolax._compiler import bytecode
from autolax._compiler.build import Names, Node
from autolax._compiler.desugar import Desugar
from autolax._compiler.expressions import Context
from autolax._compiler.rewrite import Rewrite
from autolax._compiler.scopes import Scope
from autolax._compiler.source import find_definition
from autolax._errors import BLOCK, MARK
from autolax._recursion import room_to_recurse

P = ParamSpec("P")
R = TypeVar("R")
_MISSING = object()
_compiling = threading.RLock()
_DEEPEST = 20_000
"""Frames for a long `elif` chain, which is a tree as deep as it is long."""


def _with_room(fn: Callable[P, R]) -> Callable[P, R]:
    """Call `fn` again with a deeper stack if it runs out. The limit is global, so it is not raised at first."""

    def retrying(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return fn(*args, **kwargs)
        except RecursionError:
            with room_to_recurse(_DEEPEST):
                return fn(*args, **kwargs)

    return retrying


@_with_room
def rewritten_tree(
    fn: types.FunctionType, is_fixed: Callable[[object], bool], *, is_to_run: bool
) -> tuple[Node, Names, str | None]:
    """The rewritten `gast` tree of `fn`, its generated names, and its class.

    `is_fixed` tells the globals that the runtime need not see, such as library modules.
    """
    definition = find_definition(fn.__code__, fn.__globals__)
    node = gast.ast_to_gast(definition.node)
    codes = list(bytecode.nested(fn.__code__))
    variables = {name for code in codes for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)}
    names = Names(variables.union(*(code.co_names for code in codes)), is_to_run=is_to_run)
    if isinstance(node, gast.Lambda):
        body = [b.placed(gast.Return(node.body), node.body)]
        node = b.placed(gast.FunctionDef("lambda_", node.args, body, [], None, None, []), node)
    node.decorator_list = []
    if isinstance(node, gast.AsyncFunctionDef):
        return node, names, definition.class_name

    def fixed(path: str) -> bool:
        first, *rest = path.split(".")
        value = fn.__globals__.get(first, getattr(builtins, first, _MISSING))
        if first in fn.__code__.co_freevars or value is _MISSING:
            return False
        found = is_fixed(value) and (not rest or isinstance(value, types.ModuleType))
        names.fixed.update([first] * found)
        return found and not (rest and type(vars(value).get(rest[0])) is list)  # Such as `sys.argv`.

    for name in fn.__globals__.keys() & {name for code in codes for name in code.co_names} - variables:
        if (value := fn.__globals__[name]) is collections:
            names.containers |= {f"{name}.deque", f"{name}.Counter"}
        elif value is collections.deque or value is collections.Counter:
            names.containers.add(name)
    Desugar(node, names, variables | fn.__globals__.keys())
    Rewrite(Context(names, fixed, is_to_run), node, Scope(node, names.inline), None, definition.class_name)
    return node, names, definition.class_name


@_with_room
def source_of(tree: Node) -> str:
    return ast.unparse(ast.fix_missing_locations(gast.gast_to_ast(tree)))


class Rewritten:
    """A function's rewritten tree. Making bytecode of it takes as long again, and waits until it is to run."""

    def __init__(self, fn: types.FunctionType, is_fixed: Callable[[object], bool]) -> None:
        self._tree = rewritten_tree(fn, is_fixed, is_to_run=True)
        self.runtime = self._tree[1].runtime
        """The free variable that must hold the runtime."""
        self.fixed = self._tree[1].fixed
        self._code: types.CodeType | None = None

    def code(self, original: types.CodeType) -> types.CodeType:
        with _compiling:
            if self._code is None:
                self._code = _bytecode(*self._tree, original)
                del self._tree
            return self._code


@_with_room
def _bytecode(node: Node, names: Names, class_name: str | None, original: types.CodeType) -> types.CodeType:
    tree = ast.fix_missing_locations(gast.gast_to_ast(node))
    module = bytecode.isolated(tree, class_name, [*original.co_freevars, names.runtime])
    code = bytecode.compile_isolated(module, original)
    return _renamed(code, code.co_qualname, original, names, original.co_name)


def _renamed(
    code: types.CodeType, prefix: str, original: types.CodeType, names: Names, owner: str
) -> types.CodeType:
    """Restore names for tracebacks: a block takes its function's, and the user's definitions get their own."""
    generated = names.generated
    is_thunk = code.co_name == "<lambda>" and not generated.isdisjoint(code.co_varnames[:1])
    is_block = code.co_name in generated or is_thunk
    path = code.co_qualname.removeprefix(prefix)
    path = re.sub(r"\.<locals>\.(\w+)", lambda part: "" if part[1] in generated else part[0], path)
    qualname = original.co_qualname + path if code.co_qualname.startswith(prefix) else code.co_qualname
    name = owner if is_block or code.co_qualname == prefix else code.co_name

    def constant(value: object) -> object:
        if isinstance(value, types.CodeType):
            return _renamed(value, prefix, original, names, name)
        # A class body holds its own qualified name as a constant.
        return (
            qualname if type(value) is str and value == code.co_qualname and ".<locals>." in value else value
        )

    constants = (*map(constant, code.co_consts), MARK)
    return code.replace(
        co_consts=constants,
        co_name=name,
        co_qualname=qualname + BLOCK * (is_block and code.co_name not in names.forms),
    )
