"""Truth values that may be traced, and what is known about them on the current path."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax

from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval
from autolax._runtime.core.context import ScopeState
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.values import exact, values
from autolax._runtime.values.values import Analysis, Kind, Value

Facts = dict[Hashable, Any]
"""By the id of the data of a flag: that data, and whether it is true. By an affine expression: its range."""


@dataclass(slots=True)
class Negation(Analysis):
    """Attached to the result of `not flag`. Among implied flags, it stands for `not flag` without computing it."""

    flag: Flag


class Implications(Analysis, dict[bool, tuple[Any, ...]]):
    """For each truth value of a flag, the flags that must then be true."""


class Otherwise(NamedTuple):
    """If `first` is known not to be `value`, `then` is. So where `a or b` holds and `a` does not, `b` does."""

    first: Flag
    then: Flag
    value: bool


class Limit(NamedTuple):
    """Among implied flags: an integer lies within `bounds`."""

    expression: Affine[Same]
    bounds: Interval
    born: int
    """When the integer was made, which tells whether the limit means anything after its block."""


@dataclass(eq=False)
class PathCondition(ScopeState):
    """The traced condition under which a scope runs, and the flags whose values follow from it."""

    flag: Value | None = None
    """True on the `vmap` lanes that enter the scope."""
    implies_parent: bool = False
    facts: Facts = field(default_factory=dict)

    def narrowed(self, flag: Value | None) -> PathCondition:
        """The path condition of a scope inside this one, which is entered where `flag` is true."""
        inner = PathCondition(flag, facts=dict(self.facts))
        if flag is not None:
            assume(inner.facts, flag)
        return inner


def _negated(flag: Value) -> Value | None:
    return negation.flag if (negation := Negation.of(flag)) else None


def known(flag: Flag, facts: Facts | None = None) -> Flag:
    """`flag`, as a Python bool if the enclosing conditions settle it."""
    if type(flag) is bool:
        return flag
    facts = PathCondition.current().facts if facts is None else facts
    fact = facts.get(id(flag.held))
    if fact is not None:
        return fact[1]
    fact = None if (opposite := _negated(flag)) is None else facts.get(id(opposite.held))
    return flag if fact is None else not fact[1]


def assume(facts: Facts, flag: Flag, holds: bool = True) -> list[Limit]:
    """Add to `facts` all that follows if `flag` is `holds`. Gives the limits among that."""
    pending, limits = [(flag, holds)], []
    # A long chain of early exits implies many flags, of which only the recent ones are of use.
    for _ in range(48):
        if not pending:
            break
        flag, holds = pending.pop(0)
        if type(flag) is Limit:
            facts[flag.expression] = flag.bounds.intersect(facts.get(flag.expression, flag.bounds))
            limits.append(flag)
            continue
        if type(flag) is Negation:
            flag, holds = flag.flag, not holds
        if type(flag) is Otherwise:
            if known(flag.first, facts) is not (not flag.value):
                continue
            flag, holds = flag.then, flag.value
        if type(flag) is bool or id(flag.held) in facts:
            continue
        facts[id(flag.held)] = flag.held, holds
        if (opposite := _negated(flag)) is not None:
            pending.append((opposite, not holds))
        if implications := Implications.of(flag):
            pending += [(implied, True) for implied in implications.get(holds, ())]
    return limits


def _combine(host: Callable[..., Any], device: Callable[..., Any], *flags: Value) -> Value:
    data = [flag.data for flag in flags]
    if any(isinstance(d, jax.Array) for d in data):
        result = device(*map(values.transferable, data))
    else:
        result = exact.step(host, *data, guarded=False)
    return Value(result, Kind.PYTHON, values.origins_of(*flags))


def negate(flag: Flag) -> Flag:
    if type(flag) is bool:
        return not flag
    if (opposite := _negated(flag)) is not None:
        return opposite
    result = _combine(operator.not_, jax.lax.bitwise_not, flag)
    Negation(flag).attach(result)
    return result


def _join(a: Flag, b: Flag, neutral: bool, host: Callable[..., Any], device: Callable[..., Any]) -> Flag:
    if type(a) is bool:
        return b if a is neutral else a
    if type(b) is bool:
        return a if b is neutral else b
    if a is b:
        return a
    if _negated(a) is b or _negated(b) is a:
        return not neutral
    result = _combine(host, device, a, b)
    both_known = (a, b) if neutral else (Negation(a), Negation(b))
    Implications({neutral: both_known, not neutral: (Otherwise(a, b, not neutral),)}).attach(result)
    return result


def both(a: Flag, b: Flag) -> Flag:
    return _join(a, b, True, exact.both, operator.and_)


def either(a: Flag, b: Flag) -> Flag:
    return _join(a, b, False, exact.either, operator.or_)


def all_of(flags: Iterable[Flag]) -> Flag:
    return functools.reduce(both, flags, True)


def any_of(flags: Iterable[Flag]) -> Flag:
    return functools.reduce(either, flags, False)
