"""Spell the primitives that reshape, read and store into arrays. Each has the method of its name."""

from __future__ import annotations

import string
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from autolax._runtime.core import width
from autolax._to_lax import nodes
from autolax._to_lax.nodes import Binding, Node, constant, dtype_name
from autolax._to_lax.operators import Operators


class ArrayOperators(Operators):
    # Shapes.

    def _iota(self, of: Any, *, dimension: int, **_: Any) -> Node:
        dtype = "" if of.dtype == width.jax_dtype(int) else f"dtype={dtype_name(of.dtype)}"
        line = self.call(
            "jnp.arange", of.update(shape=of.shape[dimension:][:1]), [], str(of.shape[dimension]), dtype
        )
        return self._broadcast_in_dim(of, line, broadcast_dimensions=(dimension,))

    def _broadcast_in_dim(
        self, of: Any, x: Node, *, broadcast_dimensions: Sequence[int] = (), **_: Any
    ) -> Node:
        if x.type.shape == of.shape:
            return x
        if x.is_literal:
            return self.node("broadcast", of, [x], nodes.filled(of, x))
        shape = [1] * len(of.shape)
        for axis, size in zip(broadcast_dimensions, x.type.shape, strict=True):
            shape[axis] = size
        is_aligned = tuple(shape[len(shape) - len(x.type.shape) :]) == x.type.shape
        if tuple(shape) == of.shape or not is_aligned:
            parts = [":" if axis in broadcast_dimensions else "None" for axis in range(len(shape))]
            x = self.subscript("expand", of.update(shape=tuple(shape)), x, parts)
        return (
            x
            if x.type.shape == of.shape
            else self.call("jnp.broadcast_to", of, [x], str(of.shape), op="broadcast")
        )

    def _reshape(self, of: Any, x: Node, *, dimensions: Any = None, **_: Any) -> Node | None:
        if dimensions is not None:
            return None
        while x.op in ("reshape", "expand") and x.type.shape != of.shape:
            x = x.args[0]
        if x.type.shape == of.shape:
            return x
        if not x.type.shape:
            return self._broadcast_in_dim(of, x)
        shape = ", ".join(map(str, of.shape)) or "()"
        return self.node("reshape", of, [x], f"{{0:{Binding.ATOM}}}.reshape({shape})")

    def _squeeze(self, of: Any, x: Node, *, dimensions: Sequence[int]) -> Node | None:
        if x.op != "window":
            return self._reshape(of, x)
        array, *starts = x.args
        parts, used = list[str](), list[Node]()
        for axis, (start, size) in enumerate(zip(starts, x.type.shape, strict=True)):
            if axis in dimensions:
                used.append(_as_index(start, array.type.shape[axis]))
                parts.append(f"{{{len(used)}}}")
            elif size == array.type.shape[axis] or start.is_literal:
                parts.append(_span(start.value if start.is_literal else 0, size, array.type.shape[axis]))
            else:
                return self._reshape(of, x)
        return self.subscript("index", of, array, parts, used)

    def _transpose(self, of: Any, x: Node, *, permutation: Sequence[int]) -> Node:
        if tuple(permutation) == (1, 0):
            return self.node("transpose", of, [x], f"{{0:{Binding.ATOM}}}.T")
        return self.call("jnp.transpose", of, [x], str(tuple(map(int, permutation))))

    def _rev(self, of: Any, x: Node, *, dimensions: Sequence[int]) -> Node:
        return self.subscript(
            "rev", of, x, ["::-1" if axis in dimensions else ":" for axis in range(len(of.shape))]
        )

    def _concatenate(self, of: Any, *xs: Node, dimension: int) -> Node:
        rows = [_without_axis(x, dimension) for x in xs]
        if all(rows):
            return self._stack(of, *filter(None, rows), axis=dimension)
        return self._of_a_list("concatenate", of, xs, dimension)

    def _stack(self, of: Any, *xs: Node, axis: int) -> Node:
        return self._of_a_list("stack", of, list(map(self.typed, xs)), axis)

    def _of_a_list(self, function: str, of: Any, xs: Sequence[Node], axis: int) -> Node:
        items = ", ".join(f"{{{n}}}" for n in range(len(xs)))
        return self.node(
            function, of, xs, f"jnp.{function}([{items}]{f', axis={axis}' * bool(axis)})", value=axis
        )

    def _pad(self, of: Any, x: Node, filler: Node, *, padding_config: Any) -> Node:
        config = [tuple(map(int, each)) for each in padding_config]
        if all(min(each) == 0 == each[2] for each in config):
            return self.node(
                "pad",
                of,
                [x, filler],
                f"jnp.pad({{0}}, {[each[:2] for each in config]}, constant_values={{1}})",
            )
        return self.call("lax.pad", of, [x, self._in_dtype(filler)], str(config))

    def _dot_general(self, of: Any, a: Node, b: Node, *, dimension_numbers: Any, **_: Any) -> Node:
        (left, right), (batch_a, batch_b) = (
            [tuple(map(int, side)) for side in pair] for pair in dimension_numbers
        )
        ranks = len(a.type.shape), len(b.type.shape)
        if not batch_a and len(left) == 1 and ranks[1] <= 2 and left[0] == ranks[0] - 1 and right[0] == 0:
            return self.operator("matmul", of, a, b)
        first, second = (
            list(string.ascii_lowercase[: ranks[0]]),
            list(string.ascii_lowercase[ranks[0] : sum(ranks)]),
        )
        for i, j in zip(left + batch_a, right + batch_b, strict=True):
            second[j] = first[i]
        out = [first[i] for i in batch_a] + [x for x in first + second if (x in first) != (x in second)]
        return self.node(
            "einsum",
            of,
            [a, b],
            f"jnp.einsum('{''.join(first)},{''.join(second)}->{''.join(out)}', {{0}}, {{1}})",
        )

    # Reads and stores.

    def _slice(self, of: Any, x: Node, *, start_indices: Any, limit_indices: Any, strides: Any) -> Node:
        if strides is None or set(strides) == {1}:
            return self._dynamic_slice(of, x, *(constant(n, jax.typeof(np.int32(n))) for n in start_indices))
        ends = zip(start_indices, limit_indices, strides, strict=True)
        return self.subscript("slice", of, x, [f"{start}:{stop}:{step}" for start, stop, step in ends])

    def _parts(self, x: Node, types: Sequence[Any], axis: int) -> Iterator[Node]:
        starts = [0] * len(x.type.shape)
        for of in types:
            yield self._slice(of, x, start_indices=starts, limit_indices=None, strides=None)
            starts[axis] += of.shape[axis]

    def _dynamic_slice(self, of: Any, x: Node, *starts: Node, **_: Any) -> Node:
        if of.shape == x.type.shape:
            return x
        if all(start.is_literal for start in starts):
            spans = map(_span, (start.value for start in starts), of.shape, x.type.shape)
            form = self.subscript("slice", of, x, list(spans)).form
        else:
            form = f"lax.dynamic_slice({{0}}, {_listed(1, len(starts))}, {of.shape})"
        return self.node("window", of, [x, *starts], form)

    def _dynamic_update_slice(self, of: Any, x: Node, new: Node, *starts: Node) -> Node:
        if new.type.shape == of.shape:
            return new
        count = next((n for n, size in enumerate(new.type.shape) if size > 1), len(starts))
        if not count or new.type.shape[count:] != of.shape[count:]:
            return self.node(
                "store",
                of,
                [x, new, *starts],
                f"lax.dynamic_update_slice({{0}}, {{1}}, {_listed(2, len(starts))})",
            )
        row = (
            new.args[0]
            if new.op == "broadcast"
            else self._reshape(new.type.update(shape=of.shape[count:]), new)
        )
        args: list[Any] = [*map(_as_index, starts[:count], of.shape), row]
        parts = [f"{{{n + 1}}}" for n in range(count)]
        return self.subscript("store", of, x, parts, args, f".set({{{count + 1}}})")

    def _indices(
        self, x: Node, indices: Node, axes: Sequence[int], dropped: Sequence[int], sizes: Any
    ) -> Any:
        """The parts of a subscript and their nodes, if each axis is either picked from or taken whole."""
        shape, rest = x.type.shape, indices.type.update(shape=indices.type.shape[:-1])
        if (
            not axes
            or tuple(axes) != tuple(dropped)
            or any(size != shape[n] for n, size in enumerate(sizes) if n not in axes)
        ):
            return None
        if indices.op == "stack" and indices.value == len(rest.shape):
            columns = list(indices.args)
        elif len(axes) == 1:
            columns = [self._reshape(rest, indices)]  # type: ignore[list-item]
        else:
            columns = [self.subscript("column", rest, indices, ["...", str(n)]) for n in range(len(axes))]
        parts = [f"{{{axes.index(n) + 1}}}" if n in axes else ":" for n in range(len(shape))]
        return parts, [_as_index(column, shape[axis]) for column, axis in zip(columns, axes, strict=True)]

    def _gather(
        self, of: Any, x: Node, indices: Node, *, dimension_numbers: Any, slice_sizes: Any, **params: Any
    ) -> Node:
        dims, mode = dimension_numbers, params["mode"].name
        found = self._indices(x, indices, dims.start_index_map, dims.collapsed_slice_dims, slice_sizes)
        if (
            found
            and _as_numpy_orders(dims.start_index_map, dims.offset_dims, of, indices)
            and not dims.operand_batching_dims
        ):
            if mode != "FILL_OR_DROP":
                return self.subscript("gather", of, x, *found)
        fill = "" if params["fill_value"] is None else f"fill_value={nodes.spelled(params['fill_value'])}"
        return self.call("lax.gather", of, [x, indices], _numbers(dims), str(slice_sizes), _mode(mode), fill)

    def _scatter(
        self, of: Any, x: Node, indices: Node, new: Node, *, method: str = "set", **params: Any
    ) -> Node:
        dims, mode = params["dimension_numbers"], params["mode"].name
        axes, windows = (
            dims.scatter_dims_to_operand_dims,
            iter(new.type.shape[n] for n in dims.update_window_dims),
        )
        sizes = [1 if n in dims.inserted_window_dims else next(windows, 0) for n in range(len(of.shape))]
        found = self._indices(x, indices, axes, dims.inserted_window_dims, sizes)
        value = new.args[0] if new.op == "broadcast" and not new.args[0].type.shape else new
        if (
            found
            and _as_numpy_orders(axes, dims.update_window_dims, new.type, indices)
            and not dims.operand_batching_dims
        ):
            clip = ", mode='clip'" * (mode == "CLIP")
            return self.subscript(
                "store", of, x, found[0], [*found[1], value], f".{method}({{{len(axes) + 1}}}{clip})"
            )
        function = "lax.scatter" + ("" if method == "set" else f"_{method.replace('subtract', 'sub')}")
        return self.call(function, of, [x, indices, self.typed(new)], _numbers(dims), _mode(mode))


