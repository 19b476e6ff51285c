"""`break`, `continue` and `return` as values.

A block gives an *exit*: None if it ran to its end, a `Jump`, or a choice of those.
"""

from __future__ import annotations

import dis
import enum
import functools
import types
from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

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
    """A `break`, `continue` or `return` on its way out of blocks. `keep` names the variables live where it lands."""

    __slots__ = ("keep", "kind", "value")

    def __init__(self, kind: JumpKind, keep: Collection[str], value: Any = None) -> None:
        self.kind, self.keep, self.value = kind, keep, value

    def take_apart(self) -> tuple[Hashable, Children]:
        return (self.kind, tuple(self.keep)), [self.value]

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Jump:
        return cls(aux[0], aux[1], children[0])


class Narrowed(NamedTuple):
    """A variable that a join has made traced, though it is static for each kind of jump.

    After `if x > 0: i = 1; break`, the code that runs next can still have the old, static `i`.
    """

    cell: types.CellType
    joined: object
    """What the join put in the cell. Once that is replaced, this record is void."""
    static: dict[JumpKind | None, Any]
    """Its value for each kind of jump. None stands for the paths that are still running."""


def break_(keep: Collection[str] = ()) -> Jump:
    return Jump(JumpKind.BREAK, keep)


def continue_(keep: Collection[str] = ()) -> Jump:
    return Jump(JumpKind.CONTINUE, keep)


def return_(value: object = None, keep: Collection[str] = ()) -> Jump:
    return Jump(JumpKind.RETURN, keep, value)


def kind_of(jump: Jump | None) -> JumpKind | None:
    return None if jump is None else jump.kind


def narrowed_by(exit: Exit) -> dict[int, Narrowed]:
    return exit.narrowed if type(exit) is Choice else {}


def running(exit: Exit) -> Flag:
    if exit is None:
        return True
    return logic.known(logic.any_of(flag for flag, jump in choices.options_of(exit) if jump is None))


def _exit_of(kept: Sequence[tuple[Flag, Jump | None]], narrowed: dict[int, Narrowed]) -> Exit:
    if len(kept) == 1:
        return kept[0][1]
    exit = Choice(kept, None)
    exit.narrowed = narrowed
    return exit


def jumped(exit: Exit) -> Exit:
    """`exit`, on the paths that are not still running."""
    kept = [(flag, jump) for flag, jump in choices.options_of(exit) if jump is not None]
    return _exit_of(kept, narrowed_by(exit))


def land(exit: Exit, kind: JumpKind) -> Exit:
    """`exit` at the place where jumps of this kind arrive: the paths that took one are running again."""
    if exit is None or (type(exit) is Jump and exit.kind is kind):
        return None
    options = choices.options_of(exit)
    arriving = [kind_of(jump) for _, jump in options if kind_of(jump) in (kind, None)]
    if kind not in arriving:
        return exit
    others = [(flag, jump) for flag, jump in options if kind_of(jump) not in (kind, None)]
    if not others:
        return None
    narrowed = {}
    for key, each in exit.narrowed.items():
        known = [each.static.get(k, DEAD) for k in arriving]
        static = {k: value for k, value in each.static.items() if k not in (kind, None)}
        if known[0] is not DEAD and len(set(map(abstraction.static_key, known))) == 1:
            static[None] = known[0]
        narrowed[key] = each._replace(static=static)
    return _exit_of([(logic.negate(logic.any_of(flag for flag, _ in others)), None), *others], narrowed)


def redirected(exit: Exit, kind: JumpKind, to: JumpKind) -> Exit:
    options = choices.options_of(exit)
    kept = [(flag, Jump(to, jump.keep) if kind_of(jump) is kind else jump) for flag, jump in options]
    narrowed = {
        key: each._replace(static={to if k is kind else k: value for k, value in each.static.items()})
        for key, each in narrowed_by(exit).items()
    }
    return _exit_of(kept, narrowed)


def result(exit: Exit) -> Any:
    """What a function returns, given the exit of its body."""
    returned = [(flag, None if jump is None else jump.value) for flag, jump in choices.options_of(exit)]
    return returned[0][1] if len(returned) == 1 else emission.one_of(returned, "the result")


def still_narrowed(exit: Exit) -> dict[int, Narrowed]:
    """The records of `exit` whose variables have not been assigned since the join."""
    return {key: each for key, each in narrowed_by(exit).items() if nodes.contents(each.cell) is each.joined}


def narrow(exit: Exit) -> None:
    """Give the variables the static values that they have on the paths that are still running."""
    for each in still_narrowed(exit).values():
        if None in each.static:
            each.cell.cell_contents = each.static[None]


def kinds_in(value: AbstractValue) -> list[JumpKind | None]:
    if type(value) is Either:
        return [kind for _, option in value.options for kind in kinds_in(option)]
    if type(value) is Node:
        return [value.aux[0]]
    return [] if abstraction.is_dead(value) else [kind_of(abstraction.held_by(value))]


def _static(value: AbstractValue) -> Any:
    """The value if it is on the host, and otherwise DEAD."""
    obj = value.obj if type(value) is Keep else DEAD
    if type(value) is Leaf and not value.type.shape and type(value.source) is not Output:
        obj = Value(value.source, value.kind)
        obj.linear = value.linear
    return obj if type(obj) in ATOMS or (values.is_on_host(obj) and not obj.shape) else DEAD


def narrowing(paths: Sequence[Path], before: dict[int, Any], earlier: Exit) -> dict[int, Narrowed]:
    """Find the variables that are static for each kind of jump. `before` has each cell with its old contents.

    `earlier` is the exit before the branch. What it knows holds only on the last path, which had already jumped.
    Another path may take the same kind of jump now, with other values.
    """
    narrowed, inherited = {}, narrowed_by(earlier)
    for key, (cell, old) in before.items():
        found: dict[JumpKind | None, list[Any]] = {}
        for path in paths:
            contents: Any = path.contents.get(key)
            now, static = contents.children[0] if contents else Keep(old), path.narrowed.get(key, {})
            had_jumped = path is paths[-1] and contents is None
            for kind in kinds_in(path.result):
                value = _static(Keep(static[kind]) if kind in static else now)
                if had_jumped and key in inherited and inherited[key].joined is old:
                    value = inherited[key].static.get(kind, DEAD)
                found.setdefault(kind, []).append(value)
        agreed = {k: v[0] for k, v in found.items() if v[0] is not DEAD and len(set(map(_key, v))) == 1}
        if agreed:
            narrowed[key] = Narrowed(cell, nodes.contents(cell), agreed)
    return narrowed


def _key(value: object) -> object:
    return abstraction.static_key(values.held_in(value))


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
