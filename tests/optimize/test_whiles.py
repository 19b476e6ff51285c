"""A loop with a traced end gives the eager answer in each of the forms that it is compiled to."""

import collections
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import vec

import autolax
from autolax._optimize.graph import Graph
from autolax._optimize.target import TARGET

LANES = np.stack(
    [
        vec(3.0, -1.0, 4.0, -1.5, 5.0, 9.0, -2.0, 6.0, -5.0, 3.5, 3.0, 0.0),
        vec(9.0, 8.0, 8.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0, 0.5, -1.0, -2.0),
        np.arange(12, dtype=np.float32) / 100,
    ]
)


def insertion_sort(xs):
    a = xs.copy()
    for i in range(1, len(a)):
        x, j = a[i], i
        while j > 0 and a[j - 1] > x:
            a[j] = a[j - 1]
            j -= 1
        a[j] = x
    return a


def selection_sort(xs):
    a = xs.copy()
    for i in range(len(a)):
        least = i
        for j in range(i + 1, len(a)):
            if a[j] < a[least]:
                least = j
        a[i], a[least] = a[least], a[i]
    return a


def merge(xs):
    a, b, out = xs[:6], xs[6:], np.zeros(12, np.float32)
    i = j = 0
    while i < len(a) and j < len(b):
        if a[i] < b[j]:
            out[i + j] = a[i]
            i += 1
        else:
            out[i + j] = b[j]
            j += 1
    return out


def counts_down_past_zero(xs):
    total, j = xs[0], 3
    while j > -4 and xs[j - 1] < 8:
        total = total / 2 + xs[j]
        j -= 1
    return total + xs[j]


def first_test_is_not_the_later_one(xs):
    limit, j, total = 100.0, 0, xs[0]
    while xs[j] < limit and j < 11:
        limit = 0.0
        total *= xs[j]
        j += 1
    return total + j


def breaks_at_the_top(xs):
    total, count = 0.0, 0
    for x in xs:
        if total + x > 8:
            break
        total += np.sqrt(8.5 - x - total) / 50 + x
        count += 1
    else:
        count = -1
    return total * count


def returns_from_a_traced_range(xs):
    for i in range(int(xs[1]), 12):
        if xs[i] > 5:
            return i * xs[0]
    return xs[-1]


def keeps_the_next_index(xs):
    following = 99
    for i in range(int(xs[1])):
        following = i + 1
    return following * xs[0]


def reverses_a_part(xs):
    a = np.zeros(70, np.float32)
    a[:12] = xs
    i, j = 0, int(xs[1])
    while i < j:
        a[i], a[j] = a[j], a[i]
        i, j = i + 1, j - 1
    return a


def shuffles(xs):
    a = np.arange(70, dtype=np.float32) * xs[0]
    for i in range(len(a)):
        j = int(xs[1]) * i % len(a)
        a[i], a[j] = a[j], a[i]
    return a


def sums_in_chunks(xs):
    total, best, at = 0.0, -9.0, -1
    for i in range(5, int(xs[1] * 64)):
        score = np.tanh(np.arange(64, dtype=np.float32) * xs[0] / i).sum()
        total += score
        if score >= best:
            best, at = score, i
    return total + at


def ragged_ranges(xs):
    total = xs[0]
    for j in range(int(xs[0]) - 5, int(xs[1])):
        total = total / 2 + xs[j] * j
    return total


def digit_sums(xs):
    total = 0
    for k in range(-3, int(xs[1] * 99)):
        while k > 0:
            total += k % 10 + (k - 5) // 4 + (k - 5) % 3 + 7 // k
            k //= 10
        while k <= 0:
            total += k % 3 + k // 2
            k += 1
    return total


def a_test_that_reads_what_the_body_copies(xs):
    a, b, iterations = xs[0], xs[1], 0
    while a * a > b:
        a = a / 2
        b, iterations = a * a if iterations > 2 else b, iterations + 1
    return iterations


def a_test_whose_variable_no_iteration_reads(xs):
    x, change, first = xs[1], xs[0], True
    while first or change > 0.01:
        x, change, first = x / 2, abs(x), False
    return x


def a_test_that_binds(xs):
    x, total = xs[0], 0.0
    while (x := x - 1) > 0:
        total += x
    return total + x


def a_while_in_a_while(xs):
    n, total = int(xs[0]), xs[3]
    while n > 0 and total < 40:
        x = xs[2] + n
        while x * x > 2:
            x, total = x / 2, total + x
        n -= 1
    return total


def a_counter_that_is_dead_after_a_break(xs):
    count = 0
    for k in range(2, int(xs[0] * 5)):
        d = 2
        while d * d <= k:
            if k % d == 0:
                break
            d += 1
        else:
            count += d
    return count


PROGRAMS = [
    digit_sums,
    a_test_that_reads_what_the_body_copies,
    a_test_whose_variable_no_iteration_reads,
    a_test_that_binds,
    a_while_in_a_while,
    a_counter_that_is_dead_after_a_break,
    insertion_sort,
    selection_sort,
    merge,
    counts_down_past_zero,
    first_test_is_not_the_later_one,
    breaks_at_the_top,
    returns_from_a_traced_range,
    keeps_the_next_index,
    reverses_a_part,
    shuffles,
    sums_in_chunks,
    ragged_ranges,
]


