"""Where the running code is: in which converted call, and under which traced conditions."""

from __future__ import annotations

import itertools
import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self, TypeVar

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state

from autolax._errors import Site, current_site

T = TypeVar("T")
Carries = tuple[tuple[str, str], ...]
tick = itertools.count().__next__
"""A counter that tells whether a value was made before a block began, or in it."""

with jax.core.eval_context():
    _NO_TRACE = get_opaque_trace_state()


def is_tracing() -> bool:
    return bool(get_opaque_trace_state() != _NO_TRACE)


class Signal(BaseException):
    """Control flow of the runtime's own, which the user's `except` clauses never see."""


class Halt(Signal):
    """Every path that reaches this point has already raised."""


class StagedLoop(Protocol):
    depth: int


class Unroll(Signal):
    """Staging a static loop would change its meaning, so it must run in Python. `axis` says which loop."""

    def __init__(self, reason: str, axis: StagedLoop | None = None) -> None:
        self.reason, self.axis = reason, axis


REFUSED = "refused"


@dataclass(frozen=True)
class Note:
    """What became of one statement, for `explain`."""

    site: Site | None
    became: str
    why: str = ""
    carried: Carries = ()
    origins: frozenset[str] = frozenset()
    """The arguments that `why` names as the cause."""


class _States(dict[type, Any]):
    """One object of each subclass of `CallState` or `ScopeState`, made when it is first asked for."""

    __getitem__: Callable[[_States, type[T]], T]  # type: ignore[assignment]

    def __init__(self, outer: _States | None = None) -> None:
        self.outer = outer

    def __missing__(self, kind: type[CallState | ScopeState]) -> CallState | ScopeState:
        self[kind] = state = self.outer[kind] if kind.is_inherited and self.outer is not None else kind()
        return state


class CallState:
    """What one module keeps for each converted call. The module defines a subclass, and asks it for `current()`."""

    is_inherited: ClassVar[bool] = False
    """Whether a function that a library calls back shares it with the converted code that called the library."""

    @classmethod
    def current(cls) -> Self:
        return here.scope.root.states[cls]

    @classmethod
    def of(cls, root: Root) -> Self:
        return root.states[cls]


class ScopeState:
    """What one module keeps for each scope."""

    is_inherited: ClassVar[bool] = False
    """Whether a scope that is given none has that of the scope around it, and not a new one."""

    @classmethod
    def current(cls) -> Self:
        return here.scope.states[cls]

    @classmethod
    def of(cls, scope: Scope) -> Self:
        return scope.states[cls]


@dataclass(eq=False)
class Root:
    """One outermost converted call, or one call of a function that was handed to a library."""

    staging: bool
    """Whether JAX is tracing. If not, every condition is concrete."""
    recursive: bool = True
    optimize: bool = True
    notes: list[Note] | None = None
    namespace: dict[str, Any] | None = None
    """The globals of the function that the user converted. All that is defined there counts as the user's."""
    has_stand_ins: bool = False
    has_markers: bool = False
    """Whether any container holds a marker in place of its items."""
    work: int = 0
    """Counts the JAX values made, which tells a loop that adds to the traced program from one that does not."""
    stdout: object = field(default_factory=lambda: sys.stdout)
    """As it was when the call began. Any other was put in its place by converted code."""
    print_options: object = field(default_factory=np.get_printoptions)
    """NumPy's, as they were then."""
    states: _States = field(default_factory=_States)

    @property
    def is_plain(self) -> bool:
        """Whether every value is what the eager run would hold, so that Python can be left to it."""
        return not self.staging and not self.has_stand_ins


class Scope:
    """A span of code that is traced into one jaxpr."""

    def __init__(self, root: Root, parent: Scope | None = None, *states: ScopeState) -> None:
        self.root, self.parent = root, parent
        self.depth: int = 0 if parent is None else parent.depth
        """How many staged blocks are around it."""
        self.infers_types = False
        self.trace: object = None
        self.computed: dict[Hashable, Any] = {}
        """The cache of `remembered`. It holds tracers, so only this trace and those inside it may use it."""
        self.states: _States = _States(parent.states if parent else None)
        self.states.update((type(state), state) for state in states)

    def inner(self, *states: ScopeState) -> Scope:
        """The scope of a staged block in this one."""
        scope = Scope(self.root, self, *states)
        scope.depth, scope.infers_types = self.depth + 1, self.is_inferring_types
        return scope

    def called_back(self, root: Root, *states: ScopeState) -> Scope:
        """The scope of a function that a library calls, when this one has called the library."""
        root.states.outer, root.stdout = self.root.states, self.root.stdout
        root.has_stand_ins, root.has_markers = self.root.has_stand_ins, self.root.has_markers
        return Scope(root, self, *states)

    def lineage(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """`make()`, unless this scope or one around it has computed that under `key`."""
        for scope in self.lineage():
            if key in scope.computed:
                return scope.computed[key]  # type: ignore[no-any-return]
        result = make()
        if self.is_current_trace():
            self.computed[key] = result
        return result

    @property
    def outermost(self) -> Root:
        """The converted call that holds this one, through any functions that were handed to libraries."""
        return self.root if self.parent is None else self.parent.outermost

    @property
    def is_inferring_types(self) -> bool:
        """Whether this is a type-inference pass: what is traced now will never run, nor be transformed."""
        return self.infers_types and self.is_current_trace()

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
        scope.trace = None
        scope.states.clear()
        scope.computed.clear()


class outside:
    """Run as if no converted call were under way, so that nothing is boxed or deferred."""

    def __enter__(self) -> None:
        self._outer, here.scope = here.scope, OUTSIDE

    def __exit__(self, *error: object) -> None:
        here.scope = self._outer


class Placeholders(CallState):
    is_inherited = True
    count = 0


def placeholder(text: str) -> str:
    """What `repr` gives for a stand-in. They are counted, to tell that a string made with `repr` is not final."""
    Placeholders.current().count += 1
    return f"<{text}>"


def note(
    became: str,
    why: str = "",
    carried: Carries = (),
    site: Site | None = None,
    origins: frozenset[str] = frozenset(),
) -> None:
    if (notes := here.scope.root.notes) is not None:
        notes.append(Note(site or current_site(), became, why, carried, origins))


def because(origins: frozenset[str]) -> str:
    """Why a value that came from these arguments is traced."""
    if not origins:
        return "it is computed by JAX"
    names = ", ".join(f"`{origin}`" for origin in sorted(origins))
    return f"it depends on the argument{'s' * (len(origins) > 1)} {names}"
