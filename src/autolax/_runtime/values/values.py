"""Arrays and traced numbers, as converted code holds them.

Every array is boxed in a `Value`, so that a store through one name reaches all the others, and so that
it is known whether the eager run would hold a Python number, a NumPy array or a JAX array.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray, Tracer

from autolax import _runtime as rt
from autolax._errors import ConversionError
from autolax._runtime.core.context import OUTSIDE, Unroll, because, here, tick
from autolax._runtime.core.stand_in import StandIn

NUMBERS = (bool, int, float, complex)
NO_ORIGIN: frozenset[str] = frozenset()


class Kind(enum.Enum):
    """What the eager run holds."""

    PYTHON = enum.auto()
    NUMPY = enum.auto()
    JAX = enum.auto()
    EITHER = enum.auto()
    """A Python bool on some paths and a boolean array on others."""

    # A cache key holds one for each array, and `Enum` hashes in Python.
    __hash__ = object.__hash__


class Value(StandIn):
    """`data` is a JAX array or tracer, a NumPy array, or an `Exact` that the host will compute."""

    __slots__ = (
        "__weakref__", "born", "cusp", "eager_dtype", "eager_order", "held", "identity", "implies", "is_merged",
        "kind", "linear", "made_by_jax", "may_be_bool", "negates", "origins", "sharers", "stored", "window",
    )  # fmt: skip

    def __init__(self, data: Any, kind: Kind, origins: frozenset[str] = NO_ORIGIN) -> None:
        self.held, self.kind, self.origins = data, kind, origins
        self.born, self.stored, self.is_merged = tick(), False, False
        self.made_by_jax = False
        """Whether it would be a JAX array even if the arguments were NumPy's."""
        self.may_be_bool = False
        """Whether it is a number that is a Python bool on some path."""
        self.eager_dtype = data.dtype if type(data) is np.ndarray else None
        """The dtype that NumPy would have, if that is known."""
        self.eager_order: str | None = "C"
        """How NumPy would have it in memory: "C", "F", or None if there are gaps."""
        self.sharers: tuple[Callable[[], Any], ...] = ()
        """References to what uses its memory on the host, and is not a view of ours."""
        self.window: rt.views.View | None = None
        self.identity: rt.aliases.Identity | None = None
        self.linear: rt.arithmetic.Linear | None = None
        self.cusp: rt.cusps.Cusp | None = None
        self.negates: Value | None = None
        self.implies: dict[bool, tuple[Any, ...]] | None = None
        """For each truth value of this flag, the flags that must then be true."""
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

    def assign(self, data: Any) -> None:
        """Replace the contents, for every name of this array."""
        rt.host_arrays.check_can_leave_the_host(self)
        self.will_change(in_place=False)
        self.held = data

    def will_change(self, *, in_place: bool) -> None:
        for journal in here.scope.root.journals:
            journal.save(self, in_place)
        self.stored, self.linear, self.cusp = True, None, None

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

    def _refusal(self, use: str) -> BaseException:
        if isinstance(self.data, rt.exact.Exact):
            return Unroll(f"its index is needed as {use}", self.data.axis)
        fix = _FIXES.get(use, "Keep it an array and use `jax.numpy` on it, or pass it in as a Python value.")
        return ConversionError(
            f"a traced value is used as {use}", f"It is traced because {because(self.origins)}. {fix}"
        )

    def _concrete(self, use: str) -> Any:
        data = self.data
        if isinstance(data, rt.exact.Exact) or is_abstract(data):
            raise self._refusal(use)
        return data.item() if self.kind is Kind.PYTHON and not isinstance(data, Tracer) else data

    def _operate(self, op: Callable[..., Any], *operands: Any) -> Any:
        return rt.arithmetic.operate(op, *operands)

    def __getattr__(self, name: str) -> Any:
        return rt.array_methods.attribute(self, name)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self.shape:
            raise TypeError("iteration over a 0-d array")
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return rt.indexing.read(self, index)

    def __setitem__(self, index: Any, new: Any) -> None:
        rt.stores.write(self, index, new)

    def __copy__(self, memo: object = None) -> Any:
        return self if self.kind is Kind.PYTHON else self.copy()

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        held = self.held
        if isinstance(held, (rt.exact.Exact, ShapedArray)) or is_abstract(held):
            return f"<traced {describe_type(held)}>"
        return repr(self._concrete("a string"))

    def __jax_array__(self) -> Any:
        return jax.numpy.asarray(on_device(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._concrete("a NumPy array"), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return rt.twins.ufunc(ufunc, method, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return rt.twins.call(function, *args, **kwargs)


_FIXES = {
    "a condition": "The code that tests it is not converted. If it is a function of yours, decorate it with "
    "`@autolax.convert`; a generator cannot yield under a traced condition; and for a built-in that "
    "compares, such as `heapq.heappush`, write the loop out.",
    "a key of a dict or set": "Keep a fixed-size array and index it with the value, as in `seen[k] = True`.",
    "a Python int": "Sizes must be static: allocate the largest size and mask, or pass a Python int.",
}


def is_abstract(data: Any) -> bool:
    # Under an eager `grad`, tracers have concrete values.
    return isinstance(data, Tracer) and data.to_concrete_value() is None


def is_number(x: object) -> bool:
    return type(x) in NUMBERS or isinstance(x, (np.number, np.bool_))


def is_late(x: Any) -> bool:
    """Whether `x`, or a part of it, is not known while tracing."""
    if isinstance(x, tuple):
        return any(map(is_late, x))
    if type(x) is Value:
        return isinstance(x.data, rt.exact.Exact) or is_abstract(x.data)
    return isinstance(x, StandIn)


def is_scalar(x: Any) -> bool:
    return is_number(x) or (type(x) is Value and not x.shape)


def is_array(x: object) -> bool:
    return isinstance(x, jax.Array) or (
        type(x) is np.ndarray and x.dtype.kind not in "OSUMmT" and not x.dtype.names
    )


def kind_of(x: Any) -> Kind:
    if type(x) is Value:
        return x.kind
    if isinstance(x, (np.ndarray, np.generic)):
        return Kind.NUMPY
    return Kind.JAX if isinstance(x, jax.Array) else Kind.PYTHON


def origins_of(*values: Any) -> frozenset[str]:
    return NO_ORIGIN.union(*(v.origins for v in values if type(v) is Value))


def is_made_by_jax(x: Any) -> bool:
    return type(x) is Value and x.kind is Kind.JAX and x.made_by_jax and not x.base.stored


def derived(result: Any, *sources: Any) -> Any:
    """`result`, which an operator, an index or a method has made of `sources`."""
    if type(result) is Value and result.kind is Kind.JAX:
        result.made_by_jax = any(map(is_made_by_jax, sources))
    return result


def data_of(x: Any) -> Any:
    return x.data if type(x) is Value else x


def fresh(x: Any, kind: Kind | None = None, origins: frozenset[str] = NO_ORIGIN) -> Any:
    """`x` in a new box if it is an array."""
    scope = here.scope
    if not is_array(x) or scope is OUTSIDE or not (scope.root.staging or isinstance(x, jax.Array)):
        return x
    return Value(x, kind if kind and isinstance(x, jax.Array) else kind_of(x), origins)


def existing_box(x: object) -> Value | None:
    for scope in here.scope.lineage():
        if id(x) in scope.boxes:
            return scope.boxes[id(x)][1]
    return None


def boxed(x: Any) -> Any:
    """`x`, or the one box of a bare array that was found in a container, an object or a global."""
    if type(x) in _NEVER_ARRAYS or not is_array(x):
        return x
    box = existing_box(x)
    if box is None:
        box = fresh(x)
        if box is not x:
            box.made_by_jax = (
                here.scope.root.staging and isinstance(x, jax.Array) and not isinstance(x, Tracer)
            )
            here.scope.boxes[id(x)] = x, box
    return box


_NEVER_ARRAYS = frozenset({Value, *NUMBERS, str, type(None), list, tuple, dict})


def on_device(x: Any) -> Any:
    """What to hand JAX for `x`."""
    if type(x) is not Value:
        return transferable(x)
    data = x.data
    return rt.failures.shielded(data) if isinstance(data, Tracer) else transferable(data)


def transferable(data: Any) -> Any:
    if isinstance(data, rt.exact.Exact):
        return data.on_device()
    if not isinstance(data, (np.ndarray, np.integer)):
        return data
    narrow = jax.dtypes.canonicalize_dtype(data.dtype)
    if data.dtype.kind in "iu" and narrow != data.dtype and not np.array_equal(data.astype(narrow), data):
        raise ConversionError(
            f"a NumPy {data.dtype} value that does not fit in {narrow} meets a traced value",
            "Use smaller numbers, or turn on `jax_enable_x64`.",
        )
    # JAX may keep a view of the memory, which the user's next store would change.
    return np.array(data) if isinstance(data, np.ndarray) and data.flags.writeable else data


def type_of(data: Any) -> ShapedArray:
    if isinstance(data, rt.exact.Exact):
        data = data.example
    if type(data) is int:
        data = 0
    elif isinstance(data, (np.ndarray, np.generic)):
        return ShapedArray(data.shape, jax.dtypes.canonicalize_dtype(data.dtype))
    return jax.typeof(data)  # type: ignore[no-any-return]


def describe_type(data: Any) -> str:
    of = data if isinstance(data, ShapedArray) else type_of(data)
    return f"{of.dtype}[{','.join(map(str, of.shape))}]"
