"""Names that are one object on some paths and two on others follow a change exactly."""

import concurrent.futures
import copy
import dataclasses
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import GRID, TEN, agrees, check, primitives, vec

import autolax


@agrees(1.0, -1.0)
def test_an_array_is_copied_on_one_path(x):
    a = np.zeros(3)
    b = a.copy() if x > 0 else a
    b[0] = x
    a[1] = 2 * x
    return a, b


@agrees(1.0, -1.0)
def test_one_of_two_arrays_is_stored_into(x):
    even, odd = np.zeros(2), np.ones(2)
    target = even if x > 0 else odd
    target += x
    return even, odd


@agrees((1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0))
def test_the_choice_is_made_in_nested_arms(x, y):
    a, b = np.zeros(2), np.ones(2)
    c = a
    if x > 0:
        if y > 0:
            c = b
        else:
            c = a + 5
    c[0] = 7
    return a, b, c


@agrees(1.0, -1.0)
def test_two_new_objects_are_one_on_one_path(x):
    if x > 0:
        a = b = np.zeros(2)
        p = q = [0.0]
    else:
        a, b = np.zeros(2), np.zeros(2)
        p, q = [0.0], [0.0]
    a[0] = p[0] = x
    return b, q


@agrees(1.0, -1.0)
def test_is_tells_the_paths_apart(x):
    a, items = np.zeros(2), [1]
    b, others = (a, items) if x > 0 else (a.copy(), [1])
    return a is b, items is others


@agrees(1.0, -1.0)
def test_both_operands_are_named_lists(x):
    a, tail = [1.0], [5.0]
    b = [1.0] if x > 0 else a
    b += tail
    return sum(a + tail), sum(tail + a + tail)


@dataclasses.dataclass
class Point:
    x: float


@agrees(1.0, -1.0)
def test_an_object_is_replaced_on_one_path(x):
    first = current = Point(0.0)
    if x > 0:
        current = Point(x)
    current.x += 1
    return first, current


@agrees(0, 1, 2, 5)
def test_swapped_buffers_are_read_under_their_first_names(n):
    first, second = np.arange(4.0), np.zeros(4)
    old, new = first, second
    for _ in range(n):
        new[1:] = old[:-1] + 1
        old, new = new, old
    return first, second, old


def swap_arguments(old, new, n):
    for _ in range(n):
        for i in range(len(old)):
            new[i] = old[i - 1] + 1
        old, new = new, old
    return old.sum()


test_swapped_arguments_reach_the_caller = agrees(*[(TEN, TEN * 0, n) for n in (0, 1, 4)])(swap_arguments)


def test_a_long_static_loop_that_swaps_arguments_is_still_staged():
    def run(old, new):
        return swap_arguments(old, new, 500)

    agrees((TEN, TEN * 0))(run)()
    assert len(primitives(run, (TEN, TEN * 0))) < 200


@agrees(0, 3)
def test_a_loop_may_leave_the_first_array_in_place(n):
    start = x = np.ones(2)
    for _ in range(n):
        x = x * 2
    x[0] = -1
    return start, x


@agrees(0, 1, 2)
def test_a_traced_index_picks_the_array_to_store_into(k):
    bins = [np.zeros(2), np.zeros(2), np.zeros(2)]
    for v in (1.0, 2.0):
        bins[k][1] += v
    return bins


@agrees(1.0, -1.0)
def test_a_row_of_a_chosen_array_is_a_view(x):
    a, b = np.zeros((2, 2)), np.ones((2, 2))
    chosen = a if x > 0 else b
    chosen[1][0] = 9
    chosen.T[1] += 3
    return a, b


@agrees(GRID, -GRID)
def test_the_best_row_is_changed_after_the_search(grid):
    best = grid[0]
    for row in grid:
        if row.sum() > best.sum():
            best = row
    best[:] = 0
    return grid


@agrees(1.0, -1.0)
def test_a_view_is_chosen_in_the_arm_that_stores_into_its_base(x):
    a = np.zeros(4)
    left = part = a[:2]
    if x > 0:
        a[3] = x
        part = a[2:]
    return left, part + 0


