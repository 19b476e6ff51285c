"""Containers of traced size, as they turn up in the first drafts of ordinary programs."""

import bisect
import collections
import dataclasses
import datetime
import fractions
import heapq
import itertools
import statistics
import struct
import sys
from collections import Counter

import jax
import numpy as np
import pytest
from jax.experimental import io_callback
from oracle import Traces, agrees, check, primitives, scenario
from tqdm import tqdm

import autolax
from autolax._runtime.core import retrace

DIGITS = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 3, 2, 3, 8, 4, 6, 2, 6, 4, 3, 3, 8, 3, 2, 7])


@agrees(DIGITS, DIGITS[::-1].copy())
def test_a_dict_whose_first_value_is_none(successor):
    parent, at = {0: None}, 0
    while (following := int(successor[at])) not in parent:
        parent[following], at = at, following
    path = []
    while at is not None:
        path.append(at)
        at = parent[at]
    return parent, np.array(path)


@agrees(DIGITS)
def test_items_with_one_of_a_few_strings(digits):
    log = []
    for digit in digits:
        if digit > 6:
            log.append((digit, "high"))
        elif digit < 3:
            log.append((digit, "low" if digit == 2 else None))
    return log, sum(digit for digit, label in log if label == "low")


@dataclasses.dataclass
class Visit:
    start: int
    stop: int


@agrees(DIGITS)
def test_objects_made_from_a_variable_that_may_be_none(digits):
    visits, start = [], None
    for n, digit in enumerate(digits):
        if start is None and digit > 5:
            start = n
        elif start is not None and digit < 4:
            visits.append(Visit(start, n))
            start = None
    return [(visit.start, visit.stop) for visit in visits], np.array([visit.start for visit in visits])


def test_none_among_items_that_have_to_be_numbers():
    def halves(n):
        found = []
        while n:
            found.append(None if n == 3 else n)
            n //= 2
        return np.array(found)

    assert autolax.convert(halves)(np.int64(8)).tolist() == [8, 4, 2, 1]
    with pytest.raises(autolax.ConversionError, match="None or a string"):
        autolax.convert(halves)(np.int64(6))


@agrees(DIGITS, DIGITS * 0)
def test_a_list_as_an_index(digits):
    large = [n for n, digit in enumerate(digits) if digit > 6]
    rest = digits.copy()
    rest[large] = 0
    return digits[large], np.delete(digits, large), rest


@agrees(DIGITS)
def test_bisection_of_a_list_that_grows(digits):
    ordered, places = [], []
    for digit in digits:
        if digit > 2:
            places.append(bisect.bisect_left(ordered, digit))
            bisect.insort(ordered, digit)
    return ordered, places


@agrees(DIGITS)
def test_containers_made_from_iterators(digits):
    odd = collections.deque(digit for digit in digits if digit % 2)
    return list(odd), Counter(zip(digits, digits[1:], strict=False)).most_common(2)


@agrees(DIGITS.reshape(5, 6))
def test_unique_with_all_its_results(digits):
    return np.unique(digits, return_index=True, return_inverse=True, return_counts=True)


@agrees(np.int64(0), np.int64(4))
def test_a_list_that_is_packed_on_one_path_only(n):
    steps = []
    if n > 2:
        while n:
            steps.append(n := n - 1)
    return sum(k * step for k, step in enumerate(steps, 1)), list(reversed(steps))


@agrees(*(np.int64(n) for n in range(4)))
def test_a_heap_that_is_returned_from_inside_a_loop(n):
    heap = [(2, 0)]
    if n % 2:
        for k in range(n):
            if k == 2:
                heapq.heappush(heap, (k, 1))
                return 0, heap
    heapq.heappush(heap, (int(n), 2))
    return 1, heap


@scenario
def test_a_slice_of_traced_length_is_a_view(convert):
    whole = np.arange(8.0)
    head, middle, nothing = convert(lambda a, n: (a[:n], a[n : 2 * n], a[n:n]))(whole, np.int64(3))
    head += 10
    middle[-1] = -1
    return whole, nothing


def test_an_item_that_is_changed_in_place_is_refused():
    def by_parity(digits):
        groups = collections.defaultdict(set)
        for digit in digits:
            groups[digit % 2].add(digit)
        return groups

    with pytest.raises(autolax.ConversionError, match="item of a container whose size is traced"):
        autolax.convert(by_parity)(DIGITS)


