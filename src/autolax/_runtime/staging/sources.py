"""Phis: where a joined array comes from on each path, and the type that holds them all.

A *source* is an `Output` of a path's jaxpr, something `Derived` from those, or data from outside the path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from autolax._analysis import intervals
from autolax._errors import is_expression
from autolax._lower import types
from autolax._runtime.heap.abstraction import Leaf, Output
from autolax._runtime.values import dtypes, exact, promotion, values
from autolax._runtime.values.values import Eager, Kind, Value


class Derived(NamedTuple):
    """A source that is computed from others: a row of a stacked list, or the stack of a plain one."""

    function: Callable[..., Any]
    sources: tuple[Any, ...]


def is_outside(source: object) -> bool:
    """Whether this source exists without running the path."""
    return type(source) not in (Output, Derived)


def is_host(source: object) -> bool:
    return is_outside(source) and not isinstance(source, jax.Array)


def fetch(source: Any, outputs: Sequence[Any]) -> Any:
    if type(source) is Output:
        return outputs[source.index]
    if type(source) is Derived:
        return source.function(*(fetch(each, outputs) for each in source.sources))
    return values.transferable(source)


class Case(NamedTuple):
    """The value on a path, where all of `guards` hold."""

    path: int
    guards: tuple[Any, ...]
    source: Any


@dataclass(eq=False)
class Phi:
    """One output of a `cond`, or one carry of a loop. `value` is filled once that has been emitted."""

    value: Value
    type: ShapedArray
    cases: list[Case]
    name: str
    leaves: Sequence[Leaf] = ()
    """Those that the cases came from."""
    otherwise: Any = None
    """The value where no case applies, or None if it is not read there."""
    on_host: bool = False
    is_store: bool = False
    """Whether it is the new contents of an old array."""

    def on_path(self, path: int, outputs: Sequence[Any]) -> Any:
        result = self.otherwise
        for case in reversed(self.cases):
            if case.path != path:
                continue
            value = types.cast(fetch(case.source, outputs), self.type)
            if result is not None and case.guards:
                guard = functools.reduce(jnp.logical_and, (fetch(guard, outputs) for guard in case.guards))
                value = guard if case.source is True and result is False else jnp.where(guard, value, result)
            result = value
        return types.filler(self.type) if result is None else types.cast(result, self.type)


def described(phis: Iterable[Phi]) -> dict[str, str]:
    """For `explain`, the types of those that the user has a name for, as against flags and results."""
    return {phi.name: values.describe_type(phi.type) for phi in phis if is_expression(phi.name)}


def traced_among(items: Iterable[object]) -> list[jax.Array]:
    return [x.data for x in items if values.is_on_device(x)]


def flag_type(of: Iterable[ShapedArray], chosen_by: Iterable[object]) -> ShapedArray:
    """The type of a truth value that is computed from values of the types `of`, and from `chosen_by`."""
    return types.join([values.type_of(True), *of], np.dtype(bool), False, traced_among(chosen_by))


def common_type(leaves: Sequence[Leaf], chosen_by: Sequence[Any] = ()) -> tuple[ShapedArray, Kind]:
    found = [leaf.type for leaf in leaves]
    dtype, weak = found[0].dtype, found[0].weak_type
    kinds = {leaf.kind for leaf in leaves}
    kind = next(k for k in (Kind.JAX, Kind.NUMPY, Kind.EITHER, Kind.PYTHON) if k in kinds)
    own = {t.dtype for t in found}
    if kind is Kind.NUMPY and any(map(dtypes.is_narrow, own)) and all(t.kind in "biufc" for t in own):
        pairs = ((leaf.type.dtype, leaf.kind) for leaf in leaves)
        eager = (each if of is Kind.NUMPY else dtypes.python_type(each)(0) for each, of in pairs)
        dtype, weak = jax.dtypes.canonicalize_dtype(np.result_type(*eager)), False
    elif any((t.dtype, t.weak_type) != (dtype, weak) for t in found):
        examples = {dtypes.python_type(t.dtype) if t.weak_type else t.dtype for t in found}
        with jax.numpy_dtype_promotion("standard"):
            dtype, weak = jax.dtypes.result_type(*examples, return_weak_type_flag=True)
    if dtype == np.bool_ and len(kinds) > 1 and kinds & {Kind.PYTHON, Kind.EITHER}:
        kind = Kind.EITHER
    elif kind is Kind.EITHER and dtype != np.bool_:
        kind = Kind.PYTHON
    return types.join(found, dtype, weak, chosen_by), kind


def common_eager(leaves: Sequence[Leaf], of: ShapedArray, kind: Kind) -> Eager:
    """What is known of the eager run's object, whichever of `leaves` it is."""
    found = (leaf.eager.dtype or getattr(leaf.source, "dtype", None) for leaf in leaves)
    is_wide = of.dtype == np.float32 and any(dtype is not None and dtype == np.float64 for dtype in found)
    are_bools = (x.eager.may_be_bool or (x.kind is Kind.PYTHON and x.type.dtype == bool) for x in leaves)
    return Eager(
        dtype=np.dtype(np.float64) if is_wide and kind is Kind.NUMPY else None,
        made_by_jax=all(leaf.eager.made_by_jax for leaf in leaves),
        may_be_bool=of.dtype != bool and any(are_bools),
        is_joined=len(leaves) > 1 or leaves[0].eager.is_joined,
    )


