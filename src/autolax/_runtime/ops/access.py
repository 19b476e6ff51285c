"""Attributes, items and unpacking, on any object."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._libraries import Owner, owner_of
from autolax._runtime.core import structure
from autolax._runtime.core.context import here
from autolax._runtime.core.stand_in import UNBOUND, StandIn
from autolax._runtime.heap import aliases, hidden_state, host_arrays, outer_state
from autolax._runtime.ops import containers, masks, operators
from autolax._runtime.staging import variables
from autolax._runtime.values import choices, values

_target = object.__getattribute__


class At:
    """Sends whatever is done to it to the functions below."""

    __slots__ = ("obj",)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(_target(self, "obj"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(_target(self, "obj"), name, value)

    def __delattr__(self, name: str) -> None:
        choices.resolve(_delete_attribute, _target(self, "obj"), name)

    def __getitem__(self, key: Any) -> Any:
        return get_item(_target(self, "obj"), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(_target(self, "obj"), key, value)

    def __delitem__(self, key: Any) -> None:
        containers.delete(_target(self, "obj"), key)


class Updating(At):
    """For `obj.name += value` and `obj[key] += value`."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return operators.Target(get_attribute(_target(self, "obj"), name))

    def __getitem__(self, key: Any) -> Any:
        return operators.Target(get_item(_target(self, "obj"), key))


def at(obj: Any, kind: type[At] = At) -> Any:
    if here.scope.root.is_plain:
        return obj
    proxy = kind()
    object.__setattr__(proxy, "obj", obj)
    return proxy


def updating(obj: Any) -> Any:
    return at(obj, Updating)


def get_attribute(obj: Any, name: str) -> Any:
    obj = values.boxed(obj)
    if type(obj) is choices.Choice and name == "__dict__":
        # A branch would merge these into a copy.
        return choices.Choice([(flag, vars(option)) for flag, option in choices.possible(obj)], obj.refusal)
    # The attributes of a container's subclass are as unsettled as its items.
    if type(obj) is choices.Choice or (choices.is_open(obj) and not callable(structure.on_class(obj, name))):
        return choices.resolve(get_attribute, obj, name)
    if type(obj) is values.Value and obj.kind is values.Kind.PYTHON and obj.is_host and name != "__class__":
        getattr(getattr(obj.data, "example", obj.data), name)  # A Python number has no `shape`.
    if isinstance(obj, StandIn):
        return rt.calls.call(type)(obj) if name == "__class__" else getattr(obj, name)
    if name not in ("append", "extend"):
        aliases.will_read(obj)
    if type(obj) is types.ModuleType:
        return outer_state.outer(getattr(obj, name), f"{obj.__name__}.{name}")
    found = structure.on_class(obj, name)
    if type(found) is property and found.fget is not None:
        return rt.calls.call(found.fget)(obj)
    if (get := rt.calls.special_method(found, "__get__")) is not None and (
        hasattr(type(found), "__set__") or name not in getattr(obj, "__dict__", ())
    ):
        return get(obj, type(obj))
    if type(found) is functools.singledispatchmethod:
        return functools.partial(rt.calls.dispatch, found.dispatcher, lambda f: f.__get__(obj, type(obj)))
    if name == "__dict__" and any(map(choices.may_be_unbound, getattr(obj, name, {}).values())):
        return _own_attributes(obj)
    if type(found) is functools.cached_property and name not in vars(obj):
        vars(obj)[name] = rt.calls.call(found.func)(obj)
    fallback = None if found is not None else rt.calls.special_method(obj, "__getattr__")
    value = getattr(obj, name) if fallback is None else _with_fallback(obj, name, fallback)
    if choices.may_be_unbound(value):
        missing = AttributeError(f"'{type(obj).__name__}' object has no attribute '{name}'")
        found = structure.on_class(obj, name, UNBOUND)
        found = UNBOUND if type(found) is types.MemberDescriptorType else found
        if found is UNBOUND and fallback is None:
            return variables.bound_part(value, missing)
        return choices.resolve(
            lambda own: _from_the_class(obj, found, name, fallback) if own is UNBOUND else own, value
        )
    return host_arrays.attribute(obj, name, value) if type(value) is np.ndarray else values.boxed(value)


def _own_attributes(obj: Any) -> Any:
    """`vars(obj)`, where some paths have not set an attribute. It is a copy, so changing it is refused."""

    def without_unset(*parts: Any) -> Any:
        return {name: part for name, part in zip(vars(obj), parts, strict=True) if part is not UNBOUND}

    found = choices.resolve(without_unset, *vars(obj).values())
    for copy in [option for _, option in found.options] if type(found) is choices.Choice else [found]:
        aliases.link(aliases.identity_of(copy), [aliases.identity_of(obj)])
    return found


