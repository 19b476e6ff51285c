"""A branch becomes a select only where that is cheap, and nothing of the other arm shows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from autolax._lower.branch import switch

X = jnp.float32(-4.0)
TABLE = jnp.arange(5000.0)


def when(test, then, otherwise, optimize=True):
    return switch(test, [lambda: [otherwise()], lambda: [then()]], optimize=optimize)


def became(then, otherwise=lambda x: x, optimize=True):
    labels = []
    jax.eval_shape(
        lambda x: labels.append(when(x > 0, lambda: then(x), lambda: otherwise(x), optimize)[1]), X
    )
    return labels[0]


def test_cheap_arms_are_selected_unless_the_optimiser_is_off():
    assert became(lambda x: 2 * x + 1, lambda x: x - 1) == "select"
    assert became(lambda x: 2 * x + 1, lambda x: x - 1, optimize=False) == "cond"


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a branch is cheap only on a CPU")
def test_arithmetic_on_floats_in_one_arm_only_is_skipped():
    assert became(lambda x: 2 * x + 1) == "cond"


@pytest.mark.parametrize(
    "arm",
    [
        lambda x: (TABLE[:, None] * TABLE * x).sum(),
        lambda x: lax.while_loop(lambda x: x > 1, lambda x: x / 2, x),
        lambda x: (jax.debug.print("taken"), x)[1],
        lambda x: jax.pure_callback(np.negative, x, x),
    ],
    ids=["heavy", "while", "effect", "callback"],
)
def test_an_arm_that_is_costly_or_can_be_noticed_runs_only_when_taken(arm):
    assert became(arm, lambda x: x - 1) == "cond"


def test_a_selected_arm_keeps_its_nan_out_of_the_gradient_of_a_shared_operand():
    def f(scale, x):
        (y,), label = when(x > 0, lambda: jnp.sqrt(x * scale) / x, lambda: x * scale + 1)
        assert label == "select"
        return y

    grad = jax.grad(lambda scale: jax.vmap(f, (None, 0))(scale, jnp.array([-4.0, 0.0, 4.0])).sum())
    assert jax.jit(grad)(jnp.float32(1)) == -4 + 0.25


def test_debug_nans_does_not_see_the_arm_not_taken():
    with jax.debug_nans():
        assert when(X > 0, lambda: jnp.sqrt(X), lambda: X)[0] == [X]


def test_three_arms_are_selected_by_number():
    def f(k):
        return switch(k, [lambda: [k + 5], lambda: [k * 7], lambda: [-k]], optimize=True)[0][0]

    assert jax.vmap(f)(jnp.arange(3)).tolist() == [5, 7, -2]


def test_weak_types_survive():
    for then in (lambda: jnp.asarray(1.0), lambda: jnp.exp(jnp.exp(1.0))):
        (y,), _ = when(X > 0, then, lambda: jnp.asarray(2.0))
        assert y.weak_type


@pytest.mark.parametrize("work", [jnp.negative, jnp.tanh])
def test_arms_that_store_merge_the_element_and_not_the_array(work):
    def f(a, i):
        return when(a[i] > 0, lambda: a.at[i].set(work(a[i])), lambda: a.at[i].set(7))[0][0]

    makers = [eqn for eqn in jax.make_jaxpr(f)(TABLE, 0).eqns if eqn.outvars[0].aval.shape == TABLE.shape]
    assert [eqn.primitive.name for eqn in makers] == ["dynamic_update_slice"]
    for i, value in [(0, 7), (2, work(2.0)), (-1, work(4999.0)), (5000, 0)]:
        np.testing.assert_array_equal(jax.jit(f)(TABLE, i), TABLE.at[i].set(value))


@pytest.mark.parametrize("k", range(3))
def test_arms_may_store_at_different_places_or_not_at_all(k):
    def put(a, i, x):
        return lax.dynamic_update_index_in_dim(a, x, i, 0)

    arms = [lambda: [TABLE], lambda: [put(TABLE, 1, X)], lambda: [put(put(TABLE, 1, -X), 2, 3 * X)]]
    np.testing.assert_array_equal(switch(jnp.int32(k), arms, optimize=True)[0], arms[k]())
