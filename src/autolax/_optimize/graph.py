"""A pure jaxpr as a graph of values, in which equal computations are one node."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn, Literal

from autolax._tracing import jaxpr_of

Env = dict["Node", Any]
#: The least and the greatest value.
Range = tuple[int, int]
#: A slope and an offset.
Line = tuple[int, int]
#: The factor of each term of a sum: of a node, of "trip" or of "one".
Terms = dict["Node | str", int]


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """One output of an equation, or a leaf: a literal, a closed-over value or a variable."""

    aval: Any
    eqn: JaxprEqn | None = None
    args: tuple[Node, ...] = ()
    value: Any = None
    literal: bool = False
    #: The variables it depends on.
    inputs: frozenset[Node] = frozenset()
    #: `(slope, offset)` for an integer or bool that is `slope * trip + offset` on every trip.
    line: Line | None = None
    #: For an integer that is a sum of multiples of others.
    terms: Terms | None = None
    #: Every output of its equation.
    siblings: Sequence[Node] = ()

    @property
    def op(self) -> str:
        return self.eqn.primitive.name if self.eqn else ""

    @property
    def size(self) -> int:
        return math.prod(self.aval.shape)


@dataclasses.dataclass
class Reduction:
    """`combine(values of carries, terms stacked over some trips)` gives their values after those trips."""

    carries: list[Node]
    terms: list[Node]
    combine: Callable[[list[Any], list[Any]], list[Any]]
    #: Whether XLA takes the terms one at a time, so that only the work before it gains.
    is_scalar: bool = False


def variable(aval: Any, line: Line | None = None) -> Node:
    node = Node(aval, line=line)
    node.inputs = frozenset([node])
    return node


def walk(roots: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """`roots` and all they are made from, arguments first, leaving out and not passing `stop`."""
    order, seen = [], set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, ready = stack.pop()
        if ready:
            order.append(node)
        elif node not in seen and node not in stop:
            seen.add(node)
            stack += [(node, True), *((arg, False) for arg in reversed(node.args))]
    return order


def edge(roots: Iterable[Node], stop: Container[Node]) -> list[Node]:
    """The nodes of `stop` that `roots` use directly."""
    roots = list(roots)
    near = [*roots, *(arg for node in walk(roots, stop) for arg in node.args)]
    return [node for node in dict.fromkeys(near) if node in stop]


def evaluate(roots: Sequence[Node], given: Env) -> list[Any]:
    """Run the equations that lead from `given` to `roots`."""
    env = dict(given)
    for node in walk(roots, given):
        if (eqn := node.eqn) is None:
            env[node] = node.value
        elif node not in env:
            names = source_info_util.current_name_stack() + eqn.source_info.name_stack
            with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
                params = eqn.primitive.get_bind_params(eqn.params)
                out = eqn.primitive.bind(*(env[arg] for arg in node.args), **params)
            env.update(zip(node.siblings, out if eqn.primitive.multiple_results else [out], strict=True))
    return [env[root] for root in roots]


class Graph:
    """Makes nodes. `simplify` may answer a new node with an equal, simpler one."""

    def __init__(self, simplify: Callable[[Graph, Node], Node], trips: int = 1) -> None:
        self.simplify = simplify
        self.trips = trips
        #: The ranges that are known to hold on every trip.
        self.ranges: dict[Node, Range] = {}
        self.is_nested = False
        self._made: dict[Any, list[Node]] = {}

    @property
    def all_trips(self) -> Range:
        return 0, self.trips - 1

    def constant(self, value: Any, dtype: Any) -> Node:
        array = np.asarray(value, dtype)
        line = (0, int(array)) if array.dtype.kind in "biu" else None
        node = Node(jax.core.ShapedArray((), dtype), value=array, literal=True, line=line)
        return self.unique((array.dtype, array.tobytes()), node)

    def closed_over(self, value: Any) -> Node:
        return self.unique(id(value), Node(jax.typeof(value), value=value))

    def unique(self, key: Any, node: Node) -> Node:
        """The first node that was offered under `key`."""
        return self._made.setdefault(key, [node])[0]

    def apply(self, eqn: JaxprEqn, args: Sequence[Node]) -> list[Node]:
        name, params = eqn.primitive.name, eqn.params
        if name == "jit" and not any(
            isinstance(s, jax.sharding.Sharding) for s in (*params["in_shardings"], *params["out_shardings"])
        ):
            return self.inline(params["jaxpr"], args)
        key = (eqn.primitive, *args, *params.items())
        if key not in self._made:
            inputs = frozenset[Node]().union(*(arg.inputs for arg in args))
            nodes = [Node(var.aval, eqn, tuple(args), inputs=inputs) for var in eqn.outvars]
            for node in nodes:
                node.siblings = nodes
            self._made[key] = nodes
            self._made[key] = [self.simplify(self, node) for node in nodes]
        return self._made[key]

    def inline(self, closed: Any, args: Sequence[Node]) -> list[Node]:
        jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        env = dict(
            zip((*jaxpr.constvars, *jaxpr.invars), (*map(self.closed_over, consts), *args), strict=True)
        )

        def read(atom: Any) -> Node:
            aval = atom.aval
            if not isinstance(atom, Literal):
                return env[atom]
            number = not aval.shape and isinstance(aval.dtype, np.dtype)
            return self.constant(atom.val, aval.dtype) if number else self.closed_over(atom.val)

        for eqn in jaxpr.eqns:
            env.update(zip(eqn.outvars, self.apply(eqn, [read(atom) for atom in eqn.invars]), strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def call(self, fn: Callable[..., Any], *args: Node) -> Node:
        """The node for `fn(*args)`, where `fn` is written in JAX."""
        return self.calls(fn, *args)[0]

    def calls(self, fn: Callable[..., Any], *args: Node) -> list[Node]:
        """The same for a function with several results."""
        types = [jax.core.ShapedArray(arg.aval.shape, arg.aval.dtype) for arg in args]
        return self.inline(jaxpr_of(fn, *types), args)

    def rewrite(
        self,
        roots: Sequence[Node],
        given: dict[Node, Node],
        rule: Callable[[Node, list[Node]], Sequence[Node] | None] = lambda node, args: None,
    ) -> list[Node]:
        """`roots` with `given` substituted. `rule(node, new_args)` may give an equation's new outputs."""
        new = dict(given)
        for node in walk(roots, given):
            if node.eqn is None:
                new[node] = node
            elif node not in new:
                args = [new[arg] for arg in node.args]
                outs = rule(node, args) or (
                    node.siblings if args == list(node.args) else self.apply(node.eqn, args)
                )
                new.update(zip(node.siblings, outs, strict=True))
        return [new[root] for root in roots]
