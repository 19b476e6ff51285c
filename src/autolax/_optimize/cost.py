"""What an equation costs, in units of one addition on one element.

A cost is infinite where the work is unbounded or the primitive unknown. Such an equation is run
exactly when the program runs it: never ahead of its condition, and never batched.
"""

import math
from collections.abc import Container, Iterable, Sequence

import jax
from jax.core import ShapedArray
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params

from autolax._optimize.graph import Node, types_of, walk
from autolax._optimize.target import TARGET

RESHAPES = {"reshape", "squeeze", "broadcast_in_dim"}
_FREE = RESHAPES | {"stop_gradient", "random_wrap", "random_unwrap", "name", "copy"}
_FREE |= {"optimization_barrier", "platform_index"}
_PER_ELEMENT = {
    1: """abs add add_any and ceil clamp clz complex conj convert_element_type eq floor ge gt imag integer_pow
        is_finite le lt max min mul ne neg nextafter not or population_count real reduce_precision round
        select_n shift_left shift_right_arithmetic shift_right_logical sign square sub xor""",
    4: "div rem rsqrt sqrt",
    40: """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erf_inv erfc exp exp2 expm1 log log1p
        log2 logistic pow sin sinh tan tanh""",
}
_PER_OUTPUT = {
    1: """bitcast_convert_type concatenate dynamic_slice empty gather iota look_up pad rev slice split stack tile
        transpose unstack""",
    150: """bessel_i0e bessel_i1e digamma lgamma random_bits random_fold_in random_seed random_split
        threefry2x32""",
}
_PER_INPUT = {
    1: """argmax argmin reduce reduce_and reduce_max reduce_min reduce_or reduce_prod reduce_sum reduce_xor
        scatter scatter-add scatter-max scatter-min scatter-mul scatter-sub""",
    8: "cummax cummin cumprod cumsum reduce_window_max reduce_window_min reduce_window_sum",
    100: "cholesky fft lu lu_pivots_to_permutation sort top_k triangular_solve",
}
ELEMENTWISE, _OUTPUT_RATE, _INPUT_RATE = (
    {name: rate for rate, names in table.items() for name in names.split()}
    for table in (_PER_ELEMENT, _PER_OUTPUT, _PER_INPUT)
)
_OUTPUT_RATE |= ELEMENTWISE | dict.fromkeys(_FREE, 0)
_CALLS = {"checkpoint", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "scan"}
_CALLS |= {"autolax_wide_call"}
_BRANCHES = {"cond": "branches", "autolax_cond": "arms"}
#: These generators draw other numbers under `vmap`.
_UNBATCHABLE_KEYS = [jax.random.key_dtype(name) for name in ("rbg", "unsafe_rbg")]


def _elements(types: Iterable[ShapedArray]) -> int:
    return sum(math.prod(getattr(each, "shape", ())) for each in types)


def nbytes(types: Iterable[ShapedArray]) -> int:
    return sum(each.size * each.dtype.itemsize for each in types)


def arms_of(eqn: JaxprEqn | None) -> Sequence[Jaxpr]:
    """The jaxprs among which its first operand chooses, if it is a branch. They take the other operands."""
    key = eqn and _BRANCHES.get(eqn.primitive.name)
    return eqn.params[key] if eqn and key and eqn.params.get("branches_platforms") is None else ()


def platform_variants(eqn: JaxprEqn | None) -> Sequence[Jaxpr]:
    """The same for a `lax.platform_dependent`, of whose jaxprs only one is ever compiled."""
    return eqn.params["branches"] if eqn and eqn.params.get("branches_platforms") else ()


def serial_cost(eqn: JaxprEqn) -> int:
    """The cost of an equation that does not vectorise, and 0 for any other."""
    rate, outs = TARGET.serial_work(eqn.primitive.name), types_of(eqn.outvars)
    return rate * _elements(outs) if rate and outs[0].dtype.kind not in "iu" else 0


