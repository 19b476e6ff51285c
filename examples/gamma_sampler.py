"""Marsaglia and Tsang's rejection sampler for the gamma distribution, written for one draw.

Under `vmap`, each draw loops until it is accepted.
"""

import math

import jax

import autolax


@autolax.convert
def gamma(key, shape):
    """One draw, for a shape of at least 1."""
    d = shape - 1 / 3
    c = 1 / math.sqrt(9 * d)
    while True:
        key, for_normal, for_uniform = jax.random.split(key, 3)
        x = jax.random.normal(for_normal)
        v = (1 + c * x) ** 3
        if v <= 0:
            continue
        u = jax.random.uniform(for_uniform)
        if u < 1 - 0.0331 * x**4 or math.log(u) < x**2 / 2 + d * (1 - v + math.log(v)):
            return d * v


def main():
    keys = jax.random.split(jax.random.key(0), 20_000)
    draws = jax.vmap(gamma, (0, None))(keys, 2.5)
    print(f"mean {draws.mean():.2f} and variance {draws.var():.2f}, where both should be 2.5")
    assert abs(draws.mean() - 2.5) < 0.1 and abs(draws.var() - 2.5) < 0.2


if __name__ == "__main__":
    main()
