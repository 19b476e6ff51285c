"""64 bits cross the boundary both ways, and results have the eager run's types."""

import copy
import math
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from autolax import ConversionError, convert

ONE = jnp.float32(1)
BIG = 2**40 + 1


def exactly(value):
    """`value` in a form that is equal only if all types, dtypes and bits are."""
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, value.flags.writeable, value.tolist()
    if isinstance(value, jax.Array):
        return jax.Array, value.dtype, value.tolist()
    if isinstance(value, types.SimpleNamespace | dict):
        return type(value), exactly(list(getattr(value, "__dict__", value).items()))
    return type(value), list(map(exactly, value)) if isinstance(value, list | tuple) else value


def same_as_eager(fn, *cases, **options):
    converted = convert(fn, **options)
    for case in cases:
        ours, theirs = copy.deepcopy(case), copy.deepcopy(case)
        assert exactly([converted(*ours), ours]) == exactly([fn(*theirs), theirs])


@pytest.mark.parametrize(
    "array",
    [
        np.array([BIG, 3]),
        np.array([2**63 + 1, 3], np.uint64),
        np.array([1 + 2**-40, 3]),
        np.array([1j + 2**-40 + 1, 3]),
        np.array([1.5, 3], np.float32),
        np.array([100, 3], np.int8),
    ],
    ids=lambda array: array.dtype.name,
)
def test_numpy_arrays_and_scalars_keep_their_dtype(array):
    same_as_eager(lambda a, s: (a + 1, a[0] - s, s, a[0] == s, {"k": a[:1] * 1}), (array, array[1]))


def test_python_numbers_come_back_as_python_numbers():
    def f(a, x):
        count = 0
        for value in a:
            if value > 2:
                count += 1
        return count, int(a[0]) + 1, float(a[0]) / 4, bool(a[1] > 2), complex(a[1]), x + 1

    same_as_eager(f, (np.array([BIG, 3, 1] * 4), ONE))


def test_an_array_with_no_axes_stays_an_array():
    def f(a):
        b = np.zeros(())
        b += a
        return b, a + 1

    same_as_eager(f, (np.array(1.0),))


def test_the_items_of_a_list_that_a_staged_loop_built_have_the_eager_types():
    def f(a, x):
        rows = []
        for i, value in enumerate(a):
            rows.append((i, int(value) * 2, float(value), value + 1, a[:2] + value, x * i))
        return rows

    same_as_eager(f, (np.arange(BIG, BIG + 20), ONE))


def test_what_is_left_in_an_argument_has_the_eager_types():
    def f(state, a):
        state.total += float(a[0])
        state.last, state.rest = a[0], a * 2
        a[1] += 2**-40

    same_as_eager(f, (types.SimpleNamespace(total=1e9), np.array([0.125, 1.0, 0.1])))


def test_a_returned_view_of_an_argument_shares_its_memory():
    a = np.arange(4.0)
    convert(lambda a: a[1:3])(a)[0] = 9
    assert a.tolist() == [0, 9, 2, 3]


def test_the_values_in_an_exception_have_the_eager_types():
    def f(a):
        if a[0] > 0:
            raise ValueError(f"{a[0]} is too large", int(a[0]), a[0], a / 4)

    errors = []
    for fn in (f, convert(f)):
        with pytest.raises(ValueError) as caught:
            fn(np.array([BIG, 2]))
        errors.append(exactly(caught.value.args))
    assert errors[0] == errors[1]


def test_dynamic_numbers_have_64_bits():
    def f(n, rate):
        return (n + 1 if n > 0 else -n), rate * 2

    same_as_eager(f, (3, 0.1), (BIG, 1e300), (-(2**62), 0.1), dynamic_argnames=("n", "rate"))
    with pytest.raises(ConversionError, match="does not fit in 64 bits"):
        convert(f, dynamic_argnames="n")(2**64, 0.1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: 2**60 + 1 if x > 0 else 0.5,
        lambda x: False if x > 0 else 3,
        lambda x: 300 if x > 0 else np.uint8(7),
        lambda x: [2**70 if x > 0 else 1],
    ],
)
def test_a_choice_of_numbers_gives_the_one_that_the_eager_run_gives(f):
    same_as_eager(f, (ONE,), (-ONE,))


