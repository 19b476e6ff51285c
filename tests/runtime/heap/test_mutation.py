"""A store is seen by every alias, and only on the path taken."""

import collections
import copy
import enum
import functools
import graphlib
import heapq
import types
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, vec

import autolax


@dataclass
class Account:
    balance: float = 0.0
    history: list = field(default_factory=list)


class Slotted:
    __slots__ = ("value",)


class Clamped:
    def __init__(self):
        self._level, self.writes = 0.0, 0

    @property
    def level(self):
        return self._level

    @level.setter
    def level(self, value):
        self.writes += 1
        self._level = value if value < 5 else 5.0


class Tally:
    def __init__(self):
        self.total = 0

    def __iadd__(self, value):
        self.total += np.maximum(value, 0)
        return self

    def __setitem__(self, key, value):
        self.total += key * value

    def __bool__(self):
        return bool(self.total > 3)


@agrees(1.0, -1.0)
def test_key_added_on_one_path_only(x):
    d = {"a": x}
    if x > 0:
        d["b"] = 2 * x
    return d.get("b", 7.0), len(d), "b" in d, sum(d.values())


@agrees(1.0, -1.0)
def test_key_removed_on_one_path_only(x):
    d = {"a": x, "b": 5.0}
    if x > 0:
        del d["a"]
    return d.pop("a", 3.0), len(d)


@agrees(1.0, -1.0)
def test_dict_order_follows_the_path_taken(x):
    d = {}
    if x > 0:
        d["a"] = 1.0
        d["b"] = 2.0
    else:
        d["b"] = 3.0
        d["a"] = 4.0
    return list(d.values())[0]


@agrees(1.0, -1.0)
def test_set_changed_on_one_path_only(x):
    seen = {1}
    alias = seen
    if x > 0:
        seen.add(2)
    else:
        seen -= {1}
    return len(alias), 1 in alias, 2 in alias


@agrees(1.0, -1.0)
def test_reading_a_defaultdict_inserts_on_that_path_only(x):
    d = defaultdict(float)
    if x > 0:
        x = x + d["new"]
    return len(d), x


@agrees(TEN)
def test_counter_counts_in_a_staged_loop(xs):
    counts = Counter()
    for v in xs:
        counts["up" if v > 0 else "down"] += 1
    return counts["up"], counts["down"]


@agrees(1.0, -1.0)
def test_ordered_dict_moves_on_one_path_only(x):
    d = OrderedDict(a=1.0, b=2.0)
    if x > 0:
        d.move_to_end("a")
    return next(iter(d.values()))


@agrees(0, 2, 5)
def test_bounded_deque_is_a_window_in_a_traced_loop(n):
    window = deque([0, 1], maxlen=2)
    for _ in range(n):
        window.append(window[0] + window[1])
    return window[0], window[1]


@agrees(1.0, -1.0)
def test_heap_of_static_numbers_changes_on_one_path_only(x):
    heap = [2, 5]
    if x > 0:
        heapq.heappush(heap, 1)
    return heap[0], len(heap)


@agrees(1.0, -1.0)
def test_attribute_set_on_one_path_only(x):
    box = SimpleNamespace()
    if x > 0:
        box.value = x
    return hasattr(box, "value"), getattr(box, "value", 9.0)


@agrees(1.0, -1.0)
def test_slots_setattr_and_vars_are_stores_too(x):
    a, b, c = Slotted(), Account(), Account()
    a.value = 0.0
    if x > 0:
        a.value = x
        setattr(b, "balance", x + 1)
        vars(c)["balance"] = x + 2
    return a.value, b.balance, c.balance


@agrees(0, 3, 8)
def test_property_setter_branches_in_a_traced_loop(n):
    tank = Clamped()
    for _ in range(n):
        tank.level += 1
    return tank.level, tank.writes


@agrees(TEN, -np.abs(TEN))
def test_user_operators_mutate_and_branch(xs):
    tally = alias = Tally()
    for v in xs:
        tally += v
    if tally:
        tally[2] = xs[0]
    return alias.total


