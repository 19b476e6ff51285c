"""Tell the executions of one line apart, in a way that holds from one trace of the code around it to the next."""

from __future__ import annotations

import collections
from collections.abc import Hashable
from dataclasses import dataclass, field

from autolax._errors import is_rewritten, user_frames
from autolax._runtime.core.context import ScopeState


@dataclass(eq=False)
class Visits(ScopeState):
    """For the nearest staged loop: its key, and how often this trace of it has been at each place."""

    is_inherited = True
    key: Hashable = None
    counts: collections.Counter[Hashable] = field(default_factory=collections.Counter)


def key_of_visit() -> Hashable:
    """The same for this execution of the running code in each trace, whoever has called the converted function."""
    visits = Visits.current()
    stack = tuple((id(frame.f_code), frame.f_lasti) for frame in user_frames() if is_rewritten(frame.f_code))
    visits.counts[stack] += 1
    return visits.key, stack, visits.counts[stack]
