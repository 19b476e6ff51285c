"""The progress bars of tqdm and rich. Each call makes its own on the host, and the compiled loop moves it on."""

from __future__ import annotations

import collections
import functools
import itertools
import types
from collections.abc import Callable, Iterator, Sized
from dataclasses import replace
from typing import Any

from autolax._errors import ConversionError, current_site
from autolax._libraries import Owner, package_of
from autolax._runtime.core import capacities, dispatch
from autolax._runtime.core.context import here, note
from autolax._runtime.heap.hooks import Integration
from autolax._runtime.loops import sequences
from autolax._runtime.loops.loop_options import Hinted, Observer, unhinted
from autolax._runtime.overloads import iterators
from autolax._runtime.staging import branches, effects
from autolax._runtime.staging.conditions import truth

_MOST_STEPS = 200
"""A bar is moved on about this often, since each time costs a callback."""
_METHODS = (
    "update close refresh reset write clear set_postfix set_postfix_str set_description set_description_str"
)


class ProgressBars(Integration):
    def callee(self, fn: object, owner: Owner) -> Callable[..., Any] | None:
        makes_a_bar = owner is Owner.REPORTING and getattr(fn, "__name__", "") in _MAKERS
        return functools.partial(_new_bar, fn) if makes_a_bar and here.scope.root.staging else None

    def unwrap_iterable(self, iterable: Any) -> Any:
        if package_of(type(iterable).__module__) != "tqdm" or getattr(iterable, "iterable", None) is None:
            return iterable
        return _Progress.around(iterable.iterable, _Bar(iterable), iterable.total)


_MAKERS = ("tqdm", "tqdm_notebook", "tqdm_asyncio", "trange", "track")


def _new_bar(make: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_range = make.__name__ == "trange"
    given = kwargs.pop("iterable", kwargs.pop("sequence", None))
    iterable, args = (iterators.range_(*args), ()) if is_range else (args[0] if args else given, args[1:])
    source = None if type(iterable) is sequences.Rows else sequences.indexed(unhinted(iterable)[0])
    length = source.length if source else len(iterable) if isinstance(iterable, Sized) else None
    room = capacities.of_the_call()
    bar = _Bar() if room is None else room.kept.setdefault((make, current_site()), _Bar())
    note("host effect", "the compiled code makes the bar and moves it on")
    effects.act(functools.partial(bar.open, make), length, *args, **kwargs)
    total = kwargs.get("total", length)
    return _Progress.around(
        iterable, bar, total if total is not None or not iterable else _length_of(iterable)
    )


def _length_of(iterable: object) -> Any:
    return iterable.source.length if type(iterable) is sequences.Rows else None


class _Bar:
    """The real bar of the call that is running. The methods run on the host."""

    def __init__(self, real: Any = None) -> None:
        self.real, self._count = real, 0

    def open(self, make: Any, length: int | None, /, *args: Any, **kwargs: Any) -> None:
        items = itertools.count() if length is None else range(length)
        self.real, self._count = make(length if make.__name__ == "trange" else items, *args, **kwargs), 0
        self._skip(1)

    def _skip(self, count: int) -> None:
        if isinstance(self.real, Iterator):  # rich gives a generator.
            collections.deque(itertools.islice(self.real, count), maxlen=0)

    def move_to(self, count: int, *, closes: bool = False) -> None:
        step, self._count = count - self._count, count
        self._skip(step) if isinstance(self.real, Iterator) else self.real.update(step)
        if closes:
            self.real.close()

    def forward(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        getattr(self.real, name)(*args, **kwargs)


class _Counter(Observer):
    def __init__(self, bar: _Bar, total: Any) -> None:
        self.bar, self.state = bar, types.SimpleNamespace(count=0)
        self.every = 1 if total is None else dispatch.call(int)(total) // _MOST_STEPS + 1

    def reaches(self) -> object:
        return self.state

    def after_iteration(self) -> None:
        self.state.count = count = self.state.count + 1
        move = functools.partial(effects.act, self.bar.move_to, count)
        branches.either_way(truth(count % self.every == 0), move, lambda: None, [])

    def after_loop(self) -> None:
        effects.act(self.bar.move_to, self.state.count, closes=True)


class _Progress(Hinted):
    """What converted code holds in place of a bar."""

    @classmethod
    def around(cls, iterable: object, bar: _Bar, total: Any) -> _Progress:
        iterable, options = unhinted(iterable)
        return cls(iterable, replace(options, observer=_Counter(bar, total)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in _METHODS.split():
            problem = f"`.{name}` of a progress bar is known only when the compiled code runs"
            raise ConversionError(problem, "Keep a counter of your own.")
        return functools.partial(effects.act, functools.partial(self.options.observer.bar.forward, name))

    def __enter__(self) -> _Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
