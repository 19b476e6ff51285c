"""Generators whose yields may depend on traced values, in the forms that `_compiler/generators` gives them.

If the call is refused with these, it is traced again with Python's own generators, which cannot be staged.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from autolax._errors import ConversionError
from autolax._runtime.core import dispatch, handlers, nodes
from autolax._runtime.core.context import OUTSIDE, here, note
from autolax._runtime.core.nodes import Bundle, Children, Same
from autolax._runtime.core.retrace import RetraceHints
from autolax._runtime.core.stand_in import DEAD, Flag, StandIn, Use
from autolax._runtime.heap import opaque
from autolax._runtime.heap.lifetimes import Failures
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.loops import sequences
from autolax._runtime.ops.iterables import iterate
from autolax._runtime.staging import branches, jumps
from autolax._runtime.staging.conditions import truth
from autolax._runtime.staging.variables import Frames
from autolax._runtime.values import choices, values

_STAGING, _INLINING = "staging generators", "inlining generators"
_START, _DONE, _LEFT = "start", "done", "left by a loop"
Emit = Callable[[Any], jumps.Exit]


def _nothing() -> Iterator[None]:
    yield


class Generator(StandIn, Bundle):
    """Its children are the forms `plain`, `produce` and `step`, the arguments, the cell of its place, and `start`.

    The cell holds `_START` until its first use picks a form, and Python's own generator if the form is `plain`.
    """

    __slots__ = ()
    _description = "a generator"

    def take_apart(self) -> tuple[Hashable, Children]:
        return Same(self.children[4]), self.children  # Two generators are never joined into one.

    @property
    def _place(self) -> Any:
        return self.children[4].cell_contents

    def _move_to(self, place: object) -> None:
        self.children[4].cell_contents = place

    def _is_at(self, place: str) -> bool:
        return type(self._place) is str and self._place == place

    def _refusal(self, use: Use) -> BaseException:
        return ConversionError(
            f"a generator whose items are traced is {use.clause}", "Make a `list` of it first."
        )

    def _example(self) -> object:
        return _nothing()

    def _truth(self) -> Flag:
        return True

    def _contains(self, item: object) -> Any:
        return dispatch.call(any)(dispatch.call(map)(lambda each: each == item, self))

    def _concrete(self, use: Use) -> Any:
        """Python's own generator, for code that is not converted."""
        if self._is_at(_START):
            self._move_to(self.children[0](*self.children[3]))
        if self._is_at(_DONE):
            return (_ for _ in ())
        if type(self._place) is not types.GeneratorType:
            RetraceHints.current().tries(_STAGING)
            raise self._refusal(use)
        opaque.check_not_hidden(self._place)
        return self._place

    def __next__(self) -> Any:
        return next(self._concrete(Use.SEQUENCE))

    def __getattr__(self, name: str) -> Any:
        if name not in ("__name__", "__qualname__") and (name[0] == "_" or not hasattr(_nothing(), name)):
            raise AttributeError(name)
        return getattr(self._concrete(Use.OBJECT), name)

    def _exported(self, export: Callable[[Any], Any]) -> Any:
        return self._concrete(Use.RETURNED)

    @property
    def _is_plain(self) -> bool:
        return type(self._place) is types.GeneratorType

    @property
    def _can_be_inlined(self) -> bool:
        return self._is_at(_START) and RetraceHints.current().may(_INLINING)

    def _produce(self, emit: Emit) -> jumps.Exit:
        """Run it to its end, or until `emit` gives a jump for an item."""
        RetraceHints.current().tries(_STAGING)
        self._move_to(_LEFT)
        exit = _in_its_frame(lambda: dispatch.call(self.children[1])(*self.children[3], emit))
        if exit is None:
            self._move_to(_DONE)
        return exit

    def _advance(self) -> tuple[Flag, Any]:
        """Whether it has another item, and that item."""
        hints, places = RetraceHints.current(), [place for _, place in choices.possible(self._place)]
        if any(type(place) is types.GeneratorType for place in places):
            return _next_of(self._concrete(Use.SEQUENCE))
        hints.tries(_STAGING)
        if _LEFT in places:
            hints.give_up(_INLINING)
        note("resumed", "its items are taken one at a time")
        more, item = _in_its_frame(self.children[2])
        return truth(more), item


