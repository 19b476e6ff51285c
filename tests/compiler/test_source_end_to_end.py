"""`convert` works wherever people write functions, and refuses clearly where it cannot see them."""

import doctest
import importlib
import sys
import zipfile

import jax.numpy as jnp
import pytest
from jupyter_client.manager import start_new_kernel
from scripts import load, python

import autolax

FOLD = "def fold(x):\n    if x < 0:\n        return -x\n    return 2 * x\n"
IMPORTS = "import autolax, jax.numpy as jnp\n"
SHOW = "print('got', fold(jnp.int32(-3)), fold(jnp.int32(4)))\n"


def folds(fn):
    converted = autolax.convert(fn)
    return [int(converted(jnp.int32(x))) for x in (-3, 4)] == [3, 8]


def test_a_jupyter_cell_and_the_same_cell_edited_and_run_again(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, client = start_new_kernel(kernel_name="python3")

    def run(cell):
        shown = []
        hook = lambda message: shown.append(message["content"].get("text", ""))
        reply = client.execute_interactive(cell, timeout=120, output_hook=hook)["content"]
        assert reply["status"] == "ok", reply["evalue"]
        return "".join(shown)

    try:
        cell = IMPORTS + "%xmode Plain\n@autolax.convert\n" + FOLD + SHOW
        assert "got 3 8" in run(cell)
        assert "got 3 8" in run(cell)
        run("old = fold.__wrapped__")
        assert "got 3 20" in run(cell.replace("2 * x", "5 * x"))
        assert "got 3 8" in run("fold = autolax.convert(lambda x: old(x))\n" + SHOW)
        timed = client.execute_interactive("%%time\n@autolax.convert\n" + FOLD, output_hook=lambda _: None)
        assert "Define it in another cell" in timed["content"]["evalue"]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_the_repl_converts_or_says_what_to_do():
    shown = python("-i", stdin=IMPORTS + "@autolax.convert\n" + FOLD + "\n" + SHOW)
    assert ("got 3 8" if sys.version_info >= (3, 13) else "Define it in a .py file") in shown


def test_a_doctest():
    lines = [">>> " + FOLD.rstrip().replace("\n", "\n... "), ">>> folds(fold)", "True"]
    test = doctest.DocTestParser().get_doctest("\n".join(lines), {"folds": folds}, "example", None, 0)
    assert doctest.DocTestRunner().run(test) == (0, 2)


def test_two_lambdas_on_one_line():
    other, fold = (lambda x: -x if x < 0 else 9 * x), (lambda x: -x if x < 0 else 2 * x)
    assert folds(fold) and not folds(other)


def test_a_zip_import(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr("zipped_fold.py", FOLD)
    monkeypatch.syspath_prepend(tmp_path / "library.zip")
    assert folds(importlib.import_module("zipped_fold").fold)


@pytest.mark.parametrize(
    "name, header", [("zipped_latin", "# coding: latin-1\n# é"), ("zipped_page", "\f\n")]
)
def test_a_zipped_module_is_quoted_as_python_read_it(tmp_path, monkeypatch, name, header):
    with zipfile.ZipFile(tmp_path / "library.zip", "w") as archive:
        archive.writestr(f"{name}.py", f"{header}\n{FOLD}".encode("latin-1"))
    monkeypatch.syspath_prepend(tmp_path / "library.zip")
    fold = importlib.import_module(name).fold
    assert folds(fold) and "4 |     if x < 0:" in str(autolax.explain(fold, jnp.int32(1)))


def test_a_reloaded_module_is_quoted_as_it_is_now(tmp_path):
    assert folds(load(tmp_path / "model.py", FOLD).fold)
    fold = load(tmp_path / "model.py", FOLD.replace("< 0", "< 77")).fold
    assert "x < 77" in str(autolax.explain(fold, jnp.int32(1)))


def test_an_assert_that_pytest_rewrote():
    @autolax.convert
    def checked(x):
        assert x > 0, "not positive"
        return x

    with pytest.raises(AssertionError, match="not positive"):
        checked(jnp.int32(-1))


@pytest.mark.parametrize(
    "source",
    [
        FOLD.replace("\n", "\r\n").encode(),
        FOLD.replace("    ", "\t").encode(),
        ("\ufeff" + FOLD.replace("x", "größe")).encode(),
        ("# coding: latin-1\n" + FOLD.replace("x", "é")).encode("latin-1"),
        "from __future__ import annotations\n" + FOLD.replace("    if", "    def g(y: No): pass\n    if"),
        pytest.param(
            FOLD.replace("fold(x)", "fold[T](x: T)").replace("-x", "-x if T else 0"),
            marks=pytest.mark.skipif(sys.version_info < (3, 12), reason="new in 3.12"),
        ),
    ],
    ids=["crlf", "tabs", "bom", "coding line", "postponed annotations", "type parameters"],
)
def test_any_file(tmp_path, source):
    assert folds(load(tmp_path / "model.py", source).fold)


def test_an_edited_file_is_refused(tmp_path):
    module = load(tmp_path / "model.py", FOLD)
    (tmp_path / "model.py").write_text(FOLD.replace("2", "5"))
    with pytest.raises(autolax.ConversionError, match="edited since it was imported"):
        folds(module.fold)


def test_a_function_made_by_exec_is_refused_with_the_way_out():
    exec(FOLD, namespace := {})
    with pytest.raises(autolax.ConversionError, match=r"(?s)`exec`.*\.py file"):
        folds(namespace["fold"])
