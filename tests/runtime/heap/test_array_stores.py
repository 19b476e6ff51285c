"""A store into an array is seen by every alias and view, and only on the path taken."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, scenario

import autolax


@agrees(0, 1, 4)
def test_buffers_swap_names_on_every_iteration(n):
    a, b = np.zeros(3), np.ones(3)
    for i in range(n):
        a[:] = b + i
        a, b = b, a
    a[0] = -1
    return a, b


@agrees(GRID)
def test_iterated_rows_are_views(grid):
    for row in grid:
        if row[0] > 0:
            row[1] = 0
    return grid.sum()


@agrees(1, 2)
def test_transpose_reshape_and_ravel_are_views(i):
    a = np.zeros((3, 3))
    t, flat, r, copy = a.T, a.ravel(), a.reshape(9), a.flatten()
    t[0, i] = 1
    flat[i] = 2
    r[::-1][0] = 3
    return a, t, flat, copy


@agrees(0, 2)
def test_an_element_read_is_not_a_view(i):
    a = np.arange(4.0)
    old, picked = a[i], a[[0, 2]]
    a[i] = 9
    picked[1] = -1
    return old, picked, a


@agrees(2.7, -2.7)
def test_stores_keep_the_dtype(x):
    a, b = np.zeros(2, np.int32), np.zeros(2, bool)
    a[0] = x
    b[1] = x
    return a, b


@agrees(DIGITS)
def test_repeated_fancy_indices_add_once(idx):
    a, b = np.zeros(10), np.zeros(10)
    a[idx] += 1
    np.add.at(b, idx, 1)
    return a, b


@agrees(TEN)
def test_masked_stores(xs):
    a = np.arange(10.0)
    a[xs > 0] = 0
    a[xs < -1] *= 2
    large = a > 10
    a[large] = xs[large]
    return a


@agrees(1.0, -1.0)
def test_in_place_methods_and_out(x):
    a, b, c = np.array([3.0, 1.0, 2.0]), np.ones(3), np.ones(3)
    if x > 0:
        a.sort()
        b.fill(x * 4)
        np.multiply(a, b, out=c)
    return a, b, c


@agrees(1.0, -1.0)
def test_a_view_made_in_an_arm_sees_later_stores(x):
    a = np.zeros(4)
    if x > 0:
        v = a[:2]
    else:
        v = np.ones(2)
    a[0] = 5
    return v


@agrees(0, 2)
def test_the_last_row_read_in_a_loop_is_a_view(n):
    a = np.zeros((3, 2))
    row = np.ones(2)
    for i in range(n):
        row = a[i]
    a[1, 0] = 5
    return row


@agrees(1.0, -1.0)
def test_a_view_from_before_a_branch_sees_its_stores(x):
    a = np.zeros(4)
    head = a[:2]
    if x > 0:
        a[1] = x
        x = x + head.sum()
    head[0] = 3
    return x, a, head


@agrees(1.0, -1.0)
def test_a_host_store_in_an_arm_is_undone_for_its_views(x):
    a = np.zeros(4)
    head = a[:2]
    if x > 0:
        head[0] = 1
    else:
        a[1] = head[0] + 2
    return a, head


@agrees(0, 3)
def test_a_view_is_stored_through_on_every_iteration(n):
    grid = np.zeros((3, 4))
    inner = grid[1:, 1:-1]
    for i in range(n):
        inner[i % 2] += grid.sum() + 1
    return grid


@agrees(1)
def test_a_view_keeps_the_index_it_was_taken_at(i):
    grid, where = np.zeros((3, 2)), np.array([0, 1])
    row = grid[where[i]]
    where[i] = 2
    row[0] = 1
    return grid


@agrees(1.0)
def test_overlapping_slices_are_read_before_they_are_stored(x):
    a = np.arange(5.0) * x
    a[1:] += a[:-1]
    a[::-1] = a
    return a


@agrees(np.ones((2, 2), np.float32))
def test_rows_swapped_through_views_end_up_equal(grid):
    grid[0] *= 3
    grid[0], grid[1] = grid[1], grid[0]


@agrees(2.0)
def test_numpy_functions_that_give_views(x):
    a = np.ones((2, 4)) * x
    np.asarray(a)[0, 0] = 1
    np.flip(a)[0, 0] = 3
    np.expand_dims(a, 0)[0, 0, 1] = 4
    np.split(a, 2, axis=1)[1][0, 0] = 5
    np.moveaxis(a, 0, 1)[0, 1] = 6
    np.atleast_2d(a)[1, 1] = 7
    np.array(a)[1, 2] = 8
    return a


@agrees(2.0, or_refused=True)
def test_array_methods_that_give_views(x):
    a, b, c, d = (np.ones((2, 2)) * x for _ in range(4))
    a.real[0, 0] = 1
    b.astype(b.dtype, copy=False)[0, 0] = 1
    c.view()[0, 0] = 1
    d.T.ravel()[0] = 1
    return a, b, c, d


@agrees(2.0)
def test_a_diagonal_follows_its_matrix(x):
    a = np.ones((2, 2)) * x
    diagonal, wide = a.diagonal(), np.broadcast_to(a, (2, 2, 2))
    a[0, 0] = 9
    return diagonal, wide


@agrees(2.0)
def test_flat_stores_into_its_array(x):
    a = np.zeros((2, 2))
    a.flat[1] = 1
    a[0, 0] = x
    return a


@agrees(1.0, -1.0)
def test_a_flat_store_in_an_arm_is_undone(x):
    a = np.zeros((2, 2))
    if x > 0:
        a.flat[1] = 1
    return a


@agrees(1.0, -1.0)
def test_numpy_functions_that_store_are_undone(x):
    a, b, c, d, e = (np.zeros((2, 2)) for _ in range(5))
    if x > 0:
        np.fill_diagonal(a, 1)
        np.copyto(b, 2)
        np.put(c, [0], 3)
        np.putmask(d, d == 0, 4)
        np.add.at(e, 0, 5)
    return a, b, c, d, e


@agrees(1.0, -1.0)
def test_array_methods_that_store_are_undone(x):
    a, b, c = np.zeros(3), np.array([3.0, 1.0, 2.0]), np.ones(3)
    if x > 0:
        a.put([0], 3)
        b.partition(1)
        c.clip(2, 3, out=c)
    return a, b, c


@agrees(1.0, -1.0)
def test_a_positional_out_is_undone(x):
    a = np.ones(3)
    if x > 0:
        np.add(a, a, a)
    return a


@agrees(1.0, -1.0, or_refused=True)
def test_a_shuffle_in_an_arm_is_undone(x):
    a = np.arange(5)
    if x > 0:
        np.random.default_rng(0).shuffle(a)
    return a


@agrees(1.0, -1.0)
def test_a_zero_dimensional_array_is_changed_in_place(x):
    total = alias = np.array(1.0)
    if x > 0:
        total += x
    return alias


@agrees(1.0, -1.0, or_refused=True)
def test_an_array_of_objects_changes_on_one_path_only(x):
    a = np.array([1, None], object)
    if x > 0:
        a[0] = 5
    return a[0]


@agrees(0, 1)
def test_a_traced_index_into_a_list_of_arrays_stores_through(i):
    rows = [np.zeros(2), np.ones(2)]
    rows[i][0] = 5
    return rows


@agrees(0, 1)
def test_plus_equals_at_a_traced_index_into_a_list_of_arrays(i):
    first = np.zeros(2)
    rows = [first, np.ones(2)]
    rows[i] += 5
    return first


@agrees(1.0, -1.0)
def test_an_array_chosen_from_two_old_ones_is_stored_into(x):
    a, b = np.zeros(2), np.ones(2)
    target = a if x > 0 else b
    target[0] = 5
    return target


@agrees(GRID)
def test_the_best_row_so_far_is_a_view(grid):
    best = grid[0]
    for row in grid:
        if row[0] > best[0]:
            best = row
    grid[9, 1] = 0
    return best


@agrees(1.0)
def test_buffers_swapped_by_a_static_loop_keep_their_identity(x):
    first, second = np.zeros(3), np.ones(3)
    a, b = first, second
    for i in range(11):
        a[:] = b + x
        a, b = b, a
    return first, second


@agrees(1.0)
def test_an_array_rebound_by_a_static_loop_leaves_the_first_alone(x):
    start = np.zeros(2)
    u = start
    for i in range(10):
        u = u + x
        u[0] = i
    u[1] = 0
    return start, u


@agrees(3, 0)
def test_an_array_rebound_by_a_traced_loop_leaves_the_first_alone(n):
    start = np.zeros(2)
    u = start
    for i in range(n):
        u = u.copy()
        u[0] = i
    return start, u


@agrees(1.0, -1.0)
def test_a_view_and_its_base_made_in_an_arm(x):
    if x > 0:
        a = np.ones(3)
        v = a[1:]
    else:
        a = np.zeros(3)
        v = a[:2]
    v[0] = 9
    return a


@pytest.mark.parametrize("lay_out", [np.array, np.asfortranarray, lambda a: np.tile(a, 2)[:, :3]])
def test_ravel_of_an_argument_is_a_view_only_if_it_is_eagerly(lay_out):
    def poke(a):
        a.ravel()[1] = 9
        return a.sum()

    assert autolax.convert(poke)(lay_out(GRID)) == poke(lay_out(GRID))


def test_a_store_through_a_transposed_view_of_a_jax_array_needs_no_jit():
    def stored(x):
        x.reshape(2, 2).T[0, 1] = 7
        return x

    assert autolax.convert(stored, jit=False)(jnp.arange(4)).tolist() == stored(np.arange(4)).tolist()


@pytest.mark.parametrize("length", [3, 40])
def test_adding_a_jax_argument_to_a_numpy_array_rebinds_it(length):
    def add_up(total, rows):
        before = total
        for row in rows:
            total += row
        return total, before

    start = np.zeros(3)
    total, before = autolax.convert(add_up)(start, jnp.ones((length, 3)))
    assert isinstance(total, jax.Array) and total.dtype == np.float32 and total.tolist() == [length] * 3
    assert before is start and not start.any()


@scenario
def test_a_helper_that_adds_a_jax_argument_leaves_the_numpy_array_alone(convert):
    def add(total, x):
        if x[0] > 0:
            total += x

    def program(x):
        total = np.zeros(2)
        add(total, x)
        return total

    return [convert(program)(jnp.array([sign, 2.0])) for sign in (1, -1)]


@pytest.mark.parametrize("stores_first", [True, False])
def test_code_that_stores_into_a_jax_array_adds_in_place_as_on_numpy(stores_first):
    def program(x):
        if stores_first:
            x[0] = 5
        grid = np.zeros((2, 2))
        row = grid[1]
        row += x
        x[1] = 7
        return grid, x

    got, want = autolax.convert(program)(jnp.ones(2)), program(np.ones(2))
    np.testing.assert_array_equal(np.vstack(got), np.vstack(want))
