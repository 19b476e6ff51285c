"""Make traced sizes static for an operation that takes no others. `core/specialisation` says how they are found."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax.numpy as jnp
import numpy as np

from autolax._errors import ConversionError, passed_through_user
from autolax._runtime.core.capacities import Room
from autolax._runtime.core.context import Halt, here, note
from autolax._runtime.core.retrace import InvalidatedRead, RetraceHints
from autolax._runtime.core.specialisation import Assumptions, OtherSize
from autolax._runtime.core.stand_in import StandIn
from autolax._runtime.staging import failures, visits
from autolax._runtime.staging.conditions import raise_if
from autolax._runtime.values import markers, values
from autolax._runtime.values.values import Kind, Value

_F = TypeVar("_F", bound=Callable[..., Any])


def _is_plain_sequence(x: object) -> bool:
    return type(x) in (list, tuple) and not markers.is_open(x) and not markers.has_span(x)


def _parts(x: Any) -> list[StandIn]:
    """The stand-ins in an argument that have traced sizes."""
    if type(x) is slice:
        return _parts((x.start, x.stop, x.step))
    if _is_plain_sequence(x):
        return [part for item in x for part in _parts(item)]
    x = markers.contents_of(x)
    return [x] if isinstance(x, StandIn) and x._sizes() else []


def static(x: Any, refusal: Any) -> Any:
    """`x` with its traced sizes static. Raises `refusal` unless its line may be specialised."""
    site, assumed = refusal._site, Assumptions.current()
    parts = _parts(x)
    RetraceHints.current().sized_lines.update([site] * bool(parts))
    restarts = Room.current().capacities
    if not (parts and restarts and site in assumed.lines and here.scope.is_current_trace()):
        raise refusal
    sizes = [size for part in parts for size in part._sizes()]
    found = jnp.stack([values.as_jax(size).astype(np.int64) for size in sizes])
    place, error = (site, visits.key_of_visit()), OtherSize(*refusal.args)
    error.kind, error.needed = restarts.position_of(place), Value(found, Kind.NUMPY)
    note("specialised", "a size depends on the data, and each value of it compiles the function again")
    if len(known := assumed.sizes.get(place, ())) != len(sizes):
        failures.add([(True, error, site)])
        raise Halt
    raise_if(Value((found != np.array(known)).any(), Kind.PYTHON), error)
    return _replaced(x, iter(known))


def _replaced(x: Any, known: Any) -> Any:
    if type(x) is slice:
        return slice(*_replaced((x.start, x.stop, x.step), known))
    if not (parts := _parts(x)):
        return x
    if _is_plain_sequence(x):
        return type(x)(_replaced(item, known) for item in x)
    return parts[0]._with_sizes([next(known) for _ in parts[0]._sizes()])


def if_refused(operation: _F) -> _F:
    """Decorates an operation that changes no list. If it is refused, it is tried with static sizes.

    One argument after another is made static, and numbers last, since most of those are no sizes.
    """

    @functools.wraps(operation)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return operation(*args, **kwargs)
        except ConversionError as error:
            if isinstance(error, InvalidatedRead) or passed_through_user(error):
                raise
            given = [*args, *kwargs.values()]
            order = sorted(
                (all(map(values.is_scalar, parts)), n) for n, parts in enumerate(map(_parts, given)) if parts
            )
            if not order:
                raise
            given[order[0][1]] = static(given[order[0][1]], error)
        return wrapper(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    return cast(_F, wrapper)
