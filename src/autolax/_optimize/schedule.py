"""Split a loop into scans over what is sequential and batched work around them, chunk by chunk."""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.affine_accesses import swept_by
from autolax._optimize.affine_expressions import slope
from autolax._optimize.cost import (
    BATCHED_ARMS,
    DENSE,
    ELEMENTWISE,
    OLD_LOOPS,
    REPEATED_WORK,
    RESHAPES,
    cost,
    feeds_parts,
    is_part,
    memory,
    total_cost,
)
from autolax._optimize.fast_reductions import REDUCERS, position, reduce
from autolax._optimize.graph import Env, Graph, Node, Reduction, edge, evaluate, walk
from autolax._optimize.products import batch_product
from autolax._optimize.simplify import READ

#: The most bytes that batched values may take, beyond one copy of the rows. On a CPU, a buffer of over
#: 32 MiB is mapped afresh on every call, which can take longer than the work.
MOST_BYTES = 24 << 20
#: What they take in one chunk of a loop that is over that limit: little enough to stay in the cache.
_CHUNK_BYTES = 6 << 20
#: Fewer trips than this in a chunk are not worth batching.
_FEWEST = 4
_LONGEST_UNROLLED = 32
_WIDEST_GATHERED = 512


@dataclasses.dataclass
class Stage:
    """One scan: what it carries, what is batched beforehand and fed to it, and what it stacks."""

    carries: list[Node]
    fed: list[Node]
    stacked: list[Node]


def _bytes(nodes: Iterable[Node]) -> int:
    return sum(int(node.size * node.aval.dtype.itemsize) for node in nodes)


def _unshaped(node: Node) -> Node:
    while node.op in RESHAPES:
        node = node.args[0]
    return node


def _dense(node: Node) -> bool:
    """Is it enough work to be worth a trip through memory? Long vectors fill the CPU as they are."""
    return bool(node.eqn) and total_cost([node]) >= node.size * DENSE * (1 if node.size <= 256 else 8) > 0