def test_lists_of_lists_of_traced_length_are_refused():
    def grown(digits):
        growing, finished = [[0]], []
        for n in range(8):
            longer, growing = [[*each, n] for each in growing for _ in range(2)][:3], []
            for k, each in enumerate(longer):
                (finished if digits[n + k] > 4 else growing).append(each)
        return len(finished)

    with pytest.raises(autolax.ConversionError, match="not alike"):
        autolax.convert(grown)(DIGITS)


def test_a_long_loop_that_reorders_the_list_it_adds_to_is_staged():
    def pushed(digits):
        heap = []
        for digit in digits:
            heapq.heappush(heap, digit)
        return heap

    assert autolax.convert(pushed)(DIGITS) == pushed(DIGITS)
    assert "unrolled" not in str(autolax.explain(pushed, DIGITS))


@agrees(np.tile(DIGITS, 20))
def test_keys_that_come_and_go(digits):
    members, since = set(), {}
    for n, digit in enumerate(digits):
        if digit in members:
            members.remove(digit)
            del since[digit]
        else:
            members.add(digit)
            since[digit] = n
    return sorted(members), list(since.items())


def first(digits, n):
    items, table = [], {}
    for k in range(n):
        items.append(int(digits[k]))
        table[items[-1]] = k
    return items, table


SEVEN = (DIGITS, np.int32(7))


@agrees(SEVEN)
def test_large_ints_in_every_way_of_making_a_list(digits, n):
    (items, table), large = first(digits, n), 2**40 + 1
    items[0], table[large] = large, large
    items += [large]
    return (
        items + [large] * (9 - len(items)),
        [large] + items[1:],
        items * 2,
        0 * items,
        table[large],
        large in items,
    )


@agrees(SEVEN)
def test_a_view_follows_its_dict(digits, n):
    _, table = first(digits, n)
    keys, counts = table.keys(), table.values()
    table[77] = 1
    for key, count in table.items():
        table[key] = count + table[3]
    found = len(keys), 77 in keys, 1 in counts, sum(counts), max(counts), list(zip(keys, counts))  # noqa: B905
    table.clear()
    table[n] = 2
    return found, list(keys), dict(table.items())


def test_a_view_is_returned_as_one():
    view = autolax.convert(lambda digits, n: first(digits, n)[1].items())(*SEVEN)
    assert view == first(*SEVEN)[1].items()


@agrees(SEVEN, raises=RuntimeError)
def test_a_dict_that_grows_while_a_loop_runs_over_it(digits, n):
    _, table = first(digits, n)
    for key in table:
        table[key + 100] = 1


@agrees(*((DIGITS, np.int32(n)) for n in (0, 2, 3, 4)), raises=(IndexError, TypeError))
def test_the_errors_of_a_deque(digits, n):
    window = collections.deque(maxlen=3)
    for k in range(n):
        window.append(digits[k])
    if n == 4:
        window.pop(0)
    window.insert(1, digits[9])
    del window[1]
    return list(window)


@agrees(SEVEN, or_refused=True)
def test_a_dict_is_unpacked(digits, n):
    return {**first(digits, n)[1]}


@agrees((DIGITS, np.int32(2)), or_refused=True)
def test_an_item_is_the_array_that_was_appended(digits, n):
    rows, row = [], digits * 2
    for _ in range(n):
        rows.append(row)
    return rows[0] is row


@agrees(np.int64(3))
def test_an_argument_that_numpy_needs_as_a_size(n):
    return np.eye(n), np.arange(1, n)


@agrees(DIGITS[:10].astype(np.float32))
def test_a_short_heap_that_is_trimmed_on_a_traced_condition(digits):
    heap = []
    for digit in digits:
        heapq.heappush(heap, digit)
        if len(heap) > 3 and heap[0] < 100:
            heapq.heappop(heap)
    return heap[0] * sum(heap)


def test_a_bar_and_callbacks_go_on_when_a_list_outgrows_its_room(capsys):
    calls = []

    def next_number():
        calls.append(len(calls))
        return np.int32(calls[-1])

    def collect(n):
        numbers = []
        jax.debug.print("start")
        for _ in tqdm(range(n), file=sys.stderr):
            numbers.append(io_callback(next_number, jax.ShapeDtypeStruct((), np.int32), ordered=True))
        return np.array(numbers)

    assert autolax.convert(collect)(np.int64(200)).tolist() == calls == list(range(200))
    printed = capsys.readouterr()
    assert printed.out == "start\n" and "200/200" in printed.err and printed.err.count("\n") == 1


