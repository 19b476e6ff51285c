"""Carries that only collect what the iterations give them: sums, counts, extremes and last values."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.accesses import READ, only_reshapes, starts, stores_under, window
from autolax._optimize.argmax_reductions import assignment, reduce_by_argmax
from autolax._optimize.arrays import Arrays, as_index
from autolax._optimize.batch import contract, is_product
from autolax._optimize.cost import RESHAPES
from autolax._optimize.fast_reductions import FOLDS, identity, reduce
from autolax._optimize.graph import Graph, Node, Reduction, Steps, walk
from autolax._optimize.rules import rule
from autolax._optimize.value_ranges import bounds


def find_reductions(graph: Graph, steps: Steps, rows: Sequence[Node]) -> list[Reduction]:
    """The reductions among carries whose next values are `steps`, where nothing reads them on the way."""
    found: list[Reduction] = []
    rules = _reduce_to_last_value, _reduce_by_operator, _reduce_by_scatter_add, reduce_by_argmax
    for var in steps:
        if any(var in reduction.carries for reduction in found):
            continue
        if reduction := next(filter(None, (each(graph, var, steps) for each in rules)), None):
            others = [out for other, out in steps.items() if other not in reduction.carries]
            if all(node.inputs.isdisjoint(reduction.carries) for node in (*others, *rows, *reduction.terms)):
                found.append(reduction)
    return found


@rule
def _reduce_to_last_value(graph: Graph, var: Node, steps: Steps) -> Reduction | None:
    if steps[var] is var:  # So is the record of a failure that has turned out to be impossible.
        return Reduction([var], [], lambda values, _: values)
    return None if var in steps[var].inputs else Reduction([var], [steps[var]], lambda _, xs: [xs[0][-1]])


def _operator(var: Node, old: Node, new: Node) -> str | None:
    """`op`, if `new` is `old op term` on every path, and regrouping the terms is harmless."""
    ops = []
    for node in walk([new], [old]):
        carried = [var in arg.inputs for arg in node.args]
        if var not in node.inputs or only_reshapes(node):
            continue
        if (node.op in FOLDS and sum(carried) == 1) or (node.op == "sub" and carried == [True, False]):
            ops.append("add" if node.op == "sub" else node.op)
        elif node.op != "select_n" or carried[0] or not all(carried[1:]):
            return None
    if len(set(ops)) != 1 or var not in new.inputs:
        return None
    dtype = var.dtype
    if dtype == jnp.bool or jnp.issubdtype(dtype, jnp.integer):
        return None if dtype == jnp.bool and ops[0] in ("max", "min") else ops[0]
    # A regrouped product can overflow, and a regrouped 16-bit sum is another number altogether.
    exact_enough = dtype.itemsize >= 4 if ops[0] == "add" else ops in (["max"], ["min"]) and dtype.kind != "c"
    return ops[0] if exact_enough else None


def _term(graph: Graph, op: str, old: Node, new: Node) -> Node:
    """The `term` of `new = old op term`, which is what `new` is if `old` is the identity."""
    scalar = graph.constant(identity(op, old.dtype), old.dtype)
    nothing = graph.call(lambda x: lax.broadcast(x, old.shape), scalar)

    def is_nothing(node: Node) -> bool:
        return node is scalar or (node.op in RESHAPES and is_nothing(node.args[0]))

    def drop_identity(node: Node, args: list[Node]) -> list[Node] | None:
        others = [arg for arg in args if not is_nothing(arg) and arg.shape == node.shape]
        return others if node.op == op and any(map(is_nothing, args)) else None

    return graph.substitute([new], {old: nothing}, drop_identity)[0]


@rule
def _reduce_by_operator(graph: Graph, var: Node, steps: Steps) -> Reduction | None:
    """`total += term`, under any conditions."""
    if (op := _operator(var, var, steps[var])) is None:
        return None
    pair, term = FOLDS[op][0], _term(graph, op, var, steps[var])
    while only_reshapes(term):  # So that a loop around this one sees a sum of products as such.
        term = term.args[0]
    if op == "add" and (products := _reduce_outer_products(var, term)):
        return products
    of_columns = any(map(_is_column, walk([term])))
    term = (op == "add" and _count_in_32_bits(graph, term)) or term

    def fold(value: jax.Array, terms: jax.Array) -> jax.Array:
        whole = reduce(op, terms, (0,), of_columns=of_columns)
        return pair(value, whole.astype(value.dtype).reshape(value.shape))

    def one_by_one(value: jax.Array, terms: jax.Array) -> jax.Array:
        return lax.scan(lambda a, b: (pair(a, b.reshape(a.shape)), None), value, terms)[0]

    # `reduce_max` shares the derivative among ties in its own way, which is not the loop's.
    extreme = jax.custom_jvp(fold)
    # Under `vmap`, the value that a rule gives must have its lanes on the same axis as the function's.
    extreme.defjvp(lambda xs, dxs: (extreme(*xs), jax.jvp(one_by_one, xs, dxs)[1]))
    combine = extreme if op in ("max", "min") and var.is_float else fold
    return Reduction([var], [term], lambda values, terms: [combine(*values, *terms)])


@rule
def _count_in_32_bits(graph: Graph, term: Node) -> Node | None:
    """`hits += 1` on a Python int. Twice as many of the narrower terms fit in a register."""
    if term.dtype != jnp.int64 or term.shape or max(map(abs, bounds(graph, term))) * graph.length >= 2**31:
        return None
    return graph.call(lambda x: x.astype(jnp.int32), term)


@rule
def _reduce_outer_products(var: Node, term: Node) -> Reduction | None:
    """`total += outer(x, y)` as a matrix product."""
    if not is_product(term) or not all(arg.inputs and arg.size < term.size for arg in term.args):
        return None
    return Reduction(
        [var], [*term.args], lambda old, xs: [old[0] + contract(term, xs, [0]).reshape(var.shape)]
    )


def _is_column(node: Node) -> bool:
    """Is it `points[i, 0]`, or the `x` of `for x, y in points`?"""
    is_fixed = node.op in ("slice", "unstack") or (node.op == READ and node.args[-1].literal)
    return is_fixed and bool(node.inputs) and node.size == 1


@rule
def _reduce_by_scatter_add(graph: Graph, var: Node, steps: Steps) -> Reduction | None:
    """`counts[index] += term`, at any index and any number of times."""
    base, chain = stores_under(steps[var])
    adds = [add for each in chain if base is var and (add := _scatter_add(graph, var, each))]
    if not adds or len(adds) < len(chain):
        return None

    def combine(values: Arrays, terms: Arrays) -> Arrays:
        for add in adds:
            values, terms = add.combine(values, terms[: len(add.terms)]), terms[len(add.terms) :]
        return values

    return Reduction([var], [term for add in adds for term in add.terms], combine, is_scalar=True)


def _scatter_add(graph: Graph, var: Node, out: Node) -> Reduction | None:
    new, at = out.args[1], starts(out)
    old = next((node for node in walk([new]) if node.op == READ and node.args == (out.args[0], *at)), None)
    if old is None or window(old) != window(out) or _operator(var, old, new) != "add":
        return None
    # How far the window can move along each axis that it does not fill.
    room = {k: n - old.shape[k] for k, n in enumerate(var.shape) if n > old.shape[k]}
    dims = lax.ScatterDimensionNumbers(tuple(range(1, len(at) + 1)), (), tuple(room))
    # An iteration that adds nothing is sent out of bounds, which saves making a masked copy of the terms.
    tests, added = assignment(old, new)

    def combine(values: Arrays, terms: Arrays) -> Arrays:
        index = [jnp.clip(as_index(i), 0, last) for i, last in zip(terms[1:], room.values(), strict=False)]
        for flags, wanted in zip(terms[1 + len(room) :], tests.values(), strict=True):
            index[0] = jnp.where(flags == wanted, index[0], -1)
        return [lax.scatter_add(values[0], jnp.stack(index, axis=1), terms[0], dims, mode="drop")]

    term = _term(graph, "add", old, added if tests else new)
    return Reduction([var], [term, *(at[k] for k in room), *tests], combine)
