"""Rules that every new node goes through. They bring indices, reads and stores to the forms that others match.

Weak types are dropped: a primitive does not look at them, and the caller restores those of its results.
"""

import jax
import jax.numpy as jnp
from jax import lax

from autolax._analysis.intervals import of_dtype
from autolax._optimize.accesses import (
    READ,
    STORE,
    only_reshapes,
    read,
    slice_at,
    starts,
    update_at,
    window,
)
from autolax._optimize.affine_expressions import (
    INDEX,
    closed_form,
    expression,
    modular_expression,
    unless_overflowing,
    unwidened,
)
from autolax._optimize.arrays import as_index
from autolax._optimize.cost import RESHAPES, arms_of
from autolax._optimize.graph import Expression, Graph, Node, Rule
from autolax._optimize.rules import rule
from autolax._optimize.value_ranges import bounds, is_inside

_SCATTERS = {"scatter": lambda old, new: new, "scatter-add": lax.add, "scatter-sub": lax.sub}
_WRAPPING = {op: getattr(lax, op) for op in ("add", "sub", "mul", "neg", "select_n")}


def simplify(graph: Graph, node: Node) -> Node | None:
    rules = [_drop_conversion, _use_closed_form, *_RULES.get(node.op, ())]
    return next(filter(None, (each(graph, node) for each in rules)), None)


@rule
def _drop_conversion(graph: Graph, node: Node) -> Node | None:
    is_idle = node.op == "convert_element_type" and node.dtype == node.args[0].dtype
    return node.args[0] if is_idle and node.params["sharding"] is None else None


@rule
def _narrow_first(graph: Graph, node: Node) -> Node | None:
    """Narrow the operands and not the result, where that undoes their widening. Wrapping round does not mind."""
    wide = node.args[0]
    if wide.dtype != jnp.int64 or node.dtype != jnp.int32 or node.shape:
        return None
    if (narrow := unwidened(wide)) is not wide:
        return graph.rebuild(node, [narrow])[0]
    if wide.op not in _WRAPPING:
        return None
    which, operands = wide.args[: wide.op == "select_n"], wide.args[wide.op == "select_n" :]
    if not all(x.literal or unwidened(x) is not x for x in operands):
        return None
    return graph.call(_WRAPPING[wide.op], *which, *(graph.rebuild(node, [x])[0] for x in operands))


@rule
def _use_closed_form(graph: Graph, node: Node) -> Node | None:
    """Fold constants, and make one node of all the ways to write `2 * i + 1`."""
    node.affine = modular_expression(node) or _converted_expression(graph, node)
    if node.affine and node.affine.terms.keys() <= {INDEX}:
        form = unless_overflowing(node, node.affine, graph.iterations)
    else:
        form = closed_form(node, [arg.closed_form for arg in node.args], graph.iterations)
    if form is None:
        return None
    node.closed_form = form
    return graph.unique((form, node.dtype), node) if form.terms else graph.constant(form.constant, node.dtype)


def _converted_expression(graph: Graph, node: Node) -> Expression | None:
    """A sum stays one in the other width, unless it may have wrapped round before it was widened."""
    if node.op != "convert_element_type" or {node.dtype.name, node.args[0].dtype.name} != {"int32", "int64"}:
        return None
    if node.shape or not all(var.closed_form for var in node.inputs):
        return None
    found = expression(node.args[0])
    ranges = {s: bounds(graph, s) if isinstance(s, Node) else graph.iterations for s in found.terms}
    return found if node.dtype == jnp.int32 or found.bounds(ranges).within(of_dtype(jnp.int32)) else None


@rule
def _drop_clamp(graph: Graph, node: Node) -> Node | None:
    if not all(arg.closed_form for arg in node.args):
        return None
    low, x, high = (bounds(graph, arg) for arg in node.args)
    return node.args[1] if low.high <= x.low and x.high <= high.low else None


@rule
def _decide_select(graph: Graph, node: Node) -> Node | None:
    which, *cases = node.args
    if which.integer is not None and 0 <= which.integer < len(cases):
        return cases[which.integer]
    return cases[0] if len(set(cases)) == 1 else None


