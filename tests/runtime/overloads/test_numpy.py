"""Each function of NumPy, SciPy, `math` and `cmath` that has an overload, compared with the original."""

import cmath
import contextlib
import importlib
import math
import statistics
import sys

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft
import scipy.integrate
import scipy.linalg
import scipy.special
import scipy.stats
from oracle import DIGITS, GRID, TEN, agrees, check, vec

import autolax
from autolax._runtime.overloads import host_functions, math_functions, numpy_forms, numpy_table

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore::RuntimeWarning")

ARRAYS = {
    "x": vec(0.3, -1.5, 2.5, -0.7),
    "y": vec(1.25, 2.0, -0.4, 0.6),
    "p": vec(0.1, 0.4, 0.6, 0.9),
    "n": vec(1.0, np.nan, -2.0, np.inf),
    "i": vec(3, 0, 2, 1),
    "j": vec(4, 6, -3, 2),
    "u": np.uint8([200, 100, 7, 255]),
    "m": np.array([True, False, True, True]),
    "z": np.complex64([1 + 2j, -0.5j, 3, -1 + 1j]),
    "A": np.float32([[4, 1, 0.5], [-2, 5, 1], [0.3, 2, 6]]),
    "S": np.float32([[4, 1, 0.5], [1, 5, 2], [0.5, 2, 7]]),
    "B": np.float32([[1, -2], [0.5, 3], [4, 1]]),
    "v": vec(1.0, -2.0, 0.5),
    "C": np.arange(8, dtype=np.float32).reshape(2, 2, 2) ** 2,
    "s": np.float32(0.6),
    "t": np.float32(-2.5),
    "k": np.int32(2),
    "h": np.int32(12),
    "w": np.complex64(-0.5 + 0.7j),
}
BINARY = " ".join(name for name in numpy_table.UFUNCS.split() if getattr(np, name, np.sin).nin == 2)
INTEGER = (
    "bitwise_and bitwise_count bitwise_or bitwise_xor gcd invert lcm ldexp left_shift right_shift".split()
)
OTHER = [*INTEGER, "matvec", "vecmat"]

