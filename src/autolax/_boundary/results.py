"""Carry a call's outcome out of `jax.jit`: its result, what it did to its arguments, and what it raised."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from autolax._boundary import memory
from autolax._boundary.arguments import Builder
from autolax._boundary.keys import with_keys
from autolax._errors import ConversionError, Site, raise_at
from autolax._lower.callback import callback
from autolax._runtime.calls import roots
from autolax._runtime.core.capacities import Overflow
from autolax._runtime.core.context import is_tracing, outside
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import NodeHandler
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap import abstraction, lifetimes, on_host, opaque, outer_state
from autolax._runtime.heap.abstraction import AbstractValue, Leaf, Node, Output
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.on_host import OnHost
from autolax._runtime.staging import effects
from autolax._runtime.staging.effects import Effects
from autolax._runtime.values import choices, values
from autolax._runtime.values.values import Kind, Value


class _Argument(NamedTuple):
    """Stands for one of the caller's own objects or arrays."""

    position: int
    is_array: bool


class _Abstractor(abstraction.Abstractor):
    def __init__(self, builder: Builder, donated: Collection[int], site: Site | None) -> None:
        super().__init__(
            lambda obj: type(obj) is _Argument or (type(obj) is not Value and lifetimes.is_outer(obj))
        )
        self.site = site
        self.own = {id(obj): _Argument(n, False) for n, obj in enumerate(builder.objects)}
        self.own |= {id(array): _Argument(n, True) for n, (array, _) in enumerate(builder.arrays)}
        self.donated = {id(builder.arrays[n][0]) for n in donated}
        self.refilled: dict[int, Any] = {}
        """The caller's objects that get new contents. With donation, their old arrays may be gone."""
        self._boxes: dict[int, Value] = {}

    def contents(self, obj: object, handler: NodeHandler, *, remember: bool = False) -> AbstractValue:
        return super().contents(obj, with_keys(obj, handler), remember=remember)

    def new_contents(self, changed: Sequence[Any]) -> list[tuple[int, AbstractValue]]:
        self.refilled |= {id(obj): obj for obj in changed}
        found: list[tuple[int, AbstractValue]] = []
        while pending := list(self.refilled.values())[len(found) :]:
            for obj in pending:
                handler: Any = handler_of(obj)
                found.append((self.own[id(obj)].position, self.contents(obj, handler)))
        return found

    def box(self, obj: object) -> Any:
        if id(obj) in self.own and id(obj) not in self.donated:
            if self.donated and not self.own[id(obj)].is_array:
                self.refilled.setdefault(id(obj), obj)
            return self.own[id(obj)]
        if opaque.has_hidden_state(obj) and not lifetimes.is_outer(obj):
            raise ConversionError(
                f"a {type(obj).__name__} is returned, and a compiled function cannot make a new one on each call",
                "Return a list or an array.",
                self.site,
            )
        if isinstance(obj, weakref.ref) and not (lifetimes.is_outer(obj) or lifetimes.is_outer(obj())):
            raise ConversionError(
                "a weak reference outlives the call, and would point to the copy of its object that was traced",
                "Keep the object itself, or make the reference outside.",
                self.site,
            )
        if not values.is_array(obj) or (type(obj) is np.ndarray and lifetimes.is_outer(obj)):
            return obj
        return self._boxes.setdefault(id(obj), Value(obj, values.kind_of(obj)))


@dataclass(eq=False)
class Plan:
    """How to build the result, change the arguments and raise, given the compiled function's arrays."""

    result: AbstractValue
    changed: list[tuple[int, Any]]
    stored: list[tuple[int, AbstractValue]]
    errors: list[tuple[AbstractValue, Site | None]]
    outer_arrays: list[Any]
    """The NumPy arrays among the globals, which a store into an argument must not reach."""
    overflows: Collection[int]
    """The codes of the errors that may say only that a traced int is too large."""
    refusals: Collection[int]
    """Those of the errors that leave the arguments as they were."""
    unless_on_host: tuple[Any, ...]
    has_callbacks: bool
    deferred: list[tuple[bool, Callable[[Any], object]]]
    """For each effect: whether it always happens, and what makes it."""
    site: Site | None


@jax.tree_util.register_dataclass
@dataclass(slots=True)
class Packed:
    """What the compiled function gives. `code` is 0, or n if `plan.errors[n - 1]` is raised, with `details[n - 1]`."""

    plan: Plan = field(metadata={"static": True})
    arrays: Sequence[Any]
    code: jax.Array | None
    details: list[Any]
    happened: jax.Array | None
    """A flag for each deferred effect that does not always happen."""
    operands: list[Any]
    """The arrays of each deferred effect."""


def _is_plain(aval: AbstractValue) -> bool:
    """Whether `jax.jit` gives this back as it is."""
    if type(aval) is Node:
        return aval.cls is tuple and all(map(_is_plain, aval.children))
    if type(aval) is Leaf:
        return aval.kind is Kind.JAX and type(aval.source) is Output
    return getattr(aval, "obj", 0) is None


