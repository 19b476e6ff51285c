"""Spell each primitive as a JAX user would: with an operator, a subscript or a function of `jax.numpy`."""

from __future__ import annotations

import contextlib
import functools
import string
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from autolax._errors import Site
from autolax._lower.inlining import bind
from autolax._runtime.core import width
from autolax._to_lax import nodes
from autolax._to_lax.nodes import Binding, Block, Node, constant, dtype_name, narrowed
from autolax._tracing import jaxpr_of

_OPERATORS = {
    "add": ("+", Binding.SUM), "add_any": ("+", Binding.SUM), "sub": ("-", Binding.SUM), "mul": ("*", Binding.PRODUCT),
    "div": ("/", Binding.PRODUCT), "floor_divide": ("//", Binding.PRODUCT), "remainder": ("%", Binding.PRODUCT),
    "matmul": ("@", Binding.PRODUCT), "pow": ("**", Binding.POWER), "and": ("&", Binding.AND), "or": ("|", Binding.OR),
    "xor": ("^", Binding.XOR), "shift_left": ("<<", Binding.SHIFT), "shift_right": (">>", Binding.SHIFT),
    "eq": ("==", Binding.COMPARISON), "ne": ("!=", Binding.COMPARISON), "lt": ("<", Binding.COMPARISON),
    "le": ("<=", Binding.COMPARISON), "gt": (">", Binding.COMPARISON), "ge": (">=", Binding.COMPARISON),
}  # fmt: skip
_RENAMED = {"max": "maximum", "min": "minimum", "is_finite": "isfinite", "atan2": "arctan2"}
_RENAMED |= {f"a{name}": f"arc{name}" for name in "sin cos tan sinh cosh tanh".split()}
_IN_JNP = {
    *_RENAMED,
    *"abs ceil conj cos cosh exp exp2 expm1 floor imag log log1p real sign sin sinh".split(),
}
_IN_JNP |= {*"cbrt nextafter sqrt square tan tanh".split()}
_REDUCTIONS = {
    f"reduce_{a}": b
    for a, b in zip("sum prod max min and or".split(), "sum prod max min all any".split(), strict=True)
}
_IDENTITIES = frozenset("copy copy_p device_put optimization_barrier sharding_constraint".split())
_MODULES = (
    "jnp",
    "jnp.linalg",
    "jax.random",
    "jax.nn",
    "jax.scipy.special",
    "jax.scipy.linalg",
    "lax",
    "lax.linalg",
)
_NAMESPACE = {"jax": jax, "jnp": jnp, "lax": lax}


