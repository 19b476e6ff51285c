"""Python's builtins, for arguments that may be traced."""

from __future__ import annotations

import collections
import functools
import json
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from autolax._analysis import intervals
from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, stand_in
from autolax._runtime.core.callables import special_method
from autolax._runtime.core.stand_in import COMPARISONS, StandIn, Use, example_of
from autolax._runtime.heap import aliases, opaque, originals
from autolax._runtime.loops import folds, generators
from autolax._runtime.ops import (
    access,
    comparisons,
    container_methods,
    conversions,
    extended_ints,
    iterables,
    operators,
    packed_mappings,
    printing,
    text,
)
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.overloads import math_functions
from autolax._runtime.staging import conditions, static_sizes
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import operation, resolve
from autolax._runtime.values import bounds, choices, dtypes, evaluation, exact, values
from autolax._runtime.values.evaluation import compute
from autolax._runtime.values.values import Kind, Value


def bool_(x: Any = False) -> Any:
    return truth(x)


def round_(number: Any, ndigits: Any = None) -> Any:
    return _round(number, ndigits)


@operation(operands=2)
def _round(number: Any, ndigits: Any) -> Any:
    if (method := special_method(number, "__round__")) is not None:
        return method() if ndigits is None else method(ndigits)
    if type(number) is not Value:
        return round(number, ndigits)
    if number.kind is Kind.JAX:
        return dispatch.call_library(round, number, ndigits)
    if number.is_host or number.shape or values.number_type(number) is complex:
        return compute(round, lambda *_: round(values.dummy(number)), [number, ndigits])
    if ndigits is None:
        return math_functions.to_int(round, number)
    if number.kind is Kind.NUMPY:
        return dispatch.call_numeric(np.round, number, operator.index(ndigits))
    if values.number_type(number) is not float:
        return math_functions.rounded_int(conversions.int_(number), operator.index(ndigits))
    return compute(round, math_functions.rounded_float, [number, operator.index(ndigits)])


