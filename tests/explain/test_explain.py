import functools
import json
import logging
import warnings
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import pytest

import autolax

INT, FLOAT = jax.ShapeDtypeStruct((), jnp.int32), jax.ShapeDtypeStruct((), jnp.float32)
VECTOR = jax.ShapeDtypeStruct((500,), jnp.float32)


def notes_on(text, explanation):
    return [
        note
        for function in explanation.functions
        for note in function.notes
        if text in function.lines[note.line]
    ]


def became(text, explanation):
    return [note.became for note in notes_on(text, explanation)]


def collatz(n):
    steps = 0
    while n != 1:
        if n % 2 == 0:
            n //= 2
        else:
            n = 3 * n + 1
        steps += 1
    return steps


def clip(value, top=1):
    if value > top:
        return top
    return value


def test_a_note_says_what_why_and_what_is_carried():
    (note,) = notes_on("while", autolax.explain(collatz, INT))
    assert note.became == "while_loop"
    assert "`n`" in note.why
    assert note.carried == {"n": "int32[]", "steps": "int64[]"}


def test_each_kind_of_loop_is_named():
    def loops(xs, n):
        total = state = 0.0
        for square in xs:
            total += square * square
        for step in xs:
            state = jnp.tanh(state + step)
        for counted in range(n):
            total *= 2
        for short in range(2):
            total += short
        for size in range(70):
            total += jnp.ones(size).sum()
        return total, state

    found = autolax.explain(loops, VECTOR, INT)
    expected = dict(square="batched", step="scan", counted="fori_loop", short="Python", size="unrolled")
    assert {name: became(f"for {name}", found) for name in expected} == {k: [v] for k, v in expected.items()}
    assert notes_on("for size", found)[0].why


def test_each_kind_of_branch_is_named():
    def branches(x, double):
        if double:
            x = 2 * x
        if x < 0:
            x = -x
        if x > 9:
            jax.debug.print("{}", x)
        return x

    found = autolax.explain(branches, FLOAT, double=True)
    assert [became(test, found) for test in ("if double", "< 0", "> 9")] == [["Python"], ["select"], ["cond"]]


def test_an_elif_has_a_note_of_its_own():
    def sign(x, y):
        if x > 0:
            return 1
        elif y > 0:
            return 2
        return 3

    (note,) = notes_on("elif", autolax.explain(sign, FLOAT, FLOAT))
    assert "`y`" in note.why


def test_a_callee_is_listed_once_and_its_repeated_notes_are_folded():
    found = autolax.explain(lambda x: clip(x) + clip(x + 1) + jax.grad(lambda y: y * y)(x), FLOAT)
    assert [function.name for function in found.functions][1:] == ["clip"]
    assert became("value > top", found) == ["select"]


def test_a_line_that_is_met_in_two_ways_has_both_notes():
    assert became("value > top", autolax.explain(lambda x: clip(x) + clip(3), FLOAT)) == ["select", "Python"]


def test_a_note_from_before_the_carry_settled_is_left_out():
    def grow(x, y):
        while x < 9 and y < 9:
            x = x + y
        return x

    notes = notes_on("while", autolax.explain(grow, FLOAT, FLOAT))
    assert all("`x`, `y`" in note.why for note in notes)


def test_nothing_is_compiled_or_run(capsys, caplog):
    def noisy(x):
        print("running", x)
        return collatz(x)

    with jax.log_compiles():
        autolax.explain(noisy, INT)
    assert capsys.readouterr().out == ""
    assert "Compiling" not in caplog.text


def test_a_function_that_has_been_called_is_explained_the_same():
    converted = autolax.convert(collatz)
    before = autolax.explain(converted, jnp.int32(27))
    assert converted(jnp.int32(27)) == 111
    assert autolax.explain(converted, INT) == before


def test_a_call_with_no_array_is_plain_python_and_the_way_out_is_given():
    found = autolax.explain(collatz, 27)
    assert found.outcome == "plain Python"
    assert "jit=True" in str(found)
    assert autolax.explain(autolax.convert(collatz, jit=True), 27).outcome == "compiled"


