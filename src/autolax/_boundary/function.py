"""The object that `convert` returns."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import sys
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

import jax
from jax.extend.core import jaxpr_as_fun

from autolax._boundary import ahead_of_time, guards, results
from autolax._boundary.arguments import JAX_ARRAYS, Builder, Flattener
from autolax._boundary.guards import AliasGuard, Key, StateGuard
from autolax._boundary.numbers import History, Traced, as_key
from autolax._boundary.recompilation import Recompilations
from autolax._errors import ConversionError, without_our_frames
from autolax._recursion import room_to_recurse
from autolax._runtime.calls import roots
from autolax._runtime.calls.exporting import DirectExporter, JitExporter
from autolax._runtime.core import callables, width
from autolax._runtime.core.context import OUTSIDE, Note, Placeholders, Root, Scope, Signal, here, is_tracing
from autolax._runtime.core.retrace import NeedsStatic, RetraceHints, Trial
from autolax._runtime.heap import hooks
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.originals import Copies
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging.effects import Prints
from autolax._runtime.values.values import Kind, is_abstract
from autolax._tracing import jaxpr_and_tree

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
MAX_CACHED = 128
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


class _Signature(NamedTuple):
    """All that a trace depends on, except the types of the leaves and the values of Python numbers."""

    key: Key
    is_direct: bool
    """Whether the call is under no outer trace, so that its results have the eager run's types."""
    is_deferred: bool
    """Whether it will run as a part of an outer trace, where no caller can catch its exceptions."""
    x64: bool