# For each module, rows of names and the argument lists to call each with.
CALLS = {
    "numpy": [
        (" ".join(n for n in numpy_table.UFUNCS.split() if n not in BINARY.split() + OTHER), "x"),
        (" ".join(n for n in BINARY.split() if n not in OTHER), "x, y"),
        ("bitwise_and bitwise_or bitwise_xor gcd lcm left_shift right_shift ldexp power", "j, i"),
        ("bitwise_count invert reciprocal floor sqrt sign", "j"),
        ("fmod remainder floor_divide divide", "i, j"),
        ("maximum fmax", "n, [0, 1, 2, 3]"),
        ("add", "u, u, dtype=np.int64"),
        ("matvec", "A, v"),
        ("vecmat", "v, A"),
        ("sum prod cumsum cumprod cumulative_sum cumulative_prod nancumsum nancumprod mean diff", "u", "m"),
        ("all any amax amin max min argmax argmin mean median std var ptp average count_nonzero", "B, 0"),
        ("nanargmax nanargmin nanmax nanmin nanmean nanmedian nanprod nanstd nansum nanvar", "n[:3]"),
        ("sort argsort isneginf isposinf nan_to_num max argmin median", "n"),
        ("sort argsort", "[s, t, 0], kind='stable'", "B, 0"),
        ("std var", "B, 1, None, None, 1"),
        ("sum mean", "x, where=m, dtype=np.float64"),
        ("angle imag real iscomplex isreal sort_complex var", "z"),
        ("around round", "x", "y, 1"),
        ("array asarray asanyarray ascontiguousarray", "[[s, 1], [2, k]]", "i, float"),
        ("astype", "x, np.int64"),
        ("copy ravel transpose matrix_transpose squeeze flip fliplr flipud rot90 tril triu diag", "B"),
        ("diagonal diagflat trace cov corrcoef gradient unstack atleast_3d", "B"),
        ("atleast_1d atleast_2d broadcast_arrays", "s, x"),
        ("ediff1d i0 sinc unwrap vander polyder polyint trapezoid", "3 * x"),
        ("allclose isclose array_equal array_equiv append convolve correlate dot inner outer", "x, y"),
        ("kron vdot polyadd polysub polyval meshgrid isin", "x, [2.5, 1, 0, 3]"),
        ("concatenate stack vstack hstack dstack column_stack lexsort", "(x, [1, 2, 3, 3])"),
        ("concatenate stack", "[A, S], 1"),
        ("block", "[[A, B], [v, s, 1]]"),
        ("array_split split hsplit vsplit dsplit", "C, 2", "C, [1]"),
        ("percentile quantile nanpercentile nanquantile", "x, [0.25, 0.9]"),
        ("histogram histogram_bin_edges", "x, 3", "x, [-2, 0, 3]"),
        ("histogram", "x, 2, (-2, 3), True"),
        ("histogram", "np.arange(42) + k, 41", "k * np.ones(2)", "i, 2, weights=x"),
        ("convolve correlate", "j * 9999, i[:2] * 999, 'same'", "i[:2], j, 'same'"),
        ("convolve correlate", "z, z[1:], 'full'", "x[:2], y, 'same'"),
        ("polyder vander", "u"),
        ("linspace logspace geomspace", "s, 2, 3"),
        ("partition argpartition", "x[:2], 1"),
        ("take delete", "x, k", "x, -1", "A, [0, 2], 1"),
        ("take", "x, j, mode='wrap'", "x, j, mode='clip'"),
        ("moveaxis swapaxes rollaxis", "C, 2, 0"),
        ("reshape resize broadcast_to tile", "x, (1, 4)"),
        ("reshape", "B, (2, 3), order='F'"),
        ("repeat roll expand_dims pad", "x, 1"),
        ("average", "x, None, [1, 2, 3, 4]"),
        ("bincount", "i, minlength=5", "i, x, 4", "[0, 2, 2, 1], x"),
        ("choose", "i % 2, [x, y]"),
        ("clip", "x, 0, None", "x, a_min=t, a_max=s"),
        ("compress", "[True, False, True], v"),
        ("cross", "v, [0, 0, 1]"),
        ("digitize", "x, [-1, 0, 1]"),
        ("searchsorted", "p, y, 'right'"),
        ("einsum", "'ij,jk', A, B, optimize=True", "'ii->i', A"),
        ("full", "(2, 2), s", "3, k, float"),
        ("full_like", "i, t", "x, 1, int, shape=2"),
        ("insert", "x, k, s", "j, [1, 1, 3], [7, 8, 2.5]"),
        ("interp", "x, [0, 1], [s, t]"),
        ("ix_", "i, j"),
        ("packbits unpackbits", "u"),
        ("polyfit", "[0, 1, 2, 3], x, 1"),
        ("ravel_multi_index", "(i, i), (4, 5)"),
        ("unravel_index", "h, (4, 5)"),
        ("select", "[m, x < 0], [x, y], 7"),
        ("take_along_axis", "x, i, 0"),
        ("tensordot", "A, B, ([0], [0])"),
        ("where", "m, x, 0"),
        ("add.reduce add.accumulate multiply.reduce maximum.accumulate subtract.reduce", "u"),
        ("logaddexp.reduce hypot.accumulate minimum.reduce logical_or.reduce", "B", "B, 1"),
        ("subtract.outer greater.outer", "x, B"),
        ("float64 float32 int64 int8 bool_ complex128", "t", "[k, 0]"),
        ("shape ndim size isscalar iterable iscomplexobj zeros_like ones_like", "B", "float(s)", "[s, t]"),
    ],
    "numpy.fft": [
        ("fft ifft rfft irfft hfft ihfft fftshift ifftshift", "x"),
        ("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn", "A, norm='ortho'"),
        ("fftfreq rfftfreq", "4, s"),
    ],
    "numpy.linalg": [
        ("cholesky cond det diagonal eigvalsh inv matrix_norm matrix_rank matrix_transpose slogdet", "A"),
        ("norm pinv qr svd svdvals trace vector_norm", "B"),
        ("eig eigvals", "[[1, t], [1, s]]"),
        ("eigh", "np.diag(v)"),
        ("solve lstsq matmul vecdot tensorsolve", "A, v"),
        ("lstsq", "B.T, v[:2], rcond=None"),
        ("cross outer", "v, A[0]"),
        ("matrix_power tensorinv norm", "A, 1"),
        ("matrix_rank", "A, 5.0", "A, rtol=0.7"),
        ("multi_dot", "[A, B, B.T]"),
        ("tensordot", "A, S"),
    ],
    "numpy.lib.stride_tricks": [("sliding_window_view", "x, 2")],
    "numpy.polynomial.polynomial": [("polyval", "B, [1, s, 3]")],
    "scipy.integrate": [("trapezoid", "x, p", "B, dx=s, axis=0")],
    "scipy.linalg": [
        ("cholesky det eigvalsh inv lu lu_factor norm pinv polar qr svd", "A"),
        ("expm", "A / 9"),
        ("solve solve_triangular block_diag", "A, v"),
        ("toeplitz", "v, x"),
        ("cho_factor eigh", "np.diag(p)"),
        ("cho_solve", "scipy.linalg.cho_factor(S), v", "(S, True), v"),
        ("lu_solve", "scipy.linalg.lu_factor(A), v"),
    ],
    "scipy.special": [
        ("digamma entr erf erfc erfinv expit gamma gammaln i0 i0e i1 i1e log_ndtr logit ndtr ndtri", "p"),
        ("beta betaln gammainc gammaincc kl_div rel_entr xlog1py xlogy", "p, 2"),
        ("logsumexp softmax log_softmax", "B", "B, 1"),
        ("betainc", "2, 3, p"),
        ("factorial log_expit", "i"),
        ("multigammaln", "p + 2, 2"),
        ("polygamma", "1, p"),
    ],
    "scipy.stats:norm": [("cdf isf logcdf logpdf logsf pdf ppf sf", "p, t, scale=2")],
    "statistics": [("fmean mean median pstdev pvariance stdev variance", "x.tolist()")],
    "math": [
        ("sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh", "s"),
        ("cbrt degrees radians erf erfc gamma lgamma isnan isinf isfinite", "t"),
        ("floor ceil trunc fabs frexp modf", "float(t)", "int(h)"),
        ("acosh isqrt factorial perm", "h"),
        ("atan2 copysign fmod pow remainder hypot isclose", "t, 2", "h, k"),
        ("comb perm gcd lcm ldexp", "h, int(k)", "k, int(h)"),
        ("log", "h, k"),
        ("isclose", "s, 0.61, rel_tol=0.1", "n[3], math.inf"),
        ("fsum prod", "x", "[s, k, 2]"),
        ("dist sumprod", "x, y", "(s, t), [1, 2]"),
        ("nextafter", "s, 1"),
        ("ulp", "s"),
        ("fma", "s, t, 1"),
    ],
    "cmath": [
        ("sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh phase polar", "w"),
        ("sqrt log phase isnan isinf isfinite", "t"),
        ("isclose log", "w, 1j + 1"),
        ("rect", "s, t"),
    ],
}  # fmt: skip
CALLS["scipy.fft"] = CALLS["numpy.fft"]
MODULES = {"np": np, "numpy": np, "scipy": scipy, "math": math, "cmath": cmath, "statistics": statistics}


