"""Operator methods that the user wrote are converted like any other callee."""

import collections
import dataclasses
import functools
import math
import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import TEN, agrees, plain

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

    items = [2.0]
    items += Tail()
    return [1.0] + Tail(), items


@agrees(1.0)
def test_plus_equals_on_a_list_and_an_array_is_the_arrays_sum(x):
    items = alias = [1.0, 2.0]
    items += np.ones(2) * x
    return items, alias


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


class Sign:
    def __init__(self, x):
        self.x = x

    def __index__(self, *unused):
        return 1 if self.x > 0 else 0

    __round__ = __index__

    def __float__(self):
        return 4.0 if self.x > 0 else 0.0

    def __delitem__(self, key):
        self.x = key if self.x > 0 else self.x

    def __array__(self, dtype=None, copy=None):
        return np.array([self.x, 1.0])


@agrees(1.0, -1.0)
def test_the_methods_behind_builtins_are_converted(x):
    sign = Sign(x)
    del sign[3.0]
    return round(sign), [5, 6][sign], math.sqrt(sign), np.asarray(sign).sum()


@agrees(1.0, -1.0)
def test_a_descriptor_is_converted(x):
    class Positive:
        def __get__(self, obj, cls):
            return obj.raw if obj.raw < 10 else 10.0

        def __set__(self, obj, value):
            obj.raw = value if value > 0 else 0.0

    class Dial:
        level = Positive()

    dial = Dial()
    dial.level = x
    return dial.level


@agrees(1.0, 0.0, -1.0)
def test_comparisons_that_total_ordering_derives(x):
    @functools.total_ordering
    class Rank(Sign):
        def __eq__(self, other):
            return self.x == other.x

        def __lt__(self, other):
            return self.x < other.x

    return Rank(x) > Rank(0), Rank(x) <= Rank(0), collections.deque([x]) == collections.deque([1])


@agrees(1.0)
def test_a_list_subclass_with_its_own_product(x):
    class Vector(list):
        def __mul__(self, k):
            return Vector([v * k for v in self])

    a = Vector([x, 2])
    a *= 2
    return list(a)


@agrees(1.0, -1.0)
def test_equal_objects_of_a_class_with_a_librarys_name_stay_apart(x):
    class Fraction:
        def __init__(self, n):
            self.n = n

        def __eq__(self, other):
            return True

    a, b = Fraction(1), Fraction(2)
    return (a if x > 0 else b).n


def test_numpy_arrays_meet_jax_arrays_without_jit():
    def mixed(x):
        ramp = np.arange(4.0)
        return ramp * x, x - ramp, ramp < x, np.nonzero(x[x > 0] > 2)[0].sum()

    x = jnp.array([3.0, -1.0, 1.0, 4.0])
    assert plain(autolax.convert(mixed, jit=False)(x)) == plain(mixed(x))


@agrees(3)
def test_an_exponent_that_cancels_out_gives_an_int(n):
    k = int(n)
    return isinstance(2 ** (k * 0), int), isinstance(2 ** (k - k), int), isinstance(2**-k, float)


@agrees(np.arange(4), raises=TypeError)
def test_the_error_for_none_names_the_eager_type(xs):
    return int(xs[0]) + None
