"""`for`, `while` and comprehensions become `scan` and `while_loop`, and carry what they must."""

import enum
import functools
import itertools
import math
from dataclasses import asdict, astuple, dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, primitives, vec

import autolax


@jax.tree_util.register_dataclass
@dataclass
class Body:
    position: float
    speed: float


@agrees((12, 18), (7, 0), staged_as="while")
def test_while_becomes_while_loop(a, b):
    while b:
        a, b = b, a % b
    return a


@agrees(4, 0, -2, staged_as="while")
def test_traced_range_becomes_a_counted_loop(n):
    total = 0
    for i in range(n):
        total += i * i
    return total


@agrees(TEN, staged_as="scan")
def test_loop_over_an_array_becomes_scan(xs):
    total = 0
    for v in xs:
        total = total * 0.5 + v
    return total


@agrees((TEN, DIGITS[:9]), staged_as="scan")
def test_enumerate_zip_and_reversed_become_one_scan(xs, ns):
    total = 0
    for i, (v, n) in enumerate(zip(reversed(xs), ns), start=2):
        total = total * 0.5 + i * v - n
    return total


@agrees(TEN, staged_as="scan")
def test_comprehension_becomes_scan(xs):
    return jnp.array([v * i if v > 0 else i for i, v in enumerate(xs)])


@agrees((TEN, DIGITS[:9]), raises=ValueError)
def test_strict_zip_raises_after_the_shorter_ends(xs, ns):
    for v, n in zip(xs, ns, strict=True):
        print(n)


@agrees((9, 2), (2, 9), (3, 3))
def test_reversed_traced_range_with_a_step(a, b):
    digits = 0
    for i in reversed(range(a, b, -3)):
        digits = digits * 10 + i
    return digits, len(range(a, b, -3))


@agrees(0, 2, raises=ValueError)
def test_a_traced_step_of_zero_raises(step):
    return sum(range(0, 5, step))


@agrees((-2_000_000_000, 2_000_000_000))
def test_a_range_wider_than_half_the_integers(low, high):
    iterations = 0
    for _ in range(low, high, 1_000_000_000):
        iterations += 1
    return iterations


@agrees(np.uint8(3))
def test_an_unsigned_bound_counts_down_past_zero(n):
    total = 0
    for i in range(n, -3, -1):
        total += i - 300
    return total


@agrees(0, 3, 20)
def test_zip_with_a_traced_range_stops_at_the_shorter(n):
    total = 0
    for i, w in zip(range(n), np.arange(5.0)):
        total += i * w
    return total


@agrees((TEN, 4), (TEN, 0), (TEN, 99))
def test_a_traced_bound_indexes_an_array(xs, n):
    best = -np.inf
    for i in range(min(n, len(xs))):
        best = max(best, xs[i])
    return best


@agrees(0, 3)
def test_a_carry_may_be_any_pytree(n):
    state = {"body": Body(0, 1.0), "log": (0, [1, None, "name"])}
    for i in range(n):
        body, (count, rest) = state["body"], state["log"]
        state = {"body": Body(body.position + body.speed, body.speed / 2), "log": (count + i, rest)}
    return state


@agrees(GRID, staged_as="scan")
def test_a_scalar_zero_is_promoted_to_a_vector(grid):
    total = 0
    for row in grid:
        total += row
    return total


@agrees(GRID)
def test_the_first_row_taken_as_a_total_is_changed_in_place(grid):
    total = None
    for row in grid:
        if total is None:
            total = row
        else:
            total += row
    return total


@agrees(0, 1, 5)
def test_three_names_rotate(n):
    a, b, c = 1, 2.5, True
    for _ in range(n):
        a, b, c = b, c, a
    return a, b, c


@agrees(0, 1, 4)
def test_a_string_is_the_state_of_a_machine(n):
    state, score = "red", 0
    for _ in range(n):
        state = {"red": "green", "green": "amber", "amber": "red"}[state]
        score += len(state)
    return score, state == "green"


@agrees(0, 1, 4)
def test_a_function_is_carried(n):
    step, x = jnp.sin, 1.0
    for _ in range(n):
        x = step(x)
        step = jnp.cos if step is jnp.sin else jnp.sin
    return x


@agrees(0, 3)
def test_a_cursor_walks_a_linked_list(n):
    node = (1.0, (2.0, (3.0, None)))
    total = 0
    while node is not None and n > 0:
        value, node = node
        total += value
        n -= 1
    return total


@agrees(4)
def test_inner_bounds_depend_on_outer_indices(n):
    count = 0
    for i in range(n):
        for j in range(i, n):
            k = j
            while k > i:
                k -= 2
                count += 1
    return count


@agrees(TEN)
def test_the_target_may_be_an_item_or_starred(xs):
    last, total = {}, 0
    for last["v"] in xs:
        total += last["v"]
    for first, *rest in xs.repeat(3).reshape(10, 3):
        total += first * rest[1]
    return last, total


