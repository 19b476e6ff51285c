"""Run a function, and record everything about the run that the contract covers."""

import contextlib
import copy
import io
import os
import sys
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import autolax
from autolax._libraries import is_standard, package_of
from autolax.testing._leaves import Leaves, leaves, map_arrays

Call = tuple[tuple[Any, ...], dict[str, Any]]
Step = tuple[int, int]  # The offset of an instruction, and of the one that ran next (-1 for none).

_LIBRARIES = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (jax, np, autolax))


class OutOfSteps(BaseException):
    """Not an `Exception`, so that the function's own handlers let it through."""


@dataclass
class Outcome:
    result: Leaves = field(default_factory=dict)
    error: Exception | None = None
    printed: str = ""
    arguments: Leaves = field(default_factory=dict)  # As the call left them.
    ran_on: ModuleType | None = None  # `np` or `jnp`, if the function ran only when given that one's arrays.

    @property
    def leaves(self) -> Leaves:
        return self.result | self.arguments


def observe(fn: Callable[..., Any], call: Call) -> Outcome:
    """Run `fn` on a copy of the arguments. Exceptions are recorded, but a `ConversionError` propagates."""
    (args, kwargs), outcome = copy.deepcopy(call), Outcome()
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        try:
            outcome.result = leaves(jax.block_until_ready(fn(*args, **kwargs)), "result")
            jax.effects_barrier()
        except autolax.ConversionError:
            raise
        except Exception as error:
            # Under an outer trace, a refusal that depends on the data comes out as JAX's own error.
            if refusal := str(error).partition("\nConversionError: ")[2]:
                raise autolax.ConversionError(refusal) from None
            outcome.error = error
    outcome.printed = printed.getvalue()
    outcome.arguments = leaves(args, "args") | leaves(kwargs, "kwargs")
    return outcome


class Oracle:
    """The undecorated function, run eagerly for at most `budget` lines a call."""

    def __init__(self, fn: Callable[..., Any], budget: int) -> None:
        self.fn, self.budget = fn, budget
        self.steps: dict[CodeType, set[Step]] = {}
        """The moves that the runs have made in each piece of code, from one line to the next."""
        self.by_instruction: Container[CodeType] = ()
        """The code whose moves within a line are recorded too."""
        self.errors = 0  # How many runs have raised.
        self.lines = 0  # How many the last run executed.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._watch():
            return self.fn(*args, **kwargs)

    def run(self, call: Call) -> Outcome:
        """The eager outcome. A function that needs `.at` is given JAX arrays, and one that stores, NumPy arrays."""
        outcome = observe(self, call)
        if isinstance(outcome.error, AttributeError) and outcome.error.name == "at":
            outcome = replace(observe(self, map_arrays(jnp.asarray, call)), arguments={}, ran_on=jnp)
        elif _is_store_into_jax(outcome.error):
            # No JAX array can be stored into eagerly, not even one that the function makes itself.
            copied = self._watch()(_on_numpy(self.fn))
            copies = map_arrays(lambda each: np.array(each)[()], call)
            outcome = replace(observe(copied, copies), arguments={}, ran_on=np)
        self.errors += outcome.error is not None
        return outcome

    @contextlib.contextmanager
    def _watch(self) -> Iterator[None]:
        self.lines = 0

        def on_call(frame: FrameType, event: str, arg: object) -> Any:
            if frame.f_code.co_filename.startswith(_LIBRARIES) or _inside_jax(frame):
                return None
            steps, last = self.steps.setdefault(frame.f_code, set()), -1

            def on_event(frame: FrameType, event: str, arg: object) -> Any:
                nonlocal last
                offset = frame.f_lasti if event in ("line", "opcode") else -1
                if event != "exception":
                    steps.add((last, offset))
                last = offset
                self.lines += event != "opcode"
                if self.lines > self.budget:
                    raise OutOfSteps
                return on_event

            frame.f_trace = on_event  # Python 3.13 ignores the next line in a frame that has none.
            frame.f_trace_opcodes = frame.f_code in self.by_instruction
            return on_event

        previous = sys.gettrace()
        sys._getframe().f_trace_opcodes = bool(
            self.by_instruction
        )  # Python 3.12 must be told before `settrace`.
        sys.settrace(on_call)
        try:
            yield
        finally:
            sys.settrace(previous)


def _inside_jax(frame: FrameType) -> bool:
    """JAX leans on the standard library. Those lines vary with its caches, and must not be interrupted."""
    module = frame.f_globals.get("__name__")
    return is_standard(module) or package_of(module) in ("jaxlib", "ml_dtypes")


def _on_numpy(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn` in a copy of its module, where `jnp` is `np`."""
    module = getattr(fn, "__globals__", {})
    names: dict[str, Any] = {}

    def moved(value: Any) -> Any:
        if not isinstance(value, FunctionType) or value.__globals__ is not module:
            return np if value is jnp else value
        copied = FunctionType(value.__code__, names, value.__name__, value.__defaults__, value.__closure__)
        copied.__kwdefaults__ = value.__kwdefaults__
        return copied

    uses_jnp = any(value is jnp for value in module.values())
    names |= {name: moved(value) if uses_jnp else value for name, value in module.items()}
    copied: Callable[..., Any] = moved(fn)
    return copied


def _is_store_into_jax(error: Exception | None) -> bool:
    """JAX raises a plain `TypeError`, so only its text tells."""
    return isinstance(error, TypeError) and "immutable" in str(error)


def why_not_comparable(eager: Outcome) -> str | None:
    """If the eager run's error is one that converted code is not meant to raise, why."""
    error = eager.error
    if isinstance(error, jax.errors.JAXTypeError) or (_is_store_into_jax(error) and "JAX" in str(error)):
        return f"it cannot run undecorated: {str(error).partition('.')[0]}"
    if eager.ran_on is np and isinstance(error, IndexError) and "out of bounds" in str(error):
        return "it stores into JAX arrays, which keep their own rule for an index out of bounds"
    return None
