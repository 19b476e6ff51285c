"""Run a converted function under `jit`, `vmap` and differentiation, whatever it takes and returns."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from autolax.testing._leaves import Leaves, arrays, is_array, is_float, leaves, map_arrays, with_arrays
from autolax.testing._outcome import Call, Oracle, Outcome, OutOfSteps, observe

OnArrays = Callable[[list[Any]], Leaves]  # A function of a call's arrays alone.


class Transforms:
    def __init__(self, fn: Callable[..., Any]) -> None:
        self.fn = fn
        self.compiled: dict[str, tuple[OnArrays, Leaves]] = {}

    def jit(self, call: Call) -> Outcome:
        return self._run("jit", lambda f: f, call, arrays(call))

    def vmap(self, calls: list[Call]) -> Outcome:
        stacked = [jnp.stack(lanes) for lanes in zip(*map(arrays, calls), strict=True)]
        return self._run("vmap", jax.vmap, calls[0], stacked)

    def derivatives(self, call: Call) -> Outcome:
        return self._run("grad", lambda f: lambda inputs: _derivatives(f, inputs, call), call, arrays(call))

    def _run(
        self, name: str, transform: Callable[[OnArrays], OnArrays], call: Call, inputs: list[Any]
    ) -> Outcome:
        key = repr((name, {path: None if is_array(x) else x for path, x in leaves(call, "").items()}))
        key += repr([(x.shape, x.dtype) for x in inputs])
        if key not in self.compiled:
            static: Leaves = {}
            self.compiled[key] = jax.jit(transform(_on_arrays(self.fn, call, static))), static
        compiled, static = self.compiled[key]
        found: Leaves = {}
        outcome = observe(lambda: found.update(jax.block_until_ready(compiled(inputs))), ((), {}))
        return Outcome(static | found, outcome.error, outcome.printed)


def _on_arrays(fn: Callable[..., Any], call: Call, static: Leaves) -> OnArrays:
    """`fn` from arrays to arrays, as JAX's transformations need it. Its other results are put in `static`."""

    def run(inputs: list[Any]) -> Leaves:
        args, kwargs = with_arrays(call, inputs)
        result = leaves(fn(*args, **kwargs), "result")
        static.update({path: leaf for path, leaf in result.items() if not is_array(leaf)})
        return {path: leaf for path, leaf in result.items() if is_array(leaf)}

    return run


def _weights(array: Any) -> np.ndarray:
    """A weight for each element. They differ, so that errors in two elements do not cancel."""
    return (1 + np.cos(np.arange(np.size(array))) / 2).reshape(np.shape(array))


def _total(result: Leaves) -> Any:
    """One number to differentiate: a weighted sum of the floats in the result."""
    floats = [leaf for leaf in result.values() if is_float(leaf) or isinstance(leaf, float)]
    return sum(((_weights(leaf) * leaf).sum() for leaf in floats), 0.0)


def _float_inputs(call: Call) -> dict[int, str]:
    names = {id(leaf): path for path, leaf in (leaves(call[0], "args") | leaves(call[1], "kwargs")).items()}
    return {n: names[id(each)] for n, each in enumerate(arrays(call)) if is_float(each)}


_FORWARD, _REVERSE = "forward-mode derivative", "reverse-mode derivative for {}"


def _derivatives(fn: OnArrays, inputs: list[Any], call: Call) -> Leaves:
    names = _float_inputs(call)

    def total(floats: dict[int, Any]) -> Any:
        return _total(fn([floats.get(n, each) for n, each in enumerate(inputs)]))

    at = {n: inputs[n] for n in names}
    along = {n: jnp.asarray(_weights(each), each.dtype) for n, each in at.items()}
    reverse = {_REVERSE.format(names[n]): each for n, each in jax.grad(total)(at).items()}
    return reverse | {_FORWARD: jax.jvp(total, (at,), (along,))[1]}


def eager_derivatives(oracle: Oracle, call: Call, within: float) -> tuple[Leaves, float]:
    """The true derivatives, and how closely they can be trusted."""
    plain, traced = Oracle(oracle.fn, oracle.budget), Oracle(oracle.fn, oracle.budget)
    plain.run(call)
    with contextlib.suppress(Exception, OutOfSteps), contextlib.redirect_stdout(io.StringIO()):
        derivatives = _derivatives(_on_arrays(traced, call, {}), arrays(call), call)
        # On another path, the function may have caught NumPy's error about a tracer.
        if all(steps <= plain.steps.get(code, set()) for code, steps in traced.steps.items()):
            # Where an infinite slope makes the eager derivative NaN, the converted one may be finite.
            return {path: x for path, x in derivatives.items() if not jnp.isnan(x).any()}, 10 * within
    # JAX cannot differentiate NumPy code eagerly, so take differences in 64 bits.
    with jax.enable_x64(True), np.errstate(all="ignore"):
        return _differences(oracle, call), max(10 * within, 2e-2)


def _differences(oracle: Oracle, call: Call, step: float = 1e-4) -> Leaves:
    """Central differences. Empty at a kink or a discontinuity, where the left and right ones disagree."""
    inputs = arrays(map_arrays(lambda x: np.asarray(x, float)[()] if is_float(x) else x, call))

    def floats(call: Call) -> Leaves:
        with contextlib.suppress(OutOfSteps):
            result = oracle.run(call).result
            return {
                path: np.asarray(x, float)
                for path, x in result.items()
                if is_float(x) or isinstance(x, float)
            }
        return {}

    def change(n: int, shift: Any) -> float:
        """Leaf by leaf, so that a large float does not drown the change in a small one."""
        moved = floats(with_arrays(call, [*inputs[:n], inputs[n] + shift, *inputs[n + 1 :]]))
        if not moved or jax.tree.map(np.shape, moved) != jax.tree.map(np.shape, middle):
            return np.nan
        return float(_total({path: moved[path] - x for path, x in middle.items()}))

    derivatives, forward, middle = {}, 0.0, floats(with_arrays(call, inputs))
    for n, name in _float_inputs(call).items():
        shape = inputs[n].shape
        shifts = step * np.eye(inputs[n].size).reshape(-1, *shape)
        up, down = (np.array([change(n, sign * each) for each in shifts]) * sign / step for sign in (1, -1))
        if not np.allclose(up, down, 1e-2, 1e-2):
            return {}
        derivative = derivatives[_REVERSE.format(name)] = ((up + down) / 2).reshape(shape)
        forward += (derivative * _weights(derivative)).sum()
    return derivatives | {_FORWARD: forward}
