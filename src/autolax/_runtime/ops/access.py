"""Read, assign and delete the attributes and items of any object."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autolax._errors import ConversionError
from autolax._libraries import Owner, owner_of
from autolax._runtime.core import dispatch, handlers, nodes, width
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import Global, on_class
from autolax._runtime.core.stand_in import UNBOUND, Flag, StandIn
from autolax._runtime.heap import aliases, guards, host_arrays, opaque, outer_state
from autolax._runtime.ops import (
    comparisons,
    container_methods,
    containers,
    operators,
    packing,
    subscripts,
)
from autolax._runtime.ops.contents import Contents
from autolax._runtime.staging import exceptions, jumps, variables
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.choices import Choice
from autolax._runtime.values.exact import Exact
from autolax._runtime.values.values import Kind, Value

_target = object.__getattribute__


class At:
    """Converted code writes `at(obj).name` and `at(obj)[key]`. This proxy hands each use to a function below."""

    __slots__ = ("obj",)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(_target(self, "obj"), name)

    def __setattr__(self, name: str, value: object) -> None:
        set_attribute(_target(self, "obj"), name, value)

    def __delattr__(self, name: str) -> None:
        _delete_attribute(_target(self, "obj"), name)

    def __getitem__(self, key: object) -> Any:
        return get_item(_target(self, "obj"), key)

    def __setitem__(self, key: object, value: object) -> None:
        set_item(_target(self, "obj"), key, value)

    def __delitem__(self, key: object) -> None:
        delete_item(_target(self, "obj"), key)


class Updating(At):
    """The proxy for `obj.name += value` and `obj[key] += value`, whose operator has to be converted too."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return operators.Target(get_attribute(_target(self, "obj"), name))

    def __getitem__(self, key: object) -> Any:
        return operators.Target(get_item(_target(self, "obj"), key))


def at(obj: object, kind: type[At] = At) -> Any:
    if here.scope.root.is_plain:
        return obj
    proxy = kind()
    object.__setattr__(proxy, "obj", obj)
    return proxy


def updating(obj: object) -> Any:
    return at(obj, Updating)


def get_attribute(obj: object, name: str) -> Any:
    obj = values.boxed(obj)
    is_choice = type(obj) is Choice
    if is_choice and name == "__dict__":
        # A branch would join these into a copy.
        return Choice([(flag, vars(option)) for flag, option in choices.possible(obj)], obj.conflict)
    # The attributes of a container's subclass are as unsettled as its items.
    if is_choice or (markers.is_unsettled(obj) and not callable(on_class(obj, name))):
        return resolve(get_attribute, obj, name)
    if isinstance(contents := markers.contents_of(obj), Contents) and name != "__class__":
        return contents._attribute(name)
    if values.kind_of(obj) is Kind.PYTHON and values.is_on_host(obj) and name != "__class__":
        getattr(getattr(obj.data, "example", obj.data), name)  # A Python number has no `shape`.
    if isinstance(obj, StandIn):
        return dispatch.call(type)(obj) if name == "__class__" else obj._attribute(name)
    if name not in ("append", "extend"):
        aliases.will_read(obj)
    if type(obj) is types.ModuleType:
        return outer_state.read(Global(vars(obj), name), getattr(obj, name), f"{obj.__name__}.{name}")
    if type(obj) is types.FunctionType and name in vars(obj) and nodes.is_importable(obj):
        return outer_state.read(Global(vars(obj), name), vars(obj)[name], f"{obj.__name__}.{name}")
    found = on_class(obj, name)
    if type(found) is property and found.fget is not None:
        return dispatch.call(found.fget)(obj)
    get = special_method(found, "__get__")
    if get and (hasattr(type(found), "__set__") or name not in getattr(obj, "__dict__", ())):
        return get(obj, type(obj))
    if type(found) is functools.singledispatchmethod:
        return functools.partial(single_dispatch, found.dispatcher, lambda f: f.__get__(obj, type(obj)))
    if name == "__dict__" and any(map(choices.may_be_unbound, getattr(obj, name, {}).values())):
        return _own_attributes(obj)
    if type(found) is functools.cached_property and name not in vars(obj):
        vars(obj)[name] = dispatch.call(found.func)(obj)
    fallback = None if found is not None else special_method(obj, "__getattr__")
    value = width.as_users(getattr, obj, name) if fallback is None else _with_fallback(obj, name, fallback)
    if (
        found is None
        and fallback is None
        and on_class(obj, "__getattr__")
        and handlers.handler_of(obj) is None
    ):
        guards.read_attribute(obj, name, value)
    if choices.may_be_unbound(value):
        found = UNBOUND if type(found) is types.MemberDescriptorType else on_class(obj, name, UNBOUND)
        if found is UNBOUND and fallback is None:
            missing = AttributeError(f"'{type(obj).__name__}' object has no attribute '{name}'")
            return variables.bound_part(value, missing)
        return resolve(lambda own: _from_class(obj, found, name, fallback) if own is UNBOUND else own, value)
    return host_arrays.attribute(obj, name, value) if type(value) is np.ndarray else values.boxed(value)


