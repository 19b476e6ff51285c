"""Gradient descent that records its path and stops early.

The number of steps is traced, and an array needs a fixed size. So the path is allocated in full, and
returned with the number of rows that were filled.
"""

import jax
import jax.numpy as jnp

import autolax


def bowl(point):
    return (point[0] - 1) ** 2 + 2 * (point[1] + 2) ** 2


@autolax.convert
def descend(loss, point, rate=0.1, max_steps=1000):
    path = jnp.zeros((max_steps, len(point)))
    for step in range(max_steps):
        path[step] = point
        slope = jax.grad(loss)(point)
        if jnp.linalg.norm(slope) < 1e-3:
            break
        point = point - rate * slope
    return path, step + 1


if __name__ == "__main__":
    path, count = descend(bowl, jnp.array([5.0, 5.0]))
    path = path[:count]
    print(f"from {path[0]} to {path[-1]} in {count} steps")
    assert count < 100 and jnp.allclose(path[-1], jnp.array([1, -2]), atol=1e-3)
