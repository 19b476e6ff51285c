"""`print`, and writes to the standard streams, on the path that is taken."""

from __future__ import annotations

import builtins
import sys
from typing import Any

from autolax._runtime.core import dispatch
from autolax._runtime.core.context import here
from autolax._runtime.heap import lifetimes
from autolax._runtime.ops import text
from autolax._runtime.staging import effects
from autolax._runtime.staging.effects import Effects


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

    def emit(text: str) -> None:
        builtins.print(text, end="", file=getattr(sys, stream) if stream else file, flush=flush)

    Effects.of(here.scope.outermost).has_changed_the_world |= stream is None
    return effects.act(emit, line)


def write(file: Any, text: Any) -> Any:
    """`sys.stdout.write(text)`."""
    print_(text, end="", file=file)
    return len(text) if type(text) is str else None
