"""Triangles, wrapped stencils, recurrences through arrays and interlocked extremes give the eager answers."""

import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autolax
from autolax._optimize.schedule import Schedule
from autolax._optimize.target import TARGET

N = 70
PROGRAMS = {}


@pytest.fixture(autouse=True)
def _mask_short_loops_too(monkeypatch):
    monkeypatch.setattr(TARGET, "least_masked_work", 0)
    monkeypatch.setattr(TARGET, "scalar_pass", 0)


def leaves(loops):
    """Register a program with the number of loops that must be left of it."""
    return lambda fn: PROGRAMS.setdefault(fn.__name__, (fn, loops))[0]


def numbers(seed, size=N):
    return np.random.default_rng(seed).integers(-4, 5, size).astype(np.float32)


@leaves(0)
def pairs_above_the_diagonal(xs):
    total, count = 0.0, 0
    for i in range(N):
        for j in range(i + 1, N):
            if xs[i] > xs[j]:
                total += xs[i] * xs[j] * (j - i)
                count += 1
    return total, count


@leaves(0)
def masked_iterations_divide_by_zero(xs):
    total = 0.0
    for i in range(N):
        for j in range(i):
            total += jnp.sqrt((i - j) * (xs[j] ** 2 + 1)) / (i - j) + jnp.log(i - j + xs[i] * 0)
    return total


@leaves(0)
def root_that_only_an_empty_loop_would_take(xs):
    total = 0.0
    for i in range(N):
        for j in range(i):
            total += jnp.sqrt(xs[i] * 0 + i - 0.5) * xs[j]
    return total


@leaves(0)
def triangle_that_counts_down(xs):
    out = np.ones((N, N), np.float32)
    for i in range(N):
        for j in range(N - 1, i - 1, -1):
            out[i, j] = xs[i] - 2 * xs[j]
    return out


@leaves(0)
def last_values_of_loops_that_may_be_empty(xs):
    out = []
    for i in range(N):
        last, at, best = xs[0], -1, -9.0
        for k, j in enumerate(range(2 * i - 20, N - 9)):
            last = xs[j] + k
            if xs[j] >= best:
                best, at = xs[j], j
        out.append(last + 100 * at + best)
    return jnp.stack(out)


@leaves(1)
def substitution(xs):
    out = np.zeros(N, np.float32)
    for i in range(N):
        rest = xs[i]
        for j in range(i):
            rest -= out[j] * xs[i - j] / 99
        out[i] = rest
    return out


@leaves(2)
def triangle_with_a_recurrence(xs):
    level = 0.0
    for i in range(N):
        for j in range(i, N):
            level = level / 2 + xs[j]
    return level


