"""Slices of fixed length that start at a traced position, such as `x[i : i + 4]`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import GRID, TEN, agrees, check, primitives

import autolax

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

STARTS = [-15, -12, -10, -5, -4, -2, 0, 6, 7, 9, 10, 14]


@agrees(*((xs, i) for xs in (TEN, jnp.asarray(TEN)) for i in STARTS))
def test_a_window_is_cut_short(xs, i):
    window = xs[i : i + 4]
    return len(window), window.cumsum().sum(), xs[i : i + 5 : 2].sum(), xs[i - 3 : i].prod(), sum(window[1:])


@agrees(*((GRID, i) for i in [*STARTS, np.int64(2**32), np.int64(-(2**32))]))
def test_a_window_is_stored_into(a, i):
    a[i : i + 4, 0] = 0
    a[i : i + 4, 1] += a[i : i + 4, 2]
    window = a[i : i + 3]
    a[9] = 1
    window *= 2
    a.T[2, i : i + 2] = -1
    return window.sum()


@agrees(*((TEN, i) for i in STARTS), raises=IndexError)
def test_an_index_into_a_window(xs, i):
    return xs[i : i + 4][-1], xs[i : i + 4][2]


@agrees(*((jnp.asarray(TEN), i) for i in STARTS))
def test_at_takes_a_window(xs, i):
    return xs.at[i : i + 4].set(0), xs.at[i : i + 4].add(xs[i : i + 4])


@agrees(*((TEN, i) for i in STARTS))
def test_a_window_of_a_list(xs, i):
    items = [x * 2 for x in xs]
    print(len(items[i : i + 3]), sum(tuple(range(10))[i : i + 3]))
    start = min(abs(i), 20) // 2
    first, second = items[start : start + 2]
    return first - second, max(items[i : i + 3], default=0.0)


def minibatches(w, inputs, targets, steps):
    for k in range(steps):
        start = (k * 4) % len(inputs)
        x, y = inputs[start : start + 4], targets[start : start + 4]
        w = w - 1e-3 * x.T @ (x @ w - y) / len(x)
    return w.sum()


def test_the_last_minibatch_is_short():
    args = jnp.ones(3), jnp.asarray(GRID), jnp.asarray(TEN), jnp.int32(7)
    check(minibatches, args)
    np.testing.assert_allclose(
        jax.grad(autolax.convert(minibatches))(*args), jax.grad(minibatches)(*args), 1e-5
    )


def test_a_window_under_vmap():
    sums = jax.vmap(autolax.convert(lambda xs, i: xs[i : i + 4].sum()), (None, 0))(TEN, jnp.array(STARTS))
    assert sums.tolist() == [TEN[i : i + 4].sum() for i in STARTS]


def test_a_window_that_is_cut_short_costs_only_its_length():
    jaxpr = jax.make_jaxpr(autolax.convert(lambda xs, i: xs[i : i + 4].sum()))(jnp.ones(777), jnp.int32(3))
    assert ":f32[777] =" not in str(jaxpr) and "autolax_callback" not in str(jaxpr)


def test_a_window_that_fits_is_a_plain_slice():
    def program(xs, i):
        start = i % 7
        return xs[start : start + 4].sum()

    assert not {"iota", "concatenate", "autolax_callback"} & set(primitives(program, (TEN, 3)))


def stored_whole(xs, i):
    xs[i : i + 4] = np.arange(4)
    return xs


def carried(xs, i):
    best = xs[i : i + 4]
    while best.sum() > 1:
        best = best / 2
    return best


@pytest.mark.parametrize(
    "program",
    [
        lambda xs, i: xs[i : i + 4],
        lambda xs, i: jnp.ones(len(xs[i : i + 4])),
        lambda xs, i: list(xs)[i : i + 4],
        carried,
    ],
)
def test_a_window_that_is_returned_is_cut_short(program):
    check(program, *((TEN, i) for i in (0, 6, -10, -5, 7, -4, -11)))


@pytest.mark.parametrize(
    "program",
    [
        lambda xs, i: np.stack([xs[i : i + 4], xs[:4]]),
        lambda xs, i: xs[i : i + 4] @ xs[:4],
        stored_whole,
    ],
)
def test_a_use_that_needs_the_full_length(program):
    check(program, (TEN, 0), (TEN, 6), (TEN, -10), (TEN, -5))
    for i in (7, -4, -11):
        with pytest.raises(autolax.ConversionError, match="overhangs"):
            autolax.convert(program)(TEN.copy(), np.int32(i))


@agrees((TEN, 2, 8))
def test_one_window_is_cut_short_though_another_is_not(xs, i, j):
    whole = np.stack([xs[i : i + 4], xs[:4]])
    return whole * xs[j : j + 4].sum()


@agrees((TEN, 1), staged_as="scan")
def test_a_static_loop_is_not_unrolled_for_a_window(xs, i):
    total = xs[0]
    for k in range(40):
        start = i + k % 3
        total += xs[start : start + 4] @ xs[:4]
    return total


def test_slices_of_an_axis_whose_size_is_symbolic_are_exported():
    shapes = [jax.ShapeDtypeStruct(shape, np.int32) for shape in (jax.export.symbolic_shape("n + 4"), ())]
    exported = jax.export.export(jax.jit(autolax.convert(lambda xs, i: xs[i:].sum() + xs[i])))(*shapes)
    assert exported.call(jnp.arange(10), 7) == 7 + 8 + 9 + 7


def test_a_call_that_cannot_be_traced_again_takes_the_full_length():
    program = jax.jit(autolax.convert(lambda xs, i: xs[i : i + 4] @ xs[:4], jit=False))
    assert program(TEN, 2) == TEN[2:6] @ TEN[:4]
