"""Estimate pi by throwing darts, with a PRNG key carried through the loop."""

import jax
import jax.numpy as jnp

import autolax


@autolax.convert
def estimate_pi(key, darts):
    hits = 0
    for _ in range(darts):
        key, subkey = jax.random.split(key)
        x, y = jax.random.uniform(subkey, (2,))
        if x * x + y * y <= 1:
            hits += 1
    return 4 * hits / darts


if __name__ == "__main__":
    estimate = estimate_pi(jax.random.key(0), jnp.int32(20_000))
    print(f"pi is about {estimate:.3f}")
    assert abs(estimate - jnp.pi) < 0.05
