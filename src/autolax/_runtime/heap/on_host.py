"""Make the eager run's objects from abstract values, once their arrays have been computed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from autolax._runtime.core import nodes
from autolax._runtime.core.context import outside
from autolax._runtime.core.nodes import Span
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import AbstractValue, Either, Leaf, Node, Output
from autolax._runtime.values import markers
from autolax._runtime.values.markers import Packed
from autolax._runtime.values.values import Kind


class Bits(NamedTuple):
    """The source of a 64-bit array that travels as `uint32` words, along one more axis."""

    words: Output
    dtype: np.dtype[Any]


class OnHost(abstraction.Reconstructor):
    """Reconstructs with real data, so that a choice becomes one alternative and a span becomes its items."""

    @classmethod
    def of(cls, outputs: Any, keep: Callable[[Any], Any] = lambda obj: obj) -> OnHost:
        return cls(functools.partial(_as_eager, outputs), keep)

    @property
    def made(self) -> list[Any]:
        return list(self._done.values())

    def chosen(self, abstract: AbstractValue) -> Any:
        while type(abstract) is Either:
            taken = (option for flag, option in abstract.options if self(flag))
            abstract = next(taken, abstract.options[-1][1])
        return abstract

    def either(self, either: Either) -> Any:
        return self(self.chosen(either))

    def children(self, node: Node) -> list[Any]:
        children = super().children(node)
        return nodes.expanded(children, self._rows) if node.cls in (list, tuple) else children

    def fill(self, obj: Any, node: Node) -> None:
        super().fill(obj, node)
        if any(issubclass(getattr(child, "cls", object), Packed) for child in node.children):
            children = node.handler.open(obj)[1]
            markers.refill(obj, [x for y in children for x in (y.items() if isinstance(y, Packed) else [y])])

    def _rows(self, span: Span) -> Any:
        """Two lists that hold one span hold the same items."""
        if id(span) not in self._done:
            self._done[id(span)] = span.rows()
        return self._done[id(span)]


def _as_eager(outputs: Any, leaf: Leaf) -> Any:
    data = outputs[leaf.source.index] if type(leaf.source) is Output else leaf.source
    if type(data) is Bits:
        data = np.array(outputs[data.words.index], order="C").view(data.dtype)[..., 0]
    if isinstance(data, jax.core.Tracer):
        return data
    if (
        leaf.eager.is_extended_int
        and leaf.type.dtype.kind == "f"
        and not (leaf.kind is Kind.JAX and leaf.type.shape)
    ):
        return with_ints(np.asarray(data), leaf.kind)
    if leaf.kind is Kind.JAX:
        if isinstance(data, jax.Array):
            return data
        with jax.enable_x64(type(leaf.source) is Bits):  # A callback's thread may have another setting.
            return jax.numpy.asarray(data)
    if leaf.kind is Kind.NUMPY:
        array = np.array(data, order="F" if leaf.eager.order == "F" else "K")
        return array if leaf.stored or type(leaf.source) is np.ndarray or array.shape else array[()]
    array = np.asarray(data)
    return array.astype(object) if array.shape else array.item()


def with_ints(floats: np.ndarray[Any, Any], kind: Kind) -> Any:
    """An extended int as the eager run holds it, or a column of them as an array of objects."""
    to_int: Any = {Kind.PYTHON: int, Kind.NUMPY: np.int64, Kind.JAX: jax.numpy.int32}[kind]
    return np.frompyfunc(lambda x: to_int(x) if math.isfinite(x) else x, 1, 1)(floats)


def reconstructed(abstract: AbstractValue, outputs: Any) -> Any:
    """The value of `abstract` as the eager run would hold it."""
    with outside():
        return OnHost.of(outputs)(abstract)
