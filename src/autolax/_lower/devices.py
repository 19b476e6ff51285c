"""Control flow whose path differs between the devices of a `shard_map`.

JAX marks where a replicated value meets a varying one with `pvary`, whose transpose is a `psum`.
In a block that only some devices run, that sum would hang, or pair up the wrong iterations. So the
operands are made varying before the block, and the marks inside it become a change of type only.
"""

from collections.abc import Iterator
from typing import Any

import jax
from jax import lax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, Primitive, subjaxprs
from jax.interpreters import ad, batching, mlir

from autolax._lower.edit import rewrite, rewrite_params
from autolax._lower.jaxprs import in_types, run, trace
from autolax._lower.types import vary, varying, with_varying
from autolax._optimize.arrays import Arrays


def _transpose(
    cotangent: jax.Array, x: ad.UndefinedPrimal, *, over: frozenset[str], summed: tuple[str, ...]
) -> Arrays:
    return [_retype_p.bind(lax.psum(cotangent, summed), over=varying(x.aval), summed=())]


# The identity, typed as varying `over` these axes. Its transpose sums only over those `summed`.
_retype_p = Primitive("autolax_retype")
_retype_p.def_impl(lambda x, **_: x)
_retype_p.def_abstract_eval(lambda x, *, over, summed: with_varying(x, over))
mlir.register_lowering(_retype_p, lambda ctx, x, **_: [x])
ad.deflinear2(_retype_p, _transpose)
batching.defvectorized(_retype_p)


def retype(x: jax.Array, to: ShapedArray) -> Any:
    """`x`, typed as varying just as `to` does, in a block where every device is on its own."""
    return x if varying(jax.typeof(x)) == varying(to) else _retype_p.bind(x, over=varying(to), summed=())


def _collective_axes(jaxpr: Jaxpr) -> Iterator[str]:
    for eqn in jaxpr.eqns:
        if eqn.primitive.name not in ("pvary", "axis_index"):
            names = eqn.params.get("axis_name", eqn.params.get("axes", ()))
            yield from names if isinstance(names, tuple) else [names]
    for inner in subjaxprs(jaxpr):
        yield from _collective_axes(inner)


def localise(chosen_by: jax.Array, block: Jaxpr, args: Arrays) -> tuple[Jaxpr, Arrays]:
    """The same block and its arguments, such that its derivative needs no communication between devices."""
    local = varying(jax.typeof(chosen_by))
    if local:
        # Devices that meet in a collective must be on the same path, whatever the types say.
        local -= set(_collective_axes(block))
    if not local:
        return block, args

    def edit(eqn: JaxprEqn) -> Any:
        if eqn.primitive.name != "pvary":
            return eqn.replace(params=rewrite_params(eqn.params, edit))
        summed = tuple(axis for axis in eqn.params["axes"] if axis not in local)
        return eqn.replace(
            primitive=_retype_p, params={"over": varying(eqn.outvars[0].aval), "summed": summed}
        )

    def as_traced(*args: jax.Array) -> Arrays:
        return run(rewrite(block, edit), *map(retype, args, in_types(block)))

    args = [vary(x, local) for x in args]
    return trace(as_traced, *args)[0], args
