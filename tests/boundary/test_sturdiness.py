"""Failures leave nothing behind, threads do not meet, and size is no obstacle."""

import gc
import runpy
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Traces

from autolax import ConversionError, convert, do_not_convert

ONE = jnp.float32(1)


def load(tmp_path, source):
    path = tmp_path / "generated.py"
    path.write_text(source)
    return runpy.run_path(str(path))["f"]


@do_not_convert
def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("under_outer_trace", [False, True])
@pytest.mark.parametrize("error", [ConversionError, KeyboardInterrupt])
def test_a_failed_trace_leaves_the_callers_objects_as_they_were(error, under_outer_trace):
    shared, state, buffer = {"n": 0}, {"log": [1]}, np.zeros(2)

    def f(x, state, buffer):
        state["log"].append(x)
        buffer[0] = shared["n"] = 5
        if x > 0:
            shared["n"] = x
            return interrupt() if error is KeyboardInterrupt else jnp.ones(x)

    g = convert(f, jit=False if under_outer_trace else None)
    with pytest.raises(error):
        (jax.jit(lambda x: g(x, state, buffer)) if under_outer_trace else lambda x: g(x, state, buffer))(ONE)
    assert (shared, state, list(buffer)) == ({"n": 0}, {"log": [1]}, [0, 0])
    assert convert(lambda x: x if x > 0 else -x)(-ONE) == 1


def test_no_tracer_outlives_its_trace():
    def f(xs, n):
        best, sums = None, []
        for x in xs:
            assert x < 100, f"{x} is too large"
            sums.append(x if x > 0 else -x)
        while n > 0:
            if best is None or n > best:
                best = n
            n -= 1
            if n == 7:
                break
        return jnp.stack(sums), 0 if best is None else best

    with jax.checking_leaks():
        assert convert(f)(jnp.arange(10.0), jnp.int32(3))[1] == 3


def test_threads_convert_and_call_at_once():
    def collatz(n, extra):
        steps = extra
        while n != 1:
            n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
        return steps

    shared = convert(collatz)

    def work(k):
        return int((shared if k % 2 else convert(collatz))(jnp.int32(k + 5), k % 3))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [collatz(k + 5, k % 3) for k in range(8)]


def test_a_dropped_closure_is_freed():
    class Payload:
        scale = 2.0

    def make():
        payload = Payload()
        f = convert(lambda x: x * payload.scale if x > 0 else x)
        assert f(ONE) == 2
        return weakref.ref(payload)

    payload = make()
    gc.collect()
    assert payload() is None


def test_a_function_of_2000_lines(tmp_path):
    lines = "".join(
        f"    if k % 7 == {i % 7}:\n        k += 1\n    x = x + k\n    k += {i}\n" for i in range(500)
    )
    f = load(tmp_path, f"def f(x, k):\n{lines}    return x if x > 0 else -x\n")
    assert convert(f)(jnp.int32(1), 0) == f(1, 0)


def test_a_chain_of_300_elifs(tmp_path):
    arms = "".join(f"    elif n == {i}:\n        y = {i * i}\n" for i in range(1, 300))
    f = load(
        tmp_path,
        f"def f(n):\n    if n == 0:\n        y = -1\n{arms}    else:\n        y = -2\n    return y\n",
    )
    cases = [0, 17, 299, 300]
    assert list(jax.vmap(convert(f))(jnp.array(cases))) == [f(n) for n in cases]


def test_200_early_returns(tmp_path):
    guards = "".join(f"    if x > {1000 - i}:\n        return {i}\n    x = x + 1\n" for i in range(200))
    f = load(tmp_path, f"def f(x):\n{guards}    return x\n")
    cases = [2000, 900, 0]
    assert list(jax.vmap(convert(f))(jnp.array(cases))) == [f(x) for x in cases]


def test_nested_loops_are_traced_a_polynomial_number_of_times(tmp_path):
    heads = "".join(
        f"{'    ' * (d + 1)}t{d} = 0\n{'    ' * (d + 1)}for i{d} in range(n):\n" for d in range(8)
    )
    sums = "".join(f"{'    ' * (d + 1)}t{d - 1} += t{d}\n" for d in range(7, 0, -1))
    traces = Traces()
    f = load(tmp_path, f"def f(n, note):\n{heads}{'    ' * 9}t7 += note()\n{sums}    return t0\n")

    @do_not_convert
    def note():
        next(counter)
        return 0.5

    counter = (traces.append(None) for _ in iter(int, 1))
    assert convert(f)(jnp.int32(2), note) == 128
    assert len(traces) <= 12


def test_a_store_into_permuted_rows_reads_them_first():
    """XLA's CPU back end has fused these into an update that overwrites what it has yet to read."""

    def f(rows, order):
        rows = rows[order]
        rows[-1] = rows[-1, ::-1]
        return rows

    rows, order = np.arange(6, dtype=np.float32).reshape(3, 2), np.arange(3)
    assert convert(f)(rows, order).tolist() == [[0, 1], [2, 3], [5, 4]]


def test_a_refusal_at_run_time_passes_the_users_handler():
    def f(k):
        try:
            return 1000 ** int(k)
        except Exception:
            return -1

    assert convert(f)(jnp.int32(3)) == 1000**3
    with pytest.raises(ConversionError, match="64 bits"):
        convert(f)(jnp.int32(30))


def test_a_carried_list_may_be_replaced_and_changed():
    def f(x, n):
        pair = [1.0, 2.0]
        while n > 0:
            if x > n:
                pair = [pair[1], x]
            pair[0] += n
            n -= 1
        return pair

    assert convert(f)(3 * ONE, jnp.int32(5)) == f(3.0, 5)
