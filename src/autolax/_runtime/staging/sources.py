"""Phis: where a joined array comes from on each path, and the type that holds them all.

A *source* is an `Output` of a path's jaxpr, something `Derived` from those, or data from outside the path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.core import ShapedArray

from autolax._analysis import intervals
from autolax._analysis.intervals import Interval
from autolax._errors import is_expression
from autolax._lower import types
from autolax._runtime.core import transcription, width
from autolax._runtime.heap.abstraction import Leaf, Output
from autolax._runtime.values import bounds, dtypes, promotion, values
from autolax._runtime.values.exact import Exact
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


def fetch(source: Any, outputs: Sequence[Any], dtype: Any = None) -> Any:
    if type(source) is Output:
        return outputs[source.index]
    if type(source) is Derived:
        return source.function(*(fetch(each, outputs) for each in source.sources))
    return values.transferable(source, dtype)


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
            value = types.cast(fetch(case.source, outputs, self.type.dtype), self.type)
            if result is not None and case.guards:
                guard = functools.reduce(jnp.logical_and, (fetch(guard, outputs) for guard in case.guards))
                value = guard if case.source is True and result is False else jnp.where(guard, value, result)
            result = value
        result = types.filler(self.type) if result is None else types.cast(result, self.type)
        return checkpoint_name(result, self.name) if transcription.is_on() else result


def described(phis: Iterable[Phi]) -> dict[str, str]:
    """For `explain`, the types of those that the user has a name for, as against flags and results."""
    return {phi.name: values.describe_type(phi.type) for phi in phis if is_expression(phi.name)}


def traced_among(items: Iterable[object]) -> list[jax.Array]:
    return [x.data for x in items if values.is_on_device(x)]


def flag_type(of: Iterable[ShapedArray], chosen_by: Iterable[object]) -> ShapedArray:
    """The type of a truth value that is computed from values of the types `of`, and from `chosen_by`."""
    return types.join([values.type_of(True), *of], np.dtype(bool), False, traced_among(chosen_by))


def leaf_of(x: object) -> Leaf:
    """A number or an array of the current trace."""
    data, eager = values.data_of(x), x.eager if type(x) is Value else Eager()
    eager = replace(eager, bounds=bounds.of_items(x))
    return Leaf(data, values.type_of(data), values.kind_of(x), values.origins_of(x), eager=eager)


def bounds_of(leaf: Leaf) -> Interval | None:
    return bounds.of_data(leaf.source, None if leaf.stored else leaf.eager, leaf.type.dtype)


def common_type(leaves: Sequence[Leaf], chosen_by: Sequence[Any] = ()) -> tuple[ShapedArray, Kind]:
    found = [leaf.type for leaf in leaves]
    dtype, weak = found[0].dtype, found[0].weak_type
    kinds = {leaf.kind for leaf in leaves}
    kind = next(k for k in (Kind.JAX, Kind.NUMPY, Kind.EITHER, Kind.PYTHON) if k in kinds)
    if len(kinds) > 1 or any((t.dtype, t.weak_type) != (dtype, weak) for t in found):
        dtype, weak = _promoted(leaves, kind)
    if dtype == np.bool_ and len(kinds) > 1 and kinds & {Kind.PYTHON, Kind.EITHER}:
        kind = Kind.EITHER
    elif kind is Kind.EITHER and dtype != np.bool_:
        kind = Kind.PYTHON
    if kind is Kind.PYTHON and dtypes.python_type(dtype) is int:
        dtype, weak = dtypes.int_dtype(intervals.union(*filter(None, map(bounds_of, leaves)))), True
    return types.join(found, dtype, weak, chosen_by), kind


def _promoted(leaves: Sequence[Leaf], kind: Kind) -> tuple[Any, bool]:
    """The dtype that arithmetic on all of `leaves` has, and whether it is weak."""
    weak = {dtypes.python_type(x.type.dtype) for x in leaves if x.type.weak_type or x.kind is Kind.PYTHON}
    strong = {x.type.dtype for x in leaves if not (x.type.weak_type or x.kind is Kind.PYTHON)}
    if kind is Kind.NUMPY and all(dtype.kind in "biufc" for dtype in strong):
        return np.result_type(*strong, *(each(0) for each in weak)), False
    strong = set(map(width.jax_dtype, strong)) if kind is Kind.JAX else strong
    with jax.numpy_dtype_promotion("standard"), width.users() if kind is Kind.JAX else width.wide():
        return jax.dtypes.result_type(*strong, *weak, return_weak_type_flag=True)


def common_eager(leaves: Sequence[Leaf], of: ShapedArray) -> Eager:
    """What is known of the eager run's object, whichever of `leaves` it is."""
    are_bools = (x.eager.may_be_bool or (x.kind is Kind.PYTHON and x.type.dtype == bool) for x in leaves)
    eager = Eager(
        made_by_jax=all(leaf.eager.made_by_jax for leaf in leaves),
        may_be_bool=of.dtype != bool and any(are_bools),
        may_be_int=_is_float(of) and any(x.eager.may_be_int or not _is_float(x.type) for x in leaves),
        is_extended_int=_is_float(of) and all(map(_is_extended_int, leaves)),
        is_joined=len(leaves) > 1 or leaves[0].eager.is_joined,
    )
    if jnp.issubdtype(of.dtype, jnp.integer) and (not of.shape or all(x.kind is Kind.PYTHON for x in leaves)):
        known = [(bounds_of(leaf), leaf.eager.counted_since) for leaf in leaves]
        whole = intervals.union(*(each for each, _ in known if each))
        eager.bounds = whole.intersect(intervals.of_dtype(of.dtype))
        eager.counted_since = bounds.as_count(whole, known)
    return eager


