"""An ODE solver that picks its own steps, and the gradient of its answer.

The number of steps depends on the data, and `jax.grad` still goes through the `while`.
"""

import jax
import jax.numpy as jnp

import autolax


@autolax.convert
def solve(f, y, t_end, *params, tol=1e-5):
    """Bogacki-Shampine 3(2), from t = 0."""
    t, h, steps = 0.0, 0.1, 0
    while t < t_end:
        h = min(h, t_end - t)
        k1 = f(y, *params)
        k2 = f(y + h / 2 * k1, *params)
        k3 = f(y + 3 * h / 4 * k2, *params)
        proposal = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        estimate = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * f(proposal, *params)) / 72
        # The step size is a choice of the solver, and no part of the solution.
        error = jax.lax.stop_gradient(jnp.abs(estimate).max()) / tol
        if error <= 1:
            t, y, steps = t + h, proposal, steps + 1
        h *= min(5.0, max(0.2, 0.9 * (error + 1e-9) ** (-1 / 3)))
    return y, steps


def spring(y, omega):
    return jnp.array([y[1], -(omega**2) * y[0]])


def position(omega):
    y, steps = solve(spring, jnp.array([1.0, 0.0]), 2.0, omega)
    return y[0], steps


def main():
    for omega in 1.0, 4.0:
        (x, steps), slope = jax.value_and_grad(position, has_aux=True)(omega)
        print(f"omega = {omega}: x(2) = {x:.3f} after {steps} steps, dx/domega = {slope:.3f}")
        assert abs(x - jnp.cos(2 * omega)) < 1e-2
        assert abs(slope + 2 * jnp.sin(2 * omega)) < 1e-2


if __name__ == "__main__":
    main()
