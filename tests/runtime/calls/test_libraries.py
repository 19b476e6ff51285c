"""Programs written around JAX's own transformations, equinox, optax and flax."""

import math

import equinox as eqx
import flax.linen as nn
import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.integrate
import scipy.sparse
import scipy.stats
from jax import lax
from oracle import DIGITS, TEN, agrees

import autolax

X = jnp.asarray(np.random.default_rng(0).normal(size=(6, 2)), jnp.float32)
Y = X[:, :1] - 2 * X[:, 1:]
KEY = jax.random.key(0)


def assert_close(got, want):
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


def check(program, *args):
    assert_close(autolax.convert(program)(*args), program(*args))


def huber(x):
    if abs(x) < 1:
        return x * x / 2
    return abs(x) - 0.5


def test_scan_takes_a_function_that_branches():
    def step(level, x):
        if x > level:
            return x, 0.0
        return 0.9 * level, level - x

    got = autolax.convert(lambda xs: lax.scan(step, 0.0, xs))(jnp.array([1.0, 0.5, 2.0]))
    assert_close(got, (2.0, np.array([0, 0.5, 0])))


@pytest.mark.parametrize("x, slope", [(0.5, 0.5), (-3.0, -1.0)])
def test_checkpoint_takes_a_function_that_branches(x, slope):
    assert autolax.convert(lambda x: jax.grad(jax.checkpoint(huber))(x))(jnp.float32(x)) == slope


@jax.custom_vjp
def clip_gradient(x):
    return x


def clip_backward(_, g):
    if abs(g) > 1:
        g = g / abs(g)
    return (g,)


clip_gradient.defvjp(lambda x: (x, None), clip_backward)


def test_a_custom_vjp_rule_may_branch():
    slope = jax.grad(autolax.convert(lambda x, scale: scale * clip_gradient(x)))
    assert [slope(jnp.float32(2), jnp.float32(scale)) for scale in (0.5, -4)] == [0.5, -1]


class Halting(eqx.Module):
    layer: eqx.nn.Linear
    limit: float = eqx.field(static=True, default=0.4)

    def __call__(self, x):
        for _ in range(4):
            if jnp.linalg.norm(x) < self.limit:
                break
            x = 0.5 * jnp.tanh(self.layer(x))
        return x


def test_an_equinox_module_may_stop_early_under_filtered_transformations():
    model = Halting(eqx.nn.Linear(2, 2, key=KEY))
    batched = autolax.convert(lambda m, x: eqx.filter_grad(lambda m: eqx.filter_vmap(m)(x).sum())(m))
    assert_close(batched(model, X[:2]), eqx.filter_grad(lambda m: (m(X[0]) + m(X[1])).sum())(model))


def test_a_traced_index_picks_a_module():
    experts = [eqx.nn.Linear(2, 1, key=KEY), eqx.nn.Lambda(lambda x: x[:1])]
    for x in X[0], -X[0]:
        check(lambda experts, x: experts[jnp.argmax(x)](x), experts, x)


def test_equinox_and_optax_train_with_early_stopping():
    def train(model, x, y):
        optimizer = optax.sgd(0.2, momentum=0.9)
        state = optimizer.init(eqx.filter(model, eqx.is_array))
        best, kept = jnp.inf, model
        for step in range(50):
            loss, grads = eqx.filter_value_and_grad(lambda m: jnp.mean((jax.vmap(m)(x) - y) ** 2))(model)
            if loss > best:
                break
            best, kept = loss, model
            updates, state = optimizer.update(grads, state)
            model = eqx.apply_updates(model, updates)
        return kept, best, step

    check(train, eqx.nn.Linear(2, 1, key=KEY), X, Y)


class Gate(nn.Module):
    @nn.compact
    def __call__(self, x):
        hidden = nn.Dense(1)(x)
        if hidden.mean() > 0:
            hidden = nn.relu(hidden)
        return hidden


def test_a_linen_module_branches_and_bad_steps_are_skipped():
    def train(params, batches, y):
        optimizer = optax.sgd(0.1)
        state, losses = optimizer.init(params), []
        for x in batches:
            loss, grads = jax.value_and_grad(lambda p: optax.l2_loss(Gate().apply(p, x), y).mean())(params)
            if math.isfinite(loss):
                updates, state = optimizer.update(grads, state, params)
                params = optax.apply_updates(params, updates)
            losses.append(float(loss))
        return params, np.nanmean(losses)

    check(train, Gate().init(KEY, X), jnp.stack([X, X * jnp.nan, -X]), Y)


@flax.struct.dataclass
class Clocked:
    x: object
    t: object = 0


@agrees({"w": TEN})
def test_a_store_through_tree_leaves_reaches_the_tree(params):
    for leaf in jax.tree.leaves(params):
        leaf *= 0.5
    jax.tree.map_with_path(lambda _, leaf: leaf.fill(leaf[0]), params)
    jax.block_until_ready(params)["w"][1] = 7


@agrees(TEN)
def test_python_numbers_stay_exact_through_replace(x):
    state, power = Clocked(x, 0.0), Clocked(x, 1)
    for _ in range(30):
        state = state.replace(t=state.t + 0.1)
        power = eqx.tree_at(lambda each: each.t, power, 3 * power.t)
        if state.t >= 1.0:
            state = state.replace(t=0.0, x=state.x * 2 + power.t % 7)
    return state.x


