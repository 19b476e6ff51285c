"""The ways to run a kernel. Each makes a fresh function, so that its first call compiles."""

import dataclasses
import functools
import importlib.util
import tracemalloc
import types
from collections.abc import Callable

import by_hand
import jax
import jax.numpy as jnp
import numpy as np

import autolax


def _xla_memory(fn, args):
    sizes = fn.lower(*args).compile().memory_analysis()
    return sizes.temp_size_in_bytes + sizes.output_size_in_bytes


def _host_memory(fn, args):
    tracemalloc.start()
    fn(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@dataclasses.dataclass
class Contender:
    name: str
    build: Callable  # From a kernel to a function, or to None where there is no such version.
    place: Callable = jnp.asarray
    memory: Callable | None = _xla_memory
    sampled: bool = False  # Too slow for the real size: run at a small one, and scale the time.


def fresh(fn, **names):
    return types.FunctionType(fn.__code__, fn.__globals__ | names, fn.__name__)


def _by_hand(kernel, suffix=""):
    fn = getattr(by_hand, kernel.__name__ + suffix, None)
    return fn and jax.jit(fresh(fn))


def _eager(kernel):
    # JAX arrays take no item assignment, so the arrays that a kernel fills stay on the host.
    fn = fresh(kernel, np=types.SimpleNamespace(**vars(jnp) | {"zeros": np.zeros}))
    copies = "copy" in kernel.__code__.co_names
    return None if copies else fn


def contenders():
    found = [
        Contender("autolax", lambda kernel: autolax.convert(fresh(kernel))),
        Contender("lax", _by_hand),
        Contender("vectorised", functools.partial(_by_hand, suffix="_vectorised")),
        Contender("eager", _eager, memory=None, sampled=True),
        Contender("unrolled", functools.partial(_by_hand, suffix="_unrolled"), sampled=True),
    ]
    if importlib.util.find_spec("tensorflow"):
        import autograph
        import tensorflow as tf

        def tensorflow(kernel):
            fn = tf.function(getattr(autograph, kernel.__name__), jit_compile=True)
            return lambda *args: fn(*args).numpy()

        found.append(Contender("AutoGraph", tensorflow, tf.constant, memory=None))
    if importlib.util.find_spec("numba"):
        import numba

        found.append(Contender("Numba", numba.njit, lambda x: x, _host_memory))
    return found
