"""Run a pure function that has no overload on the host, in a callback.

JAX has to know the types of its results, so it is tried on samples while tracing. A run whose results have other
types is refused then. An array whose length varies is padded to a capacity, and becomes a selection.
"""

from __future__ import annotations

import contextlib
import functools
import io
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError, current_site
from autolax._runtime.core import callables, nodes, retrace, walk, width
from autolax._runtime.core.context import note, outside
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import ATOMS
from autolax._runtime.heap import abstraction, on_host, opaque
from autolax._runtime.heap.abstraction import AbstractValue, Keep, Leaf, Node, Output
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.ops import selections, text
from autolax._runtime.ops.contents import container_of
from autolax._runtime.overloads.padding import Padding
from autolax._runtime.staging import effects, lanes
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import evaluation, values
from autolax._runtime.values.values import Kind, Value

_ERRORS = (
    ValueError,
    np.linalg.LinAlgError,
    RuntimeError,
    IndexError,
    ZeroDivisionError,
    OverflowError,
    TypeError,
)
"""Those that reach converted code as they are. Any other becomes a refusal."""
_TEXT_BYTES = 1024
_VARIES = "the size or the type of its result depends on the data"
_FIX = (
    "Write it with `jax.numpy`, which takes `size=` where a length depends on the data, "
    "or call it before or after the converted function."
)


class _Unsuitable(Exception):
    """The function cannot be run apart from the converted code. The argument says why."""


class _Operands(effects.ForCallback):
    def __init__(self, refusal: ConversionError) -> None:
        super().__init__(lambda _: False)
        self._without_derivative = jax.custom_jvp(lambda x: x)
        self._without_derivative.defjvp(functools.partial(_refuse, refusal))

    def source(self, data: Any) -> Any:
        is_float = isinstance(data, jax.core.Tracer) and jax.numpy.issubdtype(data.dtype, np.inexact)
        return super().source(self._without_derivative(data) if is_float else data)


def _refuse(refusal: ConversionError, *_: object) -> Any:
    raise refusal


def _mapped(function: Callable[[Any], Any], result: Any) -> Any:
    """`result`, with `function` of each array, number and other constant in it."""
    is_constant = type(result) in ATOMS or isinstance(result, (np.dtype, types.ModuleType))
    if is_constant or values.is_number(result) or values.is_array(result):
        return function(result)
    if (handler := handler_of(result)) is None or callable(result):
        raise _Unsuitable(f"it gives a {type(result).__name__}")
    aux, children = handler.open(result)
    new = handler.build(type(result), aux, [_mapped(function, child) for child in children])
    if isinstance(result, tuple) and hasattr(result, "__dict__"):  # As the results of `scipy.stats` are.
        vars(new).update(_mapped(function, vars(result)))
    return new


def _leaves(result: object) -> tuple[list[Any], list[Any]]:
    """The arrays and numbers in `result`, and what has to be the same on every run."""
    found: list[Any] = []
    _mapped(found.append, result)
    found = [_bytes_of(x) if type(x) is str else x for x in found]  # As a solver's message, which varies.
    is_data = [values.is_number(x) or values.is_array(x) for x in found]
    arrays = [np.asarray(x) for x, is_one in zip(found, is_data, strict=True) if is_one]
    return arrays, [x.ndim for x in arrays] + [x for x, y in zip(found, is_data, strict=True) if not y]


def _like(result: object, blanks: list[Any], signature: list[Any]) -> list[Any]:
    """The arrays in `result`, of the dtypes of `blanks`. An integer may become a float, as where paths meet."""
    found, other = _leaves(result)
    pairs = list(zip(found, blanks, strict=False))
    unlike = ((x, y) for x, y in pairs if x.dtype != y.dtype)
    if other != signature or any((x.dtype, y.dtype, x.shape) != (int, float, y.shape) for x, y in unlike):
        raise _Unsuitable(_VARIES)
    return [x.astype(y.dtype, copy=False) for x, y in pairs]