@agrees(TEN)
def test_replace_shares_the_fields_that_it_keeps(x):
    listed, buffered = Clocked([x]), Clocked(x)
    listed.replace(t=1).x.append(x)
    for _ in range(9):
        buffered = buffered.replace(t=buffered.t + 1)
        buffered.x[0] += 1
    return len(listed.x)


@agrees(TEN, DIGITS)
def test_a_numpy_array_is_rebound_when_what_jax_made_is_added_to_it(w):
    path = []
    for _ in range(3):
        w -= 0.1 * jnp.sin(w)[::-1].copy()
        path.append(w)
    return path


def test_a_numpy_reduction_of_a_jax_array_is_a_jax_array():
    def decay(x):
        mean, history = np.mean(x, axis=0), []
        for _ in range(3):
            history.append(mean)
            mean *= 0.5
        return history

    check(decay, X)


@agrees(TEN)
def test_a_jitted_closure_over_the_index_is_traced_once_as_it_is_eagerly(x):
    step = jax.jit(lambda w: w + i + 1)
    for i in range(10):
        x = step(x)
    return x


def test_a_jitted_closure_over_what_an_arm_changes_is_refused():
    def program(x):
        step = jax.jit(lambda w: w * k)
        if x > 0:
            k = 2
            return step(x)
        k = 3
        return step(x)

    with pytest.raises(autolax.ConversionError, match="closes over `k`"):
        autolax.convert(program)(jnp.float32(1))


@agrees(TEN)
def test_a_function_handed_to_grad_draws_from_a_generator_seeded_in_the_call(x):
    generator = np.random.default_rng(0)
    return jax.grad(lambda w: ((w - generator.normal()) ** 2).sum())(x), generator.normal()


@agrees(TEN)
def test_scipys_samplers_and_solvers_advance_on_every_iteration(x):
    sampler = scipy.stats.qmc.Halton(1, scramble=False)
    solver = scipy.integrate.RK45(lambda t, y: -y, 0, [1.0], 10, first_step=0.1, max_step=0.1)
    for _ in range(12):
        x = x + sampler.random(1)[0, 0]
    for _ in range(12):
        solver.step()
        x = x + 1
    return x, solver.t


@agrees(TEN)
def test_tree_at_finds_a_leaf_that_the_function_made(x):
    class Pair(eqx.Module):
        w: object
        b: object

    pair = Pair(np.zeros(3), 2 * x)
    for _ in range(12):
        pair = eqx.tree_at(lambda each: each.b, pair, 0.9 * pair.b)
    pair.w[0] = x[0]
    return pair.w, pair.b, jax.tree.all([x[0] > 0, x[1] > 0])


def test_a_constructor_of_the_users_gets_arrays_when_its_tree_is_rebuilt():
    @flax.struct.dataclass
    class Checked:
        x: object

        def __post_init__(self):
            assert jnp.ndim(jnp.atleast_1d(self.x)) == 2

    def program(x):
        leaves, tree = jax.tree.flatten(Checked(x).replace(x=2 * x))
        return jax.tree.map(lambda leaf: leaf + 1, jax.tree.unflatten(tree, leaves)).x

    check(program, X)


@agrees((TEN, TEN / 2))
def test_a_numpy_array_is_changed_by_what_a_library_only_passes_on(w, g):
    optimizer = optax.sgd(0.1)
    w += optimizer.update(g, optimizer.init(w))[0]
    w += jax.device_get(jnp.sin(g))
    w += jax.lax.stop_gradient(g)
    scale = 1.0
    if g[0] > 5:
        g, scale = jnp.clip(g, -1, 1), jnp.sum(g)
    w -= g
    w -= scale * w[::-1]


@agrees(np.ones((6, 2), np.float32))
def test_a_numpy_array_is_rebound_when_a_global_jax_array_is_added_to_it(w):
    w -= X
    return w


@agrees(TEN)
def test_a_numpy_array_is_rebound_by_any_function_of_jax(w):
    a, b = w, w
    a += jax.scipy.special.erf(w)
    b += jax.vmap(jnp.sin)(w)
    return a, b, jax.tree.map(f=lambda leaf: 2 * leaf, tree=[w])


def test_an_equinox_state_is_set_in_an_arm_and_a_while():
    class Counter(eqx.Module):
        index: eqx.nn.StateIndex

        def __init__(self):
            self.index = eqx.nn.StateIndex(jnp.array(0))

    def program(model, state, x):
        if x > 0:
            state = state.set(model.index, state.get(model.index) + 10)
        while x > 0:
            state, x = state.set(model.index, state.get(model.index) + 1), x - 1
        return state

    for x, want in ((2.0, 12), (-2.0, 0)):
        model, state = eqx.nn.make_with_state(Counter)()
        assert autolax.convert(program)(model, state, jnp.float32(x)).get(model.index) == want


def test_a_module_in_a_sequential_may_branch():
    class Flip(eqx.Module):
        def __call__(self, x, *, key=None):
            return x if x[0, 0] > 0 else -2 * x

    model = eqx.nn.Sequential([Flip(), eqx.nn.Sequential([Flip()])])
    for x in (X, -X):
        check(lambda x: model(x), x)


@agrees(TEN)
def test_a_sparse_matrix_is_changed_on_every_iteration(x):
    matrix = scipy.sparse.csr_matrix(np.eye(10))
    for _ in range(12):
        matrix.data *= 2
        x = x + matrix.diagonal()
    return x
