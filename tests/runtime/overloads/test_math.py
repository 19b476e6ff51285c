"""`math`, `round` and `pow` on traced numbers: Python's answers in 64 bits, and Python's errors."""

import cmath
import itertools
import math
import statistics

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import primitives

import autolax

EDGES = [
    0.0,
    -0.0,
    0.5,
    1.0,
    -1.0,
    2.0,
    -2.5,
    -3.0,
    200.0,
    800.0,
    -800.0,
    1e308,
    math.inf,
    -math.inf,
    math.nan,
]
INTS = [0, 1, -1, 5, 20, 21, 33, 66, 67, 10**6, 2**40 + 1, 2**63 - 1, -(2**63)]


def outcome(function, *args):
    try:
        return function(*args)
    except (ArithmeticError, ValueError) as error:
        return type(error), str(error)


def compare(program, cases, rel=0.0):
    """The results and their types, or the errors and their messages. An int of over 64 bits is to be refused."""
    converted = autolax.convert(program)
    for case in cases:
        args = [np.asarray(x)[()] for x in case]
        want = outcome(program, *args)
        if type(want) is int and not -(2**63) <= want < 2**63:
            with pytest.raises(autolax.ConversionError, match="64 bits"):
                converted(*args)
            continue
        got = outcome(converted, *args)
        assert type(got) is type(want), (case, got, want)
        is_close = (
            rel and type(want) in (float, complex) and cmath.isclose(got, want, rel_tol=rel, abs_tol=1e-300)
        )
        assert is_close or repr(got) == repr(want), case


@pytest.mark.parametrize(
    "name",
    """sqrt log log2 log10 log1p exp exp2 expm1 sin cos tan asin acos sinh cosh acosh atanh gamma lgamma floor ceil
    trunc""".split(),
)
def test_a_function_of_a_float_raises_where_python_does(name):
    function = getattr(math, name)
    compare(lambda x: function(float(x)), zip(EDGES), rel=1e-12)


@pytest.mark.parametrize("name", "pow fmod log".split())
def test_a_function_of_two_floats_raises_where_python_does(name):
    function = getattr(math, name)
    compare(lambda x, y: function(x, y), itertools.product(EDGES, EDGES), rel=1e-12)


def test_the_remainder_is_exact():
    compare(
        lambda x, y: math.remainder(x, y), itertools.product([*EDGES, 7.5, 1e17], [*EDGES, 0.1]), rel=1e-12
    )


def test_ldexp_overflows():
    compare(
        lambda x, n: math.ldexp(x, int(n)),
        itertools.product([1.5, 0.0, math.inf], [3, 1024, 2**40, -(2**40)]),
    )


@pytest.mark.parametrize("name", "log exp atanh atan".split())
def test_a_complex_function_raises_where_python_does(name):
    function = getattr(cmath, name)
    compare(lambda z: function(z), zip([0j, 1 + 0j, 1j, 800 + 1j, 0.5 - 2j]), rel=1e-12)


def test_logarithms_and_powers_of_whole_numbers_are_exact():
    compare(lambda n: (math.log10(10.0**n), math.log(2**n, 2), math.exp2(n), np.exp2(n)), zip(range(1, 23)))


def test_gamma_of_a_whole_number_is_a_factorial():
    compare(lambda x: math.gamma(x), zip(range(1, 23)))


def test_isclose_has_pythons_tolerance():
    cases = [(1.0, 1 + 1e-10, 1e-9), (1.0, 1 + 1e-8, 1e-9), (math.inf, math.inf, 0.0), (1.0, 1.0, -1.0)]
    compare(lambda a, b, tolerance: math.isclose(a, b, rel_tol=tolerance), cases)


def test_fsum_is_correctly_rounded():
    rng = np.random.default_rng(0)
    spread = rng.standard_normal((50, 6)) * 10.0 ** rng.integers(-20, 20, (50, 6))
    cancelling = [rng.permutation([*row[:4], -row[0], -row[1]]) for row in spread]
    special = [[0.1] * 6, [1e308] * 6, [math.inf, -math.inf, 0, 0, 0, 0], [math.inf, 0, 0, 0, 0, 1]]
    compare(lambda xs: math.fsum(xs), zip([*spread, *cancelling, *special]))
    compare(lambda x: math.fsum([1e100, x, -1e100, 0.1 * x]), [(1.0,)])


@pytest.mark.parametrize("digits", [None, 0, 1, 2, 5, 12, -1, -3])
def test_round_goes_by_the_exact_value_of_a_float(digits):
    rng = np.random.default_rng(0)
    ties = (rng.integers(-(10**4), 10**4, 200) + 0.5) / 10.0 ** (digits or 0)
    spread = rng.standard_normal(200) * 10.0 ** rng.integers(-8, 18, 200)
    compare(lambda x: round(float(x), digits), zip([*EDGES, 2.675, 0.125, *ties, *spread]))