class Schedule:
    def __init__(
        self, graph: Graph, trip: Node, steps: dict[Node, Node], rows: list[Node], reductions: list[Reduction]
    ) -> None:
        trips = graph.trips
        self.trip, self.trips, self.steps, self.rows = trip, trips, steps, rows
        self.nodes = walk([*steps.values(), *rows, *(term for r in reductions for term in r.terms)])
        self.invariant = [node for node in self.nodes if not node.inputs]
        self.tiles = {node: tile for node in self.nodes if (tile := swept_by(graph, node))}
        self._plan(reductions, batch=True)
        self.chunk, each = trips, self._bytes_per_trip()
        if (each - _bytes(rows)) * trips <= MOST_BYTES:  # Chunks would cost a copy of the rows too.
            return
        if each * _FEWEST > MOST_BYTES:
            self._plan([], batch=False)
        else:
            self.chunk = max(_CHUNK_BYTES // each, _FEWEST)

    def _must_stay(self, node: Node) -> bool:
        return total_cost([node]) == math.inf or (
            jax.default_backend() == "cpu" and self._is_slow_gather(node)
        )

    def _is_slow_gather(self, node: Node) -> bool:
        """On a CPU, gathering blocks of more than a few elements is slower than slicing in a scan.

        The exceptions are a window that slides along a vector, and a row of a table with much to do on it.
        """
        if not self._is_gather(node) or node.eqn is None:
            return False
        width = math.prod(node.eqn.params["slice_sizes"]) if node.op == "gather" else node.size
        if width <= 4 or node.op != READ:
            return width > 4
        array = node.args[0].aval
        if array.ndim == 1 and slope(node.args[1]):
            return width > _WIDEST_GATHERED
        is_row = node.aval.shape == (1, *array.shape[1:])
        return not (is_row and DENSE * width <= total_cost(n for n in self.nodes if n.inputs) < math.inf)

    def _is_gather(self, node: Node) -> bool:
        indices = {READ: node.args[1:], "gather": node.args[1:], "look_up": node.args}.get(node.op, ())
        return node not in self.tiles and any(index.inputs for index in indices)

    def _plan(self, reductions: list[Reduction], batch: bool) -> None:
        reduced = {var for reduction in reductions for var in reduction.carries}
        carries = [var for var in self.steps if var not in reduced]
        self.stages: list[Stage] = []
        known: set[Node] = set()

        # `previous = x` only shifts a batch by one trip. That pays if no scan is left.
        self.delays: list[Node] = []
        while ready := [
            var
            for var in carries
            if var not in self.delays and self.steps[var].inputs <= {self.trip, *self.delays}
        ]:
            self.delays += ready
        if (
            batch
            and len(self.delays) == len(carries)
            and not any(n.inputs and self._must_stay(n) for n in self.nodes)
        ):
            carries = []
        else:
            self.delays = []

        # A chain of keys runs ahead by itself, so that the draws from it can be batched.
        keys = [
            var for var in carries if batch and self.steps[var].inputs <= {var, self.trip} and _is_key(var)
        ]
        if keys and len(keys) < len(carries):
            chain = {
                node for node in walk(self.steps[var] for var in keys) if not node.inputs.isdisjoint(keys)
            }
            rest = [*(out for var, out in self.steps.items() if var not in keys), *self.rows]
            rest += [term for reduction in reductions for term in reduction.terms]
            self.stages.append(Stage(keys, [], edge(rest, chain)))
            known, carries = set(self.stages[0].stacked), [var for var in carries if var not in keys]

        serial = set(carries)
        fixed = [
            node for node in self.nodes if node.inputs and node.eqn and (not batch or self._must_stay(node))
        ]
        fixed = [node for node in fixed if node not in known and node not in self.tiles]
        serial.update(fixed)
        for node in self.nodes:
            if node not in known and not serial.isdisjoint(node.args):
                serial.add(node)
        core = serial.intersection(walk([*carries, *fixed, *(self.steps[var] for var in carries)], known))

        # Beside an inner `while` a little work does not show, and is not worth compiling apart.
        least = REPEATED_WORK if total_cost(fixed) == math.inf else 0

        def after(targets: list[Node]) -> list[Node] | None:
            """What the scan must stack for `targets` to be batched after it, if that pays."""
            needed = edge(targets, core)
            work = total_cost(node for node in walk(targets, core) if node in serial)
            return needed if work >= max(least, DENSE * sum(node.size for node in needed)) else None

        stacked, self.reductions = [], []
        for reduction in reductions:
            if (needed := after(reduction.terms)) is None:
                carries += reduction.carries
            else:
                stacked += needed
                self.reductions.append(reduction)
        for row in self.rows:
            stacked += [row] if (needed := after([row])) is None else needed
        if carries or stacked:
            stacked = list(dict.fromkeys(stacked))
            free = (node for node in self.nodes if node not in serial and node.inputs.isdisjoint(carries))
            ahead = {node for node in free if node.inputs and _dense(node)}
            ahead |= {
                node for node in self.nodes if is_part(node) and node.args[0] in ahead and feeds_parts()
            }
            whole = {node for node, tile in self.tiles.items() if tile.abuts}
            # Scanning over rows that keep an axis of length 1 can cost a copy of the array.
            whole |= {node for node in self.nodes if node.op == "squeeze" and node.args[0] in whole}
            fed = edge([*stacked, *(self.steps[var] for var in carries)], ahead | known | whole)
            self.stages.append(Stage(carries, fed, stacked))

    def _bytes_per_trip(self) -> int:
        stacked = {node for stage in self.stages for node in stage.stacked}
        batched = [
            *self.rows,
            *(n for r in self.reductions for n in r.terms),
            *(n for s in self.stages for n in s.fed),
            *(self.steps[var] for var in self.delays),
        ]
        nodes = [node for node in walk(batched, stacked | set(self.tiles)) if node.inputs]
        users = collections.defaultdict(set)
        for node in nodes:
            for arg in () if node.op in RESHAPES else node.args:
                users[_unshaped(arg)].add(node)
        # XLA fuses a chain of elementwise steps, and keeps only its end.
        ends, rows = set(map(_unshaped, batched)), set(map(_unshaped, self.rows))
        fused = {arg for arg, (user, *more) in users.items() if user.op in ELEMENTWISE and not more}
        fused = {node for node in (fused - ends) | rows if node.op in ELEMENTWISE or node.op == "slice"}
        computed = {id(node.siblings): node.eqn for node in nodes if node.eqn and node not in fused}
        copied = stacked.difference(self.rows) | {node for node, tile in self.tiles.items() if not tile.abuts}
        return _bytes([*copied, *self.delays]) + sum(map(memory, computed.values()))

    def run(self, carry: list[Any]) -> tuple[list[Any], list[Any]]:
        """The last carry and the stacked rows."""
        hoisted = [node for node in self.invariant if total_cost([node]) > node.size]
        run_chunk = functools.partial(self._run_chunk, dict(zip(hoisted, evaluate(hoisted, {}), strict=True)))
        if self.chunk >= self.trips:
            return run_chunk(self.trips, carry, 0)
        # A size that divides the trips saves compiling a second, shorter chunk.
        fewest = -(-self.trips // self.chunk)
        count = next((n for n in range(fewest, 2 * fewest) if self.trips % n == 0), self.trips // self.chunk)
        size = min(self.trips // count, self.chunk)
        carry, rows = lax.scan(functools.partial(run_chunk, size), carry, jnp.arange(count) * size)
        rows = [row.reshape(count * size, *row.shape[2:]) for row in rows]
        if left := self.trips - count * size:
            carry, more = run_chunk(left, carry, count * size)
            rows = [jnp.concatenate(pair) for pair in zip(rows, more, strict=True)]
        return carry, rows

    def _run_chunk(
        self, hoisted: Env, size: int, carry: list[Any], first: Any
    ) -> tuple[list[Any], list[Any]]:
        state = dict(zip(self.steps, carry, strict=True))
        known: Env = {}
        # Fused into a reduction, a gather from a constant is forty times slower on JAX 0.12. So it is kept apart,
        # or if there is no reduction here, the rows are kept apart from any that follows.
        gathers = set(filter(self._is_gather, self.nodes))
        reduces = self.reductions or any(
            node.op.startswith(("reduce", "arg", "custom")) for node in self.nodes
        )
        apart = gathers if OLD_LOOPS or reduces else set()

        def batched(nodes: Sequence[Node]) -> list[Any]:
            for node in edge(nodes, {*known, *self.tiles, self.trip}):
                if node is self.trip:
                    known[node] = lax.iota(node.aval.dtype, size) + first
                elif node not in known:
                    known[node] = self.tiles[node].read(first, size, hoisted)
            for node in walk(nodes, known):
                if node in apart:
                    known[node] = lax.optimization_barrier(*mapped([node]))
                elif not (node.inputs and node.eqn):
                    continue
                elif _is_short_chain(node):
                    unrolled = node.eqn.replace(
                        params=node.eqn.params | {"unroll": node.eqn.params["length"]}
                    )
                    for sibling in node.siblings:
                        sibling.eqn = unrolled
                elif (product := batch_product(node, value, known)) is not None:
                    known[node] = product
                elif node.op in REDUCERS and not _sums_normal_draws(node):
                    axes = tuple(axis + 1 for axis in node.eqn.params["axes"])
                    known[node] = reduce(REDUCERS[node.op], mapped(node.args)[0], axes)
                elif node.op in ("argmax", "argmin"):
                    (axis,) = node.eqn.params["axes"]
                    known[node] = position(node.op[3:], mapped(node.args)[0], axis + 1, node.aval.dtype)
            return mapped(nodes)

        def value(node: Node) -> Any:
            return (mapped([node]) if node.inputs else evaluate([node], hoisted))[0]

        def mapped(nodes: Sequence[Node]) -> list[Any]:
            if missing := [node for node in nodes if node not in known]:
                # Under `vmap` even an unmapped slice becomes a gather, which an outer loop could not read.
                given, fixed = edge(missing, known), edge(missing, {*known, *self.invariant})
                fixed = [node for node in fixed if node not in known]
                env = dict(zip(fixed, evaluate(fixed, hoisted), strict=True))
                each: Any = jax.vmap(
                    lambda xs: evaluate(missing, env | dict(zip(given, xs, strict=True))), axis_size=size
                )
                known.update(zip(missing, each([known[node] for node in given]), strict=True))
            return [known[node] for node in nodes]

        def step(stage: Stage, carry: list[Any], fed: list[Any]) -> tuple[list[Any], list[Any]]:
            env = hoisted | dict(zip((self.trip, *stage.carries, *stage.fed), (*carry, *fed), strict=True))
            outs = evaluate([*(self.steps[var] for var in stage.carries), *stage.stacked], env)
            return [carry[0] + 1, *outs[: len(stage.carries)]], outs[len(stage.carries) :]

        for var in self.delays:
            (later,) = batched([self.steps[var]])
            known[var] = lax.concatenate([lax.expand_dims(state[var], [0]), later[:-1]], 0)
            state[var] = later[-1]
        for stage in self.stages:
            start = [jnp.asarray(first, self.trip.aval.dtype), *(state[var] for var in stage.carries)]
            # A loop that counts down reads its tiles reversed. XLA cancels that against a second reversal.
            down = sum(self.tiles[node].slope < 0 for node in edge(stage.fed, self.tiles))
            reverse = 2 * down > len(edge(stage.fed, self.tiles))
            fed = [lax.rev(x, (0,)) if reverse else x for x in batched(stage.fed)]
            last, stacked = lax.scan(functools.partial(step, stage), start, fed, size, reverse)
            stacked = [lax.rev(x, (0,)) if reverse else x for x in stacked]
            state.update(zip(stage.carries, last[1:], strict=True))
            known.update(zip(stage.stacked, stacked, strict=True))
        batched([*self.rows, *(term for reduction in self.reductions for term in reduction.terms)])
        for reduction in self.reductions:
            values = reduction.combine([state[var] for var in reduction.carries], batched(reduction.terms))
            state.update(zip(reduction.carries, values, strict=True))
        rows = batched(self.rows)
        return list(state.values()), lax.optimization_barrier(rows) if gathers - apart else rows


def _is_short_chain(node: Node) -> bool:
    """Is this a short inner loop on scalars? Batched, each of its trips would be a pass over memory."""
    if node.op != "scan" or node.eqn is None or any(sibling.aval.shape for sibling in node.siblings):
        return False
    return bool(node.eqn.params["length"] <= _LONGEST_UNROLLED and cost(node.eqn) <= BATCHED_ARMS)


def _sums_normal_draws(node: Node) -> bool:
    """XLA's own loops do not vectorise `erf_inv` along a row of 16, and take five times as long."""
    return node.op == "reduce_sum" and node.args[0].size > 4 and any(n.op == "erf_inv" for n in walk([node]))


def _is_key(var: Node) -> bool:
    raw = var.aval.dtype == jnp.uint32 and var.aval.shape == (2,)
    return raw or jnp.issubdtype(var.aval.dtype, jax.dtypes.prng_key)
