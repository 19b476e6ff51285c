"""The one way in which compiled code acts on the host: only where the eager run would, and in the same order.

A callback takes a call off JAX's fast path, even if it never runs. So on a direct call an effect is *deferred*:
its flag and its arrays become results, and the boundary acts on them afterwards. That will not do in or before a
staged loop, which has to show its progress as it goes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from autolax._errors import Site, raise_at
from autolax._lower import callback
from autolax._runtime.core import capacities
from autolax._runtime.core.context import CallState, ScopeState, here, outside
from autolax._runtime.core.retrace import Refusal, RetraceHints
from autolax._runtime.core.stand_in import Flag, StandIn, Use
from autolax._runtime.heap import abstraction, aliases, on_host
from autolax._runtime.heap.abstraction import AbstractValue, Keep, Leaf, Node
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.heap.snapshots import HeapSnapshot, Recording
from autolax._runtime.staging import lanes
from autolax._runtime.values import logic, values
from autolax._runtime.values.exact import EnclosingLoops, Exact
from autolax._runtime.values.values import Boxes, Kind, Value

Raised = tuple[Flag, Any, Site | None]
"""A flag that is true where an exception is raised, the exception, and the line that raised it."""
Effect = tuple[Flag, Any, Callable[[Sequence[Any]], object]]
"""A flag that is true where it happens, a tuple of boxed arrays, and what to call on their contents."""
_WIDE = frozenset(map(np.dtype, ["int64", "uint64", "float64", "complex128"]))


_DEFERRING = "deferring effects"


class Effects(CallState):
    count = 0
    has_callbacks = False
    can_defer = False
    """Whether the boundary will act on what is deferred."""
    has_deferred = False
    has_changed_the_world = False
    """Whether any of them changes something that the function could read back."""


class Deferred(ScopeState, list[Effect]):
    """The effects in a scope that the boundary will make."""


class ForCallback(abstraction.Abstractor):
    def source(self, data: Any) -> Any:
        data = data.on_device() if isinstance(data, Exact) else data
        if isinstance(data, jax.core.Tracer) and data.dtype in _WIDE:
            return on_host.Bits(super().source(_words(data)), data.dtype)
        return super().source(data)


def _words(data: jax.Array) -> jax.Array:
    """The bits of `data`. A callback would narrow the numbers themselves."""
    data = jax.lax.stop_gradient(data)
    parts = [data.real, data.imag] if jnp.iscomplexobj(data) else [data]
    return jnp.concatenate([jax.lax.bitcast_convert_type(part, np.uint32) for part in parts], axis=-1)


def from_words(words: jax.Array, like: np.ndarray[Any, Any]) -> jax.Array:
    """The array whose bytes are in the flat array `words`. It has the type of `like`, of 4 bytes or more."""
    if like.dtype.kind == "c":
        parts = from_words(words, np.empty((*like.shape, 2), like.real.dtype))
        return jax.lax.complex(parts[..., 0], parts[..., 1])
    shape = (*like.shape, 2) if like.itemsize == 8 else like.shape
    return jax.lax.bitcast_convert_type(words.reshape(shape), like.dtype)


def shipped(value: object, abstract: ForCallback | None = None) -> tuple[AbstractValue, list[Any]]:
    """Pack `value` for a callback: an abstract value and its arrays, which `on_host.reconstructed` puts together."""
    abstract = abstract or ForCallback(lambda _: False)
    abstract_value = abstract(value)
    for each in abstraction.walk(abstract_value):
        if isinstance(each, (Leaf, Node)):
            each.identity = None
        elif type(each) is Keep and isinstance(each.obj, StandIn) and each.obj._hides_identity:
            raise each.obj._refusal(Use.FOR_UNCONVERTED)
    return abstract_value, abstract.outputs


def sample_of(value: object) -> Any:
    """`value` as the eager run would hold it, with ones for all that is traced."""
    abstract_value, arrays = shipped(value)
    return on_host.reconstructed(abstract_value, [np.ones(x.shape, x.dtype) for x in arrays])


def _prepared(action: Callable[[Any], object], value: Any) -> tuple[Callable[[Any], object], list[Any]]:
    """A function that calls `action(value)` given the contents of some arrays, and those arrays."""
    abstract_value, arrays = shipped(value)
    options: Any = np.get_printoptions()  # It may run later, in another thread.

    def run(outputs: Sequence[Any]) -> None:
        with np.printoptions(**options), outside():
            action(on_host.reconstructed(abstract_value, outputs))

    return run, arrays


def _call_back(run: Callable[[Any], object], arrays: Sequence[Any], where: Flag, *, ordered: bool) -> None:
    active = values.on_device(logic.both(lanes.active_lanes(), where))
    callback.callback(
        lambda *outputs: run(outputs), active, arrays, ordered=ordered, is_rare=where is not True
    )


def stop_deferring() -> None:
    """What comes next must not overtake an earlier effect."""
    if Effects.of(here.scope.outermost).has_deferred:
        RetraceHints.current().give_up(_DEFERRING)


def _count(*, is_callback: bool) -> None:
    for scope in here.scope.lineage():
        effects = Effects.of(scope.root)
        effects.count += 1
        effects.has_callbacks |= is_callback
        effects.has_deferred |= not is_callback


def _can_be_ordered() -> bool:
    """JAX cannot order effects across devices."""
    arrays = (array for scope in here.scope.lineage() for array, _ in Boxes.of(scope).values())
    meshes = (jax.typeof(array).sharding.mesh for array in arrays if isinstance(array, jax.Array))
    return all(mesh.size <= 1 for mesh in (jax.sharding.get_abstract_mesh(), *meshes))


def act(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """Call `function` on the host whenever the run gets here, on copies of the arguments as they are now."""
    run, arrays = _prepared(lambda each: function(*each[0], **each[1]), (args, kwargs))
    run = capacities.once(run)
    is_straight = here.scope.is_current_trace() and not EnclosingLoops.current().exist
    if is_straight and Effects.current().can_defer and RetraceHints.current().may(_DEFERRING):
        _count(is_callback=False)
        Deferred.current().append((lanes.active_lanes(), tuple(Value(x, Kind.JAX) for x in arrays), run))
    else:
        stop_deferring()
        _count(is_callback=True)
        _call_back(run, arrays, True, ordered=_can_be_ordered())


def hand_over(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:
    """As `act`, for a function that may keep its arguments. It gets copies, so a later change is refused."""
    problem = "this changes an object that was handed to a library, which may have kept it"
    aliases.freeze([*args, *kwargs.values()], Refusal(problem, "Hand it a copy."))
    act(function, *args, **kwargs)


def read(function: Callable[[], Any], like: np.ndarray[Any, Any], after: Sequence[Any] = ()) -> jax.Array:
    """What `function()` gives whenever the run gets here, once the arrays `after` have been computed."""

    def on_the_host(active: Any, *_: object) -> Any:
        return np.array(function() if active else like, like.dtype).reshape(-1).view(np.uint32)

    stop_deferring()
    _count(is_callback=True)
    words = jax.ShapeDtypeStruct((like.nbytes // 4,), np.uint32)
    active = values.on_device(lanes.active_lanes())
    # JAX cannot batch an ordered callback that has a result.
    is_ordered = Effects.current().can_defer and here.scope.is_current_trace() and _can_be_ordered()
    found: jax.Array = io_callback(on_the_host, words, active, *after, ordered=is_ordered)
    if after and here.scope.is_current_trace():
        here.scope.computed[read] = (found[0] | 1) != 0
    return from_words(found, like)


def after_the_last_read(state: list[Any]) -> list[Any]:
    """The first state of a loop, which must not start before a clock has been read."""
    is_read, numbers = here.scope.computed.get(read), [x for x in state if isinstance(x.dtype, np.dtype)]
    if is_read is None or not numbers:
        return state
    least = min(numbers, key=lambda x: x.size)
    return [jax.lax.select(is_read, x, jnp.zeros_like(x)) if x is least else x for x in state]


def raise_when_run(raised: Sequence[Raised]) -> None:
    """Raise from a callback. Under an outer `jit` no code of ours runs after the call, so JAX has to report it."""
    sites = [site for _, _, site in raised]

    def raise_first(computed: Sequence[tuple[Flag, BaseException]]) -> None:
        for (flag, error), site in zip(computed, sites, strict=True):
            if flag:
                raise_at(error, site)

    failed = logic.any_of(flag for flag, _, _ in raised)
    stop_deferring()
    _call_back(*_prepared(raise_first, [(flag, error) for flag, error, _ in raised]), failed, ordered=False)


def with_effects(action: Callable[[], Any], heap: HeapSnapshot) -> tuple[Any, bool]:
    """The result of `action`, and whether it acted on the host, may have raised, or changed what `heap` watches."""
    before = Effects.current().count, len(Failures.current())
    Recording.current().heaps.append(heap)
    try:
        result = action()
    finally:
        Recording.current().heaps.remove(heap)
    after = Effects.current().count, len(Failures.current())
    return result, bool(heap.arrays or heap.changed() or after != before)
