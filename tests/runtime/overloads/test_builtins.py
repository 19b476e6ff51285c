"""Python's builtins on traced values."""

import bisect
import dataclasses
import functools
import math
import numbers
import operator

import jax
import jax.numpy as jnp
import numpy as np
from oracle import DIGITS, GRID, TEN, agrees, vec

import autolax


@agrees(2.5, -3.5, 0.0)
def test_conversions_give_python_numbers(x):
    results = int(x), float(x), bool(x), complex(x), complex(1, x), round(x), x.item()
    return results, [type(each).__name__ for each in results]


@agrees(0.5, 1.5, -2.5, 1.256)
def test_round_goes_to_even(x):
    return round(x), round(float(x), 2), round(int(x * 100), -1)


@agrees((7, 2), (-7, 2), (7, -2), (7.5, 2.0))
def test_divmod_rounds_down(a, b):
    return divmod(a, b), divmod(a.item(), 3), abs(a), pow(a, 2)


@agrees((7, 128, 13), (123456, 1000, 1_000_003), (5, 0, 1), (-3, 5, 2**31 - 1), (2, 5, -7))
def test_modular_power_does_not_overflow(base, exponent, modulus):
    return pow(int(base), int(exponent), int(modulus))


@agrees(12, -5, 0)
def test_methods_of_python_numbers(n):
    n = int(n)
    return n.bit_length(), n.bit_count(), (n / 2).is_integer(), complex(n, 1).conjugate(), n.real, n.imag


@agrees(TEN, vec(1.0, np.nan, 0.0), vec(np.nan, 1.0))
def test_min_and_max_keep_the_first_of_equals(x):
    return min(x), max(x), max(x, key=abs), min(x[0], x[1], 2), max(range(len(x)), key=lambda i: x[i])


@agrees(TEN, -abs(TEN))
def test_max_of_nothing_is_its_default(x):
    return max((v for v in x if v > 0), default=-1.0)


@agrees(GRID)
def test_sum_any_and_all(rows):
    flat = rows.ravel()
    return sum(rows), sum(flat, 10), sum(v > 0 for v in flat), any(flat > 21), all(v < 5 for v in flat)


@agrees(TEN)
def test_builtins_reduce_a_selection(x):
    return sum(x[x > 0]), max(x[x < 0]), len(x[x > 4])


@agrees(np.uint8([200, 100, 0]), np.int32([2**30, 2**30, -1]), np.array([True, False, True]))
def test_the_sum_of_a_selection_wraps_round_as_its_items_do(x):
    return sum(x[x > 0]), sum(x[x > 0], 0.5)


@agrees(np.array([2**60 + 1, 2**60, 5, 2**60 + 2] * 3), 1.7e9 + np.array([0.3, 0.1, 0.2, 0.0] * 3))
def test_keys_are_compared_in_64_bits(x):
    order = sorted(range(len(x)), key=lambda n: x[n])
    return order, int(max(x) - min(x) > 0), bisect.bisect(sorted(x), x[1])


@agrees(DIGITS[:5])
def test_sorted_is_stable(x):
    pairs = sorted(enumerate(x), key=lambda pair: pair[1], reverse=True)
    return sorted(x), pairs


@agrees(GRID[:3])
def test_rows_can_be_mapped_and_transposed(rows):
    columns = list(zip(*rows.tolist()))
    return list(map(max, columns)), list(reversed(columns[0])), functools.reduce(operator.sub, rows)


@agrees(4, 7)
def test_membership(n):
    return n in (1, 4), n not in [4, 5], n in range(0, 10, 2), n in DIGITS, n in {4: "four"}


@agrees((TEN, 3))
def test_types_are_those_of_the_eager_run(x, n):
    kinds = np.ndarray, np.floating, np.integer, float, int, numbers.Real
    tested = x, x[0], n, float(x[0]), int(n), x.sum()
    return [[isinstance(each, kind) for kind in kinds] for each in tested], hasattr(int(n), "shape"), len(x)


@agrees(DIGITS, np.zeros(10, np.int32))
def test_a_set_of_traced_members(x):
    return len(set(x))


@agrees(0.2, 0.9, 1.15)
def test_rounding_to_digits_gives_the_nearest_float(x):
    return np.round(x, 2) == x, np.round(np.array([x, x]), 2) == x


@agrees(0, 3)
def test_a_traced_count_repeats_printed_text(n):
    print("#" * int(n) + "|")


@agrees(1.0, -1.0, raises=ValueError)
def test_replace_converts_the_checks_of_a_dataclass(x):
    @dataclasses.dataclass
    class Config:
        rate: float
        steps: int = 3

        def __post_init__(self):
            if self.rate <= 0:
                raise ValueError("the rate must be positive")

    return dataclasses.replace(Config(1.0, 5), rate=x)


@agrees(21, 41, 20)
def test_an_int_is_really_divided_by_a_constant(n):
    hits = np.arange(41) < n
    return (
        math.ceil(n / 7),
        float(n) / 41 == 1,
        hits.sum() / len(hits) == 1,
        hits.mean() == 1,
        np.mean(hits) == 1,
    )


@agrees(3.0)
def test_a_rounded_float_prints_no_more_decimals(x):
    print(round(float(x) / 7, 2), float(x / 4))


def test_a_quotient_of_ints_has_jaxs_dtype():
    program = lambda n: (n / 3 * jnp.ones(2, jnp.bfloat16), n / 7 == 3)
    got, want = (fn(jnp.array([1000, 21])) for fn in (autolax.convert(program), program))
    assert got[0].dtype == want[0].dtype == np.float32
    assert got[1].tolist() == [False, True]


@agrees(21)
def test_an_int_is_really_divided_by_numpys_number(n):
    return math.ceil(n / np.prod([7, 1])), np.divide(n, 7) == 3


@agrees(TEN)
def test_a_comparison_function_is_a_key(x):
    key = functools.cmp_to_key(lambda a, b: -1 if abs(a) > abs(b) else int(abs(a) < abs(b)))
    return sorted(x[:4], key=key), min(x, key=key)


def test_single_dispatch_knows_a_jax_array():
    doubled = functools.singledispatch(lambda x: x)
    doubled.register(jax.Array, lambda x: 2 * x)

    class Scaler:
        @functools.singledispatchmethod
        def scaled(self, x):
            return x

        scaled.register(jax.Array, lambda self, x: 3 * x)

    assert autolax.convert(lambda x: Scaler().scaled(doubled(x)))(jnp.float32(1)) == 6