def functions(source, names):
    """Those that this version of the library has."""
    module, _, attribute = source.partition(":")
    for name in names.split():
        found = importlib.import_module(module)
        for part in filter(None, [attribute, *name.split(".")]):
            found = getattr(found, part, None)
        if found is not None:
            yield name, found


def in_64_bits(name, x):
    return x.astype({"f": "f8", "i": "i8", "u": "u8", "c": "c16", "b": "?"}[x.dtype.kind])


def as_integers(name, x):
    """All but the probabilities and the NaNs, so that some calls mix `int32` with `float32`."""
    return np.round(3 * x).astype(np.int32) if x.dtype.kind == "f" and name not in "nps" else x


@pytest.mark.parametrize(
    "source, change",
    [
        *((source, change) for source in CALLS for change in (None, in_64_bits)),
        *(
            (source, as_integers)
            for source in ("numpy", "numpy.fft", "numpy.linalg", "scipy.linalg", "statistics")
        ),
    ],
)
def test_overloads_give_what_the_originals_give(source, change, tmp_path):
    arrays = {name: change(name, x) if change else x for name, x in ARRAYS.items()}
    cases = {
        f"{name}({arguments})": f"{source.replace(':', '.')}.{name}({arguments})"
        for names, *argument_lists in CALLS[source]
        for name, _ in functions(source, names)
        for arguments in argument_lists
    }
    if change:
        cases = {name: call for name, call in cases.items() if is_accepted(call, MODULES | arrays)}
    compare(cases, arrays, 1e-11 if change is in_64_bits else 1e-4, tmp_path)


def compare(cases, arrays, tolerance, tmp_path):
    """Compare each call with the original."""
    namespace = dict(MODULES)
    # One function for them all, as compiling is the cost. It needs a file to have a source.
    lines = [
        f"def program({', '.join(ARRAYS)}):",
        "    return [",
        *(f"        {c}," for c in cases.values()),
        "    ]",
    ]
    (path := tmp_path / "program.py").write_text("\n".join(lines))
    exec(compile(path.read_text(), path, "exec"), namespace)
    program = namespace["program"]
    results = zip(cases, autolax.convert(program)(**arrays), program(**arrays), strict=True)
    wrong = [
        " ".join(f"{case} gives {got!r}, not {want!r}".split())
        for case, got, want in results
        if not same(got, want, tolerance)
    ]
    assert not wrong, "\n".join(wrong)


def is_accepted(call, namespace):
    try:
        eval(call, namespace)
    except (TypeError, ValueError, IndexError):
        return False
    return True


def same(got, want, tolerance):
    if isinstance(want, tuple | list):
        is_as_long = isinstance(got, tuple | list) and len(got) == len(want)
        return is_as_long and all(same(*pair, tolerance) for pair in zip(got, want))
    if isinstance(got, bool):  # SciPy may pass a flag on as an array.
        return got == want and not isinstance(want, np.bool_)
    is_alike = type(got) is type(want) and (np.shape(got), np.result_type(got)) == (
        np.shape(want),
        np.result_type(want),
    )
    return is_alike and np.allclose(got, want, tolerance, tolerance / 10, equal_nan=True)


