"""Loops that make an array longer or shorter on each iteration."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees, check, primitives

import autolax

NOISE = np.random.default_rng(0).normal(size=40)
POINTS = np.random.default_rng(1).random((30, 2))


@agrees(50.0, 0.5, 1e30)
def test_append_in_a_while(x):
    out = np.array([])
    while x > 1:
        x = x / 1.5
        out = np.append(out, x)
    return out


@agrees(NOISE, -abs(NOISE))
def test_append_under_a_condition_to_the_items_of_a_dict(xs):
    history = {"at": np.array([], int), "value": []}
    for i, x in enumerate(xs):
        if x > 0:
            history["at"] = np.append(history["at"], i)
            history["value"] = np.hstack([history["value"], x])
    return history


@agrees((NOISE, 9))
def test_a_mask_on_one_path_and_an_append(x, n):
    out = np.zeros(0)
    for i in range(n):
        if i % 3 == 1:
            out = out[out > -0.1]
        out = np.append(out, x[i])
    return out


@agrees(POINTS)
def test_rows_that_start_from_none(points):
    out = None
    for point in points:
        if point[0] > 0.3:
            out = point if out is None else np.vstack((out, point))
    return out


@agrees((NOISE[:3], 7))
def test_columns(v, n):
    basis = v[:, None]
    for _ in range(n):
        basis = np.column_stack([basis, np.tanh(basis @ (basis.T @ v))])
    return basis


@agrees(5)
def test_both_axes(n):
    table = np.ones((1, 1))
    for i in range(n):
        table = np.pad(table, ((0, 1), (0, 1)), constant_values=i)
    return table


@agrees(np.float64(0.3))
def test_a_loop_that_waits_for_a_length_beyond_the_first_capacity(x):
    out = np.array([x])
    while len(out) < 300:
        out = np.append(out, 3.2 * out[-1] * (1 - out[-1]))
    return out


@agrees(200)
def test_a_loop_that_waits_for_the_length_of_a_new_array(n):
    out = np.zeros(n - 199)
    while len(out) < 150:
        out = np.ones(len(out) + 1)
    return out


@agrees(300)
def test_an_effect_is_not_repeated_when_the_room_grows(n):
    out = np.zeros(0, int)
    for i in range(n):
        out = np.append(out, i * i)
        if i % 100 == 0:
            print(len(out))
    return out


@agrees(NOISE)
def test_insertion_in_order(xs):
    out = np.array([])
    for x in xs:
        out = np.insert(out, out.searchsorted(x), x)
    return out


@agrees(NOISE, raises=IndexError)
def test_deleting_until_an_index_is_out_of_bounds(x):
    while x[3] < 100:
        x = np.delete(x, -1)


@agrees(NOISE)
def test_indexing_what_is_left_with_positions(scores):
    order, kept = scores.argsort()[::-1], []
    while order.size:
        kept.append(order[0])
        order = order[np.flatnonzero(scores[order[0]] - scores[order[1:]] > 0.5) + 1]
    return kept


@agrees((NOISE, 9), (NOISE, 0))
def test_stores_into_it(x, n):
    y = x.copy()
    for i in range(n):
        y[i] += i
        y = np.append(y, i)
    y[0] = 5
    return y


@agrees((jnp.array([1, 2, 3]), 12))
def test_a_jax_array(tokens, n):
    for i in range(n):
        tokens = jnp.append(tokens, (tokens.sum() * 7 + tokens[-1]) % 11).at[i].add(1)
    return tokens


def nearest_neighbour_tour(points):
    left, at, total = points[1:], points[0], 0.0
    while len(left):
        distances = np.linalg.norm(left - at, axis=1)
        nearest = distances.argmin()
        total, at, left = total + distances[nearest], left[nearest], np.delete(left, nearest, axis=0)
    return total


def test_a_long_loop_that_tests_a_static_length_is_not_unrolled_to_its_end():
    points = np.random.default_rng(2).random((120, 2))
    check(nearest_neighbour_tour, points)
    assert primitives(nearest_neighbour_tour, points).count("argmin") < 30


def test_a_store_that_may_reach_the_callers_array_is_refused():
    def program(x, n):
        y = x
        for i in range(n):
            y[0] = i
            y = np.append(y, i)
        return y

    with pytest.raises(autolax.ConversionError, match="`y` is changed"):
        autolax.convert(program)(NOISE.copy(), np.int64(9))


def mean_of_halvings(x):
    out = jnp.zeros(0)
    while x > 1:
        x = x / 2
        out = jnp.append(out, x)
    return out.mean()


def test_under_transformations():
    xs = jnp.array([9.0, 100.0])
    got = jax.jit(jax.vmap(jax.value_and_grad(autolax.convert(mean_of_halvings))))(xs)
    want = [jax.value_and_grad(mean_of_halvings)(x) for x in xs]
    np.testing.assert_allclose(np.transpose(got), want, rtol=1e-5)


def test_a_static_loop_gives_a_static_shape_under_jit():
    def doubled(xs):
        out = jnp.zeros(0)
        for x in xs:
            out = jnp.append(out, 2 * x)
        return out

    xs = jnp.arange(30.0)
    np.testing.assert_array_equal(jax.jit(autolax.convert(doubled))(xs), doubled(xs))
