"""Functions under `functools.cache`, whose tables the journal cannot see."""

from __future__ import annotations

import functools
from typing import Any

import jax

from autolax._libraries import Owner
from autolax._runtime.callees import calls
from autolax._runtime.control import branches, outer_state
from autolax._runtime.items import access, comparisons
from autolax._runtime.state import structure
from autolax._runtime.state.context import here, outside
from autolax._runtime.state.journal import Journal, with_effects


def memoised(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cache that converted code made. What it computes in a trace is valid only there.

    A pure function is just called again later. The results of one with effects go in a dict, which
    follows the paths as any other does.
    """
    scope, key = here.scope, (structure.Same(cached), args, *kwargs.items())
    for outer in scope.lineage():
        if key in outer.computed:
            return outer.computed[key]
    table = vars(cached).setdefault("_autolax_results", {})
    for journal in scope.root.journals:
        if journal.is_old(cached):
            journal.watch([table], f"the cache of {cached.__name__}")

    def compute() -> Any:
        run, journal = functools.partial(cached.__wrapped__, *args, **kwargs), here.scope.journal
        is_staged = journal is not None and journal.is_old(cached)
        result, had_effects = with_effects(run, Journal(cached.__wrapped__)) if is_staged else (run(), False)
        if had_effects:
            access.set_item(table, key[1:], result)
        else:
            here.scope.computed[key] = result
        return result

    is_known = comparisons.in_(key[1:], table)
    return branches.either_way(is_known, lambda: access.get_item(table, key[1:]), compute, [cached, table])


def outliving(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A cache that outlives the call. It must not keep a tracer, and what it gives is as a global."""
    if not structure.ATOMS.issuperset(map(type, (*args, *kwargs.values()))):
        return calls.not_converted(cached, Owner.PLUMBING)(*args, **kwargs)
    with jax.ensure_compile_time_eval(), outside():
        result = cached(*args, **kwargs)
    return outer_state.outer(result, f"the result of {cached.__name__}")
