"""Where the runtime asks about libraries that keep state outside their arguments. `integrations/` has the answers."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from autolax._libraries import Owner
from autolax._runtime.core.context import Signal
from autolax._runtime.heap.snapshots import HeapSnapshot, Recording

_NOTHING = contextlib.nullcontext()


class Integration:
    """Each hook does nothing by default. It is asked only once the user has imported `module`."""

    def __init__(self, module: str) -> None:
        self.module = module

    def callee(self, fn: object, owner: Owner) -> Callable[..., Any] | None:
        """What to call in place of `fn`, which is not converted."""
        return None

    def extend_snapshot(self, heap: HeapSnapshot, roots: Sequence[object]) -> HeapSnapshot:
        """`heap`, which was made of `roots`, with the state that a block can change and does not name."""
        return heap

    def around_library_call(self, objects: Iterable[object]) -> AbstractContextManager[object]:
        """Entered while a JAX library runs. `objects` are those among its arguments."""
        return _NOTHING

    def around_trace(self, *arguments: object) -> AbstractContextManager[object]:
        """Entered during a trace that `jax.jit` will keep. It may raise `NeedsCallersTrace`."""
        return _NOTHING

    def needs_real_arrays(self, objects: Iterable[object]) -> bool:
        """Whether one of `objects` cannot hold a box."""
        return False

    def is_spent_by_use(self, obj: object) -> bool:
        """Whether a call of the library uses `obj` up, so that it has to be handed a copy."""
        return False

    def is_compared_by_value(self, obj: object) -> bool:
        """Whether no program can tell `obj` from an object that equals it."""
        return False

    def unwrap_iterable(self, iterable: object) -> Any:
        """What a `for` loop should run over in place of `iterable`."""
        return iterable


class NeedsCallersTrace(Signal):
    """A function uses a library's state that belongs to its caller's trace, so it cannot be compiled by itself."""


INTEGRATIONS: list[Integration] = []


def active() -> list[Integration]:
    return [each for each in INTEGRATIONS if each.module in sys.modules]


def snapshot_for(*roots: object) -> HeapSnapshot:
    """A heap snapshot for a staged block."""
    heap = HeapSnapshot(*roots, *Recording.current().shared)
    for integration in active():
        heap = integration.extend_snapshot(heap, roots)
    return heap


def all_entered(
    hook: Callable[[Integration], AbstractContextManager[object]],
) -> AbstractContextManager[object]:
    managers = [each for each in map(hook, active()) if each is not _NOTHING]
    return _nested(managers) if managers else _NOTHING


@contextmanager
def _nested(managers: Iterable[AbstractContextManager[object]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for each in managers:
            stack.enter_context(each)
        yield
