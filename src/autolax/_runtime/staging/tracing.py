"""Trace a block once, undo what it did, and keep a record that can be joined and replayed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jax.core import ShapedArray

from autolax._errors import ConversionError
from autolax._runtime.core.context import Halt, Scope, entered
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap import abstraction, aliases
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.heap.snapshots import EnclosingBlock, Recording
from autolax._runtime.staging import failures, jumps
from autolax._runtime.staging.effects import Deferred, Raised
from autolax._runtime.staging.paths import Path
from autolax._runtime.values.logic import PathCondition
from autolax._tracing import jaxpr_of

MAX_DEPTH = 32


def trace(
    block: Callable[..., Any],
    scope: Scope,
    variables: jumps.Variables,
    inputs: Sequence[ShapedArray] = (),
    extra: Callable[[], Any] | None = None,
) -> Path:
    """Run `block` on abstract inputs in `scope`. `extra` gives one more value to keep, once it has run."""
    path, heap = Path(), EnclosingBlock.of(scope).heap
    assert heap is not None
    if scope.depth > MAX_DEPTH:
        raise _too_deep()

    def body(*args: Any) -> list[Any]:
        with entered(scope):
            if (condition := PathCondition.current()).flag is not None:
                path.facts = condition.facts
            result = failures.run_to_the_end(functools.partial(block, *args))
            failures.restore_marks(Failures.current())
            abstract = abstraction.Abstractor(heap.is_old, keeps_views=True)
            if extra is not None:
                path.extra = abstract(extra())
            variables.forget_dead(result)
            path.result = abstract(result)
            path.failures = [(abstract(f.flag), abstract(f.error), f.site) for f in Failures.current()]
            path.deferred = [(abstract(flag), abstract(x), run) for flag, x, run in Deferred.current()]
            path.narrowed = {key: each.static for key, each in jumps.still_narrowed(result).items()}
            path.record_changes(heap, abstract)
            aliases.forget_new(heap)
            # Before the trace ends, so that JAX's leak checker finds no tracer in a variable.
            recording[:] = outer
            path.roll_back(heap)
            return abstract.outputs

    recording = Recording.current().heaps
    outer = list(recording)
    recording.append(heap)
    try:
        path.jaxpr = jaxpr_of(body, *inputs)
    except RecursionError:
        raise _too_deep() from None
    finally:
        recording[:] = outer
        heap.roll_back()
    return path


def _too_deep() -> ConversionError:
    return ConversionError(
        f"traced conditions are nested past the limit of {MAX_DEPTH}",
        "Every arm has to be traced. Write it as a loop.",
    )


def conclude(raised: Sequence[Raised], result: object) -> Any:
    failures.add(raised)
    if result is DEAD:
        raise Halt
    return result
