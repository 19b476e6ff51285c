"""Iterators, files and random generators: objects whose state the heap snapshot can neither see nor undo."""

from __future__ import annotations

import contextlib
import gc
import io
import pickle
import random
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import BitGenerator, Generator, RandomState, SeedSequence

from autolax._errors import ConversionError, quoted
from autolax._libraries import Owner, is_users_module, owner_of
from autolax._runtime.core import retrace
from autolax._runtime.core.context import here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS, on_class
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import guards, lifetimes, originals, snapshots
from autolax._runtime.heap.lifetimes import Failures, Inputs, TryBlocks
from autolax._runtime.heap.originals import Copies
from autolax._runtime.heap.snapshots import EnclosingBlock, HeapSnapshot

GENERATORS = (random.Random, Generator, RandomState, BitGenerator, SeedSequence)
NUMPYS_GENERATOR = np.random.random.__self__  # type: ignore[attr-defined]
_GLOBAL_GENERATORS = (random.random.__self__, NUMPYS_GENERATOR)  # type: ignore[attr-defined]
_CALLABLE_ITERATOR = type(iter(int, 1))
_QUEUES = ("queue", "_queue")
_SAMPLERS = ("scipy.stats._qmc", "scipy.stats._unuran")
_STEPPERS = (
    *_SAMPLERS, "scipy.integrate._ode", "scipy.optimize._hessian", "scipy._lib._disjoint_set",
    *(f"scipy.integrate._ivp.{solver}" for solver in ("rk", "bdf", "radau", "lsoda")),
)  # fmt: skip


def has_hidden_state(obj: object) -> bool:
    cls = type(obj)
    if cls in ATOMS or isinstance(obj, (StandIn, type)) or handler_of(obj) is not None:
        return False
    if isinstance(obj, (Iterator, io.IOBase, memoryview, contextlib.ExitStack, *GENERATORS)):
        return True
    if isinstance(obj, np.ndarray):
        return obj.dtype.kind in "OSUT"
    return cls.__module__ in (*_QUEUES, "_hashlib") or cls.__module__.startswith(_STEPPERS)


def _draw_refusal() -> ConversionError:
    return ConversionError(
        "this draws from a random generator whose state autolax cannot follow, and compiling would freeze the draw",
        "Call a method of `np.random.default_rng()`, `np.random` or `random`, or use `jax.random`.",
    )


@contextlib.contextmanager
def without_draws(name: object) -> Iterator[None]:
    """Refuse a library call that draws from NumPy's global generator, as `kmeans2` does, and undo the draws."""
    before = NUMPYS_GENERATOR.get_state(legacy=False)
    try:
        yield
    finally:
        if pickle.dumps(NUMPYS_GENERATOR.get_state(legacy=False)) != pickle.dumps(before):
            NUMPYS_GENERATOR.set_state(before)
            raise ConversionError(
                f"`{name}` draws from NumPy's global generator, which a compiled call cannot follow there",
                "Give it a seed of its own, as in `rng=0`, or call it outside the function.",
            )


def check_can_be_repeated(*objects: object) -> None:
    """For a call that is tried on samples, and then made on the host. Each would advance any hidden state."""
    for obj in objects:
        if isinstance(obj, GENERATORS):
            raise _draw_refusal()
        if has_hidden_state(obj) and not isinstance(obj, np.ndarray):
            raise ConversionError(
                f"this hands a traced value to a {type(obj).__name__}, whose state cannot follow a compiled call",
                "Use it outside the function, or call a function that keeps no state, such as `solve_ivp`.",
            )


def is_from_outside(generator: object) -> bool:
    is_global = any(generator is each for each in _GLOBAL_GENERATORS)
    return is_global or Inputs.of(here.scope.outermost).outlives_the_call(generator)


def check_draws(function: object, kwargs: dict[str, Any]) -> None:
    """SciPy's distributions draw from NumPy's global generator unless they are given another."""
    is_sampler = isinstance(function, type) and function.__module__.startswith(_SAMPLERS)
    is_random = getattr(function, "__name__", None) == "rvs" or (is_sampler and kwargs.get("scramble", True))
    is_seeded = any(kwargs.get(name) is not None for name in ("random_state", "seed", "rng"))
    if here.scope.root.staging and is_random and not is_seeded:
        raise _draw_refusal()


def takes_a_seed(function: object) -> bool:
    is_generator = isinstance(function, type) and issubclass(function, GENERATORS)
    return is_generator or function is np.random.default_rng


