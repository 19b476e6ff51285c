"""A static loop of more than eight iterations is staged, and nothing but the jaxpr may show it."""

from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, check
from tqdm import tqdm, trange

import autolax


@agrees(1.0, staged_as="scan")
def test_long_range_becomes_scan(x):
    for i in range(10):
        x = x * 0.5 + i
    return x, i


@agrees(1.0)
def test_a_string_grows_from_the_index(x):
    s = ""
    for i in range(10):
        s += chr(97 + i) if i % 3 else str(i)
        x = x + 1
    return x, s


@agrees(1.0)
def test_a_string_made_on_the_last_iteration_is_returned(x):
    for i in range(10):
        label = f"step {i}"
        x = x + 1
    return x, label


@agrees(1.0)
def test_a_name_chosen_by_the_index_is_returned(x):
    for i in range(10):
        parity = "odd" if i % 2 else "even"
        x = x + 1
    return x, parity


@agrees(1.0)
def test_dicts_and_sets_fill_from_the_index(x):
    table, seen = {}, set()
    for i in range(10):
        x = x + 1
        table[i, i % 2] = x
        seen.add(i % 4)
    return table, seen


@agrees(TEN)
def test_the_index_sets_a_shape(xs):
    total = 0
    for i in range(1, 10):
        total += xs[:i].mean() + jnp.ones(i).sum()
    return total


@agrees(TEN)
def test_an_array_grows(xs):
    out = jnp.zeros(0)
    for i in range(9):
        out = jnp.append(out, xs[i])
    return out


@agrees(TEN, raises=IndexError)
def test_a_static_index_past_the_end_of_a_list_raises(xs):
    weights, total = [1, 2, 3, 4, 5, 6, 7, 8, 9], 0
    for i in range(10):
        total += weights[i] * xs[i]
    return total


@agrees(TEN)
def test_a_window_that_overhangs_is_cut_short(xs):
    total = 0
    for i in range(10):
        total += xs[i : i + 3].sum() + xs[i - 2 : i].sum()
    return total


@agrees(TEN)
def test_a_negative_index_wraps(xs):
    total = 0
    for i in range(10):
        total += xs[i - 3] * i + xs[-i] + xs[~i] * 2
    return total


@agrees(1.0)
def test_an_error_on_one_iteration_is_caught(x):
    for i in range(-5, 5):
        try:
            x = x + 10 % i
        except ZeroDivisionError:
            x = x * 2
    return x


@agrees(1.0, -20.0, raises=ZeroDivisionError)
def test_an_error_on_an_iteration_that_is_not_reached_is_not_raised(x):
    for i in range(10):
        if x > 3:
            break
        x = x + 7 / (7 - i)
    return x


@agrees(GRID)
def test_a_triangular_nest(grid):
    total, count = 0, 0
    for i in range(10):
        for j in range(i):
            total += grid[i, j % 3] * j
            count += 1
    return total, count, j


@agrees(1.0)
def test_a_static_while_inside_a_staged_loop(x):
    for i in range(1, 11):
        n = i
        while n > 1:
            n //= 2
            x = x + 1
    return x


@agrees(1.0, staged_as="scan")
def test_a_static_while_with_a_float_test_runs_as_often(x):
    t, iterations = 0.0, 0
    while t < 1.0:
        t += 0.1
        iterations += 1
        x = x + t
    return x, iterations


@agrees(1.0)
def test_static_break_and_else(x):
    for i in range(20):
        if i * i > 130:
            break
        x = x + i
    else:
        x = -x
    return x, jnp.zeros(i)


@agrees(1.0)
def test_closures_with_defaults_keep_each_index(x):
    fns = []
    for i in range(10):
        fns.append(lambda v, i=i: v + i)
        x = x + 1
    return fns[2](x), fns[-1](x)


@agrees(1.0)
def test_a_host_array_filled_from_the_index_is_static(x):
    sizes = np.zeros(10, int)
    for i in range(10):
        sizes[i] = i % 3 + 1
        x = x + 1
    return jnp.ones(sizes[4]) * x


@agrees(1.0)
def test_a_list_grows_while_it_is_looped_over(x):
    work = list(range(33))
    for n in work:
        if n == 3:
            work.append(100)
        x = x + n
    return x


@agrees(TEN)
def test_a_store_ahead_of_the_loop_is_seen(xs):
    for i, v in enumerate(xs):
        if i < 9:
            xs[i + 1] += v
    return xs


@agrees(TEN)
def test_progress_bars_change_nothing(xs):
    total = 0
    for i in tqdm(range(10), disable=True):
        total += xs[i] * i
    for i, v in enumerate(tqdm(xs, disable=True)):
        total += v * i
    with trange(9, disable=True) as bar:
        for i in bar:
            total += i
            bar.set_description(f"{total}")
    return total


@agrees(1.0)
def test_a_bytearray_is_filled_on_every_iteration(x):
    data = bytearray(2)
    for i in range(10):
        data += b"a"
        x = x + 1
    return x, len(data)


@agrees(1.0)
def test_a_function_attribute_counts_every_iteration(x):
    def step(v):
        step.calls += 1
        return v + 1

    step.calls = 0
    for _ in range(10):
        x = step(x)
    return x, step.calls


