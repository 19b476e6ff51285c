"""What a converted function remembers about the sizes that it has been specialised on.

`np.zeros((k, k))` needs a static `k`. If the data decide it, a direct call takes the value that the last run found, and
checks it as it runs. A run that finds another value stops there, and the call is made again for that one.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autolax._errors import ConversionError, Site
from autolax._runtime.core.capacities import Overflow
from autolax._runtime.core.context import CallState

MOST_PLACES = 16
"""Each takes a compilation to find."""
_REMEMBERED = 128
Place = tuple[Site | None, Hashable]
"""A line, and which of its executions."""
Sizes = tuple[tuple[Place, tuple[int, ...]], ...]
"""In the order in which runs have reached them."""


class OtherSize(Overflow):
    """The sizes at a place are `needed`, and the trace has assumed others, or none."""


@dataclass
class Assumptions(CallState):
    """For one trace."""

    lines: frozenset[Site | None] = frozenset()
    """Those that may be specialised. A line is only once every other way round its refusal has failed."""
    sizes: dict[Place, tuple[int, ...]] = field(default_factory=dict)


class Specialisations(threading.local):
    """For one converted function."""

    def __init__(self) -> None:
        self.lines: frozenset[Site | None] = frozenset()
        self.sizes: Sizes = ()
        """What the next run assumes."""
        self._earlier: collections.deque[Sizes] = collections.deque(maxlen=_REMEMBERED)
        self._found: dict[Place, tuple[int, ...]] = {}
        """By the runs of this call."""

    def end_call(self) -> None:
        self._found.clear()

    def learn(self, place: Any, error: OtherSize) -> None:
        found = tuple(np.asarray(error.needed).tolist())
        if self._found.setdefault(place, found) != found or len(self._found) > MOST_PLACES:
            raise ConversionError(*error.args) from None  # A loop gets here with one size after another.
        places = [each for each, _ in self.sizes] + [place]
        start = (*self.sizes[: places.index(place)], (place, found))
        self._earlier.appendleft(self.sizes)
        # Later sizes follow from this one as a rule, so those that went with it before are the best guess.
        self.sizes = next((each for each in self._earlier if each[: len(start)] == start), start)

    def avoid(self, refusal: ConversionError, lines: set[Site | None]) -> bool:
        """See to it that the next trace avoids `refusal`, if it can. `lines` are those that have a traced size."""
        if refusal._site in lines - self.lines:
            self.lines |= {refusal._site}
            return True
        if all(place in self._found for place, _ in self.sizes):
            return False
        # A size from another call may not fit the shapes of this one.
        self.sizes = ()
        self._earlier.clear()
        return True
