"""Comprehensions and the builtins that consume them, as loops that can be staged.

A *producer* is a function of the items and of `emit`, which it calls with each element.
"""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

from autolax._analysis import intervals
from autolax._runtime.core import dispatch
from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import aliases, opaque
from autolax._runtime.loops import loops, sequences
from autolax._runtime.loops.generators import Generator
from autolax._runtime.ops import comparisons, extended_ints, operators, packed_mappings, packed_sequences
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.ops.references import Reference
from autolax._runtime.ops.selections import Selection
from autolax._runtime.staging import branches, conditions, emission, jumps, stacks
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import bounds, choices, linear, logic, markers, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Value

Producer = Callable[[Any, Callable[[Any], Any]], Any]


class _Nothing:
    def __repr__(self) -> str:
        return "nothing yet"


_NOTHING: Any = _Nothing()
_BUILTINS = {f.__name__: f for f in (list, tuple, set, frozenset, dict, sorted, sum, min, max)}
_EXTREMES: dict[object, Callable[..., Any]] = {operator.lt: min, operator.gt: max}


def each(items: object, emit: Callable[[Any], None]) -> None:
    loops.for_(items, lambda item: emit(item), shared=True)


def collect(consumer: str, producer: Producer, items: object, /, *args: Any, **kwargs: Any) -> Any:
    """`consumer(element for ... in items, *args, **kwargs)`, for the builtin of that name."""
    root = here.scope.root
    if root.staging and consumer == "sum":
        return _sum(producer, items, *args, **kwargs)
    if root.staging and consumer in ("min", "max"):
        return _extreme(operator.lt if consumer == "min" else operator.gt, producer, items, *args, **kwargs)
    elements: list[Any] = []
    scope = here.scope

    def add(element: object) -> None:
        # Only under a traced condition may the list have to be packed.
        (elements.append if here.scope is scope else dispatch.call(elements.append))(element)

    producer(items, add)
    if consumer == "list" and not args and not kwargs:
        return elements
    return dispatch.call(_BUILTINS[consumer])(elements, *args, **kwargs)


def mapped(function: Callable[[Any], Any], items: Any) -> Any:
    """`[function(item) for item in items]`, as converted code runs it."""
    return collect("list", lambda xs, emit: each(xs, lambda x: emit(function(x))), items)


@operation()
def list_(items: Any = ()) -> Any:
    if markers.is_stacked(items):
        return list(items)
    is_long = values.has_axes(items) and len(items) > sequences.SHORT
    if is_long and not items.is_host and not aliases.is_kept_apart(stacks.ROWS):
        return stacks.of_array(items, linked=True)
    if type(items) is packed_sequences.Sequence:
        return [copy.copy(items._packed)]
    if type(items) is Reference:
        return copy.copy(items)
    if type(items) is packed_mappings.View:
        return items.as_list()
    source = sequences.indexed(items) if isinstance(items, StandIn) else None
    if type(items) in (sequences.Rows, Generator) or (source and values.is_on_device(source.length)):
        return collect("list", each, items)
    return list(iterate(items))


def start(items: Any) -> Any:
    """The iterator of a generator expression, which Python makes at once."""
    is_staged = here.scope.root.staging and (type(items) is Generator or sequences.indexed(items) is not None)
    return items if is_staged else iterate(items)


def delegate(items: Any) -> Any:
    """The operand of `yield from`, which may be sent values and so cannot be wrapped."""
    opaque.check_not_hidden(items)
    return markers.spelled_out(items)


def exhausted() -> None:
    raise StopIteration


def _sum(producer: Producer, items: object, start: Any = 0) -> Any:
    scope, terms, running_sum = here.scope, _Terms(), start

    def add(term: object) -> None:
        nonlocal running_sum
        running_sum = operators.op.add(running_sum, term)
        terms.is_complete &= here.scope is scope and type(term) in values.NUMBERS
        if terms.is_complete:
            terms.all.append(term)

    producer(items, add)
    return sum(terms.all, start) if type(running_sum) is float and terms.is_complete else running_sum


class _Terms:
    """The terms of a sum, while all are static. Python's `sum` compensates for rounding, so it has to add those."""

    def __init__(self) -> None:
        self.all: list[Any] = []
        self.is_complete = True


