"""Arguments in, results out, and the cache between."""

import dataclasses
import enum
import functools
import inspect
import pickle
import sys
import traceback
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import Traces

import autolax
from autolax import ConversionError, convert

ONE = jnp.float32(1)


def magnitude(x, scale=1.0):
    """The absolute value."""
    return scale * x if x > 0 else -scale * x


@convert
def decorated(x):
    return x if x > 0 else -x


def counting(fn, **options):
    """`fn` converted, and a list that gains an entry each time it is traced."""
    traces = Traces()

    def counted(*args, **kwargs):
        traces.append(None)
        return fn(*args, **kwargs)

    return convert(functools.wraps(fn)(counted), **options), traces


def test_a_call_with_no_array_runs_the_original():
    seen = []

    def f(n):
        seen.append(inspect.currentframe().f_code)
        return 2**n

    assert convert(f)(100) == 2**100
    assert seen[0] is f.__code__


def test_jit_true_compiles_a_function_of_python_numbers():
    def f(n):
        return isinstance(jnp.ones(n), jax.core.Tracer)

    assert (convert(f)(2), convert(f, jit=True)(2)) == (False, True)


def test_rewritten_code_runs_under_an_outer_trace_with_no_array_argument():
    def outer(x):
        return convert(lambda: x if x > 0 else -x)()

    assert jax.jit(outer)(-ONE) == 1


def test_equal_static_values_of_different_types_are_kept_apart():
    f = convert(lambda x, tag: (x, repr(tag)))
    tags = [1, 1.0, True, (1,), (1.0,), 0.0, -0.0, {1: 0}, {True: 0}]
    assert [f(ONE, tag)[1] for tag in tags] == list(map(repr, tags))


def test_the_same_static_arguments_are_traced_once():
    f, traces = counting(magnitude)
    for x in (1, -2, 3):
        f(jnp.float32(x), 2.0)
    assert len(traces) == 1


def test_results_keep_static_leaves_and_dict_order():
    result = convert(lambda d: {"z": d["z"], "name": "n", "keys": list(d), "big": 2**70})(
        {"z": ONE, "a": ONE}
    )
    assert list(result.items()) == [("z", 1), ("name", "n"), ("keys", ["z", "a"]), ("big", 2**70)]


def test_each_call_returns_containers_of_its_own():
    f = convert(lambda x: ([1], np.zeros(2), x))
    f(ONE)[0].append(2)
    f(ONE)[1][0] = 5
    assert f(ONE)[0] == [1] and not f(ONE)[1].any()


def test_an_int_enum_may_be_chosen_and_returned():
    class Sign(enum.IntEnum):
        MINUS, PLUS = -1, 1

    f = convert(lambda x: Sign.PLUS if x > 0 else Sign.MINUS)
    assert (f(ONE), f(-ONE)) == (Sign.PLUS, Sign.MINUS)


def test_a_returned_closure_works_after_the_call():
    def f(x):
        y = x + 1
        return lambda v: v * y if v > 0 else y

    g = convert(f)(ONE)
    assert (g(ONE * 3), jax.jit(g)(-ONE)) == (6, 2)


class Gain:
    def __init__(self, gain):
        self.gain, self.calls = gain, jnp.int32(0)

    @convert
    def apply(self, x):
        """Apply the gain."""
        self.calls += 1
        return x * self.gain if x > 0 else x

    @convert
    @classmethod
    def doubled(cls, x):
        return cls(2.0).apply(x)

    @staticmethod
    @convert
    def clipped(x):
        return min(x, 1.0)

    @convert
    @property
    def is_used(self):
        return 1 if self.calls > 0 else 0

    def __call__(self, x):
        return self.apply(x)


def test_methods_of_every_kind_bind():
    gain = Gain(3.0)
    assert gain.is_used == 0
    assert (gain.apply(ONE), Gain.doubled(ONE), gain.clipped(5 * ONE), gain.is_used) == (3, 2, 1, 1)
    assert (gain.apply.__doc__, list(inspect.signature(gain.apply).parameters)) == ("Apply the gain.", ["x"])


