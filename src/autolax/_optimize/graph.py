"""A pure jaxpr as a graph of values, in which equal computations are one node."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend import source_info_util
from jax.extend.core import Jaxpr, JaxprEqn, Literal
from jax.typing import DTypeLike

from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval
from autolax._optimize.arrays import Arrays, convert
from autolax._tracing import jaxpr_of

Env = dict["Node", jax.Array]
#: Each carry's variable, with its value after an iteration.
Steps = dict["Node", "Node"]
#: Gives a node that equals the one that it is handed, or None if it does not match.
Rule = Callable[["Graph", "Node"], "Node | None"]
#: The symbols are nodes, and a string for the number of the iteration.
Expression = Affine["Node | str"]


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """One output of an equation, or a leaf: a literal, a closed-over value or a variable."""

    aval: ShapedArray
    eqn: JaxprEqn | None = None
    args: tuple[Node, ...] = ()
    value: Any = None
    literal: bool = False
    #: The variables it depends on. With none, it is the same on every iteration.
    inputs: frozenset[Node] = frozenset()
    #: For an integer or bool that is exactly an affine function of the iteration's number.
    closed_form: Expression | None = None
    #: For an integer that is a sum of multiples of others, modulo the size of its type.
    affine: Expression | None = None
    #: Every output of its equation.
    siblings: Sequence[Node] = ()

    def __post_init__(self) -> None:
        self.op = self.eqn.primitive.name if self.eqn else ""
        self.params = self.eqn.params if self.eqn else {}
        self.shape: tuple[int, ...] = self.aval.shape
        self.dtype: np.dtype[Any] = self.aval.dtype
        self.size = math.prod(self.shape)

    @property
    def integer(self) -> int | None:
        """Its value, if it is an integer or bool that is known while tracing."""
        return self.closed_form.as_constant if self.closed_form else None

    @property
    def is_float(self) -> bool:
        return jnp.issubdtype(self.dtype, jnp.floating)

    @property
    def is_inexact(self) -> bool:
        return jnp.issubdtype(self.dtype, jnp.inexact)

    def bind(self, *args: jax.Array) -> Arrays:
        """Run its equation on these arguments, under the user's source line."""
        eqn = self.eqn
        assert eqn
        names = source_info_util.current_name_stack() + eqn.source_info.name_stack
        with source_info_util.user_context(eqn.source_info.traceback, name_stack=names), eqn.ctx.manager:
            out = eqn.primitive.bind(*args, **eqn.primitive.get_bind_params(self.params))
        return list(out) if eqn.primitive.multiple_results else [out]


@dataclasses.dataclass
class Reduction:
    """`combine(values of carries, terms stacked over some iterations)` gives their values after those."""

    carries: list[Node]
    terms: list[Node]
    combine: Callable[[Arrays, Arrays], Arrays]
    #: Whether XLA takes the terms one at a time, so that only the work before it gains.
    is_scalar: bool = False


def variable(aval: ShapedArray) -> Node:
    node = Node(aval)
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


def frontier(roots: Sequence[Node], stop: Container[Node]) -> list[Node]:
    """The nodes of `stop` at which a walk from `roots` halts."""
    near = [*roots, *(arg for node in walk(roots, stop) for arg in node.args)]
    return [node for node in dict.fromkeys(near) if node in stop]


def evaluate(roots: Iterable[Node], given: Env | None = None) -> Arrays:
    """Run the equations that lead from `given` to `roots`."""
    roots, env = list(roots), dict(given or {})
    for node in walk(roots, env):
        if node.eqn is None:
            env[node] = node.value
        elif node not in env:
            env.update(zip(node.siblings, node.bind(*(env[arg] for arg in node.args)), strict=True))
    return [_firm(env[root]) for root in roots]


def _firm(x: jax.Array) -> jax.Array:
    """With x64 on, a weak 32-bit value would get 64 bits from any Python number that it meets."""
    of = jax.typeof(x)
    is_loose = of.weak_type and jax.config.jax_enable_x64 and of.dtype in (np.int32, np.float32, np.complex64)
    return convert(x, of.dtype, False) if is_loose else x


def evaluated(roots: Sequence[Node], given: Env | None = None) -> Env:
    return env_of(roots, evaluate(roots, given))


def env_of(nodes: Iterable[Node], values: Iterable[jax.Array]) -> Env:
    return dict(zip(nodes, values, strict=True))


