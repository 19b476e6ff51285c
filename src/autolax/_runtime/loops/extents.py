"""What the host knows of the indices in a nest of loops, for the optimiser."""

from __future__ import annotations

from typing import Any

from autolax._analysis.intervals import Interval
from autolax._runtime.core.context import here
from autolax._runtime.core.nodes import Same
from autolax._runtime.core.stand_in import Indexed
from autolax._runtime.ops.ranges import Range
from autolax._runtime.values import dtypes, exact, linear, values
from autolax._runtime.values.exact import Exact

Places = tuple[Any, range]


def known_bounds() -> dict[int, Interval]:
    """Those of the tracers that stand for exact integers, by their `id`."""
    pairs = [pair for scope in here.scope.lineage() for pair in scope.computed.items()]
    pairs += [(axis.iteration, axis.iteration_on_device) for axis in exact.enclosing_axes()]
    return {id(tracer): key.bounds for key, tracer in pairs if isinstance(key, Exact) and key.bounds}


def places(source: Indexed | None) -> Places | None:
    """If a loop such as that over `range(i + 1, n)` takes up much of a static range: its start, and that range.

    A loop that counts down is seen in a mirror. Ask before the body is traced, so that it has the same start.
    """
    if source is None or not isinstance(length := values.data_of(source.length), Exact):
        return None
    match source.reach:
        case [Range(step=int(1 | -1 as step)) as items]:
            first, last = exact.bounds_of(items.start), exact.bounds_of(items.stop)
        case _:
            return None
    if not (first and last):
        return None
    starts, stops = [step * x for x in first], [step * x for x in last]
    found = range(min(starts), max(stops))
    # With ends such as `n // i`, or ones that soon cross, nearly all the places could be empty.
    # So could those of a triangle in a triangle.
    iterations = {Same(axis.iteration) for axis in exact.enclosing_axes() if type(axis.length) is int}
    ends = map(linear.of, (items.start, items.stop))
    is_affine = all(end and end.terms.keys() <= iterations for end in ends)
    longest = max((n for n in length.samples if type(n) is int), default=0)
    if not (is_affine and 0 < len(found) <= 2 * longest and max(starts) - min(stops) <= longest):
        return None
    if not all(map(dtypes.fits, (found.start, found.stop, len(found)))):
        return None
    start = values.on_device(items.start)
    return start if step > 0 else -start, found
