"""Operator methods that the user wrote are converted like any other callee."""

import dataclasses
import functools
import math
import operator

import jax
import jax.numpy as jnp
import pytest
from oracle import TEN, agrees

import autolax


@dataclasses.dataclass
class Clamped:
    """A number that stays at or below 10."""

    value: float

    def __add__(self, other):
        total = self.value + (other.value if isinstance(other, Clamped) else other)
        return Clamped(10.0 if total > 10 else total)

    __radd__ = __add__

    def __mul__(self, factor):
        if not isinstance(factor, float):
            return NotImplemented
        print("scaling")
        return Clamped(math.sqrt(abs(self.value)) * factor)

    def __neg__(self):
        return self if self.value > 5 else Clamped(-self.value)

    def __lt__(self, other):
        return self.value < other and self.value != 0


class Account:
    def __init__(self):
        self.balance = 0.0

    def __iadd__(self, amount):
        if amount < 0:
            raise ValueError("a negative deposit")
        self.balance += amount
        return self

    def __eq__(self, other):
        return self.balance == other or self.balance > 100


@agrees(1.0, 7.0)
def test_a_method_branches(x):
    return Clamped(x) + Clamped(x), 4 + Clamped(x), x + Clamped(4.0), -Clamped(x)


@agrees(4.0, -4.0)
def test_a_method_prints_on_the_path_taken_and_sees_python_types(x):
    c = Clamped(x)
    if x > 0:
        c = c * float(x)
    return c


@agrees(1.0, raises=TypeError)
def test_an_operand_that_both_sides_decline(x):
    return Clamped(x) * None


@agrees(1.0, raises=TypeError)
def test_a_comparison_that_both_sides_decline(x):
    return Clamped(x) >= 2


@agrees(TEN)
def test_folds_use_the_method(xs):
    return sum(Clamped(x) for x in xs), functools.reduce(operator.add, [Clamped(x) for x in xs])


@agrees(1.0, -1.0, raises=ValueError)
def test_an_in_place_method_keeps_the_object(x):
    account = alias = Account()
    bank = {"a": account}
    account += x
    bank["a"] += x
    return alias.balance, alias is bank["a"]


@agrees(1.0, 12.0)
def test_plus_equals_falls_back_on_plus(x):
    c = old = Clamped(1.0)
    c += x
    return c, old


@agrees(0.0, 1.0, 3.0)
def test_a_comparison_with_a_constant_on_either_side(x):
    return Clamped(x) < 2, 2 > Clamped(x)


@agrees(1.0, 2.0, 200.0)
def test_not_equal_is_the_opposite_of_the_equal_method(x):
    account = Account()
    account += x
    return bool(account != 1.0)


@agrees(1.0, -1.0)
def test_a_subclass_on_the_right_goes_first(x):
    class Loud(Clamped):
        def __radd__(self, other):
            return 1.0 if self.value > 0 else 2.0

    return Clamped(x) + Loud(x)


@agrees(1.0, -1.0)
def test_a_list_on_the_left_goes_last(x):
    class Tail:
        def __radd__(self, items):
            return [*items, x if x > 0 else 0.0]

    return [1.0] + Tail()


@agrees(1.0, -1.0)
def test_a_format_in_a_variable_takes_a_traced_value(x):
    form = "%.1f and %r"
    print(form % (x, int(x)))


@agrees(1.0, -1.0)
def test_sets_that_differ_between_paths_are_combined(x):
    seen = {1, 2}
    if x > 0:
        seen.add(3)
    return len(seen | {3}), len(seen - {1}), len(seen ^ {3, 4})


def test_a_method_sees_a_jax_array():
    class Scale:
        def __matmul__(self, other):
            return jnp.dot(other, other) if isinstance(other, jax.Array) else 0.0

    assert autolax.convert(lambda v: Scale() @ v)(jnp.ones(3)) == 3


@pytest.mark.parametrize("text", ["n = 3 * n + 1", "n //= 2", "n % 2 == 0"])
def test_the_source_shows_operators_as_they_were_written(text):
    def step(n):
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        return n

    assert text in autolax.to_source(step)
