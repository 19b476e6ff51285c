"""A Python number that keeps changing is traced, unless something needs it static."""

import contextlib
import functools
import io
import logging
import types
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Traces

import autolax
from autolax import convert

ONE = jnp.float32(1)
pytestmark = pytest.mark.filterwarnings("ignore:autolax keeps compiling")


def counting(fn, **options):
    """`fn` converted, and a list that gains an entry each time it is traced."""
    traces = Traces()

    def counted(*args, **kwargs):
        traces.append(None)
        return fn(*args, **kwargs)

    return convert(functools.wraps(fn)(counted), **options), traces


def traces_for(fn, cases, **options):
    """How often `fn` is traced for these calls, each of which must give the eager run's result."""
    converted, traces = counting(fn, **options)
    for case in cases:
        got, want = converted(*case), fn(*case)
        assert jax.tree.map(type, got) == jax.tree.map(type, want)
        assert jax.tree.all(jax.tree.map(np.array_equal, got, want)), (case, got, want)
    return len(traces)


def test_a_learning_rate_is_traced():
    def step(x, options):
        return (x - options["rate"] * x if x > 0 else x), options["rate"] / 3 < 1e-3

    assert traces_for(step, [(ONE, {"rate": 0.5**n}) for n in range(20)]) == 3


def test_a_counter_and_a_sum_in_an_object_stay_python_numbers():
    def add(meter, x):
        meter.calls += 1
        if x > 0:
            meter.total += float(x)

    meter, (f, traces) = types.SimpleNamespace(calls=0, total=1e9), counting(add)
    for _ in range(20):
        f(meter, ONE / 8)
    assert repr(meter) == "namespace(calls=20, total=1000000002.5)" and len(traces) == 3


def test_an_int_may_grow_past_32_and_64_bits():
    assert traces_for(lambda x, n: (x, n // 3), [(ONE, 3**k) for k in range(43)]) == 3 + 1 + 3


def test_a_traced_step_number_does_not_make_the_call_wait(monkeypatch):
    monkeypatch.setattr("autolax._boundary.results.unpack", None)
    assert traces_for(lambda x, step: x * step if step % 2 else -x, [(ONE, n) for n in range(9)]) == 3


def _appends(x, n):
    found = []
    for i in range(n):
        found.append(x * i)
    return found


def _unrolled(x, n):
    for i in range(n):
        x = jnp.append(x, i)
    return x


@autolax.do_not_convert
def _is_python(n):
    return type(n) is int


@pytest.mark.parametrize(
    "fn",
    [
        lambda x, n: x * jnp.ones(n),
        lambda x, n: (x, len("ab" * n), {n: 1}),
        lambda x, n: x * _is_python(n),
        lambda x, n: (x, (n + 1) ** 30 % 7),
        lambda x, n: (x, jax.random.key_data(jax.random.key(n * 2**31))),
        lambda x, n: x * jnp.ones(2) if n % 2 else 0.0,
        _appends,
        _unrolled,
    ],
)
def test_a_number_that_is_needed_static_stays_so_for_good(fn):
    assert traces_for(fn, [(ONE, n) for n in range(8)]) <= 8 + 1


def test_one_number_is_traced_while_another_stays_static():
    def f(x, n, calls, rate):
        return x * jnp.ones(n) * rate, calls + 1

    converted, traces = counting(f)
    for calls in range(60):
        if calls == 30:
            traces.clear()
        array, count = converted(ONE, calls % 3, calls, calls / 2)
        assert (array.tolist(), count) == ([calls / 2] * (calls % 3), calls + 1)
    assert not traces


def test_a_call_that_may_overflow_prints_once(capsys):
    def f(x, n):
        print(n)
        return x, n**30

    converted = convert(f)
    assert [converted(ONE, n)[1] for n in range(8)] == [n**30 for n in range(8)]
    assert capsys.readouterr().out.split() == list("01234567")


def test_a_donated_array_outlives_an_overflow():
    f = convert(lambda x, n: (x + 1, n**30), donate_argnames="x")
    assert [f(jnp.ones(2), n)[1] for n in range(8)] == [n**30 for n in range(8)]


def test_a_number_that_is_logged_stays_static(caplog):
    def f(x, step):
        if step % 2:
            logging.warning("step %d", step)
        return x

    converted = convert(f)
    for step in range(8):
        converted(ONE, step)
    assert caplog.messages == ["step 1", "step 3", "step 5", "step 7"]


def test_a_file_is_read_once_by_a_call_whose_number_is_needed_static():
    f, lines = convert(lambda x, n, file: int(file.readline()) * x * jnp.ones(n)), io.StringIO()
    for n in range(1, 6):
        lines.seek(0), lines.write("1\n2\n"), lines.seek(0)
        assert f(ONE, n, lines).tolist() == [1] * n


def test_an_error_of_the_users_does_not_make_a_number_static():
    f, traces = counting(lambda x, rate: x @ jnp.ones(2) * rate)
    for rate in range(20):
        with pytest.raises(TypeError) if rate == 5 else contextlib.nullcontext():
            assert f(jnp.ones(3 if rate == 5 else 2), rate / 2) == rate
    assert len(traces) == 3 + 2  # The call that fails is tried with the number traced, and then static.


def test_static_argnames_and_calls_with_no_array_are_left_alone():
    assert traces_for(lambda x, n: x * n, [(ONE, n) for n in range(6)], static_argnames="n") == 6
    f = convert(lambda n: isinstance(jnp.ones(1) * n, jax.core.Tracer))
    assert not any(f(n / 2) for n in range(6))


def test_under_an_outer_trace_a_float_is_traced_unless_that_shows():
    f, traces = counting(lambda x, rate: x * rate)
    assert [jax.grad(f)(ONE, n / 2) for n in range(9)] == [n / 2 for n in range(9)] and len(traces) == 3

    @convert
    def tick(clock, x):
        clock.time += 0.1
        return x

    clock = types.SimpleNamespace(time=0.0)
    for _ in range(6):
        jax.jit(lambda x: tick(clock, x))(ONE)
    assert type(clock.time) is float and clock.time == 0.1 + 0.1 + 0.1 + 0.1 + 0.1 + 0.1


DTYPES = "int8 int16 int32 uint8 uint16 uint32 float16 float32 bfloat16".split()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda n: {"x": jnp.ones(n)}, "the shape of `state.table['x']`"),
        (lambda n: {"x": jnp.ones(2, DTYPES[n % 9])}, "the dtype of `state.table['x']`"),
        (lambda n: {"size": n}, "the value of `state.table['size']`"),
        (lambda n: {"name": str(n)}, "the value of `state.table['name']`"),
        (lambda n: {"log": (ONE,) * n}, "the length or the keys of `state.table['log']`"),
    ],
)
def test_the_warning_names_the_cause(make, cause):
    f = convert(lambda x, state: x * jnp.eye(state.table.get("size", 1)) * state.rate)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(12):
            f(ONE, types.SimpleNamespace(table=make(n), rate=0.5))
    (warning,) = caught
    assert cause in str(warning.message) and warning.filename == __file__
