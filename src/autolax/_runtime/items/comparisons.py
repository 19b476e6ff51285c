"""`in`, `==` and `<` on containers with traced items."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Mapping
from typing import Any

from autolax import _runtime as rt
from autolax._runtime.items import containers
from autolax._runtime.state import (
    aliases,
    logic,
    values,
)


def equal(a: Any, b: Any) -> logic.Flag:
    return a is b or logic.truth(rt.access.ordered(operator.eq, a, b))


def contains(container: Any, wanted: Any) -> logic.Flag:
    container, wanted = values.boxed(container), values.boxed(wanted)
    aliases.will_read(container)
    method = rt.calls.special_method(container, "__contains__")
    if method is not None:
        return logic.truth(method(wanted))
    if type(container) is values.Value:
        return logic.truth((container == wanted).any())
    if type(container) in (range, rt.sequences.Range) and (
        containers.is_late(wanted) or type(container) is not range
    ):
        trip = (wanted - container.start) // container.step
        tests = (
            trip >= 0,
            trip < rt.builtin_twins.len_(container),
            container.start + trip * container.step == wanted,
        )
        return logic.all_of(map(logic.truth, tests))
    is_hashed = isinstance(container, (Mapping, set, frozenset))
    if isinstance(container, str) or (is_hashed and not containers.is_late(wanted)):
        return wanted in container
    found: logic.Flag = False
    for candidate in rt.sequences.iterate(container):
        found = logic.either(found, equal(candidate, wanted))
        if found is True:
            break
    return found


def _fields(obj: Any) -> tuple[Any, ...]:
    return tuple(getattr(obj, field.name) for field in dataclasses.fields(obj) if field.compare)


def compare(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Python's own comparison would ask each pair of items for a plain bool."""
    for obj in (a, b):
        aliases.will_read(obj)
    is_test_of_equality = op in (operator.eq, operator.ne)
    if dataclasses.is_dataclass(a) and type(a) is type(b) and not isinstance(a, type):
        options = a.__dataclass_params__  # type: ignore[attr-defined]
        if (options.eq if is_test_of_equality else options.order) and not rt.calls.special_method(
            a, "__eq__"
        ):
            a, b = _fields(a), _fields(b)
    if type(a) is dict and type(b) is dict and is_test_of_equality and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if not any(isinstance(a, kind) and isinstance(b, kind) for kind in (list, tuple)):
        return op(a, b)
    pairs = list(zip(rt.sequences.iterate(a), rt.sequences.iterate(b), strict=False))
    result, undecided = False, len(a) == len(b) or not is_test_of_equality
    for x, y in pairs:
        if undecided is False:
            break
        same = equal(x, y)
        if not is_test_of_equality and same is not True:
            result = logic.either(
                result,
                logic.all_of([undecided, logic.negate(same), logic.truth(rt.access.ordered(op, x, y))]),
            )
        undecided = logic.both(undecided, same)
    if is_test_of_equality:
        return undecided if op is operator.eq else logic.negate(undecided)
    return logic.either(result, logic.both(undecided, op(len(a), len(b))))
