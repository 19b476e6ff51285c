"""Newton's square root: a `while` on a traced test, a `raise`, and a gradient through both."""

import jax
import jax.numpy as jnp

import autolax


@autolax.convert
def sqrt(x, tolerance=1e-6):
    if x <= 0:
        raise ValueError(f"expected a positive number, not {x}")
    root = x
    while abs(root * root - x) > tolerance * x:
        root = (root + x / root) / 2
    return root


if __name__ == "__main__":
    root, slope = jax.value_and_grad(sqrt)(jnp.float32(2))
    print(f"sqrt(2) = {root:.6f}, with slope {slope:.6f}")
    assert jnp.isclose(root, 2**0.5) and jnp.isclose(slope, 0.5 / 2**0.5, rtol=1e-4)

    try:
        sqrt(jnp.float32(-1))
    except ValueError as error:
        print("sqrt(-1):", error)
