"""Globals and closed-over values: they outlive the call, and the compiled function cannot write to them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from autolax._errors import ConversionError
from autolax._runtime.state import aliases, forms, structure, text, values
from autolax._runtime.state.context import OUTSIDE, here, note
from autolax._runtime.state.journal import Snapshot


def outer(value: Any, name: str = "a global") -> Any:
    """The value of a name that belongs to no converted function."""
    if type(value) in structure.ATOMS:
        return value
    root = here.scope.root
    if root.outer_state is not None and id(value) not in root.outer_state.seen:
        for journal in root.journals:
            journal.watch([value], name)
    elif root.outer_state is None and here.scope is not OUTSIDE:
        root.outer_objects[id(value)] = value
    return values.boxed(value)


def writes(*thunks: Any) -> None:
    """Declares the `global` and `nonlocal` names that a function assigns, each by a lambda that reads it."""
    for thunk in thunks:
        code = thunk.__code__
        if thunk.__closure__:
            outer(thunk.__closure__[0], code.co_freevars[0])
        else:
            global_variable(thunk.__globals__, code.co_names[0])


def global_variable(namespace: dict[str, Any], name: str) -> None:
    """Watch a global that is about to be assigned."""
    if here.scope is not OUTSIDE:
        outer(
            here.scope.root.globals.setdefault((id(namespace), name), structure.Global(namespace, name)), name
        )


def is_outer(obj: Any) -> bool:
    state = here.scope.root.outer_state
    return state is not None and state.is_old(obj)


def is_traced(value: Any) -> bool:
    parts = forms.walk(text.frozen(value))
    return any(
        type(p) is forms.Either or (type(p) is forms.Leaf and _is_traced_data(p.source)) for p in parts
    )


def _is_traced_data(data: Any) -> bool:
    return not isinstance(data, np.ndarray) and (not values.is_array(data) or isinstance(data, values.Tracer))


def as_host_effect(snapshot: Snapshot) -> Callable[[], None] | None:
    """Entries added to a global log or cache under a traced condition, as an action to be done once."""
    obj, old = snapshot.obj, snapshot.parts
    scope = here.scope
    if (
        not is_outer(obj)
        or not isinstance(obj, (list, dict, set))
        or (scope.axis is not None and scope.is_static)
    ):
        return None
    layout, parts = snapshot.shape.open(obj)
    grew = len(obj) > len(snapshot.layout if isinstance(obj, set) else old)  # type: ignore[arg-type]
    if not grew or any(a is not b for a, b in zip(old, parts, strict=False)) or is_traced(parts[len(old) :]):
        return None
    added = obj[len(old) :] if isinstance(obj, list) else obj.copy()

    def apply() -> None:
        note("host effect", "it adds to a global once for each trace, whichever path is taken")
        if isinstance(obj, list):
            obj.extend(added)
            aliases.identity_of(obj).spoil(aliases.LOG)
        else:
            obj.update(added)

    return apply


def refusal(name: str, site: Any) -> ConversionError:
    return ConversionError(
        f"a traced value is written to `{name}`, which outlives the compiled call",
        "Return the value, or keep it in an object that is passed as an argument.",
        site,
    )
