"""Compile one definition outside its module, as Python compiled it inside."""

import __future__

import ast
import copy
import dis
import inspect
import sys
from collections.abc import Hashable, Iterable, Iterator
from types import CodeType
from typing import Any

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_KIND = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_AT: dict[str, Any] = {"lineno": 1, "col_offset": 0}


def fingerprint(value: object) -> Hashable:
    """A key that is equal for code objects or constants that do the same, whatever their file and lines."""
    if isinstance(value, CodeType):
        constants = value.co_consts
        if not value.co_flags & inspect.CO_OPTIMIZED:  # A class body holds its own qualified name.
            constants = tuple(each for each in constants if each != value.co_qualname)
        return (
            (value.co_code, value.co_exceptiontable, value.co_flags & _KIND, fingerprint(constants)),
            (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount),
            (value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars),
        )
    if isinstance(value, tuple | frozenset):
        return type(value)(map(fingerprint, value))
    # 1 == 1.0 == True and 0.0 == -0.0, yet each is a different program.
    return type(value), repr(value) if isinstance(value, float | complex | slice) else value


def imported_names(code: CodeType) -> set[str]:
    """Names to declare as imported, so that `code` compiles as it did inside its module.

    `name.f()` is compiled as a method call unless the module imports `name`. So any global can be
    declared, except those that the bytecode calls a method on.
    """
    method = dis.opmap["LOAD_METHOD" if sys.version_info < (3, 12) else "LOAD_ATTR"]
    load_global, extended = dis.opmap["LOAD_GLOBAL"], dis.EXTENDED_ARG
    names, excluded = set(), {"super"}
    for each in nested(code):
        excluded.update(each.co_varnames, each.co_cellvars, each.co_freevars)
        raw, high, receiver = each.co_code, 0, None
        for op, low in zip(raw[::2], raw[1::2], strict=True):
            if op == extended:
                high = (high | low) << 8
            elif op:  # Zero is an inline cache entry.
                if receiver and op == method and (low & 1 or sys.version_info < (3, 12)):
                    excluded.add(receiver)
                receiver, high = each.co_names[(high | low) >> 1] if op == load_global else None, 0
                if receiver:
                    names.add(receiver)
    return names - excluded


def recompile(
    node: FunctionNode, class_name: str | None, imports: set[str], like: CodeType
) -> CodeType | None:
    """The code of `node`, if it does just what `like` does. Its lines and columns may differ."""
    module = isolated(node, class_name, like.co_freevars)
    if imports:
        module.body.append(ast.Import([ast.alias(name, **_AT) for name in imports], **_AT))
    if any("@pytest_ar" in each.co_names for each in nested(like)):
        module = _rewrite_asserts(module)
    try:
        code = compile_isolated(module, like)
    except SyntaxError:
        return None
    return code if fingerprint(code) == fingerprint(like) else None


def isolated(node: FunctionNode, class_name: str | None, free: Iterable[str]) -> ast.Module:
    """`node` in wrappers that never run, and only give it its free variables and its private names."""
    bare = _bare(node)
    body = ast.Expr(bare, **_AT) if isinstance(bare, ast.Lambda) else bare
    # Mangling ignores the underscores, which keep the class's real name global.
    inner = _scope(f"class _____{class_name}: pass", body) if class_name else body
    return ast.Module([_scope(f"def _({', '.join(free)}): pass", inner)], [])


def compile_isolated(module: ast.Module, like: CodeType) -> CodeType:
    """The code of the function that `isolated` wrapped, compiled with the file name and flags of `like`."""
    flags = like.co_flags & __future__.annotations.compiler_flag
    optimize = 0 if like.co_filename.startswith("<frozen ") else -1  # Frozen modules ignore -O.
    code = compile(module, like.co_filename, "exec", flags, dont_inherit=True, optimize=optimize)
    return next(each for each in nested(code) if each.co_name in ("<def>", "<lambda>"))


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function and class inside it."""
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from nested(each)


def _scope(header: str, body: ast.stmt) -> ast.stmt:
    scope = ast.parse(header).body[0]
    vars(scope).update(body=[body])
    return scope


def _bare(node: FunctionNode) -> FunctionNode:
    """A copy without the parts that the enclosing scope evaluates, which may hold code of their own."""
    bare = copy.copy(node)
    bare.args = copy.deepcopy(node.args)
    bare.args.defaults, bare.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for parameter in ast.iter_child_nodes(bare.args):
        vars(parameter).update(annotation=None)
    # Under its own name, a recursive function would find itself in the wrapper and not in its globals.
    vars(bare).update(name="<def>", decorator_list=[], returns=None, type_params=[])
    return bare


def _rewrite_asserts(module: ast.Module) -> ast.Module:
    """Do to `module` what pytest did to the test module it came from."""
    rewrite = getattr(sys.modules.get("_pytest.assertion.rewrite"), "rewrite_asserts", None)
    if rewrite:
        module = copy.deepcopy(module)
        rewrite(module, b"")
    return module
