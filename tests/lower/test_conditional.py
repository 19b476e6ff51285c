"""`conditional` under JAX's transformations, against Python's `if`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import grad, jit, vmap
from jax.extend.core import subjaxprs

from autolax._lower.conditional import conditional

W = np.random.default_rng(0).uniform(0.1, 0.2, (8, 8)).astype(np.float32)
XS = np.float32([[1], [-1], [0], [2], [7]]) * np.linspace(1, 2, 8, dtype=np.float32)


def eager(index, arms):
    return arms[int(index)]()


def guarded(branch, w, x):
    """Each arm gives NaN or infinity on the lanes that take another."""
    arms = [lambda: [jnp.sqrt(1 - x) @ w.T], lambda: [jnp.log(x) @ (w * w)], lambda: [jnp.sqrt(x - 5)]]
    return branch(jnp.int32(x[0] > 0) + jnp.int32(x[0] > 5), arms)[0].sum()


def staged(w, x):
    return guarded(conditional, w, x)


def python(w, x):
    return guarded(eager, w, x)


def lanes(fn):
    return vmap(fn, (None, 0))


def rows(fn):
    return lambda w, xs: jax.tree.map(lambda *each: jnp.stack(each), *(fn(w, x) for x in xs))


def total(fn):
    return lambda *args: fn(*args).sum()


def close(got, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5, equal_nan=False), got, expected
    )


def shapes(jaxpr):
    own = {var.aval.shape for eqn in jaxpr.eqns for var in eqn.outvars}
    return own.union(*map(shapes, subjaxprs(jaxpr)))


def test_small_operands_give_a_plain_cond():
    jaxpr = jax.make_jaxpr(lambda x: conditional(x > 0, [lambda: [-x], lambda: [x * x]]))(1.0)
    assert jaxpr.eqns[-1].primitive.name == "cond"


@pytest.mark.parametrize(
    "transform",
    [
        lambda each, f: each(f),
        lambda each, f: each(grad(f, (0, 1))),
        lambda each, f: each(jax.jacfwd(f, 1)),
        lambda each, f: each(jax.hessian(f, 1)),
        lambda each, f: grad(total(each(f)), (0, 1)),
        lambda each, f: grad(total(each(grad(f, 1))), (0, 1)),
        lambda each, f: grad(total(each(lambda w, x: jax.jvp(f, (w, x), (w, x))[1])), (0, 1)),
    ],
    ids=["vmap", "vmap-grad", "vmap-jacfwd", "vmap-hessian", "grad-vmap", "grad-vmap-grad", "grad-vmap-jvp"],
)
def test_each_lane_gets_its_own_answer(transform):
    close(jit(transform(lanes, jit(staged)))(W, XS), transform(rows, python)(W, XS))


def test_two_levels_of_lanes():
    grid = lambda w, xs: lanes(lanes(staged))(w, xs.reshape(2, 2, 8))
    close(jit(grad(total(grid), (0, 1)))(W, XS[:4]), grad(total(rows(python)), (0, 1))(W, XS[:4]))


def test_shared_index_with_mapped_operands():
    ws = jnp.stack([W, 2 * W])
    close(vmap(grad(staged), (0, None))(ws, XS[0]), jnp.stack([grad(python)(w, XS[0]) for w in ws]))


def test_arm_that_no_lane_takes_adds_no_nan():
    close(grad(total(lanes(staged)))(W, XS[1:3]), grad(total(rows(python)))(W, XS[1:3]))


@pytest.mark.parametrize("fn", [lanes(staged), lanes(grad(staged, 1)), grad(total(lanes(staged)))])
def test_shared_matrix_is_not_copied_for_each_lane(fn):
    assert (len(XS), *W.shape) not in shapes(jax.make_jaxpr(fn)(W, XS).jaxpr)


def test_branch_on_tangents_in_a_custom_rule_transposes():
    def linear(w, x, t):
        return conditional(x[0] > 0, [lambda: [t @ w], lambda: [2 * t]])[0]

    ruled = jax.custom_jvp(lambda w, x: linear(w, x, x))
    ruled.defjvp(lambda primals, tangents: (ruled(*primals), linear(*primals, tangents[1])))
    expected = np.where(XS[:, :1] > 0, 2, W.sum(1))
    close(grad(total(lanes(ruled)), 1)(W, XS), expected)
