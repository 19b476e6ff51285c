"""Turn stand-ins into the real values that a library or the caller needs."""

from __future__ import annotations

import copy
import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError
from autolax._lower import types
from autolax._runtime.core import handlers, nodes, walk, width
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, Children, NodeHandler, on_class
from autolax._runtime.core.stand_in import UNBOUND, Flag, StandIn, Use
from autolax._runtime.heap import aliases
from autolax._runtime.staging import emission, narrowing, sources, variables
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import choices, evaluation, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.markers import is_open
from autolax._runtime.values.values import Kind, Value

Options = Sequence[tuple[Flag, Any]]


class Undecided(Exception):
    """A choice that no one value can stand for."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def split(self, again: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """`again(*args, **kwargs)` for each alternative of the value, wherever it is in the arguments."""
        undecided = self.value

        def with_option(option: object) -> Any:
            class Substitute(Materialiser):
                def materialise(self, obj: object) -> Any:
                    if obj is undecided:
                        return option
                    return obj if isinstance(obj, StandIn) or is_open(obj) else super().materialise(obj)

            new_args, new_kwargs = Substitute(lambda box: box)((args, kwargs))
            return again(*new_args, **new_kwargs)

        return resolve(with_option, undecided)


class Materialiser:
    """Copies whatever holds a stand-in, and leaves all else as it is.

    `leaf` says what a boxed array becomes. Plain objects are entered only if `into_objects` is set.
    """

    def __init__(
        self, leaf: Callable[[Value], Any] = values.on_device, *, into_objects: bool = False
    ) -> None:
        self.leaf, self.into_objects = leaf, into_objects
        self.done: dict[int, tuple[Any, Any]] = {}
        self.boxes: list[Value] = []
        self.copies: list[tuple[Any, Any, Any, Children]] = []
        """Each mutable object that was copied, its copy, and the copy's aux data and children."""

    def __call__(self, obj: object) -> Any:
        if type(obj) in ATOMS:
            return obj
        if id(obj) not in self.done:
            self.done[id(obj)] = obj, obj
            self.done[id(obj)] = obj, self.materialise(obj)
        return self.done[id(obj)][1]

    def materialise(self, obj: Any) -> Any:
        box = obj if type(obj) is Value else values.existing_box(obj) if values.is_array(obj) else None
        if box is not None:
            self.boxes.append(box)
            is_wide = box is not obj and not box.is_host and width.jax_dtype(obj.dtype) != obj.dtype
            return self.leaf(box) if box is obj or box.stored or is_wide else obj
        if choices.may_be_unbound(obj):
            error = NameError("cannot access a free variable that is not associated with a value")
            return self(variables.bound_part(obj, error))
        if markers.as_choice(obj) is not None:
            return self(self.decide(obj))
        if isinstance(obj := values.Moved.current().follow(obj), StandIn):
            return self.other(obj)
        handler = handler_of(obj)
        if handler is None or not self.enters(obj, handler):
            return obj
        aliases.will_read(obj)
        aux, children = handler.open(self.items(obj))
        real = list(map(self.part if handler.mutable else self, self.with_defaults(obj, aux, children)))
        if all(map(operator.is_, children, real)) and not markers.has_span(obj):
            return obj
        new = handler.build(type(obj), aux, real)
        if handler.mutable:
            self.copies.append((obj, new, aux, real))
        return new

    def with_defaults(self, obj: object, aux: Any, children: Children) -> Children:
        """The children of `obj`. An attribute that only some paths have set is its class's on the others."""
        has_gaps = any(map(choices.may_be_unbound, children))
        if not has_gaps or not isinstance(handler_of(obj), handlers.Instance):
            return children

        def with_default(name: str, own: Any) -> Any:
            default = on_class(obj, name, UNBOUND)
            is_data = default is not UNBOUND and not hasattr(type(default), "__get__")
            return self.inherited(own, default) if is_data and choices.may_be_unbound(own) else own

        return list(map(with_default, aux, children))

    def inherited(self, own: Choice, default: Any) -> Any:
        options = [(flag, values.boxed(default) if x is UNBOUND else x) for flag, x in choices.possible(own)]
        return emission.one_of(options, "this attribute")

    def part(self, child: Any) -> Any:
        if choices.may_be_unbound(child):
            raise child._refusal(Use.KEPT)
        return self(child)

    def enters(self, obj: object, handler: NodeHandler) -> bool:
        if handler is handlers.FUNCTION or handler is handlers.METHOD:
            return False
        is_instance = isinstance(handler, handlers.Instance)
        return self.into_objects or not is_instance or handlers.is_pytree(type(obj))

    def items(self, obj: Any) -> Any:
        if markers.is_stacked(obj):
            return type(obj)(nodes.expanded(nodes.segments(obj), lambda span: span.rows()))
        return obj if markers.packed_in(obj) is not None else markers.spelled_out(obj)

    def other(self, stand_in: StandIn) -> Any:
        raise stand_in._refusal(Use.FOR_A_LIBRARY)

    def decide(self, obj: Any) -> Any:
        joined = collapsed(alternatives_of(obj))
        if type(joined) is Choice:
            raise Undecided(obj)
        return joined

    def write_back(self) -> None:
        """Pass on what the callee did to the copies."""
        originals = {id(real): obj for obj, real in self.done.values()}
        for obj, new, aux, children in self.copies:
            handler = handler_of(new)
            assert handler is not None
            new_aux, new_children = handler.open(new)
            if new_aux != aux or not all(map(operator.is_, children, new_children)):
                aliases.will_change(obj)
                handler.fill(obj, new_aux, [originals.get(id(child), child) for child in new_children])