def test_every_overload_is_compared():
    compared = {f for source, rows in CALLS.items() for row in rows for _, f in functions(source, row[0])}
    listed = [f for source, (_, names) in numpy_table.NAMESPACES.items() for _, f in functions(source, names)]
    assert [f for f in [*listed, *math_functions.TABLE] if f not in compared] == []


# Optional arguments.

VALUES = {
    "axis": "0; 1; -2", "dtype": "np.float64; np.int64; bool", "where": "B > 0, initial=0.5; B > 0", "initial": "2",
    "ddof": "1", "rtol": "0.7", "atol": "2", "decimals": "1", "ndmin": "3", "a_min": "0, a_max=1",
    "a_max": "1, a_min=None", "min": "0", "max": "1", "y": "B * B", "aweights": "p[:2]", "k": "-1; 1",
    "offset": "1", "axis1": "1, axis2=0", "axis2": "0, axis1=1", "n": "2; 5", "prepend": "0", "append": "s",
    "to_end": "s", "to_begin": "[1, 2]", "num": "4", "base": "3", "bins": "3", "range": "(-1, 2)", "left": "7",
    "right": "True", "period": "3", "nan": "5", "posinf": "5", "neginf": "5", "constant_values": "s; (1, 2)", "m": "2",
    "w": "p", "weights": "p; np.abs(B)", "minlength": "6", "start": "0; 3", "axes": "(1, 0)", "default": "s",
    "sorter": "np.argsort(x)", "x": "v[:2]; B * B", "dx": "s", "discont": "5", "N": "2", "s": "(2, 5)", "d": "s",
    "workers": "2", "p": "1; np.inf; -2", "rcond": "0.6", "tol": "5.0", "ord": "1; 2; np.inf; -1; 0; 3", "ind": "1",
    "trans": "1; 2", "r": "x", "b": "B * B", "loc": "t", "scale": "s",
}  # fmt: skip
"""What each keyword is tried with. Any other is a flag. The original has to take one of them."""
REQUIRED = {
    "numpy": {
        "allclose isclose array_equal": "n, n * [1, 1, 1.2, 1]", "nan_to_num": "np.append(n, -n)", "angle": "z",
        "argpartition partition": "B[:2], 1", "append": "B, B", "array_split split": "C, 2", "compress": "[0, 1], B",
        "concatenate stack hstack vstack lexsort": "(B, -B)", "cross vecdot": "A, S", "delete take": "B, [1, 0]",
        "linspace logspace geomspace": "p[:2], 2", "insert": "B, 1, s",
        "packbits unpackbits": "u.astype('u1').reshape(2, 2)",
        "repeat roll pad rollaxis": "B, 1", "squeeze": "B[None]", "take_along_axis": "B[:2], i.reshape(2, 2) % 2",
        "quantile percentile nanquantile nanpercentile": "B, [0.3, 0.5]", "einsum": "'ij,jk', A, B", "full": "2, s",
        "meshgrid convolve correlate": "x, v", "reshape": "B, -1", "bincount": "np.array([0, 2, 2, 1])",
        "choose": "j, [x, y]", "ravel_multi_index": "(i, i), (4, 5)", "unravel_index": "h, (4, 5)", "isin": "i, j",
        "digitize": "i, [0, 1, 2]", "histogram histogram_bin_edges polyder polyint vander": "x", "unwrap": "3 * B",
        "interp": "x, [0, 1], [s, t]", "polyfit": "y, x, 1", "searchsorted": "np.sort(x), x", "select": "[m], [x]",
        "cumulative_sum cumulative_prod": "x", "tensordot": "A, S", "matvec": "A, v", "vecmat": "v, A", "matmul": "A, B",
    },
    "numpy.fft": {"fftfreq rfftfreq": "4 + 0 * len(x)"},
    "numpy.linalg": {"lstsq": "A, v", "cross vecdot tensordot": "A, S", "qr svd": "B", "tensorinv": "A"},
    "numpy.lib.stride_tricks": {"sliding_window_view": "B, 2"},
    "scipy.linalg": {
        "solve solve_triangular": "+A, +v", "cho_solve": "(A, True), +v", "toeplitz": "v", "qr svd": "B",
        "lu_solve": "scipy.linalg.lu_factor(A), +v", "cho_factor": "np.diag(p)",
    },
    "scipy.stats:norm": {"cdf isf logcdf logpdf logsf pdf ppf sf": "p"},
}  # fmt: skip
"""The arguments that a function cannot do without, if they are not one matrix. `+` copies what may be overwritten."""
REQUIRED["scipy.fft"] = REQUIRED["numpy.fft"]


def required_by(source, name, function):
    given = [arguments for names, arguments in REQUIRED.get(source, {}).items() if name in names.split()]
    if isinstance(function, np.ufunc) and not given:
        return ", ".join(
            ["i" if name in INTEGER else "p", "i + 1" if name in INTEGER else "y"][: function.nin]
        )
    return given[0] if given else "+A" if "linalg" in source else "B"


