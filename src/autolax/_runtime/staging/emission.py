"""Hand the merged paths of a branch to `lax`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from autolax._errors import Site
from autolax._lower import branch
from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap import forms
from autolax._runtime.heap.forms import Keep
from autolax._runtime.heap.journal import Journal
from autolax._runtime.staging import drafts, merge
from autolax._runtime.staging.entries import Entry
from autolax._runtime.staging.merge import Merger
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import values


def emit(merger: merge.Merger) -> str:
    """Run the paths of a branch under its conditions, and say what it became."""
    merger.finish()
    paths, conditions = merger.paths, merger.conditions
    assert conditions is not None
    data: Sequence[Any] = ()
    became = "select"
    has_effects = any(path.jaxpr is not None and path.jaxpr.effects for path in paths)
    if merger.columns and here.scope.drafts and not has_effects:
        data = drafts.results([column.type for column in merger.columns])
    elif merger.columns or has_effects:

        def arm(n: int) -> list[Any]:
            outputs = paths[n].replay()
            return [column.on_path(n, outputs) for column in merger.columns]

        arms = [functools.partial(arm, n) for n in range(len(paths))]
        flags = [values.on_device(flag) for flag in conditions[:-1]]
        if len(flags) == 1:
            index, arms = jnp.asarray(flags[0]), arms[::-1]
        else:
            index = jnp.argmax(jnp.array([*flags, True])).astype("int32")
        data, became = branch.switch(index, arms, optimize=here.scope.root.optimize)
    merger.fill(data)
    return became


def merge_failures(merger: merge.Merger) -> list[tuple[Any, Any, Site | None]]:
    """The exceptions that each path may have raised, for the code after the branch or loop."""
    found = []
    for n, path in enumerate(merger.paths):
        for flag, error, site in path.failures:
            guard = forms.held_by(flag)
            entry = Entry(n, () if guard is True else (guard,), error)
            found.append((merger.flag([entry], "an exception"), merger.merge([entry], "an exception"), site))
    return found


def one_of(options: Sequence[tuple[Flag, Any]], name: str, *, as_one: bool = False) -> Any:
    """The merge of values that already exist, each under its flag."""
    paths = [Path() for _ in options]
    merger = Merger(paths, Journal(), [flag for flag, _ in options], as_one=as_one)
    result = merger.merge_paths([Keep(values.boxed(value)) for _, value in options], name)
    emit(merger)
    return result
