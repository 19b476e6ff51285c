"""flax's nnx modules hold their state, and a change to it reaches the caller."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import autolax

# It imports private names of JAX, so it breaks on some releases: flax 0.12.12 does on JAX 0.12.2.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

X = jnp.asarray(np.random.default_rng(0).normal(size=(6, 2)), jnp.float32)
Y = X[:, :1] - 2 * X[:, 1:]


def assert_close(got, want):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5), got, want)


def test_nnx_state_changed_in_a_loop_reaches_the_caller():
    def train(model, optimizer, x, y):
        loss = jnp.inf
        while loss > 2:
            loss, grads = nnx.value_and_grad(lambda m: jnp.mean((m(x) - y) ** 2))(model)
            optimizer.update(model, grads)
        return loss

    def run(train):
        model = nnx.Linear(2, 1, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.sgd(0.2), wrt=nnx.Param)
        return train(model, optimizer, X, 3 * Y), model.kernel[...], optimizer.step[...]

    assert_close(run(autolax.convert(train)), run(train))


class Counter(nnx.Module):
    def __init__(self):
        self.count = nnx.Variable(jnp.int32(0))

    def __call__(self, x):
        if x > 0:
            self.count[...] += 1


def test_an_nnx_variable_changes_only_on_the_path_taken():
    @autolax.convert
    def feed(counter, xs):
        for x in xs:
            counter(x)

    counter = Counter()
    feed(counter, X.ravel())
    assert counter.count[...] == (X > 0).sum()


def test_a_module_in_a_sequential_may_branch():
    class Flip(nnx.Module):
        def __call__(self, x):
            return x if x[0, 0] > 0 else -2 * x

    model = nnx.Sequential(Flip(), nnx.Sequential(Flip()))
    for x in (X, -X):
        assert_close(autolax.convert(lambda x: model(x))(x), model(x))
