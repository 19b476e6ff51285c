"""Views and aliases among the arguments stay so, within a call and from one call to the next."""

import gc
import types

import jax
import numpy as np
import pytest
from oracle import close, plain

import autolax

YES, NO = np.bool_(True), np.bool_(False)


def grid(order="C"):
    return np.arange(12, dtype=np.float32).reshape(3, 4).copy(order)


def same_story(story):
    got, want = plain(story(autolax.convert)), plain(story(lambda fn: fn))
    assert close(got, want), (got, want)


def doubled(state, x):
    state.whole *= 2
    state.part[0] += x
    return state.part.sum(), state.whole.sum()


VIEWS = {
    "row": lambda a, i: a[i],
    "column": lambda a, i: a[:, i],
    "backwards": lambda a, i: a[::-1, 1::2],
    "moving": lambda a, i: a[i : i + 2],
    "transposed": lambda a, i: a.T[1:],
    "flat": lambda a, i: a.reshape(-1)[3:7],
    "single": lambda a, i: a[i, None, 2:3],
}


@pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)
def test_arguments_that_overlap_see_each_others_stores(take):
    def story(convert):
        step, whole, seen = convert(doubled), grid(), []
        for i in (0, 1):
            seen.append(step(types.SimpleNamespace(part=take(whole, i), whole=whole), np.float32(5)))
        return seen, whole

    same_story(story)


def test_overlapping_views_of_an_array_that_is_not_passed():
    def shift(target, source):
        for i in range(len(target)):
            if source[i] > 0:
                target[i] = source[i] + 1

    def story(convert):
        whole = np.linspace(-1, 1, 15) + 1e-12
        convert(shift)(whole[1:13], whole[:12])
        return whole, whole[-1] == 1 + 1e-12

    same_story(story)


@pytest.mark.parametrize("take", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("is_new", [False, True])
def test_a_view_left_in_an_argument_follows_its_base(take, is_new):
    def select(state, i):
        if is_new:
            state.whole = state.whole + 1
        state.part = take(state.whole, i)

    def story(convert):
        state = types.SimpleNamespace(whole=grid())
        convert(select)(state, np.int32(1))
        state.whole += 3
        return convert(doubled)(state, np.float32(5)), state

    same_story(story)


@pytest.mark.parametrize("whole", [lambda: grid("F"), lambda: grid()[:, ::2], lambda: grid("F")[1:]])
def test_a_view_of_an_argument_that_is_not_laid_out_by_rows(whole):
    def select(state, i):
        state.part = state.whole[i]

    def story(convert):
        state = types.SimpleNamespace(whole=whole())
        convert(select)(state, np.int32(1))
        state.part[:] = 7
        return state

    same_story(story)


@pytest.mark.parametrize("moves", [YES, NO])
def test_a_view_that_is_taken_on_one_path(moves):
    def select(state, moves):
        if moves:
            state.part = state.whole[2]

    def story(convert):
        state = types.SimpleNamespace(whole=(whole := grid()), part=whole[0])
        convert(select)(state, moves)
        whole *= 2
        return state

    same_story(story)


@pytest.mark.parametrize("keeps", [YES, NO])
def test_a_list_that_is_the_callers_on_one_path(keeps):
    def select(state, keeps):
        state.current = state.saved if keeps else [state.saved[0] + 1]

    def story(convert):
        state = types.SimpleNamespace(saved=[np.float32(1)])
        convert(select)(state, keeps)
        state.saved.append(5)
        return state

    same_story(story)


@pytest.mark.parametrize("improves", [YES, NO])
@pytest.mark.parametrize("make", [lambda x: x * np.ones(2), lambda x: [x, x]], ids=["array", "list"])
def test_new_objects_that_are_one_on_one_path(make, improves):
    def step(state, x, improves):
        state.current = make(x)
        if improves:
            state.best = state.current

    def story(convert):
        state = types.SimpleNamespace(current=make(np.float32(0)), best=make(np.float32(0)))
        convert(step)(state, np.float32(2), improves)
        state.current[0] = 9
        return state

    same_story(story)


def test_a_view_left_in_an_object_under_an_outer_trace():
    @autolax.convert
    def select(state, i):
        state.part = whole[i] * 1
        state.row = np.ones((2, 2))[i]

    def outer(i):
        select(state := types.SimpleNamespace(), i)
        return state.part.sum() + state.row.sum()

    whole = grid()
    assert jax.jit(outer)(1) == 24


def test_overlapping_inputs_are_reshaped_and_stored_elsewhere():
    def difference(a, b, out):
        out[:] = a.reshape(3, 3) - b.ravel().reshape(3, 3)

    def story(convert):
        whole, out = np.arange(10.0) ** 2, np.zeros((3, 3))
        convert(difference)(whole[1:], whole[:-1], out)
        return out

    same_story(story)


def test_a_store_does_not_get_through_a_read_only_view():
    def store(whole, wide):
        wide[0, 0, 0] = 5

    with pytest.raises((ValueError, autolax.ConversionError)):
        autolax.convert(store)(whole := grid(), np.broadcast_to(whole, (2, 3, 4)))
    assert whole[0, 0] == 0


@pytest.mark.parametrize("make", [np.array, jax.device_put])
def test_large_results_share_no_memory_with_anything(make):
    table = jax.device_put(np.ones(50_000, np.float32))

    def several(x):
        doubled = x * 2 if x[0] > 0 else x * 3
        return np.array(doubled), np.array(doubled), np.array(x * 1), np.array(x), np.array(table), doubled

    x, converted = make(np.ones(50_000, np.float32)), autolax.convert(several)
    *first, doubled = converted(x)
    for n, array in enumerate(first):
        array[:] = -n
    gc.collect()
    second = converted(x)
    assert [array[-1] for array in first] == [0, -1, -2, -3, -4]
    assert all(array.flags.owndata for array in first)  # `resize` needs that.
    assert [array[-1] for array in (*second, doubled, x, table)] == [2, 2, 1, 1, 1, 2, 2, 1, 1]


@pytest.mark.parametrize("size", [4, 20_000])
def test_a_view_that_is_returned_beside_its_array_stays_a_view(size):
    def split(x, i):
        y = x * 2
        return y, y[:2], y.reshape(2, -1)[i]

    whole, start, half = autolax.convert(split)(np.ones(size), np.int64(1))
    start[0], half[-1] = 7, 9
    assert (whole[0], whole[1], whole[-1]) == (7, 2, 9)


@pytest.mark.parametrize("steps", [11, np.int64(11), np.int64(2)])
def test_a_buffer_that_was_swapped_comes_back_as_the_callers_own(steps):
    def relax(old, new, steps):
        for _ in range(steps):
            new[:] = old + 1
            old, new = new, old
        return old

    buffers = np.zeros(3), np.zeros(3)
    result = autolax.convert(relax)(*buffers, steps)
    assert result is buffers[steps % 2] and result.tolist() == [steps] * 3
