"""Results whose type, structure or size depends on the data. A direct call gives the eager run's own."""

from collections import Counter, deque
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import DIGITS, GRID, TEN, agrees, check

import autolax


@dataclass
class Found:
    place: int


@dataclass
class Missing:
    reason: str


@agrees((DIGITS, 9), (DIGITS, 7), (DIGITS, -1))
def test_none_or_an_object_of_either_class(xs, wanted):
    if wanted < 0:
        return None
    for i, x in enumerate(xs):
        if x == wanted:
            return Found(i)
    return Missing(f"no {wanted} among {len(xs)}")


@agrees(1.0, -1.0)
def test_a_dict_has_other_keys(x):
    report = {"value": x}
    if x < 0:
        report["warning"] = "negative"
    return report


@agrees((GRID, 4), (GRID, 0))
def test_selections_come_back_at_their_length(a, n):
    return a[:n], a[a > 5 * n], np.unique(a[:, 0] // 8), np.concatenate([a[:n, 0], a[a < 0]])


@agrees((DIGITS, 0), (DIGITS, 5), (DIGITS, -2), raises=ValueError)
def test_arrays_are_made_at_a_traced_size(xs, more):
    n = xs[1] + more - 1
    return np.zeros((n, 2)), np.full(n, 7), jnp.arange(n)


def test_an_argument_that_no_buffer_can_stand_for_becomes_static():
    check(lambda n: np.zeros((n, n)) + np.linspace(0, 1, n), 2, 3)


def test_the_types_are_those_of_the_eager_run():
    def collect(xs, ys):
        ints, scalars, rows, counts = [], deque(), [], Counter()
        while xs[len(ints)] < 5:
            scalars.append(xs[len(ints)])
            ints.append(int(scalars[-1]))
            rows.append(ys * len(ints))
            counts[ints[-1]] += 1
        return ints, ints[0], scalars, scalars[0], rows[0], counts, xs[xs > 2], jnp.stack(rows)

    def types(results):
        return [(type(x), getattr(x, "dtype", None), getattr(x, "shape", None)) for x in results]

    args = DIGITS, jnp.asarray(TEN)
    got, want = autolax.convert(collect)(*args), collect(*args)
    assert types(got) == types(want)
    assert [type(got[n][0]) for n in (0, 2, 4)] == [type(want[n][0]) for n in (0, 2, 4)]


def test_each_call_gives_a_new_list():
    positive = autolax.convert(lambda xs: [x for x in xs if x > 0])
    positive(TEN).clear()
    assert positive(TEN) == [x for x in TEN if x > 0]


@pytest.mark.parametrize(
    "program",
    [
        lambda xs: "up" if xs[0] > 0 else None,
        lambda xs: xs[xs > 0],
        lambda xs: [x for x in xs if x > 0],
        lambda xs: {x: 2 * x for x in xs[xs > 0]},
    ],
)
@pytest.mark.parametrize("transform", [jax.jit, lambda fn: lambda xs: jax.vmap(fn)(xs[None])])
def test_such_a_result_is_refused_under_a_transformation(program, transform):
    with pytest.raises(autolax.ConversionError):
        transform(autolax.convert(program))(TEN)


@agrees(np.array([3, 1, 3]), np.array([7, 1, 3]))
def test_none_or_a_dict_with_traced_keys(xs):
    if xs[0] > 5:
        return None
    return {int(x): 1 for x in xs}
