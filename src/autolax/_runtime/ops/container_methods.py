"""Methods of the builtin containers."""

from __future__ import annotations

import collections
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from autolax._runtime.core import dispatch
from autolax._runtime.core.stand_in import StandIn, example_of
from autolax._runtime.heap import aliases, originals
from autolax._runtime.ops import (
    comparisons,
    containers,
    conversions,
    packed_mappings,
    packing,
    text,
)
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import branches, emission
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import logic, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.markers import is_open

_CHANGES = frozenset(
    "append extend insert pop remove clear sort reverse update setdefault popitem add discard appendleft popleft "
    "extendleft rotate move_to_end subtract difference_update intersection_update symmetric_difference_update "
    "__setitem__ __delitem__ __iadd__".split()
)
_TAKE_ITEMS = frozenset({"update", "extend", "extendleft", "union", "intersection", "difference"})


_GROW = frozenset({"append", "appendleft", "add", "setdefault"})
_TAKE_A_KEY = {"add": 1, "setdefault": 2, "discard": 1, "remove": 1, "pop": 0}
"""Methods of dicts and sets, with the number of their arguments that say what an entry is like."""


def _is_packed_for(obj: Any, name: str, args: Sequence[Any]) -> bool:
    """Whether `obj` is packed, after packing it if this call calls for that."""
    if markers.is_unsettled(obj):
        return packing.pack_alternatives(obj, will_grow=name in _GROW)
    if markers.packed_in(obj) is not None:
        return True
    if name == "rotate" and args and containers.is_traced(args[0]):
        return packing.is_allowed() and packing.pack_for(obj)
    if name in ("pop", "insert", "remove") and args and containers.pack_for_shift(obj, *args):
        return True
    takes_a_key = name in _TAKE_A_KEY and bool(args)
    return takes_a_key and containers.pack_for_key(obj, args[0], *args[: _TAKE_A_KEY[name]])


def _may_have_traced_length(items: object) -> bool:
    if hasattr(items, "__next__"):
        return True
    contents = markers.contents_of(items)
    return isinstance(contents, StandIn) and values.is_on_device(getattr(contents._indexed(), "length", None))


def has_traced_keys(items: Any, container: object) -> bool:
    """Whether putting `items` into a dict or set would give it traced keys."""
    if isinstance(items, StandIn) or markers.packed_in(items) is not None or markers.has_span(items):
        return not values.is_on_host(items) and type(items) is not Choice
    has_pairs = type(container) not in (set, collections.Counter)
    pairs = items if type(items) in (list, tuple) else ()
    return any(containers.has_traced_part(x[0] if has_pairs and type(x) is tuple and x else x) for x in pairs)


