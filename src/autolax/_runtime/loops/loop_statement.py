"""One execution of a `for` or `while` statement, however it comes to be run."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core.context import Signal
from autolax._runtime.core.stand_in import DEAD, Flag, Indexed, Referrer
from autolax._runtime.loops import loop_options
from autolax._runtime.staging import branches, jumps
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.jumps import Exit, JumpKind, Variables


class Peel(Signal):
    """The first iteration differs from the rest, and should run in Python."""


@dataclass(eq=False)
class Loop(Referrer):
    body: Any
    variables: Variables
    only_after: frozenset[str]
    """The variables that are read after the loop, and never by a later iteration."""
    options: loop_options.Options
    has_else: bool
    test: Any = None
    refusal: ConversionError | None = None
    """Why it could not be staged, in case it cannot be unrolled either."""
    is_endless: bool = False
    may_break: bool = False
    key: object = None
    """The same for each execution of the statement."""

    def reaches(self) -> object:
        return self.variables.blocks, self.test

    def iteration(self, *item: Any) -> Exit:
        return jumps.land(self.body(*item), JumpKind.CONTINUE)

    def iteration_of(self, source: Indexed, index: Any) -> Exit:
        return self.iteration(source.item(index))

    def after(self, exit: Exit, block: Callable[[], Exit]) -> Exit:
        return branches.then(exit, block, variables=self.variables)

    def evaluate_test(self) -> Flag:
        return truth(loop_options.unhinted(self.test())[0])

    def test_after(self, exit: Exit) -> tuple[Exit, Flag]:
        """Evaluate the test on the paths that are still running. The flag means nothing on the others."""
        more: Any = DEAD

        def evaluate() -> None:
            nonlocal more
            more = self.evaluate_test()

        exit = self.after(exit, evaluate)
        return exit, False if more is DEAD else more
