"""A size that the data decide, where an operation takes only a static one."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import agrees, scenario

import autolax

LABELS = np.array([0, 2, 1, 2, 2, 0])
NOISE = np.random.default_rng(0).normal(size=12)


def confusion(truth, guess):
    print("counting")
    size = max(truth.max(), guess.max()) + 1
    table = np.zeros((size, size), int)
    np.add.at(table, (truth, guess), 1)
    return table


test_a_shape = agrees((LABELS, LABELS[::-1]), (LABELS * 2, LABELS), (LABELS, LABELS))(confusion)


@agrees(NOISE, -NOISE)
def test_one_size_after_another(x):
    kept = x[x > 0]
    identity = np.eye(len(kept))
    return np.tile(identity, (int((kept > 0.5).sum()), 1))


@agrees(NOISE, -abs(NOISE))
def test_a_list_that_is_spelled_out(x):
    found = [v for v in x if v > 0]
    return tuple(found), max(0, *found, -1)


@agrees((NOISE, 4), (NOISE, 0))
def test_a_method_of_what_is_a_selection_on_one_path(x, n):
    pairs = np.array([])
    for i in range(n):
        for j in range(i):
            pairs = np.append(pairs, [x[i], x[j]])
    return pairs.reshape(-1, 2)


@agrees(NOISE)
def test_a_store_into_a_view_reaches_the_selection(x):
    kept = x[x > 0]
    kept.reshape(-1, 1)[0] = 9
    np.flip(kept)[0] = 7
    return kept


@agrees(2, 3)
def test_an_integer_for_the_standard_library(n):
    return collections.deque([1, 2, 3], maxlen=int(n) - 1), list(itertools.permutations(range(3), int(n) - 1))


@scenario
def test_what_comes_before_the_size_happens_once(convert):
    rng, calls, x = np.random.default_rng(0), [], np.zeros(2, int)

    @convert
    def program(x):
        x += 1
        calls.append(rng.random())
        return np.eye(x.sum())

    return [program(x) for _ in range(3)], calls, x


@agrees(NOISE)
def test_draws_of_such_a_size_keep_to_the_stream(x):
    rng, kept = np.random.default_rng(1), x[x > 0]
    first = rng.normal(size=kept.shape), rng.normal(kept), rng.choice(kept, size=(2, len(kept)))
    rng.shuffle(kept)
    return first, kept, rng.random()


@agrees(NOISE, or_refused=True)
def test_a_list_is_never_shuffled_as_a_copy(x):
    kept = [v for v in x if v > 0]
    np.random.default_rng(1).shuffle(kept)
    return kept


@scenario(compilations=3)
def test_sizes_that_come_back_compile_once(convert):
    identity = convert(lambda labels: np.eye(labels.max() + 1))
    return [identity(LABELS * scale) for scale in (1, 2, 1, 2, 2, 1)]


def test_it_is_refused_where_the_call_cannot_be_made_again():
    identity = autolax.convert(lambda labels: jnp.eye(labels.max()))
    identity(LABELS)
    for transformed in (jax.jit(identity), identity.lower, lambda labels: autolax.to_lax(identity, labels)):
        with pytest.raises(autolax.ConversionError, match="traced"):
            transformed(LABELS)


def test_a_size_that_changes_in_a_compiled_loop_is_refused():
    def program(limit):
        total, i = 0.0, 1
        while total < limit:
            total += np.eye(i).sum()
            i += 1
        return total

    with pytest.raises(autolax.ConversionError, match=r"np\.eye\(i\)"):
        autolax.convert(program)(np.float64(9))


def test_a_size_that_keeps_changing_warns_with_its_line():
    @autolax.convert
    def identity(labels):
        return np.eye(labels.max())

    with pytest.warns(UserWarning, match=r"a size in .*np\.eye"):
        for most in range(1, 12):
            assert identity(np.array([0, most])).shape == (most, most)
