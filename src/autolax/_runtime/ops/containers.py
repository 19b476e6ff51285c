"""Items of lists, tuples and dicts, where the index or key is traced, or a staged loop built the list."""

from __future__ import annotations

import collections
import contextlib
import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import capacities, dispatch, nodes, walk
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import CallState, Halt, Unroll, here
from autolax._runtime.core.nodes import Span
from autolax._runtime.core.retrace import JoinSite, RetraceHints
from autolax._runtime.core.stand_in import Flag, StandIn, Use
from autolax._runtime.heap import aliases, lifetimes, opaque
from autolax._runtime.heap.snapshots import EnclosingBlock
from autolax._runtime.ops import (
    comparisons,
    conversions,
    grids,
    groups,
    moving_slices,
    packing,
    pools,
    static_keys,
    subscripts,
)
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import branches, emission, failures, narrowing, stacks
from autolax._runtime.staging.branches import Block
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import bounds, exact, linear, logic, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.markers import FixedLists, is_open
from autolax._runtime.values.values import Kind, Numeric, Value

_SEQUENCES = (list, tuple, collections.deque, str, range)
_NEEDS_A_KEY = "its index is needed as a key of a dict or set"
_INDEX_AS_KEY = "packing dicts and sets for the index of a loop"
_FILLING = "moving static lists to the device"


class Moves(CallState):
    """Uses of a loop's index that moved static values to the device. They should not have, if the loop traces nothing."""

    is_inherited = True
    count = 0
    widening = 0
    """How many stores of a number into a list gave either a wider type."""

    @classmethod
    def tries(cls, shortcut: str) -> bool:
        """Whether to make such a move. On a direct call it is undone if an int then outgrows 64 bits."""
        may_move = capacities.of_the_call() is None or capacities.may_risk_ints()
        cls.current().count += (may_move := may_move and RetraceHints.current().tries(shortcut))
        return may_move


def is_traced(index: object) -> bool:
    return values.is_abstract(values.data_of(index))


def has_traced_part(key: object) -> bool:
    return any(is_traced(values.boxed(part)) for part in walk.leaves(key, tuple))


def pack_for_key(obj: Any, key: object, *item: object, has_fallback: bool = False) -> bool:
    """Pack a dict or set for a change at a dynamic key, which may add `item`. False if that does not suit."""
    if type(obj) not in packing.TABLES:
        return False
    if has_traced_part(key):
        return packing.is_allowed(has_fallback=has_fallback) and packing.pack_for(obj, *item)
    # For a loop's index the loop can be unrolled instead, which keeps each number's type. But on a traced path that
    # would make a choice of key sets for each iteration.
    loops, parts = EnclosingLoops.current(), walk.leaves(key, tuple)
    are_ints = values.is_dynamic(key) and all(values.number_type(x) is int for x in parts)
    if loops.is_static or not are_ints or lifetimes.is_outer(obj):
        return False
    spans = (known.high - known.low + 1 for known in map(bounds.of, parts) if known)
    is_allowed = packing.is_allowed() and Moves.tries(_INDEX_AS_KEY)
    most = min(math.prod(spans), loops.iterations)
    return is_allowed and packing.pack_for(obj, *item, more=most if most < capacities.LOOSE_BOUND else 0)


def pack_for_shift(obj: Any, index: object, *item: object) -> bool:
    """Pack a long list for an item to be put in or taken out in the middle, which would move all the others."""
    if type(obj) is not list or len(obj) <= exact.MOST_UNROLLED or markers.is_growing(obj):
        return False
    is_traced_here = is_traced(index) or (values.is_dynamic(index) and not EnclosingLoops.current().is_static)
    return is_traced_here and packing.is_allowed(has_fallback=True) and packing.pack_for(obj, *item)


def _as_table(obj: Any, key: object, value: object) -> Any:
    is_packed = type(obj) in packing.TABLES and pack_for_key(obj, key, key, value, has_fallback=bool(obj))
    return markers.contents_of(obj) if is_packed else None


