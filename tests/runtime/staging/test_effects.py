"""Effects happen as often as they do eagerly, in order, and only on the paths and lanes taken."""

import contextlib
import functools
import io
import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, Traces, agrees, check

import autolax
from autolax._lower import edit

SETTINGS = {"scale": 1.0}
CALLS = 0


@dataclass
class Reading:
    value: int


class Celsius:
    def __init__(self, degrees):
        self.degrees = degrees

    def __str__(self):
        return f"{self.degrees:.1f} C" if self.degrees > 0 else "frozen"


@functools.lru_cache
def cached_square(n):
    return n * n


@agrees(1.5, -1.5, 1.5)
def test_only_the_arm_taken_prints_on_every_call(x):
    print("start")
    if x > 0:
        print("positive", x)
    else:
        print("negative", x, sep=": ", end="!\n")
    print("end")


@agrees((3.14159, 42))
def test_format_specs_see_run_time_values(x, n):
    print(f"{x:8.2f}|{n:#06x}|{x:.{n // 20}e}|{n!s:>5}|{int(n)=}|{x:.0%}")
    print("%5.1f %03d" % (x, n), "{:.1f} {k}".format(x, k=n))  # noqa: UP031, UP032
    print(format(n, "b"), str(n).zfill(4))


@agrees(jnp.asarray(TEN[:3]), TEN[:3])
def test_arrays_print_as_their_own_kind(xs):
    print(xs, [xs[0]], repr(xs * 2), {"max": xs.max()}, (float(xs[0]), bool(xs[1])))


@agrees(0, 3)
def test_a_traced_loop_prints_once_per_iteration(n):
    for i in range(n):
        for j in range(i):
            print(i, j, i / 2, i > j)


@agrees(1.0)
def test_a_staged_loop_prints_exact_python_numbers(x):
    t = 0.0
    for i in range(10):
        t += 0.1
        x = x + t
        if i % 3 == 0:
            print(i, t, 10**i * 10**12)
    return x


@agrees(2)
def test_a_loop_test_prints_once_more_than_the_body(n):
    def more(k):
        print("test", k)
        return k > 0

    while more(n):
        print("body")
        n = n - 1


@agrees(1.0, -1.0)
def test_a_print_shows_an_object_as_it_was_then(x):
    items, a = [1], np.zeros(2, np.float32)
    print(items, a)
    if x > 0:
        items.append(2)
        a[0] = x
    print(items, a)
    items[0] = 9
    a[1] = 9


@agrees(3.0, -3.0)
def test_objects_print_through_their_own_methods(x):
    print(Celsius(x), Reading(int(x)), f"{Celsius(x + 1)}")


@agrees(1.0, -1.0)
def test_a_chosen_value_prints_as_itself(x):
    print("yes" if x > 0 else None, True if x > 0 else False, [] if x > 0 else (1, 2))


@agrees(1.0, -1.0)
def test_a_message_is_built_up_in_arms(x):
    message = f"x={x:.0f}"
    if x > 0:
        message += " (positive)"
    print(message.upper(), "-" * 3, " ".join([message, "end"]))


@agrees(1.0, -1.0)
def test_print_may_be_passed_around(x):
    say = functools.partial(print, "note:")
    log = print if x > 0 else lambda *args: None
    log("chosen")
    if x < 0:
        say(x)
    list(map(print, [1, 2]))


@agrees(1.0, 1.0, -1.0)
def test_writing_to_stdout_is_printing(x):
    print("a")
    sys.stdout.write("b\n")
    return x


@agrees(1.0)
def test_a_local_buffer_is_written_on_every_iteration(x):
    buffer = io.StringIO()
    for i in range(10):
        print(i, file=buffer)
        x = x + 1
    return x, buffer.getvalue()


@agrees(1.0, 1.0)
def test_a_print_is_redirected_inside_the_function(x):
    with contextlib.redirect_stdout(io.StringIO()) as buffer:
        print("hidden")
    return x, buffer.getvalue()


@agrees(DIGITS)
def test_prints_before_the_loop_is_unrolled_are_not_repeated(ns):
    seen = {}
    for i in range(10):
        print("iteration", i, ns[i])
        seen[str(i)] = 1
    return len(seen)


@agrees(1.0)
def test_a_cached_function_of_the_index(x):
    for i in range(10):
        x = x + cached_square(i)
    return x


@agrees(1.0, -1.0)
def test_an_iterator_made_in_an_arm_may_be_used_there(x):
    if x > 0:
        items = iter([1, 2, 3])
        x = x + next(items) + sum(items)
    return x


@agrees(3)
def test_a_global_changed_and_restored_in_an_arm(n):
    if n > 0:
        SETTINGS["scale"] = 2.0
        n = n * SETTINGS["scale"]
        SETTINGS["scale"] = 1.0
    return n * SETTINGS["scale"]


