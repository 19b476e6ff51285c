"""Find the function that `file.py:name` or `module:name` stands for."""

from __future__ import annotations

import contextlib
import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from autolax._api import function_inside
from autolax._errors import ConversionError


class UsageError(Exception):
    """A mistake in the command, told in one line."""


def find(target: str, *, to_call: bool) -> Any:
    """With `to_call`, a method comes back bound to a new instance of its class."""
    place, _, name = target.rpartition(":")
    if not place or not name:
        raise UsageError(f"expected file.py:function or module:function, not {target!r}")
    owner: object = None
    found: Any = _import(place)
    for part in name.split("."):
        if not hasattr(found, part):
            close = difflib.get_close_matches(part, dir(found), 1)
            raise UsageError(f"{place} has no {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        owner, found = found, getattr(found, part)
    if isinstance(found, type):
        raise UsageError(f"{name} is a class; name one of its methods, as in {target}.__call__")
    try:
        function_inside(found)
    except ConversionError:
        raise UsageError(
            f"{name} is not a function written in Python: its type is {type(found).__name__}"
        ) from None
    if to_call and isinstance(found, property):
        raise UsageError(f"{name} is a property; name a function that reads it")
    if to_call and isinstance(owner, type):
        if not isinstance(inspect.getattr_static(owner, part), (staticmethod, classmethod)):
            return getattr(_instance(owner, part), part)
    return found


def _instance(cls: type, method: str) -> object:
    try:
        inspect.signature(cls).bind()
    except TypeError:
        raise UsageError(
            f"{cls.__name__}() needs arguments; make an instance in the file, and name instance.{method}"
        ) from None
    return cls()


def _import(place: str) -> ModuleType:
    is_path = place.endswith(".py") or Path(place).is_file() or Path(place).name != place
    try:
        with contextlib.redirect_stdout(sys.stderr):  # What it prints is no part of the JSON or the source.
            return _from_file(Path(place)) if is_path else _from_module(place)
    except SystemExit:
        raise UsageError(
            f'{place} exits when it is imported; put its work under `if __name__ == "__main__":`'
        ) from None


def _from_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"there is no file or module {name!r}")
    sys.path.insert(0, str(Path.cwd()))  # As `python -m` does.
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports failed.
        raise UsageError(f"there is no file or module {name!r}") from None


def _from_file(given: Path) -> ModuleType:
    """Import a file under its dotted name, so that it can import its neighbours as it usually does."""
    if not given.is_file():
        raise UsageError(f"there is no file {str(given)!r}")
    path = given.resolve()
    root, parts = path.parent, [] if path.stem == "__init__" else [path.stem.replace(".", "_")]
    while (root / "__init__.py").exists():
        root, parts = root.parent, [root.name, *parts]
    sys.path.insert(0, str(root))
    name = ".".join(parts)
    if len(parts) == 1 and (name in sys.modules or name in sys.stdlib_module_names):
        name += "_file"  # A `random.py` must not take the real one's place.
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    try:
        code = loader.source_to_code(path.read_bytes(), str(path))
    except (SyntaxError, ValueError, OSError) as error:
        raise UsageError(f"{given} cannot be read as Python: {error}") from None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    exec(code, vars(module))
    return module
