"""Arrays and traced numbers, as converted code holds them.

Every array is boxed in a `Value`, so that a store through one name reaches all the others, and so that
it is known whether the eager run would hold a Python number, a NumPy array or a JAX array.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeGuard

import jax
import numpy as np
from jax.core import ShapedArray, Tracer

from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._runtime.core import context, dispatch
from autolax._runtime.core.context import OUTSIDE, CallState, ScopeState, StagedLoop, Unroll, here, tick
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.retrace import JoinSite, RetraceHints
from autolax._runtime.core.stand_in import UFUNCS, Flag, Indexed, StandIn, Use
from autolax._runtime.values import dtypes
from autolax._runtime.values.identities import Identity

NUMBERS = (bool, int, float, complex)
NO_ORIGIN: frozenset[str] = frozenset()
_OPERATORS = {ufunc: op for op, ufunc in UFUNCS.items()}


class Kind(enum.Enum):
    """Whether the eager run holds a Python number, a NumPy array or scalar, or a JAX array."""

    PYTHON = enum.auto()
    NUMPY = enum.auto()
    JAX = enum.auto()
    EITHER = enum.auto()
    """A Python bool on some paths and a boolean array on others."""

    # A cache key holds one for each array, and `Enum` hashes in Python.
    __hash__ = object.__hash__


class HostComputed:
    """Data that is not known while tracing, and that the host computes for each iteration of a staged loop."""

    example: Any
    """Its value on some iteration, which gives it a type."""
    axis: StagedLoop
    bounds: Interval | None

    def on_device(self, dtype: Any = None) -> Any:
        """Its value on this iteration. If a `dtype` would change an int, the loop is unrolled."""
        raise NotImplementedError


@dataclass(slots=True)
class Eager:
    """What is known about the object that the eager run holds, beyond its `Kind`."""

    bounds: Interval | None = None
    """The least and the greatest value of a number, or of the Python numbers in a column. Ask `bounds.of`."""
    counted_since: int | None = None
    """For a Python int that counts iterations, when the loop began that first did so."""
    order: str | None = "C"
    """How NumPy would have it in memory: "C", "F", or None if there are gaps."""
    sharers: tuple[Callable[[], object], ...] = ()
    """References to what uses its memory on the host, and is not a view of ours."""
    made_by_jax: bool = False
    """Whether it is sure to be a JAX array. What a library makes of NumPy's arrays may be one of those."""
    may_be_bool: bool = False
    """Whether it is a number that is a Python bool on some path."""
    may_be_int: bool = False
    """Whether it is a float that is an int on some path."""
    is_extended_int: bool = False
    """Whether it is a float that is an int wherever it is finite, or a column of those."""
    python_at: frozenset[JoinSite] = frozenset()
    """For a NumPy number that is a Python one on some path, the joins that made them one."""
    is_joined: bool = False
    """Whether it may be the same object as another number, which only `is` and NaN can tell."""

    @property
    def is_mixed(self) -> bool:
        """Whether some path has a narrower type of number, such as an int for a float."""
        return self.may_be_bool or self.may_be_int


class Analysis:
    """What one module has worked out about the contents of a `Value`. A store into the value drops it."""

    __slots__ = ()

    @classmethod
    def of(cls, x: object) -> Self | None:
        return x.analyses.get(cls) if type(x) is Value else None

    def attach(self, value: Value) -> None:
        value.analyses[type(self)] = self


