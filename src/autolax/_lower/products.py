"""Add up the outer products of many iterations as one matrix product.

Each iteration of `w @ x` adds an outer product to the cotangent of `w`, which moves the whole matrix through
memory for one multiplication an element. It is far cheaper to collect the factors first.
"""

from collections.abc import Callable
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn

from autolax._lower.masks import Mask, negate, pick
from autolax._optimize.arrays import Arrays
from autolax._optimize.cost import depth_of_product
from autolax._optimize.graph import types_of

#: The iterations whose factors are multiplied at once. A shorter loop still pays for that many.
CHUNK = 32


def _is_outer_product(eqn: JaxprEqn) -> bool:
    if eqn.primitive.name != "dot_general":
        return False
    left, right, out = types_of([*eqn.invars, *eqn.outvars])
    saved = out.size - 8 * (left.size + right.size)
    return depth_of_product(eqn) == 1 and isinstance(saved, int) and saved >= 0


def factorise(pullback: Jaxpr, count: int) -> tuple[Jaxpr, Mask, Callable[[Arrays], Arrays]]:
    """Take the sums of outer products out of the first `count` outputs.

    Gives a jaxpr that has the factors first and lacks those outputs, which outputs they were, and a
    function from the stacked factors of several iterations to their totals.
    """
    made: dict[int, JaxprEqn] = {}  # By `id`, since a literal has no hash.
    for eqn in pullback.eqns:
        combines = eqn.primitive.name in ("add_any", "transpose") and all(id(x) in made for x in eqn.invars)
        if combines or _is_outer_product(eqn):
            made[id(eqn.outvars[0])] = eqn
    deferred = tuple(id(var) in made for var in pullback.outvars[:count])

    def factors(var: Any) -> list[Any]:
        eqn = made[id(var)]
        return list(eqn.invars) if _is_outer_product(eqn) else [f for x in eqn.invars for f in factors(x)]

    def multiply(stacked: Arrays) -> Arrays:
        left = iter(stacked)

        def total(var: Any) -> Any:
            eqn = made[id(var)]
            if not _is_outer_product(eqn):
                return eqn.primitive.bind(*map(total, eqn.invars), **eqn.params)
            summed, batch = (
                [tuple(n + 1 for n in s) for s in pair] for pair in eqn.params["dimension_numbers"]
            )
            numbers = tuple((0, *side) for side in summed), tuple(batch)
            return eqn.primitive.bind(next(left), next(left), **{**eqn.params, "dimension_numbers": numbers})

        return list(map(total, pick(deferred, pullback.outvars)))

    outs = [factor for var in pick(deferred, pullback.outvars) for factor in factors(var)]
    outs += [*pick(negate(deferred), pullback.outvars), *pullback.outvars[count:]]
    return (
        pullback.replace(outvars=outs, debug_info=pullback.debug_info.with_unknown_names()),
        deferred,
        multiply,
    )
