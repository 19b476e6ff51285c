"""Indexing, searching and sorting a list by traced values."""

import bisect
import copy
import dataclasses
import heapq

import jax.numpy as jnp
import numpy as np
from oracle import DIGITS, TEN, agrees, vec


@agrees(DIGITS)
def test_a_list_is_a_histogram(ns):
    counts = [0] * 10
    for n in ns:
        counts[n] += 1
    return counts


@agrees(0, 2, -1)
def test_a_copy_taken_before_a_traced_store_keeps_its_items(i):
    a = [1, 2, 3]
    a[i] = 7
    b = a[:]
    a[i] += 0.5
    return a, b


@agrees(0, 1)
def test_a_traced_index_reads_a_list_of_unlike_things(i):
    return [1, 2.5][i], len(["a", "bcd"][i]), [jnp.sin, jnp.cos][i](1.0), "xy"[i] == "y"


@agrees(0.5, 2.5)
def test_bisect_finds_a_traced_value(x):
    return bisect.bisect([0.0, 1.0, 2.0], x)


@agrees(DIGITS)
def test_a_numpy_int_repeats_a_list(ns):
    return len([0] * len(ns)), [1, 2] * np.int32(2), ns[:2] * [1, 2]


@agrees(2, or_refused=True)
def test_a_traced_numpy_int_does_not_broadcast_over_a_list(n):
    return [1] * n, n * (1, 2)


@agrees(1.0)
def test_a_numpy_index_repeats_a_list(x):
    for k in np.arange(10):
        x = x + len([0] * k)
    return x


@agrees(DIGITS)
def test_a_list_is_sorted_by_swaps(ns):
    items = list(ns)
    for end in range(9, 0, -1):
        swapped = False
        for j in range(end):
            if items[j] > items[j + 1]:
                items[j], items[j + 1] = items[j + 1], items[j]
                swapped = True
        if not swapped:
            break
    return items


@agrees(1.0, -1.0)
def test_a_list_of_chosen_length_is_joined_and_repeated(x):
    a = [1.0]
    if x > 0:
        a.append(2.0)
    b = a + [3.0]
    a *= 2
    a += a
    return len(a), len(b), sum(b), a[-1], len(a[1:]), len(copy.copy(a))


@agrees(1.0, -1.0)
def test_a_list_of_chosen_length_is_matched(x):
    a = [] if x > 0 else [1.0]
    if x > -5:
        a.append(2.0)
    match a:
        case [v]:
            return v
        case [v, w]:
            return v - w
    return 0.0


@agrees(*((TEN, i) for i in (0, 2, 3, -1, -4, 4, -5)), raises=IndexError)
def test_pop_and_del_at_a_traced_index(xs, i):
    items, names = list(xs[:4]), [1, 2, 3, 4]
    del names[i]
    return items.pop(i), items, names


@agrees(0, 1, 3, 9, -1, -9)
def test_insert_at_a_traced_index(i):
    items = [1, 2, 3]
    items.insert(i, 7)
    return items


@agrees(4, 1, 7, raises=ValueError)
def test_remove_takes_the_first_that_is_equal(wanted):
    items = [3, 1, 4, 1]
    items.remove(wanted)
    return items


@agrees(TEN)
def test_insort_and_the_ends_of_a_heap(xs):
    found = []
    for x in xs[:4]:
        bisect.insort(found, x)
    return found, heapq.nsmallest(3, xs), heapq.nlargest(2, range(10), key=lambda i: abs(xs[i]))


class Loud:
    def __init__(self, level):
        self.level = level

    def __lt__(self, other):
        return abs(self.level) < abs(other.level)


@dataclasses.dataclass(order=True)
class Event:
    label: float = dataclasses.field(compare=False)
    time: int


@agrees((TEN, DIGITS))
def test_objects_are_sorted_by_their_own_order(xs, times):
    louds = [Loud(x) for x in xs]
    louds.sort(reverse=True)
    events = sorted(Event(x, time) for x, time in zip(xs, times))
    few = sorted(Loud(x) for x in xs[:3])
    return [each.level for each in louds + few], [each.label for each in events]


@agrees(TEN)
def test_sorted_items_of_a_dict_built_inside(x):
    metrics = {"loss": x.mean(), "acc": x.max()}
    return dict(sorted(metrics.items()))


@agrees(TEN)
def test_sorted_metrics_printed(x):
    for name, value in sorted({"n": (x > 0).sum(), "acc": x.max()}.items()):
        print(name, value, end=" ")


@agrees(TEN)
def test_events_by_timestamp(x):
    events = [(1700000060.0, x[0]), (1700000000.0, x[2]), (1700000030.0, x[1])]
    return [v for _, v in sorted(events)]


@agrees(TEN)
def test_static_keys_that_tie_are_not_narrowed_either(xs):
    times = [1700000060.0, 1700000000.0, 1700000000.0]
    return sorted(range(3), key=lambda i: (times[i], -xs[i]))


@agrees(float("nan"), 0.0, 3.0, 4.0, 10.0)
def test_bisect_takes_the_steps_that_python_takes(x):
    lists = [], [1, 3, 3, 5], [9, 7, 5, 3, 1], np.arange(12.0) / 2
    return [(bisect.bisect_left(items, x), bisect.bisect_right(items, x)) for items in lists]


@agrees(vec(1.0, np.nan, 0.0), vec(3.0, 2.0, 1.0))
def test_nan_that_a_sort_never_compares_is_no_obstacle(x):
    return sorted([(x[0], x[1]), (x[2], x[1])])


@agrees(vec(1.0, np.nan, 0.0))
def test_a_number_is_found_beside_nan(x):
    items = list(x)
    return items.index(min(items))


@agrees(2.0, raises=TypeError)
def test_index_takes_no_step(x):
    try:
        return [1.0, 2.0].index(x, 0, 2, 1)
    except TypeError:
        return -1


@agrees(1, 3, 12, 0, 40)
def test_a_plain_list_is_sliced_at_a_traced_bound(month):
    days = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31]
    return sum(days[: month - 1]), days[month::2], days


@agrees(1, 3)
def test_an_iterator_over_a_list_of_two_lengths_sees_stores_into_it(n):
    xs = [1, 2, n]
    if n > 2:
        xs.append(5)
    for i, x in enumerate(xs):
        if i + 1 < len(xs):
            xs[i + 1] += x
    for i, x in zip(range(2), xs, strict=False):
        xs[i + 1] += x
    total = 0
    for x in reversed(xs):
        xs[0] += x
        total += x
    return xs, total, list(map(abs, xs))
