"""`break`, `continue`, `return` and the `else` of a loop, on traced conditions."""

import itertools

import jax.numpy as jnp
import numpy as np
from oracle import DIGITS, GRID, TEN, agrees, vec


class Depth:
    def __init__(self):
        self.now = self.exits = 0

    def __enter__(self):
        self.now += 1

    def __exit__(self, *error):
        self.now -= 1
        self.exits += 1


@agrees((TEN, 4.5), (TEN, 99.0), staged_as="while")
def test_a_loop_left_early_really_stops(xs, limit):
    for i, v in enumerate(xs):
        print(i)
        if v > limit:
            break
    return i, v


@agrees(2, 9, 13, 1)
def test_else_runs_only_without_a_break(n):
    for d in range(2, n):
        if n % d == 0:
            break
    else:
        d = -1
    return d


@agrees(GRID, -GRID - 50)
def test_continue_in_an_inner_else_skips_the_outer_break(grid):
    for i in range(10):
        for j in range(3):
            if grid[i, j] > 6:
                break
        else:
            continue
        break
    return i, j


@agrees(3, 7, 50)
def test_break_continue_and_return_in_one_body(n):
    total = 0
    for i in range(12):
        if i % 3 == 0:
            continue
        if i == n:
            return -total
        total += i
        if total > 4 * n:
            break
        total += 1
    return total


@agrees(0, 5)
def test_continue_in_a_while_goes_to_the_test(n):
    i = odd = 0
    while (i := i + 1) < n:
        if i % 2 == 0:
            continue
        odd += i
    return i, odd


@agrees(0, 3)
def test_an_unconditional_break_allows_one_iteration(n):
    first = -1
    for i in range(n):
        first = i + 10
        break
    while n > 0:
        return first, n
    return first, 0


@agrees(1, 4, 30)
def test_a_static_and_a_traced_break_in_one_loop(n):
    for i in range(12):
        if i == 9:
            break
        if i == n:
            break
    else:
        return -1
    return i


@agrees(1, 9)
def test_a_jump_inside_match(n):
    total = 0
    for i in range(n):
        match i % 4:
            case 1:
                continue
            case 2 if i > 4:
                break
        total += i
    return total


@agrees(1.0, -1.0)
def test_return_in_finally_overrides(x):
    def inner():
        try:
            if x > -5:
                return 1.0
        finally:
            if x > 0:
                return 2.0
        return 3.0

    return inner()


@agrees(1.0, -1.0)
def test_finally_cannot_rebind_the_result_but_can_mutate_it(x):
    def inner():
        n, items = 1, [x]
        try:
            if x > 0:
                return n, items
        finally:
            n += 1
            items[0] = 50.0
        return n, items

    return inner()


@agrees(2, 20)
def test_every_jump_leaves_a_with_block_once(n):
    depth = Depth()
    for i in range(10):
        with depth, depth:
            if i == n:
                break
            if i % 2:
                continue
            depth.exits += 100
    return depth.now, depth.exits


@agrees(2, 20)
def test_break_skips_the_else_of_a_try(n):
    total = 0
    for i in range(10):
        try:
            if i == n:
                break
        except ValueError:
            pass
        else:
            total += 1
    return total


@agrees(DIGITS, DIGITS % 2)
def test_a_search_returns_an_index_or_none(ns):
    def find(wanted):
        for i, n in enumerate(ns):
            if n == wanted:
                return i

    at = find(5)
    return -1 if at is None else ns[at + 1]


@agrees(1.0, -1.0)
def test_static_values_stay_static_after_an_early_return(x):
    size, name = 2, "a"
    if x > 0:
        size, name = 5, "b"
        return x * size
    return jnp.ones(size).sum() + {"a": 1}[name]


@agrees(1.0, -1.0)
def test_an_early_return_skips_later_stores(x):
    state = {"n": 0}

    def update():
        if x > 0:
            return
        state["n"] += 1

    update()
    update()
    return state


@agrees(1.0, -1.0)
def test_an_early_return_guards_a_none(x):
    found = None if x > 0 else {"v": x}
    if not found:
        return 0.0
    return found["v"]


@agrees(1.0, -1.0)
def test_a_closure_reads_what_was_set_before_the_return(x):
    def make():
        scale = 1.0
        apply = lambda v: v * scale
        if x > 0:
            scale = 5.0
            return apply
        scale = 7.0
        return apply

    return make()(x)


@agrees(5, 1000)
def test_count_is_left_by_a_traced_break(n):
    for i in itertools.count(1, 2):
        if i * i > n:
            break
    return i


@agrees(5, 0)
def test_cycle_is_left_by_a_traced_break(n):
    total = 0
    for step, _ in zip(itertools.cycle([1, 2]), range(6)):
        if total >= n:
            break
        total += step
    return total


@agrees(0.5, 5.0)
def test_a_traced_break_in_a_loop_over_a_dict(x):
    for name, limit in {"low": 1, "middle": 2, "high": 3}.items():
        if x < limit:
            break
    return len(name)


@agrees(vec(1, 5, 2), vec(1, 2, 3))
def test_a_break_stops_the_stores(ns):
    for i in range(3):
        if ns[i] > 4:
            break
        ns[i] = 0


@agrees(1, 5)
def test_a_lazy_map_is_not_advanced_past_a_break(n):
    calls = 0

    def counted(i):
        nonlocal calls
        calls += 1
        return i

    for i in map(counted, range(10)):
        if i == n:
            break
    return calls


@agrees(1, 5)
def test_any_stops_at_the_first_true_item(n):
    calls = [0]

    def is_it(i):
        calls[0] += 1
        return i == n

    return any(is_it(i) for i in range(3)), any(map(is_it, [0, 1, 2])), calls


@agrees(3, 0)
def test_recursion_on_a_static_depth_returns_early(n):
    def descend(depth, left):
        if depth == 0 or left == 0:
            return depth
        return descend(depth - 1, left - 1) + 10

    return descend(4, n)


@agrees(1.0, -1.0)
def test_a_static_while_true_has_a_traced_continue(x):
    i = 0
    while True:
        i += 1
        if i > 11:
            break
        if x > i / 4:
            continue
        x = x + 0.25
    return x, i


@agrees(1, 9, or_refused=True)
def test_a_generator_that_stores_is_left_first(n):
    a = np.zeros(3)

    def items():
        for k in range(3):
            a[k] = 1
            yield k

    for k in items():
        if k == n:
            break
    return a


@agrees(1, 9, or_refused=True)
def test_a_filter_with_effects_is_left_first(n):
    calls = [0]

    def keep(k):
        calls[0] += 1
        return True

    for k in filter(keep, [0, 1, 2]):
        if k == n:
            break
    return calls
