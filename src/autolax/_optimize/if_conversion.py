"""Rewrite the arms of a branch: store after it instead of in it, or run them all and select."""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from itertools import chain

import jax
import numpy as np
from jax import lax

from autolax._optimize.accesses import READ, STORE, read, starts, store, stores_under, window
from autolax._optimize.arrays import Arrays, detach
from autolax._optimize.cost import RESHAPES, arms_of, is_negligible, total_cost
from autolax._optimize.graph import Graph, Node, walk
from autolax._optimize.rules import rule
from autolax._optimize.target import TARGET

#: The outputs of each arm.
Arms = list[list[Node]]
#: One value in each arm.
Phi = tuple[Node, ...]

#: These turn a zero cotangent into zero whatever their operands are.
_NAN_FREE = RESHAPES | {READ, STORE, "gather", "slice", "concatenate", "transpose", "rev", "select_n"}
_NAN_FREE |= {"add", "sub", "neg", "max", "min", "convert_element_type", "reduce_sum", "stop_gradient"}


def sink_stores(
    graph: Graph, arms: Arms, outside: Collection[Node] = ()
) -> tuple[Arms, Callable[[Sequence[Node]], list[Node]]]:
    """Arms that give elements and indices in place of updated arrays, and a function that stores those."""
    used = {arg for node in walk(chain(*arms), outside) for arg in node.args[node.op == STORE :]}
    sunk = [_sink_store(graph, phi, outside, used) or (None, [[phi]]) for phi in zip(*arms, strict=True)]
    phis = [phi for _, stores in sunk for operands in stores for phi in operands]

    def finish(joined: Sequence[Node]) -> list[Node]:
        values, results = iter(joined), []
        for base, stores in sunk:
            for operands in stores:
                update, *at = (next(values) for _ in operands)
                base = store(graph, base, update, at) if base else update
            assert base
            results.append(base)
        return results

    return [[phi[k] for phi in phis] for k in range(len(arms))], finish


@rule
def _sink_store(
    graph: Graph, phi: Phi, outside: Collection[Node], used: set[Node]
) -> tuple[Node | None, list[list[Phi]]] | None:
    """If each arm gives an update of one array: that array, and the operands of each store into it."""
    bases, chains = zip(*(stores_under(node, outside) for node in phi), strict=True)
    longest = max(chains, key=len)
    if not longest or len(set(bases)) > 1 or any(map(used.intersection, chains)):
        return None
    by_arm = []
    for stores in chains:
        # An arm with fewer stores writes back the old values. It does that first, while they are still there.
        missing = longest[: len(longest) - len(stores)]
        if any(node.args[1].size > TARGET.negligible for node in missing):
            return None
        places = list(map(starts, missing))
        if not is_negligible(chain(*places), outside):  # Any other place will do.
            places = [tuple(graph.constant(0, x.dtype) for x in at) for at in places]
        idle = [(read(graph, bases[0], at, window(x)), *at) for x, at in zip(missing, places, strict=True)]
        by_arm.append([*idle, *(node.args[1:] for node in stores)])
    if len({tuple((x.shape, x.dtype) for x in chain(*operands)) for operands in by_arm}) > 1:
        return None
    return bases[0], [list(zip(*operands, strict=True)) for operands in zip(*by_arm, strict=True)]


@rule
def read_before_branch(arms: Arms) -> set[Node] | None:
    """The reads of a swap, to be made before the branch. Left in it, they cost a copy of the array."""
    nodes = walk(chain(*arms))
    stores = [node for node in nodes if node.op == STORE]
    stored = {node.args[0] for node in stores if node.args[0].eqn is None and len(stores) > 1}
    reads = [node for node in nodes if node.op == READ and node.args[0] in stored]
    return set(reads) if reads and is_negligible(reads) else None


@rule
def store_after_search(arms: Arms) -> bool:
    """Does an arm store into an array that a loop in it reads, as for a new key? XLA would copy the array for that."""
    nodes = walk(chain(*arms))
    stored = {node.args[0] for node in nodes if node.op == STORE}
    return any(not stored.isdisjoint(node.args) and total_cost([node]) == math.inf for node in nodes)


def shared(arms: Arms, outside: Collection[Node] = ()) -> set[Node]:
    """What is computed whichever arm is taken."""
    return set(outside) | set.intersection(*(set(walk(arm, outside)) for arm in arms))


