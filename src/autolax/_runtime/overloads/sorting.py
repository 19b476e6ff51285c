"""`sorted` and its kin, where the order is traced."""

from __future__ import annotations

import bisect
import contextlib
import functools
import heapq
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, nodes, walk
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import Signal
from autolax._runtime.core.nodes import ATOMS, on_class
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap import aliases
from autolax._runtime.loops import folds
from autolax._runtime.ops import access, comparisons, containers, packed_mappings, packing
from autolax._runtime.ops.contents import container_of, each_of
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.ops.references import Reference
from autolax._runtime.staging import stacks
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.staging.stacks import StackedItems
from autolax._runtime.values import evaluation, logic, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.values import Kind, Value

MAX_COMPARED = 64
"""The most objects that are sorted by comparing each with every other."""


def _is_less(a: object, b: object) -> Flag:
    return truth(comparisons.ordered(operator.lt, a, b))


class _Traced(Signal):
    """A comparison has turned out to be traced."""


@dataclass
class _StaticKey:
    """A key for Python's own sort, which gives up at the first comparison that is traced."""

    key: Any

    def __lt__(self, other: _StaticKey) -> bool:
        if type(flag := _is_less(self.key, other.key)) is not bool:
            raise _Traced
        return flag


def _is_plain(key: Any) -> bool:
    """Whether it is ordered as the numbers and strings in it are, from left to right."""
    if type(key) is StackedItems:
        return _is_plain(key.row(0))
    if on_class(key, "__lt__") in (tuple.__lt__, list.__lt__):
        return not (is_open(key) or markers.has_span(key)) and all(map(_is_plain, key))
    return type(key) in ATOMS or values.is_scalar(values.boxed(key))


def _comparable(keys: list[Any]) -> list[Any]:
    """Keys that sort as `keys` do, and are numbers or tuples that `_is_plain` accepts."""
    if any(special_method(key, "__lt__") for key in keys):
        return _ranks(keys)
    as_tuples = [
        tuple(iterate(key)) if type(key) in (list, tuple) else comparisons.compared_fields(key)
        for key in keys
    ]
    is_plain = all(key is not None and _is_plain(key) for key in as_tuples)
    return as_tuples if is_plain and len(set(map(type, keys))) == 1 else _ranks(keys)


def _ranks(keys: list[Any]) -> list[Any]:
    """For each key, how many are less."""
    if len(keys) > MAX_COMPARED:
        raise ConversionError(
            f"this sorts more than the limit of {MAX_COMPARED} objects by a traced comparison",
            "Give a `key` that returns a number, or a tuple of numbers.",
        )
    less = [[m != n and _is_less(other, key) for m, other in enumerate(keys)] for n, key in enumerate(keys)]
    ranks = list(map(folds.total, less))
    row = evaluation.as_array(ranks)
    _refuse_if_unordered((evaluation.as_array(less) != (row < row[:, None])).any())
    return ranks


def _refuse_if_unordered(flag: Flag) -> None:
    refusal = ConversionError(
        "this sorts keys that have no consistent order, such as NaN",
        "Python's result then depends on which pairs it happens to compare. Replace NaN first, with "
        "`jnp.nan_to_num`, or use `np.sort`, which puts it last. A `__lt__` must be false for equals.",
    )
    raise_if(flag, refusal)


def _compares_nan(order: jax.Array, *columns: Any) -> jax.Array:
    """Whether NaN is the first thing in which two neighbours are not equal."""
    tied, found = jnp.bool_(True), jnp.bool_(False)
    for column in (jnp.asarray(column)[order] for column in columns):
        found |= tied & (jnp.isnan(column[1:]) | jnp.isnan(column[:-1]))
        tied &= column[1:] == column[:-1]
    return jnp.any(found)