def _is_selection(items: object) -> bool:
    return type(items) is Selection and items.ndim == 1


def total(items: Any, /, start: Any = 0) -> Any:
    if not here.scope.root.staging:
        return sum(iterate(items), start)
    if not _is_selection(items):
        return _sum(each, packed_mappings.in_any_order(items), start)
    # Left to itself, `.sum()` would widen integers, and `+` does not.
    return start + items.sum(dtype=(start + items.whole[:0]).dtype)


def _better(op: Any, new: object, best: object) -> Any:
    """`new if op(new, best) else best`."""
    if all(values.is_scalar(x) and not values.is_on_device(x) for x in (new, best)):
        result = compute(_EXTREMES[op], min, [best, new])
        linear.note_extreme(result, (best, new), is_max=op is operator.gt)
        extended_ints.note_result(result, _EXTREMES[op], [best, new])
        return result
    flag = truth(comparisons.ordered(op, new, best))
    if type(flag) is bool:
        return new if flag else best
    result = emission.one_of([(flag, new), (logic.negate(flag), best)], "this value")
    if type(result) is Value and result is not new and (a := bounds.of(new)) and (b := bounds.of(best)):
        result.eager.bounds = intervals.apply(_EXTREMES[op], a, b)
        linear.note_extreme(result, (best, new), is_max=op is operator.gt)
    return result


def _extreme(op: Any, producer: Producer, items: object, *, key: Any = None, default: Any = _NOTHING) -> Any:
    best = _NOTHING

    def consider(item: object) -> None:
        nonlocal best
        new = item if key is None else (dispatch.call(key)(item), item)
        best = _on_best(lambda old: better(new, old), best)

    def better(new: Any, old: Any) -> Any:
        if old is _NOTHING:
            return new
        if key is None:
            return _better(op, new, old)
        is_better = truth(comparisons.ordered(op, new[0], old[0]))
        return branches.either_way(is_better, lambda: new, lambda: old, [new, old])

    def finish(found: Any) -> Any:
        if found is _NOTHING:
            return _EXTREMES[op]([]) if default is _NOTHING else default
        return found if key is None else found[1]

    producer(items, consider)
    return _on_best(finish, best)


def _on_best(function: Callable[[Any], Any], best: object) -> Any:
    """`function(best)`, split only if some paths have met no item yet."""
    return resolve(function, best) if choices.may_be(best, _NOTHING) else function(best)


def extreme(op: Any, *args: Any, **options: Any) -> Any:
    """`min` or `max`."""
    if not here.scope.root.staging or not args or (len(args) > 1 and "default" in options):
        key = {"key": dispatch.call(options["key"])} if options.get("key") else {}
        return _EXTREMES[op](*args, **options | key)
    if len(args) > 1:
        return _extreme(op, lambda items, emit: [emit(values.boxed(item)) for item in items], args, **options)
    # Python's own functions skip a NaN unless it comes first.
    if _is_selection(args[0]) and args[0].extents[0].shape and args[0].dtype.kind != "f" and not options:
        return args[0].min() if op is operator.lt else args[0].max()
    return _extreme(
        op, each, args[0] if "key" in options else packed_mappings.in_any_order(args[0]), **options
    )


def _until(items: Any, stop_at: bool) -> Any:
    items = packed_mappings.in_any_order(values.boxed(items))
    if (values.has_axes(items) and items.ndim == 1) or _is_selection(items):
        return truth(items.any() if stop_at else items.all())

    def test(item: Any) -> jumps.Exit:
        flag = truth(item)
        return conditions.if_(flag if stop_at else logic.negate(flag), lambda: jumps.return_(stop_at))

    exit = loops.for_(items, test, shared=True)
    return jumps.result(branches.then(exit, lambda: jumps.return_(not stop_at)))


def any_(items: Any) -> Any:
    return _until(items, True)


def all_(items: Any) -> Any:
    return _until(items, False)


def reduce(function: Any, items: Any, *initial: Any) -> Any:
    result = initial[0] if initial else _NOTHING

    def step(item: Any) -> None:
        nonlocal result
        result = item if result is _NOTHING else dispatch.call(function)(result, item)

    each(items, step)
    return functools.reduce(function, []) if result is _NOTHING else result
