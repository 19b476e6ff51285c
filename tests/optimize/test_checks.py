"""A loop that may raise is batched or counted like any other, and raises what the eager run raises first."""

import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import check

import autolax

N = 3000
TABLE = np.arange(50.0) + 1
ERRORS = IndexError, ZeroDivisionError, ValueError


def indices(**bad):
    """Indices into `TABLE`, but for those given as `at7=99`."""
    found = np.random.default_rng(0).integers(1, 49, N)
    for name, value in bad.items():
        found[int(name[2:])] = value
    return found


INDICES = [
    indices(),
    indices(at0=50),
    indices(at2999=-51),
    indices(at700=77, at701=0, at2000=88),
    indices(at1500=0, at1501=99, at2500=0),
]


def gathered(table, idx, out, n):
    own = np.zeros(len(idx))
    for i in range(len(idx)):
        own[i] = table[idx[i]] * 2
    return own


def gathered_in_place(table, idx, out, n):
    for i in range(len(idx)):
        out[i] = table[idx[i]] * 2


def counted(table, idx, out, n):
    counts, hits = np.zeros(50, int), 0
    for k in idx:
        counts[k] += 1
        if k > 20:
            hits += 1
    return counts, hits


def counted_in_place(table, idx, out, n):
    for k in idx:
        table[k] += 1


def two_errors(table, idx, out, n):
    total = 0.0
    for k in idx:
        total += table[k] + 7 // int(k)
    return total


def nested(table, idx, out, n):
    total = 0.0
    for row in idx.reshape(60, 50):
        for k in row:
            total += table[k]
    return total


def traced_length(table, idx, out, n):
    total = 0.0
    for i in range(n):
        total += np.exp(-table[idx[i]]) + 7 // int(idx[i])
    return total


def traced_length_in_place(table, idx, out, n):
    for i in range(n):
        out[i] = np.exp(-table[idx[i]])


def triangle(table, idx, out, n):
    total = 0.0
    for i in range(200):
        for j in range(i, 200):
            total += np.exp(-table[idx[15 * j]] / (i + 1))
    return total


def sequential(table, idx, out, n):
    level = 0.0
    for k in idx:
        level = level / 2 + table[k + int(level > 1e9)] + 7 // int(k)
    return level


def sequential_in_place(table, idx, out, n):
    for i in range(1, len(idx)):
        out[i] = out[i - 1] / 2 + table[idx[i]]


def listed_and_stored(table, idx, out, n):
    items = []
    for i in range(len(idx)):
        out[i] = table[idx[i]]
        items.append(out[i] * 2)
    return np.array(items)


def with_an_inner_while(table, idx, out, n):
    steps = 0
    for k in idx:
        x = table[k] * (k < 50)  # After a failure this may be 0, which never gets there.
        while x < 100:
            x, steps = x * 2, steps + 1
    return steps


def chased(table, idx, out, n):
    i = 0
    while i < n and table[idx[i]] > 0:
        out[i] = 7 // int(idx[i])
        i += 1
    return i


def caught(table, idx, out, n):
    total = 0.0
    try:
        for i in range(len(idx)):
            total += table[idx[i]]
    except IndexError as error:
        return total, i, isinstance(error, LookupError)
    return total, i, False


def printed(table, idx, out, n):
    for i in range(690, 710):
        print(i, int(table[idx[i]]))


BECOMES = {
    gathered: ["batched"],
    gathered_in_place: ["batched"],
    counted: ["batched"],
    counted_in_place: ["while_loop"],
    two_errors: ["batched"],
    nested: ["batched", "batched"],
    traced_length: ["fori_loop"],
    traced_length_in_place: ["fori_loop"],
    triangle: ["batched", "batched"],
    sequential: ["scan"],
    sequential_in_place: ["while_loop"],
    listed_and_stored: ["while_loop"],
    with_an_inner_while: ["scan", "while_loop"],
    chased: ["while_loop"],
    caught: ["while_loop"],
    printed: ["scan"],
}


@pytest.mark.parametrize("program", BECOMES, ids=lambda program: program.__name__)
def test_the_first_failure_and_the_state_that_it_leaves(program):
    check(program, *((TABLE, idx, np.zeros(N), N) for idx in INDICES), raises=ERRORS)


@pytest.mark.parametrize("program", BECOMES, ids=lambda program: program.__name__)
def test_what_a_loop_with_checks_becomes(program):
    explained = str(autolax.explain(program, TABLE, indices(), np.zeros(N), np.int64(N)))
    words = explained.replace(":", " ").replace(",", " ").split()
    assert [word for word in words if word in ("batched", "scan", "fori_loop", "while_loop")] == BECOMES[
        program
    ]


def test_a_failure_ends_a_very_long_loop():
    check(traced_length, (TABLE, indices(), np.zeros(N), np.int64(10**15)), raises=IndexError)


@pytest.mark.parametrize("program", [gathered, nested, traced_length, sequential, with_an_inner_while])
def test_only_a_lane_that_fails_raises(program):
    def lane(idx):
        return autolax.convert(lambda idx: program(TABLE, np.asarray(idx), None, idx[0] * 0 + N))(idx)

    good = jnp.stack([indices(), indices()[::-1]])
    expected = [program(TABLE, np.asarray(idx), None, N) for idx in good]
    np.testing.assert_allclose(jax.vmap(lane)(good), expected, rtol=1e-6)
    with pytest.raises(Exception, match="index 77 is out of bounds"):
        jax.block_until_ready(jax.vmap(lane)(good.at[1, 700].set(77).at[1, 900].set(88)))


PARTITION = """
import numpy as np, autolax

def partition(xs):
    a, p = xs.copy(), 0
    for i in range(len(a)):
        if a[i] < 0.5:
            a[i], a[p] = a[p], a[i]
            p += 1
    return a

xs = np.random.default_rng(0).random(100_000)
assert (autolax.convert(partition)(xs) == partition(xs)).all()
"""


def test_checks_leave_a_loop_over_a_large_array_one_kernel(tmp_path):
    (path := tmp_path / "partition.py").write_text(PARTITION)
    logged = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=2"}
    ran = subprocess.run([sys.executable, path], env=logged, capture_output=True, text=True, check=True)
    assert "as a call thunk" not in ran.stderr


def test_a_loop_over_a_large_array_has_its_derivative_and_its_lanes():
    def level(xs, idx):
        total = 0.0
        for k in np.asarray(idx):
            total = total / 2 + np.asarray(TABLE)[k + int(total > 1e9)] * xs[k]
        return total

    xs, idx = jnp.ones(100_000), jnp.asarray(indices()[:40])
    expected = np.zeros(len(xs))
    np.add.at(expected, idx, TABLE[idx] * 0.5 ** np.arange(39, -1, -1))
    slopes = jax.vmap(jax.grad(autolax.convert(level)), (None, 0))(xs, jnp.stack([idx, idx]))
    np.testing.assert_allclose(slopes, [expected] * 2, rtol=1e-5)
