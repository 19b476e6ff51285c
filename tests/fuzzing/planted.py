"""Show that the campaign can fail: plant one fault at a time, and count the programs needed to find it.

    python tests/fuzzing/planted.py [NAME ...]

Each fault goes into a temporary copy of the package. It is found by the first program that agrees
without the fault, and with it gives a wrong answer, hangs or is refused.
"""

import argparse
import contextlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

from campaign import Worker, plan

import autolax
from autolax.testing import Program

PACKAGE = Path(autolax.__file__).parent
LIVENESS, JUMPS = "_compiler/liveness.py", "_runtime/staging/jumps.py"
JOIN, SNAPSHOTS = "_runtime/staging/joins.py", "_runtime/heap/snapshots.py"
PATHS, NUMBERS = "_runtime/staging/paths.py", "_runtime/ops/python_numbers.py"

# Name: the file, the code to replace, and what to put there.
FAULTS = {
    "liveness-one-pass": (LIVENESS, "self._changed |= entry != self.in_body.get(node)", "pass"),
    "liveness-break-keeps-nothing": (LIVENESS, "on_break=live", "on_break=NOTHING"),
    "liveness-continue-is-break": (LIVENESS, "on_continue=head()", "on_continue=live"),
    "liveness-ignores-closures": (LIVENESS, "else whole.captures", "else ()"),
    "liveness-ignores-handlers": (LIVENESS, "replace(to, on_raise=caught)", "to"),
    "jumps-continue-breaks": (
        JUMPS,
        "return Jump(JumpKind.CONTINUE, keep)",
        "return Jump(JumpKind.BREAK, keep)",
    ),
    "jumps-landing-drops-others": (JUMPS, "if not others:", "if True:"),
    "jumps-narrow-disagreeing": (JUMPS, "and len(set(map(_key, v))) == 1", ""),
    "join-drops-guards": (PATHS, "else (*entry.guards, guard)", "else entry.guards"),
    "join-swaps-select": (
        JOIN,
        "values.transferable(flag), chosen, other",
        "values.transferable(flag), other, chosen",
    ),
    "join-first-path-wins": (
        PATHS,
        "len(set(map(abstraction.static_key, kept))) == 1",
        "all(type(x) is int for x in kept)",
    ),
    "join-no-promotion": (
        "_runtime/staging/sources.py",
        "if len(kinds) > 1 or any((t.dtype, t.weak_type) != (dtype, weak) for t in found):",
        "if False:",
    ),
    "snapshot-keeps-dict-writes": (
        SNAPSHOTS,
        "snapshot.handler.fill(snapshot.obj, snapshot.aux, snapshot.children)",
        "type(snapshot.obj) is dict or snapshot.handler.fill(snapshot.obj, snapshot.aux, snapshot.children)",
    ),
    "snapshot-keeps-host-stores": (SNAPSHOTS, "held[...] = copy", "pass"),
    "snapshot-saves-last-store": (
        SNAPSHOTS,
        "self.arrays.setdefault(id(array), (array, array.held, None))",
        "self.arrays[id(array)] = array, array.held, None",
    ),
    "snapshot-sees-first-part": (
        "_runtime/core/nodes.py",
        "operator.is_, children, self.children",
        "operator.is_, children[:1], self.children",
    ),
    "numbers-no-overflow-check": (
        NUMBERS,
        "raise_if(_boxed(_has_wrapped(op, data, *operands), args), too_large())",
        "pass",
    ),
    "numbers-no-zero-check": (
        NUMBERS,
        "_raise_in_range(args[1], 0, 0, _error_of(op, *(each(0) for each in found)))",
        "pass",
    ),
    "numbers-narrowed-floats": (
        NUMBERS,
        "result = _boxed(data, args)",
        "result = _boxed(dtypes.as_python(data.astype(jnp.float32)), args)",
    ),
    "subscripts-no-index-check": (
        "_runtime/ops/subscripts.py",
        "parts[n] = _position(part, axes[n], size)",
        "pass",
    ),
}


def planted(name):
    """The file, and its text with the fault in it."""
    file, old, new = FAULTS[name]
    text, count = re.subn(r"\s+".join(map(re.escape, old.split())), new, (PACKAGE / file).read_text())
    assert count == 1, f"{name}: `{old}` is in {file} {count} times, so the fault needs updating"
    return file, text


@contextlib.contextmanager
def faulty_copy(name):
    with tempfile.TemporaryDirectory() as root:
        file, text = planted(name)
        (shutil.copytree(PACKAGE, Path(root, "autolax")) / file).write_text(text)
        yield root


def programs_to_find(name, sound, limit):
    with faulty_copy(name) as root, contextlib.closing(Worker(path=root)) as faulty:
        for seed in range(limit):
            job = Program.from_seed(seed), *plan(seed)
            verdict = faulty.judge(*job)
            if verdict.status != "agreed" and sound.judge(*job).status == "agreed":
                return seed + 1, f"{verdict.status}: {verdict.kind}"
    return None, f"not found in {limit} programs"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(FAULTS), help="faults to plant; by default all")
    parser.add_argument("--limit", type=int, default=2000, help="programs to try on each")
    options, missed = parser.parse_args(), 0
    with contextlib.closing(Worker()) as sound:
        for name in options.names:
            count, how = programs_to_find(name, sound, options.limit)
            print(f"{name:30} {count or '-':>5}  {how}", flush=True)
            missed += count is None
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
