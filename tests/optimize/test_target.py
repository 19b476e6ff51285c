"""What is tuned for a CPU stays out of a program that is lowered for another platform."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autolax

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="the host must be a CPU")

XS = np.random.default_rng(0).standard_normal((3000, 4)).astype(np.float32)


def moving_sum(xs):
    recent, total = np.zeros(99, np.float32), 0.0
    for i in range(len(xs)):
        total += xs[i, 0] - recent[i % 99]
        recent[i % 99] = xs[i, 0]
    return total


def best_row(xs):
    best, at = -np.inf, 0
    for i in range(len(xs)):
        if xs[i, 0] > best:
            best, at = xs[i, 0], i
    return at


def best_columns(xs):
    return jnp.stack([row.argmax() for row in xs])


def row_sums(xs):
    return jnp.stack([row.sum() for row in xs])


def exported(program, *platforms):
    return jax.export.export(jax.jit(autolax.convert(program)), platforms=platforms)(XS)


@pytest.mark.parametrize(
    ("program", "mark"),
    [
        (moving_sum, "stablehlo.or"),  # The test of the `cond` that serves as a fusion barrier.
        (best_row, "optimization_barrier"),
        (best_columns, "optimization_barrier"),
        (row_sums, "stablehlo.negate"),  # A sum disguised from XLA's library.
    ],
)
def test_an_export_has_the_barriers_of_its_own_platform(program, mark):
    assert mark in exported(program, "cpu").mlir_module()
    assert mark not in exported(program, "cuda").mlir_module()
    np.testing.assert_allclose(exported(program, "cuda", "cpu").call(XS), program(XS), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("platform", "has_branch"), [("cpu", True), ("gpu", False)])
def test_the_choice_of_a_select_follows_the_device_of_an_abstract_mesh(platform, has_branch):
    def squash(x):
        return jnp.tanh(x) if x[0] > 0 else x

    device = jax.sharding.AbstractDevice(device_kind=platform, num_cores=None, platform=platform)
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((1,), ("d",), abstract_device=device)):
        jaxpr = jax.make_jaxpr(autolax.convert(squash))(XS[0])
    assert ("cond[" in str(jaxpr)) == has_branch