@agrees(np.int64(0), np.int64(3))
def test_a_dict_that_is_summed_before_anything_is_added(n):
    table = collections.defaultdict(int)
    first = table.get(n, 5)
    while n > 1:
        if n > 5:
            return sum(key * value for key, value in table.items())
        table[n], n = first, n - 1
    return sum(key * value for key, value in table.items())


@agrees(np.int64(0), np.int64(3))
def test_containers_that_may_still_be_empty(n):
    members, table = set(), {}
    members.discard((n, 1))
    if n > 2:
        for k in range(n):
            table[k] = n
        members.add((n, 2))
    return sorted(members), list(table.items())


@agrees(12321, 12331, 7, 0)
def test_a_palindrome_of_digits(n):
    digits = []
    while n > 0:
        digits.append(n % 10)
        n //= 10
    return digits == digits[::-1], digits != [7], digits == []


@agrees((7, 3), (1, 5), (6, -2))
def test_every_kth_person_leaves_a_ring(n, k):
    ring, order = collections.deque(range(n)), []
    while ring:
        ring.rotate(1 - k)
        order.append(ring.popleft())
    ring.rotate()
    return order


@agrees((DIGITS[:9], DIGITS[20:]), (DIGITS[:9], DIGITS[:10]), (DIGITS[[1, 0] * 4 + [2]], DIGITS[:10]))
def test_the_operators_of_sets(xs, ys):
    a, b = {int(x) for x in xs}, {int(y) for y in ys}
    return list(map(sorted, [a & b, a | {0}, {1, 7} - b, a ^ b])), a == b, a != b, a < b, {1, 3} <= a, a > b


@agrees(DIGITS[:9], DIGITS[21:])
def test_a_set_that_is_changed_by_an_operator_is_seen_by_its_alias(xs):
    seen = {int(x) for x in xs}
    left = alias = {1, 2, 7}
    left -= seen
    other = seen
    seen |= {0}
    seen &= {0, 2, 5}
    return sorted(alias), sorted(other)


@agrees(DIGITS[:12])
def test_pairs_that_add_up_to_ten(xs):
    pairs = [(i, j) for i, j in itertools.combinations(range(len(xs)), 2) if xs[i] + xs[j] == 10]
    return pairs, sum(a * b for a, b in itertools.permutations(xs, 2) if a > b)


def test_a_loop_over_combinations_is_not_unrolled():
    def spread(xs):
        return sum(abs(xs[i] - xs[j]) for i, j in itertools.combinations(range(len(xs)), 2))

    assert primitives(spread, DIGITS).count("abs") == 1


@agrees(DIGITS.reshape(5, 6))
def test_a_short_nested_comprehension_with_a_condition(grid):
    return [(r, c) for r in range(5) for c in range(6) if grid[r, c] > 3]


@agrees(DIGITS, DIGITS * 0)
def test_the_gaps_between_the_items_that_were_kept(xs):
    return [b - a for a, b in itertools.pairwise([x for x in xs if x > 4])]


@agrees(DIGITS[:12])
def test_the_oldest_key_is_dropped(xs):
    recent = {}
    for x in xs:
        recent[int(x)] = x + 1
        if len(recent) > 3:
            del recent[next(iter(recent))]
    return recent, next(iter(recent.values()))


def packed_or_none(x):
    try:
        return struct.pack("f", x)
    except struct.error:
        return None


@pytest.mark.parametrize(
    "program",
    [
        packed_or_none,
        lambda x: float(fractions.Fraction(round(x))),
        lambda x: datetime.datetime.fromtimestamp(x, datetime.UTC).year,
        lambda x: int(x).to_bytes(2, "big"),
        lambda x: float(x).as_integer_ratio(),
    ],
)
def test_standard_code_that_needs_a_real_number_is_refused(program):
    program(np.float64(3))
    with pytest.raises(autolax.ConversionError):
        autolax.convert(program)(np.float64(3))


@agrees(DIGITS[:4], DIGITS[:5], DIGITS)
def test_medians_of_integers(xs):
    return statistics.median(xs), statistics.median_low(xs), statistics.median([x for x in xs if x > 1])


@agrees(DIGITS[:4], DIGITS[:12])
def test_pairwise_keeps_the_item_that_it_has_read(xs):
    for i, (a, b) in enumerate(itertools.pairwise(xs)):
        xs[i + 1] = a + b
    return xs


