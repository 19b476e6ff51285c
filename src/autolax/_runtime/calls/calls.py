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
from autolax._libraries import Owner, is_type_check
from autolax._runtime.calls import construction, host_calls, recursion
from autolax._runtime.calls.unconverted import not_converted
from autolax._runtime.core import callables, dispatch, width
from autolax._runtime.core.callables import Unconvertible, Wrapper, author, special_method
from autolax._runtime.core.context import here
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import lifetimes, outer_state
from autolax._runtime.ops import access, container_methods, iterables, printing, text
from autolax._runtime.values import values

OVERLOADS: dict[int, Callable[..., Any]] = {}
"""By the id of the function that each stands in for."""


def call(fn: Any, *, unused: bool = False, tail: bool = False) -> Any:
    """What converted code calls in place of `fn`. `unused` says that the call is a statement, and `tail` that its
    result is returned as it is.
    """
    root, kind = here.scope.root, type(fn)
    if root.staging and (stream := _stream_written_by(fn)) is not None:
        return functools.partial(printing.write, stream) if fn.__name__ == "write" else lambda: None
    if id(fn) in OVERLOADS:
        return OVERLOADS[id(fn)] if not root.is_plain else fn
    if kind is types.FunctionType:
        return _function(fn, unused, tail)
    if kind is types.MethodType:
        target = fn.__func__
        if isinstance(fn.__self__, Wrapper) and fn.__name__ == "__call__":
            return call(fn.__self__)
        if callables.holds_user_code(target):
            return types.MethodType(call(target, tail=tail), fn.__self__)
        if type(target) is types.FunctionType and author(target) is Owner.USER:
            return functools.partial(_function(target, unused, tail), fn.__self__)
        return not_converted(fn, author(target), unused)
    if isinstance(fn, functools.partial) and author(fn) is Owner.PLUMBING:
        inner, args = call(fn.func, unused=unused), list(map(values.boxed, fn.args))
        return functools.partial(inner, *args, **iterables.unpack_mapping(fn.keywords))
    if isinstance(fn, Wrapper):
        is_function = type(fn._inner) is types.FunctionType and not is_type_check(fn._inner)
        return converted(fn._inner, tail) if is_function else call(fn._inner)
    if isinstance(fn, (StandIn, callables.ArrayMethod)) or not callable(fn):
        return fn
    if isinstance(fn, type):
        return construction.constructor(fn)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        return _builtin(fn, unused)
    if method := special_method(fn, "__call__"):
        return method
    inner = callables.bound_special(fn, "__call__")
    return not_converted(fn, author(inner.__func__ if isinstance(inner, types.MethodType) else fn), unused)


def _stream_written_by(fn: Any) -> Any:
    is_method = type(fn) in (types.BuiltinMethodType, types.MethodType)
    if not is_method or getattr(fn, "__name__", "") not in ("write", "flush"):
        return None
    stream = fn.__self__
    is_outer_file = isinstance(stream, io.TextIOBase) and lifetimes.outlives_the_call(stream)
    return stream if stream is here.scope.root.stdout or stream is sys.stderr or is_outer_file else None


def _function(fn: types.FunctionType, unused: bool, tail: bool) -> Any:
    if is_rewritten(fn.__code__):
        return recursion.watched(fn, tail=tail)
    if not callables.is_left_alone(fn):
        if fn.__code__.co_qualname == "singledispatch.<locals>.wrapper" and here.scope.root.has_stand_ins:
            return functools.partial(access.single_dispatch, fn, lambda found: found)
        if (owner := author(fn)) is not Owner.USER:
            return not_converted(fn, owner, unused)
        if here.scope.root.recursive:
            return converted(fn, tail)
    outer_state.read_everything(fn)
    # The user's word is that `fn` is pure, and works on what plain `jax.jit` would give it.
    return functools.partial(host_calls.with_real_arrays, fn)


def converted(fn: types.FunctionType, tail: bool = False) -> Any:
    try:
        new = dispatch.rewrite(fn, outer_state.cells_for(fn))
    except Unconvertible as error:
        if not here.scope.root.staging:
            return fn
        # The heap snapshot sees what it does to objects, and a traced condition in it is refused. That leaves these.
        opnames = (instruction.opname for instruction in dis.get_instructions(fn))
        if "print" in fn.__code__.co_names or "STORE_GLOBAL" in opnames:
            raise ConversionError(*error.args) from None
        outer_state.read_everything(fn)
        return functools.partial(_without_source, fn, error.args)
    if new.__defaults__:
        new.__defaults__ = tuple(map(outer_state.outer, new.__defaults__))
    if new.__kwdefaults__:
        new.__kwdefaults__ = {name: outer_state.outer(value) for name, value in new.__kwdefaults__.items()}
    return recursion.watched(new, tail=tail)


def _without_source(fn: Any, refusal: tuple[Any, ...], /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn` unconverted. If it turns out to need converting, raise `refusal`, which says why it was not."""
    *_, site = refusal
    try:
        return width.as_users(fn, *args, **kwargs)
    except ConversionError as error:
        where = error._site
        if where is None or (where.filename, where.function) != (site.filename, site.function):
            raise
        raise ConversionError(*refusal) from None


def _builtin(fn: Any, unused: bool) -> Any:
    obj = fn.__self__
    if here.scope.root.is_plain or obj is None or isinstance(obj, (types.ModuleType, type)):
        return not_converted(fn, author(fn), unused)
    if isinstance(obj, (list, tuple, dict, set, collections.deque)):
        if special_method(obj, fn.__name__):
            return functools.partial(container_methods.call_inherited, fn)
        return functools.partial(container_methods.call_method, obj, fn.__name__)
    if isinstance(obj, BaseException) or (type(fn) is types.MethodWrapperType and handler_of(obj)):
        return fn
    if isinstance(obj, str) and fn.__name__ in ("format", "join"):
        return functools.partial(_string_method, getattr(str, fn.__name__), obj)
    return not_converted(fn, author(obj), unused)


def _string_method(method: Any, obj: str, /, *args: Any, **kwargs: Any) -> Any:
    if method is str.join and len(args) == 1:
        return text.deferred(method, obj, call(list)(args[0]))
    return text.deferred(_with_keywords, method, (obj, *args), kwargs)


def _with_keywords(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
