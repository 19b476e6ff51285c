"""What may be wrapped around the iterable or the test of a loop: `autolax.loop`, or a progress bar."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from autolax._runtime.core.stand_in import Referrer
from autolax._runtime.ops.iterables import iterate


class Observer(Referrer):
    """Is told how a loop goes, as a progress bar is."""

    def after_iteration(self) -> None:
        raise NotImplementedError

    def after_loop(self) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Options:
    stage: bool | None = None
    unroll: int | None = None
    max_steps: int | None = None
    checkpoints: int | None = None
    observer: Any = None


NO_OPTIONS = Options()


@dataclass(frozen=True)
class Hinted(Referrer):
    """The iterable or test of a loop, with the choices that `autolax.loop` made for it."""

    value: Any
    options: Options

    def __iter__(self) -> Iterator[Any]:
        items, observer = iterate(self.value), self.options.observer
        return items if observer is None else _observed(items, observer)

    def __bool__(self) -> bool:
        return bool(self.value)

    def reaches(self) -> object:
        return self.value, self.options.observer


def _observed(items: Iterator[Any], observer: Observer) -> Iterator[Any]:
    for item in items:
        yield item
        observer.after_iteration()
    observer.after_loop()


def unhinted(value: object) -> tuple[Any, Options]:
    return (value.value, value.options) if isinstance(value, Hinted) else (value, NO_OPTIONS)