def calls_in(form, start):
    """The calls that begin with `start` and have this form."""
    keyword, _, string = form.partition("=")
    for value in [repr(string)] if string else VALUES.get(keyword, "True; False").split("; "):
        yield f"{start}, {keyword}={value})"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("source", numpy_forms.FORMS)
def test_each_trusted_form_gives_what_the_original_gives_on_the_device(source, tmp_path, monkeypatch):
    arrays = {name: in_64_bits(name, x) for name, x in ARRAYS.items()}
    names = numpy_table.NAMESPACES[source][1]
    methods = " add.reduce multiply.reduce add.accumulate" * (source == "numpy")
    found, cases, untried = dict(functions(source, names + methods)), {}, []
    for name, function in found.items():
        start = f"{source.replace(':', '.')}.{name}({required_by(source, name, function)}"
        for form in sorted(numpy_forms.of(source, function)):
            calls = [c for c in calls_in(form, start) if is_accepted(c, MODULES | arrays)]
            signless = "[abs(part) for part in {}]" if name == "eigh" else "{}"
            cases |= {call: signless.format(call) for call in calls}
            untried += [(name, form)] * (not calls)
    listed = {name for row in numpy_forms.FORMS[source] for name in row.split()}
    assert listed <= {*names.split(), "ufunc", "reduce", "accumulate"}
    assert not untried
    on_host, call = [], host_functions.call
    monkeypatch.setattr(
        host_functions, "call", lambda *args: on_host.append((args[1], args[3])) or call(*args)
    )
    compare(cases, arrays, 1e-9, tmp_path)
    # Some versions of JAX take no mean in integers, and leave that to the host.
    on_host = [(name, *kwargs) for name, kwargs in on_host if kwargs.get("dtype") not in (np.int64, bool)]
    assert not on_host, str(on_host)


# Numbers from `math`.


@agrees(1000, 999, 8192, 2**15, 1, 10**9)
def test_logarithms_are_exact_at_powers(n):
    return int(math.log10(n)), math.ceil(math.log2(n)), np.floor(np.log2(n)), np.floor(np.log10(n))


@agrees(2**31 - 1, 46340**2, 46340**2 - 1, 2**24 + 1, 0)
def test_integers_do_not_pass_through_floats(n):
    return math.isqrt(n), math.floor(int(n)), math.comb(n % 34, 16)


@agrees(2.5, -3.5)
def test_math_gives_python_numbers(x):
    results = math.floor(x), math.isnan(x), math.sin(x), cmath.exp(x), math.frexp(x)[1]
    return [type(r).__name__ for r in results], math.isfinite(x) + math.isfinite(x), math.remainder(x, 1)


@agrees(4.0, 0.0, -1.0)
def test_a_handler_gets_a_domain_error(x):
    try:
        return math.log(x)
    except ValueError:
        return -99.0


@agrees(ARRAYS["S"], -ARRAYS["S"], np.zeros((3, 3), np.float32))
def test_linear_algebra_raises_as_numpy_does(a):
    try:
        return np.linalg.cholesky(a)
    except np.linalg.LinAlgError:
        try:
            return np.linalg.inv(a)
        except np.linalg.LinAlgError:
            return a


@agrees(TEN)
def test_shapes_and_types_are_static(x):
    like = np.zeros_like(x, int)
    return ["a"] * np.size(x), "abc"[np.ndim(x)], range(like[0] + 2), np.shape([x, x]), np.result_type(x).kind


@agrees(TEN)
def test_r_and_c_join_traced_arrays(x):
    return np.r_[0, x[:2], 1:3, [x[0], 2]], np.c_[x, np.ones(10), np.c_[x, x]]


@agrees(GRID)
def test_functions_of_the_users_functions(a):
    def ramp(x, top):
        return top if x > top else x

    ends = np.apply_along_axis(lambda row: row[:2] if row[0] > -7 else row[-2:], 0, a)
    return np.vectorize(ramp, otypes=[float])(a, [1, 2, 3]), ends, np.fromiter((2 * x for x in a[0]), int)


@agrees(TEN)
def test_a_seeded_generator_takes_a_traced_scale(x):
    rng = np.random.default_rng(0)
    return (
        rng.normal(x, 2),
        rng.normal(scale=x[0], size=3),
        rng.normal(x[0]),
        rng.normal(),
        np.poly1d([1, 2])(x),
    )


# Stores.