@agrees(0, 1, 4)
def test_buffers_swap_names_on_every_iteration(n):
    a, b = np.zeros(3), np.ones(3)
    for i in range(n):
        a[:] = b + i
        a, b = b, a
    a[0] = -1
    return a, b


@agrees(GRID)
def test_iterated_rows_are_views(grid):
    for row in grid:
        if row[0] > 0:
            row[1] = 0
    return grid.sum()


@agrees(1, 2)
def test_transpose_reshape_and_ravel_are_views(i):
    a = np.zeros((3, 3))
    t, flat, r, copy = a.T, a.ravel(), a.reshape(9), a.flatten()
    t[0, i] = 1
    flat[i] = 2
    r[::-1][0] = 3
    return a, t, flat, copy


@agrees(0, 2)
def test_an_element_read_is_not_a_view(i):
    a = np.arange(4.0)
    old, picked = a[i], a[[0, 2]]
    a[i] = 9
    picked[1] = -1
    return old, picked, a


@agrees(2.7, -2.7)
def test_stores_keep_the_dtype(x):
    a, b = np.zeros(2, np.int32), np.zeros(2, bool)
    a[0] = x
    b[1] = x
    return a, b


@agrees(DIGITS)
def test_repeated_fancy_indices_add_once(idx):
    a, b = np.zeros(10), np.zeros(10)
    a[idx] += 1
    np.add.at(b, idx, 1)
    return a, b


@agrees(TEN)
def test_masked_stores(xs):
    a = np.arange(10.0)
    a[xs > 0] = 0
    a[xs < -1] *= 2
    large = a > 10
    a[large] = xs[large]
    return a


@agrees(1.0, -1.0)
def test_in_place_methods_and_out(x):
    a, b, c = np.array([3.0, 1.0, 2.0]), np.ones(3), np.ones(3)
    if x > 0:
        a.sort()
        b.fill(x * 4)
        np.multiply(a, b, out=c)
    return a, b, c


@agrees((1.0, {"n": 0, "xs": [1.0, 2.0]}), (-1.0, {"n": 0, "xs": [1.0, 2.0]}))
def test_mutation_of_an_argument_reaches_the_caller(x, state):
    if x > 0:
        state["n"] += 1
        state["xs"][1] = x


@agrees(vec(3, 1, 2, 0))
def test_targets_of_a_swap_are_evaluated_left_to_right(p):
    i = p[1] - 1
    i, p[i] = p[i], i
    p[0], p[p[0]] = p[p[0]], p[0]
    return i, p


@agrees(0, 1)
def test_repeated_rows_of_a_list_are_one_object(i):
    rows = [[0.0, 0.0]] * 2
    rows[i][i] = 5.0
    return rows


@agrees(0, 1)
def test_traced_index_picks_an_object_to_mutate(i):
    accounts = [Account(), Account(1.0)]
    accounts[i].balance += 10
    accounts[i].history.append(1.0)
    return [a.balance for a in accounts], len(accounts[0].history)


@agrees(1.0, -1.0)
def test_a_view_made_in_an_arm_sees_later_stores(x):
    a = np.zeros(4)
    if x > 0:
        v = a[:2]
    else:
        v = np.ones(2)
    a[0] = 5
    return v


@agrees(0, 2)
def test_the_last_row_read_in_a_loop_is_a_view(n):
    a = np.zeros((3, 2))
    row = np.ones(2)
    for i in range(n):
        row = a[i]
    a[1, 0] = 5
    return row


@agrees(1.0, -1.0)
def test_a_view_from_before_a_branch_sees_its_stores(x):
    a = np.zeros(4)
    head = a[:2]
    if x > 0:
        a[1] = x
        x = x + head.sum()
    head[0] = 3
    return x, a, head


