"""Find the public function of JAX that made an equation, by tracing candidates until one gives the same."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import JaxprEqn

from autolax._tracing import jaxpr_of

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


def candidates(name: str, eqn: JaxprEqn, count: int) -> Iterator[str]:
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
        arguments += [f"{'[' + ', '.join(holes) + ']' if count > 1 else holes[0]}, {options[0]}"]
    for module in _MODULES if name.isidentifier() else ():
        if hasattr(eval(module, _NAMESPACE), name):
            yield from (f"{module}.{name}({each})" for each in arguments)


def traces_to(form: str, eqn: JaxprEqn, x64: bool) -> bool:
    def described(each: JaxprEqn) -> object:
        return each.primitive, str(each.params), [str(var.aval) for var in each.outvars]

    names = [f"x{n}" for n in range(len(eqn.invars))]
    function: Callable[..., Any] = eval(f"lambda {', '.join(names)}: {form.format(*names)}", _NAMESPACE)
    with contextlib.suppress(Exception), jax.enable_x64(x64):
        traced = jaxpr_of(functools.partial(function), *(var.aval for var in eqn.invars))
        (only,) = traced.eqns
        return described(only) == described(eqn) and list(only.invars) == list(traced.jaxpr.invars)
    return False
