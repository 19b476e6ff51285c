"""Recursions and a generator, each with the same algorithm written as loops. `INPUTS` has the arguments of each pair."""

import math

import numpy as np


def _partition(a, low, high):
    edge = low
    for i in range(low, high):
        if a[i] < a[high]:
            a[i], a[edge] = a[edge], a[i]
            edge += 1
    a[edge], a[high] = a[high], a[edge]
    return edge


def quicksort(a):
    def sort(low, high):
        if low < high:
            edge = _partition(a, low, high)
            sort(low, edge - 1)
            sort(edge + 1, high)

    a = a.copy()
    sort(0, len(a) - 1)
    return a


def quicksort_by_hand(a):
    a, stack = a.copy(), [(0, len(a) - 1)]
    while stack:
        low, high = stack.pop()
        if low < high:
            edge = _partition(a, low, high)
            stack += [(edge + 1, high), (low, edge - 1)]
    return a


def _halves(rate, a, b, fa, fb):
    middle = (a + b) / 2
    value = np.sin(rate * middle * middle)
    return middle, value, (middle - a) * (fa + value) / 2, (b - middle) * (value + fb) / 2


def quadrature(rate, tolerance):
    def refine(a, b, fa, fb, whole):
        middle, value, left, right = _halves(rate, a, b, fa, fb)
        if abs(left + right - whole) < tolerance:
            return left + right
        return refine(a, middle, fa, value, left) + refine(middle, b, value, fb, right)

    return refine(0.0, 2.0, 0.0, np.sin(4 * rate), math.inf)


def quadrature_by_hand(rate, tolerance):
    stack, total = [(0.0, 2.0, 0.0, np.sin(4 * rate), math.inf)], 0.0
    while stack:
        a, b, fa, fb, whole = stack.pop()
        middle, value, left, right = _halves(rate, a, b, fa, fb)
        if abs(left + right - whole) < tolerance:
            total += left + right
        else:
            stack += [(middle, b, value, fb, right), (a, middle, fa, value, left)]
    return total


def euclid(xs, ys):
    def gcd(a, b):
        return a if b == 0 else gcd(b, a % b)

    return sum(gcd(x, y) for x, y in zip(xs, ys, strict=True))


def euclid_by_hand(xs, ys):
    total = 0
    for a, b in zip(xs, ys, strict=True):
        while b != 0:
            a, b = b, a % b
        total += a
    return total


def orbit(rate, level):
    def iterates(x):
        while True:
            x = rate * x * (1 - x)
            yield x

    total = 0.0
    for x in iterates(0.1):
        total += x
        if total > level:
            return x


def orbit_by_hand(rate, level):
    x, total = 0.1, 0.0
    while True:
        x = rate * x * (1 - x)
        total += x
        if total > level:
            return x


_rng = np.random.default_rng(0)
INPUTS = {
    (quicksort, quicksort_by_hand): (_rng.random(50_000),),
    (quadrature, quadrature_by_hand): (np.float64(9), np.float64(1e-13)),
    (euclid, euclid_by_hand): tuple(_rng.integers(1, 10**9, (2, 20_000))),
    (orbit, orbit_by_hand): (np.float64(3.2), np.float64(400_000)),
}
