"""Values that are computed ahead of the branch that guards them, and may have no finite slope.

In `n = norm(x)` and then `x / n if n > 0 else x`, the eager derivative never goes through `n` when it is
zero. A compiled one does, with a cotangent of zero, and zero times that slope is NaN. So once such a value
is tested or a staged block can read it, it is computed again, from arguments that have no derivative where
the slope is lost. XLA folds the two computations into one.

That is done for any root or norm, where it is zero. For a quotient, a logarithm and what is computed from
them it is done where they are not finite, and only if the program has tested that or the operand.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from autolax._lower import types
from autolax._runtime.state import structure, values
from autolax._runtime.state.context import Scope, here

_ROOTS = {"sqrt", "cbrt", "hypot", "std", "norm", "vector_norm"}
_POLES = _ROOTS | set("log log2 log10 log1p arccos arcsin arccosh arctanh reciprocal pow power".split())
_QUOTIENTS = {"truediv", "divide", "true_divide"}
_MOST_STEPS = 16


class Cusp(NamedTuple):
    """How a value was computed, and in which trace."""

    scope: Scope
    function: Callable[..., Any]
    args: tuple[Any, ...]
    """Data, or the `Cusp` of an argument that has one."""
    operands: tuple[Any, ...]
    """Those that can make it, or a step before it, not finite."""
    steps: int
    root: Any
    """The value, if it is a scalar root."""
    has_root: bool


def _has_a_derivative(data: Any) -> bool:
    return values.is_abstract(data) and bool(jnp.issubdtype(data.dtype, jnp.floating))


def note(result: Any, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """`result` is `function(*args, **kwargs)`, for an operator or a function of `jax.numpy`."""
    name, boxes = function.__name__, [arg for arg in args if type(arg) is values.Value]
    for box in boxes if name in ("abs", "absolute") else ():
        _mark(box.held)
    for box in boxes if name in ("isfinite", "isnan", "isinf") else ():
        level(box, is_guarded=True)
    inner = [box.cusp for box in boxes if box.cusp is not None and box.cusp.scope is here.scope]
    risky = args[1:] if name in _QUOTIENTS else args[:1] if name in _POLES else ()
    operands = [arg.held for arg in risky if type(arg) is values.Value and values.is_abstract(arg.held)]
    if not (inner or operands) or type(result) is not values.Value or not _has_a_derivative(result.held):
        return
    steps = 1 + sum(cusp.steps for cusp in inner)
    if not all(type(arg) is values.Value or type(arg) in structure.ATOMS for arg in args):
        return
    if steps > _MOST_STEPS:
        inner, steps = [], 1
    data = [
        arg.cusp if any(getattr(arg, "cusp", None) is c for c in inner) else values.on_device(arg)
        for arg in args
    ]
    is_root = name in _ROOTS or (name == "pow" and type(args[1]) is float and 0 < args[1] < 1)
    is_root &= not result.shape
    result.cusp = Cusp(
        here.scope,
        functools.partial(function, **kwargs),
        tuple(data),
        (*operands, *(operand for cusp in inner for operand in cusp.operands)),
        steps,
        result.held if is_root else None,
        is_root or any(cusp.has_root for cusp in inner),
    )


def _mark(data: Any) -> None:
    if values.is_abstract(data) and here.scope.is_current_trace():
        here.scope.computed["tested", id(data)] = data


def tested(value: values.Value) -> None:
    _mark(value.held)
    level(value)


def level(value: values.Value, *, is_guarded: bool = False) -> None:
    """Give `value` a slope of zero where it has none."""
    cusp, scope = value.cusp, here.scope
    if cusp is None or cusp.scope is not scope or not scope.is_current_trace():
        return
    is_guarded |= any(("tested", id(x)) in scope.computed for x in cusp.operands)
    if is_guarded or cusp.has_root:
        again = _computed(cusp, [~jnp.isfinite(value.held).any()] if is_guarded else [])
        value.held, value.cusp = types.cast(again, values.type_of(value.held)), None


def leaves_a_trip(value: values.Value) -> None:
    """Level a root that a trip hands on, since it may be overwritten or dropped without ever being used."""
    if here.scope.visits is not None and value.cusp is not None and value.cusp.root is not None:
        level(value)


def _computed(arg: Any, lost: list[Any]) -> Any:
    """`arg`, with no derivative where one of the flags in `lost` is true."""
    if type(arg) is Cusp:
        lost = lost if arg.root is None else [*lost, arg.root == 0]
        return arg.function(*(_computed(each, lost) for each in arg.args))
    if not lost or not _has_a_derivative(arg):
        return arg
    return jnp.where(functools.reduce(operator.or_, lost), jax.lax.stop_gradient(arg), arg)


@jax.custom_jvp
def whole_power(base: Any, exponent: Any) -> Any:
    """For a traced int that is not negative. At zero JAX's second derivative is NaN, unlike that of `x ** 1`."""
    return base**exponent


whole_power.defjvps(lambda slope, _, base, k: slope * k * whole_power(base, jnp.maximum(k - 1, 0)), None)
