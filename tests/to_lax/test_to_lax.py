"""The written module stands alone, gives the eager answer, and can be read."""

import ast
import subprocess
import sys
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracle import close, plain
from scripts import load

import autolax

XS = jnp.array([3.0, -1.0, 4.0, -1.5, 5.0, 9.0, -2.0, 6.0, -5.0, 3.5])
i32, f32 = jnp.int32, jnp.float32


def collatz(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def smoothed(xs, rate=0.25):
    level, levels = 0.0, []
    for x in xs:
        level += rate * (x - level)
        levels.append(level)
    return jnp.stack(levels)


def first_above(xs, level):
    for i, x in enumerate(xs):
        if x > level:
            return i
    return -1


def strided_sum(start, stop, step):
    total = 0
    for i in range(start, stop, step):
        total += i
    return total


def bubble_pass(xs):
    out = np.array(xs)
    for i in range(len(xs) - 1):
        if out[i] > out[i + 1]:
            out[i], out[i + 1] = out[i + 1], out[i]
    return out


class Root(NamedTuple):
    value: float
    steps: int


def heron(problem):
    guess, steps = problem["guess"], 0
    while abs(guess * guess - problem["square"]) > 1e-3:
        guess, steps = (guess + problem["square"] / guess) / 2, steps + 1
    return {"root": Root(guess, steps), "method": 'say "{heron}"\n'}


def walk(key, steps):
    position = jnp.zeros(2)
    for _ in range(steps):
        key, own = jax.random.split(key)
        position += jax.random.normal(own, (2,))
    return jnp.linalg.norm(position)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def clashing(state, tmp, State):  # noqa: N803
    while state < tmp:
        state, State = state + 1, State * 2  # noqa: N806
    return State


CASES = {
    collatz: [(i32(27),), (i32(1),)],
    smoothed: [(XS,), (-XS,)],
    first_above: [(XS, f32(4.5)), (XS, f32(10))],
    strided_sum: [(i32(1), i32(9), i32(2)), (i32(9), i32(-4), i32(-3))],
    bubble_pass: [(XS,), (-XS,)],
    heron: [({"square": f32(n), "guess": f32(1)},) for n in (2, 50)],
    walk: [(jax.random.key(n), i32(n)) for n in (3, 0)],
    fibonacci: [(i32(7),), (i32(0),)],
    clashing: [(i32(0), i32(3), f32(1)), (i32(4), i32(3), f32(1))],
}


def written(tmp_path, fn, *args):
    return getattr(load(tmp_path / "written.py", autolax.to_lax(fn, *args).encode()), fn.__name__)


@pytest.mark.parametrize("fn", CASES)
def test_it_gives_the_eager_answer_alone_and_under_vmap(fn, tmp_path):
    cases = CASES[fn]
    function = written(tmp_path, fn, *cases[0])
    assert close(plain(function(*cases[0])), plain(fn(*cases[0])))

    def numbers(result):
        return [x for x in jax.tree.leaves(result) if not isinstance(x, str)]

    batch = jax.tree.map(lambda *lanes: jnp.stack(lanes), *cases)
    results = jax.jit(jax.vmap(lambda *args: numbers(function(*args))))(*batch)
    for lane, args in enumerate(cases):
        assert close(plain([x[lane] for x in results]), plain(numbers(fn(*args))))


def test_it_imports_only_jax_and_the_standard_library_and_passes_ruff(tmp_path):
    for fn, cases in CASES.items():
        source = autolax.to_lax(fn, *cases[0])
        (tmp_path / f"{fn.__name__}.py").write_text(source, encoding="utf-8")
        imports = [
            node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)
        ]
        assert {getattr(node, "module", node.names[0].name) for node in imports} <= {
            "jax",
            "jax.numpy",
            "collections",
        }
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", tmp_path]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def test_it_keeps_the_users_names_and_lines():
    source = autolax.to_lax(collatz, jax.ShapeDtypeStruct((), "int32"))
    assert len(source.splitlines()) <= 20
    assert 'namedtuple("State", "n steps")' in source
    assert "lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)" in source
    assert f"# line {collatz.__code__.co_firstlineno + 2}: while n != 1:" in source


def test_each_loop_is_the_one_that_a_user_would_pick():
    assert "lax.scan(" in autolax.to_lax(smoothed, XS[:3])
    assert "lax.fori_loop(" in autolax.to_lax(strided_sum, 0, i32(5), 1)
    assert "lax.while_loop(" in autolax.to_lax(first_above, XS, 0)


def test_the_first_comment_says_where_plain_lax_does_less():
    def checked(xs, n):
        kept = []
        for i in range(n):
            assert xs[i] < 100
            kept.append(xs[i])
        return kept[-1]

    def comment(fn, *args):
        return " ".join(autolax.to_lax(fn, *args).partition("\n\n")[0].replace("#", "").split())

    remarks = ["No reverse mode", "no exception", "at most 1024 items"]
    assert all(remark in comment(checked, XS, i32(3)) for remark in remarks)
    assert not any(remark in comment(smoothed, XS) for remark in remarks)


def test_printed_text_stays_text(tmp_path, capsys):
    def report(x):
        if x > 0:
            print('{braces} "quotes" \\', x)
        return x

    function = jax.jit(written(tmp_path, report, i32(1)))
    function(i32(-1)), function(i32(5)), jax.effects_barrier()
    assert capsys.readouterr().out == '{braces} "quotes" \\ 5\n'


def changes_its_argument(xs):
    xs[0] = 1


def returns_a_traced_size(xs):
    return xs[xs > 0]


def calls_the_host(xs):
    return jax.pure_callback(np.sin, xs, xs)


@pytest.mark.parametrize("fn", [changes_its_argument, returns_a_traced_size, calls_the_host])
def test_what_it_cannot_write_is_refused_with_the_line(fn):
    xs = np.zeros(3, np.float32)
    with pytest.raises(autolax.ConversionError, match=rf"line \d+, in {fn.__name__}"):
        autolax.to_lax(fn, xs)
    assert not xs.any()