def alternatives_of(obj: Any) -> list[tuple[Flag, Any]]:
    """The possible alternatives of a choice or of an unsettled container, each with its flag."""
    choice = markers.as_choice(obj)
    assert choice is not None
    if any(markers.is_unsettled(option) for _, option in choice.options):
        # A container that was changed through the choice is settled wherever it is the one chosen.
        choice = resolve(lambda x: resolve(copy.copy, x) if markers.is_unsettled(x) else x, choice)
    return choices.possible(choice)


def collapsed(options: Options) -> Any:
    """One value for alternatives that differ only in identity, numbers and the order of keys."""
    plain: list[tuple[Flag, Any]] = [(f, x.value if isinstance(x, enum.IntEnum) else x) for f, x in options]
    last: Any = plain[-1][1]
    if type(last) is dict and all(type(x) is dict and x.keys() == last.keys() for _, x in plain):
        # JAX sorts keys, so a dict often comes back from it in another order.
        plain = [(flag, {key: x[key] for key in last}) for flag, x in plain]
    return plain[0][1] if len(plain) == 1 else emission.one_of(plain, "this value", as_one=True)


def broadcast(options: Options) -> Options:
    """The alternatives, with numbers broadcast to the shape of the arrays among them, or cast to one dtype."""
    flags, found = zip(*options, strict=True)
    if all(map(values.is_numeric, found)) and len({getattr(x, "shape", ()) for x in found}) == 1:
        return list(zip(flags, narrowing.unified(options) if _is_mixed(found) else found, strict=True))
    shapes = {x.shape for _, x in options if values.has_axes(x)}
    if len(shapes) != 1:
        return options

    kind = evaluation.kind_of_result(found)
    dtype = jnp.result_type(*(x.dtype for x in found if values.has_axes(x)))
    error = ConversionError(
        f"an int here would be changed by the {dtype} of the array on another path", "Use `float`."
    )

    def widened(flag: Flag, x: Any) -> Any:
        if not values.is_scalar(x):
            return x
        data = narrowing.for_jax(x) if kind is Kind.JAX else values.on_device(x)
        if values.number_type(x) is int and dtype != np.bool_:
            narrowing.check_fits(x, dtype, error, flag)
            data = types.convert(data, dtype, False)
        data = types.convert(data, values.dtype_of(data), False) if kind is Kind.NUMPY else data
        return Value(jnp.broadcast_to(data, *shapes), kind, values.origins_of(x))

    return [(flag, widened(flag, x)) for flag, x in options]


def _is_mixed(numbers: Sequence[Any]) -> bool:
    """Whether a join would keep some of these apart."""
    return len(set(sources.kept_apart(list(map(sources.leaf_of, numbers))))) > 1


def boxed_result(
    result: object,
    kind: Kind | None = None,
    origins: frozenset[str] = values.NO_ORIGIN,
    originals: dict[int, Any] | None = None,
) -> Any:
    """Each array in `result` in a box of its own, since the library may have passed one straight through."""
    if originals and id(result) in originals:
        return originals[id(result)]
    handler = handler_of(result)
    if handler not in (handlers.TUPLE, handlers.LIST, handlers.DICT):
        return values.fresh(result, kind, origins)
    return walk.mapped(result, handler, lambda child: boxed_result(child, kind, origins, originals))
