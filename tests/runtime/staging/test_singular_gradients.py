"""What is computed ahead of its guard puts no NaN in the gradient where the guard rules it out."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import primitives

import autolax


def normalise(x):
    length = jnp.linalg.norm(x)
    return (x / length if length > 1e-6 else x)[0]


def leave_early(x):
    length = jnp.sqrt(x @ x)
    if length == 0:
        return x.sum()
    return x[0] * length


def floor(x):
    return x[0] / max((x @ x) ** 0.5, 0.1)


def nested(x):
    length = jnp.hypot(x[0], x[1])
    if x[0] > -5:
        if length > 0:
            return length
    return 3 * x[1]


def pull(x):
    points, total = jnp.outer(jnp.arange(12.0), x), 0.0
    for point in points:
        distance = jnp.linalg.norm(point - x)
        if distance > 0:
            total += 1 / distance
    return total + x[0]


def converge(x):
    y, error = x + 8, 1.0
    while error > 0:
        y = x + jnp.floor((y - x) / 4) + 0 * error
        error = jnp.linalg.norm(y - x)
    return y[0]


def unit(x):
    length = jnp.linalg.norm(x)
    direction = x / length
    return direction[0] if length > 0 else x[1]


def entropy(x):
    total = x[1]
    for p in jnp.tile(x, 6):
        term = -p * jnp.log(p)
        if p > 0:
            total += term
    return total


def quadratic(x):
    discriminant = x[0] - 1
    root = (jnp.sqrt(discriminant) - x[1]) / 2
    if discriminant >= 0:
        return root
    return x[1]


def skip_bad_step(x):
    step = (x[0] + 1) / x[1]
    return x[0] - step if jnp.isfinite(step) else x[0]


def ratio(x):
    top, bottom = x
    quotient, square = top / bottom, (top / bottom) ** 2
    return (quotient if bottom else top) + (square if abs(bottom) > 0.1 else 0)


def last_of_a_history_of_norms(x):
    norms = []
    for _ in range(10):
        norms.append(jnp.linalg.norm(x))
        x = x * 0.9 + 1
    return x.sum() + norms[-1]


def error_that_is_overwritten(x):
    for _ in range(10):
        error = jnp.linalg.norm(x)
        x = x * 1.1 + 1
    return x.sum() + error


def std_as_a_method(x):
    s = x.std()
    if s < 1e-6:
        return x.sum()
    return (x / s).sum()


def clip_by_norm(x):
    return (x * min(1.0, 1 / (jnp.linalg.norm(x) + 1e-6))).sum()


def hinge_on_a_norm(x):
    return x.sum() + max(0.0, jnp.linalg.norm(x) - 1) ** 2


def guard_on_something_else(x):
    count = (x > 0).sum()
    mean = x.sum() / count.astype(float)
    return mean if x[0] > 0 else x[1]


def softplus(x):
    z = 200 - 66 * x[0]
    grown = jnp.exp(z)
    return jnp.log1p(grown) if z < 20 else z


def missing_data(x):
    total = 0.0
    for target in jnp.tile(jnp.array([1.0, jnp.nan]), 5):
        error = (x[0] * x[1] - target) ** 2
        if not math.isnan(target):
            total += error
    return total


def larger_logarithm(x):
    return max(jnp.log(x[0] + 2), jnp.log(x[1]))


def element_of_a_unit_vector(x):
    first, _ = x / jnp.linalg.norm(x)
    return first if x[0] else x[1]


def used_after_another_branch(x):
    inverse, total = 1 / x[0], x[1]
    if x[0] > 0:
        total += inverse
    product = inverse * x[1]
    return total + product if x[1] > 0 else total


def product_with_a_matrix(x):
    matrix = jnp.outer(jnp.arange(40.0), x + 1)
    image = matrix @ (x / x.sum())
    return image[1] if x[0] > 0 else matrix[1, 0]


def rearranged(x):
    logs = jnp.stack([jnp.log(x), x]).T.reshape(4)[:1]
    return logs.sum() if x[0] > 0 else x[1]


ROOTS = [
    normalise,
    leave_early,
    floor,
    nested,
    pull,
    converge,
    std_as_a_method,
    clip_by_norm,
    hinge_on_a_norm,
]
UNUSED_ITERATIONS = [last_of_a_history_of_norms, error_that_is_overwritten]
POLES = [
    unit, entropy, quadratic, skip_bad_step, ratio, guard_on_something_else, softplus, missing_data,
    larger_logarithm, element_of_a_unit_vector, used_after_another_branch, product_with_a_matrix, rearranged,
]  # fmt: skip


@pytest.mark.parametrize(
    ("program", "optimize"),
    [
        *((each, True) for each in ROOTS + UNUSED_ITERATIONS + POLES),
        *((each, False) for each in (normalise, pull, entropy)),
    ],
)
def test_the_gradient_is_the_eager_one(program, optimize):
    xs = jnp.array([[0.0, 0.0], [3.0, 4.0]])
    want = np.stack([jax.grad(program)(x) for x in xs])
    slope = jax.grad(autolax.convert(program, optimize=optimize))
    assert np.isfinite(want).all()
    np.testing.assert_allclose(np.stack([slope(x) for x in xs]), want, 1e-4, 1e-6)
    np.testing.assert_allclose(jax.vmap(slope)(xs), want, 1e-4, 1e-6)


@pytest.mark.parametrize("program", [unit, entropy, larger_logarithm, product_with_a_matrix])
def test_lanes_that_share_an_argument_add_no_nan_to_its_gradient(program):
    xs, shift = jnp.array([[0.0, 0.0], [3.0, 4.0]]), jnp.zeros(2)
    shifted = lambda shift, x: program(x + shift)
    want = sum(jax.grad(shifted)(shift, x) for x in xs)
    got = jax.grad(lambda shift: jax.vmap(autolax.convert(shifted), (None, 0))(shift, xs).sum())(shift)
    np.testing.assert_allclose(got, want, 1e-4, 1e-6)


@pytest.mark.parametrize(
    "second", [jax.hessian, lambda f: jax.jacrev(jax.grad(f)), lambda f: jax.jacrev(jax.jacfwd(f))]
)
def test_second_derivatives_are_right_where_a_cotangent_happens_to_be_zero(second):
    def program(x):
        error = jnp.log(x[0] * x[1])
        return error**2 if x[0] > 0 else x[1]

    np.testing.assert_allclose(second(autolax.convert(program))(jnp.ones(2)), np.full((2, 2), 2), 1e-5)


def test_a_tested_root_that_is_used_keeps_its_infinite_slope():
    def program(x):
        root = jnp.sqrt(x)
        return root if root < 1 else x

    assert jax.grad(autolax.convert(program))(0.0) == jax.grad(program)(0.0) == jnp.inf


def test_a_closed_over_tracer_keeps_its_derivative():
    def loss(scale, convert):
        def program(x):
            quotient = scale / x
            return quotient if x > 0 else x

        return convert(program)(jnp.float32(2))

    assert jax.grad(loss)(3.0, autolax.convert) == 0.5


def test_a_root_that_nothing_tests_keeps_its_infinite_slope():
    assert jax.grad(autolax.convert(lambda x: jnp.sqrt(x)))(0.0) == jnp.inf


def test_nothing_is_checked_until_a_derivative_is_taken():
    def program(x):
        quotient = x[0] / x[1]
        return quotient if x[2] > 0 else -quotient

    assert "is_finite" not in primitives(program, np.ones(3))


def test_the_norm_is_computed_once():
    compiled = autolax.convert(normalise).lower(jnp.ones(8)).compile().as_text()
    assert compiled.count(" sqrt(") == 1


def test_a_polynomial_has_a_second_derivative_at_zero():
    def polynomial(x):
        return sum(c * x**k for k, c in enumerate(jnp.arange(2.0, 12.0)))

    assert jax.hessian(autolax.convert(polynomial))(0.0) == 8
    assert jax.grad(autolax.convert(polynomial))(1.0) == sum(k * (k + 2) for k in range(10))
