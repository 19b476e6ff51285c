"""Read a jaxpr into blocks, and find the `while_loop`, `fori_loop` or `scan` that each loop is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal

from autolax._errors import Site
from autolax._lower import inlining
from autolax._lower.jaxprs import scan_operands
from autolax._lower.primitives import BODY
from autolax._runtime.core.transcription import Printed
from autolax._to_lax import nodes
from autolax._to_lax.expressions import Speller
from autolax._to_lax.nodes import Block, Branch, Loop, Node, constant, narrowed

_INDEX = jax.typeof(np.int32(0))


class Reader:
    """`files` are those of the user's code."""

    def __init__(self, files: set[str]) -> None:
        self.files = files

    def read(
        self,
        closed: Any,
        args: Sequence[Node],
        block: Block,
        outer: Sequence[Site] = (),
        *,
        is_jit: bool = False,
    ) -> list[Node]:
        """`outer` are the sites of the equation that holds this jaxpr. A traceback ends where its trace began."""
        jaxpr = getattr(closed, "jaxpr", closed)
        consts = [
            constant(x, var.aval)
            for x, var in zip(getattr(closed, "consts", ()), jaxpr.constvars, strict=False)
        ]
        env = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*consts, *args), strict=True))

        def get(atom: Any) -> Node:
            return constant(atom.val, atom.aval) if isinstance(atom, Literal) else env[atom]

        for eqn in jaxpr.eqns:
            frames = getattr(eqn.source_info.traceback, "frames", ())
            sites = [
                Site(x.file_name, x.line_num, x.function_name) for x in frames if x.file_name in self.files
            ]
            # JAX traces a jitted function once, wherever it is called from.
            speller = Speller(block, (outer or sites) if is_jit else (sites or outer))
            env.update(zip(eqn.outvars, self._apply(eqn, list(map(get, eqn.invars)), speller), strict=True))
        return list(map(get, jaxpr.outvars))

    def _apply(self, eqn: JaxprEqn, args: list[Node], at: Speller) -> list[Node]:
        name, params = eqn.primitive.name, eqn.params
        if name == "name":
            at.block.names.setdefault(nodes.key_of(args[0]), []).append(params["name"])
            return args
        if name in inlining.CALLS or name in ("autolax_opaque_call", "autolax_wide_call"):
            if name == "jit" and (found := at.recognised(eqn, args)) is not None:
                return found
            inner = params.get("jaxpr") or params.get("call_jaxpr") or params[BODY]
            return self.read(inner, args, at.block, at.sites, is_jit=name == "jit")
        if name == "cond" and params.get("branches_platforms"):
            return self.read(params["branches"][-1], args[1:], at.block, at.sites, is_jit=True)
        if name in ("cond", "autolax_cond"):
            return self._branch(params.get("branches") or params["arms"], args[0], args[1:], at)
        if name in ("while", "scan"):
            return (self._while if name == "while" else self._scan)(params, args, at)
        if name == "look_up":
            entries, of = params["table"].entries, narrowed(eqn.outvars[0].aval)
            table = constant(entries, of.update(shape=entries.shape))
            return [at.subscript("index", of, table, [f"{{{n + 1}}}" for n in range(len(args))], args)]
        if name == "autolax_callback" and isinstance(params["action"], Printed):
            return self._print(params["action"].template, args[1:], at)
        if eqn.effects:
            fix = "Return the values, and do it outside. Of all effects, only `print` can be written."
            raise nodes.cannot_write("this call to the host", fix, at.sites)
        return at.spell(eqn, args)

    def _print(self, template: str, args: list[Node], at: Speller) -> list[Node]:
        text = repr(template).replace("{", "{{").replace("}", "}}")
        function = "print"
        if "{{" in template or "}}" in template:  # `jax.debug.print` may take such a template for plain text.
            function, text = "callback", f"lambda *xs: print({text}.format(*xs))"
        form = ", ".join([text, *(f"{{{n}}}" for n in range(len(args))), "ordered=True"])
        at.block.add(
            Node("print", None, tuple(args), f"jax.debug.{function}({form})", sites=at.sites), is_pure=False
        )
        return []

    def _block(self, closed: Any, args: Sequence[Node], block: Block) -> Block:
        block.results = self.read(closed, args, block)
        return block

    def _branch(self, jaxprs: Sequence[Any], index: Node, args: list[Node], at: Speller) -> list[Node]:
        while index.op in ("convert", "clamp") and len(jaxprs) == 2 and index.type.dtype != bool:
            if index.op == "convert" and index.args[0].type.dtype != bool:
                break
            index = index.args[0]
        if index.is_literal:
            return self.read(jaxprs[int(index.value)], args, at.block)
        arms = [self._block(arm, args, Block(at.block)) for arm in jaxprs]
        if index.op == "not" and index.type.dtype == bool:
            index, arms = index.args[0], arms[::-1]
        whole = at.block.add(
            Node("branch", None, (index,), value=Branch(arms), sites=at.sites), is_pure=False
        )
        results = []
        for n, phi in enumerate(zip(*(arm.results for arm in arms), strict=True)):
            names = (arm.name_of(n) for arm in arms)
            output = Node(
                "output", phi[0].type, (whole,), block=at.block, value=n, name=next(filter(None, names), "")
            )
            whole.value.outputs.append(output)
            is_known = all(x.block not in arms for x in phi)
            if is_known and len(set(map(nodes.key_of, phi))) == 1:
                output = phi[0]
            elif is_known and index.type.dtype == bool and output.type.dtype == bool:
                output = at.where(output.type, index, phi[1], phi[0])
            results.append(output)
        return results

    def _while(self, params: dict[str, Any], args: list[Node], at: Speller) -> list[Node]:
        if params["cond_jaxpr"].out_avals[0].shape:
            raise nodes.cannot_write(
                "a loop under `jax.vmap`", "Apply `jax.vmap` to the written function.", at.sites
            )
        body, test = Block(at.block), Block(at.block)
        start, stop = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        first = args[stop:]
        self._block(params["body_jaxpr"], [*args[start:stop], *(body.param(x.type) for x in first)], body)
        self._block(params["cond_jaxpr"], [*args[:start], *(test.param(x.type) for x in first)], test)
        loop = Loop(body, first, test)
        _move_the_test(loop, at)
        _find_the_count(loop)
        return _added(loop, at)

    def _scan(self, params: dict[str, Any], args: list[Node], at: Speller) -> list[Node]:
        (fixed, size), body = scan_operands(params), Block(at.block)
        first, arrays = args[fixed : fixed + size], args[fixed + size :]
        state = [body.param(x.type) for x in first]
        rows = {x: Node("param", x.type.update(shape=x.type.shape[1:]), block=body) for x in arrays}
        self._block(params["jaxpr"], [*args[:fixed], *state, *map(rows.__getitem__, arrays)], body)
        loop = Loop(
            body, first, count=constant(params["length"], _INDEX), rows=rows, reverse=params["reverse"]
        )
        loop.index = None if loop.reverse else _counter(loop)
        for node in body.nodes:
            if node.op == "index" and node.args[1:] == (loop.index,) and node.value == ["{1}"]:
                if node.args[0].block is not body and node.args[0].type.shape[0] == params["length"]:
                    _alias(node, rows.setdefault(node.args[0], Node("param", node.type, block=body)))
        outputs = _added(loop, at)
        return [loop.count if n < size and state[n] is loop.index else x for n, x in enumerate(outputs)]  # type: ignore[misc]


