"""Functions under `functools.cache` and `lru_cache`, whose tables the heap snapshot cannot see."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError, is_rewritten, site_of_code
from autolax._libraries import Owner
from autolax._runtime.calls import recursion
from autolax._runtime.core import dispatch, walk, width
from autolax._runtime.core.context import here, outside
from autolax._runtime.core.nodes import ATOMS, Same
from autolax._runtime.core.retrace import InvalidatedRead, JoinSite, RetraceHints
from autolax._runtime.core.stand_in import Referrer, StandIn
from autolax._runtime.heap import aliases, guards, outer_state, snapshots
from autolax._runtime.heap.hooks import Integration
from autolax._runtime.heap.snapshots import EnclosingBlock, HeapSnapshot, Recording
from autolax._runtime.ops import access, comparisons, container_methods
from autolax._runtime.staging import branches
from autolax._runtime.staging.effects import Effects, with_effects
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind, Value

_CACHED = type(functools.cache(len))


class Caches(Integration):
    def callee(self, fn: Any, owner: Owner) -> Callable[..., Any] | None:
        if not here.scope.root.staging:
            return None
        if type(getattr(fn, "__self__", None)) is _CACHED and fn.__name__ == "cache_clear":
            return functools.partial(clear, fn.__self__)
        return functools.partial(call, fn) if type(fn) is _CACHED else None


@operation(operands=None)
def call(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    function, given = cached.__wrapped__, (*args, *kwargs.values())
    body = functools.partial(dispatch.call(function), *args, **kwargs)
    code = getattr(function, "__code__", None)
    recursion.Memoised.current().update([code] if code else [])
    if recursion.is_staged(function):  # It keeps a dict of its own.
        return body()
    if code and is_rewritten(code) and not values.is_dynamic(given):
        return _Local.of(cached).result((args, *kwargs.items()), lambda: cached(*args, **kwargs), body)
    if not _is_constant(given):
        return _uncached(cached, body)
    if code and "print" in code.co_names and EnclosingBlock.current().heap is not None:
        raise _has_effects(cached)
    # The cache outlives the call, so it must not keep a tracer, and its results count as globals.
    with jax.ensure_compile_time_eval(), outside(), width.users():
        result = cached(*args, **kwargs)
    size = cached.cache_info().currsize
    guards.probe(("cache", id(cached)), lambda: cached.cache_info().currsize >= size)
    return outer_state.outer(result, f"the result of {cached.__name__}")


def clear(cached: Any) -> None:
    if "_autolax_cache" in vars(cached):
        _Local.of(cached).clear()
    cached.cache_clear()


def _is_constant(x: object) -> bool:
    """Whether `x` can be a key that outlives the trace."""
    leaves = (leaf for leaf in walk.leaves(x, (tuple, frozenset)) if type(leaf) not in ATOMS)
    return not any(isinstance(leaf, StandIn) or HeapSnapshot(leaf).reaches_arrays for leaf in leaves)


def _uncached(cached: Any, body: Callable[[], Any]) -> Any:
    """Bypass the cache, as tracing cannot tell a hit from a miss. Refused if the function has effects."""
    heap, prints = HeapSnapshot(cached.__wrapped__), Effects.current().count
    result, _ = with_effects(body, heap)
    if heap.arrays or heap.changed() or Effects.current().count != prints:
        raise _has_effects(cached)
    return result


def _has_effects(cached: Any) -> ConversionError:
    return ConversionError(
        f"`{cached.__name__}` is cached and has effects, and whether it runs depends on a traced value",
        "Remove the cache, or move the effect out of the function.",
    )


def _stored_contents(heap: HeapSnapshot) -> object:
    """What the arrays hold that have been stored into. A snapshot that is no longer recording misses new stores."""
    held = (box.held for box in heap.reached.values() if type(box) is Value and box.stored)
    return [data.tobytes() if type(data) is np.ndarray else Same(data) for data in held]


@dataclass(eq=False)
class _Local(Referrer):
    """The state of a cache that converted code made, as with `@functools.cache` on an inner function.

    The real cache serves calls that surely happen. A call in a staged block puts its result in `results`, which is
    joined as any dict is. But a result that no program could tell from a new one is just computed again later.
    """

    cached: Any
    results: dict[Any, Any] = field(default_factory=dict)
    in_doubt: set[Any] = field(default_factory=set)
    """The keys that a staged block has added to `results`."""
    inputs: dict[Any, tuple[HeapSnapshot, object]] = field(default_factory=dict)
    """For each result that was not kept, all that the function could read at the time."""

    @classmethod
    def of(cls, cached: Any) -> _Local:
        local: _Local = vars(cached).setdefault("_autolax_cache", cls(cached))
        for each in Recording.current().heaps:
            if each.is_old(cached):
                each.watch([local.results], f"the cache of {cached.__name__}")
        return local

    def reaches(self) -> object:
        return self.results

    def result(self, key: Any, look_up: Callable[[], Any], body: Callable[[], Any]) -> Any:
        for outer in here.scope.lineage():
            if (self, key) in outer.computed:
                return outer.computed[self, key]
        is_staged = snapshots.is_from_before_the_block(self.cached)
        if not is_staged and key not in self.in_doubt:
            self._check_inputs(key)
            access.set_item(self.results, key, result := look_up())
            return result
        known = functools.partial(access.get_item, self.results, key)
        compute = functools.partial(self._compute, key, body)
        return branches.either_way(comparisons.in_(key, self.results), known, compute, [self.cached, body])

    @property
    def _retrace_hint(self) -> tuple[Any, str]:
        return site_of_code(self.cached.__wrapped__.__code__), "its cache"

    def _check_inputs(self, key: Any) -> None:
        heap, stored = self.inputs.get(key, (None, None))
        if heap is not None and (heap.changed() or _stored_contents(heap) != stored):
            raise InvalidatedRead(
                f"`{self.cached.__name__}` is cached on some paths only, and what it reads has changed",
                "Pass what it reads as an argument.",
                None,
                [JoinSite(self._retrace_hint)],
            )

    def _compute(self, key: Any, body: Callable[[], Any]) -> Any:
        self._check_inputs(key)
        heap = HeapSnapshot(self.cached.__wrapped__)
        heap.snapshots.pop(id(self.results), None)
        result, had_effects = with_effects(body, heap)
        can_change = any(values.kind_of(x) is not Kind.JAX for x in aliases.mutable_parts([result]))
        if had_effects or can_change or self._retrace_hint in RetraceHints.current().apart:
            self.in_doubt.add(key)
            access.set_item(self.results, key, result)
        else:
            here.scope.computed[self, key], self.inputs[key] = result, (heap, _stored_contents(heap))
        return result

    def clear(self) -> None:
        for scope in here.scope.lineage():
            for key in [key for key in scope.computed if type(key) is tuple and key[0] is self]:
                del scope.computed[key]
        if EnclosingBlock.current().heap is not None:
            self.in_doubt |= {key for key in self.results if type(key) is tuple}
        container_methods.call_method(self.results, "clear")