def test_the_options_of_a_converted_function_apply():
    assert became("while", autolax.explain(autolax.convert(collatz, dynamic_argnames="n"), 27)) == [
        "while_loop"
    ]
    assert became("if n", autolax.explain(autolax.convert(collatz, optimize=False), INT)) == ["cond"]
    assert autolax.explain(autolax.convert(collatz, jit=False), INT).outcome == "traced"


class Solver:
    def plain(self, x):
        return clip(x)

    @autolax.convert
    def converted(self, x):
        return clip(x)

    def __call__(self, x):
        return clip(x)


@pytest.mark.parametrize("fn", [Solver().plain, Solver().converted, Solver(), functools.partial(clip, top=2)])
def test_any_callable_is_explained(fn):
    assert became("value > top", autolax.explain(fn, FLOAT)) == ["select"]


def test_host_effects_are_pointed_out():
    def logs(x):
        logging.getLogger(__name__).error("here")
        return x

    found = autolax.explain(logs, FLOAT)
    assert set(became("logging", found)) == {"host effect"}
    assert "on the host" in found.remarks[0]


def test_a_refusal_comes_with_the_notes_before_it():
    def grid(x):
        return jnp.arange(0, 1, 1 / collatz(x.astype(int)))

    found = autolax.explain(grid, jnp.float32(6))
    assert found.outcome == "refused"
    assert became("while", found) == ["while_loop"]
    assert "cannot be traced" in found.refusal and found.refusal in str(found)


def test_the_users_own_exception_is_raised():
    with pytest.raises(KeyError):
        autolax.explain(lambda x, table: x * table["gain"], FLOAT, {})


def test_the_text_puts_each_note_under_its_line():
    lines = str(autolax.explain(collatz, INT)).splitlines()
    assert lines[0] == "collatz(n=int32[]): compiled"
    at = next(n for n, line in enumerate(lines) if "while n != 1" in line)
    assert lines[at + 1].index("^ while_loop") == lines[at].index("while")


def test_the_html_shows_the_users_text_as_text():
    def markup(x, title):
        if x < 0 and title != "<script>alert(1)</script>":
            return "<img src=x>`"
        return "&amp;"

    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(autolax.explain(markup, FLOAT, "<i>")._repr_html_())
    assert tags <= {"div", "span", "b", "br", "code"}
    assert "".join(texts).count("<img src=x>`") == "".join(texts).count("<img src=x>")
    assert all(text in "".join(texts) for text in ("<script>alert(1)</script>", "'<i>'", '"&amp;"'))


def test_it_is_plain_data():
    data = autolax.explain(collatz, INT).to_dict()
    assert json.loads(json.dumps(data))["functions"][0]["notes"][0]["became"] == "while_loop"


def test_unrolling_a_very_long_loop_warns_once_with_the_line_and_the_reason():
    def long(x):
        for i in autolax.loop(range(1100), stage=False):
            x = x + i
        return x

    with warnings.catch_warnings(record=True, action="always") as caught:
        autolax.explain(long, FLOAT)
    (warning,) = caught
    assert (warning.filename, warning.lineno) == (__file__, long.__code__.co_firstlineno + 1)
    assert "because" in str(warning.message)


def test_a_size_from_the_data_is_specialised():
    def identity(x):
        return jnp.eye(x.astype(int))

    assert became("eye", autolax.explain(identity, FLOAT)) == ["specialised"]


def test_the_refusals_of_every_path_are_listed():
    def flawed(xs, x):
        if x > 0:
            return float(x).hex()
        if x < -1:
            return 1 if xs > 0 else 2
        return x

    explanation = autolax.explain(flawed, VECTOR, FLOAT)
    assert "`.hex`" in explanation.refusal
    assert ["not one truth value" in text for text in explanation.other_refusals] == [True]
    assert became("hex", explanation) == became("xs > 0", explanation) == ["refused"]
    assert str(explanation).count("ConversionError") == 2
