"""Room on the stack, for code that takes more frames converted than it does as it was written."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock = threading.Lock()
_limits: list[int] = []
"""The user's own limit, and then the limit that each thread in need of room asked for."""


def users_limit() -> int:
    return next(iter(_limits), sys.getrecursionlimit())


@contextmanager
def room_to_recurse(frames: int = 5_000) -> Iterator[None]:
    with _lock:
        _limits.extend([frames] if _limits else [sys.getrecursionlimit(), frames])
        sys.setrecursionlimit(max(_limits))
    try:
        yield
    finally:
        with _lock:
            if sys.getrecursionlimit() != max(_limits):  # The user has set another.
                _limits[0] = sys.getrecursionlimit()
            del _limits[_limits.index(frames, 1)]
            sys.setrecursionlimit(max(_limits) if _limits[1:] else _limits.pop())
