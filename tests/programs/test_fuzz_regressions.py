"""Programs that the fuzzer found a fault with, shrunk. Each is named for what must hold."""

import itertools

import numpy as np
import pytest
from oracle import DIGITS, agrees

from autolax.testing import assert_equivalent

pytestmark = pytest.mark.filterwarnings("error::autolax.testing.NotCompared")


def check(fn):
    for n in (0, 3):
        assert_equivalent(fn, np.int32(n), np.float32(0.5), check_jit=True, check_vmap=True, check_grad=True)


class Counter:
    count = 0

    def bump(self):
        self.count += 1


def test_a_class_attribute_shows_through_until_the_instance_has_its_own():
    @check
    def in_a_branch(n, x):
        counter = Counter()
        if n > 0:
            counter.bump()
        return counter.count

    @check
    def in_a_loop(n, x):
        counter = Counter()
        for _ in range(12):
            counter.bump()
        return counter.count


def test_a_sure_jump_ends_a_traced_range_after_one_iteration():
    @check
    def by_break(n, x):
        a = 7
        for a in range(n):
            print("iteration")
            break
        return a

    @check
    def by_return(n, x):
        row = [0, 1, 2]
        for _ in range(n):
            row.reverse()
            return row
        return row


def test_a_sure_raise_may_format_a_traced_value():
    @check
    def program(n, x):
        raise ValueError(f"bad {n}")


def test_a_while_is_staged_once_its_exit_has_become_traced():
    @check
    def program(n, x):
        a, b, c = n + 1, n, 2
        for i in range(n):
            k = 0
            while True:
                if (k := k + 1) > c % 4:
                    break
                for _ in range(10):
                    a, b, c = b, c, i % 7
        return b, c


def test_a_loop_that_prints_in_a_branch_can_be_differentiated():
    @check
    def program(n, x):
        for _ in range(n):
            if n > 1:
                print("doubling")
                x = x * 2
        return x


@agrees((2, 1.0), (2, -1.0), (0, -1.0))
def test_a_handler_changes_a_number_and_goes_on_to_a_continue(n, x):
    c = 2
    for i in range(2):
        try:
            if x > 0:
                raise KeyError
            if n < i:
                break
            continue
        except KeyError:
            c += n
        continue
    return c


@agrees((2, 1.0), (2, -1.0), (0, -1.0))
def test_an_arm_changes_a_number_and_goes_on_to_the_jump_that_another_arm_took(n, x):
    c = 2
    for i in range(2):
        if x > 0:
            c += n
        else:
            if n < i:
                break
            continue
        continue
    return c


@agrees(np.int64(2**31))
def test_astype_wraps_a_numpy_scalar(n):
    return n.astype(np.int32), np.array(n, np.int32)


@agrees((0, 0), (0, 2), (2, 0), (2, 4))
def test_exceptions_of_one_class_with_and_without_a_context_can_be_joined(n, m):
    last = AssertionError("none")
    try:
        try:
            assert n > 1, "first"
        except AssertionError:
            assert m > 1, "while handling"
        assert m > 3, "alone"
    except AssertionError as error:
        last = error
    return last.__context__ is None


@agrees(DIGITS, -DIGITS)
def test_a_dict_that_gets_static_keys_on_many_paths(xs):
    table = {}
    for key in range(8):
        if xs[key] > 2:
            table[key] = table.get(key - 1, 0) + 1
    return table


@agrees(DIGITS)
def test_a_look_up_ends_in_a_table_that_has_overflowed(xs):
    seen = {}
    for i in range(40 * xs[4]):
        seen[i * xs[0]] = i
        if -i - 1 in seen:
            return -1
    return len(seen)


@agrees(4)
def test_a_generator_that_has_been_started_skips_items_by_their_index(n):
    def items():
        for i in range(9):
            if i % 3 != 1:
                yield n + i

    rest = items()
    return next(rest), sum(rest)


@agrees(4)
def test_an_endless_loop_that_the_outer_index_ends(n):
    for k in range(20):
        j = k
        while True:
            j += 1
            if j % 7 == 0:
                break
        n += j
    return n


@agrees(4)
def test_an_endless_for_is_staged_after_a_visit_on_which_python_ended_it(n):
    limit = total = 0
    for _ in range(10):
        for i in itertools.count():
            if i >= limit:
                break
            total += i
        limit = n % 7
    return total


@agrees(DIGITS, -DIGITS, raises=ValueError)
def test_an_arm_takes_the_maximum_of_an_empty_slice(xs):
    return xs[-3:0].max() if xs[0] > 0 else xs[1]
