"""Which callees are converted, which have a twin, and which are called as they are."""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import io
import re
import sys
import types
from collections.abc import Callable
from typing import Any

from autolax import _runtime as rt
from autolax._errors import ConversionError, is_rewritten
from autolax._libraries import Owner, owner_of
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.heap import hidden_state, outer_state
from autolax._runtime.ops import access, container_methods, printing, text
from autolax._runtime.overloads import array_methods, builtin_twins, twins
from autolax._runtime.values import choices, values


class Unconvertible(Exception):
    """Its arguments are those of the `ConversionError` to raise if it matters."""


class Rewriter:
    """How the runtime gets at the compiler, which sits above it."""

    def rewritten(self, fn: types.FunctionType) -> types.FunctionType:
        """`fn` with converted code. Raises `Unconvertible` if it has no source."""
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


def author(fn: Any) -> Owner:
    """Who wrote the code that a call runs. `functools.wraps` changes `__module__`, and not the globals."""
    if isinstance(fn, types.FunctionType):
        return owner_of(fn.__globals__.get("__name__"))
    if isinstance(fn, (type, types.BuiltinFunctionType)):
        return owner_of(fn.__module__ or type(getattr(fn, "__self__", None)).__module__)
    if type(fn).__name__ == "fortran":  # SciPy's wrappers of BLAS and LAPACK name no module.
        return Owner.NUMERIC
    owner = owner_of(type(fn).__module__)
    # A Cython function's class does not say whose it is.
    return owner_of(getattr(fn, "__module__", None)) if owner is Owner.USER else owner


def is_users(fn: types.FunctionType) -> bool:
    return is_rewritten(fn.__code__) or (author(fn) is Owner.USER and not is_left_alone(fn))


def holds_user_code(fn: Any) -> bool:
    """Whether calling `fn` runs code that should be converted."""
    if isinstance(fn, functools.partial):
        return holds_user_code(fn.func)
    if isinstance(fn, types.MethodType):
        return holds_user_code(fn.__func__)
    if isinstance(fn, types.FunctionType):
        return is_rewritten(fn.__code__) or (here.scope.root.recursive and is_users(fn))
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
    if cls.__flags__ & shapes.IMMUTABLE_TYPE or isinstance(obj, StandIn):
        return None
    found = structure.on_class(obj, name)
    if type(found) is types.FunctionType and _DERIVED_ORDER.fullmatch(found.__code__.co_name):
        if found.__module__ == "functools" and here.scope.root.recursive:
            return functools.partial(_converted(found), obj)
    is_own = is_converted(found) or (
        type(found) is types.FunctionType and is_users(found) and found.__code__.co_filename != "<string>"
    )
    return functools.partial(call(found), obj) if is_own else None


_DERIVED_ORDER = re.compile("_.._from_..")
"""The methods that `functools.total_ordering` adds, which test what the user's method gives."""
_CACHED = type(functools.cache(len))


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
        return not_converted(fn, author(target))
    if isinstance(fn, functools.partial) and author(fn) is Owner.PLUMBING:
        return functools.partial(
            call(fn.func), *map(values.boxed, fn.args), **access.unpack_mapping(fn.keywords)
        )
    if isinstance(fn, Wrapper):
        return call(fn._inner) if type(fn._inner) is not types.FunctionType else _converted(fn._inner)
    if isinstance(fn, (StandIn, array_methods.ArrayMethod)) or not callable(fn):
        return fn
    if isinstance(fn, type):
        return rt.construction.constructor(fn)
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        return _builtin(fn)
    method = special_method(fn, "__call__")
    if method is not None:
        return method
    if here.scope.root.recursive and rt.adapters.chains_users_modules(fn):
        return functools.partial(_converted(inspect.unwrap(kind.__call__)), fn)
    if root.staging and kind is _CACHED:
        return functools.partial(rt.caches.call, fn)
    inner = bound_special(fn, "__call__")
    return not_converted(fn, author(inner.__func__ if isinstance(inner, types.MethodType) else fn))


