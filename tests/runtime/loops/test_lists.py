"""A list that a staged loop builds is one stacked array, and still behaves as a list."""

import copy
import itertools
import operator
from collections import defaultdict, deque

import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees

import autolax


def doubled(xs):
    return [2 * v for v in xs]


@agrees(TEN, staged_as="scan")
def test_appends_become_the_output_of_a_scan(xs):
    out, total = [0.5], 0
    for v in xs:
        total += v
        out.append(total)
    out.append(None)
    return out


@agrees(TEN)
def test_extend_plus_equals_and_insert_keep_their_order(xs):
    a, b, c, d = [], [], [7.0], []
    for i, v in enumerate(xs):
        a.extend((v, i))
        b += [v, -v]
        c.insert(0, v)
        d[:0] = [v, v + 1]
    return a, b, c, d


@agrees(TEN)
def test_concatenation_leaves_the_old_list_alone(xs):
    out = first = [1.0]
    for v in xs:
        out = out + [v]
    return out, first


@agrees(TEN)
def test_tuples_and_dicts_are_collected(xs):
    rows = [{"z": v, "a": (i, "tag", None)} for i, v in enumerate(xs)]
    return rows, rows[3]["a"]


@agrees(TEN)
def test_pairs_are_unzipped(xs):
    values, squares = zip(*[(v, v * v) for v in xs])
    return values, squares[-1], values + squares[:2]


@agrees(TEN)
def test_the_list_is_read_back_at_both_ends(xs):
    out = [1.0, 2.0]
    for i, v in enumerate(xs):
        out.append(out[-1] - out[-2] + out[0] * v + out[i] + len(out))
    return out


@agrees(TEN)
def test_an_empty_list_is_false_on_the_first_iteration_only(xs):
    out = []
    for v in xs:
        out.append(out[-1] + v if out else 100.0)
    return out


@agrees(TEN)
def test_the_whole_list_is_read_while_it_grows(xs):
    seen, means = [], []
    for v in xs:
        seen.append(v)
        means.append(sum(seen[-3:]) / len(seen) + max(seen))
    return means


@agrees(TEN)
def test_the_list_is_copied_while_it_grows(xs):
    seen, total = [], 0
    for v in xs:
        seen.append(v)
        total += len([*seen]) + len(seen + [0]) + len(seen * 2) + len(copy.copy(seen))
    return total


@agrees(TEN)
def test_a_doubled_growing_list_has_twice_the_length(xs):
    seen, total = [], 0
    for v in xs:
        seen.append(v)
        total += seen.__len__()
    return total


@agrees(TEN)
def test_a_pattern_sees_the_length_of_a_growing_list(xs):
    seen, total = [], 0
    for v in xs:
        match seen:
            case [_]:
                total += 1
            case [_, _, *_]:
                total += 10
        seen.append(v)
    return total


@agrees(TEN)
def test_a_window_slides(xs):
    window, out = [], []
    for v in xs:
        window.append(v)
        if len(window) > 3:
            window.pop(0)
        out.append(sum(window))
    return out, window


@agrees(TEN)
def test_a_built_list_is_sliced_repeated_and_joined(xs):
    out = doubled(xs)
    both = out + out
    return out[7:1:-2], (out * 2)[13], both[8:12], both[-1], ([0] + out)[1], (out[:3] + out[5:])[4]


@agrees(TEN)
def test_a_built_list_is_changed_in_place(xs):
    out = alias = doubled(xs)
    out[2] = 0
    del out[0]
    out.insert(4, -1.0)
    out.reverse()
    last = out.pop()
    out[1:3] = [5.0]
    return alias, last


@agrees(TEN)
def test_a_copy_of_a_built_list_is_its_own(xs):
    out = doubled(xs)
    a, b, c = out[:], list(out), copy.deepcopy(out)
    a[0], b[1], c[2] = 1.0, 2.0, 3.0
    out *= 2
    return out, a, b, c


@agrees(DIGITS)
def test_a_built_list_is_searched_and_compared(ns):
    out = doubled(ns)
    return out.index(10), out.count(2), 18 in out, out == doubled(ns), out < out[:5] + [99], sorted(out)


@agrees(TEN)
def test_a_built_list_is_unpacked_and_matched(xs):
    first, second, *middle, last = out = doubled(xs)
    match out:
        case [a, b, *_, z]:
            return first, second, middle, last, a, b, z


@agrees(DIGITS)
def test_a_built_list_is_printed(ns):
    out = [int(n) for n in ns]
    print(out, *out[:2], f"{out[-3:]}", ", ".join(map(str, out)))


@agrees(GRID)
def test_nested_comprehensions_give_nested_lists(grid):
    table = [[a * b for b in grid[:, 0]] for a in grid[:, 1]]
    table[2][3] = 0.0
    return table, jnp.array(table).T, [row[1] for row in table]


@agrees(TEN)
def test_the_same_array_appended_on_every_iteration_is_one_array(xs):
    state, path = np.zeros(2), []
    for v in xs:
        state += v
        path.append(state)
    return path


