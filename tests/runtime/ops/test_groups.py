"""Lists of lists that a staged loop appends to: buckets, and the neighbours in a graph."""

import collections
import heapq
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autolax
from autolax.testing import assert_equivalent

NODES = 12


def edges(count):
    return np.random.default_rng(1).integers(0, NODES, (2, count))


def neighbours_of(tails, heads):
    neighbours = [[] for _ in range(NODES)]
    for a, b in zip(tails, heads, strict=True):
        if a != b:
            neighbours[a].append(b)
            neighbours[b].append(a)
    return neighbours


def breadth_first(tails, heads):
    neighbours, depth, queue = neighbours_of(tails, heads), [0] + [-1] * (NODES - 1), collections.deque([0])
    while queue:
        node = queue.popleft()
        for other in neighbours[node]:
            if depth[other] < 0:
                depth[other] = depth[node] + 1
                queue.append(other)
    return depth


def shortest_paths(tails, heads):
    graph = [[] for _ in range(NODES)]
    for i in range(len(tails)):
        graph[tails[i]].append((int(heads[i]), 1.0 + i % 3))
    distance, heap = [0.0] + [math.inf] * (NODES - 1), [(0.0, 0)]
    while heap:
        far, node = heapq.heappop(heap)
        for other, length in graph[node]:
            if far + length < distance[other]:
                distance[other] = far + length
                heapq.heappush(heap, (far + length, other))
    return distance


def degrees(tails, heads):
    neighbours = neighbours_of(tails, heads)
    return [len(neighbours[a]) + (heads[0] in neighbours[a]) for a in tails]


@pytest.mark.parametrize("program", [neighbours_of, breadth_first, shortest_paths, degrees])
def test_rows_are_filled_and_read_with_no_choice_between_them(program):
    assert_equivalent(program, *edges(150))
    text = str(autolax.explain(autolax.convert(program), *edges(150)))
    assert text.count("buffer: it has room") <= 6


def static_edges(tails, heads):
    neighbours = [[] for _ in range(NODES)]
    for i in range(40):
        neighbours[i % NODES].append(i * i % NODES)
    return np.zeros(len(neighbours[3])) + tails[0], neighbours


def grows_one_row_later(tails, heads):
    neighbours = neighbours_of(tails, heads)
    neighbours[0].append(heads[0])
    return neighbours[0], neighbours[1], neighbours[-1]


def asks_a_row_by_another_name(tails, heads):
    groups = [[] for _ in range(NODES)]
    first, sizes = groups[0], []
    for i, b in enumerate(heads):
        groups[i % NODES].append(b)
        sizes.append(len(first) + (1 if first else 0))
    return sizes, groups


def asks_a_row_while_it_grows(tails, heads):
    groups, total = [[] for _ in range(NODES)], 0
    for i, b in enumerate(heads):
        groups[i % 3].append(b)
        total += len(groups[i % 2])
    return total


def asks_a_row_after_it_has_grown(tails, heads):
    neighbours = neighbours_of(tails, heads)
    row = neighbours[tails[0] * 0 + 1]
    neighbours[1].append(heads[0])
    return len(row)


def stops_at_a_missing_row(tails, heads):
    groups = [[] for _ in range(NODES - 2)]
    try:
        for a, b in zip(tails, heads, strict=True):
            groups[a].append(b)
    except IndexError:
        return "stopped", groups
    return "done", groups


@pytest.mark.parametrize(
    "program",
    [
        static_edges,
        grows_one_row_later,
        asks_a_row_by_another_name,
        asks_a_row_while_it_grows,
        asks_a_row_after_it_has_grown,
        stops_at_a_missing_row,
    ],
)
def test_other_uses_give_the_eager_result(program):
    assert_equivalent(program, *edges(15))


def test_rows_work_under_vmap():
    def weight(tails, heads):
        neighbours, total = neighbours_of(tails, heads), 0
        for node in tails:
            for position, other in enumerate(neighbours[node]):
                total += position * other
        return total

    lanes = jnp.asarray(edges(40)).reshape(2, 2, 20)
    assert jax.vmap(autolax.convert(weight))(*lanes).tolist() == list(map(weight, *np.asarray(lanes)))
