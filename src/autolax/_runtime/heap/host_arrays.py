"""NumPy arrays that JAX cannot hold: of records, objects, strings or dates, and subclasses such as masked ones.

They are never boxed, so they work as long as nothing traced decides what is in them. The same goes for a plain
array that shares memory with one of them, or with an object of a library.
"""

from __future__ import annotations

import array
import types
import weakref
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autolax._errors import ConversionError, quoted
from autolax._libraries import is_users_module
from autolax._runtime.core.handlers import handler_of
from autolax._runtime.core.nodes import UNNAMED, Children, NodeHandler, on_class
from autolax._runtime.values import values
from autolax._runtime.values.values import Value

_BUFFERS = (array.array, bytearray, memoryview, np.nditer)


def is_one(obj: object) -> bool:
    return isinstance(obj, (np.ndarray, np.void)) and not values.is_array(obj)


class _Contents(NodeHandler):
    """Lets a heap snapshot see a change, undo it, and watch the objects that are held."""

    def open(self, obj: Any) -> tuple[Hashable, Children]:
        data, mask = np.asarray(obj), np.ma.getmask(obj)
        fields = [data[name] for name in data.dtype.names] if data.dtype.names else [data]
        plain = tuple(tuple(x.flat) if x.dtype.kind == "T" else x.tobytes() for x in fields)
        held = [item for x in fields if x.dtype == object for item in x.flat]
        own = [vars(obj)] if is_users_module(type(obj).__module__) and hasattr(obj, "__dict__") else []
        return (_Saved(data.copy(), mask.copy()), plain, mask.tobytes()), held + own

    def fill(self, obj: Any, aux: Any, children: Children) -> None:
        np.asarray(obj)[...] = aux[0].data
        if (mask := np.ma.getmask(obj)) is not np.ma.nomask:
            mask[...] = aux[0].mask


@dataclass(frozen=True)
class _Saved:
    """Copies to restore from. They take no part in the comparison of aux data."""

    data: np.ndarray[Any, Any] = field(compare=False)
    mask: np.ndarray[Any, Any] | np.bool_ = field(compare=False)


CONTENTS = _Contents()


def owners_of(data: object) -> list[Any]:
    """`data`, and what it takes its memory from: for `records["mass"]` that is `records`."""
    found = [data]
    while isinstance(found[-1], (np.ndarray, np.void)) and found[-1].base is not None:
        found.append(found[-1].base)
    return found


def attribute(obj: object, name: str, data: object) -> Any:
    """The box of `data`, which is `obj.name`. A library that keeps it would never see a traced store."""
    box = values.boxed(data)
    if box is not data and handler_of(obj) is None and not isinstance(obj, type):
        is_users = is_users_module(type(obj).__module__) or isinstance(obj, types.FunctionType)
        is_plain = is_users and any(name in getattr(x, "__dict__", ()) for x in (obj, *type(obj).__mro__))
        is_native = isinstance(on_class(obj, name), types.GetSetDescriptorType)
        if (is_native or not is_plain) and np.may_share_memory(data, getattr(obj, name)):
            share(box, obj)
    return box


def share(box: Value, other: object) -> None:
    """`other` uses the memory of `box`, for as long as it lives."""
    box.base.eager.sharers += (weakref.ref(other) if type(other).__weakrefoffset__ else lambda: other,)


def note_sharers(result: Any, given: list[tuple[Value, Any]]) -> Any:
    """A library may keep the arrays that it was `given` in its `result`, as an interpolator does."""
    for obj in (result if type(result) in (list, tuple) else [result]) if given else ():
        is_box = type(obj) is Value
        parts = [obj.held] if is_box else [obj, *getattr(obj, "__dict__", {}).values()]
        for part in (part for part in parts if isinstance(part, np.ndarray)):
            for box in (box for box, data in given if np.may_share_memory(data, part)):
                share(box, obj)
                if is_box:
                    share(obj, box.base)
    return result


def check_can_leave_the_host(box: Value) -> None:
    """The contents of `box` are about to be traced, which others that use its memory would miss."""
    if type(box.held) is not np.ndarray:
        return
    owners = owners_of(box.held)
    for owner in filter(is_one, owners):
        raise refusal(owner)
    others = [*(sharer() for sharer in box.eager.sharers), *(x for x in owners if isinstance(x, _BUFFERS))]
    for other in others:
        if other is None or (type(other) is Value and other.base is box):
            continue
        is_array = values.is_numeric(other) or type(other) is np.ndarray
        what = "another array" if is_array else f"a {type(other).__name__}"
        raise ConversionError(
            f"this array shares its memory with {what}, and a traced value or condition changes it",
            "The other would not see the change. Give one of them a `.copy()`.",
        )


def refusal(data: Any, name: str = UNNAMED) -> ConversionError:
    kind = f"dtype {data.dtype}" if type(data) in (np.ndarray, np.void) else f"class {type(data).__name__}"
    what = "this is in" if name is UNNAMED else f"{quoted(name)} is"
    return ConversionError(
        f"{what} a NumPy array of {kind}, which JAX cannot hold, and a traced value or condition changes it",
        "Keep plain arrays of numbers, one for each field, or change a `.copy()` of the field.",
    )
