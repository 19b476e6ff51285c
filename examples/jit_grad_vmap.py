"""`jit`, `grad` and `vmap` on top of a converted function."""

import jax
import jax.numpy as jnp

import autolax


@autolax.convert
def square_until_large(x):
    while x < 100:
        x = x * x
    return x


if __name__ == "__main__":
    xs = jnp.array([2.0, 5.0, 20.0, 200.0])
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(square_until_large)))(xs)
    print("values:", values)
    print("slopes:", slopes)

    # Each lane runs its own number of iterations: 3, 2, 1 and 0.
    powers = jnp.array([8, 4, 2, 1])
    assert jnp.allclose(values, xs**powers)
    assert jnp.allclose(slopes, powers * xs ** (powers - 1))
