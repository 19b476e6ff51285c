"""The progress bars of tqdm and rich. Around a staged loop a bar would count the iterations of the trace."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from autolax._libraries import Owner, package_of
from autolax._runtime.calls import unconverted
from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap.hooks import Integration
from autolax._runtime.loops.loop_options import NO_OPTIONS, Hinted
from autolax._runtime.loops.sequences import Rows
from autolax._runtime.overloads import iterators


class ProgressBars(Integration):
    def callee(self, fn: object, owner: Owner) -> Callable[..., Any] | None:
        makes_a_bar = owner is Owner.REPORTING and getattr(fn, "__name__", "") in ("tqdm", "trange", "track")
        return functools.partial(_bar, fn) if makes_a_bar and not here.scope.root.is_plain else None

    def unwrap_iterable(self, iterable: Any) -> Any:
        if package_of(type(iterable).__module__) != "tqdm" or getattr(iterable, "iterable", None) is None:
            return iterable
        iterable.leave = False
        iterable.close()
        return iterable.iterable


def _bar(make: Any, /, *args: Any, **kwargs: Any) -> Any:
    if args:
        iterable = iterators.range_(*args) if make.__name__ == "trange" else args[0]
        if isinstance(iterable, (StandIn, Rows)):
            return Progress(iterable, NO_OPTIONS)
    return unconverted.reporting(make, *args, **kwargs)


class Progress(Hinted):
    """In place of a progress bar over something traced. It shows nothing."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *args, **kwargs: None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        return None
