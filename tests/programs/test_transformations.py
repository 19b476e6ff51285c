"""Converted functions under derivatives, `vmap` and JAX's modes, against their eager runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, grad, jacfwd, jit, lax, vmap
from jax.experimental import checkify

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


def squaring(x, slope):
    """`x` squared until it passes 9, and its tangent, as a rule written by hand would have them."""
    while x < 9:
        x, slope = x * x, 2 * x * slope
    return x, slope


def with_rule(rule):
    ruled = jax.custom_jvp(lambda x: rule(x, x)[0])
    ruled.defjvp(lambda primals, tangents: rule(*primals, *tangents))
    return ruled


def total(fn):
    return lambda xs: fn(xs).sum()


@pytest.mark.parametrize(
    "slopes",
    [
        lambda fn: vmap(grad(fn)),
        lambda fn: grad(total(vmap(fn))),
        lambda fn: grad(total(vmap(jax.checkpoint(fn)))),
        lambda fn: grad(total(lambda xs: lax.map(fn, xs))),
    ],
    ids=["vmap-grad", "grad-vmap", "checkpoint", "scan"],
)
def test_rule_that_carries_tangents_through_a_loop(slopes):
    expected = each(grad(lambda x: squaring(x, x)[0]))(POINTS)
    close(jit(slopes(with_rule(convert(squaring))))(POINTS), expected)


@pytest.mark.parametrize("optimize", [True, False])
def test_rule_that_branches_on_the_way_to_its_tangent(optimize):
    def rule(primals, tangents):
        (x,), (slope,) = primals, tangents
        if x > 2:
            x, slope = jnp.log(x) + 1, slope / x
        for _ in range(50):
            if x > 9:
                return x, slope
            x, slope = x * x, 2 * x * slope
        return x, slope

    converted = convert(rule, optimize=optimize)
    ruled = jax.custom_jvp(lambda x: converted((x,), (x,))[0])
    ruled.defjvp(converted)
    close(grad(total(vmap(jit(ruled))))(POINTS), each(grad(lambda x: rule((x,), (x,))[0]))(POINTS))


def test_second_derivative_of_a_rule_that_carries_tangents():
    expected = grad(grad(lambda x: squaring(x, x)[0]))(POINTS[0])
    close(jit(jax.hessian(with_rule(convert(squaring))))(POINTS[0]), expected)


def test_rule_that_prints_in_its_loop(capsys):
    @convert
    def rule(x, slope):
        while x < 9:
            print(x)
            x, slope = x * x, 2 * x * slope
        return x, slope

    close(grad(with_rule(rule))(f32(2)), 32)
    jax.effects_barrier()
    assert capsys.readouterr().out == "2.0\n4.0\n"


def test_rule_that_returns_tangents_from_a_loop_or_a_cheap_branch():
    def rule(x, slope):
        if x > 15:
            return jnp.sqrt(x - 15), slope / (2 * jnp.sqrt(x - 15))
        for _ in range(100):
            if x > 9:
                return x, slope
            x, slope = x * x, 2 * x * slope
        return x, slope

    expected = each(grad(lambda x: rule(x, x)[0]))(POINTS)
    close(jit(vmap(grad(with_rule(convert(rule)))))(POINTS), expected)


def test_rule_that_branches_with_values_and_tangents():
    w = jnp.eye(16) + 1

    def rule(x, slope):
        if x[0] > 0:
            return jnp.log(x) @ w, (slope / x) @ w
        return x, slope

    xs, ruled = f32([[2], [0], [-1]]) * jnp.ones(16), with_rule(convert(rule))
    expected = each(grad(total(lambda x: rule(x, x)[0])))(xs)
    close(vmap(grad(total(ruled)))(xs), expected)
    close(grad(total(vmap(jax.checkpoint(ruled))))(xs), expected)


def test_forward_mode_runs_the_loop_once():
    assert jit(vmap(jacfwd(convert(only_reads)))).lower(POINTS).as_text().count("stablehlo.while") == 1


def test_checkify_sees_into_a_loop():
    @convert
    def descend(x):
        while x > -1:
            checkify.check(x != 3, "three")
            x = x - 1 + 0 * jnp.log(x + 0.5)
        return 2 * x

    for fn in (descend, grad(descend)):
        checked = jit(checkify.checkify(fn, checkify.user_checks | checkify.nan_checks))
        assert checked(f32(2))[0].get() is None
        assert "three" in checked(f32(4))[0].get()
        assert "nan" in checked(f32(2.25))[0].get()


def test_checkify_goes_past_a_loop_with_no_check_in_it():
    def halve(x):
        while x > 1:
            x = x / 2
        checkify.check(x < 1, "one")
        return x

    for fn in (convert(halve), grad(convert(halve))):
        assert checkify.checkify(fn)(f32(3))[0].get() is None
        assert "one" in checkify.checkify(fn)(f32(4))[0].get()


def test_key_reuse_check_raises_no_false_alarm():
    def walk(x, key):
        while x < 9:
            key, sub = jax.random.split(key)
            x = x * (1.5 + jax.random.uniform(sub))
        return x * jax.random.uniform(key)

    expected = jax.value_and_grad(walk)(f32(1), jax.random.key(0))
    with jax.debug_key_reuse(True):
        close(jit(convert(walk))(f32(1), jax.random.key(0)), expected[0])
        close(jit(jax.value_and_grad(convert(walk)))(f32(1), jax.random.key(0)), expected)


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


def test_print_fires_once_per_iteration_under_grad(capsys):
    @convert
    def noisy(x):
        while x < 9:
            print("at", x)
            x = x * 2
        return x

    close(grad(noisy)(f32(2)), 8)
    jax.effects_barrier()
    assert capsys.readouterr().out == "at 2.0\nat 4.0\nat 8.0\n"


def test_print_that_is_the_same_on_every_iteration_is_not_hoisted_by_grad(capsys):
    @convert
    def inner(t, n):
        for _ in range(n):
            print("inner")
            t = jnp.sin(t)
        return t

    @convert
    def outer(xs, n):
        t = 0.0
        for x in xs:
            print("outer")
            t = inner(t + x, n)
        return t

    grad(outer)(jnp.ones(50), jnp.int32(2))
    grad(lambda t, n: lax.scan(lambda t, _: (inner(t, n), None), t, length=3)[0])(1.0, jnp.int32(2))
    jax.effects_barrier()
    assert capsys.readouterr().out == "outer\ninner\ninner\n" * 50 + "inner\n" * 6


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


def test_branch_that_prints_keeps_a_matrix_shared(capsys):
    def layer(w, x):
        if x[0] > 0:
            print("at", x[0])
            return jnp.log(x) @ w
        return x

    w, xs = jnp.eye(16) + 1, f32([[2], [0], [3]]) * jnp.ones(16)
    lanes = vmap(convert(layer), (None, 0))
    assert "3x16x16" not in jit(lanes).lower(w, xs).as_text()
    close(lanes(w, xs)[1], 0)
    close(grad(lambda w: lanes(w, xs).sum())(w), np.log(6))
    close(vmap(grad(lambda x: convert(layer)(w, x).sum()))(xs)[:, 0], f32([17 / 2, 1, 17 / 3]))
    jax.effects_barrier()
    assert capsys.readouterr().out == "at 2.0\nat 3.0\n" * 3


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


def test_second_derivative_of_a_loop_that_reads_a_python_counter():
    def series(x):
        term, total, k = 1.0, 1.0, 1
        while abs(term) > 1e-5:
            term *= x / k
            total, k = total + term, k + 1
        return total

    close(jax.hessian(convert(series))(jnp.float32(1)), np.e)


def test_a_check_does_not_grow_with_the_lanes_of_a_vmap():
    @convert
    def root(x):
        if x < 0:
            raise ValueError(f"{x:.0f} is negative")
        return jnp.sqrt(x)

    mapped, grid = jax.jit(jax.vmap(jax.vmap(root))), jnp.arange(10_000.0).reshape(100, 100)
    assert len(mapped.lower(grid).as_text()) < 20_000 and mapped(grid)[1, 0] == 10
    with pytest.raises(Exception, match="-7 is negative"):
        jax.vmap(jax.vmap(root))(grid.at[3, 5].set(-7))
