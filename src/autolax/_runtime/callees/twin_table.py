"""Which JAX function stands in for which function of NumPy, SciPy, `math` and `cmath`."""

from __future__ import annotations

import cmath
import functools
import importlib
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._runtime.state import values

_NAMESPACES = {
    "numpy": "jax.numpy",
    "numpy.linalg": "jax.numpy.linalg",
    "numpy.fft": "jax.numpy.fft",
    "scipy.special": "jax.scipy.special",
    "scipy.linalg": "jax.scipy.linalg",
}
OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add, np.subtract: operator.sub, np.multiply: operator.mul, np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv, np.remainder: operator.mod, np.power: operator.pow, np.less: operator.lt,
    np.less_equal: operator.le, np.greater: operator.gt, np.greater_equal: operator.ge, np.equal: operator.eq,
    np.not_equal: operator.ne, np.matmul: operator.matmul,
}  # fmt: skip


def _rounding(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x).astype(int)


_MATH: dict[str, Callable[..., Any]] = {
    "floor": _rounding(jnp.floor),
    "ceil": _rounding(jnp.ceil),
    "trunc": _rounding(jnp.trunc),
    "log": lambda x, base=None: jnp.log(x) if base is None else jnp.log(x) / jnp.log(base),
    "pow": lambda x, y: jnp.power(x * 1.0, y),
}


@functools.cache
def _table(loaded: tuple[str, ...]) -> dict[int, tuple[Any, values.Kind]]:
    table = {}
    for source in loaded:
        module, target = sys.modules[source], importlib.import_module(_NAMESPACES[source])
        for name, function in vars(module).items():
            if callable(function) and not name.startswith("_") and name in vars(target):
                table[id(function)] = getattr(target, name), values.Kind.NUMPY
    for module in (math, cmath):
        for name, function in vars(module).items():
            table[id(function)] = _MATH.get(name) or getattr(jnp, name, None), values.Kind.PYTHON
    return table


def twin_of(function: Any) -> tuple[Any, values.Kind]:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return getattr(twin_of(owner)[0], function.__name__, None), values.Kind.NUMPY
    return _table(tuple(name for name in _NAMESPACES if name in sys.modules)).get(
        id(function), (None, values.Kind.NUMPY)
    )


def name_of(function: Any) -> str:
    return f"{getattr(function, '__module__', None) or 'numpy'}.{getattr(function, '__name__', function)}"


def _asarray(function: Any, array: Any = None, *args: Any, **kwargs: Any) -> Any:
    if (
        type(array) is values.Value
        and array.kind is values.Kind.NUMPY
        and array.shape
        and not args
        and not kwargs
    ):
        return array
    return NotImplemented


SPECIAL: dict[int, Callable[..., Any]] = {id(np.asarray): _asarray}
"""Functions that need more than a twin. Each gets the original first, and may return NotImplemented."""
