"""The plain data of an explanation."""

from __future__ import annotations

from dataclasses import dataclass

HOST_EFFECT = "host effect"


@dataclass(frozen=True)
class Note:
    """What became of the statement on one line. It has several notes if it was met in several ways."""

    line: int
    became: str
    why: str
    carried: dict[str, str]
    """The dtype and shape of each variable that goes through it."""


@dataclass(frozen=True)
class Listing:
    """The source of one function, and the notes on it."""

    name: str
    filename: str
    lines: dict[int, str]
    notes: list[Note]

    def annotated(self) -> list[tuple[int, str, list[Note]]]:
        return [(n, text, [note for note in self.notes if note.line == n]) for n, text in self.lines.items()]


@dataclass(frozen=True, repr=False)
class Facts:
    call: str
    """The function's name, and its arguments as it sees them."""
    outcome: str
    """One of "compiled", "traced" (with `jit=False`), "plain Python" and "refused"."""
    remarks: list[str]
    functions: list[Listing]
    """The function itself, and then its callees."""
    refusal: str | None
    """The message of the `ConversionError` that a call raises."""
    other_refusals: list[str]
    """Those that were found on the other paths."""

    def refusals(self) -> list[str]:
        return [self.refusal, *self.other_refusals] if self.refusal else []
