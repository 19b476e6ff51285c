"""Which callees are converted, which have a twin, and which are called as they are."""

from __future__ import annotations

import collections
import dataclasses
import dis
import enum
import functools
import gc
import random
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._libraries import Owner, owner_of
from autolax._runtime.callees import array_methods, builtin_twins, twins
from autolax._runtime.control import outer_state, printing
from autolax._runtime.items import access, container_methods, containers, keys
from autolax._runtime.state import structure, text, values
from autolax._runtime.state.context import OUTSIDE, here
from autolax._runtime.state.journal import Journal
from autolax._runtime.state.stand_in import StandIn


class Unconvertible(Exception):
    """Its arguments are those of the `ConversionError` to raise if it matters."""


class Rewriter:
    """How the runtime gets at the compiler, which sits above it."""

    def rewritten(self, fn: types.FunctionType) -> types.FunctionType:
        """`fn` with converted code. Raises `Unconvertible` if it has no source."""
        raise NotImplementedError

    def is_rewritten(self, code: types.CodeType) -> bool:
        raise NotImplementedError


rewriter = Rewriter()
TWINS: dict[int, Callable[..., Any]] = {}
"""By the id of the function that each stands in for."""


class Wrapper:
    """A callable of ours around a function. Converted code calls that function directly."""

    _inner: Any


def is_converted(fn: Any) -> bool:
    return isinstance(fn, Wrapper)


def is_left_alone(fn: Any) -> bool:
    return getattr(fn, "__dict__", {}).get("_autolax_left_alone") is fn


def _owner(fn: Any) -> Owner:
    """Who wrote the code that a call runs. `functools.wraps` changes `__module__`, and not the globals."""
    if isinstance(fn, types.FunctionType):
        return owner_of(fn.__globals__.get("__name__"))
    if isinstance(fn, (type, types.BuiltinFunctionType)):
        return owner_of(fn.__module__ or type(getattr(fn, "__self__", None)).__module__)
    owner = owner_of(type(fn).__module__)
    # A Cython function's class does not say whose it is.
    return owner_of(getattr(fn, "__module__", None)) if owner is Owner.USER else owner


def is_users(fn: types.FunctionType) -> bool:
    return rewriter.is_rewritten(fn.__code__) or (_owner(fn) is Owner.USER and not is_left_alone(fn))


def holds_user_code(fn: Any) -> bool:
    """Whether calling `fn` runs code that should be converted."""
    if isinstance(fn, functools.partial):
        return holds_user_code(fn.func)
    if isinstance(fn, types.MethodType):
        return holds_user_code(fn.__func__)
    if isinstance(fn, types.FunctionType):
        return rewriter.is_rewritten(fn.__code__) or (here.scope.root.recursive and is_users(fn))
    return is_converted(fn) or (not isinstance(fn, type) and special_method(fn, "__call__") is not None)


def wraps_user_code(fn: Any) -> bool:
    """Whether `fn` is a library's wrapper around a function of the user's."""
    for _ in range(8):
        fn = getattr(fn, "__dict__", {}).get("__wrapped__")
        if is_converted(fn) or (isinstance(fn, types.FunctionType) and is_users(fn)):
            return True
    return False


def bound_special(obj: Any, name: str) -> Any:
    found = structure.on_class(obj, name)
    return found.__get__(obj, type(obj)) if hasattr(type(found), "__get__") else found


def special_method(obj: Any, name: str) -> Callable[..., Any] | None:
    """The converted method that Python would call for an operator, if the user wrote it."""
    cls = type(obj)
    if cls.__flags__ & _IMMUTABLE_TYPE or isinstance(obj, StandIn):
        return None
    found = structure.on_class(obj, name)
    is_own = is_converted(found) or (
        type(found) is types.FunctionType and is_users(found) and found.__code__.co_filename != "<string>"
    )
    return functools.partial(call(found), obj) if is_own else None


_IMMUTABLE_TYPE = 1 << 8


