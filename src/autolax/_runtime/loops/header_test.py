"""The test of a `while`, as a function of what the loop carries.

An iteration ends with the test, which ties it to the work of that iteration. Made once more at the start, it tells
the optimiser what holds there, and can be the loop's own condition.
"""

from __future__ import annotations

import builtins
import types
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from autolax._runtime.core import callables, nodes
from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.loops.loop_statement import Loop
from autolax._runtime.staging import jumps
from autolax._runtime.values import values

_PURE_MODULES = ("jax.numpy", "numpy", "math")
_PURE_BUILTINS = (abs, all, any, bool, float, int, len, max, min, round, sum)
#: What `:=` is rewritten to, and the ways in which NumPy changes an array or a generator.
_WRITES = frozenset("assign copyto fill out partition place put putmask random sort".split())


class HeaderTest(NamedTuple):
    flag: Flag = True
    fixed: Collection[int] = ()
    """The ids of the cells that it read and that are not carried. It is void if the iteration changes one."""


def evaluate(loop: Loop, carried: Iterable[Any]) -> HeaderTest:
    """The test at the start of an iteration, if nothing else can end the loop and it can be repeated unnoticed."""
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
    return HeaderTest(loop.evaluate_test(), {cell for cell, value in cells.items() if id(value) not in ids})


def _is_inert(obj: Any) -> bool:
    if isinstance(obj, types.ModuleType):
        return obj.__name__ in _PURE_MODULES or obj.__name__.startswith("autolax.")
    is_data = values.is_numeric(obj) or values.is_array(obj)
    return is_data or any(obj is pure for pure in _PURE_BUILTINS)