STORES = [
    lambda a: a.fill(a[1, 1]),
    lambda a: a[::-1].sort(0),
    lambda a: a.put([0, -1], a[1, :2]),
    lambda a: a.clip(0, out=a),
    lambda a: np.negative(a, a),
    lambda a: np.divide(1, a, out=a, where=a != 0),
    lambda a: np.cumsum(a[1], 0, None, a[0]),
    lambda a: np.sum(a, 0, out=a[0], where=a > 0),
    lambda a: np.modf(a[2] / 3, out=(a[0], a[1])),
    lambda a: np.add.at(a, ([0, 0, 1], a[2].astype(int)), 1),
    lambda a: np.maximum.at(a[0], [1, 1], a[5, :2]),
    lambda a: np.fill_diagonal(a, [8, 9], wrap=True),
    lambda a: np.copyto(a, a[0], where=a > 3),
    lambda a: np.put(a, a[9].astype(int) * 2, [1, 2], mode="wrap"),
    lambda a: np.putmask(a, a > 0, [1, 2, 3, 4]),
    lambda a: np.place(a, a % 2 == 0, [1, 2, 3, 4]),
    lambda a: np.put_along_axis(a, a.argmax(1, keepdims=True), 0, 1),
    lambda a: np.nan_to_num(np.sqrt(a, out=a), copy=False),
    lambda a: a.flat.__setitem__(slice(None, None, 4), a.flat[1]),
]


@agrees(GRID)
def test_in_place_forms_reach_their_argument(a):
    copies = [a.copy() for _ in STORES]
    for store, copy in zip(STORES, copies):
        store(copy)
    return copies


@agrees((DIGITS, TEN))
def test_in_place_forms_follow_a_traced_condition(indices, weights):
    counts, table = np.zeros(10), np.zeros((2, 2))
    for shift in range(2):
        if weights[shift] > 0:
            np.add.at(counts, indices, 1)
            np.fill_diagonal(table, 5)
            np.add(table, 1, out=table)
            table.flat[1] = 7
    return counts, table


@agrees(TEN)
def test_a_function_with_no_overload_fills_a_host_array(x):
    noise = np.zeros(10)
    np.random.default_rng(0).random(out=noise)
    return x + noise


def test_out_does_not_truncate():
    with pytest.raises(TypeError, match="Cannot cast"):
        autolax.convert(lambda a: np.multiply(a, 0.5, out=a))(DIGITS.copy())


# Views. Some of these are copies, and must stay so.

VIEWS = [
    np.asarray, np.array, np.ravel, np.transpose, np.flipud, np.rot90, np.atleast_3d, np.real, np.copy,
    lambda a: np.asarray(a, int), lambda a: np.array(a, copy=False), lambda a: np.ascontiguousarray(a.T),
    lambda a: np.split(a, 2)[1], lambda a: np.einsum("ii->i", a[:3]), lambda a: np.einsum("ij->i", a),
    lambda a: a.T.ravel(), lambda a: a.T.ravel(order="F"), lambda a: a.T.reshape(3, 5, 2), lambda a: a.flatten(),
    lambda a: a[:, 0].ravel(), lambda a: a[:, 0].reshape(2, 5), lambda a: a[:, :2].reshape(-1), lambda a: a.view(),
    lambda a: a[a[0].argmax()].reshape(1, 3), lambda a: np.expand_dims(a, 0).squeeze(), lambda a: a.conj(),
    lambda a: np.broadcast_arrays(a, a[0])[0], lambda a: np.asfortranarray(a.T), lambda a: np.asfortranarray(a),
]  # fmt: skip


@agrees(GRID)
def test_a_store_reaches_the_base_of_a_view_and_not_of_a_copy(a):
    copies = [a.copy() for _ in VIEWS]
    for view, copy in zip(VIEWS, copies):
        view(copy)[-1] = 0
    return copies


@agrees(GRID)
def test_a_view_of_a_host_array_sees_a_traced_store(a):
    bases = [np.ones((10, 3)) for _ in VIEWS]
    views = [view(base) for view, base in zip(VIEWS, bases)]
    for base in bases:
        base += a
    return views


@agrees(GRID)
def test_read_only_views_see_later_stores(a):
    views = np.diag(a), a.diagonal(), np.broadcast_to(a, (2, 10, 3)), np.diag(a[0])
    a += 1
    return views


@agrees(GRID)
def test_flattening_a_column_major_array_copies(a):
    b = np.zeros(a.shape, order="F")
    b += a
    b.reshape(-1)[0] = b.T.reshape(-1)[1] = 99
    return b


def test_a_store_into_one_part_of_a_complex_array_is_refused():
    def program(z):
        z.real[0] = 0

    with pytest.raises(autolax.ConversionError, match="one part of a complex array"):
        autolax.convert(program)(ARRAYS["z"].copy())


# Numbers.


def test_a_numpy_function_promotes_jax_arrays_as_numpy_does_unless_it_calls_their_method():
    def program(i, x):
        numpys = (
            np.sqrt(i),
            np.add(i, x),
            np.dot(i, x),
            np.concatenate([i, x]),
            np.argsort(x),
            np.clip(i, 0, 0.5),
        )
        return (
            *numpys,
            np.sum(i),
            np.mean(i),
            np.argmax(x),
            i.mean(),
            x.at[i[0]].add(np.float64(2)),
            np.flip(i),
        )

    args = jnp.arange(5), jnp.ones(5)
    for got, want in zip(autolax.convert(program)(*args), program(*args), strict=True):
        assert same(got, want, 1e-6), (got, want)