def test_a_global_counter_counts_each_iteration_of_the_trace():
    def count(x):
        global CALLS
        CALLS = 0
        for _ in range(10):
            CALLS += 1
            x = x + CALLS
        return x

    check(count, 1.0)
    assert CALLS == 10


def test_only_the_lanes_taken_print(capsys):
    @autolax.convert
    def report(n):
        for i in range(n):
            if i > 0:
                print(n, i)
        return n

    jax.vmap(report)(jnp.array([0, 3, 2]))
    jax.effects_barrier()
    assert sorted(capsys.readouterr().out.splitlines()) == ["2 1", "3 1", "3 2"]


def test_stderr_is_kept_apart(capsys):
    @autolax.convert
    def warn(x):
        if x < 0:
            print("negative", file=sys.stderr)

    warn(jnp.float32(1))
    warn(jnp.float32(-1))
    jax.effects_barrier()
    assert capsys.readouterr() == ("", "negative\n")


@pytest.mark.parametrize("iterations", [3, 10])
def test_a_global_list_is_added_to_on_each_call(iterations):
    log = []

    @autolax.convert
    def run(x):
        for i in range(iterations):
            log.append(i)
            x = x + 1
        return x

    run(jnp.float32(0))
    run(jnp.float32(1))
    assert log == 2 * list(range(iterations))


@agrees(2.0)
def test_a_format_held_in_a_variable_takes_a_traced_value(x):
    pattern = "%r"
    print(pattern % (float(x),))


@agrees(1.0, -1.0)
def test_an_operator_method_prints_on_its_path_only(x):
    class Op:
        def __neg__(self):
            print("neg")
            return 1.0

    if x > 0:
        x = -Op()
    return x


def test_a_key_is_added_to_a_global_on_the_path_taken():
    def remember(x):
        if x > 0:
            SETTINGS["seen"] = True

    SETTINGS.pop("seen", None)
    autolax.convert(remember)(np.float32(-1))
    assert "seen" not in SETTINGS
    autolax.convert(remember)(np.float32(1))
    assert SETTINGS.pop("seen")


@agrees(1.5)
def test_print_follows_numpys_options(x):
    with np.printoptions(precision=1):
        print(np.array([1.2345, 2.0], np.float32) * x)


@agrees(1.0)
def test_print_is_silent_while_there_is_no_stdout(x):
    with contextlib.redirect_stdout(None):
        print("quiet", x)


@agrees(1.0, -1.0)
def test_a_print_on_an_exit_stack_comes_last(x):
    with contextlib.ExitStack() as stack:
        stack.callback(print, "a")
        if x > 0:
            print("b")


@agrees(1.0)
def test_a_str_method_sees_its_class_as_it_was(x):
    class Length:
        unit = "m"

        def __init__(self, v):
            self.v = v

        def __str__(self):
            return f"{self.v} {self.unit}"

    print(Length(x))
    Length.unit = "km"
    print(Length(x))


@agrees(1.0, -1.0)
def test_message_that_may_be_empty(x):
    message = ""
    if x > 0:
        message += f"positive {x}"
    if message:
        print(message)


@agrees(1.0)
def test_repr_inside_a_list_or_percent(x):
    class Length:
        unit = "m"

        def __init__(self, v):
            self.v = v

        def __repr__(self):
            return f"{self.v}{self.unit}"

    print([Length(x)], "%s" % Length(x))  # noqa: UP031
    Length.unit = "km"


@agrees(3.0)
def test_a_str_method_that_reads_its_class_calls_a_generated_repr(x):
    class Labelled(Reading):
        label = "now"

        def __str__(self):
            return f"{self.label} {self.__repr__()}"

    print(Labelled(int(x)))


def test_a_function_that_prints_and_reads_no_argument_is_called_twice_under_jit(capsys):
    traces = Traces()

    @autolax.convert
    def announce(x):
        traces.append(1)
        print("here")
        return x

    assert jax.jit(lambda x: announce(x) + announce(x + 1))(jnp.float32(1)) == 3
    jax.effects_barrier()
    assert capsys.readouterr().out == "here\nhere\n" and len(traces) == 1


def test_text_that_a_callback_prints_into_a_buffer_is_captured_without_jit():
    def captured(xs):
        def body(total, x):
            print("step")
            return total + x, total

        with contextlib.redirect_stdout(io.StringIO()) as buffer:
            jax.lax.scan(body, 0.0, xs)
        return buffer.getvalue()

    assert autolax.convert(captured, jit=False)(jnp.ones(4)) == captured(jnp.ones(4))


def test_a_first_gradient_under_compile_time_evaluation_prints_once(capsys):
    @autolax.convert
    def doubled(x):
        while x < 10:
            print(x)
            x = x * 2
        return x

    edit._effect_classes.cache_clear()
    with jax.ensure_compile_time_eval():
        jax.grad(doubled)(jnp.float32(3))
    jax.effects_barrier()
    assert capsys.readouterr().out == "3.0\n6.0\n"
