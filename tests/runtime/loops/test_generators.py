"""Generators that yield under traced conditions and in traced loops."""

import contextlib
import inspect
import itertools
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, agrees, primitives

import autolax

LEFT, RIGHT = np.array([1, 3, 5, -1, -1, -1, -1]), np.array([2, 4, 6, -1, -1, -1, -1])


def digits(n):
    while n:
        n, digit = divmod(n, 10)
        yield digit


def positive(xs):
    for x in xs:
        if x > 0:
            yield x


def halves(x):
    while True:
        print("halving", x)
        yield x
        x = x / 2


def hailstones(n):
    yield n
    while n != 1:
        if n % 2:
            n = 3 * n + 1
            yield n
        n //= 2
        yield n


def in_order(left, right, node):
    if node >= 0:
        yield from in_order(left, right, left[node])
        yield node
        for each in in_order(left, right, right[node]):  # noqa: UP028
            yield each


def test_one_loop_over_one_generator_is_the_loop_written_out():
    def by_generator(xs):
        total = 0.0
        for x in positive(xs):
            square = x * x
            total += square
        return total

    def written_out(xs):
        total = 0.0
        for x in xs:
            if x > 0:
                square = x * x
                total += square
        return total

    assert primitives(by_generator, (TEN,)) == primitives(written_out, (TEN,))


@agrees(0, 90210)
def test_builtins_that_take_all_the_items(n):
    return (
        list(digits(n)), sum(digits(n)), max(digits(n), default=-1), sorted(digits(n)), len(set(digits(n))),
        any(d > 5 for d in digits(n)), all(digits(n)), 2 in digits(n), [d * d for d in digits(n) if d],
    )  # fmt: skip


@agrees(8.0, 0.5)
def test_an_endless_generator_runs_no_further_than_eagerly(x):
    for i, value in enumerate(halves(x), 1):
        if value < 1:
            break
        print("taking", i)
    first = list(itertools.islice(halves(x), 1, 4, 2))
    return i, first, sum(itertools.takewhile(lambda v: v > 1, halves(x)))


@agrees((TEN, 8.5), (TEN, 100.0))
def test_return_continue_and_else(xs, limit):
    total = 0
    for x in positive(xs):
        if x == 4:
            continue
        if x > limit:
            return total, x
        total += 1
    else:
        total = -total
    return total, limit


@agrees((123, TEN), (98765432, TEN), (0, TEN))
def test_zip_takes_from_each_in_turn(n, xs):
    return (
        [a * b for a, b in zip(digits(n), positive(xs), strict=False)],
        [x + d for x, d in zip(xs, digits(n), strict=False)],
        list(map(max, digits(n), DIGITS)),
    )


@agrees(1, 6, 27)
def test_next_resumes_at_each_yield(n):
    stones = hailstones(n)
    first, second, count = next(stones), next(stones, -1), 0
    while next(stones, None) is not None:
        count += 1
    return first, second, count, next(stones, 0)


@agrees(7, 0, raises=StopIteration)
def test_next_with_no_default(n):
    return next(digits(n))


@agrees(27, 2)
def test_a_second_loop_goes_on_where_the_first_was_left(n):
    stones = hailstones(n)
    for stone in stones:
        if stone > 100:
            break
    return stone, sum(stones), sum(stones)


@agrees((LEFT, RIGHT, 0), (LEFT, RIGHT, -1))
def test_a_generator_that_calls_itself(left, right, root):
    for node in in_order(left, right, root):
        print(node)
        if node == 5:
            break
    return list(in_order(left, right, root))


@agrees((4071, TEN))
def test_pipelines(n, xs):
    def both():
        yield from digits(n)
        yield from (1, 2)
        yield from DIGITS[:3]

    squares = (d * d for d in both() if d != 7)
    odd = filter(lambda d: d % 2, itertools.chain(squares, digits(n)))
    rises = [b - a for a, b in itertools.pairwise(itertools.accumulate(positive(xs)))]
    later = list(itertools.dropwhile(lambda x: x < 5, xs))
    return list(odd), rises, later, [a + b for a, b in zip(digits(n), both(), strict=False)]


@agrees((12, 34))
def test_one_generator_function_in_two_loops(m, n):
    return [10 * a + b for a in digits(m) for b in digits(n)]


@agrees((np.array([[0, 1, 1], [0, 0, 1], [0, 0, 0]], bool), 0))
def test_recursion_inside_a_loop_over_a_generator(edges, start):
    def neighbours(u):
        for v in range(len(edges)):
            if edges[u, v]:
                yield v

    def paths(u):
        return 1 + sum(paths(v) for v in neighbours(u))

    return paths(start)


@agrees((TEN, 3), (TEN, 11), raises=IndexError)
def test_an_exception_in_the_generator(xs, n):
    def firsts():
        for i in range(n):
            yield xs[i]

    total = 0
    for i, x in enumerate(firsts()):
        xs[i] = total = total + x
    return total


@agrees(2.0)
def test_what_needs_pythons_own_generator(x):
    @contextlib.contextmanager
    def noted():
        print("in")
        yield x
        print("out")

    def running():
        total = 0
        while True:
            total += yield total

    with noted() as value:
        a, b = (value * k for k in (1, 2))
    next(sums := running())
    lazy = positive([1, -2, 3])
    return a, b, sums.send(x), isinstance(lazy, types.GeneratorType), inspect.getgeneratorstate(lazy), *lazy


def test_lanes_and_derivatives():
    def root(a):
        def iterates():
            x = a
            while True:
                yield x
                x = (x + a / x) / 2

        return next(x for x in iterates() if abs(x * x - a) < 1e-4)

    a = jnp.array([2.0, 90.0])
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(autolax.convert(root))))(a), 0.5 / a**0.5, 1e-3)


def test_stop_iteration_does_not_leave_a_generator():
    def twice(items):
        for _ in range(5):
            yield 2 * next(items)

    with pytest.raises(autolax.ConversionError, match="StopIteration"):
        autolax.convert(lambda n: sum(twice(digits(n))))(np.int64(12))


def test_a_yield_inside_try_is_refused_on_a_traced_condition():
    def careful(xs):
        try:
            yield from positive(xs)
        finally:
            pass

    with pytest.raises(autolax.ConversionError, match="generator"):
        autolax.convert(lambda xs: sum(careful(xs)))(TEN)


def test_explain_shows_what_became_of_each():
    def program(n):
        for digit in digits(n):
            n += digit
        return next(digits(n), 0)

    text = str(autolax.explain(program, np.int64(5)))
    assert "inlined" in text and "resumed" in text


@agrees(12, 35, 1)
def test_a_set_is_made_of_what_a_generator_yields(n):
    def factors(n):
        d = 2
        while d * d <= n:
            while n % d == 0:
                yield d
                n //= d
            d += 1
        if n > 1:
            yield n

    return sorted(set(factors(n)))
