"""Run source text from a file of its own: as a module in this process, or in a new Python."""

import importlib.util
import subprocess
import sys
import textwrap


def load(path, source):
    path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    exec(spec.loader.source_to_code(path.read_bytes(), str(path)), vars(module))  # Leaves no .pyc behind.
    return module


def python(*args, stdin=None):
    done = subprocess.run([sys.executable, *args], input=stdin, capture_output=True, text=True, timeout=120)
    return done.stdout + done.stderr
