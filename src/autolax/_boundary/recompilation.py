"""Find out why a function keeps being compiled again, and say so."""

from __future__ import annotations

import collections
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax

from autolax._boundary.arguments import Alias, Branch, FromNumPy, Known, LeftOut, Spec, Static, Window
from autolax._boundary.numbers import Traced, as_key
from autolax._boundary.versions import Version
from autolax._errors import code_at, current_site
from autolax._runtime.values.values import Kind

_WARN_AT = 8
_ADVICE = {
    "the shape of": "Pad it to one size, and pass a count or a mask.",
    "the dtype of": "Convert it to one dtype before the call.",
    "the type of": "Pass the same type each time.",
    "the length or the keys of": "Keep what grows outside the function, or in an array of fixed size.",
    "the value of": "It is needed static. If it is a number, `dynamic_argnames` shows which line needs it.",
    "a size in": "It depends on the data. Pass it in, or use the largest size and a mask.",
    "the identity of": "The function asks which object it is. Pass the same one each time.",
}
_OTHER_ADVICE = (
    "Look for a class attribute, a default value, a helper that is defined again, or a file that it reads."
)
Fact = tuple[tuple[str, str], object]
"""A key of `_ADVICE` and an expression that reaches a part of an argument, and then what was found there."""


class _Facts:
    """Lists what a trace depends on, given the leaves and the Python numbers that go with the specs."""

    def __init__(self, leaves: Iterable[Any], numbers: Iterable[complex | Traced]) -> None:
        self._leaves, self._numbers = iter(leaves), iter(numbers)

    def of(self, name: str, spec: Spec) -> Iterator[Fact]:
        if type(spec) in (Kind, FromNumPy, Traced):
            found = jax.typeof(next(self._leaves))
            yield ("the type of", name), type(spec)
            yield ("the shape of", name), found.shape
            yield ("the dtype of", name), (found.dtype, found.weak_type)
        elif type(spec) is Window:
            for part, inner in [("", spec.array), (".start", Traced.NUMBER), (".base", spec.owner)]:
                yield from self.of(name + part, inner)
        elif type(spec) is Known:
            yield ("the identity of", name), spec.original
            yield from self.of(name, spec.spec)
        elif type(spec) is Branch:
            yield ("the type of", name), spec.cls
            yield ("the length or the keys of", name), spec.aux
            for n, child in enumerate(spec.children):
                yield from self.of(name + spec.handler.label(spec.aux, n), child)
        elif type(spec) is type:
            yield ("the type of", name), spec
            yield ("the value of", name), as_key(next(self._numbers))
        elif type(spec) not in (Alias, LeftOut):
            yield ("the type of", name), type(spec.obj) if type(spec) is Static else spec[0]
            yield ("the value of", name), spec


class Recompilations:
    """Counts, for each thing that one function's traces depend on, how often it has changed between them."""

    def __init__(self, function: str) -> None:
        self._function = function
        self._last: dict[bool, dict[tuple[str, str], object]] = {}
        self._counts: collections.Counter[tuple[str, str] | None] = collections.Counter()
        self._has_warned = False

    def note(self, named: Sequence[tuple[str, Spec]], leaves: Sequence[Any], version: Version) -> None:
        if self._has_warned:
            return
        facts, is_direct = _Facts(leaves, version.numbers), version.signature.is_direct
        found = dict(fact for name, spec in named for fact in facts.of(name, spec))
        for (site, _), sizes in version.signature.sizes:
            about = "a size in", code_at(site)
            found[about] = found.get(about), sizes
        last, self._last[is_direct] = self._last.get(is_direct), found
        if last is None:
            return
        causes: list[Any] = [about for about, value in found.items() if last.get(about, value) != value]
        causes = causes or ([None] if found == last else [])
        self._counts.update(causes)
        for cause in causes:
            if self._counts[cause] == _WARN_AT:
                return self._warn(cause)

    def _warn(self, cause: tuple[str, str] | None) -> None:
        self._has_warned, site = True, current_site()
        what = f"{cause[0]} `{cause[1]}`" if cause else "something that it reads"
        advice = _ADVICE[cause[0]] if cause else _OTHER_ADVICE
        message = f"autolax keeps compiling `{self._function}` again, because {what} keeps changing. {advice}"
        warnings.warn_explicit(message, UserWarning, *(site[:2] if site else ("<unknown>", 0)))
