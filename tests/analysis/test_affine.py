"""Affine expressions cancel their symbols, and refuse what is not affine."""

import operator

from autolax._analysis import affine
from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval

I, J, FIVE = Affine({"i": 1}), Affine({"j": 1}), Affine({}, 5)


def test_a_difference_is_constant_only_if_every_symbol_cancels():
    assert ((I * 2 + J) - (J + I + I - FIVE)).as_constant == 5
    assert (I - J).as_constant is None
    assert (I * 0).as_constant == 0


def test_equal_expressions_are_one_key():
    assert len({I + J + FIVE, FIVE + J + I, I + J}) == 2


def test_only_a_product_with_a_constant_is_affine():
    assert affine.apply(operator.mul, FIVE, I + FIVE) == affine.apply(operator.mul, I + FIVE, FIVE)
    assert affine.apply(operator.mul, FIVE, I + FIVE) == Affine({"i": 5}, 25)
    assert affine.apply(operator.mul, I, J) is None
    assert affine.apply(operator.floordiv, I, FIVE) is None


def test_a_long_sum_is_given_up():
    assert affine.apply(operator.add, Affine(dict.fromkeys(range(7), 1)), I) is None


def test_bounds_take_the_sign_of_each_coefficient_into_account():
    assert (I * 2 - J + FIVE).bounds({"i": Interval(0, 3), "j": Interval(-1, 4)}) == (1, 12)