class Speller:
    """Adds expressions to a block, for code that ran at `sites`."""

    def __init__(self, block: Block, sites: Sequence[Site]) -> None:
        self.block, self.sites = block, sites

    def node(
        self, op: str, of: Any, args: Sequence[Node], form: str, binding: int = Binding.ATOM, **more: Any
    ) -> Node:
        return self.block.add(Node(op, of, tuple(args), form, binding, sites=self.sites, **more))

    def call(self, function: str, of: Any, args: Sequence[Node], *options: str, op: str = "") -> Node:
        parts = [*(f"{{{n}}}" for n in range(len(args))), *filter(None, options)]
        return self.node(op or function, of, args, f"{function}({', '.join(parts)})")

    def operator(self, op: str, of: Any, a: Node, b: Node) -> Node:
        a, b = _unbroadcast(of, a, b)
        for unit, other in ((b, a), (a, b)):
            is_idle = (op == "add" and unit.equals(0) and of.dtype.kind in "iu") or (
                op == "mul" and unit.equals(1)
            )
            if unit.is_literal and op in ("and", "or") and of.dtype == bool and not of.shape:
                return other if unit.equals(op == "and") else unit
            if is_idle and other.type.shape == of.shape:
                return other
        if (op in ("and", "or") and a is b) or (op == "sub" and b.equals(0)):
            return a
        if op == "and" and b.op == "and" and a in b.args:
            return b
        if op == "or" and b.op == "and" and b.args[0].op == "not" and b.args[0].args[0] is a:
            b = b.args[1]
        if op in ("eq", "ne") and a is b and of.dtype == bool and a.type.dtype.kind in "fc":
            is_nan = self.call("jnp.isnan", of, [a])
            return is_nan if op == "ne" else self.negated(is_nan)
        symbol, binding = _OPERATORS[op]
        left, right = binding + (binding in (Binding.POWER, Binding.COMPARISON)), binding + 1
        if binding < Binding.SHIFT and binding != Binding.COMPARISON:
            left = binding if a.op == op else Binding.SIGN  # Few readers know how these bind.
        return self.node(op, of, (a, b), f"{{0:{left}}} {symbol} {{1:{right}}}", binding)

    def negated(self, x: Node) -> Node:
        opposite = {"eq": "ne", "ne": "eq"}.get(x.op)
        if opposite:
            return self.operator(opposite, x.type, *x.args)
        if x.is_literal:
            return constant(~x.value, x.type)
        return (
            x.args[0]
            if x.op == "not"
            else self.node("not", x.type, [x], f"~{{0:{Binding.SIGN}}}", Binding.SIGN)
        )

    def where(self, of: Any, test: Node, yes: Node, no: Node) -> Node:
        if test.is_literal or nodes.key_of(yes) == nodes.key_of(no):
            if (chosen := no if test.equals(False) else yes).type.shape == of.shape:
                return chosen
        if test.op == "not":
            return self.where(of, test.args[0], no, yes)
        if of.dtype == bool and (yes.is_literal or no.is_literal):
            known, other, flag = (yes, no, test) if yes.is_literal else (no, yes, self.negated(test))
            if known.value:
                return self.operator("or", of, flag, other)
            return self.operator("and", of, self.negated(flag), other)
        test, yes, no = _unbroadcast(of, test, yes, no)
        return self.call("jnp.where", of, [test, self.typed(yes) if no.is_literal else yes, no], op="where")

    def typed(self, x: Node) -> Node:
        """`x`, spelled so that it has its dtype even where no operand gives it one."""
        if not x.is_literal or x.type.dtype in map(width.jax_dtype, (bool, int, float, complex)):
            return x
        return Node("array", x.type, (), f"{dtype_name(x.type.dtype)}({x.form})")

    def spell(self, eqn: JaxprEqn, args: list[Node]) -> list[Node]:
        """The results of an equation that holds no jaxpr."""
        name, types = eqn.primitive.name, [narrowed(var.aval) for var in eqn.outvars]
        if name in _IDENTITIES:
            return args
        wide: list[Any] = [var.aval for var in (*eqn.invars, *eqn.outvars)]
        is_number = not any(of.shape or of.dtype not in _PLAIN for of in types)
        if args and is_number and all(x.is_literal for x in args):
            with jax.ensure_compile_time_eval(), jax.enable_x64(True):
                given: list[Any] = [np.asarray(x.value, of.dtype) for x, of in zip(args, wide, strict=False)]
                return list(map(constant, bind(eqn, given), types))
        is_narrowed = any(map(_is_wide, wide))
        if is_narrowed and name in ("bitcast_convert_type", "shift_right_logical", "clz"):
            return [Node("unwritable", of, sites=self.sites) for of in types]
        if name == "split":
            return list(self._parts(args[0], types, int(eqn.params["axis"])))
        method = getattr(self, f"_{name.replace('-', '_')}", None)
        found = (
            method(types[0], *args, **eqn.params)
            if method
            else self._common(name, types[0], args, eqn.params)
        )
        if found is not None:
            return [found]
        outputs = self.recognised(eqn, args)
        if outputs is None:
            fix = "Call it outside the function, or write it with `jax.numpy`."
            return [
                Node("unwritable", of, value=(f"the primitive `{name}`", fix), sites=self.sites)
                for of in types
            ]
        return outputs

    def _common(self, name: str, of: Any, args: list[Node], params: dict[str, Any]) -> Node | None:
        if name == "shift_right_arithmetic" or (name == "shift_right_logical" and of.dtype.kind == "u"):
            name = "shift_right"
        if name in _OPERATORS and not (name == "div" and of.dtype.kind in "iu"):
            return self.operator(name, of, *args)
        if name in _IN_JNP:
            return self.call(f"jnp.{_RENAMED.get(name, name)}", of, _unbroadcast(of, *args), op=name)
        if name in _REDUCTIONS or name in ("argmax", "argmin"):
            axes = tuple(map(int, params["axes"]))
            axis = (
                "" if len(axes) == len(args[0].type.shape) else f"axis={axes[0] if len(axes) == 1 else axes}"
            )
            found = self.call(f"jnp.{_REDUCTIONS.get(name, name)}", of, args, axis)
            return (
                self._in_dtype(found) if of.dtype.kind in "iu" and of.dtype != width.jax_dtype(int) else found
            )
        if name.startswith(("scatter-", "scatter_")):
            return self._scatter(of, *args, method=name[8:].replace("sub", "subtract"), **params)
        return None

    def _in_dtype(self, x: Node) -> Node:
        return self.call("jnp.bool" if x.type.dtype == bool else dtype_name(x.type.dtype), x.type, [x])

    def recognised(self, eqn: JaxprEqn, args: list[Node]) -> list[Node] | None:
        """The results of a public function of the equation's name, if tracing that gives this very equation."""
        name = str(eqn.params.get("name", eqn.primitive.name)).lstrip("_")
        types = [narrowed(var.aval) for var in eqn.outvars]
        may_be_narrow = not any(_is_wide(var.aval) for var in (*eqn.invars, *eqn.outvars))
        for form in _candidates(name, eqn, len(args)):
            if _traces_to(form, eqn, True) or (may_be_narrow and _traces_to(form, eqn, False)):
                if name in _OPERATORS:
                    return [self.operator(name, types[0], *args)]
                if (
                    name == "where"
                    and args[1].type.dtype == args[2].type.dtype
                    and args[0].type.dtype == bool
                ):
                    return [self.where(types[0], *args)]
                args = (
                    [x.args[0] if x.op == "random_wrap" else x for x in args] if ".random." in form else args
                )
                if len(types) == 1 and not form.startswith(("jnp.unstack", "lax.unstack", "jnp.split")):
                    return [self.node(name, types[0], list(map(self.typed, args)), form)]
                whole = self.node(name, None, args, form, value=[])
                whole.value += [
                    Node("output", of, (whole,), block=whole.block, value=n) for n, of in enumerate(types)
                ][len(whole.value) :]
                return whole.value  # type: ignore[no-any-return]
        return None

    def _neg(self, of: Any, x: Node) -> Node:
        return self.node("neg", of, [x], f"-{{0:{Binding.SIGN}}}", Binding.SIGN)

    def _not(self, of: Any, x: Node) -> Node:
        return self.negated(x)

    def _integer_pow(self, of: Any, x: Node, *, y: int) -> Node:
        return self.operator("pow", of, x, constant(y, jax.typeof(np.int32(y))))

    def _select_n(self, of: Any, which: Node, *cases: Node) -> Node | None:
        return self.where(of, which, cases[1], cases[0]) if which.type.dtype == bool else None

    def _clamp(self, of: Any, low: Node, x: Node, high: Node) -> Node:
        return self.call("jnp.clip", of, [x, low, high], op="clamp")

    def _stop_gradient(self, of: Any, x: Node) -> Node:
        return self.call("lax.stop_gradient", of, [x]) if jnp.issubdtype(of.dtype, jnp.inexact) else x

    def _convert_element_type(self, of: Any, x: Node, **_: Any) -> Node:
        if x.type.dtype == of.dtype:
            return x
        if x.op == "broadcast" and x.args[0].is_literal:
            return self._broadcast_in_dim(
                of, constant(x.args[0].value, x.args[0].type.update(dtype=of.dtype))
            )
        return self.call("jnp.bool" if of.dtype == bool else dtype_name(of.dtype), of, [x], op="convert")

    def _random_wrap(self, of: Any, x: Node, *, impl: Any) -> Node:
        option = "" if of.dtype == jax.random.key_dtype() else f"impl={impl.name!r}"
        return self.call("jax.random.wrap_key_data", of, [x], option, op="" if option else "random_wrap")

    def _random_unwrap(self, of: Any, x: Node) -> Node:
        if x.op in ("random_split", "random_fold_in") and x.args[0].op == "random_wrap":
            return self.node("on raw keys", of, [x.args[0].args[0], *x.args[1:]], x.form)
        return x.args[0] if x.op == "random_wrap" else self.call("jax.random.key_data", of, [x])

    def _random_split(self, of: Any, key: Node, *, shape: tuple[int, ...], **_: Any) -> Node | None:
        count = "" if shape == (2,) else str(shape[0] if len(shape) == 1 else shape)
        return None if key.type.shape else self.call("jax.random.split", of, [key], count, op="random_split")

    def _random_fold_in(self, of: Any, key: Node, data: Node, **_: Any) -> Node | None:
        return None if of.shape else self.call("jax.random.fold_in", of, [key, data], op="random_fold_in")

    def _random_seed(self, of: Any, seed: Node, *, impl: Any) -> Node | None:
        return None if of.shape else self.call("jax.random.key", of, [seed], f"impl={impl.name!r}")

    def _random_bits(self, of: Any, key: Node, *, shape: Any, **_: Any) -> Node | None:
        return (
            None
            if key.type.shape
            else self.call("jax.random.bits", of, [key], str(shape), dtype_name(of.dtype))
        )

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

    def subscript(
        self, op: str, of: Any, x: Node, parts: list[str], args: Sequence[Node] = (), after: str = ""
    ) -> Node:
        while len(parts) > 1 and parts[-1] == ":":
            parts = parts[:-1]
        array = self._in_dtype(x) if x.is_literal else x
        form = f"{{0:{Binding.ATOM}}}{'.at' * bool(after)}[{', '.join(parts)}]{after}"
        return self.node(op, of, [array, *args], form, value=parts)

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