def _encoded(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A callback would narrow 64-bit numbers."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint32) if array.itemsize >= 8 else array


def _run(function: Callable[..., Any], arguments: AbstractValue, operands: Sequence[Any]) -> Any:
    reconstruct = on_host.OnHost.of(operands)
    with outside():
        args, kwargs = reconstruct(arguments)
        given = [(x, x.tobytes()) for x in reconstruct.made if type(x) is np.ndarray]
        heap = HeapSnapshot(args, kwargs)
        result = function(*args, **kwargs)
        if heap.changed() or any(x.tobytes() != data for x, data in given):
            raise _Unsuitable("it changes what it is given")
    # A statistical test keeps its data in private attributes.
    shown = list(result) if isinstance(result, tuple) else result
    if any(np.may_share_memory(x, y) for x in _leaves(shown)[0] for y, _ in given):
        raise _Unsuitable("it gives a view of an array")
    return result


def _sample(kind: int, position: int, of: Any) -> np.ndarray[Any, Any]:
    """Plausible contents for an operand. The kinds differ in what is equal, so that a shape that varies shows."""
    shape, count = of.shape, int(np.prod(of.shape))
    is_square = len(shape) > 1 and shape[-1] == shape[-2]
    if of.dtype.kind in "biu":
        return np.array(np.arange(count).reshape(shape) * (kind == 0) + [position + 1, 1, 0][kind], of.dtype)
    data = np.random.default_rng(position).uniform(0.1, 0.9, shape)
    if is_square:
        data = [data + data.swapaxes(-1, -2) + 2 * shape[-1] * np.eye(shape[-1]), np.eye(shape[-1]), data][
            kind
        ]
    elif kind == 0:  # Probabilities in rising order, and numbers that rise from one operand to the next.
        data = np.sort(data / data.sum(-1, keepdims=True)) if shape else 1 - 0.5 ** (position + 1)
    return np.broadcast_to(data if is_square or kind == 0 else [1, 4 * data - 2][kind - 1], shape).astype(
        of.dtype
    )


def _sampled(arguments: AbstractValue, count: int) -> Iterator[list[Any]]:
    leaves = [each for each in abstraction.walk(arguments) if type(each) is Leaf]
    for kind in range(3):
        operands: list[Any] = [None] * count
        for leaf in leaves:
            if type(leaf.source) is on_host.Bits:
                index, sample = leaf.source.words.index, _sample(kind, leaf.source.words.index, leaf.type)
                operands[index] = _encoded(sample.astype(leaf.source.dtype)).reshape(
                    *sample.shape, leaf.source.dtype.itemsize // 4
                )
            elif type(leaf.source) is Output:
                operands[leaf.source.index] = _sample(kind, leaf.source.index, leaf.type)
        yield operands


def _globals_of(arguments: AbstractValue) -> list[nodes.Global]:
    """The globals that the functions among the arguments name."""
    parts = abstraction.walk(arguments)
    found = [(x.aux[0].obj, x.aux[1].obj) for x in parts if type(x) is Node and x.cls is types.FunctionType]
    kept = (x.obj for x in parts if type(x) is Keep and type(x.obj) is types.FunctionType)
    found += [(fn.__code__, fn.__globals__) for fn in kept if callables.is_users(fn)]
    named = (
        (names, n) for code, names in found for each in callables.nested_codes(code) for n in each.co_names
    )
    return [nodes.Global(*each) for each in named]


def _model(run: Callable[[Any], Any], arguments: AbstractValue, count: int) -> tuple[Any, list[list[Any]]]:
    """A result of the types that every run should give, and the arrays in that of each sample."""
    results, printed = [], io.StringIO()
    # A sample that stands for a JAX array has to be a concrete one.
    with outside(), width.users(), jax.ensure_compile_time_eval():
        heap = HeapSnapshot(*_globals_of(arguments))
        for operands in _sampled(arguments, count):
            with contextlib.redirect_stdout(printed), warnings.catch_warnings(action="ignore"):
                with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError, *_ERRORS):
                    results.append(run(operands))
        has_effects = heap.changed() or printed.getvalue()
        heap.roll_back()
    if has_effects:
        raise _Unsuitable("it has effects")
    # A root finder fails on samples that do not bracket a root.
    model = max(results, key=lambda result: sum(x.dtype == float for x in _leaves(result)[0]), default=0.0)
    return model, [_like(result, *_leaves(model)) for result in results or [model]]


