"""Whose code a call runs, and which special methods the user wrote."""

from __future__ import annotations

import functools
import re
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autolax._errors import is_rewritten
from autolax._libraries import Owner, is_type_check, owner_of
from autolax._runtime.core import dispatch, handlers
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import on_class
from autolax._runtime.core.stand_in import Referrer, StandIn

_DERIVED_ORDER = re.compile("_.._from_..")
"""The methods that `functools.total_ordering` adds, which test what the user's method gives."""


class Unconvertible(Exception):
    """A function cannot be rewritten. `args` make the `ConversionError`, if the function cannot run as it is."""


class Wrapper:
    """A callable of ours around a function. Converted code calls that function directly."""

    _inner: Any


def is_converted(fn: object) -> bool:
    return isinstance(fn, Wrapper)


def is_left_alone(fn: object) -> bool:
    return getattr(fn, "__dict__", {}).get("_autolax_left_alone") is fn


def author(fn: object) -> Owner:
    """Who wrote the code that a call runs. `functools.wraps` changes `__module__`, and not the globals."""
    if is_type_check(fn):
        return Owner.PLUMBING
    if isinstance(fn, types.FunctionType):
        if fn.__globals__ is here.scope.outermost.namespace:
            return Owner.USER
        return owner_of(fn.__globals__.get("__name__"))
    if isinstance(fn, (type, types.BuiltinFunctionType)):
        owner = getattr(fn, "__self__", None)
        return owner_of(fn.__module__ or (owner if isinstance(owner, type) else type(owner)).__module__)
    # SciPy's wrappers of BLAS and LAPACK name no module. Any other object may have a `__getattr__` that must not run.
    if type(fn).__module__ == "builtins" and hasattr(fn, "_cpointer"):
        return Owner.NUMERIC
    owner = owner_of(type(fn).__module__)
    # A Cython function's class does not say whose it is.
    return owner_of(getattr(fn, "__module__", None)) if owner is Owner.USER else owner


def is_users(fn: types.FunctionType) -> bool:
    return is_rewritten(fn.__code__) or (author(fn) is Owner.USER and not is_left_alone(fn))


def holds_user_code(fn: object) -> bool:
    """Whether calling `fn` runs code that should be converted."""
    if isinstance(fn, functools.partial):
        return holds_user_code(fn.func)
    if isinstance(fn, types.MethodType):
        return holds_user_code(fn.__func__)
    if isinstance(fn, types.FunctionType):
        return is_rewritten(fn.__code__) or (here.scope.root.recursive and is_users(fn))
    return is_converted(fn) or (not isinstance(fn, type) and special_method(fn, "__call__") is not None)


def wraps_user_code(fn: object) -> bool:
    """Whether `fn` is a library's wrapper around a function of the user's."""
    for _ in range(8):
        if (fn := getattr(fn, "__dict__", {}).get("__wrapped__")) is None:
            break
        if is_converted(fn) or (isinstance(fn, types.FunctionType) and is_users(fn)):
            return True
    return False


def nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    """`code`, and that of the functions and blocks inside it at any depth."""
    yield code
    for const in code.co_consts:
        yield from nested_codes(const) if isinstance(const, types.CodeType) else ()


def bound_special(obj: object, name: str) -> Any:
    found = on_class(obj, name)
    return found.__get__(obj, type(obj)) if hasattr(type(found), "__get__") else found


def special_method(obj: object, name: str) -> Callable[..., Any] | None:
    """The converted method that Python would call for an operator, if the user wrote it."""
    cls = type(obj)
    if cls.__flags__ & handlers.IMMUTABLE_TYPE or isinstance(obj, StandIn):
        return None
    found = on_class(obj, name)
    is_function = type(found) is types.FunctionType
    if is_function and _DERIVED_ORDER.fullmatch(found.__code__.co_name):
        if found.__module__ == "functools" and here.scope.root.recursive:
            return functools.partial(dispatch.convert(found), obj)
    is_own = is_function and is_users(found) and found.__code__.co_filename != "<string>"
    return functools.partial(dispatch.call(found), obj) if is_own or is_converted(found) else None


class ArrayMethod(Referrer):
    """A bound method of a stand-in for an array, such as `x.sum`."""

    def __init__(self, function: Callable[..., Any], array: StandIn) -> None:
        self.function, self.array = function, array

    def reaches(self) -> object:
        return self.array

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(self.array, *args, **kwargs)


Method = tuple[Any, str, Any]
"""An object, the name of one of its methods, and the other operand."""


def methods_for(a: object, name: str, b: object, reflected: str, *, compares: bool = False) -> list[Method]:
    """The methods that Python would try, in order; or none, if the user wrote none of them."""
    methods = [(a, name, b), (b, reflected, a)][: 2 if compares or type(a) is not type(b) else 1]
    if not any(special_method(obj, name) for obj, name, _ in methods):
        return []
    overrides = compares or on_class(a, reflected) is not on_class(b, reflected)
    is_subclass = type(a) is not type(b) and issubclass(type(b), type(a))
    # A builtin sequence raises where a number would decline, so Python asks it last.
    is_sequence = not compares and type(a) in (list, tuple, str, bytes) and name != "__mod__"
    return methods[::-1] if (is_subclass and overrides) or is_sequence else methods


def first_to_answer(methods: Sequence[Method]) -> Any:
    """The first result that is not NotImplemented, as Python picks between `__add__` and `__radd__`."""
    for obj, name, other in methods:
        method = special_method(obj, name) or bound_special(obj, name)
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    return NotImplemented


def type_name(obj: object) -> str:
    return str(dispatch.call(type)(obj).__name__)
