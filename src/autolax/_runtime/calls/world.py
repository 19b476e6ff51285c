"""Calls that read or change something outside the program: files, clocks, the console, other threads.

One that is made for its effect is staged. One whose result is used runs while tracing, and every call of the
converted function is then traced again, which is slow but right.
"""

from __future__ import annotations

import functools
import io
import os
import pathlib
import pickle
import sys
import time
import types
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError, Site, current_site, is_rewritten, user_frames
from autolax._libraries import Owner, is_standard, owner_of, package_of
from autolax._runtime.calls import host_calls
from autolax._runtime.core import trace_errors
from autolax._runtime.core.context import here, note
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.heap import aliases, guards, lifetimes, opaque, outer_state
from autolax._runtime.heap.guards import Reads
from autolax._runtime.heap.lifetimes import TryBlocks
from autolax._runtime.heap.snapshots import EnclosingBlock
from autolax._runtime.staging import effects
from autolax._runtime.staging.effects import Effects
from autolax._runtime.values import evaluation, values
from autolax._runtime.values.values import Kind

USE_FILES = frozenset(
    "save savez savez_compressed savetxt savemat load loadtxt loadmat genfromtxt fromfile".split()
)
"""The functions of NumPy and SciPy that do."""
_STAGING = "staging calls that change the world"
_CLOCKS = {
    getattr(time, name + suffix): np.zeros((), kind)
    for name in ("time", "perf_counter", "monotonic", "process_time")
    for suffix, kind in (("", float), ("_ns", int))
}
_PURE = (
    os.fspath,
    io.StringIO,
    io.BytesIO,
    pickle.dumps,
    pickle.loads,
    sys.intern,
    sys.exception,
    sys.getsizeof,
)
_PURE_PACKAGES = "_thread zlib binascii _codecs _string traceback".split()


def _only_computes(fn: Any, receiver: object, home: object) -> bool:
    name = getattr(fn, "__name__", "")
    if home in ("datetime", "_datetime"):
        return name not in ("now", "today", "utcnow")
    if fn is os.getenv or receiver is os.environ:
        guards.read_object(os.environ)
        return name.startswith("get")
    if isinstance(receiver, pathlib.PurePath):
        return hasattr(pathlib.PurePath, name)
    return any(fn is pure for pure in _PURE) or (home == "pathlib" and isinstance(fn, type))


def call(fn: Any, unused: bool, /, *args: Any, **kwargs: Any) -> Any:
    """`unused` says that nothing reads the result."""
    if fn is sys.exit:
        raise SystemExit(*args)
    receiver = getattr(fn, "__self__", None)
    acts = Effects.of(here.scope.outermost)
    if isinstance(receiver, io.IOBase) and fn.__name__ == "__exit__" and acts.has_changed_the_world:
        return effects.act(receiver.close)
    named = receiver if isinstance(receiver, type) else fn
    is_method = receiver is not None and not isinstance(receiver, (types.ModuleType, type))
    home = package_of(type(receiver).__module__ if is_method else getattr(named, "__module__", None))
    if not here.scope.root.staging or _only_computes(fn, receiver, home):
        with trace_errors.tests_of_types(values.is_dynamic((*args, *kwargs.values()))):
            return host_calls.with_real_arrays(fn, *args, **kwargs)
    if type(fn) is types.BuiltinFunctionType and fn in _CLOCKS:
        return _clock(fn)
    is_report = owner_of(home) is Owner.REPORTING
    is_local = is_method and not is_report and not lifetimes.outlives_the_call(receiver)
    is_staged = EnclosingBlock.current().heap is not None
    must_wait = is_staged or outer_state.is_traced((args, kwargs))
    guard, may_be_caught = Reads.current().guard, bool(TryBlocks.current().clauses) and not is_report
    is_first = not (is_local or may_be_caught or (guard and guard.has_expired) or home in _PURE_PACKAGES)
    may_wait = is_report or (
        is_standard(home) and is_first and not aliases.mutable_parts([*args, *kwargs.values()])
    )
    if unused and (must_wait or (may_wait and home != "traceback" and RetraceHints.current().may(_STAGING))):
        note("host effect", "it runs on the host, whenever the compiled code gets here")
        acts.has_changed_the_world |= not is_report
        if is_local:
            guards.expire()
        if may_be_caught:
            fn = functools.partial(_uncaught, fn, current_site())
        return effects.hand_over(functools.partial(_on_copies, fn), *args, **kwargs)
    if not is_report:
        _check_can_run_now(fn, is_staged, is_standard(home) and must_wait)
        opaque.check_not_hidden(receiver, *args, *kwargs.values())
    if is_method and not is_report and home not in ("builtins", "threading", "_thread"):
        opaque.note_use(receiver)
    reads = is_standard(home) or getattr(fn, "__name__", "").startswith(("read_", "load", "now", *USE_FILES))
    if (unused or reads) and not (is_local or home in _PURE_PACKAGES or (is_report and not unused)):
        note("host effect", "it runs while the function is traced, so every call is traced again")
        guards.expire()
    return host_calls.with_real_arrays(fn, *args, **kwargs)


def _on_copies(fn: Any, /, *args: Any, **kwargs: Any) -> None:
    for array in (x for x in (*args, *kwargs.values()) if type(x) is np.ndarray):
        array.flags.writeable = False  # A store into it would be lost.
    fn(*args, **kwargs)


def _uncaught(fn: Any, site: Site | None, /, *args: Any, **kwargs: Any) -> None:
    try:
        fn(*args, **kwargs)
    except Exception as error:
        raise ConversionError(
            f"this raised {type(error).__name__} on the host, where the `try` around it cannot catch that",
            "Make the call outside the converted function, or test beforehand whether it can succeed.",
            site,
        ) from error


def _check_can_run_now(fn: object, is_staged: bool, has_traced_arguments: bool) -> None:
    name = getattr(fn, "__name__", "this")
    fix = (
        "It would run once, while tracing. Call it before or after the converted function, or with "
        "`jax.experimental.io_callback`; if it is pure, call it from a function marked `@autolax.do_not_convert`."
    )
    if is_staged:
        problem = f"`{name}` may have an effect, and its result is used under a traced condition or loop"
        raise ConversionError(problem, fix)
    if has_traced_arguments:
        raise ConversionError(f"`{name}` is handed a traced value, which it would see while tracing", fix)
    if Effects.of(here.scope.outermost).has_changed_the_world:
        RetraceHints.current().give_up(_STAGING)
        raise ConversionError(f"`{name}` has to come after an effect that waits for a traced value", fix)


def _clock(clock: Any) -> Any:
    """The time, once all that the running functions hold has been computed. XLA would read it at any moment."""
    held = (x for frame in user_frames() if is_rewritten(frame.f_code) for x in frame.f_locals.values())
    boxes = (box for box in values.boxes_among(aliases.parts(list(held))) if not aliases.is_invalidated(box))
    arrays = [box.held for box in boxes if values.is_abstract(box.held) and box.window is None and box.size]
    after = [jax.lax.stop_gradient(x.ravel()[0] == 0) for x in arrays if isinstance(x.dtype, np.dtype)]
    note("host effect", "it reads the clock whenever the compiled code gets here")
    return evaluation.as_kind(effects.read(clock, _CLOCKS[clock], after), Kind.PYTHON, values.NO_ORIGIN)
