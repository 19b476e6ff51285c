"""NumPy's floating-point errors, for a caller who has asked for them with `np.errstate` or a warnings filter.

XLA does not tell which of the processor's status flags an operation set, so they are worked out from its result.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._runtime.core import dispatch, walk
from autolax._runtime.heap import guards
from autolax._runtime.staging import branches
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind, Value

_NAMES = {"divide": "divide by zero", "over": "overflow", "under": "underflow", "invalid": "invalid value"}
_LOGARITHMS = frozenset({np.log, np.log2, np.log10, np.log1p, np.arctanh})
_QUOTIENTS = frozenset({np.divide, np.floor_divide, np.remainder, np.fmod})
_SCALING = frozenset({np.multiply, np.divide, np.power, np.square, np.exp, np.exp2})
_WRAPPING = frozenset({np.add, np.subtract, np.multiply})


def wanted() -> dict[str, str]:
    """The errors that have to be looked for, each with its mode in `np.errstate`."""
    is_heard = any(
        action != "ignore" and issubclass(RuntimeWarning, of) for action, _, of, *_ in warnings.filters
    )
    return {
        name: mode for name, mode in np.geterr().items() if mode == "raise" or (is_heard and mode == "warn")
    }


def check(
    function: Any, args: Sequence[Any], result: Any, where: Any = True, *, is_operator: bool = False
) -> None:
    """Raise or warn as `function(*args)` does, now that it has given `result`. Only the elements `where` count."""
    if type(result) is not Value or result.kind is not Kind.NUMPY:
        return
    guards.depend_on(wanted)
    if result.is_host or not (modes := wanted()):
        return
    operands = (values.boxed(x) for x in walk.leaves(list(args), (list, tuple)))
    given = [values.on_device(x) for x in operands if values.is_numeric(x)]
    is_scalar = is_operator and not result.shape
    if result.dtype.kind in "fc":
        found = _of_floats(function, given, result.data)
    else:
        found = _of_integers(function, given, result.data, is_scalar)
    for name in filter(found.__contains__, modes):
        flag = truth(Value(jnp.any(found[name] & where), Kind.PYTHON, result.origins))
        message = (
            f"{_NAMES[name]} encountered in {'scalar ' * is_scalar}{getattr(function, '__name__', 'a call')}"
        )
        if modes[name] == "raise":
            raise_if(flag, FloatingPointError(message))
        else:
            warn = functools.partial(dispatch.call(warnings.warn), message, RuntimeWarning)
            branches.either_way(flag, warn, lambda: None, [])


def _of_floats(function: Any, given: Sequence[Any], out: Any) -> dict[str, Any]:
    is_elementwise = isinstance(function, np.ufunc) and not function.signature

    def every(test: Any) -> Any:
        tests = (test(x) if is_elementwise else jnp.all(test(x)) for x in given)
        return functools.reduce(operator.and_, tests, True)

    is_infinite, is_nonzero = jnp.isinf(out) & every(jnp.isfinite), every(lambda x: jnp.not_equal(x, 0))
    is_pole = True if function in _LOGARITHMS else jnp.logical_not(is_nonzero) & is_elementwise
    found = {
        "divide": is_infinite & is_pole,
        "over": is_infinite & jnp.logical_not(is_pole),
        "invalid": jnp.isnan(out) & every(lambda x: ~jnp.isnan(x)),
    }
    if function in _SCALING:
        tiny = jnp.finfo(out.dtype).tiny  # type: ignore[no-untyped-call]
        found["under"] = (abs(out) < tiny) & is_nonzero & every(jnp.isfinite)
    return found


def _of_integers(function: Any, given: Sequence[Any], out: Any, is_scalar: bool) -> dict[str, Any]:
    if function in _QUOTIENTS:
        return {"divide": jnp.equal(given[1], 0)}
    if not is_scalar or function not in _WRAPPING or out.dtype == bool:  # Arrays wrap round in silence.
        return {}
    unwrapped = getattr(jnp, function.__name__)(*(jnp.asarray(x, float) for x in given))
    return {"over": abs(unwrapped - out) > 2.0 ** (8 * out.dtype.itemsize - 1)}
