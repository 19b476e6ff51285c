"""The benchmark's kernels, as plain Python. autolax, Numba and eager JAX all run this same source."""

import numpy as np

# Sequential: every iteration needs the one before.


def gcd_total(xs, ys):
    total = 0
    for i in range(len(xs)):
        a, b = xs[i], ys[i]
        while b != 0:
            a, b = b, a % b
        total += a
    return total


def thermostat(outside):
    inside, heating, switches = np.float32(20), False, 0
    for t in outside:
        if inside < 19 and not heating:
            heating = True
            switches += 1
        elif inside > 21:
            heating = False
        inside += (t - inside) / np.float32(16)
        if heating:
            inside += np.float32(2)
    return switches


def insertion_sort(values):
    a = values.copy()
    for i in range(1, len(a)):
        x, j = a[i], i
        while j > 0 and a[j - 1] > x:
            a[j] = a[j - 1]
            j -= 1
        a[j] = x
    return a


def common_subsequence(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
    for i in range(len(a)):
        for j in range(len(b)):
            if a[i] == b[j]:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table[-1, -1]


def ruin(losses, capital):
    for day in range(len(losses)):
        capital = capital - losses[day]
        if capital < 0:
            return day
    return -1


def page_rank(links, rank, steps):
    while steps > 0:
        rank = np.float32(0.85) * (links @ rank) + np.float32(0.15)
        steps = steps - 1
    return rank


def rare_refit(errors, model):
    for error in errors:
        if error > 2.5:
            model = np.sin(model @ model + np.float32(1)) / np.float32(64)
    return model


# Batchable: some or all of each iteration is independent of the others.


def huber_loss(residuals):
    total = 0.0
    for r in residuals:
        if abs(r) < 1:
            total += 0.5 * r * r
        else:
            total += abs(r) - 0.5
    return total


def nearest(points, query):
    best, where = np.inf, -1
    for i in range(len(points)):
        distance = ((points[i] - query) ** 2).sum()
        if distance < best:
            best, where = distance, i
    return where


def gram_matrix(xs, ys):
    out = np.zeros((len(xs), len(ys)), np.float32)
    for i in range(len(xs)):
        for j in range(len(ys)):
            out[i, j] = np.exp(-((xs[i] - ys[j]) ** 2))
    return out


def histogram(xs):
    counts = np.zeros(32, np.int32)
    for x in xs:
        counts[int(16 + 15 * np.tanh(x))] += 1
    return counts


def diffuse(u):
    for _ in range(50):
        new = u.copy()
        for i in range(1, len(u) - 1):
            new[i] = u[i] + np.float32(0.25) * (u[i - 1] - u[i] - u[i] + u[i + 1])
        u = new
    return u


def classify(xs, w1, w2):
    labels = np.zeros(len(xs), np.float32)
    for i in range(len(xs)):
        labels[i] = (np.tanh(xs[i] @ w1) @ w2).max()
    return labels


def reservoir(xs, w_in, w, w_out):
    state = np.zeros(len(w), np.float32)
    out = np.zeros((len(xs), w_out.shape[1]), np.float32)
    for t in range(len(xs)):
        state = np.tanh(xs[t] @ w_in + state @ w)
        out[t] = state @ w_out
    return out


def _normal(*shape, scale=1.0):
    return (scale * np.random.default_rng(shape).standard_normal(shape)).astype(np.float32)


def _integers(n, high, seed):
    return np.random.default_rng(seed).integers(1, high, n, dtype=np.int32)


#: For each kernel, its usual size and its arguments at a size. The work is proportional to the size.
SIZES = {
    gcd_total: (50_000, lambda n: (_integers(n, 10**6, 0), _integers(n, 10**6, 1))),
    thermostat: (500_000, lambda n: (10 + _normal(n),)),
    insertion_sort: (4_000_000, lambda n: (_normal(int(n**0.5)),)),
    common_subsequence: (2_000, lambda n: (_integers(n, 5, 0), _integers(250, 5, 1))),
    ruin: (2_000_000, lambda n: (np.resize(np.float32([2, -1]), n), np.float32(n // 4))),
    page_rank: (2_000, lambda n: (abs(_normal(128, 128)) / 128, np.ones(128, np.float32), np.int32(n))),
    rare_refit: (10_000, lambda n: (np.resize(np.float32([3] + [0] * 149), n), _normal(64, 64, scale=0.01))),
    huber_loss: (500_000, lambda n: (_normal(n),)),
    nearest: (100_000, lambda n: (_normal(n, 16), _normal(16))),
    gram_matrix: (1_000, lambda n: (_normal(n), _normal(500))),
    histogram: (500_000, lambda n: (_normal(n),)),
    diffuse: (20_000, lambda n: (_normal(n),)),
    classify: (4_000, lambda n: (_normal(n, 128), _normal(128, 256, scale=0.1), _normal(256, 10))),
    reservoir: (
        2_000,
        lambda n: (_normal(n, 300), *(_normal(*s, scale=0.05) for s in [(300, 48), (48, 48), (48, 300)])),
    ),
}