@agrees(1.0, -1.0)
def test_a_host_store_in_an_arm_is_undone_for_its_views(x):
    a = np.zeros(4)
    head = a[:2]
    if x > 0:
        head[0] = 1
    else:
        a[1] = head[0] + 2
    return a, head


@agrees(0, 3)
def test_a_view_is_stored_through_on_every_iteration(n):
    grid = np.zeros((3, 4))
    inner = grid[1:, 1:-1]
    for i in range(n):
        inner[i % 2] += grid.sum() + 1
    return grid


@agrees(1)
def test_a_view_keeps_the_index_it_was_taken_at(i):
    grid, where = np.zeros((3, 2)), np.array([0, 1])
    row = grid[where[i]]
    where[i] = 2
    row[0] = 1
    return grid


@agrees(1.0)
def test_overlapping_slices_are_read_before_they_are_stored(x):
    a = np.arange(5.0) * x
    a[1:] += a[:-1]
    a[::-1] = a
    return a


@agrees(np.ones((2, 2), np.float32))
def test_rows_swapped_through_views_end_up_equal(grid):
    grid[0] *= 3
    grid[0], grid[1] = grid[1], grid[0]


@agrees(2.0)
def test_numpy_functions_that_give_views(x):
    a = np.ones((2, 4)) * x
    np.asarray(a)[0, 0] = 1
    np.flip(a)[0, 0] = 3
    np.expand_dims(a, 0)[0, 0, 1] = 4
    np.split(a, 2, axis=1)[1][0, 0] = 5
    np.moveaxis(a, 0, 1)[0, 1] = 6
    np.atleast_2d(a)[1, 1] = 7
    np.array(a)[1, 2] = 8
    return a


@agrees(2.0, or_refused=True)
def test_array_methods_that_give_views(x):
    a, b, c, d = (np.ones((2, 2)) * x for _ in range(4))
    a.real[0, 0] = 1
    b.astype(b.dtype, copy=False)[0, 0] = 1
    c.view()[0, 0] = 1
    d.T.ravel()[0] = 1
    return a, b, c, d


@agrees(2.0)
def test_a_diagonal_follows_its_matrix(x):
    a = np.ones((2, 2)) * x
    diagonal, wide = a.diagonal(), np.broadcast_to(a, (2, 2, 2))
    a[0, 0] = 9
    return diagonal, wide


@agrees(2.0)
def test_flat_stores_into_its_array(x):
    a = np.zeros((2, 2))
    a.flat[1] = 1
    a[0, 0] = x
    return a


@agrees(1.0, -1.0)
def test_a_flat_store_in_an_arm_is_undone(x):
    a = np.zeros((2, 2))
    if x > 0:
        a.flat[1] = 1
    return a


@agrees(1.0, -1.0)
def test_numpy_functions_that_store_are_undone(x):
    a, b, c, d, e = (np.zeros((2, 2)) for _ in range(5))
    if x > 0:
        np.fill_diagonal(a, 1)
        np.copyto(b, 2)
        np.put(c, [0], 3)
        np.putmask(d, d == 0, 4)
        np.add.at(e, 0, 5)
    return a, b, c, d, e


@agrees(1.0, -1.0)
def test_array_methods_that_store_are_undone(x):
    a, b, c = np.zeros(3), np.array([3.0, 1.0, 2.0]), np.ones(3)
    if x > 0:
        a.put([0], 3)
        b.partition(1)
        c.clip(2, 3, out=c)
    return a, b, c


@agrees(1.0, -1.0)
def test_a_positional_out_is_undone(x):
    a = np.ones(3)
    if x > 0:
        np.add(a, a, a)
    return a


@agrees(1.0, -1.0, or_refused=True)
def test_a_shuffle_in_an_arm_is_undone(x):
    a = np.arange(5)
    if x > 0:
        np.random.default_rng(0).shuffle(a)
    return a


@agrees(1.0, -1.0)
def test_a_zero_dimensional_array_is_changed_in_place(x):
    total = alias = np.array(1.0)
    if x > 0:
        total += x
    return alias


