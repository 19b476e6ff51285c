"""Split a loop into scans over what is sequential and batched work around them, chunk by chunk."""

import collections
import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
from jax import lax

from autolax._optimize.accesses import READ
from autolax._optimize.affine_accesses import affine_read
from autolax._optimize.affine_expressions import stride
from autolax._optimize.arrays import Arrays
from autolax._optimize.batch import Batch
from autolax._optimize.cost import ELEMENTWISE, RESHAPES, memory, nbytes, total_cost
from autolax._optimize.fusion_barriers import hiding_kernels, must_hide_kernels
from autolax._optimize.graph import (
    Env,
    Graph,
    Node,
    Reduction,
    Steps,
    env_of,
    evaluate,
    evaluated,
    frontier,
    types_of,
    walk,
)
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET

#: Fewer iterations than this in a chunk are not worth batching.
_FEWEST = 4


@dataclasses.dataclass
class Stage:
    """One scan: what it carries, what is batched beforehand and fed to it, and what it stacks."""

    carries: list[Node]
    fed: list[Node]
    stacked: list[Node]


def _unshaped(node: Node) -> Node:
    while node.op in RESHAPES:
        node = node.args[0]
    return node


@rule
def _batch_ahead_of_scan(node: Node) -> bool:
    """Is it enough work to be worth a round trip through memory? Long vectors fill the CPU as they are."""
    return total_cost([node]) >= node.size * TARGET.dense_work * (1 if node.size <= 256 else 8) > 0


def is_part(node: Node) -> bool:
    """Is it a part of a row that a scan should be fed by itself? Slicing the row there stops vectorisation."""
    return TARGET.has_old_loops and node.op in ("slice", "split") and node.size >= 8 and TARGET.is_cpu


