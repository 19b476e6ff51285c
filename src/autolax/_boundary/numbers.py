"""Python numbers among the arguments: static at first, and traced once they keep changing."""

from __future__ import annotations

import collections
import enum
from collections.abc import Hashable, Sequence

_MOST_VALUES = 2
"""A number that takes more values than this keeps changing."""
_MOST_TRACED = 256
"""Each is an operand of its own, so a long list of them is better passed as an array."""


class Traced(enum.Enum):
    """Stands for a Python number that is an operand of the compiled function."""

    NUMBER = enum.auto()
    SMALL_INT = enum.auto()
    """It fits in 32 bits, which spares most checks for overflow."""


def as_traced(number: complex) -> Traced | None:
    """None for an int that does not fit in 64 bits."""
    if type(number) is not int:
        return Traced.NUMBER
    if -(2**31) <= number < 2**31:
        return Traced.SMALL_INT
    return Traced.NUMBER if -(2**63) <= number < 2**63 else None


def as_key(number: complex | Traced) -> Hashable:
    """`0.0` and `-0.0` get different keys, and NaN gets one."""
    return number.hex() if type(number) is float else repr(number) if type(number) is complex else number


class History:
    """What the calls that agree in all else have shown about their numbers, each of which goes by its position."""

    def __init__(self, *, is_direct: bool) -> None:
        self._is_direct = is_direct
        self._seen: dict[int, set[Hashable]] = collections.defaultdict(set)
        self._traced: list[int] = []
        self._static: set[int] = set()
        self.on_trial: list[int] = []
        """Those of the traced numbers with which no call has succeeded yet."""
        self._most_on_trial = _MOST_TRACED

    def split(self, numbers: Sequence[complex]) -> tuple[list[complex | Traced], list[complex]]:
        """`numbers` with a `Traced` in place of each that is traced, and those that it replaces."""
        marked: list[complex | Traced] = list(numbers)
        operands = []
        for position in self._traced:
            if mark := as_traced(numbers[position]):
                marked[position] = mark
                operands.append(numbers[position])
        return marked, operands

    def note_miss(self, numbers: Sequence[complex]) -> None:
        """Nothing is compiled for `numbers`. Trace those that keep changing."""
        changing = []
        for position, number in enumerate(numbers):
            if len(seen := self._seen[position]) <= _MOST_VALUES:
                seen.add(as_key(number))
            # A `lax` loop that counts up to a traced int could not be differentiated by the outer trace.
            if len(seen) > _MOST_VALUES and (self._is_direct or type(number) is not int):
                changing += [] if position in self._static else [position]
        if len(changing) <= _MOST_TRACED:
            untried = sorted(set(changing) - set(self._traced), key=lambda n: (type(numbers[n]) is int, n))
            self.on_trial = untried[: self._most_on_trial]
            self._traced = sorted(self._traced + self.on_trial)

    def note_failure(self) -> None:
        """A call failed with its numbers traced, and worked with them static. Later misses bisect the suspects."""
        suspects, self.on_trial = self.on_trial or self._traced, []
        self._traced = [position for position in self._traced if position not in suspects]
        self._most_on_trial = len(suspects) // 2 or _MOST_TRACED
        if len(suspects) == 1:
            self._static.update(suspects)
