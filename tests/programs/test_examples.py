import runpy
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted(Path(__file__).parents[2].glob("examples/*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_and_prints(path, capsys, monkeypatch):
    if "jax.config.update" in path.read_text(encoding="utf-8"):
        # Its settings would outlive it, and some cannot be changed once JAX has started.
        printed = subprocess.run([sys.executable, path], stdout=subprocess.PIPE, text=True, check=True).stdout
    else:
        monkeypatch.setattr(sys, "argv", [str(path)])
        runpy.run_path(str(path), run_name="__main__")
        printed = capsys.readouterr().out
    assert printed.strip()
