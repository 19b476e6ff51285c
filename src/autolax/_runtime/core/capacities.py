"""How much room a buffer gets, and how a direct call that runs out of it is made again with more."""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Hashable
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core.context import CallState, here

MOST_ITEMS, MOST_BYTES = 2**27, 2**32
LOOSE_BOUND = 2**24
"""A bound on a number of items that is this high comes from a dtype, and says nothing of the room that is needed."""
_GROWTH = 8
_FIRST = 128, 2**16
_FIXED = 1024, 2**24
"""In items and in bytes: the room on a direct call at first, and under an outer trace, where it cannot grow."""
_LEAST, _AMPLE_BYTES = 16, 2**24
_INTS = int, 8


class Overflow(ConversionError):
    """A buffer is full. `kind` is its position in `Capacities.kinds`, and `needed` may be traced."""

    kind: int | None
    needed: Any


class Capacities:
    """For one converted function."""

    def __init__(self) -> None:
        self.kinds: list[tuple[Hashable, int]] = []
        """A key for each kind of item, with its size in bytes."""
        self.grown: dict[Hashable, int] = {}
        self.tight: set[Hashable] = set()
        """The kinds whose spare room costs time."""
        self.kept: dict[Hashable, Any] = {}
        """What effects act on, such as a progress bar, which every trace of a call has to share."""
        self.has_outgrown_ints = False
        """Whether a run was refused after `may_risk_ints`."""
        self._results: dict[Hashable, list[Any]] = {}
        """Those of the effects that the running call has made, in any of its runs."""
        self._reached: collections.Counter[Hashable] = collections.Counter()

    def position_of(self, key: Hashable, size: int = 0) -> int:
        """In `kinds`, which gets it if it is new."""
        self.kinds += [] if (key, size) in self.kinds else [(key, size)]
        return self.kinds.index((key, size))

    def start_run(self) -> None:
        self._reached.clear()

    def end_call(self) -> None:
        self._results.clear()

    def once(self, key: Hashable, effect: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Make an effect, unless an earlier run of this call has. Those with one `key` have to come in order."""
        if not self.kinds:
            return effect(*args, **kwargs)
        results, count = self._results.setdefault(key, []), self._reached[key]
        self._reached[key] += 1
        if count >= len(results):
            results.append(result := effect(*args, **kwargs))
            return result
        return results[count]

    def stop_risking_ints(self) -> bool:
        """After a run was refused. False if a new trace would fare no better."""
        is_news = _INTS in self.kinds and not self.has_outgrown_ints
        self.has_outgrown_ints |= is_news
        return is_news

    def grow(self, error: Overflow, inputs: int) -> None:
        """`inputs` is the size of the largest argument. Few containers get longer, so that saves compilations."""
        assert error.kind is not None
        key, size = self.kinds[error.kind]
        most = min(MOST_ITEMS, MOST_BYTES // size)
        if error.needed > most:
            raise ConversionError(
                f"this needs room for more than the limit of {most:,} items",
                "If it is meant to end sooner, check the loop's test. If not, keep only what is needed.",
                error._site,
            ) from None
        # What has only just run out of room will go on growing.
        is_gradual = error.needed - 1 == power_of_two(error.needed - 1)
        wanted = (error.needed - 1) * _GROWTH if is_gradual else error.needed
        ample = 0 if key in self.tight else min(inputs, _AMPLE_BYTES // size)
        self.grown[key] = min(power_of_two(max(wanted, ample)), most)


class Room(CallState):
    def __init__(self, capacities: Capacities | None = None) -> None:
        self.capacities = capacities
        """None unless the call can be made again."""


def of_the_call() -> Capacities | None:
    return Room.of(here.scope.outermost).capacities


def once(effect: Callable[..., Any], key: Hashable = None) -> Callable[..., Any]:
    """`effect`, which is not made again if the call has to be."""
    capacities = of_the_call()
    return effect if capacities is None else functools.partial(capacities.once, key, effect)


def may_risk_ints() -> bool:
    """Whether static ints that may pass 64 bits can go to the device. If one does, the call is made again in Python."""
    if (capacities := of_the_call()) is None or capacities.has_outgrown_ints:
        return False
    capacities.position_of(*_INTS)
    return True


def power_of_two(at_least: int) -> int:
    return 1 << max(int(at_least) - 1, 0).bit_length()


def capacity(key: Hashable, size: int, at_least: int = 0, expected: int = 0) -> int:
    """A power of two, for items of `size` bytes. `expected` counts only as far as it costs little or cannot grow."""
    capacities, size = Room.current().capacities, max(size, 1)
    items, most_bytes = _FIXED if capacities is None else _FIRST
    usual = max(min(items, most_bytes // size), _LEAST)
    expected = min(expected, (MOST_BYTES if capacities is None else _FIXED[1]) // size, MOST_ITEMS)
    return power_of_two(max(usual, at_least, expected, capacities.grown.get(key, 0) if capacities else 0))


def of_a_window(key: Hashable, at_least: int) -> int | None:
    """How many elements a slice of traced length is given. None if that could not grow, so that it needs them all."""
    capacities = Room.current().capacities
    costs_its_capacity(key)
    return power_of_two(max(_LEAST, at_least, capacities.grown.get(key, 0))) if capacities else None


def costs_its_capacity(key: Hashable) -> None:
    """A loop does something to such a buffer that takes as long for its spare room as for its items."""
    if (capacities := Room.current().capacities) is not None:
        capacities.tight.add(key)


def overflow(key: Hashable, size: int, room: int, needed: Any) -> Overflow:
    error = Overflow(
        f"this needs room for more than {room:,} items, and the room cannot grow under a JAX transformation",
        "Call the function directly, or bound the loop with `autolax.loop(..., max_steps=n)`, which sets the room.",
    )
    error.kind, error.needed = None, needed
    if (capacities := Room.current().capacities) is not None:
        error.kind = capacities.position_of(key, size)
    return error