def test_round_of_numpys_numbers_is_numpys():
    compare(lambda x: round(x, 2), zip([2.675, 0.285, 1e15 + 0.125]))
    compare(lambda n: round(int(n), -1), zip([25, 35, -15, 2**60 + 1, 2**63 - 1]))


@pytest.mark.parametrize("name", ["isqrt", "factorial"])
def test_a_function_of_an_int_has_64_bits(name):
    function = getattr(math, name)
    squares = [n**2 + step for n in (3037000499, 94906267) for step in (-1, 0)]
    compare(lambda n: function(n), zip(INTS + squares if name == "isqrt" else INTS[:9]))


@pytest.mark.parametrize("name", "comb perm gcd lcm".split())
def test_a_function_of_two_ints_has_64_bits(name):
    function = getattr(math, name)
    compare(
        lambda n, k: function(n, k), itertools.product(INTS, INTS if name in ("gcd", "lcm") else INTS[:9])
    )


def test_an_overflow_on_the_way_is_not_lost():
    compare(lambda a, b, c: math.lcm(a, b, c), [(2**62, 3, 5), (2**62, 3, 2**40), (2**62, 3, 0), (4, 6, -10)])


def test_a_modular_power_has_64_bits():
    moduli = [0, 1, 12, -7, 1_000_000_007, 3037000499, 3037000501, 2**61 - 1, 2**63 - 1]
    cases = itertools.product([0, 3, -2, 2**62 + 9], [0, 5, 2**61 - 2], moduli)
    compare(lambda a, n, m: pow(int(a), int(n), int(m)), cases)
    compare(lambda n: pow(10**30, int(n), 97), [(5,)])
    with pytest.raises(autolax.ConversionError, match="modular inverse"):
        autolax.convert(lambda n: pow(int(n), -1, 97))(np.int64(3))


def test_python_ints_come_out_of_arrays_whole():
    compare(lambda a: a[:1].item(), zip(np.uint64([[2**63 - 1, 0], [2**63, 0]])))
    compare(lambda a: a.tolist()[0], zip(np.uint64([[2**63 - 1, 0], [2**63, 0]])))
    compare(lambda n: (int(n).bit_length(), int(n).bit_count()), zip(INTS))
    compare(lambda n: (int(n) % 8).bit_length(), zip(INTS))


def test_statistics_give_pythons_floats():
    def program(xs):
        items = xs.tolist()
        return statistics.fmean(items), statistics.median(items), statistics.median(items[1:])

    compare(program, [([2**40 + 1, 3, 2**41, 8],), ([1e9 + 0.1, 0.1, 0.2, -1e9],)])
    compare(lambda xs: statistics.stdev(xs.tolist()), [(1e9 + np.arange(40) / 8,)], rel=1e-12)
    compare(lambda xs: statistics.variance(xs), [([1.0],)])


def test_the_mean_of_ints_is_an_int_if_it_is_whole():
    cases = [([2**60 + 1, 2**60 + 3],), ([1, 3],), ([1, 2],), ([1.0, 3.0],)]
    compare(lambda xs: statistics.mean(xs.tolist()), cases)
    compare(lambda xs: statistics.mean(xs.tolist() * 20), cases[1:])
    compare(lambda xs: statistics.mean(x.item() for x in xs), cases)


def test_a_jax_number_is_widened_as_by_float():
    program = lambda x: (math.exp(x), math.floor(x * 1e12), round(x), round(x, 1))
    got, want = (fn(jnp.float32(100.25)) for fn in (autolax.convert(program), program))
    assert got[0] == pytest.approx(want[0], rel=1e-14)
    assert repr(got[1:]) == repr(want[1:])


def test_what_cannot_fail_is_not_checked():
    def program(x, n):
        k = 0
        while x < 100:
            k += 1
            x += 1 / math.sqrt(k) + math.log(k + 1) + math.sin(n) + math.exp(-k) + math.tanh(x)
            x += (
                math.floor(math.sqrt(k))
                + math.isqrt(k)
                + math.factorial(k % 5)
                + math.gcd(k, n)
                + pow(k, 3, 7)
            )
        return x

    assert "autolax_callback" not in primitives(program, (jnp.float32(0), jnp.int32(3)))
    assert "autolax_callback" in primitives(lambda x: math.sqrt(x), jnp.float32(1))


def test_an_error_is_raised_in_a_loop_under_jit():
    @jax.jit
    @autolax.convert
    def roots(xs):
        return sum(math.sqrt(x) for x in xs)

    assert roots(jnp.full(20, 4.0)) == 40
    with pytest.raises(Exception, match=outcome(math.sqrt, -1.0)[1]):
        jax.block_until_ready(roots(jnp.arange(18.0, -2, -1)))
        jax.effects_barrier()


def test_a_long_static_loop_computes_floats_on_the_device():
    def program(x):
        for k in range(2_000_000):
            x += math.sin(k) * np.cos(k) + math.floor(k / 1e6)
        return x

    k = np.arange(2_000_000)
    assert autolax.convert(program)(np.float64(0)) == pytest.approx(np.sin(k) @ np.cos(k) + 1e6, rel=1e-11)