@rule
def _decide_branch(graph: Graph, node: Node) -> Node | None:
    arms, which = arms_of(node.eqn), node.args[0].integer
    if which is None or not 0 <= which < len(arms):
        return None
    return graph.outputs_of_arm(arms[which], node.args[1:])[node.siblings.index(node)]


@rule
def _decide_and(graph: Graph, node: Node) -> Node | None:
    if node.dtype == bool and node.args[0].shape == node.args[1].shape:
        for known, other in (node.args, node.args[::-1]):
            if known.integer is not None:
                return other if known.integer else known
    return None


@rule
def _undo_reshapes(graph: Graph, node: Node) -> Node | None:
    source = node
    while only_reshapes(source):
        source = source.args[0]
        if source.shape == node.shape:
            return source
    return None


@rule
def _merge_reads(graph: Graph, node: Node) -> Node | None:
    """`a[i][j]` as `a[i, j]`."""
    inner = node.args[0]
    if inner.op != READ or inner.args[0].inputs or not inner.inputs:
        return None
    for access in (inner, node):
        if not all(at.closed_form and is_inside(graph, access, k) for k, at in enumerate(starts(access))):
            return None
    pairs = zip(starts(inner), starts(node), strict=True)
    at = [graph.call(lambda i, j: as_index(i) + as_index(j), *pair) for pair in pairs]
    return read(graph, inner.args[0], at, window(node))


@rule
def _drop_whole_window(graph: Graph, node: Node) -> Node | None:
    return node.args[node.op == STORE] if window(node) == node.args[0].shape else None


@rule
def _forward_store(graph: Graph, node: Node) -> Node | None:
    """After a store, a read of the same window gives what was stored.

    A second store does not replace the first: if that is read elsewhere, the array would have to be copied.
    """
    last = node.args[0]
    is_stored = last.op == STORE and (starts(last), window(last)) == (starts(node), window(node))
    return last.args[1] if is_stored else None


@rule
def _scatter_as_store(graph: Graph, node: Node) -> Node | None:
    """`a.at[i, j].set(v)` as a store, which writes back the old value where the scatter would drop."""
    array, index, update = node.args
    dims, mode = node.params["dimension_numbers"], node.params["mode"]
    parts = index.args if index.op == "concatenate" else [index]
    if (
        index.shape != (len(parts),)
        or index.dtype not in (jnp.int32, jnp.int64)
        or (array.dtype == bool and node.op != "scatter")
        or dims.operand_batching_dims
        or any(part.op != "broadcast_in_dim" or part.args[0].shape for part in parts)
    ):
        return None

    indices, wanted = [part.args[0] for part in parts], graph.constant(True, bool)
    first, size = indices[0], array.shape[dims.scatter_dims_to_operand_dims[0]]
    if mode != lax.GatherScatterMode.CLIP and first.op == "select_n" and first.args[0].dtype == bool:
        # `a.at[where(test, i, len(a))]` is a store at `i` under a mask.
        wanted, indices[0] = first.args[::2] if first.args[1].integer == size else (wanted, first)

    def as_store(array: jax.Array, update: jax.Array, inside: jax.Array, *indices: jax.Array) -> jax.Array:
        update = lax.expand_dims(update, dims.inserted_window_dims)
        at = [lax.full((), 0, index.dtype)] * array.ndim
        for axis, i in zip(dims.scatter_dims_to_operand_dims, indices, strict=True):
            at[axis] = i
            if mode != lax.GatherScatterMode.CLIP:
                inside &= (i >= 0) & (i <= array.shape[axis] - update.shape[axis])
        old = slice_at(array, at, update.shape)
        return update_at(array, lax.select(inside, _SCATTERS[node.op](old, update), old), *at)

    return graph.call(as_store, array, update, wanted, *indices)


_RULES: dict[str, list[Rule]] = {
    "convert_element_type": [_narrow_first],
    "clamp": [_drop_clamp],
    "select_n": [_decide_select],
    "and": [_decide_and],
    READ: [_merge_reads, _drop_whole_window, _forward_store],
    STORE: [_drop_whole_window],
    **{op: [_decide_branch] for op in ("cond", "autolax_cond")},
    **{op: [_undo_reshapes] for op in RESHAPES},
    **{op: [_scatter_as_store] for op in _SCATTERS},
}
