"""Compare one call of a converted function with the eager call."""

import contextlib
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import autolax
from autolax.testing import _accepted
from autolax.testing._leaves import (
    SINGLE,
    Array,
    arrays,
    is_array,
    is_float,
    keeps_type,
    map_arrays,
    same,
    same_kind,
    same_text,
)
from autolax.testing._outcome import Call, Oracle, Outcome, OutOfSteps, observe, why_not_comparable
from autolax.testing._termination import TerminationCheck
from autolax.testing._transforms import Transforms, eager_derivatives

Eager = Callable[[Call], Outcome]
TOO_LARGE = "a traced Python int passes 64 bits, which is refused"
_PAST_64_BITS = "does not fit in 64 bits"  # From the text of that refusal.


class NotCompared(UserWarning):
    """An input says nothing about the conversion: it does not end, or it meets an accepted difference."""


class _Endless(AssertionError):
    pass


def assert_equivalent(
    fn: Callable[..., Any],
    /,
    *args: Any,
    check_jit: bool = False,
    check_vmap: bool = False,
    check_grad: bool = False,
    within: float | None = None,
    step_budget: int = 1_000_000,
    **kwargs: Any,
) -> None:
    """Assert that `fn(*args, **kwargs)` does the same converted as it does undecorated.

        assert_equivalent(collatz, jnp.int32(27), check_vmap=True)

    Results and their types, exceptions, printed text and mutated arguments are compared. Floats must agree
    to `within`, which by default follows the eager dtype. A wrong answer is an `AssertionError`, and a refusal
    stays a `ConversionError`. A difference that the contract accepts, or an eager run of more than
    `step_budget` lines, is a `NotCompared` warning.
    """
    __tracebackhide__ = True
    checker = Checker(fn, within, step_budget, may_not_end=True)
    checker.check_signature(args, kwargs)
    for mode in modes(check_jit, check_vmap, check_grad):
        if reason := checker.check(mode, (args, kwargs)):
            warnings.warn(reason, NotCompared, stacklevel=2)
            return


def modes(jit: bool, vmap: bool, grad: bool) -> list[str]:
    return list(itertools.compress(["call", "jit", "vmap", "grad"], [True, jit, vmap, grad]))


