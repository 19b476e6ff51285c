import warnings

import jax.numpy as jnp
import numpy as np
import pytest

import autolax

PROGRAMS = [
    (
        lambda x: np.exp(x) / x,
        [np.array([1.0, 2]), np.array([1000.0, 1]), np.zeros(2), np.array([-900.0, 1])],
    ),
    (lambda x: np.sqrt(x) + np.log(x), [np.float64(1), np.float64(-4), np.float64(0), np.float64("nan")]),
    (lambda x: x * x - x, [np.float64(3), np.float64("inf"), np.float64(1e200)]),
    (lambda n: 7 // n + n * n, [np.int64(2), np.int64(0), np.int64(2**40)]),
    (
        lambda x: np.log(x[x > -1]).sum() + (1 / x[x != 1]).sum(),
        [np.array([1.0, -3, 2]), np.array([-0.5, 2, 2])],
    ),
    (lambda x: np.sqrt(x) if x > 0 else x, [np.float64(4), np.float64(-4)]),
]


def outcome(function, x):
    try:
        return function(x)
    except (FloatingPointError, RuntimeWarning) as error:
        return type(error), str(error)


@pytest.mark.parametrize(("function", "inputs"), PROGRAMS)
def test_errors_are_raised_as_asked(function, inputs):
    converted = autolax.convert(function)
    with np.errstate(all="ignore"):
        converted(inputs[0])
    for setting in (lambda: np.errstate(all="raise"), lambda: warnings.catch_warnings(action="error")):
        for x in inputs:
            with setting():
                ours, eager = outcome(converted, x), outcome(function, x)
            assert ours == (eager if type(eager) is tuple else pytest.approx(eager, nan_ok=True))


def test_a_warning_is_recorded_and_can_be_caught():
    def root_or_zero(x):
        try:
            return np.sqrt(x)
        except RuntimeWarning:
            return 0.0

    converted = autolax.convert(root_or_zero)
    with pytest.warns(RuntimeWarning, match="invalid value encountered in sqrt"):
        assert np.isnan(converted(np.float64(-4)))
    with warnings.catch_warnings(action="error"):
        assert [converted(np.float64(x)) for x in (-4, 4)] == [0, 2]


def test_a_reduction_that_overflows():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError, match="overflow"):
        autolax.convert(lambda x: x.sum())(np.full(2, 1e308))


def test_vectorize_does_not_guess_the_dtype():
    ramp = np.vectorize(lambda v: v if v > 0 else 0)
    with pytest.raises(autolax.ConversionError, match="an int on one path"):
        autolax.convert(lambda x: ramp(x))(np.array([-1.0, 2.5]))


def test_a_change_of_errstate_is_seen_where_numpy_is_handed_a_jax_array():
    logarithm, zero = autolax.convert(lambda x: np.log(x)), jnp.zeros(2)
    with np.errstate(all="ignore"):
        logarithm(zero)
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        logarithm(zero)
