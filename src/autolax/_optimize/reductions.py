"""Carries that only collect what the trips give them: sums, counts, extremes and last values."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.cost import RESHAPES
from autolax._optimize.folds import FOLDS, identity, reduce
from autolax._optimize.graph import Graph, Node, evaluate, walk
from autolax._optimize.products import contract, is_product
from autolax._optimize.simplify import READ, STORE, only_reshapes, starts, window

#: The shape of the blocks of keys among which a search for the best trip chooses first.
_BLOCK = 32, 16


@dataclasses.dataclass
class Reduction:
    """`combine(values of carries, terms stacked over some trips)` gives their values after those trips."""

    carries: list[Node]
    terms: list[Node]
    combine: Callable[[list[Any], list[Any]], list[Any]]


def find_reductions(graph: Graph, steps: dict[Node, Node], rows: Sequence[Node]) -> list[Reduction]:
    """The reductions among carries whose next values are `steps`, where nothing reads them on the way."""
    found: list[Reduction] = []
    for var, out in steps.items():
        if any(var in reduction.carries for reduction in found):
            continue
        if var in out.inputs:
            reduction = _fold(graph, var, out) or _histogram(graph, var, out) or _winner(var, steps)
        else:
            reduction = Reduction([var], [out], lambda _, terms: [terms[0][-1]])
        if reduction:
            others = [out for other, out in steps.items() if other not in reduction.carries]
            if all(node.inputs.isdisjoint(reduction.carries) for node in (*others, *rows, *reduction.terms)):
                found.append(reduction)
    return found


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
    dtype = var.aval.dtype
    if dtype == jnp.bool or jnp.issubdtype(dtype, jnp.integer):
        return None if dtype == jnp.bool and ops[0] in ("max", "min") else ops[0]
    # A regrouped product can overflow, and a regrouped 16-bit sum is another number altogether.
    exact_enough = dtype.itemsize >= 4 if ops[0] == "add" else ops in (["max"], ["min"]) and dtype.kind != "c"
    return ops[0] if exact_enough else None


def _term(graph: Graph, op: str, old: Node, new: Node) -> Node:
    scalar = graph.constant(identity(op, old.aval.dtype), old.aval.dtype)
    nothing = graph.call(lambda x: lax.broadcast(x, old.aval.shape), scalar)

    def is_nothing(node: Node) -> bool:
        return node is scalar or (node.op in RESHAPES and is_nothing(node.args[0]))

    def drop_identity(node: Node, args: list[Node]) -> list[Node] | None:
        others = [arg for arg in args if not is_nothing(arg) and arg.aval.shape == node.aval.shape]
        return others if node.op == op and any(map(is_nothing, args)) else None

    return graph.rewrite([new], {old: nothing}, drop_identity)[0]


def _fold(graph: Graph, var: Node, out: Node) -> Reduction | None:
    """`total += term`, under any conditions."""
    if (op := _operator(var, var, out)) is None:
        return None
    pair, term = FOLDS[op][0], _term(graph, op, var, out)
    while only_reshapes(term):  # So that a loop around this one sees a sum of products as such.
        term = term.args[0]
    if op == "add" and is_product(term) and all(arg.inputs and arg.size < term.size for arg in term.args):
        return Reduction(
            [var], list(term.args), lambda old, xs: [old[0] + contract(term, xs, [0]).reshape(old[0].shape)]
        )

    def fold(value: Any, terms: Any) -> Any:
        return pair(value, reduce(op, terms, (0,)).reshape(value.shape))

    def one_by_one(value: Any, terms: Any) -> Any:
        return lax.scan(lambda a, b: (pair(a, b.reshape(a.shape)), None), value, terms)[0]

    combine: Any = fold
    if op in ("max", "min") and jnp.issubdtype(var.aval.dtype, jnp.floating):
        # `reduce_max` shares the derivative among ties in its own way, which is not the loop's.
        combine = jax.custom_jvp(fold)
        combine.defjvp(functools.partial(jax.jvp, one_by_one))
    return Reduction([var], [term], lambda values, terms: [combine(*values, *terms)])


def _histogram(graph: Graph, var: Node, out: Node) -> Reduction | None:
    """`counts[index] += term`, at any index."""
    if out.op != STORE or out.args[0] is not var:
        return None
    new, at = out.args[1], starts(out)
    old = next((node for node in walk([new]) if node.op == READ and node.args == (var, *at)), None)
    if old is None or window(old) != window(out) or _operator(var, old, new) != "add":
        return None
    # How far the window can move along each axis that it does not fill.
    room = {
        k: n - width
        for k, (n, width) in enumerate(zip(var.aval.shape, window(out), strict=True))
        if n > width
    }
    dims = lax.ScatterDimensionNumbers(tuple(range(1, len(at) + 1)), (), tuple(room))
    # A trip that adds nothing is sent out of bounds, which saves making a masked copy of the terms.
    tests, added = _assignment(old, new)

    def combine(values: list[Any], terms: list[Any]) -> list[Any]:
        index = [jnp.clip(i.astype(int), 0, last) for i, last in zip(terms[1:], room.values(), strict=False)]
        for flags, wanted in zip(terms[1 + len(room) :], tests.values(), strict=True):
            index[0] = jnp.where(flags == wanted, index[0], -1)
        return [lax.scatter_add(values[0], jnp.stack(index, axis=1), terms[0], dims, mode="drop")]

    term = _term(graph, "add", old, added if tests else new)
    return Reduction([var], [term, *(at[k] for k in room), *tests], combine)


def _assignment(var: Node, out: Node) -> tuple[dict[Node, bool], Node]:
    """`out` read as `if tests: var = value`, with the truth that each test must have."""
    tests: list[tuple[Node, bool]] = []
    while out.op == "select_n" and out.args[0].aval.dtype == bool and var in out.args[1:]:
        wanted = out.args[1] is var
        tests.append((out.args[0], wanted))
        out = out.args[1 + wanted]
    flat: dict[Node, bool] = {}
    for test, wanted in tests:
        if wanted and test.op == "and":
            tests += [(arg, True) for arg in test.args]
        elif flat.setdefault(test, wanted) != wanted or test.aval.shape:
            return {}, out
    return flat, out


def _winner(var: Node, steps: dict[Node, Node]) -> Reduction | None:
    """`if x > best: best, where = x, i`, or `if test: last = x`: only one trip's assignment lasts."""
    tests, _ = _assignment(var, steps[var])
    assignments = {other: _assignment(other, out) for other, out in steps.items()}
    values = {other: value for other, (own, value) in assignments.items() if own == tests}
    contests = [test for test in tests if not test.inputs.isdisjoint(values)]
    masks = [test for test in tests if test not in contests]
    if not tests or len(contests) > 1:
        return None
    key, op, strict = None, "max", False
    for test in contests:
        best = next((other for other, value in values.items() if {other, value} == set(test.args)), None)
        if (
            best is None
            or not tests[test]
            or test.op not in ("gt", "ge", "lt", "le")
            or best.aval.dtype.kind in "bc"
        ):
            return None
        key, strict = values[best], test.op in ("gt", "lt")
        op = "max" if (test.op in ("gt", "ge")) == (test.args[0] is key) else "min"
    terms = list(dict.fromkeys([*masks, *values.values()]))

    def combine(carried: list[Any], stacked: list[Any]) -> list[Any]:
        by_term = dict(zip(terms, stacked, strict=True))
        entered = jnp.ones(len(stacked[0]), bool)
        for mask in masks:
            entered &= by_term[mask] == tests[mask]
        if key is None:
            trip = _last(entered)
        elif strict:
            trip = _first_extreme(op, by_term[key], entered)
        else:  # Among keys that are all the worst possible, the last might not have entered.
            entered &= by_term[key] == by_term[key]
            last = len(entered) - 1 - _first_extreme(op, by_term[key][::-1], entered[::-1])
            trip = jnp.where(entered[last], last, _last(entered))
        won = {term: lax.dynamic_index_in_dim(value, trip, keepdims=False) for term, value in by_term.items()}
        return evaluate([steps[other] for other in values], won | dict(zip(values, carried, strict=True)))

    return Reduction(list(values), terms, combine)