def _is_extended_int(leaf: Leaf) -> bool:
    return (
        leaf.eager.is_extended_int or dtypes.is_signed(leaf.type.dtype) or values.is_extended_int(leaf.source)
    )


def _is_float(of: ShapedArray) -> bool:
    return jnp.issubdtype(of.dtype, jnp.inexact)


def loses_value(leaf: Leaf, dtype: Any, kind: Kind) -> bool:
    """Whether a number would be another, or would act as another, as an array of this dtype and kind."""
    number, is_python = leaf.source, leaf.kind is Kind.PYTHON
    if leaf.type.dtype == bool or (
        leaf.kind is kind and leaf.type.dtype == dtype and type(number) is not int
    ):
        return False
    if (known := bounds_of(leaf)) is not None:
        if is_python and kind is Kind.NUMPY and dtype.kind in "iu":
            # It may fit, but with too little room for what Python would add to it.
            if dtypes.is_narrow(dtype) or (type(number) is int and not dtypes.fits(2 * number, dtype)):
                return True
        is_checked_by_host = isinstance(number, Exact) and not number.direct and not dtypes.is_narrow(dtype)
        return not (is_checked_by_host or bounds.holds(dtype, known, leaf.eager.counted_since))
    if not is_python or kind is not Kind.NUMPY or np.can_cast(leaf.type.dtype, dtype):
        return False
    with np.errstate(over="ignore"):
        return type(number) is not float or bool(number == number and dtype.type(number).item() != number)


def kept_apart(leaves: Sequence[Leaf], *, by_kind: bool = False) -> list[Hashable]:
    """A key for each of some numbers, equal for those that can share a dtype."""
    of, kind = common_type(leaves)
    is_python_apart = by_kind and kind is Kind.NUMPY
    apart = [
        loses_value(leaf, of.dtype, kind)
        or (leaf.kind is Kind.PYTHON and (is_python_apart or leaf.type.dtype == bool != of.dtype))
        for leaf in leaves
    ]
    if all(apart):
        return [x.source if type(x.source) is int else (x.kind, x.type.dtype) for x in leaves]
    if not any(apart):
        return [None] * len(leaves)
    rest = {
        flag: iter(kept_apart([x for x, own in zip(leaves, apart, strict=True) if own is flag]))
        for flag in (False, True)
    }
    return [(flag, next(rest[flag])) for flag in apart]


def dtype_for_all(leaves: Sequence[Leaf]) -> Any:
    """The common dtype, or a wider one if a number would not survive that."""
    of, kind = common_type(leaves)
    if not any(loses_value(leaf, of.dtype, kind) for leaf in leaves):
        return of.dtype
    widest: np.dtype[Any] = np.dtype(dtypes.python_type(of.dtype))
    return width.jax_dtype(widest) if kind is Kind.JAX else widest


def with_room(numbers: Sequence[Any]) -> Sequence[Any] | None:
    """`numbers` in one dtype that holds each, or None if there is no such dtype."""
    leaves = list(map(leaf_of, numbers))
    dtype, kind = dtype_for_all(leaves), common_type(leaves)[1]
    if any(loses_value(leaf, dtype, kind) for leaf in leaves):
        return None
    if not any(dtypes.is_narrow(leaf.type.dtype) for leaf in leaves):
        return numbers
    return [x if values.kind_of(x) is Kind.PYTHON else promotion.cast(x, dtype) for x in numbers]


def stacked(leaves: Sequence[Leaf]) -> Leaf:
    of, kind = common_type(leaves)
    sharding = of.sharding.update(spec=jax.P(None, *of.sharding.spec))
    of = of.update(dtype=dtype_for_all(leaves), shape=(len(leaves), *of.shape), sharding=sharding)
    found = tuple(leaf.source for leaf in leaves)
    if all(map(values.is_number, found)) and len(set(map(type, found))) == 1:
        return Leaf(
            np.array(found), of, kind, eager=Eager(is_extended_int=common_eager(leaves, of).is_extended_int)
        )

    def stack(*rows: Any) -> Any:
        return jnp.stack([types.convert(x, of.dtype, False) for x in rows])

    origins = frozenset[str]().union(*(leaf.origins for leaf in leaves))
    return Leaf(Derived(stack, found), of, kind, origins, eager=common_eager(leaves, of))


def row(column: Leaf, index: int) -> Leaf:
    of = column.type
    of = of.update(shape=of.shape[1:], sharding=of.sharding.update(spec=jax.P(*of.sharding.spec[1:])))
    if type(column.source) is np.ndarray:
        item = column.source[index]
        return Leaf(item.item() if column.kind is Kind.PYTHON else item, of, column.kind)
    source = Derived(lambda rows: rows[index], (column.source,))
    return Leaf(source, of, column.kind, column.origins, eager=column.eager)
