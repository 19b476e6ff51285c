"""`assert_equivalent` passes what is right, and says exactly what is wrong."""

import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autolax
from autolax.testing import NotCompared, assert_equivalent
from autolax.testing._check import Checker

pytestmark = pytest.mark.filterwarnings("error::autolax.testing.NotCompared")
ALL = {"check_jit": True, "check_vmap": True, "check_grad": True}
X = jnp.float32(3)


@autolax.do_not_convert
def compiled(x):
    """Lets a test make the converted function differ from the eager one."""
    return isinstance(x, jax.core.Tracer) and x.to_concrete_value() is None


def test_a_right_function_passes_every_check():
    def halve(x, *, floor):
        iterations = 0
        while x > floor:
            x, iterations = x / 2, iterations + 1
            print("now", x)
        return {"x": x * x, "iterations": iterations, "unit": "m"}

    assert_equivalent(halve, X, floor=0.5, **ALL)
    assert_equivalent(autolax.convert(halve), np.float32(3), floor=0.5)


@pytest.mark.parametrize(
    "fn, message",
    [
        (lambda x: {"a": x, "b": [x, x + compiled(x)]}, r"result\['b'\]\[1\] differs: .*4\..*eager .*3\."),
        (lambda x: [x] if compiled(x) else (x,), "list with length 1, eager gives tuple with length 1"),
        (lambda x: dict.fromkeys("ab" if compiled(x) else "ba"), "result differs"),
        (lambda x: x[None] if compiled(x) else x, "result differs"),
        (lambda x: 10**6 + compiled(x), "gives 1000001, eager gives 1000000"),
        (lambda x: "yes" if compiled(x) else None, "gives 'yes', eager gives None"),
        (lambda x: print("step", 1 + compiled(x)), "printed line 1 .* 'step 2', eager gives 'step 1'"),
        (lambda x: {True: x}[compiled(x)], r"converted returns, eager raises KeyError\(False\)"),
        (lambda x: {}[compiled(x)], r"converted raises KeyError\(True\), eager raises KeyError\(False\)"),
    ],
)
def test_a_failure_names_what_differs_and_both_values(fn, message):
    with pytest.raises(AssertionError, match=message):
        assert_equivalent(fn, X)


def test_mutated_arguments_are_compared_and_the_callers_are_left_alone():
    def record(x, log):
        log["last"] = x + compiled(x)

    log = {"last": X}
    with pytest.raises(AssertionError, match=r"after the call, args\[1\]\['last'\] differs"):
        assert_equivalent(record, X, log)
    assert log["last"] is X


def test_the_same_exception_on_both_sides_passes():
    def check(x):
        if x > 0:
            raise OverflowError(f"{x} is too large")
        return x

    assert_equivalent(check, X, **ALL)


def test_a_wrong_derivative_is_found_only_on_request():
    def frozen(x):
        return jax.lax.stop_gradient(x) if compiled(x) else x

    assert_equivalent(frozen, X)
    with pytest.raises(AssertionError, match=r"under grad, the reverse-mode derivative for args\[0\]"):
        assert_equivalent(frozen, X, check_grad=True)


def test_derivatives_of_numpy_code_are_checked_by_differences():
    def squares(xs, freeze):
        out = np.zeros(2)
        for i in range(2):
            out[i] = xs[i] * xs[i]
        return jax.lax.stop_gradient(out) if freeze and compiled(xs) else out

    assert_equivalent(squares, np.float32([1, 2]), False, check_grad=True)
    with pytest.raises(AssertionError, match="derivative"):
        assert_equivalent(squares, np.float32([1, 2]), True, check_grad=True)


def test_a_handler_that_would_catch_numpys_error_about_a_tracer_does_not_mislead():
    def guarded(x):
        out = np.zeros(1)
        try:
            out[0] = x * x
        except (TypeError, ValueError):
            pass
        return out

    assert_equivalent(guarded, np.float32(3), check_grad=True)


def test_vmap_tries_lanes_that_take_other_paths():
    def wrong_below_zero(x):
        return x if x > 0 else x + compiled(x)

    with pytest.raises(AssertionError, match="under vmap, in lane 2"):
        assert_equivalent(wrong_below_zero, X, check_vmap=True)