@pytest.fixture(params=[True, False], ids=["old", "new"])
def either_back_end(request, monkeypatch):
    if TARGET.has_old_loops and not request.param:
        pytest.skip("the old XLA cannot compile a scatter in a native loop")
    monkeypatch.setattr(TARGET, "has_old_loops", request.param)


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_agree_one_by_one_and_under_vmap(program, either_back_end):
    converted, lanes = autolax.convert(program), np.vstack([LANES, np.where(LANES[0] == 4, np.nan, LANES[0])])
    want = [program(xs) for xs in lanes]
    np.testing.assert_allclose([converted(xs) for xs in lanes], want, rtol=1e-5)
    np.testing.assert_allclose(jax.vmap(converted)(lanes), want, rtol=1e-5)


@pytest.mark.parametrize("program", [counts_down_past_zero, breaks_at_the_top, shuffles, a_while_in_a_while])
def test_gradients_agree_with_the_direct_transcription(program):
    def slopes(optimize):
        converted = autolax.convert(program, optimize=optimize)
        return jax.jit(jax.vmap(jax.grad(lambda xs: jnp.sin(converted(xs)).sum())))(LANES)

    np.testing.assert_allclose(slopes(True), slopes(False), rtol=1e-4, atol=1e-6, equal_nan=False)


def fills_a_traced_number(xs):
    out = np.zeros(70, np.float32)
    for i in range(int(xs[1])):
        out[i] = xs[i]
    return out


@pytest.mark.parametrize("program", [fills_a_traced_number, reverses_a_part, shuffles])
def test_no_iteration_copies_the_array(program):
    text = autolax.convert(program).lower(LANES[0]).compile().as_text()
    assert not re.search(r"f32\[70\]\S* copy\(", text[: text.index("ENTRY")])


def test_an_index_that_may_wrap_round_keeps_its_check():
    def wraps(xs):
        j, total = 2**31 - 3, xs[0]
        while total < 50:
            total += 10 if j > 0 else 17
            j += np.int32(1)
        return total

    with np.errstate(over="ignore"):
        assert autolax.convert(wraps)(LANES[0]) == wraps(LANES[0])


def test_a_counter_that_the_test_bounds_needs_no_index_check():
    def run_of_positives(xs):
        total, i = xs[0], 0
        while i < len(xs) and total > 0:
            total += xs[i]
            i += 1
        return total

    text = autolax.convert(run_of_positives).lower(LANES[0]).as_text()
    assert text.count("compare LT") + text.count("compare  LT") == 1


def test_a_number_that_the_test_keeps_positive_is_divided_with_no_care_for_its_sign():
    def digit_sum(k):
        total = 0
        while k > 0:
            total, k = total + k % 10, k // 10
        return total

    text = str(autolax.convert(digit_sum).trace(np.int32(5)).jaxpr)
    assert "sign" not in text and "select_n" not in text


def quotients_and_remainders(ks, divisor, n):
    out = np.zeros((len(ks), 3), ks.dtype)
    for i in range(n):
        k = ks[i]
        out[i, 0], out[i, 1] = k // divisor, k % divisor
        # It looks like a remainder with its correction, but is not one.
        out[i, 2] = jnp.where(k < 0, k, jax.lax.rem(k, jnp.asarray(divisor, k.dtype)))
    return out


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
@pytest.mark.parametrize("divisor", [1, 2, 64, 6, -4])
def test_a_division_in_a_loop_rounds_down_for_either_sign(dtype, divisor):
    ends = np.iinfo(dtype)
    ks = np.array([ends.min, ends.min + 1, -65, -64, *range(-5, 6), 63, 64, ends.max], dtype)
    converted = autolax.convert(lambda ks, n: quotients_and_remainders(ks, divisor, n))
    n = np.int32(len(ks))
    np.testing.assert_array_equal(converted(ks, n), quotients_and_remainders(ks, divisor, n))


def test_a_header_test_may_compare_an_integer_that_is_read_or_divided():
    def walk(ks, i):
        while ks[i // 2] > 0 and i % 7 < 6:
            i += 1
        return i

    ks, converted = np.array([3, 1, 0, 4], np.int32), autolax.convert(walk)
    assert [converted(ks, np.int32(i)) for i in range(7)] == [walk(ks, i) for i in range(7)]


def test_a_power_of_two_needs_no_division():
    def halvings(k):
        odd = 0
        while k != 0 and k != -1:
            odd, k = odd + k % 4, k // 2
        return odd

    converted = autolax.convert(halvings)
    assert not re.search(r"\b(div|rem)\b", str(converted.trace(np.int32(5)).jaxpr))
    ks = np.array([-(2**31), -77, -1, 0, 77, 2**31 - 1], np.int32)
    assert jax.vmap(converted)(ks).tolist() == [converted(k) for k in ks] == list(map(halvings, ks))


def test_finding_ranges_reads_each_arm_once_however_many_outputs_it_has(monkeypatch):
    def nested(depth, state):
        if not depth:
            return [x + 1 for x in state]
        return jax.lax.cond(state[0] % (depth + 1) == 0, lambda: nested(depth - 1, state), lambda: state)

    def program(n):
        state = [n + k for k in range(6)]
        while sum(state) < 100:
            state = [x + 1 for x in nested(4, state)]
        return state

    inlined, inline = [], Graph.inline
    monkeypatch.setattr(Graph, "inline", lambda *args: inlined.append(args[1]) or inline(*args))
    assert autolax.convert(program)(jnp.int32(0)) == program(jnp.int32(0))
    arms = [jaxpr for jaxpr in inlined if any(eqn.primitive.name == "cond" for eqn in jaxpr.eqns)]
    assert max(collections.Counter(map(id, arms)).values()) <= 4
