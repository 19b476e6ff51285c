"""Python numbers that change from iteration to iteration of a staged static loop, and stay exact.

The body is traced once, so its index cannot be a Python int. It is an `Exact`: a step of a small program
that the host runs for every iteration once tracing is over, with Python's own arithmetic. The compiled loop
looks the results up in a table. Integer arithmetic that provably fits in 64 bits needs no table.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._lower import types
from autolax._lower.table import Table
from autolax._runtime.core.context import ScopeState, Unroll, here
from autolax._runtime.core.stand_in import COMPARISONS
from autolax._runtime.values import dtypes, values
from autolax._runtime.values.values import HostComputed, Value

FAILED = object()
MOST_UNROLLED = 32
_SAMPLES = 3


class Exact(HostComputed):
    """A number or array that the host computes on each iteration of the loops `axes`, as `function(*args)`.

    `samples` are its values on a few iterations. They give it a type, and nothing else rests on them.
    """

    def __init__(self, axes: frozenset[Axis], samples: list[Any]) -> None:
        self.axes, self.samples = axes, samples
        self.axis: Axis = max(axes, key=lambda axis: axis.depth)
        self.function: Callable[..., Any] | None = None
        self.args: Sequence[Any] = ()
        self.guard: Any = None
        self.bounds: Interval | None = None
        self.direct: Callable[[], Any] | None = None
        """Computes it on the device with no table, where that is known to give the same."""
        self.cannot_fail = False
        self.table: Table | None = None
        self._casts: dict[Any, Exact] = {}
        good = [sample for sample in samples if sample is not FAILED]
        if not good or not all(values.is_number(s) or values.is_array(s) for s in good):
            raise Unroll("it computes something other than a number from its index", self.axis)
        if len({np.shape(sample) for sample in good}) > 1:
            raise Unroll("a shape depends on its index", self.axis)
        self.example = max(good, key=_rank)
        self.shape: tuple[int, ...] = np.shape(self.example)

    def on_device(self, dtype: Any = None) -> jax.Array:
        own = values.type_of(self)
        if self.direct or dtype is None or dtype == own.dtype:
            return here.scope.remembered(self, self.direct or functools.partial(self._look_up, own))
        if dtype not in self._casts:
            self._casts[dtype] = step(lambda x: x, self, guarded=False, samples=self.samples)
        cast = self._casts[dtype]
        return here.scope.remembered(cast, functools.partial(cast._look_up, own.update(dtype=dtype)))

    def _look_up(self, of: ShapedArray) -> jax.Array:
        self.table = self.table or Table(of)
        return self.table.look_up([axis.iteration_on_device for axis in outermost_first(self.axes)])


def _rank(sample: object) -> tuple[int, bool]:
    kind = "i" if type(sample) is int else np.asarray(sample).dtype.kind
    return "buifc".find(kind), not isinstance(sample, values.NUMBERS)


def outermost_first(axes: Iterable[Axis]) -> list[Axis]:
    return sorted(axes, key=lambda axis: axis.depth)


def samples_of(x: object) -> list[Any]:
    return x.samples if isinstance(x, Exact) else [x] * _SAMPLES


def axes_of(*args: Any) -> frozenset[Axis]:
    return frozenset().union(*(arg.axes for arg in args if isinstance(arg, Exact)))


def _sampled(function: Callable[..., Any], args: Sequence[Any]) -> list[Any]:
    samples = []
    for row in zip(*map(samples_of, args), strict=True):
        try:
            with np.errstate(all="ignore"):
                samples.append(FAILED if any(x is FAILED for x in row) else function(*row))
        except Exception:
            samples.append(FAILED)
    return samples


def step(
    function: Callable[..., Any],
    *args: Any,
    guarded: bool = True,
    samples: list[Any] | None = None,
    bounds: Interval | None = None,
) -> Exact:
    """`function(*args)` on each iteration that gets here, where some of `args` are `Exact`.

    `samples` spares trying the function, where the type of its result is known. `bounds` is for integer
    arithmetic whose result is known to fit, so that it may wrap round on the way.
    """
    args = tuple(arg.copy() if type(arg) is np.ndarray else arg for arg in args)
    samples = samples or _sampled(function, args)
    bounds = bounds or _bounds(function, args)
    is_always_safe = bounds and all(arg.guard is None for arg in args if isinstance(arg, Exact))
    guard = EnclosingLoops.current().guard_data if guarded and not is_always_safe else None
    result = Exact(axes_of(*args, guard), samples)
    result.function, result.args, result.guard, result.bounds = function, args, guard, bounds
    result.cannot_fail = bounds is not None
    if bounds:
        result.direct = lambda: _on_device(function, args, result)
    result.axis.steps.append(result)
    return result


def _on_device(function: Callable[..., Any], args: Sequence[Any], result: Exact) -> Any:
    operands, is_bool = [values.transferable(arg) for arg in args], type(result.example) is bool
    if not (is_bool and (function is select or function in _ON_BOOLS)):
        dtype = dtypes.int_dtype(intervals.union(*filter(None, [result.bounds, *map(bounds_of, args)])))
        operands = [dtypes.as_integer(x, dtype) for x in operands]
    data = _ON_DEVICE.get(function, function)(*operands)
    return data if is_bool else types.convert(data, dtypes.int_dtype(result.bounds), True)


def select(flag: Any, if_true: Any, if_false: Any) -> Any:
    return if_true if flag else if_false


def both(a: object, b: object) -> bool:
    """`a and b`, where `b` was not computed on the iterations that fail `a`."""
    return bool(a and b)


def either(a: object, b: object) -> bool:
    return bool(a or b)


_ON_DEVICE: dict[Any, Callable[..., Any]] = {
    min: jax.numpy.minimum, max: jax.numpy.maximum, operator.not_: jax.numpy.logical_not, both: operator.and_,
    either: operator.or_, int: operator.pos, bool: lambda x: x != 0, select: jax.numpy.where,
}  # fmt: skip
_ON_BOOLS = (operator.not_, both, either, operator.and_, operator.or_, operator.xor)
_TESTS = (*COMPARISONS.values(), operator.not_, both, either, bool)


def bounds_of(x: object) -> Interval | None:
    """The least and the greatest value of a Python int or bool, if the device can compute it too."""
    if isinstance(x := values.data_of(x), Exact):
        return x.bounds
    return Interval(x, x) if type(x) in (int, bool) and dtypes.fits(x) else None


def _bounds(function: Callable[..., Any], args: Sequence[Any]) -> Interval | None:
    known = [b for b in map(bounds_of, args) if b]
    if len(known) < len(args):
        return None
    if function in _TESTS:
        return intervals.BOOL
    found = intervals.union(*known[1:]) if function is select else intervals.apply(function, *known)
    return found if found and found.within(dtypes.INT64) else None


@dataclass(eq=False)
class Carried:
    """A Python value that each iteration hands to the next."""

    entering: Exact
    first: Any
    following: Any = None


@dataclass(eq=False)
class Axis:
    """The iterations of one staged loop, and the program that the host runs on each."""

    depth: int
    length: Any
    """An int, an `Exact` of the loops outside, or None if `more` ends the loop."""
    guard: Any
    iteration_on_device: Any = None
    more: Any = None
    steps: list[Exact | Axis] = field(default_factory=list)
    carried: list[Carried] = field(default_factory=list)
    results: dict[Exact, tuple[Any, bool]] = field(default_factory=dict)
    """Each `Exact` by which outer loops read a value of this one: its last, or all of them if the flag is set."""

    def __post_init__(self) -> None:
        self.axes = axes_of(self.length, self.guard) | {self}
        longest = bounds_of(self.length)
        last = [max(n - 1, 0) if isinstance(n, (int, np.integer)) else 0 for n in samples_of(self.length)]
        self.iteration = Exact(frozenset({self}), [0, min(1, int(last[1])), int(last[2])])
        self.iteration.direct, self.iteration.cannot_fail = (lambda: self.iteration_on_device), True
        self.iteration.bounds = Interval(0, max(longest.high - 1, 0)) if longest else None

    def carry(self, first: object, later: Sequence[Any]) -> Carried:
        """A value that starts as `first`, and later has the types of the samples `later`."""
        outer = frozenset(enclosing_axes())
        self.carried.append(Carried(Exact(outer | {self}, [samples_of(first)[0], *later[1:]]), first))
        return self.carried[-1]


@dataclass(frozen=True)
class EnclosingLoops(ScopeState):
    """What the host knows of the staged loops around a scope."""

    is_inherited = True
    exist: bool = False
    axis: Axis | None = None
    """The nearest one whose Python numbers stay exact."""
    guard: Value | bool = True
    """The iterations of `axis` on which this scope runs, as far as the host knows them."""
    is_static: bool = True
    """Whether the host knows all of that: no enclosing condition is traced."""
    floats_on_host: bool = True
    """False in a long loop, where the host would take too long over them."""
    began: int = -1
    """When the nearest one began."""
    iterations: int = 1
    """The most that they run in all."""

    @property
    def are_long(self) -> bool:
        """Whether unrolling them would be slow."""
        return self.iterations > MOST_UNROLLED

    @property
    def guard_data(self) -> Any:
        return None if self.guard is True else values.data_of(self.guard)


def enclosing_axes() -> list[Axis]:
    return [axis for scope in here.scope.lineage() if (axis := EnclosingLoops.of(scope).axis)]
