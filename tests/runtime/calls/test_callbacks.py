"""JAX's callbacks and references see and do what they would eagerly, though they run after the trace."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback
from oracle import TEN, agrees

import autolax

X = jnp.array([3.0, -1.0, 4.0])
LOG = []


def check_sign(v):
    if v < 0:
        raise ValueError("negative")


@pytest.mark.parametrize("iterations", [3, 12])
def test_a_callback_sees_its_closure_as_it_was(iterations):
    def program(x, log):
        for i in range(iterations):
            doubled = 2 * x
            jax.debug.callback(lambda v: log((i, float(v), float(doubled))), x, ordered=True)
            x = jax.pure_callback(lambda v: np.float32(v + i), jax.typeof(x), x)
        return x

    def run(fn):
        seen = []
        result = fn(jnp.float32(1), seen.append)
        jax.effects_barrier()
        return result, seen

    assert run(autolax.convert(lambda x, log: program(x, log))) == run(program)


def test_a_callback_reaches_the_callers_own_objects():
    class Trainer:
        def __init__(self):
            self.history, self.weight = [], jnp.float32(1)

        def record(self, loss):
            self.history.append(float(loss + self.weight))

        @autolax.convert
        def step(self, x):
            self.weight += x
            jax.debug.callback(self.record, self.weight)

    first, second = Trainer(), Trainer()
    for trainer in (first, second, first):
        trainer.step(jnp.float32(2))
        jax.effects_barrier()
    assert (first.history, second.history) == ([6, 10], [6])


def test_a_callback_is_handed_plain_arrays():
    autolax.convert(lambda x: jax.debug.callback(LOG.append, x[0]))(X)
    jax.effects_barrier()
    assert isinstance(LOG.pop(), (jax.Array, np.ndarray))


@agrees(TEN)
def test_a_callback_reads_a_dict_as_it_was(x):
    info = {"doubled": 2 * x[0]}
    for i in range(3):
        info["step"] = i
        jax.debug.callback(lambda: print(info["step"], float(info["doubled"])), ordered=True)


@agrees(TEN)
def test_a_callback_inside_a_scan_closes_over_an_argument(x):
    def body(_, v):
        jax.debug.callback(lambda v: print(float(v + x[0])), v, ordered=True)
        return None, None

    jax.lax.scan(body, None, x[:2])


@agrees(4.0, -4.0, raises=ValueError)
def test_no_callback_runs_after_a_raise(x):
    check_sign(x)
    io_callback(lambda v: print("saved", float(v)), None, x, ordered=True)
    return jax.pure_callback(lambda v: np.float32(math.sqrt(v)), jax.typeof(x), x)


@agrees(4.0, -4.0, raises=ValueError)
def test_no_debug_print_runs_after_a_raise(x):
    check_sign(x)
    jax.debug.print("shown {}", x, ordered=True)


def test_no_callback_runs_on_a_lane_that_did_not_take_its_arm():
    seen = []

    def program(x):
        if x > 0:
            jax.debug.callback(lambda v: seen.append(float(v)), x)

    jax.vmap(autolax.convert(program))(X)
    jax.effects_barrier()
    assert sorted(seen) == [3, 4]


@agrees(TEN, -TEN)
def test_no_store_reaches_a_reference_after_a_raise(x):
    ref = jax.new_ref(jnp.zeros(10))
    try:
        for i in range(10):
            check_sign(x[i])
            ref[i] = 7.0
    except ValueError:
        pass
    return ref[...]


def test_a_callback_may_not_draw_from_a_generator_that_the_call_makes():
    def program(x):
        generator = np.random.default_rng(0)
        return x + io_callback(lambda: np.float32(generator.normal()), jax.typeof(x), ordered=True)

    with pytest.raises(autolax.ConversionError, match="this callback changes"):
        autolax.convert(program)(X[0])


@pytest.mark.parametrize("make", [lambda: [0.0], lambda: np.zeros(1)])
def test_a_callback_may_not_fill_what_the_call_makes(make):
    def program(x):
        last = make()

        def record(v):
            last[0] = float(v)
            return v

        return io_callback(record, jax.typeof(x), x), last

    with pytest.raises(Exception, match="this callback changes"):
        jax.block_until_ready(autolax.convert(program)(X[0]))


def test_a_pure_callback_may_use_a_scratch_buffer_and_mention_what_is_differentiated():
    def program(x):
        scratch = np.zeros(3, np.float32)
        peak = lambda a: np.multiply(a, 2, out=scratch).max().astype(x.dtype)
        return x.sum() * jax.pure_callback(peak, jax.typeof(x[0]), jax.lax.stop_gradient(x))

    assert jax.grad(autolax.convert(program))(X).tolist() == [8, 8, 8]


@pytest.mark.parametrize("method", ["expand_dims", "broadcast_all", "sequential"])
def test_vmap_adds_no_axis_to_what_a_callback_closes_over(method):
    def program(table, rows):
        scaled = lambda a: np.asarray(a) * len(table) * np.asarray(table)[2]
        return jax.vmap(lambda row: jax.pure_callback(scaled, row, row, vmap_method=method))(rows)

    assert autolax.convert(program)(X, jnp.ones(2)).tolist() == [12, 12]


def test_a_large_array_that_a_callback_closes_over_has_only_its_shape():
    def program(data, read):
        return jax.pure_callback(lambda: np.float32(read(data)), jax.typeof(data[0]))

    assert autolax.convert(program)(jnp.ones(5000), len) == 5000
    for read in (np.sum, repr, lambda data: data[0], lambda data: data + 1):
        with pytest.raises(Exception, match="more than the limit of 4,096"):
            jax.block_until_ready(autolax.convert(program)(jnp.ones(5000), read))


def test_a_reference_is_stored_into_under_grad_and_vmap():
    def program(xs):
        total = jax.new_ref(0 * xs[0])
        for x in xs:
            total[...] += x**2
        return total[...]

    xs, converted = jnp.arange(12.0), autolax.convert(program)
    np.testing.assert_allclose(jax.grad(converted)(xs), 2 * xs)
    np.testing.assert_allclose(jax.vmap(converted)(xs[None]), [506])