@agrees(vec(1.0, -2.0, 3.0), vec(-1.0, -2.0, -3.0))
def test_a_list_is_replaced_on_some_iterations(xs):
    first = current = [0.0]
    for x in xs:
        if x > 0:
            current = [x]
        current[0] += 1
    return first, current


def test_derivatives_and_lanes_follow_the_change():
    @autolax.convert
    def f(x):
        a = np.ones(2)
        b = a.copy() if x > 0 else a
        b[0] = x * x
        return a.sum() + 10 * b.sum()

    assert jax.vmap(jax.grad(f))(jnp.array([1.0, -1.0])).tolist() == [20, -22]


@agrees(1.0, -1.0)
def test_what_is_printed_before_the_change_is_printed_once(x):
    print("start")
    a = np.zeros(2)
    b = a.copy() if x > 0 else a
    b[0] = 1
    return a


class Box:
    def __init__(self, x=0.0):
        self.x = x


@agrees(TEN)
def test_the_default_equality_is_identity(xs):
    items = [Box(v) for v in xs]
    best = items[0]
    for item in items:
        if item.x > best.x:
            best = item
    return sum(item.x for item in items if item != best)


@agrees(1.0, -1.0)
def test_an_object_is_looked_up_by_identity(x):
    a = Box()
    b = a if x > 0 else Box()
    return b in {a}, {a: 1}.get(b, 0)


@pytest.mark.parametrize(
    "read",
    [
        lambda d, view: not d["items"],
        lambda d, view: len(copy.deepcopy(d)["items"]),
        lambda d, view: sum(map(len, view)),
    ],
)
def test_a_change_is_seen_however_the_other_name_is_read(read):
    def program(x):
        outer = {"items": []}
        view = outer.values()
        items = outer["items"] if x > 0 else []
        items.append(1)
        return read(outer, view)

    check(program, 1.0, -1.0)


@agrees(1.0, -1.0)
def test_a_dict_is_updated_from_the_other_name(x):
    a, out = {"k": 1}, {}
    b = a if x > 0 else {"k": 2}
    b["k"] = 9
    out.update(a)
    return out


@agrees(1.0, -1.0)
def test_an_object_is_changed_through_its_dict(x):
    a = Box()
    b = a if x > 0 else Box()
    b.__dict__.update(x=9.0)
    vars(b)["x"] += 1
    return a.x, b.x


@agrees(1.0, -1.0)
def test_plus_equals_on_an_array_that_is_numpys_on_one_path(x):
    a = np.zeros(2)
    b = a if x > 0 else jnp.ones(2)
    b += 1
    return a, b


@agrees(TEN)
def test_a_view_that_a_long_loop_appends_follows_its_array(xs):
    plain, records, state = [], [], np.zeros(2)
    for v in xs:
        state += v
        plain.append(state[:1])
    for v in xs:
        state += v
        records.append({"x": state[1:]})
    return plain, records


@agrees(1.0)
def test_a_long_loop_appends_the_object_on_some_iterations_and_a_copy_on_others(x):
    out, record, buffer = [], {"i": 0}, np.zeros(1)
    for i in range(12):
        record["i"] = i * x
        buffer += x
        out.append((dict(record), buffer.copy()) if i % 2 else (record, buffer))
    return out


@agrees(TEN)
def test_what_a_long_loop_may_have_appended_is_changed_afterwards(xs):
    out, default = [], {"v": 0.0}
    for v in xs:
        out.append({"v": v} if v > 0 else default)
    default["v"] = 9.0
    return [each["v"] for each in out]


def test_threads_each_learn_to_keep_the_arrays_apart():
    barrier = threading.Barrier(2)
    first_trace = threading.local()

    @autolax.do_not_convert
    def meet():
        if not hasattr(first_trace, "done"):
            first_trace.done = barrier.wait(60)

    @autolax.convert
    def f(xs):
        meet()
        a = np.zeros(2)
        b = a.copy() if xs[0] > 0 else a
        b[0] = len(xs)
        return a[0]

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        assert list(pool.map(f, [-np.ones(1), -np.ones(2)])) == [1, 2]
