"""The definition of a running function is found wherever it was written, and only if it is the true one."""

import ast
import doctest
import functools
import importlib.util
import linecache
import posixpath
import sys
import warnings
import zipfile
import zipimport
from concurrent.futures import ThreadPoolExecutor

import pytest
from scripts import load, python

from autolax._compiler.source import NoSource, find_definition


def find(fn):
    return find_definition(fn.__code__, fn.__globals__)


def text_of(fn):
    return ast.unparse(find(fn).node)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.py"


@pytest.mark.parametrize(
    "source",
    [
        "if 1:\r\n    def f(é):\r\n        return é + 'ü'\r\n".encode(),
        "if 1:\n\tdef f(é):\n\t\treturn é + 'ü'".encode(),
        "\ufeffdef f(é):\n    return é + 'ü'\n".encode(),
        "# coding: latin-1\ndef f(é):\n    return é + 'ü'\n".encode("latin-1"),
        "\x0c\n# \u2028\ndef f(é):\n    return é + 'ü'\n".encode(),
    ],
    ids=["crlf", "tabs", "bom", "coding line", "form feed"],
)
@pytest.mark.parametrize("zipped", [False, True])
def test_any_encoding_and_layout(path, source, zipped):
    if zipped:
        with zipfile.ZipFile(path.with_suffix(".zip"), "w") as archive:
            archive.writestr("model.py", source)
        spec = zipimport.zipimporter(str(path.with_suffix(".zip"))).find_spec("model")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = load(path, source)
    assert text_of(module.f) == "def f(é):\n    return é + 'ü'"
    assert find(module.f).node.lineno == module.f.__code__.co_firstlineno


def test_method_with_lines_at_the_margin_keeps_its_strings_and_columns(path):
    source = b'class A:\n    def f(self):\n# note\n        return """a\nb\n    c""", (1,\n2), A\n'
    found = find(load(path, source).A.f)
    assert (found.node.lineno, found.node.col_offset, found.class_name) == (2, 4, "A")
    assert found.node.body[0].value.elts[0].value == "a\nb\n    c"


def test_class_name_is_the_innermost_enclosing_class():
    class Outer:
        class Inner:
            def method(self, default=lambda: 1):
                return (lambda: self.__secret), super().__init__

    def plain():
        pass

    assert find(Outer.Inner.method).class_name == "Inner"
    assert find(Outer.Inner().method()[0]).class_name == "Inner"
    assert find(plain).class_name is None


def test_lambdas_on_one_line_are_told_apart():
    one, true, again, nested = (lambda x: x + 1), (lambda x: x + True), (lambda x: x + 1), (lambda: lambda: 2)
    assert (text_of(one), text_of(true)) == ("lambda x: x + 1", "lambda x: x + True")
    assert find(one).node.col_offset < find(again).node.col_offset
    assert (text_of(nested), text_of(nested())) == ("lambda: lambda: 2", "lambda: 2")


def test_a_wrapper_is_not_taken_for_what_it_wraps():
    @functools.wraps(find)
    def wrapper():
        return wrapper

    assert find(wrapper).node.name == "wrapper"


def test_calls_on_imported_names_and_on_others(path):
    source = """
        import math
        table = {}
        def f(x): return math.sin(table.get(x))
        def shadows(math): return math.sin(1)
    """
    module = load(path, source)
    assert [find(fn).node.name for fn in (module.f, module.shadows)] == ["f", "shadows"]


def test_asserts_rewritten_by_pytest():
    def checked(x):
        assert x > 0 and abs(x) < 3, "out of range"

    assert "out of range" in text_of(checked)


def test_postponed_annotations(path):
    source = "from __future__ import annotations\ndef f(x: No):\n    def g(y: No) -> No: pass\n"
    assert "y: No" in text_of(load(path, source).f)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="type parameters are new in 3.12")
def test_type_parameters(path):
    module = load(path, "class A[T]:\n    def f[U](self, x: U):\n        return T, U, self.__x\n")
    assert find(module.A.f).class_name == "A"


def test_frozen_modules():
    assert find(posixpath.join).node.name == "join"


def test_optimised_mode(path):
    path.write_text(
        "import posixpath\nfrom autolax._compiler.source import find_definition\n"
        "def f(x):\n    'doc'\n    assert x\n"
        "print(*[find_definition(g.__code__, g.__globals__).node.name for g in (f, posixpath.join)])"
    )
    assert python("-O", str(path)).strip() == "f join"


PROMPT = """\
from autolax._compiler.source import find_definition
def f(x):
    return x + 41

import ast; print(ast.unparse(find_definition(f.__code__, globals()).node))
"""


@pytest.mark.parametrize("how", [("-c", PROMPT), ("-i",)], ids=["command", "repl"])
def test_prompts_where_python_keeps_their_source(how):
    expected = "def f(x):\n    return x + 41" if sys.version_info >= (3, 13) else "keeps no source"
    assert expected in python(*how, stdin=PROMPT)


def test_doctests():
    example = ">>> def f(x):\n...     return -x\n>>> print(text_of(f))\ndef f(x):\n    return -x\n"
    test = doctest.DocTestParser().get_doctest(example, {"text_of": text_of}, "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


BEFORE = "def f(x):\n    return [lambda: x * 1, 0.0]\n"


@pytest.mark.parametrize(
    "old, new", [("1", "2"), ("1", "1.0"), ("0.0", "-0.0"), ("*", "+"), ("(x)", "(x, y)"), ("def f", "def g")]
)
def test_an_edited_function_is_never_taken_for_the_running_one(path, old, new):
    module = load(path, BEFORE)
    path.write_text(BEFORE.replace(old, new))
    with pytest.raises(NoSource, match="edited since it was imported") as caught:
        find(module.f)
    assert caught.value.edited and "Reload" in caught.value.fix


@pytest.mark.parametrize("after", ["import os\n\n\n" + BEFORE, BEFORE + "\ndef broken(:\n"])
def test_an_edit_elsewhere_does_not_matter(path, after):
    module = load(path, BEFORE)
    path.write_text(after)
    assert find(module.f).node.name == "f"


def test_a_reloaded_module_is_read_afresh(path):
    find(load(path, BEFORE).f)
    assert "x * 7" in text_of(load(path, BEFORE.replace("1", "7")).f)


def test_no_source_says_why_and_what_to_do(path):
    module = load(path, BEFORE)
    path.unlink()
    linecache.checkcache()
    for fn, why in [(module.f, "cannot be read"), (eval("lambda: 0"), "`exec` or `eval`")]:
        with pytest.raises(NoSource, match=why) as caught:
            find(fn)
        assert not caught.value.edited and ".py file" in caught.value.fix


def test_syntax_warnings_are_not_repeated(path):
    with warnings.catch_warnings(action="ignore"):
        module = load(path, "def f(x):\n    return x is 1, '\\d'\n")
    with warnings.catch_warnings(action="error"):
        find(module.f)


def test_many_threads_at_once(path):
    module = load(path, "fs = [\n" + "".join(f"lambda: {n},\n" for n in range(40)) + "]")
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(text_of, module.fs)) == [f"lambda: {n}" for n in range(40)]
