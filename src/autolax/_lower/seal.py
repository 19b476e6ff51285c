"""A call that partial evaluation cannot open.

When JAX 0.10 differentiates a `scan` it drops the rule of every `custom_jvp` left in the body, so a
second derivative would meet a bare `lax.while_loop`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from jax.extend.core import Jaxpr

from autolax._lower.jaxprs import Arrays, primitive, run, trace
from autolax._lower.lanes import Lanes, axes


def sealed(fn: Callable[[], Arrays]) -> Arrays:
    jaxpr, consts = trace(fn)
    outs: Arrays = _sealed_p.bind(*consts, jaxpr=jaxpr)
    return outs


def _batch(axis: Any, args: Any, dims: Any, *, jaxpr: Jaxpr) -> Any:
    lanes, mapped = Lanes(axis), tuple(dim is not None for dim in dims)
    args = lanes.front(args, dims, mapped)
    reached = lanes.reached(jaxpr, args, mapped)
    return sealed(partial(lanes.map(partial(run, jaxpr), mapped, reached), *args)), axes(reached)


_sealed_p = primitive(
    "autolax_sealed",
    lambda *args, jaxpr: run(jaxpr, *args),
    lambda *_, jaxpr: ([var.aval for var in jaxpr.outvars], jaxpr.effects),
    _batch,
)
