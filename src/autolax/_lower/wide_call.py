"""Keep 64-bit values whole in a program that runs with `jax_enable_x64` off.

JAX lowers, batches and differentiates an equation long after it was traced, and its rules then take the
setting that they find. So the equations go into a call whose own rules restore the setting, and put whatever
they make into such a call again.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import (  # type: ignore[attr-defined]
    ClosedJaxpr,
    Jaxpr,
    JaxprEqn,
    Var,
    jaxprs_in_params,
    primitives,
)
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import ad, batching, mlir, partial_eval

from autolax._lower import native_loops
from autolax._lower.edit import has_checks, outer_effects
from autolax._lower.jaxprs import (
    Partial,
    in_types,
    out_types,
    partly_evaluated,
    remembered,
    restrict,
    run,
    trace,
)
from autolax._lower.lanes import Lanes, axes, reached
from autolax._lower.masks import negate, pick, put
from autolax._lower.primitives import BODY, Call, Dims, Pruned, Tangents, differentiate, nonzero, zero_tangent
from autolax._optimize.arrays import Arrays
from autolax._optimize.target import TARGET

_WIDE = frozenset(map(jnp.dtype, ["int64", "uint64", "float64", "complex128"]))
#: These run the user's Python, or choose a dtype, each time that they are transformed.
_TRACED_LATE = ("custom_jvp", "custom_vjp", "custom_vmap", "linear_call", "call_hi_primitive", "dim_as_value")


class Mode(NamedTuple):
    x64: bool
    by_lane: bool = False
    """Whether `vmap` runs the body for one lane after another, and not for all in step."""


def wide_call(fn: Callable[..., Sequence[Any]], *args: object, is_final: bool = False) -> Arrays:
    """`fn(*args)` with x64 on, now and under every later transformation. `fn` may close over tracers.

    `is_final` says that there will be no transformation. It is then quicker to call a jaxpr than to trace it again.
    """
    is_on = jax.config.jax_enable_x64
    with jax.enable_x64(True):
        jaxpr, consts = trace(fn, *args)
        if not is_on and is_wide(jaxpr):
            if _must_stay_open(jaxpr):
                return run(_edited(jaxpr, _enclose_wide) or jaxpr, *consts, *args)
            return _bind(with_narrow_rules(jaxpr), Mode(True), *consts, *args)
        if is_on and native_loops.has_loop(jaxpr) and not _must_stay_open(jaxpr):
            return _bind(jaxpr, Mode(True), *consts, *args)  # Loops are tuned as this call is lowered.
    if is_final and not _must_stay_open(jaxpr):
        call: Any = primitives.closed_call_p
        params = call.get_bind_params({"call_jaxpr": ClosedJaxpr(jaxpr, ())})
        return list(call.bind(*consts, *args, **params))
    return run(jaxpr, *consts, *args)


def lane_by_lane(fn: Callable[..., Sequence[Any]], *args: object) -> Arrays:
    """As `wide_call`, for code that `vmap` would make slow, since its lanes seldom do the same thing."""
    with jax.enable_x64(True):
        jaxpr, consts = trace(fn, *args)
        if _must_stay_open(jaxpr):
            return run(jaxpr, *consts, *args)
        return _bind(with_narrow_rules(jaxpr), Mode(True, by_lane=True), *consts, *args)


def with_narrow_rules(jaxpr: Any) -> Any:
    """The same jaxpr, in which the derivative rules of 32-bit functions run with x64 off."""
    return _edited(jaxpr, _enclose_narrow) or jaxpr


@remembered
def is_wide(jaxpr: Jaxpr) -> bool:
    """Is there a 64-bit value at any depth, other than inside a `wide_call`?"""
    return _has_wide([*jaxpr.constvars, *jaxpr.invars, *jaxpr.outvars]) or any(map(_needs_x64, jaxpr.eqns))


def _has_wide(atoms: Sequence[Any]) -> bool:
    return any(getattr(atom.aval, "dtype", None) in _WIDE for atom in atoms)


def _needs_x64(eqn: JaxprEqn) -> bool:
    inner = () if eqn.primitive is _call_p else jaxprs_in_params(eqn.params)
    return _has_wide([*eqn.invars, *eqn.outvars]) or any(map(is_wide, inner))


def _must_stay_open(code: Jaxpr | JaxprEqn) -> bool:
    """JAX has to see a `Ref` that is passed in, and a check, and takes no rule for either from outside."""
    has_ref = not all(isinstance(atom.aval, ShapedArray) for atom in [*code.invars, *code.outvars])
    return has_ref or (has_checks(code) and not TARGET.checkify_opens_calls)


def _enclose_wide(eqn: JaxprEqn) -> JaxprEqn:
    if _must_stay_open(eqn):
        return _edit_inside(eqn, _enclose_wide)
    eqn = _enclose_narrow(eqn)
    return _enclosed(eqn, Mode(True)) if _needs_x64(eqn) else eqn


def _enclose_narrow(eqn: JaxprEqn) -> JaxprEqn:
    """A user's derivative rule must go on getting 32 bits from `jnp.zeros(3)`."""
    if eqn.primitive.name.startswith(_TRACED_LATE) and not (_needs_x64(eqn) or _must_stay_open(eqn)):
        return _enclosed(eqn, Mode(False))
    return eqn if eqn.primitive is _call_p else _edit_inside(eqn, _enclose_narrow)


