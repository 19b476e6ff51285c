"""What `flax.linen` keeps behind a module while it runs: its variables, and counters for layer names and keys.

A block changes these through no object that it names, so each block's heap snapshot is handed a view of them.
Nothing here imports flax.
"""

from __future__ import annotations

import copy
import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from autolax._errors import ConversionError
from autolax._libraries import Owner
from autolax._runtime.calls import roots
from autolax._runtime.core import callables, dispatch
from autolax._runtime.core.context import OUTSIDE, here
from autolax._runtime.core.nodes import Children, NodeHandler, Same, on_class
from autolax._runtime.heap.hooks import Integration, NeedsCallersTrace
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.staging import materialising
from autolax._runtime.values import choices

Slot = tuple[Same, Any]
"""A dict, and a key of it."""


class Linen(Integration):
    def callee(self, fn: object, owner: Owner) -> Callable[..., Any] | None:
        is_converted = owner is Owner.JAX and here.scope is not OUTSIDE and _is_users_method(fn)
        return functools.partial(_call_method, fn) if is_converted else None

    def extend_snapshot(self, heap: HeapSnapshot, roots: Sequence[object]) -> HeapSnapshot:
        running = sys.modules["flax.linen.module"]._context.module_stack
        bound = _bound([*running, *heap.seen.values()])
        modules = [obj for obj in bound if isinstance(obj, sys.modules[self.module].Module)]
        # `setup` runs when a module is first used, and must not be undone with an arm.
        if waiting := [m for m in modules if not m._state.in_setup and m._state.setup_called.name != "DONE"]:
            for module in waiting:
                module._try_setup()
            return self.extend_snapshot(HeapSnapshot(*roots), roots)
        return HeapSnapshot(State([obj.scope for obj in bound], modules), *roots) if bound else heap

    def around_library_call(self, objects: Iterable[object]) -> AbstractContextManager[object]:
        """linen finds the methods to run by itself, and the user's have to be converted."""
        return sys.modules[self.module].intercept_methods(_convert)  # type: ignore[no-any-return]

    @contextmanager
    def around_trace(self, *arguments: object) -> Iterator[None]:
        if _bound(HeapSnapshot(*arguments).seen.values()):
            raise NeedsCallersTrace
        heap = self.extend_snapshot(HeapSnapshot(), ())
        try:
            yield
        finally:
            if heap.changed():
                heap.roll_back()
                raise NeedsCallersTrace

    def is_compared_by_value(self, obj: object) -> bool:
        return type(obj) is sys.modules["flax.core"].Scope


def _convert(proceed: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], context: Any) -> Any:
    module, method = context.module, context.orig_method.func
    if module._state.in_setup or not callables.holds_user_code(method):
        return proceed(*args, **kwargs)
    is_direct = here.scope.computed.pop((Same(module), method), False)
    converted = dispatch.call(method) if is_direct else roots.Handed(method, may_be_cached=True)
    return converted(module, *args, **kwargs)


def _method_of(function: object) -> tuple[Any, Any]:
    if isinstance(function, types.MethodType):
        return function.__self__, function.__func__
    return function, on_class(function, "__call__")


def _is_users_method(function: object) -> bool:
    """Whether this calls a method of the user's, and linen does nothing with what goes in and out."""
    module, wrapper = _method_of(function)
    code = getattr(wrapper, "__code__", None)
    if code is None or code.co_name != "wrapped_module_method":
        return False
    context = sys.modules["flax.linen.module"]._context
    is_watched = any(context.capture_stack) or context.call_info_stack or module._state.in_setup
    return not is_watched and callables.holds_user_code(wrapper.__wrapped__)