class Value(StandIn):
    """The box of an array or a traced number: a JAX array or tracer, a NumPy array, or an `Exact`.

    `held` is the contents. `data` gives them after checking that they can be read, and brings a view up to date.
    """

    __slots__ = (
        "__weakref__",
        "analyses",
        "born",
        "eager",
        "held",
        "identity",
        "kind",
        "linear",
        "origins",
        "stored",
        "window",
    )

    def __init__(self, data: Any, kind: Kind, origins: frozenset[str] = NO_ORIGIN) -> None:
        self.held = dtypes.narrowed(data) if kind is Kind.JAX else data
        self.kind, self.origins = kind, origins
        self.born, self.stored = tick(), False
        self.eager = Eager()
        self.window: View | None = None
        self.identity: Identity | None = None
        self.linear: Affine[Same] | None = None
        self.analyses: dict[type, Any] = {}
        if (scope := here.scope) is not OUTSIDE:
            scope.root.has_stand_ins = True
            scope.root.work += type(data) is not np.ndarray

    @property
    def data(self) -> Any:
        if self.identity is not None:
            self.identity.check()
        return self.held if self.window is None else self.window.read(self)

    @property
    def base(self) -> Value:
        """The array that owns the memory."""
        return self if self.window is None else self.window.of.base

    @property
    def shape(self) -> tuple[Any, ...]:
        return self.held.shape  # type: ignore[no-any-return]

    @property
    def ndim(self) -> int:
        return len(self.held.shape)

    @property
    def is_host(self) -> bool:
        """Whether it depends on no traced value."""
        return not isinstance(self.data, jax.Array)

    @property
    def _is_a_number(self) -> bool:
        """Whether the eager run holds a Python or NumPy number. An array with no axes is none."""
        return (
            not self.shape
            and self.kind is not Kind.JAX
            and not self.stored
            and type(self.held) is not np.ndarray
        )

    def _refusal(self, use: Use) -> BaseException:
        if isinstance(self.data, HostComputed):
            return Unroll(f"its index is needed as {use}", self.data.axis)
        RetraceHints.current().sizes |= self.origins if use is Use.INT else set()
        fix = _FIXES.get(use, "Keep it an array and use `jax.numpy` on it, or pass it in as a Python value.")
        why = context.because(self.origins)
        return ConversionError(f"a traced value is used as {use}", f"It is traced because {why}. {fix}")

    def _concrete(self, use: Use) -> Any:
        data = self.data
        if use is Use.INT and self._sizes():
            return dispatch.with_static_sizes(self, self._refusal(use))
        if isinstance(data, HostComputed) or is_abstract(data):
            raise self._refusal(use)
        return data.item() if self.kind is Kind.PYTHON and not isinstance(data, Tracer) else data

    def _example(self) -> object:
        data = self.data
        if isinstance(data, HostComputed):
            if data.bounds is None and not self.shape:
                raise Unroll("it asks for the type of a Python number that depends on its index", data.axis)
            return data.example
        if self.kind is Kind.EITHER:
            raise either_refusal("a test of its type")
        if self.kind is Kind.PYTHON:
            return dtypes.python_type(data.dtype)(0)
        if self.kind is not Kind.NUMPY or self.is_host:
            return data
        example = np.zeros((0,) * self.ndim, data.dtype)
        return example if self.stored else example[()]

    def _truth(self) -> Flag:
        return dispatch.array_truth(self)

    def _length(self) -> Any:
        return self.shape[0] if self.shape else len(self)  # The former may be a symbolic dimension.

    def _contains(self, item: Any) -> Any:
        return item in dummy(self) if self._is_a_number else (self == item).any()

    def _indexed(self) -> Indexed | None:
        return Indexed(self.shape[0], self.__getitem__, (self,)) if self.shape else None

    def _sizes(self) -> Sequence[Value]:
        return [self] if not self.shape and number_type(self) is int and is_abstract(self.data) else []

    def _with_sizes(self, sizes: Sequence[int]) -> Any:
        is_python = self.kind is Kind.PYTHON or type_of(self.held).weak_type
        return sizes[0] if is_python else self.held.dtype.type(sizes[0])

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        return dispatch.operate(op, *operands)

    def __getattr__(self, name: str) -> Any:
        return dispatch.array_attribute(self, name)

    def __len__(self) -> int:
        return int(self.shape[0]) if self.shape else len(self._unsized())

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self))) if self.shape else iter(self._unsized())

    def _unsized(self) -> Any:
        """For a value with no axes, an object that raises the eager run's error when it is used as a sequence."""
        return dummy(self) if self._is_a_number else np.zeros(())

    def __getitem__(self, index: object) -> Any:
        if self._is_a_number and (self.kind is Kind.PYTHON or type(index) is int):
            return dummy(self)[index]  # This raises.
        return dispatch.read_array(self, index)

    def __setitem__(self, index: object, new: object) -> None:
        dispatch.write_array(self, index, new)

    def __copy__(self, memo: object = None) -> Any:
        return self if self.kind is Kind.PYTHON else self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        held = self.held
        if isinstance(held, (HostComputed, ShapedArray)) or is_abstract(held):
            return context.placeholder(f"traced {describe_type(held)}")
        return repr(self._concrete(Use.STRING))

    def __jax_array__(self) -> Any:
        return jax.numpy.asarray(dispatch.for_jax(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._concrete(Use.NUMPY_ARRAY), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy's own dispatch, from code that is not converted or from an operator of a NumPy scalar."""
        if method != "__call__":
            return dispatch.call_numeric(getattr(ufunc, method), *args, **kwargs)
        if ufunc not in _OPERATORS or kwargs:
            return dispatch.call_numeric(ufunc, *args, **kwargs)
        operands = (x[()] if type(x) is np.ndarray and not x.shape else x for x in args)
        return dispatch.operate(_OPERATORS[ufunc], *operands)

    def __array_function__(self, function: object, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.call_numeric(function, *args, **kwargs)


Numeric = Value | complex | np.number[Any] | np.bool_
"""A box, or a number that needs none. To a type checker, `complex` covers `int` and `float` too."""


class View:
    """Says that an array is the view `take(of)`. `take` only picks and moves elements, as a slice does."""

    def __init__(self, of: Value, take: Callable[[Any], Any], index: tuple[Any, ...] | None = None) -> None:
        self.of, self.take, self.index = of, take, index
        self.seen, self.scope = of.base.held, here.scope
        self.is_writeable: bool = of.window is None or of.window.is_writeable
        self.is_strided: bool = of.window is None or of.window.is_strided
        """False if it gathers its elements, which no view of NumPy's can."""

    def read(self, view: Value) -> Any:
        base = self.of.base
        if base.identity is not None:
            base.identity.check()
        if base.held is self.seen and (type(base.held) is not np.ndarray or type(view.held) is np.ndarray):
            return view.held
        data = self.take(self.of).data
        # What is computed in an inner trace cannot be kept for this one.
        if here.scope is self.scope and self.scope.is_current_trace() and type(data) is not np.ndarray:
            view.held, self.seen = data, base.held
        return data


_FIXES = {
    Use.CONDITION: "The code that tests it is not converted. If it is a function of yours, decorate it with "
    "`@autolax.convert`. If it is a generator, give it to `for` or `list` and not to `*`, and use no `send` and no "
    "`yield` inside `try` or `with`. If it is a library function, such as `heapq.merge`, write the loop out.",
    Use.KEY: "Keep a fixed-size array and index it with the value, as in `seen[k] = True`.",
    Use.INT: "Sizes must be static: allocate the largest size and mask, or pass a Python int.",
}


def either_refusal(use: str) -> ConversionError:
    return ConversionError(
        f"this is a Python bool on one path and a boolean array on another, and {use} treats them differently",
        "Make it the same on every path, with `bool(...)` or `jnp.asarray(...)`.",
    )


def is_abstract(data: object) -> bool:
    # Under an eager `grad`, tracers have concrete values.
    return isinstance(data, Tracer) and data.to_concrete_value() is None


def is_number(x: object) -> bool:
    return type(x) in NUMBERS or isinstance(x, (np.number, np.bool_))


def is_dynamic(x: object) -> bool:
    """Whether `x`, or a part of it, is not known while tracing."""
    if isinstance(x, tuple):
        return any(map(is_dynamic, x))
    if type(x) is Value:
        return isinstance(x.data, HostComputed) or is_abstract(x.data)
    return isinstance(x, StandIn)


def is_numeric(x: object) -> bool:
    """Whether `x` is a number or a boxed array."""
    return type(x) is Value or is_number(x)


def is_scalar(x: object) -> bool:
    return is_number(x) or (type(x) is Value and not x.shape)


def has_axes(x: object) -> TypeGuard[Value]:
    """Whether `x` is a boxed array that is not a scalar, and so can be stored into."""
    return type(x) is Value and bool(x.shape)


def is_on_device(x: object) -> TypeGuard[Value]:
    """Whether `x` is the box of a JAX array or tracer."""
    return type(x) is Value and not x.is_host


def is_on_host(x: object) -> TypeGuard[Value]:
    """Whether `x` is a box whose contents depend on no traced value."""
    return type(x) is Value and x.is_host


def number_type(x: object) -> type | None:
    """`bool`, `int`, `float` or `complex`: what a number is, or what a boxed array holds. None for anything else."""
    return dtypes.python_type(type_of(held_in(x)).dtype) if is_numeric(x) else None


def is_mixed(x: object) -> bool:
    return type(x) is Value and x.eager.is_mixed


def is_extended_int(x: object) -> bool:
    """Whether the eager run holds an int in `x` wherever it is finite. For a column, in each of its rows."""
    if isinstance(x, float):
        return not math.isfinite(x)
    if type(x) is Value:
        return x.eager.is_extended_int or dtypes.is_signed(type_of(x.held).dtype)
    return type(x) is int or isinstance(x, np.signedinteger)


def dtype_of(x: object) -> Any:
    return type_of(data_of(x)).dtype


def boxes_among(items: Iterable[object]) -> list[Value]:
    return [x for x in items if type(x) is Value]


def held_in(x: object) -> Any:
    """As `data_of`, but it does not count as a read, and a view may be out of date."""
    return x.held if type(x) is Value else x


def dummy(x: object) -> Any:
    """For a box, a host value of its type and shape, on which to try what NumPy does."""
    if type(x) is not Value:
        return x
    if not isinstance(data := x.data, jax.Array):
        return data.example if isinstance(data, HostComputed) else data
    ones = np.broadcast_to(np.ones((), data.dtype), data.shape)
    return ones.item() if x.kind is Kind.PYTHON and not x.shape else ones[()]


def is_array(x: object) -> bool:
    if type(x) is np.ndarray:
        return x.dtype.kind not in "OSUMmT" and not x.dtype.names
    return isinstance(x, jax.Array)


def kind_of(x: object) -> Kind:
    if type(x) is Value:
        return x.kind
    if isinstance(x, (np.ndarray, np.generic)):
        return Kind.NUMPY
    return Kind.JAX if isinstance(x, jax.Array) else Kind.PYTHON


def origins_of(*values: object) -> frozenset[str]:
    return NO_ORIGIN.union(*[x.origins for x in values if type(x) is Value])


def is_made_by_jax(x: object) -> bool:
    return type(x) is Value and x.kind is Kind.JAX and x.eager.made_by_jax and not x.base.stored


def derived(result: object, *sources: object) -> Any:
    """`result`, which inherits `made_by_jax` from the `sources` that an operator, index or method made it of."""
    if type(result) is Value and result.kind is Kind.JAX:
        result.eager.made_by_jax = any(map(is_made_by_jax, sources))
    return result


def data_of(x: object) -> Any:
    return x.data if type(x) is Value else x


def fresh(x: object, kind: Kind | None = None, origins: frozenset[str] = NO_ORIGIN) -> Any:
    """`x` in a new box if it is an array."""
    scope = here.scope
    if not is_array(x) or scope is OUTSIDE or not (scope.root.staging or isinstance(x, jax.Array)):
        return x
    return Value(x, kind if kind and isinstance(x, jax.Array) else kind_of(x), origins)


class Boxes(ScopeState, dict[int, tuple[object, Value]]):
    """By id, the bare arrays that were first met in this scope, each with its box."""


def existing_box(x: object) -> Value | None:
    for scope in here.scope.lineage():
        if (found := Boxes.of(scope).get(id(x))) is not None:
            return found[1]
    return None


class Moved(CallState, dict[int, tuple[object, context.Scope, StandIn]]):
    """By id, each object that has been moved to a pool, the scope that did so, and what stands for it there.

    Outside that scope it may not have been moved, and cannot be read.
    """

    def follow(self, obj: object) -> object:
        _, scope, stand_in = self.get(id(obj), (None, None, obj))
        return stand_in if scope is not None and scope in here.scope.lineage() else obj


def boxed(x: object) -> Any:
    """`x`, or the one box of a bare array that was found in a container, an object or a global.

    For an object that has been moved to a pool, it is the stand-in.
    """
    if type(x) in _NEVER_ARRAYS or not is_array(x):
        return x if type(x) in SIMPLE or not here.scope.root.has_markers else Moved.current().follow(x)
    if (box := existing_box(x)) is not None:
        return box
    if (new := fresh(x)) is not x:
        is_constant = isinstance(x, jax.Array) and not isinstance(x, Tracer)
        new.eager.made_by_jax = here.scope.root.staging and is_constant
        Boxes.current()[id(x)] = x, new
    return new


SIMPLE = frozenset({Value, *NUMBERS})
_NEVER_ARRAYS = SIMPLE | {str, type(None), list, tuple, dict}


def on_device(x: object) -> Any:
    """What to hand JAX for `x`."""
    if type(x) is not Value:
        return transferable(x)
    data = x.data
    return dispatch.shield(data) if isinstance(data, Tracer) else transferable(data)


def as_jax(x: object) -> jax.Array:
    return jax.numpy.asarray(on_device(x))


def transferable(data: object, dtype: Any = None) -> Any:
    """`dtype` is the one that it is about to be cast to, if that is known."""
    if isinstance(data, HostComputed):
        return data.on_device(dtype)
    # JAX may keep a view of the memory, which the user's next store would change.
    return np.array(data) if isinstance(data, np.ndarray) and data.flags.writeable else data


def type_of(data: object) -> ShapedArray:
    if isinstance(data, Tracer):
        return data.aval  # type: ignore[return-value]
    if isinstance(data, HostComputed):
        if type(data.example) is int:
            return jax.typeof(0).update(dtype=dtypes.int_dtype(data.bounds))  # type: ignore[no-any-return]
        data = data.example
    if isinstance(data, (np.ndarray, np.generic)):
        return ShapedArray(data.shape, data.dtype)
    return jax.typeof(0 if type(data) is int else data)  # type: ignore[no-any-return]


def describe_type(data: object) -> str:
    of = data if isinstance(data, ShapedArray) else type_of(data)
    return f"{of.dtype}[{','.join(map(str, of.shape))}]"
