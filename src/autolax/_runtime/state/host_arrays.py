"""NumPy arrays that JAX cannot hold: of records, objects, strings or dates, and subclasses such as masked ones.

They are never boxed, so they work as long as nothing traced decides what is in them. So it is for a plain array
whose memory is theirs, or is kept by an object of a library.
"""

from __future__ import annotations

import types
from collections.abc import Hashable
from typing import Any

import numpy as np

from autolax._errors import ConversionError, quoted
from autolax._libraries import is_users_module
from autolax._runtime.state import shapes, structure, values
from autolax._runtime.state.structure import Parts, Shape


def is_one(obj: object) -> bool:
    return isinstance(obj, (np.ndarray, np.void)) and not values.is_array(obj)


class _Contents(Shape):
    """Lets a journal see a change, undo it, and watch the objects that are held."""

    def open(self, obj: Any) -> tuple[Hashable, Parts]:
        data, mask = np.asarray(obj), np.ma.getmask(obj).tobytes()
        if data.dtype.hasobject:
            fields = [data[name] for name in data.dtype.names] if data.dtype.names else [data]
            plain = tuple(tuple(x.flat) if x.dtype.kind == "T" else x.tobytes() for x in fields)
            return (_Saved(data), plain, mask), [item for x in fields if x.dtype == object for item in x.flat]
        return (_Saved(data), data.tobytes(), mask), ()

    def fill(self, obj: Any, layout: Any, parts: Parts) -> None:
        np.asarray(obj)[...] = layout[0].copy
        if isinstance(obj, np.ma.MaskedArray):
            mask = np.frombuffer(layout[2], np.ma.make_mask_descr(obj.dtype) if layout[2][1:] else bool)
            obj.mask = mask.reshape(obj.shape) if mask.size == obj.size else mask[0]


class _Saved:
    """A copy that takes no part in the comparison of layouts."""

    def __init__(self, data: Any) -> None:
        self.copy = data.copy()

    def __eq__(self, other: object) -> bool:
        return True

    def __hash__(self) -> int:
        return 0


CONTENTS = _Contents()


def attribute(obj: Any, name: str, array: Any) -> Any:
    """The box of `array`, which is `obj.name`. A library that keeps it would never see a traced store."""
    box = values.boxed(array)
    if type(box) is values.Value and shapes.shape_of(obj) is None and not isinstance(obj, type):
        is_users = is_users_module(type(obj).__module__) or isinstance(obj, types.FunctionType)
        is_plain = is_users and any(
            name in getattr(each, "__dict__", ()) for each in (obj, *type(obj).__mro__)
        )
        is_native = isinstance(structure.on_class(obj, name), types.GetSetDescriptorType)
        if (is_native or not is_plain) and np.may_share_memory(array, getattr(obj, name)):
            box.lender = obj
    return box


def check_can_leave_the_host(box: values.Value) -> None:
    """The contents of `box` are about to be traced, which others that use its memory would miss."""
    data = box.held
    while isinstance(data, np.ndarray) and not is_one(data):
        data = data.base  # That of `records["mass"]` is `records`.
    if is_one(data):
        raise refusal(data)
    if box.lender is not None:
        raise ConversionError(
            f"this array belongs to a {type(box.lender).__name__}, and a traced value or condition changes it",
            "That object would not see the change. Take a `.copy()` of the array, and work on that.",
        )


def refusal(array: Any, name: str = "an object") -> ConversionError:
    kind = f"dtype {array.dtype}" if type(array) in (np.ndarray, np.void) else f"class {type(array).__name__}"
    what = "this is in" if name == "an object" else f"{quoted(name)} is"
    return ConversionError(
        f"{what} a NumPy array of {kind}, which JAX cannot hold, and a traced value or condition changes it",
        "Keep plain arrays of numbers, one for each field, or change a `.copy()` of the field.",
    )
