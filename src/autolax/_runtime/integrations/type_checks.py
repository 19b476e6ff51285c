"""The wrappers of beartype and jaxtyping. They check values of the eager types, and the function gets its boxes."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from autolax._libraries import Owner, is_type_check
from autolax._runtime.core import dispatch, handlers, nodes, width
from autolax._runtime.core.stand_in import StandIn, example_of
from autolax._runtime.heap.hooks import Integration
from autolax._runtime.staging import materialising
from autolax._runtime.values import choices, markers, values
from autolax._runtime.values.values import Kind


class TypeChecks(Integration):
    def callee(self, fn: object, owner: Owner) -> Callable[..., Any] | None:
        return functools.partial(_call, fn) if is_type_check(fn) else None


class _Examples(materialising.Materialiser):
    def __init__(self) -> None:
        super().__init__(lambda box: box.data if box.kind is Kind.JAX else values.dummy(box))

    def other(self, stand_in: StandIn) -> Any:
        return example_of(stand_in)

    def decide(self, obj: Any) -> Any:
        return choices.possible(markers.as_choice(obj))[0][1]


def _call(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    results, wrapped = [], (wrapper.__kwdefaults__ or {}).get("__beartype_func", wrapper.__wrapped__)

    @width.widened
    def inner(*_: object, **__: object) -> Any:
        results.append(dispatch.call(wrapped)(*args, **kwargs))
        return _Examples()(results[0])

    examples, keyword_examples = _Examples()((args, kwargs))
    _around(wrapper, wrapped, inner, 2)(*examples, **keyword_examples)
    return results[0]


def _around(fn: Any, old: object, new: object, depth: int) -> Any:
    """A copy of the closure `fn` that calls `new` in place of `old`."""
    if fn is old or type(fn) is not types.FunctionType or not depth:
        return new if fn is old else fn
    aux, (closure, *others) = handlers.FUNCTION.open(fn)
    cells = [types.CellType(_around(nodes.contents(cell), old, new, depth - 1)) for cell in closure or ()]
    return handlers.FUNCTION.build(None, aux, [tuple(cells), *(new if x is old else x for x in others)])
