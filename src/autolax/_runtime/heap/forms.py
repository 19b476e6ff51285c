"""Describe what a trace computed in terms that outlive it.

A form mirrors a Python value, with each tracer replaced by its position among the jaxpr's outputs.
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
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.remedies import Remedies
from autolax._runtime.core.stand_in import DEAD, UNBOUND, StandIn
from autolax._runtime.core.structure import ATOMS, Same, Shape
from autolax._runtime.heap import aliases, hooks
from autolax._runtime.values import choices, cusps, markers, values, views
from autolax._runtime.values.choices import Choice, Conflict
from autolax._runtime.values.identities import Identity
from autolax._runtime.values.values import Eager, Kind, Value, View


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
    """How it was taken from another array, if a merge may have to take it again."""


@dataclass(eq=False, slots=True)
class Node:
    """A container or object made in the trace, or the new contents of an old one."""

    shape: Shape
    cls: type
    layout: Any
    parts: list[Form] = field(default_factory=list)
    identity: Identity | None = None


@dataclass(eq=False, slots=True)
class Either:
    """A choice: each alternative under its flag."""

    options: list[tuple[Form, Form]]
    conflict: Conflict | None = None


Form = Keep | Leaf | Node | Either
NOTHING = Keep(DEAD)


def is_dead(form: Form) -> bool:
    return type(form) is Keep and form.obj is DEAD


def held_by(form: Any) -> Any:
    """The object or the source in the form of a number or a flag."""
    return form.obj if type(form) is Keep else form.source


def static_key(obj: Any) -> Any:
    """Equal for two static values that no program can tell apart."""
    if type(obj) in ATOMS:
        return structure.typed(obj)
    if isinstance(obj, np.generic):
        return type(obj), obj.tobytes()
    if _is_compared_by_value(obj):
        return type(obj), obj
    return Same(obj)


def _is_compared_by_value(obj: Any) -> bool:
    if (
        type(obj) in _COMPARED_BY_VALUE
        or isinstance(obj, (np.dtype, frozenset))
        or jax.export.is_symbolic_dim(obj)
    ):
        return True
    return any(integration.is_compared_by_value(obj) for integration in hooks.active())


_COMPARED_BY_VALUE = (fractions.Fraction, jax.tree_util.PyTreeDef, types.BuiltinFunctionType, jax.P)


class Freezer:
    """Turns values into forms, and collects the tracers in them."""

    def __init__(
        self, is_old: Callable[[Any], bool], *, in_place: bool = False, keeps_views: bool = False
    ) -> None:
        """With `in_place`, the forms are for use in the same trace, and hold the tracers themselves."""
        self.is_old, self.in_place, self.keeps_views = is_old, in_place, keeps_views
        self.old_views: list[Value] = []
        self.outputs: list[Any] = []
        self._positions: dict[int, Output] = {}
        self._done: dict[int, tuple[Any, Form]] = {}

    def source(self, data: Any) -> Any:
        if self.in_place or not isinstance(data, Tracer):
            return data.copy() if type(data) is np.ndarray else data
        if id(data) not in self._positions:
            self._positions[id(data)] = Output(len(self.outputs))
            self.outputs.append(data)
        return self._positions[id(data)]

    def box(self, obj: Any) -> Any:
        return values.boxed(obj)

    def leaf(self, value: Value) -> Leaf:
        cusps.leaves_a_trip(value)
        data = value.data
        identity = aliases.identity_of(value) if value.shape else None
        linear = value.linear if value.is_host else None
        eager = replace(value.eager, dtype=value.base.eager.dtype, made_by_jax=values.is_made_by_jax(value))
        source, of = self.source(data), values.type_of(data)
        return Leaf(source, of, value.kind, value.origins, identity, value.stored, linear, eager)

    def __call__(self, obj: Any) -> Form:
        if type(obj) in ATOMS or obj is DEAD or obj is UNBOUND:
            return Keep(obj)
        obj = self.box(obj)
        if id(obj) in self._done:
            return self._done[id(obj)][1]
        form: Form
        if type(obj) is Choice:
            form = self._either(obj, self)
        elif self.is_old(obj):
            form = Keep(obj)
            if type(obj) is Value and obj.window is not None:
                self.old_views.append(obj)
        elif type(obj) is Value:
            form = self.leaf(obj)
            if obj.window is not None and Remedies.current().apart and self.keeps_views:
                form.view = self._recipe(obj.window)
        elif (shape := shapes.shape_of(obj)) is not None:
            aliases.will_read(obj)
            return self.contents(obj, shape, remember=True)
        else:
            form = Keep(obj)
        self._done[id(obj)] = obj, form
        return form

    def _either(self, choice: Choice, freeze: Callable[[Any], Form]) -> Form:
        options = [(self(flag), freeze(value)) for flag, value in choices.possible(choice)]
        return options[0][1] if len(options) == 1 else Either(options, choice.conflict)

    def contents(self, obj: Any, shape: Shape, *, remember: bool = False) -> Form:
        """What `obj` holds now, whether or not it is old."""
        unsettled = markers.alternatives(obj)
        form: Form
        if unsettled is not None:
            form = self._either(unsettled, lambda option: self.contents(option, shape))
            parts: Sequence[Any] = ()
        else:
            layout, parts = shape.open(obj)
            form = Node(shape, type(obj), layout, [], aliases.known_identity(obj))
        if remember:
            self._done[id(obj)] = obj, form
        if type(form) is Node:
            form.parts += map(self, parts)
        return form

    def _recipe(self, view: View) -> Node:
        of: Any = self(view.of)
        # Views of different arrays must not merge.
        which = of.view.layout if getattr(of, "view", None) else Same(getattr(of, "obj", of))
        if view.index is None:
            return Node(views.RECIPE, View, (which, Same(view.take), None), [of])
        fixed: Hashable = tuple(
            (part.start, part.stop, part.step) if _is_fixed_slice(part) else None for part in view.index
        )
        parts = [self(None if _is_fixed_slice(part) else part) for part in view.index]
        return Node(views.RECIPE, View, (which, None, fixed), [of, *parts])


def _is_fixed_slice(part: Any) -> bool:
    return type(part) is slice and not values.boxes_among((part.start, part.stop, part.step))


class Thawer:
    """Turns forms back into values. Each `Node` becomes one new object."""

    def __init__(self, leaf: Callable[[Leaf], Any], keep: Callable[[Any], Any] = lambda obj: obj) -> None:
        self.leaf, self.keep = leaf, keep
        self._done: dict[int, Any] = {}

    def __call__(self, form: Form) -> Any:
        if type(form) is Keep:
            return self.keep(form.obj)
        done = self._done
        if id(form) not in done:
            if type(form) is Leaf:
                done[id(form)] = self.leaf(form)
            elif type(form) is Either:
                done[id(form)] = self.either(form)
            elif type(form) is Node and form.shape.mutable:
                done[id(form)] = obj = form.shape.blank(form.cls, form.layout)
                self.fill(obj, form)
            elif type(form) is Node:
                done[id(form)] = form.shape.build(form.cls, form.layout, self.parts(form))
        return done[id(form)]

    def either(self, form: Either) -> Any:
        return Choice([(self(flag), self(option)) for flag, option in form.options], form.conflict)

    def parts(self, form: Node) -> list[Any]:
        return [self(part) for part in form.parts]

    def fill(self, obj: Any, form: Node) -> None:
        form.shape.fill(obj, form.layout, self.parts(form))


def frozen(value: Any) -> Form:
    return Freezer(lambda _: False, in_place=True)(value)


def walk(form: Form) -> list[Form]:
    """`form` and all the forms in it, once each."""
    found, pending = {}, [form]
    while pending:
        form = pending.pop()
        if id(form) not in found:
            found[id(form)] = form
            if type(form) is Node:
                pending += reversed(form.parts)
            elif type(form) is Either:
                pending += [part for option in form.options for part in option]
    return list(found.values())


def describe(form: Form) -> str:
    """The value in a few words, for messages."""
    if type(form) is Leaf:
        return (
            f"an array {values.describe_type(form.type)}"
            if form.type.shape
            else f"{'an' if form.type.dtype.name[0] == 'i' else 'a'} {form.type.dtype} number"
        )
    if type(form) is Either:
        return " or ".join(describe(option) for _, option in form.options)
    if type(form) is Node:
        return _describe_object(form.cls, form.shape, form.layout, len(form.parts))
    assert type(form) is Keep
    obj = form.obj
    if type(obj) is Value:
        return describe(Leaf(None, values.type_of(obj.held), obj.kind))
    shape = shapes.shape_of(obj)
    if shape is not None and shape is not shapes.FUNCTION:
        layout, parts = shape.open(obj)
        return _describe_object(type(obj), shape, layout, len(parts))
    text = getattr(obj, "__name__", None) if callable(obj) else None
    return f"`{text}`" if text else repr(obj) if len(repr(obj)) < 60 else f"a {type(obj).__name__}"


def _describe_object(cls: type, shape: Shape, layout: Any, size: int) -> str:
    if shape is shapes.DICT:
        return f"a dict with keys {list(layout[0])}"
    if shape is shapes.SET:
        return f"the set {set(layout)}" if layout else "an empty set"
    if cls in (list, tuple) or shape is shapes.DEQUE:
        return f"a {cls.__name__} of {size} item{'s' * (size != 1)}"
    if cls in (bytearray, array.array):
        return f"the bytes {layout[-1][:20]!r}"
    return (cls._description if issubclass(cls, StandIn) else "") or f"a {cls.__name__}"


def summary(value: Any) -> str:
    """The type of a value, for `explain`."""
    return (
        values.describe_type(value.held) if type(value) is Value else describe(Freezer(lambda _: True)(value))
    )
