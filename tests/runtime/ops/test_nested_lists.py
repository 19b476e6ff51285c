"""Lists in containers whose size is traced, and dicts of many lists: groups, graphs, paths and solutions."""

import copy
import heapq
from collections import defaultdict, deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees

import autolax
from autolax.testing import assert_equivalent

RNG = np.random.default_rng(0)
KEYS, VALUES = RNG.integers(0, 7, 40), RNG.normal(size=40)
EDGES = RNG.integers(0, 12, (20, 2))
GRAPH = {node: RNG.integers(0, 14, node % 4).tolist() for node in range(14)}


def grouped(keys, values):
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key].append(value)
    return groups


@agrees((KEYS, VALUES), (KEYS[::-1] % 2, VALUES))
def test_a_shallow_copy_holds_the_same_lists(keys, values):
    groups = grouped(keys, values)
    other = groups.copy()
    other[keys[0]].append(1.5)
    other[99].append(2.5)
    return sorted(groups.items()), other


@agrees((KEYS, VALUES))
def test_a_list_that_was_stored_is_changed_under_its_own_name(keys, values):
    groups = {}
    for key, value in zip(keys, values, strict=True):
        if (group := groups.get(key)) is None:
            group = groups[key] = []
        group.append(value)
    return {key: sum(group) / len(group) for key, group in groups.items()}


@agrees((KEYS, VALUES))
def test_the_methods_of_a_list_in_a_dict(keys, values):
    group = grouped(keys, values)[keys[0]]
    text = f"{group}"
    group += [group.pop(0), 9.0]
    group.sort(reverse=True)
    group[1] = group.pop()
    del group[0]
    print(group)
    return text, group[::-1], values[0] in group, isinstance(group, list), np.array(group).std()


@agrees(VALUES)
def test_a_list_is_handed_over_and_replaced(xs):
    runs, run = [], []
    for x in xs:
        if run and x < run[-1]:
            runs.append(run)
            run = []
        run.append(x)
    return runs, run


@agrees(KEYS)
def test_a_list_that_is_appended_without_a_copy_is_one_list(keys):
    found, path = [], []
    for key in keys:
        path.append(key)
        if key > 4:
            found.append(path)
    return found


@agrees(np.sort(EDGES, axis=1))
def test_a_record_is_changed_in_place(intervals):
    merged = []
    for low, high in intervals:
        if merged and low <= merged[-1][1] - 3:
            merged[-1][1] = max(merged[-1][1], high)
        else:
            merged.append([low, high])
    return merged


@agrees((np.array([2, 3, 5]), np.int64(8)), (np.array([2, 3, 5]), np.int64(1)))
def test_backtracking_collects_solutions_of_any_length(coins, total):
    found, path = [], []

    def search(first, rest):
        if rest == 0:
            found.append(path[:])
        for i in range(first, len(coins)):
            if coins[i] <= rest:
                path.append(coins[i])
                search(i, rest - coins[i])
                path.pop()

    search(0, total)
    return found


@agrees((GRAPH, np.int64(3)))
def test_a_queue_of_paths_through_a_graph_that_was_passed_in(graph, start):
    paths, queue = {start: [start]}, deque([[start]])
    while queue:
        path = queue.popleft()
        for node in graph[path[-1]]:
            if node not in paths:
                paths[node] = path + [node]
                queue.append(paths[node])
    return paths


@agrees(KEYS[:12])
def test_a_heap_breaks_ties_by_its_lists(keys):
    heap, path = [], []
    for key in keys:
        if key > 0:
            path.append(key)
        heapq.heappush(heap, (key % 2, path[-2:]))
    return heap


@agrees(EDGES)
def test_a_dict_of_many_empty_lists_is_filled(edges):
    graph = {node: [] for node in range(600)}
    for a, b in edges:
        graph[a].append(b)
    return [graph[a] for a in range(12)]


@agrees(np.int64(1), np.int64(2))
def test_a_row_of_a_static_dict_follows_a_later_change(key):
    graph = {node: [node] * (node % 3) for node in range(10)}
    row = graph[key]
    graph[1].append(5)
    return len(row), graph[key]


