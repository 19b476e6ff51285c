"""What JAX computes from constants can be a size."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees

import autolax

FOUR = jnp.arange(4.0)
CUTS = jnp.array([1, 3])


@agrees(FOUR)
def test_a_number_of_steps(x):
    return jnp.linspace(0, 1, int(jnp.ceil(1 / 0.3))) * x


@agrees(FOUR)
def test_sizes_from_a_shape(x):
    side, size = int(jnp.sqrt(len(x))), jnp.prod(jnp.array(x.shape))
    return x.reshape(side, side), x.reshape(size, 1)


@agrees(FOUR)
def test_cuts_from_a_sum(x):
    return jnp.split(x, jnp.cumsum(jnp.array([1, 2, 1]))[:-1])


@agrees(FOUR)
def test_cuts_from_a_global(x):
    return jnp.split(x, CUTS)


@agrees(FOUR)
def test_a_constant_mask(x):
    return x[jnp.arange(4) % 2 == 0].reshape(2, 1)


@agrees(FOUR, -FOUR)
def test_levels_that_change_a_shape_and_an_effect_on_each_call(x):
    for _ in range(int(jnp.log2(len(x)))):
        x = x[::2] + x[1::2]
        if x[0] > 0:
            print(jnp.zeros(2).sum(), len(x))
    return x


def test_under_an_outer_trace():
    def square(x):
        return x.reshape(-1, int(jnp.sqrt(len(x)))).trace()

    assert jax.jit(jax.grad(autolax.convert(square)))(FOUR).tolist() == [1, 0, 0, 1]


def test_a_size_from_the_data_is_not_folded():
    with pytest.raises(autolax.ConversionError, match="static"):
        jax.jit(autolax.convert(lambda x: jnp.eye(int(jnp.ones(2).sum() + x[1]))))(FOUR)


def sized(n, x):
    return jnp.eye(n + 1), x[:n].sum(), n * 0.1, n


@pytest.mark.parametrize("options", [{}, {"static_argnames": "n"}])
def test_a_static_integer_keeps_its_type(options):
    converted = autolax.convert(sized, **options)
    for n in (jnp.int32(3), np.int32(3), jnp.int32(2), jnp.asarray(2), jnp.uint8(2)):
        for got, want in zip(converted(n, FOUR), sized(n, FOUR), strict=True):
            assert (type(got), got.dtype) == (type(want), want.dtype)
            np.testing.assert_allclose(got, want)


def test_a_static_jax_array_keeps_jaxs_rules_and_what_comes_of_it_is_static():
    def program(cuts, x):
        return x[cuts[0] : cuts[7]], "long" if cuts.sum() > 3 else None

    converted = autolax.convert(program, static_argnames="cuts")

    def outer(x):
        piece, word = converted(CUTS, x)
        assert word == "long"
        return piece

    assert jax.jit(outer)(FOUR).tolist() == program(CUTS, FOUR)[0].tolist()