@agrees(TEN)
def test_itertools_over_arrays(xs):
    return (
        sum(b - a for a, b in itertools.pairwise(xs)),
        list(itertools.accumulate(xs[:3], max)),
        sum(a * k for a, k in itertools.product(xs, range(2))),
        sum(itertools.islice(itertools.chain(xs[:2], xs[::-1]), 4)),
        functools.reduce(lambda a, b: a if a > b else b - a, xs),
    )


@agrees(TEN)
def test_filtered_generator_expressions_fold(xs):
    return (
        sum(v for v in xs if v > 0),
        max((v for v in xs if v < 0), default=0.0),
        next((i for i, v in enumerate(xs) if v > 8), -1),
        min(range(10), key=lambda i: abs(xs[i])),
    )


@agrees(-np.abs(TEN), TEN, raises=ValueError)
def test_max_of_nothing_raises(xs):
    try:
        return max(v for v in xs if v > 0)
    except ValueError:
        return -1.0


@agrees(3, 0)
def test_a_generator_expression_over_a_traced_range(n):
    return sum(i * j for i in range(n) for j in range(i)), all(i < 2 for i in range(n))


@agrees(vec(2.0, 1.0, 2.0, 1.0))
def test_sorted_is_stable_in_both_directions(xs):
    order = range(4)
    return sorted(order, key=lambda i: xs[i]), sorted(order, key=lambda i: xs[i], reverse=True)


@agrees(DIGITS)
def test_insertion_sort(xs):
    for i in range(1, len(xs)):
        key, j = xs[i], i - 1
        while j >= 0 and xs[j] > key:
            xs[j + 1] = xs[j]
            j -= 1
        xs[j + 1] = key


@agrees((DIGITS, DIGITS[::-1].copy()))
def test_edit_distance_with_two_lists(a, b):
    previous = list(range(len(b) + 1))
    for i, p in enumerate(a, 1):
        current = [i]
        for j, q in enumerate(b, 1):
            current.append(min(previous[j] + 1, current[-1] + 1, previous[j - 1] + (p != q)))
        previous = current
    return previous[-1]


@agrees(np.array([[0, 1], [2, 3], [1, 3], [5, 4]] * 3, np.int32))
def test_union_find_with_a_list(edges):
    parent = list(range(6))

    def find(a):
        while parent[a] != a:
            parent[a] = parent[parent[a]]
            a = parent[a]
        return a

    for a, b in edges:
        parent[find(a)] = find(b)
    return [find(a) for a in range(3)]


def test_a_longer_loop_adds_nothing_to_the_jaxpr():
    def total(xs):
        out = []
        for v in xs:
            out.append(v * 2 if v > 0 else v)
        return jnp.stack(out)

    assert primitives(total, np.ones(10, np.float32)) == primitives(total, np.ones(1000, np.float32))


def test_a_short_static_loop_runs_in_python():
    def cubed(x):
        for _ in range(3):
            x = x * x
        return x

    assert not {"scan", "while"} & set(primitives(cubed, 2.0))


@pytest.mark.parametrize(("stage", "iterations"), [(True, 2), (False, 12)])
def test_the_stage_hint_overrides_the_length(stage, iterations):
    def halved(x):
        for _ in autolax.loop(range(iterations), stage=stage):
            x = x / 2
        return x

    assert ("scan" in primitives(halved, 1.0)) is stage


def test_max_steps_ends_a_runaway_loop():
    @autolax.convert
    def count_down(n):
        while autolax.loop(n != 0, max_steps=5):
            n -= 1
        return n

    assert count_down(jnp.int32(5)) == 0
    with pytest.raises(RuntimeError, match="max_steps"):
        count_down(jnp.int32(-1))


def test_a_store_in_a_loop_is_an_update_and_not_a_rebuild():
    def fill(n):
        out = np.zeros(100)
        for i in range(n):
            out[i] = i
        return out

    names = primitives(fill, 5)
    assert {"scatter", "dynamic_update_slice"} & set(names)
    assert not {"copy", "concatenate"} & set(names)


@agrees(TEN)
def test_a_dataclass_is_replaced_on_every_iteration(xs):
    @dataclass(frozen=True, order=True)
    class Best:
        score: float
        at: int = -1

    best = Best(-math.inf)
    for i, v in enumerate(xs):
        best = max(best, replace(best, score=v, at=i))
    return asdict(best), astuple(best)


@agrees(TEN)
def test_the_best_pair_is_kept_by_tuple_comparison(xs):
    best = None
    for i, v in enumerate(xs):
        if best is None or (abs(v), -i) > best:
            best = abs(v), -i
    return best, min((v, i) for i, v in enumerate(xs))


