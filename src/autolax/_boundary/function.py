"""The object that `convert` returns."""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
import itertools
import threading
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, Self, TypeVar, overload

import jax
import numpy as np

from autolax._boundary import ahead_of_time, guards, pickling, results
from autolax._boundary.arguments import JAX_ARRAYS, Builder, Flattener
from autolax._boundary.guards import AliasGuard, Key
from autolax._boundary.hidden import Copying
from autolax._boundary.methods import Bound
from autolax._boundary.numbers import History, Traced, as_key
from autolax._boundary.recompilation import Recompilations
from autolax._boundary.unread import UnreadParts
from autolax._boundary.versions import Signature, Version, on_trial
from autolax._errors import ConversionError, without_our_frames
from autolax._libraries import Owner, owner_of
from autolax._recursion import room_to_recurse
from autolax._runtime.calls import roots
from autolax._runtime.calls.exporting import DirectExporter, JitExporter
from autolax._runtime.core import callables, nodes, width
from autolax._runtime.core.capacities import Capacities, Overflow, Room
from autolax._runtime.core.context import OUTSIDE, Note, Placeholders, Root, Scope, here, is_tracing
from autolax._runtime.core.retrace import (
    EVERY_SHORTCUT,
    NeedsStatic,
    RetraceHints,
    Retry,
    TooManyChoices,
    Trial,
)
from autolax._runtime.core.specialisation import Assumptions, OtherSize, Specialisations
from autolax._runtime.core.trace_errors import CannotTrace
from autolax._runtime.core.transcription import Transcription
from autolax._runtime.heap import hooks
from autolax._runtime.heap.guards import Guard, HiddenArguments, Reads, is_data
from autolax._runtime.heap.lifetimes import Inputs
from autolax._runtime.heap.originals import Copies
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.ops import float_errors
from autolax._runtime.staging.effects import Effects
from autolax._runtime.values.values import Kind, is_abstract, is_array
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
        self._sizes: set[str] = set()
        """The integer arguments that are static on a direct call, because a trace needed them so."""
        self._cache: collections.OrderedDict[Hashable, Version] = collections.OrderedDict()
        self._histories: dict[Signature, History] = {}
        self._on_arrays: dict[tuple[object, ...], Version] = {}
        """A short cut for calls whose arguments are all JAX arrays."""
        self._hidden, self._unread, self._capacities = HiddenArguments(), UnreadParts(), Capacities()
        self._specialisations = Specialisations()
        self._alias_guard = AliasGuard(self._unread.labels)
        self._recompilations = Recompilations(self.__name__)
        self._transcription: Transcription | None = None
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
        capacities = self._capacities
        try:
            while True:
                try:
                    version = self._on_arrays.get((is_tracing(), *map(type, args)))
                    if capacities.kinds:
                        capacities.start_run()
                    if version is None or kwargs or here.scope is not OUTSIDE or not version.guard.holds():
                        return self._call(args, kwargs)  # type: ignore[no-any-return]
                    out = version.compiled(*args)
                    return out if type(out) is not results.Packed else self._unpack(out, args, ())  # type: ignore[no-any-return]
                except Retry:
                    continue
        except Exception as error:
            # A bare `raise` does not add this frame to the traceback again.
            without_our_frames(error)
            raise
        finally:
            if capacities.kinds:
                capacities.end_call()
                self._specialisations.end_call()

    def _key(self, flat: Flattener, args: Sequence[Any], kwargs: dict[str, Any]) -> Key:
        state = flat(self._inner) if self._has_state else None
        if not (self._modes or self._options.donate_argnames or flat.unread or self._sizes):
            specs = [*map(flat, args), *map(flat, kwargs.values())]
        else:
            specs = []
            for name, arg in [*zip(self._names(len(args)), args, strict=True), *kwargs.items()]:
                flat.mode, start = self._modes.get(name), len(flat.leaves)
                if name in self._sizes and _is_concrete_scalar(arg):
                    flat.mode, flat.arrays = "static", flat.arrays + 1
                specs.append(flat(arg, name))
                flat.donated += (
                    range(start, len(flat.leaves)) if name in self._options.donate_argnames else ()
                )
        flat.mode, hidden = None, self._hidden.variables
        flat.arrays += len(flat.leaves)
        if hidden:
            count = flat.arrays
            specs += itertools.starmap(flat, hidden.values())
            flat.arrays = count
        return state, tuple(kwargs), tuple(hidden), *specs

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
        if not flat.arrays and not options.jit:
            return self._run_in_place(args, kwargs) if is_tracing() else self._inner(*args, **kwargs)
        keeps_call = getattr(self._calling, "keeps_call", False)
        is_direct = keeps_call or not is_tracing()
        is_deferred = not is_direct and any(map(is_abstract, flat.leaves))
        signature = Signature(
            key, is_direct, is_deferred, width.users_x64(), self._specialisations.sizes * is_direct
        )
        if flat.numbers:
            version, out = self._run_with_numbers(signature, flat)
        else:
            version, out = self._run(signature, signature, flat, ())
        if out is _IN_PLACE:
            return self._run_in_place(args, kwargs)
        if keeps_call:  # Unpacking would make the call's effects.
            return out
        if not (kwargs or key[2] or version.prints) and key[3:] == (Kind.JAX,) * len(flat.leaves):
            is_special = self._alias_guard.required or self._has_state
            if JAX_ARRAYS.issuperset(map(type, args)) and not is_special:
                self._on_arrays[(not is_direct, *map(type, args))] = version
        try:
            return out if type(out) is not results.Packed else self._unpack(out, flat.leaves, flat.objects)
        finally:
            for items, tail in flat.tails:
                items += tail

    def _unpack(self, packed: results.Packed, leaves: Sequence[Any], objects: Sequence[Any]) -> Any:
        try:
            return results.unpack(packed, leaves, objects)
        except OtherSize as error:
            assert error.kind is not None
            self._specialisations.learn(self._capacities.kinds[error.kind][0], error)
            self._on_arrays.clear()
            raise Retry from None
        except Overflow as error:
            if error.kind is None:
                raise
            self._capacities.grow(error, max((getattr(x, "size", 1) for x in leaves), default=0))
            self._start_again()
        except ConversionError:
            if not (results.is_refused(packed) and self._capacities.stop_risking_ints()):
                raise
            self._start_again()

    def _run_with_numbers(self, signature: Signature, flat: Flattener) -> tuple[Version, Any]:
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
        self, cache_key: Hashable, signature: Signature, flat: Flattener, numbers: Sequence[complex | Traced]
    ) -> tuple[Version, Any]:
        version = self._cache.get(cache_key)
        if (
            version is None
            or not version.guard.holds()
            or (version.answers and version.misanswered(flat.objects))
        ):
            self._adapt(version, signature.key, flat)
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

    def _adapt(self, stale: Version | None, key: Key, flat: Flattener) -> None:
        """Before a compilation, see whether taking the arguments apart in another way would spare later ones."""
        if stale is not None:
            self._on_arrays.clear()
            changed = [each for each in stale.guard.changed() if is_data(nodes.contents(each[0]))]
            for label in (labels := stale.misanswered(flat.objects)):
                self._unread.note_other_answer(label)
            if self._hidden.take(changed) or not self._unread.labels.keys() >= set(labels):
                self._start_again()
        named = self._named(key)
        written = [False] * (len(named) - len(key[2])) + [each in self._hidden.written for each in key[2]]
        surveyed = ((*each, is_written) for each, is_written in zip(named, written, strict=True))
        if not self._options.donate_argnames and self._unread.choose(surveyed):
            raise Retry

    def _start_again(self) -> NoReturn:
        """The hidden arguments or the capacities have changed, so that nothing in the cache applies."""
        self._cache.clear()
        self._on_arrays.clear()
        self._alias_guard.forget_globals()
        raise Retry from None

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
        namespace = getattr(inspect.unwrap(self._inner), "__globals__", None)
        if owner_of(namespace and namespace.get("__name__")) in (Owner.JAX, Owner.REPORTING):
            namespace = None  # These take tracers, or are there for their effects.
        return Root(is_tracing(), self._options.recursive, self._options.optimize, notes, namespace)

    def _version(self, signature: Signature, numbers: Sequence[complex | Traced]) -> Version:
        guard, defaults = Guard(), (parameter.default for parameter in self._parameters)
        guard.add_objects([*guards.not_copied(signature.key), *defaults])
        return Version(signature, numbers, guard)

    def _compile(self, version: Version, flat: Flattener) -> Version:
        key, is_direct, *_ = version.signature
        if is_direct:
            modes = float_errors.wanted()
            version.guard.optional[float_errors.wanted] = lambda: float_errors.wanted() == modes

        def trace(*leaves: Any) -> Any:
            body = functools.partial(self._trace, version, None)
            traced = functools.partial(width.in_a_wide_call, body, is_final=is_direct)
            if not is_tracing():  # Under `jax.disable_jit`.
                with width.wide():
                    return body(*leaves)
            out = on_trial(version, traced, leaves) if version.traces_numbers else traced(*leaves)
            self._recompilations.note(self._named(key), leaves, version)
            return out

        trace.__name__ = trace.__qualname__ = self.__name__
        version.compiled, version.donated = jax.jit(trace, donate_argnums=flat.donated), flat.donated
        version.inlined = jax.jit(trace, donate_argnums=flat.donated, inline=True)
        return version

    def _named(self, key: Key) -> list[tuple[str, Any]]:
        """The spec of each argument, with its name. If the function is an object, that comes first."""
        state, keywords, hidden, *specs = key
        names = [*self._names(len(specs) - len(keywords) - len(hidden)), *keywords]
        names += [self._hidden.names[each] for each in hidden]
        return [("self", state)] * self._has_state + list(zip(names, specs, strict=True))

    def _trace(self, version: Version, notes: list[Note] | None, *leaves: Any) -> Any:
        key, is_direct, is_deferred, _, sizes = version.signature
        flat, root = getattr(self._calling, "flat", None), self._root(notes)
        copies = Copying(flat, self._hidden, self._unread, is_direct)
        build, keywords = Builder(leaves, version.numbers, copies.left_out), key[1]
        named = self._named(key)
        built = [build.argument(*each) for each in named[: len(named) - len(key[2])]]
        fn = built.pop(0) if self._has_state else self
        count, call_names = (
            len(built) - len(keywords),
            [(name, x) for (name, _), x in zip(named[self._has_state :], built, strict=False) if is_direct],
        )
        kwargs = dict(zip(keywords, built[count:], strict=True))
        exporter = DirectExporter if is_direct else JitExporter
        call = roots.Call(fn, built[:count], kwargs, build.arrays, build.statics, exporter)
        call.has_own_trace, call.is_deferred = True, is_deferred

        def finish(outcome: roots.Outcome) -> Any:
            self._learn(call, root)
            guards.check_changes(call, root, outcome, flat)
            copies.check_changes(outcome, call.site)
            # Under an outer trace, a static result would leave as a JAX array and an error would need a callback.
            shows = outcome.has_narrowed or (outcome.raised and not is_direct)
            if version.traces_numbers and (shows or Placeholders.of(root).count):
                raise NeedsStatic
            # What tracing has changed in place, the compiled function would not change again.
            version.guard.has_expired = not version.guard.holds()
            version.prints = Effects.of(root).has_callbacks
            version.answers += copies.answers()
            return results.pack(outcome, build, version.donated, call.site)

        pending, changes = vars(self._calling).setdefault("hints", {}), self._hidden.changes
        hints = pending.pop(version.traces_numbers, None) or RetraceHints(can_retry=True)
        # Under an outer trace a static result has to leave as it is, so no static loop is compiled there.
        if is_direct and hints.compiled is None:
            hints.compiled = set()
        # What is computed from a JAX array that the user has named as static has to be static too.
        hints.folds_constants |= bool(self._options.static_argnames) and any(
            isinstance(x, jax.Array) for x in build.statics
        )
        root.states[RetraceHints], root.states[Reads] = hints, Reads(version.guard, self._hidden)
        root.states[Room] = Room(self._capacities if is_direct and not version.donated else None)
        root.states[Assumptions] = Assumptions(self._specialisations.lines, dict(sizes))
        Effects.of(root).can_defer = is_direct
        if self._transcription is not None:
            root.states[Transcription] = self._transcription
        try:
            with copies.hidden_arguments(
                build, dict(zip(key[2][::-1], named[::-1], strict=False)), call, root
            ):
                Trial.of(root).arguments = frozenset(build.on_trial)
                Copies.of(root).update(build.copies())
                with room_to_recurse(), hooks.all_entered(lambda each: each.around_trace(fn, built)):
                    return call.trace(Scope(root), finish)
        except ConversionError as error:
            can_retry = not Inputs.of(root).is_single_use
            may_back_off = can_retry and not version.traces_numbers
            is_avoided = (can_retry and hints.learn(error)) or (
                may_back_off
                and (self._make_static(call_names, build, error, hints) or copies.back_off(error, hints))
            )
            if not is_avoided:
                hints = self._last_resort(hints, error, may_back_off, root)
        except TooManyChoices as signal:
            self._sizes -= set(hints.made_static)
            raise signal.args[0] from None
        except Retry:
            if Inputs.of(root).is_single_use:
                raise ConversionError(
                    "this call has to be started again, and has already used a file or the like that was passed in",
                    "Read or write it outside the function.",
                    call.site,
                ) from None
            if not hints.may(EVERY_SHORTCUT):
                copies.leave_nothing_out()
        except Exception:
            self._learn(call, root)
            raise
        finally:
            build.discard()
        pending[version.traces_numbers] = hints
        if self._hidden.changes != changes:
            self._start_again()
        raise Retry

    def _last_resort(
        self, hints: RetraceHints, error: ConversionError, may_retry: bool, root: Root
    ) -> RetraceHints:
        """New hints for a trace that folds constants, or else for one that specialises. Raises if neither is left."""
        if may_retry and (folding := hints.with_folding(error)):
            return folding
        self._sizes -= set(hints.made_static)
        refusal = hints.refusal or error
        may_specialise = may_retry and Room.of(root).capacities and not self._options.dynamic_argnames
        if may_specialise and self._specialisations.avoid(refusal, hints.sized_lines):
            return RetraceHints(can_retry=True)
        raise refusal from None

    def _make_static(
        self, named: Sequence[tuple[str, Any]], build: Builder, error: ConversionError, hints: RetraceHints
    ) -> bool:
        """After a refusal, make the integer arguments static that may have been needed as sizes."""
        integers = {name for name, x in named if is_array(x) and not x.shape and x.dtype.kind in "iu"}
        integers -= {*self._sizes, *self._options.dynamic_argnames}
        found = integers if isinstance(error, CannotTrace) else integers & hints.sizes
        self._sizes |= found
        hints.made_static += found
        return bool(found)

    def _learn(self, call: roots.Call, root: Root) -> None:
        is_invalid = self._alias_guard.learn(call, root, getattr(self._calling, "flat", None))
        if is_invalid or self._alias_guard.required:
            self._on_arrays.clear()
        if is_invalid:
            self._cache.clear()
            raise Retry from None

    def _traced(
        self, args: Sequence[Any], kwargs: dict[str, Any], notes: list[Note] | None = None
    ) -> tuple[Any, Any, Flattener] | None:
        """The jaxpr of a call, the tree of what it gives, and its arguments taken apart. None if it has no jaxpr.

        What becomes of each statement is added to `notes`.
        """
        is_direct, count = self._options.jit is not False and self._transcription is None, len(notes or ())
        while True:
            flat, key = self._alias_guard.flatten(self._key, args, kwargs)
            if not flat.arrays and not self._options.jit:
                return None
            self._calling.flat = flat
            try:
                version = self._version(
                    Signature(
                        key,
                        is_direct,
                        not is_direct,
                        width.users_x64(),
                        self._specialisations.sizes * is_direct,
                    ),
                    flat.numbers,
                )
                with width.wide():
                    return *jaxpr_and_tree(functools.partial(self._trace, version, notes), *flat.leaves), flat
            except Retry:
                del (notes or [])[count:]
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
        return self if obj is None or not isinstance(self._inner, types.FunctionType) else Bound(self, obj)

    def __reduce__(self) -> Any:
        if pickling.by_name(self) is self and self.__module__ != "__main__":
            return self.__qualname__
        return _restored, (self._to_pickle, asdict(self._options), pickling.sources(self._inner))

    @functools.cached_property
    def _to_pickle(self) -> Any:
        return (
            pickling.copy_named(self._inner, "_to_pickle") if pickling.by_name(self) is self else self._inner
        )

    def __repr__(self) -> str:
        return f"<converted {self._inner!r}>"


def _is_concrete_scalar(x: object) -> bool:
    is_typed = isinstance(x, (np.ndarray, np.generic, jax.Array))
    return is_typed and not isinstance(x, jax.core.Tracer) and not getattr(x, "shape", ())


def _restored(fn: Any, options: dict[str, Any], sources: pickling.Sources | None = None) -> Any:
    owner = pickling.by_name(fn, "._to_pickle")
    if getattr(owner, "_to_pickle", None) is fn:
        return owner
    pickling.restore(fn, "._to_pickle", sources or {})
    return Converted(fn, Options(**options))
