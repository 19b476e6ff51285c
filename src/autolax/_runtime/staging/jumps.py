"""`break`, `continue` and `return` as values.

A block gives an *exit*: None if it ran to its end, a `Jump`, or a choice of those.
"""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any

from autolax._runtime.core import callables, structure
from autolax._runtime.core.stand_in import DEAD, Flag
from autolax._runtime.core.structure import ATOMS, Composite, Parts, Same
from autolax._runtime.heap import forms, lifetimes
from autolax._runtime.heap.forms import Either, Form, Keep, Leaf, Node, Output
from autolax._runtime.heap.lifetimes import Failures, Handlers
from autolax._runtime.staging import emission
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Value

Exit = Any


class Way(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    ONWARD = enum.auto()
    """Past the rest of an `elif` chain, or past the `else` of a loop."""


class Jump(Composite):
    """`keep` names the variables that are live where it lands."""

    __slots__ = ("keep", "value", "way")

    def __init__(self, way: Way, keep: Collection[str], value: Any = None) -> None:
        self.way, self.keep, self.value = way, keep, value

    def take_apart(self) -> tuple[Hashable, Parts]:
        return (self.way, tuple(self.keep)), [self.value]

    @classmethod
    def put_together(cls, layout: Any, parts: Parts) -> Any:
        return cls(layout[0], layout[1], parts[0])


def break_(keep: Collection[str] = ()) -> Jump:
    return Jump(Way.BREAK, keep)


def continue_(keep: Collection[str] = ()) -> Jump:
    return Jump(Way.CONTINUE, keep)


def return_(value: Any = None, keep: Collection[str] = ()) -> Jump:
    return Jump(Way.RETURN, keep, value)


def way_of(jump: Jump | None) -> Way | None:
    return None if jump is None else jump.way


def narrowed_by(exit: Exit) -> dict[int, Any]:
    return exit.narrowed if type(exit) is Choice else {}


def running(exit: Exit) -> Flag:
    return exit is None or logic.known(
        logic.any_of(flag for flag, jump in choices.options_of(exit) if jump is None)
    )


def _exit_of(kept: Sequence[tuple[Flag, Jump | None]], narrowed: dict[int, Any]) -> Exit:
    if len(kept) == 1:
        return kept[0][1]
    exit = Choice(kept, None)
    exit.narrowed = narrowed
    return exit


def jumped(exit: Exit) -> Exit:
    """`exit`, on the paths that are not still running."""
    return _exit_of(
        [option for option in choices.options_of(exit) if option[1] is not None], narrowed_by(exit)
    )


def land(exit: Exit, way: Way) -> Exit:
    """`exit` at the place that this kind of jump goes to."""
    if type(exit) is not Choice:
        return None if way_of(exit) is way else exit
    arriving = [(flag, jump) for flag, jump in exit.options if way_of(jump) in (way, None)]
    others = [(flag, jump) for flag, jump in exit.options if way_of(jump) not in (way, None)]
    if not any(jump for _, jump in arriving):
        return exit
    if not others:
        return None
    narrowed = {}
    for key, (cell, merged, by_way) in exit.narrowed.items():
        known = [by_way.get(way_of(jump), DEAD) for _, jump in arriving]
        kept = {w: value for w, value in by_way.items() if w not in (way, None)}
        agreed = known[0] is not DEAD and len(set(map(forms.static_key, known))) == 1
        narrowed[key] = cell, merged, kept | ({None: known[0]} if agreed else {})
    return _exit_of([(logic.negate(logic.any_of(flag for flag, _ in others)), None), *others], narrowed)


def redirected(exit: Exit, way: Way, to: Way) -> Exit:
    kept = [
        (flag, Jump(to, jump.keep) if jump and jump.way is way else jump)
        for flag, jump in choices.options_of(exit)
    ]
    narrowed = {
        key: (cell, merged, {to if w is way else w: value for w, value in by_way.items()})
        for key, (cell, merged, by_way) in narrowed_by(exit).items()
    }
    return _exit_of(kept, narrowed)


def result(exit: Exit) -> Any:
    """What a function returns, given the exit of its body."""
    returned = [(flag, None if jump is None else jump.value) for flag, jump in choices.options_of(exit)]
    return returned[0][1] if len(returned) == 1 else emission.one_of(returned, "the result")


# Where a path that has jumped meets one that has not, a Python value becomes traced. The code that runs
# next runs only for the second, so the exit remembers the value for each way of leaving, and puts it back.


def narrow(exit: Exit) -> None:
    """Give the variables the static values that they have on the paths that are still running."""
    for cell, merged, by_way in narrowed_by(exit).values():
        if None in by_way and structure.contents(cell) is merged:
            cell.cell_contents = by_way[None]


def frozen_narrowing(exit: Exit, freeze: forms.Freezer) -> dict[int, dict[Any, Form]]:

    return {
        key: {way: Keep(value) for way, value in by_way.items()}
        for key, (cell, merged, by_way) in narrowed_by(exit).items()
        if structure.contents(cell) is merged
    }


def ways_in(form: Form) -> list[Way | None]:
    if type(form) is Either:
        return [way for _, option in form.options for way in ways_in(option)]
    if type(form) is Node:
        return [form.layout[0]]
    return [] if forms.is_dead(form) else [way_of(form.obj)]  # type: ignore[union-attr]


def _static(form: Form) -> Any:
    """The value if it is on the host, and otherwise DEAD."""
    if type(form) is Leaf and not form.type.shape and type(form.source) is not Output:
        value = Value(form.source, form.kind)
        value.linear = form.linear
        form = Keep(value)
    is_static = type(form) is Keep and (
        type(form.obj) in ATOMS or (values.is_on_host(form.obj) and not form.obj.shape)
    )
    return forms.held_by(form) if is_static else DEAD


def narrowing(paths: Sequence[Path], before: dict[int, Any], earlier: Exit) -> dict[int, Any]:
    """The narrowing of a merged exit. `before` has the cells as they were, and `earlier` is the exit then.

    What `earlier` knows of a way holds only on the last path, which had already jumped. Another path may take
    the same way now, with other values.
    """
    narrowed = {}
    inherited = narrowed_by(earlier)
    for key, (cell, old) in before.items():
        found: dict[Any, list[Any]] = {}
        for path in paths:
            for way in ways_in(path.result):
                now: Any = path.contents[key].parts[0] if key in path.contents else Keep(old)  # type: ignore[union-attr]
                value = _static(path.narrowed.get(key, {}).get(way, now))
                had_jumped = path is paths[-1] and key not in path.contents
                if had_jumped and key in inherited and inherited[key][1] is old:
                    value = inherited[key][2].get(way, DEAD)
                found.setdefault(way, []).append(value)
        agreed = {w: v[0] for w, v in found.items() if v[0] is not DEAD and len(set(map(_key, v))) == 1}
        if agreed:
            narrowed[key] = cell, structure.contents(cell), agreed
    return narrowed


def _key(value: Any) -> Hashable:
    return forms.static_key(values.held_in(value))  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=4096)
