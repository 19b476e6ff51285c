"""`ConversionError`, and where in the user's code something happened."""

from __future__ import annotations

import dis
import functools
import itertools
import linecache
import os
import re
import sys
import textwrap
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn, TypeVar

from autolax._libraries import Owner, is_standard, owner_of, package_of

BLOCK = ".<block>"
"""Ends the qualified name of each generated block."""
MARK = "rewritten by autolax"
"""The last constant of every rewritten code object."""
_E = TypeVar("_E", bound=BaseException)


class Site(NamedTuple):
    filename: str
    line: int
    function: str
    caller: Site | None = None
    """For an exception, the converted code that it passes through on its way out."""


class ConversionError(Exception):
    """autolax cannot compile this code so that it means what it means in Python.

    The message names the line, the variable and what to write instead.
    """

    __module__ = "autolax"

    def __init_subclass__(cls) -> None:
        # Subclasses are the runtime's own, and read as this class in a traceback.
        cls.__module__, cls.__qualname__, cls.__name__ = "autolax", "ConversionError", "ConversionError"

    def __reduce__(self) -> tuple[Any, ...]:
        return ConversionError, self.args

    def __init__(self, problem: str, fix: str = "", site: Site | None = None) -> None:
        super().__init__(problem, fix, site or current_site())
        self._problem, self._fix, self._site = self.args

    def __str__(self) -> str:
        lines = [self._problem]
        if site := self._site:
            lines += [
                f'  File "{site.filename}", line {site.line}, in {site.function}',
                f"    {code_at(site)}",
            ]
        # Code in backticks stays on one line.
        fix = re.sub("`.*?`", lambda code: code[0].replace(" ", "\0"), self._fix)
        wrapped = textwrap.wrap(fix, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        lines += [line.replace("\0", " ") for line in wrapped]
        return "\n".join(line for line in lines if line.strip())


def source_lines(filename: str) -> list[str]:
    """The lines of a file, a notebook cell or an entry at the prompt."""
    # Recent prompts keep their text apart, under the file name, name and line of each function.
    typed = getattr(linecache, "_interactive_cache", {}).items()
    return linecache.getlines(filename) or next((entry[2] for key, entry in typed if key[0] == filename), [])


def code_at(site: Site | None) -> str:
    return "".join(source_lines(site.filename)[site.line - 1 : site.line]).strip() if site else ""


def is_rewritten(code: types.CodeType) -> bool:
    return code.co_consts[-1:] == (MARK,)


def _is_users(frame: types.FrameType) -> bool:
    code, is_users = frame.f_code, owner_of(frame.f_globals.get("__name__")) is Owner.USER
    return (is_users and code.co_filename != "<string>") or is_rewritten(code)


def user_frames() -> Iterator[types.FrameType]:
    """The user's frames on the stack, innermost first."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        if _is_users(frame):
            yield frame
        frame = frame.f_back


def variable_holding(is_it: Callable[[Any], bool]) -> str | None:
    """The name of a variable of the running converted code whose value passes the test."""
    frames = itertools.takewhile(lambda frame: is_rewritten(frame.f_code), user_frames())
    return next((name for frame in frames for name, value in frame.f_locals.items() if is_it(value)), None)


def is_expression(name: str) -> bool:
    """Whether `name` is code that reaches a value, and not a description such as "an object"."""
    return bool(re.match(r"\w+($|[.[])", name))


def quoted(name: str) -> str:
    return f"`{name}`" if is_expression(name) else name


def _is_a_helper(module: str | None) -> bool:
    return is_standard(module) or package_of(module) == "autolax"


def current_site() -> Site | None:
    """The user's line. The standard library counts only if the user has converted a function of it."""
    frames = user_frames()
    frame = first = next(frames, None)
    is_converted_here = frame is not None and is_rewritten(frame.f_code)
    while frame is not None and _is_a_helper(frame.f_globals.get("__name__")):
        frame = next(frames, None)
    if is_converted_here and (frame is None or not is_rewritten(frame.f_code)):
        frame = first
    return frame and Site(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def site_of_code(code: types.CodeType) -> Site:
    """Where a function's `def` is, past its decorators."""
    lines = source_lines(code.co_filename)[code.co_firstlineno - 1 : code.co_firstlineno + 20]
    is_decorated = bool(lines) and lines[0].lstrip().startswith("@")
    skipped = next((n for n, line in enumerate(lines) if is_decorated and line.split()[:1] == ["def"]), 0)
    return Site(code.co_filename, code.co_firstlineno + skipped, code.co_name)


def _entries(error: BaseException) -> list[types.TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def site_of_error(error: BaseException) -> Site | None:
    for entry in reversed(_entries(error)):
        if _is_users(entry.tb_frame):
            return Site(entry.tb_frame.f_code.co_filename, entry.tb_lineno, entry.tb_frame.f_code.co_name)
    return current_site()


def trail_of(error: BaseException) -> Site | None:
    """Where `error` was raised, and from where that was called, up to the outermost converted function."""
    entries = _entries(error)
    if entries and "replayed" in (replay := entries[-1].tb_frame.f_globals):
        return replay["replayed"]  # type: ignore[no-any-return]
    running = itertools.takewhile(lambda frame: is_rewritten(frame.f_code), user_frames())
    places = [(frame, frame.f_lineno) for frame in running][::-1]
    places += [(entry.tb_frame, entry.tb_lineno) for entry in entries if _is_users(entry.tb_frame)]
    site = None
    for frame, line in places:
        # A block is a part of the function that runs it.
        caller = site.caller if site and frame.f_code.co_qualname.endswith(BLOCK) else site
        site = Site(frame.f_code.co_filename, line, frame.f_code.co_name, caller)
    return site or current_site()


def raised_by_user(error: BaseException) -> bool:
    """Whether `error` comes from a `raise` statement of the user's, or from one that was replayed."""
    entries = _entries(error)
    if not entries or not _is_users(entries[-1].tb_frame):
        return False
    return dis.opname[entries[-1].tb_frame.f_code.co_code[entries[-1].tb_lasti]] == "RAISE_VARARGS"


def passed_through_user(error: BaseException) -> bool:
    """Whether `error` has come out of the user's code, such as a function that a library called back."""
    return any(_is_users(entry.tb_frame) for entry in _entries(error))


def without_our_frames(error: _E) -> _E:
    """`error` with the traceback that the undecorated function would give: one frame for each call."""
    if os.environ.get("AUTOLAX_FULL_TRACEBACK", "0") not in ("", "0"):
        return error
    kept: types.TracebackType | None = None
    inside_block = past_the_origin = False
    for entry in reversed(_entries(error)):
        frame = entry.tb_frame
        package = package_of(frame.f_globals.get("__name__"))
        # JAX's frames are of interest only where the exception began.
        past_the_origin |= package == "autolax" or _is_users(frame)
        if package == "autolax" or (past_the_origin and package in ("jax", "contextlib")):
            continue
        if not inside_block:
            kept = types.TracebackType(kept, frame, entry.tb_lasti, entry.tb_lineno)
        inside_block = frame.f_code.co_qualname.endswith(BLOCK)
    # JAX adds this cause, or this note, when it filters a traceback. It exports neither the class nor the text.
    if error.__cause__ is not None and type(error.__cause__).__name__ == "UnfilteredStackTrace":
        error.__cause__ = error.__cause__.__cause__
    if hasattr(error, "__notes__"):
        error.__notes__ = [note for note in error.__notes__ if "JAX has removed its internal" not in note]
    return error.with_traceback(kept)


def _raises(error: BaseException) -> Iterator[None]:
    raise error
    yield  # A generator has a frame before it runs.


_RAISE_AT = next(x.offset for x in dis.get_instructions(_raises) if x.opname == "RAISE_VARARGS")


@functools.lru_cache(maxsize=1024)
def _suspended_at(place: Site, site: Site) -> tuple[types.FrameType, object]:
    """A frame that passes for that of `place`, and its generator. It never runs, so a profiler sees no call there."""
    code = _raises.__code__.replace(
        co_filename=place.filename,
        co_firstlineno=place.line,
        co_name=place.function,
        co_qualname=place.function,
        # Entries of a line table that say "this line, no columns" for eight instructions each.
        co_linetable=b"\xef\x00" * len(_raises.__code__.co_code),
    )
    generator = types.FunctionType(code, {"replayed": site})(None)
    return generator.gi_frame, generator


def raise_at(error: BaseException, site: Site | None) -> NoReturn:
    """Raise `error` from frames at `site` and its callers, whose own frames ended when tracing did."""
    entries, place = None, site
    while place is not None:
        entries = types.TracebackType(entries, _suspended_at(place, site)[0], _RAISE_AT, place.line)
        place = place.caller
    raise error.with_traceback(entries)
