"""`while_loop` under JAX's transformations, against the same loop run by Python."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from oracle import Traces

from autolax._lower.while_loop import while_loop


def staged(test, body, carry, checkpoints=None):
    def iteration(go, carry):
        carry = body(*carry)
        return test(*carry), carry

    carry = [jnp.asarray(x) for x in carry]
    return while_loop(iteration, test(*carry), carry, checkpoints=checkpoints)


def eager(test, body, carry, checkpoints=None):
    while test(*carry):
        carry = body(*carry)
    return carry


def each(fn):
    return lambda xs: jnp.stack([fn(x) for x in xs])


def close(got, expected):
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=1e-5, equal_nan=False), got, expected
    )


def grow(loop, a):
    return loop(lambda y: y < 8, lambda y: [y * a + 0.1 * jnp.sin(y)], [a])[0]


def nested(loop, a):
    def outer(total):
        return [total + 1 + loop(lambda y: y > 1, lambda y: [jnp.sin(y) * 0.1 + y / a], [total + a])[0]]

    return loop(lambda total: total < 6, outer, [a])[0]


def in_scan(fn):
    return lambda x: lax.scan(lambda c, _: (1.5 + jnp.sin(fn(c)) / 9, None), x, length=2)[0]


grad, jacfwd, jit = jax.grad, jax.jacfwd, jax.jit


@pytest.mark.parametrize("program", [grow, nested])
@pytest.mark.parametrize(
    "order",
    [[grad], [jacfwd], [grad, jacfwd], [jacfwd, grad], [grad, grad]],
    ids=lambda o: "-".join(t.__name__ for t in o),
)
def test_derivatives_in_any_order(program, order):
    got, expected = jit(lambda a: program(staged, a)), lambda a: program(eager, a)
    for transform in order:
        got, expected = transform(got), grad(expected)
    close(jit(got)(jnp.float32(1.7)), expected(jnp.float32(1.7)))


def test_second_derivative_through_a_scan():
    def twice(x):
        for _ in range(2):
            x = 1.5 + jnp.sin(grow(eager, x)) / 9
        return x

    close(jit(grad(grad(in_scan(lambda a: grow(staged, a)))))(jnp.float32(1.7)), grad(grad(twice))(1.7))


def test_loop_that_only_the_outer_derivative_moves():
    def slope(a):
        return grad(lambda x: lax.scan(lambda c, b: (c * grow(staged, b), None), x, a[None])[0])(1.0)

    close(jit(grad(slope))(jnp.float32(1.7)), grad(lambda a: grow(eager, a))(1.7))


def test_gradient_under_checkpoint():
    close(
        grad(jax.checkpoint(lambda a: grow(staged, a)))(jnp.float32(1.7)), grad(lambda a: grow(eager, a))(1.7)
    )


def test_transposing_twice_gives_the_tangent():
    pull = jax.vjp(lambda a: grow(staged, a), jnp.float32(1.7))[1]
    close(jax.linear_transpose(pull, 1.0)((1.0,))[0], grad(lambda a: grow(eager, a))(1.7))


@pytest.mark.parametrize("checkpoints", [1, 3, 4, 9, None])
def test_any_number_of_checkpoints_gives_the_same_gradient(checkpoints):
    def step(x, a):
        return x + 0.01 * jnp.sin(a * x)

    def run(a, n):
        return staged(lambda i, x: i < n, lambda i, x: [i + 1, step(x, a)], [0, a], checkpoints)[1]

    def reference(a, n):
        return lax.fori_loop(0, n, lambda _, x: step(x, a), a)

    got, expected = jit(grad(run)), jit(jacfwd(reference))
    for n in [*range(20), 100, 257, 2049]:
        close(got(jnp.float32(0.1), n), expected(jnp.float32(0.1), n))


@pytest.mark.parametrize("checkpoints", [3, 200, None])
def test_matrices_that_the_loop_reads(checkpoints):
    def step(w, v, x):
        return x + 0.05 * (jnp.tanh(w @ x) @ w + jnp.sin(x @ v) * v[0])

    def run(w, v, x, n):
        return staged(lambda i, x: i < n, lambda i, x: [i + 1, step(w, v, x)], [0, x], checkpoints)[1].sum()

    def reference(w, v, x, n):
        body = lambda x, i: (jnp.where(i < n, step(w, v, x), x), None)
        return lax.scan(body, x, jnp.arange(100))[0].sum()

    w, v = np.random.default_rng(0).uniform(-0.2, 0.2, (2, 20, 20)).astype(np.float32)
    got, expected = (jit(grad(fn, (0, 1, 2))) for fn in (run, reference))
    for n in (0, 1, 32, 33, 100):
        close(got(w, v, v[1], n), expected(w, v, v[1], n))


def test_memory_is_bounded_by_the_checkpoints():
    def run(x, n):
        return staged(lambda i, x: i < n, lambda i, x: [i + 1, jnp.sin(x)], [0, x], 10)[1].sum()

    x = jnp.ones(10_000)
    assert jit(grad(run)).lower(x, 5).compile().memory_analysis().temp_size_in_bytes < 20 * x.nbytes


def test_buffer_that_is_only_filled_is_not_checkpointed():
    def run(x, n):
        iteration = lambda i, x, out: [i + 1, jnp.sin(x), out.at[i].set(x)]
        return staged(lambda i, *_: i < n, iteration, [0, x, jnp.zeros(10_000)], 100)[2].sum()

    assert jit(grad(run)).lower(jnp.float32(1), 5).compile().memory_analysis().temp_size_in_bytes < 400_000


def test_keys_flags_and_complex_numbers_are_carried():
    def walk(loop, a):
        def iteration(key, flag, z):
            key, sub = jax.random.split(key)
            return [key, ~flag, z * (a + 1j * jax.random.uniform(sub)) + flag]

        return abs(
            loop(lambda *c: abs(c[2]) < 20, iteration, [jax.random.key(0), jnp.bool(True), jnp.complex64(1)])[
                2
            ]
        )

    xs = jnp.array([1.5, 3.0])
    close(
        grad(lambda xs: jax.vmap(lambda a: walk(staged, a))(xs).sum())(xs),
        each(grad(lambda a: walk(eager, a)))(xs),
    )


def test_carry_without_a_tangent_is_not_differentiated():
    def run(a):
        host = lambda c: jax.pure_callback(lambda c: c + 1, c, c)
        return staged(lambda c, y: c < 3, lambda c, y: [host(c), y * a + jnp.sqrt(c)], [jnp.float32(0), a])[1]

    close(grad(run)(jnp.float32(2)), 33)


def test_custom_vjp_in_the_body_is_honoured():
    halved = jax.custom_vjp(lambda x: x)
    halved.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))
    run = lambda loop, a: loop(lambda y: y < 9, lambda y: [halved(y) * a], [a])[0]
    close(grad(lambda a: run(staged, a))(jnp.float32(2)), grad(lambda a: run(eager, a))(2.0))


def overflowing(loop, w, x):
    """One more iteration on a finished lane gives infinity, or the root of a negative number."""
    return loop(lambda x: x < 50, lambda x: [w * jnp.exp(x / 2) + jnp.sqrt(60 - x)], [x])[0]


def test_finished_lanes_leave_shared_gradients_alone():
    w, xs = jnp.float32(0.1), jnp.array([-2, 3.8, 7, 200])
    expected = [grad(lambda w, x: overflowing(eager, w, x), (0, 1))(w, x) for x in xs]
    dw, dx = map(jnp.stack, zip(*expected))
    lane = jit(lambda w, x: overflowing(staged, w, x))
    close(jax.vmap(grad(lane, (0, 1)), (None, 0))(w, xs), (dw, dx))
    close(grad(lambda w, xs: jax.vmap(lane, (None, 0))(w, xs).sum(), (0, 1))(w, xs), (dw.sum(), dx))
    grid = jax.vmap(jax.vmap(lane, (None, 0)), (None, 1))
    close(grad(lambda w, xs: grid(w, xs.reshape(2, 2)).sum(), (0, 1))(w, xs), (dw.sum(), dx))


def test_lanes_that_make_the_same_iterations_keep_shared_carries_shared():
    def run(loop, w, x):
        return loop(lambda t, _: t < 5, lambda t, x: [t * w, jnp.sin(x) * t], [w, x])

    def total(w, xs):
        t, ys = jax.vmap(jit(lambda x: run(staged, w, x)), out_axes=[None, 0])(xs)
        return t + ys.sum()

    w, xs = jnp.float32(1.5), jnp.array([0.3, 0.9])
    close(
        grad(jit(total), (0, 1))(w, xs), grad(lambda *a: sum(x.sum() for x in run(eager, *a)), (0, 1))(w, xs)
    )


def test_hessian_of_each_lane():
    xs = jnp.array([1.3, 2.5, 9])
    close(
        jit(jax.vmap(jax.hessian(lambda a: grow(staged, a))))(xs),
        each(grad(grad(lambda a: grow(eager, a))))(xs),
    )


def test_collective_over_the_lanes():
    def run(loop, total, x):
        return loop(lambda x: total(x) < 20, lambda x: [x * 1.2 + jnp.sin(total(x))], [x])[0] ** 2

    lanes = jax.vmap(lambda x: run(staged, lambda x: lax.psum(x, "i"), x), axis_name="i")
    xs = jnp.array([4.0, 5.0])
    close(grad(lambda xs: lanes(xs).sum())(xs), grad(lambda xs: run(eager, jnp.sum, xs).sum())(xs))


def test_no_lanes_at_all():
    assert jax.vmap(grad(lambda a: grow(staged, a)))(jnp.zeros(0)).shape == (0,)


@pytest.mark.parametrize("transform", [grad, jacfwd, jax.hessian])
@pytest.mark.parametrize("ordered", [False, True])
def test_callbacks_fire_once_an_iteration(transform, ordered):
    seen = []

    def run(a):
        def inner(y):
            jax.debug.callback(lambda y: seen.append(float(y)), y, ordered=ordered)
            return [y * a]

        return staged(lambda y: y < 20, lambda y: staged(lambda z: z < 3 * y, inner, [y]), [a])[0]

    jit(transform(run))(jnp.float32(2)).block_until_ready()
    jax.effects_barrier()
    assert sorted(seen) == [2, 4, 8, 16]


def test_impure_callback_is_refused_rather_than_repeated():
    def run(a):
        return staged(
            lambda y: y < 9, lambda y: [y * io_callback(lambda: np.float32(2), jnp.float32(0))], [a]
        )[0]

    assert run(jnp.float32(1)) == 16
    with pytest.raises(ValueError, match="io_callback"):
        grad(run)(jnp.float32(1))


def test_each_body_is_traced_once_however_deep():
    traces = Traces()

    def nest(depth, x):
        traces.append(depth)
        return staged(lambda x: x < 9, lambda x: nest(depth - 1, x), [x]) if depth else [x * 2]

    jax.make_jaxpr(lambda x: nest(8, x))(jnp.float32(1))
    assert len(traces) == 9


def test_residual_that_reaches_zero_puts_no_nan_in_the_gradient():
    def root(loop, a):
        def iteration(x, error):
            new = jnp.where(error < 1e-3, 1.0, 0.9) * (a / x - x) / 2 + x
            return [new, jnp.sqrt((new - x) ** 2)]

        return loop(lambda x, error: error > 0, iteration, [a, a])

    def twice(a):
        iteration = lambda i, x, error: [i + 1, *root(staged, x)]
        return staged(lambda i, *_: i < 2, iteration, [0, a, a])[1]

    close(grad(lambda a: jit(lambda a: root(staged, a))(a)[0])(jnp.float32(4)), 0.25)
    close(grad(twice)(jnp.float32(16)), 1 / 32)
