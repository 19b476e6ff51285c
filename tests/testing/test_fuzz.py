"""`fuzz` draws inputs that reach every arm, shrinks failures and says what it did not cover."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import strategies as st
from oracle import Traces

import autolax
from autolax.testing import assert_equivalent, fuzz

LIMIT = 4321


@autolax.do_not_convert
def compiled(x):
    """Lets a test make the converted function differ from the eager one."""
    return isinstance(x, jax.core.Tracer)


def test_examples_keep_their_shapes_and_dtypes_and_compile_once():
    seen, traces = set(), Traces()

    @autolax.do_not_convert
    def note(batch, mode):
        if compiled(batch["x"]):
            traces.append(1)
        seen.add((mode, *[(each.shape, str(each.dtype)) for each in batch.values()]))

    def fn(batch, mode):
        note(batch, mode)
        return batch["x"] if batch["on"] else -batch["x"]

    batch = {"x": jnp.ones((40, 30), jnp.bfloat16), "k": np.uint8([1, 2]), "on": np.True_}
    assert fuzz(fn, batch, mode="fast", max_examples=20, seed=0).agreed == 21
    assert seen == {("fast", ((40, 30), "bfloat16"), ((2,), "uint8"), ((), "bool"))}
    assert len(traces) == 1


def _tier(n):
    if n == LIMIT:
        return 1
    return 0


def test_it_steers_to_the_constants_in_conditions_and_callees():
    def fn(x, n):
        if x == -0.731:
            return 2
        elif x < 1e6:
            return _tier(n)
        return 3

    assert fuzz(fn, np.float32(1), np.int32(1), seed=0).untaken == []


def test_it_reports_arms_that_were_never_taken():
    def fn(x):
        if x * x < 0:
            x = x + 1
        if x * x >= 0:
            x = x + 2
        return x

    report = str(fuzz(fn, jnp.float32(1), max_examples=20, seed=0))
    assert f"line {fn.__code__.co_firstlineno + 1}: `x * x < 0` was never true" in report
    assert "`x * x >= 0` was never false" in report and report.count("never taken") == 2


def test_a_failure_is_shrunk_to_a_call_that_reproduces_it():
    def fn(xs, n):
        return xs + compiled(n) if n > 6 else xs

    with pytest.raises(AssertionError, match="result differs") as caught:
        fuzz(fn, jnp.array([1.5, 2.5]), np.int32(0), seed=0)
    call = caught.value.__notes__[0].removeprefix("To reproduce: ")
    assert call == "assert_equivalent(fn, jnp.array([0., 0.], 'float32'), np.int32(7))"
    with pytest.raises(AssertionError, match="result differs"):
        eval(call, {"assert_equivalent": assert_equivalent, "fn": fn, "jnp": jnp, "np": np})


def test_a_refusal_stays_a_conversion_error():
    with pytest.raises(autolax.ConversionError):
        fuzz(lambda x: len(f"{x}"), 1.0, seed=0)


def test_strategies_are_used_as_given():
    def fn(x, sign):
        assert sign in (-1, 1)
        return sign * x if x > 0 else x

    report = fuzz(fn, st.integers(-5, 5).map(np.int32), st.sampled_from([-1, 1]), seed=0)
    assert report.agreed >= 22 and report.raised == 0


def test_annotations_stand_in_for_examples():
    def fn(xs: jax.Array, n: int, scale: float = 2.0):
        total = 0.0
        for x in xs:
            total += scale * x if n > 0 else x
        return total

    assert fuzz(fn, max_examples=10, seed=0).raised == 0
    with pytest.raises(TypeError, match="cannot draw `x`"):
        fuzz(lambda x: x)


def _collatz(n):
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
    return n


def test_inputs_that_do_not_end_are_dropped_and_counted():
    report = fuzz(_collatz, 27, step_budget=1000, max_examples=30, seed=0)
    assert report.agreed and report.not_compared["the eager run did not end in 1,000 steps"]


def test_comparing_nothing_is_not_a_pass():
    with pytest.raises(ValueError, match="no input could be compared"):
        fuzz(_collatz, st.just(np.int32(0)), step_budget=100)


def test_a_seed_fixes_the_inputs():
    first, second = (fuzz(_collatz, 27, step_budget=40, max_examples=30, seed=5) for _ in range(2))
    assert first == second


def test_untaken_arms_are_found_within_a_line():
    def fn(x, xs):
        y = x if x * x >= 0 else -x
        z = 1 if x > 1 else 2
        for v in xs:
            if v * v < 0: y = 0  # noqa: E701  # fmt: skip
            if v * v >= 0: y += 1  # noqa: E701  # fmt: skip
            if v > 2: continue  # noqa: E701  # fmt: skip
            if v < -2: pass  # noqa: E701  # fmt: skip
            if v < -3 and x > 0: break  # noqa: E701  # fmt: skip
        while y > 9:
            if y > 12:
                y = y - 1
            y = y - 1
        return y + z

    report = fuzz(fn, np.float32(1), np.ones(3, np.float32), max_examples=60, seed=0)
    assert [arm.partition(": ")[2] for arm in report.untaken] == [
        "`x * x >= 0` was never false",
        "`v * v < 0` was never true",
        "`v * v >= 0` was never false",
    ]


def test_a_loop_that_ends_only_in_64_bits_is_compared():
    def steps_to(x):
        at, steps = 2.0**24, 0
        while at < 2.0**24 + float(x):
            at, steps = at + 1, steps + 1
        return steps

    report = fuzz(steps_to, np.float32(3), max_examples=10, seed=0, check_vmap=True)
    assert report.agreed == 11 and not report.not_compared


def test_python_numbers_and_annotations_stand_for_64_bits():
    def fn(n: int, x: float):
        assert n.dtype == np.int64 and x.dtype == np.float64

    assert fuzz(fn, max_examples=3, seed=0).raised == fuzz(fn, 1, 1.0, max_examples=3, seed=0).raised == 0


@pytest.mark.parametrize("example, narrow", [(np.int64(1), np.int32), (np.float64(1), np.float32)])
def test_it_draws_values_that_32_bits_cannot_hold(example, narrow):
    def fn(x):
        return x.astype(narrow).astype(x.dtype) if compiled(x) else x

    with pytest.raises(AssertionError, match="result differs"):
        fuzz(fn, example, within=1e-4, seed=0)


def test_it_draws_the_index_that_is_just_out_of_bounds():
    def read(a, i, wraps):
        return a[0] if wraps and compiled(i) and i == len(a) else a[i]

    report = fuzz(read, np.zeros(500), np.int64(0), False, seed=0)
    assert 0 < report.raised < report.agreed and not report.not_compared
    with pytest.raises(AssertionError, match="converted returns, eager raises IndexError"):
        fuzz(read, np.zeros(500), np.int64(0), True, seed=0)


def test_a_drawn_int_that_passes_64_bits_is_counted_and_is_no_failure():
    report = fuzz(lambda n: int(n) ** 3, 1, seed=0)
    assert report.agreed and list(report.not_compared) == [
        "a traced Python int passes 64 bits, which is refused"
    ]


def test_keyword_only_parameters_are_drawn_from_annotations():
    def fn(x: float, *, negate: bool):
        return -x if negate else x

    report = fuzz(fn, max_examples=10, seed=0)
    assert report.raised == 0 and report.untaken == []


def test_numbers_beside_keywords_stand_for_arrays_too():
    def fn(x, floor):
        return x + compiled(x)

    for args, kwargs in [((1.0,), {"floor": 2}), ((), {"x": 1.0, "floor": 2})]:
        with pytest.raises(AssertionError, match="result differs"):
            fuzz(fn, *args, **kwargs, max_examples=1, seed=0)


def test_the_report_says_when_nothing_was_compiled():
    assert "5 ran as plain Python" in str(fuzz(lambda x: x, st.floats(), max_examples=5, seed=0))


def test_the_arrays_of_a_dataclass_with_slots_are_drawn():
    @dataclasses.dataclass(slots=True)
    class Ball:
        height: jax.Array

    def fn(ball):
        return Ball(-ball.height) if ball.height < 0 else ball

    assert fuzz(fn, Ball(jnp.float32(1)), max_examples=20, seed=0).untaken == []


def test_the_conditions_of_a_partial_are_read():
    report = fuzz(functools.partial(lambda x, by: x if x * x < 0 else by, by=2), 1.0, max_examples=3, seed=0)
    assert len(report.untaken) == 1


def test_a_wrong_call_is_not_a_pass():
    for check in (fuzz, assert_equivalent):
        with pytest.raises(TypeError, match="missing a required argument: 'y'"):
            check(lambda x, y: x, jnp.float32(1))
