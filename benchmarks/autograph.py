"""Each kernel with the least change that TensorFlow's AutoGraph needs: its ops, and no item assignment."""

import tensorflow as tf


def _set(array, index, value):
    return tf.tensor_scatter_nd_update(array, [index], [value])


def gcd_total(xs, ys):
    total = 0
    for i in tf.range(len(xs)):
        a, b = xs[i], ys[i]
        while b != 0:
            a, b = b, a % b
        total += a
    return total


def thermostat(outside):
    inside, heating, switches = 20.0, False, 0
    for t in outside:
        if inside < 19 and not heating:
            heating = True
            switches += 1
        elif inside > 21:
            heating = False
        inside += (t - inside) / 16
        if heating:
            inside += 2
    return switches


def insertion_sort(a):
    for i in tf.range(1, len(a)):
        x, j = a[i], i
        while j > 0 and a[j - 1] > x:
            a = _set(a, [j], a[j - 1])
            j -= 1
        a = _set(a, [j], x)
    return a


def common_subsequence(a, b):
    table = tf.zeros((len(a) + 1, len(b) + 1), tf.int32)
    for i in tf.range(len(a)):
        for j in tf.range(len(b)):
            cell = table[i, j] + 1 if a[i] == b[j] else tf.maximum(table[i, j + 1], table[i + 1, j])
            table = _set(table, [i + 1, j + 1], cell)
    return table[-1, -1]


def ruin(losses, capital):
    found = -1
    for day in tf.range(len(losses)):
        capital = capital - losses[day]
        if capital < 0:
            found = day
            break
    return found


def page_rank(links, rank, steps):
    while steps > 0:
        rank = 0.85 * tf.linalg.matvec(links, rank) + 0.15
        steps = steps - 1
    return rank


def rare_refit(errors, model):
    for error in errors:
        if error > 2.5:
            model = tf.sin(model @ model + 1) / 64
    return model


def huber_loss(residuals):
    total = 0.0
    for r in residuals:
        if abs(r) < 1:
            total += 0.5 * r * r
        else:
            total += abs(r) - 0.5
    return total


def nearest(points, query):
    best, where = float("inf"), -1
    for i in tf.range(len(points)):
        distance = tf.reduce_sum((points[i] - query) ** 2)
        if distance < best:
            best, where = distance, i
    return where


def gram_matrix(xs, ys):
    out = tf.zeros((len(xs), len(ys)))
    for i in tf.range(len(xs)):
        for j in tf.range(len(ys)):
            out = _set(out, [i, j], tf.exp(-((xs[i] - ys[j]) ** 2)))
    return out


def histogram(xs):
    counts = tf.zeros(32, tf.int32)
    for x in xs:
        counts = tf.tensor_scatter_nd_add(counts, [[int(16 + 15 * tf.tanh(x))]], [1])
    return counts


def diffuse(u):
    for _ in tf.range(50):
        new = u
        for i in tf.range(1, len(u) - 1):
            new = _set(new, [i], u[i] + 0.25 * (u[i - 1] - u[i] - u[i] + u[i + 1]))
        u = new
    return u


def classify(xs, w1, w2):
    labels = tf.zeros(len(xs))
    for i in tf.range(len(xs)):
        labels = _set(labels, [i], tf.reduce_max(tf.tanh(xs[i][None] @ w1) @ w2))
    return labels


def reservoir(xs, w_in, w, w_out):
    state = tf.zeros((1, len(w)))
    out = tf.zeros((len(xs), w_out.shape[1]))
    for t in tf.range(len(xs)):
        state = tf.tanh(xs[t][None] @ w_in + state @ w)
        out = _set(out, [t], (state @ w_out)[0])
    return out