@pytest.mark.parametrize("wrap", [lambda g: g.apply, convert, lambda g: convert(g.__call__)])
def test_a_changed_attribute_gives_the_new_answer(wrap):
    gain = Gain(3.0)
    f = wrap(gain)
    assert f(ONE) == 3
    gain.gain = 4.0
    assert f(ONE) == 4
    gain.gain = jnp.float32(5)
    assert (f(ONE), gain.calls) == (5, 3)


def test_partials_decorators_and_star_arguments():
    def twice(fn):
        return functools.wraps(fn)(lambda *args, **kwargs: 2 * fn(*args, **kwargs))

    assert convert(functools.partial(magnitude, scale=3.0))(-ONE) == 3
    assert convert(twice(magnitude))(-ONE, scale=2.0) == twice(convert(magnitude))(x=-ONE, scale=2.0) == 4
    assert convert(jax.jit(magnitude))(-ONE) == convert(jax.grad(magnitude))(ONE) == 1
    assert convert(lambda *xs, **ks: max(*xs, *ks.values()))(ONE, 2 * ONE, self=3 * ONE) == 3


def test_changes_to_arguments_reach_the_caller_on_every_call():
    @dataclasses.dataclass
    class State:
        total: jax.Array

    def f(x, log, table, state, buffer):
        log.append(x)
        table["last"] = x
        if x > 0:
            state.total += x
            buffer[1] += x
        return log

    f, log, table, state, buffer = convert(f), [], {}, State(0 * ONE), np.full(3, 0.1)
    for x in (2, -5, 3):
        assert f(x * ONE, log, table, state, buffer) is log
    assert (log, table, state.total) == ([2, -5, 3], {"last": 3}, 5)
    assert buffer[0] == 0.1 and buffer[1] == pytest.approx(5.1)


def test_changes_made_before_an_exception_reach_the_caller():
    def f(x, state):
        state["before"] += 1
        if x < 0:
            raise ValueError("negative")
        state["after"] += 1

    state = {"before": 0 * ONE, "after": 0 * ONE}
    with pytest.raises(ValueError, match="negative"):
        convert(f)(-ONE, state)
    assert state == {"before": 1, "after": 0}


@pytest.mark.parametrize("make", [np.zeros, jnp.zeros])
def test_one_array_passed_twice_is_one_array(make):
    def f(a, b):
        a[0] = 7.0
        return b[0]

    f, same = convert(f), make(2)
    assert (f(make(2), make(2)), f(same, same), f(make(2), make(2))) == (0, 7, 0)


def test_numpy_arguments_that_overlap_as_unlike_dtypes_are_refused_when_stored_into():
    def f(a, b):
        a[1] = 7.0
        return b[0]

    whole = np.zeros(3, np.float32)
    with pytest.raises(ConversionError, match="shares memory"):
        convert(f)(whole, whole.view(np.int32))
    assert not whole.any()


@pytest.mark.parametrize("jit", [None, False])
def test_a_store_into_a_jax_argument_stays_inside(jit):
    def f(xs, give):
        xs[0][0] = 1.0
        return xs[0] if give else None

    xs = [jnp.zeros(2)]
    assert convert(f, jit=jit)(xs, True)[0] == 1 and xs[0][0] == 0
    with pytest.raises(ConversionError, match="would be lost"):
        convert(f, jit=jit)(xs, False)


class Mode:
    pass


FAST, SLOW = Mode(), Mode()
LAST = None


def test_an_argument_keeps_its_identity_with_a_global():
    f = convert(lambda x, mode: x * (2 if mode is FAST else 3))
    assert [f(ONE, mode) for mode in (SLOW, FAST, Mode(), FAST, SLOW)] == [3, 2, 3, 2, 3]


def test_dynamic_and_static_argnames():
    f, traces = counting(magnitude, dynamic_argnames="scale")
    assert [f(-ONE, s) for s in (1.0, 2.0, 3.0)] == [1, 2, 3] and len(traces) == 1
    ones = convert(lambda x, n: x * jnp.ones(n), static_argnames="n")
    assert [len(ones(ONE, np.int32(n))) for n in (2, 3)] == [2, 3]


def test_a_donated_argument_gives_up_its_buffer():
    kept, given = jnp.ones(4), jnp.ones(4)
    convert(lambda a, b: a + b, donate_argnames="b")(kept, given)
    assert (kept.is_deleted(), given.is_deleted()) == (False, True)