def fail_unless_in_range(items: Any, index: Value, message: str) -> None:
    in_range = logic.both(truth(index >= -len(items)), truth(index < len(items)))
    branches.fail_unless(in_range, IndexError(message))


def item(obj: Any, key: Any) -> Any:
    key = values.boxed(key)
    if isinstance(obj, Mapping):
        key = aliases.looked_up(key, obj)
        if isinstance(obj, collections.defaultdict):
            opaque.check_not_hidden(getattr(obj.default_factory, "__self__", None))
            if obj.default_factory and values.is_dynamic(key):
                default = dispatch.call(obj.default_factory)()
                if (table := _as_table(obj, key, default)) is not None:
                    return table.setdefault(key, default)
        if values.is_dynamic(key):
            if getattr(obj, "default_factory", None):
                hash(key)  # This refuses it, since the look-up might add it.
            if missing := special_method(obj, "__missing__"):
                return look_up(obj, key, lambda: missing(key))
            is_counter = type(obj) is collections.Counter
            return look_up(obj, key, lambda: 0 if is_counter else branches.throw(KeyError(key)))
    if isinstance(obj, Mapping) or not isinstance(obj, _SEQUENCES):
        return obj[key]
    if type(obj) is list and markers.is_growing(obj):
        return _while_growing(obj, key)
    if type(key) is slice:
        return sliced(obj, key)
    if (as_index := special_method(key, "__index__")) is not None:
        return item(obj, as_index())
    if values.is_dynamic(key):
        return _at_traced_index(obj, conversions.index(subscripts.not_promoted(key)))
    found = obj[key]
    return _take_from_stack(obj, operator.index(key) % len(obj)) if isinstance(found, Span) else found


def _take_from_stack(items: Any, index: int) -> Any:
    places, stack = next(found for found in nodes.located(items) if index in found[0])
    row = stack.row(index - places.start)
    is_mutable = row.kind is Kind.NUMPY if values.has_axes(row) else not values.is_scalar(row)
    if type(items) is list and is_mutable and EnclosingBlock.current().heap is None:
        # A later change to the item must show in the list.
        items[places.start : places.stop] = stack.around(index - places.start)
        return items[index]
    _stands_for_items(row, [stack])
    return row


def _stands_for_items(copy: object, items: Sequence[Any]) -> None:
    """Record that `copy` may alias any of `items`, so that a change to either invalidates the other."""
    identities = map(aliases.identity_of, aliases.mutable_parts(items))
    originals = {other for identity in identities for other in aliases.may_be(identity)}
    for identity in map(aliases.identity_of, aliases.mutable_parts([copy])):
        aliases.link(identity, originals)
        identity.join_site = JoinSite(aliases.this_join(grids.THIS_ITEM))


