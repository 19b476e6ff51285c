"""Abstract values, which describe what a trace computed in terms that outlive it.

An abstract value mirrors a Python value, with each tracer replaced by its position among the jaxpr's outputs.
So `[x + 1, "a"]` is a `Node` whose children are `Leaf(Output(0))` and `Keep("a")`.
"""

from __future__ import annotations

import array
import fractions
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.core import ShapedArray, Tracer

from autolax._analysis.affine import Affine
from autolax._runtime.core import handlers, nodes
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, NodeHandler, Same
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import DEAD, UNBOUND, StandIn
from autolax._runtime.heap import aliases, hooks
from autolax._runtime.values import bounds, choices, markers, singularities, values, views
from autolax._runtime.values.choices import Choice, Conflict
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.markers import PACKED_KEY
from autolax._runtime.values.values import Eager, Kind, Value, View

_COMPARED_BY_VALUE = (fractions.Fraction, jax.tree_util.PyTreeDef, types.BuiltinFunctionType, jax.P)


class Output(NamedTuple):
    index: int  # type: ignore[assignment]


@dataclass(eq=False, slots=True)
class Keep:
    """An object that is valid outside the trace: it is static, or it existed before."""

    obj: Any


@dataclass(eq=False, slots=True)
class Leaf:
    """An array or traced number made in the trace. `source` is an `Output`, or data on the host."""

    source: Any
    type: ShapedArray
    kind: Kind
    origins: frozenset[str] = frozenset()
    identity: Identity | None = None
    stored: bool = False
    linear: Affine[Same] | None = None
    eager: Eager = field(default_factory=Eager)
    view: Node | None = None
    """How it was taken from another array, if a join may have to take it again."""


@dataclass(eq=False, slots=True)
class Node:
    """A container or object made in the trace, or the new contents of an old one."""

    handler: NodeHandler
    cls: type
    aux: Any
    children: list[AbstractValue] = field(default_factory=list)
    identity: Identity | None = None


@dataclass(eq=False, slots=True)
class Either:
    """A choice: each alternative under its flag."""

    options: list[tuple[AbstractValue, AbstractValue]]
    conflict: Conflict | None = None


AbstractValue = Keep | Leaf | Node | Either
NOTHING = Keep(DEAD)


def is_dead(abstract: AbstractValue) -> bool:
    return type(abstract) is Keep and abstract.obj is DEAD


def held_by(abstract: Any) -> Any:
    """The object of a `Keep`, or the source of a `Leaf`."""
    return abstract.obj if type(abstract) is Keep else abstract.source


def static_key(obj: object) -> Any:
    """Equal for two static values that no program can tell apart."""
    if type(obj) in ATOMS:
        return nodes.typed(obj)
    if isinstance(obj, np.generic):
        return type(obj), obj.tobytes()
    return (type(obj), obj) if _is_compared_by_value(obj) else Same(obj)


def _is_compared_by_value(obj: Any) -> bool:
    if type(obj) in _COMPARED_BY_VALUE or isinstance(obj, (np.dtype, frozenset)):
        return True
    return jax.export.is_symbolic_dim(obj) or any(each.is_compared_by_value(obj) for each in hooks.active())


