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

from autolax._analysis import intervals
from autolax._runtime.ops import conversions
from autolax._runtime.values import bounds, dtypes, evaluation, values
from autolax._runtime.values.values import Kind

Overload = Callable[..., Any]


def exact_at_powers(log: jax.Array, x: jax.Array, base: ArrayLike) -> jax.Array:
    """`log`, made exact where `x` is a power of `base`. JAX's `log10(1000)` may fall short of 3, and floor to 2."""
    if jnp.iscomplexobj(log):
        return log
    whole = jnp.round(log)
    is_power = jnp.isfinite(log) & (base**whole == x)
    return log + lax.stop_gradient(jnp.where(is_power, whole - log, 0))


def exp2(x: jax.Array) -> jax.Array:
    """JAX's own may miss a power of two by a little."""
    return 2.0**x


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


def _lgamma(x: Any) -> Any:
    """XLA's misses the two zeros by a rounding error. The derivative there is kept."""
    result = special.gammaln(x)
    return result - jax.lax.stop_gradient(jnp.where((x == 1) | (x == 2), result, 0))


def _gamma(x: jax.Array) -> jax.Array:
    """JAX goes through a logarithm, and so misses the factorials by a little."""
    factorials = jnp.array([float(math.factorial(n)) for n in range(171)])
    is_whole = (x >= 1) & (x <= len(factorials)) & (x % 1 == 0)
    return jnp.where(is_whole, factorials[x.astype(int) - 1], special.gamma(x))


