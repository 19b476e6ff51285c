"""Many items of a list, held as stacked arrays: what a staged loop appended.

A list of n pairs `(x, y)` is the template `(_, _)` and two *columns*, each an array with n rows.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, handlers, nodes, walk
from autolax._runtime.core.context import here, tick
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Children, Composite, Span
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap import abstraction, aliases
from autolax._runtime.heap.abstraction import AbstractValue, Keep, Leaf, Node, Output, Reconstructor
from autolax._runtime.heap.on_host import OnHost
from autolax._runtime.staging import sources
from autolax._runtime.values import bounds, dtypes, evaluation, markers, promotion, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Kind, Numeric, Value

_MAX_LINKS = 250_000
_REAL = frozenset({bool, int, float})
Piece = tuple[Any, bool]
"""Some of a column: a value, and whether it has the leading axis already or is a single row."""
IsOld = Callable[[object], bool]
LeafOf = Callable[[AbstractValue], Leaf]


@dataclass(unsafe_hash=True, repr=False)
class Template:
    """What all the items have in common. A `Leaf` in `structure` refers to a column by its position."""

    structure: AbstractValue = field(compare=False)
    _key: tuple[object, ...] = field(init=False)

    def __post_init__(self) -> None:
        self._key = tuple(map(_shallow_key, abstraction.walk(self.structure)))

    def kept(self) -> list[Any]:
        """What every item shares."""
        return [value.obj for value in abstraction.walk(self.structure) if type(value) is Keep]

    def item(self, leaf: Callable[[int], Any], keep: Callable[[Any], Any] = lambda x: x) -> Any:
        return Reconstructor(lambda value: leaf(value.source.index), keep)(self.structure)

    def items(
        self, columns: Sequence[Any], count: int, keep: Callable[[Any], Any] = lambda x: x
    ) -> list[Any]:
        """All the real items, from the real values of each column. Part by part is far quicker than item by item."""

        def each(part: Any) -> Iterable[Any]:
            if type(part) is Leaf:
                return columns[part.source.index]  # type: ignore[no-any-return]
            if type(part) is Keep:
                return [keep(part.obj)] * count
            if not part.children or any(map(_stack_in, part.children)):
                return (OnHost(functools.partial(_cell, columns, n), keep)(part) for n in range(count))
            rows = zip(*map(each, part.children), strict=True)
            if part.handler is handlers.TUPLE:
                return map(functools.partial(tuple.__new__, part.cls), rows)
            return (part.handler.build(part.cls, part.aux, list(row)) for row in rows)

        return list(each(self.structure))


def _cell(columns: Sequence[Any], row: int, leaf: Leaf) -> Any:
    return columns[leaf.source.index][row]


def _shallow_key(value: Any) -> object:
    if type(value) is Node:
        return value.cls, value.aux
    return value.source if type(value) is Leaf else abstraction.static_key(value.obj)


def slot(position: int) -> Leaf:
    return Leaf(Output(position), None, None)  # type: ignore[arg-type]


_STACKED_AT_ONCE, _ROWS_AT_ONCE = 16, 4
"""XLA compiles a kernel for each row that is taken out by one call, which takes some 10 ms."""
ROWS = "the rows of this array"
PLAIN = Template(slot(0))
"""Each item is one array or number."""


def _stack(rows: Sequence[Any]) -> jax.Array:
    """Long stacks are made of groups that are alike, so XLA compiles one kernel for them all."""
    if len(rows) <= 2 * _STACKED_AT_ONCE or not jnp.ndim(rows[0]) or any(jax.typeof(rows[0]).sharding.spec):
        return jnp.stack(rows)
    padded = [*rows, *rows[: -len(rows) % _STACKED_AT_ONCE]]
    starts = range(0, len(padded), _STACKED_AT_ONCE)
    groups = [jax.lax.concatenate(padded[n : n + _STACKED_AT_ONCE], 0) for n in starts]
    whole = jax.lax.concatenate(jax.lax.optimization_barrier(groups), 0)
    return whole.reshape(len(padded), *rows[0].shape)[: len(rows)]


@jax.jit
def _some_rows(column: jax.Array, first: int) -> Any:
    return jnp.unstack(jax.lax.dynamic_slice_in_dim(column, first, _ROWS_AT_ONCE))


def _unstacked(column: jax.Array) -> Sequence[jax.Array]:
    """`jnp.unstack` would compile a kernel for each row."""
    if isinstance(column, jax.core.Tracer) or len(column) <= _ROWS_AT_ONCE:
        return jnp.unstack(column)
    rows: list[jax.Array] = []
    for wanted in range(0, len(column), _ROWS_AT_ONCE):
        first = min(wanted, len(column) - _ROWS_AT_ONCE)
        rows[first:] = _some_rows(column, first)
    return rows


class StackedItems(Span, Composite):
    """Item `i` is `template` over row `i` of each column. A column of Python numbers has their kind."""

    __slots__ = ("columns", "count", "template")

    def __init__(self, template: Template, columns: Children, count: int) -> None:
        self.template, self.columns, self.count = template, columns, count
        markers.announce()

    def take_apart(self) -> tuple[Hashable, Children]:
        return (self.template, self.count), self.columns

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        return cls(aux[0], children, aux[1])

    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(
            "a list that a staged loop built is read by code that is not converted",
            "Turn it into an array with `jnp.stack` first, or write the loop as `autolax.loop(..., stage=False)`.",
        )

    def _exported(self, export: Callable[[Any], Any]) -> StackedItems:
        def exported(column: Value) -> Any:
            is_static = column.kind is Kind.PYTHON and type(column.data) is np.ndarray
            return column.tolist() if is_static else export(column)

        return StackedItems(self.template, list(map(exported, self.columns)), self.count)

    def __copy__(self, memo: object = None) -> StackedItems:
        return self

    __deepcopy__ = __copy__

    def row(self, index: Numeric) -> Any:
        def element(n: int) -> Any:
            found = _element(self.columns[n], index)
            if type(found) is Value:
                found.eager.may_be_bool = self.columns[n].eager.may_be_bool
                found.eager.is_extended_int = self.columns[n].eager.is_extended_int
                found.eager.is_joined = True  # Eagerly it is an object that the list holds, not a new one.
            return found

        return self.template.item(element)

    def rows(self) -> list[Any]:
        if not values.boxes_among(self.columns):
            unstacked = [_unstacked(c) if isinstance(c, jax.Array) else list(c) for c in self.columns]
            return self.template.items(unstacked, self.count)
        return [self.row(i) for i in range(self.count)]

    @property
    def can_be_changed(self) -> bool:
        """Whether the eager run could change an item in place."""
        nodes = (value for value in abstraction.walk(self.template.structure) if type(value) is Node)
        has_arrays = any(column.kind is Kind.NUMPY and column.ndim > 1 for column in self.columns)
        return has_arrays or any(node.handler.mutable for node in nodes)

    def _slice(self, where: slice) -> StackedItems:
        columns = [bounds.inherit(Value(c[where].data, c.kind, c.origins), c) for c in self.columns]
        return StackedItems(self.template, columns, len(range(self.count)[where]))

    def sliced(self, where: slice) -> list[Any]:
        return self._shared_out([self._slice(where)])

    def around(self, index: int) -> list[Any]:
        """The same items, with the one at `index` as a real object."""
        before, item, after = self._slice(slice(index)), self.row(index), self._slice(slice(index + 1, None))
        return self._shared_out([before, item, after])

    def items(self) -> list[Any]:
        """All of them as real objects."""
        return self._shared_out(self.rows())

    def _shared_out(self, pieces: list[Any]) -> list[Any]:
        """`pieces` as the items of a list. They may alias the columns, which another list may still hold."""
        if holds_numbers(self):
            return nodes.spread(pieces)
        own = list(map(aliases.identity_of, values.boxes_among(self.columns)))
        may_alias = {alias for identity in own for alias in aliases.may_be(identity)}
        objects = aliases.mutable_parts(pieces) if own else []
        if len(objects) * len(may_alias) > _MAX_LINKS and len(may_alias) > _MAX_LINKS**0.5:
            raise InvalidatedRead(
                "the items of a long list that a staged loop built are taken out through two lists",
                "Use one of the lists, or write the loop as `autolax.loop(..., stage=False)`.",
                None,
                [identity.join_site for identity in own],
            )
        kept = {id(obj) for obj in aliases.mutable_parts(self.template.kept())}
        for identity in (aliases.identity_of(obj) for obj in objects if id(obj) not in kept):
            aliases.link(identity, may_alias)
            identity.join_site, identity.repeats = own[0].join_site, own[0].repeats
        return nodes.spread(pieces)


def holds_numbers(item: object) -> bool:
    """Whether this is a stack in which each item is one number."""
    return type(item) is StackedItems and item.template == PLAIN and item.columns[0].ndim == 1


def _item_of(column: Any, index: Any) -> Any:
    return column[index].item()


def _element(column: Any, index: Any) -> Any:
    if column.kind is not Kind.PYTHON:
        item = column[index]
        return Value(item.data, item.kind, item.origins) if getattr(item, "window", None) else item
    if column.is_host and not isinstance(values.data_of(index), jax.Array):
        if column.ndim == 1:
            return compute(_item_of, _item_of, [column, index])
        # The column of a list inside this one.
        return Value(compute(operator.getitem, operator.getitem, [column, index]).data, Kind.PYTHON)
    item = dispatch.read_array(Value(column.data, Kind.PYTHON), index).data
    return bounds.inherit(evaluation.as_kind(item, Kind.PYTHON, values.origins_of(column, index)), column)


def of_array(array: Value, *, linked: bool = False) -> list[Any]:
    """`list(array)`. If `linked`, the rows are views of the array."""
    column = bounds.inherit(Value(array.data, array.kind, array.origins), array)
    if linked and array.ndim > 1:
        aliases.link(aliases.identity_of(column), aliases.may_be(aliases.identity_of(array)))
        aliases.identity_of(column).join_site = JoinSite(aliases.this_join(ROWS))
    return nodes.spread([StackedItems(PLAIN, [column], len(array))])


def of_tree(tree: Any, count: int) -> list[Any]:
    """The list whose items are the rows of the arrays in `tree`."""
    columns: list[Any] = []
    template = Template(_template_of(tree, columns, lambda _: False, set()))
    return nodes.spread([StackedItems(template, columns, count)])


class Unlike(Exception):
    """These items cannot be stacked."""


def packed(items: Sequence[Any], is_old: IsOld) -> tuple[Template, list[Sequence[Piece]]]:
    """The template that single and stacked `items` share, and for each column its pieces in order.

    An object that `is_old` accepts is not taken apart, and so keeps its identity.
    """
    templates, rows = [], []
    for item in nodes.segments(items):
        is_stacked = type(item) is StackedItems
        found = list(item.columns) if is_stacked else []
        templates.append(item.template if is_stacked else Template(_template_of(item, found, is_old, set())))
        if templates[-1] != templates[0]:
            raise Unlike
        rows.append([(value, is_stacked) for value in found])
    columns: list[Sequence[Piece]] = list(zip(*rows, strict=True))
    if not templates or any(len({_row_type(*piece) for piece in column}) > 1 for column in columns):
        raise Unlike
    return templates[0], columns


def _row_type(value: Numeric, has_rows: bool) -> Hashable:
    of = values.type_of(values.data_of(value))
    is_array = values.kind_of(value) is not Kind.PYTHON
    return of.shape[has_rows:], of.dtype if is_array and len(of.shape) > has_rows else None


def _template_of(item: object, found: list[Any], is_old: IsOld, inside: set[int]) -> AbstractValue:
    item = values.boxed(item)
    if is_old(item) and not values.is_scalar(item):
        return Keep(item)
    if values.is_numeric(item):
        found.append(item)
        return slot(len(found) - 1)
    handler = handler_of(item)
    if id(item) in inside or (isinstance(item, StandIn) and type(item) is not StackedItems):
        raise Unlike
    if handler is None:
        return Keep(item)
    inside.update([id(item)] if handler.mutable else [])
    aux, children = handler.open(item)
    return Node(handler, type(item), aux, [_template_of(child, found, is_old, inside) for child in children])


def joined(pieces: Sequence[Piece]) -> Any:
    """One column from its pieces."""
    items, have_rows = zip(*pieces, strict=True)
    if have_rows == (True,):
        return items[0]

    def concatenate(xp: Any, *data: Any) -> Any:
        if xp is jnp and not any(have_rows):
            return _stack(data)
        pairs = zip(data, have_rows, strict=True)
        return xp.concatenate([x if has_rows else xp.asarray(x)[None] for x, has_rows in pairs])

    kind = evaluation.kind_of_result(items)
    is_traced = any(isinstance(values.data_of(item), jax.Array) for item in items)
    operands = sources.with_room(items) if is_traced else items
    if operands is None or any(type(item) is int and not dtypes.fits(item) for item in items):
        raise Unlike
    column = compute(functools.partial(concatenate, np), functools.partial(concatenate, jnp), operands, kind)
    column.kind = kind
    column.eager.may_be_bool = column.dtype != bool and any(map(_may_be_bool, items))
    column.eager.may_be_int = values.number_type(column) is float and int in map(values.number_type, items)
    return bounds.inherit(column, *items)


def _may_be_bool(x: Any) -> bool:
    is_bool = values.kind_of(x) is Kind.PYTHON and values.number_type(x) is bool
    return is_bool or (not values.is_number(x) and x.eager.may_be_bool)


def _extremes(items: Sequence[Any]) -> list[Any]:
    """The least and the greatest Python number of each type, which decide what a column of them all is like.

    Such a list may be long, as `[0] * n` is. There are none if it holds anything else.
    """
    if not _REAL.issuperset(map(type, items)):
        return []
    groups = [[x for x in items if type(x) is kind] for kind in (bool, int, float)]
    groups.append(list(filter(math.isfinite, groups[-1])))
    return [end(group) for group in groups if group for end in (min, max)]


def as_stack(items: Sequence[Any], is_old: IsOld = lambda _: False) -> StackedItems:
    if extremes := _extremes(items):
        column = joined([(number, False) for number in extremes])
        column.held = np.array(items, column.held.dtype)
        return StackedItems(PLAIN, [column], len(items))
    template, pieces = packed(items, is_old)
    return StackedItems(template, [joined(column) for column in pieces], len(items))


def as_array(item: Any) -> Any:
    """Nested lists of columns as one array, whose first axis is that of the columns."""
    if type(item) is StackedItems:
        return as_array(item.template.item(item.columns.__getitem__))
    if values.has_axes(item):
        return Value(item.data, item.kind, item.origins) if item.eager.is_extended_int else item
    if type(item) not in (list, tuple):
        raise Unlike
    segments = nodes.segments(item)
    blocks = [as_array(x) if type(x) is StackedItems else as_array(x)[:, None] for x in segments]
    return compute(lambda *b: np.concatenate(b, 1), lambda *b: jnp.concatenate(b, 1), blocks)


def stacked_lists(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args`, where a first one that is a list built by a staged loop is replaced by one array."""
    if not args or type(args[0]) not in (list, tuple) or not here.scope.root.has_markers:
        return args
    items = walk.leaves(args[0], (list, tuple))
    stacks = [item for item in items if type(item) is StackedItems]
    if not stacks or markers.is_growing(args[0]):
        return args
    columns = [column for stack in stacks for column in stack.columns]
    found = {promotion.eager_type(x) for x in (*items, *map(values.boxed, columns)) if values.is_numeric(x)}
    if len(found) > 1 and any(isinstance(each, np.dtype) and each.itemsize < 8 for each in found):
        return args  # NumPy would widen these, and stacking would not.
    try:
        return as_array(as_stack(args[0])), *args[1:]
    except Unlike:
        return args