class Abstractor:
    """Turns values into abstract values, and collects the tracers in them."""

    def __init__(
        self, is_old: Callable[[Any], bool], *, in_place: bool = False, keeps_views: bool = False
    ) -> None:
        """With `in_place`, the results are for use in the same trace, and hold the tracers themselves."""
        self.is_old, self.in_place, self.keeps_views = is_old, in_place, keeps_views
        self.old_views: list[Value] = []
        self.outputs: list[Any] = []
        self.flags: dict[Output, Value] = {}
        """The outputs that are truth values."""
        self._positions: dict[int, Output] = {}
        self._done: dict[int, tuple[Any, AbstractValue]] = {}

    def source(self, data: object) -> Any:
        if self.in_place or not isinstance(data, Tracer):
            return data.copy() if type(data) is np.ndarray else data
        if id(data) not in self._positions:
            self._positions[id(data)] = Output(len(self.outputs))
            self.outputs.append(data)
        return self._positions[id(data)]

    def box(self, obj: object) -> Any:
        return values.boxed(obj)

    def leaf(self, value: Value) -> Leaf:
        singularities.mask_if_carried(value)
        data = value.data
        identity = aliases.identity_of(value) if value.shape else None
        linear = value.linear if value.is_host else None
        is_bounded = not value.is_host and (not value.shape or value.kind is Kind.PYTHON)
        eager = replace(
            value.eager,
            bounds=bounds.of_items(value) if is_bounded else None,
            made_by_jax=values.is_made_by_jax(value),
        )
        source, of = self.source(data), values.type_of(data)
        if type(source) is Output and of.dtype == bool and not of.shape:
            self.flags[source] = value
        return Leaf(source, of, value.kind, value.origins, identity, value.stored, linear, eager)

    def __call__(self, obj: object) -> AbstractValue:
        if type(obj) in ATOMS or obj is DEAD or obj is UNBOUND:
            return Keep(obj)
        obj = self.box(obj)
        if id(obj) in self._done:
            return self._done[id(obj)][1]
        if type(obj) is Choice:
            abstract = self._either(obj, self)
        elif type(obj) is Value:
            abstract = self._array(obj)
        elif self.is_old(obj) or (handler := handler_of(obj)) is None:
            abstract = Keep(obj)
        else:
            aliases.will_read(obj)
            return self.contents(obj, handler, remember=True)
        self._done[id(obj)] = obj, abstract
        return abstract

    def _array(self, array: Value) -> Keep | Leaf:
        if self.is_old(array):
            if array.window is not None:
                self.old_views.append(array)
            return Keep(array)
        leaf = self.leaf(array)
        if array.window is not None and RetraceHints.current().apart and self.keeps_views:
            leaf.view = self._recipe(array.window)
        return leaf

    def _either(self, choice: Choice, of_option: Callable[[Any], AbstractValue]) -> AbstractValue:
        options = [(self(flag), of_option(value)) for flag, value in choices.possible(choice)]
        return options[0][1] if len(options) == 1 else Either(options, choice.conflict)

    def contents(self, obj: object, handler: NodeHandler, *, remember: bool = False) -> AbstractValue:
        """What `obj` holds now, whether or not it is old."""
        unsettled = markers.alternatives(obj)
        if unsettled is not None:
            abstract = self._either(unsettled, lambda option: self.contents(option, handler))
            children: Sequence[Any] = ()
        else:
            aux, children = handler.open(obj)
            abstract = Node(handler, type(obj), aux, [], aliases.known_identity(obj))
        if remember:
            self._done[id(obj)] = obj, abstract
        if type(abstract) is Node:
            abstract.children += map(self, children)
        return abstract

    def _recipe(self, view: View) -> Node:
        of: Any = self(view.of)
        # Views of different arrays must not join.
        which = of.view.aux if getattr(of, "view", None) else Same(getattr(of, "obj", of))
        if view.index is None:
            return Node(views.RECIPE, View, (which, Same(view.take), None), [of])
        fixed: Hashable = tuple(
            (part.start, part.stop, part.step) if _is_fixed_slice(part) else None for part in view.index
        )
        children = [self(None if _is_fixed_slice(part) else part) for part in view.index]
        return Node(views.RECIPE, View, (which, None, fixed), [of, *children])


def _is_fixed_slice(part: Any) -> bool:
    return type(part) is slice and not values.boxes_among((part.start, part.stop, part.step))