_PLAIN = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))


def _is_wide(of: Any) -> bool:
    return bool(narrowed(of).dtype != of.dtype)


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


def _unbroadcast(of: Any, *operands: Node) -> list[Node]:
    """The operands of an elementwise function, without the broadcasts that it would make itself."""
    found = list(operands)
    for n, x in enumerate(operands):
        shapes = [
            (x.args[0] if k == n and x.op == "broadcast" else y).type.shape for k, y in enumerate(found)
        ]
        is_left_typed = not (x.args and x.args[0].is_literal) or any(
            not y.is_literal and y.type.dtype == x.type.dtype for y in found if y is not x
        )
        if x.op == "broadcast" and is_left_typed and np.broadcast_shapes(*shapes) == of.shape:
            found[n] = x.args[0]
    return found


def _candidates(name: str, eqn: JaxprEqn, count: int) -> Iterator[str]:
    """Calls that may have made an equation. The static arguments of a function are guessed from its result."""
    holes, of = [f"{{{n}}}" for n in range(count)], eqn.outvars[0].aval
    rank = max((len(var.aval.shape) for var in eqn.invars), default=0)  # type: ignore[attr-defined]
    given = {key: x for key, x in eqn.params.items() if type(x) in (bool, int, str, tuple) and key != "name"}
    options = [", ".join(f"{key}={x!r}" for key, x in given.items())] if "jaxpr" not in eqn.params else []
    options = [x for x in options if "{" not in x and "<" not in x] + [
        "",
        *(f"axis={axis}" for axis in range(rank)),
    ]
    arguments = [", ".join(filter(None, [*holes, option])) for option in options]
    if (
        name in ("uniform", "normal", "randint", "exponential", "gumbel", "laplace", "logistic", "cauchy")
        and holes
    ):
        arguments += [", ".join([holes[0], str(of.shape), *["float"] * (name == "uniform"), *holes[1:]])]  # type: ignore[attr-defined]
    if name == "sort" and "jaxpr" not in eqn.params:
        arguments += [f"{_listed(0, count) if count > 1 else holes[0]}, {options[0]}"]
    for module in _MODULES if name.isidentifier() else ():
        if hasattr(eval(module, _NAMESPACE), name):
            yield from (f"{module}.{name}({each})" for each in arguments)


def _traces_to(form: str, eqn: JaxprEqn, x64: bool) -> bool:
    def described(each: JaxprEqn) -> object:
        return each.primitive, str(each.params), [str(var.aval) for var in each.outvars]

    names = [f"x{n}" for n in range(len(eqn.invars))]
    function: Callable[..., Any] = eval(f"lambda {', '.join(names)}: {form.format(*names)}", _NAMESPACE)
    with contextlib.suppress(Exception), jax.enable_x64(x64):
        traced = jaxpr_of(functools.partial(function), *(var.aval for var in eqn.invars))
        (only,) = traced.eqns
        return described(only) == described(eqn) and list(only.invars) == list(traced.jaxpr.invars)
    return False
