"""How a callee that is not converted gets its arguments, according to who owns it."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError
from autolax._libraries import Owner, is_standard
from autolax._runtime.calls import host_calls, library_calls
from autolax._runtime.core import dispatch, handlers, retrace
from autolax._runtime.core.context import OUTSIDE, here, note
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.stand_in import UNBOUND, StandIn
from autolax._runtime.heap import aliases, hooks, opaque, originals, outer_state
from autolax._runtime.heap.snapshots import EnclosingBlock
from autolax._runtime.staging import materialising, splitting
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.values import Kind

_CHANGE_THEIR_ARGUMENT = ("_heapq", "heapq", "random")
_CHANGE_THEIR_OBJECT = ("set", "reset", "setdiag", "resize", "fill")
_DEBUGGERS = ("breakpoint", "breakpointhook", "set_trace", "embed")
_LOOK_AT_THEIR_CALLER = (*_DEBUGGERS, "_getframe", "currentframe", "globals", "super", "exc_info")


def _plumbing(fn: object, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function that only passes values around, and so can be handed stand-ins."""
    receiver = getattr(fn, "__self__", None)
    # Other arguments, such as what `partial` binds, may be only passed on.
    inspected = args if isinstance(receiver, str) else args[: fn is not functools.partial]
    if any(map(markers.is_unsettled, args)) or any(map(markers.is_open, inspected)):
        return resolve(functools.partial(_plumbing, fn, **kwargs), *args)
    if splitting.shows_open(receiver):
        return resolve(lambda _, *each: _plumbing(fn, *each, **kwargs), receiver, *args)
    for arg in inspected if fn is not copy.copy else ():
        has_dict = isinstance(handler := handler_of(arg), handlers.Instance) and handler.has_dict
        for name, own in vars(arg).items() if has_dict else ():
            if choices.may_be_unbound(own):
                again = functools.partial(_plumbing, fn, *args, **kwargs)
                return resolve(functools.partial(_with_attribute, again, arg, name), own)
    opaque.check_not_hidden(*args, *kwargs.values())
    aliases.will_read_within(*args)
    for arg in args if getattr(fn, "__module__", "") in _CHANGE_THEIR_ARGUMENT else ():
        aliases.will_change(arg)
    if getattr(fn, "__func__", None) is contextlib.ExitStack.callback and args:
        args = (dispatch.call(args[0]), *args[1:])
    if isinstance(receiver, originals.WEAK) and args:
        args = (originals.as_key(args[0], receiver), *args[1:])
    if fn not in (copy.copy, copy.deepcopy):
        args = tuple(map(markers.spelled_out, args))
    if callable(kwargs.get("key")):
        kwargs["key"] = dispatch.call(kwargs["key"])
    return values.boxed(library_calls.with_users_functions(fn)(*args, **kwargs))


def _with_attribute(call: Callable[[], Any], obj: object, name: str, own: object) -> Any:
    """Set or delete `obj.name` as on one path, and `call()`. Unconverted code cannot read a partly set one."""
    vars(obj)[name] = own
    if own is UNBOUND:
        del vars(obj)[name]
    return call()


class _Described(materialising.Materialiser):
    def other(self, stand_in: StandIn) -> Any:
        return repr(stand_in)

    def decide(self, obj: object) -> Any:
        return repr(obj)


def reporting(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that logs. That happens while tracing, as under `jax.jit`."""
    note("host effect", "it happens once for each trace, and not on each call")
    shown = _Described(lambda box: box.data if isinstance(box.data, (jax.Array, np.ndarray)) else repr(box))
    args, kwargs = shown((args, kwargs))
    if here.scope.depth or any(box.kind is Kind.PYTHON for box in shown.boxes):
        retrace.needs_static_numbers()
    return fn(*args, **kwargs)


def _worldly(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may have an effect. It runs once for each trace, so a staged block may not call it."""
    if fn is sys.exit:
        raise SystemExit(*args)
    owner = getattr(fn, "__self__", fn)
    home = (owner if isinstance(owner, type) else type(owner)).__module__
    if home == "datetime" and fn.__name__ not in ("now", "today", "utcnow"):  # It only computes.
        return host_calls.with_real_arrays(fn, *args, **kwargs)
    if EnclosingBlock.current().heap is not None:
        raise ConversionError(
            f"`{getattr(fn, '__name__', 'this')}` may have an effect, and is called under a traced condition or loop",
            "It would run once, while tracing. Call it with `jax.debug.callback` or `jax.experimental.io_callback`; "
            "if it is pure, call it from a function marked `@autolax.do_not_convert`.",
        )
    note("host effect", "it happens once for each trace, and not on each call")
    opaque.check_not_hidden(*args, *kwargs.values())
    if type(owner := getattr(fn, "__self__", None)).__module__ not in ("builtins", "threading", "_thread"):
        opaque.note_use(owner)
        if is_standard(type(owner).__module__) and outer_state.is_traced((args, kwargs)):
            raise ConversionError(
                f"`{getattr(fn, '__name__', 'this')}` is handed a traced value, which it would see while tracing",
                "Use `print(..., file=...)`, or call it with `jax.debug.callback`.",
            )
    return host_calls.with_real_arrays(fn, *args, **kwargs)


def _numeric(fn: object, /, *args: Any, **kwargs: Any) -> Any:
    opaque.check_draws(fn, kwargs)
    return dispatch.call_numeric(fn, *args, **kwargs)


def _new_generator(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    seed = *args, *kwargs.values()
    opaque.check_not_hidden(*seed)
    return opaque.made(make(*args, **kwargs), *seed)


BY_OWNER: dict[Owner, Callable[..., Any]] = {
    Owner.NUMERIC: _numeric,
    Owner.REPORTING: reporting,
    Owner.PLUMBING: _plumbing,
    Owner.WORLD: _worldly,
    Owner.USER: _worldly,
}


def not_converted(fn: object, owner: Owner) -> Any:
    for integration in hooks.active():
        if (replacement := integration.callee(fn, owner)) is not None:
            return replacement
    if owner is not Owner.JAX and getattr(fn, "__name__", None) in _LOOK_AT_THEIR_CALLER:
        return fn
    if owner is Owner.JAX and here.scope is not OUTSIDE:
        return functools.partial(library_calls.call, fn)
    if here.scope.root.is_plain:
        return fn
    changes_it = getattr(fn, "__name__", None) in _CHANGE_THEIR_OBJECT
    (opaque.check_can_change if changes_it else opaque.check_not_hidden)(getattr(fn, "__self__", None))
    call_it = functools.partial(BY_OWNER[owner], fn)
    return functools.partial(_new_generator, call_it) if opaque.takes_a_seed(fn) else call_it