def _enclosed(eqn: JaxprEqn, mode: Mode) -> JaxprEqn:
    operands: list[Any] = list(dict.fromkeys(atom for atom in eqn.invars if isinstance(atom, Var)))
    results = [Var(var.aval) for var in eqn.outvars]
    names = trace(list)[0].debug_info
    body = Jaxpr([], operands, results, [eqn.replace(outvars=results)], eqn.effects, names)
    enclosed: JaxprEqn = _calling(eqn.replace(invars=operands), body, mode)
    return enclosed


def _calling(eqn: JaxprEqn, body: Jaxpr, mode: Mode) -> Any:
    return eqn.replace(primitive=_call_p, params={BODY: body, "mode": mode}, effects=outer_effects(body))


@remembered
def _edited(jaxpr: Any, edit: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """None if nothing changes. JAX's caches go by identity, so the same jaxpr must give the same answer."""
    if not isinstance(jaxpr, Jaxpr):  # Closed, which is a class of its own in JAX 0.10.
        inner = _edited(jaxpr.jaxpr, edit)
        return inner and jaxpr.replace(jaxpr=inner)
    eqns = list(map(edit, jaxpr.eqns))
    return None if eqns == list(jaxpr.eqns) else jaxpr.replace(eqns=eqns)


def _edit_inside(eqn: JaxprEqn, edit: Callable[[JaxprEqn], JaxprEqn]) -> JaxprEqn:
    def edited(value: Any) -> Any:
        if isinstance(value, (Jaxpr, ClosedJaxpr)):
            return _edited(value, edit)
        if type(value) is tuple and any(items := list(map(edited, value))):
            return tuple(new or old for new, old in zip(items, value, strict=True))
        return None

    changes = {name: new for name, value in eqn.params.items() if (new := edited(value))}
    return eqn.replace(params=eqn.params | changes) if changes else eqn


def _bind(body: Jaxpr, mode: Mode, *args: Any) -> Arrays:
    """An operand that is handed back goes round the call, or a `scan` would stack it as a residual."""
    given = dict(zip(body.invars, args, strict=True))
    outs = [given.get(var) if isinstance(var, Var) else None for var in body.outvars]
    made = [x is None for x in outs]
    if not all(made):
        body = body.replace(outvars=pick(made, body.outvars))
    return put(made, outs, _call_p.bind(*args, **{BODY: body}, mode=mode))


def _call(mode: Mode, fn: Callable[..., object], *args: object) -> Arrays:
    with jax.enable_x64(mode.x64):
        body, consts = trace(fn, *args)
        return _bind(body, mode, *consts, *args)


def _run(*args: jax.Array, mode: Mode, **params: Jaxpr) -> Arrays:
    with jax.enable_x64(mode.x64):
        return run(params[BODY], *args)


def _lower(ctx: Any, *args: Any, mode: Mode, **params: Jaxpr) -> Any:
    # A symbolic dimension is an integer of the default width.
    size = mlir.ir.RankedTensorType.get((), mlir.ir.IntegerType.get_signless(64 if mode.x64 else 32))
    inner = ctx.replace(dim_var_values=[stablehlo.convert(size, each) for each in ctx.dim_var_values])
    body, is_cpu = params[BODY], list(ctx.platforms or ctx.module_context.platforms) == ["cpu"]
    with jax.enable_x64(mode.x64):
        body = native_loops.tuned(body) if mode.x64 and is_cpu else body
        outs = mlir.lower_fun(partial(run, body), multiple_results=True)(inner, *args)
    ctx.set_tokens_out(inner.tokens_out)
    return outs


def _jvp(primals: Arrays, tangents: Tangents, *, mode: Mode, **params: Jaxpr) -> tuple[Arrays, Tangents]:
    given, count = nonzero(tangents), len(params[BODY].outvars)
    moved: list[bool] = []

    def push(*operands: jax.Array) -> Tangents:
        args, vector = list(operands[: len(given)]), operands[len(given) :]
        outs, pushed = differentiate(partial(run, params[BODY]), args, put(given, tangents, vector))
        moved.extend(nonzero(pushed))
        return [*outs, *pick(moved, pushed)]

    outs = _call(mode, push, *primals, *pick(given, tangents))
    return outs[:count], put(moved, map(zero_tangent, outs[:count]), outs[count:])


def _transpose(cotangents: Tangents, *args: object, mode: Mode, **params: Jaxpr) -> Partial:
    linear, live = tuple(map(ad.is_undefined_primal, args)), nonzero(cotangents)

    def pull(*cotangents: jax.Array) -> Any:
        forward = restrict(params[BODY], args, linear, live)
        return jax.linear_transpose(forward, *pick(linear, in_types(params[BODY])))(list(cotangents))

    return put(linear, [None] * len(args), _call(mode, pull, *pick(live, cotangents)))


def _batch(axis: Any, args: Arrays, dims: Dims, *, mode: Mode, **params: Jaxpr) -> tuple[Arrays, Dims]:
    lanes, body, mapped = Lanes(axis), params[BODY], tuple(dim is not None for dim in dims)

    def in_turn(*args: jax.Array) -> Any:
        return jax.lax.map(lambda row: run(body, *put(mapped, args, row)), pick(mapped, args))

    with jax.enable_x64(mode.x64):
        outs = reached(body, lanes, mapped)
    # If an output is shared, as the value is under `jacfwd`, the lanes all take one path.
    is_in_turn = mode.by_lane and any(mapped) and all(outs)
    each = in_turn if is_in_turn else lanes.map(partial(run, body), mapped, outs)
    return _call(mode, lambda *args: each(*lanes.front(list(args), dims, mapped)), *args), axes(outs)


def _split(staging: Any, *tracers: Any, mode: Mode, **params: Jaxpr) -> Any:
    """One call now, for the known outputs and the residuals, and one later for the rest."""
    args = [tracer.pval.get_known() for tracer in tracers]
    known = [x is not None for x in args]
    if all(known):
        return staging.default_process_primitive(_call_p, tracers, {**params, "mode": mode})
    found: list[Any] = []

    def now(*picked: jax.Array) -> Arrays:
        body = params[BODY]
        outs, later, residuals = partly_evaluated(
            partial(run, body), in_types(body), put(known, args, picked)
        )
        found.extend([[x is not None for x in outs], later])
        return [*pick(found[0], outs), *residuals]

    outs = _call(mode, now, *pick(known, args))
    ready, later = found
    operands = [*outs[sum(ready) :], *pick(negate(known), tracers)]
    staged = staging.default_process_primitive(_call_p, operands, {BODY: later, "mode": mode})
    return put(ready, put(negate(ready), ready, staged), outs)


def _split_equation(policy: Any, unknown: Sequence[bool], saved: Sequence[bool], eqn: JaxprEqn) -> Any:
    """Split for `jax.checkpoint` as JAX splits a call of its own, so that the policy sees the equations."""
    call, mode = primitives.closed_call_p, eqn.params["mode"]
    plain = eqn.replace(primitive=call, params={"call_jaxpr": ClosedJaxpr(eqn.params[BODY], ())})
    with jax.enable_x64(mode.x64):
        now, later, *rest = partial_eval.partial_eval_jaxpr_custom_rules[call](policy, unknown, saved, plain)
    return *(half and _calling(half, half.params["call_jaxpr"].jaxpr, mode) for half in (now, later)), *rest


def _prune(used: list[bool], *rest: Any) -> Pruned:
    eqn = rest[-1]  # The arguments before it differ between versions of JAX.
    if not (any(used) or eqn.effects):
        return [False] * len(eqn.invars), None
    with jax.enable_x64(eqn.params["mode"].x64):
        body, read = partial_eval.dce_jaxpr(eqn.params[BODY], used)
    if not (any(used) or body.eqns):
        return read, None
    pruned = eqn.replace(invars=pick(read, eqn.invars), outvars=pick(used, eqn.outvars))
    return read, _calling(pruned, body, eqn.params["mode"])


class _WideCall(Call):
    def opened(self, checked: Callable[..., Arrays], *args: Any, **params: Any) -> Arrays:
        return _call(params["mode"], checked, *args)


_call_p: Any = _WideCall("autolax_wide_call")
_call_p.def_impl(_run)
_call_p.def_effectful_abstract_eval(
    lambda *_, **params: (out_types(params[BODY]), outer_effects(params[BODY]))
)
mlir.register_lowering(_call_p, _lower)
ad.primitive_jvps[_call_p] = _jvp
ad.primitive_transposes[_call_p] = _transpose
batching.fancy_primitive_batchers[_call_p] = _batch
partial_eval.custom_partial_eval_rules[_call_p] = _split
partial_eval.partial_eval_jaxpr_custom_rules[_call_p] = _split_equation
partial_eval.dce_rules[_call_p] = _prune