def _assigned(block: Same) -> frozenset[str]:
    """The free variables that this code, or code inside it, assigns or deletes."""
    code = block.obj
    found = {i.argval for i in dis.get_instructions(code) if i.opname in ("STORE_DEREF", "DELETE_DEREF")}
    inner = (_assigned(Same(c)) for c in code.co_consts if isinstance(c, types.CodeType))
    return frozenset(found.union(*inner) & set(code.co_freevars))


def can_leave(code: types.CodeType) -> bool:
    """Whether a block holds a `break` or a `return`."""
    return any(not {"break_", "return_"}.isdisjoint(each.co_names) for each in callables.nested_codes(code))


class Variables:
    """The variables that some blocks assign. `live` names those still needed if they run to their end."""

    def __init__(self, blocks: Iterable[Any] = (), live: Collection[str] | None = None) -> None:
        self.blocks = [block for block in blocks if block is not None]
        self.live = live

    @functools.cached_property
    def cells(self) -> dict[str, Any]:
        return {
            name: cell
            for block in self.blocks
            for name, cell in zip(block.__code__.co_freevars, block.__closure__ or (), strict=True)
            if name in _assigned(Same(block.__code__))
        }

    def forget_dead(self, exit: Exit) -> None:
        """Mark the variables that nothing reads after `exit`, so that they need not agree with other paths."""
        if not self.blocks or (Failures.current() and Handlers.current().catching):
            return
        needed: set[str] = set()
        for _, jump in () if exit is DEAD else choices.options_of(exit):
            if jump is None and self.live is None:
                return
            needed.update(self.live or () if jump is None else jump.keep)
        for name, cell in self.cells.items():
            if name not in needed and not lifetimes.is_outer(cell):
                cell.cell_contents = DEAD