def pack(outcome: roots.Outcome, builder: Builder, donated: Collection[int], site: Site | None) -> Any:
    abstract = _Abstractor(builder, donated, site)
    result, acts = abstract(outcome.result), Effects.current()
    if _is_plain(result) and not (outcome.changed or outcome.stored or outcome.raised or acts.count):
        return outcome.result
    changed = abstract.new_contents(outcome.changed)
    stored = [(abstract.own[id(array)].position, abstract(new)) for array, new in outcome.stored]
    code, errors, details, overflows = None, [], [], set()
    for number, (flag, error, where) in enumerate(outcome.raised, 1):
        code = jnp.where(values.on_device(flag), np.int32(number), np.int32(0) if code is None else code)
        if any(isinstance(each, (ConversionError, OverflowError)) for _, each in choices.options_of(error)):
            overflows.add(number)
        aval, arrays = effects.shipped(error)
        errors.append((aval, where))
        details.append(arrays)
    outer = Inputs.current().outer_state
    outer_arrays = [x for x in outer.seen.values() if type(x) is np.ndarray] if outer and stored else []
    # Donated arrays are gone, so the objects that held them have to be filled again.
    refusals = {n for n in overflows if isinstance(outcome.raised[n - 1][1], ConversionError) and not donated}
    deferred = [effect for effect in outcome.deferred if effect[0] is not False]
    flags = [values.as_jax(flag) for flag, _, _ in deferred if flag is not True]
    operands = [list(map(values.on_device, arrays)) for _, arrays, _ in deferred]
    overflows -= {n for n in overflows if isinstance(outcome.raised[n - 1][1], Overflow)}
    plan = Plan(
        result,
        changed,
        stored,
        errors,
        outer_arrays,
        overflows,
        refusals,
        outcome.unless_on_host,
        acts.has_callbacks,
        [(flag is True, run) for flag, _, run in deferred],
        site,
    )
    return Packed(plan, abstract.outputs, code, details, jnp.stack(flags) if flags else None, operands)


def always_raises(out: object) -> bool:
    return type(out) is Packed and abstraction.is_dead(out.plan.result)


def may_overflow(out: object) -> bool:
    return type(out) is Packed and bool(out.plan.overflows)


def is_refused(packed: Packed) -> bool:
    """Whether the run has ended in a refusal that leaves the arguments as they were."""
    return bool(packed.plan.refusals) and not is_tracing() and int(packed.code) in packed.plan.refusals  # type: ignore[arg-type]


def unpack(packed: Packed, leaves: Sequence[Any], objects: Sequence[Any]) -> Any:
    plan, arrays = packed.plan, packed.arrays

    def keep(obj: object) -> Any:
        return (leaves if obj.is_array else objects)[obj.position] if type(obj) is _Argument else obj

    if plan.unless_on_host and any(map(values.is_abstract, arrays)):
        raise ConversionError(*plan.unless_on_host)
    if plan.has_callbacks and not is_tracing():
        jax.effects_barrier()
    if plan.deferred:
        happened = iter(() if packed.happened is None else np.asarray(packed.happened).tolist())
        for (always, run), operands in zip(plan.deferred, packed.operands, strict=True):
            if always or next(happened):
                run(operands)
    if is_refused(packed):
        _raise(plan, packed.code, packed.details)
    reconstruct = OnHost.of(arrays, keep)
    with outside():
        for position, aval in plan.stored:
            _store(leaves, position, reconstruct(aval), plan)
        for position, contents in plan.changed:
            reconstruct.fill(objects[position], reconstruct.chosen(contents))
        result = reconstruct(plan.result)
    if packed.code is not None:
        _raise(plan, packed.code, packed.details)
    return None if result is DEAD else result


def _store(leaves: Sequence[Any], position: int, new: Any, plan: Plan) -> None:
    array, site = leaves[position], plan.site
    if isinstance(new, Tracer):
        raise outer_state.refusal(array, "a NumPy argument", site)
    others = [x for x in leaves if type(x) is np.ndarray and x is not array]
    others = [x for x in others if memory.owner_of(x) is not array]
    if any(np.shares_memory(array, other) for other in others + plan.outer_arrays):
        raise ConversionError(
            "this stores into a NumPy argument that shares memory with another argument or a global",
            "Pass a `.copy()` of one of them, or pass the whole array and slice it inside.",
            site,
        )
    # The store may have been on a path that was not taken.
    if array.flags.writeable or not np.array_equal(array, new, equal_nan=True):
        array[...] = new


def _raise(plan: Plan, code: Any, details: Any) -> None:
    def act(code: Any, details: Any) -> None:
        if code:
            aval, site = plan.errors[code - 1]
            raise_at(on_host.reconstructed(aval, details[code - 1]), site)

    if any(map(values.is_abstract, jax.tree.leaves((code, details)))):
        leaves, tree = jax.tree.flatten((code, details))
        callback(lambda *x: act(*jax.tree.unflatten(tree, x)), code > 0, leaves, ordered=False, is_rare=True)
    else:
        known = jax.tree.map(lambda x: x.to_concrete_value() if isinstance(x, Tracer) else x, details)
        act(int(code), known)
