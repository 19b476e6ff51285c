"""Set up a virtual environment beside this file, and run something in it. Needs only Python.

python run.py example [NAME]    run examples/NAME.py (default: side_by_side)
python run.py test [ARG ...]    run the tests; any arguments go to pytest
python run.py lint              check the style, the types and the layers of imports
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv-{}.{}".format(*sys.version_info)
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
LINT = ["ruff check .", "ruff format --check .", "mypy", "lint-imports"]


def run(program, *args):
    # Modules are compiled on first import, so without a cache every process would compile JAX again.
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}
    return subprocess.call([str(BIN / program), *args], cwd=ROOT, env=env)


def install(extra):
    """Install the package with one of its extras, unless pyproject.toml is as it was the last time."""
    stamp, wanted = VENV / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing autolax[{extra}] in {VENV.name} ...", file=sys.stderr)
    if not any(BIN.glob("pip*")):
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    # Most of the installed modules are never imported, so compiling them all would waste a minute.
    options = ["--quiet", "--no-compile", "--disable-pip-version-check"]
    if run("python", "-m", "pip", "install", *options, "--editable", f".[{extra}]"):
        sys.exit("The installation failed.")
    stamp.write_bytes(wanted)


def main(command=None, *args):
    if sys.version_info < (3, 11):  # noqa: UP036
        return "autolax needs Python 3.11 or later."
    if command == "example":
        names = sorted(path.stem for path in ROOT.glob("examples/*.py"))
        name = Path(args[0]).stem if args else "side_by_side"
        if name not in names:
            return f"There is no example {name!r}. Choose from: {', '.join(names)}"
        install("testing")
        return run("python", f"examples/{name}.py")
    if command == "test":
        install("dev")
        return run("python", "-m", "pytest", "--numprocesses=2", "--dist=worksteal", *args)
    if command == "lint":
        install("dev")
        return max(run(*line.split()) for line in LINT)
    print(__doc__)
    return 0 if command in ("-h", "--help") else 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