def pow_(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None or not any(isinstance(x, StandIn) for x in (base, exp, mod)):
        return operators.op.pow(base, exp) if mod is None else pow(base, exp, mod)
    return _modular_power(base, exp, mod)


@operation(operands=3)
def _modular_power(*args: Any) -> Any:
    if not any(map(values.is_on_device, args)):
        return compute(pow, pow, args)
    base, exp, mod = map(conversions.index, args)
    raise_if(mod == 0, ValueError("pow() 3rd argument cannot be 0"))
    base = base % mod if type(base) is type(mod) is int else base
    if not all(bounds.fits(x, np.int64) for x in (base, exp, mod)):
        raise ConversionError("`pow` of traced ints needs more than 64 bits", "Use smaller numbers.")
    ints = [dtypes.as_python(values.as_jax(x)) if type(x) is Value else x for x in (base, exp, mod)]
    fix = "Write `pow(a, m - 2, m)`, if `m` is a prime."
    raise_if(exp < 0, ConversionError("this is a modular inverse of traced numbers", fix))
    known = intervals.hull([0, *(bounds.of(mod) or dtypes.INT64)])
    return evaluation.python_int(math_functions.modular_power(*ints), known, values.origins_of(*args))


def _of_the_type(function: Callable[..., Any]) -> Callable[..., Any]:
    """An overload of `isinstance` or the like, which looks at the type that the eager run has."""

    @operation(operands=None, looks_inside=False)
    def overload(*args: Any, **kwargs: Any) -> Any:
        if args and (choice := extended_ints.split(args[0])) is not args[0]:
            return overload(choice, *args[1:], **kwargs)
        return function(*map(stand_in.example_of, args[:1]), *args[1:], **kwargs)

    return overload


def _type(*args: Any, **kwargs: Any) -> Any:
    return type(*args, **kwargs) if len(args) != 1 else _of_the_type(_eager_type)(*args)


def _eager_type(x: Any) -> type:
    """`type(x)`, but the class of concrete JAX arrays for a tracer of one."""
    is_traced_array = isinstance(x, jax.core.Tracer) and isinstance(x, jax.Array)
    if not (is_traced_array and isinstance(x.dtype, np.dtype)):
        return type(x)
    with jax.ensure_compile_time_eval():
        return type(jax.device_put(np.zeros(())))


@static_sizes.if_refused
def _as_tuple(items: Any) -> tuple[Any, ...]:
    """A short one gets a real item in every place, since it may well be used as a key."""
    return tuple(iterate(items) if type(items) is list and len(items) <= exact.MOST_UNROLLED else items)


def _container(kind: Callable[..., Any]) -> Callable[..., Any]:
    @operation(report=aliases.will_read)
    def make(*args: Any, **kwargs: Any) -> Any:
        if len(args) != 1:
            return kind(*args, **kwargs)
        if kind is tuple:
            return args[0] if type(args[0]) is tuple else resolve(_as_tuple, folds.list_(args[0]))
        if (
            kind is not frozenset
            and hasattr(args[0], "__next__")
            and type(args[0]) is not generators.Generator
        ):
            args = (folds.list_(args[0]),)
        if kind is not frozenset and not kwargs and container_methods.has_traced_keys(args[0], new := kind()):
            packed_mappings.update(new, args[0])
            return new
        return kind(args[0] if hasattr(type(example_of(args[0])), "keys") else iterate(args[0]), **kwargs)

    return make


def dict_of(pairs: tuple[Any, ...]) -> Any:
    """A display such as `{k: v}`, whose keys may be traced."""
    return dispatch.call(dict)(pairs)


def set_of(members: tuple[Any, ...]) -> Any:
    return dispatch.call(set)(members)


def _deque(iterable: Any = (), maxlen: Any = None) -> Any:
    maxlen = operator.index(maxlen) if isinstance(maxlen, StandIn) else maxlen
    container_methods.call_method(new := collections.deque[Any](maxlen=maxlen), "extend", iterable)
    return new


def _of_an_int(function: Callable[[Any], str]) -> Callable[[Any], Any]:
    return lambda x: text.deferred(function, conversions.index(x)) if values.is_on_device(x) else function(x)


@operation(report=aliases.will_read)
def next_(iterator: Any, *default: Any) -> Any:
    if type(iterator) is generators.Generator:
        return generators.next_(iterator, *default)
    opaque.check_not_hidden(iterator)
    advance = special_method(iterator, "__next__")
    return values.boxed(advance() if advance and not default else next(iterator, *default))


def _id(x: object) -> int:
    if isinstance(x, StandIn) and x._hides_identity:
        raise x._refusal(Use.ID)
    for alias in aliases.known_aliases(x):
        aliases.check_are_distinct(x, alias)
    return originals.id_of(values.boxed(choices.decided(x, Use.ID)))


def _vars(obj: Any) -> Any:
    has_dict = all(hasattr(option, "__dict__") for _, option in choices.possible(obj))
    return access.get_attribute(obj, "__dict__") if has_dict else resolve(vars, obj)


def _rendered_by(function: Callable[..., str]) -> Callable[..., Any]:
    def render(args: Any, kwargs: Any) -> str:
        return function(*args, **kwargs)

    return lambda *args, **kwargs: text.deferred(render, args, kwargs)


def table() -> dict[Any, Callable[..., Any]]:
    tests = {op: functools.partial(comparisons.ordered, op) for op in COMPARISONS.values()}
    return operators.OVERLOADS | tests | {f: _of_an_int(f) for f in (chr, hex, oct, bin)} | {
        int: conversions.int_, float: conversions.float_, complex: conversions.complex_,
        bool: bool_, round: round_, pow: pow_, len: iterables.len_,
        min: functools.partial(folds.extreme, operator.lt), max: functools.partial(folds.extreme, operator.gt),
        abs: operators.op.abs, sum: folds.total, any: folds.any_, all: folds.all_,
        isinstance: _of_the_type(isinstance), callable: _of_the_type(callable),
        type: _type, id: _id, vars: _vars,
        getattr: access.getattr_, hasattr: access.hasattr_, setattr: access.set_attribute,
        list: folds.list_, tuple: _container(tuple), dict: _container(dict), set: _container(set),
        frozenset: _container(frozenset), collections.Counter: _container(collections.Counter),
        collections.deque: _deque, next: next_,
        str: text.rendered(str), repr: text.repr_, format: text.rendered(format), print: printing.print_,
        json.dumps: _rendered_by(json.dumps), np.array2string: _rendered_by(np.array2string),
        functools.reduce: folds.reduce,
        operator.index: conversions.index, operator.not_: conditions.not_, operator.truth: bool_,
        operator.getitem: access.get_item, operator.setitem: access.set_item, operator.is_: comparisons.is_,
    }  # fmt: skip