class Graph:
    """Makes nodes. `simplify` sees each new one, and may answer with an equal, simpler one."""

    def __init__(self, simplify: Rule, length: int = 1) -> None:
        self.simplify = simplify
        #: The number of iterations, for a loop of static length.
        self.length = length
        self.iterations = Interval(0, length - 1)
        #: The ranges that are known to hold on every iteration.
        self.ranges: dict[Node, Interval] = {}
        self.is_nested = False
        self._made: dict[Hashable, list[Node]] = {}

    def constant(self, value: float, dtype: DTypeLike) -> Node:
        array = np.asarray(value, dtype)
        node = Node(ShapedArray((), array.dtype), value=array, literal=True)
        node.closed_form = Affine({}, int(array)) if array.dtype.kind in "biu" else None
        return self.unique((array.dtype, array.tobytes()), node)

    def closed_over(self, value: object) -> Node:
        return self.unique(id(value), Node(jax.typeof(value), value=value))

    def unique(self, key: Hashable, node: Node) -> Node:
        """The first node that was offered under `key`."""
        return self._made.setdefault(key, [node])[0]

    def _apply(self, eqn: JaxprEqn, args: Sequence[Node]) -> list[Node]:
        name, params = eqn.primitive.name, eqn.params
        if name == "jit" and not any(
            isinstance(s, jax.sharding.Sharding) for s in (*params["in_shardings"], *params["out_shardings"])
        ):
            return self.inline(params["jaxpr"], args)
        key = (eqn.primitive, *args, *params.items())
        if key not in self._made:
            inputs = frozenset[Node]().union(*(arg.inputs for arg in args))
            nodes = [Node(aval, eqn, tuple(args), inputs=inputs) for aval in types_of(eqn.outvars)]
            for node in nodes:
                node.siblings = nodes
            self._made[key] = nodes
            self._made[key] = [self.simplify(self, node) or node for node in nodes]
        return self._made[key]

    def rebuild(self, node: Node, args: Sequence[Node]) -> list[Node]:
        """The outputs of the equation of `node`, on other arguments."""
        assert node.eqn
        return self._apply(node.eqn, args)

    def inline(self, closed: Jaxpr, args: Sequence[Node]) -> list[Node]:
        """The outputs of a jaxpr, open or closed."""
        jaxpr, consts = getattr(closed, "jaxpr", closed), map(self.closed_over, getattr(closed, "consts", ()))
        env = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *args), strict=True))

        def read(atom: Any) -> Node:
            aval = atom.aval
            if not isinstance(atom, Literal):
                return env[atom]
            number = not aval.shape and isinstance(aval.dtype, np.dtype)
            return self.constant(atom.val, aval.dtype) if number else self.closed_over(atom.val)

        for eqn in jaxpr.eqns:
            env.update(zip(eqn.outvars, self._apply(eqn, [read(atom) for atom in eqn.invars]), strict=True))
        return [read(atom) for atom in jaxpr.outvars]

    def outputs_of_arm(self, arm: Jaxpr, args: Sequence[Node]) -> list[Node]:
        """As `inline`, but remembered: each output of a branch asks, and so does each of a branch inside it."""
        if (key := (arm, *args)) not in self._made:
            self._made[key] = self.inline(arm, args)
        return self._made[key]

    def call(self, fn: Callable[..., object], *args: Node) -> Node:
        """The node for `fn(*args)`, where `fn` is written in JAX."""
        return self.calls(fn, *args)[0]

    def calls(self, fn: Callable[..., object], *args: Node) -> list[Node]:
        """The same for a function with several results."""
        return self.inline(jaxpr_of(fn, *(ShapedArray(arg.shape, arg.dtype) for arg in args)), args)

    def rewrite(self, roots: Sequence[Node], *rules: Rule) -> list[Node]:
        """`roots` after one pass from the leaves up, in which the first rule that matches replaces a node."""

        def visit(node: Node, args: list[Node]) -> list[Node]:
            outs = node.siblings if args == list(node.args) else self.rebuild(node, args)
            return [next(filter(None, (rule(self, out) for rule in rules)), out) for out in outs]

        return self.substitute(roots, {}, visit)

    def substitute(
        self,
        roots: Sequence[Node],
        given: Mapping[Node, Node],
        visit: Callable[[Node, list[Node]], Sequence[Node] | None] = lambda node, args: None,
    ) -> list[Node]:
        """`roots` with the nodes in `given` replaced. `visit(node, new_args)` may give an equation's outputs."""
        new = dict(given)
        for node in walk(roots, given):
            if node.eqn is None:
                new[node] = node
            elif node not in new:
                args = [new[arg] for arg in node.args]
                is_same = args == list(node.args)
                outs = visit(node, args) or (node.siblings if is_same else self.rebuild(node, args))
                new.update(zip(node.siblings, outs, strict=True))
        return [new[root] for root in roots]


def types_of(atoms: Iterable[Any]) -> list[ShapedArray]:
    """The types of nodes, or of a jaxpr's variables and literals."""
    return [atom.aval for atom in atoms]
