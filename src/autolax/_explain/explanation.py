"""`explain`, and what it returns."""

from __future__ import annotations

import dataclasses
import functools
import reprlib
from collections.abc import Callable
from typing import Any

import jax

from autolax._api import convert, function_inside
from autolax._boundary.function import Converted
from autolax._errors import ConversionError, site_of_code, without_our_frames
from autolax._explain import render
from autolax._explain.listings import listings
from autolax._explain.records import HOST_EFFECT, Facts
from autolax._runtime.core.context import REFUSED, Note

_MOST_REFUSALS = 10
_REMARKS = {
    "plain Python": "No argument holds an array, so the undecorated function runs and nothing is compiled. "
    "To compile it, pass an array, name a number in `dynamic_argnames`, or use `@autolax.convert(jit=True)`.",
    "traced": "With `jit=False` a direct call runs eagerly. This is what happens under an outer `jax.jit`.",
    REFUSED: "The notes stop where the conversion did.",
}


class Explanation(Facts):
    """What `explain` found. It shows itself as text, and as HTML in a notebook."""

    def to_dict(self) -> dict[str, Any]:
        """The same as dicts, lists, strings and numbers, ready for `json.dumps`."""
        return dataclasses.asdict(self)

    def __repr__(self) -> str:
        return render.as_text(self)

    def _repr_html_(self) -> str:
        return render.as_html(self)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """What becomes of each branch and loop of `fn` and its callees for these arguments, and why.

        print(autolax.explain(collatz, jnp.int32(27)))

    `fn` may be converted or not, and a `jax.ShapeDtypeStruct` may stand for any array. The function is
    traced, and nothing is compiled. A refusal is part of the explanation, and is not raised.
    """
    while isinstance(fn, functools.partial):
        args, kwargs = (*fn.args, *args), fn.keywords | kwargs
        fn = fn.func
    converted: Converted[..., Any] = convert(fn)
    notes: list[Note] = []
    refusals: list[str] = []
    try:
        is_traced = converted._traced(args, kwargs, notes) is not None
        outcome = (
            "plain Python" if not is_traced else "traced" if converted._options.jit is False else "compiled"
        )
    except ConversionError as error:
        outcome = REFUSED
        refusals, notes = _all_refusals(functools.partial(converted._traced, args, kwargs), error, notes)
    except Exception as error:
        without_our_frames(error)
        raise
    functions = listings(site_of_code(function_inside(fn).__code__), notes)
    remarks = [_REMARKS[outcome]] if outcome in _REMARKS else []
    effects = (f"line {n.line} of `{f.name}`" for f in functions for n in f.notes if n.became == HOST_EFFECT)
    if places := ", ".join(dict.fromkeys(effects)):
        remarks.append(f"These lines run on the host, which is slow in a loop: {places}.")
    named = [*zip(converted._names(len(args)), args, strict=True), *kwargs.items()]
    call = f"{converted.__name__}({', '.join(f'{name}={Brief().repr(arg)}' for name, arg in named)})"
    return Explanation(call, outcome, remarks, functions, next(iter(refusals), None), refusals[1:])


def _all_refusals(
    trace: Callable[[list[Note]], object], first: ConversionError, notes: list[Note]
) -> tuple[list[str], list[Note]]:
    """Each refusal that tracing meets when those before it only end their own path, and the notes up to the last."""
    found, known = [first], [Note(first._site, REFUSED, first._problem)]
    while len(found) < _MOST_REFUSALS:
        attempt = list(known)
        try:
            trace(attempt)
            break
        except ConversionError as error:
            if (refused := Note(error._site, REFUSED, error._problem)) in known:
                break
            found, notes, known = [*found, error], attempt[len(known) :], [*known, refused]
        except Exception:
            break  # The code misses what a refused path would have computed.
    return list(map(str, found)), [*notes, *known]


class Brief(reprlib.Repr):
    """A short `repr`, which gives the type of each array and never reads its values."""

    def repr_instance(self, x: Any, level: int) -> str:
        if isinstance(x, jax.Array) or (hasattr(x, "dtype") and isinstance(getattr(x, "shape", None), tuple)):
            return f"{x.dtype}[{','.join(map(str, x.shape))}]"
        if x is None or isinstance(x, (int, float, complex)):
            return repr(x)
        return str(getattr(x, "__name__", f"<{type(x).__name__}>"))
