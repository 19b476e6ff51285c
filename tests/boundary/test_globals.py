"""Globals and closed-over values never go stale, and what a function does to them happens on every call."""

import dataclasses
import functools
import os
import sys
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import scenario

import autolax

ONE = jnp.float32(1)
RATE, COUNT, BEST, TABLE, PARAMS, LAZY = 0.1, 0, None, None, None, None
LIMITS, EVENTS, MEMO = {}, [], {}


@dataclasses.dataclass
class Settings:
    rate: float = 0.5
    notes: list = dataclasses.field(default_factory=list)
    GAIN = 2


SETTINGS = Settings()


@scenario(compilations=4)
def test_a_number_that_keeps_changing_is_traced(convert):
    global RATE
    step = convert(lambda x: x - RATE * x if x > 0 else x)
    return [step(ONE) for globals()["RATE"] in np.linspace(0, 1, 30).tolist()]


@scenario
def test_a_number_that_is_needed_static_stays_so(convert):
    global COUNT
    fill, seen = convert(lambda x: jnp.full(COUNT, x) if x > 0 else jnp.zeros(COUNT)), []
    for COUNT in range(1, 7):
        seen.append(fill(ONE))
    return seen


def clipped(x):
    return min(x, LIMITS["high"]) * SETTINGS.rate * Settings.GAIN


@scenario
def test_items_attributes_and_class_attributes_that_a_callee_reads(convert):
    fn, seen = convert(lambda x: clipped(x)), []
    for LIMITS["high"], SETTINGS.rate, Settings.GAIN in [
        (2.0, 1.0, 2),
        (3.0, 1.0, 2),
        (3.0, 4.0, 2),
        (3.0, 4.0, 5),
    ]:
        seen.append(fn(5 * ONE))
    return seen


def helper(x):
    return x + 1


@scenario
def test_a_callee_is_defined_again_or_patched_or_shadows_a_builtin(convert):
    fn, original = convert(lambda x: abs(helper(x))), helper
    seen, code = [fn(ONE)], helper.__code__
    try:
        helper.__code__ = (lambda x: x + 7).__code__
        seen.append(fn(ONE))
        globals()["helper"] = lambda x: x - 100
        seen.append(fn(ONE))
        globals()["abs"] = lambda x: x
        return [*seen, fn(ONE)]
    finally:
        original.__code__, globals()["helper"] = code, original
        del globals()["abs"]


@scenario
def test_a_module_of_the_users(convert):
    config = sys.modules["config_of_a_test"] = types.ModuleType("config_of_a_test")

    def scaled(x):
        from config_of_a_test import SHIFT

        return x * config.SCALE + SHIFT

    fn, seen = convert(scaled), []
    for config.SCALE, config.SHIFT in [(1, 0), (2, 0), (2, 5), (3, 5), (4, 5), (5, 5)]:
        seen.append(fn(ONE))
    return seen


@scenario
def test_a_function_that_is_left_alone_reads_a_global(convert):
    global RATE
    alone = autolax.do_not_convert(lambda x: x * RATE)
    fn, seen = convert(lambda x: alone(x) + RATE), []
    for RATE in (1.0, 2.0, 3.0, 4.0):
        seen.append(fn(ONE))
    return seen


@scenario
def test_the_environment(convert):
    fn, seen = convert(lambda x: x * float(os.getenv("GAIN_OF_A_TEST", "1")) + len(os.environ["PATH"])), []
    for gain in "23":
        seen.append(fn(ONE))
        os.environ["GAIN_OF_A_TEST"] = gain
    del os.environ["GAIN_OF_A_TEST"]
    return seen


@scenario(compilations=2)
def test_a_numpy_table_is_changed_in_place(convert):
    global TABLE
    TABLE, seen = np.arange(4.0), []
    fn = convert(lambda i: TABLE[i] + TABLE.sum())
    for n in range(9):
        TABLE[2] = n
        seen.append(fn(np.int64(2)))
    return seen


@scenario
def test_a_changing_table_that_is_needed_static(convert):
    global TABLE
    fn, seen = convert(lambda x: x + jnp.ones(int(TABLE[0]))), []
    for n in (1, 2, 3):
        TABLE = np.array([n, 5])
        seen.append(fn(ONE))
    return seen


def test_a_large_table_is_an_argument_and_no_constant():
    table = np.arange(100_000.0)
    fn = autolax.convert(lambda i: table[i] + table[i + 1] if i > 0 else table[i + 2])
    assert fn(np.int64(3)) == 7
    table[3] = 10
    assert fn(np.int64(3)) == 14
    assert len(jax.jit(fn).lower(jnp.int32(3)).as_text()) < 1.2 * 2 * table.nbytes


@scenario(compilations=2)
def test_new_parameters_need_no_new_compilation(convert):
    global PARAMS
    PARAMS, seen = {"w": jnp.ones(2), "b": [ONE]}, []
    fn = convert(lambda x: jax.tree.map(lambda p: p * x, PARAMS) if x > 0 else PARAMS)
    for _ in range(9):
        seen.append(PARAMS := fn(2 * ONE))
    return seen


