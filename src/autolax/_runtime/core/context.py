"""Where the running code is: in which converted call, and under which traced conditions."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
from jax.extend.core import get_opaque_trace_state

from autolax._errors import Site, current_site
from autolax._runtime.core.remedies import Remedies

if TYPE_CHECKING:
    from autolax._runtime.heap.aliases import Identity
    from autolax._runtime.heap.journal import Journal
    from autolax._runtime.staging.failures import Failure
    from autolax._runtime.values.exact import Axis
    from autolax._runtime.values.values import Value

tick = itertools.count().__next__
"""A clock that orders the births of values against the starts of blocks."""

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def is_tracing() -> bool:
    return bool(get_opaque_trace_state() != _NO_TRACE)


class Signal(BaseException):
    """Control flow of the runtime's own, which the user's `except` clauses never see."""


class Halt(Signal):
    """Every path that reaches this point has already raised."""


class Unroll(Signal):
    """A static loop cannot be staged invisibly, and must run in Python."""

    def __init__(self, reason: str, axis: Axis | None = None) -> None:
        self.reason, self.axis = reason, axis


@dataclass(frozen=True)
class Note:
    """What became of one statement, for `explain`."""

    site: Site | None
    became: str
    why: str = ""
    carried: tuple[tuple[str, str], ...] = ()


class Copies(dict[int, Any]):
    """By the id of each copy among the arguments: the caller's object, or None if the cache key omits that."""

    def __init__(self) -> None:
        self.need = 0
        """An `originals.Need`: what the trace has asked about them."""
        self.ids: dict[int, bool] = {}
        """The numbers that `id` has given, and whether each was for one of them."""


@dataclass(eq=False)
class Root:
    """One outermost converted call, or one call of a function that was handed to a library."""

    staging: bool
    """Whether JAX is tracing. If not, every condition is concrete."""
    recursive: bool = True
    optimize: bool = True
    notes: list[Note] | None = None
    has_stand_ins: bool = False
    has_markers: bool = False
    """Whether any container holds a marker in place of its items."""
    work: int = 0
    """Counts the JAX values made, which tells a loop that adds to the traced program from one that does not."""
    stdout: Any = field(default_factory=lambda: sys.stdout)
    """As it was when the call began. Any other was put in its place by converted code."""
    prints: int = 0
    tests_finiteness: bool = False
    omissions: int = 0
    """Counts the branches and loops that drafts have left out."""
    outer_state: Journal | None = None
    outer_objects: dict[int, Any] = field(default_factory=dict)
    """In place of `outer_state` when nothing is traced, and so nothing will be undone."""
    globals: dict[tuple[int, str], Any] = field(default_factory=dict)
    written_at: dict[int, Site | None] = field(default_factory=dict)
    journals: list[Journal] = field(default_factory=list)
    observers: list[Journal] = field(default_factory=list)
    """The state that outlives an exception: the arguments, and what each enclosing `try` can reach."""
    catching: int = 0
    clauses: tuple[Any, ...] = ()
    """The `except` clauses of the enclosing `try` statements."""
    identities: dict[int, Identity] = field(default_factory=dict)
    unrolled: dict[object, str] = field(default_factory=dict)
    """Loops that could not be staged, and why, so that they are not tried again and again."""
    unrolled_trips: int = 1
    remedies: Remedies = field(default_factory=Remedies)
    hints: dict[Any, Any] = field(default_factory=dict)
    fixed_lists: set[int] = field(default_factory=set)
    """Lists that were indexed past their end, and turned out not to grow."""
    arguments: Journal | None = None
    copies: Copies = field(default_factory=Copies)
    defaults: set[int] = field(default_factory=set)
    """The containers among the default values of callees."""
    is_single_use: bool = False
    """Whether tracing has used an argument in a way that the compiled function would not repeat."""
    behind_arguments: set[int] = field(default_factory=set)
    """The part of `outer_state` that the arguments lead to, such as their classes' attributes."""

    @property
    def is_plain(self) -> bool:
        """Whether every value is what the eager run would hold, so that Python can be left to it."""
        return not self.staging and not self.has_stand_ins

    def outlives_the_call(self, obj: object) -> bool:
        return any(
            journal is not None and journal.is_old(obj) for journal in (self.outer_state, self.arguments)
        )


