"""Prints and exceptions in compiled code: callbacks that act only where the eager run would get to them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax._errors import Site, raise_at
from autolax._runtime.core.context import CallState
from autolax._runtime.core.stand_in import Flag
from autolax._runtime.heap import abstraction, on_host
from autolax._runtime.heap.abstraction import AbstractValue, Leaf, Node
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.heap.snapshots import HeapSnapshot, Recording
from autolax._runtime.staging import lanes
from autolax._runtime.values import logic, values
from autolax._runtime.values.exact import Exact

Raised = tuple[Flag, Any, Site | None]
"""A flag that is true where an exception is raised, the exception, and the line that raised it."""
_WIDE = frozenset(map(np.dtype, ["int64", "uint64", "float64", "complex128"]))


class Prints(CallState):
    count = 0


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


def shipped(value: object, abstract: ForCallback | None = None) -> tuple[AbstractValue, list[Any]]:
    """Pack `value` for a callback: an abstract value and its arrays, which `on_host.reconstructed` puts together."""
    abstract = abstract or ForCallback(lambda _: False)
    abstract_value = abstract(value)
    for each in abstraction.walk(abstract_value):
        if isinstance(each, (Leaf, Node)):
            each.identity = None
    return abstract_value, abstract.outputs


def when_run(action: Callable[[Any], None], value: Any, where: Flag, *, ordered: bool) -> None:
    abstract_value, arrays = shipped(value)
    options: Any = np.get_printoptions()  # The callback may run later, in another thread.

    def callback(active: Any, *outputs: Any) -> None:
        if active:
            with np.printoptions(**options):
                action(on_host.reconstructed(abstract_value, outputs))

    active = values.on_device(logic.both(lanes.active_lanes(), where))
    jax.debug.callback(callback, active, *arrays, ordered=ordered)


def raise_when_run(raised: Sequence[Raised]) -> None:
    """Raise from a callback. Under an outer `jit` no code of ours runs after the call, so JAX has to report it."""
    sites = [site for _, _, site in raised]

    def raise_first(computed: Sequence[tuple[Flag, BaseException]]) -> None:
        for (flag, error), site in zip(computed, sites, strict=True):
            if flag:
                raise_at(error, site)

    failed = logic.any_of(flag for flag, _, _ in raised)
    when_run(raise_first, [(flag, error) for flag, error, _ in raised], failed, ordered=False)


def with_effects(action: Callable[[], Any], heap: HeapSnapshot) -> tuple[Any, bool]:
    """The result of `action`, and whether it printed, may have raised, or changed what `heap` watches."""
    before = Prints.current().count, len(Failures.current())
    Recording.current().heaps.append(heap)
    try:
        result = action()
    finally:
        Recording.current().heaps.remove(heap)
    after = Prints.current().count, len(Failures.current())
    return result, bool(heap.arrays or heap.changed() or after != before)
