"""The object that `convert` returns."""

from __future__ import annotations

import collections
import functools
import inspect
import sys
import threading
import types
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, overload

import jax

from autolax._boundary import ahead_of_time, guards, results
from autolax._boundary.arguments import JAX_ARRAYS, Builder, Flattener
from autolax._boundary.guards import AliasGuard, Key, StateGuard
from autolax._errors import ConversionError, without_our_frames
from autolax._recursion import room_to_recurse
from autolax._runtime.calls import roots
from autolax._runtime.core import callables
from autolax._runtime.core.context import OUTSIDE, Note, Root, Scope, Signal, here, is_tracing
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.heap import hooks
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.originals import Copies
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging.effects import Prints
from autolax._runtime.values.values import Kind

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
MAX_CACHED = 128
_WARN_AT = 8
_IN_PLACE: Any = object()


@dataclass(frozen=True)
class Options:
    jit: bool | None = None
    static_argnames: tuple[str, ...] = ()
    dynamic_argnames: tuple[str, ...] = ()
    donate_argnames: tuple[str, ...] = ()
    recursive: bool = True
    optimize: bool = True


class _Retry(Signal):
    """The trace has shown that the cache key must say more about the arguments, or has given a retrace hint."""


@dataclass(slots=True)
class _Version:
    """What the cache holds for one key."""

    guard: StateGuard
    compiled: Any = None
    """None if the function has to run in its caller's trace."""
    donated: Sequence[int] = ()
    has_written: bool = False
    """Whether tracing changed what is guarded. The compiled function would not do so again."""
    inlined: Any = None
    """The same as `compiled`, but it leaves no call in an outer trace."""
    prints: bool | None = None
    """None until it has been traced."""

    def run(self, *leaves: Any) -> Any:
        """Call it. XLA 0.12 aborts the process on an inner call that prints and has no operand, so that is inlined."""
        if self.prints is False or not is_tracing():
            return self.compiled(*leaves)
        if self.prints is None:
            self.compiled.trace(*leaves)
        return (self.inlined if self.prints else self.compiled)(*leaves)

    def is_stale(self) -> bool:
        return self.has_written or (bool(self.guard) and self.guard.has_changed())


