"""Spell each primitive as a JAX user would: with an operator, a subscript or a function of `jax.numpy`."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn

from autolax._lower.inlining import bind
from autolax._runtime.core import width
from autolax._to_lax import library
from autolax._to_lax.arrays import ArrayOperators
from autolax._to_lax.nodes import Binding, Node, constant, dtype_name, narrowed
from autolax._to_lax.operators import OPERATORS, unbroadcast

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


class Speller(ArrayOperators):
    """A primitive that needs more than a table has the method of its name."""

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
        if name in OPERATORS and not (name == "div" and of.dtype.kind in "iu"):
            return self.operator(name, of, *args)
        if name in _IN_JNP:
            return self.call(f"jnp.{_RENAMED.get(name, name)}", of, unbroadcast(of, *args), op=name)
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

    def recognised(self, eqn: JaxprEqn, args: list[Node]) -> list[Node] | None:
        """The results of a public function of the equation's name, if tracing that gives this very equation."""
        name = str(eqn.params.get("name", eqn.primitive.name)).lstrip("_")
        types = [narrowed(var.aval) for var in eqn.outvars]
        may_be_narrow = not any(_is_wide(var.aval) for var in (*eqn.invars, *eqn.outvars))
        for form in library.candidates(name, eqn, len(args)):
            if library.traces_to(form, eqn, True) or (may_be_narrow and library.traces_to(form, eqn, False)):
                if name in OPERATORS:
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


_PLAIN = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))


def _is_wide(of: Any) -> bool:
    return bool(narrowed(of).dtype != of.dtype)
