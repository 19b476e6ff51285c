"""A norm that is tested before it is used puts no NaN in the gradient where it is zero."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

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


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("program", [normalise, leave_early, floor, nested, pull, converge])
def test_the_gradient_is_the_eager_one(program, optimize):
    xs = jnp.array([[0.0, 0.0], [3.0, 4.0]])
    want = np.stack([jax.grad(program)(x) for x in xs])
    slope = jax.grad(autolax.convert(program, optimize=optimize))
    assert np.isfinite(want).all()
    np.testing.assert_allclose(np.stack([slope(x) for x in xs]), want, 1e-4, 1e-6)
    np.testing.assert_allclose(jax.vmap(slope)(xs), want, 1e-4, 1e-6)


def test_a_root_that_nothing_tests_keeps_its_infinite_slope():
    assert jax.grad(autolax.convert(lambda x: jnp.sqrt(x)))(0.0) == jnp.inf


def test_the_norm_is_computed_once():
    compiled = autolax.convert(normalise).lower(jnp.ones(8)).compile().as_text()
    assert compiled.count(" sqrt(") == 1