@agrees(DIGITS[:12])
def test_accumulate_reads_as_it_goes(xs):
    for i, total in enumerate(itertools.accumulate(xs, initial=1)):
        xs[(i + 1) % len(xs)] = total % 7
    return xs


@agrees(DIGITS[:12])
def test_accumulate_stops_where_the_loop_does(xs):
    for quotient in itertools.accumulate([8, 2, 0, 3] * 9, lambda a, b: a // b + int(xs[0])):
        if quotient < 8:
            return quotient


@agrees(DIGITS[:12])
def test_product_takes_its_items_at_once(xs):
    for a, b in itertools.product(xs, xs):
        xs[-1] += a - 2 * b
    return xs


@agrees(DIGITS[:25].reshape(5, 5) * 1.0)
def test_the_cheapest_assignment(cost):
    return min((sum(cost[i, j] for i, j in enumerate(p)), p) for p in itertools.permutations(range(5)))


@agrees((DIGITS[:12], 5))
def test_more_of_itertools(xs, n):
    large = [x for x in xs if x > 3]
    return (
        list(itertools.compress(range(12), xs > 3)),
        list(itertools.filterfalse(lambda x: x % 2, xs)),
        sum(itertools.chain(large, [1, 2])),
        sum(i * sign for i, sign in zip(range(n), itertools.cycle([1, -1]), strict=False)),
    )


@agrees(DIGITS[:9], DIGITS[21:])
def test_the_methods_of_sets(xs):
    seen = {int(x) for x in xs}
    return sorted(seen.union([70]).difference({3})), seen.issuperset((1, 3)), seen.isdisjoint([7, 70])


@agrees(DIGITS[:12])
def test_a_list_is_halved_until_it_stays_the_same(xs):
    before, now = None, [x for x in xs if x > 2]
    while now != before:
        before, now = now, [x // 2 for x in now]
    return now, now == (0,)


@agrees(DIGITS[:3])
def test_a_ring_of_constants_is_turned_by_the_data(steps):
    ring = collections.deque([1, 2, 3, 4])
    for step in steps:
        ring.rotate(int(step))
    return ring


@agrees(DIGITS, DIGITS * 0 + 4)
def test_a_log_of_several_formats(xs):
    log = []
    for i, x in enumerate(xs):
        if x > 7:
            log.append(f"{i}: high by {x - 7}")
        elif x < 2:
            log.append(f"{i}: low, {x / 2:.1f}")
        elif x == 6:
            log.append("six")
        elif x == 5:
            log.append(f"{i}: high by {x / 2}")
    print("; ".join(log))
    return log


def test_a_refusal_names_the_use_that_a_table_does_not_have():
    with pytest.raises(autolax.ConversionError, match="is used as an operand"):
        autolax.convert(lambda xs: Counter(xs.tolist()) - Counter([1]))(DIGITS)


def test_a_string_that_grows_is_refused_after_a_few_traces():
    traces = Traces()

    def binary(n):
        digits = ""
        while n > 0:
            traces.append()
            digits, n = str(n % 2) + digits, n // 2
        return digits

    with pytest.raises(autolax.ConversionError, match="keeps changing"):
        autolax.convert(binary)(np.int64(37))
    assert len(traces) < 20


def test_a_refusal_stands_if_the_way_round_it_is_long(monkeypatch):
    class Span(dict):
        pass

    def merge(spans):
        merged = [Span(start=spans[0, 0], end=spans[0, 1])]
        for start, end in sorted(map(tuple, spans[1:])):
            if start <= merged[-1]["end"]:
                merged[-1]["end"] = max(merged[-1]["end"], end)
            else:
                merged.append(Span(start=start, end=end))
        return merged

    monkeypatch.setattr(retrace, "MOST_JOINED", 100)
    with pytest.raises(autolax.ConversionError, match="changes an object in place"):
        autolax.convert(merge)(DIGITS.reshape(15, 2))


def test_a_short_nest_round_a_large_body_is_not_copied_for_each_iteration():
    def smooth(grid):
        for r in range(5):
            for c in range(6):
                x = grid[r, c]
                while x > 1:
                    for _ in [0] * 30:
                        x = x * 0.99 + np.sin(x) * 0.001 - np.tanh(x) * 0.002
                grid[r, c] = x
        return grid

    grid = DIGITS.reshape(5, 6) * 1.0
    assert primitives(smooth, grid).count("while") <= 3
    check(smooth, grid)
