"""Make, run and question jaxprs whose constants are ordinary inputs."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial, wraps
from itertools import repeat
from typing import Any, ParamSpec, TypeVar
from weakref import WeakKeyDictionary

import jax
from jax.api_util import debug_info
from jax.core import ShapedArray
from jax.extend import linear_util
from jax.extend.core import Jaxpr, take_current_trace
from jax.interpreters import ad, partial_eval

from autolax._lower.masks import Mask, pick, put
from autolax._lower.types import filler
from autolax._optimize.arrays import Arrays
from autolax._optimize.graph import types_of
from autolax._tracing import jaxpr_of

#: Arrays, with None for each that is not known yet.
Partial = Sequence[jax.Array | None]
P = ParamSpec("P")
T = TypeVar("T")


def trace(fn: Callable[..., object], *args: object) -> tuple[Jaxpr, Arrays]:
    """A jaxpr that takes what `fn` closes over and then `args`, and the values it closes over."""
    closed = jaxpr_of(fn, *args)
    return _opened(closed.jaxpr), list(closed.consts)


def _opened(jaxpr: Jaxpr) -> Any:
    return jaxpr.replace(constvars=[], invars=[*jaxpr.constvars, *jaxpr.invars])


def run(jaxpr: Jaxpr, *args: object) -> Arrays:
    return jax.core.eval_jaxpr(jaxpr, [], *args)


def restrict(jaxpr: Jaxpr, args: Sequence[object], ins: Mask, outs: Mask) -> Callable[..., Arrays]:
    """The jaxpr as a function from its `ins` to its `outs`, with its other inputs taken from `args`."""
    return lambda *picked: pick(outs, run(jaxpr, *put(ins, args, picked)))


def differentiable(
    fn: Callable[..., Arrays], args: Sequence[jax.Array], ins: Mask, outs: Mask
) -> Callable[..., tuple[Arrays, Arrays]]:
    """`fn` restricted in the same way, with all its results as the auxiliary data of `jax.jvp` or `jax.vjp`."""
    return lambda *picked: (pick(outs, results := fn(*put(ins, args, picked))), results)


def in_types(jaxpr: Jaxpr) -> list[ShapedArray]:
    return types_of(jaxpr.invars)


def out_types(jaxpr: Jaxpr) -> list[ShapedArray]:
    return types_of(jaxpr.outvars)


def scan_operands(params: Mapping[str, Any]) -> tuple[int, int]:
    """How many operands of a `scan` are constants, and how many are carried. The rest are scanned over."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    consts, carry, _ = params["ft_in"].unpack()  # From JAX 0.12.
    return len(consts), len(carry)


def inputs_of(jaxpr: Jaxpr, outs: Iterable[bool]) -> Mask:
    """Which inputs these outputs depend on."""
    return tuple(partial_eval.dce_jaxpr(jaxpr, list(outs))[1])


def examples(jaxpr: Jaxpr) -> Arrays:
    return list(map(filler, in_types(jaxpr)))


def replaying(fn: Callable[P, T]) -> Callable[P, T]:
    """`fn` runs a jaxpr again with the keys that it had, which is no reuse of a key."""
    return jax.debug_key_reuse(False)(fn)  # type: ignore[no-any-return]


def remembered(ask: Callable[..., T]) -> Callable[..., T]:
    """Cache a question about a jaxpr. Asking afresh would double the work at each level of nesting."""
    answers: WeakKeyDictionary[Jaxpr, dict[Hashable, T]] = WeakKeyDictionary()

    @wraps(ask)
    def recall(jaxpr: Jaxpr, *question: Hashable) -> T:
        known = answers.setdefault(jaxpr, {})
        return known[question] if question in known else known.setdefault(question, ask(jaxpr, *question))

    return recall


def has_tangent(x: jax.Array) -> bool:
    """Does `x`, a value under the innermost `jax.jvp`, depend on what is being differentiated?"""
    with take_current_trace() as current:
        return type(current.to_primal_tangent_pair(x)[1]) is not ad.Zero


@remembered
def perturbed(jaxpr: Jaxpr, moving: Mask) -> Mask:
    """Which outputs have a tangent when the `moving` inputs do."""
    found: list[bool] = []

    def probe(*picked: jax.Array) -> None:
        found.extend(map(has_tangent, run(jaxpr, *put(moving, examples(jaxpr), picked))))

    jax.make_jaxpr(lambda: jax.jvp(probe, xs := pick(moving, examples(jaxpr)), xs))()
    return tuple(found)


def evaluate_partly(fn: Callable[..., Arrays], types: Sequence[ShapedArray], args: Partial) -> list[Any]:
    """`fn(*args)`, where None stands for an unknown argument, or a result that needs one."""
    return partly_evaluated(fn, types, args)[0]


def partly_evaluated(
    fn: Callable[..., Arrays], types: Sequence[ShapedArray], args: Partial
) -> tuple[list[Any], Jaxpr, Arrays]:
    """Also a jaxpr for the other results, which takes residuals and the unknown arguments, and the residuals."""
    partly = [
        partial_eval.PartialVal.unknown(of) if x is None else partial_eval.PartialVal.known(x)
        for of, x in zip(types, args, strict=True)
    ]
    wrapped = linear_util.wrap_init(fn, debug_info=debug_info("autolax", fn, args, {}).with_unknown_names())
    later, outs, residuals = partial_eval.trace_to_jaxpr_nounits(wrapped, partly)
    return [out.get_known() for out in outs], _opened(later), list(residuals)


def run_partly(jaxpr: Jaxpr, outs: Mask, *args: jax.Array | None) -> Arrays:
    """These outputs, none of which needs an argument that is None."""
    return pick(outs, evaluate_partly(partial(run, jaxpr), in_types(jaxpr), args))


@remembered
def unknowns(jaxpr: Jaxpr, unknown: Mask) -> Mask:
    """Which outputs have to wait for the `unknown` inputs."""
    found: list[bool] = []

    def probe() -> None:
        args = put(unknown, examples(jaxpr), repeat(None))
        found.extend(x is None for x in evaluate_partly(partial(run, jaxpr), in_types(jaxpr), args))

    jax.make_jaxpr(probe)()
    return tuple(found)


def type_of(atom: Any) -> Any:
    """The `ShapedArray` of a variable or a literal, which JAX annotates as having no shape."""
    return atom.aval