def _from_the_class(obj: Any, found: Any, name: str, fallback: Any) -> Any:
    """An attribute, on a path where the instance has none of its own."""
    if type(found) is functools.cached_property:
        vars(obj)[name] = rt.calls.call(found.func)(obj)
        return vars(obj)[name]
    if found is UNBOUND:
        return fallback(name)
    return found.__get__(obj, type(obj)) if hasattr(type(found), "__get__") else values.boxed(found)


def _with_fallback(obj: Any, name: str, fallback: Callable[[str], Any]) -> Any:
    try:
        return object.__getattribute__(obj, name)
    except AttributeError:
        return fallback(name)


def _is_librarys(obj: Any) -> bool:
    """Whether a JAX library looks at what is stored in this object."""
    return any(owner_of(cls.__module__) is Owner.JAX for cls in type(obj).__mro__)


def set_attribute(obj: Any, name: str, value: Any) -> None:
    if choices.is_open(obj) or choices.is_open(name):
        return choices.resolve(set_attribute, obj, name, value)  # type: ignore[no-any-return]
    if type(obj) is values.Value:
        raise ConversionError(
            f"`.{name}` of an array cannot be assigned here", "Make a new array, as with `reshape`."
        )
    if type(obj) is types.ModuleType or (type(obj) is types.FunctionType and structure.is_importable(obj)):
        outer_state.global_variable(vars(obj), name)
    hidden_state.check_attribute_is_watched(obj, name)
    aliases.will_change(obj)
    found, hook = structure.on_class(obj, name), rt.calls.special_method(obj, "__setattr__")
    if hook is not None:
        hook(name, value)
    elif type(found) is property and found.fset is not None:
        rt.calls.call(found.fset)(obj, value)
    elif (set_it := rt.calls.special_method(found, "__set__")) is not None:
        set_it(obj, value)
    elif _is_librarys(obj):
        rt.library_calls.call(setattr, obj, name, value)
    else:
        hidden_state.check_can_change(obj)
        setattr(obj, name, value)
    return None


def _delete_attribute(obj: Any, name: str) -> None:
    aliases.will_change(obj)
    delattr(obj, name)


def get_item(obj: Any, key: Any) -> Any:
    obj = values.boxed(obj)
    if type(obj) in (values.Value, masks.Masked):
        return obj[key]
    if choices.shows_open(obj) or type(key) is choices.Choice:
        return choices.resolve(get_item, obj, key)
    aliases.will_read(obj)
    method = rt.calls.special_method(obj, "__getitem__")
    if method is not None:
        return method(key)
    if obj is np.r_ or obj is np.c_:
        return rt.numpy_forms.subscript(obj, key)
    if _is_librarys(obj) or (owner_of(type(obj).__module__) is Owner.NUMERIC and not isinstance(obj, type)):
        if not isinstance(obj, (tuple, Mapping)):
            return rt.library_calls.call(type(obj).__getitem__, obj, key)
    return values.boxed(containers.item(obj, key))


def set_item(obj: Any, key: Any, value: Any) -> None:
    obj = values.boxed(obj)
    if type(obj) in (values.Value, masks.Masked):
        obj[key] = value
    elif choices.shows_open(obj) or type(key) is choices.Choice:
        choices.resolve(set_item, obj, key, value)
    elif (method := rt.calls.special_method(obj, "__setitem__")) is not None:
        method(key, value)
    elif _is_librarys(obj):
        rt.library_calls.call(operator.setitem, obj, key, value)
    elif host_arrays.is_one(obj) and values.is_late((key, None if obj.dtype == object else value)):
        raise host_arrays.refusal(obj)
    else:
        aliases.will_change(obj)
        hidden_state.check_can_change(obj)
        containers.store(obj, key, value)


def unpack(value: Any) -> Any:
    """What to iterate over for `a, b = value` and `*value`."""
    if here.scope.root.is_plain:
        return value
    if choices.is_open(value):
        return choices.resolve(lambda option: tuple(unpack(option)), value)
    is_iterable = isinstance(value, Iterable) or hasattr(type(value), "__getitem__")
    return rt.sequences.iterate(value) if is_iterable else value


def unpack_mapping(value: Any) -> Any:
    if choices.is_open(value):
        value = choices.resolve(dict, value)
        return value._concrete("a mapping") if type(value) is choices.Choice else value
    aliases.will_read(value)
    return {key: values.boxed(item) for key, item in value.items()} if type(value) is dict else value