def speculate(graph: Graph, index: Node, arms: Arms, outside: Collection[Node] = ()) -> Arms:
    """The arms, made safe to run when they are not taken."""
    common = shared(arms, outside)
    return [_masked(graph, index, k, arm, common) for k, arm in enumerate(arms)]


def _masked(graph: Graph, index: Node, k: int, arm: list[Node], common: set[Node]) -> list[Node]:
    """An arm not taken gets a zero cotangent, which `sqrt` or `/` can turn into NaN. Mask the cotangent there.

    The mask goes as late as it can, so that it covers `xs[i]` and not `xs`. XLA removes it from the
    forward pass.
    """
    safe: set[Node] = set()

    def mask(index: jax.Array, x: jax.Array) -> jax.Array:
        return lax.select(index == np.asarray(k, index.dtype), x, detach(x))

    def exposed(node: Node) -> bool:
        return node.is_inexact and not node.literal and node not in safe

    def visit(node: Node, args: list[Node]) -> list[Node]:
        if not any(map(exposed, node.siblings)) or _is_nan_free(node):
            outs = graph.rebuild(node, args)
            safe.update([] if any(map(exposed, args)) else outs)
            return outs
        outs = _mask_tangent_of_product(graph, node, [index, *args], mask) or graph.rebuild(
            node, [graph.call(mask, index, x) if exposed(x) else x for x in args]
        )
        safe.update(outs)
        return outs

    return graph.substitute(arm, {node: node for node in common}, visit)


@rule
def _mask_tangent_of_product(
    graph: Graph, node: Node, args: list[Node], mask: Callable[..., jax.Array]
) -> list[Node] | None:
    """Mask the derivative alone. A masked factor varies with the iteration, and would spoil a matrix product."""
    if node.op != "dot_general" or not graph.is_nested or all(arg.inputs for arg in args[1:]):
        return None

    # `vmap` must map the same axis of the result with and without the rule, also if it maps the index alone.
    @jax.custom_jvp
    def product(index: jax.Array, *factors: jax.Array) -> jax.Array:
        (value,) = node.bind(*factors)
        return lax.select(index.astype(bool), value, value)

    @product.defjvp
    def _(primals: Arrays, tangents: Arrays) -> tuple[jax.Array, jax.Array]:
        masked = functools.partial(mask, primals[0])
        _, pushed = jax.jvp(lambda *xs: node.bind(*map(masked, xs))[0], primals[1:], tangents[1:])
        return product(*primals), pushed

    return [graph.call(product, *args)]


def _is_nan_free(node: Node) -> bool:
    if arms := arms_of(node.eqn):
        return all(eqn.primitive.name in _NAN_FREE for arm in arms for eqn in arm.eqns)
    factors = node.args if node.op == "mul" else ()
    return node.op in _NAN_FREE or any(arg.literal and np.isfinite(arg.value).all() for arg in factors)


def select(graph: Graph, index: Node, arms: Arms) -> list[Node]:
    return [graph.call(lax.select_n, index, *phi) for phi in zip(*arms, strict=True)]


def run_all_arms(graph: Graph, index: Node, arms: Arms, before: set[Node]) -> list[Node]:
    """The outputs of `arms[index]` with no branch. What is in `before` is computed anyway."""
    arms, finish = sink_stores(graph, arms, before)
    return finish(select(graph, index, speculate(graph, index, arms, before)))


def convert_branches(
    graph: Graph, roots: Sequence[Node], wanted: Callable[[Node], bool], outside: Sequence[Node] = ()
) -> list[Node]:
    """`roots` with selects in place of the light branches that are `wanted`."""
    visit = functools.partial(_branch_as_select, graph, wanted)
    return graph.substitute(roots, {node: node for node in outside}, visit)


@rule
def _branch_as_select(
    graph: Graph, wanted: Callable[[Node], bool], node: Node, args: list[Node]
) -> list[Node] | None:
    """`vmap` would make a select too, but copies the operands for each iteration."""
    jaxprs = arms_of(node.eqn)
    if not jaxprs or not wanted(node) or total_cost([node]) == math.inf:
        return None
    index, *operands = args
    if index.op == "convert_element_type" and index.args[0].dtype == bool and len(jaxprs) == 2:
        index = index.args[0]
    arms = [convert_branches(graph, graph.inline(arm, operands), wanted, operands) for arm in jaxprs]
    return run_all_arms(graph, index, arms, set(walk(operands)))
