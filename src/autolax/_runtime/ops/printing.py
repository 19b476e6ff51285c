"""What compiled code does through a callback: `print`, and `raise` under an outer trace."""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from autolax import _runtime as rt
from autolax._errors import raise_at
from autolax._runtime.core.context import here
from autolax._runtime.heap import forms, outer_state
from autolax._runtime.ops import shown, text
from autolax._runtime.staging import failures
from autolax._runtime.values import exact, logic, values


class ForCallback(forms.Freezer):
    def source(self, data: Any) -> Any:
        return super().source(data.on_device() if isinstance(data, exact.Exact) else data)


def shipped(value: Any, freeze: ForCallback | None = None) -> tuple[forms.Form, list[Any]]:
    """A form of `value` that `text.on_host` can thaw, and the arrays that it needs."""
    freeze = freeze or ForCallback(lambda _: False)
    form = freeze(value)
    for part in forms.walk(form):
        if type(part) in (forms.Leaf, forms.Node):
            part.identity = None  # type: ignore[union-attr]
    return form, freeze.outputs


def _when_run(action: Callable[[Any], None], value: Any, where: logic.Flag, *, ordered: bool) -> None:
    form, arrays = shipped(value)
    options: Any = np.get_printoptions()  # The callback may run later, in another thread.

    def callback(active: Any, *outputs: Any) -> None:
        if active:
            with np.printoptions(**options):
                action(text.on_host(form, outputs))

    jax.debug.callback(
        callback, values.on_device(logic.both(logic.active_lanes(), where)), *arrays, ordered=ordered
    )


def _joined(sep: Any, end: Any, *args: Any) -> str:
    return (" " if sep is None else sep).join(map(str, args)) + ("\n" if end is None else end)


def print_(*args: Any, sep: Any = None, end: Any = None, file: Any = None, flush: bool = False) -> None:
    root = here.scope.root
    if not root.staging:
        return builtins.print(*args, sep=sep, end=end, file=file, flush=flush)
    line = text.deferred(_joined, sep, end, *map(shown.as_of_now, args))
    file = sys.stdout if file is None else file
    if file is None:
        return None
    stream = "stdout" if file is root.stdout else "stderr" if file is sys.stderr else None
    if stream is None and not outer_state.is_outer(file):
        # The function can read this file back, so the text has to be in it now.
        return rt.calls.call(file.write)(str(line))  # type: ignore[no-any-return]

    def emit(text: str) -> None:
        builtins.print(text, end="", file=getattr(sys, stream) if stream else file, flush=flush)

    for scope in here.scope.lineage():
        scope.root.prints += 1
    # JAX cannot order effects across devices.
    arrays = [
        array
        for scope in here.scope.lineage()
        for array, _ in scope.boxes.values()
        if isinstance(array, jax.Array)
    ]
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(array).sharding.mesh for array in arrays)]
    on_one_device = all(mesh.size <= 1 for mesh in meshes)
    return _when_run(emit, line, True, ordered=on_one_device)


def write(file: Any, text: Any) -> Any:
    """`sys.stdout.write(text)`."""
    print_(text, end="", file=file)
    return len(text) if type(text) is str else None


def _raise_first(sites: Sequence[Any], raised: Sequence[tuple[Any, BaseException]]) -> None:
    for (flag, error), site in zip(raised, sites, strict=True):
        if flag:
            raise_at(error, site)


def raise_when_run(raised: Sequence[failures.Raised]) -> None:
    """Under someone else's trace there is no boundary to raise at, so JAX reports the exception."""
    action = functools.partial(_raise_first, [site for _, _, site in raised])
    failed = logic.any_of(flag for flag, _, _ in raised)
    _when_run(action, [(flag, error) for flag, error, _ in raised], failed, ordered=False)