class Checker:
    """Checks many calls of one function, and compiles once for each shape."""

    def __init__(
        self, fn: Callable[..., Any], within: float | None, step_budget: int, may_not_end: bool = False
    ) -> None:
        # As an argument, `self` is copied for each run and its mutations are compared.
        self.bound = (fn.__self__,) if inspect.ismethod(fn) else ()
        self.converted: Any = autolax.convert(fn.__func__ if inspect.ismethod(fn) else fn)
        self.oracle = Oracle(self.converted.__wrapped__, step_budget)
        self.transforms = Transforms(self.converted)
        self.within = within
        self.termination = TerminationCheck(self.converted) if may_not_end else None

    def check_signature(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """A wrong call would raise the same `TypeError` on both sides, and pass."""
        if inspect.isfunction(fn := self.oracle.fn):
            try:
                inspect.signature(fn, follow_wrapped=False).bind(*self.bound, *args, **kwargs)
            except TypeError as error:
                raise TypeError(f"`{fn.__name__}` cannot be called with these arguments: {error}") from None

    def compiles(self, call: Call) -> bool:
        jit: bool | None = self.converted._options.jit
        return bool(arrays((self.oracle.fn, self.bound, call))) if jit is None else jit

    def check(self, mode: str, *calls: Call) -> str | None:
        """Raise on a fault. Return None if the runs agree, or why they cannot be compared.

        Only "vmap" takes several calls, as its lanes.
        """
        __tracebackhide__ = True
        calls = tuple(((*self.bound, *args), kwargs) for args, kwargs in calls)
        try:
            if mode != "call":  # An outer trace hands over JAX arrays, with JAX's width and rules.
                with np.errstate(over="ignore"):
                    calls = tuple(map_arrays(jnp.asarray, call) for call in calls)
            getattr(self, "_" + mode)(*calls)
        except NotCompared as reason:
            return str(reason)
        except AssertionError as fault:
            where = "" if mode == "call" else f"under {mode}, "
            raise AssertionError(f"{where}{fault}") from fault.__cause__
        return None

    def check_unless_too_large(self, mode: str, *calls: Call) -> str | None:
        """The same for inputs that nobody chose, where an int that outgrows 64 bits is no fault of the function's."""
        __tracebackhide__ = True
        try:
            return self.check(mode, *calls)
        except autolax.ConversionError as error:
            if _PAST_64_BITS not in str(error):
                raise
        return TOO_LARGE

    def _eager(self, call: Call) -> Outcome:
        """The eager outcome. It comes first, because nothing could stop a compiled loop that does not end."""
        try:
            want = self.oracle.run(call)
        except OutOfSteps:
            raise NotCompared(f"the eager run did not end in {self.oracle.budget:,} steps") from None
        if reason := why_not_comparable(want):
            raise NotCompared(reason)
        return want

    def _check_that_it_ends(self, call: Call) -> None:
        """Call this right after the eager run of `call`, whose count of lines bounds the iterations of any loop."""
        limit = 2 * self.oracle.lines + 1000
        if self.termination and self.compiles(call) and not self.termination.ends(call, limit):
            raise _Endless(
                f"the eager run ends, and a converted loop is still going after {limit:,} iterations"
            )

    def _call(self, call: Call) -> None:
        def converted(*args: Any, **kwargs: Any) -> Any:
            self._check_that_it_ends(call)  # In here, so that what tracing prints is seen.
            return self.converted(*args, **kwargs)

        want, got = self._eager(call), observe(converted, call)
        if isinstance(got.error, _Endless):
            raise got.error
        donated = [path for path, x in got.arguments.items() if isinstance(x, jax.Array) and x.is_deleted()]
        got.arguments = {path: leaf for path, leaf in got.arguments.items() if path not in donated}
        self._judge(call, got, want, self._difference_in_a_call)
        if want.ran_on is None:
            self._compare_types(call, got, want)

    def _jit(self, call: Call) -> None:
        want = self._eager_under_a_trace(call)
        self._judge(call, self.transforms.jit(call), want, self._difference_under_jit)

    def _eager_under_a_trace(self, call: Call) -> Outcome:
        want = self._eager(call)
        if _accepted.has_wide_ints(want.result):
            raise NotCompared("under an outer trace, an int in the result does not fit JAX's width")
        self._check_that_it_ends(call)
        return want

    def _vmap(self, *calls: Call) -> None:
        if len(calls) == 1:  # Other lanes should take other paths.
            calls += tuple(map_arrays(change, calls[0]) for change in (_halve, _negate))
        lanes: list[tuple[Call, Outcome]] = []
        failing: list[tuple[Call, Outcome]] = []
        for call in calls:
            with contextlib.suppress(NotCompared):
                want = self._eager_under_a_trace(call)
                (failing if want.error else lanes).append((call, want))
        if not lanes or not arrays(calls[0]):
            return
        lanes += lanes[:1] * (len(calls) - len(lanes))  # One batch size, so one compilation.
        batch = [call for call, _ in lanes]
        got = self.transforms.vmap(batch)
        for n, (call, want) in enumerate(lanes):
            lane = {path: x[n] if isinstance(x, jax.Array) else x for path, x in got.result.items()}
            where = f"in lane {n}, with arrays {arrays(call)}, "
            self._judge(call, replace(got, result=lane), want, self._difference, where)
        # Lanes print in no set order, and a line that is the same for all may be printed once.
        ours, theirs = set(got.printed.splitlines()), {x for _, w in lanes for x in w.printed.splitlines()}
        for who, lines, others in [("converted", ours, theirs), ("eager", theirs, ours)]:
            for line in sorted(lines - others):
                if not any(same_text(line, other, self.within) for other in others):
                    raise AssertionError(f"only the {who} function prints {line!r}")
        for call, want in failing[:1]:
            where = f"with one lane of arrays {arrays(call)}, "
            self._judge(call, self.transforms.vmap([*batch[:-1], call]), want, self._difference, where)

    def _grad(self, call: Call) -> None:
        if self._eager_under_a_trace(call).error or not any(map(is_float, arrays(call))):
            return
        within = SINGLE if self.within is None else self.within
        derivatives, trusted = eager_derivatives(self.oracle, call, within)

        def difference(call: Call, got: Outcome, want: Outcome) -> str | None:
            for path, leaf in want.result.items():
                if not got.error and not same(ours := got.result[path], leaf, trusted):
                    return f"the {path} differs: converted gives {ours}, eager gives {leaf}"
            return _difference_in_errors(got.error, None, self.within)

        def eager(call: Call) -> Outcome:
            return Outcome(eager_derivatives(self.oracle, call, within)[0])

        self._judge(call, self.transforms.derivatives(call), Outcome(derivatives), difference, eager=eager)

    def _judge(
        self,
        call: Call,
        got: Outcome,
        want: Outcome,
        difference: Callable[[Call, Outcome, Outcome], str | None],
        where: str = "",
        eager: Eager | None = None,
    ) -> None:
        if fault := difference(call, got, want):
            others = self._rounded_otherwise(call, got, want, eager)
            if any(difference(call, got, other) is None for other in others):
                raise NotCompared(
                    "rounding: the eager answer changes as much with the last bits of its inputs"
                )
            raise AssertionError(where + fault) from got.error

    def _spare_oracle(self) -> Oracle:
        """One whose runs do not count in a report."""
        return Oracle(self.oracle.fn, self.oracle.budget)

    def _rounded_otherwise(
        self, call: Call, got: Outcome, want: Outcome, eager: Eager | None
    ) -> Iterator[Outcome]:
        return _accepted.rounded_otherwise(call, got, want, eager or self._spare_oracle().run)

    def _is_computed_narrow(self, call: Call, path: str) -> bool:
        return _accepted.is_computed_narrow(self._spare_oracle(), call, path)

    def _difference(self, call: Call, got: Outcome, want: Outcome) -> str | None:
        """The first difference in the exception, the result, or those arguments that `got` has."""
        if fault := _difference_in_errors(got.error, want.error, self.within):
            return fault
        found = got.leaves
        for path, theirs in want.leaves.items():
            ours, is_result = found.get(path), path in want.result
            if not (is_result or path in got.arguments) or same(ours, theirs, self.within):
                continue
            is_near = self.within is None and same(ours, theirs, SINGLE)
            if not (is_near and self._is_computed_narrow(call, path)):
                when = "" if is_result else "after the call, "
                hint = f" (pass `within={SINGLE}` if it is computed in fewer than 64 bits)" * is_near
                return f"{when}{path} differs: converted gives {ours!r}, eager gives {theirs!r}{hint}"
        return None

    def _difference_in_a_call(self, call: Call, got: Outcome, want: Outcome) -> str | None:
        if got.error and want.error and type(got.error) is not type(want.error):
            return f"converted raises {got.error!r}, eager raises {want.error!r}"
        return self._difference(call, got, want) or _difference_in_text(got, want, self.within)

    def _difference_under_jit(self, call: Call, got: Outcome, want: Outcome) -> str | None:
        if (fault := self._difference(call, got, want)) or want.error:
            return fault  # A failure may overtake earlier prints.
        return _difference_in_text(got, want, self.within)

    def _compare_types(self, call: Call, got: Outcome, want: Outcome) -> None:
        eager = want.leaves
        for path, leaf in got.leaves.items():
            met_jax = isinstance(leaf, jax.Array) and not isinstance(eager[path], jax.Array)
            if not (
                _accepted.reaches_jax(self.oracle.fn, call) if met_jax else keeps_type(leaf, eager[path])
            ):
                ours, theirs = _describe(leaf), _describe(eager[path])
                raise AssertionError(
                    f"the type of {path} differs: converted gives {ours}, eager gives {theirs}"
                )


def _describe(number: Any) -> str:
    if isinstance(number, np.ndarray):
        return f"a {'' if number.flags.writeable else 'read-only '}NumPy array of {number.dtype}"
    if isinstance(number, jax.Array):
        return f"a JAX array of {number.dtype}"
    return f"a {'NumPy' if is_array(number) else 'Python'} {type(number).__name__}"


def _difference_in_errors(got: Exception | None, want: Exception | None, within: float | None) -> str | None:
    if got is None or want is None:
        agree = got is want
    elif type(got) is type(want):
        agree = same_text(str(got), str(want), within)
    else:  # Under an outer trace only the message survives, inside JAX's runtime error.
        agree = str(want) in str(got)
    ours, theirs = ("returns" if error is None else f"raises {error!r}" for error in (got, want))
    return None if agree else f"converted {ours}, eager {theirs}"


def _difference_in_text(got: Outcome, want: Outcome, within: float | None) -> str | None:
    lines = itertools.zip_longest(got.printed.splitlines(), want.printed.splitlines())
    for n, (ours, theirs) in enumerate(lines, 1):
        if ours is None or theirs is None or not same_text(ours, theirs, within):
            return f"printed line {n} differs: converted gives {ours!r}, eager gives {theirs!r}"
    return None


def _halve(array: Array) -> Array:
    return same_kind(array, (np.asarray(array) / 2).astype(array.dtype))


def _negate(array: Array) -> Array:
    return same_kind(array, ~np.asarray(array) if array.dtype == bool else -np.asarray(array))
