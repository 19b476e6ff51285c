"""Objects, dicts, short lists and arrays that are changed in place in a container whose size is traced."""

import copy
import dataclasses
import heapq
from collections import Counter, defaultdict, deque

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, agrees

import autolax

NOISE = np.random.default_rng(0).normal(size=40)
KEYS = np.random.default_rng(1).integers(0, 8, 40)


@dataclasses.dataclass
class Particle:
    x: float
    v: float = 0.0
    age: int = 0

    def step(self, dt):
        self.x += self.v * dt
        self.age += 1

    @property
    def energy(self):
        return self.v**2 / 2


class Job:
    def __init__(self, due):
        self.due, self.runs = due, 0

    def __lt__(self, other):
        return self.due < other.due


def particles(xs, n):
    return [Particle(xs[i]) for i in range(n)]


@agrees((KEYS, NOISE))
def test_dicts_in_a_dict(keys, xs):
    groups = {}
    for key, x in zip(keys, xs, strict=True):
        group = groups.setdefault(key, {"count": 0, "most": -np.inf, "items": []})
        group["count"] += 1
        group.update(most=max(group["most"], x))
        group["items"].append(x)
    return groups


@agrees((KEYS, NOISE))
def test_a_count_beside_a_sum_keeps_its_type(keys, xs):
    totals = defaultdict(lambda: [0, 0.0])
    for key, x in zip(keys, xs, strict=True):
        totals[key][0] += 1
        totals[key][1] += x
    return [(f"{count}", total) for count, total in totals.values()]


@agrees(KEYS // 4)
def test_an_array_of_short_lists(keys):
    runs = []
    for key in keys:
        if runs and runs[-1][0] == key:
            runs[-1][1] += 1
        else:
            runs.append([key, 1])
    return np.array(runs)


@agrees((KEYS, NOISE))
def test_arrays_in_a_dict(states, rewards):
    values = defaultdict(lambda: np.zeros(3))
    for state, following, reward in zip(states, states[1:], rewards, strict=False):
        row = values[state]
        row[np.argmax(row)] += 0.1 * (reward + values[following].max())
        values[state] *= 0.9
    return dict(values), np.array(list(values.values()))


@agrees((NOISE, 12), (NOISE, 0))
def test_objects_with_methods_that_come_and_go(xs, n):
    alive = []
    for i in range(n):
        alive.append(Particle(xs[i], xs[i + 1]))
        for each in alive:
            each.step(0.1)
        alive = [each for each in alive if each.age < 5]
    return alive, sum(each.energy for each in alive)


@agrees((TEN, 6))
def test_two_items_at_once_and_whether_they_are_one(xs, n):
    bodies = particles(xs, n)
    for a in bodies:
        for b in bodies:
            if a is not b:
                a.v += b.x - a.x
                b.v -= a.v / 8
    return bodies


@agrees((TEN, 6))
def test_the_name_that_it_was_put_in_by_follows(xs, n):
    found, total = [], 0
    for i in range(n):
        new = Particle(xs[i])
        found.append(new)
        found[-1].age += 2
        new.age += i
        total += new.age
    return found, total


@agrees((TEN, 6), (TEN, 0))
def test_one_from_before_the_loop_keeps_its_name(xs, n):
    root = Particle(xs[0])
    nodes = [root]
    for i in range(n):
        nodes.append(copy.copy(root))
        nodes[i % len(nodes)].age += 1
    return nodes, root


@agrees((TEN, 6))
def test_a_copy_of_the_container_shares_them_and_a_copy_of_one_does_not(xs, n):
    every = particles(xs, n)
    some, own = every[::2], copy.copy(every[0])
    for each in some:
        each.age += 1
    own.age += 10
    return every, some, own, [dataclasses.asdict(each) for each in every], isinstance(every[0], Particle)


def test_one_object_in_two_results_comes_back_as_one():
    @autolax.convert
    def program(xs, n):
        every = particles(xs, n)
        every[n - 1].age += 1
        return every, every[::-1]

    every, backwards = program(TEN, np.int64(4))
    assert every[0] is backwards[-1] and every[0] is not every[1]


@agrees((TEN, 6))
def test_a_heap_and_a_deque(dues, n):
    heap, done = [], deque()
    for i in range(n):
        heapq.heappush(heap, Job(dues[i]))
    for _ in range(n):
        job = heapq.heappop(heap)
        job.due, job.runs = job.due + 3, job.runs + 1
        heapq.heappush(heap, job)
        done.append(job)
    if heap[0] in done:
        done.remove(heap[0])
    return heap, done


@agrees(200)
def test_they_outgrow_their_first_room_and_are_printed(n):
    nodes = []
    for i in range(n):
        nodes.append({"id": i, "children": 0})
        nodes[i // 2]["children"] += 1
        if i % 90 == 0:
            print(nodes[0])
    return dict(nodes[3]), Counter(nodes[3])


def heaviest_bin(weights):
    bins = []
    for weight in weights:
        for each in bins:
            if each["load"] + weight <= 10:
                each["load"] += weight
                break
        else:
            bins.append({"load": weight})
    return max(each["load"] ** 2 for each in bins)


def test_under_transformations():
    rows = jnp.asarray([DIGITS, DIGITS[::-1]], float) * 0.97
    got = jax.jit(jax.vmap(jax.grad(autolax.convert(heaviest_bin))))(rows)
    np.testing.assert_allclose(got, [jax.grad(heaviest_bin)(row) for row in rows], rtol=1e-5)


def stale_view(keys, xs):
    table, total = defaultdict(lambda: np.zeros(3)), 0.0
    for key, x in zip(keys, xs, strict=True):
        tail = table[key][1:]
        table[key][1] += x
        total += tail[0]
    return total


def one_object_many_times(keys, xs):
    found, only = [], Particle(1.0)
    for _ in range(keys[0] + 2):
        found.append(only)
    found[0].age += 1
    return found


def loses_a_field(keys, xs):
    found = [{"x": xs[i], "y": 0} for i in range(keys[0] + 2)]
    del found[1]["y"]
    return found


@pytest.mark.parametrize("program", [stale_view, one_object_many_times, loses_a_field])
def test_what_a_slot_cannot_follow_is_refused(program):
    program(KEYS, NOISE)
    with pytest.raises(autolax.ConversionError):
        autolax.convert(program)(KEYS, NOISE)


def test_an_object_of_the_callers_is_refused_and_left_as_it_was():
    def program(found, n):
        for i in range(n):
            found.append(Particle(0.0))
            found[i].age += 1

    with pytest.raises(autolax.ConversionError, match="from outside"):
        autolax.convert(program)(found := [Particle(1.0)], np.int64(3))
    assert found == [Particle(1.0)]
