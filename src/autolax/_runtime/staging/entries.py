"""What one variable or item holds on each of the paths that are about to meet."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from autolax._runtime.core import shapes
from autolax._runtime.core.remedies import Maker, Unreadable
from autolax._runtime.core.stand_in import UNBOUND
from autolax._runtime.core.structure import Shape
from autolax._runtime.heap import aliases, forms
from autolax._runtime.heap.forms import Either, Form, Keep, Leaf
from autolax._runtime.staging import runs
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Value


class Entry(NamedTuple):
    """What something is on a path, where all of `guards` hold."""

    path: int
    guards: tuple[Any, ...]
    form: Any

    def holding(self, form: Form) -> Entry:
        return Entry(self.path, self.guards, form)

    @property
    def is_old(self) -> bool:
        return type(self.form) is Keep

    @property
    def which(self) -> int:
        """Equal for entries that hold one object."""
        return id(self.form.obj if self.is_old else self.form)


def all_the_same(entries: Sequence[Entry]) -> bool:
    if not all(entry.is_old for entry in entries):
        return False
    kept = [entry.form.obj for entry in entries]
    return all(obj is kept[0] for obj in kept) or len(set(map(forms.static_key, kept))) == 1


class Reader:
    """Looks into entries. An old object may have other contents on each path."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._opened: dict[tuple[int, int], tuple[Any, Form]] = {}

    def options(self, entries: Iterable[Entry]) -> list[Entry]:
        """The entries, with each choice spread into its alternatives."""
        found = []
        for entry in entries:
            form, facts = entry.form, self.paths[entry.path].facts
            if entry.is_old and type(form.obj) is Choice:
                options = choices.possible(form.obj, facts)
                form = Either([(Keep(flag), Keep(values.boxed(value))) for flag, value in options])
            if type(form) is not Either:
                found.append(entry)
                continue
            for flag, option in form.options:
                guard = forms.held_by(flag)
                guard = logic.known(guard, facts) if type(guard) is Value else guard
                if guard is not False:
                    guards = entry.guards if guard is True else (*entry.guards, guard)
                    found += self.options([Entry(entry.path, guards, option)])
        return found

    def opened(self, path: int, form: Form, shape: Shape | None = None) -> Form:
        """The contents of an object on this path."""
        if type(form) is not Keep:
            return form
        obj = form.obj
        if id(obj) in self.paths[path].contents:
            return self.paths[path].contents[id(obj)]
        if (path, id(obj)) not in self._opened:
            shape = shape or shapes.shape_of(obj)
            assert shape is not None
            self._opened[path, id(obj)] = obj, forms.Freezer(lambda _: True).contents(obj, shape)
        return self._opened[path, id(obj)][1]

    def leaf(self, path: int, form: Any) -> Leaf:
        """A number, or the contents of an array on this path."""
        if type(form) is Leaf:
            return form
        obj = form.obj
        if type(obj) is not Value:
            return Leaf(obj, values.type_of(obj), values.kind_of(obj))
        contents: dict[int, Any] = self.paths[path].contents
        if id(obj) in contents:
            return contents[id(obj)]  # type: ignore[no-any-return]
        if id(obj.base) in contents:
            raise Unreadable(
                "a view is merged with another array while a traced branch stores into its base",
                "Take a `.copy()` of the view.",
                None,
                [Maker(aliases.this_merge())],
            )
        return forms.Freezer(lambda _: False, in_place=True).leaf(obj)

    def aligned(self, nodes: list[Entry]) -> list[Entry]:
        """The contents of objects of one family, with the same parts in the same places."""
        first = nodes[0].form
        if isinstance(first.shape, shapes.Instance):
            return with_all_attributes(nodes)
        if first.cls not in (list, tuple):
            return nodes
        lists = runs.aligned([(entry.form, functools.partial(self.leaf, entry.path)) for entry in nodes])
        return [entry.holding(form) for entry, form in zip(nodes, lists, strict=True)]


def with_all_attributes(entries: Sequence[Entry]) -> list[Entry]:
    """An attribute that is set on only some paths is unbound on the others, as a variable would be."""
    names = tuple(dict.fromkeys(name for entry in entries for name in entry.form.layout))
    result = []
    for entry in entries:
        own = dict(zip(entry.form.layout, entry.form.parts, strict=True))
        parts = [own.get(name) or Keep(UNBOUND) for name in names]
        result.append(entry.holding(replace(entry.form, layout=names, parts=parts)))
    return result
