"""Find where `select` stops beating `cond` on this device: python benchmarks/branches.py

A `scan` branches on each iteration, and takes an arm of growing cost on one iteration in a hundred, which is the
worst case for computing both arms. Costs are in the optimiser's unit, one addition on one element.
"""

import argparse
import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from rich.console import Console
from rich.table import Table

import autolax


def adds(w, state):
    return state + w


def waves(w, state):
    return jnp.tanh(state)


def product(w, state):
    return state @ w


def chain(w, state):
    for _ in range(8):
        state = state / (1 + state.sum())
    return state


#: An arm, the shapes of its state to try, and its cost for a state of `n` elements.
ARMS = [
    (adds, [(2**k,) for k in range(2, 23, 4)], lambda n: n),
    (waves, [(2**k,) for k in range(2, 23, 4)], lambda n: 40 * n),
    (product, [(2**k, 2**k) for k in range(2, 11, 2)], lambda n: round(n**1.5)),
    (chain, [(2**k,) for k in range(2, 19, 8)], lambda n: 40 * n),
]


def with_cond(arm, flags, w):
    return lax.scan(lambda s, flag: (lax.cond(flag, partial(arm, w), lambda s: s, s), None), w, flags)[0]


def with_select(arm, flags, w):
    return lax.scan(lambda s, flag: (jnp.where(flag, arm(w, s), s), None), w, flags)[0]


@autolax.convert
def with_if(arm, flags, w):
    state = w
    for flag in flags:
        if flag:
            state = arm(w, state)
    return state


def best(fn, *args):
    times = []
    while len(times) < 2 or (len(times) < 8 and sum(times) < 0.5):
        start = time.perf_counter()
        jax.block_until_ready(fn(*args))
        times.append(time.perf_counter() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--most", type=float, default=2e9, help="the greatest cost to try")
    options = parser.parse_args()

    flags = jnp.arange(options.iterations) % 100 == 0
    title = f"Microseconds an iteration, JAX {jax.__version__} on {jax.devices()[0].device_kind}"
    table = Table("arm", "state", "cost", "cond", "select", "autolax", title=title)
    for arm, shapes, cost in ARMS:
        for shape in shapes:
            w = jnp.asarray(np.random.default_rng(0).uniform(0, 2 / shape[0], shape), jnp.float32)
            if cost(w.size) <= options.most:
                fns = [jax.jit(partial(fn, arm)) for fn in (with_cond, with_select, with_if)]
                times = [f"{best(fn, flags, w) / options.iterations * 1e6:.3g}" for fn in fns]
                table.add_row(arm.__name__, " x ".join(map(str, shape)), f"{cost(w.size):,}", *times)
    Console(width=100).print(table)


if __name__ == "__main__":
    main()