@agrees((KEYS, VALUES, defaultdict(list)), raises=ValueError)
def test_an_argument_keeps_what_was_appended_before_an_exception(keys, values, groups):
    for key, value in zip(keys, values, strict=True):
        if value > 1.2:
            raise ValueError("too large")
        groups[key].append(value)


def test_one_list_in_two_places_is_returned_as_one():
    def shared(keys):
        row, table = [], {}
        for key in keys:
            table[key] = row
        table[keys[0]].append(keys[1])
        return table, row

    table, row = autolax.convert(shared)(KEYS)
    assert row == [KEYS[1]] and all(each is row for each in table.values())


def test_lists_outgrow_their_first_room():
    def by_parity(x):
        groups, steps = defaultdict(list), 0
        while steps < x:
            groups[steps % 2].append(steps := steps + 1)
        return groups

    assert_equivalent(by_parity, np.int64(300))


def test_groups_work_under_vmap_and_grad():
    def spread(keys, values):
        return sum(group[-1] * sum(group) for group in grouped(keys, values).values())

    def by_hand(keys, values):
        return sum(values[keys == key][-1] * values[keys == key].sum() for key in set(keys.tolist()))

    keys, values = KEYS[:16].reshape(2, 8), jnp.asarray(VALUES[:16]).reshape(2, 8)
    got = jax.vmap(jax.grad(autolax.convert(spread), 1))(jnp.asarray(keys), values)
    want = [jax.grad(by_hand, 1)(*lane) for lane in zip(keys, values, strict=True)]
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


def copies_deeply(keys, values):
    return copy.deepcopy(grouped(keys, values))


def counts_beside_floats(keys, values):
    sums = defaultdict(lambda: [0, 0])
    for key, value in zip(keys, values, strict=True):
        sums[key][0] += 1
        sums[key][1] += value
    return sums


def grows_the_list_of_its_loop(keys, values):
    group = grouped(keys, values)[keys[0]]
    for value in group:
        if value > 0:
            group.append(-value)
    return group


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (copies_deeply, "a list in a container whose size is traced"),
        (counts_beside_floats, "ints and floats"),
        (grows_the_list_of_its_loop, "changes its length"),
    ],
)
def test_what_would_differ_is_refused(program, message):
    with pytest.raises(autolax.ConversionError, match=message):
        autolax.convert(program)(KEYS, VALUES)


@pytest.mark.filterwarnings("error")
@agrees((KEYS, np.int64(0)), (KEYS, np.int64(9)))
def test_a_list_that_only_some_paths_have_stored_is_added_to(keys, least):
    groups, row = grouped(keys, keys), [keys[1]]
    if keys[0] > least:
        groups[keys[0]] = row
    longer = row + [1]
    row.append(2)
    return groups, row, longer


@agrees(KEYS[:12])
def test_a_short_loop_over_bins_that_it_fills(sizes):
    bins = []
    for size in sizes:
        for each in bins:
            if sum(each) + size <= 9:
                each.append(size)
                break
        else:
            bins.append([size])
    return bins


@agrees(KEYS)
def test_lists_in_a_dict_are_heaps_and_are_sorted(keys):
    largest = defaultdict(list)
    for position, key in enumerate(keys):
        heapq.heappush(largest[position % 5], key)
    return sorted(largest.values(), reverse=True)


@agrees(KEYS[:20])
def test_a_heap_of_static_length_is_sorted_by_a_key(keys):
    heap = []
    for key in keys:
        heapq.heappush(heap, (key, [key]))
    return sorted(heap, key=lambda entry: -entry[0])


@agrees(KEYS[:10], KEYS[:10] + 9)
def test_an_empty_dict_is_sorted_before_a_loop_fills_it(keys):
    groups = defaultdict(list)
    for _ in range(keys[0]):
        if keys[1] > 8:
            return sorted(groups.items()), sum(groups[keys[2]])
        for key in keys:
            groups[key] = []
    return sorted(groups.items())
