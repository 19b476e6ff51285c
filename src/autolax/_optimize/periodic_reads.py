"""Reads that wrap round or stop at the edge, such as `a[(i + 1) % n]` and `a[max(i - 1, 0)]`.

A batch of them would be a gather. Once the array is rolled or padded, they are one slice of it.
"""

from collections.abc import Sequence

import jax
from jax import lax

from autolax._analysis.affine import Affine
from autolax._analysis.intervals import Interval
from autolax._optimize.accesses import moving_axis, read, starts, window
from autolax._optimize.affine_accesses import affine_read
from autolax._optimize.affine_expressions import INDEX, closed_form, span, stride
from autolax._optimize.arrays import Arrays, as_index
from autolax._optimize.graph import Expression, Graph, Node, walk
from autolax._optimize.rules import rule
from autolax._optimize.value_ranges import bounds

_MOST_PIECES = 4
#: The bytes of all the copies that one loop makes. Chunks do not divide them.
_MOST_COPIED = 16 << 20


def unwrap_reads(graph: Graph, roots: Sequence[Node]) -> list[Node]:
    room = _MOST_COPIED

    def within_budget(graph: Graph, node: Node) -> Node | None:
        nonlocal room
        size = graph.length * node.size * node.dtype.itemsize
        found = _roll_or_pad(graph, node) if size <= room else None
        room -= size if found else 0
        return found

    return graph.rewrite(roots, within_budget)


@rule
def _roll_or_pad(graph: Graph, node: Node) -> Node | None:
    axis = moving_axis(node)
    if axis is None or window(node)[axis] != 1 or affine_read(graph, node):
        return None
    array, at, shape = node.args[0], list(starts(node)), list(window(node))
    # The first affine value that the index is a function of, such as `i + k` in `(i + k) % n`.
    for base in (each for each in walk([at[axis]]) if abs(stride(each)) == 1):
        ends = bounds(graph, base)
        # The copy must not be much more than the loop reads, for a loop around it may make it many times.
        if ends.high - ends.low < 2 * graph.length and (pieces := _affine_pieces(at[axis], base, ends)):
            break
    else:
        return None
    if any(abs(form.coefficient(INDEX)) > 1 for _, form in pieces):
        return None

    def extended(strip: jax.Array) -> jax.Array:
        return lax.concatenate([part for piece in pieces for part in _parts(strip, axis, *piece)], axis)

    at[axis], shape[axis] = graph.constant(0, at[axis].dtype), array.shape[axis]
    strip = graph.call(extended, read(graph, array, at, shape))
    index = graph.call(lambda i: as_index(i) - ends.low, base)
    at = [index if k == axis else graph.constant(0, index.dtype) for k in range(len(at))]
    return read(graph, strip, at, window(node))


def _affine_pieces(node: Node, base: Node, over: Interval) -> list[tuple[Interval, Expression]] | None:
    """`node` as a function of `base` alone: the stretches of `over` on which it is affine, if they are few."""
    nodes = walk([node], [base])

    def on(first: int, last: int) -> Expression | None:
        forms: dict[Node, Expression | None] = {
            base: Affine({INDEX: 1}) if first < last else Affine({}, first)
        }
        for each in nodes:
            args = [forms[arg] for arg in each.args]
            forms[each] = each.closed_form if each.literal else closed_form(each, args, Interval(first, last))
        return forms[node]

    pieces: list[tuple[Interval, Expression]] = []
    first = over.low
    while first <= over.high:
        if len(pieces) == _MOST_PIECES or not (form := on(first, first)):
            return None
        last, beyond = first, over.high + 1
        while last + 1 < beyond:  # Bisect for the end of the stretch.
            middle = (last + beyond) // 2
            if longer := on(first, middle):
                last, form = middle, longer
            else:
                beyond = middle
        pieces.append((Interval(first, last), form))
        first = last + 1
    return pieces


def _parts(array: jax.Array, axis: int, over: Interval, form: Expression) -> Arrays:
    """The elements at a stretch of indices, which are clamped as a read clamps them."""
    (low, high), last = span(form, over), array.shape[axis] - 1

    def repeated(index: int, count: int) -> jax.Array:
        shape = (*array.shape[:axis], count, *array.shape[axis + 1 :])
        return lax.broadcast_in_dim(lax.index_in_dim(array, index, axis), shape, range(len(shape)))

    if not form.terms or high <= 0 or low >= last:
        return [repeated(min(max(low, 0), last), over.high - over.low + 1)]
    parts = [
        *([repeated(0, -low)] if low < 0 else []),
        lax.slice_in_dim(array, max(low, 0), min(high, last) + 1, 1, axis),
        *([repeated(last, high - last)] if high > last else []),
    ]
    return parts if form.coefficient(INDEX) > 0 else [lax.rev(part, (axis,)) for part in reversed(parts)]