def _fsum(items: Any) -> jax.Array:
    """A sum that carries its rounding errors, and the rounding errors of those."""

    def two_sum(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
        total = a + b
        return total, jnp.where(abs(a) >= abs(b), (a - total) + b, (b - total) + a)

    def step(state: Any, x: jax.Array) -> Any:
        total, error = two_sum(state[0], x)
        carried, error = two_sum(state[1], error)
        return (total, carried, state[2] + error), None

    items = jnp.asarray(items, float).reshape(len(items))
    (total, carried, rest), _ = lax.scan(step, (jnp.zeros(()),) * 3, items)
    nearly, error = two_sum(total, carried)
    return jnp.where(jnp.isfinite(total), nearly + (error + rest), total)


ROUNDINGS: dict[Any, Overload] = {math.floor: jnp.floor, math.ceil: jnp.ceil, math.trunc: jnp.trunc}


def to_int(function: Any, x: Any) -> Any:
    """`function(x)`, for `round` or one of the `ROUNDINGS`."""
    if values.number_type(x) in (int, bool):
        return conversions.int_(x)
    x = conversions.float_(x)
    whole = evaluation.compute(function, ROUNDINGS.get(function, jnp.round), [x], Kind.PYTHON)
    if values.is_on_device(whole) and (known := bounds.of_real(x)):
        whole.eager.bounds = intervals.hull(map(function, known))
    return conversions.int_(whole)


def rounded_int(x: Any, decimals: int) -> Any:
    if decimals >= 0:
        return x
    whole, rest = divmod(x, unit := 10**-decimals)
    return (whole + (rest + whole % 2 > unit // 2)) * unit


def rounded_array(x: Any, decimals: int = 0) -> Any:
    """`np.round`, which rounds the product with a power of ten as that comes out."""
    if jnp.issubdtype(dtype := jnp.result_type(x), jnp.integer):
        return rounded_int(jnp.asarray(x), decimals)
    if decimals > 0 and dtype in (np.float32, np.float64):
        return evaluation.quotient(jnp.round(x * 10.0**decimals), 10.0**decimals)  # 20 * 0.01 is not 0.2.
    return jnp.round(x, decimals)


def rounded_float(x: jax.Array, decimals: int) -> jax.Array:
    """`round` of a Python float, which goes by its exact value: 2.675 is a little less than that, and gives 2.67."""
    size, scale = abs(x), 10.0 ** min(abs(decimals), 308)
    if decimals < 0:
        rest, is_odd = jnp.fmod(size, scale), jnp.fmod(size, 2 * scale) >= scale
        goes_up = (2 * rest > scale) | ((2 * rest == scale) & is_odd)
        result = size + jnp.where(goes_up, scale - rest, -rest)
        return jnp.where(jnp.isinf(x), x, jnp.copysign(lax.stop_gradient(result), x))
    # Dekker's product: the halves of two floats multiply with no rounding.
    a, b = (lax.reduce_precision(factor, 11, 25) for factor in (size, scale))
    whole = jnp.floor(size * scale)
    excess = lax.optimization_barrier(a * b - whole) - 0.5 + a * (scale - b) + (size - a) * b
    excess += (size - a) * (scale - b)
    whole += (excess > 0) | ((excess == 0) & (whole % 2 == 1))
    return jnp.where(whole < 2**53, jnp.copysign(evaluation.quotient(whole, scale), x), x)


def _isqrt(n: Any) -> Any:
    root = jnp.sqrt(n).astype(int)
    root -= root > n // jnp.maximum(root, 1)
    return root + (root + 1 <= n // (root + 1))


def _product(*factors: Any) -> jax.Array:
    """The product of natural numbers. It is -1 if it overflows, or if one of them has."""
    exact, roughly = math.prod(factors), math.prod(1.0 * factor for factor in factors)
    return jnp.where((roughly >= 0) & (abs(roughly - exact) < 2.0**62), exact, -1)


def _perm(n: Any, k: Any = None) -> Any:
    k = n if k is None else k
    # More than 20 factors overflow.
    return _product(*(jnp.where(i < k, n - i, 1) for i in range(21))) * (k <= n)


def _gcd(a: Any, b: Any) -> Any:
    # The size of the least int64 is not one.
    return jnp.gcd(*(jnp.abs(x).astype(np.uint64) for x in (a, b))).astype(int)


def _lcm(a: Any, b: Any) -> Any:
    return _product(a // jnp.maximum(_gcd(a, b), 1), jnp.where(a < 0, b != 0, abs(b)))


def _comb(n: Any, k: Any) -> Any:
    def step(i: Any, total: Any) -> Any:
        # Dividing first keeps every intermediate below the result.
        common = jnp.gcd(total, i)
        return _product(total // common, (n - fewer + i) // (i // common))

    fewer = jnp.minimum(k, n - k)
    return lax.fori_loop(1, jnp.minimum(fewer, 64) + 1, step, (k <= n).astype(int))


_LARGEST_SQUARED = math.isqrt(2**63)


def modular_power(base: Any, exponent: Any, modulus: Any) -> Any:
    """`pow` of three ints, by repeated squaring. A product that might overflow is made by repeated doubling."""

    def repeat(combine: Overload, start: Any, x: Any, times: Any) -> Any:
        def step(state: Any) -> Any:
            total, x, times = state
            return jnp.where(times & 1, combine(total, x), total), combine(x, x), times >> 1

        state = tuple(jnp.asarray(n, int) for n in (start, x, times))
        return lax.while_loop(lambda state: state[2] > 0, step, state)[0]

    def add(a: Any, b: Any) -> Any:
        return jnp.where(a >= size - b, a - (size - b), a + b)

    def multiply(a: Any, b: Any) -> Any:
        if is_small is True:
            return a * b % size
        return jnp.where(is_small, a * b % size, repeat(add, 0, a, jnp.where(is_small, 0, b)))

    size = abs(modulus)
    is_small = size <= _LARGEST_SQUARED
    return repeat(multiply, 1 % size, base % size, exponent) % modulus


def _on(to: type, overload: Overload) -> Overload:
    """`overload`, with its arguments checked and converted to `to` as the `math` module does."""
    accepted = {int: (bool, int), complex: (bool, int, float, complex)}.get(to, (bool, int, float))

    def scalar(x: ArrayLike) -> Any:
        x = jnp.asarray(to(x) if type(x) is int else x)
        if x.shape or dtypes.python_type(x.dtype) not in accepted:
            raise TypeError(f"expected a number, got {jax.typeof(x)}")
        return dtypes.as_python(x, to)

    return lambda *args, **kwargs: overload(*map(scalar, args), **kwargs)


_SHARED = "sqrt exp sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite"
_REAL = "atan2 cbrt copysign degrees radians expm1 log1p fabs fmod frexp modf nextafter pow"
_ON_BOTH: dict[str, Overload] = {name: getattr(jnp, name) for name in _SHARED.split()} | {
    "log": _log, "log10": lambda x: exact_at_powers(jnp.log10(x), x, 10.0), "isclose": _isclose,
}  # fmt: skip
_ON_FLOATS: dict[str, Overload] = {
    **_ON_BOTH, **{name: getattr(jnp, name) for name in _REAL.split()},
    "exp2": exp2, "erf": special.erf, "erfc": special.erfc, "gamma": _gamma, "lgamma": _lgamma,
    "log2": lambda x: exact_at_powers(jnp.log2(x), x, 2.0),
    "hypot": _fold(jnp.hypot, 0.0), "remainder": _remainder,
    "fma": lambda x, y, z: x * y + z, "ulp": lambda x: jnp.spacing(abs(x)),
}  # fmt: skip
_ON_INTEGERS: dict[str, Overload] = {
    "gcd": _fold(_gcd, 0), "lcm": _fold(_lcm, 1),
    "isqrt": _isqrt, "factorial": _perm, "perm": _perm, "comb": _comb,
}  # fmt: skip
_ON_COMPLEX: dict[str, Overload] = _ON_BOTH | {"phase": jnp.angle, "polar": lambda z: (abs(z), jnp.angle(z))}

TABLE: dict[Any, Overload] = {
    getattr(module, name): _on(to, overload)
    for module, to, overloads in (
        (math, float, _ON_FLOATS), (math, int, _ON_INTEGERS), (cmath, complex, _ON_COMPLEX),
    )
    for name, overload in overloads.items()
    if hasattr(module, name)
} | ROUNDINGS | {
    math.fsum: _fsum,
    math.ldexp: lambda x, i: jnp.ldexp(jnp.asarray(x, float), jnp.clip(i, -5000, 5000)),
    math.dist: lambda p, q: jnp.linalg.norm(jnp.diff(jnp.asarray([p, q], float), axis=0)),
    cmath.rect: _on(float, lambda r, phi: lax.complex(r * jnp.cos(phi), r * jnp.sin(phi))),
}  # fmt: skip

OF_INTS: dict[Any, Callable[..., int]] = {
    math.isqrt: math.isqrt,
    math.gcd: lambda *most: max(most),
    math.lcm: lambda *most: math.prod(most),
    math.factorial: lambda n: math.factorial(min(n, 21)),
    math.perm: lambda n, k=21: math.perm(n, min(n, k, 21)),
    math.comb: lambda n, k: math.comb(n, min(n // 2, k, 34)),
}
"""The most that each gives for arguments up to these sizes. Its overload gives a negative number on overflow."""
