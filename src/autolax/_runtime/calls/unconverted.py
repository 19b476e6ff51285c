"""How a callee that is not converted gets its arguments, according to who owns it."""

from __future__ import annotations

import contextlib
import copy
import functools
import os
from collections.abc import Callable
from typing import Any

from autolax._libraries import TAKE_ANY_ARRAY, Owner, package_of
from autolax._runtime.calls import library_calls, world
from autolax._runtime.core import dispatch, handlers, trace_errors
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.stand_in import UNBOUND
from autolax._runtime.heap import aliases, guards, hooks, opaque, originals
from autolax._runtime.ops import pools
from autolax._runtime.staging import materialising, splitting
from autolax._runtime.staging.splitting import resolve
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.values import Kind

_CHANGE_THEIR_ARGUMENT = ("_heapq", "heapq", "random")
_CHANGE_THEIR_OBJECT = ("set", "reset", "setdiag", "resize", "fill")
_DEBUGGERS = ("breakpoint", "breakpointhook", "set_trace", "embed")
_LOOK_AT_THEIR_CALLER = (*_DEBUGGERS, "_getframe", "currentframe", "globals", "super", "exc_info")


def _plumbing(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a library function that only passes values around, and so can be handed stand-ins."""
    receiver = getattr(fn, "__self__", None)
    # Other arguments, such as what `partial` binds, may be only passed on.
    inspected = args if isinstance(receiver, str) else args[: fn is not functools.partial]
    args = tuple(map(values.Moved.current().follow, args))
    if getattr(fn, "__module__", None) == "dataclasses":  # They only read, and need the real class.
        args = tuple(copy.copy(x) if type(x) is pools.Pool.record else x for x in args)
    if markers.packed_in(receiver) is not None:
        return dispatch.call(dispatch.get_attribute(receiver, fn.__name__))(*args, **kwargs)
    containers = (x for x in args if type(x) is not Choice and fn is not functools.partial)
    if any(map(markers.is_open, (*containers, *inspected))):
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
    if receiver is os.environ:
        guards.read_object(receiver)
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
    with trace_errors.tests_of_types(values.is_dynamic((*args, *kwargs.values()))):
        return values.boxed(library_calls.with_users_functions(fn)(*args, **kwargs))


def _with_attribute(call: Callable[[], Any], obj: object, name: str, own: object) -> Any:
    """Set or delete `obj.name` as on one path, and `call()`. Unconverted code cannot read a partly set one."""
    vars(obj)[name] = own
    if own is UNBOUND:
        del vars(obj)[name]
    return call()


def _numeric(fn: object, /, *args: Any, **kwargs: Any) -> Any:
    opaque.check_draws(fn, kwargs)
    if (name := getattr(fn, "__name__", None)) in world.USE_FILES:
        return world.call(fn, name.startswith("save"), *args, **kwargs)
    may_draw = here.scope.root.staging and package_of(getattr(fn, "__module__", None)) == "scipy"
    with opaque.without_draws(name) if may_draw else contextlib.nullcontext():
        return dispatch.call_numeric(fn, *args, **kwargs)


def _for_any_array(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that gives NumPy's arrays for NumPy's, and perhaps a view, which a store could not follow."""
    arrays = values.boxes_among(aliases.parts([*args, *kwargs.values()]))
    if not arrays or any(box.kind is Kind.JAX for box in arrays):
        return library_calls.call(fn, *args, **kwargs)
    real_args, real_kwargs = materialising.Materialiser(lambda box: values.transferable(box.data))(
        (args, kwargs)
    )
    result = materialising.boxed_result(fn(*real_args, **real_kwargs), Kind.NUMPY, values.origins_of(*arrays))
    may_be_a_view = getattr(fn, "__name__", "") in ("rearrange", "unpack")
    for part in aliases.mutable_parts([result]) if may_be_a_view else ():
        aliases.link(aliases.identity_of(part), map(aliases.identity_of, arrays))
    return result


def new_generator(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    seed = *args, *kwargs.values()
    opaque.check_not_hidden(*seed)
    return opaque.made(make(*args, **kwargs), *seed)


BY_OWNER: dict[Owner, Callable[..., Any]] = {Owner.NUMERIC: _numeric, Owner.PLUMBING: _plumbing}


def not_converted(fn: object, owner: Owner, unused: bool = False) -> Any:
    for integration in hooks.active():
        if (replacement := integration.callee(fn, owner)) is not None:
            return replacement
    if owner is not Owner.JAX and getattr(fn, "__name__", None) in _LOOK_AT_THEIR_CALLER:
        if fn is globals:
            guards.expire()
        return fn
    if package_of(getattr(fn, "__module__", None)) in TAKE_ANY_ARRAY and here.scope.root.staging:
        return functools.partial(_for_any_array, fn)
    if owner is Owner.JAX and here.scope is not OUTSIDE:
        return functools.partial(library_calls.call, fn)
    if here.scope.root.is_plain:
        return fn
    if owner not in BY_OWNER:
        return functools.partial(world.call, fn, unused)
    changes_it = getattr(fn, "__name__", None) in _CHANGE_THEIR_OBJECT
    (opaque.check_can_change if changes_it else opaque.check_not_hidden)(getattr(fn, "__self__", None))
    call_it = functools.partial(BY_OWNER[owner], fn)
    return functools.partial(new_generator, call_it) if opaque.takes_a_seed(fn) else call_it
