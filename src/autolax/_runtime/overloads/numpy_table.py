"""Which JAX function stands in for which function of NumPy and SciPy.

A name is listed only once a test has compared the two: that JAX has a function of the same name is not
enough. An overload gets the call as `by_name` spells it, with lists as arrays, if `numpy_forms` lists its keywords.
"""

from __future__ import annotations

import collections
import functools
import importlib
import inspect
import math
import sys
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.stats
import numpy as np
from jax.typing import ArrayLike

from autolax._runtime.ops import subscripts, ufuncs
from autolax._runtime.overloads import math_functions, numpy_forms
from autolax._runtime.overloads.math_functions import Overload
from autolax._runtime.values import evaluation, promotion, values
from autolax._runtime.values.values import Kind

Keywords = dict[str, Any]

UFUNCS = """absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh bitwise_and bitwise_count bitwise_or
    bitwise_xor cbrt ceil conjugate copysign cos cosh deg2rad degrees divide divmod equal exp exp2 expm1 fabs
    float_power floor floor_divide fmax fmin fmod frexp gcd greater greater_equal heaviside hypot invert isfinite
    isinf isnan lcm ldexp left_shift less less_equal log log10 log1p log2 logaddexp logaddexp2 logical_and
    logical_not logical_or logical_xor matmul matvec maximum minimum modf multiply negative nextafter not_equal
    positive power rad2deg radians reciprocal remainder right_shift rint sign signbit sin sinh spacing sqrt square
    subtract tan tanh trunc vecdot vecmat"""
_NUMPY = """all allclose amax amin angle any append argmax argmin argpartition argsort around array array_equal
    array_equiv array_split asanyarray asarray ascontiguousarray astype atleast_1d atleast_2d atleast_3d average
    bincount block broadcast_to choose clip column_stack compress concatenate convolve copy
    corrcoef correlate count_nonzero cov cross cumprod cumsum cumulative_prod cumulative_sum delete diag diagflat
    diagonal diff digitize dot dsplit dstack ediff1d einsum expand_dims flip fliplr flipud full full_like geomspace
    gradient histogram histogram_bin_edges hsplit hstack i0 imag inner insert interp isclose iscomplex
    isin isneginf isposinf isreal ix_ kron lexsort linspace logspace matrix_transpose max mean median meshgrid min
    moveaxis nan_to_num nanargmax nanargmin nancumprod nancumsum nanmax nanmean nanmedian nanmin nanpercentile
    nanprod nanquantile nanstd nansum nanvar outer packbits pad partition percentile polyadd polyder polyfit
    polyint polysub polyval prod ptp quantile ravel ravel_multi_index real repeat reshape resize roll rollaxis rot90
    round searchsorted select sinc sort sort_complex split squeeze stack std sum swapaxes take take_along_axis
    tensordot tile trace transpose trapezoid tril triu unpackbits unravel_index unstack unwrap vander var vdot
    vsplit vstack where"""
_FFT = """fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift
    fftfreq rfftfreq"""
NAMESPACES = {
    "numpy": ("jax.numpy", f"{UFUNCS} {_NUMPY}"),
    "numpy.fft": ("jax.numpy.fft", _FFT),
    "numpy.linalg": ("jax.numpy.linalg", """cholesky cond cross det diagonal eig eigh eigvals eigvalsh inv lstsq
        matmul matrix_norm matrix_power matrix_rank matrix_transpose multi_dot norm outer pinv qr slogdet solve svd
        svdvals tensordot tensorinv tensorsolve trace vecdot vector_norm"""),
    "numpy.lib.stride_tricks": ("jax.numpy", "sliding_window_view"),
    "numpy.polynomial.polynomial": ("jax.numpy", "polyval"),
    "statistics": ("jax.numpy", "fmean mean pstdev pvariance stdev variance"),
    "scipy.integrate": ("jax.numpy", "trapezoid"),
    "scipy.fft": ("jax.numpy.fft", _FFT),
    "scipy.linalg": ("jax.scipy.linalg", """block_diag cho_factor cho_solve cholesky det eigh eigvalsh expm inv lu
        lu_factor lu_solve norm pinv polar qr solve solve_triangular svd toeplitz"""),
    "scipy.special": ("jax.scipy.special", """beta betainc betaln digamma entr erf erfc erfinv expit factorial
        gamma gammainc gammaincc gammaln i0 i0e i1 i1e kl_div log_expit log_ndtr log_softmax logit logsumexp
        multigammaln ndtr ndtri polygamma rel_entr softmax xlog1py xlogy"""),
    "scipy.stats:norm": ("jax.scipy.stats.norm", "cdf isf logcdf logpdf logsf pdf ppf sf"),
}  # fmt: skip
"""For each module, the one that has its overloads and their names. Only what the user has imported is looked at."""

