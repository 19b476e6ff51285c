"""Fit a line with a robust loss. The whole of the training loop is one compiled program."""

import jax
import jax.numpy as jnp

import autolax


def huber(residual):
    """A callee needs no decorator, even when it is called through `jax.vmap` and `jax.grad`."""
    if abs(residual) <= 1:
        return residual**2 / 2
    return abs(residual) - 0.5


def loss(params, xs, ys):
    return jax.vmap(huber)(params["slope"] * xs + params["intercept"] - ys).mean()


@autolax.convert
def fit(xs, ys, epochs=300, rate=0.5):
    params, losses = {"slope": 0.0, "intercept": 0.0}, []
    for _ in range(epochs):
        value, grads = jax.value_and_grad(loss)(params, xs, ys)
        for name in params:
            params[name] -= rate * grads[name]
        losses.append(value)
    return params, jnp.stack(losses)


if __name__ == "__main__":
    xs = jnp.linspace(-1, 1, 100)
    ys = 3 * xs + 2 + 0.1 * jax.random.normal(jax.random.key(0), xs.shape)
    params, losses = fit(xs, ys)
    print(f"y = {params['slope']:.2f} x + {params['intercept']:.2f}")
    print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
    assert abs(params["slope"] - 3) < 0.1 and abs(params["intercept"] - 2) < 0.1
