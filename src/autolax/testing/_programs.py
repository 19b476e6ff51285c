"""Whole generated programs, and the properties that the converter must have on each."""

import itertools
import linecache
import operator
import random
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from hypothesis import strategies as st

import autolax
from autolax._runtime import api
from autolax.testing._check import Checker
from autolax.testing._generate import Generator
from autolax.testing._leaves import map_arrays
from autolax.testing._outcome import Call, observe

_serial = itertools.count()


@dataclass(frozen=True, repr=False)
class Program:
    """The source of a module that defines a terminating function `program`, and a seed for its inputs."""

    source: str
    seed: int = 0

    def __repr__(self) -> str:
        return f'Program("""\n{self.source}""", seed={self.seed})'

    @classmethod
    def from_seed(cls, seed: int) -> "Program":
        """One program with no Hypothesis run around it, for campaigns that are split or resumed."""
        return cls(Generator(random.Random(seed).randrange, operator.call).program(), seed)

    def load(self) -> Callable[..., Any]:
        """The undecorated function, in a fresh module."""
        filename = f"<program {next(_serial)}>"
        linecache.cache[filename] = (len(self.source), None, self.source.splitlines(True), filename)
        module: dict[str, Any] = {"__name__": "generated"}
        exec(compile(self.source, filename, "exec"), module)
        fn: Callable[..., Any] = module["program"]
        weakref.finalize(fn, linecache.cache.pop, filename, None)
        return fn

    def inputs(self) -> list[tuple[Any, ...]]:
        """Argument tuples with the same shapes. Floats are sixteenths, so that most arithmetic is exact."""
        rng = np.random.default_rng(self.seed)

        def one(n: int) -> tuple[Any, ...]:
            ints, floats = rng.integers(0, 7, 16, np.int32), rng.integers(-16, 17, 11).astype(np.float32) / 16
            ks, arr, state = ints[2:12].copy(), ints[12:].copy(), {"k": ints[1]}
            return np.int32(n), ints[0], floats[0], ks, floats[1:].copy(), self.seed % 4, arr, state

        return [one(n) for n in (0, 1, 2, 3, 5, 11)]

    def check(self, mode: str = "call", *, optimize: bool = True) -> list[str]:
        """Assert one property, and return the reasons for any inputs that could not be compared.

        "call", "jit", "vmap" and "grad" compare with the eager run. "static" and "source" demand exactly
        Python's answer on Python numbers and lists, from the rewritten code and from `to_source`.
        """
        fn = self.load()
        calls: list[Call] = [(args, {}) for args in self.inputs()]
        if mode in ("static", "source"):
            rewritten = autolax.convert(fn, jit=False) if mode == "static" else _from_source(fn)
            for call in calls:
                plain = map_arrays(lambda each: each.tolist(), call)
                got, want = observe(rewritten, plain), observe(fn, plain)
                if repr(got) != repr(want):
                    raise AssertionError(
                        f"on {plain[0]},\nconverted gives {got},\neager gives {want}"
                    ) from got.error
            return []
        checker = Checker(autolax.convert(fn, optimize=optimize), within=1e-4, step_budget=200_000)
        reasons = []
        for batch in [calls] if mode == "vmap" else [[call] for call in calls[:: 2 if mode == "grad" else 1]]:
            try:
                reasons.append(checker.check(mode, *batch))
            except AssertionError as fault:
                if mode != "vmap":
                    fault.add_note(f"The arguments were {batch[0][0]}")
                raise
        return [reason for reason in reasons if reason]


def _from_source(fn: Callable[..., Any]) -> Any:
    module = fn.__globals__ | {"_al": api}
    exec(autolax.to_source(fn), module)
    return module["program"]


@st.composite
def programs(draw: st.DrawFn) -> Program:
    """A strategy for whole programs: branches, loops, jumps, closures, mutation, prints and raises.

    @given(programs())
    def test_converter(program):
        program.check("vmap")
    """
    generator = Generator(lambda n: draw(st.integers(0, n - 1)), lambda make: draw(_group(make)))
    return Program(generator.program(), draw(st.integers(0, 255)))


@st.composite
def _group(draw: st.DrawFn, make: Callable[[], str]) -> str:
    draw(st.none())  # Hypothesis warns of a composite that never draws for itself.
    return make()