_STATIC = frozenset(
    """axes axis axis1 axis2 constant_values destination dims end_values indices_or_sections keepdims kth
    pad_width range repeats reps s shape new_shape shift source stat_length window_shape""".split()
)
"""Parameters where a list is not an array."""
_SEVERAL = frozenset("arrays tup choices choicelist condlist keys multi_index c_and_lower lu_and_piv".split())
_HINTS = frozenset("kind stable casting optimize check_finite overwrite_a overwrite_b workers".split())
"""Parameters that change how NumPy works, and not what it gives."""


def _array(a: Any, dtype: Any = None, *, ndmin: int = 0, order: Any = None, copy: Any = None) -> jax.Array:
    if dtype is not None and np.dtype(dtype).kind in "iu" and dtype != np.uint64 and _is_inexact(a):
        a = jnp.asarray(a).astype(int)  # A float that is out of range wraps round, where XLA would clamp it.
    return jnp.array(a, dtype, ndmin=ndmin)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Any:
    bounds = {"min": a_min, "max": a_max} | bounds
    a = a if hasattr(a, "dtype") else np.asarray(a)
    if jnp.issubdtype(dtype := a.dtype, jnp.integer):
        # NumPy ignores an int that no element can go beyond.
        low, high = bounds["min"], bounds["max"]
        bounds["min"] = None if type(low) is int and low < np.iinfo(dtype).min else low
        bounds["max"] = None if type(high) is int and high > np.iinfo(dtype).max else high
    return jnp.clip(a, **bounds)


def _delete(a: Any, obj: Any, axis: int | None = None) -> Any:
    is_one_traced = isinstance(obj, jax.Array) and not obj.shape
    return jnp.delete(a, obj[None] if is_one_traced else obj, axis, assume_unique_indices=is_one_traced)


def _take(a: Any, indices: Any, axis: int | None = None, **mode: Any) -> Any:
    return jnp.take(a, promotion.widened(jnp.asarray(indices)), axis, **mode)


def _histogram(a: Any, bins: Any = 10, range: Any = None, **options: Any) -> Any:
    if not np.ndim(bins):
        # NumPy's own arithmetic, as whole numbers often lie right on an edge. XLA would multiply by 1 / bins.
        low, high = (1.0 * a.min(), 1.0 * a.max()) if range is None else range
        low, high = low - (low == high) / 2, high + (low == high) / 2
        step = evaluation.quotient(jnp.asarray(high - low), bins)
        offsets = step * np.arange(bins)  # It would also skip their rounding, but for the `where`.
        bins = jnp.append(low + jnp.where(offsets < 0, 0, offsets), high)
    counts, _ = jnp.histogram(a, bins, **options)
    if options.get("density"):
        return counts, bins
    return counts.astype(jnp.result_type(options.get("weights", 1))), bins


