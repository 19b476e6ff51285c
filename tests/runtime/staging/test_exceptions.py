"""`raise` and `assert` on traced conditions, and the code that handles them.

PYTEST_DONT_REWRITE: the eager run of an `assert` has to give its own message.
"""

import functools
import io
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, TEN, agrees, primitives

import autolax


class OutOfRange(ValueError):
    def __init__(self, value, limit):
        super().__init__(f"{value:.1f} is over {limit}")
        self.value = value


def positive(x):
    if x <= 0:
        raise ValueError("not positive")
    return x


@agrees(1.0, -1.5, raises=AssertionError)
def test_assert_keeps_its_message(x):
    assert x > 0, f"got {x:.2f}"
    return x


@agrees(1.0, 9.0, raises=OutOfRange)
def test_an_exception_class_formats_its_own_message(x):
    if x > 5:
        raise OutOfRange(x, 5)
    return x


@agrees(1.0, 9.0)
def test_a_handler_reads_the_attributes_of_the_exception(x):
    try:
        if x > 5:
            raise OutOfRange(x * 2, 5)
    except ValueError as error:
        return error.value
    return x


@agrees(1.0, -1.0, raises=(KeyError, OSError))
def test_the_class_to_raise_is_chosen(x):
    raise (KeyError if x > 0 else OSError)("either")


@agrees(TEN, np.abs(TEN), raises=ValueError)
def test_the_first_failing_iteration_wins_and_ends_the_prints(xs):
    for i, v in enumerate(xs):
        if v < 0:
            raise ValueError(f"item {i} is {v:.1f}")
        print(i)


@agrees(TEN, raises=ValueError)
def test_stores_before_a_failure_reach_the_caller_and_no_later_ones(xs):
    for i in range(10):
        xs[i] = positive(xs[i] + 1.2) * 2
    xs[0] = 99


@agrees(TEN)
def test_a_handler_in_the_loop_lets_it_go_on(xs):
    total = bad = 0
    for v in xs:
        try:
            total += positive(v)
        except ValueError:
            bad += 1
            continue
        else:
            total += 100
        finally:
            total += 0.5
    return total, bad


@agrees(TEN, np.abs(TEN))
def test_a_handler_outside_the_loop_sees_the_state_at_the_failure(xs):
    total = 0
    try:
        for i, v in enumerate(xs):
            total += 1
            total += positive(v)
    except ValueError:
        return total, i
    return -total, i


@agrees(TEN, np.abs(TEN))
def test_a_list_holds_what_was_added_before_the_failure(xs):
    kept = []
    try:
        for v in xs[:4]:
            kept.append(positive(v))
    except ValueError:
        pass
    return len(kept), sum(kept)


@agrees(1.0, -1.0)
def test_a_name_assigned_after_the_failure_is_unbound(x):
    try:
        y = positive(x)
    except ValueError:
        pass
    try:
        return y
    except NameError:
        return 42.0


@agrees(1.0, -1.0, raises=KeyError)
def test_a_handler_raises_something_else(x):
    try:
        return positive(x)
    except ValueError as error:
        raise KeyError("wrapped") from error


@agrees(1.0, -1.0)
def test_cause_and_context_are_kept(x):
    try:
        try:
            positive(x)
        except ValueError:
            raise KeyError("second")
    except KeyError as error:
        return 1 if isinstance(error.__context__, ValueError) else 2
    return 3


@agrees(1.0, -1.0, -9.0, raises=ValueError)
def test_a_bare_raise_under_a_traced_condition(x):
    try:
        return positive(x)
    except ValueError:
        if x < -5:
            raise
    return 0.0


@agrees(1.0, -1.0, raises=ValueError)
def test_a_failure_in_else_is_not_caught_by_its_own_try(x):
    try:
        positive(x + 5)
    except ValueError:
        return 0.0
    else:
        return positive(x)


@agrees(1.0, -1.0)
def test_a_handler_does_not_catch_an_earlier_failure(x):
    n = 0
    try:
        positive(x)
        try:
            positive(x - 5)
        except ValueError:
            n += 1
    except ValueError:
        n += 10
    return n