def cost(eqn: JaxprEqn, nested: bool = False) -> float:
    name, params, ins, outs = eqn.primitive.name, eqn.params, types_of(eqn.invars), types_of(eqn.outvars)
    if name.startswith("random_") and any(each.dtype in _UNBATCHABLE_KEYS for each in ins):
        return math.inf
    if name == "dynamic_update_slice":
        return _elements(ins[1:2])
    if name in _OUTPUT_RATE:
        return serial_cost(eqn) or _OUTPUT_RATE[name] * _elements(outs)
    if name in _INPUT_RATE:
        return _INPUT_RATE[name] * _elements(ins)
    if name == "dot_general":
        return _elements(outs) * depth_of_product(eqn)
    if name == "conv_general_dilated":
        return _elements(outs) * _elements(ins[1:])
    if variants := platform_variants(eqn):
        costs = [sum(cost(inner, nested) for inner in jaxpr.eqns) for jaxpr in variants]
        return max(filter(math.isfinite, costs), default=math.inf)
    if name not in _CALLS and name not in _BRANCHES:
        return math.inf
    # Only a branch that we turn into a select ourselves is spared a copy of its operands for each lane.
    opened = not nested and (arms_of(eqn) or name == "jit")
    total = sum(cost(inner, not opened) for jaxpr in jaxprs_in_params(params) for inner in jaxpr.eqns)
    total = total * (params.get("length") or 1) + (0 if opened else _elements(ins))
    return math.inf if name in _BRANCHES and total > TARGET.batched_arms else total


def depth_of_product(eqn: JaxprEqn) -> int:
    """How many terms a `dot_general` adds up for each element of its result."""
    shape: tuple[int, ...] = types_of(eqn.invars)[0].shape
    return math.prod(shape[int(axis)] for axis in eqn.params["dimension_numbers"][0][0])


def total_cost(nodes: Iterable[Node]) -> float:
    return sum(cost(node.eqn) / len(node.siblings) for node in nodes if node.eqn)


def is_negligible(roots: Iterable[Node], given: Container[Node] = ()) -> bool:
    """Is computing `roots` from `given` too little work to mind?"""
    return total_cost(walk(roots, given)) <= TARGET.negligible


def varying_cost(roots: Iterable[Node]) -> float:
    """The work for `roots` that has to be done anew on each iteration."""
    return total_cost(node for node in walk(roots) if node.inputs)


def memory(eqn: JaxprEqn) -> int:
    """The bytes of all that it computes, as if nothing were fused or freed."""
    if eqn.primitive.name in _FREE:
        return 0
    if variants := platform_variants(eqn):
        return max(sum(map(memory, jaxpr.eqns)) for jaxpr in variants)
    inside = sum(memory(inner) for jaxpr in jaxprs_in_params(eqn.params) for inner in jaxpr.eqns)
    return inside + nbytes(types_of(eqn.outvars))


def may_not_end(jaxpr: Jaxpr) -> bool:
    """Does it hold a `while`, at any depth?"""
    inner = (each for eqn in jaxpr.eqns for each in jaxprs_in_params(eqn.params))
    return any(eqn.primitive.name == "while" for eqn in jaxpr.eqns) or any(map(may_not_end, inner))


def is_plain(jaxpr: Jaxpr, *operands: jax.Array) -> bool:
    """May it be rearranged? Not with effects, symbolic shapes or sharded types, nor while NaNs are hunted."""
    is_hunting = jax.config.jax_debug_nans or jax.config.jax_debug_infs
    return not (jaxpr.effects or is_hunting) and has_plain_types(jaxpr, *operands)


def has_plain_types(jaxpr: Jaxpr, *operands: jax.Array) -> bool:
    if jax.sharding.get_abstract_mesh().manual_axes:
        return False
    avals, pending = set(map(jax.typeof, operands)), [jaxpr]
    for inner in pending:
        avals.update(var.aval for var in inner.invars)
        for eqn in inner.eqns:
            # `rng_uniform` declares no effect, yet two calls of it differ.
            if eqn.primitive.name == "rng_uniform" or not isinstance(eqn.params.get("length", 0), int):
                return False
            avals.update(var.aval for var in eqn.outvars)
            pending += jaxprs_in_params(eqn.params)
    return all(
        isinstance(aval, ShapedArray)
        and all(isinstance(n, int) for n in aval.shape)
        and not any(aval.sharding.spec)
        for aval in avals
    )
