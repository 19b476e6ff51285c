"""Operators, calls and subscripts, with whatever is idle left out of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from autolax._errors import Site
from autolax._runtime.core import width
from autolax._to_lax import nodes
from autolax._to_lax.nodes import Binding, Block, Node, constant, dtype_name

OPERATORS = {
    "add": ("+", Binding.SUM), "add_any": ("+", Binding.SUM), "sub": ("-", Binding.SUM), "mul": ("*", Binding.PRODUCT),
    "div": ("/", Binding.PRODUCT), "floor_divide": ("//", Binding.PRODUCT), "remainder": ("%", Binding.PRODUCT),
    "matmul": ("@", Binding.PRODUCT), "pow": ("**", Binding.POWER), "and": ("&", Binding.AND), "or": ("|", Binding.OR),
    "xor": ("^", Binding.XOR), "shift_left": ("<<", Binding.SHIFT), "shift_right": (">>", Binding.SHIFT),
    "eq": ("==", Binding.COMPARISON), "ne": ("!=", Binding.COMPARISON), "lt": ("<", Binding.COMPARISON),
    "le": ("<=", Binding.COMPARISON), "gt": (">", Binding.COMPARISON), "ge": (">=", Binding.COMPARISON),
}  # fmt: skip


class Operators:
    """Adds expressions to a block, for code that ran at `sites`."""

    def __init__(self, block: Block, sites: Sequence[Site]) -> None:
        self.block, self.sites = block, sites

    def node(
        self, op: str, of: Any, args: Sequence[Node], form: str, binding: int = Binding.ATOM, **more: Any
    ) -> Node:
        return self.block.add(Node(op, of, tuple(args), form, binding, sites=self.sites, **more))

    def call(self, function: str, of: Any, args: Sequence[Node], *options: str, op: str = "") -> Node:
        parts = [*(f"{{{n}}}" for n in range(len(args))), *filter(None, options)]
        return self.node(op or function, of, args, f"{function}({', '.join(parts)})")

    def operator(self, op: str, of: Any, a: Node, b: Node) -> Node:
        a, b = unbroadcast(of, a, b)
        for unit, other in ((b, a), (a, b)):
            is_idle = (op == "add" and unit.equals(0) and of.dtype.kind in "iu") or (
                op == "mul" and unit.equals(1)
            )
            if unit.is_literal and op in ("and", "or") and of.dtype == bool and not of.shape:
                return other if unit.equals(op == "and") else unit
            if is_idle and other.type.shape == of.shape:
                return other
        if (op in ("and", "or") and a is b) or (op == "sub" and b.equals(0)):
            return a
        if op == "and" and b.op == "and" and a in b.args:
            return b
        if op == "or" and b.op == "and" and b.args[0].op == "not" and b.args[0].args[0] is a:
            b = b.args[1]
        if op in ("eq", "ne") and a is b and of.dtype == bool and a.type.dtype.kind in "fc":
            is_nan = self.call("jnp.isnan", of, [a])
            return is_nan if op == "ne" else self.negated(is_nan)
        symbol, binding = OPERATORS[op]
        left, right = binding + (binding in (Binding.POWER, Binding.COMPARISON)), binding + 1
        if binding < Binding.SHIFT and binding != Binding.COMPARISON:
            left = binding if a.op == op else Binding.SIGN  # Few readers know how these bind.
        return self.node(op, of, (a, b), f"{{0:{left}}} {symbol} {{1:{right}}}", binding)

    def negated(self, x: Node) -> Node:
        opposite = {"eq": "ne", "ne": "eq"}.get(x.op)
        if opposite:
            return self.operator(opposite, x.type, *x.args)
        if x.is_literal:
            return constant(~x.value, x.type)
        return (
            x.args[0]
            if x.op == "not"
            else self.node("not", x.type, [x], f"~{{0:{Binding.SIGN}}}", Binding.SIGN)
        )

    def where(self, of: Any, test: Node, yes: Node, no: Node) -> Node:
        if test.is_literal or nodes.key_of(yes) == nodes.key_of(no):
            if (chosen := no if test.equals(False) else yes).type.shape == of.shape:
                return chosen
        if test.op == "not":
            return self.where(of, test.args[0], no, yes)
        if of.dtype == bool and (yes.is_literal or no.is_literal):
            known, other, flag = (yes, no, test) if yes.is_literal else (no, yes, self.negated(test))
            if known.value:
                return self.operator("or", of, flag, other)
            return self.operator("and", of, self.negated(flag), other)
        test, yes, no = unbroadcast(of, test, yes, no)
        return self.call("jnp.where", of, [test, self.typed(yes) if no.is_literal else yes, no], op="where")

    def typed(self, x: Node) -> Node:
        """`x`, spelled so that it has its dtype even where no operand gives it one."""
        if not x.is_literal or x.type.dtype in map(width.jax_dtype, (bool, int, float, complex)):
            return x
        return Node("array", x.type, (), f"{dtype_name(x.type.dtype)}({x.form})")

    def _in_dtype(self, x: Node) -> Node:
        return self.call("jnp.bool" if x.type.dtype == bool else dtype_name(x.type.dtype), x.type, [x])

    def subscript(
        self, op: str, of: Any, x: Node, parts: list[str], args: Sequence[Node] = (), after: str = ""
    ) -> Node:
        while len(parts) > 1 and parts[-1] == ":":
            parts = parts[:-1]
        array = self._in_dtype(x) if x.is_literal else x
        form = f"{{0:{Binding.ATOM}}}{'.at' * bool(after)}[{', '.join(parts)}]{after}"
        return self.node(op, of, [array, *args], form, value=parts)


def unbroadcast(of: Any, *operands: Node) -> list[Node]:
    """The operands of an elementwise function, without the broadcasts that it would make itself."""
    found = list(operands)
    for n, x in enumerate(operands):
        shapes = [
            (x.args[0] if k == n and x.op == "broadcast" else y).type.shape for k, y in enumerate(found)
        ]
        is_left_typed = not (x.args and x.args[0].is_literal) or any(
            not y.is_literal and y.type.dtype == x.type.dtype for y in found if y is not x
        )
        if x.op == "broadcast" and is_left_typed and np.broadcast_shapes(*shapes) == of.shape:
            found[n] = x.args[0]
    return found
