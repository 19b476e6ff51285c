"""`==`, `<`, `is` and `in`, on objects and containers with traced items."""

from __future__ import annotations

import collections
import dataclasses
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import callables, dispatch, nodes
from autolax._runtime.core.context import Unroll, here
from autolax._runtime.core.nodes import ATOMS, on_class
from autolax._runtime.core.retrace import Refusal
from autolax._runtime.core.stand_in import COMPARISONS, Flag, StandIn
from autolax._runtime.heap import aliases, originals
from autolax._runtime.ops import ranges, static_keys
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import conditions, stacks
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import choices, exact, logic, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.values import SIMPLE, Kind, Value

_SYMBOLS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">="}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_EQUALITY = (operator.eq, operator.ne)


def ordered(op: Callable[[Any, Any], Any], a: object, b: object) -> Any:
    """`a == b`, `a < b` and the like."""
    if (type(a) in SIMPLE and type(b) in SIMPLE) or here.scope.root.is_plain:
        return op(a, b)
    if is_open(a) or is_open(b):
        return resolve(functools.partial(ordered, op), a, b)
    a, b = values.boxed(a), values.boxed(b)
    if op is operator.ne and _inherits_ne(a) and _inherits_ne(b):
        return logic.negate(truth(ordered(operator.eq, a, b)))
    name = op.__name__
    methods = callables.methods_for(a, f"__{name}__", b, f"__{_MIRRORED[name]}__", compares=True)
    if not methods:
        return _item_by_item(op, a, b) if here.scope.root.staging else op(a, b)
    result = callables.first_to_answer(methods)
    if result is not NotImplemented:
        return result
    if op in _EQUALITY:
        return is_(a, b) if op is operator.eq else is_not(a, b)
    types = f"'{callables.type_name(a)}' and '{callables.type_name(b)}'"
    raise TypeError(f"'{_SYMBOLS[name]}' not supported between instances of {types}")


def _inherits_ne(obj: object) -> bool:
    """Whether `!=` on `obj` is the opposite of its `==`."""
    return type(obj) in ATOMS or on_class(obj, "__ne__") is object.__ne__


def is_(a: object, b: object) -> Flag:
    if a is b or not here.scope.root.has_stand_ins:
        return a is b
    if type(a) is Choice and not isinstance(b, StandIn):
        flags = (logic.both(flag, is_(option, b)) for flag, option in choices.possible(a))
        return logic.known(logic.any_of(flags))
    return _is_same(a, b)


@operation(operands=2, looks_inside=False)
def _is_same(a: object, b: object) -> Flag:
    b = values.boxed(b)
    for x, other in ((a, b), (b, a)) if a is not None and b is not None else ():
        if isinstance(x, StandIn) and x._hides_identity:
            return x._is(other)
    if a is b or originals.are_one(a, b):
        return True
    a, b = (b, a) if type(b) is Value else (a, b)
    if type(a) is Value and not a.shape and type(b) in (bool, int, Value):
        return _is_same_number(a, b)
    aliases.check_are_distinct(a, b)
    return False


def _is_same_number(a: Value, b: object) -> Flag:
    kinds = {a.kind, values.kind_of(b)}
    if Kind.EITHER in kinds:
        raise values.either_refusal("`is`")
    if a.eager.may_be_bool and type(b) is bool:
        if isinstance(a.data, Exact):
            raise Unroll("it keeps a bool on some iterations and a number on others", a.data.axis)
        problem = f"this is a bool on some paths and a number on others, so `{b}` has become {int(b)}"
        raise_if(operator.eq(a, b), ConversionError(problem, "Use `None` or `-1` in place of the bool."))
    if kinds != {Kind.PYTHON}:
        if type(b) not in (bool, int):
            aliases.check_are_distinct(a, b)
        return False
    is_bool = [values.dtype_of(x) == np.bool_ for x in (a, b)]
    return is_bool[0] == is_bool[1] and truth(a == b)


def is_not(a: object, b: object) -> Flag:
    return logic.negate(is_(a, b))


def in_(item: Any, container: Any) -> Any:
    return item in container if here.scope.root.is_plain else truth(_contains(container, item))


def not_in(item: object, container: object) -> Flag:
    return logic.negate(in_(item, container))


_BY_SYMBOL: dict[str, Callable[[Any, Any], Any]] = {"is": is_, "is not": is_not, "in": in_, "not in": not_in}
_BY_SYMBOL |= {symbol: functools.partial(ordered, COMPARISONS[name]) for name, symbol in _SYMBOLS.items()}


def compare(symbol: str, a: object, b: object) -> Any:
    return _BY_SYMBOL[symbol](a, b)


def chain(left: Any, symbol: str, right: Any, *rest: Any) -> Any:
    """`a < b < c`, as `chain(a, "<", b, "<", lambda: c)`."""
    first = compare(symbol, left, right)
    return conditions.and_(first, lambda: chain(right, rest[0], rest[1](), *rest[2:])) if rest else first


def _is_tied(a: object, b: object) -> Flag:
    return a is b or truth(ordered(operator.eq, a, b))


def equal(a: object, b: object) -> Flag:
    """As containers test their items: `a is b or a == b`. Only for NaN does the first part matter."""
    if a is not b and _may_be_nan(a) and _may_be_nan(b) and aliases.may_be_one(a, b):
        _refuse_nans(truth(a != a), b)
    return _is_tied(a, b)


