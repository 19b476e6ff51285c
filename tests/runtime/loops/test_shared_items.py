"""The items of a list that a staged loop built are the same objects in every list that holds them."""

import types
from dataclasses import dataclass

import numpy as np
from oracle import GRID, TEN, agrees, primitives

import autolax


@dataclass
class Pt:
    x: float
    v: float = 0.0


@agrees(TEN)
def test_change_through_a_slice_of_a_built_list_is_lost(x):
    ps = [Pt(v) for v in x]
    for p in ps[1:]:
        p.v = p.x
    return [p.v for p in ps][:3]


@agrees(TEN)
def test_discounted_returns_backwards(x):
    steps, g = [], 0
    for v in x:
        steps.append({"r": v, "G": 0.0})
    for s in steps[::-1]:
        g = s["G"] = s["r"] + 0.9 * g
    return steps[0]["G"]


@agrees(TEN)
def test_update_through_a_concatenation(x):
    weights = [np.ones(2) * v for v in x]
    biases = [np.ones(2) * v for v in x]
    for p in weights + biases:
        p *= 0.5
    return weights[5]


@agrees(TEN)
def test_rank_through_sorted(x):
    ps = [Pt(v) for v in x]
    for k, p in enumerate(sorted(ps, key=lambda p: p.x)):
        p.v = k * 1.0
    return [p.v for p in ps][:3]


@agrees(TEN)
def test_through_a_filtering_comprehension(x):
    ps = [Pt(v) for v in x]
    for p in [p for i, p in enumerate(ps) if i % 2]:
        p.v = 1.0
    return [p.v for p in ps][:3]


@agrees(TEN)
def test_through_a_chosen_list(x):
    ps = [Pt(v) for v in x]
    chosen = ps if x[0] > 0 else [Pt(1.0)] * 10
    chosen[3].v = 1.0
    return ps[3].v


@agrees(TEN)
def test_one_array_in_two_appended_records(x):
    history, state = [], np.zeros(2)
    for v in x:
        new = state + v
        history.append((state, new))
        state = new
    history[3][1][:] = 0
    return history[4][0]


@agrees((TEN, 3))
def test_row_copied_from_a_traced_index(x, k):
    rows = [[v, 1.0] for v in x]
    rows[0] = rows[k]
    rows[0][1] = 9.0
    return rows[3][1]


@agrees(GRID)
def test_rows_of_a_long_array(a):
    rows = list(a)
    rows.reverse()
    rows[0][0] = 99
    return a[9] * 1


def test_changing_items_through_the_one_list_leaves_the_loop_staged():
    def program(xs):
        history, state = [], np.zeros(2)
        for x in xs:
            history.append({"state": state, "done": False})
            state = state + x
        history[-1]["done"] = history[2]["done"] = True
        return history[-1], history[2], history[3]

    assert "scan" in primitives(program, TEN)


def test_changing_an_array_that_was_appended_once_leaves_the_loop_staged():
    def program(xs):
        history, state = [], np.zeros(2)
        for x in xs:
            history.append(state)
            state = state + x
        history[-1] *= 2
        return history[-1]

    assert "scan" in primitives(program, TEN)


def test_items_that_are_left_in_an_argument_by_several_routes():
    @autolax.convert
    def build(world, xs):
        world.points = [Pt(x) for x in xs]
        world.mobile, world.best = world.points[1:], max(world.points, key=lambda point: point.x)
        world.grid = np.outer(xs, xs)
        world.rows = [row for row in world.grid]

    build(world := types.SimpleNamespace(), TEN)
    assert world.points[5] is world.mobile[4] is world.best
    assert np.shares_memory(world.grid, world.rows[3])


def test_two_copies_of_a_list_that_are_left_in_an_argument():
    @autolax.convert
    def build(world, xs):
        world["points"] = [Pt(x) for x in xs]
        world["everyone"] = list(world["points"])

    build(world := {}, TEN)
    assert world["points"][5] is world["everyone"][5]
