"""A change to a container or an object is seen by every alias, and only on the path taken."""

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
from oracle import DIGITS, TEN, agrees, vec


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


@agrees(1.0, -1.0)
def test_a_possible_alias_is_passed_to_jax(x):
    a = np.ones(2)
    b = a * 2 if x > 0 else a
    b += 1
    return jnp.sum(a)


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