class Converted(callables.Wrapper, Generic[P, R]):
    """A converted function."""

    __wrapped__: Callable[P, R]
    __name__: str

    def __init__(self, fn: Callable[P, R], options: Options) -> None:
        functools.update_wrapper(self, fn)
        self.__name__ = getattr(fn, "__name__", type(fn).__name__)
        self._inner, self._options = fn, options
        self._has_state = not isinstance(fn, types.FunctionType) and callables.holds_user_code(fn)
        """Whether `fn` is an object that can change, and so must be treated as an argument."""
        self._modes = dict.fromkeys(options.static_argnames, "static")
        self._modes |= dict.fromkeys(options.dynamic_argnames, "dynamic")
        self._cache: collections.OrderedDict[Key, _Version] = collections.OrderedDict()
        self._on_arrays: dict[tuple[type, ...], Any] = {}
        """A short cut for calls whose arguments are all JAX arrays."""
        self._alias_guard = AliasGuard()
        self._misses = 0
        self._calling = threading.local()
        """For each thread: the arguments of its call, and the retrace hints if it is about to trace again."""

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        try:
            return list(inspect.signature(self._inner).parameters.values())
        except ValueError:
            return []

    def _names(self, count: int) -> list[str]:
        """The parameter that takes each of `count` positional arguments."""
        named = [p.name for p in self._parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        rest = next((p.name for p in self._parameters if p.kind is p.VAR_POSITIONAL), "args")
        return (named + [rest] * count)[:count]

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            compiled = self._on_arrays.get(tuple(map(type, args)))
            if compiled is None or kwargs or here.scope is not OUTSIDE:
                return self._call(args, kwargs)  # type: ignore[no-any-return]
            out = compiled(*args)
            return out if type(out) is not results.Packed else results.unpack(out, args, ())  # type: ignore[no-any-return]
        except _Retry:
            pass
        except Exception as error:
            # A bare `raise` does not add this frame to the traceback again.
            without_our_frames(error)
            raise
        return self(*args, **kwargs)

    def _key(self, flat: Flattener, args: Sequence[Any], kwargs: dict[str, Any]) -> Key:
        state = flat(self._inner) if self._has_state else None
        if not self._modes and not self._options.donate_argnames:
            return state, tuple(kwargs), *map(flat, args), *map(flat, kwargs.values())
        specs = []
        for name, arg in [*zip(self._names(len(args)), args, strict=True), *kwargs.items()]:
            flat.mode, start = self._modes.get(name), len(flat.leaves)
            specs.append(flat(arg))
            flat.donated += range(start, len(flat.leaves)) if name in self._options.donate_argnames else ()
        return state, tuple(kwargs), *specs

    def _call(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        options = self._options
        if here.scope is not OUTSIDE:
            settings = options.recursive, options.optimize, here.scope.root.notes
            return roots.from_a_library(roots.Call(self, args, kwargs), settings)
        if options.jit is False:
            return self._run_in_place(args, kwargs)
        try:
            flat, key = self._alias_guard.flatten(self._key, args, kwargs)
        except RecursionError:
            if not options.jit and not is_tracing() and not HeapSnapshot(args, kwargs).reaches_arrays:
                return self._inner(*args, **kwargs)
            raise ConversionError(
                "an argument is nested past the limit that Python's recursion allows",
                "Keep linked structures in arrays of indices.",
            ) from None
        if not flat.leaves and not options.jit:
            return self._run_in_place(args, kwargs) if is_tracing() else self._inner(*args, **kwargs)
        version = self._cache.get(key)
        if version is None or version.is_stale():
            version = self._compile(key, flat)
        elif len(self._cache) == MAX_CACHED:
            self._cache[key] = self._cache.pop(key, version)
        self._calling.flat = flat
        compiled = version.compiled if getattr(self._calling, "keeps_call", False) else version.run
        try:
            out = _IN_PLACE if version.compiled is None else compiled(*flat.leaves)
        except hooks.NeedsCallersTrace:
            version.compiled, out = None, _IN_PLACE
        finally:
            self._calling.flat = None
        if out is _IN_PLACE:
            return self._run_in_place(args, kwargs)
        if not (kwargs or version.guard or version.prints) and key[2:] == (Kind.JAX,) * len(flat.leaves):
            if JAX_ARRAYS.issuperset(map(type, args)) and not (self._alias_guard.required or self._has_state):
                self._on_arrays[tuple(map(type, args))] = version.compiled
        return out if type(out) is not results.Packed else results.unpack(out, flat.leaves, flat.objects)

    def _run_in_place(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Run the rewritten code with no `jax.jit` of its own: in the caller's trace, if there is one."""
        return roots.run(roots.Call(self, args, kwargs), self._root())

    def _call_whole(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A call that is never inlined, for an outer trace that is read and not compiled."""
        self._calling.keeps_call = True
        try:
            return self(*args, **kwargs)
        finally:
            self._calling.keeps_call = False

    def _root(self, notes: list[Note] | None = None) -> Root:
        return Root(is_tracing(), self._options.recursive, self._options.optimize, notes)

    def _version(self, key: Key) -> _Version:
        return _Version(StateGuard(key, (parameter.default for parameter in self._parameters)))

    def _compile(self, key: Key, flat: Flattener) -> _Version:
        self._warn_of_retracing(key)
        version = self._version(key)
        trace = functools.partial(self._trace, key, version, None)
        trace.__name__ = self.__name__  # type: ignore[attr-defined]
        version.compiled, version.donated = jax.jit(trace, donate_argnums=flat.donated), flat.donated
        version.inlined = jax.jit(trace, donate_argnums=flat.donated, inline=True)
        self._cache[key] = version
        while len(self._cache) > MAX_CACHED:
            self._cache.popitem(last=False)
        return version

    def _trace(self, key: Key, version: _Version, notes: list[Note] | None, *leaves: Any) -> Any:
        state, keywords, *specs = key
        count = len(specs) - len(keywords)
        build = Builder(leaves)
        fn = build.argument("self", state) if self._has_state else self
        built = [build.argument(*each) for each in zip([*self._names(count), *keywords], specs, strict=True)]
        kwargs = dict(zip(keywords, built[count:], strict=True))
        call = roots.Call(fn, built[:count], kwargs, build.arrays, build.statics, on_copies=True)
        root = self._root(notes)
        Copies.of(root).update(build.copies())

        def finish(outcome: roots.Outcome) -> Any:
            self._learn(call, root)
            guards.check_changes(call, root, outcome, getattr(self._calling, "flat", None))
            version.has_written = Inputs.of(root).is_single_use or version.guard.has_changed()
            version.prints = bool(Prints.of(root).count)
            return results.pack(outcome, build, version.donated, call.site)

        hints = vars(self._calling).pop("hints", None) or RetraceHints(can_retry=True)
        root.states[RetraceHints] = hints
        Inputs.of(root).behind_arguments = version.guard.ids
        try:
            with room_to_recurse(), hooks.all_entered(lambda each: each.around_trace(fn, built)):
                return call.trace(Scope(root), finish)
        except ConversionError as error:
            if hints.learn(error):
                self._calling.hints = hints
                raise _Retry from None
            raise
        except Exception:
            self._learn(call, root)
            raise
        finally:
            build.discard()

    def _learn(self, call: roots.Call, root: Root) -> None:
        is_invalid = self._alias_guard.learn(call, root, getattr(self._calling, "flat", None))
        if is_invalid or self._alias_guard.required:
            self._on_arrays.clear()
        if is_invalid:
            self._cache.clear()
            raise _Retry from None

    def _warn_of_retracing(self, key: Key) -> None:
        alike = (k for k in reversed(list(self._cache)) if k[1] == key[1] and len(k) == len(key))
        previous = next(alike, None)
        self._misses += previous is not None
        if self._misses != _WARN_AT or previous is None:
            return
        names = ["self", "", *self._names(len(key) - 2 - len(key[1])), *key[1]]
        changing = ", ".join(f"`{name}`" for name, a, b in zip(names, previous, key, strict=True) if a != b)
        changing = changing or "something that its arguments lead to"
        warnings.warn(
            f"autolax keeps compiling `{self.__name__}` again, because {changing} keeps changing and Python values "
            "are static. Pass a number as an array, or name its argument in `dynamic_argnames`.",
            stacklevel=5,
        )

    def _notes(self, args: Sequence[Any], kwargs: dict[str, Any], notes: list[Note]) -> bool:
        """Add what becomes of each statement to `notes`, compiling nothing. False if a call would not be traced."""
        while True:
            flat, key = self._alias_guard.flatten(self._key, args, kwargs)
            if not flat.leaves and not self._options.jit:
                return False
            self._calling.flat = flat
            try:
                jax.eval_shape(functools.partial(self._trace, key, self._version(key), notes), *flat.leaves)
                return True
            except _Retry:
                notes.clear()
            except hooks.NeedsCallersTrace:
                return False
            finally:
                self._calling.flat = None

    def trace(self, /, *args: Any, **kwargs: Any) -> jax.stages.Traced:
        """As `jax.jit(f).trace`. Arguments with no array in them are static."""
        return ahead_of_time.traced(self, args, kwargs, lambda result: result)  # type: ignore[no-any-return]

    def lower(self, /, *args: Any, **kwargs: Any) -> jax.stages.Lowered:
        """As `jax.jit(f).lower`. The compiled function takes only the arguments that hold arrays."""
        return self.trace(*args, **kwargs).lower()  # type: ignore[no-any-return]

    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """The result, with a `jax.ShapeDtypeStruct` for each array. Nothing is computed."""
        return ahead_of_time.shapes(self, args, kwargs)

    @overload
    def __get__(self, obj: None, cls: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Converted[Concatenate[Any, Q], R], obj: object, cls: type | None = None
    ) -> Converted[Q, R]: ...
    def __get__(self, obj: object, cls: Any = None) -> Any:
        return self if obj is None or not isinstance(self._inner, types.FunctionType) else _Bound(self, obj)

    def __reduce__(self) -> Any:
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        return self.__qualname__ if found is self else (_restored, (self._inner, asdict(self._options)))

    def __repr__(self) -> str:
        return f"<converted {self._inner!r}>"


def _restored(fn: Any, options: dict[str, Any]) -> Any:
    return Converted(fn, Options(**options))


class _Bound(functools.partial[Any]):
    """A converted method of one object. Python's own bound method would leave `self` out of `lower`."""

    def __getattr__(self, name: str) -> Any:
        if name in ("lower", "trace", "eval_shape"):
            return functools.partial(getattr(self.func, name), *self.args)
        if name in ("__self__", "__func__"):
            return self.args[0] if name == "__self__" else self.func
        if name == "__wrapped__":
            return types.MethodType(self.func.__wrapped__, *self.args)  # type: ignore[attr-defined]
        if name in ("__name__", "__qualname__"):
            return getattr(self.func, name)
        raise AttributeError(name)

    @property
    def __doc__(self) -> str | None:  # type: ignore[override]
        return self.func.__doc__

    def __eq__(self, other: object) -> bool:
        return type(other) is _Bound and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))
