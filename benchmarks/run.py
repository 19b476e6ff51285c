"""Time autolax beside the other ways to run the same loops: python benchmarks/run.py

Checks that the answers agree, prints run time, first-call time and peak memory at the usual size and
at ten times it, and draws the run times. Runs on JAX's default device.
"""

import argparse
import os
import time
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import jax
import numpy as np
from contenders import contenders
from kernels import SIZES, common_subsequence, gram_matrix
from rich.console import Console
from rich.progress import track
from rich.table import Table

#: The size for contenders that cannot finish the real one: a few hundred iterations of the inner loop.
SAMPLE = {common_subsequence: 2, gram_matrix: 1}
SAMPLE_SIZE = 150


def seconds(fn, args):
    start = time.perf_counter()
    result = jax.block_until_ready(fn(*args))
    return time.perf_counter() - start, result


def check(kernel, name, got, want):
    # A sum of millions of float32 terms, taken one by one, drifts by percents.
    tolerance = 5e-2 if np.ndim(want) == 0 and np.asarray(want).dtype.kind == "f" else 5e-3
    message = f"{name} disagrees on {kernel.__name__}"
    atol = tolerance * np.abs(want).max() if np.ndim(want) else 0
    exact = np.ndim(want) == 0 and np.asarray(want).dtype.kind == "i"
    np.testing.assert_allclose(got, want, rtol=0 if exact else tolerance, atol=atol, err_msg=message)


def measure(kernel, scale, field, rounds):
    """For each contender: the best run time, the first call's time, and the peak memory."""
    usual, make = SIZES[kernel]
    size, small = max(2, int(usual * scale)), SAMPLE.get(kernel, SAMPLE_SIZE)
    inputs, figures, runs, ours = {size: make(size), small: make(small)}, {}, {}, None
    for contender in field:
        if (contender.sampled and scale > 1) or (fn := contender.build(kernel)) is None:
            continue
        n = small if contender.sampled else size
        args = jax.block_until_ready([contender.place(x) for x in inputs[n]])
        first, result = seconds(fn, args)
        ours = ours or (fn, result)
        check(kernel, contender.name, result, ours[0](*args) if contender.sampled else ours[1])
        memory = contender.memory and contender.memory(fn, args)
        figures[contender.name] = {"run": np.inf, "first": first, "memory": memory}
        runs[contender.name] = fn, args, size / n
    spent = dict.fromkeys(runs, 0.0)
    for _ in range(rounds):  # In turn, so that a busy machine slows all alike.
        for name, (fn, args, factor) in runs.items():
            if spent[name] < 0.5:
                # The first call finds the caches cold, and another library's threads still spinning.
                times = [seconds(fn, args)[0] for _ in range(3 if factor == 1 else 1)]
                spent[name] += sum(times)
                figures[name]["run"] = min(figures[name]["run"], min(times) * factor)
    return figures


def table(title, results, field, figure, unit):
    shown = [c for c in field if any(row.get(c.name, {}).get(figure) is not None for row in results.values())]
    out = Table("kernel", title=title)
    for contender in shown:
        out.add_column(contender.name + "*" * contender.sampled, justify="right")
    for kernel, row in results.items():
        values = [row.get(contender.name, {}).get(figure) for contender in shown]
        out.add_row(kernel, *("-" if x is None else f"{float(f'{x * unit:.3g}'):,g}" for x in values))
    return out


def plot(results, field, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 5.5), layout="constrained")
    for contender, marker in zip(field, "o|x.+^s", strict=False):
        rows = [(y, row) for y, row in enumerate(results.values()) if contender.name in row]
        speeds = [row["lax"]["run"] / row[contender.name]["run"] for _, row in rows]
        if rows and contender.name not in ("lax", "eager"):
            size = 70 if contender.name == "autolax" else 30
            axes.scatter(speeds, [y for y, _ in rows], size, marker=marker, label=contender.name, zorder=2)
    axes.axvline(1, color="gray", linewidth=1)
    axes.set(xscale="log", xlabel="speed over hand-written lax (right is faster)")
    axes.set_yticks(range(len(results)), list(results))
    axes.set_title(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the kernels whose name contains this")
    parser.add_argument(
        "--scales", type=float, nargs="+", default=[1, 10], help="multiples of the usual size"
    )
    parser.add_argument("--rounds", type=int, default=15, help="turns of three timed calls, at most")
    parser.add_argument(
        "--skip", nargs="+", default=[], metavar="NAME", help="columns to leave out, but not lax"
    )
    parser.add_argument("--plot", type=Path, default=Path("benchmark.png"))
    options = parser.parse_args()

    field = [c for c in contenders() if c.name not in options.skip or c.name in ("autolax", "lax")]
    kernels = [kernel for kernel in SIZES if options.k in kernel.__name__]
    measure(kernels[0], 0.001, field, 1)  # Start every back end before a first call is timed.
    results = {scale: {} for scale in options.scales}
    jobs = [(scale, kernel) for scale in options.scales for kernel in kernels]
    for scale, kernel in track(jobs, "Timing", auto_refresh=False, console=Console(stderr=True)):
        results[scale][kernel.__name__] = measure(kernel, scale, field, options.rounds)

    console = Console(width=120)
    console.print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}. The answers agree.")
    for scale, rows in results.items():
        console.print(table(f"Run time in ms, size x{scale:g}", rows, field, "run", 1e3))
        console.print(table(f"First call in ms, size x{scale:g}", rows, field, "first", 1e3))
        console.print(table(f"Peak memory in KiB, size x{scale:g}", rows, field, "memory", 2**-10))
    console.print("* Run on a few hundred iterations. Only the run time is scaled up to the real size.")
    plot(results[options.scales[0]], field, options.plot)
    console.print(f"Wrote {options.plot}")


if __name__ == "__main__":
    main()
