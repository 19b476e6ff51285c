"""Dicts and enums, looked up by a traced key: a branch over the keys that they have."""

from __future__ import annotations

import collections
import enum
import functools
import operator
from collections.abc import Callable
from typing import Any

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.core.context import Halt, Unroll
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.ops import containers
from autolax._runtime.staging import branches, failures
from autolax._runtime.values import choices, logic, values


def key_error(key: Any) -> Any:
    raise KeyError(key)


def missing_key(key: Any) -> None:
    """Whether the key is new is known only at run time, so this refusal is raised then."""
    problem = "a traced key is added to a dict"
    failures.add(
        [(True, ConversionError(problem, "Make the dict with all its keys first, or use an array."), None)]
    )
    raise Halt


def with_each_key(keys: Any, key: Any, found: Callable[[Any], Any], missing: Callable[[], Any]) -> Any:
    if type(key) is tuple and any(type(part) is choices.Choice for part in key):

        def chosen(*parts: Any) -> Any:
            if values.is_late(parts):
                return with_each_key(keys, parts, found, missing)
            return found(parts) if parts in keys else missing()

        return choices.resolve(chosen, *key)
    if all(part.is_host for part in _scalars(key)):
        raise Unroll("its index is needed as a key of a dict or set")
    arms, before = [], False
    for candidate in list(keys):
        flag = logic.both(
            logic.negate(before), logic.truth(rt.comparisons.ordered(operator.eq, key, candidate))
        )
        arms.append((flag, functools.partial(found, candidate)))
        before = logic.either(before, flag)
    return branches.branch([*arms, (logic.negate(before), missing)], [keys, found, missing])


def _scalars(key: Any) -> list[values.Value]:
    if isinstance(key, tuple):
        return [part for x in key for part in _scalars(x)]
    if isinstance(key, StandIn) and type(key) is not values.Value:
        raise key._refusal("a key of a dict or set")
    return [key] if type(key) is values.Value else []


def look_up(mapping: Any, key: Any, missing: Callable[[], Any]) -> Any:
    if isinstance(mapping, (collections.defaultdict, collections.Counter)):
        hash(key)
    return with_each_key(mapping, key, mapping.__getitem__, missing)


def member(cls: type[enum.Enum], value: Any) -> Any:
    """`cls(value)`."""
    members = {member.value: member for member in cls}
    return look_up(
        members,
        value,
        lambda: containers.throw(ValueError(text_of(value) + f" is not a valid {cls.__qualname__}")),
    )


def text_of(value: Any) -> Any:
    return rt.builtin_twins.repr_(value)