# The abstract values of lists, for the join


def _stack_in(value: AbstractValue) -> Node | None:
    if type(value) is Keep and type(value.obj) is StackedItems:
        aux, columns = value.obj.take_apart()
        return Node(handlers.COMPOSITE, StackedItems, aux, [Keep(values.boxed(c)) for c in columns])
    return value if type(value) is Node and value.cls is StackedItems else None


def length_of(value: Node) -> int:
    return sum(stack.aux[1] if (stack := _stack_in(child)) else 1 for child in value.children)


def aligned(lists: Sequence[tuple[Node, LeafOf]]) -> list[Node]:
    """Lists of one length, rearranged so that their stacks line up. Each comes with its path's `Reader.leaf`."""
    places = [[stack and stack.aux for stack in map(_stack_in, node.children)] for node, _ in lists]
    if all(aux == places[0] for aux in places):
        return [node for node, _ in lists]
    length = length_of(lists[0][0])
    columns: list[Any] = [_column_of_numbers(node, leaf, length) for node, leaf in lists]
    if None in columns:
        return [replace(node, aux=length, children=_spelled_out(node, leaf)) for node, leaf in lists]
    stacks = (Node(handlers.COMPOSITE, StackedItems, (PLAIN, length), [column]) for column in columns)
    return [replace(node, aux=1, children=[stack]) for (node, _), stack in zip(lists, stacks, strict=True)]


