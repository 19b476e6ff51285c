"""Arrays whose length is traced: `a[mask]` and `a[:n]`."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, check, primitives, vec

import autolax

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SQUARE = np.float32([[2, 1, -1, 3], [-3, -1, 2, 1], [8, 1, 2, -2], [1, 5, 0, 4]])
BOUNDS = [(TEN, lo, hi) for lo, hi in itertools.product((-13, -10, -3, 0, 4, 9, 10, 12), repeat=2)]


# Derivatives.


def missing_labels(y):
    known, prediction = ~jnp.isnan(y), y[0] * jnp.ones(4)
    return ((prediction[known] - y[known]) ** 2).mean()


@pytest.mark.parametrize(
    "program",
    [
        missing_labels,
        lambda x: (x[3] / x[x > 0]).sum() + (x[x > 0] ** 0.5).prod(),
        lambda x: jnp.log(x[x > 0]).var() + jnp.std(x[x >= 0]) + jnp.linalg.norm(x[x > 0]),
        lambda x: x[x > 0] @ jnp.sqrt(x[x > 0]) + x[x > 0].cumprod().sum() + (x[x > 0] * x[0]).max(),
        lambda x: jnp.log(x[: jnp.argmin(x > 0)] * x[3]).sum(),
    ],
)
def test_what_is_not_selected_stays_out_of_derivatives(program):
    x = jnp.array([2.0, 0.0, jnp.nan, 2.0])
    np.testing.assert_allclose(jax.grad(autolax.convert(program))(x), jax.grad(program)(x), 1e-5, 1e-6)


# Text.


@agrees(GRID, jnp.asarray(GRID))
def test_a_selection_is_printed(a):
    print(a[a > 15], len(a[a > 15]), f"{a[a[:, 0] > 9]!r}", [a[: (a > 0).sum() // 9, 1:]])


@agrees(TEN, abs(TEN), raises=(AssertionError, ValueError))
def test_a_selection_is_in_a_message(x):
    if (x < 0).any():
        raise AssertionError(np.where(x < 0))
    raise ValueError(f"too large: {x[x > 5]}")


# Slices.


@agrees(*BOUNDS)
def test_the_bounds_of_a_slice_are_pythons(xs, lo, hi):
    slices = xs[lo:hi], xs[:hi], xs[lo:], xs[2:hi:3], xs[lo:hi:2], xs[lo:hi:-1], xs[:hi:-3], xs[-4:hi]
    return [(len(s), s.cumsum().sum()) for s in (*slices, xs[lo:][:hi], xs[:hi][::-1], xs[:hi][1:-1])]


@agrees(*BOUNDS)
def test_a_slice_is_stored_into(xs, lo, hi):
    a, b, c, d = (xs.copy() for _ in range(4))
    a[lo:hi] = 0
    b[lo:] -= 2 * xs[lo:]
    c[lo:hi:-2] = xs[lo:hi:-2].cumsum()
    d[:hi] = d[:hi][::-1]
    return a, b, c, d


@agrees(
    (TEN, 1),
    (TEN, 6),
    (jnp.asarray(TEN), 6),
    (DIGITS, -2),
    (TEN, 0),
    (TEN, 10),
    raises=(ValueError, IndexError),
)
def test_a_slice_is_reduced(xs, i):
    head, tail = xs[:i], xs[i:]
    return (
        (head.mean(), head.std(), tail.max(), tail.argmin(), np.median(head), np.count_nonzero(tail > 3)),
        (np.dot(head, head), np.linalg.norm(tail), np.sort(head)[-1], np.diff(head).sum(), head.shape),
        (sum(head), max(tail), any(head > 8), head[head > 2].sum(), np.where(tail > 2, tail, 0).sum()),
        (isinstance(head, np.ndarray), 9 in head),
    )


@agrees((TEN, 2), (TEN, 7), (TEN, 10))
def test_slices_that_start_in_different_places_meet(xs, n):
    out = np.zeros(12)
    out[2 : n + 1] = xs[1:n] - xs[: n - 1]
    out[: (xs > 4).sum()] += xs[xs > 4]
    return out


@agrees((TEN, 3), (TEN, 1), (TEN, 0), raises=IndexError)
def test_a_slice_is_a_view(xs, n):
    head, tail, copy = xs[:n], xs[n:], xs[:n].copy()
    xs[0] = xs[-1] = 50
    if n > 1:
        tail *= 2
    np.asarray(tail)[1:2].fill(4)
    head[-1] = 7
    return head.sum(), tail.sum(), copy.sum(), tail[n], head[1]


@agrees((TEN, 3), (TEN, 7))
def test_a_slice_that_a_branch_chose_is_a_view(xs, n):
    part = xs[:n] if n < 5 else xs[n:]
    part += 1
    xs[n] = 0
    return part.sum()


@agrees((TEN, 3), (TEN, 7))
def test_a_selection_is_carried(xs, n):
    part = xs[:n] if n < 5 else xs[n:]
    while part.sum() > 1:
        part = part[1:] / 2
    return len(part), part.sum()


@agrees((SQUARE, vec(1.0, 2.0, 3.0, 4.0), 4))
def test_elimination_with_pivots(a, b, n):
    for k in range(n):
        p = k + np.argmax(abs(a[k:, k]))
        a[[k, p]], b[[k, p]] = a[[p, k]], b[[p, k]]
        factors = a[k + 1 :, k] / a[k, k]
        a[k + 1 :, k:] -= np.outer(factors, a[k, k:])
        b[k + 1 :] -= factors * b[k]
    x = np.zeros(4)
    for i in reversed(range(n)):
        x[i] = (b[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]
    return x


@agrees((GRID, 4, 2), (GRID, -1, 3), (GRID, 0, 0))
def test_several_axes_are_sliced(a, i, j):
    a[i:, :j] += a[i:, 0, None] * a[0, :j]
    return a[:i, :j].sum(), a[:, :j] @ a[0, :j], a[:i].T @ a[:i], a[..., j:].sum(1), a[i:, j:].sum(0).sum()


@agrees((jnp.asarray(TEN), 3), (jnp.asarray(TEN), -20))
def test_at_takes_a_slice(xs, n):
    ys = alias = xs.at[:n].set(0).at[n:].add(xs[n:])
    ys += 1
    return ys, alias


def test_slices_with_the_same_bounds_need_no_check():
    assert "autolax_callback" not in primitives(lambda a, k: a[0, k + 1 :] @ a[1, k + 1 :], (SQUARE, 2))


def test_a_slice_under_vmap():
    means = jax.vmap(autolax.convert(lambda xs, n: xs[n:].mean()), (None, 0))(TEN, jnp.arange(10))
    np.testing.assert_allclose(means, [TEN[n:].mean() for n in range(10)], 1e-5)


# Loops, and positions.


@agrees(TEN)
def test_a_mask_that_depends_on_the_index_stays_on_the_host(xs):
    sieve, numbers = np.ones(12, int), np.arange(12)
    for i in range(2, 12):
        sieve[numbers % i == 0] = 2**40
        xs[numbers[:10] == i] = xs[:i].sum()
    return sieve


@agrees((TEN, 4), (TEN, 0), (TEN, -1))
def test_a_loop_over_a_slice_sees_stores(xs, n):
    total = 0
    for i, v in enumerate(xs[:n]):
        xs[i + 1] += v
        total += v
    return total, sum(a * b for a, b in zip(xs[n:], reversed(xs[:n])))


@agrees(GRID, -abs(GRID))
def test_a_loop_over_a_mask(a):
    x = a[:, 0]
    for i in np.flatnonzero(x > 0):
        x[i] = i
    for v in x[x > 5]:
        print(v)
    for i, j in zip(*np.where(a > 18)):
        a[i, j] = -j
    rows = a[x > 3]
    for row in rows:
        row += 1
    return rows.sum()


@agrees((GRID, DIGITS, 3))
def test_a_selection_is_an_index(a, order, n):
    a[order[:n], 1] += 1
    a[np.where(a > 18)] *= 2
    a[:, a[0] < -6] -= a[:, a[0] < -6].mean()
    a[np.flatnonzero(order[:5] > 2)] = 0
    return a[order[n:]].sum(0), a[:, a[1] > -4].sum(1), a[np.flatnonzero(order > 4) - 1, 0].sum()


@agrees(jnp.asarray(TEN))
def test_jax_functions_of_a_selection(x):
    p = x[x > 0]
    return (
        jnp.sum(p * jnp.log(p)),
        jnp.max(jax.nn.sigmoid(-p)),
        jnp.clip(p, max=4).mean(),
        p[20],
        jnp.argmax(p),
    )


@pytest.mark.parametrize(
    "program",
    [
        lambda x, n: x[:n],
        lambda x, n: x[::n].sum(),
        lambda x, n: np.concatenate([x[:n], x]),
        lambda x, n: jax.nn.softmax(x[:n]).sum(),
        lambda x, n: jax.jit(autolax.convert(lambda x: [x[:n] * v for v in x]))(x),
    ],
)
def test_a_traced_length_reaches_the_result(program):
    check(program, (TEN, 3), (TEN, 12))


@pytest.mark.parametrize(
    "program",
    [
        lambda x, n: (x[:n] + x).sum(),
        lambda x, n: jnp.fft.fft(x[: int(x[0]) + n]),
    ],
)
def test_what_needs_a_static_length_is_refused_under_jit(program):
    with pytest.raises(autolax.ConversionError, match="length"):
        jax.jit(autolax.convert(program))(TEN, np.int32(3))


def test_slices_whose_lengths_turn_out_to_differ_are_refused():
    with pytest.raises(autolax.ConversionError, match="lengths differ"):
        autolax.convert(lambda x, n: (x[:n] + x[: n // 3]).sum())(TEN, np.int32(3))


@agrees((TEN, 5))
def test_bool_as_a_bound(x, n):
    skip = bool(x[0] > 0)
    return x[:n].sum(), x[skip:n].sum()


@agrees((np.arange(300.0), np.uint8(250)))
def test_uint8_bound(x, a):
    return len(x[: a + 10]), len(x[: a + np.int64(10)])


@agrees((np.arange(300.0), np.uint8(250)))
def test_uint8_window(x, a):
    return x[a : a + 10].sum()


@agrees(TEN)
def test_diff_of_a_mask_selection(x):
    return np.diff(np.flatnonzero(x > 0)).max()  # also np.diff(x[x > 0])


@agrees((TEN, 3), raises=TypeError)
def test_numpy_bool_as_a_bound(x, n):
    return x[: n > 1].sum()


@agrees(TEN)
def test_two_slices_of_a_masked_array(x):
    kept = x[x > 0]
    return kept[::2], kept[1:], kept[::-1]


@agrees((TEN, 2), (TEN, 7), raises=IndexError)
def test_positions_in_a_masked_array(x, last):
    kept = x[x > 0]
    kept[np.array([0, -1])] += 1
    return kept[np.array([-2, last])], kept[kept.argsort()]


@agrees(TEN)
def test_joining_with_an_option(x):
    return np.concatenate([x[x > 0], x], dtype=float), np.hstack([x[x > 0], 1], casting="unsafe")


@agrees(TEN)
def test_methods_of_a_masked_array(x):
    kept = x[x > 0]
    kept.sort()
    kept.ravel()[0] = 0
    kept.flatten()[1] = 0
    return kept.tolist(), (kept * 1j).imag


@agrees(jnp.array([3, 1, 3, 0, 1]), jnp.array([2, 2, 2, 2, 2]))
def test_functions_of_jax_whose_size_depends_on_the_data(x):
    return jnp.unique(x, return_counts=True), jnp.where(x > 1), jnp.bincount(x), jnp.repeat(x, x)