@agrees(1.0, -1.0, or_refused=True)
def test_an_array_of_objects_changes_on_one_path_only(x):
    a = np.array([1, None], object)
    if x > 0:
        a[0] = 5
    return a[0]


@agrees(1.0, -1.0)
def test_a_list_changes_by_operator_on_one_path_only(x):
    a = [1.0]
    b = [2.0] if x > 0 else a
    b += [3.0]
    return len(a)


@agrees(1.0, -1.0)
def test_a_dict_merged_in_place_is_seen_by_a_possible_alias(x):
    a = {"k": 1.0}
    b = {"k": 2.0} if x > 0 else a
    b |= {"k": 3.0}
    return a["k"]


@agrees(1.0, -1.0)
def test_a_possible_alias_is_read_by_an_operator(x):
    a = [1.0]
    b = [2.0] if x > 0 else a
    b[0] = 5.0
    return a + [0.0]


@agrees(1.0, -1.0)
def test_a_possible_alias_is_changed_by_an_unbound_method(x):
    a = [1.0, 2.0]
    b = [2.0, 3.0] if x > 0 else a
    list.reverse(b)
    return a[0]


@agrees(1.0, -1.0)
def test_a_possible_alias_is_printed(x):
    a = [1.0]
    b = [2.0] if x > 0 else a
    b[0] = 5.0
    print(a)


@agrees(1.0, -1.0)
def test_a_nested_list_of_a_possible_alias_is_shared(x):
    inner = [1.0]
    box = {"v": [2.0]} if x > 0 else {"v": inner}
    box["v"][0] = 5.0
    return inner[0]


@agrees(1.0, -1.0)
def test_a_closure_rebinds_the_cell_of_a_possible_alias(x):
    def counter(n):
        def bump():
            nonlocal n
            n += 1
            return n

        return bump

    a = counter(0)
    b = counter(10) if x > 0 else a
    b()
    return a()


@agrees(1.0, -1.0)
def test_a_class_attribute_changes_on_one_path_only(x):
    class Counted:
        made = 0

        def __init__(self):
            type(self).made += 1

    if x > 0:
        Counted()
    return Counted.made


@agrees(1.0, -1.0)
def test_an_exception_object_changes_on_one_path_only(x):
    error = ValueError("a")
    error.code = 1
    if x > 0:
        error.code = 2
    return error.code


@agrees(1.0, -1.0)
def test_a_list_inside_a_tuple_subclass_is_watched(x):
    class Pair(tuple):
        pass

    p = Pair(([0], 1))
    if x > 0:
        p[0][0] = 5
    return p[0][0]


@agrees(1.0, -1.0)
def test_objects_in_a_set_or_as_keys_are_watched(x):
    class Node:
        def __init__(self):
            self.hits = 0

    nodes, keys = {Node()}, {Node(): 1}
    if x > 0:
        for node in nodes:
            node.hits += 1
        for node in keys:
            node.hits += 1
    return [n.hits for n in nodes], [n.hits for n in keys]


@agrees(1.0, -1.0)
def test_a_deque_subclass_changes_on_one_path_only(x):
    class Ring(deque):
        pass

    ring = Ring([1, 2])
    if x > 0:
        ring.rotate()
    return ring[0]


@agrees(1.0, -1.0)
def test_a_proxy_shows_the_dict_behind_it(x):
    d = {"k": 1.0}
    proxy, values = types.MappingProxyType(d), d.values()
    if x > 0:
        d["k"] = x + 1
    return proxy["k"], sum(values)


@agrees(1.0, -1.0)
def test_an_enum_member_changes_on_one_path_only(x):
    class Kind(enum.Enum):
        A = 1

    Kind.A.hits = 0
    if x > 0:
        Kind.A.hits += 1
    return Kind.A.hits


