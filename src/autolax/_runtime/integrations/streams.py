"""The generators of `random` and `numpy.random`, as mutable objects whose state is a few arrays.

So a draw follows branches and loops as a store does, and the boundary hands the last state back to the real
generator. The common draws run on the device (`draws`), and the others call NumPy on the host.
"""

from __future__ import annotations

import functools
import inspect
import operator
import random
import threading
import types
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.experimental import io_callback

from autolax._analysis.intervals import Interval
from autolax._errors import ConversionError
from autolax._libraries import Owner, package_of
from autolax._runtime.calls import host_calls
from autolax._runtime.core import dispatch, width
from autolax._runtime.core.callables import ArrayMethod
from autolax._runtime.core.context import here, is_tracing, tick
from autolax._runtime.core.nodes import Children, NodeHandler
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import StandIn, Use
from autolax._runtime.heap import lifetimes, opaque, outer_state
from autolax._runtime.heap.guards import Reads
from autolax._runtime.heap.hooks import Integration
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.snapshots import EnclosingBlock, Recording
from autolax._runtime.integrations import draws
from autolax._runtime.integrations.draws import Pcg64, PythonTwister, State, Twister
from autolax._runtime.ops import access, conversions, iterables
from autolax._runtime.overloads import host_functions
from autolax._runtime.staging import branches, effects, static_sizes
from autolax._runtime.staging.conditions import raise_if, truth
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import bounds, dtypes, evaluation, values
from autolax._runtime.values.values import NO_ORIGIN, Kind, Value

_TRACING = "tracing the state of a seeded generator"
_MOST_ON_THE_DEVICE = 4096
"""NumPy fills a larger array faster, callback and all."""
_MAKERS: dict[Any, Any] = {
    np.random.default_rng: Pcg64,
    np.random.RandomState: Twister,
    random.Random: PythonTwister,
}


class Stream(StandIn):
    """Stands for a generator."""

    _description = "a random generator"

    def __init__(self, algorithm: Any, state: Children = (), born: int = -1) -> None:
        self._algorithm, self._state, self._born = algorithm, tuple(state), born

    def _refusal(self, use: Use) -> BaseException:
        fix = "Draw from it with its own methods, and make it outside the function if it has to last."
        return ConversionError(f"a random generator is {use.clause}", fix)

    def _example(self) -> object:
        return self._algorithm.make()

    def _truth(self) -> bool:
        return True

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        return self if lifetimes.outlives_the_call(self) else NotImplemented

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(type(self._example()), name):
            raise AttributeError(name)
        if name in ("spawn", "bit_generator") or "state" in name:
            raise ConversionError(f"`.{name}` of a random generator is used", "Use it outside the function.")
        return ArrayMethod(functools.partial(_draw, name), self)