def _stream_written_by(fn: Any) -> Any:
    if type(fn) not in (types.BuiltinMethodType, types.MethodType) or getattr(fn, "__name__", "") not in (
        "write",
        "flush",
    ):
        return None
    stream = fn.__self__
    is_outer_file = isinstance(stream, io.TextIOBase) and here.scope.root.outlives_the_call(stream)
    return stream if stream is here.scope.root.stdout or stream is sys.stderr or is_outer_file else None


def _function(fn: types.FunctionType) -> Any:
    if is_rewritten(fn.__code__):
        return fn
    if is_left_alone(fn):
        return functools.partial(_as_it_is, fn)
    owner = author(fn)
    if fn.__code__.co_qualname == "singledispatch.<locals>.wrapper" and here.scope.root.has_stand_ins:
        return functools.partial(dispatch, fn, lambda found: found)
    if owner is not Owner.USER:
        return not_converted(fn, owner)
    return _converted(fn) if here.scope.root.recursive else functools.partial(_as_it_is, fn)


def dispatch(dispatcher: Any, bind: Callable[[Any], Any], first: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`functools.singledispatch`, on the type that the eager run would have."""
    if type(first) is choices.Choice:
        return choices.resolve(lambda x: dispatch(dispatcher, bind, x, *args, **kwargs), first)
    return call(bind(dispatcher.dispatch(call(type)(first))))(first, *args, **kwargs)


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
        return functools.partial(_without_source, fn, error.args) if here.scope.root.staging else fn
    if new.__defaults__:
        new.__defaults__ = tuple(map(_default, new.__defaults__))
    if new.__kwdefaults__:
        new.__kwdefaults__ = {name: _default(value) for name, value in new.__kwdefaults__.items()}
    return new


def _default(value: Any) -> Any:
    if type(value) in (list, dict, set) and here.scope is not OUTSIDE:
        here.scope.root.defaults.add(id(value))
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


_CHANGE_THEIR_OBJECT = ("set", "reset", "setdiag", "resize", "fill")


def not_converted(fn: Any, owner: Owner) -> Any:
    root = here.scope.root
    if owner is not Owner.JAX and getattr(fn, "__name__", None) in _LOOK_AT_THEIR_CALLER:
        return fn
    if owner is Owner.JAX and here.scope is not OUTSIDE:
        return functools.partial(rt.library_calls.call, fn)
    if root.is_plain:
        return fn
    changes_it = getattr(fn, "__name__", None) in _CHANGE_THEIR_OBJECT
    (hidden_state.check_can_change if changes_it else hidden_state.check_not_hidden)(
        getattr(fn, "__self__", None)
    )
    call_it = functools.partial(rt.unconverted.BY_OWNER[owner], fn)
    if hidden_state.takes_a_seed(fn):
        return functools.partial(rt.unconverted.new_generator, call_it)
    return call_it


def _builtin(fn: Any) -> Any:
    root, obj = here.scope.root, fn.__self__
    if root.staging and type(obj) is _CACHED and fn.__name__ == "cache_clear":
        return functools.partial(rt.caches.clear, obj)
    if (root.is_plain) or obj is None or isinstance(obj, (types.ModuleType, type)):
        return not_converted(fn, author(fn))
    if isinstance(obj, (list, tuple, dict, set, collections.deque)):
        if special_method(obj, fn.__name__):
            return functools.partial(container_methods.call_inherited, fn)
        return functools.partial(container_methods.call_method, obj, fn.__name__)
    if isinstance(obj, BaseException):
        return fn
    if type(fn) is types.MethodWrapperType and shapes.shape_of(obj) is not None:
        return fn
    if isinstance(obj, str) and fn.__name__ in ("format", "join"):
        return functools.partial(_string_method, getattr(str, fn.__name__), obj)
    return not_converted(fn, author(obj))


def _string_method(method: Any, obj: str, /, *args: Any, **kwargs: Any) -> Any:
    if method is str.join and len(args) == 1:
        return text.deferred(method, obj, builtin_twins.list_(args[0]))
    return text.deferred(_with_keywords, method, (obj, *args), kwargs)


def _with_keywords(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
