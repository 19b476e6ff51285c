"""Find the syntax tree of a running function.

A definition is accepted only if compiling it again gives the running bytecode. So a file that was edited
since it was imported, or another lambda on the same line, is never mistaken for it.
"""

import ast
import contextlib
import functools
import linecache
import os
import re
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any

from autolax._compiler.bytecode import FunctionNode, imported_names, recompile


class NoSource(Exception):
    """No text compiles to the running code. `edited` says that its file exists but has changed."""

    def __init__(self, reason: str, fix: str, edited: bool = False) -> None:
        super().__init__(reason, fix, edited)
        self.reason, self.fix, self.edited = reason, fix, edited

    def __str__(self) -> str:
        return f"{self.reason}. {self.fix}"


@dataclass(frozen=True)
class Definition:
    node: FunctionNode  # May be shared with other callers: do not mutate it.
    qualname: str

    @property
    def first_line(self) -> int:
        """That of its first decorator, if it has one."""
        return min(part.lineno for part in (self.node, *getattr(self.node, "decorator_list", ())))

    @property
    def class_name(self) -> str | None:
        """The innermost enclosing class, which mangles private names."""
        # In `A.f.<locals>.g`, the classes are the enclosing names that `<locals>` does not follow.
        classes: list[str] = re.findall(r"([^.<>]+)\.(?!<locals>)", self.qualname)
        return classes[-1] if classes else None


# `catch_warnings` swaps global state, so two threads must not be inside it at once.
_lock = threading.RLock()


def find_definition(code: CodeType, module_globals: dict[str, Any]) -> Definition:
    """The definition that `code` was compiled from, with its true lines and columns."""
    texts = []
    with _lock, warnings.catch_warnings():
        # The user saw any warning about this text when Python first compiled it.
        warnings.simplefilter("ignore", SyntaxWarning)
        warnings.simplefilter("ignore", DeprecationWarning)
        for lines in filter(None, _texts(code, module_globals)):
            if found := _in_place(code, lines):
                _publish(code.co_filename, lines)
                return found
            texts.append(lines)
        for lines in reversed(texts):  # The last was read just now, so its line numbers are the true ones.
            if found := _anywhere(code, lines):
                _publish(code.co_filename, lines)
                return found
    name, filename = code.co_qualname, code.co_filename
    if texts and not filename.startswith("<"):
        raise NoSource(
            f"`{name}` no longer matches its source: {filename} has been edited since it was imported, "
            "or an import hook rewrote it",
            "Reload the module or restart Python.",
            edited=True,
        )
    if filename in ("<timed exec>", "<timed eval>", "<magic-timeit>"):
        raise NoSource(
            f"the source of `{name}` is not available: IPython keeps none under `%time` and `%timeit`",
            "Define it in another cell, and time only the call.",
        )
    why = (
        "it was made by `exec` or `eval`, or typed at a prompt that keeps no source"
        if filename.startswith("<")
        else f"{filename} cannot be read"
    )
    raise NoSource(
        f"the source of `{name}` is not available: {why}",
        "Define it in a .py file, a notebook, IPython or the REPL of Python 3.13 or later.",
    )


def _publish(filename: str, lines: list[str]) -> None:
    """Errors and `explain` quote from linecache, so correct it where it has other text than `lines`."""
    entry = linecache.cache.get(filename, ())
    if filename.startswith("<") or any(part is lines for part in entry):
        return
    if os.path.isfile(filename):
        linecache.checkcache(filename)
    else:  # Such as a member of a zip.
        linecache.cache[filename] = (0, None, lines, filename)


def _texts(code: CodeType, module_globals: dict[str, Any]) -> Iterator[list[str]]:
    """Every text that may hold `code`, cheapest first."""
    filename = code.co_filename
    unreadable = contextlib.suppress(OSError, ValueError, SyntaxError, ImportError)
    with unreadable:
        yield linecache.getlines(filename, module_globals)  # Files, notebook cells and doctests.
    if filename.startswith("<") and not filename.startswith("<frozen "):
        # Since 3.13 the REPL and `python -c` file their text under the code object.
        yield getattr(linecache, "_getlines_from_code", lambda code: [])(code)
        return
    # linecache may predate a reload, and it decodes zipped modules without regard to a coding line.
    read = getattr(module_globals.get("__loader__"), "get_data", lambda path: Path(path).read_bytes())
    for path in dict.fromkeys([filename, module_globals.get("__file__") or filename]):
        with unreadable:
            yield [line + "\n" for line in decode_source(read(path)).split("\n")]


def _in_place(code: CodeType, lines: list[str]) -> Definition | None:
    """Parse only the lines where `code` says it is, so that the size of the file costs nothing."""
    start = code.co_firstlineno - 1
    if code.co_name == "<lambda>" or not 0 <= start < len(lines):
        return None
    indent = lines[start][: -len(lines[start].lstrip(" \t"))]
    # Dead code leaves no positions, so the body may go on after the last of them.
    end = max((line for _, line, _, _ in code.co_positions() if line), default=start + 1)
    while end < len(lines) and (
        lines[end].startswith((indent + " ", indent + "\t")) or lines[end].lstrip()[:1] in ("", "#")
    ):
        end += 1
    # Dedenting would shift columns and change multi-line strings.
    padding = "\n" * (start - 1) + "if 1:\n" if indent else "\n" * start
    try:
        block = ast.parse(padding + "".join(lines[start:end])).body
    except (SyntaxError, ValueError):
        return None
    if block and isinstance(block[0], ast.If):
        block = block[0].body
    node = block[0] if block else None
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name != code.co_name:
        return None
    found = Definition(node, code.co_qualname)
    if found.first_line != code.co_firstlineno:
        return None  # Another text may have it in its true place.
    return found if recompile(node, found.class_name, imported_names(code), like=code) else None


def _anywhere(code: CodeType, lines: list[str]) -> Definition | None:
    """Try every definition of that name, nearest first: this finds lambdas and functions that moved."""
    definitions, imports = index("".join(lines))
    named = [found for found in definitions if found.qualname.rpartition(".")[2] == code.co_name]
    match = None
    for found in sorted(named, key=lambda found: abs(found.node.lineno - code.co_firstlineno)):
        if match and found.node.lineno != match.node.lineno:
            break
        for imported in (imported_names(code), imports):
            if again := recompile(found.node, found.class_name, imported, like=code):
                if list(again.co_positions()) == list(code.co_positions()):
                    return found  # And not an equal lambda on the same line.
                match = match or found
                break
    return match


@functools.lru_cache(maxsize=16)
def index(text: str) -> tuple[list[Definition], set[str]]:
    """The functions and lambdas in `text`, outer ones first, and the names that it imports at module level."""
    definitions, imports = [], set()
    try:
        pending: list[tuple[ast.AST, str]] = [(ast.parse(text), "")]
    except (SyntaxError, ValueError):
        pending = []
    while pending:
        node, prefix = pending.pop()
        if isinstance(node, ast.alias) and not prefix:
            imports.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, FunctionNode):
            definitions.append(Definition(node, prefix + getattr(node, "name", "<lambda>")))
            prefix = f"{definitions[-1].qualname}.<locals>."
        for child in ast.iter_child_nodes(node):
            owner = f"{node.name}." if isinstance(node, ast.ClassDef) and child in node.body else ""
            pending.append((child, prefix + owner))
    return definitions, imports - {"*"}