def _alias(node: Node, other: Node) -> None:
    node.op, node.args, node.form = "alias", (other,), "{0}"


def _added(loop: Loop, at: Speller) -> list[Node]:
    whole = at.block.add(Node("loop", None, value=loop, sites=at.sites), is_pure=False)
    found, count = [], loop.count.value if loop.count else 0
    for n, result in enumerate(loop.body.results):
        is_state = n < len(loop.first)
        of = result.type if is_state else result.type.update(shape=(int(count), *result.type.shape))
        name = loop.body.name_of(n) if is_state else ""
        loop.outputs.append(Node("output", of, (whole,), block=at.block, value=n, name=name))
        found.append(loop.outputs[-1])
        if is_state:
            loop.body.params[n].name = name
            if loop.body.params[n] is loop.index:
                found[-1] = at.call("jnp.maximum", of, [loop.count, constant(0, of)])  # type: ignore[list-item]
    return found


def _counter(loop: Loop) -> Node | None:
    """The part of the state that counts the iterations."""
    for param, first, result in zip(loop.body.params, loop.first, loop.body.results, strict=False):
        is_step = result.op == "add" and result.args[0] is param and result.args[1].equals(1)
        if is_step and first.equals(0) and param.type.dtype.kind == "i" and result not in loop.body.names:
            return param
    return None


