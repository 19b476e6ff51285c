"""Run converted code for a caller that is not converted: real values go in, and real values come out."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import traceback
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
from jax.core import Tracer

from autolax._errors import ConversionError, Site, quoted, raise_at, site_of_code
from autolax._libraries import package_of
from autolax._lower import conditional
from autolax._runtime.calls.exporting import Exporter, JitExporter
from autolax._runtime.core import callables, dispatch, trace_errors, width
from autolax._runtime.core.context import (
    OUTSIDE,
    Halt,
    Root,
    Scope,
    Unroll,
    entered,
    here,
    is_tracing,
    outside,
)
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import Global, Variable, key_of
from autolax._runtime.core.retrace import STATIC_LOOPS, RetraceHints, Trial
from autolax._runtime.core.stand_in import DEAD, Referrer
from autolax._runtime.heap import abstraction, guards, originals, outer_state
from autolax._runtime.heap.lifetimes import Failures, Inputs, TryBlocks
from autolax._runtime.heap.originals import Copies
from autolax._runtime.heap.snapshots import EnclosingBlock, HeapSnapshot, Recording
from autolax._runtime.ops import pools
from autolax._runtime.staging import effects, failures
from autolax._runtime.staging.effects import Deferred, Effects
from autolax._runtime.values import values
from autolax._runtime.values.exact import EnclosingLoops
from autolax._runtime.values.logic import PathCondition
from autolax._runtime.values.values import Boxes, Kind, Value


@dataclass
class Outcome:
    """What a call did. Only `raised` still holds stand-ins."""

    stored: list[tuple[Any, Any]]
    """Each NumPy argument that was stored into, with its new contents."""
    changed: list[Any]
    """The containers and objects among the arguments that changed."""
    result: Any
    raised: list[effects.Raised]
    unless_on_host: tuple[Any, ...]
    """What to raise under an outer trace, if an argument holds a choice that only the host can make."""
    has_narrowed: bool
    """Whether a Python number or a NumPy array has had to leave as a JAX array."""
    deferred: list[effects.Effect]


@dataclass
class Call:
    """One call of `fn` from code that is not converted. `arrays` pairs arguments with the boxes made for them."""

    fn: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    arrays: Sequence[tuple[Any, Value]] = ()
    outer: Sequence[Any] = ()
    """The arguments that outlive the call as a global does."""
    exporter: type[Exporter] = Exporter
    has_own_trace: bool = False
    """Whether its trace ends with it, so that what it leaves in its arguments has to be carried out."""
    is_deferred: bool = False
    """Whether it will run as a part of an outer trace, where nobody sees its arguments after an exception."""
    stores_into_arguments: bool = False
    hidden: Sequence[tuple[str, Variable]] = ()
    """The name and the copy of each hidden argument."""

    @property
    def on_copies(self) -> bool:
        """Whether the arguments are copies, made for `jax.jit`."""
        return issubclass(self.exporter, JitExporter)

    @property
    def _is_on_trial(self) -> bool:
        """Whether it will be made again if it fails."""
        return self.on_copies and bool(Trial.current().arguments)

    @property
    def site(self) -> Site | None:
        code = getattr(inspect.unwrap(getattr(self.fn, "_inner", self.fn)), "__code__", None)
        return None if code is None else site_of_code(code)

    def _invoke(self, box: Callable[[Any], Any] = values.boxed) -> Any:
        kwargs = {name: box(value) for name, value in self.kwargs.items()}
        return dispatch.call(self.fn)(*map(box, self.args), **kwargs)

    def trace(self, scope: Scope, finish: Callable[[Outcome], Any]) -> Any:
        """Trace the call in `scope`, and return `finish(outcome)`. A refusal or an interrupt undoes its changes."""
        root, inputs = scope.root, Inputs.of(scope.root)
        with width.wide(), entered(scope), conditional.in_call_with(self.args):
            Boxes.of(scope).update((id(array), (array, box)) for array, box in self.arrays)
            is_copy = self.on_copies and not callables.is_converted(self.fn)
            inputs.outer_state = outer = HeapSnapshot(*self.outer, None if is_copy else self.fn)
            inputs.arguments = arguments = HeapSnapshot(self.fn if is_copy else None)
            positional = self._named_arguments()
            for name, arg in [*positional, *self.kwargs.items(), *self.hidden]:
                arguments.watch([arg], name)
            Recording.current().globals |= {key_of(x): x for _, x in self.hidden if type(x) is Global}
            arguments.watch([box.base.held for _, box in self.arrays if box.window], "a NumPy argument")
            for name, arg in positional if not self.on_copies else ():
                if (box := values.boxed(arg)) is not arg and not box.origins:
                    box.origins = frozenset([name])
            can_change = arguments.snapshots or any(box.kind is Kind.NUMPY for _, box in self.arrays)
            if can_change and not self.is_deferred:
                TryBlocks.current().observers.append(arguments)
            root.has_stand_ins = True
            pools.begin_trace()
            active = list(Recording.current().heaps)
            Recording.current().heaps += [outer, arguments]
            try:
                return finish(self._outcome(self._run(arguments), arguments, outer))
            except BaseException as error:
                # An ordinary exception leaves behind what was done before it, but no stand-in.
                is_ordinary = isinstance(error, Exception) and not isinstance(error, ConversionError)
                if self._is_on_trial or not (is_ordinary and self._can_export(arguments, outer)):
                    arguments.roll_back()
                    outer.roll_back()
                raise
            finally:
                Recording.current().heaps[:] = active

    def _named_arguments(self) -> list[tuple[str, Any]]:
        code = getattr(getattr(self.fn, "_inner", self.fn), "__code__", None)
        names = code.co_varnames[: code.co_argcount][: len(self.args)] if code else ()
        return list(itertools.zip_longest(names, self.args, fillvalue="an argument"))

    def _run(self, arguments: HeapSnapshot) -> Any:
        result = None
        try:
            return (result := self._invoke())
        except Halt:
            return DEAD
        except Unroll as signal:
            if EnclosingLoops.current().axis is not None:
                raise
            raise ConversionError(f"this cannot be staged: {signal.reason}", "", self.site) from None
        except ConversionError:
            raise
        except Exception as error:
            trace_errors.check_is_genuine(error)
            has_changes = self.has_own_trace and (arguments.arrays or arguments.changed())
            has_effects = Failures.current() or Effects.current().count or has_changes
            if self._is_on_trial or not (has_effects or outer_state.is_traced(error)):
                raise
            # What came before it has to run first.
            return failures.run_to_the_end(failures.reraise)
        finally:
            if self.on_copies and Copies.current().ids and (outer := Inputs.current().outer_state):
                left = HeapSnapshot(self.args, self.kwargs, result)
                originals.check_ids([*left.seen.values(), *outer.seen.values()])

    def _outcome(self, result: object, arguments: HeapSnapshot, outer: HeapSnapshot) -> Outcome:
        hints = RetraceHints.current()
        if hints.compiled and any(type(each.error) is ConversionError for each in Failures.current()):
            hints.give_up(STATIC_LOOPS)  # An int that such a loop gave may go on to outgrow 64 bits.
        failures.restore_marks(Failures.current())
        stored_into = (held for _, held, _ in outer.arrays.values())
        guards.will_write([*(snapshot.obj for snapshot in outer.changed()), *stored_into])
        export = self.exporter(self.site, call_returned)
        stored = export.stored_arguments(arguments, outer)
        changed = export.changed_arguments(arguments, outer)
        exported = DEAD if result is DEAD else export.result(result)
        raised = [(failure.flag, failure.error, failure.site) for failure in Failures.current()]
        self.stores_into_arguments = bool(arguments.arrays)
        for box, held, _ in arguments.arrays.values() if result is None and here.scope.parent is None else ():
            if box.kind is Kind.JAX and id(held) in arguments.seen:
                raise self._lost_store(f"the JAX array `{arguments.name_of(held)}`")
        return Outcome(
            stored, changed, exported, raised, export.unless_on_host, export.has_narrowed, Deferred.current()
        )

    def _can_export(self, arguments: HeapSnapshot, outer: HeapSnapshot) -> bool:
        try:
            Exporter(self.site, call_returned).changed_arguments(arguments, outer)
        except ConversionError:
            return False
        return True

    def _lost_store(self, array: str) -> ConversionError:
        return ConversionError(
            f"this stores into {array} and returns None, so the store would be lost",
            "A JAX array cannot change for the caller. Return the array, or pass a NumPy array.",
            self.site,
        )

    def run_eagerly(self, scope: Scope) -> Any:
        """Make the call with no trace, and so nothing to undo. JAX arrays are boxed so that they take stores."""
        root, is_outermost = scope.root, scope.parent is None
        with entered(scope):
            HeapSnapshot(self.args, self.kwargs)  # Boxes the JAX arrays among them.
            try:
                result = self._invoke()
            finally:
                if root.has_stand_ins and is_outermost:
                    reach = self.args, self.kwargs, Inputs.current().outer_objects
                    Exporter(self.site, call_returned).unbox_within(*reach)
            if result is None and is_outermost and any(box.stored for _, box in Boxes.of(scope).values()):
                raise self._lost_store("a JAX array")
            return Exporter(self.site, call_returned)(result) if root.has_stand_ins else result

    def trace_in_place(self, scope: Scope) -> Any:
        """Trace the call into its caller's trace. Its exceptions are raised or staged there."""
        with outside():
            reached = HeapSnapshot(self.fn, self.args, self.kwargs).seen.values()
        # Under an eager `grad` the values are concrete, and would not be so in a trace of its own.
        self.is_deferred = all(values.is_abstract(x) for x in reached if isinstance(x, Tracer))
        self.has_own_trace = self.is_deferred and not _is_in_a_stateful_library()
        if self.has_own_trace:
            result, error = width.in_a_wide_call(lambda: self.trace(scope, self._carried_out)).reconstructed()
        else:
            width.Exposed.of(scope.root).is_so = True
            result, error = self.trace(scope, self._finish_in_place)
        if error:
            raise_at(*error)
        return result

    def _finish_in_place(self, outcome: Outcome) -> tuple[Any, tuple[Any, Site | None] | None]:
        """The result, and the exception with its site if the call can only raise that."""
        for array, _ in outcome.stored:
            raise outer_state.refusal(array, "a NumPy argument", self.site)
        raised, always_raises = outcome.raised, outcome.result is DEAD
        if always_raises and len(raised) == 1 and not outer_state.is_traced(raised[0][1]):
            return None, raised[0][1:]
        if raised:
            Failures.current().clear()
            effects.raise_when_run(raised)
        return None if always_raises else outcome.result, None

    def _carried_out(self, outcome: Outcome) -> _Carried:
        result, error = self._finish_in_place(outcome)
        abstract = _Leaving(Inputs.current().outlives_the_call)
        contents = [(x, abstract.contents(x, handler)) for x in outcome.changed if (handler := handler_of(x))]
        return _Carried(abstract.outputs, abstract(result), contents, error)