@agrees(1.0, -1.0)
def test_a_deep_copy_in_an_arm_keeps_its_inner_aliases(x):
    a = np.ones(2) * x
    state = {"p": a, "q": a}
    clone = copy.deepcopy(state)
    if x > 0:
        clone["p"][0] = 7
    return state, clone


@agrees(0, 1)
def test_a_traced_index_into_a_list_of_arrays_stores_through(i):
    rows = [np.zeros(2), np.ones(2)]
    rows[i][0] = 5
    return rows


@agrees(0, 1)
def test_plus_equals_at_a_traced_index_into_a_list_of_arrays(i):
    first = np.zeros(2)
    rows = [first, np.ones(2)]
    rows[i] += 5
    return first


@agrees(1.0, -1.0)
def test_a_possible_alias_is_passed_to_jax(x):
    a = np.ones(2)
    b = a * 2 if x > 0 else a
    b += 1
    return jnp.sum(a)


@agrees(1.0, -1.0)
def test_an_array_chosen_from_two_old_ones_is_stored_into(x):
    a, b = np.zeros(2), np.ones(2)
    target = a if x > 0 else b
    target[0] = 5
    return target


@agrees(GRID)
def test_the_best_row_so_far_is_a_view(grid):
    best = grid[0]
    for row in grid:
        if row[0] > best[0]:
            best = row
    grid[9, 1] = 0
    return best


@agrees(0, 2)
def test_the_previous_state_is_an_alias_unless_copied(n):
    u, change = np.ones(2), 0.0
    for _ in range(n):
        old, kept = u, u.copy()
        u += 1
        change += (u - old).sum() + 10 * (u - kept).sum()
    return change


@agrees(0, 1, 3)
def test_an_alias_from_the_previous_iteration_sees_a_store(n):
    u, old, total = np.ones(2), np.zeros(2), 0.0
    for _ in range(n):
        u[0] += 1
        total += old[0]
        old = u
    return total


@agrees(1.0)
def test_an_alias_from_the_previous_static_iteration_sees_a_store(x):
    u, old, total = np.ones(2) * x, np.zeros(2), 0.0
    for _ in range(10):
        u[0] += 1
        total += old[0]
        old = u
    return total


@agrees(1.0)
def test_buffers_swapped_by_a_static_loop_keep_their_identity(x):
    first, second = np.zeros(3), np.ones(3)
    a, b = first, second
    for i in range(11):
        a[:] = b + x
        a, b = b, a
    return first, second


@agrees(1.0)
def test_an_array_rebound_by_a_static_loop_leaves_the_first_alone(x):
    start = np.zeros(2)
    u = start
    for i in range(10):
        u = u + x
        u[0] = i
    u[1] = 0
    return start, u


@agrees(3, 0)
def test_an_array_rebound_by_a_traced_loop_leaves_the_first_alone(n):
    start = np.zeros(2)
    u = start
    for i in range(n):
        u = u.copy()
        u[0] = i
    return start, u


@agrees(TEN)
def test_a_memo_dict_is_filled_under_traced_conditions(xs):
    memo = {}

    def best(i):
        if i < 0:
            return 0.0
        if i not in memo:
            memo[i] = best(i - 2) + xs[i] if xs[i] > 0 else best(i - 1)
        return memo[i]

    return best(3)


@agrees(TEN, -TEN)
def test_a_cached_property_is_first_read_in_an_arm_not_taken(xs):
    class Data:
        @functools.cached_property
        def mean(self):
            return xs.mean()

    data, total = Data(), 0
    if xs[0] > 0:
        total += data.mean
    return total + data.mean


@agrees(1.0, -1.0)
def test_an_instance_attribute_shadows_a_method_on_one_path(x):
    class Model:
        def act(self):
            return 1.0

    m = Model()
    if x > 0:
        m.act = lambda: 2.0
    return m.act()


@agrees(1.0, -1.0)
def test_an_attribute_set_on_one_path_falls_back_to_getattr(x):
    class Lazy:
        def __getattr__(self, name):
            return 7.0

    m = Lazy()
    if x > 0:
        m.v = x
    return m.v