def test_stores_into_jax_arrays_are_judged_on_numpy():
    def positive_part(xs):
        out = jnp.zeros(3)
        for i in range(3):
            if xs[i] > 0:
                out[i] = xs[i]
        return out

    assert_equivalent(positive_part, jnp.array([1.0, -2.0, 3.0]), **ALL)


def _one_hot(x):
    out = jnp.zeros(3)
    out[0] = x
    return out


def test_so_are_the_stores_of_a_callee():
    assert_equivalent(lambda x: 2 * _one_hot(x), X)


@pytest.mark.parametrize("array", [np.array, jnp.array])
def test_a_converted_loop_that_never_ends_is_a_fault_and_not_a_hang(array):
    def drain(xs):
        for i in range(20):
            while xs[i] > 0:
                print("left", xs[i])
                assert xs[i] < 100
                xs[i] -= not compiled(xs)
        return xs

    with pytest.raises(AssertionError, match="a converted loop is still going"):
        assert_equivalent(drain, array([1.0] * 20))


def test_a_long_loop_that_ends_is_compared():
    def count(n):
        for_lax = jax.lax.while_loop(lambda k: k < 50_000, lambda k: k + 1, n)
        while n < 5000:
            n = n + 1
        return n, for_lax

    assert_equivalent(count, np.int32(0))


def test_methods_and_keys():
    class Noise:
        def __init__(self):
            self.scale = 2.0

        def add(self, key, x):
            return key, x + self.scale * jax.random.normal(key) if x > 0 else x

    assert_equivalent(Noise().add, jax.random.key(0), X, **ALL)


def test_a_donated_argument_is_not_read_afterwards():
    x = jnp.ones(3)
    assert_equivalent(autolax.convert(lambda x: x + 1, donate_argnames="x"), x, **ALL)
    assert not x.is_deleted()


def test_a_refusal_is_not_a_wrong_answer():
    with pytest.raises(autolax.ConversionError):
        assert_equivalent(lambda x: len(f"{x}"), X)


def _endless(x):
    while x > 0:
        x = x + 1


def _power_of_three(n):
    total = 1
    for _ in range(n):
        total *= 3
    return total


def _mark(xs, i):
    xs[i] = 1
    return xs


def _at_a_jump(x):
    """The same as fusing a product into a sum might do."""
    return 1 if x * (1 + 2**-52 * compiled(x)) > 1 else 2


def _chaos(x):
    x = x * (1 + 2**-40 * compiled(x))
    for _ in range(100):
        x = 4 * x * (1 - x)
    return x


def _cancels(x, y):
    return x * (1 + 2**-52 * compiled(x)) - y


@pytest.mark.parametrize(
    "fn, args, reason",
    [
        (_endless, [np.float32(1)], "did not end in 1,000 steps"),
        (_power_of_three, [np.int32(30)], "under an outer trace, an int in the result does not fit"),
        (_mark, [jnp.zeros(3), jnp.int32(5)], "keep their own rule for an index out of bounds"),
        (_at_a_jump, [np.float64(1)], "rounding"),
        (_chaos, [np.float64(0.3)], "rounding"),
        (_cancels, [np.float64(1e20), np.float64(1e20)], "rounding"),
        (jax.jit(lambda x: x if x > 0 else -x), [X], "cannot run undecorated"),
    ],
)
def test_accepted_differences_are_reported_as_what_they_are(fn, args, reason):
    with pytest.warns(NotCompared, match=reason):
        assert_equivalent(fn, *args, step_budget=1000, check_jit=True)


def _hash(xs, wraps):
    h = 0
    for x in xs:
        h = h * 31 + int(x)
        h = (int(np.int64(h).astype(np.int32)) if wraps and compiled(xs) else h) % 1_000_000_007
    return h


def _solve(a, narrows):
    x = a
    while abs(x * x - a) > 1e-12:
        x = 0.5 * (x + a / x)
        x = x.astype(np.float32).astype(float) if narrows and compiled(a) else x
    return x


def _narrowed(x, narrows):
    return x.astype(np.float32).astype(float) if narrows and compiled(x) else x


def _read(a, clamps):
    return a[min(a[0], 2) if clamps and compiled(a) else a[0]]


def _inverse(x, is_silent):
    return 1 / (x if is_silent and compiled(x) else float(x))


def _root(x, is_silent):
    return np.sqrt(x) if is_silent and compiled(x) else math.sqrt(x)


