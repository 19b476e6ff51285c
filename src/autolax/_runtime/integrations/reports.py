"""`logging` and `warnings`, which look at the frames that call them. Those are gone when the compiled code runs."""

from __future__ import annotations

import functools
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from autolax._errors import BLOCK, ConversionError, is_rewritten, user_frames
from autolax._libraries import Owner
from autolax._runtime.core.context import CallState, here, note
from autolax._runtime.core.nodes import Same
from autolax._runtime.heap import guards, outer_state
from autolax._runtime.heap.hooks import Integration
from autolax._runtime.staging import effects, lanes
from autolax._runtime.staging.splitting import operation

_LEVELS = {
    name: getattr(logging, name.upper()) for name in "debug info warn warning error critical fatal".split()
}
_LEVELS["exception"] = logging.ERROR
_QUESTIONS = ("isEnabledFor", "getEffectiveLevel", "hasHandlers")
_SETTINGS = ("setLevel", "basicConfig", "disable")
_LOGGERS = (logging.Logger, logging.LoggerAdapter)


class _Frame(NamedTuple):
    filename: str
    line: int
    function: str
    namespace: dict[str, Any]


def _calls(frames: Iterator[FrameType]) -> Iterator[_Frame]:
    """One for each call that the eager run would be in. A block is a part of the function that runs it."""
    is_in_block = False
    for frame in frames:
        if not is_in_block:
            yield _Frame(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, frame.f_globals)
        is_in_block = frame.f_code.co_qualname.endswith(BLOCK)


def _frame_at(stacklevel: int) -> Callable[[], _Frame]:
    """Gives the frame at this level, later. One beyond the converted code is the caller's, if that is waiting."""
    own = list(_calls(frame for frame in user_frames() if is_rewritten(frame.f_code)))

    def find() -> _Frame:
        frames = own if stacklevel <= len(own) else [*own, *_calls(user_frames())]
        return frames[min(max(stacklevel, 1), len(frames)) - 1]

    return find


class _Settings(CallState):
    is_inherited = True
    has_set_a_level = is_recording = False


class Logging(Integration):
    def callee(self, fn: Any, owner: Owner) -> Callable[..., Any] | None:
        logger, name = getattr(fn, "__self__", None), getattr(fn, "__name__", None)
        if owner is not Owner.REPORTING or not here.scope.root.staging or fn.__module__ != self.module:
            return None
        _Settings.current().has_set_a_level |= name in _SETTINGS
        if name in _QUESTIONS:
            return functools.partial(_ask, fn)
        if name in _LEVELS or name == "log":
            levels = [_LEVELS[name]] if name in _LEVELS else []
            options = {"exc_info": True} if name == "exception" else {}
            return functools.partial(
                _log, logger if isinstance(logger, _LOGGERS) else None, *levels, **options
            )
        return None


def _ask(method: Any, *args: Any) -> Any:
    if _Settings.current().has_set_a_level:
        raise ConversionError(
            "this asks for a logger's level after setting one", "Set it outside the function."
        )
    return guards.probe((Same(method.__self__), method.__name__, args), functools.partial(method, *args))


def _log(logger: Any, /, level: Any, msg: object, *args: Any, stacklevel: int = 1, **options: Any) -> None:
    is_known = logger is not None and type(level) is int and not _Settings.current().has_set_a_level
    if is_known and not _ask(logger.isEnabledFor, level):
        return
    if options.get("exc_info") is True:
        options["exc_info"] = sys.exception()
    note("host effect", "it logs whenever the compiled code gets here")
    effects.act(functools.partial(_emit, logger, _frame_at(stacklevel)), level, msg, args, options)


def _emit(logger: Any, frame: Callable[[], _Frame], level: int, msg: object, args: Any, options: Any) -> None:
    if logger is None and not logging.root.handlers:
        logging.basicConfig()
    logger = logger or logging.root
    if not logger.isEnabledFor(level):
        return
    while isinstance(logger, logging.LoggerAdapter):
        (msg, options), logger = logger.process(msg, options), logger.logger
    error, at = options.get("exc_info") or None, frame()
    error = (type(error), error, error.__traceback__) if isinstance(error, BaseException) else error
    place = logger.name, level, at.filename, at.line
    logger.handle(logger.makeRecord(*place, msg, args, error, at.function, options.get("extra")))


class Warnings(Integration):
    def callee(self, fn: Any, owner: Owner) -> Callable[..., Any] | None:
        if not here.scope.root.staging:
            return None
        if fn is warnings.catch_warnings:
            return _catch_warnings
        if owner is Owner.REPORTING and fn in (
            warnings.simplefilter,
            warnings.filterwarnings,
            warnings.resetwarnings,
        ):
            return functools.partial(_set_filter, fn)
        return _warn if fn is warnings.warn else None


def _catch_warnings(**options: Any) -> Any:
    _guard_filters()
    _Settings.current().is_recording |= bool(options.get("record"))
    return warnings.catch_warnings(**options)


def _guard_filters() -> None:
    guards.probe("filters", lambda: list(warnings.filters))


def _set_filter(function: Any, /, *args: Any, **kwargs: Any) -> None:
    """Filters are looked at while tracing, so they are set then. If that lasts, the next call is traced again."""
    _guard_filters()
    function(*args, **kwargs)


@operation(operands=None)
def _warn(message: Any, category: Any = None, stacklevel: int = 1, source: object = None) -> None:
    _guard_filters()
    category = type(message) if isinstance(message, Warning) else category or UserWarning
    frame = _frame_at(stacklevel)
    action = _action(effects.sample_of(message), category, frame())
    if action == "error":
        raise message if isinstance(message, Warning) else category(message)
    if action == "ignore":
        return
    if not _Settings.current().is_recording:
        note("host effect", "it warns whenever the compiled code gets here")
        return effects.act(functools.partial(_show, frame, category), message)
    if lanes.active_lanes() is not True or here.scope.depth or outer_state.is_traced(message):
        problem = "whether this warns depends on a traced value, and the function records its warnings"
        raise ConversionError(problem, "Record them outside the function, or return a flag.")
    _show(frame, category, message)


def _action(message: object, category: type, at: _Frame) -> str:
    """What the first filter that matches says to do. Python has no function that tells without doing it."""
    for action, text, kind, module, line in warnings.filters:
        pairs = (text, str(message)), (module, at.namespace.get("__name__", ""))
        matches = (x is None or (x == y if isinstance(x, str) else x.match(y)) for x, y in pairs)
        if issubclass(category, kind) and line in (0, at.line) and all(matches):
            return action
    return "default"


def _show(frame: Callable[[], _Frame], category: Any, message: Any) -> None:
    filename, line, _, namespace = frame()
    registry = namespace.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, filename, line, namespace.get("__name__", ""), registry)
