"""A program as nested blocks of expressions, each of which knows how it is spelled."""

from __future__ import annotations

import enum
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray

from autolax._errors import ConversionError, Site
from autolax._runtime.core import width

MOST_ELEMENTS = 10_000


class Binding(enum.IntEnum):
    """How tightly an operator binds."""

    ANY = 0
    COMPARISON = enum.auto()
    OR = enum.auto()
    XOR = enum.auto()
    AND = enum.auto()
    SHIFT = enum.auto()
    SUM = enum.auto()
    PRODUCT = enum.auto()
    SIGN = enum.auto()
    POWER = enum.auto()
    ATOM = enum.auto()


@dataclass(eq=False, repr=False)
class Node:
    """A value. `form` is a format string for `args`, in which `{0:6}` asks for an operand that binds as a sum does."""

    op: str
    type: Any
    args: tuple[Node, ...] = ()
    form: str = ""
    binding: int = Binding.ATOM
    block: Block | None = None
    """Where it is computed. None for a constant."""
    value: Any = None
    """That of a constant, the position of an output, or what else its `op` needs."""
    name: str = ""
    """What the user calls it."""
    sites: Sequence[Site] = ()
    """The user's frames as it was computed, innermost first."""

    @property
    def is_literal(self) -> bool:
        return self.op == "literal"

    def equals(self, number: object) -> bool:
        return self.is_literal and bool(self.value == number)


@dataclass(eq=False, repr=False)
class Block:
    outer: Block | None = None
    params: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    made: dict[Hashable, Node] = field(default_factory=dict)
    names: dict[Hashable, list[str]] = field(default_factory=dict)
    """By `key_of` a result, the variables that it is handed on in."""

    def name_of(self, position: int) -> str:
        key = key_of(self.results[position])
        earlier = [key_of(x) for x in self.results[:position]].count(key)
        return next(iter(self.names.get(key, [])[earlier:]), "")

    def add(self, node: Node, *, is_pure: bool = True) -> Node:
        """`node`, or an equal one that this block or one around it already has."""
        key = node.op, node.form, node.type.dtype if node.type else None, *map(key_of, node.args)
        found = self.find(key) if is_pure else None
        if found is None:
            self.made[key] = found = node
            node.block = self
            self.nodes.append(node)
        return found

    def find(self, key: Hashable) -> Node | None:
        return self.made.get(key) or (self.outer.find(key) if self.outer else None)

    def param(self, of: Any, name: str = "") -> Node:
        self.params.append(node := Node("param", narrowed(of), block=self, name=name))
        return node


@dataclass(eq=False)
class Branch:
    """The `value` of a node whose argument picks one of `arms`. It has an output for each of their results."""

    arms: list[Block]
    outputs: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Loop:
    """The `value` of a loop's node. The first results of `body` are the next state, and the others are stacked."""

    body: Block
    first: list[Node]
    test: Block | None = None
    """For a `while_loop`. Its parameters are the state."""
    count: Node | None = None
    """For any other loop, the number of iterations."""
    index: Node | None = None
    rows: dict[Node, Node] = field(default_factory=dict)
    """Each array that is scanned over, with its row in the body."""
    reverse: bool = False
    outputs: list[Node] = field(default_factory=list)


def key_of(node: Node) -> Hashable:
    return node.form if node.is_literal else node


def narrowed(of: Any) -> Any:
    """The type that the written code has: JAX's width, and never weak."""
    return ShapedArray(of.shape, width.jax_dtype(of.dtype))


def cannot_write(what: str, fix: str, sites: Sequence[Site] = ()) -> ConversionError:
    return ConversionError(f"`to_lax` cannot write {what}", fix, next(iter(sites), None))


def needs_64_bits(sites: Sequence[Site]) -> ConversionError:
    return cannot_write("this in 32 bits", "Turn on `jax_enable_x64`, here and where the result runs.", sites)


def dtype_name(dtype: Any) -> str:
    return "bool" if dtype == np.bool_ else f"jnp.{np.dtype(dtype).name}"


def spelled(number: Any) -> str:
    """A number in as few digits as its dtype needs."""
    if np.iscomplexobj(number):
        return f"complex({spelled(np.real(number))}, {spelled(np.imag(number))})"
    if np.asarray(number).dtype.kind in "biu":
        return str(number)
    if not math.isfinite(number):
        return "jnp.nan" if number != number else "jnp.inf" if number > 0 else "-jnp.inf"
    return repr(float(str(number)))


def constant(value: Any, of: Any) -> Node:
    """An array or a number. Its `op` is "unwritable" if it would be too long, or would be changed by JAX's width."""
    of = narrowed(of)
    if not isinstance(of.dtype, np.dtype):
        data = constant(words := jax.random.key_data(value), jax.typeof(words))
        return Node(
            "array",
            of,
            (),
            f"jax.random.wrap_key_data({data.form}, impl={str(jax.random.key_impl(value))!r})",
        )
    with np.errstate(over="ignore"):
        given, array = np.asarray(value), np.asarray(value).astype(of.dtype)
    is_changed = of.dtype.kind in "iu" and not np.array_equal(given, array)
    if not of.shape:
        text = spelled(array[()])
        if of.dtype == np.uint32 and array > np.iinfo(np.int32).max:
            text = f"jnp.uint32({text})"  # JAX takes a Python int for an int32.
        binding = Binding.SIGN if text[0] == "-" else Binding.ATOM
        return Node("unwritable" if is_changed else "literal", of, (), text, binding, value=given[()])
    dtype = "" if of.dtype == width.jax_dtype(float) else f", {dtype_name(of.dtype)}"
    if not array.size or (array == array.flat[0]).all():
        form = filled(of, constant(array.flat[0] if array.size else 0, ShapedArray((), of.dtype)))
    elif of.dtype.kind == "i" and np.array_equal(array, np.arange(len(array))):
        form = f"jnp.arange({len(array)}{dtype * (of.dtype != width.jax_dtype(int))})"
    elif array.size > MOST_ELEMENTS:
        return Node("unwritable", of)
    else:
        form = f"jnp.array({_nested(array)}{dtype})"
    return Node("unwritable" if is_changed else "array", of, (), form, value=array)


def filled(of: Any, number: Node) -> str:
    shape = of.shape[0] if len(of.shape) == 1 else of.shape
    dtype = "" if of.dtype == width.jax_dtype(float) else f", {dtype_name(of.dtype)}"
    if number.equals(1) or (number.equals(0) and number.form[0] != "-"):
        return f"jnp.{'ones' if number.value else 'zeros'}({shape}{dtype})"
    return f"jnp.full({shape}, {number.form}{dtype})"


def _nested(array: Any) -> str:
    return f"[{', '.join(map(_nested, array))}]" if np.ndim(array) else spelled(array)
