"""An iteration costs what it touches. This is read from the compiled text and from XLA's log, with no clock."""

import itertools
import os
import random
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from oracle import check
from scripts import load

import autolax
from autolax._lower.wide_call import wide_call

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is about XLA's CPU back end")
SIZE = 40_009  # Over 256 KiB, and unlike any other number in the text.
STATEMENTS = [
    "a[i], a[j] = a[j], a[i]",
    "total += a[j]; a[j] = b[i]",
    "old = b[j]; b[j] = a[i]; a[i] = old",
    "if a[i] > b[j]: a[i], b[j] = b[j], a[i]",
    "view[i] += a[j]",
    "while a[j] > 0.5: a[j], b[j] = a[j] / 2, a[j]",
    "for k in range(j % 3): a[k], total = total, a[k]",
    "total += a[max(0, j - 3) : j + 1].sum(); a[i] = 0.25",
    "if a[i] < a[j]: a[i], a[j] = np.sin(a[j]), a[i]",
    "if b[j] > 0.5: b[i] = np.sin(b[j]); b[j] += b[i + 1]; total += np.exp(b[j // 2])",
]
ARGS = (*np.random.default_rng(0).random((2, SIZE)), np.random.default_rng(1).integers(0, SIZE, 50))


def generated(seed):
    body = "".join(
        f"\n        {line}" for line in [STATEMENTS[seed], *random.Random(seed).sample(STATEMENTS, 2)]
    )
    return f"""
import numpy as np

def loop(a, b, picks):
    a, b, total = np.array(a, float), np.array(b, float), 0.0
    view = b[5:]
    for i, j in enumerate(picks):{body}
    return a, b, total
"""


def in_loops(text):
    """The lines of each computation that a `while` runs, directly or not."""
    computations = {m[1]: m[0] for m in re.finditer(r"(?ms)^(?:ENTRY )?%([\w.\-]+) \(.*?^}", text)}
    names = re.findall(r"body=%([\w.\-]+)", text)
    assert names
    for name in names:
        names += (
            set(re.findall(r"%([\w.\-]+)", computations[name])).intersection(computations).difference(names)
        )
    return itertools.chain.from_iterable(computations[name].splitlines() for name in names)


def compiled_text(fn, *args):
    """That of a direct call. `lower` would give every window the room for its whole array."""
    run = jax.extend.core.jaxpr_as_fun(autolax.convert(fn)._traced(args, {})[0])
    with jax.enable_x64(True):
        return jax.jit(lambda *args: wide_call(run, *args)).lower(*args).compile().as_text()


def assert_native_and_in_place(text):
    assert [line for line in in_loops(text) if re.search(rf"\[{SIZE}\]\S* copy\(", line)] == []
    assert "xla_cpu_small_call" in text


def test_a_new_key_under_a_condition_copies_no_table():
    def distinct(keys):
        seen = set()
        for key in keys:
            if key > 0:
                seen.add(key)
        return jax.numpy.asarray(len(seen))

    lines = in_loops(compiled_text(distinct, np.arange(SIZE)))
    assert [line for line in lines if re.search(r"\[\d{5,}\]\S* copy\(", line)] == []


@pytest.mark.parametrize("seed", range(len(STATEMENTS)))
def test_no_iteration_copies_an_array(seed, tmp_path):
    loop = load(tmp_path / "loops.py", generated(seed)).loop
    check(loop, ARGS)
    assert_native_and_in_place(compiled_text(loop, *ARGS))


@pytest.mark.parametrize("x64", [False, True])
def test_nor_does_it_under_an_outer_jit(x64, tmp_path):
    loop = load(tmp_path / "loops.py", generated(3)).loop
    with jax.enable_x64(x64):
        assert_native_and_in_place(jax.jit(autolax.convert(loop)).lower(*ARGS).compile().as_text())


def test_xla_does_not_fall_back_to_dispatching_each_operation(tmp_path):
    script = tmp_path / "loops.py"
    calls = "\nimport autolax\nautolax.convert(loop)(*np.ones((2, 40_009)), np.arange(50))\n"
    script.write_text("".join(generated(seed) + calls for seed in (0, 3, 5)), encoding="utf-8")
    env = os.environ | {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "thunk_emitter=2"}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, check=True)
    assert "as a call thunk" not in done.stderr


def recent_mean(xs, starts):
    return [xs[max(0, i - 3) : i + 1].mean() for i in starts]


def row_sums(xs, starts):
    return [xs[starts[i] : starts[i] + starts[i] % 7].sum() for i in range(len(starts))]


@pytest.mark.parametrize("fn", [recent_mean, row_sums])
def test_a_window_costs_its_own_length(fn):
    args = ARGS[0], ARGS[2]
    check(fn, args)
    text = compiled_text(fn, *args)
    assert not re.search(rf"\b{SIZE}[\d,]*\]\S* (select|compare|iota)\(", text)


@pytest.mark.parametrize("size", [16, 37, 200])
def test_a_sum_in_a_native_loop_has_all_its_terms(size):
    def recurrence(rows):
        state = np.ones(rows.shape[1])
        for row in rows:
            state = row / (row @ state) + state.sum() / size
        return state

    check(recurrence, np.random.default_rng(0).random((12, size)))


class Counter:
    count = 0


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("shape", [(), (8,), (500,)])
def test_a_result_that_a_branch_only_passes_on_keeps_its_buffer(shape, optimize):
    def program(n, m, x):
        halved, counter = x, Counter()
        for _ in range(m, n):
            counter.count += 1
            halved = halved * 0.5
        if m == 0:
            return 1 + x * x, counter.count
        return halved, counter.count

    args = jax.numpy.int32(5), jax.numpy.int32(3), jax.numpy.full(shape, 0.75)
    np.testing.assert_array_equal(autolax.convert(program, optimize=optimize)(*args)[0], program(*args)[0])