def _conjuncts(x: Node) -> Iterator[Node]:
    if x.op == "and":
        yield from (part for arg in x.args for part in _conjuncts(arg))
    elif not x.equals(True):
        yield x


def _substituted(x: Node, given: dict[Node, Node], source: Block, target: Block) -> Node | None:
    """An expression of the block `source`, made anew in `target`. None if it needs more of `source` than is given."""
    if x in given or x.block is not source:
        return given.get(x, x)
    args = [_substituted(arg, given, source, target) for arg in x.args]
    if not x.form or x.type is None or None in args:
        return None
    given[x] = target.add(replace(x, args=tuple(filter(None, args))))
    return given[x]


def _is_same_test(a: Node, b: Node) -> bool:
    if a.op == "lt" and b.op == "gt":
        return list(map(nodes.key_of, a.args)) == list(map(nodes.key_of, b.args[::-1]))
    return a is b


def _holds(test: Node) -> bool:
    """Whether it compares two literals, and is true."""
    is_static = test.op in ("lt", "le", "gt", "ge", "eq", "ne") and all(x.is_literal for x in test.args)
    return is_static and bool(getattr(test.args[0].value, f"__{test.op}__")(test.args[1].value))


def _move_the_test(loop: Loop, at: Speller) -> None:
    """A staged loop carries a flag that says whether it goes on. Test the state instead, where that is the same."""
    body, test = loop.body, loop.test
    assert test is not None
    if test.results[0] is not test.params[0]:
        return
    body.names.setdefault(nodes.key_of(body.results[0]), []).insert(0, "going")

    def on(state: Sequence[Node], block: Block) -> Node | None:
        given = {x: y for x, y in zip(body.results[1:], state[1:], strict=True) if x.block is body}
        return _substituted(body.results[0], given, body, block)

    if (at_first := on(loop.first, at.block)) is None:
        return
    needed, given = [x for x in _conjuncts(at_first) if not _holds(x)], list(_conjuncts(loop.first[0]))
    if not all(any(_is_same_test(x, y) for y in given) for x in needed):
        return
    masks = [y for y in given if not any(_is_same_test(x, y) for x in needed)]

    def whole(block: Block) -> Node:
        found: Any = on(block.params, block)
        for mask in masks:
            found = Speller(block, at.sites).operator("and", found.type, mask, found)
        return found  # type: ignore[no-any-return]

    # The body may need the flag too, so that under `vmap` a loop in it ends on the lanes that have finished.
    test.results, later = [whole(test)], body.nodes
    body.nodes, body.made = [], {}
    _alias(body.params[0], whole(body))
    body.nodes += later


def _find_the_count(loop: Loop) -> None:
    assert loop.test is not None
    (test,), index = loop.test.results, _counter(loop)
    if index is not None and test.op == "lt" and test.args[1].block is not loop.test:
        if test.args[0] is loop.test.params[loop.body.params.index(index)]:
            loop.test, loop.index, loop.count = None, index, test.args[1]
