"""Run a function, and record everything about the run that the contract covers."""

import contextlib
import copy
import dis
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from types import FrameType, FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import autolax
from autolax.testing._leaves import Leaves, leaves, map_arrays

Call = tuple[tuple[Any, ...], dict[str, Any]]
Arc = tuple[str, int, int]  # A file, a line, and the line that ran next (0 on leaving the function).

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (jax, np, autolax))


class OutOfSteps(BaseException):
    """Not an `Exception`, so that the function's own handlers let it through."""


@dataclass
class Outcome:
    result: Leaves = field(default_factory=dict)
    error: Exception | None = None
    printed: str = ""
    arguments: Leaves = field(default_factory=dict)  # As the call left them.


def observe(fn: Callable[..., Any], call: Call) -> Outcome:
    """Run `fn` on a copy of the arguments. A refusal is no outcome, and propagates."""
    (args, kwargs), outcome = copy.deepcopy(call), Outcome()
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        try:
            outcome.result = leaves(jax.block_until_ready(fn(*args, **kwargs)), "result")
            jax.effects_barrier()
        except autolax.ConversionError:
            raise
        except Exception as error:
            outcome.error = error
    outcome.printed = printed.getvalue()
    outcome.arguments = leaves(args, "args") | leaves(kwargs, "kwargs")
    return outcome


class Oracle:
    """The undecorated function, run eagerly for at most `budget` lines a call."""

    def __init__(self, fn: Callable[..., Any], budget: int) -> None:
        self.fn, self.budget = fn, budget
        self.arcs: set[Arc] = set()
        self.errors = 0  # How many runs have raised.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._watch():
            return self.fn(*args, **kwargs)

    def run(self, call: Call) -> Outcome:
        """The eager outcome, on the other kind of array if the function cannot run on the kind given."""
        outcome = observe(self, call)
        if isinstance(outcome.error, AttributeError) and outcome.error.name == "at":
            outcome = replace(observe(self, map_arrays(jnp.asarray, call)), arguments={})
        elif isinstance(outcome.error, TypeError) and "immutable" in str(outcome.error):
            # No JAX array can be stored into eagerly, not even one that the function makes itself.
            twin = copy.copy(self)
            twin.fn = _on_numpy(self.fn)
            outcome = replace(observe(twin, map_arrays(lambda each: np.array(each)[()], call)), arguments={})
        self.errors += outcome.error is not None
        return outcome

    @contextlib.contextmanager
    def _watch(self) -> Iterator[None]:
        steps = 0

        def on_call(frame: FrameType, event: str, arg: object) -> Any:
            filename, last = frame.f_code.co_filename, 0

            def on_line(frame: FrameType, event: str, arg: object) -> Any:
                nonlocal steps, last
                if (steps := steps + 1) > self.budget:
                    raise OutOfSteps
                line = frame.f_lineno if event == "line" else 0
                if event != "exception":
                    self.arcs.add((filename, last, line))
                last = line
                return on_line

            return None if filename.startswith(_LIBRARIES) or _inside_jax(frame) else on_line

        previous = sys.gettrace()
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(previous)


def _inside_jax(frame: FrameType) -> bool:
    """JAX leans on the standard library. Those lines vary with its caches, and must not be interrupted."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in sys.stdlib_module_names or package in ("jaxlib", "ml_dtypes")


def _on_numpy(fn: Callable[..., Any]) -> Callable[..., Any]:
    if not isinstance(fn, FunctionType):
        return fn
    names = {name: np if value is jnp else value for name, value in fn.__globals__.items()}
    twin = FunctionType(fn.__code__, names, fn.__name__, fn.__defaults__, fn.__closure__)
    twin.__kwdefaults__ = fn.__kwdefaults__
    return twin


def left_to_jax(error: Exception | None) -> str | None:
    """The accepted difference, if `error` comes from an operation that JAX completes without raising."""
    if error is None or error.__traceback__ is None:
        return None
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS":
        return None
    if isinstance(error, IndexError) and "out of bounds" in str(error):
        return "an index is out of bounds, where JAX has its own rule"
    domain = isinstance(error, ValueError) and str(error).startswith(("math domain", "expected a "))
    if domain or isinstance(error, ArithmeticError):
        return f"Python's arithmetic raises {type(error).__name__}, and JAX's does not"
    return None