def sorted_(items: Any, /, *, key: Any = None, reverse: bool = False) -> Any:
    view = markers.contents_of(items)
    if key is None and type(view) is packed_mappings.View and view.children[0] == "items":
        key = operator.itemgetter(0)  # No two keys are equal, so the values are never compared.
    elements = folds.list_(packed_mappings.in_any_order(items) if key is None else items)
    if markers.packed_in(elements) is not None and not markers.is_unsettled(elements):
        return _sorted_buffer(elements, key, reverse)
    if is_open(elements):
        return resolve(functools.partial(sorted_, key=key, reverse=reverse), elements)
    keys = elements if key is None else [dispatch.call(key)(x) for x in iterate(elements)]
    are_plain = all(map(_is_plain, nodes.segments(keys)))
    if not markers.has_span(keys):
        with contextlib.suppress(_Traced):
            are_static = are_plain and not any(map(values.is_dynamic, walk.leaves(keys, (list, tuple))))
            wrapped = keys if are_static else list(map(_StaticKey, keys))
            order = sorted(range(len(keys)), key=wrapped.__getitem__, reverse=reverse)
            return [containers.item(elements, n) for n in order]
    if not are_plain:
        keys = _comparable(list(iterate(keys)))
    try:
        columns = stacks.as_stack(keys).columns
    except stacks.Unlike:
        columns = stacks.as_stack(_ranks(list(iterate(keys)))).columns

    def positions(*data: Any) -> jax.Array:
        # Reversing before and after keeps equal keys in their order, as Python does.
        flip = slice(None, None, -1 if reverse else 1)
        found = jnp.lexsort([jnp.asarray(column)[flip] for column in reversed(data)])[flip]
        return len(found) - 1 - found if reverse else found

    columns = [Value(values.as_jax(column), Kind.NUMPY, column.origins) for column in columns]
    order = compute(positions, positions, columns, Kind.PYTHON)
    if any(jnp.issubdtype(column.data.dtype, jnp.floating) for column in columns):
        _refuse_if_unordered(compute(_compares_nan, _compares_nan, [order, *columns]))
    return folds.mapped(lambda n: containers.item(elements, n), stacks.of_array(order))


def _sorted_buffer(elements: list[Any], key: Any, reverse: bool) -> list[Any]:
    buffer = markers.contents_of(elements)._packed
    found = elements if key is None else folds.mapped(dispatch.call(key), elements)
    if not packing.pack_for(found):  # If their number is static, the keys are in a plain list.
        items = list(each_of(markers.contents_of(elements)))
        return sorted_(items, key=key, reverse=reverse)  # type: ignore[no-any-return]
    keys = markers.contents_of(found)._packed
    if keys.pool is not None:
        _refuse_if_unordered(_has_nan([keys, keys.pool.slots]))
        return dispatch.convert(_heapsort)(elements, found, reverse)  # type: ignore[no-any-return]
    keys = keys.numbers()
    sample = keys.layout.template.item(lambda n: 0)
    if not _is_plain(sample) or any(x.shape for x in keys.layout.columns):
        problem = "this sorts a list whose length is traced by something other than numbers"
        raise ConversionError(problem, "Give a `key` that returns a number, or a tuple of numbers.")
    places, count = jnp.arange(keys.layout.capacity), values.on_device(keys.extent())
    columns = [jnp.where(places < count, column.data, column.data[0]) for column in keys.in_order()]
    # Reversing before and after keeps equal keys in their order, as Python does.
    flip = jnp.where(places < count, count - 1 - places, places) if reverse else places
    order = flip[jnp.lexsort([*(column[flip] for column in columns[::-1]), places >= count])][flip]
    if floats := [column for column in columns if jnp.issubdtype(column.dtype, jnp.floating)]:
        _refuse_if_unordered(Value(jnp.isnan(jnp.stack(floats)).any() & (count > 1), Kind.PYTHON))
    return [buffer.taken(order, buffer.length)]


def _has_nan(buffers: list[Any]) -> Flag:
    columns: list[Any] = [x for x in values.boxes_among(aliases.parts(buffers)) if x.dtype.kind == "f"]
    return logic.any_of(truth((x != x).any()) for x in columns)


