"""Recognise the differences that the contract accepts, from evidence in the eager run and its code."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import jax
import numpy as np

from autolax._compiler.bytecode import nested
from autolax._libraries import Owner, is_users_module, owner_of
from autolax.testing._leaves import (
    Leaves,
    finfo,
    is_float,
    is_inexact,
    is_number,
    map_arrays,
    same,
    same_kind,
)
from autolax.testing._outcome import Call, Oracle, Outcome, OutOfSteps

_NUDGES = 16  # Each moves every float input by up to `_LAST_PLACES` units in its last place.
_LAST_PLACES = 4
_CHAOTIC, _FAR = 4, 1e-2  # Rounding decides a result if nudges give more values than this, so far apart.


def has_wide_ints(result: Leaves) -> bool:
    """Whether an int is too large to leave an outer trace."""
    for leaf in result.values():
        if is_number(leaf) and not is_inexact(leaf) and not isinstance(leaf, jax.Array):
            exact = np.asarray(leaf)
            if exact.dtype == object or np.any(
                exact != exact.astype(jax.dtypes.canonicalize_dtype(exact.dtype))
            ):
                return True
    return False


def is_computed_narrow(oracle: Oracle, call: Call, path: str) -> bool:
    """Whether a float has been through fewer bits than it has: it changes when all floats are given 64."""
    with contextlib.suppress(OutOfSteps):
        usual = oracle.run(call).leaves.get(path)
        with jax.enable_x64(True):
            widened = map_arrays(lambda x: same_kind(x, np.asarray(x, float)) if is_float(x) else x, call)
            return not np.array_equal(oracle.run(widened).leaves.get(path, np.nan), np.asarray(usual))
    return True


def rounded_otherwise(
    call: Call, got: Outcome, want: Outcome, eager: Callable[[Call], Outcome]
) -> Iterator[Outcome]:
    """What the eager run may give when it is rounded differently, as changes to the last bits of its inputs show."""
    rng, nudged = np.random.default_rng(0), []

    def nudge(array: Any) -> Any:
        if not is_float(array):
            return array
        places = rng.integers(-_LAST_PLACES, _LAST_PLACES + 1, array.shape) * float(finfo(array.dtype).eps)
        with np.errstate(all="ignore"):
            return same_kind(array, (np.asarray(array, float) * (1 + places)).astype(array.dtype))

    for _ in range(_NUDGES):
        with contextlib.suppress(OutOfSteps):
            nudged.append(eager(map_arrays(nudge, call)))
    yield from nudged
    ours, others = got.leaves, [each.leaves for each in nudged]

    def nearest(part: Leaves) -> Leaves:
        return {
            path: _nearest(ours.get(path), x, [each.get(path) for each in others]) for path, x in part.items()
        }

    yield replace(want, result=nearest(want.result), arguments=nearest(want.arguments))


def _nearest(got: Any, want: Any, nudged: list[Any]) -> Any:
    """The closest to `got` that rounding may take `want`."""
    shapes = {np.shape(x) if is_number(x) else None for x in (got, want, *nudged)}
    if None in shapes or len(shapes) > 1:
        return want
    distinct = [want]
    for each in nudged:
        distinct += [] if any(same(each, other, _FAR) for other in distinct) else [each]
    if len(distinct) > _CHAOTIC or (distinct[1:] and any(same(got, each, _FAR) for each in distinct)):
        return got
    if not (is_float(want) or isinstance(want, float)):
        return want
    with np.errstate(all="ignore"):
        # Cancellation moves a float both ways, where a comparison that flips moves it one way.
        moves = np.array([want, *nudged], float) - np.asarray(want, float)
        slack = 2 * np.minimum(moves.max(0), -moves.min(0))
        return np.clip(np.asarray(got), want - slack, want + slack).astype(np.asarray(want).dtype)


def reaches_jax(*roots: object) -> bool:
    """Whether they hold a JAX array, or code that names JAX. A path that is not taken counts too."""
    seen, pending = {}, list(roots)
    while pending:
        if id(value := pending.pop()) in seen:
            continue
        seen[id(value)] = value
        is_definition = isinstance(value, type | FunctionType | ModuleType)
        definition = value if is_definition else type(value)
        module = getattr(definition, "__name__" if isinstance(value, ModuleType) else "__module__", None)
        if isinstance(value, jax.Array) or owner_of(module) is Owner.JAX:
            return True
        if is_definition and not is_users_module(module):
            continue
        if isinstance(value, FunctionType):
            pending += [value.__closure__, value.__defaults__, value.__kwdefaults__]
            pending += [
                value.__globals__.get(name) for code in nested(value.__code__) for name in code.co_names
            ]
        else:
            pending += gc.get_referents(value)
    return False
