"""Converted functions under derivatives, `vmap` and JAX's modes, against their eager runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, grad, jacfwd, jit, lax, vmap

from autolax import convert, loop

f32 = jnp.float32


def close(got, expected):
    check = lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-4, atol=1e-5, equal_nan=False)
    jax.tree.map(check, got, expected)


def each(fn):
    return lambda xs: jax.tree.map(lambda *rows: jnp.stack(rows), *map(fn, xs))


def only_reads(rate):
    balance = 1.0
    while balance < 10:
        balance = balance * rate
    return balance


def traced_range(x):
    total = 0.0
    for k in range(x.astype(int) * 2):
        total = total * 0.5 + jnp.sin(k * x)
    return total + x


def breaks(x):
    y = x
    for k in range(200):
        if y > 6:
            break
        y = y + jnp.sqrt(6 - y) + x / 9
    return y * x


def returns_from_an_inner_loop(x):
    y = x
    while True:
        piece = y
        while piece > 1:
            if piece > 7:
                return piece * x
            piece = piece / 2
        y = y + piece * x


def converges(a):
    """The last error is exactly zero, where its slope is infinite."""
    x, error = a, 1.0
    while error > 1e-9:
        new = (x + a * a / x / 4) / 2
        x, error = new, jnp.linalg.norm(jnp.stack([new - x]))
    return x


PROGRAMS = [only_reads, traced_range, breaks, returns_from_an_inner_loop, converges]
POINTS = np.float32([1.25, 2.5, 20])


@pytest.mark.parametrize("fn", PROGRAMS)
def test_both_modes_on_each_lane(fn):
    expected, converted = each(grad(fn))(POINTS), convert(fn)
    close(vmap(grad(converted))(POINTS), expected)
    close(grad(lambda xs: vmap(converted)(xs).sum())(POINTS), expected)
    close(jacfwd(converted)(POINTS[0]), expected[0])


def test_hessian_through_a_break():
    close(jit(jax.hessian(convert(breaks)))(POINTS[0]), grad(grad(breaks))(POINTS[0]))


def test_gradient_inside_scan_and_checkpoint():
    run = lambda fn: lambda xs: lax.map(jax.checkpoint(fn), xs).sum()
    close(grad(run(convert(only_reads)))(POINTS), each(grad(only_reads))(POINTS))


def test_loop_inside_a_custom_rule():
    square = jax.custom_jvp(lambda x: x * x)

    @square.defjvp
    @convert
    def _(primals, tangents):
        return square(*primals), only_reads(*primals) * tangents[0]

    close(jit(jax.value_and_grad(grad(square)))(POINTS[0]), jax.value_and_grad(only_reads)(POINTS[0]))


def test_checkpoints_bound_the_memory_and_leave_the_gradient_alone():
    def decay(x, checkpoints):
        while loop(x[0] > 0.1, checkpoints=checkpoints):
            x = jnp.sin(x)
        return x.sum()

    x = jnp.ones(10_000)
    few, many = (jit(grad(convert(decay)), static_argnums=1).lower(x, n).compile() for n in (8, 400))
    assert few.memory_analysis().temp_size_in_bytes < 16 * x.nbytes
    close(few(x), many(x))


def test_passing_max_steps_is_an_error_under_grad_too():
    @convert
    def capped(rate):
        balance = 1.0
        while loop(balance < 10, max_steps=5):
            balance = balance * rate
        return balance

    close(grad(capped)(f32(2)), 32)
    with pytest.raises(Exception, match="max_steps"):
        jax.block_until_ready(grad(capped)(f32(1.1)))
        jax.effects_barrier()


def test_print_fires_once_a_trip_under_grad(capsys):
    @convert
    def noisy(x):
        while x < 9:
            print("at", x)
            x = x * 2
        return x

    close(grad(noisy)(f32(2)), 8)
    jax.effects_barrier()
    assert capsys.readouterr().out == "at 2.0\nat 4.0\nat 8.0\n"


def test_lanes_that_should_not_loop_do_not_hang_the_gradient():
    def walk(step):
        position = step
        if step > 0:
            while position < 4:
                reach = step
                while reach < 2:
                    reach = reach + step
                position = position + reach
        return position

    steps = f32([0.75, 0, -1, 3])
    close(grad(lambda steps: vmap(convert(walk))(steps).sum())(steps), each(grad(walk))(steps))


def test_guarded_product_with_a_shared_matrix():
    def layer(w, x):
        if x[0] > 0:
            return jnp.log(x) @ w
        return x

    w, xs = jnp.eye(16) + 1, f32([[2], [0], [-1]]) * jnp.ones(16)
    lanes = vmap(convert(layer), (None, 0))
    close(grad(lambda w: lanes(w, xs).sum())(w), grad(lambda w: sum(layer(w, x).sum() for x in xs))(w))
    assert "3x16x16" not in jit(lanes).lower(w, xs).as_text()


def test_double_precision():
    with jax.enable_x64():
        got = grad(convert(breaks))(jnp.float64(1.25))
        assert got.dtype == np.float64
        np.testing.assert_allclose(got, grad(breaks)(jnp.float64(1.25)), rtol=1e-12)


def test_without_jit():
    with jax.disable_jit():
        close(jax.value_and_grad(convert(breaks))(f32(1.25)), jax.value_and_grad(breaks)(f32(1.25)))
        close(vmap(convert(only_reads))(POINTS), each(only_reads)(POINTS))


def test_debug_nans_reports_only_real_ones():
    def root(x, guard):
        if x > guard:
            return jnp.sqrt(x)
        return x

    with jax.debug_nans(True):
        close(jax.value_and_grad(convert(root))(f32(-4), 0), (-4, 1))
        close(grad(convert(breaks))(f32(1.25)), grad(breaks)(f32(1.25)))
        with pytest.raises(FloatingPointError):
            convert(root)(f32(-4), -9)


def indexed(xs):
    total = 0.0
    for i in range(len(xs)):
        if xs[i] > 0:
            total += i * xs[i]
    return total / len(xs)


def iterated(xs):
    total = 0.0
    for x in xs:
        total += x * x
        if total > 9:
            break
    return total


def shrunk(xs):
    while jnp.sum(xs * xs) > 1:
        xs = jnp.sin(xs) * 0.8
    return xs.sum()


@pytest.mark.parametrize("fn", [indexed, iterated, shrunk])
def test_export_with_a_symbolic_length(fn):
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("n"), f32)
    exported = export.export(jit(convert(fn)))(spec)
    for xs in (f32([1, -2]), f32([2, -1, 3, 0.5, 4])):
        close(jax.value_and_grad(exported.call)(xs), jax.value_and_grad(fn)(xs))
