"""Find out whether a compiled call would end, since nothing can interrupt one that does not."""

import contextlib
import copy
import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, jaxpr_as_fun

import autolax
from autolax._lower.edit import rewrite, rewrite_params, silence
from autolax.testing._outcome import Call

_ITERATIONS_BETWEEN_CHECKS = 256
_OUR_SOURCE = os.path.join(os.path.dirname(autolax.__file__), "")


class TerminationCheck:
    """Runs a copy of the compiled program that prints nothing, and whose loops ask the host whether to go on."""

    def __init__(self, converted: Any) -> None:
        self.converted = converted
        self.copy_of = functools.cache(self._copy)
        self.limit, self.overran, self.loops = 0, False, 0

    def ends(self, call: Call, limit: int) -> bool:
        """False if a loop would run more than `limit` iterations."""
        args, kwargs = copy.deepcopy(call)

        def stage() -> None:
            # The real call reports any error. One in handing back traced results comes after the staging.
            with contextlib.suppress(Exception):
                self.converted._call_whole(args, kwargs)

        self.limit, self.overran = limit, False
        outer = jax.make_jaxpr(stage)()  # The real call then uses the same trace.
        for n, eqn in enumerate(outer.eqns):
            if eqn.params.get("name") == self.converted.__name__:
                with contextlib.suppress(Exception), jax.enable_x64(True):  # It may hold 64-bit values.
                    if run := self.copy_of(eqn.params["jaxpr"]):
                        before = outer.jaxpr.replace(eqns=outer.eqns[:n], outvars=eqn.invars)
                        jax.block_until_ready(run(*jax.core.eval_jaxpr(before, outer.consts)))
                break
        return not self.overran

    def _copy(self, program: Any) -> Callable[..., Any] | None:
        """The jitted copy, or None if `program` has no converted `while` loop and so needs no check."""
        self.loops = 0
        edited = rewrite(program.replace(jaxpr=silence(program.jaxpr)), self._edit)
        return jax.jit(jaxpr_as_fun(edited)) if self.loops else None

    def _edit(self, eqn: JaxprEqn) -> Any:
        eqn = eqn.replace(params=rewrite_params(eqn.params, self._edit))
        test = eqn.params.get("cond_jaxpr")
        # A `lax` loop of the user's or a library's was the same in the eager run, and so ends.
        if test is None or _OUR_SOURCE not in test.jaxpr.debug_info.func_src_info:
            return eqn
        self.loops += 1
        checked = jax.jit(functools.partial(self._loop, eqn.params))
        call = jax.make_jaxpr(checked)(*(var.aval for var in eqn.invars)).eqns[0]
        return call.replace(invars=eqn.invars, outvars=eqn.outvars)

    def _loop(self, params: dict[str, Any], *args: Any) -> Any:
        test, body = jaxpr_as_fun(params["cond_jaxpr"]), jaxpr_as_fun(params["body_jaxpr"])
        start, end = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

        def ask(iterations: jax.Array) -> Any:
            return jax.pure_callback(self._may_go_on, jax.ShapeDtypeStruct((), bool), iterations)

        def more(state: list[Any]) -> Any:
            may = lax.cond(state[0] % _ITERATIONS_BETWEEN_CHECKS == 0, ask, lambda _: True, state[0])
            return may & test(*args[:start], *state[1:])[0]

        counted = [np.int32(1), *args[end:]]
        return lax.while_loop(more, lambda s: [s[0] + 1, *body(*args[start:end], *s[1:])], counted)[1:]

    def _may_go_on(self, iterations: jax.Array) -> np.bool_:
        self.overran |= int(iterations) > self.limit
        return np.bool_(not self.overran)
