"""Each kernel transcribed directly into `lax`, and, where it can be, vectorised by hand.

Those with one loop and no branch on data also have a Python loop for `jax.jit` to unroll.
"""

import jax.numpy as jnp
from jax import lax


def gcd_total(xs, ys):
    def add(total, pair):
        return total + lax.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), pair)[0], None

    return lax.scan(add, 0, (xs, ys))[0]


def thermostat(outside):
    def step(state, t):
        inside, heating, switches = state
        heating, switches = lax.cond(
            (inside < 19) & ~heating,
            lambda: (True, switches + 1),
            lambda: (lax.cond(inside > 21, lambda: False, lambda: heating), switches),
        )
        inside += (t - inside) / 16
        return (lax.cond(heating, lambda: inside + 2, lambda: inside), heating, switches), None

    return lax.scan(step, (jnp.float32(20), False, 0), outside)[0][2]


def insertion_sort(values):
    def insert(i, a):
        x = a[i]
        a, j = lax.while_loop(
            lambda s: (s[1] > 0) & (s[0][s[1] - 1] > x),
            lambda s: (s[0].at[s[1]].set(s[0][s[1] - 1]), s[1] - 1),
            (a, i),
        )
        return a.at[j].set(x)

    return lax.fori_loop(1, len(values), insert, values)


def common_subsequence(a, b):
    def row(i, table):
        def cell(j, t):
            return t.at[i + 1, j + 1].set(
                jnp.where(a[i] == b[j], t[i, j] + 1, jnp.maximum(t[i, j + 1], t[i + 1, j]))
            )

        return lax.fori_loop(0, len(b), cell, table)

    return lax.fori_loop(0, len(a), row, jnp.zeros((len(a) + 1, len(b) + 1), jnp.int32))[-1, -1]


def ruin(losses, capital):
    day, capital = lax.while_loop(
        lambda s: (s[0] < len(losses)) & (s[1] >= 0), lambda s: (s[0] + 1, s[1] - losses[s[0]]), (0, capital)
    )
    return jnp.where(capital < 0, day - 1, -1)


def page_rank(links, rank, steps):
    return lax.fori_loop(0, steps, lambda _, rank: 0.85 * (links @ rank) + 0.15, rank)


def rare_refit(errors, model):
    def step(model, error):
        return lax.cond(error > 2.5, lambda: jnp.sin(model @ model + 1) / 64, lambda: model), None

    return lax.scan(step, model, errors)[0]


def huber_loss(residuals):
    def add(total, r):
        return lax.cond(abs(r) < 1, lambda: total + 0.5 * r * r, lambda: total + (abs(r) - 0.5)), None

    return lax.scan(add, 0.0, residuals)[0]


def huber_loss_vectorised(r):
    return jnp.where(abs(r) < 1, 0.5 * r * r, abs(r) - 0.5).sum()


def nearest(points, query):
    def visit(i, state):
        distance = ((points[i] - query) ** 2).sum()
        return lax.cond(distance < state[0], lambda: (distance, i), lambda: state)

    return lax.fori_loop(0, len(points), visit, (jnp.inf, -1))[1]


def nearest_vectorised(points, query):
    return ((points - query) ** 2).sum(1).argmin()


def gram_matrix(xs, ys):
    def row(i, out):
        return lax.fori_loop(
            0, len(ys), lambda j, out: out.at[i, j].set(jnp.exp(-((xs[i] - ys[j]) ** 2))), out
        )

    return lax.fori_loop(0, len(xs), row, jnp.zeros((len(xs), len(ys))))


def gram_matrix_vectorised(xs, ys):
    return jnp.exp(-((xs[:, None] - ys) ** 2))


def histogram(xs):
    def count(counts, x):
        return counts.at[(16 + 15 * jnp.tanh(x)).astype(int)].add(1), None

    return lax.scan(count, jnp.zeros(32, jnp.int32), xs)[0]


def histogram_vectorised(xs):
    return jnp.zeros(32, jnp.int32).at[(16 + 15 * jnp.tanh(xs)).astype(int)].add(1)


def diffuse(u):
    def step(_, u):
        def point(i, new):
            return new.at[i].set(u[i] + 0.25 * (u[i - 1] - u[i] - u[i] + u[i + 1]))

        return lax.fori_loop(1, len(u) - 1, point, u)

    return lax.fori_loop(0, 50, step, u)


def diffuse_vectorised(u):
    def step(_, u):
        return u.at[1:-1].set(u[1:-1] + 0.25 * (u[:-2] - u[1:-1] - u[1:-1] + u[2:]))

    return lax.fori_loop(0, 50, step, u)


def classify(xs, w1, w2):
    return lax.map(lambda x: (jnp.tanh(x @ w1) @ w2).max(), xs)


def classify_vectorised(xs, w1, w2):
    return (jnp.tanh(xs @ w1) @ w2).max(1)


def reservoir(xs, w_in, w, w_out):
    def step(state, x):
        state = jnp.tanh(x @ w_in + state @ w)
        return state, state @ w_out

    return lax.scan(step, jnp.zeros(len(w)), xs)[1]


def reservoir_vectorised(xs, w_in, w, w_out):
    return lax.scan(lambda state, x: (jnp.tanh(x + state @ w),) * 2, jnp.zeros(len(w)), xs @ w_in)[1] @ w_out


def histogram_unrolled(xs):
    counts = jnp.zeros(32, jnp.int32)
    for x in xs:
        counts = counts.at[(16 + 15 * jnp.tanh(x)).astype(int)].add(1)
    return counts


def classify_unrolled(xs, w1, w2):
    return jnp.stack([(jnp.tanh(x @ w1) @ w2).max() for x in xs])


def reservoir_unrolled(xs, w_in, w, w_out):
    state, out = jnp.zeros(len(w)), []
    for x in xs:
        state = jnp.tanh(x @ w_in + state @ w)
        out.append(state @ w_out)
    return jnp.stack(out)