def call(fn: Any) -> Any:
    """What converted code calls in place of `fn`."""
    root = here.scope.root
    kind = type(fn)
    if root.staging and (stream := _stream_written_by(fn)) is not None:
        return functools.partial(printing.write, stream) if fn.__name__ == "write" else lambda: None
    if id(fn) in TWINS:
        return TWINS[id(fn)] if not root.is_plain else fn
    if kind is types.FunctionType:
        return _function(fn)
    if kind is types.MethodType:
        target = fn.__func__
        if holds_user_code(target):
            return types.MethodType(call(target), fn.__self__)
        return _unconverted(fn, _owner(target))
    if isinstance(fn, functools.partial) and _owner(fn) is Owner.PLUMBING:
        return functools.partial(
            call(fn.func), *map(values.boxed, fn.args), **access.unpack_mapping(fn.keywords)
        )
    if isinstance(fn, Wrapper):
        return call(fn._inner) if type(fn._inner) is not types.FunctionType else _converted(fn._inner)
    if isinstance(fn, (StandIn, array_methods.ArrayMethod)) or not callable(fn):
        return fn
    if isinstance(fn, type):
        return _class(fn)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        return _builtin(fn)
    method = special_method(fn, "__call__")
    if method is not None:
        return method
    if (
        root.staging
        and hasattr(fn, "cache_info")
        and rewriter.is_rewritten(getattr(fn.__wrapped__, "__code__", call.__code__))
    ):
        return functools.partial(_memoised, fn)
    inner = bound_special(fn, "__call__")
    return _unconverted(fn, _owner(inner.__func__ if isinstance(inner, types.MethodType) else fn))


def _stream_written_by(fn: Any) -> Any:
    if type(fn) not in (types.BuiltinMethodType, types.MethodType) or getattr(fn, "__name__", "") not in (
        "write",
        "flush",
    ):
        return None
    return fn.__self__ if fn.__self__ is here.scope.root.stdout or fn.__self__ is sys.stderr else None


def _function(fn: types.FunctionType) -> Any:
    if rewriter.is_rewritten(fn.__code__):
        return fn
    if is_left_alone(fn):
        return functools.partial(_as_it_is, fn)
    owner = _owner(fn)
    if fn.__code__.co_qualname == "singledispatch.<locals>.wrapper" and here.scope.root.has_stand_ins:
        return lambda first, *args, **kwargs: call(fn.dispatch(call(type)(first)))(first, *args, **kwargs)  # type: ignore[attr-defined]
    if owner is not Owner.USER:
        return _unconverted(fn, owner)
    return _converted(fn) if here.scope.root.recursive else functools.partial(_as_it_is, fn)


def _converted(fn: types.FunctionType) -> Any:
    try:
        new = rewriter.rewritten(fn)
    except Unconvertible as error:
        # The journal sees what it does to objects, and a traced condition in it is refused. That leaves these.
        has_effects = "print" in fn.__code__.co_names or any(
            i.opname == "STORE_GLOBAL" for i in dis.get_instructions(fn)
        )
        if has_effects and here.scope.root.staging:
            raise ConversionError(*error.args) from None
        return fn
    if new.__defaults__:
        new.__defaults__ = tuple(map(outer_state.outer, new.__defaults__))
    if new.__kwdefaults__:
        new.__kwdefaults__ = {name: outer_state.outer(value) for name, value in new.__kwdefaults__.items()}
    return new


