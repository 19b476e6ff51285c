"""A trace that `to_lax` will write out. It names what paths meet in, and leaves out what only guards against errors."""

from __future__ import annotations

from dataclasses import dataclass

from autolax._runtime.core.context import CallState


class Transcription(CallState):
    is_inherited = True
    is_on = False

    def __init__(self) -> None:
        self.drops_errors = False
        self.capacities: set[int] = set()


@dataclass(frozen=True)
class Printed:
    """The action of a `print`, as a template for `jax.debug.print`."""

    template: str

    def __call__(self, *arrays: object) -> None:
        print(self.template.format(*arrays))


def is_on() -> bool:
    return Transcription.current().is_on
