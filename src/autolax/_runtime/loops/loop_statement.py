"""One execution of a `for` or `while` statement, however it comes to be run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core.context import Signal
from autolax._runtime.core.stand_in import DEAD, Flag, Indexed, Referrer
from autolax._runtime.loops import loop_options
from autolax._runtime.staging import branches, jumps
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.jumps import Exit, JumpKind, Variables


class Peel(Signal):
    """The first iteration differs from the rest, and should run in Python."""


@dataclass(eq=False)
class Loop(Referrer):
    key: object
    """The same for each execution of the statement."""
    body: Any
    orelse: Block | None
    variables: Variables
    only_after: frozenset[str]
    """The variables that are read after the loop, and never by a later iteration."""
    options: loop_options.Options
    test: Any = None
    refusal: ConversionError | None = None
    """Why it could not be staged, in case it cannot be unrolled either."""
    is_endless: bool = False
    may_break: bool = False

    def reaches(self) -> object:
        return self.variables.blocks, self.test

    def iteration(self, *item: Any) -> Exit:
        return jumps.land(self.body(*item), JumpKind.CONTINUE)

    def iteration_of(self, source: Indexed, index: Any) -> Exit:
        return self.iteration(source.item(index))

    def after(self, exit: Exit, block: Callable[..., Exit], *args: Any) -> Exit:
        """Run `block(*args)` on the paths that are still in the loop."""
        return branches.then(exit, functools.partial(block, *args), variables=self.variables)

    def finish(self, exit: Exit) -> Exit:
        """The exit of the whole statement, once its `else` clause has run."""
        if self.orelse is None:
            return jumps.land(exit, JumpKind.BREAK)
        # A `break` in the `else` clause belongs to the loop outside.
        exit = self.after(jumps.redirected(exit, JumpKind.BREAK, JumpKind.ONWARD), self.orelse)
        return jumps.land(exit, JumpKind.ONWARD)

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
