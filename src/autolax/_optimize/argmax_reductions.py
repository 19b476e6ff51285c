"""Carries of which only one trip's assignment lasts: `if x > best: best, where = x, i`, `if test: last = x`."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jax import lax

from autolax._optimize.affine_expressions import COMPARISONS
from autolax._optimize.fast_reductions import FOLDS, identity
from autolax._optimize.graph import Env, Graph, Node, Reduction, evaluate

#: The shape of the blocks of keys among which a search for the best trip chooses first.
_BLOCK = 32, 16
#: A search in fewer trips than this is made in one step.
_LONG = 2 * math.prod(_BLOCK)


def assignment(var: Node, out: Node) -> tuple[dict[Node, bool], Node]:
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


@dataclasses.dataclass
class _Contest:
    """`if masks and test: carries = values`, where the test compares the value of `best` with `best`."""

    steps: dict[Node, Node]
    values: dict[Node, Node]
    masks: dict[Node, bool]
    test: Node | None = None
    best: Node | None = None
    op: str = "max"

    @property
    def key(self) -> Node | None:
        return self.best and self.values[self.best]

    def entered(self, stacked: Env) -> Any:
        """Which trips pass those of the masks that are stacked."""
        flags = jnp.ones(len(next(iter(stacked.values()))), bool)
        for mask in filter(stacked.__contains__, self.masks):
            flags &= stacked[mask] == self.masks[mask]
        return flags

    def outcome(self, carried: Env, stacked: Env, since: Any = None) -> list[Any]:
        """The carries after the one trip that can leave a mark on them.

        A mask that is not stacked is true before the trip `since`, and false from there on.
        """
        entered = self.entered(stacked)
        if self.key is None or self.test is None:
            trip = _last(entered)
        else:
            keys = stacked[self.key]
            if self.test.op in ("gt", "lt"):
                trip = _first_extreme(self.op, keys, entered, since)
            else:  # Among keys that are all the worst possible, the last might not have entered.
                entered &= (keys == keys) & (since is None or jnp.arange(len(keys)) >= since)
                last = len(keys) - 1 - _first_extreme(self.op, keys[::-1], entered[::-1])
                trip = jnp.where(entered[last], last, _last(entered))
        won = {
            term: lax.dynamic_index_in_dim(stacked[term], trip, 0, False) if term in stacked else trip < since
            for term in dict.fromkeys([*self.masks, *self.values.values()])
        }
        return evaluate([self.steps[var] for var in self.values], won | carried)

    def is_else_of(self, other: _Contest) -> bool:
        """Is this the second half of `if x < low: low = x`, `elif x > high: high = x`?"""
        is_opposite = self.key is not None and self.key is other.key and self.op != other.op
        return is_opposite and self.masks == other.masks | {other.test: False}

    def opening_run(self, carried: Env, stacked: Env) -> Any:
        """The first trip that enters with a key that is not NaN, and loses."""
        assert self.test and self.key and self.best
        test, key, var = self.test, self.key, self.best
        keys, entered = lax.stop_gradient(stacked[key]), self.entered(stacked)

        def wins(trip: Any, best: Any) -> Any:
            return entered[trip] & evaluate([test], {key: keys[trip], var: best})[0]

        return lax.while_loop(
            lambda s: (s[0] < len(keys)) & (wins(*s) | ~entered[s[0]] | (keys[s[0]] != keys[s[0]])),
            lambda s: (s[0] + 1, jnp.where(wins(*s), keys[s[0]], s[1])),
            (0, lax.stop_gradient(carried[var])),
        )[0]


def _parse(var: Node, steps: dict[Node, Node]) -> _Contest | None:
    tests, _ = assignment(var, steps[var])
    if not tests:
        return None
    assignments = {other: assignment(other, out) for other, out in steps.items()}
    values = {other: value for other, (own, value) in assignments.items() if own == tests}
    masks = {test: wanted for test, wanted in tests.items() if test.inputs.isdisjoint(values)}
    match [test for test in tests if test not in masks]:
        case []:
            return _Contest(steps, values, masks)
        case [test] if tests[test] and test.op in COMPARISONS:
            for best, key in values.items():
                if {best, key} == set(test.args) and best.aval.dtype.kind not in "bc":
                    op = "max" if (test.op in ("gt", "ge")) == (test.args[0] is key) else "min"
                    return _Contest(steps, values, masks, test, best, op)
    return None


def contest(graph: Graph, var: Node, steps: dict[Node, Node]) -> Reduction | None:
    if (found := _parse(var, steps)) is None:
        return None
    both = [found]
    # The `while` that a pair takes would keep a loop around this one from being batched.
    for other in steps if graph.trips >= _LONG else ():
        is_linked = var in steps[other].inputs or other in steps[var].inputs
        if is_linked and (rival := _parse(other, steps)):
            both = next(([a, b] for a, b in ((found, rival), (rival, found)) if b.is_else_of(a)), both)
    first, *second = both
    carries = [var for each in both for var in each.values]
    terms = list(dict.fromkeys([*first.masks, *(value for each in both for value in each.values.values())]))

    def combine(values: list[Any], columns: list[Any]) -> list[Any]:
        carried, stacked = dict(zip(carries, values, strict=True)), dict(zip(terms, columns, strict=True))
        results = first.outcome(carried, stacked)
        # Once a key has reached the `elif`, no later one that the `if` takes is high enough to count there.
        for each in second:
            results += each.outcome(carried, stacked, first.opening_run(carried, stacked))
        return results

    return Reduction(carries, terms, combine, is_scalar=True)


def _last(flags: Any) -> Any:
    return jnp.where(flags, jnp.arange(len(flags)), 0).max()


def _first_extreme(op: str, keys: Any, entered: Any, since: Any = None) -> Any:
    """`argmax` among the entered keys from `since` on, but for NaN. `max` is far faster, and finds a block."""
    find, beats = (jnp.argmax, lax.gt) if op == "max" else (jnp.argmin, lax.lt)
    worst = jnp.array(identity(op, keys.dtype), keys.dtype)
    keys = jnp.where(entered, lax.stop_gradient(keys), worst)

    def first(keys: Any, trips: Any) -> Any:
        return find(jnp.where((keys == keys) & (since is None or trips >= since), keys, worst))

    if len(keys) < _LONG:
        return first(keys, jnp.arange(len(keys)))
    size = math.prod(_BLOCK)
    count, left = divmod(len(keys), size)
    blocks = keys[: count * size].reshape(count, *_BLOCK)
    # LLVM vectorises a reduction down columns. Without the barrier, XLA would merge it with the next.
    columns = lax.reduce(blocks, worst, lambda a, b: lax.select(beats(b, a) | (a != a), b, a), (1,))
    best = first(FOLDS[op][1](lax.optimization_barrier(columns), (1,)), size * jnp.arange(count))

    def trip(place: Any) -> Any:
        """The candidates are the block that `since` cuts, the best of the rest, and the keys left over."""
        if since is None:
            return place + size * jnp.where(place < size, best, count - 1)
        cut = jnp.minimum(since // size, count - 1)
        return place + size * jnp.where(place < size, cut, jnp.where(place < 2 * size, best - 1, count - 2))

    trips = trip(jnp.arange((1 + (since is not None)) * size + left))
    return trip(first(keys.at[trips].get(mode="promise_in_bounds"), trips))
