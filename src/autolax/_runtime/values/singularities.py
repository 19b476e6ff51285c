"""Singular gradients: values that are computed ahead of the branch that guards them, and may have no finite slope.

In `n = norm(x)` and then `x / n if n > 0 else x`, the eager derivative never goes through `n` when it is
zero. A compiled one does. So each float remembers how it was computed. If a step may have an infinite slope,
`_lower.unused` masks the float's cotangent once it is compared or a staged block can read it. In a function
that tests for NaN this is done for every float, since its data may hold some.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from autolax._lower import types
from autolax._lower.unused import maybe_unused
from autolax._runtime.core import transcription, width
from autolax._runtime.core.context import CallState, Scope, here
from autolax._runtime.core.nodes import ATOMS
from autolax._runtime.values import dtypes, values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.values import Analysis, Value

_ROOTS = frozenset("sqrt rsqrt cbrt hypot std norm vector_norm".split())
_POLES = _ROOTS | frozenset(
    """log log2 log10 log1p exp exp2 expm1 sinh cosh arccos arcsin arccosh arctanh arctan2 acos asin acosh atanh
    atan2 reciprocal inv solve cholesky""".split()
)
_QUOTIENTS = frozenset({"truediv", "divide", "true_divide"})
_POWERS = frozenset({"pow", "power"})
_MAY_BE_POLES = _POLES | _QUOTIENTS | _POWERS
_FINITE_SLOPE = frozenset(
    """add sub subtract neg negative sum mean getitem maximum minimum where reshape ravel flatten squeeze T transpose
    stack concatenate array asarray astype copy""".split()
)
"""Their slopes are always finite. They are left outside, where the optimiser can see a reduction in them."""
FINITENESS_TESTS = frozenset({"isfinite", "isnan", "isinf"})
_DEEPEST, _DEEPEST_BEFORE_A_POLE = 64, 16
_LARGE = 64


class Finiteness(CallState):
    is_tested = False
    """Whether the function tests for NaN or infinity, and so expects its data to hold some."""


@dataclass(eq=False, slots=True)
class Derivation(Analysis):
    """How `data` was computed, and in which trace."""

    scope: Scope
    data: Any
    has_pole: bool
    function: Callable[..., Any] | None = None
    """None if the cotangent is masked already, or the earlier steps are too many to keep."""
    args: Sequence[Any] = ()
    """Data, or the `Derivation` of an argument that has one."""
    name: str = ""
    depth: int = 0

    @property
    def is_suspect(self) -> bool:
        return self.function is not None and (self.has_pole or Finiteness.of(self.scope.root).is_tested)


def _has_a_derivative(data: object) -> bool:
    return isinstance(data, Tracer) and dtypes.python_type(data.dtype) is float


def _is_operand(x: object) -> bool:
    return type(x) is Value or _is_static(x)


def _is_static(x: object) -> bool:
    if type(x) is slice:
        return all(map(_is_static, (x.start, x.stop, x.step)))
    return type(x) in ATOMS or isinstance(x, (type, np.dtype, np.generic))


def _is_pole(name: str, args: Sequence[Any]) -> bool:
    if name not in _MAY_BE_POLES:
        return False
    is_traced = [values.is_abstract(values.held_in(arg)) for arg in args]
    if name in _POWERS and len(args) == 2:
        return any(is_traced) and not (values.is_number(args[1]) and args[1] % 1 == 0 <= args[1])
    return any(is_traced[1:]) if name in _QUOTIENTS else name in _POLES and any(is_traced)


def note(result: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any], name: str = "") -> None:
    """Record that `result` is `function(*args, **kwargs)`, for an operator or a function of `jax.numpy`."""
    name, scope = name or function.__name__, here.scope
    if name in FINITENESS_TESTS:
        tests_finiteness()
    if (
        type(result) is not Value
        or transcription.is_on()
        or not (_has_a_derivative(result.held) and values.is_abstract(result.held))
    ):
        return
    leaves, tree = jax.tree.flatten(tuple(args))
    if not all(map(_is_operand, leaves)):
        return
    if kwargs and any(isinstance(x, (Value, Tracer)) for x in jax.tree.leaves(kwargs)):
        return
    operands, has_pole, depth = [], _is_pole(name, args), 0
    for leaf in leaves:
        if (inner := _derivation_of(leaf)) is not None:
            has_pole, depth = has_pole or inner.has_pole, max(depth, inner.depth)
        operands.append(inner or _operand(leaf))

    def again(*leaves: Any) -> Any:
        return function(*jax.tree.unflatten(tree, leaves), **kwargs)

    Derivation(scope, result.held, has_pole, again, operands, name, depth + 1).attach(result)


def _operand(x: object) -> Any:
    if values.is_on_host(x):
        return dtypes.narrowed(values.transferable(x.data, width.jax_dtype(values.dtype_of(x))))
    return dtypes.narrowed(values.on_device(x))


def _current(x: Any) -> Derivation | None:
    """The derivation of `x`, unless it is from another scope or `x` is a view whose data has changed since."""
    derivation = Derivation.of(x)
    return derivation if derivation and derivation.scope is here.scope and derivation.data is x.held else None


def _derivation_of(arg: object) -> Derivation | None:
    if (derivation := _current(arg)) is None:
        return None
    is_too_deep = derivation.depth >= (_DEEPEST if derivation.has_pole else _DEEPEST_BEFORE_A_POLE)
    return Derivation(derivation.scope, derivation.data, derivation.has_pole) if is_too_deep else derivation


def tests_finiteness() -> None:
    Finiteness.current().is_tested = True


def mask_cotangent(value: Value) -> None:
    """From here on `value` may go unused, and a zero cotangent must not meet an infinite slope and give NaN."""
    derivation, scope = _current(value), here.scope
    if derivation is not None and derivation.is_suspect and scope.is_current_trace():
        with width.users():
            value.held = types.cast(_masked(derivation, {}), values.type_of(value.held))
        Derivation(scope, value.held, derivation.has_pole).attach(value)


def mask_if_carried(value: Value) -> None:
    """Mask the cotangent of a scalar such as `sqrt(x)` that leaves a block in a loop: it may never be used."""
    derivation = Derivation.of(value)
    is_root = derivation and derivation.name in _ROOTS | _POWERS
    if is_root and not value.shape and EnclosingLoops.current().exist:
        mask_cotangent(value)


def _data(arg: object) -> Any:
    return arg.data if type(arg) is Derivation else arg


def _masked(derivation: object, done: dict[Derivation, Any]) -> Any:
    if type(derivation) is not Derivation or derivation.function is None or not derivation.is_suspect:
        return _data(derivation)
    if derivation not in done and derivation.name in _FINITE_SLOPE:
        args = [_masked(arg, done) for arg in derivation.args]
        is_same = all(new is _data(old) for new, old in zip(args, derivation.args, strict=True))
        done[derivation] = derivation.data if is_same else derivation.function(*args)
    elif derivation not in done:
        steps = _Steps(derivation)
        done[derivation] = maybe_unused(derivation.data, steps.run, steps.inputs, steps.gated)
        steps.inputs = []  # The rule outlives the trace.
    return done[derivation]


class _Steps:
    """The suspect steps that lead to a value, as a function of the traced values that they start from."""

    def __init__(self, last: Derivation) -> None:
        self.inputs: list[Any] = []
        self.gated: list[bool] = []
        self._steps: list[tuple[Any, list[Any], int | None]] = []
        self._places: dict[int, _Place] = {}
        self._add(last)

    def _add(self, arg: Any, is_shared: bool = False) -> Any:
        is_step = type(arg) is Derivation and arg.is_suspect
        if not is_step and not isinstance(arg := _data(arg), Tracer):
            return arg
        if id(arg) not in self._places and is_step:
            shared = _shared_operand(arg)
            operands = [self._add(each, n == shared) for n, each in enumerate(arg.args)]
            self._places[id(arg)] = _Place(True, len(self._steps))
            self._steps.append((arg.function, operands, shared))
        elif id(arg) not in self._places:
            self._places[id(arg)] = _Place(False, len(self.inputs))
            self.inputs.append(arg)
            self.gated.append(_has_a_derivative(arg) and not is_shared)
        return self._places[id(arg)]

    def run(self, *inputs: Any) -> Any:
        results: list[Any] = []
        known = {True: results, False: list(inputs)}
        for function, operands, shared in self._steps:
            args = [known[x.is_step][x.position] if type(x) is _Place else x for x in operands]
            if shared is not None:  # That operand has no gate, so its slope has to be finite.
                args[1 - shared] = jnp.where(jnp.isfinite(args[1 - shared]), args[1 - shared], 0)
            results.append(function(*args))
        return results[-1]


class _Place(NamedTuple):
    is_step: bool
    position: int


def _shared_operand(step: Derivation) -> int | None:
    """Which operand is the matrix in a product with a vector. Under `vmap` a gate would copy it for each lane."""
    sizes = [getattr(_data(arg), "size", 1) for arg in step.args]
    if len(sizes) != 2 or not all(type(size) is int for size in (*sizes, step.data.size)):
        return None
    larger = int(sizes[1] > sizes[0])
    is_matrix = max(sizes) > max(_LARGE, step.data.size, min(sizes))
    return larger if is_matrix and min(sizes) > 1 else None


@jax.custom_jvp
def whole_power(base: jax.Array, exponent: jax.Array) -> jax.Array:
    """`base ** k` for a traced int `k >= 0`. JAX's own second derivative is NaN at zero, unlike that of `x ** 1`."""
    return base**exponent


whole_power.defjvps(lambda slope, _, base, k: slope * k * whole_power(base, jnp.maximum(k - 1, 0)), None)
