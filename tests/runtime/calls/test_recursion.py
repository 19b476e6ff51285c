"""Recursion that a traced value steers is traced once, and any other stays Python."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, agrees, check, primitives

import autolax

RNG = np.random.default_rng(0)
LEFT, RIGHT = np.array([1, 3, 5, -1, -1, -1, -1]), np.array([2, 4, 6, -1, -1, -1, -1])


def gcd(a, b):
    return a if b == 0 else gcd(b, a % b)


def power(x, n):
    if n == 0:
        return x * 0 + 1
    half = power(x, n // 2)
    return half * half * x if n % 2 else half * half


def is_even(n):
    return n == 0 or is_odd(n - 1)


def is_odd(n):
    return n != 0 and is_even(n - 1)


def test_tail_calls_are_a_plain_loop():
    check(gcd, (1071, 462), (17, 0))
    check(is_even, 10, 301)
    assert "dynamic_update_slice" not in primitives(gcd, (4, 6)) + primitives(is_even, 4)


def test_the_body_is_traced_once():
    assert primitives(power, (1.5, 9)).count("while") == 1


def test_lanes_and_derivatives():
    converted, xs, ns = autolax.convert(power), jnp.array([1.5, 0.5, 2.0]), jnp.array([5, 0, 8])
    slopes = ns * xs ** (ns - 1)
    np.testing.assert_allclose(jax.jit(jax.vmap(converted))(xs, ns), xs**ns, 1e-6)
    np.testing.assert_allclose(jax.vmap(jax.grad(converted))(xs, ns), slopes, 1e-6)
    np.testing.assert_allclose(jax.grad(lambda xs: jax.vmap(converted)(xs, ns).sum())(xs), slopes, 1e-6)
    np.testing.assert_allclose(jax.jacfwd(converted)(xs[0], ns[0]), slopes[0], 1e-6)


@agrees(0, 1, 12)
def test_two_calls_in_one_expression(n):
    def fib(k):
        return k if k < 2 else fib(k - 1) + fib(k - 2)

    return fib(int(n))


@agrees((2, 3), (0, 4))
def test_a_call_as_the_argument_of_another(m, n):
    def ackermann(m, n):
        if m == 0:
            return n + 1
        if n == 0:
            return ackermann(m - 1, 1)
        return ackermann(m - 1, ackermann(m, n - 1))

    return ackermann(m, n)


@agrees((RNG.random((6, 7)) < 0.6,))
def test_flood_fill(land):
    seen = np.zeros(land.shape, bool)

    def fill(i, j):
        if i < 0 or j < 0 or i >= 6 or j >= 7 or seen[i, j] or not land[i, j]:
            return 0
        seen[i, j] = True
        return 1 + sum(fill(i + di, j + dj) for di, dj in ((0, 1), (1, 0), (0, -1), (-1, 0)))

    return [fill(i // 7, i % 7) for i in range(42)], seen


@agrees((RNG.random(40),))
def test_merge_sort_with_a_shared_buffer(a):
    spare = np.zeros_like(a)

    def sort(low, high):
        if high - low < 2:
            return
        middle = (low + high) // 2
        sort(low, middle)
        sort(middle, high)
        i, j = low, middle
        for k in range(low, high):
            if j >= high or (i < middle and a[i] <= a[j]):
                spare[k], i = a[i], i + 1
            else:
                spare[k], j = a[j], j + 1
        a[low:high] = spare[low:high]

    sort(0, int((a >= 0).sum()))


@agrees(0, 4)
def test_appends_prints_and_a_nonlocal(n):
    moves, count = [], 0

    def hanoi(n, source=0, target=2, spare=1):
        nonlocal count
        if n > 0:
            hanoi(n - 1, source, spare, target)
            moves.append((source, target))
            count += 1
            print("disc", n)
            hanoi(n - 1, spare, target=target, spare=source)

    hanoi(n)
    return moves, count


@agrees((DIGITS[:7], 9), (DIGITS[:7], 100))
def test_backtracking_with_a_list_that_grows_and_shrinks(items, target):
    chosen = []

    def search(i, left):
        if left == 0:
            return True
        if i == len(items) or left < 0:
            return False
        chosen.append(i)
        if search(i + 1, left - items[i]):
            return True
        chosen.pop()
        return search(i + 1, left)

    return search(0, target), chosen


@agrees(0, 90210)
def test_lists_as_arguments_and_results(n):
    def digits(n):
        return [] if n == 0 else digits(n // 10) + [n % 10]

    def backwards(n, so_far):
        if n == 0:
            return so_far
        return backwards(n // 10, so_far + [n % 10]) + []

    return digits(n), backwards(n, [])


class Tree:
    def __init__(self, left, right, keys):
        self.left, self.right, self.keys, self.visits = left, right, keys, 0

    def height(self, node=0):
        self.visits += 1
        if node < 0:
            return 0
        return 1 + max(self.height(self.left[node]), self.height(self.right[node]))

    def find(self, key, node):
        if node < 0:
            return None
        if self.keys[node] == key:
            return node
        found = self.find(key, self.left[node])
        return found if found is not None else self.find(key, self.right[node])


@agrees((LEFT, RIGHT, DIGITS, 9), (LEFT, RIGHT, DIGITS, 7))
def test_methods_and_a_result_that_may_be_none(left, right, keys, key):
    tree = Tree(left, right, keys)
    return tree.height(), tree.visits, tree.find(key, 0)


@agrees((TEN, 3), (TEN, 7), (TEN, 12), raises=(ValueError, IndexError))
def test_an_exception_ends_every_call_and_keeps_the_stores_before_it(xs, n):
    def walk(i):
        if i < 0:
            return 0
        xs[i] += 1
        if xs[i] == 6:
            raise ValueError(f"at {i}")
        below = walk(i - 1)
        xs[i] *= 2
        return below + 1

    return walk(n)


@agrees((TEN, 7), (TEN, 2))
def test_an_exception_is_caught_outside(xs, n):
    def depth(i):
        if xs[i] > 8:
            raise KeyError(i)
        return 0 if i == 0 else 1 + depth(i - 1)

    try:
        return depth(n)
    except KeyError as error:
        return -error.args[0]


@agrees((TEN, 0), raises=IndexError)
def test_only_an_exception_ends_it(xs, i):
    def total(i):
        return xs[i] + total(i + 1)

    return total(i)


@agrees(7, 500, -1, raises=RecursionError)
def test_the_stack_grows_up_to_pythons_limit(n):
    def down(n):
        return 0 if n == 0 else 1 + down(n - 1)

    try:
        return down(n)
    except RecursionError:
        return -1


@agrees(1, 70)
def test_a_cache_is_a_dict(n):
    @functools.cache
    def ways(k):
        return 1 if k < 2 else ways(k - 1) + ways(k - 2)

    return ways(n)


@agrees((DIGITS, DIGITS[::-1]))
def test_a_cache_with_static_arguments_and_a_traced_choice(a, b):
    @functools.lru_cache(None)
    def common(i, j):
        if i == len(a) or j == len(b):
            return 0
        return 1 + common(i + 1, j + 1) if a[i] == b[j] else max(common(i + 1, j), common(i, j + 1))

    return common(0, 0)


@agrees(1.0, -1.0)
def test_a_static_structure_under_a_traced_condition_is_unrolled(x):
    def total(tree):
        if not isinstance(tree, tuple):
            return tree * x
        return total(tree[0]) + total(tree[1]) if x > 0 else total(tree[0])

    return total(((1, 2), (((3, 4), 5), (6, (7, (8, 9))))))


@agrees(1.0)
def test_static_recursion_stays_exact(x):
    def factorial(n):
        return 1 if n < 2 else n * factorial(n - 1)

    return factorial(30) % 1009 if x > 0 else 0


@agrees((np.arange(4.0), 3))
def test_a_copy_for_each_call_is_on_the_stack(v, n):
    def explore(v, n):
        if n == 0:
            return v.sum()
        child = v.copy()
        child[n] += 1
        return explore(child, n - 1) + explore(v * 2, n - 1) + v[0]

    return explore(v, n)


@agrees((np.arange(4.0), 3), or_refused=True)
def test_a_change_to_an_argument_that_differs_between_calls(v, n):
    def bump(v, n):
        v[0] += 1
        if n > 0:
            child = v * 2
            bump(child, n - 1)
            v[1] += child[0]

    bump(v, n)


@agrees((np.arange(4.0), 3), or_refused=True)
def test_a_result_that_is_the_argument(v, n):
    def same(v, n):
        if n == 0:
            return v
        mine = v + 1
        got = same(mine, n - 1)
        got[0] = -1
        return mine if n > 1 else got + mine

    return same(v, n)


@pytest.mark.parametrize("jit", [True, False])
def test_static_recursion_goes_as_deep_as_pythons(jit):
    def descend(n, x):
        if n > 0:
            x = descend(n - 1, x)
        return x

    converted, limit = autolax.convert(descend, jit=jit), sys.getrecursionlimit()
    assert converted(900, jnp.float32(1)) == 1
    with pytest.raises(RecursionError):
        converted(limit + 100, jnp.float32(1))
    assert sys.getrecursionlimit() == limit


def test_a_shape_that_changes_with_the_depth_is_refused():
    def grow(v, n):
        return v.sum() if n == 0 else 1 + grow(jnp.append(v, 1), n - 1)

    with pytest.raises(
        autolax.ConversionError, match=r"(?s)`v` is .* keeps changing with the depth.*grow\(jnp"
    ):
        autolax.convert(grow)(jnp.ones(1), jnp.int32(3))


def test_an_exception_cannot_pass_through_a_try_between_the_calls():
    def careful(n):
        if n == 0:
            raise KeyError
        if n < 0:
            return 0
        try:
            return careful(n - 1)
        except KeyError:
            return n

    with pytest.raises(autolax.ConversionError, match="inside `try` or `with`"):
        autolax.convert(careful)(np.int64(3))


def test_explain_shows_what_became_of_it():
    assert "call stack" in str(autolax.explain(power, jnp.float32(2), jnp.int32(3)))
    assert "tail" in str(autolax.explain(gcd, jnp.int32(2), jnp.int32(3)))


def test_a_short_loop_round_a_recursive_call_is_not_unrolled():
    def fill(board):
        for row in range(3):
            for column in range(3):
                if board[row, column] == 0:
                    for digit in range(1, 4):
                        if digit not in board[row] and digit not in board[:, column]:
                            board[row, column] = digit
                            if fill(board):
                                return True
                            board[row, column] = 0
                    return False
        return True

    board = np.diag([1, 2, 0])
    check(fill, board, np.diag([1, 1, 2]))
    assert len(primitives(fill, board)) < 1500


def test_a_recursion_that_cannot_be_staged_is_unrolled_only_up_to_a_limit(monkeypatch):
    def closest(weights, room):
        if len(weights) == 0 or room <= 0:
            return room
        return min(closest(weights[1:], room - weights[0]), closest(weights[1:], room))

    monkeypatch.setattr("autolax._runtime.calls.recursion._MOST_UNROLLED", 40)
    check(closest, (DIGITS[:3], 5))
    with pytest.raises(autolax.ConversionError, match="keeps changing with the depth"):
        autolax.convert(closest)(DIGITS, np.int32(5))