@agrees(TEN)
def test_copies_appended_on_every_iteration_are_a_history(xs):
    state, path = np.zeros(2), []
    for v in xs:
        state += v
        path.append(state.copy())
    return path


@agrees(TEN)
def test_an_item_is_changed_on_the_iteration_after_it_was_added(xs):
    rows = [[0.0]]
    for v in xs:
        rows[-1][0] += v
        rows.append([v])
    return rows


@agrees(TEN)
def test_collected_objects_are_changed_by_a_later_loop(xs):
    rows = [{"v": v} for v in xs]
    for row in rows:
        row["v"] += 1
    return rows


@agrees(TEN)
def test_one_new_object_goes_into_two_lists(xs):
    a, b = [], []
    for v in xs:
        item = [v]
        a.append(item)
        b.append(item)
    a[0][0] = 99.0
    return b[0]


@agrees(TEN)
def test_one_new_array_is_added_twice(xs):
    out = []
    for v in xs:
        item = np.ones(2) * v
        out += [item, item]
    out[0][0] = 99.0
    return out[1]


@agrees(GRID)
def test_collected_rows_are_views(grid):
    rows = [row for row in grid]
    rows[1][0] = 99
    grid[2, 0] = 77
    return rows[2]


@agrees(TEN)
def test_lists_in_a_dict_are_appended_to_by_turns(xs):
    groups = {"even": [], "odd": []}
    for i, v in enumerate(xs):
        groups["odd" if i % 2 else "even"].append(v)
    return groups


@agrees(TEN)
def test_both_arms_append_one_item(xs):
    out = []
    for v in xs:
        if v > 0:
            out.append(v)
        else:
            out.append(0)
    return out


@agrees(TEN[:5])
def test_a_list_of_traced_length_may_be_consumed(xs):
    kept = [v for v in xs if v > 0]
    return len(kept), sum(kept), kept[-1], sum(v * i for i, v in enumerate(kept))


@agrees(TEN)
def test_a_failing_iteration_leaves_the_earlier_items(xs):
    out = []
    try:
        for i, v in enumerate(xs):
            out.append(v * (1 / (7 - i)))
    except ZeroDivisionError:
        pass
    return out


@agrees((TEN, [1.0]))
def test_appends_to_an_argument_reach_the_caller(xs, out):
    for v in xs:
        out.append(v + out[-1])


@agrees(TEN)
def test_a_tuple_grows(xs):
    out = ()
    for v in xs:
        out += (v,)
    return out


@agrees(DIGITS)
def test_a_table_of_lists_is_filled_in(ns):
    table = [[0] * 11 for _ in range(11)]
    for i in range(1, 11):
        for j in range(1, 11):
            if ns[i - 1] == ns[10 - j]:
                table[i][j] = table[i - 1][j - 1] + 1
            else:
                table[i][j] = max(table[i - 1][j], table[i][j - 1])
    return table[-1][-1]


@agrees(DIGITS)
def test_a_preallocated_list_is_filled_by_index(ns):
    out, best = [None] * 10, [1] * 10
    for i in range(10):
        out[i] = ns[i] * 2
        for j in range(i):
            if ns[j] < ns[i]:
                best[i] = max(best[i], best[j] + 1)
    return out, max(best)


@agrees(TEN)
def test_a_history_is_a_dict_of_lists(xs):
    history = defaultdict(list)
    for i, v in enumerate(xs):
        history["loss"].append(v * v)
        history.setdefault("step", []).append(i)
        if i % 4 == 0:
            history["checked"].append(float(v))
    return dict(history), np.mean(history["loss"]), min(history["loss"])


@agrees(TEN)
def test_a_backward_pass_pops_what_a_forward_pass_pushed(xs):
    tape, h = [], 0.0
    for v in xs:
        h = jnp.tanh(h + v)
        tape.append(h)
    slope = 1.0
    while tape:
        slope = slope * 0.5 + tape.pop()
    return slope


@agrees(TEN)
def test_an_outer_list_collects_from_an_inner_loop(xs):
    flat = []
    for a in xs:
        for b in xs[:9]:
            flat.append(a - b + len(flat))
    return flat


@agrees(TEN)
def test_a_list_is_cleared_on_some_iterations(xs):
    batch, sums = [], []
    for v in xs:
        batch.append(v)
        if len(batch) == 3:
            sums.append(sum(batch))
            batch.clear()
    return sums, batch


@agrees(TEN)
def test_a_built_list_goes_to_c_code(xs):
    out = [v * 2 for v in xs]
    return (
        operator.itemgetter(1, 2)(out),
        list(deque(out, 2)),
        list(itertools.chain(out[:1], out))[-1],
        dict(zip("ab", out)),
    )


@agrees(TEN)
def test_a_built_list_is_unpacked_in_nested_targets(xs):
    (a, b, *_), c = [v * 2 for v in xs], 1
    for first, *_, last in [[v + 1 for v in xs]]:
        pass
    return a, b, c, first, last