@pytest.mark.parametrize(
    "fn, arg, message",
    [
        (_hash, np.arange(50), "result differs"),
        (_solve, np.float64(2), "a converted loop is still going"),
        (_narrowed, np.float64(0.1), "result differs.*pass `within=0.0001`"),
        (_read, np.array([5, 1, 2]), "converted returns, eager raises IndexError"),
        (_inverse, np.float64(0), "converted returns, eager raises ZeroDivisionError"),
        (_root, np.float64(-1), "converted returns, eager raises ValueError"),
    ],
)
def test_a_wrong_number_or_a_lost_error_is_a_failure(fn, arg, message):
    assert_equivalent(fn, arg, False)
    with pytest.raises(AssertionError, match=message):
        assert_equivalent(fn, arg, True)


def test_within_overrides_the_precision_of_the_dtype():
    assert_equivalent(_narrowed, np.float64(0.1), True, within=1e-4)


def test_a_python_float_that_was_computed_in_32_bits_is_compared_at_that_precision():
    def fn(x, is_exact_wrong):
        error = 1 + 2**-20 * compiled(x)
        return float(x * x * error), 0.1 * (error if is_exact_wrong else 1)

    assert_equivalent(fn, jnp.float32(1.1), False)
    with pytest.raises(AssertionError, match=r"result\[1\] differs"):
        assert_equivalent(fn, jnp.float32(1.1), True)


def test_an_int_may_come_as_a_float_only_if_it_is_not_rounded():
    def fn(x, n):
        return float(n) if compiled(x) else n

    assert_equivalent(fn, X, 2**53)
    with pytest.raises(AssertionError, match="result differs"):
        assert_equivalent(fn, X, 2**53 + 1)


def _read_only(a):
    a.flags.writeable = False
    return a


def _pair(a):
    return {"array": a + 1, "count": int(a[0]), "size": float(a[1])}


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("array", jnp.asarray, "a JAX array of int32, eager gives a NumPy array of int64"),
        ("array", np.int32, "a NumPy array of int32"),
        ("array", _read_only, "a read-only NumPy array"),
        ("count", jnp.asarray, "a JAX array of int32, eager gives a Python int"),
        ("size", int, "a Python int, eager gives a Python float"),
    ],
)
def test_a_result_of_another_type_is_a_failure(name, change, message):
    class Mistyped(type(converted := autolax.convert(_pair))):
        def __call__(self, a):
            result = super().__call__(a)
            return result | {name: change(result[name])}

    checker = Checker(_pair, None, 1000)
    assert checker.check("call", ((np.arange(3),), {})) is None
    checker.converted = Mistyped(_pair, converted._options)
    with pytest.raises(
        AssertionError, match=rf"the type of result\['{name}'\] differs: converted gives {message}"
    ):
        checker.check("call", ((np.arange(3),), {}))


def test_a_number_may_become_a_jax_array_on_a_path_that_is_not_taken():
    assert_equivalent(lambda x: jnp.sin(x) if x > 1 else 0.1, np.float64(0))


def test_under_an_outer_trace_the_arguments_are_jax_arrays():
    assert_equivalent(lambda a, i: a[i] * 2**20, np.array([1, 2**20]), np.int64(1), **ALL)


def test_a_lane_that_raises_eagerly_must_raise_under_vmap():
    def fn(x):
        if x < 0 and not compiled(x):
            raise ValueError("negative")
        return x

    with pytest.raises(AssertionError, match="under vmap, with one lane .* converted returns"):
        assert_equivalent(fn, X, check_vmap=True)


def test_an_int_that_passes_64_bits_stays_a_refusal():
    with pytest.raises(autolax.ConversionError, match="64 bits"):
        assert_equivalent(_power_of_three, np.int32(90))


def test_without_hypothesis_the_import_says_how_to_install_it():
    code = "import sys; sys.modules['hypothesis'] = None; import autolax.testing"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs Hypothesis: pip install" in done.stderr


def test_a_refusal_that_comes_when_a_jitted_call_runs_is_no_wrong_answer():
    def count_to(n):
        items = []
        while len(items) < n:
            items.append(n)
        return len(items)

    with pytest.raises(autolax.ConversionError, match="room"):
        assert_equivalent(count_to, jnp.int32(2000), check_jit=True)


def test_a_print_of_static_values_is_seen_once():
    def greets(xs):
        print("hello")
        return xs[6]

    assert_equivalent(greets, np.arange(40))