def _own_attributes(obj: object) -> Any:
    """`vars(obj)`, where some paths have not set an attribute. It is a copy, so changing it is refused."""

    def without_unset(*attributes: Any) -> Any:
        return {name: x for name, x in zip(vars(obj), attributes, strict=True) if x is not UNBOUND}

    found = resolve(without_unset, *vars(obj).values())
    for _, copy in choices.options_of(found):
        aliases.link(aliases.identity_of(copy), [aliases.identity_of(obj)])
    return found


def _from_class(obj: Any, found: Any, name: str, fallback: Any) -> Any:
    """`obj.name`, on a path where the instance has not set it. `found` is what its class holds."""
    if type(found) is functools.cached_property:
        vars(obj)[name] = dispatch.call(found.func)(obj)
        return vars(obj)[name]
    if found is UNBOUND:
        return fallback(name)
    return found.__get__(obj, type(obj)) if hasattr(type(found), "__get__") else values.boxed(found)


def _with_fallback(obj: object, name: str, fallback: Callable[[str], Any]) -> Any:
    try:
        return object.__getattribute__(obj, name)
    except AttributeError:
        return fallback(name)


def _is_librarys(obj: object) -> bool:
    """Whether a JAX library looks at what is stored in this object."""
    return any(owner_of(cls.__module__) is Owner.JAX for cls in type(obj).__mro__)


@operation(operands=2)
def set_attribute(obj: object, name: str, value: object) -> None:
    if type(obj) is Value:
        problem = f"`.{name}` of an array cannot be assigned here"
        raise ConversionError(problem, "Make a new array, as with `reshape`.")
    if isinstance(obj, StandIn):
        return obj._assign(name, value)
    if type(obj) is types.ModuleType or (type(obj) is types.FunctionType and nodes.is_importable(obj)):
        outer_state.will_assign(Global(vars(obj), name), name)
    opaque.check_attribute_is_watched(obj, name)
    aliases.will_change(obj)
    found = on_class(obj, name)
    if hook := special_method(obj, "__setattr__"):
        hook(name, value)
    elif type(found) is property and found.fset is not None:
        dispatch.call(found.fset)(obj, value)
    elif (set_it := special_method(found, "__set__")) is not None:
        set_it(obj, value)
    elif _is_librarys(obj):
        dispatch.call_library(setattr, obj, name, value)
    else:
        opaque.check_can_change(obj)
        setattr(obj, name, value)


_delete_attribute = operation(report=aliases.will_change)(delattr)


def get_item(obj: Any, key: Any) -> Any:
    if type(obj) is collections.defaultdict and markers.is_unsettled(obj):
        packing.pack_alternatives(obj, will_grow=True)
    return _get_item(obj, key)