def _last(flags: Any) -> Any:
    return jnp.where(flags, jnp.arange(len(flags)), 0).max()


def _first_extreme(op: str, keys: Any, entered: Any) -> Any:
    """`argmax` among the entered keys, but for NaN. It takes two steps, as it is far slower than `max`."""
    find, beats = (jnp.argmax, lax.gt) if op == "max" else (jnp.argmin, lax.lt)
    worst = jnp.array(identity(op, keys.dtype), keys.dtype)
    keys = jnp.where(entered, lax.stop_gradient(keys), worst)

    def better(a: Any, b: Any) -> Any:
        return lax.select(beats(b, a) | (a != a), b, a)

    def first(keys: Any) -> Any:
        return find(jnp.where(keys == keys, keys, worst))

    size, count = math.prod(_BLOCK), len(keys) // math.prod(_BLOCK)
    if count < 2:
        return first(keys)
    # LLVM vectorises a reduction down columns. Without the barrier, XLA would merge it with the next.
    columns = lax.reduce(keys[: count * size].reshape(count, *_BLOCK), worst, better, (1,))
    tops = FOLDS[op][1](lax.optimization_barrier(columns), (1,))
    tops = jnp.append(tops, lax.reduce(keys[-size:], worst, better, (0,)))
    start = jnp.minimum(find(tops) * size, len(keys) - size)
    return start + first(lax.dynamic_slice(keys, [start], [size], allow_negative_indices=False))