def made(generator: Any, *seed: object) -> Any:
    """Record a new random generator. With no seed it differs on each call, as if it had outlived the last one."""
    outer = Inputs.of(here.scope.outermost).outer_state
    if outer is not None and (all(part is None for part in seed) or type(generator) is random.SystemRandom):
        outer.watch([generator])
    return generator


def note_use(obj: object) -> None:
    """Code that autolax cannot follow uses `obj`. If that is the caller's, it has to on every call."""
    for scope in here.scope.lineage():
        inputs = Inputs.of(scope.root)
        if inputs.arguments and id(obj) in inputs.arguments.seen and id(obj) not in Copies.of(scope.root):
            if on_class(obj, "__hash__") is object.__hash__ and not callable(obj):
                # It must not be used twice, so nothing may start the call again after this.
                retrace.needs_static_numbers()
                RetraceHints.current().give_up(retrace.EVERY_SHORTCUT)
                guards.expire()
                inputs.is_single_use = True


def check_can_change(obj: object) -> None:
    """`obj` is about to be changed. A heap snapshot cannot undo that in an object which it takes whole."""
    check_not_hidden(obj)
    heap = EnclosingBlock.current().heap
    if heap is None or not heap.is_old(obj) or id(obj) in heap.snapshots or id(obj) in heap.namespaces:
        return
    is_watched = isinstance(obj, (type, types.ModuleType, types.FunctionType, BaseException, *originals.WEAK))
    is_users = is_users_module(type(obj).__module__) or isinstance(obj, (StandIn, tuple, np.ndarray))
    if not (is_watched or is_users or owner_of(type(obj).__module__) is Owner.REPORTING):
        what = f"{quoted(heap.name_of(obj))} is a {type(obj).__name__}"
        raise ConversionError(
            f"{what}, whose state cannot follow a traced condition or loop",
            "It would be changed once, while tracing, whichever path is taken. Keep the state in an array or a dict.",
        )


def check_attribute_is_watched(obj: object, name: str) -> None:
    """A heap snapshot sees the `__dict__` of an exception or of the user's kind of array, and not what is built in."""
    if isinstance(obj, (BaseException, np.ndarray)) and snapshots.is_from_before_the_block(obj):
        is_field = name in (getattr(getattr(obj, "dtype", None), "names", None) or ())
        if name in ("args", "__cause__", "shape", "dtype", "fill_value") and not is_field:
            raise ConversionError(
                f"`.{name}` of this {type(obj).__name__} cannot follow a traced condition or loop",
                "Make a new one on that path.",
            )


def check_not_hidden(*objects: object) -> None:
    """Refuse to use something whose state the compiled function would not advance as Python does."""
    for obj in objects if here.scope.root.staging else ():
        if has_hidden_state(obj):
            _check_can_advance(obj)


def _check_can_advance(obj: object) -> None:
    if type(obj) is _CALLABLE_ITERATOR:
        check_not_hidden(*(getattr(part, "__self__", None) for part in gc.get_referents(obj)))
    is_random = isinstance(obj, GENERATORS) or type(obj).__module__.startswith(_SAMPLERS)
    is_iterator = hasattr(obj, "__next__") and not hasattr(obj, "write")
    if is_random and is_from_outside(obj):
        raise _draw_refusal()
    if is_iterator and lifetimes.outlives_the_call(obj):
        raise ConversionError(
            "this advances an iterator that outlives the call, and compiling would freeze what it gives",
            "Take the items out before the call, and pass them as an array or a list.",
        )
    arguments, heap, tries = Inputs.current().arguments, EnclosingBlock.current().heap, TryBlocks.current()
    if type(obj).__module__ in _QUEUES and arguments and arguments.is_old(obj):
        raise ConversionError(
            f"`{arguments.name_of(obj)}` is a queue, and a compiled call would not use it again",
            "Return the values, and put them in the queue outside.",
        )
    note_use(obj)
    may_be_skipped = tries.catching and Failures.current() and tries.observers[-1].is_old(obj)
    if may_be_skipped or (heap and (heap.is_old(obj) or lifetimes.outlives_the_call(obj))):
        name = (heap or HeapSnapshot()).name_of(obj)
        what, fix = f"a {type(obj).__name__}", "Collect numbers in an array, and use it afterwards."
        if is_random:
            fix = "Use `jax.random`, and split the key on each iteration."
        elif is_iterator:
            what, fix = "an iterator", "Put the items in an array first, and index it."
        raise ConversionError(
            f"{quoted(name)} is {what}, whose state cannot follow a traced condition or loop",
            f"It would be advanced once, while tracing, whichever path is taken. {fix}",
        )