@agrees(4)
def test_vector_objects_with_operators_are_carried(n):
    class Vector(NamedTuple):
        x: float
        y: float

        def __add__(self, other):
            return Vector(self.x + other.x, self.y + other.y)

        def __rmul__(self, k):
            return Vector(k * self.x, k * self.y)

    p, v = Vector(0, 1.0), Vector(1.0, 0)
    for i in range(n):
        p += i * v
        if p.x > 2:
            v = -0.5 * v
    return tuple(p)


@agrees(20, 1)
def test_a_sieve_marks_multiples(n):
    prime = [True] * 21
    for p in range(2, n + 1):
        if prime[p]:
            for k in range(p * p, n + 1, p):
                prime[k] = False
    return sum(prime)


@agrees(np.complex64(0.3 + 0.6j), np.complex64(0))
def test_a_complex_carry_starts_as_an_int(c):
    z = 0
    for i in range(20):
        if abs(z) > 2:
            return i
        z = z * z + c
    return -1


@agrees(2.0)
def test_an_infinite_error_starts_a_while(a):
    x, previous = a, float("inf")
    while not math.isclose(x, previous, rel_tol=1e-5):
        previous, x = x, (x + a / x) / 2
    return x


@agrees(TEN)
def test_a_merge_walks_two_cursors(xs):
    a, b, out = np.sort(xs[:5]), np.sort(xs[5:]), np.empty(10)
    i = j = 0
    while i < len(a) or j < len(b):
        if j == len(b) or (i < len(a) and a[i] <= b[j]):
            out[i + j] = a[i]
            i += 1
        else:
            out[i + j] = b[j]
            j += 1
    return out


@agrees(np.array([[0, 2, 1], [1, 1, 0], [3, 0, 1]], np.float32))
def test_elimination_swaps_rows(a):
    for k in range(3):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
        for i in range(k + 1, 3):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]


@agrees(3)
def test_parameters_in_a_dict_are_updated_in_a_traced_loop(n):
    params = {"w": np.ones(2), "b": 0}
    for step in range(1, n + 1):
        for name, value in params.items():
            params[name] = value - (value - 3) / (1 - 0.9**step) * 0.01
    return params


@agrees(3, 0)
def test_arrays_in_a_list_are_updated_through_the_loop_variable(n):
    layers = [np.ones(2), np.ones(3)]
    for _ in range(n):
        for w in layers:
            w *= 0.5
    return layers


@agrees(TEN)
def test_a_state_machine_of_enums_runs_over_an_array(xs):
    class State(enum.Enum):
        IDLE = enum.auto()
        BUSY = enum.auto()

    state, busy = State.IDLE, []
    for v in xs:
        match state, v > 0:
            case State.IDLE, True:
                state = State.BUSY
            case State.BUSY, False:
                state = State.IDLE
        busy.append(state is State.BUSY)
    return busy


@agrees(TEN)
def test_chosen_labels_are_collected_and_counted(xs):
    labels = ["up" if v > 0 else "down" for v in xs]
    return labels.count("up"), sum(len(s) for s in labels)


@agrees(3)
def test_a_dict_is_first_filled_inside_a_traced_loop(n):
    totals = {}
    for i in range(n):
        totals["sum"] = totals.get("sum", 0) + i
    return totals["sum"]


@agrees(5)
def test_a_digit_loop_uses_divmod(n):
    n, total = n * 1234, 0
    while n:
        n, digit = divmod(n, 10)
        total += digit
    return total


@agrees(TEN)
def test_a_static_generator_feeds_a_loop_that_branches(xs):
    def batches(size):
        for start in range(0, len(xs), size):
            yield xs[start : start + size]

    total = 0
    for batch in batches(4):
        if batch.sum() < 0:
            continue
        total += batch.mean()
    return total


@agrees(np.zeros((0, 2), np.float32))
def test_an_empty_array_runs_the_else(xs):
    out = [row for row in xs]
    for row in xs:
        return 1
    else:
        return len(out)


@agrees(3)
def test_a_negative_python_modulus_follows_the_divisor(n):
    total = 0
    for i in range(-n, n):
        total = total * 3 + i % -2 + i // -2 + round(i / 2) + int(i / 2) + math.floor(i / 2)
    return total


@agrees(4)
def test_a_traced_index_is_a_negative_exponent(n):
    total = 0
    for i in range(n):
        total += 2**-i + 10.0 ** (-i)
    return total


@agrees(TEN)
def test_a_memoised_recursion_on_static_arguments(xs):
    @functools.cache
    def best(i):
        if i < 0:
            return 0.0
        return max(best(i - 1), best(i - 2) + xs[i]) if xs[i] > 0 else best(i - 1)

    return best(4)


def test_the_options_of_a_loop_hold_for_each_alternative_of_its_iterable():
    @autolax.convert
    def total(n):
        result = 0
        for i in autolax.loop(range(n) if n > 2 else (1, 2), max_steps=5):
            result += i
        return result

    assert total(jnp.int32(4)) == 6
    with pytest.raises(RuntimeError, match="max_steps=5"):
        total(jnp.int32(9))