def _in_its_frame(run: Callable[[], Any]) -> Any:
    """Python turns a `StopIteration` that leaves a generator into another error, which the other forms do not."""
    failures, count = Failures.current(), len(Failures.current())
    refusal = ConversionError(
        "`StopIteration` is raised inside a generator", "Give `next` a default, and `return`."
    )
    try:
        result = run()
    except StopIteration:
        raise refusal from None
    for failure in failures[count:]:
        if isinstance(failure.error, StopIteration):
            failure.error = ConversionError(refusal._problem, refusal._fix, failure.site)
    return result


def generator(plain: Any, produce: Any, start: Any, *args: Any) -> Any:
    """What a generator function returns."""
    if here.scope is OUTSIDE or not here.scope.root.staging or not RetraceHints.current().may(_STAGING):
        return plain(*args)
    step, read_place = start(*args)
    return Generator(plain, produce, step, args, read_place.__closure__[0], start)


def as_emit(body: Emit, variables: jumps.Variables) -> Emit:
    """The body of a `for` loop, to be run from inside a generator."""
    count = len(Frames.current())

    def emit(item: Any) -> jumps.Exit:
        frames = Frames.current()
        suspended, frames[count:] = frames[count:], []
        try:
            exit = jumps.land(body(values.boxed(item)), jumps.JumpKind.CONTINUE)
        finally:
            frames += suspended
        variables.forget_dead(exit)
        return exit

    return emit


class _Frame(Bundle):
    """A generator that nothing else refers to, as `start` and the values of its variables. Cells join less well."""

    def take_apart(self) -> tuple[Hashable, Children]:
        start, state = self.children
        return (Same(start.__code__), Same(start.__globals__)), (start.__closure__, state)

    @classmethod
    def put_together(cls, aux: Any, children: Children) -> Any:
        (code, namespace), (cells, state) = aux, children
        return cls(types.FunctionType(code.obj, namespace.obj, closure=cells), state)

    @classmethod
    def of(cls, items: Generator) -> _Frame:
        start, cells = items.children[5], _own_cells(items)
        state = tuple(map(nodes.contents, cells))
        if not HeapSnapshot(state).seen.keys().isdisjoint(map(id, cells)):
            raise items._refusal(Use.KEPT)
        return cls(start, state)

    def resumed(self) -> Generator:
        start, state = self.children
        items: Generator = generator(None, None, start, *[DEAD] * start.__code__.co_argcount)
        for cell, value in zip(_own_cells(items), state, strict=True):
            handlers.CELL.fill(cell, None, [value])
        return items


def _own_cells(items: Generator) -> list[Any]:
    step, names = items.children[2], items.children[5].__code__.co_cellvars
    return [
        cell for name, cell in zip(step.__code__.co_freevars, step.__closure__, strict=True) if name in names
    ]


def cursor(iterable: Any, is_new: bool) -> tuple[Any, Any]:
    """An iterator that a join can take apart: what it runs over, and a position. `is_new` if a call gave it."""
    iterable = values.boxed(iterable)
    if is_new and type(iterable) is Generator and iterable._can_be_inlined:
        frame = _Frame.of(iterable)
        iterable._move_to(_LEFT)
        return frame, None
    is_indexed = type(iterable) is not sequences.Rows or values.is_dynamic(iterable.source.length)
    if type(iterable) is Generator or (is_indexed and sequences.indexed(iterable) is not None):
        return iterable, 0
    return iterate(iterable), None


def advance(at: tuple[Any, Any]) -> tuple[Flag, Any, tuple[Any, Any]]:
    """Whether a `cursor` has another item, that item, and the next cursor."""
    iterable, position = at
    if type(iterable) is _Frame:
        return *(items := iterable.resumed())._advance(), (_Frame.of(items), None)
    if type(iterable) is Generator:
        return *iterable._advance(), at
    if position is None or (source := sequences.indexed(iterable)) is None:
        return *_next_of(iterable), at
    more = source.length is None or truth(position < source.length)
    (item,) = branches.either_way(more, lambda: (source.item(position),), lambda: (DEAD,), [source])
    return more, item, (iterable, position + 1)


def _next_of(iterator: Any) -> tuple[bool, Any]:
    item = dispatch.call(next)(iterator, DEAD)
    return item is not DEAD, item


def next_(items: Generator, *default: Any) -> Any:
    more, item = items._advance()
    otherwise = (lambda: default[0]) if default else lambda: branches.throw(StopIteration())
    return branches.either_way(more, lambda: item, otherwise, [item, default])