def _column_of_numbers(node: Node, leaf: LeafOf, length: int) -> Leaf | None:
    stack = _stack_in(node.children[0])
    if stack is not None and stack.aux == (PLAIN, length):
        return None if leaf(stack.children[0]).type.shape[1:] else leaf(stack.children[0])
    extremes = _extremes(kept := [child.obj if type(child) is Keep else child for child in node.children])
    items = list[AbstractValue](map(Keep, extremes)) or _spelled_out(node, leaf)
    if not all(map(_is_scalar, items)):
        return None
    column = sources.stacked(leaves := list(map(leaf, items)))
    if any(sources.loses_value(x, column.type.dtype, column.kind) for x in leaves):
        return None
    if extremes:
        column = replace(
            column, source=np.array(kept, column.type.dtype), type=column.type.update(shape=(length,))
        )
    return column


def _spelled_out(node: Node, leaf: LeafOf) -> list[AbstractValue]:
    return [row for child in node.children for row in _rows_of(child, leaf)]


def _is_scalar(value: AbstractValue) -> bool:
    if type(value) is Keep:
        return values.is_scalar(value.obj)
    return type(value) is Leaf and not value.type.shape


def _rows_of(child: AbstractValue, leaf: LeafOf) -> list[AbstractValue]:
    if (stack := _stack_in(child)) is None:
        return [child]
    (template, count), columns = stack.aux, list(map(leaf, stack.children))
    may_alias = {alias for column in columns if column.identity for alias in aliases.may_be(column.identity)}

    def identity() -> Identity:
        aliases.link(new := Identity(tick()), may_alias)
        new.join_site = next((alias.join_site for alias in may_alias if alias.join_site.loop), new.join_site)
        return new

    def row(value: AbstractValue, index: int) -> Any:
        if type(value) is Leaf:
            item = sources.row(columns[value.source.index], index)
            return replace(item, identity=identity()) if item.type.shape else item
        if type(value) is not Node:
            return value
        children = [row(each, index) for each in value.children]
        return replace(value, children=children, identity=identity() if value.handler.mutable else None)

    return [row(template.structure, index) for index in range(count)]