def _call_method(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a module's method so that its arguments keep their boxes, as in any other call of the user's code."""
    module, wrapper = _method_of(function)
    here.scope.computed[Same(module), wrapper.__wrapped__] = True
    with sys.modules["flax.linen"].intercept_methods(_convert):
        return function(*args, **kwargs)


def _bound(objects: Iterable[Any]) -> list[Any]:
    linen = sys.modules["flax.linen"]
    return [x for x in objects if isinstance(x, (linen.Module, linen.Variable)) and x.scope is not None]


class _InDoubt:
    """A count that differs between paths."""

    def _refuse(self, *_: object) -> NoReturn:
        raise ConversionError(
            "linen counts the layers that are made and the keys that are drawn, and here that depends on a traced value",
            "Make the layer before the branch or loop, or give it a `name`. Draw one key before it, and split that.",
        )

    __add__ = __format__ = _refuse


_IN_DOUBT = _InDoubt()


def _slots(table: dict[Any, Any]) -> Iterator[tuple[Slot, Any]]:
    for key, value in table.items():
        yield from _slots(value) if type(value) is dict else [((Same(table), key), value)]


class State:
    """linen's hidden state as one object. Its children are the counts, the places of the variables, and their values."""

    def __init__(self, scopes: list[Any], modules: list[Any]) -> None:
        self._reservations = [scope.reservations for scope in scopes]
        self._counters = [scope.root.rng_counters for scope in scopes]
        self._counters += [module._state.autoname_cursor for module in modules]
        self._roots = {id(scope.root): scope.root for scope in scopes}.values()
        self._scopes = [(each, each.scope, copy.deepcopy(each.scope.reservations)) for each in modules]
        self._known: dict[Hashable, Any] = {}

    def _counts(self) -> dict[Slot, Any]:
        found = {slot: count for table in self._counters for slot, count in _slots(table) if count != 0}
        for names in self._reservations:
            found |= {(Same(names), name): frozenset(uses) for name, uses in names.items()}
        return found

    def _variables(self) -> dict[Slot, Any]:
        found: dict[Slot, Any] = {}
        for root in self._roots:
            for name, table in root._variables.items():
                found.update(_slots(table) if root.is_mutable_collection(name) else ())
        return found

    def children(self) -> Children:
        for module, scope, names in self._scopes:
            if module.scope is not scope:  # A call has used it up, and the heap snapshot may put it back.
                scope.reservations.clear()
                scope.reservations.update(copy.deepcopy(names))
        # A heap snapshot compares by identity, so equal children have to be one object.
        counts, variables = frozenset(self._counts().items()), self._variables()
        places = _Places(variables)
        return [
            self._known.setdefault(counts, counts),
            self._known.setdefault((_Places, *variables), places),
            self._known.setdefault(tuple(map(id, variables.values())), tuple(variables.values())),
        ]

    def fill(self, children: Children) -> None:
        counts, places, values = children
        self._set_counts([dict(each) for _, each in choices.options_of(counts)])
        try:
            values = materialising.Materialiser()(values) if type(places) is _Places else None
        except materialising.Undecided:
            values = None
        if values is None:
            raise ConversionError(
                "which variables a linen module has, or what it has sown, depends on a traced value",
                "Make the variables outside the branch or loop. For `init`, use the function that is not converted.",
            )
        wanted = dict(zip(places.slots, values, strict=True))
        for table, key in self._variables().keys() - wanted.keys():
            del table.obj[key]
        for (table, key), value in wanted.items():
            table.obj[key] = value

    def _set_counts(self, paths: list[dict[Slot, Any]]) -> None:
        for slot in set(self._counts()).union(*paths):
            (table, key), found = slot, {path.get(slot, 0) for path in paths}
            count = found.pop() if len(found) == 1 else _IN_DOUBT
            if not any(table.obj is names for names in self._reservations):
                table.obj[key] = count
            elif type(count) is frozenset:
                table.obj[key] = set(count)
            else:
                table.obj.pop(key, None)


class _Handler(NodeHandler):
    def open(self, obj: Any) -> tuple[Hashable, Children]:
        return None, obj.children()

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        obj.fill(children)


def handler_of_class(cls: type) -> NodeHandler | None:
    return _Handler() if cls is State else None


class _Places:
    """Where the variables are. A join takes it whole, where it would join a tuple item by item."""

    def __init__(self, variables: dict[Slot, Any]) -> None:
        self.slots = tuple(variables)
