"""Keep XLA from copying an array on each iteration of a loop that reads it, stores into it, and uses what it read.

On a CPU, XLA fuses a read into whatever takes its value. If that may run after the store, as in a swap or in
`total += a[k]; a[k] = x`, it needs the array as it was, and copies all of it. It does not fuse through a
`cond`, so one whose test is always true serves as a barrier.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

from autolax._optimize.accesses import READ, STORE, read, starts, stores_under, window
from autolax._optimize.arrays import Arrays, as_index, convert_all
from autolax._optimize.cost import arms_of, nbytes
from autolax._optimize.graph import Graph, Node, Steps, walk
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET
from autolax._tracing import jaxpr_of

#: Each takes a pass over the body.
_MOST_STORES = 32
#: A read is moved ahead of at most this many stores.
_LONGEST_CHAIN = 8
_NEVER_FUSED = {"cond", "autolax_cond", "scan", "while", "autolax_opaque_call"}


def place_barriers(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    roots = list(roots)
    if not TARGET.is_cpu or jax.config.jax_enable_x64:
        return roots
    guarded = _guard_stores(graph, roots)
    if guarded == roots and not (TARGET.has_old_loops and any(map(_follows_masked_store, walk(roots)))):
        return roots
    early = graph.rewrite(roots, _read_before_stores)
    return guarded if early == roots else _guard_stores(graph, early)


def _follows_masked_store(node: Node) -> bool:
    """Older versions of XLA repeat such a store for the read that follows it, on a copy."""
    return node.op == READ and node.args[0].op == STORE and node.args[0].args[1].op == "select_n"


def _guard_stores(graph: Graph, roots: list[Node]) -> list[Node]:
    for k in range(_MOST_STORES):
        stores = [(node, *found) for node in walk(roots) if (found := _updated_array(node))]
        if k >= len(stores):
            break
        roots = _barrier_before_store(graph, roots, *stores[k]) or roots
    return roots


@rule
def _read_before_stores(graph: Graph, node: Node) -> Node | None:
    """A read after a store, as one before it. XLA would repeat a store behind a barrier for it, on a copy."""
    if node.op != READ or node.size * TARGET.barrier_ratio > node.args[0].size:
        return None
    (array, chain), shape = stores_under(node.args[0]), window(node)
    is_aligned = all(width in (1, extent) for width, extent in zip(shape, array.shape, strict=True))
    if not (0 < len(chain) <= _LONGEST_CHAIN and is_aligned and array.inputs):
        return None
    if any(window(store) != shape for store in chain):
        return None

    def latest(old: jax.Array, new: jax.Array, *indices: jax.Array) -> jax.Array:
        axes = zip(indices, indices[len(shape) :], shape, array.shape, strict=False)
        same = [_clamped(i, n) == _clamped(j, n) for i, j, width, n in axes if width < n]
        return lax.select(functools.reduce(lax.bitwise_and, same), new, old)

    value = read(graph, array, starts(node), shape)
    for store in chain:
        value = graph.call(latest, value, store.args[1], *starts(node), *starts(store))
    return value


def _clamped(index: jax.Array, extent: int) -> jax.Array:
    return as_index(jnp.clip(index, 0, min(extent - 1, np.iinfo(index.dtype).max)))


def _updated_array(node: Node) -> tuple[Node, Node] | None:
    """The carried array that `node` is an update of, and another of its operands."""
    if node.size < TARGET.barrier_ratio:
        return None
    if node.op == STORE or node.op.startswith("scatter"):
        return (node.args[0], node.args[1]) if node.args[0].inputs else None
    arms = [getattr(arm, "jaxpr", arm) for arm in arms_of(node.eqn)]
    for k, arg in enumerate(node.args[1:] if arms else ()):
        is_passed = any(arm.outvars[node.siblings.index(node)] is arm.invars[k] for arm in arms)
        if is_passed and arg.inputs and any(arm.invars[k] in eqn.invars for arm in arms for eqn in arm.eqns):
            return arg, node.args[0]
    return None


@rule
def _barrier_before_store(
    graph: Graph, roots: list[Node], store: Node, array: Node, operand: Node
) -> list[Node] | None:
    """Put a barrier on each value that has a read of `array` fused into it, and is used other than by `store`."""
    nodes, used = walk(roots), list(roots)
    ahead = {each for node in walk(store.args) for each in node.siblings or [node]}
    behind = set(store.siblings)
    reading: set[Node] = set()
    for node in nodes:
        if not behind.isdisjoint(node.args):
            behind.add(node)
        if node not in ahead and node not in store.siblings:
            used += node.args
        if node.op in (READ, "slice", "gather") and node.args[0] is array:
            if node.size * TARGET.barrier_ratio <= array.size and node not in behind:
                reading.add(node)
        elif node in ahead and not reading.isdisjoint(node.args) and node.op not in _NEVER_FUSED:
            reading.add(node)
    integers = (node for node in nodes if node in ahead and node.dtype in (jnp.int32, jnp.int64))
    varying = next((node for node in integers if node.inputs and not node.shape), None)
    if not varying or reading.isdisjoint(used):
        return None
    # An operand of the store goes through it too, so that the reads come before the store.
    held = list(dict.fromkeys([*(node for node in used if node in reading), operand]))
    barrier = functools.partial(TARGET.on_cpu, _barrier, lambda _, *values: values)
    return graph.substitute(roots, dict(zip(held, graph.calls(barrier, varying, *held), strict=True)))


@rule
def must_hide_kernels(steps: Steps, nodes: Sequence[Node]) -> bool:
    """Has a loop checks, and does it pick elements out of large arrays?

    If it has over eight kernels, as checks soon make it, XLA would dispatch each to run some side by side. That
    takes hundreds of times as long as one native loop.
    """
    codes = {
        x for var, out in steps.items() if out.op == "select_n" and out.dtype == jnp.int32 for x in (var, out)
    }
    has_check = any(node.op == "eq" and node.args[0] in codes and node.args[1].integer == 0 for node in nodes)
    has_check |= any(
        node.op == "ge" and node.args[0].dtype.kind == "u" for node in nodes
    )  # That of an index.
    is_large = any(nbytes([node.aval]) >= TARGET.concurrent_bytes for node in nodes)
    return (
        not jax.config.jax_enable_x64
        and has_check
        and is_large
        and TARGET.is_cpu
        and not TARGET.has_old_loops
    )


def hiding_kernels(step: Callable[[], Arrays], carry: Arrays) -> Arrays:
    """`step()`, which starts with the next `carry`, in a `cond` that XLA counts as one kernel."""
    traced = jaxpr_of(step)

    def idle() -> Arrays:
        rest = [jnp.zeros(of.shape, of.dtype) for of in traced.out_avals[len(carry) :]]
        return convert_all([*carry, *rest], traced.out_avals)

    busy = jaxpr_as_fun(traced)
    return list(TARGET.on_cpu(lambda: lax.cond(lax.optimization_barrier(True), busy, idle), busy))


def _barrier(varying: jax.Array, *values: jax.Array) -> object:
    # LLVM sees that this is always true, and XLA does not.
    return lax.cond((varying | 1) != 0, lambda: values, lambda: tuple(map(jnp.zeros_like, values)))
