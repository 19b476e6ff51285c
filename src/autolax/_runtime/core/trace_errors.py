"""Tell the user's own exceptions from those that are raised only because a value is traced.

Python and most libraries report that in a plain `TypeError`, so here alone the text of a message is evidence.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager

import jax

from autolax._errors import ConversionError, passed_through_user, raised_by_user, site_of_error
from autolax._runtime.core.context import here

_NEEDS_CONCRETE = re.compile(r"Tracer|[Tt]raced|[Cc]oncrete|must be (a )?static|static start/stop")
_OUR_CLASS = re.compile(r"autolax\.[\w.]*\w|\bRows\b")
_TRACER = re.compile(r"\w*Tracer[(<]~?(\w+\[[^]]*\])[)>]")
_ONLY_WHILE_TRACING = (jax.errors.JAXTypeError, jax.errors.JAXIndexError, jax.errors.UnexpectedTracerError)
_MUST_TRACE = "An arm or a loop body has to trace even if it will not run, so correct it or remove it."
_NEEDS_PYTHON = (
    "It needs a Python value where this is traced. Use `jax.numpy`, or return the value and use it outside."
)


class CannotTrace(ConversionError):
    """Some code raised an exception only because a value is traced."""


def check_is_genuine(error: BaseException) -> None:
    """Refuse an exception that the eager run would not have raised."""
    if isinstance(error, _ONLY_WHILE_TRACING):
        raise _failed_to_trace(error) from None
    text = error.args[0] if error.args and type(error.args[0]) is str else ""
    if type(error) in (TypeError, AttributeError) and _OUR_CLASS.search(text):
        # An array and None, say: Python would have objected to the same operands.
        has_bad_operand = re.search("operand type|not supported between", text) and "'NoneType'" in text
        if not has_bad_operand and not raised_by_user(error):
            raise _failed_to_trace(error) from None


def _failed_to_trace(error: BaseException, fix: str = _MUST_TRACE) -> ConversionError:
    summary = _TRACER.sub(r"a traced \1", str(error).strip().partition("\n")[0])
    name = f"{type(error).__name__}: "
    if isinstance(error, jax.errors.UnexpectedTracerError):
        fix = "A value left a traced block in an object that autolax cannot look into. Use a list, dict or pytree."
    elif isinstance(error, jax.errors.TracerBoolConversionError):
        fix = "This condition is traced, in code that is not converted. Decorate its function with `@autolax.convert`."
    elif isinstance(error, jax.errors.NonConcreteBooleanIndexError):
        fix = "Keep the shape fixed: use `jnp.where(mask, x, 0)`, or the `where=` argument of a reduction."
    elif _OUR_CLASS.search(summary):
        summary = _OUR_CLASS.sub("traced value", summary)
        fix = _NEEDS_PYTHON
    elif _NEEDS_CONCRETE.search(str(error)):
        if type(error) is jax.errors.ConcretizationTypeError:
            name, summary = "", "a size, or another argument that has to be static, is traced"
        fix = (
            "It needs a Python value where this is traced. Shapes and slice lengths must be static: pass a "
            "Python int, or allocate the largest size and mask."
        )
    return CannotTrace(f"this cannot be traced: {name}{summary}", fix, site_of_error(error))


@contextmanager
def tests_of_types(is_traced: bool) -> Iterator[None]:
    """Around standard code such as `Fraction` or `struct`, which objects to a traced value with an error of its own."""
    try:
        yield
    except Exception as error:
        if (
            not is_traced
            or isinstance(error, (ConversionError, RecursionError))
            or passed_through_user(error)
        ):
            raise
        raise _failed_to_trace(error, _NEEDS_PYTHON) from None


@contextmanager
def tracing_errors() -> Iterator[None]:
    """Around a library's work on traced values, where a TypeError may mean only that they are traced."""
    try:
        yield
    except (ConversionError, RecursionError):
        raise
    except Exception as error:
        if here.scope.root.staging and not passed_through_user(error):
            if here.scope.depth or _NEEDS_CONCRETE.search(str(error)):
                raise _failed_to_trace(error) from None
        raise
