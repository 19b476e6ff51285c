"""A call that partial evaluation cannot open, and that may be compiled as something simpler."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from jax.extend.core import Jaxpr

from autolax._lower.jaxprs import Arrays, out_types, run, trace
from autolax._lower.lanes import Lanes, axes, reached
from autolax._lower.primitives import differentiate, primitive, transpose


def sealed(fn: Callable[..., Arrays], *args: Any, shortcut: Callable[..., Arrays] | None = None) -> Arrays:
    """`fn(*args)`. If nothing transforms the call, `shortcut`, which has the same values, runs instead."""
    jaxpr, consts = trace(fn, *args)
    skip = len(consts)
    impl = (lambda *operands: shortcut(*operands[skip:])) if shortcut else None
    return _bind(*consts, *args, jaxpr=jaxpr, shortcut=impl)


def _batch(axis: Any, args: Any, dims: Any, *, jaxpr: Jaxpr, shortcut: Any) -> Any:
    lanes, mapped = Lanes(axis), tuple(dim is not None for dim in dims)
    outs = reached(jaxpr, lanes, mapped)
    wide = lanes.map(partial(run, jaxpr), mapped, outs)
    return sealed(wide, *lanes.front(args, dims, mapped)), axes(outs)


_bind = primitive(
    "autolax_sealed",
    lambda *args, jaxpr, shortcut: shortcut(*args) if shortcut else run(jaxpr, *args),
    lambda *args, jaxpr, shortcut: (out_types(jaxpr), jaxpr.effects),
    lambda args, tangents, *, jaxpr, shortcut: differentiate(partial(run, jaxpr), args, tangents),
    lambda cotangents, *args, jaxpr, shortcut: transpose(jaxpr, cotangents, args),
    _batch,
)