@agrees(1.0, -1.0, or_refused=True)
def test_a_dict_of_chosen_keys_is_looped_over(x):
    d = {"a": 1.0}
    if x > 0:
        d["b"] = 2.0
    total = 0
    for k, v in d.items():
        total += v * len(k)
    d["c"] = 3.0
    return total, len(d), sum(d[k] for k in d), len({**d}), len(d | {"z": 1})


@agrees(1.0, -1.0)
def test_sets_of_chosen_members_are_combined(x):
    s = {1}
    if x > 0:
        s.add(2)
    return (
        len(s | {2, 3}),
        len(s - {2}),
        s == {1},
        s <= {1},
        max(s),
        len(s ^ {1}),
        s.isdisjoint([2]),
        len({2}.union(s)),
        {1, 2}.issuperset(s),
    )


@agrees(1.0, -1.0)
def test_a_deque_of_chosen_length_is_popped(x):
    q = deque([1.0], maxlen=2)
    if x > 0:
        q.append(2.0)
    q.append(3.0)
    return q.popleft(), len(q)


@agrees(1.0, -1.0)
def test_a_list_being_looped_over_changes_in_an_arm(x):
    items, total = [1.0, 2.0, 3.0], 0
    for v in items:
        total += v
        if x > 0:
            items[2] = 10.0
    return total


@agrees(1.0, -1.0, or_refused=True)
def test_a_list_being_looped_over_shrinks_in_an_arm(x):
    items, total = [1.0, 2.0, 3.0], 0
    for v in items:
        total += v
        if x > 0 and v == 1:
            items.pop()
    return total


@agrees(1.0, -1.0, or_refused=True)
def test_a_list_being_looped_over_grows_in_an_arm(x):
    items, total = [1.0], 0
    for v in items:
        total += v
        if x > 0 and v == 1:
            items.append(5.0)
    return total


@agrees(1.0, -1.0)
def test_a_dict_being_looped_over_is_updated_in_an_arm(x):
    d = {"a": 1.0, "b": -2.0, "c": 3.0}
    for k, v in d.items():
        if v * x > 0:
            d[k] = v * 10
    return d


@agrees(1.0, -1.0)
def test_a_dict_with_holes_is_updated_in_an_arm_while_looped_over(x):
    d = {"z": 0.0, "a": 1.0, "b": -2.0, "c": 3.0}
    del d["z"]
    for k in d:
        if x > 0:
            d[k] = d[k] * 10
    return d


@agrees(1.0, -1.0)
def test_an_ordered_dict_being_looped_over_is_updated_in_an_arm(x):
    d = OrderedDict(a=1.0, b=-2.0, c=3.0)
    for k in d:
        if x > 0:
            d[k] = d[k] * 10
    return d


@agrees(1.0, -1.0)
def test_a_deque_being_looped_over_is_updated_in_an_arm(x):
    d = deque([1.0, 2.0, 3.0])
    for i, v in enumerate(d):
        if x > 0:
            d[i] = v * 10
    return d


@agrees(1.0, -1.0)
def test_attributes_being_looped_over_are_updated_in_an_arm(x):
    o = SimpleNamespace(a=1.0, b=2.0)
    for k, v in vars(o).items():
        if x > 0:
            setattr(o, k, v * 10)
    return o.a, o.b


@agrees(4)
def test_a_proposal_is_copied_changed_and_accepted(n):
    state = np.zeros(3)
    for i in range(n):
        proposal = state.copy()
        proposal[i % 3] += 1
        if proposal.sum() % 3:
            state = proposal
    return state


@agrees(3, 0)
def test_a_tree_of_objects_is_descended(n):
    class Node:
        def __init__(self, key, left=None, right=None):
            self.key, self.left, self.right, self.visits = key, left, right, 0

    nodes = [Node(1), Node(4)]
    root = node = Node(2, *nodes)
    while node is not None:
        node.visits += 1
        node = node.left if n < node.key else node.right
    return root.visits, [k.visits for k in nodes]