def _heapsort(items: Any, keys: Any, reverse: bool) -> list[Any]:
    """For keys with lists in them, which have no columns to sort by. The position keeps equal keys in their order."""
    heap: list[Any] = []
    for n in range(len(keys)):
        heapq.heappush(heap, (keys[n], -n if reverse else n))
    ordered = [items[abs(heapq.heappop(heap)[1])] for _ in range(len(keys))]
    return ordered[::-1] if reverse else ordered


def _bisect(original: Any, items: Any, x: Any, *bounds: Any, **options: Any) -> Any:
    """Every item is compared, and the search then runs over the answers. But a list of traced length is halved."""
    if type(items) is Choice:
        return resolve(lambda each: _bisect(original, container_of(each), x, *bounds, **options), items)
    if (is_open(items) and type(items) is list) or type(items) is Reference:
        if markers.is_unsettled(items):
            packing.pack_for(items)
        return dispatch.convert(_halve)(original is bisect.bisect_left, items, x, *bounds, **options)
    if not options and 0 < len(bounds) <= 2 and all(type(n) is int and n >= 0 for n in bounds):
        return bounds[0] + _bisect(original, access.get_item(items, slice(*(*bounds, None)[:2])), x)
    if bounds or options or not (values.is_dynamic(x) or any(map(values.is_dynamic, iterate(items)))):
        return original(markers.spelled_out(items), x, *bounds, **options)

    def comes_before(item: Any) -> Flag:
        return _is_less(item, x) if original is bisect.bisect_left else logic.negate(_is_less(x, item))

    def on_host(flags: Any) -> int:
        return bisect.bisect_left(range(len(flags)), True, key=lambda n: not flags[n])

    flags = folds.mapped(comes_before, items)
    return compute(on_host, _first_false, [evaluation.as_array(flags)], Kind.PYTHON) if flags else 0


def _halve(goes_left: bool, items: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    hi = len(items) if hi is None else hi
    while lo < hi:
        middle = (lo + hi) // 2
        item = items[middle] if key is None else key(items[middle])
        if item < x if goes_left else not x < item:
            lo = middle + 1
        else:
            hi = middle
    return lo


def _first_false(flags: jax.Array) -> jax.Array:
    """Where bisection finds the first false flag. That matters if the items are out of order or NaN."""
    low, high = jnp.asarray(0), jnp.asarray(len(flags))
    for _ in range(len(flags).bit_length()):
        middle = (low + high) // 2
        goes_up = (low < high) & flags[middle]
        low, high = jnp.where(goes_up, middle + 1, low), jnp.where(goes_up, high, middle)
    return low


def _insort(find: Any, items: Any, x: Any, *bounds: Any, **options: Any) -> None:
    key = dispatch.call(options["key"])(x) if options.get("key") else x
    dispatch.call(items.insert)(OVERLOADS[find](items, key, *bounds, **options), x)


def _first(reverse: bool, n: int, iterable: Any, key: Any = None) -> Any:
    return access.get_item(sorted_(iterable, key=key, reverse=reverse), slice(max(n, 0)))


class _Compared(nodes.Bundle):
    """What `functools.cmp_to_key` makes: the function, and an item."""

    __slots__ = ()

    def _sign(self, other: _Compared) -> Any:
        return dispatch.call(self.children[0])(self.children[1], other.children[1])

    def __lt__(self, other: _Compared) -> Any:
        return self._sign(other) < 0

    def __gt__(self, other: _Compared) -> Any:
        return self._sign(other) > 0


OVERLOADS: dict[Any, Callable[..., Any]] = {
    sorted: sorted_,
    functools.cmp_to_key: lambda mycmp: functools.partial(_Compared, mycmp),
    bisect.bisect_left: functools.partial(_bisect, bisect.bisect_left),
    bisect.bisect_right: functools.partial(_bisect, bisect.bisect_right),
    bisect.insort_left: functools.partial(_insort, bisect.bisect_left),
    bisect.insort_right: functools.partial(_insort, bisect.bisect_right),
    heapq.nsmallest: functools.partial(_first, False),
    heapq.nlargest: functools.partial(_first, True),
}
