"""`with` blocks and `finally` clauses run on the way out of a traced failure, and see the state at it.

PYTEST_DONT_REWRITE: the eager run of an `assert` has to give its own message.
"""

import contextlib
import sys

import jax.numpy as jnp
import numpy as np
from oracle import TEN, agrees


class Recorder:
    def __init__(self, swallow):
        self.swallow, self.code = swallow, 0

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        self.code = 1 if kind is None else 2
        return self.swallow


def positive(x):
    if x <= 0:
        raise ValueError("not positive")
    return x


@contextlib.contextmanager
def counted(counts):
    counts[0] += 1
    yield
    counts[1] += 1


@contextlib.contextmanager
def announced():
    print("in")
    yield
    print("out")


@agrees(1.0, -1.0, raises=ValueError)
def test_finally_prints_on_the_way_out(x):
    try:
        positive(x)
        print("passed")
    finally:
        print("cleanup")
    print("after")


@agrees(1.0, -1.0, -9.0, raises=(ValueError, KeyError))
def test_a_failure_in_finally_replaces_the_first(x):
    try:
        positive(x)
    finally:
        if x < -5:
            raise KeyError("second")
    return x


@agrees((1.0, True), (-1.0, True), (-1.0, False), raises=ValueError)
def test_exit_sees_the_failure_and_may_swallow_it(x, swallow):
    y = 0.0
    with Recorder(swallow) as recorder:
        y = positive(x)
    return y, recorder.code


@agrees(1.0, -1.0)
def test_suppress_skips_the_rest_of_its_block(x):
    y = 1.0
    with contextlib.suppress(ValueError):
        y = 2.0
        positive(x)
        y = 3.0
    return y


@agrees(1.0, -1.0)
def test_a_failure_skips_the_end_of_a_generator_manager(x):
    counts = [0, 0]
    try:
        with counted(counts):
            positive(x)
    except ValueError:
        pass
    return counts


@agrees(1.0, -1.0, raises=ValueError)
def test_a_failure_skips_the_prints_of_a_generator_manager(x):
    with announced():
        positive(x)


@agrees(1.0, -1.0, or_refused=True)
def test_exit_stack_shows_the_failure_to_its_managers(x):
    y = 1.0
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(ValueError))
        y = positive(x) + 1
    return y


@agrees(1.0, -1.0)
def test_an_inner_finally_sees_the_state_at_the_failure(x):
    seen = [0]

    def work():
        stage = 1
        try:
            positive(x)
            stage = 2
        finally:
            seen[0] = stage
        seen[0] += 10

    try:
        work()
    except ValueError:
        seen[0] += 100
    return seen


@agrees(1.0, -1.0, or_refused=True)
def test_a_generator_manager_with_finally_runs_it_once(x):
    @contextlib.contextmanager
    def managed(c):
        try:
            yield
            c[0] += 1
        finally:
            c[1] += 1
        c[2] += 1

    c = [0, 0, 0]
    try:
        with managed(c):
            positive(x)
    except ValueError:
        pass
    return c


@agrees(1.0, -1.0)
def test_exc_info_in_finally(x):
    try:
        try:
            if x > 0:
                raise ValueError
        finally:
            print(sys.exc_info()[0])
    except ValueError:
        pass


class Timer:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        print("done")
        return False


@agrees(TEN, abs(TEN), raises=AssertionError)
def test_a_list_is_filled_inside_blocks_that_let_a_failure_through(xs):
    found = []
    with np.errstate(all="ignore"), Timer():
        try:
            for x in xs:
                assert x > 0
                found.append(x)
        finally:
            print("left")
    return jnp.stack(found)


@agrees(TEN, abs(TEN), raises=AssertionError)
def test_finally_sees_what_a_long_loop_had_stored_when_it_failed(xs):
    try:
        sums = {"total": 0.0}
        for x in xs:
            assert x > 0
            sums["total"] += x
    finally:
        print(float(sums["total"]))
