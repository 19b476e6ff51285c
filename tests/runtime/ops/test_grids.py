"""Lists of lists of numbers that staged loops index, as first drafts of dynamic programs have them."""

import collections
import copy
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autolax
from autolax.testing import assert_equivalent

COSTS = [[(3 * i + j * j) % 7 for j in range(12)] for i in range(12)]


def common_subsequence(a, b):
    n, m = len(a), len(b)
    table = [[0] * (m + 1) for _ in range(n + 1)]
    for i in range(1, n + 1):
        for j in range(1, m + 1):
            if a[i - 1] == b[j - 1]:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    found, i, j = [], n, m
    while i > 0 and j > 0:
        if a[i - 1] == b[j - 1]:
            found.append(a[i - 1])
            i, j = i - 1, j - 1
        elif table[i - 1][j] > table[i][j - 1]:
            i -= 1
        else:
            j -= 1
    return table[-1][-1], found[::-1]


def edit_distance(a, b):
    table = [[0 for _ in range(len(b) + 1)] for _ in range(len(a) + 1)]
    for i in range(len(a) + 1):
        for j in range(len(b) + 1):
            if i == 0 or j == 0:
                table[i][j] = i + j
            else:
                swap = table[i - 1][j - 1] + int(a[i - 1] != b[j - 1])
                table[i][j] = min(table[i - 1][j] + 1, table[i][j - 1] + 1, swap)
    return table


def two_rows(a, b):
    above = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        row = [i] + [0] * len(b)
        for j, y in enumerate(b, 1):
            row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (1 if x != y else 0))
        above = row
    return above[-1]


def time_warp(a, b):
    cost = [[math.inf] * (len(b) + 1) for _ in range(len(a) + 1)]
    cost[0][0] = 0.0
    for i, x in enumerate(a, 1):
        row, above = cost[i], cost[i - 1]
        for j, y in enumerate(b, 1):
            row[j] = float(abs(x - y)) + min(above[j], row[j - 1], above[j - 1])
    return np.array(cost), max(max(row[1:]) for row in cost[1:])


def knapsack(weights, gains):
    best = [[0] * 31 for _ in range(len(weights) + 1)]
    for i in range(1, len(weights) + 1):
        for room in range(31):
            best[i][room] = best[i - 1][room]
            if weights[i - 1] <= room:
                best[i][room] = max(best[i][room], best[i - 1][room - weights[i - 1]] + int(gains[i - 1]))
    return best[len(weights)][30]


def transitions(a, b):
    counts = [[0] * 10 for _ in range(10)]
    first = counts[0]
    for x, y in zip(a, b, strict=True):
        counts[x][y] += 1
    return counts, first is counts[0], sum(first)


def shortest_paths(a, b):
    n = len(a)
    distance = [[math.inf] * n for _ in range(n)]
    for i in range(n):
        distance[i][i] = 0.0
        distance[i][(i + a[i] + 1) % n] = float(b[i])
    for k in range(n):
        for i in range(n):
            for j in range(n):
                distance[i][j] = min(distance[i][j], distance[i][k] + distance[k][j])
    return distance[0]


def flood(a, b):
    n = len(a)
    seen = [[False] * n for _ in range(n)]
    queue, count = collections.deque([(0, 0)]), 0
    while queue:
        i, j = queue.popleft()
        count += 1
        for row, column in ((i + 1, j), (i, j + 1)):
            if row < n and column < n and not seen[row][column] and a[row] + b[column] < 8:
                seen[row][column] = True
                queue.append((row, column))
    return count


def looks_up(a, b):
    total = 0
    for x, y in zip(a, b, strict=True):
        total += COSTS[x][-y] + len(COSTS[y]) + sum(COSTS[x]) + COSTS[y][1:4].count(3) + (2 in COSTS[x])
    return total


def totals_and_counts(a, b):
    groups = [[0, 0] for _ in range(10)]
    for x, y in zip(a, b, strict=True):
        groups[x][0] += float(y) / 2
        groups[x][1] += 1
    return f"{groups[3][1]:d}", [total / max(count, 1) for total, count in groups]


def pascal(a, b):
    triangle = [[1] * (i + 1) for i in range(len(a))]
    for i in range(2, len(a)):
        for j in range(1, i):
            triangle[i][j] = (triangle[i - 1][j - 1] + triangle[i - 1][j] + int(a[i])) % 1000
    return triangle[-1], [len(triangle[x]) for x in b]


def two_budgets(a, b):
    best = [[[0] * 10 for _ in range(10)] for _ in range(len(a) + 1)]
    for i in range(1, len(a) + 1):
        for x in range(10):
            for y in range(10):
                taken = best[i - 1][x - 1][y - 1] + int(a[i - 1]) if x and y else 0
                best[i][x][y] = max(best[i - 1][x][y], taken)
    return best[-1]


def from_a_comprehension(a, b):
    table = [[x * y for y in b] for x in a]
    for i in range(1, len(a)):
        for j in range(1, len(b)):
            table[i][j] += min(table[i - 1][j], table[i][j - 1])
    return table[-1][-1]


def fills_in_for_none(a, b):
    found = [None] * len(a)
    for i, x in enumerate(a):
        if x > 2:
            found[i] = (x, b[i])
    return found, found.count(None), None in found


