"""What `show`, `explain` and `fuzz` do. Each returns the exit code."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import sys
import textwrap
from argparse import Namespace
from typing import Any, cast

import astunparse
import jax
import numpy as np
from rich.console import Console
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from autolax import _api
from autolax._cli import arguments, targets
from autolax._cli.targets import UsageError
from autolax._explain import explanation, render
from autolax._to_lax.module import to_lax

_STYLES = {
    r"(?m)^\S.*$": "bold",
    r"(?m)^ +\d+ \|": "dim",
    r"(?m)^ +:.*$": "cyan",
    r"(?<=\^ )(cond|select|\w+_loop|scan|batched|loop|call stack|inlined|resumed)\b": "bold green",
    r"(?<=\^ )(unrolled|host effect)\b": "bold yellow",
    r"(?<=\^ )refused\b|(?m:^ConversionError)": "bold red",
}


def _console() -> Console:
    # rich would keep bold and dim under NO_COLOR.
    return Console(color_system=None if os.environ.get("NO_COLOR") else "auto", highlight=False, markup=False)


def _call(options: Namespace, *, to_fuzz: bool = False) -> tuple[Any, list[Any], dict[str, Any]]:
    args, kwargs = arguments.parse(options.arguments, arguments.ones if to_fuzz else jax.ShapeDtypeStruct)
    fn = targets.find(options.target, to_call=True)
    if options.arguments or not to_fuzz:  # Given none, `fuzz` goes by the annotations.
        # The signature of a converted method, unlike that of the method inside it, has `self`.
        signature = inspect.signature(fn.__wrapped__ if hasattr(fn, "lower") else fn)
        try:
            signature.bind(*args, **kwargs)
        except TypeError as error:
            names = ", ".join(signature.parameters)
            raise UsageError(f"{options.target} takes ({names}): {error}") from None
    return fn, args, kwargs


def show(options: Namespace) -> int:
    if options.jaxpr:
        fn, args, kwargs = _call(options)
        text = str(_jaxpr(fn, args, kwargs))
    elif options.lax:
        fn, args, kwargs = _call(options)
        text = to_lax(fn, *args, **kwargs)
    elif options.arguments:
        raise UsageError("the rewritten source is the same for all arguments; they go with --lax or --jaxpr")
    else:
        fn = targets.find(options.target, to_call=False)
        text = astunparse.dump(_api.rewritten_tree(fn)) if options.tree else _api.to_source(fn)
    console, text = _console(), text.rstrip()
    if options.original:
        original = textwrap.dedent(inspect.getsource(_api.function_inside(fn))).rstrip().expandtabs(4)
        title = next((name for name in ("lax", "jaxpr", "tree") if getattr(options, name)), "rewritten")
        table = Table("original", title, box=None, padding=(0, 4, 0, 0), pad_edge=False)
        for column in table.columns:
            column.overflow = "fold"
        table.add_row(_highlighted(original), _highlighted(text))
        if not console.is_terminal:
            console.width = 10_000  # Nothing is wrapped in a file or a pipe.
        with console.capture() as captured:
            console.print(table)
        print(*map(str.rstrip, captured.get().splitlines()), sep="\n")
    else:
        console.print(_highlighted(text), soft_wrap=True)
    return 0


def _jaxpr(fn: Any, args: list[Any], kwargs: dict[str, Any]) -> object:
    converted: Any = fn if hasattr(fn, "trace") and hasattr(fn, "__wrapped__") else _api.convert(fn)
    if not any(isinstance(leaf, np.ndarray | np.generic) for leaf in jax.tree.leaves((args, kwargs))):
        return converted.trace(*args, **kwargs).jaxpr
    # `trace` would narrow NumPy's arrays, as `jax.jit` does, so this is the jaxpr of a direct call.
    if isinstance(converted, functools.partial):
        args, converted = [*converted.args, *args], cast(Any, converted.func)
    return converted._traced(args, kwargs)[0]


def _highlighted(code: str) -> Text:
    text = Syntax(code, "python", theme="ansi_dark").highlight(code)
    text.rstrip()
    text.justify, text.no_wrap = None, False
    return text


def explain(options: Namespace) -> int:
    fn, args, kwargs = _call(options)
    with contextlib.redirect_stdout(sys.stderr):  # A callee that is not converted may print.
        found = explanation.explain(fn, *args, **kwargs)
    console = _console()
    if options.json:
        print(json.dumps(found.to_dict(), indent=2))
    elif options.html:
        print(f"<!doctype html>\n{render.as_html(found)}".encode("ascii", "xmlcharrefreplace").decode())
    else:
        width = min(console.width, render.WIDTH) if console.is_terminal else render.WIDTH
        text = Text(render.as_text(found, width))
        for pattern, style in _STYLES.items():
            text.highlight_regex(pattern, style)
        console.print(text, soft_wrap=True)
    return 1 if found.refusal else 0


def fuzz(options: Namespace) -> int:
    try:
        from autolax import testing
    except ImportError:
        raise UsageError("fuzz needs Hypothesis: pip install hypothesis") from None
    fn, args, kwargs = _call(options, to_fuzz=True)
    names = ("check_jit", "check_vmap", "check_grad", "within", "max_examples", "seed")
    settings = {name: getattr(options, name) for name in names}
    try:
        print(testing.fuzz(fn, *args, **kwargs, **settings))
    except AssertionError as fault:
        print(fault, *getattr(fault, "__notes__", [])[:1], sep="\n", file=sys.stderr)
        return 1
    except (TypeError, ValueError) as error:
        # The function's own exceptions are compared, so these are about how it was to be called.
        raise UsageError(str(error)) from None
    return 0