class _Handler(NodeHandler):
    """Opens and fills real generators too. Under an outer trace that has to wait until the compiled code runs."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        if type(obj) is Stream:
            return obj._algorithm, obj._state
        state = (algorithm := draws.algorithm_of(obj)).get(obj)
        return algorithm, io_callback(
            lambda: algorithm.get(obj), state, ordered=True
        ) if is_tracing() else state

    def blank(self, cls: Any, aux: Any) -> Any:
        return Stream(aux, born=tick() if here.scope.root.staging else -1)

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        if type(obj) is Stream:
            obj._state = tuple(children)
        elif not is_tracing():
            aux.put(obj, children)
        else:
            try:
                io_callback(functools.partial(aux.put, obj), None, tuple(children), ordered=True)
            except ValueError:
                problem = "the number of draws from a random generator differs between the lanes of a `vmap`"
                raise ConversionError(problem, "Use `jax.random`, with a key for each lane.") from None


HANDLER = _Handler()


def handler_of_class(cls: type) -> NodeHandler | None:
    return HANDLER if cls is Stream else None


def handler_for(obj: object) -> NodeHandler | None:
    """The handler by which the boundary copies a real generator."""
    return HANDLER if draws.algorithm_of(obj) else None


def _stream_for(generator: object) -> Stream | None:
    """What the trace has in place of a generator. One from outside becomes a hidden argument."""
    if type(generator) is Stream:
        return generator
    if not draws.algorithm_of(generator) or not opaque.is_from_outside(generator):
        return None
    reads = Reads.current()
    if type(stream := reads.objects.get(id(generator))) is Stream:
        reads.in_use.update(key for key, copy in reads.copies.items() if copy.cell_contents is stream)
        return stream
    if not any(getattr(cell, "cell_contents", None) is generator for cell in reads.hidden.constant.values()):
        reads.hide([(types.CellType(generator), "a random generator")], is_written=True)
    return None


class Generators(Integration):
    def callee(self, fn: Any, owner: Owner) -> Callable[..., Any] | None:
        if owner not in (Owner.NUMERIC, Owner.PLUMBING) or not here.scope.root.staging:
            return None
        if any(fn is maker for maker in _MAKERS):
            return functools.partial(_new, fn) if RetraceHints.current().tries(_TRACING) else None
        name, generator = getattr(fn, "__name__", None), getattr(fn, "__self__", None)
        if name == "rvs" and package_of(getattr(fn, "__module__", None)) == "scipy":
            return functools.partial(_from_scipy, fn)
        stream = _stream_for(opaque.NUMPYS_GENERATOR if fn is np.random.seed else generator)
        return None if stream is None else getattr(stream, str(name))


def _new(make: Any, /, *args: Any, **kwargs: Any) -> Any:
    algorithm, seed = _MAKERS[make], [*args, *kwargs.values()]
    if make is np.random.default_rng and seed and (stream := _stream_for(seed[0])) is not None:
        return stream
    opaque.check_not_hidden(*seed)
    if all(part is None for part in seed):
        state: Any = _unseeded(algorithm, make)
    elif outer_state.is_traced(seed):

        def seeded(*seed: Any) -> Any:
            return algorithm.get(make(*seed))

        state = host_functions.call(seeded, make.__name__, seed, {}, on_samples=seeded)
    elif draws.algorithm_of(real := host_calls.with_real_arrays(make, *args, **kwargs)) is algorithm:
        state = algorithm.get(real)
    else:
        return real
    return Stream(algorithm, list(map(values.boxed, state)), tick())


def _unseeded(algorithm: Any, make: Callable[[], object]) -> list[Value]:
    parts = algorithm.get(algorithm.make())
    sizes = [np.size(part) for part in parts]
    words = effects.read(lambda: np.hstack(algorithm.get(make())), np.zeros(sum(sizes), np.uint32))
    pieces = zip(jax.numpy.split(words, np.cumsum(sizes[:-1])), parts, strict=True)
    return [Value(piece.reshape(np.shape(part)), Kind.NUMPY) for piece, part in pieces]


def _from_scipy(rvs: Any, /, *args: Any, random_state: Any = None, **kwargs: Any) -> Any:
    own = getattr(getattr(rvs, "__self__", None), "random_state", None)
    if (stream := _stream_for(own if random_state is None else random_state)) is None:
        opaque.check_draws(rvs, {"random_state": random_state})
        return dispatch.call_numeric(rvs, *args, random_state=random_state, **kwargs)
    return _on_the_host(stream, "rvs", lambda real, *a, **k: rvs(*a, random_state=real, **k), args, kwargs)


def _watch(stream: Stream) -> None:
    """A block may get at a stream through a global or a method that its heap snapshot has not seen."""
    for heap in Recording.current().heaps:
        if stream._born < heap.start and heap is not Inputs.of(here.scope.outermost).outer_state:
            heap.watch([stream], "a random generator")


def _is_static(stream: Stream, arguments: object) -> bool:
    heap = EnclosingBlock.current().heap
    return not (heap and heap.is_old(stream)) and not outer_state.is_traced((stream._state, arguments))


def _on_the_host(stream: Stream, name: str, draw: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    _watch(stream)
    algorithm, spare, lock = stream._algorithm, stream._algorithm.make(), threading.Lock()

    def on_a_sample(_: State, /, *args: Any, **kwargs: Any) -> Any:
        return draw(spare, *args, **kwargs), algorithm.get(spare)

    def run(state: State, /, *args: Any, **kwargs: Any) -> Any:
        with lock:
            algorithm.put(spare, state)
            return on_a_sample(state, *args, **kwargs)

    if _is_static(stream, (args, kwargs)):
        result, state = host_calls.with_real_arrays(run, stream._state, *args, **kwargs)
    else:
        given = tuple(Value(values.as_jax(part), Kind.NUMPY) for part in stream._state)
        result, state = host_functions.call(run, name, (given, *args), kwargs, on_a_sample)
    stream._state = tuple(map(values.boxed, state))
    return result


@width.widened
@operation(operands=None)
def _draw(name: str, stream: Stream, /, *args: Any, **kwargs: Any) -> Any:
    _watch(stream)
    algorithm = stream._algorithm
    if name == "seed" and all(part is None for part in (*args, *kwargs.values())):
        stream._state = _new(next(make for make in _MAKERS if _MAKERS[make] is algorithm))._state
        return None
    # Python's methods draw again and again, so one that is refused half way cannot start afresh.
    draw = _with_a_form if algorithm is PythonTwister else static_sizes.if_refused(_with_a_form)
    return draw(name, stream, *args, **kwargs)


def _with_a_form(name: str, stream: Stream, /, *args: Any, **kwargs: Any) -> Any:
    algorithm = stream._algorithm
    form, is_static = _FORMS[algorithm].get(name), _is_static(stream, (args, kwargs))
    if form is not None and not is_static and _takes(form, args, kwargs):
        if (result := form(stream, *args, **kwargs)) is not NotImplemented:
            return result
    if algorithm is PythonTwister and not (is_static or form or name in ("seed", "getrandbits")):
        # The rest of `random` is written in Python, in terms of the forms.
        return dispatch.convert(getattr(random.Random, name))(stream, *args, **kwargs)
    return _on_the_host(stream, name, lambda real, *a, **k: getattr(real, name)(*a, **k), args, kwargs)


def _takes(form: Any, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(form).bind(None, *args, **kwargs)
    except TypeError:
        return False
    return True


# The forms that run on the device. Each gives NotImplemented for arguments that it leaves to NumPy.


def _shape(size: Any, *parameters: Any) -> tuple[int, ...] | None:
    if not all(map(values.is_numeric, parameters)):
        return None
    shapes = [getattr(x, "shape", ()) for x in parameters]
    shape = (
        np.broadcast_shapes(*shapes)
        if size is None
        else tuple(map(operator.index, np.atleast_1d(size).tolist()))
    )
    is_usual = (size is None or shape) and np.broadcast_shapes(shape, *shapes) == shape
    return shape if is_usual and np.prod(shape) <= _MOST_ON_THE_DEVICE else None


def _on_the_device(stream: Stream, name: str, shape: tuple[int, ...], *parameters: Any) -> Any:
    state = tuple(map(values.as_jax, stream._state))
    new, numbers = width.enclosed(draws.drawn, stream._algorithm, name, shape, state, *parameters)
    changing = {Pcg64: (0, 2) if name == "below" else (0,)}.get(
        stream._algorithm, range(4 if name == "normal" else 2)
    )
    stream._state = tuple(
        Value(new[n], Kind.NUMPY) if n in changing else x for n, x in enumerate(stream._state)
    )
    return numbers


def _floats(
    stream: Stream, name: str, size: Any, offset: Any = None, scale: Any = None, message: str = ""
) -> Any:
    parameters = [] if offset is None else [values.boxed(offset), values.boxed(scale)]
    if (shape := _shape(size, *parameters)) is None:
        return NotImplemented
    wide = [
        dispatch.call_numeric(np.asarray, x, float) if values.has_axes(x) else conversions.float_(x)
        for x in parameters
    ]
    if message:
        raise_if((wide[1] < 0).any() if values.has_axes(wide[1]) else wide[1] < 0, ValueError(message))
    numbers = evaluation.as_kind(
        _on_the_device(stream, name, shape), Kind.NUMPY if shape else Kind.PYTHON, NO_ORIGIN
    )
    if name == "uniform" and not shape:
        numbers.eager.bounds = Interval(0, 1)
    return wide[0] + wide[1] * numbers if wide else numbers


def _random(stream: Stream, size: Any = None) -> Any:
    return _floats(stream, "uniform", size)


def _standard_normal(stream: Stream, size: Any = None) -> Any:
    return _floats(stream, "normal", size)


def _uniform(stream: Stream, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    if not all(map(values.is_scalar, (low, high))):
        return NotImplemented
    low, high = conversions.float_(low), conversions.float_(high)
    return _floats(
        stream, "uniform", size, low, high - low, "high - low < 0" if stream._algorithm is Pcg64 else ""
    )


def _normal(stream: Stream, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _floats(stream, "normal", size, loc, scale, "scale < 0")


def _below(stream: Stream, count: Any, shape: tuple[int, ...] = ()) -> Any:
    """Python ints from 0 to `count - 1`."""
    raise_if(
        count >= 2**32,
        ConversionError("this draws from a range of 2**32 or more", "Draw two smaller numbers."),
    )

    def draw() -> Any:
        # After an exception the run goes on, and has to end.
        safe = jax.numpy.clip(values.as_jax(count).astype(np.int64), 1, 2**32 - 1).astype(np.uint64)
        known = Interval(0, min((bounds.of(count) or dtypes.INT64).high, 2**32) - 1)
        return evaluation.python_int(
            _on_the_device(stream, "below", shape, safe), known, values.origins_of(count)
        )

    if stream._algorithm is PythonTwister:
        return draw()
    # NumPy draws nothing where there is no choice.
    nothing = functools.partial(dispatch.call_numeric, np.zeros, shape, int) if shape else int
    return branches.either_way(truth(count > 1), draw, nothing, [stream])


def _integers(stream: Stream, low: Any, high: Any = None, size: Any = None, *, endpoint: bool = False) -> Any:
    message = "high <= 0" if high is None else "low >= high"
    low, high = (0, low) if high is None else (low, high)
    are_ints = all(values.is_scalar(x) and values.number_type(x) is int for x in (low, high))
    if not are_ints or (shape := _shape(size)) is None:
        return NotImplemented
    low = conversions.int_(low)
    if type(count := conversions.int_(high) - low + endpoint) is int and not 0 < count < 2**32:
        return NotImplemented
    raise_if(count < 1, ValueError(message))
    numbers = _below(stream, count, shape)
    if shape:
        return dispatch.call_numeric(np.asarray, numbers, np.int64) + low
    if stream._algorithm is Twister:
        return numbers + low
    result = dispatch.call_numeric(np.int64, number := numbers + low)
    if type(result) is Value:
        result.eager.bounds = bounds.of(number)
    return result


def _choice(stream: Stream, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
    items = None if values.is_scalar(a) else dispatch.call_numeric(np.asarray, a)
    if items is not None and items.ndim != 1 and stream._algorithm is Twister:
        return NotImplemented
    count = a if items is None else iterables.len_(items)
    index = _integers(stream, count, None, size) if replace and p is None else NotImplemented
    if index is NotImplemented:
        index = _on_the_host(
            stream, "choice", lambda real, *a: real.choice(*a), (count, size, replace, p), {}
        )
    if items is None:
        return index
    return access.get_item(items if isinstance(items, StandIn) else list(items), index)


def _shuffle(stream: Stream, x: Any) -> Any:
    order = _on_the_host(stream, "shuffle", lambda real, count: real.permutation(count), (len(x),), {})
    items = x[order] if values.has_axes(x) else [access.get_item(x, order[n]) for n in range(len(x))]
    return access.set_item(x, slice(None), items)


def _legacy_exponential(stream: Stream, scale: Any = 1.0) -> Any:
    if not values.is_scalar(scale):
        return NotImplemented
    raise_if((scale := conversions.float_(scale)) < 0, ValueError("scale < 0"))
    return scale * -conversions.float_(dispatch.call_numeric(np.log, 1.0 - _random(stream)))


def _gauss(stream: Stream, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + _standard_normal(stream) * sigma


_OF_NUMPY: dict[str, Callable[..., Any]] = {
    "random": _random, "uniform": _uniform, "standard_normal": _standard_normal, "normal": _normal,
    "choice": _choice, "shuffle": _shuffle,
}  # fmt: skip
_FORMS: dict[object, dict[str, Callable[..., Any]]] = {
    Pcg64: _OF_NUMPY | {"integers": _integers},
    Twister: _OF_NUMPY | {
        "randint": _integers, "random_sample": _random, "exponential": _legacy_exponential,
        "rand": lambda stream, *shape: _random(stream, shape or None),
        "randn": lambda stream, *shape: _standard_normal(stream, shape or None),
    },
    PythonTwister: {"random": _random, "gauss": _gauss, "_randbelow": _below},
}  # fmt: skip
