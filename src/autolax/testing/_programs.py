"""Whole generated programs, and the properties that the converter must have on each."""

import ast
import inspect
import itertools
import linecache
import operator
import random
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st

import autolax
from autolax._runtime import api
from autolax.testing._check import TOO_LARGE, Checker
from autolax.testing._generate import Generator
from autolax.testing._leaves import map_arrays
from autolax.testing._outcome import Call, Outcome, observe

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

    def calls(self, mode: str = "call") -> list[Call]:
        """The inputs as that mode passes them. A direct call adds wide arrays, and for one seed in three has JAX's."""
        if mode != "call":
            return [(args, {}) for args in self.inputs()]
        rng, taken = np.random.default_rng([self.seed, 1]), inspect.signature(self.load()).parameters

        def one(args: tuple[Any, ...]) -> Call:
            ids, ts = rng.integers(-(2**41), 2**41, (2, 7)) // 2 ** rng.choice([0, 0, 9, 38, 41], (2, 7))
            wide = {
                "ids": ids.copy(),
                "ts": ts // 2**4 / 2**12,
                "small": rng.integers(0, 250, 4, np.uint8),
                "direct": True,
            }
            first = map(jnp.asarray, args[:5]) if self.seed % 3 == 0 else args[:5]
            return (*first, *args[5:]), {name: each for name, each in wide.items() if name in taken}

        return list(map(one, self.inputs()))

    def check(self, mode: str = "call", *, optimize: bool = True) -> list[str]:
        """Assert one property, and return the reasons for any inputs that could not be compared.

        "call", "jit", "vmap" and "grad" compare with the eager run. "static" and "source" demand exactly
        Python's answer on Python numbers and lists, from the rewritten code and from `to_source`.
        """
        fn, calls = self.load(), self.calls(mode)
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
        checker = _StrictChecker(autolax.convert(fn, optimize=optimize), within=None, step_budget=200_000)
        reasons = []
        for batch in [calls] if mode == "vmap" else [[call] for call in calls[:: 2 if mode == "grad" else 1]]:
            try:
                reason = checker.check_unless_too_large(mode, *batch)
                if reason == TOO_LARGE and not any(map(self._passes_64_bits, batch)):
                    reason = checker.check(mode, *batch)
                reasons.append(reason)
            except (AssertionError, autolax.ConversionError) as fault:
                if mode != "vmap":
                    fault.add_note(f"The arguments were {batch[0]}")
                raise
        return [reason for reason in reasons if reason]

    def _passes_64_bits(self, call: Call) -> bool:
        """Whether an operator gives such an int in the eager run."""
        fn = Program(ast.unparse(_Watched().visit(ast.parse(self.source)))).load()
        results: list[object] = []

        def watched(value: object) -> object:
            results.append(value)
            return value

        fn.__globals__["watched"] = watched
        observe(fn, call)
        return any(type(x) is int and not -(2**63) <= x < 2**63 for x in results)


class _Watched(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return ast.Call(ast.Name("watched"), [node], [])

    def visit_arguments(self, node: ast.arguments) -> ast.AST:
        return node  # Defaults are computed on loading.


class _StrictChecker(Checker):
    """The grammar keeps rounding away from conditions, and says which floats have only ever had 64 bits."""

    def _rounded_otherwise(self, *_: Any) -> Iterator[Outcome]:
        return iter(())

    def _is_computed_narrow(self, call: Call, path: str) -> bool:
        return "'exact'" not in path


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
