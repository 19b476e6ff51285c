"""Retrace hints: what the earlier traces of a call have shown about objects that may alias, and about slices.

A join makes one copy of two arrays, which is fast, and wrong only if the program goes on to change one
and read the other. That is found out later, so the call is traced again. The joins to blame then keep
the objects apart, as a choice. If that is refused too, the static loops to blame are unrolled.

A slice that may overhang is cut short, so that its length is traced. If that is refused, the next trace takes it at
its full length. Other shortcuts are tried and given up in the same way.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from autolax._errors import ConversionError, Site
from autolax._runtime.core.context import CallState, Signal

STATIC_LOOPS = "compiling static loops"
EVERY_SHORTCUT = "every shortcut"
JAX_ARGUMENTS = "taking the arguments for the JAX arrays that they are"
MOST_JOINED = 20_000
"""After a refusal, the values that later traces may join within choices. Keeping objects apart can be exponential."""


class JoinSite(NamedTuple):
    """Where several objects were joined into one copy. `join` is a line and the name of a variable."""

    join: tuple[Site | None, str] | None = None
    loop: object = None
    """The static loop that it belongs to. Unrolled, that would make no copy."""


_USES_POOLS = None, "lists of 0 items"
POOLED_LISTS = [JoinSite(_USES_POOLS), *(JoinSite((None, f"lists of {n} items")) for n in range(1, 10))]
"""What to blame, for the lists of each length to be kept in pools. The first stands for a traced length too, and the
last for all longer."""


class Refusal(NamedTuple):
    """The arguments of the `InvalidatedRead` to raise if an object is read."""

    problem: str
    fix: str
    site: Site | None = None
    join_sites: Sequence[JoinSite] = ()


class InvalidatedRead(ConversionError):
    """An object may have changed under another name. `join_sites` are to blame."""

    def __init__(
        self, problem: str, fix: str, site: Site | None = None, join_sites: Sequence[JoinSite] = ()
    ) -> None:
        super().__init__(problem, fix, site)
        self.joins = {join_site.join for join_site in join_sites if join_site.join}
        self.loops = {join_site.loop for join_site in join_sites if join_site.loop}


class OptionalRetrace(InvalidatedRead):
    """Keeping the objects apart would be more exact, but the call need not be refused if that fails."""


class Retry(Signal):
    """The call has to be started again. Whoever raises it has seen to it that the next trace differs."""


class TooManyChoices(Signal):
    """The way round a refusal has proved too long, so the refusal stands."""


class NeedsStatic(Signal):
    """The call would fail, or do something else, with the Python numbers traced that keep changing."""


class Trial(CallState):
    is_inherited = True
    arguments: frozenset[str] = frozenset()
    """Those that hold Python numbers which are traced though the user has not asked for that."""


def needs_static_numbers() -> None:
    """Host code is about to run once, while tracing, on a traced number or under a traced condition."""
    if Trial.current().arguments:
        raise NeedsStatic


def used_as_a_size(origins: frozenset[str]) -> None:
    """A size depends on these arguments. A Python int among them stays static, as the user would expect."""
    if not Trial.current().arguments.isdisjoint(origins):
        raise NeedsStatic
    RetraceHints.current().sizes |= origins


class RetraceHints(CallState):
    is_inherited = True

    def __init__(self, *, can_retry: bool = False) -> None:
        self.apart: set[tuple[Site | None, str]] = set()
        """The joins that make no copies."""
        self.unrolled: set[object] = set()
        self.compiled: set[object] | None = None
        """The loops that have nothing traced in them, and are too long for Python. None if none may be compiled."""
        self.recursive: dict[Hashable, bool] = {}
        """The calls that come back to their function under a traced condition, and whether each needs a stack."""
        self.pools: dict[Hashable, int] = {}
        """For each place where a container of lists is made, the pool that has them."""
        self._suspects: set[object] = set()
        self._blamed: set[Site | None] = set()
        self._can_retry = can_retry
        self._was_optional = self._has_backed_off = False
        self.has_invalidated = False
        """Whether any container has been changed under another name, so that reads need a closer look."""
        self._stores_into_jax = self._rebinds_numpy = False
        self.cut: set[Site | None] = set()
        """The lines on which this trace has cut a slice short."""
        self.refused: set[Site | None] = set()
        """Those whose slice was then used in a way that needs its full length."""
        self._at_full_length: set[Site | None] = set()
        self._tried: set[str] = set()
        self._given_up: set[str] = set()
        self.sizes: set[str] = set()
        """The arguments on which the size of something has depended."""
        self.sized_lines: set[Site | None] = set()
        """The lines that have been refused with a traced size among their operands."""
        self.made_static: list[str] = []
        self.made_constant: list[object] = []
        """The hidden arguments that were made constants because a trace was refused."""
        self.has_constants = self.folds_constants = False
        """Whether JAX has computed with constants, and whether it does so at once."""
        self._first_refusal: ConversionError | None = None
        self._joined = 0
        self.refusal: ConversionError | None = None
        """What to raise if the call is refused in the end. A fallback's own refusal would mislead."""

    def may(self, shortcut: str) -> bool:
        return self._can_retry and self._given_up.isdisjoint([shortcut, EVERY_SHORTCUT])

    def has_given_up(self, shortcut: str) -> bool:
        return shortcut in self._given_up

    def tries(self, shortcut: str) -> bool:
        """As `may`, and the shortcut is given up if the trace is then refused."""
        self._tried.update([shortcut] * self.may(shortcut))
        return self.may(shortcut)

    def give_up(self, shortcut: str) -> None:
        if self.may(shortcut):
            self._given_up.add(shortcut)
            raise Retry

    def compile_loop(self, loop: object) -> None:
        """Start again, to stage a loop over static values. They stay static after all if the trace is then refused."""
        if self.compiled is not None and loop not in self.compiled and self.may(STATIC_LOOPS):
            self.compiled.add(loop)
            raise Retry

    def note_refusal(self, error: ConversionError) -> None:
        """A way round `error` is about to be tried."""
        if self._first_refusal is None and self._can_retry and not isinstance(error, OptionalRetrace):
            self._first_refusal = error

    def note_choice(self, size: int) -> None:
        """A join has made a choice that holds this many values."""
        self._joined += size * (self._first_refusal is not None)
        if self._joined > MOST_JOINED and self._first_refusal is not None:
            raise TooManyChoices(self._first_refusal)

    def note_array_use(self, *, stores_into_jax: bool = False, rebinds_numpy: bool = False) -> None:
        """Code that stores into a JAX array stands for its run on NumPy arguments, where `+=` works in place."""
        self._stores_into_jax |= stores_into_jax
        self._rebinds_numpy |= rebinds_numpy
        if self._stores_into_jax and self._rebinds_numpy:
            self.give_up(JAX_ARGUMENTS)

    def may_cut(self, site: Site | None) -> bool:
        return self._can_retry and site not in self._at_full_length

    def would_keep_apart(self, error: ConversionError) -> bool:
        is_new = isinstance(error, InvalidatedRead) and not error.joins <= self.apart
        return is_new and self._can_retry and not self._has_backed_off

    def would_retry(self, error: ConversionError) -> bool:
        """Whether the call will be traced again for `error`, and no loop need be unrolled for it."""
        return bool(self.cut) or self.would_keep_apart(error)

    def would_unroll(self, error: InvalidatedRead) -> bool:
        return self._can_retry and not error.loops <= self.unrolled

    def learn(self, error: ConversionError) -> bool:
        """Adjust the hints so that the next trace avoids `error`. False if nothing is left to try."""
        # A pool serves what was refused in full, so any later refusal has another cause.
        if not (
            isinstance(error, InvalidatedRead) and any(site is None for site, _ in error.joins - self.apart)
        ):
            self.note_refusal(error)
        blamed = self.cut & {*self.refused, error._site} or self.cut
        self.cut, self.refused = set(), set()
        if (isinstance(error, InvalidatedRead) or not blamed) and self._learn_of_aliases(error):
            return True
        self._at_full_length |= blamed
        if blamed or self._tried <= self._given_up:
            return bool(blamed)
        self._given_up |= self._tried
        self.refusal = self.refusal or error
        return True

    def with_folding(self, error: ConversionError) -> RetraceHints | None:
        """Hints to start afresh with, once all else has failed, in case `error` is for want of a constant."""
        if self.folds_constants or not self.has_constants:
            return None
        fresh = RetraceHints(can_retry=True)
        fresh.folds_constants, fresh.made_static = True, self.made_static
        fresh.refusal, fresh.sized_lines = self.refusal or error, self.sized_lines
        return fresh

    def _learn_of_aliases(self, error: ConversionError) -> bool:
        if isinstance(error, InvalidatedRead):
            is_optional = isinstance(error, OptionalRetrace)
            if is_optional and self.would_unroll(error):
                self.unrolled |= error.loops
                return True
            self._suspects |= error.loops
            self._was_optional |= is_optional
            if joins := error.joins - self.apart:
                # A line that is blamed again is in a loop that makes new aliases, which pools hold at a fixed cost.
                self.apart |= joins | ({_USES_POOLS} if error._site in self._blamed else set())
                self._blamed.add(error._site)
                return True
        if self._suspects <= self.unrolled and (self._has_backed_off or not self._was_optional):
            return False
        self.unrolled |= self._suspects
        self.apart, self._has_backed_off = set(), True
        return True