@agrees(1.0, -1.0, raises=ValueError)
def test_a_static_error_after_a_traced_one_comes_second(x):
    positive(x)
    return int("nonsense")


@agrees(TEN, np.abs(TEN))
def test_a_failure_inside_a_comprehension_is_caught(xs):
    try:
        return sum([positive(v) for v in xs])
    except ValueError:
        return -1.0


@agrees(TEN, np.abs(TEN))
def test_a_generator_that_fails_ends_its_consumer(xs):
    def checked():
        for v in xs[:3]:
            yield positive(v)

    total = 0
    try:
        for v in checked():
            total += v
    except ValueError:
        total += 100
    return total


@agrees(1.0, -1.0)
def test_a_generator_catches_its_own_failure(x):
    def safe():
        try:
            y = positive(x)
        except ValueError:
            y = 7.0
        yield y

    return sum(safe())


@agrees(3, 0, or_refused=True)
def test_stop_iteration_on_a_traced_condition_ends_the_loop(n):
    class Countdown:
        def __init__(self):
            self.left = 5

        def __iter__(self):
            return self

        def __next__(self):
            self.left -= 1
            if self.left < 0 or self.left < n:
                raise StopIteration
            return self.left

    return sum(v for v in Countdown())


@agrees(1.0, -1.0, raises=StopIteration)
def test_stop_iteration_keeps_its_type(x):
    if x < 0:
        next(iter(()))
    return x


@agrees(1.0, -1.0)
def test_system_exit_counts_only_on_its_path(x):
    try:
        if x < 0:
            raise SystemExit(2)
    except SystemExit:
        return 0.0
    return x


@agrees(1.0, -1.0, or_refused=True)
def test_except_star_catches_a_traced_failure(x):
    y = 0.0
    try:
        y = positive(x)
    except* ValueError:
        y = 5.0
    return y


@agrees(1.0, -1.0)
def test_hasattr_catches_a_traced_attribute_error(x):
    class Lazy:
        @property
        def value(self):
            if x < 0:
                raise AttributeError("value")
            return x

    return getattr(Lazy(), "value", 3.0)


@agrees(0, 5, raises=(KeyError, IndexError))
def test_a_traced_key_or_index_that_is_missing(i):
    try:
        return {0: 1.0, 1: 2.0}[i]
    except KeyError:
        return [1.0, 2.0][i]


@agrees(1.0, -1.0)
def test_an_operator_on_none_raises_on_that_path_only(x):
    v = x if x > 0 else None
    try:
        return v + 1
    except TypeError:
        return 0.0


@agrees(4, -3, raises=ValueError)
def test_a_failure_prevents_the_endless_loop_after_it(n):
    positive(n)
    while n != 0:
        n -= 1
    return n


@agrees(3, 50)
def test_retry_until_nothing_is_raised(n):
    tries = 0
    while True:
        tries += 1
        try:
            positive(10 - n)
            break
        except ValueError:
            n //= 2
    return tries


def test_a_traced_failure_points_at_the_users_line():
    with pytest.raises(ValueError) as caught:
        autolax.convert(positive)(jnp.float32(-1))
    assert 'raise ValueError("not positive")' in str(caught.traceback[-1].statement)


def test_under_an_outer_jit_the_message_survives():
    compiled = jax.jit(autolax.convert(positive))
    assert compiled(2.0) == 2
    with pytest.raises(Exception, match="not positive"):
        compiled(-1.0).block_until_ready()


def test_a_function_that_cannot_fail_has_no_callback():
    def magnitude(x):
        return x if x > 0 else -x

    assert not any("callback" in name for name in primitives(magnitude, 1.0))


@agrees(1.0, -1.0)
def test_an_object_made_inside_try_keeps_its_state_at_the_failure(x):
    box = None
    try:
        box = {"stage": 1, "a": np.zeros(2)}
        positive(x)
        box["stage"] = 2
        box["a"][0] = 1
    except ValueError:
        pass
    return box