def loses_value(leaf: Leaf, dtype: Any, kind: Kind) -> bool:
    """Whether this Python number may not survive becoming an array of this dtype and kind."""
    if leaf.kind is not Kind.PYTHON or leaf.type.dtype == bool:
        return False
    if dtype == np.float16 and kind is Kind.NUMPY:
        number = leaf.source
        if type(number) not in (int, float):
            return True
        with np.errstate(over="ignore"):
            return bool(number == number and float(dtype.type(number)) != number)
    if not jnp.issubdtype(dtype, jnp.integer):
        return False
    limits = intervals.of_dtype(dtype)
    if type(leaf.source) is int:
        return not limits.low <= leaf.source <= limits.high
    bounds = exact.bounds_of(leaf.source)
    return bool(dtype != leaf.type.dtype and not (bounds and bounds.within(limits)))


def dtype_for_all(leaves: Sequence[Leaf]) -> Any:
    """The common dtype, or a wider one if a Python number would not survive that."""
    of, kind = common_type(leaves)
    is_lossy = of.dtype.itemsize < 4 and any(loses_value(leaf, of.dtype, kind) for leaf in leaves)
    return jax.dtypes.canonicalize_dtype(dtypes.python_type(of.dtype)) if is_lossy else of.dtype


def with_room(numbers: Sequence[Any]) -> Sequence[Any]:
    """`numbers` in one dtype that holds each, if any of them is narrow."""
    leaves = [Leaf(values.data_of(x), values.type_of(values.data_of(x)), values.kind_of(x)) for x in numbers]
    if not any(dtypes.is_narrow(leaf.type.dtype) for leaf in leaves):
        return numbers
    dtype = dtype_for_all(leaves)
    return [x if values.kind_of(x) is Kind.PYTHON else promotion.cast(x, dtype) for x in numbers]


def stacked(leaves: Sequence[Leaf]) -> Leaf:
    of, kind = common_type(leaves)
    sharding = of.sharding.update(spec=jax.P(None, *of.sharding.spec))
    of = of.update(dtype=dtype_for_all(leaves), shape=(len(leaves), *of.shape), sharding=sharding)
    found = tuple(leaf.source for leaf in leaves)
    if all(map(values.is_number, found)) and len(set(map(type, found))) == 1:
        return Leaf(np.array(found), of, kind)
    dtype = of.dtype if any(dtypes.is_narrow(leaf.type.dtype) for leaf in leaves) else None

    def stack(*rows: Any) -> Any:
        return jnp.stack([types.convert(x, dtype, False) for x in rows] if dtype else rows)

    return Leaf(Derived(stack, found), of, kind, frozenset().union(*(leaf.origins for leaf in leaves)))


def row(column: Leaf, index: int) -> Leaf:
    of = column.type
    of = of.update(shape=of.shape[1:], sharding=of.sharding.update(spec=jax.P(*of.sharding.spec[1:])))
    if type(column.source) is np.ndarray:
        item = column.source[index]
        return Leaf(item.item() if column.kind is Kind.PYTHON else item, of, column.kind)
    return Leaf(Derived(lambda rows: rows[index], (column.source,)), of, column.kind, column.origins)
