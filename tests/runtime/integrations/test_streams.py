"""Draws give the eager run's stream, and leave its state."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from oracle import close, primitives, scenario

import autolax

SHARED = [
    lambda r, n: r.random() + r.uniform(-n, 3) + r.normal(n, 2) + r.standard_normal(),
    lambda r, n: (r.random((2, 3)) + r.normal(np.arange(3), n) + r.uniform(size=3)).sum(),
    lambda r, n: r.choice(7) + r.choice([1.5, 2.5, n]) + r.choice(np.arange(4), 2).sum(),
    lambda r, n: (
        r.choice(3, p=np.array([n, 1, 1]) / (n + 2)) + r.poisson(n) + r.exponential(2) + r.permutation(4)[0]
    ),
    lambda r, n: scipy.stats.gamma.rvs(n, random_state=r) + r.standard_normal(5000)[-1],
]
FORMS = [
    *((make, form) for make in (np.random.default_rng, np.random.RandomState) for form in SHARED),
    (
        np.random.default_rng,
        lambda r, n: r.integers(n) + r.integers(-3, 3 * 10**9, 3).sum() + r.integers(n, n + 1),
    ),
    (
        np.random.default_rng,
        lambda r, n: r.integers(0, n, endpoint=True) + r.integers(2**40) + r.random(dtype="f"),
    ),
    (
        np.random.RandomState,
        lambda r, n: r.randint(n) + r.randint(5, 1030, 3).sum() + r.rand() + r.randn(3)[2],
    ),
    (
        random.Random,
        lambda r, n: r.random() + r.uniform(1, n) + r.gauss(n, 2) + r.randint(1, n) + r.randrange(9),
    ),
    (
        random.Random,
        lambda r, n: r.choice([1, 5, n]) + r.expovariate(n) + r.normalvariate(0, 1) + r.getrandbits(9),
    ),
    (
        random.Random,
        lambda r, n: r.sample(range(6), 2)[1] + r.choices([1, 2], [n, 1])[0] + r.triangular(0, n),
    ),
]


@pytest.mark.parametrize("make, form", FORMS)
def test_a_form_in_a_traced_loop(make, form):
    def program(rng, n):
        total = 0.0
        for i in range(n):
            total = total / 2 + form(rng, i + 1)
        return total

    ours, theirs = make(1), make(1)
    assert autolax.convert(program)(ours, np.int64(9)) == pytest.approx(program(theirs, 9), rel=1e-12)
    assert ours.random() == theirs.random()


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_a_long_run_of_normals_gets_to_the_tails(make):
    def program(rng, out):
        for i in range(len(out)):
            out[i] = rng.normal()

    ours, theirs, out = make(2), make(2), np.zeros(40_001)
    autolax.convert(program)(ours, out)
    assert np.abs(out).max() > 3.7
    np.testing.assert_allclose(out, theirs.normal(size=len(out)), rtol=1e-11)
    assert ours.normal() == pytest.approx(theirs.normal(), rel=1e-13)


@scenario
def test_the_global_generators_in_arms(convert):
    def walk(limit):
        position = 0
        while abs(position) < limit:
            position += random.choice([-1, 1]) if np.random.rand() < 0.5 else np.random.randint(-1, 2)
        return position

    random.seed(1), np.random.seed(2)
    return list(map(convert(walk), np.array([4, 2]))), random.random(), np.random.rand()


@scenario(compilations=1)
def test_a_new_generator_needs_no_new_compilation(convert):
    class Agent:
        def __init__(self, seed):
            self.rng = np.random.default_rng(seed)

        @convert
        def act(self, q):
            return self.rng.integers(len(q)) if self.rng.random() < 0.5 else q.argmax()

    return [agent.act(np.arange(5.0)) for agent in map(Agent, range(3)) for _ in range(4)]


@scenario
def test_a_closed_over_generator_and_its_bound_method(convert):
    rng = np.random.default_rng(0)
    normal = rng.normal
    fn = convert(lambda x: [x + normal() + rng.random() for _ in range(12)])
    seen = [fn(np.float64(0)), fn(np.float64(0))]
    rng = np.random.default_rng(1)
    return [*seen, fn(np.float64(0)), normal(), rng.random()]


@scenario
def test_shuffles(convert):
    def program(rng, a, n):
        items = [1.0, 2.0, 3.0]
        for _ in range(n):
            rng.shuffle(a), rng.shuffle(items), random.shuffle(items)
        return items

    random.seed(0)
    a = np.arange(8).reshape(4, 2)
    return convert(program)(np.random.default_rng(0), a, np.int64(3)), a


@scenario
def test_seeding_inside_with_a_seed_that_changes_or_is_traced(convert):
    def program(x, seed):
        np.random.seed(seed)
        rng = np.random.default_rng(seed)
        while x > 0:
            x -= rng.random() + np.random.rand()
        return x

    fn = convert(program)
    return [fn(np.float64(3), seed) for seed in (0, 1, 2, 3, np.int64(4))], np.random.rand()


@scenario
def test_a_draw_that_is_needed_as_a_size(convert):
    def program(x):
        rng = np.random.default_rng(0)
        return [jnp.full(size, x) for size in [rng.integers(1, 4) for _ in range(12)]]

    return convert(program)(jnp.float32(1))


@scenario
def test_the_state_stops_at_an_exception(convert):
    def program(rng, x):
        for _ in range(20):
            rng.normal(0, x)
            x -= 1

    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="scale < 0"):
        convert(program)(rng, np.float64(4.5))
    return rng.random()


def test_no_seed_gives_a_new_stream_on_each_call():
    fn = autolax.convert(lambda x: x + np.random.default_rng().random())
    assert len({fn(np.float64(0)) for _ in range(3)}) == 3


def test_an_outer_jit_draws_on_each_run():
    def program(x):
        while x > 0:
            x -= np.random.rand()
        return x

    def story(fn):
        np.random.seed(0)
        found = [float(fn(jnp.float32(3))) for _ in range(3)]
        jax.effects_barrier()
        return [*found, np.random.rand()]

    assert close(story(jax.jit(autolax.convert(program))), story(program))


def test_a_loop_with_draws_is_staged_and_has_a_gradient():
    def program(x):
        rng = np.random.default_rng(0)
        for _ in range(500):
            x = 0.99 * x + rng.normal(0, abs(x) / 100)
        return x

    assert len(primitives(program, 1.0)) < 500 and "pure_callback" not in primitives(program, 1.0)
    assert jax.grad(autolax.convert(program))(1.0) == pytest.approx(program(1.0), rel=1e-3)


def test_lanes_cannot_share_a_generator():
    fn = autolax.convert(lambda x: np.random.rand() if x > 0 else 0.0)
    with pytest.raises(autolax.ConversionError, match="lanes"):
        jax.vmap(fn)(jnp.array([1.0, -1.0]))


@scenario
def test_a_callback_draws_from_a_generator_that_is_passed_in(convert):
    def program(rng, x):
        return x + jax.experimental.io_callback(lambda: np.float32(rng.normal()), jax.typeof(x), ordered=True)

    rng, fn = np.random.default_rng(0), convert(program)
    return [float(fn(rng, jnp.float32(1))) for _ in range(2)]


@scenario
def test_scipy_draws_from_the_global_generator(convert):
    np.random.seed(0)
    return list(map(convert(lambda x: x + scipy.stats.norm.rvs() + scipy.stats.expon.rvs(x)), np.ones(2)))