def memoised(a, b):
    known = [[-1] * (len(b) + 1) for _ in range(len(a) + 1)]

    def common(i, j):
        if i == 0 or j == 0:
            return 0
        if known[i][j] < 0:
            is_match = a[i - 1] == b[j - 1]
            known[i][j] = common(i - 1, j - 1) + 1 if is_match else max(common(i - 1, j), common(i, j - 1))
        return known[i][j]

    return common(len(a), len(b)), known[5]


PROGRAMS = [
    memoised,
    totals_and_counts,
    pascal,
    two_budgets,
    from_a_comprehension,
    fills_in_for_none,
    common_subsequence,
    edit_distance,
    two_rows,
    time_warp,
    knapsack,
    transitions,
    shortest_paths,
    flood,
    looks_up,
]


def inputs(length):
    return np.random.default_rng(0).integers(0, 6, (2, length))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_table_of_lists_is_staged_and_gives_the_eager_result(program):
    a, b = inputs(40)
    assert_equivalent(program, a, b)
    text = str(autolax.explain(autolax.convert(program), a, b))
    reasons = re.findall(r"unrolled: (.*)", text)
    assert set(reasons) <= {"nothing in it is traced", "its index is needed as a Python int"}


def shares_one_row(a, b):
    table = [[0] * 6] * 10
    for x, y in zip(a, b, strict=True):
        table[x][y] += 1
    return table


def uses_a_row_by_another_name(a, b):
    table = [[0] * 6 for _ in range(10)]
    first, total = table[a.size % 5], 0
    for x, y in zip(a, b, strict=True):
        table[x][y] += 1
        total += first[1]
    return total, table


def stores_through_another_name(a, b):
    table = [[0] * 6 for _ in range(10)]
    first, total = table[0], 0
    for x, y in zip(a, b, strict=True):
        first[1] = int(y)
        total += table[x][1]
    return total, table


def keeps_a_row(a, b):
    table = [[0] * 6 for _ in range(10)]
    for i, y in enumerate(b):
        row = table[i]
        row[y] += int(a[i])
    table[-1][0] = 99
    return row, table


def swaps_rows(a, b):
    table = [[i] * 3 for i in range(10)]
    for i in range(9):
        table[i][1] += int(a[i])
        table[i], table[i + 1] = table[i + 1], table[i]
    return table


def lengthens_rows(a, b):
    table = [[0] for _ in range(10)]
    for i, x in enumerate(a):
        table[i].append(x)
    return table


def copies_rows(a, b):
    table, copies = [[0] * 6 for _ in range(10)], []
    for x, y in zip(a, b, strict=True):
        copies.append(table[x][:] + copy.copy(table[y]))
        table[x][y] += 1
    return copies, table


def stores_other_things(a, b):
    table = [[0] * 3 for _ in range(10)]
    for i, x in enumerate(a):
        table[i][1] = (x, "a")
    return table


def runs_off_a_row(a, b):
    table = [[0] * 4 for _ in range(10)]
    try:
        for x, y in zip(a, b, strict=True):
            table[x][y] += 1
    except IndexError as error:
        return table, str(error)
    return table, ""


def compares_rows(a, b):
    table, count = [[i % 2] for i in range(10)], 0
    for i in range(a[0] // 2):
        x, y = a[i], b[i]
        count += (table[x] is table[y]) + 2 * (table[x] == table[y])
    return count


def matches_a_row(a, b):
    table, total = [[i, i * i] for i in range(10)], 0
    for x in a:
        match table[x]:
            case [_, square]:
                total += square
    return total


def raises_with_a_row(a, b):
    table = [[i, i * i] for i in range(10)]
    for x in a:
        if table[x][1] > 9:
            raise ValueError(table[x])


@pytest.mark.parametrize(
    "program",
    [
        matches_a_row,
        raises_with_a_row,
        shares_one_row,
        uses_a_row_by_another_name,
        stores_through_another_name,
        keeps_a_row,
        swaps_rows,
        lengthens_rows,
        copies_rows,
        stores_other_things,
        runs_off_a_row,
        compares_rows,
    ],
)
def test_rows_keep_their_identity(program):
    assert_equivalent(program, *inputs(10))


def test_a_table_that_is_passed_in_gets_the_stores_in_its_own_rows():
    def tally(table, a, b):
        for x, y in zip(a, b, strict=True):
            table[x][y] += 1

    ours, eager = ([[0] * 5 for _ in range(10)] for _ in range(2))
    rows = list(ours)
    for function, table in ((autolax.convert(tally), ours), (tally, eager)):
        with pytest.raises(IndexError):
            function(table, *inputs(40))
    assert rows == eager
    assert all(row is old for row, old in zip(ours, rows, strict=True))


def test_a_table_works_under_grad_and_vmap():
    def soft_warp(a, b):
        cost = [[0.0] * 11 for _ in range(11)]
        for i in range(1, 11):
            for j in range(1, 11):
                cost[i][j] = (a[i - 1] - b[j - 1]) ** 2 + 0.5 * (cost[i - 1][j] + cost[i][j - 1])
        return cost[10][10]

    a, b = jnp.asarray(inputs(20), float).reshape(2, 2, 10)
    ours, eager = (jax.vmap(jax.grad(f))(a, b) for f in (autolax.convert(soft_warp), soft_warp))
    np.testing.assert_allclose(ours, eager, rtol=1e-5)