@agrees(np.array([0.1, -2.5e300]))
def test_the_bytes_of_an_array_can_be_viewed(x):
    return x.view(np.uint64) >> 52, x[0].view(np.int64), x.view(np.uint8), x.dtype == float, x.nbytes


def test_a_store_through_a_view_of_bytes_is_refused():
    def program(x):
        x.view(np.uint64)[0] = 0
        return x[0]

    with pytest.raises(autolax.ConversionError):
        autolax.convert(program)(np.ones(2))


@agrees(1.5, np.nan, -np.inf)
def test_a_handler_sees_that_a_float_is_no_int(x):
    found = []
    for convert in (int, round, math.floor, math.ceil, math.trunc):
        try:
            found.append(convert(float(x)))
        except (ValueError, OverflowError) as error:
            found.append(len(str(error)))
    return found


@agrees(TEN, np.append(TEN[1:], np.inf), np.append(TEN[1:], np.nan))
def test_a_handler_outside_a_loop_sees_that_a_float_is_no_int(xs):
    total = 0
    try:
        with contextlib.nullcontext():
            for x in xs:
                if x != 4:
                    total += int(x)
    except OverflowError:
        return -total
    except ValueError:
        return 2 * total
    return total


@agrees(TEN, np.append(TEN[1:], np.nan), raises=ValueError)
def test_a_list_grows_in_a_block_whose_handler_is_for_another_error(xs):
    found = []
    try:
        for x in xs:
            found.append(int(x))
    except KeyError:
        pass
    return found


@agrees((TEN[:3], []), (vec(1.0, np.nan, 2.0), []), (vec(1.0, np.inf, 2.0), []))
def test_an_error_that_passes_a_handler_leaves_a_list_as_it_was_for_whoever_sees_it(xs, given):
    own, seen = [], []
    try:
        for x in xs:
            try:
                own.append(int(x))
            except ValueError:
                own.append(-1)
            seen.append(len(own))
    except OverflowError:
        given.append(len(seen))
        return len(own)
    given.append(0)
    return sum(own)


@agrees(TEN[:3], vec(1.0, np.nan, 2.0))
def test_an_outer_handler_sees_the_state_when_an_inner_one_raises_another_error(xs):
    found = []
    try:
        try:
            for x in xs:
                found.append(int(x))
        except ValueError:
            raise KeyError from None
    except KeyError:
        return -len(found)
    return len(found)


@agrees(np.float64(2.5))
def test_an_array_with_no_axes_is_no_scalar(x):
    array = alias = np.array(x)
    alias += 1
    return array, [isinstance(each, np.ndarray) for each in (array, np.where(x > 1, x, 0), array + 1)]


@agrees((np.float64(1), np.ones(2), TEN))
def test_a_float64_is_a_float(x, v, narrow):
    numbers = x, v[0], v[1:][0] * narrow[0], v.sum(), np.sqrt(x), np.float64(narrow[0]), v, narrow[0] * 2.0
    return [isinstance(n, float) for n in (*numbers, np.float32(x), v.astype("f")[0], narrow[v.argmax()])]


@agrees(GRID, GRID[:2], 2.0)
def test_ndenumerate(a):
    return sum(sum(at) * v for at, v in np.ndenumerate(a))


@agrees(np.uint8(120), np.uint8(50), raises=ValueError)
def test_a_character_is_in_a_message(code):
    if code > 57:
        raise ValueError(f"bad {chr(code)!r}, {hex(code)}")


# Masks.


@agrees(GRID)
def test_a_selection_can_be_reduced(a):
    x, rows = a[a % 4 == 1], a[a[:, 0] > 0]
    flat = x.sum(), x.mean(), np.std(x, ddof=1), x.max(), np.min(-x), (x > 0).all(), len(x), x[0], x[-2]
    return (
        flat,
        rows.mean(0),
        rows.sum(1).max(),
        (rows - a[0]).var(axis=0),
        rows.shape,
        a[a[:, 0] > 0, 1].sum(),
    )


@agrees(GRID)
def test_a_selection_has_a_median_and_positions(a):
    return np.median(a[a % 4 == 1]), np.argwhere(a > 3)[0], np.where(a > 3)[1][-1]


@agrees(TEN, -abs(TEN), raises=ValueError)
def test_an_empty_selection_has_no_maximum(x):
    return x[x > 0].max()


@agrees(TEN)
def test_a_selection_can_be_stored_back(x):
    y, mask = x.copy(), x > 0
    chosen = x[mask]
    mask[:] = False
    y[x > 0] = np.log(x[x > 0]) + chosen
    y[np.where(x < 0)] *= 2
    y[x > 4] = np.clip(x[x > 4], 0, 7.5).round().astype(int)
    return y, np.flatnonzero(x > 4)[1], x[np.nonzero(x > 4)].sum()


