"""What the earlier traces of a call have shown about objects that may be one object.

A merge makes one copy of two arrays, which is fast, and wrong only if the program goes on to change one
and read the other. That is found out later, so the call is traced again. The merges to blame then keep
the objects apart, as a choice. If that is refused too, the static loops to blame are unrolled.
"""

from __future__ import annotations

from typing import Any

from autolax._errors import ConversionError


class Remedies:
    def __init__(self, *, can_retry: bool = False) -> None:
        self.apart: set[Any] = set()
        """The merges that make no copies."""
        self.unrolled: set[object] = set()
        self._suspects: set[object] = set()
        self._can_retry = can_retry
        self._was_optional = self._has_backed_off = False
        self.has_unreadable = False
        """Whether any container has been changed under another name, so that reads need a closer look."""

    def would_keep_apart(self, error: ConversionError) -> bool:
        """Whether the call will be traced again for `error`, and no loop need be unrolled for it."""
        is_new = not getattr(error, "merges", set()) <= self.apart
        return is_new and self._can_retry and not self._has_backed_off

    def would_unroll(self, error: ConversionError) -> bool:
        return self._can_retry and not getattr(error, "loops", set()) <= self.unrolled

    def learn(self, error: ConversionError) -> bool:
        """False if nothing is left to try."""
        if getattr(error, "is_optional", False) and self.would_unroll(error):
            self.unrolled |= error.loops  # type: ignore[attr-defined]
            return True
        self._suspects |= getattr(error, "loops", set())
        self._was_optional |= getattr(error, "is_optional", False)
        if merges := getattr(error, "merges", set[Any]()) - self.apart:
            self.apart |= merges
            return True
        if self._suspects <= self.unrolled and (self._has_backed_off or not self._was_optional):
            return False
        self.unrolled |= self._suspects
        self.apart, self._has_backed_off = set(), True
        return True
