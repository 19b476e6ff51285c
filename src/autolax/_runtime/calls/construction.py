"""Call a class so that the user's `__init__` and `__post_init__` are converted."""

from __future__ import annotations

import dataclasses
import enum
import functools
from typing import Any

from autolax._libraries import Owner
from autolax._runtime.calls import unconverted
from autolax._runtime.core import callables
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import here
from autolax._runtime.heap import opaque
from autolax._runtime.ops import access, containers, text
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import values


def constructor(cls: type) -> Any:
    if here.scope.root.is_plain:
        return unconverted.not_converted(cls, callables.author(cls))
    if issubclass(cls, enum.Enum):
        return functools.partial(_member, cls)
    if any(callables.author(base) is Owner.JAX for base in cls.__mro__) and not issubclass(cls, tuple):
        return unconverted.not_converted(cls, Owner.JAX)
    if callables.author(cls) is not Owner.USER and not issubclass(cls, (tuple, BaseException)):
        return unconverted.not_converted(cls, callables.author(cls))
    return functools.partial(_construct, cls) if type(cls).__call__ is type.__call__ else cls


def _member(cls: type[enum.Enum], /, *args: Any, **kwargs: Any) -> Any:
    """`cls(value)`. For a traced value, that is a branch over the members."""
    if len(args) != 1 or not values.is_dynamic(value := args[0]):
        return cls(*args, **kwargs)

    def missing() -> None:
        raise ValueError(text.repr_(value) + f" is not a valid {cls.__qualname__}")

    return containers.look_up({member.value: member for member in cls}, value, missing)


@operation()
def replace(obj: Any, /, **changes: Any) -> Any:
    """The overload of `dataclasses.replace`, which would call the class without converting it."""
    if not special_method(obj, "__post_init__") or callables.author(type(obj)) is not Owner.USER:
        return unconverted.BY_OWNER[Owner.PLUMBING](dataclasses.replace, obj, **changes)
    kept = [field.name for field in dataclasses.fields(obj) if field.init and field.name not in changes]
    return constructor(type(obj))(**{name: access.get_attribute(obj, name) for name in kept}, **changes)


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    obj = cls.__new__(cls, *args, **kwargs) if cls.__new__ is not object.__new__ else cls.__new__(cls)
    if not isinstance(obj, cls):
        return obj
    factories = (field.default_factory for field in getattr(cls, "__dataclass_fields__", {}).values())
    opaque.check_not_hidden(*(getattr(factory, "__self__", None) for factory in factories))
    init, post_init = special_method(obj, "__init__"), special_method(obj, "__post_init__")
    if init is None and post_init is not None and dataclasses.is_dataclass(obj) and hasattr(obj, "__dict__"):
        # The generated `__init__` looks the method up on the instance.
        vars(obj)["__post_init__"] = lambda *a: vars(obj).pop("__post_init__") and post_init(*a)
    if cls.__init__ is object.__init__ and cls.__new__ is object.__new__ and (args or kwargs):
        return cls(*args, **kwargs)
    if type(obj).__init__ is not object.__init__:
        (init or obj.__init__)(*args, **kwargs)
    return obj
