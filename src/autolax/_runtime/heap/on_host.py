"""Make the eager run's objects from abstract values, once their arrays have been computed."""

from __future__ import annotations

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from autolax._runtime.core import nodes
from autolax._runtime.core.context import outside
from autolax._runtime.core.nodes import Span
from autolax._runtime.heap import abstraction
from autolax._runtime.heap.abstraction import AbstractValue, Either, Leaf, Node, Output
from autolax._runtime.values import values
from autolax._runtime.values.values import Kind


class OnHost(abstraction.Reconstructor):
    """Reconstructs with real data, so that a choice becomes one alternative and a span becomes its items."""

    @classmethod
    def of(cls, outputs: Any) -> OnHost:
        return cls(functools.partial(_as_eager, outputs))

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

    def _rows(self, span: Span) -> Any:
        """Two lists that hold one span hold the same items."""
        if id(span) not in self._done:
            self._done[id(span)] = span.rows()
        return self._done[id(span)]


def _as_eager(outputs: Any, leaf: Leaf) -> Any:
    data = outputs[leaf.source.index] if type(leaf.source) is Output else leaf.source
    if leaf.kind is Kind.JAX or (isinstance(data, jnp.ndarray) and values.is_abstract(data)):
        return data if isinstance(data, jnp.ndarray) else jnp.asarray(data)
    data = np.asarray(data)[()]
    if leaf.kind is Kind.NUMPY:
        return data
    if data.shape:
        return np.array(data.tolist(), object)
    # One that was rounded to decimals would gain more of them by being widened.
    return data.item() if leaf.eager.dtype is None else float(str(data))


def reconstructed(abstract: AbstractValue, outputs: Any) -> Any:
    """The value of `abstract` as the eager run would hold it."""
    with outside():
        return OnHost.of(outputs)(abstract)
