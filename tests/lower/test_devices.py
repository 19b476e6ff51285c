"""Types, loops and branches on four devices, against the same program run one shard at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import P, grad, jit, lax, typeof
from jax.sharding import AxisType

from autolax._lower import types
from autolax._lower.conditional import conditional
from autolax._lower.while_loop import while_loop
from autolax._lower.wide_call import wide_call

pytestmark = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")

W = np.random.default_rng(0).uniform(0.1, 0.2, (8, 8)).astype(np.float32)
XS = np.float32([[1], [-1], [3], [40]]) * np.linspace(1, 2, 8, dtype=np.float32)


def mesh(kind=AxisType.Auto, **sizes):
    return jax.set_mesh(jax.make_mesh(tuple(sizes.values()), tuple(sizes), axis_types=(kind,) * len(sizes)))


def common(values, chosen_by):
    return types.join([typeof(x) for x in values], values[0].dtype, False, [chosen_by])


class Staged:
    @staticmethod
    def branch(test, then, otherwise):
        to = common(jit(lambda: [then(), otherwise()])(), test)
        return conditional(test, [lambda: [types.cast(otherwise(), to)], lambda: [types.cast(then(), to)]])[0]

    @staticmethod
    def loop(test, body, x):
        def iteration(go, carry):
            x = types.cast(body(*carry), to)
            return test(x), [x]

        to = common([x, jit(body)(x)], test(x))
        return while_loop(iteration, test(types.cast(x, to)), [types.cast(x, to)])[0]


class Eager:
    @staticmethod
    def branch(test, then, otherwise):
        return then() if test else otherwise()

    @staticmethod
    def loop(test, body, x):
        while test(x):
            x = body(x)
        return x


def branching(use, w, x):
    return use.branch(x[0] > 0, lambda: jnp.sqrt(x) @ w, lambda: jnp.sin(w[0]))


def looping(use, w, x):
    return use.loop(lambda y: y.sum() < 60, lambda y: y + 4 + jax.nn.relu(jnp.sin(y @ w) * w[0]), x)


def nesting(use, w, x):
    def body(y):
        fixed = use.loop(lambda z: z[0] < 1, lambda z: z + w[1] + 0.3, w[0])
        return y + 3 + branching(use, w, y) * fixed

    return use.loop(lambda y: y.sum() < 60, body, x)


def by_rows(program):
    return lambda w, xs: jnp.stack([program(Eager, w, x) for x in xs])


def gradients(fn):
    return jax.value_and_grad(lambda w, xs: jnp.sin(fn(w, xs)).sum(), (0, 1))


def close(got, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4, equal_nan=False), got, expected
    )


@pytest.mark.parametrize("program", [branching, looping, nesting])
def test_each_device_takes_its_own_path(program):
    expected = gradients(by_rows(program))(W, XS)
    with mesh(i=4):
        fn = jax.shard_map(
            lambda w, x: program(Staged, w, x[0])[None], in_specs=(P(), P("i")), out_specs=P("i")
        )
        close(jit(gradients(fn))(W, XS), expected)


@pytest.mark.parametrize("program", [branching, looping])
def test_lanes_within_devices(program):
    expected = gradients(by_rows(program))(W, XS)
    with mesh(i=2, j=2):
        lanes = jax.vmap(lambda w, x: program(Staged, w, x), (None, 0))
        close(jit(gradients(jax.shard_map(lanes, in_specs=(P(), P("i")), out_specs=P("i"))))(W, XS), expected)


def test_second_derivative_when_paths_differ():
    second = lambda fn: grad(lambda w: (gradients(fn)(w, XS)[1][0] ** 2).sum())
    expected = second(by_rows(looping))(W)
    with mesh(i=4):
        fn = jax.shard_map(
            lambda w, x: looping(Staged, w, x[0])[None], in_specs=(P(), P("i")), out_specs=P("i")
        )
        close(jit(second(fn))(W), expected)


def test_path_differs_along_one_axis_and_a_sum_runs_along_another():
    def program(use, total, w, x):
        return use.loop(lambda y: total(y) < 60, lambda y: y + 3 + jnp.sin(total(y) * w[0, 0] + y), x)

    expected = gradients(by_rows(lambda use, w, x: program(use, jnp.sum, w, x)))(W, XS[:2])
    with mesh(i=2, j=2):
        shard = lambda w, x: program(Staged, lambda y: lax.psum(y.sum(), "j"), w, x)
        fn = jax.shard_map(shard, in_specs=(P(), P("i", "j")), out_specs=P("i", "j"))
        close(jit(gradients(fn))(W, XS[:2]), expected)


def test_collective_under_a_test_that_is_only_typed_as_varying():
    def program(use, total, w, x):
        return use.loop(
            lambda y: total(y) + 0 * y[0, 0] < 900, lambda y: y + 4 + jnp.sin(total(y @ w) / 99), x
        )

    expected = gradients(lambda w, xs: program(Eager, jnp.sum, w, xs))(W, XS)
    with mesh(i=4):
        shard = lambda w, x: program(Staged, lambda y: lax.psum(y.sum(), "i"), w, x)
        close(jit(gradients(jax.shard_map(shard, in_specs=(P(), P("i")), out_specs=P("i"))))(W, XS), expected)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@pytest.mark.parametrize("program", [branching, looping])
def test_lanes_split_over_devices(program, kind):
    expected = gradients(by_rows(program))(W, XS)
    with mesh(kind, i=4):
        lanes = jax.vmap(lambda w, x: program(Staged, w, x), (None, 0))
        close(jit(gradients(lanes))(W, jax.device_put(XS, P("i"))), expected)


def test_carry_that_starts_whole_and_becomes_split():
    def program(use, w, xs):
        def body(y):
            return y + use.branch(y.sum() > 9, lambda: jnp.ones(xs.shape), lambda: jnp.abs(xs @ w) / 99)

        return use.loop(lambda y: y.sum() < 60, body, jnp.zeros(xs.shape))

    expected = gradients(lambda *args: program(Eager, *args))(W, XS)
    with mesh(AxisType.Explicit, i=4):
        close(jit(gradients(lambda *args: program(Staged, *args)))(W, jax.device_put(XS, P("i"))), expected)


@pytest.mark.parametrize(
    "make", [lambda x: x, lambda x: x > 0, lambda x: jax.vmap(jax.random.key)(x.astype(int))]
)
def test_filler_and_cast_give_exactly_the_joined_type(make):
    def check(x):
        x, whole = make(x), make(jnp.zeros(x.shape))
        to = types.join([typeof(whole), typeof(x)], x.dtype, False)
        assert to == typeof(x) == typeof(types.filler(to)) == typeof(types.cast(whole, to))

    with mesh(AxisType.Explicit, i=4):
        jit(check).trace(xs := jax.device_put(XS[:, 0], P("i")))
        jit(jax.shard_map(check, out_specs=None)).trace(xs)


def in_64_bits(program):
    @jit
    def widened(w, x):
        y = program(Staged, w.astype(jnp.float64), x.astype(jnp.float64))
        return [(y + 2.0**30 - jnp.full(8, 2.0**30)).astype(jnp.float32)]

    return lambda w, x: wide_call(widened, w, x)[0]


@pytest.mark.parametrize("program", [branching, looping])
def test_a_wide_call_on_each_device(program):
    expected, wide = gradients(by_rows(program))(W, XS), in_64_bits(program)
    with mesh(i=4):
        fn = jax.shard_map(lambda w, x: wide(w, x[0])[None], in_specs=(P(), P("i")), out_specs=P("i"))
        close(jit(gradients(fn))(W, XS), expected)
        close(fn(W, jax.device_put(XS, P("i"))), by_rows(program)(W, XS))


@pytest.mark.parametrize("program", [branching, looping])
def test_a_wide_call_with_explicitly_sharded_lanes(program):
    expected = gradients(by_rows(program))(W, XS)
    with mesh(AxisType.Explicit, i=4):
        fn = jax.vmap(in_64_bits(program), (None, 0))
        close(jit(gradients(fn))(jax.device_put(W, P()), jax.device_put(XS, P("i"))), expected)
