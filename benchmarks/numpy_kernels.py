"""Sequential NumPy code in 64 bits, as people write it for Numba. `INPUTS` has the arguments of each kernel."""

import math

import numpy as np


def shuffle(order, picks):
    order = order.copy()
    for i in range(len(order) - 1, 0, -1):
        j = int(picks[i] * (i + 1))
        order[i], order[j] = order[j], order[i]
    return order


def components(parent, edges):
    parent, count = parent.copy(), len(parent)
    for edge in range(len(edges)):
        a, b = edges[edge, 0], edges[edge, 1]
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        while parent[b] != b:
            parent[b] = parent[parent[b]]
            b = parent[b]
        if a != b:
            parent[max(a, b)] = min(a, b)
            count -= 1
    return count


def knapsack(weights, prices):
    best = np.zeros(2001)
    for item in range(len(weights)):
        for room in range(2000, weights[item] - 1, -1):
            best[room] = max(best[room], best[room - weights[item]] + prices[item])
    return best[-1]


def tridiagonal(diagonal, right):
    n, pivots, x = len(right), diagonal.copy(), right.copy()
    for i in range(1, n):
        pivots[i] -= 1 / pivots[i - 1]
        x[i] -= x[i - 1] / pivots[i - 1]
    x[-1] /= pivots[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - x[i + 1]) / pivots[i]
    return x


def forward_substitution(lower, right):
    x = np.zeros(len(right))
    for i in range(len(right)):
        x[i] = (right[i] - (lower[i, :i] * x[:i]).sum()) / lower[i, i]
    return x


def recent_peak(xs):
    peaks = np.zeros(len(xs))
    for i in range(len(xs)):
        peaks[i] = xs[max(0, i - 7) : i + 1].max()
    return peaks


def row_sums(starts, entries):
    sums = np.zeros(len(starts) - 1)
    for row in range(len(sums)):
        sums[row] = entries[starts[row] : starts[row + 1]].sum()
    return sums


def observer(motion, gain, readings):
    state = np.zeros(4)
    for reading in readings:
        state = motion @ state
        state = state + gain * (reading - state[0])
    return state


def potential(points):
    total = 0.0
    for i in range(len(points)):
        for j in range(i):
            total += 1 / math.sqrt((points[i, 0] - points[j, 0]) ** 2 + (points[i, 1] - points[j, 1]) ** 2)
    return total


_rng = np.random.default_rng(0)
_starts = np.cumsum(_rng.integers(0, 12, 50_000))
INPUTS = {
    shuffle: (np.arange(200_000), _rng.random(200_000)),
    components: (np.arange(100_000), _rng.integers(0, 100_000, (100_000, 2))),
    knapsack: (_rng.integers(1, 100, 200), _rng.random(200)),
    tridiagonal: (_rng.random(200_000) + 3, _rng.random(200_000)),
    forward_substitution: (_rng.random((1000, 1000)) + 1000 * np.eye(1000), _rng.random(1000)),
    recent_peak: (_rng.random(100_000),),
    row_sums: (_starts, _rng.random(_starts[-1])),
    observer: (np.eye(4) * 0.9 + np.eye(4, k=1) * 0.1, np.full(4, 0.05), _rng.random(50_000)),
    potential: (_rng.random((1000, 2)),),
}