@agrees(1.0)
def test_an_inner_loop_variable_is_read_after_a_static_break(x):
    for i in range(10):
        for j in range(12):
            if j > i:
                break
            x = x + j
        x = x + j
    return x


@agrees(1.0)
def test_a_type_changes_on_an_iteration_that_is_not_sampled(x):
    for i in range(10):
        k = 2 ** (1 - (i == 5) * 2)
        x = x + k
    return x


@agrees(1.0)
def test_a_shape_changes_on_an_iteration_that_is_not_sampled(x):
    for i in range(10):
        x = x + len(np.ones(2 if i == 5 else 3)) + np.arange(1 + (i == 4)).size
    return x


@agrees(1.0)
def test_a_host_list_changes_while_it_is_read_by_the_index(x):
    table = [1, 2, 3]
    for i in range(10):
        x = x + table[i % 3]
        table[(i + 1) % 3] += i
    return x, table


@agrees(1.0)
def test_a_host_array_changes_while_it_is_read_by_the_index(x):
    table = np.arange(11)
    for i in range(10):
        x = x + table[i]
        table[i + 1] += table[i]
    return x, table


@agrees(1.0)
def test_an_operator_method_counts_on_every_iteration(x):
    calls = [0]

    class Op:
        def __add__(self, other):
            calls[0] += 1
            print("add")
            return other

    op = Op()
    for i in range(10):
        x = op + x
    return x, calls


@agrees(0.0)
def test_a_static_recursion_goes_as_deep_as_in_python(x):
    def count(k):
        return x if k == 0 else count(k - 1) + 1

    return count(600)


@agrees(DIGITS)
def test_the_first_iteration_keeps_its_int_array(a):
    for _ in range(10):
        new = np.zeros_like(a)
        new[1:] = (a[1:] + a[:-1]) / 2
        a = new * 1.0
    return a[-1]


@agrees(TEN)
def test_the_first_iteration_prints_its_int(x):
    total = 0
    for i in range(10):
        print(total, end=" ")
        total += float(x[i])


@agrees(np.array([200, 100], np.uint8))
def test_the_first_iteration_of_a_static_while_keeps_its_narrow_array(a):
    count = 0
    while count < 20:
        a, count = (a + a[::-1]) / 2, count + 1
    return a


@agrees(TEN, staged_as="scan")
def test_a_library_function_in_every_item_does_not_unroll_the_loop(xs):
    items = [(jax.nn.relu, np.float32, Decimal(1), 2 * x) for x in xs]
    return items[3][0](items[3][3])


def count_primes(x):
    is_prime = np.ones(30_000, bool)
    for i in range(2, 174):
        if is_prime[i]:
            for j in range(i * i, 30_000, i):
                is_prime[j] = False
    return x + is_prime.sum()


def test_a_long_nest_over_static_values_is_compiled():
    check(count_primes, 1.0)
    assert "unrolled" not in str(autolax.explain(autolax.convert(count_primes), jnp.float32(1)))


@agrees(1.0)
def test_a_compiled_static_table_can_still_give_a_shape(x):
    table = np.zeros(21_000, int)
    for i in range(1, len(table)):
        table[i] = (table[i - 1] * 3 + 1) % 7
    return np.ones((table[-1] + 1, table[1])) * x


@agrees(1.0)
def test_a_long_static_loop_keeps_its_ints_exact_and_its_types_apart(x):
    powers, flags = [1] * 21_000, [0] * 21_000
    for i in range(1, 21_000):
        powers[i] = powers[i - 1] * 3 if i % 100 else 1
    for i in range(21_000):
        flags[i] = i % 3 == 0
    return x + powers[99] % 7, str(flags[0])


@agrees(np.arange(40))
def test_static_items_of_a_list_keep_their_types_beside_traced_work(xs):
    halves, factorials, pairs, total = [0.5] * 40, [1] * 40, [(0.0, 0)] * 40, 0
    for i in range(39):
        halves[i] = 2 * i
        total += xs[i]
    for i in range(1, 40):
        factorials[i] = factorials[i - 1] * i
        total += xs[i]
    for i in range(40):
        pairs[i] = (i, xs[i])
    return total, list(range(halves[3])), factorials[-1] % 1001, list(range(pairs[3][0]))


@agrees(GRID, staged_as="scan")
def test_ndindex_is_staged(grid):
    total = 0.0
    for i, j in np.ndindex(grid.shape):
        total = total * 0.5 + grid[i, j] * i
    return total


@agrees(1.0)
def test_an_int_from_a_long_static_loop_may_outgrow_64_bits_afterwards(x):
    is_square = np.zeros(21_000, bool)
    for i in range(len(is_square)):
        is_square[i * i % len(is_square)] = True
    return x + 2 ** int(is_square.sum()) % 7


@pytest.mark.parametrize("step", [1, 3, 7])
def test_a_long_counted_while_has_a_static_length(step):
    def up(x):
        i, t = 2, 0.0
        while i <= 420_002:
            x, t, i = x + t, t + 0.5, i + step
        return x, t, i

    def down(x):
        i = 420_000
        while 2 * i > 5:
            x, i = x + i % 3, i - step
        return x, i

    for program in (up, down):
        assert autolax.convert(program)(np.float64(1)) == program(np.float64(1))
        assert "while_loop" not in str(autolax.explain(autolax.convert(program), np.float64(1)))
