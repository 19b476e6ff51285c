"""Python's builtins, for arguments that may be traced."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.core import shapes, structure
from autolax._runtime.core.context import Unroll
from autolax._runtime.core.stand_in import COMPARISONS, UNBOUND, StandIn
from autolax._runtime.heap import aliases, hidden_state, originals
from autolax._runtime.loops import folds, sequences
from autolax._runtime.ops import access, arithmetic, comparisons, masks, operators, printing, shown, text
from autolax._runtime.overloads import math_twins, sequence_twins
from autolax._runtime.staging import branches, handlers, jumps, runs
from autolax._runtime.values import choices, exact, logic, markers, values


def min_(*args: Any, **options: Any) -> Any:
    return folds.extreme(operator.lt, *args, **options)


def max_(*args: Any, **options: Any) -> Any:
    return folds.extreme(operator.gt, *args, **options)


def check_is_finite(x: values.Value) -> None:
    """`x` is about to become an int. As with a domain error, only a handler makes that worth checking."""
    if x.is_host or arithmetic.python_type(x.dtype) is not float:
        return
    errors = {
        jnp.isnan: ValueError("cannot convert float NaN to integer"),
        jnp.isinf: OverflowError("cannot convert float infinity to integer"),
    }
    raised = [(logic.truth(test(x.data)), e) for test, e in errors.items() if handlers.is_awaited(type(e))]
    if raised:
        # As one failure, so that a handler knows how far the block had got.
        error: Any = choices.Choice(raised, None) if raised[1:] else raised[0][1]
        masks.raise_if(logic.any_of(flag for flag, _ in raised), error)


def _conversion(to: type, device: Callable[[Any], Any]) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        x = values.boxed(args[0]) if len(args) == 1 and not kwargs else None
        if type(x) is choices.Choice:
            return choices.resolve(convert, x)
        method = rt.calls.special_method(x, f"__{to.__name__}__")
        if type(x) is not values.Value:
            return method() if method else to(*args, **kwargs)
        if not values.is_late(x):
            return to(x.data)
        if x.shape:
            raise TypeError(f"Only scalar arrays can be converted to Python scalars; got arr.ndim={x.ndim}")
        if x.kind is values.Kind.PYTHON and not x.is_host and arithmetic.python_type(x.dtype) is to:
            return x
        if to is int:
            check_is_finite(x)
        return arithmetic.compute(to, device, [x], values.Kind.PYTHON)

    return convert


int_ = _conversion(int, lambda x: arithmetic.as_python(x, int))
float_ = _conversion(float, lambda x: arithmetic.as_python(x, float))
_complex = _conversion(complex, lambda x: arithmetic.as_python(x, complex))


def complex_(*args: Any, **kwargs: Any) -> Any:
    parts = [*args, *kwargs.values()]
    if len(parts) == 2 and any(map(values.is_late, parts)):
        return arithmetic.compute(
            complex,
            lambda a, b: jax.lax.complex(*(arithmetic.as_python(x, float) for x in (a, b))),
            parts,
            values.Kind.PYTHON,
        )
    return _complex(*args, **kwargs)


def bool_(x: Any = False) -> Any:
    return logic.truth(x)


def index(x: Any) -> Any:
    """`operator.index(x)`."""
    x = values.boxed(x)
    if type(x) is choices.Choice:
        return choices.resolve(index, x)
    if (method := rt.calls.special_method(x, "__index__")) is not None:
        return index(method())
    if jax.export.is_symbolic_dim(x):
        return x
    if type(x) is not values.Value or not values.is_late(x):
        return operator.index(x)
    if x.shape or arithmetic.python_type(values.type_of(x.data).dtype) not in (int, bool):
        raise TypeError("Only integer scalar arrays can be converted to a scalar index.")
    is_python_int = x.kind is values.Kind.PYTHON and values.type_of(x.data).dtype != bool
    return x if is_python_int else int_(x)


def round_(number: Any, ndigits: Any = None) -> Any:
    number = values.boxed(number)
    if choices.is_open(number) or choices.is_open(ndigits):
        return choices.resolve(round_, number, ndigits)
    if (method := rt.calls.special_method(number, "__round__")) is not None:
        return method() if ndigits is None else method(ndigits)
    if type(number) is not values.Value:
        return round(number, ndigits)
    if ndigits is None:
        kind = values.Kind.JAX if number.kind is values.Kind.JAX else values.Kind.PYTHON
        if kind is values.Kind.PYTHON and not number.shape:
            check_is_finite(number)
        return arithmetic.compute(round, lambda x: jnp.round(x).astype(int), [number], kind)
    result = arithmetic.compute(round, math_twins.rounded, [number, operator.index(ndigits)])
    if number.kind is values.Kind.PYTHON and values.is_abstract(values.data_of(result)):
        result.eager_dtype = np.dtype(float) if arithmetic.python_type(result.dtype) is float else None
    return result


def pow_(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None or not any(isinstance(x, StandIn) for x in (base, exp, mod)):
        return operators.op.pow(base, exp) if mod is None else pow(base, exp, mod)

    if any(type(x) is values.Value and not x.is_host for x in (base, exp, mod)):
        masks.raise_if(mod == 0, ValueError("pow() 3rd argument cannot be 0"))
        fix = "For a prime modulus, the inverse is `pow(base, mod - 2, mod)`."
        masks.raise_if(exp < 0, ConversionError("this asks for a modular inverse of traced numbers", fix))
    return arithmetic.compute(pow, math_twins.modular_power, [base, exp, mod])


def len_(x: Any) -> Any:
    x = values.boxed(x)
    if choices.shows_open(x):
        return choices.resolve(len_, x)
    if type(x) is values.Value and x.shape:
        return x.shape[0]
    if type(x) is sequences.Range:
        return x.length
    if type(x) is masks.Masked:
        return x.count
    aliases.will_read(x)
    method = rt.calls.special_method(x, "__len__")
    return method() if method else markers.length(x) if type(x) is list else len(x)


def _example(x: Any) -> Any:
    """An object of the type that the eager run would have."""
    x = masks.wholes(x)
    if type(x) is text.Text:
        return ""
    if type(x) is not values.Value:
        return range(0) if type(x) is sequences.Range else x
    data = x.data
    if isinstance(data, exact.Exact):
        if data.bounds is None and not data.shape:
            raise Unroll("it asks for the type of a Python number that depends on its index", data.axis)
        return data.example
    if x.kind is values.Kind.EITHER:
        raise arithmetic.either_refusal("a test of its type")
    if x.kind is values.Kind.PYTHON:
        return arithmetic.python_type(data.dtype)(0)
    if x.kind is not values.Kind.NUMPY or x.is_host:
        return data
    return np.zeros((0,) * x.ndim, data.dtype if x.eager_dtype is None else x.eager_dtype)[()]


def _of_the_type(function: Callable[..., Any]) -> Callable[..., Any]:
    def twin(*args: Any, **kwargs: Any) -> Any:
        if any(type(arg) is choices.Choice for arg in args):
            return choices.resolve(twin, *args)
        return function(*map(_example, args[:1]), *args[1:], **kwargs)

    return twin


def _type(*args: Any, **kwargs: Any) -> Any:
    return type(*args, **kwargs) if len(args) != 1 else _of_the_type(_eager_type)(*args)


def _eager_type(x: Any) -> type:
    if (
        not isinstance(x, jax.core.Tracer)
        or not isinstance(x, jax.Array)
        or not isinstance(x.dtype, np.dtype)
    ):
        return type(x)
    with jax.ensure_compile_time_eval():
        return type(jax.device_put(np.zeros(())))


def getattr_(obj: Any, name: Any, *default: Any) -> Any:
    if choices.is_open(name) or type(obj) is choices.Choice:
        return choices.resolve(getattr_, obj, name, *default)
    if not default or (type(obj) is values.Value and hasattr_(obj, name)):
        return access.get_attribute(obj, name)
    if type(obj) is values.Value:
        return default[0]
    return _unless_missing(lambda: access.get_attribute(obj, name), default[0])


def _unless_missing(get: Callable[[], Any], default: Any) -> Any:
    """`get()`, or `default` on the paths where that raises AttributeError."""
    clause = (lambda: AttributeError), (lambda: jumps.return_(default))
    return jumps.result(handlers.try_(lambda: jumps.return_(get()), clause))


def hasattr_(obj: Any, name: str) -> Any:
    if type(obj) is choices.Choice:
        return choices.resolve(hasattr_, obj, name)
    if type(obj := masks.wholes(obj)) is values.Value:
        return hasattr(obj.data.example if isinstance(obj.data, exact.Exact) else _example(obj), name)
    own = getattr(obj, "__dict__", {}).get(name)
    if type(own) is choices.Choice and structure.on_class(obj, name, UNBOUND) is UNBOUND:
        if rt.calls.special_method(obj, "__getattr__") is None:
            return comparisons.is_not(own, UNBOUND)

    def probe() -> bool:
        access.get_attribute(obj, name)
        return True

    return _unless_missing(probe, False) if shapes.is_users_class(type(obj)) else hasattr(obj, name)


def list_(items: Any = ()) -> Any:
    items = values.boxed(items)
    if choices.shows_open(items):
        return choices.resolve(list_, items)
    if markers.has_stretch(items) and not markers.is_growing(items):
        return list(items)
    if type(items) is values.Value and items.shape and len(items) > sequences.SHORT and not items.is_host:
        if not aliases.is_kept_apart(runs.ROWS):
            return runs.of_array(items, linked=True)
    if type(items) is sequences.Rows:
        return folds.collect("list", folds.each, items)
    return list(sequences.iterate(items))


def _container(kind: Callable[..., Any]) -> Callable[..., Any]:
    def make(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return kind(*args, **kwargs)
        if choices.shows_open(args[0]):
            return choices.resolve(lambda items: make(items, **kwargs), args[0])
        aliases.will_read(args[0])
        if kind is tuple:
            return args[0] if type(args[0]) is tuple else choices.resolve(tuple, list_(args[0]))
        return kind(args[0] if hasattr(type(args[0]), "keys") else sequences.iterate(args[0]), **kwargs)

    return make


def _rendered(function: Callable[..., Any]) -> Callable[..., Any]:
    def twin(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and function is not format:
            args = (shown.as_of_now(args[0]),)
        return function(*args, **kwargs) if kwargs else text.deferred(function, *args)

    return twin


repr_ = _rendered(repr)


def _of_an_int(function: Callable[[Any], str]) -> Callable[[Any], Any]:
    return lambda x: (
        text.deferred(function, index(x)) if type(x) is values.Value and not x.is_host else function(x)
    )


def next_(iterator: Any, *default: Any) -> Any:
    if type(iterator) is choices.Choice:
        return choices.resolve(lambda option: next_(option, *default), iterator)
    hidden_state.check_not_hidden(iterator)
    aliases.will_read(iterator)
    advance = rt.calls.special_method(iterator, "__next__")
    return values.boxed(advance() if advance and not default else next(iterator, *default))


def iter_(*args: Any) -> Any:
    if len(args) != 1:
        return iter(*args)
    return args[0] if hasattr(type(args[0]), "__next__") else sequences.iterate(args[0])


def filter_(function: Any, items: Any) -> Any:
    return filter(function and rt.calls.call(function), sequences.iterate(items))


def _id(x: Any) -> int:
    for peer in aliases.known_peers(x):
        aliases.check_are_distinct(x, peer)
    return originals.id_of(
        x._concrete("an argument of `id`") if type(x) is choices.Choice else values.boxed(x)
    )


def _vars(obj: Any) -> Any:
    return (
        access.get_attribute(obj, "__dict__")
        if type(obj) is choices.Choice or hasattr(obj, "__dict__")
        else vars(obj)
    )


def table() -> dict[Any, Callable[..., Any]]:
    tests = {op: functools.partial(comparisons.ordered, op) for op in COMPARISONS.values()}
    return operators.TWINS | tests | {f: _of_an_int(f) for f in (chr, hex, oct, bin)} | {
        int: int_, float: float_, complex: complex_, bool: bool_, round: round_, pow: pow_, len: len_,
        abs: operators.op.abs, min: min_, max: max_, sum: folds.total, any: folds.any_, all: folds.all_,
        isinstance: _of_the_type(isinstance), callable: _of_the_type(callable),
        type: _type, id: _id, vars: _vars,
        getattr: getattr_, hasattr: hasattr_, setattr: access.set_attribute,
        list: list_, tuple: _container(tuple), dict: _container(dict), set: _container(set),
        frozenset: _container(frozenset), iter: iter_, next: next_, filter: filter_,
        str: _rendered(str), repr: repr_, format: _rendered(format), print: printing.print_,
        range: sequence_twins.range_, zip: sequence_twins.zip_, enumerate: sequence_twins.enumerate_,
        reversed: sequence_twins.reversed_, map: sequence_twins.map_, itertools.count: sequence_twins.count,
        itertools.pairwise: sequence_twins.pairwise, itertools.product: sequence_twins.product,
        functools.reduce: folds.reduce, operator.index: index, operator.not_: branches.not_, operator.truth: bool_,
        operator.getitem: access.get_item, operator.setitem: access.set_item, operator.is_: comparisons.is_,
    }  # fmt: skip
