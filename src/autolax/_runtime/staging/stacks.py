"""Many items of a list, held as stacked arrays: what a staged loop appended."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.core import handlers, nodes, walk
from autolax._runtime.core.context import OUTSIDE, here, tick
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Children, Composite, Span
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap import abstraction, aliases
from autolax._runtime.heap.abstraction import AbstractValue, Keep, Leaf, Node, Output
from autolax._runtime.heap.on_host import OnHost
from autolax._runtime.staging import sources
from autolax._runtime.values import dtypes, evaluation, markers, promotion, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Kind, Value

_MAX_LINKS = 250_000


class Template:
    """The structure of each item. A `Leaf` in `aval` refers to a column by its position."""

    def __init__(self, aval: AbstractValue) -> None:
        self.aval = aval
        self._key = tuple(map(_shallow_key, abstraction.walk(aval)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Template) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def kept(self) -> list[Any]:
        """What every item shares."""
        return [aval.obj for aval in abstraction.walk(self.aval) if type(aval) is Keep]

    def item(
        self,
        leaf: Callable[[int], Any],
        reconstructor: type[abstraction.Reconstructor] = abstraction.Reconstructor,
    ) -> Any:
        return reconstructor(lambda aval: leaf(aval.source.index))(self.aval)


def _shallow_key(aval: Any) -> Hashable:
    if type(aval) is Node:
        return aval.cls, aval.aux
    return aval.source if type(aval) is Leaf else abstraction.static_key(aval.obj)  # type: ignore[no-any-return]


def _slot(position: int) -> Leaf:
    return Leaf(Output(position), None, None)  # type: ignore[arg-type]


ROWS = "the rows of this array"
PLAIN = Template(_slot(0))
"""Each item is one array or number."""


class StackedItems(Span, Composite):
    """Item `i` is `template` over row `i` of each column. A column of Python numbers has their kind."""

    __slots__ = ("columns", "count", "template")

    def __init__(self, template: Template, columns: Children, count: int) -> None:
        self.template, self.columns, self.count = template, columns, count
        here.scope.root.has_markers = here.scope is not OUTSIDE

    def take_apart(self) -> tuple[Hashable, Children]:
        return (self.template, self.count), self.columns

    @classmethod
    def put_together(cls, aux: Any, parts: Children) -> Any:
        return cls(aux[0], parts, aux[1])

    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(
            "a list that a staged loop built is read by code that is not converted",
            "Turn it into an array with `jnp.stack` first, or write the loop as `autolax.loop(..., stage=False)`.",
        )

    def _exported(self, export: Callable[[Any], Any]) -> StackedItems:
        are_static = [c.kind is Kind.PYTHON and type(c.data) is np.ndarray for c in self.columns]
        columns = [
            c.tolist() if static else export(c) for c, static in zip(self.columns, are_static, strict=True)
        ]
        return StackedItems(self.template, columns, self.count)

    def __copy__(self, memo: object = None) -> StackedItems:
        return self

    __deepcopy__ = __copy__

    def row(self, index: Any) -> Any:
        def element(n: int) -> Any:
            found = _element(self.columns[n], index)
            if type(found) is Value:
                found.eager.may_be_bool = self.columns[n].eager.may_be_bool
                found.eager.is_joined = (
                    True  # Eagerly it is an object that the list holds, and not a new one.
                )
            return found

        return self.template.item(element)

    def rows(self) -> list[Any]:
        if not values.boxes_among(self.columns):
            unstacked = [jnp.unstack(c) if isinstance(c, jax.Array) else list(c) for c in self.columns]
            rows = zip(*unstacked, strict=True) if unstacked else [()] * self.count
            return [self.template.item(row.__getitem__, OnHost) for row in rows]
        return [self.row(i) for i in range(self.count)]

    @property
    def can_be_changed(self) -> bool:
        """Whether the eager run could change an item in place."""
        nodes = (aval for aval in abstraction.walk(self.template.aval) if type(aval) is Node)
        has_arrays = any(column.kind is Kind.NUMPY and column.ndim > 1 for column in self.columns)
        return has_arrays or any(node.handler.mutable for node in nodes)

    def _part(self, part: slice) -> StackedItems:
        columns = [Value(c[part].data, c.kind, c.origins) for c in self.columns]
        return StackedItems(self.template, columns, len(range(self.count)[part]))

    def sliced(self, part: slice) -> list[Any]:
        return self._shared_out([self._part(part)])

    def around(self, index: int) -> list[Any]:
        """The same items, with the one at `index` as a real object."""
        return self._shared_out(
            [self._part(slice(index)), self.row(index), self._part(slice(index + 1, None))]
        )

    def items(self) -> list[Any]:
        """All of them as real objects."""
        return self._shared_out(self.rows())

    def _shared_out(self, pieces: list[Any]) -> list[Any]:
        """Another list may hold this run too, or a piece of it. A change to an item must not pass that by."""
        own = list(map(aliases.identity_of, values.boxes_among(self.columns)))
        may_alias = {alias for identity in own for alias in aliases.may_be(identity)}
        parts = aliases.mutable_parts(pieces) if own else []
        if len(parts) * len(may_alias) > _MAX_LINKS and len(may_alias) > _MAX_LINKS**0.5:
            raise InvalidatedRead(
                "the items of a long list that a staged loop built are taken out through two lists",
                "Use one of the lists, or write the loop as `autolax.loop(..., stage=False)`.",
                None,
                [identity.join_site for identity in own],
            )
        kept = {id(part) for part in aliases.mutable_parts(self.template.kept())}
        for identity in (aliases.identity_of(part) for part in parts if id(part) not in kept):
            aliases.link(identity, may_alias)
            identity.join_site, identity.repeats = own[0].join_site, own[0].repeats
        return nodes.spread(pieces)


def holds_numbers(item: object) -> bool:
    """Whether this is a run in which each item is one number."""
    return type(item) is StackedItems and item.template == PLAIN and item.columns[0].ndim == 1


def _item_of(column: Any, index: Any) -> Any:
    return column[index].item()


def _element(column: Any, index: Any) -> Any:
    if column.kind is not Kind.PYTHON:
        item = column[index]
        return Value(item.data, item.kind, item.origins) if getattr(item, "window", None) else item
    if column.is_host and not isinstance(values.data_of(index), jax.Array):
        return compute(_item_of, _item_of, [column, index])
    item = Value(column.data, Kind.JAX, column.origins)[index]
    return evaluation.as_kind(item.data, Kind.PYTHON, item.origins)


def of_array(array: Value, *, linked: bool = False) -> list[Any]:
    """`list(array)`. If `linked`, the rows are views of the array."""
    column = Value(array.data, array.kind, array.origins)
    if linked and array.ndim > 1:
        aliases.link(aliases.identity_of(column), aliases.may_be(aliases.identity_of(array)))
        aliases.identity_of(column).join_site = JoinSite(aliases.this_join(ROWS))
    return nodes.spread([StackedItems(PLAIN, [column], len(array))])


def of_tree(tree: Any, count: int) -> list[Any]:
    """The list whose items are the rows of the arrays in `tree`."""
    found: list[Any] = []
    template = Template(_template_of(tree, found, lambda _: False, set()))
    return nodes.spread([StackedItems(template, [column for column, _ in found], count)])


class Unlike(Exception):
    """These items cannot be stacked."""


def packed(
    items: Sequence[Any], is_old: Callable[[Any], bool] = lambda _: False
) -> tuple[Template, list[Any]]:
    """Items and runs of one structure as a template, and for each column its pieces in order.

    A piece is (value, whether it already has the leading axis). What `is_old` accepts keeps its identity.
    """
    template, pieces = None, list[list[Any]]()
    for item in nodes.segments(items):
        found: list[Any] = []
        if type(item) is StackedItems:
            own, found = item.template, [(column, True) for column in item.columns]
        else:
            own = Template(_template_of(item, found, is_old, set()))
        if template is None:
            template, pieces = own, [[] for _ in found]
        if own != template:
            raise Unlike
        for column, piece in zip(pieces, found, strict=True):
            column.append(piece)
    if template is None or any(len({_row_type(*piece) for piece in column}) > 1 for column in pieces):
        raise Unlike
    return template, pieces


def _row_type(value: Any, has_rows: bool) -> Hashable:
    of = values.type_of(values.data_of(value))
    is_array = values.kind_of(value) is not Kind.PYTHON
    return of.shape[has_rows:], of.dtype if is_array and len(of.shape) > has_rows else None


def _template_of(
    item: Any, found: list[Any], is_old: Callable[[Any], bool], inside: set[int]
) -> AbstractValue:
    item = values.boxed(item)
    if is_old(item) and not values.is_scalar(item):
        return Keep(item)
    if values.is_numeric(item):
        found.append((item, False))
        return _slot(len(found) - 1)
    shape = handler_of(item)
    if id(item) in inside or (isinstance(item, StandIn) and type(item) is not StackedItems):
        raise Unlike
    if shape is None:
        return Keep(item)
    inside.update([id(item)] if shape.mutable else [])
    aux, parts = shape.open(item)
    return Node(shape, type(item), aux, [_template_of(part, found, is_old, inside) for part in parts])


def joined(pieces: Sequence[tuple[Any, bool]]) -> Value:
    """One column from its pieces."""
    parts = [value for value, _ in pieces]
    if len(pieces) == 1 and pieces[0][1]:
        return parts[0]  # type: ignore[no-any-return]

    def on_host(*data: Any) -> Any:
        return np.concatenate(
            [x if has_rows else np.asarray(x)[None] for x, (_, has_rows) in zip(data, pieces, strict=True)]
        )

    def on_device(*data: Any) -> Any:
        if not any(has_rows for _, has_rows in pieces):
            return jnp.stack(data)
        return jnp.concatenate(
            [x if has_rows else jnp.asarray(x)[None] for x, (_, has_rows) in zip(data, pieces, strict=True)]
        )

    kind = evaluation.kind_of_result(parts)
    on_the_host = not any(isinstance(values.data_of(part), jax.Array) for part in parts)
    if any(type(part) is int and not dtypes.fits(part) for part in parts):
        raise Unlike
    column: Value = compute(on_host, on_device, parts if on_the_host else sources.with_room(parts), kind)
    column.kind = kind
    column.eager.may_be_bool = column.dtype != bool and any(map(_may_be_bool, parts))
    return column


def _may_be_bool(x: Any) -> bool:
    is_bool = values.kind_of(x) is Kind.PYTHON and values.number_type(x) is bool
    return is_bool or (not values.is_number(x) and x.eager.may_be_bool)


def as_stack(items: Sequence[Any], is_old: Callable[[Any], bool] = lambda _: False) -> StackedItems:
    template, pieces = packed(items, is_old)
    return StackedItems(template, [joined(column) for column in pieces], len(items))


def as_array(items: Any) -> Any:
    """Nested lists that hold runs, as one array."""
    run = as_stack(items)

    def stacked(item: Any) -> Any:
        if type(item) is Value:
            return item
        if type(item) not in (list, tuple):
            raise Unlike
        parts = nodes.segments(item)
        blocks = [
            stacked(p.template.item(p.columns.__getitem__))
            if type(p) is StackedItems
            else stacked(p)[:, None]
            for p in parts
        ]
        return compute(lambda *b: np.concatenate(b, 1), lambda *b: jnp.concatenate(b, 1), blocks)

    return stacked(run.template.item(run.columns.__getitem__))


# The forms of lists, for the join


def stacked_lists(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """`args`, with a first one that a staged loop built as the array that it really is."""
    if not args or type(args[0]) not in (list, tuple) or not here.scope.root.has_markers:
        return args
    parts = walk.leaves(args[0], (list, tuple))
    columns = [column for part in parts if type(part) is StackedItems for column in part.columns]
    if not any(type(part) is StackedItems for part in parts) or markers.is_growing(args[0]):
        return args
    found = {promotion.eager_type(x) for x in (*parts, *map(values.boxed, columns)) if values.is_numeric(x)}
    if len(found) > 1 and any(map(dtypes.is_narrow, found)):
        return args  # NumPy would widen these, and stacking would not.
    try:
        return as_array(args[0]), *args[1:]
    except Unlike:
        return args


def _stack_in(aval: Any) -> Node | None:
    if type(aval) is Keep and type(aval.obj) is StackedItems:
        run = aval.obj
        return Node(
            handlers.COMPOSITE,
            StackedItems,
            run.take_apart()[0],
            [Keep(values.boxed(c)) for c in run.columns],
        )
    return aval if type(aval) is Node and aval.cls is StackedItems else None


def length_of(aval: Node) -> int:
    return sum(run.aux[1] if (run := _stack_in(part)) else 1 for part in aval.children)


def aligned(lists: Sequence[tuple[Any, Callable[[AbstractValue], Leaf]]]) -> list[Node]:
    """Lists of one length with their runs in the same places. Each comes with a way to get a part's leaf."""
    layouts = [[run and run.aux for run in map(_stack_in, aval.children)] for aval, _ in lists]
    if all(aux == layouts[0] for aux in layouts):
        return [aval for aval, _ in lists]
    whole = PLAIN, length_of(lists[0][0])
    columns: list[Any] = [_column_of_numbers(aval, leaf, whole) for aval, leaf in lists]
    if None not in columns:
        return [
            replace(f, aux=1, children=[Node(handlers.COMPOSITE, StackedItems, whole, [c])])
            for (f, _), c in zip(lists, columns, strict=True)
        ]
    return [replace(aval, aux=whole[1], children=_spelled_out(aval, leaf)) for aval, leaf in lists]


