"""The converter's properties on generated programs. `tests/fuzzing/campaign.py` is the long version."""

import ast
import subprocess
import sys
from pathlib import Path

from hypothesis import HealthCheck, Phase, find, given, settings

from autolax.testing import Program, programs

SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


@settings(SEEDED, max_examples=200)
@given(programs())
def test_on_python_numbers_rewritten_code_is_exactly_python(program):
    program.check("static")
    program.check("source")


def test_a_short_campaign_finds_no_fault_and_few_refusals():
    script = Path(__file__).parents[1] / "fuzzing" / "campaign.py"
    command = [sys.executable, script, "--programs", "60", "--shrink", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_programs_use_the_whole_language():
    seen = {
        type(node).__name__ for n in range(300) for node in ast.walk(ast.parse(Program.from_seed(n).source))
    }
    wanted = """If While For Break Continue Return Match Try With Raise Assert Nonlocal Lambda BoolOp IfExp
        NamedExpr ListComp GeneratorExp AugAssign JoinedStr"""
    assert set(wanted.split()) <= seen


def test_a_failure_shrinks_to_a_few_lines():
    quick = settings(SEEDED, max_examples=1000, phases=[Phase.generate, Phase.shrink])
    smallest = find(programs(), lambda program: "continue" in program.source, settings=quick)
    assert len(smallest.source.splitlines()) <= 15
