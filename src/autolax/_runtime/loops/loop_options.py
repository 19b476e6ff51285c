"""What may be wrapped around the iterable or the test of a loop: `autolax.loop`, or a progress bar."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from autolax._runtime.core.stand_in import Referrer
from autolax._runtime.ops.iterables import iterate


@dataclass(frozen=True)
class Options:
    stage: bool | None = None
    unroll: int | None = None
    max_steps: int | None = None
    checkpoints: int | None = None


NO_OPTIONS = Options()


@dataclass(frozen=True)
class Hinted(Referrer):
    """The iterable or test of a loop, with the choices that `autolax.loop` made for it."""

    value: Any
    options: Options

    def __iter__(self) -> Iterator[Any]:
        return iterate(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def reaches(self) -> object:
        return self.value


def unhinted(value: object) -> tuple[Any, Options]:
    return (value.value, value.options) if isinstance(value, Hinted) else (value, NO_OPTIONS)
