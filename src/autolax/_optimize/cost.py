"""What an equation costs, in units of one addition on one element.

A cost is infinite where the work is unbounded or the primitive unknown. Such an equation is run
exactly when the program runs it: never ahead of its condition, and never batched.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxprs_in_params

from autolax._optimize.graph import Node

#: The most that running every arm and selecting may cost on a CPU, where a branch costs next to nothing.
CHEAP_ARMS = 32
#: The most that the arms of a branch may cost for all of them to run in a batched loop.
BATCHED_ARMS = 400
#: From this many units for each element moved through memory, batching pays for the move.
DENSE = 8
#: Work beside which it is no matter that a search or a scatter takes one element at a time.
SCALAR_PASS = 32
#: Work that is too little to mind if it is done twice, or when it is not needed.
REPEATED_WORK = 64
#: From JAX 0.12, XLA's CPU back end compiles loops differently, and other forms of them are fastest.
OLD_LOOPS = jax.__version_info__ < (0, 12)

RESHAPES = {"reshape", "squeeze", "broadcast_in_dim"}
_FREE = RESHAPES | {"stop_gradient", "random_wrap", "random_unwrap", "name", "copy", "optimization_barrier"}
_PER_ELEMENT = {
    1: """abs add add_any and ceil clamp clz complex conj convert_element_type eq floor ge gt imag integer_pow
        is_finite le lt max min mul ne neg nextafter not or population_count real reduce_precision round
        select_n shift_left shift_right_arithmetic shift_right_logical sign square sub xor""",
    4: "div rem rsqrt sqrt",
    40: """acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erf_inv erfc exp exp2 expm1 log log1p
        log2 logistic pow sin sinh tan tanh""",
}
_PER_OUTPUT = {
    1: """bitcast_convert_type concatenate dynamic_slice gather iota look_up pad rev slice split stack tile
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
#: On a CPU, XLA computes these on floats one element at a time, so a batch of them is no faster than a loop.
_ONE_BY_ONE = {"pow": 240} | dict.fromkeys(["atan2", "cbrt", "digamma", "lgamma", "rem", "tan"], 600)
_ONE_BY_ONE |= {"cos": 160, "sin": 160, "acos": 600, "asin": 600, "atan": 600} if OLD_LOOPS else {}
ELEMENTWISE, _OUTPUT_RATE, _INPUT_RATE = (
    {name: rate for rate, names in table.items() for name in names.split()}
    for table in (_PER_ELEMENT, _PER_OUTPUT, _PER_INPUT)
)
_OUTPUT_RATE |= ELEMENTWISE | dict.fromkeys(_FREE, 0)
_CALLS = {"checkpoint", "remat2", "closed_call", "custom_jvp_call", "custom_vjp_call", "jit", "scan"}
_BRANCHES = {"cond": "branches", "autolax_cond": "arms"}


def _elements(atoms: Iterable[Any]) -> int:
    return sum(math.prod(getattr(atom.aval, "shape", ())) for atom in atoms)


def arms_of(eqn: JaxprEqn) -> Sequence[Any]:
    """The jaxprs among which its first operand chooses, if it is a branch. They take the other operands."""
    key = _BRANCHES.get(eqn.primitive.name)
    return eqn.params[key] if key and eqn.params.get("branches_platforms") is None else ()


def serial_cost(eqn: JaxprEqn) -> int:
    """The cost of an equation that does not vectorise, and 0 for any other."""
    rate = _ONE_BY_ONE.get(eqn.primitive.name, 0)
    if not rate or eqn.outvars[0].aval.dtype.kind in "iu":  # type: ignore[attr-defined]
        return 0
    return rate * _elements(eqn.outvars) if jax.default_backend() == "cpu" else 0


def cost(eqn: JaxprEqn, nested: bool = False) -> float:
    name, params = eqn.primitive.name, eqn.params
    if name.startswith("random_") and any("rbg>" in str(atom.aval) for atom in eqn.invars):
        return math.inf  # These generators draw other numbers under vmap.
    if name == "dynamic_update_slice":
        return _elements(eqn.invars[1:2])
    if name in _OUTPUT_RATE:
        return serial_cost(eqn) or _OUTPUT_RATE[name] * _elements(eqn.outvars)
    if name in _INPUT_RATE:
        return _INPUT_RATE[name] * _elements(eqn.invars)
    if name == "dot_general":
        shape = eqn.invars[0].aval.shape  # type: ignore[attr-defined]
        return float(
            _elements(eqn.outvars) * math.prod(shape[axis] for axis in params["dimension_numbers"][0][0])
        )
    if name == "conv_general_dilated":
        return _elements(eqn.outvars) * _elements(eqn.invars[1:])
    if name not in _CALLS and name not in _BRANCHES:
        return math.inf
    # Only a branch that we turn into a select ourselves is spared a copy of its operands for each lane.
    opened = not nested and (arms_of(eqn) or name == "jit")
    total = sum(cost(inner, not opened) for jaxpr in jaxprs_in_params(params) for inner in jaxpr.eqns)
    total = total * (params.get("length") or 1) + (0 if opened else _elements(eqn.invars))
    return math.inf if name in _BRANCHES and total > BATCHED_ARMS else total


def total_cost(nodes: Iterable[Node]) -> float:
    return sum(cost(node.eqn) / len(node.siblings) for node in nodes if node.eqn)


def feeds_parts() -> bool:
    """Should a scan be fed the parts of a row, and not the row? Slicing it there stops vectorisation."""
    return OLD_LOOPS and jax.default_backend() == "cpu"


def is_part(node: Node) -> bool:
    return node.op in ("slice", "split") and node.size >= 8


def memory(eqn: JaxprEqn) -> int:
    """The bytes of all that it computes, as if nothing were fused or freed."""
    if eqn.primitive.name in _FREE:
        return 0
    inside = sum(memory(inner) for jaxpr in jaxprs_in_params(eqn.params) for inner in jaxpr.eqns)
    avals: list[Any] = [var.aval for var in eqn.outvars]
    return inside + sum(int(aval.size * aval.dtype.itemsize) for aval in avals)


def is_plain(jaxpr: Any, *operands: Any) -> bool:
    """May it be rearranged? Not with effects, symbolic shapes or sharded types, nor while NaNs are hunted."""
    if jaxpr.effects or jax.config.jax_debug_nans or jax.config.jax_debug_infs:
        return False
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
        isinstance(aval, jax.core.ShapedArray)
        and all(isinstance(n, int) for n in aval.shape)
        and not any(aval.sharding.spec)
        for aval in avals
    )
