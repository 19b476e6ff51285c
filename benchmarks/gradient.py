"""Time the gradient of a `while` with no bound: python benchmarks/gradient.py

Beside it run a hand-written `scan` and equinox's checkpointed loop, which are both told the number of
trips. Times are the best of several interleaved calls of `jit(value_and_grad(...))`, and memory is the
scratch space that XLA plans for the call.
"""

import argparse
import time
from functools import partial

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from rich.console import Console
from rich.table import Table

import autolax

#: A step `(w, x) -> x`, with its first arguments.
BODIES = {
    "scalar": (lambda w, x: x + 1e-6 * jnp.sin(w * x), (), ()),
    "vector": (lambda w, x: x + 1e-6 * jnp.tanh(w * x), (64,), (64,)),
    "matrix": (lambda w, x: x + 1e-6 * jnp.tanh(w @ x), (32, 32), (32,)),
}


@autolax.convert
def with_autolax(step, w, x, until):
    t = 0
    while t < until:
        x = step(w, x)
        t += 1
    return jnp.sum(x * x)


def with_scan(step, w, x, until, trips):
    x, _ = lax.scan(lambda x, _: (step(w, x), None), x, length=trips)
    return jnp.sum(x * x)


def with_equinox(step, w, x, until, trips):
    test, body = lambda c: c[0] < until, lambda c: (c[0] + 1, step(w, c[1]))
    _, x = eqxi.while_loop(test, body, (0, x), max_steps=trips, kind="checkpointed")
    return jnp.sum(x * x)


def measure(body, trips, rounds):
    """The best time in seconds and the scratch bytes of each contender."""
    step, *shapes = BODIES[body]
    rng = np.random.default_rng(0)
    args = [*(jnp.asarray(rng.uniform(-0.5, 0.5, shape), jnp.float32) for shape in shapes), jnp.int32(trips)]
    losses = with_autolax, partial(with_scan, trips=trips), partial(with_equinox, trips=trips)
    calls = [jax.jit(jax.value_and_grad(partial(f, step), (0, 1))).lower(*args).compile() for f in losses]
    times, results = [[] for _ in calls], {}
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            if sum(taken) < 4:
                start = time.perf_counter()
                results[call] = jax.block_until_ready(call(*args))
                taken.append(time.perf_counter() - start)
    for result in results.values():
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-2, atol=1e-3), result, results[calls[1]])
    return list(map(min, times)), [call.memory_analysis().temp_size_in_bytes for call in calls]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", nargs="+", choices=BODIES, default=list(BODIES))
    parser.add_argument("--trips", nargs="+", type=int, default=[100, 10_000, 100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=30, help="timed calls of each function, at most")
    options = parser.parse_args()

    table = Table("body", title=f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    for heading in ("trips", "ms", "/ scan", "/ equinox", "ns a trip", "KiB", "scan KiB", "equinox KiB"):
        table.add_column(heading, justify="right")
    for body in options.bodies:
        for trips in options.trips:
            (ours, scan, equinox), memory = measure(body, trips, options.rounds)
            ratios = f"{ours / scan:.2f}", f"{ours / equinox:.2f}"
            sizes = (f"{size / 1024:,.0f}" for size in memory)
            table.add_row(
                body, f"{trips:,}", f"{ours * 1e3:.3g}", *ratios, f"{ours / trips * 1e9:.0f}", *sizes
            )
    Console(width=110).print(table)


if __name__ == "__main__":
    main()
