"""Check a function on many inputs, drawn by Hypothesis."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import hypothesis
import jax
import numpy as np
from hypothesis import HealthCheck, Phase
from hypothesis import strategies as st

import autolax
from autolax.testing._check import Checker, modes
from autolax.testing._conditions import Conditions
from autolax.testing._inputs import from_annotations, lengths, like, traced
from autolax.testing._leaves import Verbatim, arrays, is_key, with_arrays
from autolax.testing._outcome import Call


@dataclass
class Report:
    """What a run of `fuzz` that found no fault did and did not cover."""

    name: str
    agreed: int = 0
    raised: int = 0  # Of the inputs that agreed, those on which both sides raised.
    not_compared: Counter[str] = field(default_factory=Counter)  # Inputs, by reason.
    untaken: list[str] = field(default_factory=list)
    plain: int = 0  # Of the inputs that agreed, those for which nothing was compiled.

    def __str__(self) -> str:
        both_raise = f" ({self.raised} by raising the same exception)" if self.raised else ""
        return "\n".join(
            [f"{self.name}: converted and eager agree on {self.agreed} inputs{both_raise}"]
            + [f"  {self.plain} ran as plain Python, with nothing compiled"] * bool(self.plain)
            + [f"  {count} not compared: {reason}" for reason, count in self.not_compared.most_common()]
            + [f"  never taken, {arm}" for arm in self.untaken]
        )


def fuzz(
    fn: Callable[..., Any],
    /,
    *examples: Any,
    check_jit: bool = False,
    check_vmap: bool = False,
    check_grad: bool = False,
    within: float | None = None,
    step_budget: int = 20_000,
    max_examples: int | None = None,
    seed: int | None = None,
    **keyword_examples: Any,
) -> Report:
    """Run `assert_equivalent` on many inputs, and shrink the first that fails.

        print(fuzz(newton_sqrt, jnp.float32(2), check_grad=True))

    Each argument is an example, whose arrays are redrawn with the same shapes and dtypes, or a Hypothesis
    strategy. With none, the annotations are used. A wrong answer is an `AssertionError` and a refusal a
    `ConversionError`; either has a note with the call that reproduces it.
    """
    __tracebackhide__ = True
    checker = Checker(fn, within, step_budget, may_not_end=True)
    given = bool(examples or keyword_examples)
    if given:
        examples, keyword_examples = traced(examples, keyword_examples)
    else:
        examples, keyword_examples = from_annotations(checker.oracle, checker.bound)
    checker.check_signature(examples, keyword_examples)
    report, conditions = Report(checker.converted.__name__), Conditions(checker.oracle.fn)
    near = conditions.thresholds() + lengths((examples, keyword_examples))
    checker.oracle.steps, checker.oracle.by_instruction = {}, conditions.codes
    checks = modes(check_jit, check_vmap, check_grad)
    options = {f"check_{mode}": True for mode in checks[1:]} | ({} if within is None else {"within": within})

    def agrees(call: Call) -> None:
        __tracebackhide__ = True
        errors = checker.oracle.errors
        try:
            for mode in checks:
                if reason := checker.check_unless_too_large(mode, call):
                    report.not_compared[reason] += 1
                    return
                report.raised += mode == "call" and checker.oracle.errors > errors
        except (AssertionError, autolax.ConversionError) as error:
            spelled = [*map(_spell, call[0]), *(f"{k}={_spell(v)}" for k, v in (call[1] | options).items())]
            error.add_note(f"To reproduce: assert_equivalent({', '.join([report.name, *spelled])})")
            raise
        report.agreed += 1
        report.plain += not checker.compiles(call)

    # Hypothesis files its saved failures under the test's name.
    agrees.__name__ = agrees.__qualname__ = report.name
    calls = st.tuples(
        st.tuples(*(like(each, near) for each in examples)),
        st.fixed_dictionaries({name: like(each, near) for name, each in keyword_examples.items()}),
    )
    test = hypothesis.given(calls)(agrees)
    current = hypothesis.settings()
    test = hypothesis.settings(
        max_examples=max_examples or current.max_examples,
        deadline=None,  # The first call compiles.
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
        phases=[phase for phase in current.phases if phase is not Phase.explain],
    )(test)
    (test if seed is None else hypothesis.seed(seed)(test))()
    if given and not any(isinstance(x, st.SearchStrategy) for x in (*examples, *keyword_examples.values())):
        agrees((examples, keyword_examples))  # Last, since Hypothesis could not shrink this one.
    report.untaken = conditions.untaken(checker.oracle.steps)
    if not report.agreed:
        raise ValueError(f"no input could be compared; give a strategy, or a larger step_budget\n{report}")
    return report


def _spell(value: object) -> str:
    """Source text for `value`, with every digit and element of its arrays."""

    def spell(array: Any) -> str:
        if is_key(array):
            return f"jax.random.wrap_key_data({spell(jax.random.key_data(array))})"
        if isinstance(array, np.generic):
            return f"np.{array.dtype}({array!s})"
        digits = np.array2string(
            np.asarray(array), 10**9, separator=", ", threshold=10**9, floatmode="unique"
        )
        module = "jnp" if isinstance(array, jax.Array) else "np"
        return f"{module}.array({' '.join(digits.split())}, '{array.dtype}')"

    return repr(with_arrays(value, [Verbatim(spell(each)) for each in arrays(value)]))