@scenario
def test_a_closure_holds_a_tracer_of_each_outer_trace(convert):
    weight = None
    fn = convert(lambda x: weight * x if x > 0 else x)

    def loss(w):
        nonlocal weight
        weight = w
        return fn(3 * ONE) ** 2

    return [jax.grad(loss)(w * ONE) for w in (1, 2)]


def keep_best(x):
    global BEST, COUNT
    COUNT += 1
    if BEST is None or x < BEST:
        BEST = x


@scenario
def test_globals_are_assigned_on_the_path_taken(convert):
    global BEST, COUNT
    BEST, COUNT, fn, seen = None, 0, convert(keep_best), []
    for x in (5, 7, 3, 4, 1, 2):
        fn(np.float64(x))
        seen.append((BEST, COUNT, type(COUNT).__name__))
    return seen


@scenario
def test_a_closed_over_variable_counts_the_iterations_until_an_exception(convert):
    evaluations = 0

    def halve(x):
        nonlocal evaluations
        while x > 1:
            evaluations += 1
            if x == 3:
                raise ValueError("three")
            x /= 2

    fn = convert(halve)
    fn(np.float64(64))
    with pytest.raises(ValueError):
        fn(np.float64(12))
    return evaluations


@scenario(compilations=1)
def test_a_global_list_grows(convert):
    def watch(x):
        if x < 0:
            EVENTS.append("negative")
        EVENTS.append(x)

    EVENTS.clear()
    fn = convert(watch)
    for x in (1, -1, 1, -2, 4):
        fn(np.float64(x))
    return list(EVENTS)


@scenario
def test_a_global_list_grows_in_a_loop_whose_length_is_traced(convert):
    def halve(x):
        while x > 1:
            x /= 2
            EVENTS.append({"x": x})

    EVENTS.clear()
    fn = convert(halve)
    fn(np.float64(9)), fn(np.float64(3))
    return list(EVENTS)


@scenario
def test_a_global_list_is_read_as_it_grows(convert):
    def watch(x):
        EVENTS.append(x)
        return sum(EVENTS) / len(EVENTS)

    EVENTS.clear()
    return list(map(convert(watch), np.arange(4.0)))


def test_a_global_list_grows_on_each_run_of_an_outer_jit():
    def watch(x):
        if x < 0:
            EVENTS.append(x)
        return x

    EVENTS.clear()
    fn = jax.jit(autolax.convert(watch))
    for x in (1, -1, -2):
        fn(x * ONE)
    jax.effects_barrier()
    assert EVENTS == [-1, -2]


@scenario
def test_stores_into_a_global_array_and_dict(convert):
    global TABLE

    def tally(i):
        row = TABLE[1]
        row[i] += 1
        if i > 0:
            MEMO["positive"] = MEMO.get("positive", 0) + 1

    TABLE, fn = np.zeros((2, 3), int), convert(tally)
    MEMO.clear()
    return [(fn(np.int64(i)), TABLE.copy(), dict(MEMO)) for i in (0, 2, 0, 1, 1)]


@scenario
def test_a_table_that_is_built_on_first_use(convert):
    global LAZY

    def look_up(x):
        global LAZY
        if LAZY is None:
            LAZY = np.array([3, 1, 3])
        return x + jnp.asarray(np.unique(LAZY))

    LAZY, fn = None, convert(look_up)
    return [fn(ONE) for _ in range(3)], LAZY


@scenario
def test_a_global_is_passed_as_an_argument_too(convert):
    def bump(settings, x):
        settings.rate += 1
        return x * SETTINGS.rate

    SETTINGS.rate, fn = 1.0, convert(bump)
    return [fn(each, ONE) for each in (Settings(), SETTINGS, Settings(), SETTINGS)], SETTINGS.rate


@scenario
def test_a_class_counts_calls(convert):
    class Model:
        calls = 0

        def __call__(self, x):
            Model.calls += 1
            return x

    fn = convert(Model())
    return [fn(ONE) for _ in range(3)], Model.calls


@scenario
def test_a_cache_is_cleared(convert):
    global RATE
    rate = functools.cache(lambda: RATE)
    fn, seen = convert(lambda x: x * rate()), []
    for RATE in (1.0, 2.0):
        rate.cache_clear()
        seen.append(fn(ONE))
    return seen


def test_a_refusal_leaves_the_globals_as_they_were():
    def refused(x):
        global COUNT
        COUNT += 1
        return jnp.arange(x)

    global COUNT
    COUNT = 3
    with pytest.raises(autolax.ConversionError, match="cannot be traced"):
        autolax.convert(refused)(ONE)
    assert type(COUNT) is int and COUNT == 3


def test_a_tracer_of_an_outer_trace_is_not_left_in_a_global():
    global BEST
    BEST = None
    with pytest.raises(autolax.ConversionError, match="`BEST`, which outlives"):
        jax.jit(autolax.convert(keep_best))(ONE)
    assert BEST is None
