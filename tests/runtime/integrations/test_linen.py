"""Layer names, keys and variables of `flax.linen` follow branches and loops as they do eagerly."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autolax

KEY, X = jax.random.key(0), jnp.array([3.0, -1.0, 4.0])


def module_of(body):
    return type("Model", (nn.Module,), {"__call__": nn.compact(lambda self, x: body(self, x))})()


def assert_same(got, want):
    assert jax.tree.structure(got) == jax.tree.structure(want)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-5), got, want)


def apply(model, variables, x):
    return model.apply(variables, x, rngs={"dropout": KEY}, mutable=["stats", "batch_stats"])


class Block(nn.Module):
    def setup(self):
        self.layer = nn.Dense(3)

    def __call__(self, x):
        return nn.tanh(self.layer(x))


def ten_layers(self, x):
    for _ in range(10):
        x = nn.tanh(nn.Dense(3)(x))
    return x


def one_block_ten_times(self, x):
    block = Block()
    for _ in range(10):
        x = block(x)
    return x


def keys_in_a_loop(self, x):
    drop = nn.Dropout(0.3, deterministic=False)
    for _ in range(10):
        x = drop(x) + jax.random.normal(self.make_rng("dropout"))
    return x


def sown_in_a_loop(self, x):
    for _ in range(10):
        x = x + 1
        self.sow("stats", "first", x[0])
    return x


def variable_in_an_arm_and_a_loop(self, x):
    count = self.variable("stats", "count", lambda: 0.0)
    if x[0] < 0:
        count.value += 1
    while x[2] ** 2 > 1:
        x, count.value = x / 2, count.value + x[1]
    return x


def a_layer_in_each_arm(self, x):
    x = nn.Dense(3)(x) if x[0] > 0 else -nn.Dense(3)(x)
    return nn.Dense(3)(x)


def a_block_first_used_in_an_arm(self, x):
    block = Block()
    x = block(x) if x[0] > 0 else 2 * block(x)
    return block(x)


def statistics_and_dropout_in_an_arm(self, x):
    if x[0] > 0:
        x = nn.BatchNorm(use_running_average=False)(jnp.stack([x, 2 * x]))[0]
        x = nn.Dropout(0.5, deterministic=False)(x)
    return nn.Dense(3)(x)


def variable_ahead_of_a_break_and_after_a_raise(self, x):
    count = self.variable("stats", "count", lambda: jnp.zeros(()))
    for v in x:
        count.value += 1
        if v < 0:
            break
    try:
        assert x[0] > 0
        count.value += 10
    except AssertionError:
        pass
    return x


class Flip(nn.Module):
    def __call__(self, x):
        return x if x[0] > 0 else -2 * x


def submodules_that_branch(self, x):
    return nn.Sequential([Flip(), nn.Dense(3), Flip()])(Flip()(x))


class Deep(nn.Module):
    def setup(self):
        self.layers = self.make_layers()

    def make_layers(self):
        return [nn.Dense(3) for _ in range(12)]

    def mask_out(self, mask):
        np.fill_diagonal(mask, 0)

    def positives(self, x):
        return sum(1 for v in x if v > 0) or None

    def __call__(self, x):
        mask, count = np.ones((3, 3), np.float32), self.positives(x)
        self.mask_out(mask)
        for layer in self.layers:
            x = layer(mask @ x)
        return x * (1 if count is None else 2.0**-count)


def methods_that_share_values_and_layers_from_a_loop(self, x):
    return nn.Sequential([nn.Dense(3) for _ in range(12)])(Deep()(x))


ALSO_INITIALISED = [
    ten_layers, one_block_ten_times, keys_in_a_loop, sown_in_a_loop, variable_in_an_arm_and_a_loop,
    a_layer_in_each_arm, a_block_first_used_in_an_arm, variable_ahead_of_a_break_and_after_a_raise,
    submodules_that_branch, methods_that_share_values_and_layers_from_a_loop,
]  # fmt: skip


@pytest.mark.parametrize("body", [*ALSO_INITIALISED, statistics_and_dropout_in_an_arm])
def test_apply_gives_the_eager_outputs_and_variables(body):
    model = module_of(body)
    variables, converted = model.init(KEY, X), autolax.convert(lambda v, x: apply(model, v, x))
    for x in (X, -X):
        assert_same(converted(variables, x), apply(model, variables, x))


@pytest.mark.parametrize("body", ALSO_INITIALISED)
def test_init_makes_the_eager_variables(body):
    model = module_of(body)
    assert_same(autolax.convert(lambda x: model.init(KEY, x))(X), model.init(KEY, X))


def test_a_loop_that_leaves_linens_counts_alone_is_staged():
    model = module_of(one_block_ten_times)
    assert "scan" in str(autolax.convert(apply).trace(model, model.init(KEY, X), X).jaxpr)


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit])
def test_converted_functions_inside_a_module_use_its_variables_and_keys(outer):
    def run(convert):
        @convert
        def layer(x):
            return nn.Dense(3)(x)

        class Noise(nn.Module):
            @convert
            def __call__(self, x):
                return x + jax.random.normal(self.make_rng("dropout"))

        def body(self, x):
            noise = Noise()
            return noise(layer(noise(layer(x))))

        model = module_of(body)
        variables = outer(model.init)(KEY, X)
        doubled = jax.tree.map(lambda p: 2 * p, variables)
        return variables, [outer(lambda v: apply(model, v, X))(each) for each in (variables, doubled)]

    assert_same(run(autolax.convert), run(lambda f: f))


def test_a_bound_module_that_is_passed_in_draws_a_new_key_on_each_call():
    def run(fn):
        dropout = nn.Dropout(0.5, deterministic=False).bind({}, rngs={"dropout": KEY})
        return [fn(dropout, jnp.ones(9)) for _ in range(2)]

    assert_same(run(autolax.convert(lambda layer, x: layer(x))), run(lambda layer, x: layer(x)))


def test_apply_is_handed_to_vmap():
    got = autolax.convert(lambda xs: jax.vmap(Flip().apply, (None, 0))({}, xs))(jnp.stack([X, -X]))
    assert_same(got, jnp.stack([X, 2 * X]))


def a_name_after_an_arm(self, x):
    if x[0] > 0:
        x = nn.Dense(3)(x)
    return nn.Dense(3)(x)


def keys_in_a_traced_loop(self, x):
    while x[0] > 0:
        x = x - jax.random.uniform(self.make_rng("dropout"))
    return x


def sown_in_an_arm(self, x):
    if x[0] > 0:
        self.sow("stats", "first", 1.0)
    return x


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (a_name_after_an_arm, "linen counts"),
        (keys_in_a_traced_loop, "linen counts"),
        (sown_in_an_arm, "has sown"),
    ],
)
def test_what_cannot_follow_a_traced_value_is_refused(body, says):
    model = module_of(body)
    with pytest.raises(autolax.ConversionError, match=f"{says}(?s:.*)in {body.__name__}"):
        autolax.convert(apply)(model, model.init(KEY, X), X)
