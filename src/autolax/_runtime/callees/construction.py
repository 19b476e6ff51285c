"""Calls of classes."""

from __future__ import annotations

import dataclasses
import enum
import functools
from typing import Any

from autolax import _runtime as rt
from autolax._libraries import Owner
from autolax._runtime.callees import calls
from autolax._runtime.items import keys
from autolax._runtime.state import hidden_state, values
from autolax._runtime.state.context import here


def constructor(cls: type) -> Any:
    root = here.scope.root
    if root.is_plain:
        return calls.not_converted(cls, calls.author(cls))
    if issubclass(cls, enum.Enum):
        return lambda *args, **kwargs: (
            keys.member(cls, *args) if len(args) == 1 and values.is_late(args[0]) else cls(*args, **kwargs)
        )
    if any(calls.author(base) is Owner.JAX for base in cls.__mro__) and not issubclass(cls, tuple):
        return functools.partial(rt.library_calls.call, cls)
    if calls.author(cls) is not Owner.USER and not issubclass(cls, (tuple, BaseException)):
        return calls.not_converted(cls, calls.author(cls))
    return functools.partial(_construct, cls) if type(cls).__call__ is type.__call__ else cls


def _construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    obj = cls.__new__(cls, *args, **kwargs) if cls.__new__ is not object.__new__ else cls.__new__(cls)
    if not isinstance(obj, cls):
        return obj
    factories = (field.default_factory for field in getattr(cls, "__dataclass_fields__", {}).values())
    hidden_state.check_not_hidden(*(getattr(factory, "__self__", None) for factory in factories))
    init, post_init = calls.special_method(obj, "__init__"), calls.special_method(obj, "__post_init__")
    if init is None and post_init is not None and dataclasses.is_dataclass(obj) and hasattr(obj, "__dict__"):
        # The generated `__init__` looks the method up on the instance.
        vars(obj)["__post_init__"] = lambda *a: vars(obj).pop("__post_init__") and post_init(*a)
    if cls.__init__ is object.__init__ and cls.__new__ is object.__new__ and (args or kwargs):
        return cls(*args, **kwargs)
    if type(obj).__init__ is not object.__init__:
        (init or obj.__init__)(*args, **kwargs)
    return obj