def _memoised(cached: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A `functools.cache` made by converted code. What it computes in a trace is valid only there."""
    key = structure.Same(cached), args, *kwargs.items()
    for scope in here.scope.lineage():
        if key in scope.computed:
            return scope.computed[key]
    result = here.scope.computed[key] = cached.__wrapped__(*args, **kwargs)
    return result


def _as_it_is(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """The user's word is that `fn` is pure, and works on what plain `jax.jit` would give it."""
    return twins.with_real_arrays(fn, args, kwargs)


_LOOK_AT_THEIR_CALLER = (
    "breakpoint",
    "breakpointhook",
    "set_trace",
    "embed",
    "_getframe",
    "currentframe",
    "globals",
    "super",
    "exc_info",
)


def _unconverted(fn: Any, owner: Owner) -> Any:
    root = here.scope.root
    if owner is not Owner.JAX and getattr(fn, "__name__", None) in _LOOK_AT_THEIR_CALLER:
        return fn
    if owner is Owner.JAX and here.scope is not OUTSIDE:
        return functools.partial(rt.library_calls.call, fn)
    if root.is_plain:
        return fn
    check_not_hidden(getattr(fn, "__self__", None))
    return functools.partial(rt.unconverted.BY_OWNER[owner], fn)


def _builtin(fn: Any) -> Any:
    root, obj = here.scope.root, fn.__self__
    if (root.is_plain) or obj is None or isinstance(obj, (types.ModuleType, type)):
        return _unconverted(fn, _owner(fn))
    if isinstance(obj, (list, tuple, dict, set, collections.deque)) and not special_method(obj, fn.__name__):
        return functools.partial(container_methods.call_method, obj, fn.__name__)
    if type(fn) is types.MethodWrapperType and structure.shape_of(obj) is not None:
        return fn
    if isinstance(obj, str) and fn.__name__ in ("format", "join"):
        return functools.partial(_string_method, getattr(str, fn.__name__), obj)
    return _unconverted(fn, _owner(obj))


def _string_method(method: Any, obj: str, /, *args: Any, **kwargs: Any) -> Any:
    if method is str.join and len(args) == 1:
        return text.deferred(method, obj, builtin_twins.list_(args[0]))
    return text.deferred(_with_keywords, method, (obj, *args), kwargs)


def _with_keywords(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _class(cls: type) -> Any:
    root = here.scope.root
    if root.is_plain:
        return _unconverted(cls, _owner(cls))
    if issubclass(cls, enum.Enum):
        return lambda *args, **kwargs: (
            keys.member(cls, *args)
            if len(args) == 1 and containers.is_late(args[0])
            else cls(*args, **kwargs)
        )
    if any(_owner(base) is Owner.JAX for base in cls.__mro__) and not issubclass(cls, tuple):
        return functools.partial(rt.library_calls.call, cls)
    if _owner(cls) is not Owner.USER and not issubclass(cls, (tuple, BaseException)):
        return _unconverted(cls, _owner(cls))
    return functools.partial(_construct, cls) if type(cls).__call__ is type.__call__ else cls


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    obj = cls.__new__(cls, *args, **kwargs) if cls.__new__ is not object.__new__ else cls.__new__(cls)
    if not isinstance(obj, cls):
        return obj
    factories = (field.default_factory for field in getattr(cls, "__dataclass_fields__", {}).values())
    check_not_hidden(*(getattr(factory, "__self__", None) for factory in factories))
    init, post_init = special_method(obj, "__init__"), special_method(obj, "__post_init__")
    if init is None and post_init is not None and dataclasses.is_dataclass(obj) and hasattr(obj, "__dict__"):
        # The generated `__init__` looks the method up on the instance.
        vars(obj)["__post_init__"] = lambda *a: vars(obj).pop("__post_init__") and post_init(*a)
    if cls.__init__ is object.__init__ and cls.__new__ is object.__new__ and (args or kwargs):
        return cls(*args, **kwargs)
    if type(obj).__init__ is not object.__init__:
        (init or obj.__init__)(*args, **kwargs)
    return obj


_GLOBAL_GENERATORS = (random.random.__self__, np.random.random.__self__)  # type: ignore[attr-defined]


def check_not_hidden(*objects: Any) -> None:
    """Refuse to use something whose state the compiled function would not advance as Python does."""
    scope = here.scope
    for obj in objects if scope.root.staging else ():
        if not structure.has_hidden_state(obj):
            continue
        if type(obj).__name__ == "callable_iterator":
            check_not_hidden(*(getattr(part, "__self__", None) for part in gc.get_referents(obj)))
        is_random = isinstance(obj, structure.GENERATORS)
        name = (scope.journal or Journal()).name_of(obj)
        if is_random and (any(obj is g for g in _GLOBAL_GENERATORS) or scope.root.outlives_the_call(obj)):
            raise ConversionError(
                "this draws from a random generator that outlives the call, and compiling would freeze the draw",
                "Use `jax.random` with a key that is an argument, or make a seeded generator inside the function.",
            )
        if hasattr(obj, "__next__") and not hasattr(obj, "write") and scope.root.outlives_the_call(obj):
            raise ConversionError(
                "this advances an iterator that outlives the call, and compiling would freeze what it gives",
                "Take the items out before the call, and pass them as an array or a list.",
            )
        in_doubt = scope.root.catching and scope.failures and scope.root.observers[-1].is_old(obj)
        if in_doubt or (scope.journal and (scope.journal.is_old(obj) or scope.root.outlives_the_call(obj))):
            what, fix = f"a {type(obj).__name__}", "Collect numbers in an array, and use it afterwards."
            if is_random:
                fix = "Use `jax.random`, and split the key on each trip."
            elif not hasattr(obj, "write") and hasattr(obj, "__next__"):
                what, fix = "an iterator", "Put the items in an array first, and index it."
            raise ConversionError(
                f"`{name}` is {what}, whose state cannot follow a traced condition or loop",
                f"It would be advanced once, while tracing, whichever path is taken. {fix}",
            )
