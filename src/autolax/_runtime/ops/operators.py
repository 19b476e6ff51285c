"""Arithmetic operators.

Numbers and arrays overload them, and need no help. A user's operator methods have to be converted, and
the runtime has to know when an operator reads or changes a container.
"""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from autolax._runtime.core import callables, retrace, width
from autolax._runtime.core.callables import Method, special_method
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import on_class
from autolax._runtime.core.stand_in import BINARY, IN_PLACE, UNARY
from autolax._runtime.heap import aliases, opaque, originals
from autolax._runtime.ops import (
    container_methods,
    containers,
    packed_mappings,
    packed_sequences,
    packing,
    text,
)
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import markers, values
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.values import SIMPLE

_SYMBOLS = dict(zip(BINARY, "+ - * / // % ** @ & | ^ << >> divmod()".split(), strict=True))


def _binary(name: str, in_place: bool, a: object, b: object) -> Any:
    op = getattr(operator, f"__i{name}__") if in_place else BINARY[name]
    if (type(a) in SIMPLE and type(b) in SIMPLE) or here.scope.root.is_plain:
        return op(a, b)
    if values.is_number(a) and values.is_number(b):
        return op(a, b)
    # Joining lists needs no branch: the marker of an unsettled one goes along with the other items.
    joins_lists = name == "add" and type(a) is type(b) is list and not markers.is_unsettled(b)
    joins_lists = joins_lists and markers.packed_in(a) is None is markers.packed_in(b)
    joins_lists = joins_lists and packing.pool_of(a) is None
    if not joins_lists and (is_open(a) or is_open(b)):
        return resolve(functools.partial(_binary, name, in_place), a, b)
    if methods := _methods_for_operator(name, in_place, a, b):
        result = callables.first_to_answer(methods)
        if result is NotImplemented:
            symbol = _SYMBOLS[name] + "=" if in_place else _SYMBOLS[name].replace("**", "** or pow()")
            operands = f"'{callables.type_name(a)}' and '{callables.type_name(b)}'"
            raise TypeError(f"unsupported operand type(s) for {symbol}: {operands}")
        return result
    for items, count in ((a, b), (b, a)) if name == "mul" and not in_place else ():
        if type(items) is list and values.is_scalar(count) and containers.is_traced(count):
            retrace.used_as_a_size(values.origins_of(count))
            return packed_sequences.repeated(items, count)
    if in_place and type(a) is set and type(b) is packed_mappings.Mapping:
        return b._operate(op, a, b)  # Python would fall back on the operator that makes a new set.
    if _gives_text(name, a, b):
        return text.deferred(op, a, text.as_of_now(b))
    if may_change := in_place and hasattr(type(a), f"__i{name}__"):
        opaque.check_can_change(a)
    # With an array on the right, `items += array` is the array's own sum.
    changes = may_change and not values.boxes_among((a, b))
    if changes and type(a) is list and name == "add":
        container_methods.call_method(a, "extend", b)
        return a
    (aliases.will_change if changes else aliases.will_read)(a)
    aliases.will_read(b)
    return width.as_users(op, a, originals.as_members(b, a))


def _methods_for_operator(name: str, in_place: bool, a: object, b: object) -> list[Method]:
    forward, reflected, update = f"__{name}__", f"__r{name}__", (a, f"__i{name}__", b)
    methods = callables.methods_for(a, forward, b, reflected)
    if in_place and special_method(a, update[1]):
        return [update, *(methods or [(a, forward, b), (b, reflected, a)])]
    if not (methods and in_place and hasattr(type(a), update[1])):
        return methods
    if type(a) is list:
        return [methods[0], update]
    # Python tries a subclass's own `__mul__` before it repeats a list.
    return methods if on_class(a, update[1]) is list.__imul__ else [update, *methods]


def _gives_text(name: str, a: object, b: object) -> bool:
    """Whether this formats a string, or repeats one a traced number of times."""
    if name == "mul" and str in (type(a), type(b)):
        return values.is_on_device(b if type(a) is str else a)
    return name == "mod" and type(a) is str


def _unary(name: str) -> Callable[[Any], Any]:
    op = UNARY[name]
    in_general = operation(f"__{name}__")(op)
    return lambda x: op(x) if type(x) in SIMPLE or here.scope.root.is_plain else in_general(x)


OVERLOADS: dict[Any, Callable[..., Any]] = (
    {op: functools.partial(_binary, name, False) for name, op in BINARY.items()}
    | {op: functools.partial(_binary, op.__name__[1:], True) for op in IN_PLACE}
    | {op: _unary(name) for name, op in UNARY.items()}
)
op = types.SimpleNamespace(**{fn.__name__.rstrip("_"): overload for fn, overload in OVERLOADS.items()})
"""`op.add(a, b)` is `a + b`, and `op.iadd(a, b)` is the new value of `a` after `a += b`."""


@dataclass(eq=False, slots=True)
class Target:
    """The old value of an attribute or item that is about to be updated by `+=` or the like."""

    value: object


for _op in IN_PLACE:
    setattr(Target, f"__{_op.__name__}__", lambda self, other, apply=OVERLOADS[_op]: apply(self.value, other))
