"""The operations that a lower layer needs and a higher layer implements.

Python enters the runtime from below: `a[i]` calls a method of `Value`, and subscripts are implemented several
layers up. So such a method forwards to a slot here. `_runtime/wiring.py` fills the slots. Read a slot when it is
needed, as `dispatch.call(fn)`, and do not import it by name.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import jax

from autolax._runtime.core.stand_in import Flag

# Calls.
rewrite: Callable[[types.FunctionType, Sequence[types.CellType]], types.FunctionType]
"""The compiler's copy of a function, closed over these cells. Raises `Unconvertible` if it has no source."""
convert: Callable[[Any], Callable[..., Any]]
"""The converted copy of a function, whoever wrote it."""
call: Callable[[Any], Callable[..., Any]]
"""What converted code calls in place of a callable: its converted copy, its overload, or itself."""
call_library: Callable[..., Any]
"""Calls a function of JAX or of a library built on it. The function comes first, and then its arguments."""
call_numeric: Callable[..., Any]
"""The same for a function of NumPy, SciPy or `math`."""
call_on_selection: Callable[..., Any]
"""Runs `call_library` or `call_numeric` on an argument whose length is traced, such as `x[x > 0]`."""

hand_over: Callable[..., None]
"""Calls a function of the host that keeps its arguments, on each run and on the paths that get here."""

# Operations on any object.
get_attribute: Callable[[Any, str], Any]
get_item: Callable[[Any, Any], Any]
each: Callable[[Any, Callable[[Any], Any]], None]
"""Calls a function on each item of an iterable, in a loop that may be staged."""
split: Callable[..., Any]
"""Calls a function once for each alternative of its arguments, and joins the results."""
with_static_sizes: Callable[[Any, Any], Any]
"""Specialises the call on the sizes of a stand-in, and gives it with those. If it cannot, it raises the refusal given."""
pack_on_every_path: Callable[[Any], None]
"""Moves the items of a container into a buffer, if they are in one on some path."""

# Operations on arrays and traced numbers.
operate: Callable[..., Any]
array_attribute: Callable[[Any, str], Any]
array_truth: Callable[[Any], Flag]
read_array: Callable[[Any, Any], Any]
write_array: Callable[[Any, Any, Any], None]
shield: Callable[[Any], jax.Array]
"""Masks the cotangent of a tracer on the lanes that have raised an exception."""
for_jax: Callable[[Any], Any]
"""The data of a number or an array, in JAX's width."""
