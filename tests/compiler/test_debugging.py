"""Tracebacks, debuggers, coverage and JAX's own reports all point at the user's lines."""

import inspect
import io
import pdb
import sys
import traceback
from pathlib import Path

import coverage
import jax
import jax.numpy as jnp
import pytest

import autolax


def line_of(fn, text):
    lines, first = inspect.getsourcelines(fn)
    return first + next(n for n, line in enumerate(lines) if text in line)


def frames_of(error_type, fn, *args):
    with pytest.raises(error_type) as caught:
        fn(*args)
    return traceback.extract_tb(caught.tb)[1:]


def look_up(table, x):
    if table is not None:
        return x * table["gain"]


def amplify(x, table):
    for _ in range(2):
        x = look_up(table, x)
    return x


def walk(x):
    stride = 3
    while x < 10:
        if x > 2:
            x = x * stride
        else:
            x = jnp.exp(x)
    return x


def test_a_traceback_has_the_frames_of_the_eager_run():
    converted, eager = (frames_of(KeyError, f, jnp.ones(()), {}) for f in (autolax.convert(amplify), amplify))
    assert converted == eager


def test_a_function_may_have_a_name_that_the_compiler_also_uses():
    def wrapper(x, table):
        return x * table["gain"]

    def caller(x):
        return wrapper(x, {})

    converted, eager = (frames_of(KeyError, f, jnp.ones(())) for f in (autolax.convert(caller), caller))
    assert converted == eager


def test_a_switch_shows_our_frames(monkeypatch):
    monkeypatch.setenv("AUTOLAX_FULL_TRACEBACK", "1")
    frames = frames_of(KeyError, autolax.convert(amplify), jnp.ones(()), {})
    assert any(Path(autolax.__file__).parent in Path(frame.filename).parents for frame in frames)


def test_a_raise_in_compiled_code_points_at_its_line():
    def checked(x):
        while x < 10:
            if x == 5:
                raise ValueError("five")
            x += 1

    frames = frames_of(ValueError, autolax.convert(checked), jnp.int32(0))
    assert [(frame.name, frame.line) for frame in frames] == [("checked", 'raise ValueError("five")')]


def test_a_raise_in_compiled_code_shows_its_callers():
    def check(v):
        if v < 0:
            raise ValueError("negative")
        return v

    def count_down(v):
        while v < 100:
            try:
                v = check(v - 1)
            except KeyError:
                pass
        return v

    def top(x):
        return count_down(x) + 1 if x > 0 else x

    def lines(fn):
        return [(frame.name, frame.line) for frame in frames_of(ValueError, fn, jnp.int32(2))]

    assert lines(autolax.convert(top)) == lines(top)


def test_a_refusal_has_only_the_users_frames():
    def sized(x, n):
        while x < 10:
            x = x + jnp.arange(n + x).sum()
        return x

    frames = frames_of(autolax.ConversionError, autolax.convert(sized), jnp.float32(0), jnp.int32(2))
    assert [frame.line for frame in frames] == ["x = x + jnp.arange(n + x).sum()"]


def debugger(*commands):
    """A pdb that is given `commands`, and then continues from every stop."""
    typed = io.StringIO("\n".join([*commands, *["continue"] * 20]))
    return pdb.Pdb(stdin=typed, stdout=io.StringIO(), nosigint=True, readrc=False)


@pytest.fixture(autouse=True)
def restore_the_trace_function():
    before = sys.gettrace()
    yield
    sys.settrace(before)


def test_breakpoint_stops_in_the_users_frame(monkeypatch):
    def paused(x):
        stride = 41
        if x > 2:
            breakpoint()
            x = x * stride
        return x

    session = debugger("p stride + 1")
    monkeypatch.setattr(sys, "breakpointhook", session.set_trace)
    assert autolax.convert(paused)(jnp.int32(3)) == 123
    assert session.stdout.getvalue().startswith(f"> {__file__}(")
    assert "(Pdb) 42" in session.stdout.getvalue()


def test_pdb_stops_at_a_line_inside_a_staged_arm():
    converted, line = autolax.convert(walk), line_of(walk, "x * stride")
    session = debugger(f"tbreak {__file__}:{line}", "continue", "p stride + 39")
    session.runcall(converted, jnp.float32(0))
    assert f"> {__file__}({line})walk()" in session.stdout.getvalue()
    assert "(Pdb) 42" in session.stdout.getvalue()


def test_with_jit_disabled_a_breakpoint_sees_each_iterations_values(monkeypatch):
    def paused(x):
        while x < 3:
            breakpoint()
            x = x + 1
        return x

    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(int(sys._getframe(1).f_locals["x"])))
    with jax.disable_jit():
        autolax.convert(paused)(jnp.int32(0))
    assert seen == [0, 1, 2]


def test_coverage_counts_the_lines_that_were_traced():
    def both(x, verbose=False):
        if verbose:
            print("never traced")
        while x < 10:
            if x > 100:
                x = x - 1
            x = x + 2
        return x

    converted, measuring = autolax.convert(both), coverage.Coverage(None, include=__file__, config_file=False)
    with measuring.collect():
        converted(jnp.int32(0))
    first = both.__code__.co_firstlineno
    assert {line - first for line in measuring.get_data().lines(__file__)} >= {1, 3, 4, 5, 6, 7}
    assert line_of(both, "never traced") not in measuring.get_data().lines(__file__)


def test_the_compiled_program_names_the_users_lines():
    text = autolax.convert(walk).lower(jnp.float32(0)).as_text(debug_info=True)
    assert f'test_debugging.py":{line_of(walk, "jnp.exp")}:' in text
    assert str(Path(autolax.__file__).parent) not in text


def test_an_error_of_jaxs_points_at_the_users_line():
    def mismatched(x):
        for _ in range(2):
            x = x + jnp.ones(4)
        return x

    frames = frames_of((TypeError, ValueError), autolax.convert(mismatched), jnp.ones(3))
    assert (frames[0].name, frames[0].line) == ("mismatched", "x = x + jnp.ones(4)")
