"""How the items of a buffer are spread over its columns."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autolax._errors import ConversionError
from autolax._runtime.core import capacities, nodes, walk, width
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, Children
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import Keep, Leaf, Node
from autolax._runtime.ops import pools
from autolax._runtime.ops.pools import THE_POOL, Fields, Stored, StoredRecord
from autolax._runtime.ops.text import Text
from autolax._runtime.staging import emission, narrowing, stacks
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.stacks import Template, Unlike
from autolax._runtime.values import choices, dtypes, logic, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Kind, Value

_MOST_VARIANTS = _DEEPEST = 8


class Tagged(nodes.Bundle):
    """A tagged union in an item: a number, and the variants that it picks from, such as None and a tuple."""

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        tag, *variants = children
        if not values.boxes_among([tag]):
            return variants[int(tag)]
        return Choice([(truth(tag == n), variant) for n, variant in enumerate(variants)], None)


class _Deferred(nodes.Composite):
    """A string in an item. Its columns are the traced values that it is made of."""

    def __init__(self, text: Text) -> None:
        self._text = text

    def take_apart(self) -> tuple[Hashable, Children]:
        return self._text.take_apart()

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return Text.put_together(aux, children)


class Column(NamedTuple):
    """The type of one number or array in each item."""

    kind: Kind
    dtype: Any
    shape: tuple[int, ...]
    is_extended_int: bool = False

    @classmethod
    def of(cls, x: Any, has_rows: bool) -> Column:
        of, kind = values.type_of(values.data_of(x)), values.kind_of(x)
        dtype = np.dtype(dtypes.python_type(of.dtype)) if kind is Kind.PYTHON else of.dtype
        shape = of.shape[has_rows:]
        return cls(
            Kind.NUMPY if kind is Kind.EITHER else kind, dtype, shape, not shape and values.is_extended_int(x)
        )

    def union(self, other: Column) -> Column:
        if self.shape != other.shape or (
            self.dtype != other.dtype and not all(map(holds_numbers, (self, other)))
        ):
            raise Unlike
        if self == other:
            return self
        if Kind.JAX in (self.kind, other.kind):
            found = (dtypes.python_type(x.dtype) if x.kind is Kind.PYTHON else x.dtype for x in (self, other))
            kind, dtype = Kind.JAX, width.jax_dtype(width.as_users(jnp.result_type, *found))
        else:
            kind = self.kind if self.kind is other.kind else Kind.NUMPY
            dtype = np.result_type(self.dtype, other.dtype)
        return Column(kind, dtype, self.shape, self.is_extended_int and other.is_extended_int)

    def cast(self, x: Any) -> jax.Array:
        problem = (
            f"an int here would be changed by the {self.dtype} that it has to share with the other items"
        )
        if values.dtype_of(x) != self.dtype and values.dtype_of(x).itemsize >= self.dtype.itemsize:
            narrowing.check_fits(x, self.dtype, ConversionError(problem, "Give every item the same type."))
        data = values.as_jax(x)
        return lax.convert_element_type(data, self.dtype) if holds_numbers(self) else data


def holds_numbers(column: Column) -> bool:
    """Whether it holds numbers, and not PRNG keys."""
    return isinstance(column.dtype, np.dtype)


class Layout(NamedTuple):
    template: Template
    columns: tuple[Column, ...]
    capacity: int = 0
    pool: int | None = None
    """The one that has the lists in the items, if they are not spread over columns."""

    @property
    def key(self) -> Hashable:
        return self.template, tuple(column.shape for column in self.columns)

    @property
    def size(self) -> int:
        return sum(math.prod(column.shape) * column.dtype.itemsize for column in self.columns) or 1

    def union(self, other: Layout | None) -> Layout:
        if other is None:
            return self
        capacity, columns = max(self.capacity, other.capacity), list[Column]()
        if (template := self.template) == other.template:
            columns += map(Column.union, self.columns, other.columns)
        else:
            template = Template(_merged([(each.template.structure, each) for each in (self, other)], columns))
        return Layout(template, tuple(columns), capacity, pools.union(self.pool, other.pool))

    def with_pool(self, name: str = "") -> Layout:
        return self._replace(pool=pools.assigned((name, self.key))) if self.pool == pools.ANY_POOL else self

    def with_room(self, at_least: int = 0, expected: int = 0) -> Layout:
        room = capacities.capacity(self.key, self.size, max(at_least, self.capacity), expected)
        return self.with_pool()._replace(capacity=room)


def union(layouts: Iterable[Layout | None]) -> Layout | None:
    found = None
    for layout in filter(None, layouts):
        found = layout.union(found)
    return found


def taken_apart(item: object) -> tuple[Layout, list[Any]]:
    """The layout of an item, or of stacked ones, and what goes into each column once its lists are in a pool."""
    pool = None

    def stored(obj: Any) -> nodes.Bundle:
        nonlocal pool
        home = _home(obj)
        pool = pools.union(pool, pools.ANY_POOL if home is None else home[0].index)
        return _stored(obj)

    template, pieces = stacks.packed(nodes.spread([_for_columns(item, stored)]), lambda _: False)
    columns = tuple(Column.of(*piece) for (piece,) in pieces)
    return Layout(template, columns, 0, pool), [value for ((value, _),) in pieces]


def with_lists_moved(items: Sequence[Any], layout: Layout) -> Sequence[Any]:
    """`items`, with numbers in place of the lists that belong in the pool of `layout`."""
    if layout.pool is None:
        return items
    found: dict[int, Any] = {}
    for item in items:
        _for_columns(item, lambda each: _stored(found.setdefault(id(each), each)))
    pool, real = pools.pool_at(layout.pool), [each for each in found.values() if _home(each) is None]
    records = list(filter(pools.is_record, real))
    pools.Pool.reference.move(pool, [each for each in real if not pools.is_record(each)])
    if records:
        found |= zip(map(id, records), pools.Pool.record._move(pool, records), strict=True)
    return [_for_columns(item, lambda each: _stored(found.get(id(each), each))) for item in items]


def _home(obj: Any) -> Children | None:
    """The pool and the number of a list or a record that has been moved."""
    stand_in = obj if type(obj) is pools.Pool.record else pools.reference_of(obj)
    return None if stand_in is None else stand_in.take_apart()[1]


def _stored(obj: object) -> nodes.Bundle:
    """With 0 for the number of one that has none yet."""
    home = _home(obj)
    return (StoredRecord if pools.is_record(obj) else Stored)(THE_POOL, 0 if home is None else home[1])


def _for_columns(item: Any, for_a_pool: Callable[[Any], Any], depth: int = 0) -> Any:
    """`item` in a form that can be stacked: with tags for its choices, and `for_a_pool` of its pooled lists."""

    def inner(child: object) -> Any:
        return _for_columns(child, for_a_pool, depth + 1)

    if type(item) is Fields:
        handler = handler_of(item.record)
        return item if handler is None else Fields(walk.mapped(item.record, handler, inner))
    if pools.is_record(item):
        return for_a_pool(values.boxed(item))
    if pools.is_pooled(item):
        return for_a_pool(item)
    if type(item) is Choice:
        flags, variants = zip(*choices.possible(item), strict=True)
        if all(values.is_scalar(x) and values.number_type(x) in (int, float) for x in variants):
            # A join has kept these apart, as it does infinity and an int of 64 bits. They have to share a column.
            numbers = narrowing.unified(choices.possible(item))
            return emission.one_of(list(zip(flags, numbers, strict=True)), "this item")
        if len(lengths := {len(x) for x in variants if type(x) is list}) > 1:
            pools.ask_for(sorted(lengths))
        options = _with_one_list([(flag, inner(variant)) for flag, variant in choices.possible(item)])
        flags, (first, *rest) = zip(*options, strict=True)
        return Tagged(sum(n * flag for n, flag in enumerate(flags)), first, *rest) if rest else first
    if type(item) is Text:
        return _Deferred(Text(item.render, list(map(inner, item.args)), item.form))
    handler = handler_of(item)
    if handler is None or depth > _DEEPEST or isinstance(item, nodes.Marker) or callable(item):
        return item
    return walk.mapped(item, handler, inner)


def _with_one_list(options: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    """The options of a choice. Those that are in a pool differ only in their number."""
    for cls in (Stored, StoredRecord):
        if len(pooled := [(flag, x.children[1]) for flag, x in options if type(x) is cls]) > 1:
            one = cls(THE_POOL, sum(flag * number for flag, number in pooled))
            others = (option for option in options if type(option[1]) is not cls)
            options = [(logic.any_of(flag for flag, _ in pooled), one), *others]
    return options


def is_tagged(structure: Any) -> bool:
    return type(structure) is Node and structure.cls is Tagged


def _variants(structure: Any) -> dict[str, Any]:
    """By a name that only variants which could share their columns have in common."""

    def name(variant: Any) -> str:
        if getattr(variant, "cls", None) is _Deferred:  # Each format is a variant.
            return repr(variant.aux)
        if type(variant) is not Keep:
            return repr(getattr(variant, "cls", Leaf))
        is_constant = type(variant.obj) in ATOMS or isinstance(variant.obj, enum.Enum)
        return repr(variant.obj) if is_constant else str(id(variant.obj))

    variants = structure.children[1:] if is_tagged(structure) else [structure]
    if len(found := {name(variant): variant for variant in variants}) < len(variants):
        raise Unlike
    return found


def _merged(sides: Sequence[tuple[Any, Layout]], columns: list[Column]) -> Any:
    """A structure that holds each of these parts of a layout. Its columns are added to `columns`."""
    found = [(_variants(structure), layout) for structure, layout in sides]
    names, first = sorted({name for variants, _ in found for name in variants}), sides[0][0]
    options = [x for variants, _ in found for x in variants.values() if type(x) is Node]
    lengths = {stacks.length_of(x) for x in options if x.cls is list}
    if len(lengths) + any(x.cls is Stored for x in options) > 1:
        pools.ask_for(sorted(lengths))
    if len(names) > _MOST_VARIANTS:
        raise Unlike
    if len(names) > 1:
        columns.append(Column(Kind.PYTHON, np.dtype(int), (), is_extended_int=True))
        children = [stacks.slot(len(columns) - 1)]
        for name in names:
            children.append(_merged([(each[name], of) for each, of in found if name in each], columns))
        handler: Any = handler_of(Tagged())
        return Node(handler, Tagged, handler.open(Tagged())[0], list(children))
    if type(first) is Leaf:
        columns.append(functools.reduce(Column.union, (of.columns[x.source.index] for x, of in sides)))
        return stacks.slot(len(columns) - 1)
    if type(first) is Keep:
        return first
    if any((x.aux, len(x.children)) != (first.aux, len(first.children)) for x, _ in sides):
        raise Unlike
    parts = ([(x.children[n], of) for x, of in sides] for n in range(len(first.children)))
    return replace(first, children=[_merged(each, columns) for each in parts])


def conformed(source: Layout, parts: Sequence[Any], target: Layout, rows: tuple[int, ...] = ()) -> list[Any]:
    """What goes into each column of `target`, which holds `source`, for these parts of one item or of `rows`."""
    if source.template == target.template:
        return list(parts)
    found: dict[int, Any] = {}

    def put(given: Any, wanted: Any) -> None:
        if is_tagged(wanted):
            own, variants = _variants(given), _variants(wanted)
            tags = jnp.asarray([list(variants).index(name) for name in own])
            tag = values.as_jax(parts[given.children[0].source.index]) if is_tagged(given) else 0
            found[wanted.children[0].source.index] = Value(jnp.broadcast_to(tags[tag], rows), Kind.NUMPY)
            for name, variant in own.items():
                put(variant, variants[name])
        elif type(wanted) is Leaf:
            found[wanted.source.index] = parts[given.source.index]
        elif type(wanted) is Node:
            for pair in zip(given.children, wanted.children, strict=True):
                put(*pair)

    put(source.template.structure, target.template.structure)
    return [
        found[n] if n in found else Value(jnp.zeros(rows + of.shape, of.dtype), Kind.NUMPY)
        for n, of in enumerate(target.columns)
    ]


def part(layout: Layout, structure: Any) -> tuple[Layout, list[int]]:
    """The layout of `structure`, which is made of parts of `layout`, and the positions of its columns there."""
    positions = [x.source.index for x in abstraction.walk(structure) if type(x) is Leaf]

    def renumbered(x: Any) -> Any:
        if type(x) is Node:
            return replace(x, children=list(map(renumbered, x.children)))
        return stacks.slot(positions.index(x.source.index)) if type(x) is Leaf else x

    columns = tuple(layout.columns[n] for n in positions)
    template = Template(renumbered(structure))
    pool = layout.pool if any(x is THE_POOL for x in template.kept()) else None
    return Layout(template, columns, layout.capacity, pool), positions


def untagged(structure: Any, expected: list[tuple[int, int]]) -> Any:
    """`structure` with the variants that are no constants. `expected` gets the column and the value of their tags."""
    if is_tagged(structure):
        tag, *variants = structure.children
        if len(data := [n for n, variant in enumerate(variants) if type(variant) is not Keep]) != 1:
            raise Unlike
        expected.append((tag.source.index, data[0]))
        return untagged(variants[data[0]], expected)
    if type(structure) is not Node:
        return structure
    return replace(structure, children=[untagged(child, expected) for child in structure.children])
