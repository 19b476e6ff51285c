"""Attributes, items, comparisons and unpacking, on any object."""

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
from autolax._runtime.control import branches, outer_state
from autolax._runtime.items import comparisons, containers
from autolax._runtime.state import aliases, arithmetic, choices, logic, structure, text, values
from autolax._runtime.state.context import here
from autolax._runtime.state.stand_in import COMPARISONS, UNBOUND, StandIn

_target = object.__getattribute__


class At:
    """Sends whatever is done to it to the functions below."""

    __slots__ = ("obj",)

    def __getattribute__(self, name: str) -> Any:
        return get_attribute(_target(self, "obj"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        set_attribute(_target(self, "obj"), name, value)

    def __delattr__(self, name: str) -> None:
        choices.resolve(lambda obj: aliases.will_change(obj) or delattr(obj, name), _target(self, "obj"))  # type: ignore[func-returns-value]

    def __getitem__(self, key: Any) -> Any:
        return get_item(_target(self, "obj"), key)

    def __setitem__(self, key: Any, value: Any) -> None:
        set_item(_target(self, "obj"), key, value)

    def __delitem__(self, key: Any) -> None:
        containers.delete(_target(self, "obj"), key)

    def __mod__(self, args: Any) -> Any:
        return text.deferred(operator.mod, _target(self, "obj"), args)

    def __and__(self, other: Any) -> Any:
        return choices.resolve(operator.and_, _target(self, "obj"), other)


for _name, _op in COMPARISONS.items():
    setattr(At, f"__{_name}__", lambda self, other, op=_op: ordered(op, _target(self, "obj"), other))


def at(obj: Any) -> Any:
    root = here.scope.root
    if not root.has_stand_ins and not root.staging:
        return obj
    proxy = At()
    object.__setattr__(proxy, "obj", obj)
    return proxy


def get_attribute(obj: Any, name: str) -> Any:
    obj = values.boxed(obj)
    if type(obj) is choices.Choice:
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
    if type(found) is functools.cached_property and name not in vars(obj):
        vars(obj)[name] = rt.calls.call(found.func)(obj)
    fallback = None if found is not None else rt.calls.special_method(obj, "__getattr__")
    value = getattr(obj, name) if fallback is None else _with_fallback(obj, name, fallback)
    if choices.may_be_unbound(value):
        missing = AttributeError(f"'{type(obj).__name__}' object has no attribute '{name}'")
        if found is None and fallback is None:
            return bound_part(value, missing)
        return choices.resolve(
            lambda own: _from_the_class(obj, found, name, fallback) if own is UNBOUND else own, value
        )
    return values.boxed(value)


def _from_the_class(obj: Any, found: Any, name: str, fallback: Any) -> Any:
    """An attribute, on a path where the instance has none of its own."""
    if type(found) is functools.cached_property:
        vars(obj)[name] = rt.calls.call(found.func)(obj)
        return vars(obj)[name]
    return fallback(name) if found is None else found.__get__(obj, type(obj))


def _with_fallback(obj: Any, name: str, fallback: Callable[[str], Any]) -> Any:
    try:
        return object.__getattribute__(obj, name)
    except AttributeError:
        return fallback(name)


def _is_librarys(obj: Any) -> bool:
    """Whether a JAX library looks at what is stored in this object."""
    return any(owner_of(cls.__module__) is Owner.JAX for cls in type(obj).__mro__)


def set_attribute(obj: Any, name: str, value: Any) -> None:
    if type(obj) is choices.Choice:
        return choices.resolve(set_attribute, obj, name, value)  # type: ignore[no-any-return]
    if type(obj) is values.Value:
        raise ConversionError(
            f"`.{name}` of an array cannot be assigned here", "Make a new array, as with `reshape`."
        )
    if type(obj) is types.ModuleType or (type(obj) is types.FunctionType and structure.is_importable(obj)):
        outer_state.global_variable(vars(obj), name)
    aliases.will_change(obj)
    found, hook = structure.on_class(obj, name), rt.calls.special_method(obj, "__setattr__")
    if hook is not None:
        hook(name, value)
    elif type(found) is property and found.fset is not None:
        rt.calls.call(found.fset)(obj, value)
    elif _is_librarys(obj):
        rt.library_calls.call(setattr, obj, name, value)
    else:
        rt.calls.check_not_hidden(obj)
        setattr(obj, name, value)
    return None


def get_item(obj: Any, key: Any) -> Any:
    obj = values.boxed(obj)
    if type(obj) is values.Value:
        return obj[key]
    if choices.is_open(obj) or type(key) is choices.Choice:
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
    if type(obj) is values.Value:
        obj[key] = value
    elif choices.is_open(obj) or type(key) is choices.Choice:
        choices.resolve(set_item, obj, key, value)
    elif (method := rt.calls.special_method(obj, "__setitem__")) is not None:
        method(key, value)
    elif _is_librarys(obj):
        rt.library_calls.call(operator.setitem, obj, key, value)
    else:
        aliases.will_change(obj)
        rt.calls.check_not_hidden(obj)
        containers.store(obj, key, value)


def ordered(op: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`a == b`, `a < b` and the like."""
    if choices.is_open(a) or choices.is_open(b):
        return choices.resolve(functools.partial(ordered, op), a, b)
    a, b = values.boxed(a), values.boxed(b)
    if type(a) in structure.ATOMS or type(a) is values.Value or not here.scope.root.staging:
        return op(a, b)
    method = rt.calls.special_method(a, f"__{op.__name__}__")
    if method is not None and (result := method(b)) is not NotImplemented:
        return result
    return comparisons.compare(op, a, b)


def is_(a: Any, b: Any) -> Any:
    if a is b or not here.scope.root.has_stand_ins:
        return a is b
    if type(a) is choices.Choice and not isinstance(b, StandIn):
        return logic.known(
            logic.any_of(logic.both(flag, is_(option, b)) for flag, option in choices.possible(a))
        )
    if type(a) is choices.Choice or type(b) is choices.Choice:
        return choices.resolve(is_, a, b)
    a, b = values.boxed(a), values.boxed(b)
    a, b = (b, a) if type(b) is values.Value else (a, b)
    if type(a) is values.Value and not a.shape and (type(b) in (bool, int) or type(b) is values.Value):
        return a is b or _is_same_number(a, b)
    if a is not b and aliases.may_be_same(a, b):
        raise ConversionError(
            "whether these are one object depends on a traced value",
            "Compare their contents, or keep a flag beside them that says which is which.",
        )
    return a is b


def _is_same_number(a: values.Value, b: Any) -> Any:
    kinds = {a.kind, values.kind_of(b)}
    if values.Kind.EITHER in kinds:
        raise arithmetic.either_refusal("`is`")
    if kinds != {values.Kind.PYTHON}:
        return False
    is_bool = [values.type_of(values.data_of(x)).dtype == bool for x in (a, b)]
    return is_bool[0] == is_bool[1] and logic.truth(a == b)


def is_not(a: Any, b: Any) -> Any:
    return logic.negate(is_(a, b))


def in_(item: Any, container: Any) -> Any:
    root = here.scope.root
    if not root.has_stand_ins and not root.staging:
        return item in container
    return choices.resolve(comparisons.contains, container, item)


def not_in(item: Any, container: Any) -> Any:
    return logic.negate(in_(item, container))


_BY_SYMBOL: dict[str, Callable[[Any, Any], Any]] = {
    "is": is_,
    "is not": is_not,
    "in": in_,
    "not in": not_in,
} | {
    symbol: functools.partial(ordered, COMPARISONS[name])
    for symbol, name in zip(("<", "<=", "==", "!=", ">", ">="), COMPARISONS, strict=True)
}


def compare(symbol: str, a: Any, b: Any) -> Any:
    return _BY_SYMBOL[symbol](a, b)


def unpack(value: Any) -> Any:
    """What to iterate over for `a, b = value` and `*value`."""
    root = here.scope.root
    if not root.has_stand_ins and not root.staging:
        return value
    if choices.is_open(value):
        return choices.resolve(lambda option: tuple(unpack(option)), value)
    is_iterable = isinstance(value, Iterable) or hasattr(type(value), "__getitem__")
    return rt.sequences.iterate(value) if is_iterable else value


def readable(value: Any) -> Any:
    """A container that an operator is about to read."""
    aliases.will_read(value)
    return value


def unpack_mapping(value: Any) -> Any:
    if choices.is_open(value):
        value = choices.resolve(dict, value)
        return value._concrete("a mapping") if type(value) is choices.Choice else value
    aliases.will_read(value)
    return {key: values.boxed(item) for key, item in value.items()} if type(value) is dict else value


def read(thunk: Any) -> Any:
    """A variable that may be unbound, given as a lambda that reads it."""
    value = structure.contents(thunk.__closure__[0])
    if value is not UNBOUND and type(value) is not choices.Choice:
        return value
    name = thunk.__code__.co_freevars[0]
    error = UnboundLocalError(
        f"cannot access local variable '{name}' where it is not associated with a value"
    )
    return bound_part(value, error)


def bound_part(value: Any, error: Exception) -> Any:
    """`value` where it is bound. On the other paths `error` is raised."""
    options = choices.possible(value) if type(value) is choices.Choice else [(True, value)]
    bound = [option for option in options if option[1] is not UNBOUND]

    def fail() -> None:
        raise error

    unbound = logic.any_of(flag for flag, option in options if option is UNBOUND) if bound else True
    branches.either_way(unbound, fail, lambda: None, [])
    return bound[0][1] if len(bound) == 1 else choices.Choice(bound, value.refusal)


def assign(thunk: Any, value: Any) -> Any:
    """`name := value` from inside a lambda, given a lambda that reads the name."""
    if thunk.__closure__:
        thunk.__closure__[0].cell_contents = value
    else:
        thunk.__globals__[thunk.__code__.co_names[0]] = value
    return value


def in_frame(function: Any, variables: Any, *args: Any) -> Any:
    """`locals()`, `eval(text)` and their kin, given a lambda that reads all the function's variables."""
    cells = zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True)
    visible = {name: value for name, cell in cells if (value := structure.contents(cell)) is not UNBOUND}
    if function in (eval, exec):
        return function(*args, variables.__globals__, visible)
    return sorted(visible) if function is dir else visible
