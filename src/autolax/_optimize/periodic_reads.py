"""Reads that wrap round or stop at the edge, such as `a[(i + 1) % n]` and `a[max(i - 1, 0)]`.

A batch of them would be a gather. Once the array is rolled or padded, they are one slice of it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jax import lax

from autolax._optimize.affine_accesses import swept_by
from autolax._optimize.affine_expressions import pieces, slope, span
from autolax._optimize.graph import Graph, Line, Node, Range, walk
from autolax._optimize.simplify import READ, read, starts, window
from autolax._optimize.value_ranges import bounds

_MOST_PIECES = 4
#: For all the copies that one loop makes. Chunks do not divide them.
_MOST_COPIED = 16 << 20


def unwrap_reads(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    room = _MOST_COPIED

    def rule(node: Node, args: list[Node]) -> list[Node] | None:
        nonlocal room
        if node.op != READ or args[0].inputs or swept_by(graph, node):
            return None
        match [axis for axis, start in enumerate(starts(node)) if start.inputs]:
            case [axis] if window(node)[axis] == 1:
                size = graph.trips * node.size * node.aval.dtype.itemsize
                if size <= room and (found := _unwrapped(graph, node, axis)):
                    room -= size
                    return found
        return None

    return graph.rewrite(roots, {}, rule)


def _unwrapped(graph: Graph, node: Node, axis: int) -> list[Node] | None:
    array, at, shape = node.args[0], list(starts(node)), list(window(node))
    extent = array.aval.shape[axis]
    # The first linear value that the index is a function of, such as `i + k` in `(i + k) % n`.
    for base in (each for each in walk([at[axis]]) if abs(slope(each)) == 1):
        low, high = bounds(graph, base)
        # The copy must not be much more than the loop reads, for a loop around it may make it many times.
        if high - low < 2 * graph.trips and (found := pieces(at[axis], base, (low, high), _MOST_PIECES)):
            break
    else:
        return None
    if any(abs(line[0]) > 1 for _, line in found):
        return None

    def extended(strip: Any) -> Any:
        return lax.concatenate([part for piece in found for part in _parts(strip, axis, *piece)], axis)

    at[axis], shape[axis] = graph.constant(0, at[axis].aval.dtype), extent
    strip = graph.call(extended, read(graph, array, at, shape))
    index = graph.call(lambda i: i.astype(int) - low, base)
    at = [index if k == axis else graph.constant(0, index.aval.dtype) for k in range(len(at))]
    return [read(graph, strip, at, window(node))]


def _parts(array: Any, axis: int, over: Range, line: Line) -> list[Any]:
    """The elements at a stretch of indices, which are clamped as a read clamps them."""
    (low, high), last = span(line, over), array.shape[axis] - 1

    def repeated(index: int, count: int) -> Any:
        shape = (*array.shape[:axis], count, *array.shape[axis + 1 :])
        return lax.broadcast_in_dim(
            lax.slice_in_dim(array, index, index + 1, 1, axis), shape, range(len(shape))
        )

    if not line[0] or high <= 0 or low >= last:
        return [repeated(min(max(low, 0), last), over[1] - over[0] + 1)]
    parts = [
        *([repeated(0, -low)] if low < 0 else []),
        lax.slice_in_dim(array, max(low, 0), min(high, last) + 1, 1, axis),
        *([repeated(last, high - last)] if high > last else []),
    ]
    return parts if line[0] > 0 else [lax.rev(part, (axis,)) for part in reversed(parts)]
