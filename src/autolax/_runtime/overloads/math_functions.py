"""`math` and `cmath` on traced numbers."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy import special
from jax.typing import ArrayLike

from autolax._runtime.values import dtypes, evaluation

Overload = Callable[..., Any]


def exact_at_powers(log: jax.Array, x: jax.Array, base: ArrayLike) -> jax.Array:
    """`log`, made exact where `x` is a power of `base`. JAX's `log10(1000)` may fall short of 3, and floor to 2."""
    if jnp.iscomplexobj(log):
        return log
    whole = jnp.round(log)
    is_power = jnp.isfinite(log) & (base**whole == x)
    return log + lax.stop_gradient(jnp.where(is_power, whole - log, 0))


def _log(x: jax.Array, base: Any = None) -> jax.Array:
    return jnp.log(x) if base is None else exact_at_powers(jnp.log(x) / jnp.log(base), x, base)


def _isclose(a: jax.Array, b: jax.Array, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> jax.Array:
    tolerance = jnp.maximum(rel_tol * jnp.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | (jnp.isfinite(a) & jnp.isfinite(b) & (abs(a - b) <= tolerance))


def _remainder(x: Any, y: Any) -> Any:
    # `fmod` is exact, and by twice the divisor it keeps the parity that breaks ties.
    rest = jnp.fmod(x, 2 * y)
    return jnp.where(jnp.isinf(y), x, rest - y * jnp.round(rest / y))


def _fold(overload: Overload, start: Any) -> Overload:
    return lambda *args: functools.reduce(overload, args, start)


def rounded(x: jax.Array, decimals: int = 0) -> Any:
    if 0 < decimals <= 10 and x.dtype in (np.float32, np.float64):
        return evaluation.quotient(jnp.round(x * 10.0**decimals), 10.0**decimals)  # 20 * 0.01 is not 0.2.
    if decimals >= 0 or not jnp.issubdtype(x.dtype, jnp.integer):
        return jnp.round(x, decimals)
    unit = 10**-decimals
    whole, rest = divmod(x, unit)
    return (whole + (2 * rest + whole % 2 > unit)) * unit


def _isqrt(n: Any) -> Any:
    root = jnp.sqrt(n).astype(int)
    root -= root > n // jnp.maximum(root, 1)
    return root + (root + 1 <= n // (root + 1))


def _perm(n: Any, k: Any = None) -> Any:
    # More than 20 factors overflow any width.
    steps = jnp.arange(20)
    return jnp.prod(jnp.where(steps < (n if k is None else k), n - steps, 1))


def _comb(n: Any, k: Any) -> Any:
    def step(i: Any, total: Any) -> Any:
        # Dividing first keeps every intermediate below the result.
        common = jnp.gcd(total, i)
        return total // common * ((n - fewer + i) // (i // common))

    fewer = jnp.minimum(k, n - k)
    return lax.fori_loop(1, jnp.minimum(fewer, 64) + 1, step, (k <= n).astype(int))


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    """`pow` of three ints, by repeated squaring. Each product is made by repeated doubling, so none overflows."""
    size = jnp.abs(modulus)

    def repeat(combine: Overload, start: Any, x: Any, times: Any) -> Any:
        def step(state: Any) -> Any:
            total, x, times = state
            return jnp.where(times & 1, combine(total, x), total), combine(x, x), times >> 1

        state = tuple(jnp.asarray(n, int) for n in (start, x, times))
        return lax.while_loop(lambda state: state[2] > 0, step, state)[0]

    def add(a: Any, b: Any) -> Any:
        return jnp.where(a >= size - b, a - (size - b), a + b)

    def multiply(a: Any, b: Any) -> Any:
        return a * b % size if type(modulus) is int and abs(modulus) < 2**15 else repeat(add, 0, a, b)

    return repeat(multiply, 1 % size, base % size, exponent) % modulus


def _on(to: type | None, overload: Overload) -> Overload:
    """`overload`, with its arguments checked and converted to `to` as the `math` module does."""
    accepted = {int: (bool, int), complex: (bool, int, float, complex)}.get(to or float, (bool, int, float))

    def scalar(x: ArrayLike) -> jax.Array:
        x = jnp.asarray(to(x) if to and type(x) is int else x)
        if x.shape or dtypes.python_type(x.dtype) not in accepted:
            raise TypeError(f"expected a number, got {jax.typeof(x)}")
        return dtypes.as_python(x, to) if to else x

    return lambda *args, **kwargs: overload(*(x if x is None else scalar(x) for x in args), **kwargs)


_SHARED = "sqrt exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite"
_REAL = "atan2 cbrt copysign degrees radians exp2 expm1 log1p fabs fmod frexp modf nextafter pow"
_ON_BOTH: dict[str, Overload] = {name: getattr(jnp, name) for name in _SHARED.split()} | {
    "log": _log, "log10": lambda x: _log(x, 10.0), "isclose": _isclose,
}  # fmt: skip
_ON_FLOATS: dict[str, Overload] = {
    **_ON_BOTH, **{name: getattr(jnp, name) for name in _REAL.split()},
    "erf": special.erf, "erfc": special.erfc, "gamma": special.gamma, "lgamma": special.gammaln,
    "log2": lambda x: _log(x, 2.0), "hypot": _fold(jnp.hypot, 0.0), "remainder": _remainder,
    "fma": lambda x, y, z: x * y + z, "ulp": lambda x: jnp.spacing(abs(x)),
}  # fmt: skip
_ON_INTEGERS: dict[str, Overload] = {
    "gcd": _fold(jnp.gcd, 0), "lcm": _fold(jnp.lcm, 1),
    "isqrt": _isqrt, "factorial": _perm, "perm": _perm, "comb": _comb,
}  # fmt: skip
_ON_EITHER: dict[str, Overload] = {
    "floor": lambda x: jnp.floor(x).astype(int), "ceil": lambda x: jnp.ceil(x).astype(int),
    "trunc": lambda x: x.astype(int), "ldexp": jnp.ldexp,
}  # fmt: skip
_ON_COMPLEX: dict[str, Overload] = _ON_BOTH | {"phase": jnp.angle, "polar": lambda z: (abs(z), jnp.angle(z))}

TABLE: dict[Any, Overload] = {
    getattr(module, name): _on(to, overload)
    for module, to, overloads in (
        (math, float, _ON_FLOATS), (math, int, _ON_INTEGERS), (math, None, _ON_EITHER), (cmath, complex, _ON_COMPLEX),
    )
    for name, overload in overloads.items()
    if hasattr(module, name)
} | {
    math.fsum: lambda items: jnp.sum(jnp.asarray(items, float)),
    math.dist: lambda p, q: jnp.linalg.norm(jnp.diff(jnp.asarray([p, q], float), axis=0)),
    cmath.rect: _on(float, lambda r, phi: lax.complex(r * jnp.cos(phi), r * jnp.sin(phi))),
}  # fmt: skip


def _log_perm(n: Any, k: Any = None) -> jax.Array:
    steps = jnp.arange(64)
    return jnp.sum(jnp.log(jnp.where(steps < (n if k is None else k), n - steps, 1)))


def _log_comb(n: Any, k: Any) -> Any:
    fewer = jnp.minimum(k, n - k)
    return _log_perm(n, fewer) - _log_perm(fewer)


LOGARITHMS: dict[Any, Overload] = {math.factorial: _log_perm, math.perm: _log_perm, math.comb: _log_comb}
"""The logarithm of each result, which tells whether it has wrapped round, as it may for arguments as small as 13."""
