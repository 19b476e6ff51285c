"""The optional arguments that each overload is trusted with. A call that has any other runs on the host.

JAX takes many a keyword that it ignores or reads otherwise, so a form is listed only once a test has compared it.
"""

from __future__ import annotations

from collections.abc import Mapping

_REDUCTIONS = "sum prod nansum nanprod max min amax amin nanmax nanmin"
_MOMENTS = "std var nanstd nanvar"
_QUANTILES = "quantile percentile nanquantile nanpercentile"
_NORMS = "norm=backward,ortho,forward"
_OF_MIXED_DTYPES = ("bitwise_count", "ldexp")

FORMS = {
    "numpy": {
        f"{_REDUCTIONS} {_MOMENTS} all any mean nanmean reduce": "axis keepdims where",
        f"{_QUANTILES} argmax argmin nanargmax nanargmin median nanmedian ptp count_nonzero average": "axis keepdims",
        """accumulate append argpartition array_split compress concatenate cross cumprod cumsum cumulative_prod
        cumulative_sum delete diff flip geomspace gradient insert lexsort linspace logspace nancumprod nancumsum
        packbits partition repeat roll split squeeze stack take take_along_axis trapezoid unpackbits unstack unwrap
        vecdot""": "axis",
        f"""{_MOMENTS} accumulate array asanyarray asarray ascontiguousarray concatenate cumprod cumsum full
        hstack linspace mean nanmean nanprod nansum prod reduce stack sum trace ufunc vstack""": "dtype",
        f"{_REDUCTIONS} reduce": "initial", _MOMENTS: "ddof", _QUANTILES: "method=lower,higher,midpoint,nearest",
        "sort argsort": "axis stable kind=stable,mergesort,quicksort", "ufunc": "casting=unsafe",
        "allclose isclose": "rtol atol equal_nan", "array_equal": "equal_nan", "angle": "deg",
        "round around": "decimals", "array": "ndmin", "array asarray reshape": "copy",
        "array asarray copy": "order=C", "average": "weights returned", "bincount": "weights minlength",
        "choose take ravel_multi_index": "mode=wrap,clip", "clip": "a_min a_max min max",
        "convolve": "mode=same,valid", "correlate": "mode=same,full", "corrcoef cov": "y rowvar",
        "cov": "bias ddof aweights", "cumulative_sum cumulative_prod": "include_initial", "diag diagflat tril triu": "k",
        "diagonal trace": "offset axis1 axis2", "diff": "n prepend append", "digitize": "right",
        "ediff1d": "to_end to_begin", "einsum": "optimize optimize=greedy,optimal",
        "linspace logspace geomspace": "num endpoint", "linspace": "retstep", "logspace": "base",
        "histogram histogram_bin_edges": "bins range", "histogram": "density weights",
        "interp": "left right period", "isin": "invert", "meshgrid": "sparse indexing=ij",
        "nan_to_num": "nan posinf neginf", "packbits unpackbits": "bitorder=little",
        "pad": "constant_values mode=edge,linear_ramp,maximum,mean,reflect,symmetric,wrap",
        "polyder polyint": "m", "polyfit": "w cov",
        "ravel_multi_index": "order=F", "rollaxis": "start", "rot90": "k axes",
        "searchsorted": "side=right sorter", "select": "default", "tensordot transpose": "axes",
        "trapezoid": "x dx", "unwrap": "discont period", "vander": "N increasing",
    },
    "numpy.fft": {
        "fft ifft rfft irfft hfft ihfft": f"n axis {_NORMS}", "fftshift ifftshift": "axes", "fftfreq rfftfreq": "d",
        "fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn": f"s axes {_NORMS}",
    },
    "numpy.linalg": {
        "cholesky": "upper", "cond": "p p=fro", "diagonal trace": "offset", "eigh eigvalsh": "UPLO=U",
        "lstsq pinv": "rcond", "matrix_rank": "tol rtol", "norm matrix_norm vector_norm": "ord keepdims",
        "norm": "ord=fro,nuc", "matrix_norm": "ord=nuc", "norm vector_norm cross vecdot": "axis",
        "qr": "mode=r,complete", "svd": "full_matrices compute_uv", "tensordot": "axes", "tensorinv": "ind",
    },
    "numpy.lib.stride_tricks": {"sliding_window_view": "axis"},
    "scipy.integrate": {"trapezoid": "x dx axis"},
    "scipy.linalg": {
        """cho_factor cho_solve cholesky det eigh eigvalsh inv lu lu_factor lu_solve norm pinv qr solve
        solve_triangular svd""": "check_finite",
        "cho_factor cholesky det eigh inv lu_factor solve": "overwrite_a", "eigh": "eigvals_only",
        "cho_solve lu_solve solve solve_triangular": "overwrite_b", "lu": "permute_l", "polar": "side=left",
        "cho_factor cholesky eigh eigvalsh solve solve_triangular": "lower", "norm": "axis keepdims ord ord=fro",
        "lu_solve solve_triangular": "trans", "solve_triangular": "unit_diagonal trans=N,T", "toeplitz": "r",
        "qr": "mode=economic", "solve": "assume_a=gen,pos", "svd": "full_matrices compute_uv",
    },
    "scipy.special": {"logsumexp softmax log_softmax": "axis", "logsumexp": "b keepdims return_sign"},
    "scipy.stats:norm": {"cdf isf logcdf logpdf logsf pdf ppf sf": "loc scale"},
}  # fmt: skip
"""For each module, names and their forms. `ufunc` is any with one result, whose methods are `reduce` and `accumulate`.

A keyword alone stands for any value but a string. Defaults are not listed, as `numpy_table.by_name` drops them.
"""
FORMS["scipy.fft"] = FORMS["numpy.fft"] | {"fft ifft rfft irfft fft2 ifft2 fftn ifftn": "workers"}


def of(source: str, function: object) -> frozenset[str]:
    """The forms that are listed for `function`, each as `keyword` or `keyword=string`."""
    name = getattr(function, "__name__", "")
    names = {name, "ufunc"} if getattr(function, "nout", 0) == 1 and name not in _OF_MIXED_DTYPES else {name}
    rows = [forms for row, forms in FORMS.get(source, {}).items() if names.intersection(row.split())]
    parts = (form.partition("=") for forms in rows for form in forms.split())
    return frozenset(name + sign + each for name, sign, strings in parts for each in strings.split(","))


def spelled(kwargs: Mapping[str, object]) -> set[str]:
    """The forms in a call. A string that names a dtype is a dtype like any other."""
    return {f"{name}={x}" if isinstance(x, str) and name != "dtype" else name for name, x in kwargs.items()}