@agrees(1.0, -1.0)
def test_an_exception_carries_an_object_as_it_was(x):
    def work():
        state = [1.0]
        if x < 0:
            raise ValueError(state)
        state[0] = 2.0
        return state

    try:
        return work()[0]
    except ValueError as e:
        return e.args[0][0]


@agrees(1.0, -1.0, or_refused=True)
def test_an_iterator_is_not_advanced_after_a_failure(x):
    it = iter([1, 2, 3])
    try:
        positive(x)
        next(it)
    except ValueError:
        pass
    return next(it)


@agrees(1.0, -1.0, or_refused=True)
def test_a_generator_is_not_drawn_from_after_a_failure(x):
    rng = random.Random(0)
    try:
        positive(x)
        rng.random()
    except ValueError:
        pass
    return x + rng.random()


@agrees(1.0, -1.0, or_refused=True)
def test_a_local_file_is_not_written_after_a_failure(x):
    f = io.StringIO()
    try:
        positive(x)
        print("ok", file=f)
    except ValueError:
        pass
    return len(f.getvalue())


@agrees(3, raises=ValueError)
def test_a_failure_in_the_test_of_a_while(n):
    while positive(n):
        print(n)
        n = n - 1


@agrees(1.0, -1.0)
def test_an_exception_is_kept_and_raised_later(x):
    kept = None
    try:
        positive(x)
    except ValueError as e:
        kept = e
    try:
        if kept:
            raise kept
    except ValueError as e:
        return len(str(e)), e is kept
    return 0, False


@agrees(1.0, -1.0)
def test_a_decorator_catches_and_retries(x):
    def or_default(f):
        @functools.wraps(f)
        def wrapper(v):
            try:
                return f(v)
            except ValueError:
                return f(-v) + 100

        return wrapper

    return or_default(positive)(x)


@agrees(2, 0, staged_as="while")
def test_a_failure_is_the_only_way_out_of_a_loop(n):
    try:
        while True:
            n = n - 1
            positive(n + 3)
    except ValueError:
        return n


@agrees(1.0, 70.0, raises=ValueError)
def test_a_raise_is_the_only_way_out_of_a_loop(x):
    while True:
        x = x * 2
        if x > 100:
            raise ValueError(f"{x} is too big")


@agrees(DIGITS, raises=TypeError)
def test_an_in_place_operator_cannot_change_the_kind_of_dtype(a):
    a /= 2


class Diverged(ValueError):
    pass


@agrees(1.0, -1.0)
def test_a_note_is_added_to_a_traced_exception(x):
    try:
        try:
            if x > 0:
                raise Diverged(x)
        except ValueError as error:
            error.add_note("while solving")
            raise
    except ValueError as error:
        return len(error.__notes__)
    return 0


@agrees(TEN)
def test_numpy_arrays_that_do_not_broadcast_raise_numpys_error(xs):
    try:
        return xs + xs[:5]
    except ValueError as error:
        return str(error)


@agrees(1.0, -1.0)
def test_a_slot_that_is_set_on_one_path_is_missing_on_the_other(x):
    class Slotted:
        __slots__ = ("best",)

    found = Slotted()
    if x > 0:
        found.best = x
    try:
        return found.best
    except AttributeError:
        return -7.0


@pytest.mark.parametrize("change", [lambda e: setattr(e, "args", ("other",)), lambda e: e.add_note("note")])
def test_an_exception_is_not_changed_on_both_paths(change):
    def program(x):
        error = ValueError("first")
        if x > 0:
            change(error)
        raise error

    with pytest.raises(autolax.ConversionError, match="exception|ValueError"):
        autolax.convert(program)(jnp.float32(-1))


def ends_it_with_a_return(ids):
    try:
        print(int(ids[0]) * 2**40)
    finally:
        return 1  # noqa: B012


def raises_another(ids):
    try:
        print(int(ids[0]) * 2**40)
    finally:
        ids[ids[1]]


@pytest.mark.parametrize("program", [ends_it_with_a_return, raises_another])
def test_a_finally_block_does_not_hide_a_refusal(program):
    with pytest.raises(autolax.ConversionError, match="64 bits"):
        autolax.convert(program)(np.array([2**40, 5]))
