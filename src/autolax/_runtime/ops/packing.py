"""Move the items of a real container into a buffer or a table, in place, so that every alias of it follows."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import nodes
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.heap import aliases
from autolax._runtime.ops import buffers, layouts, pools, tables
from autolax._runtime.ops.buffers import Buffer
from autolax._runtime.ops.layouts import Layout
from autolax._runtime.ops.pools import Forward, Pool
from autolax._runtime.ops.tables import Table
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.staging.stacks import Unlike
from autolax._runtime.values import choices, dtypes, markers, values
from autolax._runtime.values.markers import PACKED_KEY

SEQUENCES = (list, collections.deque)
TABLES = (dict, set, collections.defaultdict, collections.Counter, collections.OrderedDict)
_SHORTCUT = "packing containers"
_MOST_ALTERNATIVES = 8


def is_allowed(*, has_fallback: bool = False) -> bool:
    """With `has_fallback`, the call may compile without packing, and is tried so if it is refused."""
    hints = RetraceHints.current()
    return not hints.has_given_up(_SHORTCUT) and (not has_fallback or hints.tries(_SHORTCUT))


def unlike(name: str = "this container") -> ConversionError:
    return ConversionError(
        f"the size of {name} is traced, and its items are not alike",
        "They have to be numbers, arrays of one shape, lists of those, a few constants such as None, or tuples, dicts "
        "or objects of those with one structure. Pad arrays to one shape, and use a list for an inner set or dict.",
    )


def _entries(obj: Any) -> list[Any]:
    if type(obj) in SEQUENCES:
        return list(obj)
    if not all(map(tables.is_key, obj)):
        raise Unlike
    return [(True, key) for key in obj] if type(obj) is set else [(True, *pair) for pair in obj.items()]


def _options(obj: Any) -> list[Any]:
    choice = markers.alternatives(obj)
    return [obj] if choice is None else [x for _, each in choices.possible(choice) for x in _options(each)]


def layout_of(obj: Any) -> Layout | None:
    """One that holds the container's items on every path. None if it has none, and `Unlike` if there is no such."""
    if type(obj) not in (*SEQUENCES, *TABLES):
        raise Unlike
    found: list[Any] = []
    for option in _options(obj):
        packed: Any = markers.packed_in(option)
        found.append(packed.layout if type(packed) is Table else buffers.layout_of(_entries(option)))
    return layouts.union(found)


def longest(obj: Any) -> int:
    """The most items that it has on any path, counting a buffer or a table as one."""
    return max(map(len, _options(obj)))


def install(obj: Any, packed: Buffer | Table) -> None:
    if markers.packed_in(obj) is not packed or len(obj) > 1:
        markers.refill(obj, [(PACKED_KEY, packed) if isinstance(obj, dict) else packed])


def pack(obj: Any, layout: Layout) -> None:
    """Afterwards `obj` holds one buffer or table, with exactly this layout."""
    if markers.is_unsettled(obj):
        return resolve(lambda _: pack(obj, layout), obj)  # type: ignore[no-any-return]
    packed: Any = markers.packed_in(obj)
    if packed is not None and len(obj) == 1:
        return install(obj, packed if packed.layout == layout else packed.laid_out(layout))
    buffer = Buffer.of(_entries(obj), layout)
    return install(obj, buffer if type(obj) in SEQUENCES else Table.of(buffer, len(obj)))


def pool_of(obj: Any) -> Pool | None:
    """The pool that a list has been moved to, on any path."""
    return next((x.pool for x in map(markers.packed_in, _options(obj)) if type(x) is Forward), None)


def move(items: Any, pool: Pool) -> None:
    """Afterwards the list is in a pool on every path."""
    if markers.is_unsettled(items) and pool_of(items) is not None:
        resolve(lambda _: move(items, pool), items)
    elif pool_of(items) is None:
        Pool.reference.move(pool, [items])


def settle(obj: Any) -> None:
    """Pack a container that is packed on some paths only."""
    if markers.is_unsettled(obj) and any(markers.packed_in(x) is not None for x in _options(obj)):
        pack_for(obj)


def pack_alternatives(obj: Any, *, will_grow: bool) -> bool:
    """Pack an unsettled container if it is packed on some path, or if its alternatives are about to multiply."""
    if (pool := pool_of(obj)) is not None:
        move(obj, pool)
        return True
    options = [x for _, x in choices.options_of(markers.alternatives(obj))]
    has_buffer = any(markers.packed_in(x) is not None for x in options)
    has_lists = pools.are_in_use() and any(type(x) is list for each in options for x in each)
    is_wanted = has_buffer or has_lists or (will_grow and len(options) >= _MOST_ALTERNATIVES)
    return (
        is_wanted
        and is_allowed(has_fallback=not has_buffer)
        and not markers.is_growing(obj)
        and pack_for(obj)
    )


def is_exact(items: Sequence[Any], held: Layout | None = None) -> bool:
    """Whether in one buffer each int would stay an int and each bool a bool, as it must where no traced paths meet.

    `held` is the layout of any items that the buffer has already.
    """
    if not items:
        return True
    try:
        taken = list(map(layouts.taken_apart, {id(x): x for x in nodes.segments(items)}.values()))
        each = [*filter(None, [held]), *(layout for layout, _ in taken)]
        whole = layouts.union(each)
    except Unlike:
        return False
    is_mixed = any(
        x.is_host and values.is_mixed(x) for _, last in taken[-1:] for x in values.boxes_among(last)
    )
    return not is_mixed and all(_number_types(layout) <= _number_types(whole) for layout in each)


def _number_types(layout: Any) -> collections.Counter[type]:
    return collections.Counter(dtypes.python_type(column.dtype) for column in layout.columns)


def pack_for(obj: Any, *item: object, more: int = 0) -> bool:
    """Pack a container that is about to get `item`, and may get `more` like it. False if they are not alike.

    For a dict, `item` is a key and a value.
    """
    try:
        if type(obj) in TABLES and item and not tables.is_key(item[0]):
            return False
        new = [(True, *item)] if type(obj) in TABLES and item else list(item)
        layout = layouts.union([layout_of(obj), buffers.layout_of(new)])
    except Unlike:
        return False
    if layout is not None:
        aliases.will_change(obj)
        pack(obj, layout.with_room(longest(obj) + 1, more and longest(obj) + more))
    return layout is not None