class Reconstructor:
    """Turns abstract values back into values. Each `Node` becomes one new object."""

    def __init__(self, leaf: Callable[[Leaf], Any], keep: Callable[[Any], Any] = lambda obj: obj) -> None:
        self.leaf, self.keep = leaf, keep
        self._done: dict[int, Any] = {}

    def __call__(self, abstract: AbstractValue) -> Any:
        if type(abstract) is Keep:
            return self.keep(abstract.obj)
        done = self._done
        if id(abstract) not in done:
            if type(abstract) is Leaf:
                done[id(abstract)] = self.leaf(abstract)
            elif type(abstract) is Either:
                done[id(abstract)] = self.either(abstract)
            elif type(abstract) is Node and abstract.handler.mutable:
                done[id(abstract)] = obj = abstract.handler.blank(abstract.cls, abstract.aux)
                self.fill(obj, abstract)
            elif type(abstract) is Node:
                children = self.children(abstract)
                done[id(abstract)] = abstract.handler.build(abstract.cls, abstract.aux, children)
        return done[id(abstract)]

    def either(self, either: Either) -> Any:
        return Choice([(self(flag), self(option)) for flag, option in either.options], either.conflict)

    def children(self, node: Node) -> list[Any]:
        return [self(child) for child in node.children]

    def fill(self, obj: object, node: Node) -> None:
        node.handler.fill(obj, node.aux, self.children(node))


def abstracted(value: object) -> AbstractValue:
    return Abstractor(lambda _: False, in_place=True)(value)


def walk(abstract: AbstractValue) -> list[AbstractValue]:
    """`abstract` and all the abstract values in it, once each."""
    found, pending = {}, [abstract]
    while pending:
        abstract = pending.pop()
        if id(abstract) not in found:
            found[id(abstract)] = abstract
            if type(abstract) is Node:
                pending += reversed(abstract.children)
            elif type(abstract) is Either:
                pending += [part for option in abstract.options for part in option]
    return list(found.values())


def describe(abstract: AbstractValue) -> str:
    """The value in a few words, for messages."""
    if type(abstract) is Leaf:
        if abstract.type.shape:
            return f"an array {values.describe_type(abstract.type)}"
        return f"{'an' if abstract.type.dtype.name[0] == 'i' else 'a'} {abstract.type.dtype} number"
    if type(abstract) is Either:
        return " or ".join(describe(option) for _, option in abstract.options)
    if type(abstract) is Node and abstract.handler is views.RECIPE:
        return "a view of an array"
    if type(abstract) is Node:
        return _describe_object(abstract.cls, abstract.handler, abstract.aux, len(abstract.children))
    assert type(abstract) is Keep
    obj = abstract.obj
    if type(obj) is Value:
        return describe(Leaf(None, values.type_of(obj.held), obj.kind))
    handler = handler_of(obj)
    if handler is not None and handler is not handlers.FUNCTION:
        aux, children = handler.open(obj)
        return _describe_object(type(obj), handler, aux, len(children))
    if callable(obj) and (name := getattr(obj, "__name__", None)):
        return f"`{name}`"
    return repr(obj) if len(repr(obj)) < 60 else f"a {type(obj).__name__}"


def _describe_object(cls: type, handler: NodeHandler, aux: Any, size: int) -> str:
    if (handler is handlers.DICT and PACKED_KEY in aux[0]) or (handler is handlers.SET and aux is None):
        return f"a {cls.__name__} of traced size"
    if handler is handlers.DICT:
        return f"a dict with keys {list(aux[0])}"
    if handler is handlers.SET:
        return f"the set {set(aux)}" if aux else "an empty set"
    if cls in (list, tuple) or handler is handlers.DEQUE:
        return f"a {cls.__name__} of {size} item{'s' * (size != 1)}"
    if cls in (bytearray, array.array):
        return f"the bytes {aux[-1][:20]!r}"
    return (cls._description or f"a {cls.__qualname__}") if issubclass(cls, StandIn) else f"a {cls.__name__}"


def summary(value: object) -> str:
    """The type of a value, for `explain`."""
    if type(value) is Value:
        return values.describe_type(value.held)
    return describe(Abstractor(lambda _: True)(value))