@agrees(TEN)
def test_an_attribute_list_is_appended_to_by_a_method(xs):
    class Meter:
        def __init__(self):
            self.values = []

        def add(self, v):
            self.values.append(v)

        def __len__(self):
            return len(self.values)

        def __add__(self, v):
            return self.values[-1] + len(self.values) + v

    meter, total = Meter(), 0
    for v in xs:
        meter.add(v)
        total += len(meter) + (meter + 1)
    return total


@agrees(TEN)
def test_a_growing_list_is_compared_and_searched(xs):
    seen, total = [], 0
    for i, v in enumerate(xs):
        total += (seen == []) + (i - 1 in seen) + (seen != [0]) + (not seen)
        seen.append(i)
        total += v
    return total


@agrees(TEN)
def test_a_list_is_rotated_by_slicing(xs):
    taps, out = [0.0, 0.0, 0.0], []
    for v in xs:
        taps = [v] + taps[:-1]
        out.append(sum(w * t for w, t in zip([0.5, 0.3, 0.2], taps)))
    return out


@agrees(TEN)
def test_ints_and_floats_collected_together_keep_their_types(xs):
    out = []
    for i, v in enumerate(xs):
        out.extend((i, 0.1, True))
    return [0] * out[3], out[1] == 0.1, out[2] is True


@agrees(TEN)
def test_python_numbers_collected_beside_traced_ones_stay_exact(xs):
    out = []
    for i, v in enumerate(xs):
        out.append((i, 1e9 + i / 4, v))
    return jnp.zeros(out[2][0]), out[1][1] - 1e9


@agrees(TEN)
def test_a_step_collected_in_one_list_with_a_traced_value_stays_an_int(xs):
    out = []
    for i, v in enumerate(xs):
        out.append(i + 2**24)
        out.append(v)
    return out[2] % 2


@agrees(TEN)
def test_a_long_list_changes_under_its_own_loop(xs):
    items, total = [v for v in xs], 0
    for i, v in enumerate(items):
        total += v
        if i < 9:
            items[i + 1] = v
    return total


@agrees(TEN)
def test_a_built_list_shrinks_under_its_own_loop(xs):
    items, total = [v for v in xs], 0
    for v in items:
        total += v
        items.pop()
    return total


@agrees(TEN)
def test_a_zip_sees_changes_made_after_it(xs):
    items = [1.0, 2.0]
    pairs = zip(xs, items)
    items.append(3.0)
    return sum(a * b for a, b in pairs)


@agrees(TEN)
def test_a_loop_walks_what_its_body_appends_to_a_zipped_list(xs):
    out = [0.0]
    for v, last in zip(xs, out):
        out.append(last + v)
    return out


@agrees(TEN)
def test_enumerate_sees_the_items_its_body_appends(xs):
    work, total = [v for v in xs], 0
    for i, v in enumerate(work):
        if i == 0:
            work.append(100.0)
        total += v
    return total


@agrees(TEN)
def test_a_copy_of_a_list_that_the_loop_is_building_outlives_its_iteration(xs):
    items, padded, copied = [], None, None
    for x in xs:
        items.append(x)
        padded, copied = items + [0.0], copy.copy(items)
    return padded, copied


@agrees((1.0, 0), (1.0, 3))
def test_a_list_that_holds_more_than_a_loop_added_takes_a_traced_index(x, n):
    ys = [x]
    for _ in range(20):
        x = x * 0.9
        ys.append(x)
    return ys[n], (ys + ys)[n + 21], sorted(ys)


def look_all_up(table, keys, history):
    for key in keys:
        history.append(table[key])


def test_a_loop_with_a_check_appends_to_the_callers_list():
    history, keys = [-1.0], np.arange(100) % 5
    autolax.convert(look_all_up)(np.arange(5.0), keys, history)
    assert history == [-1, *keys]


def test_an_exception_in_such_a_loop_leaves_what_was_appended_before_it():
    history = [-1.0]
    with pytest.raises(IndexError, match="index 5 is out of bounds for axis 0 with size 5"):
        autolax.convert(look_all_up)(np.arange(5.0), np.arange(100), history)
    assert history == [-1, 0, 1, 2, 3, 4]


def test_an_overflow_leaves_an_argument_alone():
    def powers(out, n):
        product = 1
        for i in range(n):
            product *= 1000
            out[i] = product

    out = np.zeros(10)
    with pytest.raises(autolax.ConversionError, match="64 bits"):
        autolax.convert(powers)(out, np.int64(10))
    assert not out.any()


@agrees(1.0)
def test_a_nested_comprehension_of_indices_gives_python_numbers(x):
    table = [[i + 2 * k for k in range(9)] for i in range(10)]
    return (
        x,
        table,
        list(range(table[1][1])),
        [[[i * j + k / 2 for k in range(9)] for j in range(9)] for i in range(9)],
    )
