"""The caller's own objects, for the few operations that can tell them from the copies that are traced.

Which object an argument is does not belong in the cache key until a trace has asked. The call is then
traced again, with the originals at hand.
"""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import walk
from autolax._runtime.core.context import CallState
from autolax._runtime.core.nodes import ATOMS, on_class
from autolax._runtime.heap import lifetimes
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.values import values

_LOWEST_ADDRESS = 2**22
WEAK = (weakref.WeakKeyDictionary, weakref.WeakSet)
"""No heap snapshot sees the keys of these."""


class IdentityGuard(enum.IntEnum):
    """What the cache key has to say about the arguments. Each includes those before it."""

    NOTHING = 0
    ALIASES = 1
    """Which of their arrays are one array."""
    GLOBALS = 2
    """Which of them the function also reaches as globals."""
    ALL = 3
    """Which objects they are."""


class Copies(CallState, dict[int, Any]):
    """By the id of each copy among the arguments: the caller's object, or None if the cache key omits that."""

    is_inherited = True

    def __init__(self) -> None:
        self.need = IdentityGuard.NOTHING
        """What the trace has asked about them."""
        self.ids: dict[int, bool] = {}
        """The numbers that `id` has given, and whether each was for one of them."""


def _is_a_copy(obj: object) -> bool:
    return id(obj) in Copies.current()


def _is_outer(obj: object) -> bool:
    """Whether a global or closed-over value leads to `obj`, or to the bare array in it."""
    outer = Inputs.current().outer_state
    return outer is not None and id(values.held_in(obj)) in outer.seen


def _ask(need: IdentityGuard) -> None:
    copies = Copies.current()
    copies.need = max(copies.need, need)


def of(obj: object) -> Any:
    """The caller's object if `obj` is a copy whose original is known, and otherwise `obj`."""
    original = Copies.current().get(id(obj))
    return obj if original is None else original


def own(obj: object) -> Any:
    """The caller's object, if `obj` is a copy of one. It takes a second trace to learn which."""
    if _is_a_copy(obj):
        _ask(IdentityGuard.ALL)
    return of(obj)


def are_one(a: object, b: object) -> bool:
    """`a is b` in the eager run, for two objects that are distinct here."""
    if type(a) is not type(b) or not (_is_a_copy(a) or _is_a_copy(b)):
        return False
    if _is_a_copy(a) and _is_a_copy(b):
        if values.is_numeric(a):
            _ask(IdentityGuard.ALIASES)
        return False
    if _is_outer(a) or _is_outer(b):
        _ask(IdentityGuard.GLOBALS)
    return of(a) is values.held_in(b) or of(b) is values.held_in(a)


def _is_exposed(key: object) -> bool:
    """Whether `key` is or holds an object that is compared by identity, and may have both a copy and an original."""
    parts = walk.leaves(key, (tuple, frozenset))
    return any((_is_a_copy(x) or _is_outer(x)) and on_class(x, "__eq__") is object.__eq__ for x in parts)


def _are_equal(a: object, b: object) -> bool:
    if type(a) is type(b) is tuple:
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if type(a) is type(b) is frozenset:
        return len(a) == len(b) and all(any(_are_equal(x, y) for y in b) for x in a)
    return a is b or are_one(a, b) or (type(a) in ATOMS and type(b) in ATOMS and a == b)


def as_key(key: object, keys: Any) -> Any:
    """`key`, or the one among `keys` that it equals in the eager run."""
    if isinstance(keys, WEAK) and lifetimes.outlives_the_call(keys):
        return own(key)
    if not Copies.current() or not _is_exposed(key) or key in keys:
        return key
    return next((other for other in keys if _are_equal(key, other)), key)


def as_members(other: Any, of_set: Any) -> Any:
    """The other operand of an operation on a set, with its members as that set has them."""
    if not isinstance(of_set, (set, frozenset)) or type(other) not in (set, frozenset, list, tuple):
        return other
    return type(other)(as_key(member, of_set) for member in other) if any(map(_is_exposed, other)) else other


def id_of(obj: object) -> int:
    is_copy, number = _is_a_copy(obj), id(of(obj))
    if is_copy:
        _ask(IdentityGuard.ALIASES)
    elif _is_outer(obj):
        return id(values.held_in(obj))
    if copies := Copies.current():
        copies.ids[number] = is_copy
    return number


def check_ids(containers: Iterable[Any]) -> None:
    """The ids of copies do for finding repeats within a call, but not as keys of `containers`, which outlive it."""
    ids = Copies.current().ids
    keys = [key for each in containers if isinstance(each, (dict, set)) for key in each if type(key) is int]
    if any(ids.get(key) is False for key in keys):
        raise ConversionError(
            "the `id` of an object that this call makes is kept as a key, and each call would make another object",
            "Key the state by a name or a position.",
        )
    if any(ids.values()) and any(key in ids or key > _LOWEST_ADDRESS for key in keys):
        _ask(IdentityGuard.ALL)