def _refuse_nans(has_nan: Flag, wanted: Any) -> None:
    error = ConversionError(
        "NaN is looked for among NaNs, and whether two of them are one object depends on a traced value",
        "Python finds NaN only by its identity. Keep the position beside the value, or use `np.argmax`.",
    )
    raise_if(logic.both(has_nan, truth(wanted != wanted)), error)


def equal_in_column(column: Any, wanted: Any, is_live: Any = True) -> Any:
    """As `equal`, for each of the numbers in a column."""
    if _may_be_nan(wanted) and values.number_type(column) is float:
        _refuse_nans(truth(((column != column) & is_live).any()), wanted)
    return (column == wanted) & is_live


def equal_in_list(items: Any, wanted: object) -> Any:
    """`equal` for each item of a long list of numbers, as one array. None if they have to be compared one by one."""
    if type(items) is not list or len(items) <= exact.MOST_UNROLLED or markers.is_growing(items):
        return None
    segments = nodes.segments(items)
    if not (
        values.is_scalar(wanted) and all(values.is_scalar(x) or stacks.holds_numbers(x) for x in segments)
    ):
        return None
    numbers = [x if values.is_scalar(x) else x.columns[0] for x in segments]
    # With two widths, it would matter which pairs of them Python compares.
    widths = {values.dtype_of(x).itemsize for x in (*numbers, wanted) if values.kind_of(x) is not Kind.PYTHON}
    is_narrow = bool(widths - {8}) and (len(widths) > 1 or Kind.PYTHON in map(values.kind_of, numbers))
    is_mixed = len(set(map(values.number_type, numbers))) > 1 and values.number_type(wanted) is int
    if is_narrow or is_mixed or not any(map(values.is_on_device, (*numbers, wanted))):
        return None
    try:
        (column,) = stacks.as_stack(items).columns
    except stacks.Unlike:
        return None
    kind = Kind.JAX if column.kind is Kind.JAX else Kind.NUMPY
    data = values.as_jax(column)
    return equal_in_column(Value(types.convert(data, data.dtype, False), kind, column.origins), wanted)


def _may_be_nan(x: object) -> bool:
    return bool(x != x) if values.is_number(x) else values.is_scalar(x) and values.number_type(x) is float


@operation("__contains__", operands=2, report=aliases.will_read)
def _contains(container: Any, wanted: Any) -> Any:
    wanted = values.boxed(wanted)
    if isinstance(container, StandIn):
        return container._contains(wanted)
    if type(container) is range and values.is_dynamic(wanted):
        return ranges.contains(container, wanted)
    is_hashed = isinstance(container, (Mapping, set, frozenset, *originals.WEAK))
    if isinstance(container, str) or (is_hashed and not values.is_dynamic(wanted)):
        return aliases.looked_up(wanted, container) in container
    if is_hashed and (position := static_keys.position(container, wanted)) is not None:
        return position >= 0
    if (flags := equal_in_list(container, wanted)) is not None:
        return flags.any()
    found: Flag = False
    is_in_doubt = False
    for candidate in iterate(container):
        found = logic.either(found, equal(candidate, wanted))
        is_in_doubt |= type(found) is not bool
        if found is True:
            break
    if is_in_doubt and hasattr(type(container), "__next__"):  # Python stops at the item that it finds.
        problem = "this iterator is used again after `in` has taken an unknown number of its items"
        aliases.invalidate(aliases.identity_of(container), Refusal(problem, "Make a `list` of it first."))
    return found


def compared_fields(obj: Any, option: str = "order") -> tuple[Any, ...] | None:
    """The fields that a dataclass compares, if its `option`, "eq" or "order", is set. Otherwise None."""
    if not getattr(on_class(obj, "__dataclass_params__"), option, False):
        return None
    names = (field.name for field in dataclasses.fields(obj) if field.compare)
    return tuple(dispatch.get_attribute(obj, name) for name in names)


def _item_by_item(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Compare containers with traced items. Python's own comparison would need a plain bool for each pair."""
    for obj in (a, b):
        aliases.will_read(obj)
    is_test_of_equality = op in _EQUALITY
    option = "eq" if is_test_of_equality else "order"
    if type(a) is type(b) and (fields := compared_fields(a, option)) is not None:
        a, b = fields, compared_fields(b, option)
    if type(a) is dict and type(b) is dict and is_test_of_equality and a.keys() == b.keys():
        a, b = list(a.values()), [b[key] for key in a]
    if is_test_of_equality and a is not b and on_class(a, "__eq__") is object.__eq__:
        if originals.are_one(a, b):
            return op is operator.eq
        aliases.check_are_distinct(a, b)
    if not any(isinstance(a, kind) and isinstance(b, kind) for kind in (list, tuple, collections.deque)):
        return op(a, originals.as_members(b, a))
    pairs = list(zip(iterate(a), iterate(b), strict=False))
    result, undecided = False, len(a) == len(b) or not is_test_of_equality
    for x, y in pairs:
        if undecided is False:
            break
        same = equal(x, y) if is_test_of_equality else _is_tied(x, y)
        if not is_test_of_equality and same is not True:
            holds_here = logic.all_of([undecided, logic.negate(same), truth(ordered(op, x, y))])
            result = logic.either(result, holds_here)
        undecided = logic.both(undecided, same)
    if is_test_of_equality:
        return undecided if op is operator.eq else logic.negate(undecided)
    return logic.either(result, logic.both(undecided, op(len(a), len(b))))
