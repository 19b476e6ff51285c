"""Slices whose length follows the index of a long static loop."""

import numpy as np
import pytest
from oracle import check

import autolax

RANDOM = np.random.default_rng(0)
SERIES, SQUARE = RANDOM.normal(size=200), RANDOM.normal(size=(40, 40))
POSITIVE = SQUARE @ SQUARE.T + 40 * np.eye(40)


def cholesky(a):
    low = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            low[i, j] = (a[i, j] - low[i, :j] @ low[j, :j]) / low[j, j]
        low[i, i] = np.sqrt(a[i, i] - np.dot(low[i, :i], low[i, :i]))
    return low


def reduce_rows(a):
    for k in range(len(a) - 1):
        a[k + 1 :, k:] -= np.outer(a[k + 1 :, k] / a[k, k], a[k, k:])


def back_substitute(a):
    x = np.ones(len(a))
    for i in reversed(range(len(a))):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


def smooth(xs):
    return np.array([xs[max(0, i - 3) : i + 2].mean() for i in range(len(xs))])


def drawdown(xs):
    worst = 0.0
    for i in range(1, len(xs)):
        worst = max(worst, np.max(xs[:i]) - xs[i:-1].sum())
    return worst


def widest_in_the_middle(xs):
    return sum(xs[i : i + min(i, 60 - i) // 10].sum() for i in range(61))


def prefixes(xs):
    return [xs[:i] * 2 for i in range(34)]


STAGED = [
    (cholesky, POSITIVE),
    (reduce_rows, POSITIVE),
    (back_substitute, POSITIVE),
    (smooth, SERIES),
    (drawdown, SERIES),
]


@pytest.mark.parametrize(("program", "argument"), STAGED, ids=lambda x: getattr(x, "__name__", ""))
def test_the_loop_is_staged(program, argument):
    check(program, (argument,))
    assert "unrolled" not in str(autolax.explain(program, argument.copy()))


@pytest.mark.parametrize("program", [widest_in_the_middle, prefixes])
def test_a_loop_that_needs_the_lengths_is_still_right(program):
    check(program, (SERIES,))


def test_a_static_table_that_the_loop_fills_and_uses():
    def filtered(xs):
        weights, level = np.ones(len(xs)), 0.0
        for i in range(1, len(xs)):
            weights[i] = weights[i - 1] / (1 + weights[i - 1])
            level += weights[i] * (xs[i] - level)
        return level, weights

    check(filtered, (SERIES,))
    assert "unrolled" not in str(autolax.explain(filtered, SERIES))


def test_elements_of_views_that_were_made_before_the_loop():
    def walk(a, shift):
        inner = a[::-1, 1::3][2:]
        column = a[:, shift]
        for i in range(len(inner)):
            inner[i, shift] = inner[i - 1, -1] + column[-i]
        return inner.sum()

    check(
        walk, *((SQUARE, np.uint8(shift)) for shift in (0, 12, 13)), (SQUARE, np.int64(-2)), raises=IndexError
    )
