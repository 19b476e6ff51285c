"""Truth values that may be traced, and what is known about them on the current path.

A flag is a Python bool, or a boxed scalar that stands for one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.core.context import Scope, here
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import aliases
from autolax._runtime.values import choices, cusps, exact, markers, values

Flag = Any


class Negation(NamedTuple):
    """`not of`, for a list of facts, where computing it would be a waste."""

    of: Flag


class Otherwise(NamedTuple):
    """`then` equals `value`, if `first` is known not to."""

    first: Flag
    then: Flag
    value: bool


def truth(x: Any) -> Flag:
    """`bool(x)`, without failing if `x` is traced."""
    if x is True or x is False:
        return x
    if not here.scope.root.staging:
        return bool(x)
    x = values.boxed(x)
    if type(x) is values.Value:
        return _truth_of_array(x)
    if choices.is_open(x):
        return choices.resolve(truth, x)
    if type(x) is rt.text.Text and x.has_literal_text:
        return True
    aliases.will_read(x)
    if type(x) is list and markers.is_growing(x):
        return truth(markers.length(x) > 0)
    if not isinstance(x, StandIn) or hasattr(x, "length"):
        for name in ("__bool__", "__len__"):
            method = rt.calls.special_method(x, name)
            if method is not None:
                return truth(method())
    return bool(x)


def _truth_of_array(x: values.Value) -> Flag:
    data = x.data
    if not isinstance(data, exact.Exact) and not values.is_abstract(data):
        return bool(data)
    if any(size != 1 for size in x.shape):
        raise ConversionError(
            f"this condition is an array {values.describe_type(data)}, and not one truth value",
            "Reduce it with `.any()` or `.all()`, or choose for each element with `jnp.where`.",
        )
    if isinstance(data, exact.Exact):
        flag = x if type(data.example) is bool else values.Value(exact.step(bool, data), values.Kind.PYTHON)
    elif data.dtype != bool or x.shape:
        cusps.level(x)
        flag = values.Value(jnp.reshape(data, ()) != 0, values.Kind.PYTHON, x.origins)
    elif x.kind is values.Kind.PYTHON:
        flag = x
    else:
        flag = values.Value(data, values.Kind.PYTHON, x.origins)
        flag.implies, flag.born = x.implies, x.born
    return known(flag)


def known(flag: Flag, facts: dict[int, Any] | None = None) -> Flag:
    """`flag`, as a Python bool if the enclosing conditions settle it."""
    if type(flag) is bool:
        return flag
    facts = here.scope.facts if facts is None else facts
    fact = facts.get(id(flag.held))
    if fact is not None:
        return fact[1]
    fact = facts.get(id(flag.negates.held)) if flag.negates is not None else None
    return flag if fact is None else not fact[1]


def assume(scope: Scope, flag: Flag, holds: bool = True) -> None:
    pending = [(flag, holds)]
    # A long chain of early exits implies many flags, of which only the recent ones are of use.
    for _ in range(32):
        if not pending:
            return
        flag, holds = pending.pop(0)
        if type(flag) is Negation:
            flag, holds = flag.of, not holds
        if type(flag) is Otherwise:
            if known(flag.first, scope.facts) is not (not flag.value):
                continue
            flag, holds = flag.then, flag.value
        if type(flag) is bool or id(flag.held) in scope.facts:
            continue
        scope.facts[id(flag.held)] = flag.held, holds
        if flag.negates is not None:
            pending.append((flag.negates, not holds))
        if flag.implies is not None:
            pending += [(implied, True) for implied in flag.implies.get(holds, ())]


def _combine(host: Callable[..., Any], device: Callable[..., Any], *flags: values.Value) -> values.Value:
    data = [flag.data for flag in flags]
    if any(isinstance(d, jax.Array) for d in data):
        result = device(*map(values.transferable, data))
    else:
        result = exact.step(host, *data, guarded=False)
    return values.Value(result, values.Kind.PYTHON, values.origins_of(*flags))


def negate(flag: Flag) -> Flag:
    if type(flag) is bool:
        return not flag
    if flag.negates is not None:
        return flag.negates
    result = _combine(operator.not_, jax.lax.bitwise_not, flag)
    result.negates = flag
    return result


def _join(a: Flag, b: Flag, neutral: bool, host: Callable[..., Any], device: Callable[..., Any]) -> Flag:
    if type(a) is bool:
        return b if a is neutral else a
    if type(b) is bool:
        return a if b is neutral else b
    if a is b:
        return a
    if a.negates is b or b.negates is a:
        return not neutral
    result = _combine(host, device, a, b)
    result.implies = {True: (a, b)} if neutral else {False: (Negation(a), Negation(b))}
    result.implies[not neutral] = (Otherwise(a, b, not neutral),)
    return result


def both(a: Flag, b: Flag) -> Flag:
    return _join(a, b, True, exact.both, operator.and_)


def either(a: Flag, b: Flag) -> Flag:
    return _join(a, b, False, exact.either, operator.or_)


def all_of(flags: Iterable[Flag]) -> Flag:
    result: Flag = True
    for flag in flags:
        result = both(result, flag)
    return result


def any_of(flags: Iterable[Flag]) -> Flag:
    result: Flag = False
    for flag in flags:
        result = either(result, flag)
    return result


def active_lanes() -> Flag:
    """Whether the eager run gets here. Under `vmap` every arm runs, and after a `raise` so does the rest."""
    flags = []
    for scope in here.scope.lineage():
        flags += [failure.none_so_far for failure in scope.failures[-1:]]
        if scope.condition is not None:
            flags.append(scope.condition)
        if scope.implies_parent:
            break
    return all_of(flags)
