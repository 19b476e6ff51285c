"""Small loops, each written so that one of the optimiser's rules has as much as possible to gain on it."""

import jax
import jax.numpy as jnp
import numpy as np

R = np.random.default_rng(0)
N = 200_000
PATTERNS = {}


def on(*args):
    return lambda fn: PATTERNS.setdefault(fn, args) and fn


def floats(*shape):
    return R.standard_normal(shape).astype(np.float32)


def ints(high, size=N):
    return R.integers(0, high, size, np.int32)


@on(ints(10**9, 20_000))
def digit_sums(ks):
    total = 0
    for k in ks:
        while k > 0:
            total, k = total + k % 10, k // 10
    return total


@on(np.int32(N), np.int32(-7))
def halve_and_mix(n, k):
    for i in range(n):
        k = k // 2 + k % 8 - i
    return k


@on(floats(N), np.int32(N))
def sum_of_a_prefix(xs, n):
    total = 0.0
    for i in range(n):
        total += np.tanh(xs[i]) * np.log(1 + xs[i] ** 2)
    return total


@on(floats(N))
def first_above(xs):
    for i, x in enumerate(xs):
        if x > 9:
            return i
    return -1


@on(floats(N))
def until_the_sum_is_large(xs):
    total, i = 0.0, 0
    while True:
        if total > 1e9 or i >= N:
            break
        total += xs[i]
        i += 1
    return total


@on(floats(2000), ints(2000, 20_000), ints(2000, 20_000))
def swaps(xs, firsts, seconds):
    a = xs.copy()
    for i, j in zip(firsts, seconds, strict=True):
        if a[i] > a[j]:
            a[i], a[j] = a[j], a[i]
    return a


@on(floats(N))
def envelope(xs):
    level = 0.0
    for x in xs:
        level = 0.5 * level + 0.5 * x if x > level else 0.99 * level
    return level


@on(floats(20_000), floats(5000))
def rare_update(xs, w):
    for x in xs:
        w = w if x < 3 else jnp.tanh(w * x)
    return w


@on(floats(600))
def selection_sort(xs):
    a = xs.copy()
    for i in range(len(a)):
        best = i
        for j in range(i + 1, len(a)):
            if a[j] < a[best]:
                best = j
        a[i], a[best] = a[best], a[i]
    return a


@on(np.sort(floats(N // 2)), np.sort(floats(N // 2)))
def merge(xs, ys):
    out, i, j = np.zeros(N, np.float32), 0, 0
    while i < len(xs) and j < len(ys):
        if xs[i] < ys[j]:
            out[i + j] = xs[i]
            i += 1
        else:
            out[i + j] = ys[j]
            j += 1
    return out


@on(floats(N))
def index_of_the_largest(xs):
    best = 0
    for i in range(len(xs)):
        if xs[i] > xs[best]:
            best = i
    return best


@on(floats(N))
def low_and_high(xs):
    low = high = xs[0]
    for x in xs:
        if x < low:
            low = x
        elif x > high:
            high = x
    return low, high


@on(floats(5000, 64))
def discounted_returns(rewards):
    total, out = jnp.zeros(64), np.zeros((5000, 64), np.float32)
    for t in range(4999, -1, -1):
        total = rewards[t] + 0.99 * total
        out[t] = total
    return out


@on(floats(N), ints(1000))
def largest_in_each_group(xs, keys):
    top = np.zeros(1000, np.float32)
    for x, k in zip(xs, keys, strict=True):
        if x > top[k]:
            top[k] = x
    return top


@on(floats(20_000), ints(999, 20_000))
def ratings(xs, keys):
    rating = np.zeros(999, np.float32)
    for i, x in enumerate(xs):
        change = x + (rating[keys[i]] - rating[keys[i - 1]]) / 4
        rating[keys[i]] -= change
        rating[keys[i - 1]] += change
    return rating


@on(floats(N))
def second_order_filter(xs):
    ys = np.zeros(N, np.float32)
    for i in range(2, N):
        ys[i] = 0.5 * ys[i - 1] - 0.2 * ys[i - 2] + xs[i]
    return ys


@on(floats(N))
def interior_differences(xs):
    ys = np.zeros(N, np.float32)
    for i in range(1, N - 1):
        ys[i] = xs[i + 1] - xs[i - 1]
    return ys


@on(floats(N))
def total_variation(xs):
    total = previous = 0.0
    for x in xs:
        total += abs(x - previous)
        previous = x
    return total


@on(floats(N))
def clamped_stencil(xs):
    out = np.zeros(N, np.float32)
    for i in range(N):
        out[i] = xs[min(i + 1, N - 1)] + xs[max(i - 1, 0)]
    return out


@on(floats(N), floats(16))
def finite_filter(xs, taps):
    return jnp.stack([xs[i : i + 16] @ taps for i in range(N - 16)])


@on(floats(N))
def trailing_means(xs):
    return jnp.stack([xs[max(0, i - 7) : i + 1].mean() for i in range(N)])


@on(floats(2000, 64), ints(2000, 20_000))
def sum_of_some_rows(table, keys):
    return sum(table[k] for k in keys)


@on(floats(N, 3), floats(3))
def short_dots(rows, w):
    return sum(abs(row @ w) + (row * row).sum() for row in rows)


@on(floats(N, 2))
def cross_moment(points):
    return sum(x * y for x, y in points)


@on(floats(10_000, 50))
def best_of_each_row(rows):
    return jnp.stack([row.argmax() for row in rows])


@on(floats(2000, 200))
def covariance(rows):
    return sum(jnp.outer(row, row) for row in rows)


@on(floats(300, 300))
def matrix_product(a):
    out = np.zeros((300, 300), np.float32)
    for i in range(300):
        for j in range(300):
            for k in range(300):
                out[i, j] += a[i, k] * a[k, j]
    return out


@on(floats(300, 64))
def upper_gram_matrix(rows):
    out = np.zeros((300, 300), np.float32)
    for i in range(300):
        for j in range(i, 300):
            out[i, j] = rows[i] @ rows[j]
    return out


@on(floats(N), floats(12))
def horner(xs, coefficients):
    out = np.zeros(N, np.float32)
    for i, x in enumerate(xs):
        p = x
        for k in range(12):
            p = p * x + coefficients[k]
        out[i] = p
    return out


@on(jax.random.key(0), floats(16))
def random_walk(key, x):
    for _ in range(5000):
        key, sub = jax.random.split(key)
        x = 0.9 * x + jax.random.normal(sub, (16,))
    return x


@on(jax.random.key(0))
def chi_squared(key):
    return jnp.stack([(jax.random.normal(jax.random.fold_in(key, i), (16,)) ** 2).sum() for i in range(9000)])


@on(floats(2000, 32), floats(32, 128) / 8, floats(32, 128) / 8)
def lstm(xs, w, u):
    h = c = jnp.zeros(32)
    for x in xs:
        i, f, o, g = jnp.split(x @ w + h @ u, 4)
        c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
        h = jax.nn.sigmoid(o) * jnp.tanh(c)
    return h


@on(ints(40, 100) + 1, floats(100))
def knapsack(weights, values):
    best = np.zeros((101, 2000), np.float32)
    for i in range(1, 101):
        for room in range(2000):
            best[i, room] = best[i - 1, room]
            if weights[i - 1] <= room:
                best[i, room] = max(best[i, room], best[i - 1, room - weights[i - 1]] + values[i - 1])
    return best[-1]


@on(floats(100_000))
def partition(xs):
    a, low = np.array(xs), 0
    for i in range(len(a)):
        if a[i] < 0:
            a[i], a[low] = a[low], a[i]
            low += 1
    return a
