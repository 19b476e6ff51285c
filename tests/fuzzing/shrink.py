"""Make a failing program smaller by editing its tree.

Each attempt costs a compilation. Deleting whole statements gets to a few lines in far fewer attempts
than Hypothesis needs on the choices that made them.
"""

import ast
import itertools
import re
import time

from autolax.testing import Program
from autolax.testing._outcome import Oracle, OutOfSteps

# The messages that programs raise on purpose.
MEANT = (
    r"(bad( -?\d+)?|'key'|failed \d+|.*by zero|.*modulo.*|.*out of bounds.*|math \w+ error|expected a .*|"
    r"negative shift count|list index out of range|isqrt.*|pow.* 3rd .*|cannot convert float .*|"
    r".*negative power|zero-size array .*)"
)


def shrink(program, still_fails, seconds):
    deadline = time.monotonic() + seconds
    tried, position, progressed = {program.source}, 0, False
    while time.monotonic() < deadline:
        for position, source in itertools.islice(enumerate(_smaller(program.source)), position, None):
            candidate = Program(source, program.seed)
            if source not in tried and time.monotonic() < deadline and _is_sound(candidate):
                tried.add(source)
                if still_fails(candidate):
                    program, progressed = candidate, True
                    break
        else:
            if not progressed:
                break
            position, progressed = 0, False
    return program


def _smaller(source):
    """Every program that is one edit away: statements first, outermost first."""
    tree = ast.parse(source)
    for node in list(ast.walk(tree)):
        for field in ("body", "orelse", "finalbody", "cases"):
            block = getattr(node, field, None)
            for n, old in reversed(list(enumerate(block))) if isinstance(block, list) else ():
                parts = [getattr(old, "body", None), getattr(old, "orelse", None)]
                parts += [each.body for each in getattr(old, "cases", []) + getattr(old, "handlers", [])]
                for new in [[], *(filter(None, parts) if field != "cases" else ())]:
                    rest = block[:n] + new + block[n + 1 :]
                    yield _with(tree, node, field, rest or ([ast.Pass()] if field == "body" else []))
    returns = [node.value for node in ast.walk(tree) if isinstance(node, ast.Return)]
    returns = [value for value in returns if isinstance(value, ast.Tuple)]
    for n in range(min((len(value.elts) for value in returns), default=0)):  # All must keep one structure.
        dropped = [value.elts.pop(n) for value in returns]
        yield ast.unparse(tree) + "\n"
        for value, element in zip(returns, dropped):
            value.elts.insert(n, element)
    for node in list(ast.walk(tree)):
        for field, value in ast.iter_fields(node):
            for n, old in enumerate(value if isinstance(value, list) else [value]):
                if isinstance(
                    old, ast.BinOp | ast.BoolOp | ast.IfExp | ast.UnaryOp | ast.Call | ast.Subscript
                ):
                    parts = [child for child in ast.iter_child_nodes(old) if isinstance(child, ast.expr)]
                    parts = [] if isinstance(old, ast.Call | ast.Subscript) else parts
                    for new in [ast.Constant(1), *parts, ast.Name("n")]:
                        edit = [*value[:n], new, *value[n + 1 :]] if isinstance(value, list) else new
                        yield _with(tree, node, field, edit)


def _with(tree, node, field, value):
    old = getattr(node, field)
    setattr(node, field, value)
    source = ast.unparse(tree) + "\n"
    setattr(node, field, old)
    return source


def _is_sound(program):
    """It still ends, returns its tuple and raises only what it means to, or the failure would drift."""
    try:
        oracle = Oracle(program.load(), 50_000)
        outcomes = list(map(oracle.run, program.calls()))
    except (SyntaxError, KeyError, NameError, OutOfSteps):
        return False
    last = ast.parse(program.source).body[-1].body[-1]
    return isinstance(last, ast.Return) and all(
        each.error is None or re.fullmatch(MEANT, str(each.error)) for each in outcomes
    )
