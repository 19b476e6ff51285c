"""`print`, and writes to the standard streams, on the path that is taken."""

from __future__ import annotations

import builtins
import operator
import sys
from typing import Any

from autolax._lower import callback
from autolax._runtime.core import dispatch, transcription
from autolax._runtime.core.context import here
from autolax._runtime.heap import lifetimes
from autolax._runtime.ops import text
from autolax._runtime.staging import effects, lanes
from autolax._runtime.staging.effects import Effects
from autolax._runtime.values import values


def _joined(sep: Any, end: Any, *args: Any) -> str:
    return (" " if sep is None else sep).join(map(str, args)) + ("\n" if end is None else end)


def print_(*args: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False) -> Any:
    if not here.scope.root.staging:
        return builtins.print(*args, sep=sep, end=end, file=file, flush=flush)
    line = text.deferred(_joined, sep, end, *map(text.as_of_now, args))
    file = sys.stdout if file is None else file
    if file is None:
        return None
    stream = "stdout" if file is here.scope.root.stdout else "stderr" if file is sys.stderr else None
    if stream is None and not lifetimes.outlives_the_call(file):
        # The function can read this file back, so the text has to be in it now.
        return dispatch.call(file.write)(str(line))

    if transcription.is_on() and stream == "stdout" and end is None:
        arrays: list[Any] = []
        action = transcription.Printed(
            (" " if sep is None else _escaped(sep)).join(_template(x, arrays) for x in args)
        )
        return callback.callback(action, values.on_device(lanes.active_lanes()), arrays, ordered=True)

    def emit(text: str) -> None:
        builtins.print(text, end="", file=getattr(sys, stream) if stream else file, flush=flush)

    Effects.of(here.scope.outermost).has_changed_the_world |= stream is None
    return effects.act(emit, line)


def write(file: Any, text: Any) -> Any:
    """`sys.stdout.write(text)`."""
    print_(text, end="", file=file)
    return len(text) if type(text) is str else None


def _escaped(x: object) -> str:
    return str(x).replace("{", "{{").replace("}", "}}")


def _template(x: Any, arrays: list[Any], spec: str = "") -> str:
    """A format string for `x`. What is traced in it is added to `arrays`."""
    if type(x) is text.Text and x.render in (text.concatenate, operator.add):
        return "".join(_template(part, arrays) for part in x.args)
    if (
        type(x) is text.Text
        and x.render is text.formatted
        and x.args[1] in ("", "s")
        and type(x.args[2]) is str
    ):
        return _template(x.args[0], arrays, x.args[2])
    if values.is_dynamic(x := values.boxed(x)) and values.is_numeric(x):
        arrays.append(values.as_jax(x))
        return f"{{:{spec}}}" if spec else "{}"
    return _escaped(text.deferred(format, x, spec))