@operation("__getitem__", operands=2, report=aliases.will_read)
def _get_item(obj: Any, key: Any) -> Any:
    if isinstance(obj, StandIn):
        return values.boxed(obj[key])
    if isinstance(obj, (tuple, dict)):
        return values.boxed(containers.item(obj, key))
    if obj is np.r_ or obj is np.c_:
        function = subscripts.r_ if obj is np.r_ else subscripts.c_
        return dispatch.call_numeric(function, *key if type(key) is tuple else (key,))
    is_numeric = owner_of(type(obj).__module__) is Owner.NUMERIC and not isinstance(obj, type)
    if (is_numeric or _is_librarys(obj)) and not isinstance(obj, Mapping):
        return dispatch.call_library(type(obj).__getitem__, obj, key)
    return values.boxed(containers.item(obj, key))


def set_item(obj: Any, key: Any, value: Any) -> None:
    if isinstance(obj, dict) and markers.is_unsettled(obj):
        packing.pack_alternatives(obj, will_grow=True)
    _set_item(obj, key, value)


@operation("__setitem__", operands=2)
def _set_item(obj: Any, key: Any, value: Any) -> None:
    if isinstance(obj, StandIn):
        obj[key] = value
    elif _is_librarys(obj):
        dispatch.call_library(operator.setitem, obj, key, value)
    elif host_arrays.is_one(obj) and values.is_dynamic((key, None if obj.dtype == object else value)):
        raise host_arrays.refusal(obj)
    else:
        aliases.will_change(obj)
        opaque.check_can_change(obj)
        containers.store(obj, key, value)


@operation("__delitem__", operands=2)
def delete_item(obj: Any, key: Any) -> None:
    aliases.will_change(obj)
    if containers.pack_for_key(obj, key, has_fallback=True) or containers.pack_for_shift(obj, key):
        obj = markers.contents_of(obj)
    if isinstance(obj, Contents):
        del obj[key]
    elif type(obj) is list and containers.is_traced(key):
        containers.fail_unless_in_range(obj, key, "list assignment index out of range")
        container_methods.call_method(obj, "pop", key)
    else:
        del markers.spelled_out(obj)[aliases.looked_up(key, obj)]


@operation(operands=2, looks_inside=False)
def getattr_(obj: object, name: Any, *default: Any) -> Any:
    if not default:
        return get_attribute(obj, name)
    if values.is_numeric(obj):
        return get_attribute(obj, name) if hasattr_(obj, name) else default[0]
    return _unless_missing(lambda: get_attribute(obj, name), default[0])


def _unless_missing(get: Callable[[], Any], default: object) -> Any:
    """`get()`, or `default` on the paths where that raises AttributeError."""
    clause = (lambda: AttributeError), (lambda: jumps.return_(default))
    return jumps.result(exceptions.try_(lambda: jumps.return_(get()), clause))


@operation(looks_inside=False)
def hasattr_(obj: object, name: str) -> Flag:
    if isinstance(obj, StandIn):
        # Whichever type a Python number has on some iteration, it has no attribute of an array.
        return hasattr(values.dummy(obj) if isinstance(values.data_of(obj), Exact) else obj._example(), name)
    own = getattr(obj, "__dict__", {}).get(name)
    if type(own) is Choice and on_class(obj, name, UNBOUND) is UNBOUND:
        if special_method(obj, "__getattr__") is None:
            return comparisons.is_not(own, UNBOUND)

    def probe() -> bool:
        get_attribute(obj, name)
        return True

    return _unless_missing(probe, False) if handlers.is_users_class(type(obj)) else hasattr(obj, name)


@operation(operands=3, looks_inside=False)
def single_dispatch(
    dispatcher: Any, bind: Callable[[Any], Any], first: object, /, *args: Any, **kwargs: Any
) -> Any:
    """`functools.singledispatch`, on the type that the eager run would have."""
    return dispatch.call(bind(dispatcher.dispatch(dispatch.call(type)(first))))(first, *args, **kwargs)
