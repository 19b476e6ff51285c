"""Iterators and generators that a static loop uses advance once per iteration, as they do eagerly."""

import collections
import itertools
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from oracle import TEN, agrees


@agrees(1.0)
def test_seeded_generators_draw_on_every_iteration(x):
    a, b, order = random.Random(1), np.random.default_rng(1), [1, 2, 3]
    for _ in range(10):
        a.shuffle(order)
        x = x * 0.5 + order[0] + b.normal()
    return x


@agrees(1.0)
def test_a_generator_seeded_by_the_index(x):
    for i in range(10):
        x = x + random.Random(i).random() + np.random.default_rng(i).random()
    return x


@agrees(1.0)
def test_a_bound_next_advances_on_every_iteration(x):
    draw, cycle = itertools.count(3).__next__, itertools.cycle([1, 5, 2])
    for _ in range(10):
        x = x + draw() * next(cycle)
    return x


@agrees(TEN)
def test_the_body_advances_the_loops_own_iterator(xs):
    pairs, total = enumerate(xs), 0
    for i, v in pairs:
        j, w = next(pairs)
        total += v * w + i * j
    return total


@agrees(TEN)
def test_an_iterator_is_empty_after_its_loop(xs):
    pairs, total = zip(xs, xs[::-1]), 0
    for a, b in pairs:
        total += a * b
    for a, b in pairs:
        total += 100
    return total


@agrees(1.0)
def test_a_generator_expression_sees_the_index_late(x):
    for i in range(10):
        lazy = (i * k for k in range(3))
        x = x + 1
    return x + sum(lazy)


@agrees(1.0)
def test_a_generator_is_sent_to_on_every_iteration(x):
    def running():
        total = 0
        while True:
            total += yield total

    g = running()
    next(g)
    for i in range(10):
        x = x + g.send(i)
    return x


@agrees(1.0)
def test_an_iterator_is_unpacked_on_every_iteration(x):
    it = iter(range(100))
    for i in range(10):
        a, b = itertools.islice(it, 2)
        x = x + a * b
    return x


@agrees(1.0)
def test_membership_consumes_an_iterator_on_every_iteration(x):
    it = itertools.cycle([1, 2, 3])
    for i in range(10):
        x = x + (2 in it) + next(it)
    return x


@agrees(1.0)
def test_a_generator_made_in_the_body_draws_from_an_outer_one(x):
    it = iter(range(100))

    def two():
        yield from itertools.islice(it, 2)

    def one():
        for v in it:
            yield v + 1

    for i in range(10):
        x = x + sum(two()) + next(one())
    return x


@agrees(1.0)
def test_yield_from_an_outer_iterator(x):
    it = iter(range(100))

    def one():
        yield from it

    for i in range(10):
        x = x + next(one())
    return x


@agrees(1.0)
def test_a_wrapped_iterator_is_advanced_on_every_iteration(x):
    it = iter(range(100))
    for i in range(10):
        x = x + next(zip(it, [0]))[0]
    return x


@agrees(1.0)
def test_np_fromiter_advances_on_every_iteration(x):
    it = iter(range(100))
    for i in range(10):
        x = x + np.fromiter(it, int, 2).sum()
    return x


@agrees(1.0)
def test_a_draw_through_a_callable_argument(x):
    rng = random.Random(0)
    for i in range(10):
        x = x + next(iter(rng.random, None))
    return x


@agrees(1.0)
def test_a_defaultdict_factory_draws_on_every_iteration(x):
    counter = itertools.count()
    for i in range(10):
        d = collections.defaultdict(counter.__next__)
        x = x + d["k"]
    return x


@agrees(1.0)
def test_a_dataclass_factory_draws_on_every_iteration(x):
    counter = itertools.count()

    @dataclass
    class Item:
        number: int = field(default_factory=lambda: next(counter))

    for i in range(10):
        x = x + Item().number
    return x


@agrees(TEN)
def test_each_iteration_makes_its_own_iterator_and_generator(xs):
    agents = [SimpleNamespace(x=x, turns=itertools.cycle([1, -1])) for x in xs]
    generators = [random.Random(7) for _ in range(12)]
    return [agent.x * next(agent.turns) for agent in agents], [each.random() for each in generators]


@agrees(TEN)
def test_a_zip_of_nothing_is_empty(xs):
    rows = [xs for _ in range(0)]
    return xs[0] + len(list(itertools.islice(zip(*rows), 5)))
