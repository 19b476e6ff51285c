"""A piecewise function, written with `if`, `elif` and early returns."""

import jax
import jax.numpy as jnp

import autolax


@autolax.convert
def smoothstep(x):
    if x <= 0:
        return 0.0
    elif x >= 1:
        return 1.0
    return x * x * (3 - 2 * x)


if __name__ == "__main__":
    xs = jnp.linspace(-0.5, 1.5, 9)
    ys = jax.vmap(smoothstep)(xs)
    print(ys)
    # With no array among its arguments, the function runs as plain Python.
    assert ys.tolist() == [smoothstep(x) for x in xs.tolist()]
