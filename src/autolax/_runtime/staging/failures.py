"""Exceptions on traced conditions.

An exception in an arm becomes a flag, and tracing goes on as if it had not been raised. Loops and prints
after it are masked. Other work is wasted but harmless: where a handler or the caller could see it, a
mark keeps the state at the time of the failure, and that is put back on the lanes that failed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from autolax import _runtime as rt
from autolax._errors import (
    ConversionError,
    Site,
    passed_through_user,
    raised_by_user,
    site_of_error,
    trail_of,
)
from autolax._runtime.core.context import Halt, Signal, here
from autolax._runtime.core.stand_in import DEAD
from autolax._runtime.heap import forms
from autolax._runtime.heap.journal import Journal
from autolax._runtime.staging import merge
from autolax._runtime.values import logic, values

Raised = tuple[Any, Any, Site | None]
_NEEDS_CONCRETE = re.compile(r"Tracer|[Tt]raced|[Cc]oncrete|must be (a )?static|static start/stop")
_MENTIONS_STAND_IN = re.compile(r"\b(Value|Choice|Text|Run|Hidden|Unsettled|Range|Rows|Masked|_Absent)\b")


@dataclass(eq=False)
class Failure:
    flag: logic.Flag
    """True where this is the first exception raised."""
    error: Any
    site: Site | None
    none_so_far: logic.Flag
    mark: tuple[logic.Flag, Journal] | None = None


def add(raised: Sequence[Raised], *, marked: bool = True) -> None:
    """Note exceptions that exclude one another, each raised where its flag is true."""
    scope = here.scope
    if raised and not scope.is_current_trace():
        rt.printing.raise_when_run(raised)
        return
    before = scope.failures[-1].none_so_far if scope.failures else True
    count, any_so_far = len(scope.failures), False
    for flag, error, site in raised:
        if flag is not False:
            any_so_far = logic.either(any_so_far, flag)
            healthy = logic.both(before, logic.negate(any_so_far))
            scope.failures.append(Failure(logic.both(before, flag), error, site, healthy))
    if marked and scope.root.observers and len(scope.failures) > count:
        mark = rt.linen.journal_for(
            *(error for _, error, _ in raised),
            *(obj for observer in scope.root.observers for obj in observer.seen.values()),
        )
        scope.failures[-1].mark = any_so_far, mark
        scope.root.journals.append(mark)


def run_to_the_end(block: Callable[[], Any]) -> Any:
    """What `block` gives, or DEAD with its exception noted as a failure."""
    try:
        return block()
    except Halt:
        return DEAD
    except (ConversionError, RecursionError, Signal):
        raise
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            raise
        check_is_genuine(error)
        site = trail_of(error)
        _drop_frames(error)
        add([(True, error, site)], marked=False)
        return DEAD


def reraise() -> None:
    raise


def _drop_frames(error: BaseException | None) -> None:
    """Frames hold tracers, which must not outlive their trace."""
    if error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        _drop_frames(error.__cause__)
        _drop_frames(error.__context__)


def check_is_genuine(error: BaseException) -> None:
    """Refuse an exception that the eager run would not have raised."""
    if isinstance(
        error, (jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError)
    ):
        raise _failed_to_trace(error) from None
    text = error.args[0] if error.args and type(error.args[0]) is str else ""
    if (
        type(error) in (TypeError, AttributeError)
        and _MENTIONS_STAND_IN.search(text)
        and not raised_by_user(error)
    ):
        # An array and None, say: Python would have objected to the same operands.
        if not re.search("operand type|not supported between", text) or not re.search("'NoneType'", text):
            raise _failed_to_trace(error) from None


def _failed_to_trace(error: BaseException) -> ConversionError:
    summary = re.sub(
        r"\w*Tracer[(<]~?(\w+\[[^]]*\])[)>]", r"a traced \1", str(error).strip().partition("\n")[0]
    )
    fix = "An arm or a loop body has to trace even if it will not run, so correct it or remove it."
    if isinstance(error, jax.errors.UnexpectedTracerError):
        fix = "A value left a traced block in an object that autolax cannot look into. Use a list, dict or pytree."
    elif isinstance(error, jax.errors.TracerBoolConversionError):
        fix = "This condition is traced, in code that is not converted. Decorate its function with `@autolax.convert`."
    elif isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        fix = "Keep the shape fixed: use `jnp.where(mask, x, 0)`, or the `where=` argument of a reduction."
    elif _MENTIONS_STAND_IN.search(summary):
        summary = _MENTIONS_STAND_IN.sub("traced value", summary)
        fix = "It needs a Python value where this is traced. Use `jax.numpy`, or return the value and use it outside."
    elif _NEEDS_CONCRETE.search(str(error)):
        fix = (
            "It needs a Python value where this is traced. Shapes and slice lengths must be static: pass a "
            "Python int, or allocate the largest size and mask."
        )
    return ConversionError(
        f"this cannot be traced: {type(error).__name__}: {summary}", fix, site_of_error(error)
    )


@contextmanager
def tracing_errors() -> Iterator[None]:
    """Around a library's work on traced values, where a TypeError may mean only that they are traced."""
    try:
        yield
    except (ConversionError, RecursionError):
        raise
    except Exception as error:
        if here.scope.root.staging and not passed_through_user(error):
            if here.scope.journal is not None or _NEEDS_CONCRETE.search(str(error)):
                raise _failed_to_trace(error) from None
        raise


def restore_marks(failures: Sequence[Failure]) -> None:
    """Undo, on the lanes that failed, what has been done since."""
    for failure in reversed(failures):
        if failure.mark is None:
            continue
        (flag, journal), failure.mark = failure.mark, None
        here.scope.root.journals.remove(journal)
        since = rt.staging.Path()
        since.record_changes(journal, forms.Freezer(journal.is_old, in_place=True, keeps_views=True))
        since.spoiled = [(identity, identity.refusal) for identity in journal.spoiled if identity.refusal]
        journal.roll_back()
        if flag is not True:
            merger = merge.Merger([rt.staging.Path(), since], journal, [flag, logic.negate(flag)])
            merger.merge_changes()
            rt.staging.emit(merger)
            for effect in since.host_effects:
                effect()


def none_so_far() -> logic.Flag:
    """Where this call has raised nothing."""
    scope = here.scope
    return logic.all_of(
        s.failures[-1].none_so_far for s in scope.lineage() if s.failures and s.root is scope.root
    )


def shielded(data: Any) -> Any:
    """`data`, with no gradient on lanes that have failed: the wasted work there may well produce NaN."""
    scope = here.scope
    if not scope.root.catching or not jnp.issubdtype(data.dtype, jnp.inexact):
        return data
    healthy = none_so_far()
    return (
        data
        if type(healthy) is bool
        else jnp.where(values.on_device(healthy), data, jax.lax.stop_gradient(data))
    )