def _is_in_a_stateful_library() -> bool:
    """Such a library may keep what is traced where no heap snapshot sees it, so the trace has to be its own."""
    callers = (package_of(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    return not {"flax", "haiku", "numpyro"}.isdisjoint(callers)


class _Leaving(abstraction.Abstractor):
    """Takes apart what has been exported, as far as the tracers that were made during the call."""

    def box(self, obj: object) -> Any:
        return Value(obj, Kind.JAX) if isinstance(obj, Tracer) and not self.is_old(obj) else obj


@functools.partial(
    jax.tree_util.register_dataclass, data_fields=["arrays"], meta_fields=["result", "contents", "error"]
)
@dataclass
class _Carried:
    """The end of a call that is traced in place: its result, and the new contents of the caller's objects."""

    arrays: Sequence[Any]
    result: abstraction.AbstractValue
    contents: Sequence[tuple[Any, Any]]
    error: Any

    def reconstructed(self) -> tuple[Any, Any]:
        reconstruct = abstraction.Reconstructor(lambda leaf: self.arrays[leaf.source.index])
        for obj, contents in self.contents:
            reconstruct.fill(obj, contents)
        return reconstruct(self.result), self.error


def run(call: Call, root: Root, *, may_be_cached: bool = False) -> Any:
    """Make the call in the current trace, if any. If `may_be_cached`, it ignores which `vmap` lanes are active."""
    if here.scope is OUTSIDE:
        scope = Scope(root)
    else:
        scope = here.scope.called_back(root, PathCondition(implies_parent=may_be_cached))
    return call.trace_in_place(scope) if root.staging else call.run_eagerly(scope)


def from_a_library(call: Call, options: tuple[Any, ...], *, may_be_cached: bool = False) -> Any:
    if here.scope is OUTSIDE or not here.scope.is_current_trace():
        return run(call, Root(is_tracing(), *options), may_be_cached=may_be_cached)
    # No transformation lies between, so this is an ordinary call.
    result = width.widened(call._invoke)(values.fresh)
    if not here.scope.root.has_stand_ins:
        return result
    return Exporter(call.site, call_returned, into_objects=False)(result)


def call_returned(fn: object, /, *args: Any, **kwargs: Any) -> Any:
    """Call a closure that converted code has returned."""
    return from_a_library(Call(fn, args, kwargs), ())


class ClosureChanged(ConversionError):
    """A traced branch or loop changes what a jitted function closes over, and JAX would keep the old value."""


class Handed(callables.Wrapper, Referrer):
    """A function of the user's in a library's hands. It may be called under any trace.

    `may_be_cached` says that the library may keep what it traces, and use it under other conditions. `once` says that
    it traces the function only once for each type of argument.
    """

    def __init__(self, fn: object, *, may_be_cached: bool = False, once: bool = False) -> None:
        # Libraries mark functions with attributes, as `flax.linen.compact` does.
        vars(self).update(vars(fn) if isinstance(fn, types.FunctionType) else {})
        self._inner = self.__wrapped__ = fn._inner if isinstance(fn, Handed) else fn
        self._may_be_cached, self._once, self._scope = may_be_cached, once, here.scope
        self._x64, root = width.users_x64(), here.scope.root
        self._options = root.recursive, root.optimize, root.notes
        target = fn.func if isinstance(fn, functools.partial) else fn
        for name in ("__name__", "__qualname__", "__doc__", "__module__"):
            setattr(self, name, getattr(target, name, None) or type(target).__name__)

    def reaches(self) -> object:
        return self._inner

    def __get__(self, obj: object, cls: Any = None) -> Any:
        return self if obj is None else types.MethodType(self, obj)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        may_be_cached = self._may_be_cached and here.scope is not self._scope
        if may_be_cached and self._once:
            self._check_closure()
        # A derivative rule is called long after, and perhaps by a rule of ours that has turned x64 on.
        with jax.enable_x64(self._x64) if here.scope is OUTSIDE else contextlib.nullcontext():
            return from_a_library(Call(self._inner, args, kwargs), self._options, may_be_cached=may_be_cached)

    def _check_closure(self) -> None:
        inside = itertools.takewhile(lambda scope: scope is not self._scope, here.scope.lineage())
        heaps = [h for scope in inside if (h := EnclosingBlock.of(scope).heap) and h.is_old(self._inner)]
        read = HeapSnapshot(self._inner).snapshots if heaps else {}
        for snapshot in (each for heap in heaps for each in heap.changed() if id(each.obj) in read):
            raise ClosureChanged(
                f"a jitted function closes over {quoted(snapshot.name)}, which a traced branch or loop changes",
                "JAX would read it once, and keep that value. Pass it as an argument.",
            )