def _listed(first: int, count: int) -> str:
    return "[" + ", ".join(f"{{{first + n}}}" for n in range(count)) + "]"


def _span(start: int, size: int, whole: int) -> str:
    start = min(max(start, 0), whole - size)
    return f"{start or ''}:{start + size if start + size < whole else ''}"


def _numbers(dims: Any) -> str:
    return f"lax.{type(dims).__name__}({', '.join(str(tuple(map(int, each))) for each in dims)})"


def _mode(name: str) -> str:
    return f"mode={'fill' if name == 'FILL_OR_DROP' else name.lower()!r}"


def _as_numpy_orders(axes: Sequence[int], kept: Sequence[int], of: Any, indices: Node) -> bool:
    """Whether the axes of the indices lie where a subscript puts them, among those of the part that it picks."""
    first = axes[0] if list(axes) == list(range(axes[0], axes[0] + len(axes))) else 0
    own = range(first, first + len(indices.type.shape) - 1)
    return list(axes) == sorted(axes) and list(kept) == [n for n in range(len(of.shape)) if n not in own]


def _as_index(x: Node, size: int) -> Node:
    """`i`, for `jnp.where(i < 0, i + size, i)`. A subscript does that itself."""
    if x.op == "where":
        test, wrapped, plain = x.args
        is_negative = test.op == "lt" and test.args[0] is plain and test.args[1].equals(0)
        if is_negative and wrapped.op == "add" and wrapped.args[0] is plain and wrapped.args[1].equals(size):
            return plain
    return x


def _without_axis(x: Node, axis: int) -> Node | None:
    """The value that `x` is, but for an axis of length 1."""
    shape = x.type.shape[:axis] + x.type.shape[axis + 1 :]
    is_one = x.op in ("expand", "reshape", "broadcast") and x.type.shape[axis] == 1
    return x.args[0] if is_one and x.args[0].type.shape == shape else None
