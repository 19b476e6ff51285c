"""A static loop of more than eight iterations is staged, and nothing but the jaxpr may show it."""

import collections
import functools
import itertools
import json
import math
import numbers
import random
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from oracle import DIGITS, GRID, TEN, agrees
from tqdm import tqdm, trange

import autolax


@agrees(1.0, staged_as="scan")
def test_long_range_becomes_scan(x):
    for i in range(10):
        x = x * 0.5 + i
    return x, i


@agrees(1.0, staged_as="scan")
def test_bounds_past_32_bits_stay_exact(x):
    for i in range(2**40, 2**40 + 30, 3):
        x = x + i % 7
    return x, i - 2**40


def test_an_index_past_32_bits_is_returned_as_a_python_int():
    def f(x):
        for i in range(2**40, 2**40 + 30, 3):
            x = x + i % 7
        return x, i

    assert autolax.convert(f)(np.float32(1)) == f(1.0)


@agrees(1.0)
def test_a_python_carry_outgrows_64_bits(x):
    product = 1
    for i in range(20, 32):
        product *= i**2
        x = x + product % 11
    return x, product


@agrees(1.0)
def test_python_floats_keep_double_precision(x):
    t = 1e9
    for _ in range(10):
        t += 0.1
        x = x + (t - 1e9)
    return x, t == 1000000001.0000002


@agrees(1.0)
def test_fractions_and_decimals_of_the_index(x):
    a, b = Fraction(0), Decimal(0)
    for i in range(1, 11):
        a += Fraction(1, i)
        b += Decimal(i) / 10
        x = x + float(a)
    return x, a, b


@agrees(1.0)
def test_int_methods_of_the_index(x):
    for i in range(10):
        x = x + i.bit_length() + i.bit_count() + math.comb(i, 2) + math.isqrt(i) + (i / 2).is_integer()
    return x


@agrees(1.0)
def test_digits_of_the_index(x):
    for i in range(95, 105):
        x = x + len(str(i)) + bin(i).count("1") + int(f"{i}"[-1])
    return x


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


@agrees(1.0, raises=ZeroDivisionError)
def test_division_by_the_index_raises(x):
    for i in range(-5, 5):
        print(i)
        x = x + 1 / i
    return x


@agrees(1.0, raises=ZeroDivisionError)
def test_an_unused_division_by_the_index_raises(x):
    for i in range(-5, 5):
        unused = 10 // i
        x = x + 1
    return x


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


@agrees(1.0)
def test_powers_and_shifts_of_the_index(x):
    for i in range(10):
        x = x + 2**-i + (-1) ** i + (1 << 4 * i) % 1000 + (-i) // 3 + (-i) % 4
    return x


@agrees(1.0)
def test_the_index_stays_an_int_beside_a_float(x):
    step = 0
    for i in range(10):
        step = i if i != 4 else 0.5
        x = x + step
    return x, [1] * step, type(step).__name__


@agrees(1.0)
def test_min_of_the_index_and_a_float_keeps_its_type(x):
    for i in range(10):
        print(min(i, 4.5), i > 3)
        x = x + 1
    return x


@agrees(1.0)
def test_the_index_is_compared_by_identity(x):
    for i in range(10):
        flag = None if i % 3 else i
        if flag is not None and (i > 4) is True:
            x = x + flag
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
def test_a_host_array_keeps_64_bits(x):
    big, fine = np.zeros(10, np.int64), np.zeros(10)
    for i in range(10):
        big[i] = 10**i * 1000
        fine[i] = 1 + i * 1e-12
        x = x + 1
    return x, int(big[9]) // 7, float(fine[3] - 1) * 1e12


@agrees(1.0)
def test_a_host_table_is_read_in_double_precision(x):
    times = 1e9 + np.arange(11) / 4
    for i in range(10):
        x = x + (times[i + 1] - times[i])
    for t in times:
        x = x + (t - 1e9)
    return x


@agrees(1.0)
def test_seeded_generators_draw_on_every_iteration(x):
    a, b, order = random.Random(1), np.random.default_rng(1), [1, 2, 3]
    for _ in range(10):
        a.shuffle(order)
        x = x * 0.5 + order[0] + b.normal()
    return x


@agrees(1.0)
def test_a_generator_seeded_by_the_index(x):
    for i in range(10):
        x = x + random.Random(i).random() + np.random.default_rng(i).random()
    return x


@agrees(1.0)
def test_a_bound_next_advances_on_every_iteration(x):
    draw, cycle = itertools.count(3).__next__, itertools.cycle([1, 5, 2])
    for _ in range(10):
        x = x + draw() * next(cycle)
    return x


@agrees(TEN)
def test_the_body_advances_the_loops_own_iterator(xs):
    pairs, total = enumerate(xs), 0
    for i, v in pairs:
        j, w = next(pairs)
        total += v * w + i * j
    return total