def test_false_left_in_an_argument_stays_false():
    def f(state, x):
        if x > 0:
            state["found"] = int(x)

    same_as_eager(f, ({"found": False}, ONE), ({"found": False}, -ONE))


def test_the_users_x64_setting_is_a_part_of_the_cache_key():
    f = convert(lambda a: (a * 2, jnp.zeros(1), jnp.asarray(a)))
    for x64 in (False, True, False):
        with jax.enable_x64(x64):
            assert exactly(f(np.ones(1))) == exactly(f.__wrapped__(np.ones(1)))


def test_a_library_gets_the_arrays_in_a_container_at_its_own_width():
    same_as_eager(
        lambda tree: jax.lax.cond(True, lambda t: t[0], lambda t: jnp.ones(1), tree), ([np.ones(1)],)
    )


def test_a_call_with_only_jax_results_does_not_wait(monkeypatch):
    def f(x, weights):
        steps = 0
        while x > 1:
            x, steps = x / 2, steps + 1
        return x * steps * weights

    monkeypatch.setattr("autolax._boundary.results.unpack", None)
    assert convert(f)(8 * ONE, np.ones(2)).tolist() == [3, 3]


def smallest_step(x, start):
    """It gives `x` in `float32`, where the sum does not grow."""
    order = np.argsort(start + np.array([2**-40, 0]))
    return x * (np.linalg.solve(np.diag(order + 1.0), np.ones(2))[0] + order.argmax() + 2)


@pytest.mark.parametrize("jit", [None, False])
@pytest.mark.parametrize(
    "outer",
    [jax.jit, jax.grad, lambda f: jax.jit(jax.grad(f)), lambda f: lambda x: jax.vmap(f)(x[None])[0]],
    ids=["jit", "grad", "jit_grad", "vmap"],
)
def test_64_bits_hold_under_an_outer_trace(outer, jit):
    f = convert(smallest_step, jit=jit)
    assert outer(lambda x: f(x, np.ones(2)))(ONE) == smallest_step(ONE, np.ones(2)) == 2.5


def _in_doubles(x):
    doubles = np.sort(np.array([1, 2**-40]) + float(jax.lax.stop_gradient(x)))
    return x * float(doubles[0] > 1) * int(doubles.argmax() + 1)


@pytest.mark.parametrize(
    "f",
    [
        lambda x: jax.grad(_in_doubles)(x),
        lambda x: jax.vmap(jax.jit(_in_doubles))(x[None])[0],
        lambda x: jax.grad(lambda y: jax.lax.scan(lambda c, _: (_in_doubles(c), None), y, length=1)[0])(x),
    ],
)
def test_64_bits_hold_in_a_function_that_a_transformation_calls(f):
    assert convert(f)(ONE) == _in_doubles(ONE) == 2


def test_a_derivative_rule_keeps_the_users_width():
    @jax.custom_jvp
    def scaled(y):
        return y * (float(y) + 0.5)

    scaled.defjvp(lambda ys, dys: (ys[0] * 1.5, dys[0] * jnp.zeros(()).dtype.itemsize))
    assert jax.grad(jax.jit(convert(lambda x: scaled(x))))(ONE) == jax.grad(scaled)(ONE) == 4


def test_a_call_that_runs_in_place_leaves_its_changes_in_the_callers_objects():
    def f(state, x):
        state["log"].append({"twice": float(x) * 2})
        if state["fail"]:
            raise KeyError("late")
        return state["log"]

    def outer(x):
        state = {"log": [], "fail": False}
        assert convert(f, jit=False)(state, x) is state["log"]
        state["fail"] = True
        with pytest.raises(KeyError, match="late"):
            convert(f, jit=False)(state, x + 1)
        return state["log"]

    assert exactly(jax.jit(outer)(ONE)) == exactly([{"twice": 2 * ONE}, {"twice": 4 * ONE}])


