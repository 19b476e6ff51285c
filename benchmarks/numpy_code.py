"""Time NumPy code beside its eager run, and beside Numba if that is installed: python benchmarks/numpy_code.py

Recursions and generators are timed beside the same algorithm written as loops, which is converted too.
"""

import importlib.util
import os
import statistics

import jax
import numpy as np
import numpy_kernels
import recursive_kernels
from rich.console import Console
from rich.table import Table

import autolax
from run import seconds

ROUNDS = 15


def measure(kernel, rival, args):
    """In ms: the eager run, the best of autolax's and of the rival's calls, and the first call of each."""
    eager, want = seconds(kernel, args)
    functions = [autolax.convert(kernel), *filter(None, [rival])]
    firsts = []
    for fn in functions:
        first, got = seconds(fn, args)
        np.testing.assert_allclose(got, want, rtol=1e-8, err_msg=kernel.__name__)
        firsts.append(first)
    # In turn, so that a busy machine slows all alike.
    rounds = [[seconds(fn, args)[0] for fn in functions] for _ in range(ROUNDS)]
    return [1e3 * x for x in (eager, *map(min, zip(*rounds, strict=True)), *firsts)]


def report(title, rival, rows):
    names = ["autolax", *filter(None, [rival])]
    table = Table(
        "kernel", "eager", *names, *(f"first call, {name}" for name in names), title=f"{title}, in ms"
    )
    for kernel, figures in rows.items():
        table.add_row(kernel.__name__, *(f"{float(f'{x:.3g}'):,g}" for x in figures))
    console = Console(width=120)
    console.print(table)
    if rival:
        mean = statistics.geometric_mean(theirs / ours for _, ours, theirs, *_ in rows.values())
        console.print(f"autolax's speed over {rival}: {mean:.2f}, as a geometric mean.")


def main():
    numba = importlib.util.find_spec("numba") and importlib.import_module("numba")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, with {os.cpu_count()} cores.")
    rows = {fn: measure(fn, numba and numba.njit(fn), args) for fn, args in numpy_kernels.INPUTS.items()}
    report("NumPy code", numba and "Numba", rows)
    pairs = recursive_kernels.INPUTS.items()
    rows = {fn: measure(fn, autolax.convert(by_hand), args) for (fn, by_hand), args in pairs}
    report("Recursions and generators", "loops", rows)


if __name__ == "__main__":
    main()