@pytest.mark.filterwarnings("ignore:Some donated buffers")
@pytest.mark.parametrize("x", [1.0, -1.0])
def test_a_donated_array_that_is_handed_back_is_still_alive(x):
    def step(state, other, x):
        state["v"] = state["v"] + state["w"]
        return state["w"], state if x > 0 else other

    def arguments():
        return {"w": jnp.ones(2), "v": jnp.ones(2)}, {"w": jnp.zeros(2), "v": jnp.zeros(2)}, jnp.float32(x)

    got = convert(step, donate_argnames=("state", "other"))(*arguments())
    assert jax.tree.map(list, got) == jax.tree.map(list, step(*arguments()))


def test_repeated_retracing_warns_once_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr("autolax._boundary.function.MAX_CACHED", 4)
    f, traces = counting(lambda x, size: x * jnp.ones(size))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for size in [*range(12), 11, 0]:
            f(ONE, size)
    (warning,) = caught
    assert "`size`" in str(warning.message) and "dynamic_argnames" in str(warning.message)
    assert warning.filename == __file__
    assert len(traces) == 13 + 1  # One trace tries `size` traced.


def test_it_keeps_its_name_and_signature_and_pickles():
    f = convert(magnitude)
    assert (f.__name__, f.__doc__, f.__wrapped__) == ("magnitude", magnitude.__doc__, magnitude)
    assert inspect.signature(f) == inspect.signature(magnitude)
    assert convert(f) is f
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    assert pickle.loads(pickle.dumps(f))(-ONE) == pickle.loads(pickle.dumps(Gain(1.0).apply))(ONE) == 1


def test_it_lowers_like_a_jitted_function():
    f, shape = convert(magnitude), jax.ShapeDtypeStruct((), jnp.float32)
    assert f.lower(shape, 2.0).compile()(-ONE) == 2
    assert f.trace(shape).jaxpr.in_avals[0].shape == ()
    assert convert(lambda x: (x, "tag")).eval_shape(shape) == (shape, "tag")


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: convert(3), TypeError),
        (lambda: convert(Gain), TypeError),
        (lambda: convert(magnitude, jit="yes"), TypeError),
        (lambda: convert(magnitude, static_argnames="missing"), ValueError),
        (lambda: convert(magnitude, static_argnames="x", dynamic_argnames="x"), ValueError),
        (lambda: convert(len), ConversionError),
        (lambda: autolax.loop([], unroll=0), ValueError),
    ],
)
def test_bad_options_are_rejected_at_once(make, error):
    with pytest.raises(error):
        make()


def test_callees_can_be_left_alone():
    @autolax.do_not_convert
    def plain(x):
        return x if x > 0 else -x

    for f in (convert(lambda x: plain(x)), convert(lambda x: magnitude(x), recursive=False)):
        with pytest.raises(ConversionError):
            f(ONE)
    assert convert(lambda x: x * plain(-2))(ONE) == 2


def test_a_long_linked_list_is_plain_python_or_refused():
    def depth(node):
        return 0 if node is None else len(node)

    chain = None
    for _ in range(5000):
        chain = [chain]
    assert convert(depth)(chain) == 1
    with pytest.raises(ConversionError, match="nested past the limit"):
        convert(depth)([ONE, chain])


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit])
def test_print_works_on_sharded_arguments(outer, capsys):
    def f(x):
        if x.sum() > 0:
            print("total", x.sum())
        return x

    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("data",))
    outer(convert(f))(jax.device_put(np.ones(8), jax.NamedSharding(mesh, jax.P("data"))))
    jax.effects_barrier()
    assert capsys.readouterr().out == "total 8.0\n"


def test_a_compiled_call_raises_without_running_the_functions_python():
    def checked(x):
        if x < 0:
            raise ValueError("negative")

    f, ran = convert(checked), []
    for profile in (None, lambda frame, *_: ran.append(frame.f_code.co_name)):
        sys.setprofile(profile)
        try:
            with pytest.raises(ValueError) as caught:
                f(-ONE)
        finally:
            sys.setprofile(None)
        traceback.clear_frames(caught.tb)  # As `unittest` does.
    assert ran and "checked" not in ran and caught.traceback[-1].name == "checked"
