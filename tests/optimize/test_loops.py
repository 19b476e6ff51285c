"""An optimised scan gives what the plain one gives, and is batched where it should be."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from autolax._lower.branch import switch
from autolax._lower.counted_loop import fori_loop, scan, search_loop
from autolax._lower.while_loop import while_loop
from autolax._optimize.arrays import convert
from autolax._optimize.schedule import Schedule
from autolax._optimize.target import TARGET

N = 23
XS = jnp.asarray(np.random.default_rng(0).standard_normal(N), jnp.float32)
W = jnp.asarray(np.random.default_rng(1).standard_normal((N, 32)), jnp.float32) / 4
LOOPS = {}


class Lowering:
    """`for` and `if` on tuples, which remembers what the outermost loop became."""

    def __init__(self, optimize):
        self.optimize = optimize

    def loop(self, body, *carry, iterations=N):
        def step(i, carry):
            outs = jax.tree.leaves(body(convert(i, jnp.result_type(int), True), *carry))
            return outs[: len(carry)], outs[len(carry) :]

        carry, rows, self.became = scan(
            step, iterations, [jnp.asarray(x) for x in carry], unroll=None, optimize=self.optimize
        )
        return *carry, *rows

    def when(self, test, then, otherwise):
        arms = [lambda arm=arm: jax.tree.leaves(arm()) for arm in (otherwise, then)]
        return switch(test, arms, optimize=self.optimize)[0]


def becomes(what):
    return lambda fn: LOOPS.setdefault(fn.__name__, (fn, what))[0]


def zeros(*shape):
    return jnp.zeros(shape)


@becomes("batched")
def rows(o, xs):
    return o.loop(lambda i: jnp.tanh(W @ (xs[i] * W[i])) + i + W[i] @ (xs[i] * W[i]))


@becomes("batched")
def polynomial_of_each(o, xs):
    return o.loop(lambda i: o.loop(lambda k, p: p * xs[i] / 4 + W[0, k], xs[i], iterations=12))


@becomes("batched")
def guarded_sum_and_count(o, xs):
    def body(i, total, count):
        return o.when(xs[i] > 0, lambda: (total + jnp.sqrt(xs[i]), count + 1), lambda: (total - 1, count))

    return o.loop(body, zeros(), 0)


@becomes("batched")
def stores_in_both_arms(o, xs):
    def body(i, out):
        return o.when(xs[i] > 0, lambda: out.at[i].set(jnp.log(xs[i])), lambda: out.at[i].set(xs[i] ** 2))

    return o.loop(body, zeros(N))


@becomes("batched")
def store_in_one_arm(o, xs):
    return o.loop(lambda i, out: o.when(xs[i] > 0, lambda: out.at[i].set(jnp.log(xs[i])), lambda: out), xs)


@becomes("batched")
def backwards_stencil(o, xs):
    return o.loop(
        lambda i, out: out.at[N - 2 - i].set(xs[i] - xs[i + 2] * xs[N - 1 - i]), xs, iterations=N - 2
    )


@becomes("batched")
def windows_and_strides(o, xs):
    return o.loop(
        lambda i: lax.dynamic_slice(xs, (18 - 2 * i,), (5,)) * xs[2 * i + 1] * xs[i * i % N], iterations=10
    )


@becomes("batched")
def filters(o, xs):
    def body(i):
        window = lax.dynamic_slice(xs, (18 - 2 * i,), (5,))
        other = lax.dynamic_slice(xs, (i,), (5,))
        return (
            window @ W[0, :5],
            (jnp.tanh(window - other.mean()) ** 2 * xs[i]).sum(),
            (window[::-1] * other).sum(),
        )

    return o.loop(body, iterations=10)


@becomes("scan" if jax.default_backend() == "cpu" else "batched")
def filter_in_two_dimensions_that_overhangs(o, xs):
    image = W * xs[:, None]

    def row(i):
        return o.loop(lambda j: (lax.dynamic_slice(image, (i, j), (3, 2)) * W[:3, :2]).sum(), iterations=31)

    return o.loop(row)


@becomes("batched")
def filter_on_a_band_of_rows(o, xs):
    def row(i):
        band = lax.dynamic_slice(W * xs[0], (i, 1), (3, 30))
        return o.loop(lambda j: (lax.dynamic_slice(band, (0, j), (3, 2)) * W[:3, :2]).sum(), iterations=29)

    return o.loop(row, iterations=N - 2)


@becomes("batched")
def reductions_of_short_and_long_rows(o, xs):
    def body(i, total, top):
        block = jnp.round(W[:, :3] * 4) * xs[i]  # With ties.
        row = block.ravel()
        return total + block[0], jnp.maximum(top, row), block.sum(), block.max(0), block.min(1), row.max()

    return o.loop(body, zeros(3), zeros(3 * N))


@becomes("batched")
def two_columns_of_a_row(o, xs):
    return o.loop(lambda i, out: out.at[i, 0].set(xs[i]).at[i, 2].add(out[i, 0] * 2), W[:, :3] * xs[0])


@becomes("batched")
def table(o, xs):
    def row(i, out):
        return o.loop(lambda j, out: out.at[i, j].set(xs[i] * W[i, j]), out, iterations=30)

    return o.loop(row, W * xs[0])


@becomes("batched")
def sums_by_row_and_column(o, xs):
    def row(i, *sums):
        return o.loop(lambda j, a, b: (a.at[i].add(xs[j] * W[i, j]), b.at[j].add(xs[i] * W[i, j])), *sums)

    return o.loop(row, xs, xs)


@becomes("batched")
def histogram_with_indices_out_of_range(o, xs):
    return o.loop(lambda i, counts: counts.at[(xs[i] * 5).astype(int)].add(xs[i]), zeros(4))


@becomes("batched")
def histogram_of_some_iterations_at_clamped_indices(o, xs):
    def body(i, counts):
        at = (xs[i] * 5).astype(int), i % 3

        def add():
            more = lax.dynamic_slice(counts, at, (2, 1)) + jnp.log(xs[i] + 1)
            return lax.dynamic_update_slice(counts, more, at)

        return o.when(xs[i] <= -0.9, lambda: counts, add)

    return o.loop(body, zeros(4, 3))


@becomes("batched")
def extremes_with_ties(o, xs):
    def body(i, high, low, first, at, last, where):
        x = xs[i] - lax.stop_gradient(xs[i]) + jnp.round(lax.stop_gradient(xs[i]) / 2)
        return (
            jnp.maximum(high, x),
            jnp.where(x < low, x, low),
            o.when(x > first, lambda: (x, i), lambda: (first, at)),
            o.when(last >= x, lambda: (x, i), lambda: (last, where)),
        )

    return o.loop(body, zeros(), zeros(), zeros(), -1, zeros(), -1)


@becomes("batched")
def winner_skips_nan_and_masked_iterations(o, xs):
    keys = jnp.where(xs > 1, jnp.nan, jnp.where(xs > -1, -jnp.inf, 5.0))

    def body(i, best, at):
        return o.when((xs[i] > -1) & (keys[i] >= best), lambda: (keys[i], i), lambda: (best, at))

    return o.loop(body, zeros() - jnp.inf, -1)


@becomes("batched")
def last_values_and_flags(o, xs):
    def body(i, dead, same, last, found, bits):
        last = jnp.where(xs[i] > 1, xs[i], last)
        return xs[i] * same, same, last, found | (xs[i] > 9), bits & (i + 64)

    return o.loop(body, zeros(), xs[0], zeros(), False, -1)


@becomes("batched")
def sums_under_elif(o, xs):
    def body(i, total, count):
        def rest():
            return o.when(xs[i] > 1, lambda: (total, count + 1), lambda: (total + jnp.log(xs[i]), count))

        return o.when(xs[i] <= 0, lambda: (total + xs[i], count), rest)

    return o.loop(body, zeros(), 0)


@becomes("batched")
def two_earlier_values(o, xs):
    def body(i, last, before, total):
        return jnp.sin(xs[i]), last, total + last * before, xs[i] - before

    return o.loop(body, xs[3], xs[4], zeros())


@becomes("batched")
def search_that_keeps_only_an_index(o, xs):
    keys = jnp.where(xs > 1, jnp.nan, jnp.round(xs))

    def body(i, first, last):
        return jnp.where(keys[i] > keys[first], i, first), jnp.where(keys[i] <= keys[last], i, last)

    return o.loop(body, 0, -1)


@becomes("batched")
def sums_of_products(o, xs):
    long = jnp.concatenate([W, W], 1) * xs[:, None]

    def body(i, outer):
        (total,) = o.loop(lambda k, t: t + long[i, k] * long[0, k], zeros(), iterations=64)
        blocks = (long[i][:, None, None] * long.T[:, None, :3]).sum(0)
        return outer + jnp.outer(W[i, :3] * xs[i], long[i]), total, blocks, jnp.tanh(xs[i] * W[i]) @ W[0]

    return o.loop(body, zeros(3, 64))


@becomes("batched")
def rows_of_a_table(o, xs):
    return o.loop(lambda i: jnp.tanh((W * xs[0])[(xs[i] * 20).astype(int)]).sum())


@becomes("scan")
def sum_of_a_product_that_the_scan_makes(o, xs):
    long = jnp.concatenate([W, W], 1)

    def body(i, h):
        h = (h + xs[i]) * long[0]
        return h, jnp.tanh(h.sum()) + jnp.tanh(h).sum()

    return o.loop(body, zeros(64))


@becomes("scan")
def running_sum_that_is_read(o, xs):
    return o.loop(lambda i, total: (total + xs[i], total), zeros())


@becomes("scan")
def recurrence_through_an_array(o, xs):
    return o.loop(lambda i, ys: ys.at[i].add(ys[i - 1] * jnp.sin(xs[i])), xs)


@becomes("scan")
def store_that_runs_off_the_end(o, xs):
    return o.loop(lambda i, out: lax.dynamic_update_slice(out, xs[i + 3][None], (i + 5,)), xs)


@becomes("scan")
def later_store_wins(o, xs):
    return o.loop(lambda i, out: out.at[i % 3].set(xs[i]), zeros(3))


@becomes("scan")
def rnn(o, xs):
    def body(i, h, loss):
        h = jnp.tanh((xs[i] * W[i]) @ W.T + h @ (W @ W.T))
        return h, loss + ((h @ W) ** 2).mean(), h @ W

    return o.loop(body, zeros(N), zeros())


@becomes("scan")
def gated_rnn(o, xs):
    def body(i, h):
        gates = (xs[i] * W[i, :N]) @ W + h @ W[:16] + W[0]
        keep, new = jnp.split(gates, 2)
        return jax.nn.sigmoid(keep) * h + jnp.tanh(new) * gates[8:24]

    return o.loop(body, zeros(16))


@becomes("scan")
def chain_of_keys(o, xs):
    def body(i, key, x):
        key, sub = jax.random.split(key)
        return key, 0.5 * x + xs[i] * jax.random.normal(sub)

    return o.loop(body, jax.random.key(0), zeros())[1:]


@becomes("scan")
def generator_that_vmap_would_change(o, xs):
    key = jax.random.key(0, impl="rbg")
    return o.loop(lambda i: xs[i] * jax.random.uniform(jax.random.fold_in(key, i)))


@becomes("scan")
def heavy_arm(o, xs):
    return o.loop(lambda i: o.when(xs[i] > 1, lambda: (xs[i] * W.T @ W).sum(), zeros))


@becomes("scan")
def sum_in_sixteen_bits(o, xs):
    return o.loop(lambda i, total: total + jnp.bfloat16(1), jnp.bfloat16(250))


def assert_agree(fn, transform=lambda f: f, xs=XS):
    got, want = (jax.jit(transform(lambda xs: fn(Lowering(on), xs)))(xs) for on in (True, False))
    for a, b in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert jax.typeof(a) == jax.typeof(b)
        np.testing.assert_allclose(np.asarray(a, float), np.asarray(b, float), rtol=1e-4, atol=1e-4)
    return got


def with_gradient(fn):
    def loss(xs):
        outs = fn(xs)
        return sum(jnp.sin(x).sum() for x in outs if x.dtype == xs.dtype) + 0.0, outs

    return jax.grad(loss, has_aux=True)


@pytest.mark.parametrize("name", LOOPS)
def test_loop_is_batched_only_if_its_iterations_are_independent(name):
    fn, what = LOOPS[name]
    lowering = Lowering(True)
    jax.eval_shape(lambda xs: fn(lowering, xs), XS)
    assert lowering.became == what


@pytest.mark.parametrize("name", LOOPS)
def test_values_and_gradients_agree_under_vmap(name):
    grads, _ = assert_agree(LOOPS[name][0], lambda f: jax.vmap(with_gradient(f)), jnp.stack([XS, -XS]))
    assert np.isfinite(grads).all()


@pytest.mark.parametrize("name", LOOPS)
def test_chunks_and_their_remainder_agree_in_64_bits(name, monkeypatch):
    monkeypatch.setattr(Schedule, "_bytes_per_iteration", lambda self: TARGET.most_bytes // 5)
    with jax.enable_x64():
        assert_agree(LOOPS[name][0], xs=XS.astype(float))


@pytest.mark.parametrize("shape", [(100_003,), (2000, 10), (2000, 70), (300, 70, 20)])
def test_a_batched_maximum_keeps_its_nan(shape):
    def tops(o, xs):
        return o.loop(lambda i, top: (jnp.maximum(top, xs[i]), xs[i].min()), xs[0], iterations=len(xs))

    top, rows = assert_agree(tops, xs=zeros(*shape).at[(77,) + (3,) * (len(shape) - 1)].set(jnp.nan))
    assert np.isnan(top).sum() == np.isnan(rows).sum() == 1


def test_a_long_sum_of_short_rows_leaves_none_out():
    def total(o, xs):
        return o.loop(
            lambda i, t, top: (t + xs[i], jnp.maximum(top, xs[i])), xs[0], xs[0], iterations=len(xs)
        )

    assert_agree(total, xs=jnp.arange(3 * 1031.0).reshape(-1, 3))


def test_three_loops_become_one_matrix_product():
    def product(a):
        o = Lowering(True)

        def entry(i, j):
            return o.loop(lambda k, t: t + a[i, k] * a[k, j], zeros(), iterations=40)

        return o.loop(lambda i: o.loop(partial(entry, i), iterations=40), iterations=40)

    a = jnp.arange(1600.0).reshape(40, 40) % 7
    np.testing.assert_array_equal(jax.jit(product)(a)[0], a @ a)
    assert max(var.aval.size for eqn in jax.make_jaxpr(product)(a).eqns for var in eqn.outvars) == a.size


@pytest.mark.parametrize("beats", [lax.gt, lax.ge, lax.lt, lax.le])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_long_search_finds_the_same_iteration_in_any_block(beats, dtype):
    def search(o, xs):
        def body(i, best, at):
            return o.when(beats(xs[i], best) & (xs[i] != 7), lambda: (xs[i], i), lambda: (best, at))

        return o.loop(body, xs[0] * 0, -1, iterations=len(xs))

    rng = np.random.default_rng(0)
    keys = np.zeros((64, 3500), dtype)
    for row in keys[1:]:
        row[rng.integers(1, 3500, 6)] = rng.choice([-2, -1, 1, 2, 7, np.nan if dtype is np.float32 else 0], 6)
    assert_agree(search, jax.vmap, keys)


def test_second_derivatives_agree():
    assert_agree(guarded_sum_and_count, lambda f: jax.hessian(lambda xs: f(xs)[0]))


def test_an_element_read_by_iteration_is_a_scanned_input():
    jaxpr = jax.make_jaxpr(lambda xs: running_sum_that_is_read(Lowering(True), xs))(XS)
    assert "dynamic_slice" not in str(jaxpr)


def test_a_filter_does_not_stack_its_windows():
    def smooth(xs):
        return Lowering(True).loop(
            lambda i: lax.dynamic_slice(xs, (i,), (20,)).mean(), iterations=len(xs) - 19
        )

    assert jax.jit(smooth).lower(zeros(10_000)).compile().memory_analysis().temp_size_in_bytes < 40_000


def test_only_the_recurrent_product_of_an_rnn_stays_in_the_scan():
    jaxpr = jax.make_jaxpr(lambda xs: rnn(Lowering(True), xs))(XS)
    (loop,) = (eqn for eqn in jaxpr.eqns if eqn.primitive.name == "scan")
    assert str(loop.params["jaxpr"]).count("dot_general") == 1


def test_memory_is_bounded_by_the_chunk_and_not_by_the_iterations():
    def energy(xs):
        return Lowering(True).loop(lambda i, e: e + jnp.sort(xs * xs[i])[7], zeros(), iterations=len(xs))

    compiled = jax.jit(energy).lower(zeros(20_011)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes <= TARGET.most_bytes


def test_effects_keep_their_order():
    seen = []

    def body(i):
        jax.debug.callback(lambda i: seen.append(int(i)), i, ordered=True)
        return XS[i]

    jax.jit(lambda: Lowering(True).loop(body))()
    jax.effects_barrier()
    assert seen == list(range(N))


def test_a_symbolic_length_exports():
    def total(xs):
        return Lowering(True).loop(lambda i, t: t + xs[i], zeros(), iterations=xs.shape[0])[0]

    exported = jax.export.export(jax.jit(total))(
        jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), XS.dtype)
    )
    np.testing.assert_allclose(exported.call(XS), XS.sum(), rtol=1e-5)


def test_a_loop_runs_inside_shard_map():
    mesh, split = jax.sharding.Mesh(jax.devices()[:1], ("d",)), jax.P("d")

    def fn(o, xs):
        return jax.shard_map(lambda xs: store_in_one_arm(o, xs), mesh=mesh, in_specs=split, out_specs=split)(
            xs
        )

    assert_agree(fn, with_gradient)


@pytest.mark.parametrize("limit", [-1.0, 0.05, 3.0, 100.0])
def test_a_search_carries_only_what_it_reads_and_still_says_where_it_stopped(limit):
    def search(loop, xs):
        def body(go, carry):
            total, _, _, iteration = carry
            total += abs(xs[iteration])
            return (total <= limit) & (iteration + 1 < N), [total, total > limit, iteration, iteration + 1]

        first = [zeros(), jnp.asarray(False), jnp.asarray(-1), jnp.asarray(0)]
        return loop(body, jnp.asarray(limit > 0), first, checkpoints=None)

    fast, plain = partial(search, partial(search_loop, length=N)), partial(search, while_loop)
    for transform in (with_gradient, lambda f: lambda xs: jax.vmap(f)(jnp.stack([xs, 9 * xs]))):
        jax.tree.map(np.testing.assert_array_equal, transform(fast)(XS), transform(plain)(XS))
    (loop,) = (eqn for eqn in jax.make_jaxpr(fast)(XS).eqns if "while" in str(eqn))
    assert len(loop.outvars) == 2


def carried_types(jaxpr):
    for eqn in jaxpr.eqns:
        yield from (var.aval.dtype for var in eqn.outvars if eqn.primitive.name == "while")
        for inner in jax.extend.core.jaxprs_in_params(eqn.params):
            yield from carried_types(inner)


def counted_to_a_traced_length(optimize, xs):
    length = (4 * xs[0]).astype(int)
    return fori_loop(
        lambda go, i, c: [c[0] * xs[i] + 1], length, [xs[1]], checkpoints=None, optimize=optimize
    )


def test_a_counted_loop_does_without_its_flag():
    lanes = jnp.stack([jnp.roll(XS, k) for k in range(N)])
    for transform in (lambda f: partial(lax.map, f), jax.vmap, lambda f: jax.vmap(with_gradient(f))):
        assert_agree(lambda o, xs: counted_to_a_traced_length(o.optimize, xs), transform, lanes)
    assert np.dtype(bool) not in set(
        carried_types(jax.make_jaxpr(partial(counted_to_a_traced_length, True))(XS).jaxpr)
    )
