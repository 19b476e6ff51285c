"""Trace a block once, undo what it did, and keep a record that can be merged and replayed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import jaxpr_as_fun

from autolax._errors import ConversionError, Site
from autolax._lower import branch
from autolax._runtime.core.context import Halt, Scope, entered, here
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap import aliases, forms, host_arrays, outer_state
from autolax._runtime.heap.forms import Form
from autolax._runtime.heap.journal import Journal
from autolax._runtime.staging import drafts, failures, jumps, merge
from autolax._runtime.staging.entries import Entry
from autolax._runtime.values import logic, values
from autolax._tracing import jaxpr_of

MAX_DEPTH = 32


@dataclass(eq=False)
class Path:
    """One way through a block. With no arguments, it is the way that does nothing."""

    jaxpr: Any = None
    result: Form = field(default_factory=lambda: forms.NOTHING)
    changed: dict[int, Any] = field(default_factory=dict)
    """The old objects and arrays that it changed, by id."""
    contents: dict[int, Form] = field(default_factory=dict)
    """What they held at its end."""
    failures: list[tuple[Form, Form, Site | None]] = field(default_factory=list)
    spoiled: list[tuple[aliases.Identity, aliases.Refusal]] = field(default_factory=list)
    narrowed: dict[int, dict[Any, Form]] = field(default_factory=dict)
    host_effects: list[Callable[[], None]] = field(default_factory=list)
    extra: Any = None
    facts: dict[int, Any] | None = None
    """What its condition settles."""
    is_partial: bool = False
    """Whether it says nothing about what it did not change."""

    def covers(self, obj: Any) -> bool:
        return not self.is_partial or id(obj) in self.contents

    def replay(self, *inputs: Any) -> Sequence[Any]:
        return () if self.jaxpr is None else jaxpr_as_fun(self.jaxpr)(*inputs)

    def type_of(self, source: Any) -> ShapedArray:
        if type(source) is forms.Output:
            return self.jaxpr.out_avals[source.index]  # type: ignore[no-any-return]
        return values.type_of(values.data_of(source))

    def record_changes(self, journal: Journal, freeze: forms.Freezer) -> None:
        for snapshot in journal.changed():
            if snapshot.shape is host_arrays.CONTENTS:
                raise host_arrays.refusal(snapshot.obj, snapshot.name)
            if effect := outer_state.as_host_effect(snapshot):
                self.host_effects.append(effect)
                continue
            self.changed[id(snapshot.obj)] = snapshot.obj
            self.contents[id(snapshot.obj)] = freeze.contents(snapshot.obj, snapshot.shape)
        for array, _, _ in journal.arrays.values():
            if aliases.is_spoiled(array):
                continue
            self.changed[id(array)] = array
            self.contents[id(array)] = freeze.leaf(array)
        for view in freeze.old_views:
            if id(view.base) in journal.arrays:
                self.contents[id(view)] = freeze.leaf(view)


def trace(
    block: Callable[..., Any],
    scope: Scope,
    variables: jumps.Variables,
    inputs: Sequence[ShapedArray] = (),
    extra: Callable[[], Any] | None = None,
) -> Path:
    """Run `block` on abstract inputs in `scope`. `extra` gives one more value to keep, once it has run."""
    path, journal = Path(), scope.journal
    assert journal is not None
    if scope.depth > MAX_DEPTH:
        raise _too_deep()

    def body(*args: Any) -> list[Any]:
        with entered(scope):
            if scope.condition is not None:
                logic.assume(scope, scope.condition)
                path.facts = dict(scope.facts)
            result = failures.run_to_the_end(functools.partial(block, *args))
            failures.restore_marks(scope.failures)
            freeze = forms.Freezer(journal.is_old, keeps_views=True)
            if extra is not None:
                path.extra = freeze(extra())
            variables.forget_dead(result)
            path.result = freeze(result)
            path.failures = [(freeze(f.flag), freeze(f.error), f.site) for f in scope.failures]
            path.narrowed = jumps.frozen_narrowing(result, freeze)
            path.record_changes(journal, freeze)
            aliases.forget_new(journal)
            path.spoiled = [(identity, identity.refusal) for identity in journal.spoiled if identity.refusal]
            # Before the trace ends, so that JAX's leak checker finds no tracer in a variable.
            scope.root.journals[:] = active
            journal.roll_back()
            return freeze.outputs

    active = list(scope.root.journals)
    scope.root.journals.append(journal)
    try:
        path.jaxpr = jaxpr_of(body, *inputs)
    except RecursionError:
        raise _too_deep() from None
    finally:
        scope.root.journals[:] = active
        journal.roll_back()
    return path


def _too_deep() -> ConversionError:
    return ConversionError(
        f"traced conditions are nested past the limit of {MAX_DEPTH}, as in a recursion whose base case is traced",
        "Every arm has to be traced, so the recursion would never end. Write it as a loop, or recurse on a Python int.",
    )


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


def conclude(paths: Sequence[Path], raised: Sequence[tuple[Any, Any, Site | None]], result: Any) -> Any:
    for path in paths:
        for effect in path.host_effects:
            effect()
    failures.add(raised)
    if result is DEAD:
        raise Halt
    return result
