"""Time the gradient of a `while` with no bound: python benchmarks/gradient.py

Beside it run a hand-written `scan` and equinox's checkpointed loop, which are both told the number of
iterations. Times are the best of several interleaved calls of `jit(value_and_grad(...))`, and memory is the
scratch space that XLA plans for the call. A second table times a branch under `vmap`.
"""

import argparse
import itertools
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


def with_scan(step, w, x, until, iterations):
    x, _ = lax.scan(lambda x, _: (step(w, x), None), x, length=iterations)
    return jnp.sum(x * x)


def with_equinox(step, w, x, until, iterations):
    test, body = lambda c: c[0] < until, lambda c: (c[0] + 1, step(w, c[1]))
    _, x = eqxi.while_loop(test, body, (0, x), max_steps=iterations, kind="checkpointed")
    return jnp.sum(x * x)


def race(fns, args, rounds, clock):
    """The best time in seconds and the scratch bytes of each function. Their answers must agree."""
    calls = [jax.jit(fn).lower(*args).compile() for fn in fns]
    times, results = [[] for _ in calls], {}
    # A call of a few microseconds is faster or slower for the one that came before it.
    orders = itertools.cycle(itertools.permutations(zip(calls, times, strict=True)))
    for order in itertools.islice(orders, rounds):
        for call, taken in order:
            if sum(taken) < 1 or len(taken) < 3:
                start = clock()
                results[call] = jax.block_until_ready(call(*args))
                taken.append(clock() - start)
    for result in results.values():
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-2, atol=1e-3), result, results[calls[1]])
    return list(map(min, times)), [call.memory_analysis().temp_size_in_bytes for call in calls]


def uniform(*shapes):
    rng = np.random.default_rng(0)
    return [jnp.asarray(rng.uniform(-0.5, 0.5, shape), jnp.float32) for shape in shapes]


def loops(bodies, lengths, race):
    table = Table("body", title="Gradient of a loop")
    for heading in (
        "iterations",
        "ms",
        "/ scan",
        "/ equinox",
        "ns an iteration",
        "KiB",
        "scan KiB",
        "equinox KiB",
    ):
        table.add_column(heading, justify="right")
    for body, iterations in itertools.product(bodies, lengths):
        step, *shapes = BODIES[body]
        losses = (
            with_autolax,
            partial(with_scan, iterations=iterations),
            partial(with_equinox, iterations=iterations),
        )
        fns = [jax.value_and_grad(partial(loss, step), (0, 1)) for loss in losses]
        (ours, scan, equinox), memory = race(fns, [*uniform(*shapes), jnp.int32(iterations)])
        times = (
            f"{ours * 1e3:.4g}",
            f"{ours / scan:.2f}",
            f"{ours / equinox:.2f}",
            f"{ours / iterations * 1e9:.0f}",
        )
        table.add_row(body, f"{iterations:,}", *times, *(f"{size / 1024:,.0f}" for size in memory))
    return table


@autolax.convert
def with_if(w, x):
    if x[0] > 0:
        return jnp.tanh(x @ w)
    return x / 2


def with_where(w, x):
    return jnp.where(x[0] > 0, jnp.tanh(x @ w), x / 2)


def with_cond(w, x):
    return lax.cond(x[0] > 0, lambda: jnp.tanh(x @ w), lambda: x / 2)


def branches(race):
    table = Table("", "ms", "/ where", "lax.cond / where", title="A branch on 256 lanes, w of 256 x 256")
    lanes = [jax.vmap(fn, (None, 0)) for fn in (with_if, with_where, with_cond)]
    slopes = [jax.grad(lambda w, xs, fn=fn: jnp.sum(fn(w, xs) ** 2)) for fn in lanes]
    for name, fns in (("vmap", lanes), ("grad of vmap", slopes)):
        (ours, where, cond), _ = race(fns, uniform((256, 256), (256, 256)))
        table.add_row(name, f"{ours * 1e3:.3g}", f"{ours / where:.2f}", f"{cond / where:.0f}")
    return table


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bodies", nargs="+", choices=BODIES, default=list(BODIES))
    parser.add_argument("--iterations", nargs="+", type=int, default=[100, 10_000, 100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=2000, help="timed calls of each function, at most")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine; coarse below 10 ms")
    options = parser.parse_args()

    timed = partial(
        race, rounds=options.rounds, clock=time.process_time if options.cpu_time else time.perf_counter
    )
    console = Console(width=110)
    console.print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    console.print(loops(options.bodies, options.iterations, timed))
    console.print(branches(partial(race, rounds=500, clock=time.perf_counter)))


if __name__ == "__main__":
    main()
