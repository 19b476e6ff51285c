"""Carries that keep what one iteration assigned: `if x > best: best, where = x, i`, or `if test: last = x`.

An argmax over the batch finds that iteration, and it alone is then run on the carries.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.affine_expressions import COMPARISONS
from autolax._optimize.arrays import Arrays
from autolax._optimize.fast_reductions import FOLDS, identity, shortened
from autolax._optimize.graph import Env, Graph, Node, Reduction, Steps, env_of, evaluate
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET

#: The shape of the blocks of keys among which a long argmax chooses first.
_BLOCK = 32, 16
#: An argmax over fewer keys than this is made in one step.
_LONG = 2 * math.prod(_BLOCK)
#: XLA writes out the operand of a reduction. Up to this length that stays in the cache.
_LONGEST_WRITTEN = 1 << 17


def assignment(var: Node, out: Node) -> tuple[dict[Node, bool], Node]:
    """`out` read as `if tests: var = value`, with the truth value that each test must have."""
    tests: list[tuple[Node, bool]] = []
    while out.op == "select_n" and out.args[0].dtype == bool and var in out.args[1:]:
        wanted = out.args[1] is var
        tests.append((out.args[0], wanted))
        out = out.args[1 + wanted]
    flat: dict[Node, bool] = {}
    for test, wanted in tests:
        if wanted and test.op == "and":
            tests += [(arg, True) for arg in test.args]
        elif flat.setdefault(test, wanted) != wanted or test.shape:
            return {}, out
    return flat, out


@dataclasses.dataclass
class _Argmax:
    """`if masks and test: carries = values`, where the test compares the new value of `best` with `best`.

    If `op` is "first", the test is that `best` is 0, and a mask is that its new value is not.
    """

    steps: Steps
    values: Steps
    masks: dict[Node, bool]
    test: Node | None = None
    best: Node | None = None
    op: str = "max"

    @property
    def key(self) -> Node | None:
        return self.best and self.values[self.best]

    def entered(self, stacked: Env) -> jax.Array:
        """Which iterations pass those of the masks that are stacked."""
        flags = jnp.ones(len(next(iter(stacked.values()))), bool)
        for mask in filter(stacked.__contains__, self.masks):
            flags &= stacked[mask] == self.masks[mask]
        return flags

    def outcome(self, carried: Env, stacked: Env, since: jax.Array | None = None) -> Arrays:
        """The carries after the iteration with the best key, or with no key after the last that assigns.

        A mask that is not stacked is true before the iteration `since`, and false from there on.
        """
        entered = self.entered(stacked)
        if self.key is None or self.test is None:
            best = _last(entered)
        elif self.op == "first":
            best = _first(entered)
        else:
            keys = stacked[self.key]
            if self.test.op in ("gt", "lt"):
                best = _first_extreme(self.op, keys, entered, since)
            else:  # Among keys that are all the worst possible, the last might not have entered.
                entered &= (keys == keys) & (since is None or _places(len(keys)) >= since)
                last = len(keys) - 1 - _first_extreme(self.op, keys[::-1], entered[::-1])
                best = jnp.where(entered[last], last, _last(entered))
        terms = dict.fromkeys([*self.masks, *self.values.values()])
        won = {
            term: lax.dynamic_index_in_dim(stacked[term], best, 0, False) for term in terms if term in stacked
        }
        won |= {} if since is None else {mask: best < since for mask in self.masks if mask not in stacked}
        return evaluate([self.steps[var] for var in self.values], won | carried)

    def is_elif_of(self, other: "_Argmax") -> bool:
        """Is this the second half of `if x < low: low = x`, `elif x > high: high = x`?"""
        is_opposite = self.key is other.key and {self.op, other.op} == {"max", "min"}
        return is_opposite and self.masks == other.masks | {other.test: False}

    def first_failure(self, carried: Env, stacked: Env) -> jax.Array:
        """The first iteration that enters with a key that is not NaN, and fails the test."""
        assert self.test and self.key and self.best
        test, key, var = self.test, self.key, self.best
        keys, entered = lax.stop_gradient(stacked[key]), self.entered(stacked)

        def wins(i: jax.Array, best: jax.Array) -> jax.Array:
            return entered[i] & evaluate([test], {key: keys[i], var: best})[0]

        return lax.while_loop(
            lambda s: (s[0] < len(keys)) & (wins(*s) | ~entered[s[0]] | (keys[s[0]] != keys[s[0]])),
            lambda s: (s[0] + 1, jnp.where(wins(*s), keys[s[0]], s[1])),
            (jnp.int32(0), lax.stop_gradient(carried[var])),
        )[0]


def _parse(var: Node, steps: Steps) -> _Argmax | None:
    tests, _ = assignment(var, steps[var])
    if not tests:
        return None
    assignments = {other: assignment(other, out) for other, out in steps.items()}
    values = {other: value for other, (own, value) in assignments.items() if own == tests}
    masks = {test: wanted for test, wanted in tests.items() if test.inputs.isdisjoint(values)}
    match [test for test in tests if test not in masks]:
        case []:
            return _Argmax(steps, values, masks)
        case [test] if tests[test] and test.op in COMPARISONS:
            for best, key in values.items():
                if {best, key} == set(test.args) and best.dtype.kind not in "bc":
                    op = "max" if (test.op in ("gt", "ge")) == (test.args[0] is key) else "min"
                    return _Argmax(steps, values, masks, test, best, op)
        case [test] if tests[test] and test.op == "eq" and test.args[0] in values and test.args[1].literal:
            best, unset = test.args
            if any(wanted and (m.op, m.args) == ("ne", (values[best], unset)) for m, wanted in masks.items()):
                return _Argmax(steps, values, masks, test, best, "first")
    return None


@rule
def _argmax_with_elif(graph: Graph, var: Node, found: _Argmax) -> list[_Argmax] | None:
    """Both halves of `if x < low: low = x`, `elif x > high: high = x`, in order."""
    # The `while` that a pair takes would keep a loop around this one from being batched.
    for other in found.steps if graph.length >= _LONG else ():
        is_linked = var in found.steps[other].inputs or other in found.steps[var].inputs
        if is_linked and (rival := _parse(other, found.steps)):
            for first, second in ((found, rival), (rival, found)):
                if second.is_elif_of(first):
                    return [first, second]
    return None


@rule
def reduce_by_argmax(graph: Graph, var: Node, steps: Steps) -> Reduction | None:
    if (found := _parse(var, steps)) is None:
        return None
    first, *second = both = _argmax_with_elif(graph, var, found) or [found]
    carries = [var for each in both for var in each.values]
    terms = list(dict.fromkeys([*first.masks, *(value for each in both for value in each.values.values())]))

    def combine(values: Arrays, columns: Arrays) -> Arrays:
        carried, stacked = env_of(carries, values), env_of(terms, columns)
        results = first.outcome(carried, stacked)
        # Once a key has reached the `elif`, no later one that the `if` takes is high enough to count there.
        for each in second:
            results += each.outcome(carried, stacked, first.first_failure(carried, stacked))
        return results

    return Reduction(carries, terms, combine, is_scalar=first.op != "first")


def _places(count: int) -> jax.Array:
    return lax.iota(jnp.int32, count)


def _first(flags: jax.Array) -> jax.Array:
    places = jnp.where(flags, _places(len(flags)), len(flags) - 1)
    return shortened(lax.min, places, 0, _LONGEST_WRITTEN).min()


def _last(flags: jax.Array) -> jax.Array:
    return jnp.where(flags, _places(len(flags)), 0).max()


def _first_extreme(op: str, keys: jax.Array, entered: jax.Array, since: jax.Array | None = None) -> jax.Array:
    """`argmax` among the entered keys from `since` on, but for NaN. `max` is far faster, and finds a block."""
    find, beats = (lax.argmax, lax.gt) if op == "max" else (lax.argmin, lax.lt)
    worst = jnp.array(identity(op, keys.dtype), keys.dtype)
    keys = jnp.where(entered, lax.stop_gradient(keys), worst)

    def first(keys: jax.Array, indices: jax.Array) -> jax.Array:
        return find(
            jnp.where((keys == keys) & (since is None or indices >= since), keys, worst), 0, jnp.int32
        )

    if len(keys) < _LONG:
        return first(keys, _places(len(keys)))
    size = math.prod(_BLOCK)
    count, left = divmod(len(keys), size)
    blocks = keys[: count * size].reshape(count, *_BLOCK)
    # LLVM vectorises a reduction down columns. Without the barrier, XLA would merge it with the next.
    columns = lax.reduce(blocks, worst, lambda a, b: lax.select(beats(b, a) | (a != a), b, a), (1,))
    columns = TARGET.on_cpu(lax.optimization_barrier, lambda x: x, columns)
    best = first(FOLDS[op][1](columns, (1,)), size * _places(count))

    def index(place: jax.Array) -> jax.Array:
        """The candidates are the block that `since` cuts, the best of the rest, and the keys left over."""
        if since is None:
            return place + size * jnp.where(place < size, best, count - 1)
        cut = jnp.minimum(since // size, count - 1)
        return place + size * jnp.where(place < size, cut, jnp.where(place < 2 * size, best - 1, count - 2))

    indices = index(_places((1 + (since is not None)) * size + left))
    return index(first(keys.at[indices].get(mode="promise_in_bounds"), indices))
