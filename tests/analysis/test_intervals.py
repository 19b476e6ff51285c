"""Each transfer function is checked against Python's operator, on every small interval."""

import itertools
import operator

import jax.numpy as jnp
import numpy as np
import pytest

from autolax._analysis import intervals
from autolax._analysis.intervals import BOOL, Interval

SMALL = [Interval(*ends) for ends in itertools.combinations_with_replacement(range(-4, 6), 2)]
UNARY = [operator.neg, operator.pos, operator.abs, operator.not_, int, bool, intervals.sign]
EXACT = [getattr(operator, name) for name in "add sub mul floordiv lt le gt ge eq ne".split()]
EXACT += [min, max, intervals.truncated_div]
LOOSE = [operator.mod, operator.and_, operator.or_, operator.xor, intervals.truncated_rem]


def results(op, *args):
    return intervals.hull(op(*xs) for xs in itertools.product(*(range(x.low, x.high + 1) for x in args)))


@pytest.mark.parametrize("op", UNARY + EXACT + LOOSE, ids=lambda op: op.__name__)
def test_an_interval_holds_every_result(op):
    cases = itertools.product(SMALL, repeat=1 if op in UNARY else 2)
    answered = {args: found for args in cases if (found := intervals.apply(op, *args))}
    assert len(answered) >= len(SMALL)
    for args, found in answered.items():
        assert results(op, *args).within(found) if op in LOOSE else results(op, *args) == found, args


def test_a_select_has_only_the_cases_that_can_be_chosen():
    cases = Interval(1, 2), Interval(7, 9)
    assert intervals.apply(intervals.select, BOOL, *cases) == (1, 9)
    assert intervals.apply(intervals.select, Interval(1, 1), *cases) == (7, 9)
    assert intervals.apply(intervals.select, Interval(0, 2), *cases) is None


@pytest.mark.parametrize("op", [operator.floordiv, operator.mod, operator.pow])
def test_no_interval_is_given_where_the_operator_may_raise(op):
    assert intervals.apply(op, Interval(0, 5), Interval(-1, 3)) is None


def test_a_result_is_not_wrapped_to_any_width():
    word = intervals.of_dtype(np.int64)
    assert intervals.apply(operator.add, word, BOOL) == (-(2**63), 2**63)
    assert intervals.of_dtype(bool) == BOOL and intervals.of_dtype(np.uint8) == (0, 255)
    assert intervals.of_dtype(jnp.int4) == (-8, 7)
