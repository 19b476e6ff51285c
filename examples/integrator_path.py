"""An integrator that picks its own steps, and returns every point that it accepts.

The lists grow until the end is reached, so each call gives arrays of another length.
"""

import numpy as np

import autolax


@autolax.convert
def integrate(f, y, t_end, tol):
    """Heun's method, with Euler's for the error."""
    t, h = 0.0, 0.1
    times, states = [t], [y]
    while t < t_end:
        h = min(h, t_end - t)
        k1 = f(y)
        k2 = f(y + h * k1)
        error = h / 2 * np.abs(k2 - k1).max() / tol
        if error <= 1:
            t, y = t + h, y + h / 2 * (k1 + k2)
            times.append(t)
            states.append(y)
        h *= min(2.0, 0.9 / np.sqrt(error + 1e-12))
    return np.array(times), np.stack(states)


def pendulum(y):
    return np.array([y[1], -np.sin(y[0])])


def main():
    for angle in 0.1, 3.0:
        times, states = integrate(pendulum, np.array([angle, 0.0]), 5.0, 1e-3)
        energy = states[:, 1] ** 2 / 2 - np.cos(states[:, 0])
        print(f"from {angle}: {len(times)} points, and the energy drifts by {np.ptp(energy):.0e}")
        assert np.isclose(times[-1], 5) and np.ptp(energy) < 1e-2


if __name__ == "__main__":
    main()
