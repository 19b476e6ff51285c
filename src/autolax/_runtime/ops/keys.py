"""Dicts and enums, looked up by a traced key: a branch over the keys that they have."""

from __future__ import annotations

import collections
import enum
import functools
import operator
from collections.abc import Callable
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import walk
from autolax._runtime.core.context import Halt, Unroll
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.ops import comparisons, text
from autolax._runtime.staging import branches, failures
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import logic, values
from autolax._runtime.values.choices import Choice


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
    if type(key) is tuple and any(type(part) is Choice for part in key):

        def chosen(*parts: Any) -> Any:
            if values.is_dynamic(parts):
                return with_each_key(keys, parts, found, missing)
            return found(parts) if parts in keys else missing()

        return resolve(chosen, *key)
    parts = walk.leaves(key, tuple)
    for part in parts:
        if isinstance(part, StandIn) and not values.is_numeric(part):
            raise part._refusal(Use.KEY)
    if not any(map(values.is_on_device, parts)):
        raise Unroll("its index is needed as a key of a dict or set")
    arms, before = [], False
    for candidate in list(keys):
        flag = logic.both(logic.negate(before), truth(comparisons.ordered(operator.eq, key, candidate)))
        arms.append((flag, functools.partial(found, candidate)))
        before = logic.either(before, flag)
    return branches.branch([*arms, (logic.negate(before), missing)], [keys, found, missing])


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
        lambda: branches.throw(ValueError(text.repr_(value) + f" is not a valid {cls.__qualname__}")),
    )