def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    if jnp.issubdtype(jnp.result_type(a, v), jnp.inexact):
        return jnp.correlate(a, v, mode)
    # JAX would round integers to floats.
    if len(a) < len(v):
        return _correlate(v, a, mode)[::-1]
    padding: Any = {"valid": 0, "full": len(v) - 1, "same": (len(v) // 2, (len(v) - 1) // 2)}[mode]
    return _sliding_window_view(jnp.pad(a, padding), len(v)) @ v


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    a, v = (v, a) if len(a) < len(v) else (a, v)
    return _correlate(a, jnp.conj(v[::-1]), mode)


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """NumPy's own arithmetic. JAX's makes NaN of an infinity, and does not let narrow integers wrap round."""
    steps = dx if x is None else jnp.diff(x if x.ndim == 1 else jnp.moveaxis(x, axis, -1))
    y = jnp.moveaxis(y, axis, -1)
    return (steps * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1)


def _lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    x, residuals, rank, singular = jnp.linalg.lstsq(a, b, rcond)
    return x, residuals if a.shape[0] > a.shape[1] else residuals[:0], rank, singular


def _normal(name: str) -> Overload:
    def overload(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        # JAX's `isf` takes `1 - x`, which loses a small `x`.
        function, sign = (
            (jax.scipy.stats.norm.ppf, -1) if name == "isf" else (getattr(jax.scipy.stats.norm, name), 1)
        )
        return jnp.where(scale > 0, function(x, loc, sign * scale), np.nan)

    return overload


def _except(overload: Overload, at: Overload, instead: Overload) -> Overload:
    """`overload`, but for the elements `at` which it is wrong."""
    return lambda x, **options: jnp.where(at(x, **options), instead(x), overload(x, **options))


def _of_real_numbers(overload: Overload) -> Overload:
    """JAX would object to complex numbers only as it compiles. This error sends the call to the host."""

    def checked(a: Any, **options: Any) -> Any:
        if jnp.iscomplexobj(a):
            raise NotImplementedError
        return overload(a, **options)

    return checked


def _eigh(a: Any, *, lower: bool = True, eigvals_only: bool = False) -> Any:
    result = tuple(jnp.linalg.eigh(a, "L" if lower else "U", symmetrize_input=False))
    return result[0] if eigvals_only else result


def _matrix_rank(a: Any, tol: Any = None, **options: Any) -> Any:
    if tol is None and "rtol" not in options:
        return jnp.linalg.matrix_rank(a)
    singular = jnp.linalg.svdvals(a)
    return (singular > (options["rtol"] * singular[..., :1] if tol is None else tol)).sum(-1)


def _sliding_window_view(x: Any, window_shape: Any, **options: Any) -> Any:
    positions = np.arange(x.size).reshape(x.shape)
    return jnp.ravel(x)[np.lib.stride_tricks.sliding_window_view(positions, window_shape, **options)]


def _is_inexact(a: ArrayLike) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(a), jnp.inexact))


def _mean(a: Any, **options: Any) -> Any:
    """The mean of whole numbers is divided exactly, so that `hits.mean() == 1` can hold."""
    if _is_inexact(a) or not options.keys() <= {"axis", "keepdims"}:
        return jnp.mean(a, **options)
    total = jnp.sum(a, dtype=float, **options)
    return evaluation.quotient(total, jnp.size(a) // max(total.size, 1))


def _of_floats(overload: Overload, **options: Any) -> Overload:
    return lambda data: overload(jnp.asarray(data, float), **options)


def _fmean(data: jax.Array) -> Any:
    return evaluation.quotient(math_functions.TABLE[math.fsum](data), len(data))


def _quantile(overload: Overload, whole: int, *, skips_nan: bool) -> Overload:
    def quantile(a: Any, q: Any, **options: Any) -> Any:
        if options.get("method") != "nearest":
            return overload(a, q, **options)
        # Half way between two elements, NumPy takes the even one.
        along = {name: x for name, x in options.items() if name in ("axis", "keepdims")}
        last = jnp.sum(~jnp.isnan(a) | (not skips_nan), **along) - 1
        position = jnp.tensordot(jnp.asarray(q / whole), last, 0)
        lower, higher = (overload(a, q, **options | {"method": method}) for method in ("lower", "higher"))
        return jnp.where(jnp.round(position) > jnp.floor(position), higher, lower)

    return quantile


_DIFFERENT: dict[str, Overload] = {
    **{f"numpy.{prefix}{name}": _quantile(getattr(jnp, prefix + name), whole, skips_nan=bool(prefix))
       for prefix in ("", "nan") for name, whole in (("quantile", 1), ("percentile", 100))},
    **{f"numpy.{name}": _of_real_numbers(getattr(jnp, name)) for name in "argmax argmin nanargmax nanargmin".split()},
    "numpy.mean": _mean,
    "numpy.gradient": lambda *args, **options: (
        tuple(slopes) if type(slopes := jnp.gradient(*args, **options)) is list else slopes),
    **dict.fromkeys(("numpy.trapezoid", "scipy.integrate.trapezoid"), _trapezoid),
    "numpy.modf": lambda x: (jnp.where(jnp.isinf(x), jnp.sign(x) * 0, jnp.modf(x)[0]), jnp.modf(x)[1]),
    "numpy.divide": lambda a, b: evaluation.quotient(jnp.asarray(a), b),
    **{f"numpy.{ufunc.__name__}": overload for ufunc, overload in ufuncs.DIFFERENT.items()},
    **dict.fromkeys(("numpy.array", "numpy.asarray", "numpy.asanyarray", "numpy.copy", "numpy.astype"), _array),
    "numpy.ascontiguousarray": functools.partial(_array, ndmin=1),
    "numpy.clip": _clip,
    **dict.fromkeys(("numpy.round", "numpy.around"), math_functions.rounded_array),
    "numpy.histogram": _histogram,
    "numpy.histogram_bin_edges": lambda a, **options: _histogram(a, **options)[1],
    "numpy.convolve": _convolve,
    "numpy.correlate": _correlate,
    "numpy.exp2": math_functions.exp2,
    "numpy.log2": lambda x: math_functions.exact_at_powers(jnp.log2(x), x, 2.0),
    "numpy.log10": lambda x: math_functions.exact_at_powers(jnp.log10(x), x, 10.0),
    "numpy.reciprocal": lambda x: jnp.reciprocal(x).astype(x.dtype),
    "numpy.polyfit": lambda x, y, deg, **options: jnp.polyfit(1.0 * x, 1.0 * y, deg, **options),
    "numpy.sort": lambda a, axis=-1: jnp.sort(a, axis),
    "numpy.argsort": lambda a, axis=-1: jnp.argsort(a, axis),
    # A sorted array is one of the partitions that NumPy may give.
    "numpy.partition": lambda a, kth, axis=-1: jnp.sort(a, axis),
    "numpy.argpartition": lambda a, kth, axis=-1: jnp.argsort(a, axis),
    "numpy.bincount": lambda x, weights=None, *, minlength: jnp.bincount(
        x, weights if weights is None else weights.astype(float), length=minlength),
    "numpy.compress": lambda condition, a, axis=None: jnp.take(a, np.flatnonzero(condition), axis),
    "numpy.choose": functools.partial(jnp.choose, mode="clip"),
    "numpy.ravel_multi_index": functools.partial(jnp.ravel_multi_index, mode="clip"),
    "numpy.delete": _delete,
    "numpy.take": _take,
    "numpy.lib.stride_tricks.sliding_window_view": _sliding_window_view,
    # NumPy reads one triangle, where JAX would average the two.
    "numpy.linalg.cholesky": lambda a, upper=False: jnp.linalg.cholesky(
        a.mT.conj() if upper else a, upper=upper, symmetrize_input=False),
    "numpy.linalg.eigh": functools.partial(jnp.linalg.eigh, symmetrize_input=False),
    "numpy.linalg.eigvalsh": functools.partial(jnp.linalg.eigvalsh, symmetrize_input=False),
    "numpy.linalg.lstsq": _lstsq,
    "numpy.linalg.matrix_rank": _matrix_rank,
    "numpy.polynomial.polynomial.polyval": lambda x, c: jnp.polyval(c[::-1].reshape(len(c)), x) + 0 * x,
    **{f"statistics.{name}": _of_floats(overload, **options) for name, overload, options in (
        ("fmean", _fmean, {}), ("mean", _fmean, {}), ("pstdev", jnp.std, {}), ("pvariance", jnp.var, {}),
        ("stdev", jnp.std, {"ddof": 1}), ("variance", jnp.var, {"ddof": 1}))},
    **{f"scipy.stats:norm.{name}": _normal(name) for name in NAMESPACES["scipy.stats:norm"][1].split()},
    "scipy.special.digamma": _except(
        jax.scipy.special.digamma, lambda x: x == 0, lambda x: jnp.copysign(np.inf, -1.0 * x)),
    "scipy.special.gammaln": _except(jax.scipy.special.gammaln, jnp.isneginf, lambda x: x),
    "scipy.special.log_softmax": _except(
        lambda x, axis=None: jax.nn.log_softmax(x, axis),
        lambda x, axis=None: x.max(axis, keepdims=True) == np.inf, lambda x: x - np.inf),
    "scipy.special.log_expit": jax.nn.log_sigmoid,
    "scipy.linalg.eigh": _eigh,
    "scipy.linalg.eigvalsh": functools.partial(_eigh, eigvals_only=True),
    "scipy.linalg.lu_solve": lambda lu_and_piv, b, **options: jax.scipy.linalg.lu_solve(
        (lu_and_piv[0], lu_and_piv[1].astype(np.int32)), b, **options),
    "scipy.linalg.polar": lambda a, **options: jax.scipy.linalg.polar(1.0 * a, method="svd", **options),
    "scipy.linalg.pinv": jnp.linalg.pinv,
    "scipy.linalg.norm": jnp.linalg.norm,
}  # fmt: skip


@functools.cache
def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        return _parameters(_UNSIGNED.get(function.__name__, lambda *args: None))


_UNSIGNED: dict[str, Overload] = {
    **dict.fromkeys(("array", "asarray", "asanyarray", "ascontiguousarray"), lambda a, dtype=None: None),
    "bincount": lambda x, weights=None, minlength=0: None,
    "concatenate": lambda arrays, axis=0, out=None: None,
    "dot": lambda a, b, out=None: None,
    "lexsort": lambda keys, axis=-1: None,
    "ravel_multi_index": lambda multi_index, dims: None,
    "unravel_index": lambda indices, shape: None,
}
"""Signatures for the functions written in C, which have none before NumPy 2.4."""


def by_name(function: object, args: Sequence[Any], kwargs: Keywords) -> tuple[tuple[Any, ...], Keywords]:
    """The same call, with required arguments by position, the others by name, and none that is the default."""
    parameters, positional, named = _parameters(function), list(args), dict(kwargs)
    for parameter in parameters[len(args) :]:
        if parameter.default is not parameter.empty or parameter.name not in named:
            break
        positional.append(named.pop(parameter.name))
    if not any(p.kind is p.VAR_POSITIONAL for p in parameters) and len(args) <= len(parameters):
        for p in reversed(parameters[: len(args)]):
            if p.kind is not p.POSITIONAL_OR_KEYWORD or p.default is p.empty or p.name in named:
                break
            named[p.name] = positional.pop()
    for p in parameters:
        if (x := named.get(p.name, ...)) is p.default or (type(x) is str and x == p.default):
            del named[p.name]
    return tuple(positional), named


def _converted(name: str, x: object) -> Any:
    if name == "dtype" and x is not None:
        return jax.dtypes.canonicalize_dtype(x)
    if not isinstance(x, (list, tuple, range, collections.deque)) or name in _STATIC:
        return x
    if name in _SEVERAL:
        return [_converted("", part) for part in x]
    x = x if type(x) is range else list(x)
    is_traced = any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(x))
    return jnp.array(x) if is_traced else values.transferable(np.array(x))


def _adapted(function: object, overload: Overload) -> Overload:
    def adapted(*args: Any, **kwargs: Any) -> Any:
        names = [p.name for p in _parameters(function) if p.kind is not p.KEYWORD_ONLY] + [""] * len(args)
        if function is not np.block:
            args = tuple(map(_converted, names, args))
        options = {name: _converted(name, x) for name, x in kwargs.items() if name not in _HINTS}
        if isinstance(function, np.ufunc) and (dtype := options.pop("dtype", np.dtype(bool))) != np.dtype(
            bool
        ):
            args = tuple(map(functools.partial(jnp.asarray, dtype=dtype), args))
        return overload(*args, **options)

    return adapted


def _ufunc_methods(function: np.ufunc, overload: Overload) -> dict[Any, Overload]:
    def outer(a: Any, b: Any) -> Any:
        return overload(jnp.reshape(a, jnp.shape(a) + (1,) * jnp.ndim(b)), b)

    if (function.nin, function.nout) != (2, 1) or function.signature:
        return {}
    ufunc = overload if isinstance(overload, jnp.ufunc) else jnp.frompyfunc(overload, 2, 1)
    return {function.outer: outer, function.reduce: ufunc.reduce, function.accumulate: ufunc.accumulate}


def _joined(join: Overload, at_least: Overload) -> Overload:
    return lambda *items: join([at_least(jnp.asarray(np.r_[x] if type(x) is slice else x)) for x in items])


@functools.cache
def _namespace(source: str) -> dict[Any, tuple[Overload, frozenset[str]]]:
    module, _, attribute = source.partition(":")
    owner = getattr(sys.modules[module], attribute) if attribute else sys.modules[module]
    target, names = importlib.import_module(NAMESPACES[source][0]), NAMESPACES[source][1].split()
    table = {
        getattr(owner, name): _DIFFERENT.get(f"{source}.{name}") or getattr(target, name)
        for name in names
        if hasattr(owner, name)
    }
    if owner is np:
        for function, overload in list(table.items()):
            if isinstance(function, np.ufunc):
                table |= _ufunc_methods(function, overload)
        for scalar in (np.dtype(code).type for code in "?bhilqBHILQefdFD"):
            table[scalar] = lambda x, to=scalar: _array(x, _converted("dtype", to))
        table[subscripts.r_] = _joined(jnp.concatenate, jnp.atleast_1d)
        side_by_side = functools.partial(jnp.concatenate, axis=-1)
        table[subscripts.c_] = _joined(side_by_side, lambda x: x if x.ndim > 1 else x.reshape(-1, 1))
    return {f: (_adapted(f, overload), numpy_forms.of(source, f)) for f, overload in table.items()}


def overload_of(function: object, kwargs: Keywords | None = None) -> tuple[Overload | None, Kind]:
    """The overload if there is one for these keywords, and whether `function` gives Python's numbers or NumPy's."""
    if getattr(function, "__module__", None) in ("math", "cmath"):
        return math_functions.TABLE.get(function), Kind.PYTHON
    tables = (_namespace(source) for source in NAMESPACES if source.partition(":")[0] in sys.modules)
    found = (table[function] for table in tables if isinstance(function, Hashable) and function in table)
    overloads = (overload for overload, forms in found if numpy_forms.spelled(kwargs or {}) <= forms)
    return next(overloads, None), Kind.NUMPY


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    prefix = f"numpy.{owner.__name__}" if isinstance(owner, np.ufunc) else getattr(function, "__module__", "")
    name = getattr(function, "__name__", type(function).__name__)
    return ".".join([*(part for part in (prefix or "").split(".") if part and part[0] != "_"), name])
