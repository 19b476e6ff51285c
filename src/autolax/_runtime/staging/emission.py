"""Emit a traced and joined branch as a `cond`, a `switch` or a `select`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive

from autolax._lower import branch
from autolax._lower.types import filler
from autolax._runtime.core import width
from autolax._runtime.core.context import CallState, here
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap.abstraction import Keep
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging.joins import Join
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import values

_placeholders: Any = Primitive("autolax_placeholders")
_placeholders.multiple_results = True
_placeholders.def_abstract_eval(lambda *, types: types)
_placeholders.def_impl(lambda *, types: list(map(filler, types)))  # For `jax.ensure_compile_time_eval`.


class Omissions(CallState):
    count = 0
    """How many branches and loops have been replaced by `placeholders`."""


def emit(join: Join) -> str:
    """Replay each path as an arm of the branch, and fill the phis. Gives what it became, for `explain`."""
    join.finish()
    paths, conditions = join.paths, join.conditions
    assert conditions is not None
    data: Sequence[Any] = ()
    became = "select"
    has_effects = any(path.has_effects for path in paths)
    if join.phis and here.scope.is_inferring_types and not has_effects:
        data = placeholders([phi.type for phi in join.phis])
    elif join.phis or has_effects:

        def arm(n: int) -> list[Any]:
            outputs = paths[n].replay()
            return [phi.on_path(n, outputs) for phi in join.phis]

        arms = [functools.partial(arm, n) for n in range(len(paths))]
        flags = [values.on_device(flag) for flag in conditions[:-1]]
        if len(flags) == 1:
            index, arms = jnp.asarray(flags[0]), arms[::-1]
        else:
            index = jnp.argmax(jnp.array([*flags, True])).astype("int32")
        data, became = width.enclosed(lambda: branch.switch(index, arms, optimize=here.scope.root.optimize))
    join.fill(data)
    return became


@width.widened
def one_of(options: Sequence[tuple[Flag, Any]], name: str, *, as_one: bool = False) -> Any:
    """The join of values that already exist, each under its flag."""
    paths = [Path() for _ in options]
    join = Join(paths, HeapSnapshot(), [flag for flag, _ in options], as_one=as_one)
    result = join.join_paths([Keep(values.boxed(value)) for _, value in options], name)
    emit(join)
    return result


def placeholders(types: Sequence[ShapedArray]) -> list[Any]:
    """Arrays of these types, in place of the results of a branch or loop that need not be compiled.

    The first trace of a loop's body is a type-inference pass: it finds the types of the carry, and never runs.
    """
    Omissions.current().count += 1
    return list(_placeholders.bind(types=tuple(types)))
