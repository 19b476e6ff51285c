"""A function of NumPy or SciPy that has no overload runs on the host, and gives what it gives eagerly."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import TEN, agrees, check
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.cluster.vq import kmeans2

import autolax

pytestmark = pytest.mark.filterwarnings("ignore")

X = TEN.astype(float)
T = np.linspace(0, 1, 10)
A = np.array([[4.0, 1.0, 0.5], [-2.0, 5.0, 1.0], [0.3, 2.0, 6.0]])

RUN = {
    "quad": lambda x: integrate.quad(lambda t: np.exp(-x[0] * t * t), 0, x[2])[0],
    "quad with args": lambda x: integrate.quad(lambda t, k: t**k if t > 0.5 else 0.0, 0, 1, args=(abs(x[0]),))[0],
    "solve_ivp": lambda x: integrate.solve_ivp(lambda t, y: -x[0] * y, (0, 1), x[:2], t_eval=T).y,
    "odeint": lambda x: integrate.odeint(lambda y, t: -x[0] * y, x[:2], T),
    "simpson": lambda x: integrate.simpson(x, x=T),
    "brentq": lambda x: optimize.brentq(lambda t: t**3 - x[0], -10, 10),
    "minimize": lambda x: optimize.minimize(lambda p: ((p - x[:2]) ** 2).sum(), np.zeros(2)).x,
    "minimize_scalar": lambda x: optimize.minimize_scalar(lambda t: (t - x[0]) ** 2).x,
    "curve_fit": lambda x: optimize.curve_fit(lambda t, a, b: a * t + b + x[0], T, x)[0],
    "distribution": lambda x: (stats.gamma.cdf(x, 2), stats.t.ppf(0.9, abs(x[0])), stats.poisson.pmf(2, abs(x))),
    "static frozen distribution": lambda x: stats.beta(2, 3).pdf(x / 10),
    "t-test": lambda x: (stats.ttest_ind(x, T).pvalue, *stats.ttest_1samp(x, 0.5)),
    "pearsonr": lambda x: tuple(stats.pearsonr(x, T)),
    "linregress": lambda x: tuple(stats.linregress(T, x)),
    "ranks": lambda x: (stats.rankdata(x), stats.skew(x), stats.zscore(x)),
    "signal": lambda x: (signal.lfilter([1, 2], [1, 0.5], x), signal.savgol_filter(x, 5, 2), signal.medfilt(x)),
    "ndimage": lambda x: (ndimage.gaussian_filter(x.reshape(2, 5), 1), ndimage.label(x > 0)),
    "static spline": lambda x: interpolate.CubicSpline(T, T**2)(x / 10),
    "interpolation": lambda x: interpolate.pchip_interpolate(T, x, 0.25),
    "special": lambda x: (special.jv(1, x), special.exp1(x * 1e-11), special.lambertw(x), special.airy(x[0])),
    "narrow": lambda x: (special.jv(1, x.astype("f")), ndimage.maximum_filter(x.astype("i1"), 3)),
    "percentile": lambda x: np.percentile(x, 5, method="weibull"),
    "one triangle": lambda x: (linalg.solve(A + x[0], x[:3], assume_a="sym"), np.linalg.svd(A * x[0], hermitian=True)[1]),
}  # fmt: skip


@pytest.mark.parametrize("name", RUN)
def test_it_gives_what_it_gives_eagerly(name):
    check(RUN[name], X, X[::-1].copy())


@agrees(np.array([1.0, -5.0, 6.0]), np.array([1.0, 1.0, 6.0]), np.array([0.0, 1.0, 6.0]), or_refused=True)
def test_roots_are_right_or_refused(c):
    return abs(np.roots(c)).min()


def test_a_result_keeps_the_fields_that_are_not_items():
    check(lambda x: stats.linregress(T, x).intercept_stderr, X)


@agrees(X, -X)
def test_an_arm_that_is_not_taken_does_not_run_it(x):
    if x[0] > 0:
        return optimize.brentq(lambda t: t * t - x[0], 0, 10)
    return 0.0


@agrees(X, -X)
def test_it_runs_in_loops(x):
    total = 0.0
    for each in x:
        total += special.jv(1, each + total)
    while total < 20:
        total += integrate.quad(lambda t: abs(total) + t, 0, 1)[0]
    return total


@agrees(X, -X)
def test_a_handler_gets_its_exception(x):
    found = 0.0
    for each in x:
        try:
            found += optimize.brentq(lambda t: t * t - each, 0, 10)
        except ValueError:
            found -= 1
    return found


@agrees(X, -X, raises=ValueError)
def test_its_exception_reaches_the_caller(x):
    return optimize.brentq(lambda t: t * t - x[0], 0, 10)


@agrees(X, -X, raises=ValueError)
def test_a_long_message_is_whole(x):
    def f(t):
        if x[0] < 0:
            raise ValueError("é" * 200)
        return t

    return integrate.quad(f, 0, 1)[0]


@agrees(X, X + 100, or_refused=True)
def test_a_function_that_fails_on_every_sample_is_right_or_refused(x):
    return optimize.root_scalar(lambda t: t - x[0], bracket=(2, 200)).root


@agrees(X, -X, or_refused=True)
def test_a_handler_for_anything_does_not_hide_a_refusal(x):
    try:
        return signal.find_peaks(x)[0].sum()
    except Exception:
        return -1


def bessel_if_positive(x):
    return special.jv(1, x) + optimize.brentq(lambda t: t * t - x, 0, 10) if x > 0 else x


def test_it_runs_under_jit_and_vmap():
    converted, want = autolax.convert(bessel_if_positive), [bessel_if_positive(x) for x in TEN]
    assert np.allclose([jax.jit(converted)(x) for x in TEN], want, 1e-5)
    assert np.allclose(jax.jit(jax.vmap(converted))(TEN), want, 1e-5)


@pytest.mark.parametrize("derivative", [jax.grad, jax.jacfwd, lambda f: jax.jit(jax.grad(jax.jit(f)))])
def test_a_derivative_is_refused(derivative):
    with pytest.raises(autolax.ConversionError, match="a derivative is asked of it"):
        derivative(autolax.convert(bessel_if_positive))(jnp.float32(2))


def test_a_derivative_may_go_past_it():
    converted = autolax.convert(lambda w, x: w * special.jv(1, x))
    assert np.isclose(jax.grad(converted)(jnp.float32(2), jnp.float32(3)), special.jv(1, 3))


def counts_calls(x):
    calls = []
    return integrate.quad(lambda t: calls.append(t) or x[0], 0, 1)[0], len(calls)


@pytest.mark.parametrize(
    "program, why",
    [
        (lambda x: integrate.quad(lambda t: print(t) or x[0], 0, 1), "it has effects"),
        (lambda x: stats.norm(x[0], 2).cdf(x), "it gives a rv_continuous_frozen"),
        (lambda x: interpolate.CubicSpline(T, x)(0.25), "it gives a CubicSpline"),
        (lambda x: x.reshape(2, 5).T.flatten("K"), "the order in memory"),
        (counts_calls, "it changes what it is given"),
    ],
)
def test_what_cannot_run_apart_is_refused(program, why):
    with pytest.raises(autolax.ConversionError, match=why):
        autolax.convert(program)(X)


def draws_from_other_bits(x):
    rng = np.random.Generator(np.random.Philox(1))
    return rng.normal(x), rng.random()


def steps_a_solver(x):
    solver = integrate.ode(lambda t, y: -y).set_integrator("dopri5").set_initial_value(1.0, 0)
    return solver.integrate(abs(x[0])), solver.t


@pytest.mark.parametrize("program", [draws_from_other_bits, steps_a_solver])
def test_an_object_with_hidden_state_is_not_tried_on_samples(program):
    with pytest.raises(autolax.ConversionError, match="whose state"):
        autolax.convert(program)(X)


@pytest.mark.parametrize("is_traced", [True, False])
def test_a_draw_from_the_global_generator_is_refused_and_undone(is_traced):
    def centres(x, **seed):
        return kmeans2(x if is_traced else X, 2, minit="points", **seed)[0] + x[0]

    np.random.seed(0)
    with pytest.raises(autolax.ConversionError, match="global generator"):
        autolax.convert(centres)(X)
    assert np.random.rand() == np.random.RandomState(0).rand()
    check(lambda x: centres(x, rng=0), X)


@agrees(np.array([1, 3]))
def test_a_sampler_is_asked_for_a_size_from_the_data(counts):
    sampler = stats.qmc.Halton(2, seed=1)
    return sampler.random(counts.max()), sampler.random(1)


@agrees(TEN)
def test_two_lists_of_traced_length(x):
    kept = [v for v in x if v > 0]
    return np.repeat(kept, [2 for _ in kept])


@agrees(X)
def test_results_of_several_lengths(x):
    solution = integrate.solve_ivp(lambda t, y: -x[0] * y, (0, 9), x[:2])
    return np.union1d(x, x), signal.find_peaks(x), solution.y


@agrees(np.array([1, 0, 2]), np.array([300, 0, 1]))
def test_a_result_whose_length_depends_on_the_data(counts):
    return np.repeat(np.arange(3), counts).cumsum(), np.setdiff1d(np.arange(4), counts)