@dataclass(slots=True)
class _Version:
    """What the cache holds for one signature and its static numbers."""

    signature: _Signature
    numbers: Sequence[complex | Traced]
    """The Python numbers that the key leaves out."""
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
        """Call it in a trace. XLA 0.12 aborts on an inner call that prints and has no operand, so that is inlined."""
        if self.prints is False:
            return self.compiled(*leaves)
        if self.prints is None:
            self.compiled.trace(*leaves)
        return (self.inlined if self.prints else self.compiled)(*leaves)

    @property
    def traces_numbers(self) -> bool:
        return any(type(number) is Traced for number in self.numbers)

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
        self._cache: collections.OrderedDict[Hashable, _Version] = collections.OrderedDict()
        self._histories: dict[_Signature, History] = {}
        self._on_arrays: dict[tuple[object, ...], Any] = {}
        """A short cut for calls whose arguments are all JAX arrays."""
        self._alias_guard = AliasGuard()
        self._recompilations = Recompilations(self.__name__)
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
            compiled = self._on_arrays.get((is_tracing(), *map(type, args)))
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
        keeps_call = getattr(self._calling, "keeps_call", False)
        is_direct = keeps_call or not is_tracing()
        is_deferred = not is_direct and any(map(is_abstract, flat.leaves))
        signature = _Signature(key, is_direct, is_deferred, width.users_x64())
        if flat.numbers:
            version, out = self._run_with_numbers(signature, flat)
        else:
            version, out = self._run(signature, signature, flat, ())
        if out is _IN_PLACE:
            return self._run_in_place(args, kwargs)
        if not (kwargs or version.guard or version.prints) and key[2:] == (Kind.JAX,) * len(flat.leaves):
            is_special = self._alias_guard.required or self._has_state or keeps_call
            if JAX_ARRAYS.issuperset(map(type, args)) and not is_special:
                self._on_arrays[(not is_direct, *map(type, args))] = version.compiled
        return out if type(out) is not results.Packed else results.unpack(out, flat.leaves, flat.objects)

    def _run_with_numbers(self, signature: _Signature, flat: Flattener) -> tuple[_Version, Any]:
        """Trace the Python numbers that keep changing. If that fails, make the call with all of them static."""
        if (history := self._histories.get(signature)) is None:
            history = self._histories[signature] = History(is_direct=signature.is_direct)
            if len(self._histories) > MAX_CACHED:
                self._histories.pop(next(iter(self._histories)), None)
        numbers, operands = history.split(flat.numbers)
        if (cache_key := (history, *map(as_key, numbers))) not in self._cache:
            history.note_miss(flat.numbers)
            numbers, operands = history.split(flat.numbers)
            cache_key = history, *map(as_key, numbers)
        if not operands:
            return self._run(cache_key, signature, flat, numbers)
        flat.leaves += operands
        flat.is_wide = True
        with contextlib.suppress(NeedsStatic):
            version, out = self._run(cache_key, signature, flat, numbers)
            if not (results.may_overflow(out) and int(out.code) in out.plan.overflows):
                history.on_trial = []
                return version, out
        del flat.leaves[-len(operands) :]
        version, out = self._run((history, *map(as_key, flat.numbers)), signature, flat, flat.numbers)
        if not results.always_raises(out):
            history.note_failure()
        return version, out

    def _run(
        self, cache_key: Hashable, signature: _Signature, flat: Flattener, numbers: Sequence[complex | Traced]
    ) -> tuple[_Version, Any]:
        version = self._cache.get(cache_key)
        if version is None or version.is_stale():
            self._cache[cache_key] = version = self._compile(self._version(signature, numbers), flat)
            while len(self._cache) > MAX_CACHED:
                self._cache.popitem(last=False)
        elif len(self._cache) == MAX_CACHED:
            self._cache[cache_key] = self._cache.pop(cache_key, version)
        if version.compiled is None:
            return version, _IN_PLACE
        self._calling.flat = flat
        compiled = version.compiled if signature.is_direct else version.run
        try:
            if not flat.is_wide:
                return version, compiled(*flat.leaves)
            with width.wide():
                return version, compiled(*flat.leaves)
        except hooks.NeedsCallersTrace:
            version.compiled = None
            return version, _IN_PLACE
        finally:
            self._calling.flat = None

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

    def _version(self, signature: _Signature, numbers: Sequence[complex | Traced]) -> _Version:
        guard = StateGuard(signature.key, (parameter.default for parameter in self._parameters))
        return _Version(signature, numbers, guard)

    def _compile(self, version: _Version, flat: Flattener) -> _Version:
        key, is_direct, *_ = version.signature

        def trace(*leaves: Any) -> Any:
            traced = functools.partial(width.in_a_wide_call, functools.partial(self._trace, version, None))
            if not is_tracing():  # Under `jax.disable_jit`.
                with width.wide():
                    return self._trace(version, None, *leaves)
            out = _on_trial(version, traced, leaves) if version.traces_numbers else traced(*leaves)
            self._recompilations.note(self._named(key), leaves, version.numbers, is_direct)
            return out

        trace.__name__ = trace.__qualname__ = self.__name__
        version.compiled, version.donated = jax.jit(trace, donate_argnums=flat.donated), flat.donated
        version.inlined = jax.jit(trace, donate_argnums=flat.donated, inline=True)
        return version

    def _named(self, key: Key) -> list[tuple[str, Any]]:
        """The spec of each argument, with its name. If the function is an object, that comes first."""
        state, keywords, *specs = key
        names = [*self._names(len(specs) - len(keywords)), *keywords]
        return [("self", state)] * self._has_state + list(zip(names, specs, strict=True))

    def _trace(self, version: _Version, notes: list[Note] | None, *leaves: Any) -> Any:
        key, is_direct, is_deferred, _ = version.signature
        build, keywords = Builder(leaves, version.numbers), key[1]
        built = [build.argument(*each) for each in self._named(key)]
        fn = built.pop(0) if self._has_state else self
        count = len(built) - len(keywords)
        kwargs = dict(zip(keywords, built[count:], strict=True))
        exporter = DirectExporter if is_direct else JitExporter
        call = roots.Call(fn, built[:count], kwargs, build.arrays, build.statics, exporter)
        call.has_own_trace, call.is_deferred = True, is_deferred
        root = self._root(notes)
        Trial.of(root).arguments = frozenset(build.on_trial)
        Copies.of(root).update(build.copies())

        def finish(outcome: roots.Outcome) -> Any:
            self._learn(call, root)
            guards.check_changes(call, root, outcome, getattr(self._calling, "flat", None))
            # Under an outer trace, a static result would leave as a JAX array and an error would need a callback.
            shows = outcome.has_narrowed or (outcome.raised and not is_direct)
            if version.traces_numbers and (shows or Placeholders.of(root).count):
                raise NeedsStatic
            version.has_written = Inputs.of(root).is_single_use or version.guard.has_changed()
            version.prints = bool(Prints.of(root).count)
            return results.pack(outcome, build, version.donated, call.site)

        pending = vars(self._calling).setdefault("hints", {})
        hints = pending.pop(version.traces_numbers, None) or RetraceHints(can_retry=True)
        root.states[RetraceHints] = hints
        Inputs.of(root).behind_arguments = version.guard.ids
        try:
            with room_to_recurse(), hooks.all_entered(lambda each: each.around_trace(fn, built)):
                return call.trace(Scope(root), finish)
        except ConversionError as error:
            if not Inputs.of(root).is_single_use and hints.learn(error):
                pending[version.traces_numbers] = hints
                raise _Retry from None
            raise
        except _Retry:
            if not Inputs.of(root).is_single_use:
                raise
            raise ConversionError(
                "this call has to be started again, and has already used a file or the like that was passed in",
                "Read or write it outside the function.",
                call.site,
            ) from None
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

    def _notes(self, args: Sequence[Any], kwargs: dict[str, Any], notes: list[Note]) -> Any:
        """Add what becomes of each statement to `notes`, and give the call's jaxpr, or None if it has none."""
        while True:
            flat, key = self._alias_guard.flatten(self._key, args, kwargs)
            if not flat.leaves and not self._options.jit:
                return None
            self._calling.flat = flat
            try:
                is_direct = self._options.jit is not False
                version = self._version(
                    _Signature(key, is_direct, not is_direct, width.users_x64()), flat.numbers
                )
                with width.wide():
                    return jax.make_jaxpr(functools.partial(self._trace, version, notes))(*flat.leaves)
            except _Retry:
                notes.clear()
            except hooks.NeedsCallersTrace:
                return None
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


def _on_trial(version: _Version, trace: Callable[..., Any], leaves: Sequence[Any]) -> Any:
    """`trace(*leaves)`, where some of the leaves are Python numbers that could be static."""
    try:
        jaxpr, tree = jaxpr_and_tree(trace, *leaves)
    except Exception:
        raise NeedsStatic from None
    out = jax.tree.unflatten(tree, jaxpr_as_fun(jaxpr)(*leaves))
    # After an overflow the call is made again, so the first attempt must leave no mark.
    if results.may_overflow(out) and (jaxpr.effects or version.donated):
        raise NeedsStatic
    return out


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
