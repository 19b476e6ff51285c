"""A call of NumPy, SciPy, `math` or `cmath`: put its arguments in one form, and pick what runs it."""

from __future__ import annotations

from typing import Any

import numpy as np

from autolax._runtime.core import stand_in
from autolax._runtime.core.callables import special_method
from autolax._runtime.heap.snapshots import HeapSnapshot
from autolax._runtime.overloads import numpy_rules, numpy_table
from autolax._runtime.staging import stacks
from autolax._runtime.staging.splitting import operation
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind


@operation(operands=None)
def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function of NumPy, SciPy, `math` or `cmath`."""

    overload, kind = numpy_table.overload_of(function)
    if overload:
        args = tuple(_unwrapped(arg, "__float__" if kind is Kind.PYTHON else "__array__") for arg in args)
    args = tuple(stacks.stacked_lists((values.boxed(arg),))[0] for arg in args)
    if overload and kind is Kind.NUMPY:
        args, kwargs = numpy_table.by_name(function, args, kwargs)
    if isinstance(function, np.ufunc) and len(args) > function.nin:
        args, kwargs = args[: function.nin], kwargs | {"out": args[function.nin :]}
    if overload and kwargs.get("out") is not None:
        return numpy_rules.with_out(function, *args, **kwargs)
    if (result := stand_in.taken_over(call, function, args, kwargs)) is not NotImplemented:
        return result
    return numpy_rules.rule_of(function)(function, *args, **kwargs)


def _unwrapped(arg: Any, protocol: str) -> Any:
    """The number or the array that one of the user's objects says it is."""
    method = special_method(arg, protocol)
    overrides = hasattr(type(arg), "__array_ufunc__") or hasattr(type(arg), "__array_function__")
    return method() if method and not overrides and HeapSnapshot(arg, method).reaches_arrays else arg
