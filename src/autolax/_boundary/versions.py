"""One entry of a converted function's cache: what it was compiled for, and how it is run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
from jax.extend.core import jaxpr_as_fun

from autolax._boundary import results
from autolax._boundary.guards import Key
from autolax._boundary.numbers import Traced
from autolax._runtime.core.retrace import (
    NeedsStatic,
)
from autolax._runtime.core.specialisation import Sizes
from autolax._runtime.heap.guards import Guard
from autolax._tracing import jaxpr_and_tree


class Signature(NamedTuple):
    """All that a trace depends on, except the types of the leaves and the values of Python numbers."""

    key: Key
    is_direct: bool
    """Whether the call is under no outer trace, so that its results have the eager run's types."""
    is_deferred: bool
    """Whether it will run as a part of an outer trace, where no caller can catch its exceptions."""
    x64: bool
    sizes: Sizes
    """Those that it is specialised on."""


@dataclass(slots=True)
class Version:
    """What the cache holds for one signature and its static numbers."""

    signature: Signature
    numbers: Sequence[complex | Traced]
    """The Python numbers that the key leaves out."""
    guard: Guard
    compiled: Any = None
    """None if the function has to run in its caller's trace."""
    donated: Sequence[int] = ()
    answers: list[tuple[int, Hashable, Sequence[Any]]] = field(default_factory=list)
    """The parts of the arguments that were left out and asked about, with their positions and labels."""
    inlined: Any = None
    """The same as `compiled`, but it leaves no call in an outer trace."""
    prints: bool | None = None
    """None until it has been traced."""

    def run(self, *leaves: Any) -> Any:
        """Call it in a trace. XLA 0.12 aborts on an inner call that prints and has no operand, so that is inlined."""
        if self.prints is False:
            return self.compiled(*leaves)
        if self.prints is None:
            self.compiled.trace(*leaves)
        return (self.inlined if self.prints else self.compiled)(*leaves)

    @property
    def traces_numbers(self) -> bool:
        return any(type(number) is Traced for number in self.numbers)

    def misanswered(self, objects: Sequence[Any]) -> list[Hashable]:
        """The labels of the parts that would now give the trace another answer."""
        return [label for n, label, asked in self.answers for ask, old in asked if ask(objects[n]) != old]


def on_trial(version: Version, trace: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    """`trace(*leaves)`, where some of the leaves are Python numbers that could be static."""
    try:
        jaxpr, tree = jaxpr_and_tree(trace, *leaves)
    except Exception:
        raise NeedsStatic from None
    out = jax.tree.unflatten(tree, jaxpr_as_fun(jaxpr)(*leaves))
    # After an overflow the call is made again, so the first attempt must leave no mark.
    if results.may_overflow(out) and (jaxpr.effects or version.donated):
        raise NeedsStatic
    return out
