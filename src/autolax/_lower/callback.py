"""A callback for its effect, which takes all the lanes of a `vmap` at once.

`jax.debug.callback` is unrolled over the lanes, so one check would make a large `vmap` compile for hours.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from autolax._lower.edit import print_effects

#: For each `vmap` around the call, outermost first: whether it maps each operand.
Mapped = tuple[tuple[bool, ...], ...]


def callback(
    action: Callable[..., object],
    active: Any,
    operands: Sequence[Any],
    *,
    ordered: bool,
    is_rare: bool = False,
) -> None:
    """`action(*operands)` on the host, for each lane where `active` is true. `is_rare` is worth a `cond`."""
    operands = list(map(jax.lax.stop_gradient, operands))
    _callback_p.bind(
        jnp.asarray(active), *operands, action=action, ordered=ordered, is_rare=is_rare, mapped=()
    )


def _on_host(action: Callable[..., object], mapped: Mapped, active: Any, *operands: Any) -> None:
    for lane in np.argwhere(np.asarray(active)):
        places = (
            tuple(n for n, each in zip(lane, mapped, strict=True) if each[k]) for k in range(len(operands))
        )
        action(*(x[place] if place else x for x, place in zip(operands, places, strict=True)))


def _run(active: Any, *operands: Any, action: Any, ordered: bool, is_rare: bool, mapped: Mapped) -> list[Any]:
    send = partial(jax.debug.callback, partial(_on_host, action, mapped), active, *operands, ordered=ordered)
    if isinstance(active, jax.core.Tracer) and (is_rare or mapped):
        jax.lax.cond(active.any(), send, lambda: None)
    else:
        send()
    return []


def _batch(args: Sequence[Any], dims: Sequence[Any], *, mapped: Mapped, **params: Any) -> tuple[Any, Any]:
    size = next(x.shape[dim] for x, dim in zip(args, dims, strict=True) if dim is not None)
    active, *operands = (
        x if dim is None else jnp.moveaxis(x, dim, 0) for x, dim in zip(args, dims, strict=True)
    )
    active = jnp.broadcast_to(active, (size, *jnp.shape(active))) if dims[0] is None else active
    _callback_p.bind(
        active, *operands, mapped=(tuple(dim is not None for dim in dims[1:]), *mapped), **params
    )
    return [], []


_callback_p: Any = Primitive("autolax_callback")
_callback_p.multiple_results = True
_callback_p.def_impl(_run)
_callback_p.def_effectful_abstract_eval(lambda *_, ordered, **__: ([], print_effects(ordered)))
mlir.register_lowering(_callback_p, mlir.lower_fun(_run, multiple_results=True))
ad.primitive_jvps[_callback_p] = lambda primals, _, **params: (_callback_p.bind(*primals, **params), [])
ad.primitive_transposes[_callback_p] = lambda _, *args, **params: [None] * len(args)
batching.primitive_batchers[_callback_p] = _batch