@agrees(1.0, -1.0)
def test_a_view_and_its_base_made_in_an_arm(x):
    if x > 0:
        a = np.ones(3)
        v = a[1:]
    else:
        a = np.zeros(3)
        v = a[:2]
    v[0] = 9
    return a


@agrees(DIGITS)
def test_a_dict_with_all_keys_counts_traced_keys(ns):
    counts = {k: 0 for k in range(10)}
    for n in ns:
        counts[int(n)] += 1
    return counts, max(counts, key=counts.get)


@agrees(1.0, -1.0)
def test_a_default_made_for_a_chosen_key_is_changed(x):
    groups = collections.defaultdict(list)
    groups["pos" if x > 0 else "neg"].append(x)
    return len(groups["pos"])


@agrees(1.0, -1.0)
def test_a_subclass_appends_through_super_in_an_arm(x):
    class Log(list):
        last = 0.0

        def append(self, v):
            super().append(2 * v)
            self.last = v

    log = Log()
    if x > 0:
        log.append(x)
    log.note = log.last + 1
    return len(log), sum(log), log.last, log.note


@agrees(1.0, -1.0)
def test_a_chosen_attribute_is_set(x):
    point = types.SimpleNamespace(a=0, b=0)
    setattr(point, "a" if x > 0 else "b", 5)
    return point


@agrees(1.0, -1.0)
def test_the_keys_of_a_dict_that_gained_one_are_a_set(x):
    d = {"a": 1}
    if x > 0:
        d["b"] = 2
    return len({"a", "b"} - d.keys())


@agrees(1.0, -1.0)
def test_a_dict_whose_keys_read_as_attributes(x):
    class Config(dict):
        def __getattr__(self, key):
            return self[key]

    config = Config(n=0)
    if x > 0:
        config["n"] += x
    return config.n


@pytest.mark.parametrize("lay_out", [np.array, np.asfortranarray, lambda a: np.tile(a, 2)[:, :3]])
def test_ravel_of_an_argument_is_a_view_only_if_it_is_eagerly(lay_out):
    def poke(a):
        a.ravel()[1] = 9
        return a.sum()

    assert autolax.convert(poke)(lay_out(GRID)) == poke(lay_out(GRID))


@agrees(1.0, -1.0)
def test_a_view_of_a_dict_that_is_made_in_an_arm_follows_it(x):
    if x > 0:
        d = {"a": x}
        seen = d.values()
    else:
        d = {"a": -2 * x}
        seen = d.values()
    d["a"] += 5
    return sum(seen)


@agrees(1.0, -1.0)
def test_a_key_that_an_arm_adds_is_seen_through_a_wrapper(x):
    chained, wrapped, plain = collections.ChainMap({}, {"rate": 1.0}), collections.UserDict(), {}
    proxy = types.MappingProxyType(plain)
    if x > 0:
        chained["rate"] = wrapped["b"] = plain["c"] = 2.0
    return chained["rate"], wrapped.get("b", 0.0), "b" in wrapped, len(wrapped), proxy.get("c", 0.0)


@agrees(TEN)
def test_an_object_of_the_standard_library_advances_on_every_iteration(x):
    order, total = graphlib.TopologicalSorter({i: [i - 1] for i in range(1, 10)}), 0.0
    order.prepare()
    for _ in range(10):
        (node,) = order.get_ready()
        order.done(node)
        total += x[node]
    return total


@agrees(1.0, -1.0)
def test_an_attribute_that_an_arm_sets_over_the_classs(x):
    class Tracker:
        best, count = None, 0

    tracker = Tracker()
    if x > 0:
        tracker.best, tracker.count = x, 4
    total = sum(value for value in vars(tracker).values())
    return hasattr(tracker, "best"), copy.deepcopy([tracker])[0].count, total, "count" in vars(tracker)
