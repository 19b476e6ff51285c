"""The caller's own objects, for the few operations that can tell them from the copies that are traced.

Which object an argument is does not belong in the cache key until a trace has asked. The call is then
traced again, with the originals at hand.
"""

from __future__ import annotations

import enum
from typing import Any

from autolax._runtime.state import values
from autolax._runtime.state.context import here


class Need(enum.IntEnum):
    """What the cache key has to say about the arguments. Each includes those before it."""

    NOTHING = 0
    ALIASES = 1
    """Which of their arrays are one array."""
    GLOBALS = 2
    """Which of them the function also reaches as globals."""
    ALL = 3
    """Which objects they are, but for JAX arrays, which cannot change."""


def _is_a_copy(obj: Any) -> bool:
    return id(obj) in here.scope.root.copies


def _ask(need: Need) -> None:
    copies = here.scope.root.copies
    copies.need = max(copies.need, need)


def of(obj: Any) -> Any:
    original = here.scope.root.copies.get(id(obj))
    return obj if original is None else original


def are_one(a: Any, b: Any) -> bool:
    """`a is b` in the eager run, for two objects that are distinct here."""
    if type(a) is not type(b) or not (_is_a_copy(a) or _is_a_copy(b)):
        return False
    outer = here.scope.root.outer_state
    if _is_a_copy(a) and _is_a_copy(b):
        _ask(Need.ALIASES if type(a) is values.Value else Need.NOTHING)
        return False
    raw = [_bare(x) for x in (a, b)]
    if outer is not None and any(id(x) in outer.seen for x in raw):
        _ask(Need.GLOBALS)
    return of(a) is raw[1] or of(b) is raw[0]


def _bare(obj: Any) -> Any:
    return obj.held if type(obj) is values.Value else obj


def as_key(key: Any, keys: Any) -> Any:
    """`key`, or the one among `keys` that it is in the eager run."""
    root = here.scope.root
    is_outer = root.outer_state is not None and id(key) in root.outer_state.seen
    if not root.copies or not (is_outer or _is_a_copy(key)):
        return key
    return next((other for other in keys if other is not key and are_one(key, other)), key)


def id_of(obj: Any) -> int:
    if _is_a_copy(obj):
        _ask(Need.ALIASES if values.kind_of(obj) is values.Kind.JAX else Need.ALL)
    return id(_bare(obj) if type(obj) is values.Value and _is_outer_array(obj) else of(obj))


def _is_outer_array(box: values.Value) -> bool:
    outer = here.scope.root.outer_state
    return outer is not None and id(box.held) in outer.seen
