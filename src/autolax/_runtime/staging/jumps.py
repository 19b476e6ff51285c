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

from autolax._runtime.core import callables, nodes
from autolax._runtime.core.nodes import ATOMS, Children, Composite, Same
from autolax._runtime.core.stand_in import DEAD, Flag
from autolax._runtime.heap import abstraction, lifetimes
from autolax._runtime.heap.abstraction import AbstractValue, Either, Keep, Leaf, Node, Output
from autolax._runtime.heap.lifetimes import Failures, TryBlocks
from autolax._runtime.staging import emission
from autolax._runtime.staging.paths import Path
from autolax._runtime.values import choices, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Value

Exit = Any


class JumpKind(enum.Enum):
    BREAK = enum.auto()
    CONTINUE = enum.auto()
    RETURN = enum.auto()
    ONWARD = enum.auto()
    """Past the rest of an `elif` chain, or past the `else` of a loop."""


class Jump(Composite):
    """`keep` names the variables that are live where it lands."""

    __slots__ = ("keep", "value", "way")

    def __init__(self, way: JumpKind, keep: Collection[str], value: Any = None) -> None:
        self.way, self.keep, self.value = way, keep, value

    def take_apart(self) -> tuple[Hashable, Children]:
        return (self.way, tuple(self.keep)), [self.value]

    @classmethod
    def put_together(cls, aux: Any, parts: Children) -> Any:
        return cls(aux[0], aux[1], parts[0])


def break_(keep: Collection[str] = ()) -> Jump:
    return Jump(JumpKind.BREAK, keep)


def continue_(keep: Collection[str] = ()) -> Jump:
    return Jump(JumpKind.CONTINUE, keep)


def return_(value: Any = None, keep: Collection[str] = ()) -> Jump:
    return Jump(JumpKind.RETURN, keep, value)


def way_of(jump: Jump | None) -> JumpKind | None:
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


def land(exit: Exit, way: JumpKind) -> Exit:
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
    for key, (cell, joined, by_way) in exit.narrowed.items():
        known = [by_way.get(way_of(jump), DEAD) for _, jump in arriving]
        kept = {w: value for w, value in by_way.items() if w not in (way, None)}
        agreed = known[0] is not DEAD and len(set(map(abstraction.static_key, known))) == 1
        narrowed[key] = cell, joined, kept | ({None: known[0]} if agreed else {})
    return _exit_of([(logic.negate(logic.any_of(flag for flag, _ in others)), None), *others], narrowed)


def redirected(exit: Exit, way: JumpKind, to: JumpKind) -> Exit:
    kept = [
        (flag, Jump(to, jump.keep) if jump and jump.way is way else jump)
        for flag, jump in choices.options_of(exit)
    ]
    narrowed = {
        key: (cell, joined, {to if w is way else w: value for w, value in by_way.items()})
        for key, (cell, joined, by_way) in narrowed_by(exit).items()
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
    for cell, joined, by_way in narrowed_by(exit).values():
        if None in by_way and nodes.contents(cell) is joined:
            cell.cell_contents = by_way[None]


def abstract_narrowing(exit: Exit, abstract: abstraction.Abstractor) -> dict[int, dict[Any, AbstractValue]]:

    return {
        key: {way: Keep(value) for way, value in by_way.items()}
        for key, (cell, joined, by_way) in narrowed_by(exit).items()
        if nodes.contents(cell) is joined
    }


def ways_in(aval: AbstractValue) -> list[JumpKind | None]:
    if type(aval) is Either:
        return [way for _, option in aval.options for way in ways_in(option)]
    if type(aval) is Node:
        return [aval.aux[0]]
    return [] if abstraction.is_dead(aval) else [way_of(aval.obj)]  # type: ignore[union-attr]


def _static(aval: AbstractValue) -> Any:
    """The value if it is on the host, and otherwise DEAD."""
    if type(aval) is Leaf and not aval.type.shape and type(aval.source) is not Output:
        value = Value(aval.source, aval.kind)
        value.linear = aval.linear
        aval = Keep(value)
    is_static = type(aval) is Keep and (
        type(aval.obj) in ATOMS or (values.is_on_host(aval.obj) and not aval.obj.shape)
    )
    return abstraction.held_by(aval) if is_static else DEAD


def narrowing(paths: Sequence[Path], before: dict[int, Any], earlier: Exit) -> dict[int, Any]:
    """The narrowing of a joined exit. `before` has the cells as they were, and `earlier` is the exit then.

    What `earlier` knows of a way holds only on the last path, which had already jumped. Another path may take
    the same way now, with other values.
    """
    narrowed = {}
    inherited = narrowed_by(earlier)
    for key, (cell, old) in before.items():
        found: dict[Any, list[Any]] = {}
        for path in paths:
            for way in ways_in(path.result):
                now: Any = path.contents[key].children[0] if key in path.contents else Keep(old)  # type: ignore[union-attr]
                value = _static(path.narrowed.get(key, {}).get(way, now))
                had_jumped = path is paths[-1] and key not in path.contents
                if had_jumped and key in inherited and inherited[key][1] is old:
                    value = inherited[key][2].get(way, DEAD)
                found.setdefault(way, []).append(value)
        agreed = {w: v[0] for w, v in found.items() if v[0] is not DEAD and len(set(map(_key, v))) == 1}
        if agreed:
            narrowed[key] = cell, nodes.contents(cell), agreed
    return narrowed


def _key(value: Any) -> Hashable:
    return abstraction.static_key(values.held_in(value))  # type: ignore[no-any-return]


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
        if not self.blocks or (Failures.current() and TryBlocks.current().catching):
            return
        needed: set[str] = set()
        for _, jump in () if exit is DEAD else choices.options_of(exit):
            if jump is None and self.live is None:
                return
            needed.update(self.live or () if jump is None else jump.keep)
        for name, cell in self.cells.items():
            if name not in needed and not lifetimes.is_outer(cell):
                cell.cell_contents = DEAD