def _column_of_numbers(aval: Node, leaf: Callable[[AbstractValue], Leaf], whole: Hashable) -> Leaf | None:
    run = _stack_in(aval.children[0])
    if run is not None and run.aux == whole:
        return None if leaf(run.children[0]).type.shape[1:] else leaf(run.children[0])
    parts = _spelled_out(aval, leaf)
    return sources.stacked([leaf(part) for part in parts]) if all(map(_is_scalar, parts)) else None


def _spelled_out(aval: Node, leaf: Callable[[AbstractValue], Leaf]) -> list[AbstractValue]:
    return [
        row
        for part in aval.children
        for row in (_rows_of(_stack_in(part), leaf) if _stack_in(part) else [part])
    ]


def _is_scalar(aval: Any) -> bool:
    if type(aval) is Keep:
        return values.is_scalar(aval.obj)
    return type(aval) is Leaf and not aval.type.shape


def _rows_of(run: Any, leaf: Callable[[AbstractValue], Leaf]) -> list[AbstractValue]:
    columns = list(map(leaf, run.children))
    may_alias = {alias for column in columns if column.identity for alias in aliases.may_be(column.identity)}

    def identity() -> Identity:
        aliases.link(new := Identity(tick()), may_alias)
        new.join_site = next((alias.join_site for alias in may_alias if alias.join_site.loop), new.join_site)
        return new

    def row(aval: Any, index: int) -> Any:
        if type(aval) is Leaf:
            item = sources.row(columns[aval.source.index], index)
            return replace(item, identity=identity()) if item.type.shape else item
        if type(aval) is not Node:
            return aval
        parts = [row(part, index) for part in aval.children]
        return Node(aval.handler, aval.cls, aval.aux, parts, identity() if aval.handler.mutable else None)

    return [row(run.aux[0].aval, index) for index in range(run.aux[1])]