@leaves(4)
def loops_that_are_nearly_always_short(xs):
    total = 0.0
    for i in range(1, N):
        for j in range(N // i):
            total += xs[i] * xs[j]
    for i in range(N):
        for j in range(9 * i, N):
            total += xs[i] * xs[j]
    return total


@leaves(0)
def autocorrelation(xs):
    out = np.zeros(12, np.float32)
    for lag in range(12):
        for i in range(N - lag):
            out[lag] += xs[i] * xs[i + lag]
    return out


@leaves(0)
def filters_in_two_loops(xs):
    out, causal = np.zeros(N - 11, np.float32), np.zeros(N, np.float32)
    for i in range(N - 11):
        for k in range(12):
            out[i] += xs[k] * xs[i + 11 - k]
            if i - k >= 0:
                causal[i] += xs[k] * xs[i - k]
    return out, causal


@leaves(0)
def wrapped_and_clamped_neighbours(xs):
    out = np.zeros(N, np.float32)
    for i in range(N - 1, -1, -1):
        wrapped = xs[i - 3] + 2 * xs[(i + 1) % N] + 3 * xs[(5 - i) % N] + 5 * xs[i % 30]
        out[i] = wrapped + 7 * xs[max(i - 2, 0)] * xs[min(i + 4, N - 1)] + xs[min(i, N - i)]
    return out


@leaves(0)
def torus(xs):
    grid, energy = xs[:10, None] * xs[-13:], 0.0
    for i in range(10):
        for j in range(13):
            energy += grid[i, j] * (grid[(i + 1) % 10, j] + 2 * grid[i - 1, (j + 2) % 13])
    return energy


@leaves(0)
def columns(xs):
    total, points = 0.0, jnp.tile(xs, 60).reshape(-1, 3)
    for i, (x, y, _) in enumerate(points):
        total += x * y + points[i - 1, 2]
    return total


@leaves(0)
def shift_that_reads_ahead(xs):
    out = xs.copy()
    for i in range(1, N - 3):
        out[i] = out[i + 1] - out[i] * out[i + 3]
    return out


@leaves(2)
def recurrences_in_both_directions(xs):
    a, b = xs.copy(), xs * 2
    for i in range(3, N):
        pivot = 9 + abs(a[i - 1])
        a[i] = (a[i] + a[i - 3]) / pivot
        b[i] = (xs[i] - b[i - 1]) / pivot + a[i]
    for i in range(N - 3, 0, -1):
        if xs[i] > -3:
            b[i] = b[i + 2] / 2 - a[i] * b[i + 1] / 9 + b[i - 1]
    return a, b


@leaves(1)
def recurrence_that_wraps_round(xs):
    out = xs.copy()
    for i in range(N):
        out[i] = out[i - 1] / 2 + out[(i + 1) % N] / 4
    return out


@leaves(1)
def knapsack(xs):
    best = np.zeros((13, 20), np.float32)
    for i in range(12):
        weight = int(abs(xs[i])) + 1
        for room in range(20):
            best[i + 1, room] = best[i, room]
            if weight <= room and best[i, room - weight] + xs[-i] > best[i + 1, room]:
                best[i + 1, room] = best[i, room - weight] + xs[-i]
    return best


@leaves(2)
def palindromes_whose_last_row_has_no_iterations(xs):
    longest = np.eye(20, dtype=np.float32)
    for i in range(19, -1, -1):
        for j in range(i + 1, 20):
            inside = longest[i + 1, j - 1] + 2 + xs[j]
            longest[i, j] = inside if xs[i] == xs[j] else max(longest[i + 1, j], longest[i, j - 1])
    return longest


@leaves(0)
def product_of_rows_some_of_them_infinite(xs):
    rows, total = jnp.where(jnp.arange(N)[:, None] == 0, jnp.inf, xs[:, None] * xs[:5]), 0.0
    for i in range(N):
        for j in range(i + 1, N):
            total += rows[j] @ (xs[:5] + xs[i]) / 64
    return total


@leaves(3)
def shortest_paths_with_negative_loops(xs):
    d = abs(xs[:9, None] + xs[-9:]) - np.eye(9, dtype=np.float32) / 64
    for k in range(9):
        for i in range(9):
            for j in range(9):
                if d[i, k] + d[k, j] < d[i, j]:
                    d[i, j] = d[i, k] + d[k, j]
    return d


@leaves(0)
def two_adds_at_any_index(xs):
    counts = np.zeros(9, np.float32)
    for i in range(N):
        counts[int(xs[i])] += xs[i - 1]
        if xs[i] < 2:
            counts[int(xs[i - 1])] -= 3 * xs[i]
    return counts


@leaves(1)
def reads_between_stores(xs):
    a, total = np.tile(xs, 2), 0.0
    for i in range(N):
        p, q = int(xs[i]), int(xs[i - 1])
        step = (a[p] - a[q]) / 4
        a[p] -= step
        a[q] += step + a[p] / 8
        if xs[i] > 2:
            total = 0.0
        total += a[p] + step
    return a, total


def flat(outs):
    return jnp.concatenate([jnp.ravel(x).astype(float) for x in jax.tree.leaves(outs)])


def assert_close(got, want):
    np.testing.assert_allclose(flat(got), flat(want), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_the_eager_answer_with_the_loops_that_it_needs(name):
    program, loops = PROGRAMS[name]
    converted, lanes = autolax.convert(program), np.stack([numbers(seed) for seed in range(3)])
    want = [flat(program(xs)) for xs in lanes]
    assert_close([flat(converted(xs)) for xs in lanes], want)
    assert_close(jax.vmap(lambda xs: flat(converted(xs)))(lanes), want)
    assert len(re.findall(r"\b(?:scan|while)\[", str(converted.trace(lanes[0]).jaxpr))) == loops


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradient_is_that_of_the_plain_loop(name):
    def gradient(optimize):
        converted = autolax.convert(PROGRAMS[name][0], optimize=optimize)
        return jax.jit(jax.grad(lambda xs: (flat(converted(xs)) / 64).sum()))(numbers(0))

    assert np.isfinite(got := gradient(True)).all()
    assert_close(got, gradient(False))


@pytest.mark.parametrize("name", PROGRAMS)
def test_chunks_agree_in_64_bits(name, monkeypatch):
    monkeypatch.setattr(Schedule, "_bytes_per_iteration", lambda self: TARGET.most_bytes // 5)
    program, xs = PROGRAMS[name][0], numbers(3).astype(float)
    with jax.enable_x64():
        assert_close(autolax.convert(program)(xs), program(xs))


@pytest.mark.parametrize(
    "program", [pairs_above_the_diagonal, triangle_that_counts_down, autocorrelation, substitution]
)
@pytest.mark.parametrize("at", [0, 30, N - 1])
def test_a_masked_iteration_does_not_spread_nan(program, at):
    xs = numbers(0)
    xs[at] = np.nan
    assert_close(autolax.convert(program)(xs), program(xs))


def extremes(xs, low, high):
    first = last = -1
    for i, x in enumerate(xs):
        if x < low:
            low, first = x, i
        elif x > high:
            high, last = x, i
    return low, high, first, last


def extremes_of_some_with_late_ties(xs, low, high):
    first = last = -1
    for i, x in enumerate(xs):
        if x != 3:
            if x >= high:
                high, last = x, i
            elif low >= x:
                low, first = x, i
    return low, high, first, last


@pytest.mark.parametrize("program", [extremes, extremes_of_some_with_late_ties])
@pytest.mark.parametrize("size", [1536, 1700])
def test_an_elif_sees_only_the_keys_that_its_if_leaves(program, size):
    converted, falling = autolax.convert(program), np.arange(size, 0, -1, dtype=np.float32)
    cases = [falling, np.full(size, np.nan, np.float32), np.full(size, -np.inf, np.float32), numbers(0, size)]
    for run in (1, 5, 511, 512, 513, 1100, size - 30, size - 1):
        xs = np.concatenate([falling[:run], numbers(run, size - run)])
        xs[np.random.default_rng(run).integers(0, size, 40)] = np.nan
        cases.append(xs)
    for ends in [(math.inf, -math.inf), (0, 0), (900, -2), (math.nan, 0), (2, math.nan), (-9, 9999)]:
        for xs in (sign * case for case in cases for sign in (1, -1)):
            args = xs, *np.float32(ends)
            np.testing.assert_array_equal(converted(*args), program(*args))
    assert "scan[" not in str(converted.trace(*args).jaxpr)


def test_interlocked_extremes_under_vmap_and_grad():
    def spread(optimize, xs):
        low, high, *_ = autolax.convert(extremes, optimize=optimize)(xs, xs[0] + 99, xs[1] - 99)
        return high - 2 * low

    lanes = np.stack([numbers(0, 1100), -np.arange(1100, dtype=np.float32), -np.sort(numbers(1, 1100))])
    assert_close(*(jax.vmap(jax.value_and_grad(spread, 1), (None, 0))(on, lanes) for on in (True, False)))


def products_in_a_triangle(rows):
    out = np.zeros((12, 12), np.float32)
    for i in range(12):
        for j in range(i, 12):
            out[i, j] = rows[i] @ rows[j] + rows[j] @ rows[0]
    return out


def column_maxima(rows):
    top = jnp.full(12, -9.0)
    for row in rows:
        top = jnp.maximum(top, row)
    return top


@pytest.mark.parametrize("program", [products_in_a_triangle, column_maxima])
@pytest.mark.parametrize("axis", range(3))
def test_gradient_of_a_map_along_any_axis_of_a_cube(program, axis):
    def loss(optimize, cube):
        outs = flat(jax.jit(jax.vmap(autolax.convert(program, optimize=optimize), axis))(cube))
        return outs @ numbers(1, len(outs))

    assert_close(*(jax.value_and_grad(loss, 1)(on, numbers(0, (12, 12, 12))) for on in (True, False)))


def moving_sum(xs, keys):
    recent, total = np.zeros(999, np.float32), 0.0
    for i, x in enumerate(xs):
        total += x - recent[i % 999]
        recent[i % 999] = x
    return total


def last_seen(xs, keys):
    last, gaps = np.zeros(999, np.int32), []
    for i, key in enumerate(keys):
        gaps.append(i - last[key])
        if xs[i] > 0:
            last[keys[i - 1]] = i
    return jnp.stack(gaps)


def two_arrays_in_a_while(xs, keys):
    a, b, i = np.ones(999, np.float32), np.ones(999, np.float32), 0
    while i < 50 + keys[0]:
        a[i + 1] = a[i] + b[keys[i]] / 8
        b[i + 1] = b[i] - a[keys[i]] / 8
        i += 1
    return a, b


def ratings(xs, keys):
    rating = np.zeros(999, np.float32)
    for i, x in enumerate(xs):
        change = x + (rating[keys[i]] - rating[keys[i - 1]]) / 4
        rating[keys[i]] -= change
        rating[keys[i - 1]] += change
    return rating


def factorisation(xs, keys):
    users, items = np.ones((999, 8), np.float32), np.ones((999, 8), np.float32)
    for i, x in enumerate(xs):
        user, item = users[keys[i]].copy(), items[keys[i - 1]].copy()
        error = (x - user @ item) / 999
        users[keys[i]] += error * item
        items[keys[i - 1]] += error * user
    return users, items


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="fusion barriers are for the CPU")
@pytest.mark.parametrize("program", [moving_sum, last_seen, two_arrays_in_a_while, ratings, factorisation])
def test_an_array_that_is_read_and_stored_into_is_not_copied_on_each_iteration(program):
    args, converted = (numbers(0, 2000), numbers(1, 2000).astype(np.int32)), autolax.convert(program)
    assert_close(converted(*args), program(*args))
    in_loops, _ = converted.lower(*args).compile().as_text().split("ENTRY")
    assert not re.search(r"\[999(,8)?\]\S* copy\(", in_loops)
    assert in_loops.count(" conditional(") <= 3


def wrapped_rows(xs):
    n, total = len(xs), 0.0
    for i in range(n):
        total += xs[(i + 1) % n] @ xs[(i - 1) % n] + xs[(i + 2) % n] @ xs[max(i - 2, 0)]
    return total


def clamped_far(xs):
    return sum((xs[min(i, 3)] * i).sum() for i in range(8000))


@pytest.mark.parametrize(("program", "shape"), [(wrapped_rows, (20_000, 256)), (clamped_far, (4, 4096))])
def test_rolled_and_padded_copies_stay_within_the_bound(program, shape):
    compiled = autolax.convert(program).lower(jax.ShapeDtypeStruct(shape, np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 40 << 20


def triangle_in_a_triangle(xs):
    total = 0.0
    for i in range(len(xs)):
        for j in range(i):
            for k in range(j):
                total += np.exp(xs[i] * xs[j] * xs[k])
    return total


def angles_of_pairs(xs):
    return sum(np.arctan2(xs[i], xs[j]) for i in range(len(xs)) for j in range(i))


def rare_angle(xs):
    total = 0.0
    for x in xs:
        if x > 2:
            total += np.arctan2(x, 1 + x)
    return total


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="these costs are a CPU's")
@pytest.mark.parametrize(
    ("program", "kept"),
    [(triangle_in_a_triangle, "while["), (angles_of_pairs, "while["), (rare_angle, "cond[")],
)
def test_work_that_a_batch_would_mostly_waste_stays_in_its_loop(program, kept):
    assert kept in str(autolax.convert(program).trace(numbers(0, 100)).jaxpr)


@pytest.mark.parametrize("width", [3, 40, 300])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int32, np.uint8, bool])
def test_the_position_of_an_extreme_goes_to_the_first_tie_or_nan(dtype, width):
    def program(rows):
        return np.array([(np.argmin(row), np.argmax(row)) for row in rows])

    items = [0, 1, 2, 3] + [-0.0, np.inf, -np.inf, np.nan] * (np.dtype(dtype).kind == "f")
    rows = np.random.default_rng(0).choice(items, (3000, width)).astype(dtype)
    rows[::2] = np.nan_to_num(rows[::2])
    np.testing.assert_array_equal(autolax.convert(program)(rows), program(rows))