def sliced(items: Any, key: slice) -> Any:
    bounds = key.start, key.stop, key.step
    if any(map(is_open, bounds)):
        return resolve(lambda items, *each: sliced(items, slice(*each)), items, *bounds)
    if any(map(values.is_dynamic, bounds)):
        length = moving_slices.fixed_length(key, len(items))
        if (
            length is None
            and type(items) is list
            and any(map(values.is_on_device, bounds))
            and packing.is_allowed()
        ):
            copy = list(items)
            return markers.contents_of(copy)[key] if packing.pack_for(copy) else items[key]
        if length is None or key.step is not None or isinstance(items, str):
            return items[key]
        if moving_slices.is_cut_short(key, len(items)):
            part, count = moving_slices.cut(key, len(items))
            found = [_at_traced_index(items, (part.start + n) % len(items)) for n in range(length)]
            options = [
                (truth(operator.eq(count, n)), type(items)(found[:n])) for n in reversed(range(length + 1))
            ]
            return emission.one_of(options, "this slice")
        moving_slices.check_fits(key, length, len(items))
        return type(items)(_at_traced_index(items, key.start + n) for n in range(length))
    if not markers.has_span(items):
        return items[key]
    wanted = range(len(items))[key]
    forwards, result = wanted if wanted.step > 0 else wanted[::-1], []
    for places, segment in nodes.located(items):
        start, step = places.start, forwards.step
        first = max(0, -((forwards.start - start) // step))
        if inside := range(forwards.start + first * step, min(forwards.stop, places.stop), step):
            result += _sliced([segment], slice(inside.start - start, inside.stop - start, step))
    return type(items)(result if wanted.step > 0 else reversed_items(result))


def _sliced(segments: Sequence[Any], key: slice) -> list[Any]:
    return nodes.expanded(segments, lambda span: span.sliced(key))


def reversed_items(items: Sequence[Any]) -> list[Any]:
    return _sliced(nodes.segments(items)[::-1], slice(None, None, -1))


def _while_growing(items: list[Any], key: Any) -> Any:
    """`items[key]`, for a list that the enclosing staged loop appends to. Only its two ends can be read."""
    marker = markers.last_earlier_items(items)
    after = next(n for n, part in enumerate(reversed(items)) if part is marker)
    if type(key) is slice:
        if type(key.start) is not int or key.start >= 0 or key.step is not None or (key.stop or -1) >= 0:
            raise marker._refusal(Use.SEQUENCE)
        return [_while_growing(items, n) for n in range(key.start, key.stop or 0)]
    index = linear.difference(key, markers.length(items)) if values.is_dynamic(key) else operator.index(key)
    if index is None or (values.is_dynamic(key) and index >= 0):
        raise marker._refusal(Use.SEQUENCE)
    if index >= 0:
        before = next(n for n, part in enumerate(items) if type(part) is markers.EarlierItems)
        if marker.owner.at_front or len(items) >= 4096 or index >= before:
            raise marker._refusal(Use.SEQUENCE)
        return item(items[:before], index)
    if -index > after:
        raise markers.ReadsBack(items, marker.owner.depth - index - after, marker.owner)
    return item(items[len(items) - after :], index)


def _check_index(items: Any, index: Value) -> None:
    size, before = len(items), EnclosingBlock.current().loop_heap
    known = bounds.of(index)
    if known and known.within(Interval(-size, size - 1)):
        return
    if not index.is_host:
        fail_unless_in_range(items, index, f"{type(items).__name__} index out of range")
    elif type(items) is list and before and before.is_old(items) and id(items) not in FixedLists.current():
        raise markers.ReadsBack(items, 0, None)  # The loop may turn out to append to it.
    else:
        exact.step(range(size).__getitem__, index.data)


def _at_traced_index(items: Any, index: Any) -> Any:
    if type(index) is int:
        return item(items, index)
    _check_index(items, index)
    for row_at in (grids.row_at, groups.row_at):
        if (view := row_at(items, index)) is not None:
            return view
    is_ragged = type(items) is list and any(type(x) is list and (not x or is_open(x)) for x in items)
    if not index.is_host and (_pack_rows(items, items) if is_ragged else _pack_objects(items)):
        return markers.contents_of(items)[index]
    segments = nodes.segments(items)
    if index.is_host and all(map(values.is_number, segments)):
        if len({type(part) is bool for part in segments}) > 1:
            raise Unroll("it runs over bools and other numbers", index.data.axis)
        step = exact.step(tuple(items).__getitem__, index.data)
        found = Value(step, values.kind_of(step.example))
        found.eager.is_extended_int = all(map(values.is_extended_int, segments))
        return found
    if not any(isinstance(part, Span) for part in segments):
        are_numeric = (values.is_numeric(values.boxed(x)) for x in walk.leaves(tuple(items), tuple))
        if aliases.is_kept_apart(grids.THIS_ITEM) or not all(are_numeric):
            return _switched(segments, index)
    try:
        stack = stacks.as_stack(items)
    except stacks.Unlike:
        return _switched(list(markers.spelled_out(items)), index)
    if index.is_host and any(x.is_host and x.eager.may_be_int for x in stack.columns):
        raise Unroll("it runs over ints and floats", index.data.axis)
    row = stack.row(index)
    _stands_for_items(row, segments)
    return row


def _switched(items: Sequence[Any], index: Value) -> Any:
    if index.is_host:
        raise Unroll("it runs over unlike things", index.data.axis)
    position = index % len(items)
    return emission.one_of([(truth(position == n), x) for n, x in enumerate(items)], "this item")


def store(obj: Any, key: Any, value: Any) -> None:
    key = values.boxed(key)
    if isinstance(obj, Mapping):
        key = aliases.looked_up(key, obj)
    if (table := _as_table(obj, key, value)) is not None:
        table[key] = value
    elif isinstance(obj, dict) and values.is_dynamic(key):
        _with_each_key(obj, key, lambda k: obj.__setitem__(k, value), lambda: _refuse_new_key(key))
    elif type(obj) is list and type(key) is not slice:
        _store_in_list(obj, key, value)
    elif type(obj) is list and key == slice(None) and markers.packed_in(value) is not None:
        obj[:] = dispatch.call(list)(value)
    else:
        markers.spelled_out(obj)[key] = list(iterate(value)) if type(obj) is list else value


def _store_in_list(items: list[Any], key: Any, value: object) -> None:
    if not (values.is_dynamic(key) or (here.scope.root.has_markers and markers.markers_in(items))):
        items[key] = value
        return
    if markers.is_growing(items):
        raise markers.last_earlier_items(items)._refusal(Use.SEQUENCE)
    segments = nodes.segments(items)
    is_one_array = len(segments) == 1 and stacks.holds_numbers(segments[0])
    if not values.is_dynamic(key) and not (is_one_array and values.is_scalar(value)):
        markers.spelled_out(items)[key] = value
        return
    index = conversions.index(subscripts.not_promoted(key))
    if type(index) is int:
        range(len(items))[index]
    else:
        _check_index(items, index)
    if values.is_scalar(value) and all(values.is_scalar(x) or stacks.holds_numbers(x) for x in segments):
        return _store_number(items, index, value)
    is_worth_packing = len(items) > exact.MOST_UNROLLED and packing.is_exact([*items, value])
    if is_worth_packing and packing.is_allowed(has_fallback=True) and packing.pack_for(items, value):
        Moves.current().count += 1
        markers.contents_of(items)[index] = value
        return
    if index.is_host:
        raise Unroll("it stores into a list at its index", index.data.axis)
    flags = [truth(index % len(items) == n) for n in range(len(items))]
    items[:] = [either_item(f, value, old) for f, old in zip(flags, markers.spelled_out(items), strict=True)]


def either_item(flag: Flag, if_true: object, if_false: object) -> Any:
    return emission.one_of([(flag, if_true), (logic.negate(flag), if_false)], "this item")


def _store_number(items: list[Any], index: Numeric, value: object) -> None:
    """A list of numbers that is stored into at a traced index becomes one array."""
    try:
        (column,) = stacks.as_stack(items).columns
    except stacks.Unlike:
        problem = "this list holds an int that does not fit in the dtype of its other numbers"
        raise ConversionError(problem, "Use `math.inf` for it.") from None
    stores, loops = Moves.current(), EnclosingLoops.current()
    are_alike = values.number_type(column) is values.number_type(value)
    is_widening = not are_alike or values.is_mixed(column) or values.is_mixed(value)
    stores.widening += is_widening
    if not any(map(values.is_on_device, (column, index, value))):
        # Only where traced paths meet may a number get wider.
        is_exact = not (is_widening and loops.is_static)
        if not (is_exact and loops.are_long and Moves.tries(_FILLING)):
            raise Unroll("it fills a list with Python numbers")
    whole, new = narrowing.unified([(True, column), (True, value)])
    of, origins = values.type_of(whole.data), values.origins_of(column, index, value)
    data = values.as_jax(whole).at[values.on_device(index)].set(new.data)
    stored = Value(types.cast(data, of), whole.kind, origins)
    items[:] = stacks.of_array(bounds.inherit(stored, column, value))


def look_up(mapping: Mapping[Any, Any], key: object, missing: Block) -> Any:
    """`mapping[key]` for a dynamic key, or `missing()` on the paths where it is not there."""
    found = list(mapping.values())
    are_numbers = all(values.is_scalar(values.boxed(x)) for x in walk.leaves(tuple(found), tuple))
    are_rows = not are_numbers and has_traced_part(key) and grids.can_be_copied(found)
    if (are_numbers or are_rows) and (position := static_keys.position(mapping, key)) is not None:
        read = functools.partial(grids.copied_row if are_rows else _at_traced_index, found, position)
        return branches.either_way(truth(position >= 0), read, missing, [missing, found])
    if has_traced_part(key) and _pack_rows(mapping, found):
        return markers.contents_of(mapping)._look_up(key, missing)
    return _with_each_key(mapping, key, mapping.__getitem__, missing)


def _pack_objects(items: Any) -> bool:
    """Pack a list of objects once there are pools, since a choice of them cannot follow a loop that adds more."""
    if not (pools.are_in_use() and type(items) is list and EnclosingLoops.current().exist):
        return False
    are_objects = all(pools.is_an_instance(x) or type(x) is dict for x in items)
    if not are_objects or any(map(lifetimes.outlives_the_call, items)):
        return False
    return packing.is_allowed(has_fallback=True) and packing.pack_for(items)


def _pack_rows(container: Any, rows: list[Any]) -> bool:
    """Pack a list or dict of many lists, such as `[[] for _ in range(n)]`, since a choice of them would be slow."""
    if len(rows) <= grids.FEW_ROWS or any(
        type(x) is not list or lifetimes.outlives_the_call(x) for x in rows
    ):
        return False
    static = [row for row in rows if not is_open(row)]
    if not (packing.is_exact([x for row in static for x in row]) and packing.is_allowed(has_fallback=True)):
        return False
    pools.ask_for([0, *map(len, static)])
    if pools.are_in_use() and grids.is_from_before_the_loop(container):
        # Within the loop, every branch around this line would have to join each of the rows.
        raise grids.Flatten(container, _packed_first)
    return pools.are_in_use() and packing.pack_for(container)


def _packed_first(container: object) -> contextlib.nullcontext[None]:
    if not packing.pack_for(container):
        raise packing.unlike()
    return contextlib.nullcontext()


def _with_each_key(keys: Collection[object], key: object, found: Callable[[Any], Any], missing: Block) -> Any:
    """Branch over `keys`: `found` of the one that equals the traced `key`, or `missing()` if none does."""

    def chosen(*parts: Any) -> Any:
        if values.is_dynamic(parts):
            return _with_each_key(keys, parts, found, missing)
        return found(parts) if parts in keys else missing()

    if type(key) is tuple and any(type(part) is Choice for part in key):
        return resolve(chosen, *key)
    leaves = walk.leaves(key, tuple)
    for leaf in leaves:
        if isinstance(leaf, StandIn) and not values.is_numeric(leaf):
            raise leaf._refusal(Use.KEY)
    if keys and not any(map(values.is_on_device, leaves)):
        raise Unroll(_NEEDS_A_KEY)
    arms, before = [], False
    for candidate in list(keys):
        flag = logic.both(logic.negate(before), truth(comparisons.ordered(operator.eq, key, candidate)))
        arms.append((flag, functools.partial(found, candidate)))
        before = logic.either(before, flag)
    return branches.branch([*arms, (logic.negate(before), missing)], [keys, found, missing])


def _refuse_new_key(key: object) -> None:
    """Whether a traced key is new is known only at run time, so this refusal is raised then."""
    if not has_traced_part(key):
        raise Unroll(_NEEDS_A_KEY)
    fix = "Keys have to be numbers or tuples of them, and the values alike. Or make the dict with all its keys first."
    # If a table was given up for a refusal, that is the cause.
    error = RetraceHints.current().refusal or ConversionError("a traced key is added to a dict", fix)
    failures.add([(True, ConversionError(*error.args), None)])
    raise Halt