class Schedule:
    """How to run a loop whose body gives `steps` and `rows`, in which `index` counts the iterations."""

    def __init__(
        self, graph: Graph, index: Node, steps: Steps, rows: list[Node], reductions: list[Reduction]
    ) -> None:
        self.index, self.length, self.steps, self.rows = index, graph.length, steps, rows
        self.nodes = walk([*steps.values(), *rows, *_terms(reductions)])
        self.reads = {node: access for node in self.nodes if (access := affine_read(graph, node))}
        self._plan(reductions, batch=True)
        self.chunk, each = self.length, self._bytes_per_iteration()
        # Chunks would cost a copy of the rows too.
        if (each - nbytes(types_of(rows))) * self.length <= TARGET.most_bytes:
            return
        if each * _FEWEST > TARGET.most_bytes:
            self._plan([], batch=False)
        else:
            self.chunk = max(TARGET.chunk_bytes // each, _FEWEST)

    def _must_stay(self, node: Node) -> bool:
        return total_cost([node]) == math.inf or bool(self._keep_gather_in_scan(node))

    @rule
    def _keep_gather_in_scan(self, node: Node) -> bool:
        """On a CPU, gathering blocks of more than a few elements is slower than slicing in a scan.

        The exceptions are a window that slides along a vector, and a row of a table with much to do on it.
        """
        indices = {READ: node.args[1:], "gather": node.args[1:], "look_up": node.args}.get(node.op, ())
        if node in self.reads or not any(index.inputs for index in indices) or not TARGET.is_cpu:
            return False
        width = math.prod(node.params["slice_sizes"]) if node.op == "gather" else node.size
        if width <= 4 or node.op != READ:
            return width > 4
        shape = node.args[0].shape
        if len(shape) == 1 and stride(node.args[1]):
            return width > TARGET.widest_gathered
        work = total_cost(each for each in self.nodes if each.inputs)
        return not (node.shape == (1, *shape[1:]) and TARGET.dense_work * width <= work < math.inf)

    @rule
    def _shift_delayed_carries(self, carries: list[Node]) -> list[Node] | None:
        """`previous = x` only shifts a batch by one. That pays if no scan is left. Gives the carries in order."""
        delays: list[Node] = []
        while ready := [
            v for v in carries if v not in delays and self.steps[v].inputs <= {self.index, *delays}
        ]:
            delays += ready
        is_all = delays and len(delays) == len(carries)
        return delays if is_all and not any(n.inputs and self._must_stay(n) for n in self.nodes) else None

    @rule
    def _scan_keys_first(self, carries: list[Node], reductions: list[Reduction]) -> Stage | None:
        """A chain of random keys runs ahead by itself, so that the draws from it can be batched."""
        keys = [var for var in carries if self.steps[var].inputs <= {var, self.index} and _is_key(var)]
        if not keys or len(keys) == len(carries):
            return None
        chain = {node for node in walk(self.steps[var] for var in keys) if not node.inputs.isdisjoint(keys)}
        rest = [*(out for var, out in self.steps.items() if var not in keys), *self.rows, *_terms(reductions)]
        return Stage(keys, [], frontier(rest, chain))

    def _plan(self, reductions: list[Reduction], batch: bool) -> None:
        reduced = {var for reduction in reductions for var in reduction.carries}
        carries = [var for var in self.steps if var not in reduced]
        self.delays = (batch and self._shift_delayed_carries(carries)) or []
        carries = [] if self.delays else carries
        self.stages: list[Stage] = []
        known: set[Node] = set()
        if batch and (keys := self._scan_keys_first(carries, reductions)):
            self.stages.append(keys)
            known, carries = set(keys.stacked), [var for var in carries if var not in keys.carries]

        # `serial` is all that has to wait for the scan, and `core` the part of it that the scan itself needs.
        fixed = [n for n in self.nodes if n.inputs and n.eqn and (not batch or self._must_stay(n))]
        fixed = [node for node in fixed if node not in known and node not in self.reads]
        serial = {*carries, *fixed}
        for node in self.nodes:
            if node not in known and not serial.isdisjoint(node.args):
                serial.add(node)
        core = serial.intersection(walk([*carries, *fixed, *(self.steps[var] for var in carries)], known))

        # Beside an inner `while` a little work does not show, and is not worth compiling apart.
        least = TARGET.negligible if total_cost(fixed) == math.inf else 0

        def after(targets: list[Node]) -> list[Node] | None:
            """What the scan must stack for `targets` to be batched after it, if that pays."""
            needed = frontier(targets, core)
            work = total_cost(node for node in walk(targets, core) if node in serial)
            return needed if work >= max(least, TARGET.dense_work * sum(n.size for n in needed)) else None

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
            ahead = {node for node in free if node.inputs and _batch_ahead_of_scan(node)}
            ahead |= {node for node in self.nodes if is_part(node) and node.args[0] in ahead}
            whole = {node for node, access in self.reads.items() if access.is_contiguous}
            # Scanning over rows that keep an axis of length 1 can cost a copy of the array.
            whole |= {node for node in self.nodes if node.op == "squeeze" and node.args[0] in whole}
            fed = frontier([*stacked, *(self.steps[var] for var in carries)], ahead | known | whole)
            self.stages.append(Stage(carries, fed, stacked))

    def _bytes_per_iteration(self) -> int:
        stacked = {node for stage in self.stages for node in stage.stacked}
        fed = [node for stage in self.stages for node in stage.fed]
        batched = [*self.rows, *_terms(self.reductions), *fed, *(self.steps[var] for var in self.delays)]
        nodes = [node for node in walk(batched, stacked | set(self.reads)) if node.inputs]
        users = collections.defaultdict(set)
        for node in nodes:
            for arg in () if node.op in RESHAPES else node.args:
                users[_unshaped(arg)].add(node)
        # XLA fuses a chain of elementwise steps, and keeps only its end.
        ends, rows = set(map(_unshaped, batched)), set(map(_unshaped, self.rows))
        fusible = {*ELEMENTWISE, "slice", "gather"}
        fused = {arg for arg, (user, *more) in users.items() if user.op in fusible and not more}
        fused |= {arg for arg, readers in users.items() if all(user.op == "slice" for user in readers)}
        fused = {node for node in (fused - ends) | rows if node.op in fusible}
        computed = {id(node.siblings): node.eqn for node in nodes if node.eqn and node not in fused}
        copied = stacked.difference(self.rows) | {n for n, at in self.reads.items() if not at.is_contiguous}
        return nbytes(types_of([*copied, *self.delays])) + sum(map(memory, computed.values()))

    def run(self, carry: Arrays) -> tuple[Arrays, Arrays]:
        """The last carry and the stacked rows."""
        hoisted = [node for node in self.nodes if not node.inputs and total_cost([node]) > node.size]
        run_chunk = functools.partial(self._run_chunk, evaluated(hoisted))
        if self.chunk >= self.length:
            return run_chunk(self.length, carry, 0)
        # A size that divides the length saves compiling a second, shorter chunk.
        fewest = -(-self.length // self.chunk)
        count = next(
            (n for n in range(fewest, 2 * fewest) if self.length % n == 0), self.length // self.chunk
        )
        size = min(self.length // count, self.chunk)
        carry, rows = lax.scan(
            functools.partial(run_chunk, size), carry, lax.iota(self.index.dtype, count) * size
        )
        rows = [row.reshape(count * size, *row.shape[2:]) for row in rows]
        if left := self.length - count * size:
            carry, more = run_chunk(left, carry, count * size)
            rows = [jnp.concatenate(pair) for pair in zip(rows, more, strict=True)]
        return carry, rows

    def _run_chunk(
        self, hoisted: Env, size: int, carry: Arrays, first: jax.Array | int
    ) -> tuple[Arrays, Arrays]:
        state, batch = env_of(self.steps, carry), Batch(self.index, first, size, self.reads, hoisted)
        for var in self.delays:
            (later,) = batch.stacked([self.steps[var]])
            batch.known[var] = lax.concatenate([lax.expand_dims(state[var], [0]), later[:-1]], 0)
            state[var] = later[-1]
        for stage in self.stages:
            state |= self._scan(stage, batch, state)
        batch.stacked([*self.rows, *_terms(self.reductions)])
        for each in self.reductions:
            state |= env_of(
                each.carries, each.combine([state[v] for v in each.carries], batch.stacked(each.terms))
            )
        return list(state.values()), batch.stacked(self.rows)

    @rule
    def _scan_in_reverse(self, stage: Stage) -> bool:
        """A loop that counts down reads its inputs reversed. XLA cancels that against a second reversal."""
        strides = [self.reads[node].stride for node in frontier(stage.fed, self.reads)]
        return 2 * sum(each < 0 for each in strides) > len(strides)

    def _scan(self, stage: Stage, batch: Batch, state: Env) -> Env:
        """The carries of a stage after it. What it stacks is added to the batch."""
        steps = {var: self.steps[var] for var in stage.carries}
        roots = [*steps.values(), *stage.stacked]
        is_hidden = must_hide_kernels(steps, walk(roots, stage.fed))

        def step(carry: Arrays, fed: Arrays) -> tuple[Arrays, Arrays]:
            env = batch.hoisted | env_of((self.index, *stage.carries, *stage.fed), (*carry, *fed))
            run = functools.partial(evaluate, roots, env)
            outs = hiding_kernels(run, carry[1:]) if is_hidden else run()
            return [carry[0] + 1, *outs[: len(stage.carries)]], outs[len(stage.carries) :]

        start = [jnp.asarray(batch.first, self.index.dtype), *(state[var] for var in stage.carries)]
        reverse = bool(self._scan_in_reverse(stage))
        fed = [lax.rev(x, (0,)) if reverse else x for x in batch.stacked(stage.fed)]
        last, stacked = lax.scan(step, start, fed, batch.count, reverse)
        batch.known |= env_of(stage.stacked, (lax.rev(x, (0,)) if reverse else x for x in stacked))
        return env_of(stage.carries, last[1:])


def _terms(reductions: list[Reduction]) -> list[Node]:
    return [term for reduction in reductions for term in reduction.terms]


def _is_key(var: Node) -> bool:
    return (var.dtype == jnp.uint32 and var.shape == (2,)) or jnp.issubdtype(var.dtype, jax.dtypes.prng_key)
