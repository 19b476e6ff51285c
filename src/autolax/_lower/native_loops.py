"""Get XLA to compile a loop for the CPU so that it copies no array, and into one native kernel if its steps are small.

XLA fuses a read into its users, and if one of them comes after a store it needs a copy of the array as it was. It also
dispatches each operation of each iteration, some fifty times more slowly, if two of them could touch large arrays side
by side. Both end once the reads and stores form one chain: each is kept out of fusions, and has a zero added to its
index that is made of the last value read. LLVM sees that this is zero, and XLA does not.

A kernel gets any constant outside a fusion as an argument, which LLVM cannot see through. The same zero draws the
starts, steps and bounds of counters into fusions. LLVM then knows their ranges, and drops the clamps on indices.

This is done as the program is lowered, so no transformation ever sees the result.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params, primitives

from autolax._lower import edit, inlining
from autolax._lower.basic_blocks import updated_input
from autolax._lower.inlining import bind
from autolax._lower.jaxprs import remembered, type_of
from autolax._lower.masks import negate, pick, put
from autolax._lower.types import filler
from autolax._optimize.accesses import READ, STORE, slice_at
from autolax._optimize.arrays import Arrays, convert_all
from autolax._optimize.cost import cost, has_plain_types
from autolax._optimize.graph import types_of
from autolax._optimize.target import TARGET
from autolax._tracing import jaxpr_of

_LOOPS = ("while", "scan")
_READS = (READ, "slice", "gather")
_STEPS = ("add", "sub", "lt", "le", "gt", "ge")
_FOLDS = 8
_NEEDS_A_LIBRARY = frozenset("sort top_k fft cholesky lu triangular_solve conv_general_dilated".split())


def tuned(jaxpr: Jaxpr) -> Jaxpr:
    """The same program, for the CPU alone."""
    return edit.rewrite(jaxpr, _tuned) if has_loop(jaxpr) else jaxpr


@remembered
def has_loop(jaxpr: Jaxpr) -> bool:
    return any(eqn.primitive.name in _LOOPS or any(map(has_loop, _inside(eqn))) for eqn in jaxpr.eqns)


def _inside(eqn: JaxprEqn) -> Iterator[Jaxpr]:
    return jaxprs_in_params(eqn.params)


def _tuned(eqn: JaxprEqn) -> Any:
    if eqn.primitive.name not in _LOOPS:
        # The primitives of reverse mode have yet to differentiate the jaxprs that they hold.
        is_final = eqn.primitive.name in (*inlining.CALLS, "cond", "autolax_cond", "autolax_opaque_call")
        holds_a_loop = is_final and any(map(has_loop, _inside(eqn)))
        return eqn.replace(params=edit.rewrite_params(eqn.params, _tuned)) if holds_a_loop else eqn
    types = types_of(eqn.invars)
    if not all(has_plain_types(jaxpr) for jaxpr in _inside(eqn)) or not isinstance(
        eqn.params.get("length", 0), int
    ):
        return eqn
    flat = jaxpr_of(partial(inlining.flattened, eqn), types)
    body = jaxpr_of(lambda *args: _Chain(flat.jaxpr).run(flat, args), *types)
    return eqn.replace(primitive=primitives.closed_call_p, params={"call_jaxpr": body})


def _is_store(eqn: JaxprEqn) -> bool:
    return eqn.primitive.name == STORE or eqn.primitive.name.startswith("scatter")


def _stored_types(jaxpr: Jaxpr) -> Iterator[tuple[Any, ...]]:
    for eqn in jaxpr.eqns:
        yield from [(of.shape, of.dtype) for of in types_of(eqn.outvars)] if _is_store(eqn) else ()
        yield from (each for inner in _inside(eqn) for each in _stored_types(inner))


def _reads_back(jaxpr: Jaxpr) -> bool:
    """Whether it reads an array after storing into it."""
    stored = {eqn.outvars[0] for eqn in jaxpr.eqns if _is_store(eqn)}
    reads = (eqn.invars[0] for eqn in jaxpr.eqns if eqn.primitive.name in _READS)
    return any(isinstance(var, Var) and var in stored for var in reads)


def _is_small(eqn: JaxprEqn) -> bool:
    """Whether it is best done within a native loop, and XLA can put it there."""
    name = eqn.primitive.name
    if eqn.effects or not all(of.size for of in types_of([*eqn.invars, *eqn.outvars])):
        return False
    if name in ("while", "cond", "scan"):
        return all(_is_small(each) for inner in _inside(eqn) for each in inner.eqns)
    if name.startswith("scatter"):
        return types_of(eqn.invars)[2].size <= TARGET.negligible and not TARGET.has_old_loops
    most = TARGET.native_product if name == "dot_general" else TARGET.native_work
    return cost(eqn) <= most and name not in _NEEDS_A_LIBRARY


def _reads_first(jaxpr: Jaxpr) -> list[JaxprEqn]:
    """The equations, with each read of an array ahead of whatever may store into it, unless it needs the result."""
    makers = {var: eqn for eqn in jaxpr.eqns for var in eqn.outvars}
    readers: dict[Any, list[JaxprEqn]] = {}
    for eqn in jaxpr.eqns:
        if eqn.primitive.name in _READS and isinstance(eqn.invars[0], Var):
            readers.setdefault(eqn.invars[0], []).append(eqn)
    done: dict[JaxprEqn, None] = {}
    position = {eqn: n for n, eqn in enumerate(jaxpr.eqns)}

    def needed_by(read: JaxprEqn) -> list[JaxprEqn]:
        found, pending = {read}, [read]
        for eqn in pending:
            new = {makers.get(var, eqn) for var in eqn.invars if isinstance(var, Var)}.difference(done, found)
            found |= new
            pending += new
        return sorted(found, key=position.__getitem__)

    def may_store(eqn: JaxprEqn) -> bool:
        return _is_store(eqn) or eqn.primitive.name in ("while", "cond")

    for eqn in jaxpr.eqns:
        for var in eqn.invars if may_store(eqn) else ():
            for read in readers.get(var, ()) if isinstance(var, Var) else ():
                if read not in done and not any(may_store(x) or x.effects for x in needed_by(read)):
                    done |= dict.fromkeys(needed_by(read))
        done[eqn] = None
    return list(done)


class _Chain:
    """Runs a flattened jaxpr that holds a loop."""

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.token: Any = np.uint32(0)
        """Some bits of the last value that was read."""
        self.is_native = False
        self.stored = set(_stored_types(jaxpr))

    def run(self, closed: Any, args: Sequence[Any]) -> Arrays:
        return inlining.evaluate(closed, args, self._apply, _reads_first(closed.jaxpr))

    def _apply(self, eqn: JaxprEqn, args: Arrays) -> Arrays:
        name = eqn.primitive.name
        if name == "while" and not eqn.params["cond_jaxpr"].out_avals[0].shape:
            return self._while(eqn, args) if self.is_native or not _is_small(eqn) else self._kernel(eqn, args)
        if name == "cond" and TARGET.has_old_loops and any(map(_reads_back, _inside(eqn))):
            return self._arms_as_loops(eqn, args[0], args[1:])
        if name == "cond":
            arms = [partial(self._threaded, partial(self.run, arm)) for arm in eqn.params["branches"]]
            self.token, outs = lax.switch(args[0], arms, (self.token, args[1:]))
            return outs  # type: ignore[no-any-return]
        if self.is_native and name in _STEPS and any(map(_is_int_literal, args)):
            (other,) = [x for x in args if not _is_int_literal(x)] or [self.token]
            args = [_plus_zero(x, _bits(other)) if _is_int_literal(x) else x for x in args]
        if self.is_native and _is_sum_of_a_vector(eqn):
            return [_folded(functools.reduce(lax.mul, args)).sum()]
        if name == STORE and args[1].size > TARGET.native_work:
            # Fused into the store, the work on a chunk would be neither vectorised nor shared between threads.
            args = [args[0], lax.optimization_barrier(args[1]), *args[2:]]
        if not (name in _READS or _is_store(eqn)) or not self._is_chained(eqn):
            return bind(eqn, args)
        if name == "slice":
            at: list[Any] = list(map(np.int32, eqn.params["start_indices"]))
            shape = type_of(eqn.outvars[0]).shape
            return [self._read(lambda array, *at: slice_at(array, at, shape), args[0], *at)]
        if name in _READS:
            return [self._read(lambda *args: bind(eqn, list(args))[0], *args)]
        n = 2 if name == STORE else 1
        (array,) = bind(eqn, [*args[:n], self._in_turn(args[n]), *args[n + 1 :]])
        array = lax.optimization_barrier(array)
        if TARGET.has_old_loops:
            # That XLA runs nothing side by side, and in a branch it would copy the array for the read below.
            return [array]
        at = args[2:] if name == STORE else [np.int32(0)] * array.ndim
        self._read(lambda array, *at: slice_at(array, at, [1] * array.ndim), array, *at)
        return [array]

    def _arms_as_loops(self, eqn: JaxprEqn, index: jax.Array, operands: Arrays) -> Arrays:
        """Each arm as a loop of at most one iteration. In a branch, XLA 0.10 copies an array that it has read back."""
        arms, types = eqn.params["branches"], types_of(eqn.outvars)
        homes = [updated_input(arms[-1].jaxpr, n) if of.shape else None for n, of in enumerate(types)]

        def run_arm(arm: Any, outs: Arrays) -> Arrays:
            latest = dict(zip(homes, outs, strict=True))
            return convert_all(self.run(arm, [latest.get(n, x) for n, x in enumerate(operands)]), types)

        def once(arm: Any, state: Any) -> Any:
            return False, self._threaded(partial(run_arm, arm), state[1])

        first = [filler(of) if n is None else operands[n] for n, of in zip(homes, types, strict=True)]
        outs = convert_all(first, types)
        for position, arm in enumerate(arms):
            state = index == position, (self.token, outs)
            _, (self.token, outs) = lax.while_loop(lambda state: state[0], partial(once, arm), state)
        return outs

    def _is_chained(self, access: JaxprEqn) -> bool:
        array, *rest = types_of(access.invars)
        part = rest[access.primitive.name != STORE] if _is_store(access) else types_of(access.outvars)[0]
        if not isinstance(array.dtype, np.dtype) or not 0 < part.size * TARGET.barrier_ratio <= array.size:
            return False
        if access.primitive.name == "slice" and set(access.params["strides"] or [1]) != {1}:
            return False
        is_large = array.size * array.dtype.itemsize * 4 >= TARGET.concurrent_bytes
        return (array.shape, array.dtype) in self.stored or (
            self.is_native and is_large and not TARGET.has_old_loops
        )

    def _threaded(self, block: Callable[[Arrays], Arrays], state: tuple[Any, Arrays]) -> tuple[Any, Arrays]:
        """The token and the results after `block`, given those before."""
        outer, self.token = self.token, state[0]
        results = block(state[1])
        token, self.token = self.token, outer
        return token, results

    def _while(self, eqn: JaxprEqn, args: Arrays) -> Arrays:
        test, body, state = inlining.parts_of_while(eqn.params, args, self.run)
        state = [self._in_turn(x) if self.is_native and _is_int_literal(x) else x for x in state]
        self.token, state = lax.while_loop(
            lambda x: test(x[1]), partial(self._threaded, body), (self.token, state)
        )
        return state

    def _kernel(self, eqn: JaxprEqn, args: Arrays) -> Arrays:
        is_literal = list(map(_is_int_literal, args))

        def native_loop(operands: Arrays) -> Arrays:
            # XLA 0.10 aborts if a kernel has an operand that it does not use.
            for x in operands if TARGET.has_old_loops else ():
                self.token ^= _bits(x)
            return self._while(eqn, put(negate(is_literal), args, operands))

        self.is_native = True
        token, outs = jax.jit(partial(self._threaded, native_loop))(
            lax.optimization_barrier((self.token, pick(negate(is_literal), args)))
        )
        self.token, self.is_native = (
            set_xla_metadata(token, xla_cpu_small_call="true", inlineable="false"),
            False,
        )
        # If a result is only passed through a later `cond`, XLA 0.12 may give its buffer to another live value.
        return lax.optimization_barrier(outs)  # type: ignore[no-any-return]

    def _in_turn(self, index: Any) -> jax.Array:
        return _plus_zero(index, self.token)

    def _read(self, read: Callable[..., jax.Array], array: jax.Array, index: Any, *rest: Any) -> jax.Array:
        if TARGET.has_old_loops:  # It drops a barrier before it fuses.
            value = set_xla_metadata(jax.jit(read)(array, self._in_turn(index), *rest), inlineable="false")
        else:
            value = lax.optimization_barrier(read(array, self._in_turn(index), *rest))
        self.token = _bits(value)
        return value  # type: ignore[no-any-return]


def _is_sum_of_a_vector(eqn: JaxprEqn) -> bool:
    """Whether it adds up the floats of one vector, or the products of two."""
    if eqn.primitive.name not in ("reduce_sum", "dot_general") or (out := type_of(eqn.outvars[0])).shape:
        return False
    return out.dtype in (np.float32, np.float64) and all(
        of.ndim == 1 and of.dtype == out.dtype for of in types_of(eqn.invars)
    )


def _folded(x: jax.Array) -> jax.Array:
    """A short vector with the same sum. LLVM vectorises sums of slices, and adds a reduction's terms one by one."""
    while len(x) >= 2 * _FOLDS:
        width = len(x) // _FOLDS
        parts = [lax.slice_in_dim(x, n * width, (n + 1) * width) for n in range(_FOLDS)]
        x = lax.concatenate([functools.reduce(lax.add, parts), x[_FOLDS * width :]], 0)
    return x


def _is_int_literal(x: Any) -> bool:
    return not isinstance(x, jax.core.Tracer) and not np.ndim(x) and jax.typeof(x).dtype.kind in "iu"


def _plus_zero(x: Any, bits: Any) -> jax.Array:
    """`x`, which to XLA now depends on `bits`."""
    zero = lax.shift_right_logical(lax.shift_right_logical(bits, np.uint32(31)), np.uint32(1))
    return lax.add(x, lax.convert_element_type(zero, jax.typeof(x).dtype))


def _bits(x: Any) -> jax.Array:
    """A `uint32` that depends on `x`."""
    x = jnp.asarray(x) if isinstance(jax.typeof(x).dtype, np.dtype) else jax.random.key_data(x)
    first = lax.reshape(lax.slice(x, [0] * x.ndim, [1] * x.ndim), ())
    first = lax.real(first) if first.dtype.kind == "c" else first
    if first.dtype.kind not in "biu":
        first = lax.bitcast_convert_type(first, f"uint{8 * first.dtype.itemsize}")
    return lax.convert_element_type(first, np.uint32)