@agrees(TEN, -TEN)
def test_a_selection_changes_in_place_and_is_a_copy(x):
    chosen = alias = x[x > 0]
    if x[0] > 0:
        chosen += 1
    return alias.sum()


@agrees(TEN, -abs(TEN))
def test_a_sorted_selection_is_returned(x):
    return np.sort(x[x > 0])


def different_masks(x):
    x[x > 5] = x[x < -1.7]


@pytest.mark.parametrize(
    "program, message",
    [
        (different_masks, "number of elements"),
        (lambda x: np.bincount(abs(x).astype(int), minlength=3), "minlength"),
    ],
)
def test_a_result_whose_length_depends_on_the_data_is_refused(program, message):
    with pytest.raises(autolax.ConversionError, match=message):
        autolax.convert(program)(TEN.copy())


@agrees(TEN, raises=ValueError)
def test_a_wrong_call_raises_what_numpy_raises(x):
    return np.concatenate([x, np.ones((2, 2))])


def test_a_function_with_no_overload_runs_on_what_is_not_traced():
    check(lambda x: x[np.unique([3, 1, 3])] * scipy.special.jv(1, 2.0), TEN)


def test_scipy_is_looked_at_only_once_the_user_has_imported_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "scipy.special")
    assert numpy_table.overload_of(scipy.special.erf)[0] is None


@agrees(vec(3.0, 1.0, 4.0, 2.0), vec(3.0, 1.0, 4.0, 2.0, 6.0, 5.0), vec(3.0, np.nan, 4.0, 2.0, 1.0, 0.0))
def test_the_nearest_quantile_takes_the_even_element_of_a_tie(x):
    rows = np.nanquantile(x.reshape(2, -1), [0.25, 0.5], axis=1, method="nearest", keepdims=True)
    return np.percentile(x, 50, method="nearest"), rows


@agrees(vec(np.nan, np.nan), vec(np.nan, 1.0), raises=ValueError)
def test_nanargmax_of_nothing_but_nan_raises(x):
    return np.nanargmax(x)


@agrees(vec(1.0, 2.0))
def test_an_array_is_compared_with_none_element_by_element(x):
    return x == None, x[0] != None  # noqa: E711


@agrees((np.eye(2), np.array(1)), (np.eye(2), 1))
def test_an_index_with_no_axes_copies_and_a_scalar_gives_a_view(m, k):
    old = m[k]
    m[k] = 0
    return old


BYTES, WITH_NAN = np.array([200, 3, 100, 250], np.uint8), np.array([1.0, np.nan, 3.0, -2.0])


@agrees(BYTES, np.array([0.5, 0.0, 2.0]), np.float32([3, 0.25]), raises=ZeroDivisionError)
def test_a_vectorized_function_gets_python_numbers(xs):
    return np.vectorize(lambda v: v * v / 2)(xs), np.vectorize(lambda v: 1 / v, otypes=[float])(xs)


@agrees(np.array([1 + 2j, 1 - 1j, -3 + 0j]))
def test_complex_numbers_are_ordered_and_combined(z):
    made = complex(z[0], z[1]), complex(imag=z[0].real, real=z[2].real)
    return np.argmax(z), np.argmin(z), [(each.real, each.imag) for each in made]


@agrees(WITH_NAN, WITH_NAN[1:])
def test_builtin_extremes_of_a_selection_skip_nan_as_python_does(xs):
    return max(xs[xs != 3]), min(xs[xs != 3])


@agrees(np.array([0.5, -1.5, 2.5, 3.0]))
def test_the_median_of_a_selection_is_a_scalar(xs):
    middle = other = np.median(xs[xs > 0])
    other += 1
    return middle, isinstance(middle, float), np.polyval(xs[xs > 0], 2), np.gradient(np.outer(xs, xs))


@agrees(np.eye(3), raises=ValueError)
def test_a_diagonal_is_read_only(matrix):
    np.diag(matrix)[1:][0] = 9


@agrees(np.arange(6.0).reshape(2, 3))
def test_a_copy_keeps_the_order_of_a_transpose(matrix):
    copy = np.array(matrix.T)
    copy.ravel()[0] = 9  # It ravels into another copy.
    return copy


@agrees(np.array([3.06137868, -3.83349755]))
def test_a_string_keeps_the_print_options_that_it_was_made_with(xs):
    with np.printoptions(precision=2):
        short = f"{xs}"
    return short, str(xs)


@agrees(np.array([3, 1, 4, 1, 5]), or_refused=True)
def test_a_search_of_an_iterator_stops_at_the_item(xs):
    items = iter(xs)
    return 4 in items, list(items)


@agrees(np.eye(2))
def test_the_first_power_of_a_matrix_is_the_matrix(m):
    np.linalg.matrix_power(m, 1)[0, 1] = 4
    np.linalg.matrix_power(m, 2)[1, 0] = 5
