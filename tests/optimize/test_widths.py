"""Loops in which 32-bit indices and arrays meet Python's and NumPy's 64-bit numbers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check

import autolax
from autolax._lower.counted_loop import scan

XS = np.random.default_rng(0).random(3000)


def staged(program, *args):
    return str(jax.make_jaxpr(autolax.convert(program))(*args))


def test_a_count_is_a_reduction():
    def hits(xs):
        count = 2**40
        for x in xs:
            if x > 0.5:
                count += 1
        return count % 2**20

    check(hits, XS, jnp.asarray(XS))
    assert "scan[" not in staged(hits, XS)


def test_a_loop_on_jax_arrays_alone_has_no_64_bits():
    def smoothed(xs, n):
        level, out = xs[0], jnp.zeros(len(xs))
        for i in range(n):
            if xs[i] > level:
                level = (level + xs[i]) / 2
            out = out.at[i].set(level)
        return out

    assert "64" not in staged(smoothed, jnp.ones(30), jnp.int32(3))


@pytest.mark.parametrize("factor", [2, 2**29])
def test_a_widened_index_is_strided_unless_it_has_wrapped(factor):
    def run(optimize, xs, k):
        def body(i, carry):
            return [], [jax.lax.dynamic_slice(xs, [(i * factor + k).astype(jnp.int64) - k], [1])]

        return scan(body, 40, [], unroll=None, optimize=optimize, known={id(k): (0, 9)})[1]

    with jax.enable_x64(True):
        fast, plain = (jax.jit(run, static_argnums=0).trace(on, XS, np.int32(3)) for on in (True, False))
        np.testing.assert_array_equal(*(each.lower().compile()(XS, np.int32(3)) for each in (fast, plain)))
    assert ("gather" in str(fast.jaxpr)) == (factor > 2)


@jax.custom_jvp
def steep(x):
    return x


steep.defjvp(lambda xs, ts: (xs[0], ts[0] * (jnp.ones(()) + np.ones(()))))


@pytest.mark.parametrize("outer", [jax.grad, jax.jacfwd, jax.hessian])
def test_a_weak_float32_and_a_users_rule_beside_a_python_counter(outer):
    def grown(x):
        y, top, steps = jnp.asarray(1.0), jnp.asarray(0.0), 0
        while y < 20:
            y, steps = steep(y) * x + jnp.sqrt(y), steps + 1
            for k in range(20):
                top = jnp.maximum(top, y * k)
        return y + top / steps

    got, expected = jax.jit(outer(autolax.convert(grown)))(1.5), outer(grown)(1.5)
    assert got.dtype == jnp.float32
    np.testing.assert_allclose(got, expected, rtol=1e-5)


def test_a_product_with_a_constant_overflows_exactly_where_it_passes_64_bits():
    tripled = autolax.convert(lambda m: 3 * int(m) + 1)
    for most in (2**63 // 3, -(2**63 // 3)):
        assert tripled(np.int64(most)) == 3 * most + 1
        with pytest.raises(autolax.ConversionError, match="64 bits"):
            tripled(np.int64(most + np.sign(most)))
