import ast
import io
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import autolax
from autolax._cli import arguments
from autolax._cli.main import main

MODEL = """\
import jax
import autolax

LIMIT = 3

@autolax.convert
def halve(x: float, floor=1):
    while x > floor:
        x = x / 2
    return x

def label(x):
    return "negative" if x < 0 else "positive"

def fails(x):
    return {}["missing"]

@autolax.do_not_convert
def is_compiled(x):
    return isinstance(x, jax.core.Tracer)

def differs(x):
    return x + is_compiled(x)

class Solver:
    @autolax.convert
    def step(self, x):
        return halve(x)

    @property
    def rate_limit(self):
        return 1 if self else 0

    @staticmethod
    def static(x):
        return halve(x)

class Configured(Solver):
    def __init__(self, rate):
        self.rate = rate

solver = Configured(2)
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command in a folder that has `model.py`, and gives its exit code, output and errors."""
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def run(command):
        try:
            code = main(command.split())
        except SystemExit as exit:
            code = exit.code
        return code, *capsys.readouterr()

    yield run
    for name in ("model", "model_file", "models", "models.base", "models.user", "broken", "script"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("target", ["model.py:halve", "model:halve", "./model.py:halve"])
def test_show_prints_valid_source(run, target):
    code, out, _ = run(f"show {target}")
    assert code == 0 and "_al.while_" in out
    ast.parse(out)


def test_show_puts_the_original_beside_it(run):
    assert any(
        "while x > floor:" in line and len(line) > 35
        for line in run("show model.py:halve --original")[1].splitlines()
    )


def test_show_prints_the_tree_the_jaxpr_or_lax_code(run):
    assert "lax.while_loop(" in run("show model.py:halve --lax f32[]")[1]
    assert "FunctionDef(" in run("show model.py:halve --tree")[1]
    assert "while[" in run("show model.py:halve --jaxpr f32[]")[1]
    assert "while[" in run("show model.py:Solver.step f32[] --jaxpr")[1]


@pytest.mark.parametrize("command", ["show model.py:halve", "explain model.py:halve f32[]"])
def test_colour_is_for_terminals_and_obeys_no_color(run, monkeypatch, command):
    assert "\x1b[" not in run(command)[1]
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "\x1b[" in run(command)[1]
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b[" not in run(command)[1]


@pytest.mark.parametrize("name", ["halve", "Solver.step", "Configured.static", "solver.step"])
def test_explain_takes_functions_and_methods(run, name):
    code, out, _ = run(f"explain model.py:{name} f32[]")
    assert code == 0 and "^ while_loop" in out


def test_explain_prints_json_or_html(run):
    found = json.loads(run("explain model.py:halve --json f32[] -1e-3")[1])
    assert found["call"] == "halve(x=float32[], floor=-0.001)"
    assert "x &gt; floor" in run("explain model.py:halve f32[] --html")[1]


def test_what_the_file_prints_stays_out_of_the_output(run):
    Path("model.py").write_text(MODEL + "print('loading')\n")
    _, out, err = run("explain model.py:halve --json f32[]")
    assert json.loads(out)["outcome"] == "compiled" and err == "loading\n"


def test_show_takes_a_property(run):
    assert "_al.if_else" in run("show model.py:Solver.rate_limit")[1]


def test_a_pipe_that_is_closed_early_is_no_traceback(run, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert run("explain model.py:halve --json f32[]") == (1, "", "")


def test_a_file_in_a_package_imports_its_neighbours(run):
    Path("models").mkdir()
    Path("models/__init__.py").touch()
    Path("models/base.py").write_text(MODEL)
    Path("models/user.py").write_text("from .base import halve\ndef twice(x):\n    return 2 * halve(x)\n")
    assert "^ while_loop" in run("explain models/user.py:twice f32[]")[1]


def test_letters_that_the_locale_lacks_are_escaped(run, monkeypatch):
    Path("model.py").write_text("def f(größe):\n    return größe\n", encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert run("show model.py:f")[0] == 0
    assert rb"gr\xf6\xdfe" in out.buffer.getvalue()


def test_fuzz_reports_agreement_or_the_input_that_differs(run):
    code, out, _ = run("fuzz model.py:halve --max-examples 5 --seed 0")
    assert code == 0 and "agree on" in out
    code, _, err = run("fuzz model.py:differs f32[2] --max-examples 5 --seed 0")
    assert code == 1 and "To reproduce" in err


def test_a_refusal_exits_with_one(run):
    code, out, _ = run("explain model.py:label f32[2]")
    assert code == 1 and "ConversionError" in out
    code, _, err = run("show model.py:label --jaxpr f32[2]")
    assert code == 1 and err.startswith("ConversionError")


def test_an_exception_in_the_users_code_shows_only_that_code(run):
    code, _, err = run("explain model.py:fails f32[]")
    assert code == 1 and err.count("File ") == 1 and "KeyError" in err


def test_a_missing_import_is_not_taken_for_a_wrong_name(run):
    Path("broken.py").write_text("import not_installed\n")
    code, _, err = run("show broken:f")
    assert code == 1 and "not_installed" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show model.py", "expected file.py:function"),
        ("show missing.py:f", "there is no file 'missing.py'"),
        ("show missing.module:f", "there is no file or module"),
        ("show model.py:halv", "did you mean 'halve'?"),
        ("show model.py:LIMIT", "not a function"),
        ("show math:sin", "not a function written in Python"),
        ("show script.py:f", "exits when it is imported"),
        ("explain model.py:Solver.rate_limit", "is a property"),
        ("show model.py:Solver", "name one of its methods"),
        ("show model.py:halve f32[]", "--jaxpr"),
        ("show broken.py:f", "cannot be read as Python"),
        ("explain model.py:Configured.step f32[]", "make an instance"),
        ("explain model.py:halve", "takes (x, floor)"),
        ("explain model.py:halve f32", "such as f32[3,4]"),
        ("explain model.py:halve f32[-1]", "cannot read the argument"),
        ("explain model.py:halve f31[]", "cannot read the argument"),
        ("explain model.py:halve print(1)", "cannot read the argument"),
        ("fuzz model.py:label", "cannot draw `x`"),
    ],
)
def test_a_mistake_gets_one_line(run, command, message):
    Path("broken.py").write_text("def f(:\n")
    Path("script.py").write_text("raise SystemExit\n")
    code, out, err = run(command)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_help_version_and_unknown_options(run):
    assert run("--version")[:2] == (0, f"autolax {autolax.__version__}\n")
    assert all("f32[3,4]" in run(f"{command} --help")[1] for command in ("", "show", "explain", "fuzz"))
    assert run("")[0] == run("show model.py:halve --colour")[0] == 2


def test_arguments_are_arrays_literals_or_containers_of_both():
    shape = jax.ShapeDtypeStruct
    args, kwargs = arguments.parse(
        ["bf16[3, 4]", "{'w': [u8[2]], 'b': -1}", "'f32[1]'", "mode=mean", "on=bool[]"]
    )
    assert args == [shape((3, 4), "bfloat16"), {"w": [shape((2,), "uint8")], "b": -1}, "f32[1]"]
    assert kwargs == {"mode": "mean", "on": shape((), "bool")}
    assert arguments.parse(["-inf", "(0, inf)", "info"])[0] == [-math.inf, (0, math.inf), "info"]
    assert jax.random.key_data(arguments.parse(["key[3]"], arguments.ones)[0][0]).shape == (3, 2)


def test_64_bits_are_numpys():
    array, *scalars = arguments.parse(["f64[2,3]", "i64[]", "uint64[]", "c128[]"])[0]
    assert (type(array), array.shape, array.dtype) == (np.ndarray, (2, 3), np.float64)
    assert list(map(type, scalars)) == [np.int64, np.uint64, np.complex128]


def test_every_command_keeps_64_bits(run):
    assert "carries x: float64[]" in run("explain model.py:halve f64[]")[1]
    for target in ("halve", "Solver.step"):
        assert "f64[]" in run(f"show model.py:{target} --jaxpr f64[]")[1]
    assert "np.float64(" in run("fuzz model.py:differs f64[] --max-examples 5 --seed 0")[2]


def test_python_dash_m_runs_it_and_only_it_imports_rich():
    script = (
        "import autolax, runpy, sys; assert not {'rich', 'hypothesis'} & set(sys.modules);"
        "runpy.run_module('autolax', run_name='__main__')"
    )
    assert subprocess.check_output([sys.executable, "-c", script, "--version"]).startswith(b"autolax ")
