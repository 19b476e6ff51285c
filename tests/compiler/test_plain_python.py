"""With no tracer in sight, rewritten code is the same program: CPython's own tests say so."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

MODULES = (
    "textwrap fnmatch shlex colorsys graphlib difflib base64 calendar getopt pprint quopri fractions".split()
)

SCRIPT = """
import importlib, inspect, sys, types, unittest
import autolax

def convert_all(owner, module):
    count = 0
    for name, member in list(vars(owner).items()):
        if isinstance(member, types.FunctionType) and member.__globals__ is vars(module):
            setattr(owner, name, autolax.convert(member, jit=False))
            count += 1
        elif isinstance(member, type) and member.__module__ == module.__name__ and owner is module:
            count += convert_all(member, module)
    return count

def failures(name):
    sys.modules.pop(f"test.test_{name}", None)
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.test_{name}"))
    result = suite.run(unittest.TestResult())
    assert result.testsRun, name
    return {str(test): text for test, text in result.failures + result.errors}

for name in sys.argv[1:]:
    before = failures(name)
    module = importlib.import_module(name)
    assert convert_all(module, module), name
    for test, text in failures(name).items():
        if test not in before:
            print("BROKEN", name, test, text[-700:])
print("FINISHED")
"""


@pytest.mark.skipif(
    not (find_spec("test") and find_spec("test.test_textwrap")), reason="CPython's tests are absent"
)
def test_standard_modules_pass_their_own_tests_when_converted(tmp_path):
    script = tmp_path / "convert_and_test.py"
    script.write_text(SCRIPT)
    run = subprocess.run([sys.executable, script, *MODULES], capture_output=True, text=True, cwd=tmp_path)
    assert "FINISHED" in run.stdout, run.stderr
    assert "BROKEN" not in run.stdout, run.stdout