_INHERITED = ("axis", "guard", "loop_journal", "visits", "checks_overflow")


@dataclass(eq=False)
class Scope:
    """A stretch of code that is traced into one jaxpr."""

    root: Root
    parent: Scope | None = None
    journal: Journal | None = None
    """What existed before the nearest staged block."""
    condition: Value | None = None
    """True on the `vmap` lanes that enter."""
    implies_parent: bool = False
    axis: Axis | None = None
    """The nearest staged loop whose Python numbers stay exact."""
    guard: Value | None = None
    """The trips of `axis` on which this runs, as far as the host knows them."""
    loop_journal: Journal | None = None
    """What existed before the loop of `axis`."""
    visits: tuple[Any, Any] | None = None
    """For the nearest staged loop: its key, and how often this trace of it has met each inner loop."""
    is_on_host: bool = True
    is_draft: bool = False
    checks_overflow: bool = False
    """Whether Python ints that depend on no traced value are left to the device here."""
    depth: int = 0
    facts: dict[int, tuple[object, bool]] = field(default_factory=dict)
    boxes: dict[int, tuple[object, Value]] = field(default_factory=dict)
    computed: dict[object, Any] = field(default_factory=dict)
    """Results that hold in this trace and those inside it, such as the tracer for each `Exact`."""
    failures: list[Failure] = field(default_factory=list)
    trace: Any = None

    def inner(self, journal: Journal | None, **changes: Any) -> Scope:
        inherited = {name: getattr(self, name) for name in _INHERITED}
        inherited |= {"facts": dict(self.facts), "is_draft": self.drafts}
        return Scope(self.root, self, journal, depth=self.depth + 1, **inherited | changes)

    def lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    @property
    def outermost(self) -> Root:
        """The converted call that holds this one, through any functions that were handed to libraries."""
        return self.root if self.parent is None else self.parent.outermost

    @property
    def is_static(self) -> bool:
        """Whether the host knows which trips get here: no enclosing condition is traced."""
        return all(scope.is_on_host for scope in self.lineage())

    @property
    def drafts(self) -> bool:
        """Whether what is traced now will never run, nor be transformed."""
        return self.is_draft and self.is_current_trace()

    def is_current_trace(self) -> bool:
        """False inside a JAX transformation that converted code has called."""
        return bool(self.trace == get_opaque_trace_state())


OUTSIDE = Scope(Root(staging=False))
"""Where rewritten closures and generators run once their converted call has returned."""


class _Thread(threading.local):
    scope = OUTSIDE


here = _Thread()


@contextmanager
def entered(scope: Scope) -> Iterator[Scope]:
    outer, here.scope = here.scope, scope
    scope.trace = get_opaque_trace_state()
    try:
        yield scope
    finally:
        here.scope = outer
        # These hold the trace and its tracers, which must not outlive it.
        scope.trace = scope.condition = None
        scope.facts.clear()
        scope.boxes.clear()
        scope.computed.clear()
        scope.failures = []


@contextmanager
def outside() -> Iterator[None]:
    """Work with plain values for a while: nothing is boxed or deferred."""
    outer, here.scope = here.scope, OUTSIDE
    try:
        yield
    finally:
        here.scope = outer


def note(
    became: str, why: str = "", carried: tuple[tuple[str, str], ...] = (), site: Site | None = None
) -> None:
    notes = here.scope.root.notes
    if notes is not None:
        notes.append(Note(site or current_site(), became, why, carried))


def because(origins: frozenset[str]) -> str:
    """Why a value that came from these arguments is traced."""
    if not origins:
        return "it is computed by JAX"
    return f"it depends on the argument{'s' * (len(origins) > 1)} " + ", ".join(
        f"`{o}`" for o in sorted(origins)
    )