@agrees(TEN)
def test_an_iterator_is_empty_after_its_loop(xs):
    pairs, total = zip(xs, xs[::-1]), 0
    for a, b in pairs:
        total += a * b
    for a, b in pairs:
        total += 100
    return total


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
def test_a_generator_expression_sees_the_index_late(x):
    for i in range(10):
        lazy = (i * k for k in range(3))
        x = x + 1
    return x + sum(lazy)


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
def test_a_bool_of_the_index_is_counted_or_inverted(x):
    for i in range(10):
        x = x + (i > 3) + (i > 5) + -(i > 2) + ((i > 1) & (i < 5)) + ((i > 4) ^ 3) + (+(i > 6) + (i > 7))
    return x


@agrees(1.0)
def test_numpy_bools_of_the_index_add_as_or(x):
    flags = np.arange(10) % 2 == 0
    for i in range(10):
        x = x + (flags[i] + flags[9 - i // 2]) + (~flags[i])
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
def test_a_counter_stepped_under_a_static_condition_is_static(x):
    k = 0
    for i in range(12):
        if i % 4 == 1:
            k += 1
            continue
        x = x + k
    return x * jnp.ones(k)


@agrees(1.0)
def test_a_counter_that_is_reset_is_not_linear(x):
    k = 0
    for i in range(12):
        k = k + 1 if k < 4 else 0
        x = x * 0.5 + k
    return x, k


@agrees(1.0)
def test_a_linear_counter_outgrows_32_bits(x):
    k = 2**31 - 5
    for _ in range(10):
        k += 1
        x = x + (k > 2**31) + k % 10
    return x


@agrees(1.0)
def test_the_index_is_hashed_and_serialized_by_value(x):
    for i in range(10):
        x = x + hash(i) % 3 + len(json.dumps(i)) + len(f"{i:03d}") + len(repr([i]))
    return x


@agrees(1.0)
def test_the_index_is_logged_into_a_list_of_strings(x):
    lines = []
    for i in range(10):
        lines.append("%d" % i + "{}".format(i * 2))  # noqa: UP031, UP032
        x = x + 1
    return x, lines


@agrees(1.0)
def test_a_format_held_in_a_variable_takes_the_index(x):
    pattern = "%s:%r"
    for i in range(10):
        print(pattern % (i, i))
        x = x + 1
    return x


@agrees(1.0)
def test_the_index_is_shown_by_an_objects_repr(x):
    for i in range(10):
        print(SimpleNamespace(i=i), collections.deque([i]), {i}, ValueError(i), slice(i), range(i))
        x = x + 1
    return x


@agrees(1.0)
def test_the_index_is_tested_for_its_type(x):
    for i in range(10):
        if isinstance(i, numbers.Integral) and type(i) is int and i.__class__ is int and np.isscalar(i):
            x = x + 1
        match i:
            case int():
                x = x + 10
    return x


@agrees(1.0)
def test_the_index_has_no_array_attributes(x):
    for i in range(10):
        x = x + hasattr(i, "shape") + getattr(i, "ndim", 5) + isinstance(i, collections.abc.Iterable)
        try:
            x = x + i.ndim
        except AttributeError:
            x = x + 100
    return x


@agrees(1.0)
def test_a_single_dispatch_sees_the_index_as_an_int(x):
    @functools.singledispatch
    def kind(v):
        return 0

    kind.register(int, lambda v: 1)
    kind.register(np.floating, lambda v: 10)
    for i in range(10):
        x = x + kind(i) + kind(x)
    return x


@agrees(1.0)
def test_a_generator_is_sent_to_on_every_iteration(x):
    def running():
        total = 0
        while True:
            total += yield total

    g = running()
    next(g)
    for i in range(10):
        x = x + g.send(i)
    return x


@agrees(1.0)
def test_an_iterator_is_unpacked_on_every_iteration(x):
    it = iter(range(100))
    for i in range(10):
        a, b = itertools.islice(it, 2)
        x = x + a * b
    return x


@agrees(1.0)
def test_membership_consumes_an_iterator_on_every_iteration(x):
    it = itertools.cycle([1, 2, 3])
    for i in range(10):
        x = x + (2 in it) + next(it)
    return x


@agrees(1.0)
def test_a_generator_made_in_the_body_draws_from_an_outer_one(x):
    it = iter(range(100))

    def two():
        yield from itertools.islice(it, 2)

    def one():
        for v in it:
            yield v + 1

    for i in range(10):
        x = x + sum(two()) + next(one())
    return x


@agrees(1.0)
def test_yield_from_an_outer_iterator(x):
    it = iter(range(100))

    def one():
        yield from it

    for i in range(10):
        x = x + next(one())
    return x


@agrees(1.0)
def test_a_wrapped_iterator_is_advanced_on_every_iteration(x):
    it = iter(range(100))
    for i in range(10):
        x = x + next(zip(it, [0]))[0]
    return x


@agrees(1.0)
def test_np_fromiter_advances_on_every_iteration(x):
    it = iter(range(100))
    for i in range(10):
        x = x + np.fromiter(it, int, 2).sum()
    return x


@agrees(1.0)
def test_a_draw_through_a_callable_argument(x):
    rng = random.Random(0)
    for i in range(10):
        x = x + next(iter(rng.random, None))
    return x


@agrees(1.0)
def test_a_defaultdict_factory_draws_on_every_iteration(x):
    counter = itertools.count()
    for i in range(10):
        d = collections.defaultdict(counter.__next__)
        x = x + d["k"]
    return x


@agrees(1.0)
def test_a_dataclass_factory_draws_on_every_iteration(x):
    counter = itertools.count()

    @dataclass
    class Item:
        number: int = field(default_factory=lambda: next(counter))

    for i in range(10):
        x = x + Item().number
    return x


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


@agrees(2.0)
def test_the_index_is_closed_over_by_a_transformed_function(x):
    for i in range(10):
        x = x - 0.01 * jax.grad(lambda v: v * v * (i % 3) if i else v)(x)
    return x


@agrees(TEN)
def test_the_index_is_a_static_argument_of_a_library(xs):
    total = 0
    for i in range(1, 10):
        total += (
            jax.lax.top_k(xs, i)[0].sum()
            + jnp.roll(xs, i)[0]
            + jnp.eye(10, k=i).sum()
            + jax.nn.one_hot(0, i).size
        )
    return total


@agrees(1.0, raises=ValueError)
def test_a_math_domain_error_of_the_index_raises(x):
    for i in range(10):
        x = x + math.sqrt(5 - i)
    return x


@agrees(1.0, -1.0, raises=ZeroDivisionError)
def test_a_division_by_the_index_in_a_traced_arm(x):
    for i in range(10):
        if x > 0:
            x = x + 1 / (i - 4)
    return x


@agrees(1.0, -1.0)
def test_a_static_loop_inside_a_traced_one_keeps_its_index(x):
    while abs(x) < 3:
        for i in range(10):
            x = x + (i * 10**10) % 7 / 20 + len(str(i)) / 20
    return x


@agrees(3.0, 0.01)
def test_a_factorial_past_32_bits_divides_a_traced_float(x):
    factorial, total = 1, 0
    for i in range(1, 25):
        factorial *= i
        term = x**i / factorial
        total += term
        if abs(term) < 1e-6:
            break
    return total


@agrees(0.0)
def test_a_static_recursion_goes_as_deep_as_in_python(x):
    def count(k):
        return x if k == 0 else count(k - 1) + 1

    return count(600)


@agrees(np.ones(70_000, bool), staged_as="while")
def test_a_sieve_whose_iterations_times_its_steps_pass_32_bits(is_prime):
    for i in range(2, len(is_prime)):
        if is_prime[i]:
            for j in range(2 * i, len(is_prime), i):
                is_prime[j] = False
    return is_prime.sum()


@agrees(150_000, 7)
def test_the_index_of_a_very_long_loop_with_a_traced_exit_stays_exact(stop):
    for i in range(0, 1_500_000, 10):
        residue = i * i % 1009
        if i > stop:
            return residue
    return -1


@agrees(91, 97)
def test_a_very_long_loop_is_left_before_its_arithmetic_outgrows_32_bits(n):
    for i in range(2, 10**9):
        if i * i % 1_000_003 > n or n % i == 0:
            break
    for j in range(2, 10**6):
        if j * j > n:
            return i, j * j * j
    return i, 0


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


@agrees(100.05, 5.0)
def test_a_very_long_search_adds_up_python_floats_exactly(limit):
    time = 0.0
    for step in range(120_000):
        time += 0.001
        if time > limit:
            return step
    return -1


@agrees(1e6, 5.0)
def test_a_very_long_search_may_multiply_its_index_while_that_fits(limit):
    for i in range(10**8):
        if i * i > limit:
            return i
    return -1


@agrees((np.ones(12), 1.0), (np.ones(12), -1.0))
def test_a_wide_numpy_float_is_still_a_float_where_paths_have_met(xs, c):
    total = 0.0
    for x in xs:
        total += x
    wide, narrow = (xs[0], c) if c > 0 else (2 * xs[1], -c)
    return [isinstance(each, float) for each in (total, wide, narrow)]


@agrees(TEN)
def test_each_iteration_makes_its_own_iterator_and_generator(xs):
    agents = [SimpleNamespace(x=x, turns=itertools.cycle([1, -1])) for x in xs]
    generators = [random.Random(7) for _ in range(12)]
    return [agent.x * next(agent.turns) for agent in agents], [each.random() for each in generators]


@agrees(TEN, staged_as="scan")
def test_a_library_function_in_every_item_does_not_unroll_the_loop(xs):
    items = [(jax.nn.relu, np.float32, Decimal(1), 2 * x) for x in xs]
    return items[3][0](items[3][3])
