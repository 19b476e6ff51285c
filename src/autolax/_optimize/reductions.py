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
from autolax._optimize.graph import Graph, Node, evaluate, walk
from autolax._optimize.simplify import READ, STORE, starts, window

_FOLDS: dict[str, tuple[Any, Any]] = {
    "add": (lax.add, lax.reduce_sum),
    "mul": (lax.mul, lax.reduce_prod),
    "max": (lax.max, lax.reduce_max),
    "min": (lax.min, lax.reduce_min),
    "and": (lax.bitwise_and, lax.reduce_and),
    "or": (lax.bitwise_or, lax.reduce_or),
    "xor": (lax.bitwise_xor, lax.reduce_xor),
}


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
        if var not in node.inputs or (node.op in RESHAPES and node.size == node.args[0].size):
            if node.op == "reshape" and var in node.inputs and node.eqn and node.eqn.params["dimensions"]:
                return None
        elif (node.op in _FOLDS and sum(carried) == 1) or (node.op == "sub" and carried == [True, False]):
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


def _identity(op: str, dtype: Any) -> Any:
    if op not in ("max", "min"):
        return {"mul": 1, "and": -1 if dtype.kind != "u" else 2 ** (8 * dtype.itemsize) - 1}.get(op, 0)
    if jnp.issubdtype(dtype, jnp.floating):
        return -jnp.inf if op == "max" else jnp.inf
    limits = jnp.iinfo(dtype)  # type: ignore[no-untyped-call]
    return limits.min if op == "max" else limits.max


def _term(graph: Graph, op: str, old: Node, new: Node) -> Node:
    identity = graph.constant(_identity(op, old.aval.dtype), old.aval.dtype)
    identity = graph.call(lambda x: lax.broadcast(x, old.aval.shape), identity)

    def drop_identity(node: Node, args: list[Node]) -> list[Node] | None:
        others = [arg for arg in args if arg is not identity and arg.aval.shape == node.aval.shape]
        return others if node.op == op and identity in args else None

    return graph.rewrite([new], {old: identity}, drop_identity)[0]


def _fold(graph: Graph, var: Node, out: Node) -> Reduction | None:
    """`total += term`, under any conditions."""
    if (op := _operator(var, var, out)) is None:
        return None
    pair, many = _FOLDS[op]

    def fold(value: Any, terms: Any) -> Any:
        return pair(value, many(terms, (0,)))

    def extreme(value: Any, terms: Any) -> Any:
        # On long inputs the `reduce_max` of JAX 0.10 loses NaN.
        return jnp.where(jnp.isnan(terms).any(0), jnp.nan, fold(value, terms))

    def one_by_one(value: Any, terms: Any) -> Any:
        return lax.scan(lambda a, b: (pair(a, b), None), value, terms)[0]

    combine: Any = fold
    if op in ("max", "min") and jnp.issubdtype(var.aval.dtype, jnp.floating):
        # `reduce_max` shares the derivative among ties in its own way, which is not the loop's.
        combine = jax.custom_jvp(extreme)
        combine.defjvp(functools.partial(jax.jvp, one_by_one))
    return Reduction([var], [_term(graph, op, var, out)], lambda values, terms: [combine(*values, *terms)])


def _histogram(graph: Graph, var: Node, out: Node) -> Reduction | None:
    """`counts[index] += term`, at any index."""
    if out.op != STORE or out.args[0] is not var:
        return None
    new, at = out.args[1], starts(out)
    old = next((node for node in walk([new]) if node.op == READ and node.args == (var, *at)), None)
    if old is None or window(old) != window(out) or _operator(var, old, new) != "add":
        return None
    axes = tuple(range(len(at)))
    dims = lax.ScatterDimensionNumbers(tuple(axis + 1 for axis in axes), (), axes)

    def combine(values: list[Any], terms: list[Any]) -> list[Any]:
        return [lax.scatter_add(values[0], jnp.stack(terms[1:], axis=1), terms[0], dims, mode="clip")]

    return Reduction([var], [_term(graph, "add", old, new), *at], combine)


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
        entered = jnp.ones(len(stacked[0]), bool) if key is None else by_term[key] == by_term[key]  # Not NaN.
        for mask in masks:
            entered &= by_term[mask] == tests[mask]
        trip = jnp.where(entered, jnp.arange(len(entered)), 0).max()
        if key is not None:
            worst = jnp.array(_identity(op, key.aval.dtype), key.aval.dtype)
            keys = jnp.where(entered, by_term[key], worst)
            if strict:
                trip, by_term[key] = _first_extreme(keys, op, worst)
            else:  # Among keys that are all `worst`, the last might not have entered.
                last = len(keys) - 1 - _first_extreme(keys[::-1], op, worst)[0]
                trip = jnp.where(entered[last], last, trip)
        won = {term: lax.dynamic_index_in_dim(value, trip, keepdims=False) for term, value in by_term.items()}
        return evaluate([steps[other] for other in values], won | dict(zip(values, carried, strict=True)))

    return Reduction(list(values), terms, combine)


def _first_extreme(keys: Any, op: str, worst: Any) -> tuple[Any, Any]:
    """`argmax`, and the keys padded. It takes two steps because on a CPU it is far slower than `max`."""
    find, root = jnp.argmax if op == "max" else jnp.argmin, math.isqrt(len(keys))
    width = next((n for n in range(root, root // 16, -1) if len(keys) % n == 0), root)  # Padding is slow too.
    keys = lax.pad(keys, worst, [(0, -len(keys) % width, 0)])
    rows = lax.stop_gradient(keys).reshape(-1, width)
    row = find(_FOLDS[op][1](rows, (1,)))
    return row * width + find(rows[row]), keys
