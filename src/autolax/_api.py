"""The public functions."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypedDict, TypeVar, Unpack, overload

from jax.extend import source_info_util

from autolax._boundary.function import Converted, Options
from autolax._compiler import load
from autolax._compiler.source import NoSource
from autolax._errors import ConversionError, without_our_frames
from autolax._libraries import is_type_check
from autolax._rewriter import is_fixed, no_source, prepare
from autolax._runtime.calls import calls
from autolax._runtime.core.callables import Unconvertible, is_users
from autolax._runtime.core.context import here
from autolax._runtime.loops import loop_options

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Names = str | Iterable[str]
_RESUMABLE = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction

# So that JAX's own errors and profiles name the user's line.
source_info_util.register_exclusion(__file__.rpartition("_api")[0])


class _Keywords(TypedDict, total=False):
    jit: bool | None
    static_argnames: Names
    dynamic_argnames: Names
    donate_argnames: Names
    recursive: bool
    optimize: bool


@overload
def convert(fn: Callable[P, R], **options: Unpack[_Keywords]) -> Converted[P, R]: ...
@overload
def convert(**options: Unpack[_Keywords]) -> Callable[[Callable[P, R]], Converted[P, R]]: ...
def convert(
    fn: Any = ...,
    *,
    jit: bool | None = None,
    static_argnames: Names = (),
    dynamic_argnames: Names = (),
    donate_argnames: Names = (),
    recursive: bool = True,
    optimize: bool = True,
) -> Any:
    """Compile a function whose `if`, `while` and `for` depend on traced values.

        @autolax.convert
        def magnitude(x):
            return x if x > 0 else -x

    Args:
        jit: None jits when an argument holds an array, and otherwise runs the original. True always jits.
            False always runs the rewritten code, and never jits.
        static_argnames: Arguments whose arrays are constants, and part of the cache key.
        dynamic_argnames: Arguments whose Python numbers are traced, so that a new value needs no new compilation.
        donate_argnames: Arguments whose buffers the compiled function may reuse, as in `jax.jit`.
        recursive: Whether the functions that it calls are converted too.
        optimize: Whether loops may be batched and branches turned into `select`. Sums may then round differently.
    """
    if jit not in (None, True, False):
        raise TypeError(f"jit must be None, True or False, not {jit!r}")
    given = static_argnames, dynamic_argnames, donate_argnames
    static, dynamic, donated = ((names,) if isinstance(names, str) else tuple(names) for names in given)
    options = Options(jit if jit is None else bool(jit), static, dynamic, donated, recursive, optimize)
    if fn is ...:
        return functools.partial(convert, **vars(options))
    try:
        return _convert(fn, options)
    except ConversionError as error:
        without_our_frames(error)
        raise


def _convert(fn: Any, options: Options) -> Any:
    if isinstance(fn, (classmethod, staticmethod)):
        return type(fn)(_convert(fn.__func__, options))
    if isinstance(fn, property):
        return fn.getter(_convert(fn.fget, options))
    if isinstance(fn, Converted):
        return fn if options in (fn._options, Options()) else _convert(fn._inner, options)
    if not callable(fn) or isinstance(fn, type):
        what = f"the class {fn.__name__}; decorate its methods" if isinstance(fn, type) else repr(fn)
        raise TypeError(f"convert takes a function, not {what}")
    if isinstance(fn, types.BuiltinFunctionType):
        raise ConversionError(
            f"`{fn.__name__}` is built in and has no Python source", "Convert a function that calls it."
        )
    _check_names(fn, options)
    if isinstance(fn, types.FunctionType):
        try:
            prepare(function_inside(fn) if is_type_check(fn) else fn)
        except Unconvertible as error:
            raise ConversionError(*error.args) from None
        if any(test(fn) for test in _RESUMABLE):
            # Its body runs after the call has returned, so there is nothing to compile.
            return Converted(fn, Options(jit=False))
    return Converted(fn, options)


def _check_names(fn: Any, options: Options) -> None:
    named = [*options.static_argnames, *options.dynamic_argnames, *options.donate_argnames]
    if not named:
        return
    parameters = inspect.signature(fn).parameters
    unknown = [name for name in named if name not in parameters]
    if unknown and not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        known = ", ".join(parameters) or "none"
        raise ValueError(f"the function has no argument {unknown[0]!r}; it has {known}")
    clash = set(options.static_argnames) & {*options.dynamic_argnames, *options.donate_argnames}
    if clash:
        raise ValueError(f"the argument {min(clash)!r} is static, so it cannot be dynamic or donated too")


def do_not_convert(fn: F) -> F:
    """Mark a function to be called as it is. This is your word that it is pure.

    @autolax.do_not_convert
    def checksum(x): ...
    """
    if isinstance(fn, (classmethod, staticmethod)):
        return type(fn)(do_not_convert(fn.__func__))
    if not callable(fn):
        raise TypeError(f"do_not_convert takes a function, not {fn!r}")

    @functools.wraps(fn)
    def left_alone(*args: Any, **kwargs: Any) -> Any:
        return fn(*args, **kwargs)

    marked: Any = fn if isinstance(fn, types.FunctionType) else left_alone
    marked._autolax_left_alone = marked
    return marked  # type: ignore[no-any-return]


def loop(
    iterable_or_test: T,
    *,
    stage: bool | None = None,
    unroll: int | None = None,
    max_steps: int | None = None,
    checkpoints: int | None = None,
) -> T:
    """Make choices for one loop. Outside converted code it gives back its first argument.

        for x in autolax.loop(xs, unroll=4): ...
        while autolax.loop(error > tolerance, checkpoints=32): ...

    Args:
        stage: True stages the loop however short it is, or refuses. False runs a static loop in Python.
        unroll: How many iterations of a `scan` to put in one compiled step.
        max_steps: A loop with a traced number of iterations raises RuntimeError rather than run more than this many.
        checkpoints: How many states the gradient of such a loop keeps at each level.
    """
    if stage not in (None, True, False):
        raise TypeError(f"stage must be None, True or False, not {stage!r}")
    for name, number in (("unroll", unroll), ("max_steps", max_steps), ("checkpoints", checkpoints)):
        if number is not None and (type(number) is not int or number < 1):
            raise ValueError(f"{name} must be a positive Python int, not {number!r}")
    return iterable_or_test


def _hinted(value: Any = None, /, **options: Any) -> Any:
    value = options.pop("iterable_or_test", value)
    loop(value, **options)
    return loop_options.Hinted(value, loop_options.Options(**options)) if here.scope.root.staging else value


calls.OVERLOADS[id(loop)] = _hinted


def function_inside(fn: Any) -> types.FunctionType:
    """The Python function that a call of `fn` runs."""
    while not isinstance(fn, types.FunctionType) or (hasattr(fn, "__wrapped__") and not is_users(fn)):
        held = (getattr(fn, n) for n in ("__wrapped__", "__func__", "func", "fget") if hasattr(fn, n))
        inner = next(held, None)
        inner = inner or (type(fn).__call__ if callable(fn) and not isinstance(fn, type) else None)
        if inner is None or isinstance(inner, types.WrapperDescriptorType):
            raise ConversionError(
                f"{fn!r} is not a Python function, so it has no source to convert", "Pass a function."
            )
        fn = inner
    return fn


def rewritten_tree(fn: Any) -> Any:
    function = function_inside(fn)
    try:
        return load.rewritten_tree(function, is_fixed, is_to_run=False)[0]
    except NoSource as error:
        raise no_source(function, error) from None


def to_source(fn: Callable[..., Any]) -> str:
    """The rewritten source of a function, converted or not. `_al` in it is autolax's runtime.

        print(autolax.to_source(magnitude))

    Operators are shown as you wrote them. In the compiled code they go through the runtime too.
    """
    return load.source_of(rewritten_tree(fn))
