"""One execution of a `for` or `while` statement, however it comes to be run."""

from __future__ import annotations

import builtins
import functools
import types
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from autolax._errors import ConversionError
from autolax._runtime.core import callables, nodes
from autolax._runtime.core.context import Signal, here
from autolax._runtime.core.stand_in import DEAD, Flag, Indexed, Referrer
from autolax._runtime.loops import loop_options
from autolax._runtime.loops.resized_arrays import Shapes
from autolax._runtime.staging import branches, failures, jumps
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.jumps import Exit, JumpKind, Variables
from autolax._runtime.values import values

_PURE_MODULES = ("jax.numpy", "numpy", "math")
_PURE_BUILTINS = (abs, all, any, bool, float, int, len, max, min, round, sum)
# What `:=` is rewritten to, and the ways in which NumPy changes an array or a generator.
_WRITES = frozenset("assign copyto fill out partition place put putmask random sort".split())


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
    moves: int = 0
    """The count of `Moves` when staging began."""
    peeled: int = 0
    """How many iterations of a `for` have run in Python, ahead of those that are to be staged."""
    shapes: Shapes = field(default_factory=Shapes)

    def reaches(self) -> object:
        return self.variables.blocks, self.test, self.options.observer

    def iteration(self, *item: Any) -> Exit:
        exit, observer = jumps.land(self.body(*item), JumpKind.CONTINUE), self.options.observer
        return exit if observer is None else self.after(exit, observer.after_iteration)

    def iteration_of(self, source: Indexed, index: Any) -> Exit:
        exit = self.iteration(source.item(index))
        return self.after(exit, source.check) if source.check else exit

    def after(self, exit: Exit, block: Callable[..., Exit], *args: Any) -> Exit:
        """Run `block(*args)` on the paths that are still in the loop."""
        return branches.then(exit, functools.partial(block, *args), variables=self.variables)

    def finish(self, exit: Exit) -> Exit:
        """The exit of the whole statement, once its `else` clause has run."""
        if self.options.observer is not None:
            self.options.observer.after_loop()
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


class HeaderTest(NamedTuple):
    """The test of a `while`, as a function of what the loop carries."""

    flag: Flag = True
    fixed: Collection[int] = ()
    """The ids of the cells that it read and that are not carried. It is void if the iteration changes one."""


def header_test_of(loop: Loop, carried: Iterable[Any]) -> HeaderTest:
    """Evaluate the test of a `while` again at the start of an iteration, if that cannot be noticed.

    An iteration ends with the test, which ties it to that iteration's work. At the start it depends on the carry
    alone, so it tells the optimiser what holds there, and can be the loop's own condition if nothing else ends it.
    """
    root, code = here.scope.root, loop.test.__code__
    if here.scope.infers_types or not root.optimize or root.notes is not None or loop.options.max_steps:
        return HeaderTest()
    if jumps.can_leave(loop.body.__code__) or not loop.only_after.isdisjoint(code.co_freevars):
        return HeaderTest()
    cells = {id(cell): nodes.contents(cell) for cell in loop.test.__closure__ or ()}
    codes, namespace = list(callables.nested_codes(code)), vars(builtins) | loop.test.__globals__
    names = {name for each in codes for name in each.co_names}
    keywords = {x for each in codes for const in each.co_consts if type(const) is tuple for x in const}
    read = [*cells.values(), *(namespace[name] for name in names if name in namespace)]
    if not _WRITES.isdisjoint(names | keywords) or not all(map(_is_inert, read)):
        return HeaderTest()
    ids = set(map(id, carried))
    with failures.ruled_out():  # It has just been evaluated on the same values.
        flag = loop.evaluate_test()
    return HeaderTest(flag, {cell for cell, value in cells.items() if id(value) not in ids})


def _is_inert(obj: object) -> bool:
    if isinstance(obj, types.ModuleType):
        return obj.__name__ in _PURE_MODULES or obj.__name__.startswith("autolax.")
    is_data = values.is_numeric(obj) or values.is_array(obj)
    return is_data or any(obj is pure for pure in _PURE_BUILTINS)
