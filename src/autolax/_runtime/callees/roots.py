"""Run converted code for a caller that is not converted: real values go in, and real values come out."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from autolax._errors import ConversionError, Site, raise_at, site_of_code
from autolax._runtime.callees import calls
from autolax._runtime.control import failures, outer_state, printing
from autolax._runtime.state import choices, forcing, markers, runs, structure, values
from autolax._runtime.state.context import OUTSIDE, Halt, Root, Scope, Unroll, entered, here, is_tracing
from autolax._runtime.state.journal import Journal
from autolax._runtime.state.stand_in import DEAD, UNBOUND, StandIn


class Exporter(forcing.Forcer):
    """Forces what leaves converted code for good."""

    def __init__(self, site: Site | None, *, keep_runs: bool = False) -> None:
        super().__init__(self.array, into_objects=True)
        self.site, self.keep_runs, self.use = site, keep_runs, "returned"
        self.originals: dict[int, Any] = {}
        """The bare arrays that the boxes of NumPy arguments stand for."""

    def array(self, box: values.Value) -> Any:
        if id(box) in self.originals:
            return self.originals[id(box)]
        return box.data if type(box.data) is np.ndarray else values.on_device(box)

    def force(self, obj: Any) -> Any:
        if type(obj) is types.FunctionType and calls.rewriter.is_rewritten(obj.__code__):
            return Handed(super().force(obj), late=True, scope=None)
        if (
            outer_state.is_outer(obj)
            and not isinstance(obj, StandIn)
            and not values.is_array(obj)
            and here.scope.parent is None
        ):
            return obj
        return super().force(obj)

    def enters(self, obj: Any, shape: structure.Shape) -> bool:
        return True

    def items(self, obj: Any) -> Any:
        return obj if self.keep_runs else super().items(obj)

    def other(self, stand_in: StandIn) -> Any:
        if type(stand_in) is runs.Run:
            return runs.Run(stand_in.template, [self(column) for column in stand_in.columns], stand_in.count)
        if stand_in is DEAD or stand_in is UNBOUND:
            return UNBOUND
        refusal = stand_in._refusal(self.use)
        raise (
            ConversionError(refusal._problem, refusal._fix, self.site)
            if isinstance(refusal, ConversionError)
            else refusal
        )

    def decide(self, obj: Any) -> Any:
        choice = obj if type(obj) is choices.Choice else markers.alternatives(obj)
        assert choice is not None
        merged = forcing.collapsed(forcing.broadcast(choices.possible(choice)))
        if type(merged) is choices.Choice:
            raise choice._refusal(self.use)
        return merged


@dataclass
class Outcome:
    """What a call did, with no stand-ins left but in `raised`."""

    result: Any
    changed: list[tuple[Any, Any, Sequence[Any]]] = field(default_factory=list)
    """Each mutable argument that changed, with its new layout and parts."""
    stored: list[tuple[Any, Any]] = field(default_factory=list)
    """Each NumPy argument that was stored into, with its new contents."""
    raised: list[failures.Raised] = field(default_factory=list)


@dataclass
class Call:
    """One call of `fn` from outside. `arrays` has each array among the arguments, its kind and its name."""

    fn: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    arrays: Sequence[tuple[Any, values.Kind, str]] = ()
    outer: Sequence[Any] = ()
    """What is among the arguments, but outlives the call as a global does."""
    keep_runs: bool = False
    stores_into_arguments: bool = False

    @property
    def site(self) -> Site | None:
        code = getattr(inspect.unwrap(getattr(self.fn, "_inner", self.fn)), "__code__", None)
        return code and site_of_code(code)  # type: ignore[return-value]

    @contextmanager
    def running(self, scope: Scope) -> Iterator[Outcome]:
        """Make the call. The outcome is valid inside the `with`, which undoes everything if it fails."""
        root = scope.root
        with entered(scope):
            for array, kind, name in self.arrays:
                scope.boxes[id(array)] = array, values.Value(array, kind, frozenset([name]))
            is_copy = self.keep_runs and not calls.is_converted(self.fn)
            root.outer_state = Journal(*self.outer, *([] if is_copy else [self.fn]))
            root.arguments = arguments = Journal(*self.args, *self.kwargs.values(), *[self.fn] * is_copy)
            if arguments.snapshots or any(kind is values.Kind.NUMPY for _, kind, _ in self.arrays):
                root.observers.append(arguments)
            active = list(root.journals)
            root.journals += [root.outer_state, arguments]
            try:
                yield self._run(scope, arguments, root.outer_state)
            except BaseException as error:
                if not isinstance(error, Exception) or isinstance(error, ConversionError):
                    arguments.roll_back()
                    root.outer_state.roll_back()
                else:
                    self._unbox(arguments, root.outer_state)
                raise
            finally:
                root.journals[:] = active

    def _invoke(self) -> Any:
        kwargs = {name: values.boxed(value) for name, value in self.kwargs.items()}
        return calls.call(self.fn)(*map(values.boxed, self.args), **kwargs)

    def _run(self, scope: Scope, arguments: Journal, outer: Journal) -> Outcome:
        try:
            result = self._invoke()
        except Halt:
            result = DEAD
        except Unroll as signal:
            if scope.axis is not None:
                raise
            raise ConversionError(f"this cannot be staged: {signal.reason}", "", self.site) from None
        except Exception as error:
            failures.check_is_genuine(error)
            is_plain = (
                not scope.failures
                and not scope.root.prints
                and not (self.keep_runs and _has_changed(arguments))
            )
            if isinstance(error, ConversionError) or (is_plain and not outer_state.is_traced(error)):
                raise
            result = failures.run_to_the_end(_reraise)
        failures.restore_marks(scope.failures)
        export = Exporter(self.site, keep_runs=self.keep_runs)
        outcome = Outcome(None)
        self._export_state(outcome, export, arguments, outer)
        export.use = "returned"
        outcome.result = DEAD if result is DEAD else export(result)
        outcome.raised = [(f.flag, f.error, f.site) for f in scope.failures]
        lost = [
            box
            for box, held, _ in arguments.arrays.values()
            if box.kind is values.Kind.JAX and id(held) in arguments.seen
        ]
        self.stores_into_arguments = bool(arguments.arrays)
        if lost and result is None and scope.parent is None:
            raise ConversionError(
                f"this stores into the JAX array `{', '.join(sorted(lost[0].origins)[:1]) or 'argument'}` and returns None, so the store would be lost",
                "A JAX array cannot change for the caller. Return the array, or pass a NumPy array.",
                self.site,
            )
        return outcome

    def _export_state(self, outcome: Outcome, export: Exporter, arguments: Journal, outer: Journal) -> None:
        export.originals = {
            id(box): raw for raw, box in here.scope.boxes.values() if box.kind is values.Kind.NUMPY
        }
        for box, held, _ in arguments.arrays.values():
            if box.held is held:
                continue
            is_argument = id(held) in arguments.seen
            if box.kind is values.Kind.NUMPY and is_argument:
                outcome.stored.append((held, values.on_device(box)))
            elif not is_argument and (box.kind is values.Kind.NUMPY or here.scope.parent):
                raise outer_state.refusal(outer.name_of(box), self.site)
        export.use = "left in an argument"
        for snapshot in outer.changed():
            if outer_state.is_traced(
                tuple(
                    p for p in snapshot.shape.open(snapshot.obj)[1] if not any(p is q for q in snapshot.parts)
                )
            ) or markers.is_unsettled(snapshot.obj):
                raise outer_state.refusal(snapshot.name, self.site)
        for snapshot in arguments.changed() + ([] if here.scope.parent else outer.changed()):
            obj = snapshot.obj
            if markers.is_unsettled(obj):
                raise markers.alternatives(obj)._refusal(export.use)  # type: ignore[union-attr]
            export.done[id(obj)] = obj, obj
        for snapshot in arguments.changed() + ([] if here.scope.parent else outer.changed()):
            layout, parts = snapshot.shape.open(export.items(snapshot.obj))
            parts = [part if values.is_array(part) else export.part(part) for part in parts]
            snapshot.shape.fill(snapshot.obj, layout, parts)
            if not outer.is_old(snapshot.obj):
                outcome.changed.append((snapshot.obj, layout, parts))
        for identity in here.scope.root.identities.values():
            if identity.refusal and arguments.is_old(identity.obj) and not hasattr(identity.obj, "__next__"):
                identity.check()
        for raw, box in here.scope.boxes.values():
            if box.kind is values.Kind.NUMPY and box.identity is not None:
                box.identity.check()

    def _unbox(self, arguments: Journal, outer: Journal) -> None:
        """An ordinary exception leaves behind what was done before it, but no stand-in."""
        try:
            self._export_state(Outcome(None), Exporter(self.site), arguments, outer)
        except ConversionError:
            arguments.roll_back()
            outer.roll_back()


def _has_changed(journal: Journal) -> bool:
    return bool(journal.arrays or journal.changed())


def _reraise() -> None:
    raise


def run(
    fn: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    root: Root,
    parent: Scope | None = None,
    late: bool = False,
) -> Any:
    """Call `fn` in the current trace, if there is one."""
    scope = Scope(root)
    if parent is not None:
        scope = replace(
            parent.inner(parent.journal), root=root, facts={}, implies_parent=late, depth=parent.depth
        )  # type: ignore[arg-type]
        root.journals, root.identities = parent.root.journals, parent.root.identities
        root.has_stand_ins, root.has_markers = True, parent.root.has_markers
    if not root.staging:
        return _run_eagerly(Call(fn, args, kwargs), scope)
    call = Call(fn, args, kwargs)
    with call.running(scope) as outcome:
        if outcome.stored:
            raise outer_state.refusal("a NumPy argument", call.site)
        if (
            outcome.result is DEAD
            and len(outcome.raised) == 1
            and not outer_state.is_traced(outcome.raised[0][1])
        ):
            raise_at(*outcome.raised[0][1:])
        if outcome.raised:
            scope.failures = []
            printing.raise_when_run(outcome.raised)
        return None if outcome.result is DEAD else outcome.result


def _run_eagerly(call: Call, scope: Scope) -> Any:
    """Nothing is traced, so there is nothing to undo. JAX arrays are boxed only so that they can be stored into."""
    root = scope.root
    with entered(scope):
        root.has_stand_ins |= any(isinstance(leaf, jax.Array) for leaf in _leaves((call.args, call.kwargs)))
        result = DEAD
        try:
            result = call._invoke()
        finally:
            if root.has_stand_ins and scope.parent is None:
                export = Exporter(call.site)
                for snapshot in Journal(
                    *call.args, *call.kwargs.values(), *root.outer_objects.values()
                ).snapshots.values():
                    parts = [export(p) if isinstance(p, (StandIn, tuple)) else p for p in snapshot.parts]
                    if not all(map(operator.is_, parts, snapshot.parts)):
                        snapshot.shape.fill(snapshot.obj, snapshot.layout, parts)
        if result is None and scope.parent is None and any(box.stored for _, box in scope.boxes.values()):
            raise ConversionError(
                "this stores into a JAX array and returns None, so the store would be lost",
                "A JAX array cannot change for the caller. Return the array, or pass a NumPy array.",
                call.site,
            )
        return Exporter(call.site)(result) if root.has_stand_ins else result


def _leaves(tree: Any) -> list[Any]:
    try:
        return jax.tree.leaves(tree)
    except (TypeError, ValueError, RecursionError):
        return []


class Handed(calls.Wrapper):
    """A function of the user's in a library's hands. It may be called under any trace, and late."""

    def __init__(self, fn: Any, late: bool, scope: Scope | None) -> None:
        # Libraries mark functions with attributes, as `flax.linen.compact` does.
        vars(self).update(vars(fn) if isinstance(fn, types.FunctionType) else {})
        self._inner, self._late, self._scope = fn, late, scope
        root = here.scope.root
        self._options = root.recursive, root.optimize, root.notes
        target = fn.func if isinstance(fn, functools.partial) else fn
        for name in ("__name__", "__qualname__", "__doc__", "__module__"):
            setattr(self, name, getattr(target, name, None) or type(target).__name__)
        self.__wrapped__ = fn

    def reaches(self) -> Any:
        return self._inner

    def __get__(self, obj: Any, cls: Any = None) -> Any:
        return self if obj is None else types.MethodType(self, obj)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return from_a_library(
            self._inner, args, kwargs, self._options, self._late and here.scope is not self._scope
        )


def from_a_library(
    fn: Any, args: Any, kwargs: dict[str, Any], options: tuple[Any, ...], late: bool = False
) -> Any:
    scope = here.scope
    if scope is not OUTSIDE and scope.is_current_trace():
        # No transformation lies between, so this is an ordinary call.
        args, kwargs = library_arguments(args), {name: values.fresh(v) for name, v in kwargs.items()}
        return _real_result(calls.call(fn)(*args, **kwargs))
    root = Root(is_tracing(), *options)
    return run(fn, args, kwargs, root, None if scope is OUTSIDE else scope, late)


def library_arguments(args: Any) -> list[Any]:
    return [values.fresh(arg) for arg in args]


def _real_result(result: Any) -> Any:
    export = Exporter(None)
    export.enters = functools.partial(forcing.Forcer.enters, forcing.Forcer())  # type: ignore[method-assign]
    return export(result)


def handed(fn: Any, *, late: bool = False) -> Handed:
    """`late` says that the library may keep what it traces, so that it must not see the current lane mask."""
    return (
        fn
        if isinstance(fn, Handed) and not late
        else Handed(getattr(fn, "_inner", fn) if isinstance(fn, Handed) else fn, late, here.scope)
    )
