"""Which callees are converted, which have an overload, and which are called as they are."""

from __future__ import annotations

import collections
import dis
import functools
import io
import sys
import types
from collections.abc import Callable
from typing import Any

from autolax._errors import ConversionError, is_rewritten
from autolax._libraries import Owner
from autolax._runtime.calls import construction, host_calls, unconverted
from autolax._runtime.core import callables, dispatch
from autolax._runtime.core.callables import Unconvertible, Wrapper, special_method
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import lifetimes, outer_state
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.ops import access, container_methods, iterables, printing, text
from autolax._runtime.staging.effects import Console
from autolax._runtime.values import values

OVERLOADS: dict[int, Callable[..., Any]] = {}
"""By the id of the function that each stands in for."""


def call(fn: Any) -> Any:
    """What converted code calls in place of `fn`."""
    root = here.scope.root
    kind = type(fn)
    if root.staging and (stream := _stream_written_by(fn)) is not None:
        return functools.partial(printing.write, stream) if fn.__name__ == "write" else lambda: None
    if id(fn) in OVERLOADS:
        return OVERLOADS[id(fn)] if not root.is_plain else fn
    if kind is types.FunctionType:
        return _function(fn)
    if kind is types.MethodType:
        target = fn.__func__
        if callables.holds_user_code(target):
            return types.MethodType(call(target), fn.__self__)
        return unconverted.not_converted(fn, callables.author(target))
    if isinstance(fn, functools.partial) and callables.author(fn) is Owner.PLUMBING:
        return functools.partial(
            call(fn.func), *map(values.boxed, fn.args), **iterables.unpack_mapping(fn.keywords)
        )
    if isinstance(fn, Wrapper):
        return call(fn._inner) if type(fn._inner) is not types.FunctionType else converted(fn._inner)
    if isinstance(fn, (StandIn, callables.ArrayMethod)) or not callable(fn):
        return fn
    if isinstance(fn, type):
        return construction.constructor(fn)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        return _builtin(fn)
    method = special_method(fn, "__call__")
    if method is not None:
        return method

    inner = callables.bound_special(fn, "__call__")
    return unconverted.not_converted(
        fn, callables.author(inner.__func__ if isinstance(inner, types.MethodType) else fn)
    )


def _stream_written_by(fn: Any) -> Any:
    if type(fn) not in (types.BuiltinMethodType, types.MethodType) or getattr(fn, "__name__", "") not in (
        "write",
        "flush",
    ):
        return None
    stream = fn.__self__
    is_outer_file = isinstance(stream, io.TextIOBase) and lifetimes.outlives_the_call(stream)
    return stream if stream is Console.current().stdout or stream is sys.stderr or is_outer_file else None


def _function(fn: types.FunctionType) -> Any:
    if is_rewritten(fn.__code__):
        return fn
    if callables.is_left_alone(fn):
        return functools.partial(_as_it_is, fn)
    owner = callables.author(fn)
    if fn.__code__.co_qualname == "singledispatch.<locals>.wrapper" and here.scope.root.has_stand_ins:
        return functools.partial(access.single_dispatch, fn, lambda found: found)
    if owner is not Owner.USER:
        return unconverted.not_converted(fn, owner)
    return converted(fn) if here.scope.root.recursive else functools.partial(_as_it_is, fn)


def converted(fn: types.FunctionType) -> Any:
    try:
        new = dispatch.rewrite(fn)
    except Unconvertible as error:
        # The heap snapshot sees what it does to objects, and a traced condition in it is refused. That leaves these.
        has_effects = "print" in fn.__code__.co_names or any(
            i.opname == "STORE_GLOBAL" for i in dis.get_instructions(fn)
        )
        if has_effects and here.scope.root.staging:
            raise ConversionError(*error.args) from None
        return functools.partial(_without_source, fn, error.args) if here.scope.root.staging else fn
    if new.__defaults__:
        new.__defaults__ = tuple(map(_default, new.__defaults__))
    if new.__kwdefaults__:
        new.__kwdefaults__ = {name: _default(value) for name, value in new.__kwdefaults__.items()}
    return new


def _default(value: Any) -> Any:
    if type(value) in (list, dict, set) and here.scope is not OUTSIDE:
        Inputs.current().defaults.add(id(value))
    return outer_state.outer(value)


def _without_source(fn: Any, refusal: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
    """If `fn` turns out to need converting, say why it could not be."""
    *_, site = refusal
    try:
        return fn(*args, **kwargs)
    except ConversionError as error:
        if error._site is None or (error._site.filename, error._site.function) != (
            site.filename,
            site.function,
        ):
            raise
        raise ConversionError(*refusal) from None


def _as_it_is(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The user's word is that `fn` is pure, and works on what plain `jax.jit` would give it."""
    return host_calls.with_real_arrays(fn, args, kwargs)


def _builtin(fn: Any) -> Any:
    root, obj = here.scope.root, fn.__self__

    if (root.is_plain) or obj is None or isinstance(obj, (types.ModuleType, type)):
        return unconverted.not_converted(fn, callables.author(fn))
    if isinstance(obj, (list, tuple, dict, set, collections.deque)):
        if special_method(obj, fn.__name__):
            return functools.partial(container_methods.call_inherited, fn)
        return functools.partial(container_methods.call_method, obj, fn.__name__)
    if isinstance(obj, BaseException):
        return fn
    if type(fn) is types.MethodWrapperType and handler_of(obj) is not None:
        return fn
    if isinstance(obj, str) and fn.__name__ in ("format", "join"):
        return functools.partial(_string_method, getattr(str, fn.__name__), obj)
    return unconverted.not_converted(fn, callables.author(obj))


def _string_method(method: Any, obj: str, /, *args: Any, **kwargs: Any) -> Any:
    if method is str.join and len(args) == 1:
        return text.deferred(method, obj, call(list)(args[0]))
    return text.deferred(_with_keywords, method, (obj, *args), kwargs)


def _with_keywords(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
