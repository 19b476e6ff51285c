"""Choose the parts of the arguments that are left out until a trace reads them. `values/unread` has their stand-in.

Leaving a part out costs a second trace if it is read after all. So it is done only for a part that would slow every
call down, or compile the function again and again.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable

from autolax._boundary.arguments import Branch, FromNumPy, Known, Spec, Window, labels_of
from autolax._runtime.core import handlers
from autolax._runtime.integrations import streams
from autolax._runtime.values.values import Kind

_LARGE = 64
_MOST_MISTAKES = 8
_CONTAINERS = (list, dict, set, collections.deque, collections.defaultdict, collections.Counter)


class UnreadParts:
    """For one function. A part goes by its *label*: the attribute, key or variable that holds it."""

    def __init__(self) -> None:
        self.labels: dict[Hashable, bool] = {}
        """Those that are left out, and whether each held arrays."""
        self._needed: set[Hashable] = {None}
        self._lengths: dict[Hashable, int] = {}
        self._other_answers = collections.Counter[Hashable]()

    def need(self, label: Hashable) -> None:
        self._needed.add(label)
        self.labels.pop(label, None)

    def note_other_answer(self, label: Hashable) -> None:
        """What a trace asked of a part has changed. If that goes on, the part is better copied."""
        self._other_answers[label] += 1
        if self._other_answers[label] > _MOST_MISTAKES:
            self.need(label)

    def choose(self, named: Iterable[tuple[str, Spec, bool]]) -> bool:
        """Look at arguments that are about to be compiled for, each of which may be a variable that is written to.

        True if more is left out from now on.
        """
        count = len(self.labels)
        for name, spec, is_written in named:
            self._survey(name, spec, is_attribute=False, is_written=is_written)
        return len(self.labels) > count

    def _survey(
        self, label: Hashable, spec: Spec, *, is_attribute: bool, is_written: bool
    ) -> tuple[int, int]:
        """The number of items under `spec`, and of arrays."""
        spec = spec.spec if type(spec) is Known else spec
        if type(spec) is not Branch:
            return 1, type(spec) in (Kind, FromNumPy, Window)
        is_plain = isinstance(spec.handler, handlers.Instance) and not handlers.is_pytree(spec.cls)
        children = zip(labels_of(spec.handler, spec.aux, label), spec.children, strict=False)
        found = [self._survey(*each, is_attribute=is_plain, is_written=is_written) for each in children]
        length = len(spec.aux) if type(spec.aux) is frozenset else len(found)
        items, arrays = max(sum(n for n, _ in found), length) + 1, sum(n for _, n in found)
        if spec.handler is streams.HANDLER:
            is_left_out, items, arrays = is_attribute, 1, 0
        elif spec.cls in _CONTAINERS:
            grows = self._lengths.setdefault(label, length) != length
            is_a_log = spec.cls is list and (is_written or (is_attribute and not length))
            is_left_out = grows or is_a_log or (items > _LARGE and (is_attribute or not arrays))
        else:
            is_left_out = is_plain and is_attribute and items > _LARGE
        # What is under a number is a row of a table. Those are all read, and each would cost a trace.
        is_left_out &= isinstance(label, str)
        if is_left_out and label not in self._needed and (len(self._needed) <= _MOST_MISTAKES or not arrays):
            self.labels[label] = bool(arrays)
            return 1, arrays
        return items, arrays