def call(
    function: Callable[..., Any],
    name: str,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    on_samples: Callable[..., Any] | None = None,
) -> Any:
    """`function(*args, **kwargs)`, where some of the arguments are traced. `name` is for messages.

    `on_samples` is tried in place of a function that samples would upset.
    """
    if on_samples is None:
        retrace.needs_static_numbers()
        opaque.check_can_be_repeated(getattr(function, "__self__", None), *args, *kwargs.values())
    args = list(map(container_of, args))
    site, start = current_site(), f"`{name}` has no JAX overload, and"
    operands = _Operands(ConversionError(f"{start} a derivative is asked of it", _FIX))
    arguments, arrays = effects.shipped((args, kwargs), operands)
    run, given = (
        functools.partial(_run, function, arguments),
        walk.leaves((*args, *kwargs.values()), (tuple, list)),
    )
    try:
        model, samples = _model(
            functools.partial(_run, on_samples or function, arguments), arguments, len(arrays)
        )
        padding = Padding((name, site), samples, max((np.size(x) for x in arrays), default=0))
        has_integer = any(x._sizes() for x in values.boxes_among(given))
        if padding.varying and (
            on_samples or (has_integer and not any(map(selections.traced_extents, given)))
        ):
            raise _Unsuitable(_VARIES)  # An integer is likely to be the size, and is better made static.
    except _Unsuitable as why:
        retrace.used_as_a_size(values.origins_of(*filter(values.is_scalar, given)))
        raise ConversionError(f"{start} cannot run on the host: {why}", _FIX) from None
    blanks, signature = _leaves(model)
    if not blanks:
        raise ConversionError(f"{start} gives no result", _FIX)

    def callback(active: Any, *operands: Any) -> list[Any]:
        found, code, message = blanks, 0, ""
        try:
            result = _like(run(operands), blanks, signature) if active else blanks
            if not padding.can_take(result):
                raise _Unsuitable(_VARIES)
            found = result
        except Exception as error:
            code = _ERRORS.index(type(error)) + 1 if type(error) in _ERRORS else -1
            message = str(error) if code > 0 or type(error) is _Unsuitable else f"it raises {error!r}"
            if len(message.encode()) > _TEXT_BYTES:
                code, message = -1, f"it raises {type(error).__name__} with too long a message"
        return [np.int32(code), _bytes_of(message), *map(_encoded, padding.padded(found))]

    note("host effect", f"`{name}` has no JAX overload, so it runs on the host")
    active = values.on_device(lanes.active_lanes())
    status, message, lengths, *found = jax.pure_callback(
        callback, callback(False), active, *arrays, vmap_method="sequential"
    )
    origins = values.origins_of(*given)
    code: Any = Value(status, Kind.NUMPY, origins)
    message = text.deferred(_decoded, Value(message, Kind.NUMPY))
    raise_if(code < 0, ConversionError(f"{start} cannot run on the host: " + message, _FIX, site))
    for number, kind in enumerate(_ERRORS, 1):
        raise_if(code == number, kind(message))
    data = zip(found, padding.padded(blanks)[1:], padding.extents(lengths, origins), strict=True)

    def traced(like: Any) -> Any:
        if not (type(like) is str or values.is_number(like) or values.is_array(like)):
            return like
        array, blank, extents = next(data)
        if type(like) is str:
            return text.deferred(_decoded, Value(array, Kind.NUMPY, origins))
        array = effects.from_words(array, blank) if blank.itemsize >= 8 else array
        box = evaluation.as_kind(array, values.kind_of(like), origins)
        box.stored = type(like) is np.ndarray and not like.shape  # An array with no axes is no scalar.
        return selections.selection(box, extents)

    return _mapped(traced, model)


def _bytes_of(message: str) -> np.ndarray[Any, Any]:
    return np.frombuffer(message.encode().ljust(_TEXT_BYTES, b"\0"), np.uint8)


def _decoded(message: np.ndarray[Any, Any]) -> str:
    return message.tobytes().rstrip(b"\0").decode(errors="replace")
