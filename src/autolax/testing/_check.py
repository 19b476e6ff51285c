"""Compare one call of a converted function with the eager call."""

import inspect
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import autolax
from autolax.testing._leaves import (
    Array,
    Leaves,
    arrays,
    first_difference,
    is_array,
    is_float,
    map_arrays,
    same_kind,
    same_text,
)
from autolax.testing._outcome import Call, Oracle, Outcome, OutOfSteps, observe, why_not_comparable
from autolax.testing._termination import TerminationCheck
from autolax.testing._transforms import Transforms, eager_derivatives


class NotCompared(UserWarning):
    """An input says nothing about the conversion: it does not end, or it meets an accepted difference."""


class _Endless(Exception):
    pass


def assert_equivalent(
    fn: Callable[..., Any],
    /,
    *args: Any,
    check_jit: bool = False,
    check_vmap: bool = False,
    check_grad: bool = False,
    within: float = 1e-4,
    step_budget: int = 1_000_000,
    **kwargs: Any,
) -> None:
    """Assert that `fn(*args, **kwargs)` does the same converted as it does undecorated.

        assert_equivalent(collatz, jnp.int32(27), check_vmap=True)

    Results, exceptions, printed text and mutated arguments are compared, floats to `within`. A wrong
    answer is an `AssertionError`, and a refusal stays a `ConversionError`. A difference that the contract
    accepts, or an eager run of more than `step_budget` lines, is a `NotCompared` warning.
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
        self, fn: Callable[..., Any], within: float, step_budget: int, may_not_end: bool = False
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
        compare: Callable[..., None] = getattr(self, "_" + mode)
        try:
            compare(*calls)
        except NotCompared as reason:
            return str(reason)
        except AssertionError as fault:
            # An outer trace hands over JAX arrays, on which `+=` rebinds where NumPy's would mutate.
            if mode != "call" and _agrees(compare, calls, jnp.asarray):
                return None
            with jax.enable_x64(True):
                if _agrees(compare, calls, _widen):
                    return "32-bit overflow or rounding: the two agree in 64 bits"
            where = "" if mode == "call" else f"under {mode}, "
            raise AssertionError(f"{where}{fault}") from fault.__cause__
        return None

    def _eager(self, call: Call) -> Outcome:
        """The eager outcome. It comes first, because nothing could stop a compiled loop that does not end."""
        try:
            want = self.oracle.run(call)
        except OutOfSteps:
            raise NotCompared(f"the eager run did not end in {self.oracle.budget:,} steps") from None
        if reason := why_not_comparable(want.error):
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
            raise AssertionError(*got.error.args)
        self._compare(got, want, same_type=True)
        donated = [path for path, x in got.arguments.items() if isinstance(x, jax.Array) and x.is_deleted()]
        kept = {path: leaf for path, leaf in want.arguments.items() if path not in donated}
        self._compare_leaves(got.arguments, kept, "after the call, ")

    def _jit(self, call: Call) -> None:
        want = self._eager(call)
        self._compare(self.transforms.jit(call), want, same_type=False)

    def _vmap(self, *calls: Call) -> None:
        if len(calls) == 1:  # Other lanes should take other paths.
            calls += tuple(map_arrays(change, calls[0]) for change in (_halve, _negate))
        lanes = []
        for call in calls:
            try:
                if (want := self._eager(call)).error is None:
                    self._check_that_it_ends(call)
                    lanes.append((call, want))
            except (NotCompared, _Endless):
                pass
        if not lanes or not arrays(calls[0]):
            return
        lanes += lanes[:1] * (len(calls) - len(lanes))  # One batch size, so one compilation.
        got = self.transforms.vmap([call for call, _ in lanes])
        _compare_errors(got.error, None, False, self.within)
        for n, (call, want) in enumerate(lanes):
            lane = {path: leaf[n] if is_array(leaf) else leaf for path, leaf in got.result.items()}
            self._compare_leaves(lane, want.result, f"in lane {n}, with arrays {arrays(call)}, ")
        # Lanes print in no set order, and a line that is the same for all may be printed once.
        ours, theirs = set(got.printed.splitlines()), {x for _, w in lanes for x in w.printed.splitlines()}
        for who, lines, others in [("converted", ours, theirs), ("eager", theirs, ours)]:
            for line in sorted(lines - others):
                if not any(same_text(line, other, self.within) for other in others):
                    raise AssertionError(f"only the {who} function prints {line!r}")

    def _grad(self, call: Call) -> None:
        want = self._eager(call)
        if want.error or not any(map(is_float, arrays(call))):
            return
        derivatives, within = eager_derivatives(self.oracle, call, self.within)
        got = self.transforms.derivatives(call)
        _compare_errors(got.error, None, False, self.within)
        if found := first_difference(got.result, derivatives, within):
            raise AssertionError("the {} differs: converted gives {}, eager gives {}".format(*found))

    def _compare(self, got: Outcome, want: Outcome, same_type: bool) -> None:
        _compare_errors(got.error, want.error, same_type, self.within)
        self._compare_leaves(got.result, want.result)
        if same_type or want.error is None:  # Under a trace, a failure may overtake earlier prints.
            lines = itertools.zip_longest(got.printed.splitlines(), want.printed.splitlines())
            for n, (ours, theirs) in enumerate(lines, 1):
                if ours is None or theirs is None or not same_text(ours, theirs, self.within):
                    raise AssertionError(
                        f"printed line {n} differs: converted gives {ours!r}, eager gives {theirs!r}"
                    )

    def _compare_leaves(self, got: Leaves, want: Leaves, where: str = "") -> None:
        if found := first_difference(got, want, self.within):
            path, ours, theirs = found
            huge = type(theirs) is int and not -(2**63) <= theirs < 2**63  # Past the help of 64 bits.
            if huge and is_array(ours) and ours.shape == () and (int(ours) - theirs) % 2**32 == 0:
                raise NotCompared("integer overflow: the two agree in their low 32 bits")
            raise AssertionError(f"{where}{path} differs: converted gives {ours!r}, eager gives {theirs!r}")


def _agrees(compare: Callable[..., None], calls: tuple[Call, ...], change: Callable[[Array], Array]) -> bool:
    try:
        compare(*(map_arrays(change, call) for call in calls))
    except (AssertionError, NotCompared, autolax.ConversionError):
        return False
    return True


def _compare_errors(got: Exception | None, want: Exception | None, same_type: bool, within: float) -> None:
    if got is None or want is None:
        agree = got is want
    elif type(got) is type(want):
        agree = same_text(str(got), str(want), within)
    else:  # Under an outer trace only the message survives, inside JAX's runtime error.
        agree = not same_type and str(want) in str(got)
    if not agree:
        ours, theirs = ("returns" if error is None else f"raises {error!r}" for error in (got, want))
        raise AssertionError(f"converted {ours}, eager {theirs}") from got


def _widen(array: Array) -> Array:
    values = np.asarray(array)
    if values.dtype == np.float32:  # By way of decimals, so that an input on a threshold of 0.1 stays on it.
        return same_kind(array, values.astype(str).astype(np.float64))
    return same_kind(array, values.astype(np.int64) if values.dtype == np.int32 else values)


def _halve(array: Array) -> Array:
    return same_kind(array, (np.asarray(array) / 2).astype(array.dtype))


def _negate(array: Array) -> Array:
    return same_kind(array, ~np.asarray(array) if array.dtype == bool else -np.asarray(array))
