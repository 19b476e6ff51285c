"""`heapq` on traced items. Its own Python versions of the two sifting loops are converted, so the order is the same."""

from __future__ import annotations

import functools
import heapq
from collections.abc import Callable
from typing import Any

from autolax._runtime.core import dispatch
from autolax._runtime.heap import aliases, outer_state
from autolax._runtime.loops import folds
from autolax._runtime.ops import access, comparisons, iterables, packing
from autolax._runtime.ops.references import Reference
from autolax._runtime.overloads import iterators
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import markers
from autolax._runtime.values.exact import EnclosingLoops

_SIFT_DOWN, _SIFT_UP = heapq._siftdown, heapq._siftup  # type: ignore[attr-defined]
_SHORT, _LONG = 4, 16


def _sift(function: Any, *args: Any) -> None:
    dispatch.convert(function)(*args)


def _push(heap: Any, item: object) -> None:
    dispatch.call(access.get_attribute(heap, "append"))(item)
    _sift(_SIFT_DOWN, heap, 0, iterables.len_(heap) - 1)


def _replace(heap: Any, item: object) -> Any:
    raise_if(iterables.len_(heap) < 1, IndexError("index out of range"))
    least = access.get_item(heap, 0)
    access.set_item(heap, 0, item)
    _sift(_SIFT_UP, heap, 0)
    return least


def _pop(heap: Any) -> Any:
    raise_if(iterables.len_(heap) < 1, IndexError("index out of range"))
    last = dispatch.call(access.get_attribute(heap, "pop"))()
    return branches.either_way(truth(heap), lambda: _replace(heap, last), lambda: last, [heap, last])


def _push_pop(heap: Any, item: object) -> Any:
    def is_larger() -> Any:
        return truth(comparisons.compare("<", access.get_item(heap, 0), item))

    goes_in = branches.either_way(truth(heap), is_larger, lambda: False, [heap, item])
    return branches.either_way(goes_in, lambda: _replace(heap, item), lambda: item, [heap, item])


def _heapify(heap: Any) -> None:
    parents = iterators.range_(iterables.len_(heap) // 2 - 1, -1, -1)
    folds.each(parents, lambda parent: _sift(_SIFT_UP, heap, parent))


def _overload(original: Callable[..., Any], traced: Callable[..., Any], heap: Any, /, *item: Any) -> Any:
    if type(heap) is Reference:
        return traced(heap, *item)
    aliases.will_change(heap)
    if not (markers.is_open(heap) or outer_state.is_traced((heap, item))):
        return original(heap, *item)
    # A store at a traced index would touch every item of a plain list.
    is_long = len(heap) > _LONG or (
        traced is _push and (len(heap) > _SHORT or EnclosingLoops.current().exist)
    )
    if not markers.is_open(heap) and is_long and packing.is_allowed(has_fallback=True):
        packing.pack_for(heap, *item)
    return traced(heap, *item)


_TRACED: dict[Any, Any] = {
    heapq.heappush: _push, heapq.heappop: _pop, heapq.heapreplace: _replace, heapq.heappushpop: _push_pop,
    heapq.heapify: _heapify,
}  # fmt: skip
OVERLOADS: dict[Any, Callable[..., Any]] = {
    each: functools.partial(_overload, each, _TRACED[each]) for each in _TRACED
}
OVERLOADS[_SIFT_DOWN] = functools.partial(_sift, _SIFT_DOWN)
