"""What one trace has in place of the hidden arguments, and of the parts of arguments that are left out."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from autolax._boundary.arguments import Builder, Flattener, Spec
from autolax._boundary.unread import UnreadParts
from autolax._errors import ConversionError, Site
from autolax._runtime.calls import roots
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.context import Root
from autolax._runtime.core.retrace import JAX_ARGUMENTS, RetraceHints
from autolax._runtime.heap import outer_state
from autolax._runtime.heap.guards import HiddenArguments, Reads
from autolax._runtime.heap.snapshots import Recording
from autolax._runtime.integrations.streams import Stream
from autolax._runtime.values.unread import Unread
from autolax._runtime.values.values import Kind


class Copying:
    """`flat` has the caller's objects. It is None if JAX traces again for a call whose arguments are all arrays."""

    def __init__(self, flat: Flattener | None, hidden: HiddenArguments, parts: UnreadParts, is_direct: bool):
        self._originals = flat.objects if flat else []
        self._hidden, self._parts, self._is_direct = hidden, parts, is_direct
        self._unread: list[tuple[int, Hashable, Unread]] = []
        self._is_in_a_global = False
        self._keys: list[Hashable] = []
        self._names: dict[int, str] = {}
        """For the id of each object and array that only a hidden argument leads to, the name of that."""

    def left_out(self, position: int, label: Hashable, tail: list[Any] | None) -> Unread:
        need = functools.partial(self._parts.need, label)
        unread = Unread(self._originals[position], tail if self._is_direct else None, need)
        # Any other list may belong to the outer trace, which has to see its items at once.
        unread._can_append &= self._is_direct or self._is_in_a_global
        self._unread.append((position, label, unread))
        return unread

    def answers(self) -> list[tuple[int, Hashable, Any]]:
        return [(position, label, each._answers) for position, label, each in self._unread if each._answers]

    @contextmanager
    def hidden_arguments(
        self, build: Builder, named: Mapping[Hashable, tuple[str, Spec]], call: roots.Call, root: Root
    ) -> Iterator[None]:
        """Build the hidden arguments, which `named` has in reverse order.

        Python assigns a global in its module, so one that is assigned holds the copy's contents for the time being.
        """
        reads, swapped, self._keys = Reads.of(root), [], list(named)[::-1]
        for key in self._keys:
            (name, spec), position = named[key], len(build.objects)
            known, self._is_in_a_global = set(build.copies()), type(key) is tuple
            copy, variable = build.argument(name, spec), self._originals[position]
            if type(variable) is not nodes.Global:
                Recording.of(root).hidden.add(id(variable))
            elif key in self._hidden.assigned:
                swapped.append((variable, nodes.contents(variable), nodes.contents(copy)))
                copy = build.objects[position] = variable
            self._names |= dict.fromkeys(build.copies().keys() - known, name)
            reads.copies[key] = reads.copies[id(copy)] = copy
            call.hidden = [*call.hidden, (name, copy)]
        for _, box in build.arrays:
            is_as_given = id(box) in self._names or RetraceHints.of(root).may(JAX_ARGUMENTS)
            box.eager.made_by_jax = box.kind is Kind.JAX and is_as_given
        reads.objects = dict(zip(map(id, self._originals), build.objects, strict=False))
        try:
            for variable, _, contents in swapped:
                handlers.CELL.fill(variable, None, [contents])
            yield
        finally:
            for variable, contents, _ in swapped:
                handlers.CELL.fill(variable, None, [contents])

    def check_changes(self, outcome: roots.Outcome, site: Site | None) -> None:
        """Under an outer trace, nothing traced may be left where it would outlive that."""
        if self._is_direct:
            return
        stored = (self._names.get(id(box)) for _, box in outcome.stored)
        changed = (x for x in outcome.changed if type(x) is not Stream and id(x) in self._names)
        contents = ((x, nodes.contents(x) if type(x) is nodes.Global else x) for x in changed)
        for name in filter(
            None, [*stored, *(self._names[id(x)] for x, new in contents if outer_state.is_traced(new))]
        ):
            raise outer_state.refusal(None, name, site)

    def leave_nothing_out(self) -> bool:
        for _, label, _ in self._unread:
            self._parts.need(label)
        return bool(self._unread)

    def back_off(self, error: ConversionError, hints: RetraceHints) -> bool:
        """Give the next trace more that is real, in case `error` is for want of that. False if nothing is left."""
        hidden = self._hidden
        if self.leave_nothing_out():
            return True
        keys = [key for key in self._keys if key in hidden.variables]
        only_read = [key for key in keys if key not in hidden.written]
        if keys and not only_read:
            hints.refusal = hints.refusal or error
        if keys:
            hidden.make_constant(only_read or keys)
            hints.made_constant += only_read or keys
            return True
        for key in hints.made_constant:
            del hidden.constant[key]  # It did not help.
        return False
