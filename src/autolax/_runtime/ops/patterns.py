"""Match a subject against a pattern that takes it apart. The compiler writes patterns as nested tuples."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autolax._runtime.core import dispatch
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.ops import access, comparisons, iterables
from autolax._runtime.ops.contents import Contents
from autolax._runtime.staging import branches
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import values
from autolax._runtime.values.markers import is_open

Pattern = tuple[Any, ...]
Captures = Any
"""A dict of the names bound, None if the match failed, or a choice of the two."""
_SELF_MATCHING = (bool, bytearray, bytes, dict, float, frozenset, int, list, set, str, tuple)
_MISSING = object()


def bound(*captured: Any) -> bool:
    """A test that always passes, for the `:=` in its arguments."""
    return True


def matches(subject: object, pattern: Pattern) -> Captures:
    if is_open(subject) and pattern[0] not in ("as", "or"):
        return resolve(matches, subject, pattern)
    if isinstance(subject, Contents) or (isinstance(subject, StandIn) and subject._hides_identity):
        raise subject._refusal(Use.OBJECT)
    return _KINDS[pattern[0]](values.boxed(subject), *pattern[1:])


def _when(test: object) -> Captures:
    return branches.either_way(truth(test), dict, lambda: None, [])


def _all(subjects: Sequence[object], patterns: Sequence[Pattern], found: Captures) -> Captures:
    def extended(subject: object, pattern: Pattern, earlier: Captures) -> Captures:
        if earlier is None:
            return None
        return resolve(lambda more: None if more is None else earlier | more, matches(subject, pattern))

    if len(subjects) != len(patterns) or any(subject is _MISSING for subject in subjects):
        return None
    for subject, pattern in zip(subjects, patterns, strict=True):
        found = resolve(functools.partial(extended, subject, pattern), found)
    return found


def _or(subject: object, options: Sequence[Pattern]) -> Captures:
    found = None
    for option in options:
        found = resolve(lambda old, p=option: matches(subject, p) if old is None else old, found)
    return found


def _as(subject: object, name: str | None, inner: Sequence[Pattern] = ()) -> Captures:
    return _all([subject] * len(inner), inner, {name: subject} if name else {})


def _sequence(subject: object, patterns: Sequence[Pattern]) -> Captures:
    match subject:
        case [*_]:
            items = list(iterables.unpack(subject))
        case _:
            return None
    star = next((n for n, pattern in enumerate(patterns) if pattern[0] == "star"), None)
    if star is not None and len(items) >= len(patterns) - 1:
        stop = star + len(items) - len(patterns) + 1
        items[star:stop] = [items[star:stop]]
    return _all(items, patterns, {})


def _mapping(subject: object, keys: Block, patterns: Sequence[Pattern], rest: str | None) -> Captures:
    if not isinstance(subject, Mapping):
        return None
    wanted = keys()
    items = [subject.get(key, _MISSING) for key in wanted]
    if any(item is _MISSING for item in items):
        return None
    others = {rest: {key: item for key, item in subject.items() if key not in wanted}} if rest else {}
    return _all(items, patterns, others)


def _class(
    subject: object, get_class: Block, keywords: Sequence[str], patterns: Sequence[Pattern]
) -> Captures:
    cls, positional = get_class(), len(patterns) - len(keywords)
    if not isinstance(cls, type):
        raise TypeError("called match pattern must be a class")
    if not dispatch.call(isinstance)(subject, cls):
        return None
    names = getattr(cls, "__match_args__", (None,) if issubclass(cls, _SELF_MATCHING) else ())
    if positional > len(names):
        raise TypeError(f"{cls.__name__}() accepts {len(names)} positional sub-patterns ({positional} given)")
    names = (*names[:positional], *keywords)
    attributes = [subject if name is None else access.getattr_(subject, name, _MISSING) for name in names]
    return _all(attributes, patterns, {})


_KINDS: dict[str, Callable[..., Captures]] = {
    "value": lambda subject, value: _when(comparisons.ordered(operator.eq, subject, value())),
    "is": lambda subject, value: _when(comparisons.is_(subject, value)),
    "or": _or, "as": _as, "star": _as, "sequence": _sequence, "mapping": _mapping, "class": _class,
}  # fmt: skip
