"""With x64 off, a wide call gives what the same function gives with x64 on, under every transformation."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify

from autolax._lower.while_loop import while_loop
from autolax._lower.wide_call import is_wide, wide_call

X = np.array([0.7, 0.2, 1.3], np.float32)
XS = np.stack([X, X[::-1] * 2])
#: Added and taken away again, this leaves nothing of a `float32`.
BIG = 2.0**30


def library(y):
    matrix = jnp.eye(3) * 4 + jnp.outer(y, y)
    y = jnp.sort(jnp.linalg.solve(matrix, y)) * y[jnp.argmax(y)]
    return y + lax.dynamic_slice(y, [jnp.argmin(y)], [1]) * np.array([1.0, 2.0, 3.0])


def scanned(y):
    def step(state, item):
        count, total = state
        total = lax.cond(item > 0.5, lambda: jnp.sin(total) * item, lambda: total + item**2)
        return (count + 2**33, total), total * (count >> 33)

    return lax.scan(step, (0, y[0]), y)[1]


def looped(y):
    def body(go, carry):
        count, y = carry
        return count < 2**34, [count + 2**33, jnp.sin(y) * y[0]]

    return while_loop(body, y[0] > 0, [jnp.asarray(0), y])[1]


def pair(inner):
    """`inner` in 64 bits between 32-bit ends: through `wide_call`, and plainly, for use with x64 on."""

    def plain(x):
        return ((inner(x.astype(jnp.float64)) + BIG) * jnp.ones(3) - BIG).astype(jnp.float32)

    jitted = jax.jit(plain)
    return (lambda x: wide_call(lambda x: [jitted(x)], x)[0]), plain


def total(f):
    return lambda x: (f(x) ** 2).sum()


def in_scan(f):
    return lambda x: lax.scan(lambda c, _: (f(c) + x, None), x, length=2)[0]


def in_cond(f):
    return lambda x: lax.cond(x[0] > 0.5, f, lambda x: x, x)


TRANSFORMS = {
    "eager": lambda f: f(X),
    "jit": lambda f: jax.jit(f)(X),
    "vmap": lambda f: jax.vmap(f, 1, 1)(XS.T),
    "jvp": lambda f: jax.jvp(f, [X], [X])[1],
    "grad": lambda f: jax.grad(total(f))(X),
    "grad of jit": lambda f: jax.grad(jax.jit(total(f)))(X),
    "vmap of grad": lambda f: jax.jit(jax.vmap(jax.grad(total(f))))(XS),
    "hessian": lambda f: jax.jit(jax.hessian(total(f)))(X),
    "grad of scan": lambda f: jax.grad(total(in_scan(f)))(X),
    "second grad of scan": lambda f: jax.jit(jax.grad(total(jax.grad(total(in_scan(f))))))(X),
    "grad of cond": lambda f: jax.jit(jax.vmap(jax.grad(total(in_cond(f)))))(XS),
    "second grad of cond": lambda f: jax.jit(jax.grad(total(jax.grad(total(in_cond(f))))))(X),
    "checkpoint": lambda f: jax.jit(jax.grad(total(jax.checkpoint(f))))(X),
    "saving checkpoint": lambda f: jax.grad(total(jax.checkpoint(f, policy=lambda *_, **__: True)))(X),
    "checkify": lambda f: jax.jit(checkify.checkify(f, checkify.all_checks))(X)[1],
    "export": lambda f: jax.export.export(jax.jit(f))(X).call(X),
    "disable_jit": lambda f: jax.disable_jit()(jax.grad(total(f)))(X),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("inner", [library, scanned, looped])
def test_transformed(inner, transform):
    wide, plain = pair(inner)
    got = TRANSFORMS[transform](wide)
    with jax.enable_x64(True):
        expected = TRANSFORMS[transform](plain)
    assert got.dtype == jnp.float32
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_32_bit_code_is_left_as_it_is():
    def f(x):
        return [jnp.sin(x), jax.random.key_data(jax.random.wrap_key_data(x[:2].astype(jnp.uint32)))]

    assert str(jax.make_jaxpr(lambda x: wide_call(f, x))(X)) == str(jax.make_jaxpr(f)(X))


def test_only_what_is_not_enclosed_counts_as_wide():
    wide, plain = pair(scanned)
    assert not is_wide(jax.make_jaxpr(wide)(X).jaxpr)
    with jax.enable_x64(True):
        assert is_wide(jax.make_jaxpr(jax.jit(plain))(X).jaxpr)


@pytest.mark.parametrize("transform", ["eager", "vmap", "jvp", "grad"])
def test_a_second_call_compiles_nothing(transform, caplog):
    wide, _ = pair(lambda y: looped(y) + jax.nn.relu(y.astype(jnp.float32)))
    TRANSFORMS[transform](wide)
    with jax.log_compiles():
        TRANSFORMS[transform](wide)
    assert "Compiling" not in caplog.text


@pytest.mark.parametrize("transform", ["eager", "jit", "grad", "grad of scan", "vmap"])
def test_numpy_operands_and_closed_over_tracers(transform):
    offsets = np.array([BIG + 1, BIG + 2, BIG + 3])

    def f(x):
        return wide_call(lambda a, n: [((a - BIG) * x * (n >> 40)).astype(jnp.float32)], offsets, 2**40)[0]

    np.testing.assert_allclose(
        TRANSFORMS[transform](f), TRANSFORMS[transform](lambda x: x * jnp.arange(1, 4)), rtol=1e-6
    )


def test_reverse_mode_keeps_residuals():
    wide, _ = pair(jnp.sin)
    backward = str(jax.make_jaxpr(jax.vjp(wide, X)[1])(X))
    assert "cos" not in backward
    assert "mul" in backward


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_32_bit_custom_rule_keeps_32_bit_defaults(kind):
    if kind == "jvp":
        double = jax.custom_jvp(lambda x: x)
        double.defjvp(lambda xs, ts: (xs[0], ts[0] * (jnp.ones(3) + np.ones(3))))
    else:
        double = jax.custom_vjp(lambda x: x)
        double.defvjp(lambda x: (x + jnp.zeros(3), jnp.ones(3)), lambda one, ct: (ct * (one + np.ones(3)),))

    def inner(y):
        x = y.astype(jnp.float32)
        with jax.enable_x64(False):
            x = double(x)
        return x.astype(jnp.float64)

    wide, _ = pair(lambda y: lax.scan(lambda y, _: (inner(y), None), y, length=2)[0])
    np.testing.assert_array_equal(jax.jit(jax.grad(lambda x: wide(x).sum()))(X), [4, 4, 4])


@pytest.mark.parametrize("transform", ["jit", "grad", "grad of jit", "grad of scan"])
def test_an_effect_happens_once(transform):
    seen = []

    def inner(y):
        jax.debug.callback(seen.append, y[0].astype(jnp.float32), ordered=True)
        return library(y)

    TRANSFORMS[transform](pair(inner)[0])
    jax.effects_barrier()
    assert len(seen) == (2 if "scan" in transform else 1)


@pytest.mark.parametrize("transform", ["eager", "jit", "grad of jit", "vmap"])
def test_a_ref_of_its_own(transform):
    def inner(y):
        ref = jax.new_ref(y)
        ref[0] += jnp.sort(y)[2]
        return ref[...]

    wide, plain = pair(inner)
    with jax.enable_x64(True):
        expected = TRANSFORMS[transform](plain)
    np.testing.assert_allclose(TRANSFORMS[transform](wide), expected, rtol=1e-6)


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit])
def test_a_ref_from_outside(outer):
    ref = jax.new_ref(jnp.zeros(3))

    def inner(y):
        def step(state):
            ref[...] += library(y).astype(jnp.float32)
            return state + 2**33

        return y * (lax.while_loop(lambda count: count < 2**34, step, 0) >> 33)

    np.testing.assert_allclose(outer(pair(inner)[0])(X), 2 * X, rtol=1e-6)
    np.testing.assert_allclose(ref[...], 2 * pair(library)[0](X), rtol=1e-5)


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit, jax.vmap])
def test_a_check_inside(outer):
    def inner(y):
        def step(total, item):
            checkify.check(item < 2, "too large")
            return total + jnp.sort(y)[0] * item, total

        return lax.scan(step, y[0], y)[1]

    wide, plain = pair(inner)
    good, bad = (XS / 2, XS) if outer is jax.vmap else XS
    error, got = outer(checkify.checkify(wide))(good)
    assert error.get() is None
    with jax.enable_x64(True):
        np.testing.assert_allclose(got, outer(checkify.checkify(plain))(good)[1], rtol=1e-6)
    assert "too large" in outer(checkify.checkify(wide))(bad)[0].get()


@pytest.mark.parametrize("platforms", [["cpu"], ["cpu", "tpu"]])
def test_export_with_symbolic_shapes(platforms):
    @jax.jit
    def plain(x):
        with jax.enable_x64(False):
            mean = x.sum() / x.shape[0]
        y = jnp.sort(x.astype(jnp.float64) + BIG) + jnp.arange(x.shape[0]) + x.shape[0]
        return [(lax.scan(lambda c, y: (c + y - BIG, c), 0.0, y)[1] + mean).astype(jnp.float32)]

    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), jnp.float32)
    exported = jax.export.export(jax.jit(lambda x: wide_call(plain, x)), platforms=platforms)(spec)
    np.testing.assert_allclose(exported.call(X), wide_call(plain, X), rtol=1e-6)
