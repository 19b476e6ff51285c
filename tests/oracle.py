"""The eager oracle: a program is its own test, and the undecorated run says what it must give."""

import contextlib
import copy
import enum
import io
from collections import deque

import jax
import numpy as np

import autolax


def vec(*values):
    return np.array(values, np.int32 if all(type(v) is int for v in values) else np.float32)


TEN = vec(3.0, -1.0, 4.0, -1.5, 5.0, 9.0, -2.0, 6.0, -5.0, 3.5)
DIGITS = vec(3, 1, 4, 1, 5, 9, 2, 6, 5, 3)
GRID = np.arange(30, dtype=np.float32).reshape(10, 3) - 7


def traced(case):
    """The arguments of one call. A bare Python number becomes a NumPy scalar, so that it is traced."""
    kinds = {bool: np.bool_, int: np.int32, float: np.float32}
    return [kinds[type(v)](v) if type(v) in kinds else v for v in (case if type(case) is tuple else [case])]


def plain(value):
    """`value` as nested lists of Python values, which keep the types and order of containers."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return np.asarray(value).tolist()
    if isinstance(value, dict):
        return [type(value).__name__, *([key, plain(each)] for key, each in value.items())]
    if isinstance(value, list | tuple | deque):
        return [type(value).__name__, *map(plain, value)]
    if isinstance(value, enum.IntEnum):
        return int(value)
    if hasattr(value, "__dict__") and not callable(value) and not isinstance(value, enum.Enum):
        return [type(value).__name__, plain(vars(value))]
    return value


def close(got, want):
    if type(got) is list and type(want) is list:
        return len(got) == len(want) and all(map(close, got, want))
    if isinstance(got, int | float) and isinstance(want, int | float) and float in (type(got), type(want)):
        return bool(np.isclose(got, want, 1e-4, 1e-5, equal_nan=True))
    return got == want


def outcome(fn, case):
    args, result, error = copy.deepcopy(traced(case)), None, None
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        try:
            result = plain(fn(*args))
        except autolax.ConversionError:
            raise
        except Exception as raised:
            error = raised
        jax.effects_barrier()
    return [result, error and [type(error), str(error)], printed.getvalue(), plain(args)], error


def check(program, *cases, raises=()):
    """Compare results, exceptions, printed text and the arguments as the call leaves them."""
    converted = autolax.convert(program)
    for case in cases:
        want, error = outcome(program, case)
        if error and not isinstance(error, raises):
            raise AssertionError(f"the eager run fails on {case}") from error
        got, error = outcome(converted, case)
        if not close(got, want):
            raise AssertionError(f"on {case}\n  converted {got}\n  eager     {want}") from error


def primitives(program, case):
    """The names of the primitives that `program` is staged to, at any depth."""

    def walk(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for value in equation.params.values():
                for each in value if isinstance(value, tuple | list) else [value]:
                    if hasattr(inner := getattr(each, "jaxpr", each), "eqns"):
                        yield from walk(inner)

    return list(walk(jax.make_jaxpr(autolax.convert(program, optimize=False))(*traced(case)).jaxpr))


def agrees(*cases, raises=(), staged_as=None, or_refused=False):
    """Turn a program into the test that it does the same converted as eagerly, on each case.

    A tuple is several arguments. `raises` names what the eager run may raise, so that a slip in a
    program cannot pass as agreement. `staged_as` names a primitive that the jaxpr must hold.
    `or_refused` is for programs that need not compile, but must never give a wrong answer.
    """

    def make_test(program):
        def test():
            try:
                check(program, *cases, raises=raises)
            except autolax.ConversionError:
                if not or_refused:
                    raise
            if staged_as:
                assert staged_as in primitives(program, cases[0])

        test.__name__, test.__qualname__ = program.__name__, program.__qualname__
        return test

    return make_test


_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _compilations.extend([event] * event.endswith("backend_compile_duration"))
)


def scenario(story=None, *, compilations=None):
    """Turn `story(convert)`, which makes several calls, into the test that it sees the same with and without autolax.

    `compilations` is the most that XLA may make, beyond those of the eager run.
    """
    if story is None:
        return lambda story: scenario(story, compilations=compilations)

    def test():
        want = plain(story(lambda fn, **_: fn))
        before = len(_compilations)
        got = plain(story(autolax.convert))
        assert close(got, want), f"\n  converted {got}\n  eager     {want}"
        assert compilations is None or len(_compilations) - before <= compilations

    test.__name__, test.__qualname__ = story.__name__, story.__qualname__
    return test


class Traces:
    """Counts how often a function is traced. A list would count its calls, since autolax repeats an `append`."""

    def __init__(self):
        self.marks = io.BytesIO()

    @autolax.do_not_convert
    def append(self, _=None):
        self.marks.write(b".")

    def clear(self):
        self.marks.seek(0)

    def __len__(self):
        return self.marks.tell()