def call_method(obj: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """`obj.name(*args, **kwargs)` for a list, tuple, dict, set or deque, whose items or keys may be traced."""
    adds_to_list = type(obj) is list and name in ("append", "extend")
    if _is_packed_for(obj, name, args):
        return markers.contents_of(obj)._attribute(name)(*args, **kwargs)
    if name == "update" and type(obj) in packing.TABLES and len(args) == 1 and has_traced_keys(args[0], obj):
        return packed_mappings.update(obj, *args)
    (aliases.will_change if name in _CHANGES else aliases.will_read)(obj)
    if name not in ("add", "remove", "discard"):
        args = tuple(originals.as_members(arg, obj) for arg in args)
    takes_key = isinstance(obj, (dict, set)) and args
    if name in _TAKE_ITEMS:
        aliases.will_read_within(*args)
    elif takes_key:
        args = (aliases.looked_up(args[0], obj), *args[1:])
    if adds_to_list and len(args) == 1:
        if name == "append":
            return obj.append(*args)
        return resolve(_extend, obj, *args) if is_open(args[0]) else _extend(obj, *args)
    if name in ("keys", "values", "items") and markers.is_unsettled(obj):
        return getattr(obj, name)()  # A view is split when it is used, so it sees later changes.
    if is_open(obj) or (takes_key and is_open(args[0])):
        return resolve(lambda _, *first: call_method(obj, name, *first, *args[1:], **kwargs), obj, *args[:1])
    if type(obj) is list and name == "insert" and type(args[0]) is int and args[0] == 0:
        return obj.insert(*args)
    if isinstance(obj, dict) and name == "get" and values.is_dynamic(args[0]):
        return containers.look_up(obj, args[0], lambda: args[1] if args[1:] else None)
    if isinstance(obj, (list, tuple)) and not markers.is_growing(obj) and name in _LIST_METHODS:
        return _LIST_METHODS[name](obj, *args, **kwargs)
    if type(obj) is collections.deque and name == "extend" and _may_have_traced_length(args[0]):
        return dispatch.each(args[0], lambda item: call_method(obj, "append", item))
    if name in _TAKE_ITEMS:
        args = tuple(arg if isinstance(example_of(arg), Mapping) else iterate(arg) for arg in args)
    return values.boxed(getattr(markers.spelled_out(obj), name)(*args, **kwargs))


def call_inherited(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A method of a builtin container that a subclass overrides, and calls through `super()`."""
    (aliases.will_change if method.__name__ in _CHANGES else aliases.will_read)(method.__self__)
    return resolve(lambda _, *each: values.boxed(method(*each, **kwargs)), method.__self__, *args)


def _extend(items: Any, more: Any) -> None:
    if isinstance(items, StandIn):
        return items.extend(more)  # type: ignore[attr-defined, no-any-return]
    items.extend(more if markers.is_stacked(more) else dispatch.call(list)(more))


def _before(index: Any, place: int, earlier: object, later: object) -> Any:
    """`earlier if place < index else later`."""
    return containers.either_item(truth(index > place), earlier, later)


def _insert(items: list[Any], index: Any, new: object) -> None:
    if not containers.is_traced(index):
        markers.spelled_out(items).insert(index, new)
        return
    old = list(markers.spelled_out(items))
    index = conversions.index(index)
    index = dispatch.call(min)(dispatch.call(max)(index + (index < 0) * len(old), 0), len(old))
    items[:] = [
        _before(index, n, earlier, _before(index + 1, n, new, later))
        for n, (earlier, later) in enumerate(zip([*old, new], [new, *old], strict=True))
    ]


def _remove(items: list[Any], wanted: object) -> None:
    _pop(items, _index(items, wanted, missing="list.remove(x): x not in list"))


def _sort(items: list[Any], **options: Any) -> None:
    items[:] = dispatch.call(sorted)(items, **options)


def _pop(items: list[Any], index: Any = -1) -> Any:
    if containers.is_traced(index) and items:
        index = conversions.index(index)
        containers.fail_unless_in_range(items, index, "pop index out of range")
        found, index = containers.item(markers.spelled_out(items), index), index % len(items)
        items[:] = [_before(index, n, *pair) for n, pair in enumerate(itertools.pairwise(items))]
        return found
    if not markers.has_span(items):
        return values.boxed(items.pop(index))
    index = range(len(items))[index]
    found = containers.item(items, index)
    items[:] = containers.sliced(items, slice(index)) + containers.sliced(items, slice(index + 1, None))
    return found


def _index(
    items: Any, wanted: object, start: int = 0, stop: int = sys.maxsize, /, *, missing: Any = None
) -> Any:
    error = ValueError(missing or text.not_found(wanted, type(items)))
    if (start, stop) == (0, sys.maxsize) and (flags := comparisons.equal_in_list(items, wanted)) is not None:
        raise_if(~flags.any(), error)
        return conversions.int_(flags.argmax())
    options, before = [], False
    for n in range(len(items))[start:stop]:
        flag = logic.both(logic.negate(before), comparisons.equal(containers.item(items, n), wanted))
        options += [] if flag is False else [(flag, n)]
        if (before := logic.either(before, flag)) is True:
            break
    if before is not True:
        branches.fail_unless(before, error)
    return options[0][1] if len(options) == 1 else emission.one_of(options, "this position")


def _count(items: Any, wanted: object) -> Any:
    if (flags := comparisons.equal_in_list(items, wanted)) is not None:
        return conversions.int_(flags.sum())
    return sum(comparisons.equal(x, wanted) for x in iterate(items))


_LIST_METHODS: dict[str, Callable[..., Any]] = {
    "reverse": lambda items: items.__setitem__(slice(None), containers.reversed_items(items)),
    "copy": list.copy,
    "pop": _pop,
    "insert": _insert,
    "remove": _remove,
    "index": _index,
    "count": _count,
    "sort": _sort,
}