@pytest.mark.parametrize("jit", [None, False])
def test_under_an_outer_trace_static_results_stay_and_traced_ones_take_jaxs_width(jit):
    f, seen = convert(lambda x: (BIG, np.ones(1), float(x) / 2, int(x), np.ones(2) * float(x)), jit=jit), []
    traced = jax.jit(lambda x: seen.extend(f(x)[:2]) or f(x)[2:])(ONE)
    assert exactly(seen) == exactly([BIG, np.ones(1)])
    assert exactly(traced) == exactly((ONE / 2, jnp.int32(1), jnp.ones(2)))


def test_the_short_cut_for_jax_arrays_tells_a_direct_call_from_a_traced_one():
    f = convert(lambda x: float(x))
    for _ in range(2):
        assert type(f(ONE)) is float
        assert jax.make_jaxpr(lambda: f(ONE))().out_avals[0].dtype == np.float32


@pytest.mark.parametrize(
    "make", [lambda n: n * 2**20, lambda n: np.int64(2**20) * n, lambda n: np.array([1, 2**20]) * n]
)
def test_under_an_outer_trace_an_int_that_does_not_fit_is_an_error(make):
    f = jax.jit(convert(lambda n: make(int(n))))
    assert f(jnp.int32(3)).tolist() == np.asarray(make(3)).tolist()
    with pytest.raises(Exception, match="does not fit in int32"):
        f(jnp.int32(2**20)).block_until_ready()
        jax.effects_barrier()


def test_a_count_leaves_an_outer_trace_with_no_check():
    def halvings(x):
        steps = 0
        while x > 1:
            x, steps = x / 2, steps + 1
        return steps

    assert jax.export.export(jax.jit(convert(halvings)))(ONE).call(8 * ONE) == 3


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit, jax.grad, lambda f: jax.jit(jax.grad(f))])
def test_prints_and_callbacks_show_all_64_bits(outer, capsys):
    def f(x, a):
        n, t = int(a[0]) + 1, math.pi + float(a[1])
        print(n, t, a, a[0] * (1 + 1j))
        jax.debug.callback(lambda: print(repr(n), repr(t), repr(a[0])))
        return x * t

    a, printed = np.array([BIG, 2]), []
    for fn in (f, outer(lambda x, f=convert(f): f(x, a))):
        fn(ONE, a) if fn is f else fn(ONE)
        jax.effects_barrier()
        printed.append(sorted(capsys.readouterr().out.splitlines()))
    assert printed[0] == printed[1]


def test_under_an_outer_trace_the_message_of_an_exception_shows_all_64_bits():
    def f(n):
        if n > 0:
            raise ValueError(f"got {int(n) + BIG}")
        return n

    with pytest.raises(Exception, match=f"got {BIG + 1}"):
        jax.jit(convert(f))(jnp.int32(1)).block_until_ready()
        jax.effects_barrier()


def _settles(x):
    weight = 1.0
    while weight > 1e-12 and x < 50:
        x, weight = x + weight * jnp.tanh(x), weight / 2
    return _in_doubles(x) if x > 0 else x


@pytest.mark.filterwarnings("error:Explicitly requested dtype")
@pytest.mark.parametrize("f", [_in_doubles, _settles])
@pytest.mark.parametrize("outer", [jax.jit, lambda f: jax.grad(jax.jit(f))])
def test_64_bits_hold_in_a_library_that_keeps_what_is_traced(f, outer):
    library = {"__name__": "haiku"}  # The call stays in the trace of such a caller.
    exec("def apply(fn, x): return fn(x)", library)
    got = outer(lambda x: library["apply"](convert(f, jit=False), x))(ONE)
    assert got == pytest.approx(outer(convert(f))(ONE))
